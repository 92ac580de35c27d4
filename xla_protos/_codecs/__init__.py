"""Bytes, text and JSON to and from pb2 messages, as any release meant them.

The other packages may take from `binary`, `wire`, `parts`, the readers and writers of text and
JSON, `transcoding` and `unknown`. The readers, the writers and `binary` apply the migrations. Code
that fills a message with the runtime's own calls passes it once through `binary.migrated`, and
`binary.upgraded` gives old bytes in today's layout.

`migrations` is the table, `releases` applies it, and the `old_` modules do its work.
"""
