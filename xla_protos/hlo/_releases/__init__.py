"""A module as an older XLA would spell it.

The rest of `hlo` takes from `for_release`, and from `oldest_forms`, which comparisons go by too.
"""
