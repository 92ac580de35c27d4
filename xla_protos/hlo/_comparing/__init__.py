"""Compares modules by what they do. The rest of `hlo` takes from `fingerprint` and `diff`."""
