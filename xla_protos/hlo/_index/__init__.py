"""Follows a module's ids, and keeps doing so through edits.

`Module` derives from `graph.Graph`. The rest of `hlo` may take from any module here.
"""
