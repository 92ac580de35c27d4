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
    field_method,
    field_types,
    is_deprecated,
    oneof_types,
    python_type,
)
from codegen.schema import Element, Enum, Field, File, Message

_PRELUDE = """\
import builtins as _builtins
import typing as _typing
from collections import abc as _abc

from typing_extensions import deprecated  # pyrefly knows it by no other name.

from xla_protos._core.wrappers.enums import Enum as _Enum
from xla_protos._core.wrappers.maps import Map as _Map
from xla_protos._core.wrappers.message import Message as _Message
from xla_protos._core.wrappers.oneofs import Oneof as _Oneof
from xla_protos._core.wrappers.sequences import Repeated as _Repeated
"""
# The methods of `Message` that each class retypes, and their summaries, which jedi doesn't inherit.
_OVERRIDDEN = {
    "wrap": "Returns a view of a message from `xla_protos.pb2`, without copying it.",
    "clone_from": "Replaces this message's content with a copy of another's.",
    "has_field": "Says whether a field or oneof is set: whether encoding would write it.",
    "clear_field": "Unsets one field or oneof.",
}
_DEPRECATED_DECORATOR = f"@deprecated({DEPRECATED!r})"
# `_Field` types a field that takes more than it gives. jedi shows no docstring for a property.
_DESCRIPTORS = f"""
MYPY: _typing.Final = False  # mypy takes this name to be true.
_Gives = _typing.TypeVar("_Gives")
_Takes = _typing.TypeVar("_Takes")

@_typing.type_check_only
class _Field(_typing.Generic[_Gives, _Takes]):
    def __get__(self, instance: object, owner: object = ...) -> _Gives: ...
    def __set__(self, instance: object, value: _Takes) -> None: ...

@_typing.type_check_only
class _DeprecatedField(_typing.Generic[_Gives, _Takes]):
    {_DEPRECATED_DECORATOR}
    def __get__(self, instance: object, owner: object = ...) -> _Gives: ...
    {_DEPRECATED_DECORATOR}
    def __set__(self, instance: object, value: _Takes) -> None: ...
"""


def package_stub(files: list[File], subpackages: list[str], file_of: dict[str, File]) -> str:
    """Returns the stub of the package that has these files. `file_of` gives each type's file."""
    stub = _Stub(file_of)
    classes = [stub.type(nested, file) for file in files for nested in file.types]
    imports = [f"import {module} as {alias}" for module, alias in sorted(stub.aliases.items())]
    imports += [f"from . import {name} as {name}" for name in subpackages]
    exported = sorted([*subpackages, *(nested.name for file in files for nested in file.types)])
    heading = [_PRELUDE, *imports, f"\n__all__ = {exported!r}", _DESCRIPTORS]
    return "\n".join([*heading, *classes])


def _attribute(element: Element, gives: str, takes: str) -> list[str]:
    """Declares a field or oneof. ty and pyrefly narrow only a plain attribute on assignment."""
    if is_deprecated(element):
        return _deprecated_attribute(element, gives, takes)
    annotation = gives if gives == takes else f"_Field[{gives}, {takes}]"
    return [f"{element.name}: {annotation}", *docstring(element)]


def _deprecated_attribute(element: Element, gives: str, takes: str) -> list[str]:
    """mypy ignores @deprecated on a property's getter, and ty ignores it on a descriptor."""
    name, doc = element.name, docstring(element)
    getter = f"@_builtins.property\n{_DEPRECATED_DECORATOR}\ndef {name}(self) -> {gives}"
    setter = f"@{name}.setter\n{_DEPRECATED_DECORATOR}\ndef {name}(self, value: {takes}) -> None"
    return [
        block("if MYPY", [f"{name}: _DeprecatedField[{gives}, {takes}]", *doc]),
        block("else", [block(getter, doc), block(setter, doc)]),
    ]


def _override(name: str, signature: str) -> str:
    return block(f"def {name}{signature}", [f'"""{_OVERRIDDEN[name]}"""'])


def _constructor(members: list[tuple[Element, str, str]]) -> str:
    parameters = ["self,", "*,"] if members else ["self,"]
    for member, _, takes in members:
        parameters.append(f"{member.name}: {takes.removesuffix(' | None')} | None = ...,")
    listed = indent("\n".join(parameters), "    ")
    return f"def __init__(\n{listed}\n) -> None: ..."


class _Stub:
    """Writes the classes. Every type is reached through an alias, as a field can be named `str`."""

    def __init__(self, file_of: dict[str, File]) -> None:
        self._file_of = file_of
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
        own = self._spell(message.full_name)
        yield from docstring(message)
        # No __slots__ here, as ty would then refuse to assign to the attributes.
        yield from (self.type(nested, file) for nested in message.types)
        yield f"proto: {pb2}"
        yield "@_builtins.classmethod"
        yield _override("wrap", f"(cls, message: {pb2}) -> _typing.Self")
        # For the base class's `source: Self`, ty accepts a message of any type.
        yield _override("clone_from", f"(self, source: {own}) -> None")
        members: list[tuple[Element, str, str]] = [
            *((field, *self._field_types(field)) for field in message.members),
            *((oneof, *oneof_types(oneof, message, self._spell)) for oneof in message.oneofs),
        ]
        for member in members:
            yield from _attribute(*member)
        for field in message.members:
            if names.field_method(field):
                if is_deprecated(field):
                    yield _DEPRECATED_DECORATOR
                yield field_method(field, spell=self._spell)
        yield from (self._oneof(oneof, message) for oneof in message.oneofs)
        listed = [member.name for member, _, _ in members]
        known = f"_typing.Literal{listed!r}" if listed else "_typing.Never"
        for method, result in [("has_field", "_builtins.bool"), ("clear_field", "None")]:
            narrowed = _override(method, f"(self, name: {known}) -> {result}")
            yield narrowed.replace(":\n", ":  # type: ignore[override]\n", 1)
        # An overload could flag deprecated keywords, but pyright would then name no mistyped one.
        yield _constructor(members)

    def _field_types(self, field: Field) -> tuple[str, str]:
        """A string that is really an enum reads as its known values, and takes any string."""
        if type_name := string_enums.TYPE_NAMES.get(field.full_name):
            known = f"{self._alias(string_enums.MODULE)}.{type_name}"
            return known, f"{known} | _builtins.str"
        return field_types(field, self._spell)

    def _oneof(self, oneof: Element, message: Message) -> str:
        name, cases = names.oneof_class(oneof, message), message.cases(oneof)
        base = f"{self._spell(message.full_name)}.{name}"
        union = " | ".join(f"{base}.{names.case_class(case)}" for case in cases)
        body = [
            *docstring(oneof),
            *(self._case(case, base) for case in cases),
            f"{names.CASE_UNION}: _typing.TypeAlias = {union}",
            '"""The union of the cases, to annotate with."""',
        ]
        return block(f"class {name}(_Oneof)", body)

    def _case(self, field: Field, base: str) -> str:
        held = self._spell(python_type(field.type))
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
        if file := self._file_of.get(name):
            return f"{self._alias(names.wrapper_package(file))}.{names.qualname(name, file)}"
        return f"_builtins.{name}" if name.islower() else f"_{name}"

    def _alias(self, module: str) -> str:
        return self.aliases.setdefault(module, module.removeprefix("xla_protos").replace(".", "_"))
