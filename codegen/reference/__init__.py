"""Adds the schema's pages to the reference that `mkdocs build` makes."""
