"""Compares modules by what they compute. The rest of `hlo` imports `fingerprint` and `diff`."""
