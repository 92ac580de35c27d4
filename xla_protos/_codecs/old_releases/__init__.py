"""Reads what an old XLA wrote. `migrations` is the table of changes, and `apply` applies it."""
