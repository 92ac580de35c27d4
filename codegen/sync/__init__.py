"""Merges the schema that a jaxlib release carries into `protos/`."""
