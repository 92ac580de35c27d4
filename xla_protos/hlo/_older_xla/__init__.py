"""Writes a module as an older XLA would. Comparisons use `oldest_forms` too."""
