"""`Message`, the base class of every generated wrapper. Its methods follow those of prost."""

from typing import Any, ClassVar, Protocol, Self, TypeVar

from google.protobuf import message as protobuf

from xla_protos._core.codecs import binary, wire
from xla_protos._core.codecs.binary import Cursor, InputBuffer, OutputBuffer
from xla_protos._core.codecs.wire import Bytes
from xla_protos._core.schema.pool import copy_of, types_within
from xla_protos._core.schema.public import public_in
from xla_protos._core.wrappers.packages import reduce_by_public_name
from xla_protos._core.wrappers.rules import type_name, wrong_message
from xla_protos._core.wrappers.summary import summarize
from xla_protos._core.wrappers.watching import WATCHERS, will_edit, will_merge

M = TypeVar("M", bound="Message")  # For results, as jedi takes `Self` to mean the base class.
_Pb2 = TypeVar("_Pb2", covariant=True)
_new = object.__new__


class _Keywords:
    """Shows `help` and `inspect` a wrapper's fields as the keywords of its constructor."""

    def __get__(self, instance: object, cls: "type[Message]") -> object:
        from inspect import Parameter, Signature

        def keyword(name: str, setter: Any) -> Parameter:
            takes = f"{setter.__annotations__['value'].removesuffix(' | None')} | None"
            return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=takes)

        if cls.__init__ is not Message.__init__:  # A user's subclass has its own signature.
            return None
        return Signature([keyword(*field) for field in cls._setters.items()])


