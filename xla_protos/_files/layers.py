"""What the stages of loading share: the bytes of one layer, and the limits on all of them."""

import io
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

from xla_protos._core.codecs import wire
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import Descriptor
from xla_protos._files.fit import wire_error

if TYPE_CHECKING:
    from xla_protos._hlo_text.details import TextDetails

DEFAULT_MAX_BYTES = 2**31
CHUNK = 1 << 20
_HEAD_BYTES = 4096  # Holds every magic number, and the code tables with which zlib data starts.

Progress: TypeAlias = Callable[[int, int], None]


class LoadState:
    """The options for opening one file, and what has been learned from its layers.

    `given` is the type that the caller named. `progress` gets the bytes done and the total, while
    checksums are verified. `layers` names the containers, from the outside in.
    """

    def __init__(
        self,
        given: Descriptor | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        verify: bool = True,
        progress: Progress | None = None,
    ) -> None:
        self.given, self.max_bytes, self.verify, self.progress = given, max_bytes, verify, progress
        self.unpacked = 0
        self.layers: list[str] = []
        self.compile_seconds: int | None = None
        self.texts: list[TextDetails] = []  # One for each module, if the file is HLO text.
        self.tpu_options: bytes | None = None
        self.tpu_code: list[memoryview] = []

    def check_size(self, size: int) -> None:
        """Refuses a size that is over the limit by itself."""
        if size > self.max_bytes:
            raise self.too_large()

    def too_large(self) -> DecodeError:
        limit = "2 GiB" if self.max_bytes == DEFAULT_MAX_BYTES else f"{self.max_bytes:,} bytes"
        cause = f"its content is larger than the limit of {limit}"
        return DecodeError(cause, "{max_bytes} raises it")

    def count_unpacked(self, size: int) -> None:
        """Counts bytes that a layer unpacks. All layers share the limit."""
        self.unpacked += size
        self.check_size(self.unpacked)


class Layer:
    """One layer's bytes. They stay in their file until `data` is asked for."""

    def __init__(self, content: BinaryIO | bytes, state: LoadState) -> None:
        self.state = state
        self.stream = io.BytesIO(content) if isinstance(content, bytes) else content
        self.size = self.stream.seek(0, io.SEEK_END)
        self.stream.seek(0)
        self.head = self.stream.read(_HEAD_BYTES)
        self.stream.seek(0)

    @cached_property
    def data(self) -> bytes:
        self.state.check_size(self.size)
        self.stream.seek(0)
        return self.stream.read()

    @cached_property
    def could_be_message(self) -> bool:
        """Tells a message that happens to start with a short magic number from that format."""
        return wire_error(self.data) is None

    def is_inside(self, *layers: str) -> bool:
        return bool(self.state.layers) and self.state.layers[-1] in layers


def read_unseekable(stream: BinaryIO, state: LoadState) -> bytes:
    """Reads what can't be read twice, such as a pipe."""
    kept = io.BytesIO()
    while chunk := stream.read(CHUNK):
        state.check_size(kept.tell() + len(chunk))
        kept.write(chunk)
    return kept.getvalue()


def fields_of(data: wire.Bytes, limit: int | None = None) -> dict[tuple[int, int], memoryview]:
    """Maps (number, wire type) to the field's last value. Damaged data gives an empty dict."""
    view = memoryview(data)
    try:
        fields = islice(wire.records(view, 0, len(view)), limit)
        return {(number, kind): view[start:end] for number, kind, start, end in fields}
    except wire.WireError:
        return {}
