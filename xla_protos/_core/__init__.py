"""The bindings' written code: the schema, the encodings, and what the generated wrappers run on.

Nothing here imports a tool. The only code that exists for the tools is `wrappers/watching.py`, by
which the wrappers announce edits.
"""
