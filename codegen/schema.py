"""The schema as plain objects, which the sync command and the generators both work on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from google.protobuf import descriptor_pb2 as pb

from codegen.protoc import SchemaError

# A declaration's place in a file descriptor: field numbers of descriptor.proto, each with an index.
_Path: TypeAlias = tuple[int, ...]
_FILE_MESSAGES = pb.FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER
_FILE_ENUMS = pb.FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER
_FILE_SERVICES = pb.FileDescriptorProto.SERVICE_FIELD_NUMBER
_FIELDS = pb.DescriptorProto.FIELD_FIELD_NUMBER
_ONEOFS = pb.DescriptorProto.ONEOF_DECL_FIELD_NUMBER
_NESTED_MESSAGES = pb.DescriptorProto.NESTED_TYPE_FIELD_NUMBER
_NESTED_ENUMS = pb.DescriptorProto.ENUM_TYPE_FIELD_NUMBER
_ENUM_VALUES = pb.EnumDescriptorProto.VALUE_FIELD_NUMBER
_METHODS = pb.ServiceDescriptorProto.METHOD_FIELD_NUMBER


@dataclass(kw_only=True)
class Element:
    """A declaration with a name and a comment. `scope` names the enclosing package or type."""

    scope: str
    name: str
    comment: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.scope}.{self.name}"


@dataclass(kw_only=True)
class Value(Element):
    """One value of an enum."""

    number: int
    options: dict[str, str]


@dataclass(kw_only=True)
class Field(Value):
    """One field. For a map, `key` is the key's type and `type` the value's."""

    type: str
    kind: str  # "scalar", "enum" or "message"
    repeated: bool
    optional: bool  # A scalar or enum outside any oneof that tells unset from default.
    key: str | None
    oneof: str | None


@dataclass(kw_only=True)
class Enum(Element):
    members: list[Value]
    reserved_numbers: list[range]
    reserved_names: list[str]


@dataclass(kw_only=True)
class Message(Element):
    members: list[Field]
    reserved_numbers: list[range]
    reserved_names: list[str]
    oneofs: list[Element]
    types: "list[Message | Enum]"

    def cases(self, oneof: Element) -> list[Field]:
        return [member for member in self.members if member.oneof == oneof.name]


@dataclass(kw_only=True)
class Method(Element):
    """One RPC, with the full names of its two message types."""

    request: str
    response: str


@dataclass(kw_only=True)
class Service(Element):
    methods: list[Method]


@dataclass(kw_only=True)
class File:
    path: str
    package: str
    syntax: str  # "proto2", "proto3" or the year of an edition
    implicit_presence: bool
    public_imports: list[str] = field(default_factory=list)
    types: list[Message | Enum] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)


def walk(scope: File | Message) -> Iterator[Message | Enum]:
    """Yields every type in a file or message, each before its nested types."""
    for nested in scope.types:
        yield nested
        if isinstance(nested, Message):
            yield from walk(nested)


def files_by_type(files: Iterable[File]) -> dict[str, File]:
    """Maps the full name of every type to its file."""
    return {nested.full_name: file for file in files for nested in walk(file)}


def used_types(file: File) -> set[str]:
    """Returns the full names of the messages and enums that a file's fields hold."""
    messages = (nested for nested in walk(file) if isinstance(nested, Message))
    return {f.type for message in messages for f in message.members if f.kind != "scalar"}


def read(descriptor: pb.FileDescriptorProto) -> File:
    """Turns a file descriptor, with or without comments, into a `File`."""
    return _Reader(descriptor).file


def _is_presence_implicit(features: pb.FeatureSet, inherited: bool) -> bool:
    """`inherited` is the answer for the enclosing scope."""
    if [f.name for f, _ in features.ListFields()] not in ([], ["field_presence"]):
        raise SchemaError(f"only the field_presence feature is supported, not: {features}")
    if features.HasField("field_presence"):
        return features.field_presence == pb.FeatureSet.IMPLICIT
    return inherited


def camel_case(name: str) -> str:
    """Spells `entry_id` as `entryId`, which is also a field's default name in JSON."""
    first, *rest = name.split("_")
    return first + "".join(word[:1].upper() + word[1:] for word in rest)


