"""Rows for reading and writing whole messages."""

import gzip
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

import xla_protos
from benchmarks import peers
from benchmarks.measure import process
from benchmarks.rows import Row, on
from xla_protos import xla
from xla_protos.pb2 import POOL

_TENSORFLOW = "from tensorflow.compiler.xla.service import hlo_pb2"


def start_up(tensorflow_python: str) -> Iterator[Row]:
    ours = partial(peers.importing, sys.executable)
    tensorflow = partial(peers.importing, tensorflow_python, _TENSORFLOW)
    first_use = partial(ours, "from xla_protos import xla; xla.HloModuleProto()")
    yield Row("import and first use", "", "TensorFlow", first_use, tensorflow)


def commands(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is a module."""
    decoding = partial(
        peers.importing, sys.executable, f"import xla_protos; xla_protos.load({str(path)!r})"
    )
    for words, paths in [
        ("info", [path]),
        ("check", [path]),
        ("show", [path]),
        ("show --hlo", [path]),
        ("convert", [path, scratch / "out.pb.gz"]),
        ("diff", [path, path]),
        ("diff --hlo", [path, path]),
    ]:
        command: Any = [sys.executable, "-m", "xla_protos", *words.split(), *paths]
        side = partial(process, command)
        yield Row(f"xla-protos {words}", path.name, "a script that loads it", side, decoding)
    if (riegeli := path.with_suffix(".riegeli")).exists():  # JAX writes these from 0.11.0.
        folder = scratch / riegeli.stem
        folder.mkdir(exist_ok=True)
        for number in range(4):
            shutil.copy(riegeli, folder / f"{number}.riegeli")
        yield listing(folder)


def listing(folder: Path) -> Row:
    """The input holds files with riegeli's checksums: dumps, or GPU cache entries."""
    info = [sys.executable, "-m", "xla_protos", "info", str(folder)]
    sides = partial(process, info), partial(process, [*info, "--no-verify"])
    return Row("xla-protos info of a folder", folder.name, "--no-verify", *sides)


def binary(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is any binary file."""
    name, read, load = path.name, path.read_bytes, partial(xla_protos.load, path)
    cls = type(load())
    raw: Any = type(cls().proto)

    def row(work: str, prepare: Any, ours: Any, theirs: Any) -> Row:
        return Row(work, name, "raw", on(prepare, ours), on(prepare, theirs))

    def pair() -> tuple[Any, Any]:
        return load(), load()

    def copy(message: Any) -> Any:
        duplicate = raw()
        duplicate.CopyFrom(message.proto)
        return duplicate

    def write(message: Any, compress: Any = bytes) -> None:
        with (scratch / "raw.pb").open("wb") as file:
            file.write(compress(message.proto.SerializeToString()))
            os.fsync(file)

    def discard(message: Any) -> Any:
        duplicate = copy(message)
        duplicate.DiscardUnknownFields()
        return duplicate.ByteSize() == message.proto.ByteSize()

    yield row("decode", read, cls.decode, raw.FromString)
    yield row("encode_to_vec", load, cls.encode_to_vec, lambda m: m.proto.SerializeToString())
    yield row("clone", load, cls.clone, copy)
    yield row("==", pair, lambda p: p[0] == p[1], lambda p: p[0].proto == p[1].proto)
    yield row("load", read, lambda _: load(), lambda _: raw.FromString(read()))
    yield row(
        "merge", read, lambda data: cls().merge(data), lambda data: raw().MergeFromString(data)
    )
    yield row("save", load, lambda m: xla_protos.save(m, scratch / "out.pb"), write)
    zipped = partial(write, compress=partial(gzip.compress, compresslevel=6))
    yield row("save .gz", load, lambda m: xla_protos.save(m, scratch / "out.pb.gz"), zipped)
    yield row("unknown_fields", load, xla_protos.unknown_fields, discard)
    theirs = on(
        lambda: (peers.protobuf_py_class(raw.DESCRIPTOR.full_name), read()),
        lambda prepared: prepared[0].from_binary(prepared[1]),
    )
    yield Row("decode", name, "protobuf-py", on(read, cls.decode), theirs)


def textual(path: Path, scratch: Path) -> Iterator[Row]:
    """The input is any file."""
    name, load = path.name, partial(xla_protos.load, path)
    cls = type(load())
    raw: Any = type(cls().proto)
    pool: Any = {"descriptor_pool": POOL}

    def text() -> Any:
        return load().to_text()

    def json() -> Any:
        return load().to_json()

    from_text, to_text = on(text, cls.from_text), on(load, cls.to_text)
    parse = on(text, lambda source: text_format.Parse(source, raw(), **pool))
    yield Row("from_text", name, "text_format", from_text, parse)
    printed = on(load, lambda message: text_format.MessageToString(message.proto, **pool))
    yield Row("to_text", name, "text_format", to_text, printed)
    parse = on(json, lambda source: json_format.Parse(source, raw(), **pool))
    yield Row("from_json", name, "json_format", on(json, cls.from_json), parse)
    printed = on(load, lambda message: json_format.MessageToJson(message.proto, **pool))
    yield Row("to_json", name, "json_format", on(load, cls.to_json), printed)

    # These count the conversion between protobuf-py's classes and ours, through bytes.
    rival = partial(peers.protobuf_py_class, raw.DESCRIPTOR.full_name)
    printed = on(
        lambda: (rival(), load()),
        lambda pair: pair[0].from_binary(pair[1].encode_to_vec()).to_json(),
    )
    yield Row("to_json", name, "protobuf-py", on(load, cls.to_json), printed)
    parse = on(
        lambda: (rival(), json()), lambda pair: cls.decode(pair[0].from_json(pair[1]).to_binary())
    )
    yield Row("from_json", name, "protobuf-py", on(json, cls.from_json), parse)
    for encoding, write in (("text", text), ("JSON", json)):

        def unnamed(write: Any = write) -> Path:
            (scratch / "unnamed").write_text(write(), encoding="utf-8")
            return scratch / "unnamed"

        sides = on(unnamed, xla_protos.load), on(unnamed, partial(xla_protos.load, type=cls))
        yield Row(f"load of {encoding}, type inferred", name, "type given", *sides)
    if cls is xla.HloProto:
        protoc = partial(peers.protoc, full_name="xla.HloProto")
        yield Row(
            "from_text", name, "protoc", from_text, lambda: protoc("encode", data=text().encode())
        )
        yield Row(
            "to_text", name, "protoc", to_text, lambda: protoc("decode", data=path.read_bytes())
        )
