"""The names that XLA accepts for instructions and computations."""

import re

from xla_protos import xla

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_FORBIDDEN = re.compile(r"^[^A-Za-z_]|[^A-Za-z0-9_.-]")
_TYPE_NAMES = {member.name.lower() for member in xla.PrimitiveType if member} | {"opaque"}
_KEYWORDS = _TYPE_NAMES - {"tuple", "buffer", "opaque_type"}


def sanitized(name: str) -> str:
    """Returns the name that XLA uses in place of `name`. Two names collide if these are equal."""
    if _PLAIN.fullmatch(name) and name not in _KEYWORDS:
        return name
    if not name.isascii():
        name = name.encode().decode("latin-1")  # XLA replaces each byte of a character.
    name = _FORBIDDEN.sub("_", name)
    if name in _KEYWORDS:
        return f"{name}_"
    if name.startswith("__") and not name.startswith("__xla_"):
        return f"a{name[1:]}"
    return name
