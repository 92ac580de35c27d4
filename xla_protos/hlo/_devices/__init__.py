"""Which devices a sharding or a collective means. The rest of `hlo` may take from any module."""
