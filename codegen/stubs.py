"""Generates the type stub of each wrapper package.

The stubs say what the checkers need and the running code can't: the constructor's keywords, the
names that `has_field` takes, what is deprecated, and the cases nested in each oneof.
"""

from collections.abc import Iterator
from textwrap import indent

from codegen import names, string_enums
from codegen.annotations import (
    DEPRECATED,
    block,
    docstring,
    field_types,
    held_type,
    is_deprecated,
    oneof_types,
)
from codegen.schema import Element, Enum, Field, File, Message

_PRELUDE = """\
import builtins as _builtins
import typing as _typing
from collections import abc as _abc

from typing_extensions import deprecated as _deprecated

from xla_protos._core.wrappers.enums import Enum as _Enum
from xla_protos._core.wrappers.maps import Map as _Map
from xla_protos._core.wrappers.message import Message as _Message
from xla_protos._core.wrappers.oneofs import Oneof as _Oneof
from xla_protos._core.wrappers.sequences import Repeated as _Repeated
"""
_DEPRECATED_DECORATOR = f"@_deprecated({DEPRECATED!r})"
# A descriptor stands in for a deprecated property, as mypy ignores @deprecated on a getter.
_DEPRECATED_FIELD = f"""
_Gives = _typing.TypeVar("_Gives")
_Takes = _typing.TypeVar("_Takes")

@_typing.type_check_only
class _DeprecatedField(_typing.Generic[_Gives, _Takes]):
    {_DEPRECATED_DECORATOR}
    def __get__(self, instance: object, owner: object = ...) -> _Gives: ...
    {_DEPRECATED_DECORATOR}
    def __set__(self, instance: object, value: _Takes) -> None: ...
"""


def package_stub(files: list[File], subpackages: list[str], home_of: dict[str, File]) -> str:
    """Returns the stub of the package that has these files. `home_of` gives each type's file."""
    stub = _Stub(home_of)
    classes = [stub.type(nested, file) for file in files for nested in file.types]
    imports = [f"import {module} as {alias}" for module, alias in sorted(stub.aliases.items())]
    imports += [f"from . import {name} as {name}" for name in subpackages]
    exported = sorted([*subpackages, *(nested.name for file in files for nested in file.types)])
    heading = [_PRELUDE, *imports, f"\n__all__ = {exported!r}", _DEPRECATED_FIELD]
    return "\n".join([*heading, *classes])


def _property(element: Element, gives: str, takes: str) -> Iterator[str]:
    if is_deprecated(element):
        yield from [f"{element.name}: _DeprecatedField[{gives}, {takes}]", *docstring(element)]
        return
    yield "@_builtins.property"
    yield block(f"def {element.name}(self) -> {gives}", docstring(element)).rstrip()
    yield f"@{element.name}.setter"
    yield f"def {element.name}(self, value: {takes}) -> None: ..."


def _constructor(members: list[tuple[Element, str, str]]) -> str:
    parameters = ["self,", "*,"] if members else ["self,"]
    for member, _, takes in members:
        parameters.append(f"{member.name}: {takes.removesuffix(' | None')} | None = ...,")
    listed = indent("\n".join(parameters), "    ")
    return f"def __init__(\n{listed}\n) -> None: ..."


class _Stub:
    """Writes the classes. Every type is reached through an alias, as a field can be named `str`."""

    def __init__(self, home_of: dict[str, File]) -> None:
        self._home_of = home_of
        self.aliases: dict[str, str] = {}

    def type(self, nested: Message | Enum, file: File) -> str:
        if isinstance(nested, Message):
            return block(f"class {nested.name}(_Message)", self._message(nested, file))
        body = docstring(nested)
        for value in nested.members:
            body += [f"{value.name} = {value.number}", *docstring(value)]
        return block(f"class {nested.name}(_Enum)", body)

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
        members: list[tuple[Element, str, str]] = [
            *((field, *self._field_types(field)) for field in message.members),
            *((oneof, *oneof_types(oneof, message, self._spell)) for oneof in message.oneofs),
        ]
        for member in members:
            yield from _property(*member)
        for field in filter(names.has_setter, message.members):
            if is_deprecated(field):
                yield _DEPRECATED_DECORATOR
            yield f"def set_{field.name}(self, value: {self._spell(field.type)}) -> None: ..."
        for oneof in message.oneofs:
            name = names.oneof_class(oneof, message)
            base = f"{self._spell(message.full_name)}.{name}"
            yield block(
                f"class {name}(_Oneof)", (self._case(c, base) for c in message.cases(oneof))
            )
        listed = [member.name for member, _, _ in members]
        known = f"_typing.Literal{listed!r}" if listed else "_typing.Never"
        for method, result in [("has_field", "_builtins.bool"), ("clear_field", "None")]:
            yield f"def {method}(self, name: {known}) -> {result}: ...  # type: ignore[override]"
        # An overload could flag deprecated keywords, but pyright would then name no mistyped one.
        yield _constructor(members)

    def _field_types(self, field: Field) -> tuple[str, str]:
        """A string that is really an enum reads as its known values, and takes any string."""
        if type_name := string_enums.TYPE_NAMES.get(field.full_name):
            known = f"{self._alias(string_enums.MODULE)}.{type_name}"
            return known, f"{known} | _builtins.str"
        return field_types(field, self._spell)

    def _case(self, field: Field, base: str) -> str:
        held = self._spell(held_type(field.type))
        body = [
            *docstring(field),
            '__match_args__ = ("value",)',
            f"def __init__(self, value: {held}) -> None: ...",
            "@_builtins.property",
            f"def value(self) -> {held}: ...",
        ]
        return block(f"class {names.case_class(field)}({base})", body)

    def _spell(self, name: str) -> str:
        """Qualifies the name of a message, an enum, a built-in type or a class in the prelude."""
        if file := self._home_of.get(name):
            return f"{self._alias(names.wrapper_package(file))}.{names.qualname(name, file)}"
        return f"_builtins.{name}" if name.islower() else f"_{name}"

    def _alias(self, module: str) -> str:
        return self.aliases.setdefault(module, module.removeprefix("xla_protos").replace(".", "_"))
