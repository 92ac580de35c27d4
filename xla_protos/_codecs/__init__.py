"""Bytes, text and JSON to and from pb2 messages.

The other packages may take from `binary`, `wire`, `text_reader`, `json_reader`, `json_writer`,
`transcoding` and `unknown`. The modules for single values serve the readers alone.
"""
