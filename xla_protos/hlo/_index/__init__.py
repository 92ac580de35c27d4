"""Answers questions about a module's structure, and follows edits to the module.

`edit_log` records the edits, and `module_index` applies them to its tables before the next
question. `listing` and `edges` are those tables.
"""
