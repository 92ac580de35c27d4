"""Bytes, text and JSON to and from pb2 messages, with the meaning that their writer gave them.

The other packages may take from any module here but those in `old_releases`, which `binary`, the
readers and the writers apply. Code that fills a message with the runtime's own calls passes it once
through `binary.migrated`, and `binary.upgraded` gives old bytes in today's layout.
"""
