"""Generates the type stub of each wrapper package."""

from collections.abc import Iterable, Iterator
from textwrap import indent

from codegen import names
from codegen.schema import Element, Enum, Field, File, Message

_SCALARS = {"bool": "bool", "string": "str", "bytes": "bytes", "float": "float", "double": "float"}
_PRELUDE = """\
import builtins as _builtins
import collections.abc as _abc
import typing as _typing

from xla_protos._wrappers.enums import Enum as _Enum
from xla_protos._wrappers.maps import Map as _Map
from xla_protos._wrappers.message import Message as _Message
from xla_protos._wrappers.oneofs import Oneof as _Oneof
from xla_protos._wrappers.sequences import Repeated as _Repeated
"""


def docstring(element: Element) -> list[str]:
    """Returns the comment as a string literal, or nothing. No comment can end the literal."""
    escaped = (
        c if c == "\n" or (c.isprintable() and c != "\\") else ascii(c)[1:-1]
        for c in element.comment
    )
    text = "".join(escaped).replace('"', '\\"')
    return [f'"""{text}"""'] if text else []


def package_stub(files: list[File], subpackages: list[str], home_of: dict[str, File]) -> str:
    stub = _Stub(home_of)
    classes = [stub.type(nested, file) for file in files for nested in file.types]
    imports = [f"import {module} as {alias}" for module, alias in sorted(stub.aliases.items())]
    imports += [f"from . import {name} as {name}" for name in subpackages]
    exported = sorted([*subpackages, *(nested.name for file in files for nested in file.types)])
    return "\n".join([_PRELUDE, *imports, f"\n__all__ = {exported!r}\n", *classes])


def _block(opening: str, body: Iterable[str]) -> str:
    return f"{opening}:\n" + indent("\n".join(body).rstrip() or "...", "    ") + "\n"


def _property(element: Element, gives: str, takes: str) -> Iterator[str]:
    yield "@_builtins.property"
    yield _block(f"def {element.name}(self) -> {gives}", docstring(element)).rstrip()
    yield f"@{element.name}.setter"
    yield f"def {element.name}(self, value: {takes}) -> None: ..."


class _Stub:
    """Names everything through a module alias, as fields such as `str` shadow plain names."""

    def __init__(self, home_of: dict[str, File]) -> None:
        self._home_of = home_of
        self.aliases: dict[str, str] = {}

    def type(self, nested: Message | Enum, file: File) -> str:
        if isinstance(nested, Message):
            return _block(f"class {nested.name}(_Message)", self._message(nested, file))
        body = docstring(nested)
        for value in nested.members:
            body += [f"{value.name} = {value.number}", *docstring(value)]
        return _block(f"class {nested.name}(_Enum)", body)

    def _message(self, message: Message, file: File) -> Iterator[str]:
        pb2 = (
            f"{self._alias(names.pb2_module(file.path))}.{names.qualname(message.full_name, file)}"
        )
        yield from docstring(message)
        yield "__slots__ = ()"
        yield from (self.type(nested, file) for nested in message.types)
        yield f"proto: {pb2}"
        yield "@_builtins.classmethod"
        yield f"def wrap(cls, message: {pb2}) -> _typing.Self: ..."
        parameters = []
        for field in message.members:
            gives, takes = self._annotations(field)
            parameters.append(f"{field.name}: {takes.removesuffix(' | None')} | None = ...,")
            yield from _property(field, gives, takes)
            if names.has_setter(field):
                yield f"def set_{field.name}(self, value: {self._name(field.type)}) -> None: ..."
        for oneof in message.oneofs:
            name = names.oneof_class(oneof, message)
            base = f"{self._name(message.full_name)}.{name}"
            cases = message.cases(oneof)
            yield _block(f"class {name}(_Oneof)", (self._case(case, base) for case in cases))
            union = " | ".join(f"{base}.{names.case_class(case)}" for case in cases)
            parameters.append(f"{oneof.name}: {base} | None = ...,")
            yield from _property(oneof, f"{union} | None", f"{base} | None")
        listed = indent("\n".join(["self,", *["*,"] * bool(parameters), *parameters]), "    ")
        yield f"def __init__(\n{listed}\n) -> None: ..."

    def _case(self, field: Field, base: str) -> str:
        held = self._name(field.type)
        body = [
            *docstring(field),
            '__match_args__ = ("value",)',
            f"def __init__(self, value: {held}) -> None: ...",
            "@_builtins.property",
            f"def value(self) -> {held}: ...",
        ]
        return _block(f"class {names.case_class(field)}({base})", body)

    def _annotations(self, field: Field) -> tuple[str, str]:
        """Returns what reading the field gives, and what assigning to it takes."""
        held = self._name(field.type)
        if field.key:
            key = self._name(field.key)
            return f"_Map[{key}, {held}]", f"_abc.Mapping[{key}, {held}]"
        if field.repeated:
            return f"_Repeated[{held}]", f"_abc.Iterable[{held}]"
        if field.kind == "message" or field.oneof:
            held += " | None"
        return held, held

    def _name(self, proto_type: str) -> str:
        if file := self._home_of.get(proto_type):
            return f"{self._alias(names.wrapper_package(file))}.{names.qualname(proto_type, file)}"
        return f"_builtins.{_SCALARS.get(proto_type, 'int')}"

    def _alias(self, module: str) -> str:
        return self.aliases.setdefault(module, module.removeprefix("xla_protos").replace(".", "_"))
