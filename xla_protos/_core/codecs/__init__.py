"""Bytes, text and JSON to and from pb2 messages, migrating what old releases wrote.

The other packages may import from any module here but those in `old_releases`, which `binary`, the
readers and the writers apply. Code that fills a message with the runtime's own calls passes it once
through `binary.migrate_message`, and `binary.migrate_bytes` gives old bytes in today's layout.
"""
