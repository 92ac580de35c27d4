"""Bytes, text and JSON to and from pb2 messages.

The other packages may take from `binary`, `wire`, the readers and writers of text and JSON,
`transcoding` and `unknown`. The modules for single values serve the readers alone.
"""
