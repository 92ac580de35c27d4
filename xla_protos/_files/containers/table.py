"""Every container: how to recognize it, and how to peel it. What we refuse by name is here too."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from xla_protos._core.codecs.transcoding import ParsedInput
from xla_protos._core.schema.errors import DecodeError
from xla_protos._files import compression
from xla_protos._files.containers import foreign, framed, hlo_text, tpu
from xla_protos._files.containers.executables import (
    cache_entry,
    pickled,
    serialized,
    tensorflow_entry,
)
from xla_protos._files.containers.riegeli import records, split_proto
from xla_protos._files.layers import Layer

MAX_LAYERS = 8  # Twice what JAX writes, and an end for a file that unpacks to itself.


class Container(NamedTuple):
    """`peel` returns the next layer's bytes, or a `ParsedInput` if the container knows the type."""

    name: str
    recognizes: Callable[[Layer], object]
    peel: Callable[[Layer], bytes | ParsedInput]


def _compressed(name: str) -> Container:
    return Container(name, partial(compression.recognizes, name), partial(compression.peel, name))


def _refused(recognizes: Callable[[Layer], object], what: str, remedy: str) -> Container:
    def refuse(_: Layer) -> NoReturn:
        raise DecodeError(f"it is {what}", remedy)

    return Container(what, recognizes, refuse)


# The first match wins. Streaming formats come first, as the others' tests read the whole file.
CONTAINERS = [
    _compressed("gzip"),
    _compressed("xz"),
    _compressed("zstd"),
    Container("riegeli", records.recognizes, split_proto.peel),
    _compressed("zlib"),
    Container("cache entry", cache_entry.recognizes, cache_entry.peel),
    Container("TensorFlow cache entry", tensorflow_entry.recognizes, tensorflow_entry.peel),
    # The length of an IFRT header can look like the start of a pickle.
    Container("IFRT header", serialized.has_header, serialized.drop_header),
    Container("pickle", pickled.recognizes, pickled.peel),
    Container("executable", serialized.recognizes, serialized.peel),
    Container("TPU executable", tpu.recognizes, tpu.peel),
    _refused(
        lambda layer: layer.is_inside("cache entry", "IFRT header", "pickle"),
        "an executable that is cut short, damaged, or in a layout that is not known",
        "if it is whole, --xla_dump_hlo_as_proto writes its module",
    ),
    Container("framed", framed.recognizes, framed.peel),
    Container("HLO text", hlo_text.recognizes, hlo_text.peel),
    *(_refused(foreign.prefix_test(opening), *texts) for opening, texts in foreign.FORMATS.items()),
]


def peel(layer: Layer) -> bytes | ParsedInput:
    """Takes off every layer. If bytes are returned, their encoding and type are still unknown."""
    state = layer.state
    while container := next((c for c in CONTAINERS if c.recognizes(layer)), None):
        if len(state.layers) == MAX_LAYERS:
            raise DecodeError(f"its layers nest more than {MAX_LAYERS} deep, which is the limit")
        state.layers.append(container.name)
        inner = container.peel(layer)
        if isinstance(inner, ParsedInput):
            return inner
        layer = Layer(inner, state)
    return layer.data