class _Reader:
    """Reads one descriptor into `file`, giving each element the comment at its path."""

    def __init__(self, source: pb.FileDescriptorProto) -> None:
        self._comments: dict[_Path, str] = {}
        for location in source.source_code_info.location:
            text = "".join(
                [
                    *location.leading_detached_comments,
                    location.leading_comments,
                    location.trailing_comments,
                ]
            )
            lines = (line.removeprefix(" ").rstrip() for line in text.split("\n"))
            self._comments[tuple(location.path)] = "\n".join(lines).strip()
        syntax = source.syntax or "proto2"
        if syntax == "editions":
            syntax = pb.Edition.Name(source.edition).removeprefix("EDITION_")
        self.file = File(
            path=source.name,
            package=source.package,
            syntax=syntax,
            implicit_presence=_is_presence_implicit(source.options.features, syntax == "proto3"),
            public_imports=[source.dependency[i] for i in source.public_dependency],
        )
        for i, enum in enumerate(source.enum_type):
            self.file.types.append(self._enum(enum, source.package, (_FILE_ENUMS, i)))
        for i, message in enumerate(source.message_type):
            self.file.types.append(self._message(message, source.package, (_FILE_MESSAGES, i)))
        for i, service in enumerate(source.service):
            self.file.services.append(self._service(service, source.package, (_FILE_SERVICES, i)))

    def _service(self, source: pb.ServiceDescriptorProto, scope: str, path: _Path) -> Service:
        if any(method.client_streaming or method.server_streaming for method in source.method):
            raise SchemaError(f"{scope}.{source.name}: streaming methods are not supported")
        methods = [
            Method(
                scope=f"{scope}.{source.name}",
                name=method.name,
                comment=self._comments.get((*path, _METHODS, i), ""),
                request=method.input_type.removeprefix("."),
                response=method.output_type.removeprefix("."),
            )
            for i, method in enumerate(source.method)
        ]
        comment = self._comments.get(path, "")
        return Service(scope=scope, name=source.name, comment=comment, methods=methods)

    def _enum(self, source: pb.EnumDescriptorProto, scope: str, path: _Path) -> Enum:
        values = [
            Value(
                scope=f"{scope}.{source.name}",
                name=value.name,
                comment=self._comments.get((*path, _ENUM_VALUES, i), ""),
                number=value.number,
                options={"deprecated": "true"} if value.options.deprecated else {},
            )
            for i, value in enumerate(source.value)
        ]
        return Enum(
            scope=scope,
            name=source.name,
            comment=self._comments.get(path, ""),
            members=values,
            reserved_numbers=[range(r.start, r.end + 1) for r in source.reserved_range],
            reserved_names=list(source.reserved_name),
        )

    def _message(self, source: pb.DescriptorProto, scope: str, path: _Path) -> Message:
        inner = f"{scope}.{source.name}"
        if source.extension or source.extension_range:
            raise SchemaError(f"{inner}: extensions are not supported")
        fields = [
            self._field(f, source, inner, (*path, _FIELDS, i)) for i, f in enumerate(source.field)
        ]
        oneofs = [
            Element(
                scope=inner, name=oneof.name, comment=self._comments.get((*path, _ONEOFS, i), "")
            )
            for i, oneof in enumerate(source.oneof_decl)
            if any(member.oneof == oneof.name for member in fields)
        ]
        enums = [
            self._enum(enum, inner, (*path, _NESTED_ENUMS, i))
            for i, enum in enumerate(source.enum_type)
        ]
        messages = [
            self._message(nested, inner, (*path, _NESTED_MESSAGES, i))
            for i, nested in enumerate(source.nested_type)
            if not nested.options.map_entry
        ]
        return Message(
            scope=scope,
            name=source.name,
            comment=self._comments.get(path, ""),
            members=fields,
            reserved_numbers=[range(r.start, r.end) for r in source.reserved_range],
            reserved_names=list(source.reserved_name),
            oneofs=oneofs,
            types=[*enums, *messages],
        )

    def _field(
        self, source: pb.FieldDescriptorProto, owner: pb.DescriptorProto, scope: str, path: _Path
    ) -> Field:
        if source.label == source.LABEL_REQUIRED or source.type == source.TYPE_GROUP:
            raise SchemaError(
                f"{scope}.{source.name}: required fields and groups are not supported"
            )
        if source.type in (source.TYPE_SINT32, source.TYPE_SINT64):
            raise SchemaError(f"{scope}.{source.name}: sint32 and sint64 are not supported")
        key, value = None, source
        for entry in owner.nested_type:
            if entry.options.map_entry and source.type_name == f".{scope}.{entry.name}":
                key, value = _type_name(entry.field[0]), entry.field[1]
        kind = {value.TYPE_ENUM: "enum", value.TYPE_MESSAGE: "message"}.get(value.type, "scalar")
        in_oneof = source.HasField("oneof_index") and not source.proto3_optional
        repeated = source.label == source.LABEL_REPEATED
        implicit = _is_presence_implicit(source.options.features, self.file.implicit_presence)
        return Field(
            scope=scope,
            name=source.name,
            comment=self._comments.get(path, ""),
            number=source.number,
            options=_field_options(source),
            type=_type_name(value),
            kind=kind,
            repeated=repeated and key is None,
            optional=source.proto3_optional
            or not (implicit or repeated or in_oneof or kind == "message"),
            key=key,
            oneof=owner.oneof_decl[source.oneof_index].name if in_oneof else None,
        )


def _type_name(source: pb.FieldDescriptorProto) -> str:
    return source.type_name[1:] or source.Type.Name(source.type).removeprefix("TYPE_").lower()


def _field_options(source: pb.FieldDescriptorProto) -> dict[str, str]:
    """Returns a field's options as a .proto file spells them."""
    options = {}
    if source.HasField("default_value"):
        if source.type in (source.TYPE_STRING, source.TYPE_BYTES, source.TYPE_ENUM):
            raise SchemaError(f"{source.name}: only numbers and bools may have a default")
        options["default"] = source.default_value
    if source.json_name not in ("", camel_case(source.name)):
        options["json_name"] = f'"{source.json_name}"'
    if source.options.HasField("ctype"):
        options["ctype"] = pb.FieldOptions.CType.Name(source.options.ctype)
    if source.options.HasField("packed"):
        options["packed"] = str(source.options.packed).lower()
    if source.options.deprecated:
        options["deprecated"] = "true"
    return options
