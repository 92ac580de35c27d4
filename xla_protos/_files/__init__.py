"""`load` and `save`, in stages: compression, container, encoding, type.

The other packages may take from `loading`, `saving`, `reading`, `suffixes`, `kinds`, `elements`
and `pruning`, and from the containers `executable`, `program` and `hlo_text`.
"""
