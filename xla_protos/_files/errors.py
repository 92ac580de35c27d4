"""Puts a file's path into the errors about it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from xla_protos._core.schema.errors import Error


@contextmanager
def errors_in_file(path: str | os.PathLike[str] | None) -> Iterator[None]:
    """Sets `path` on any of the package's errors that passes through and has no path yet."""
    try:
        yield
    except Error as error:
        if error.path is None and path is not None:
            error.path = os.fsdecode(path)
        raise
