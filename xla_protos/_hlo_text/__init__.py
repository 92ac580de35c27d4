"""HLO text, through jaxlib's parser and printer: the worker process, and our corrections.

`parsing` reads text. It wraps the table in `corrections` around `process`, which runs `worker`.
"""
