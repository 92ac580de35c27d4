"""A module's instructions and edges as columns, read with no object for each."""
