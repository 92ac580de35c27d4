"""The private descriptor pool, the errors, and what each release had.

The other packages may take anything from `pool`, `errors` and `history`.
"""