@public_in("xla_protos")
class Message:
    """A typed view of one standard protobuf message, which is `proto`."""

    __slots__ = ("_cloned_from", "proto")
    __signature__ = _Keywords()
    proto: protobuf.Message
    _cloned_from: object  # See `watcher_of`.
    _pb2: ClassVar[Any]
    _setters: ClassVar[dict[str, Any]] = {}
    _oneof_of: ClassVar[dict[str, str]] = {}  # The oneof of each case, and of itself.
    _set_last: ClassVar[tuple[str, ...]] = ()  # Fields whose stored value depends on the others.

    def __init_subclass__(cls) -> None:
        if "_pb2" in vars(cls):
            cls._setters = {name: p.fset for name, p in vars(cls).items() if type(p) is property}

    def __init__(self, **fields: Any) -> None:
        wrapper = self  # jedi would let `self.proto = ` hide the type that each stub declares.
        wrapper.proto = self._pb2()
        if self._oneof_of and len(fields) > 1:
            self._check_oneofs(fields)
        if self._set_last:
            fields |= {name: fields.pop(name) for name in self._set_last if name in fields}
        setters = self._setters
        for name, value in fields.items():
            if name not in setters:
                raise TypeError(self._no_such_field(name))
            if value is not None:
                setters[name](self, value)

    @classmethod
    def default(cls: type[M]) -> M:
        """Returns a message with no field set."""
        return cls()

    @classmethod
    def wrap(cls: type[M], message: Any) -> M:
        """Returns a view of a message from `xla_protos.pb2`, without copying it.

        Raises `TypeError` for a message of another type or descriptor pool.
        """
        if type(message) is not cls._pb2:
            raise TypeError(
                f"{cls.__qualname__}.wrap takes a {type_name(cls._pb2())}, not a"
                f" {type_name(message)}. Convert a message of another descriptor pool, such as"
                f" TensorFlow's, with {cls.__qualname__}.decode(message.SerializeToString())"
            )
        wrapper = _new(cls)
        wrapper.proto = message
        return wrapper

    def has_field(self, name: str) -> bool:
        """Says whether a field or oneof is set: whether encoding would write it.

        Raises `ValueError` if the message has no such field.
        """
        field = self._field(name)
        if field is None or field.has_presence:
            return self.proto.HasField(name)
        value = getattr(self.proto, name)
        return bool(value) or (isinstance(value, float) and str(value) == "-0.0")

    def clear_field(self, name: str) -> None:
        """Unsets one field or oneof. Raises `ValueError` if the message has no such field."""
        is_oneof = self._field(name) is None
        will_edit(self.proto, None if is_oneof else name)
        self.proto.ClearField(name)

    def clear(self) -> None:
        """Unsets every field, unknown ones too."""
        will_edit(self.proto, None)
        self.proto.Clear()

    def clone(self: M) -> M:
        """Returns an independent copy."""
        wrapper = _new(type(self))
        wrapper.proto = copy_of(self.proto)
        if WATCHERS:
            wrapper._cloned_from = watcher_of(self)
        return wrapper

    def clone_from(self, source: Self) -> None:
        """Replaces this message's content with a copy of another's."""
        descriptor = self._pb2.DESCRIPTOR
        if getattr(source, "_pb2", None) is not self._pb2:
            raise TypeError(f"cannot copy a {type_name(source)} into a {descriptor.full_name}")
        # Clearing this message would also clear a source that is, or lies inside, this message.
        may_overlap = source.proto is self.proto or descriptor.full_name in types_within(descriptor)
        content = copy_of(source.proto) if may_overlap else source.proto
        will_edit(self.proto, None)
        self.proto.Clear()  # CopyFrom alone would fill the views of lists that were empty.
        self.proto.CopyFrom(content)

    def encoded_len(self) -> int:
        """Returns the size of the encoding. This costs as much as encoding does."""
        return len(binary.serialize(self.proto))

    def encode_to_vec(self) -> bytes:
        """Returns the binary encoding, which is the same every time.

        Raises `EncodeError` beyond protobuf's limit of 2 GiB, as does all that encodes.
        """
        return binary.serialize(self.proto)

    def encode(self, buf: OutputBuffer) -> None:
        """Appends the binary encoding to a bytearray or a binary stream."""
        binary.write(binary.serialize(self.proto), buf)

    encode_raw = encode

    def encode_length_delimited_to_vec(self) -> bytes:
        """Returns the binary encoding after its length, as a varint."""
        data = binary.serialize(self.proto)
        return wire.varint(len(data)) + data

    def encode_length_delimited(self, buf: OutputBuffer) -> None:
        """Appends the length, as a varint, and then the binary encoding."""
        binary.write(self.encode_length_delimited_to_vec(), buf)

    @classmethod
    def decode(cls: type[M], buf: InputBuffer) -> M:
        """Returns the message in all of a buffer, or in the rest of a binary stream.

        Raises `DecodeError` if the bytes are cut short or corrupt, as does all that decodes.
        """
        if type(buf) is not bytes or len(buf) > wire.MAX_BYTES:
            buf = Cursor(buf, cls._pb2.DESCRIPTOR).rest()
        wrapper = _new(cls)
        wrapper.proto = binary.parse(cls._pb2, buf)
        return wrapper

    @classmethod
    def decode_length_delimited(cls: type[M], buf: InputBuffer) -> M:
        """Decodes the first length-delimited message. A stream is left just past it."""
        return cls.decode(Cursor(buf, cls._pb2.DESCRIPTOR).delimited())

    def merge(self, buf: InputBuffer) -> None:
        """Decodes into this message: scalars are replaced, lists grow and messages merge."""
        self._merge(Cursor(buf, self._pb2.DESCRIPTOR).rest(), is_whole_message=True)

    def merge_length_delimited(self, buf: InputBuffer) -> None:
        """Merges the first length-delimited message. A stream is left just past it."""
        self.merge(Cursor(buf, self._pb2.DESCRIPTOR).delimited())

    def merge_field(self, tag: int, wire_type: int, buf: InputBuffer) -> None:
        """Merges one value of the field numbered `tag`. `buf` starts after the field's key.

        `wire_type` is 0 (varint), 1 (64 bits), 2 (length-delimited) or 5 (32 bits).
        """
        descriptor = self._pb2.DESCRIPTOR
        if not 0 < tag < 1 << 29:
            raise binary.cannot_decode(descriptor, f"{tag} is not a field number")
        field = descriptor.fields_by_number.get(tag)
        supported = wire_type in (wire.VARINT, wire.DELIMITED, *wire.FIXED_SIZES)
        if not supported or (field and not wire.accepts(field, wire_type)):
            raise binary.cannot_decode(descriptor, f"field {tag} can't have wire type {wire_type}")
        data = wire.tag(tag, wire_type) + Cursor(buf, descriptor).value(wire_type)
        self._merge(data, is_whole_message=False)

    # The text and JSON modules are imported on use: most programs need neither.

    def to_text(self, *, skip_unknown: bool = False) -> str:
        """Returns protobuf's text format.

        Raises `UnknownFieldError` if that would drop unknown fields, unless `skip_unknown`.
        """
        from xla_protos._core.codecs.text_writer import to_text

        return to_text(self.proto, skip_unknown)

    def to_json(self, *, skip_unknown: bool = False) -> str:
        """Returns protobuf's JSON.

        Raises `UnknownFieldError` if that would drop unknown fields, unless `skip_unknown`, and
        `EncodeError` for an `Any` of a type outside the schema.
        """
        from xla_protos._core.codecs.json_writer import to_json

        return to_json(self.proto, skip_unknown)

    @classmethod
    def from_text(cls: type[M], text: str | Bytes, *, skip_unknown: bool = False) -> M:
        """Returns the message in protobuf's text format, given as a str or as UTF-8.

        Raises `DecodeError` with the line, and `UnknownFieldError` for names that no release had.
        `skip_unknown` leaves those out with a warning instead.
        """
        from xla_protos._core.codecs.text_reader import TextReader

        return cls.wrap(TextReader(text).read(cls._pb2.DESCRIPTOR).to_message(skip_unknown))

    @classmethod
    def from_json(cls: type[M], text: str | Bytes, *, skip_unknown: bool = False) -> M:
        """Returns the message in protobuf's JSON, given as a str or as UTF-8.

        Raises `DecodeError` with the line, and `UnknownFieldError` for names that no release had.
        `skip_unknown` leaves those out with a warning instead.
        """
        from xla_protos._core.codecs.json_reader import JsonReader

        return cls.wrap(JsonReader(text).read(cls._pb2.DESCRIPTOR).to_message(skip_unknown))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Message):
            return NotImplemented
        return binary.equal(self.proto, other.proto)

    def __repr__(self) -> str:
        return summarize(self)

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_by_public_name(type(self), self.encode_to_vec(), "decode")

    def _merge(self, data: Bytes, *, is_whole_message: bool) -> None:
        if WATCHERS:
            will_merge(self.proto)
        binary.merge(self.proto, data, is_whole_message=is_whole_message)

    def _field(self, name: str) -> Any:
        """Returns a field's descriptor, or None for a oneof."""
        if name not in self._setters:
            raise ValueError(self._no_such_field(name))
        return self._pb2.DESCRIPTOR.fields_by_name.get(name)

    def _no_such_field(self, name: str) -> str:
        from difflib import get_close_matches

        nearest = get_close_matches(name, self._setters, 1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        return f"{self._pb2.DESCRIPTOR.full_name} has no field {name!r}{hint}"

    def _check_oneofs(self, fields: dict[str, Any]) -> None:
        given: dict[str, str] = {}
        for name, oneof in self._oneof_of.items():
            if fields.get(name) is not None and given.setdefault(oneof, name) != name:
                raise ValueError(
                    f"{self._pb2.DESCRIPTOR.full_name}: give only one of {given[oneof]} and"
                    f" {name}, which share the oneof {oneof}"
                )


class _Wrapper(Protocol[_Pb2]):
    @property
    def proto(self) -> _Pb2: ...


def proto_of(message: _Wrapper[_Pb2], expected: type[Message] = Message) -> _Pb2:
    """Returns the pb2 message behind a wrapper, and refuses anything else."""
    is_expected = isinstance(message, expected)
    if not is_expected:
        raise wrong_message(message, expected)
    return message.proto


def watcher_of(message: Message) -> object:
    """Returns the watcher of a message, or of the message that it is a clone of, or else None.

    Each module has its own watcher, so this tells which module an instruction came from.
    """
    return WATCHERS.get(id(message.proto)) or getattr(message, "_cloned_from", None)
