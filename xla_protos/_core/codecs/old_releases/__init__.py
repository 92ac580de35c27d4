"""Reads what an old XLA wrote. `migrations` is the table of changes, of which there are two kinds.

An old *layout* doesn't fit today's types, so it is rewritten once, when it is read. `apply` decides
whether a message may need that, and `layouts` does it.

Old *options* do fit today's types, but give some enum values other numbers. A message keeps the
numbers that it was read with. `dating` tells its release, and `options` translates the numbers.

`dating`, `layouts` and `old_types` read the whole history, so they are imported on use.
"""
