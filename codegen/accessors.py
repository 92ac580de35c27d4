"""Generates the property of each field: a plain getter and setter, with their docstring.

Each getter is a function of its own, because CPython specializes a function for the class that it
last saw. A field's *rule*, from `xla_protos._core.wrappers.rules`, checks and converts its values.
"""

import runpy
from collections.abc import Iterable, Iterator
from pathlib import Path

from codegen import names
from codegen.annotations import block, docstring, field_method, field_types, oneof_types
from codegen.schema import Element, Field, Message

_MIGRATIONS = Path(__file__).parents[1] / "xla_protos/_core/codecs/old_releases/migrations.py"
_RENUMBERED_ENUMS = runpy.run_path(str(_MIGRATIONS))["RENUMBERED_ENUMS"]  # Needs no build.
_SCALAR_RULES = {"bool": "BoolRule", "float": "FloatRule"}
_LIST_VIEWS = {"scalar": "Repeated", "enum": "RepeatedEnums", "message": "RepeatedMessages"}


def alias(full_name: str) -> str:
    """Returns the name, in a generated module, of a type or of a field's rule."""
    return "_" + full_name.replace(".", "__")


def is_renumbered(field: Field) -> bool:
    """Says whether the field's values had other numbers in an old release."""
    return field.type in _RENUMBERED_ENUMS


def rules(message: Message) -> Iterator[str]:
    """Yields the statements that make a message's rules. They follow the classes that they use."""
    for field in message.members:
        if field.kind == "scalar":
            rule = f"{_SCALAR_RULES.get(field.type, 'FieldRule')}({field.full_name!r})"
        else:
            rule = f"{field.kind.title()}Rule({field.full_name!r}, {alias(field.type)})"
        yield f"{alias(field.full_name)} = _rules.{rule}"
    for oneof in message.oneofs:
        base = f"{alias(message.full_name)}.{names.oneof_class(oneof, message)}"
        cases = "".join(f", {c.name}={names.case_class(c)!r}" for c in message.cases(oneof))
        yield f"{alias(oneof.full_name)} = _Cases({oneof.full_name!r}, {base}{cases})"
    # On an instance, protobuf tries every field's name before a method's.
    yield f"{_has_field(message.full_name)} = {alias(message.full_name)}._pb2.HasField"


def accessors(message: Message) -> Iterator[str]:
    for field in message.members:
        declared = f"map<{field.key}, {field.type}>" if field.key else field.type
        heading = f"field {field.number}, {'repeated ' if field.repeated else ''}{declared}"
        gives, takes = field_types(field)
        yield _property(field, heading, gives, takes, _getter(field), _setter(field))
        if names.field_method(field):
            yield field_method(field, _method_body(field))
    for oneof in message.oneofs:
        rule, (gives, takes) = alias(oneof.full_name), oneof_types(oneof, message)
        get, assign = [f"return {rule}.read(self)"], [f"{rule}.assign(self, value)"]
        yield _property(oneof, "oneof", gives, takes, get, assign)


def _property(
    element: Element, heading: str, gives: str, takes: str, get: Iterable[str], put: Iterable[str]
) -> str:
    """`help` shows no property's annotation, so the docstring opens with the type."""
    name, doc = element.name, docstring(element, f"{gives} ({heading})")
    getter = block(f"@property\ndef {name}(self) -> {gives}", [*doc, *get])
    return getter + block(f"\n@{name}.setter\ndef {name}(self, value: {takes}) -> None", put)


def _method_body(field: Field) -> Iterator[str]:
    """Goes through the field's setter, so that the edit is announced like any other."""
    name = field.name
    if field.kind == "enum":
        yield f"self.{name} = value"
    else:
        is_set = f"{_has_field(field.scope)}(self.proto, {name!r})"
        yield f"if not {is_set}:\n    self.{name} = {alias(field.type)}()"
        yield f"return self.{name}"


def _has_field(message: str) -> str:
    return f"_has{alias(message)}"


def _rule(field: Field) -> str:
    """Returns the expression for a field's rule, inside its accessors."""
    if is_renumbered(field):
        return f"_RenumberedEnumRule({field.full_name!r}, {alias(field.type)}, self.proto)"
    return alias(field.full_name)


def _getter(field: Field) -> Iterator[str]:
    """Views and wrappers are filled in line, as calling a constructor would double the cost."""
    name, rule = field.name, _rule(field)
    if field.key or field.repeated:
        view = "Map" if field.key else _LIST_VIEWS[field.kind]
        if field.kind == "message":
            yield f"return _shared_view({view}, self.proto, self.proto.{name}, {rule})"
        else:
            yield from [f"view = {view}()", "view._owner = proto = self.proto"]
            yield from [f"view._items = proto.{name}", f"view._rule = {rule}", "return view"]
        return
    if field.kind == "message" or field.oneof:
        yield f"if not {_has_field(field.scope)}(self.proto, {name!r}):\n    return None"
    if field.kind == "message":
        yield from [f"wrapper = _new({alias(field.type)})", f"wrapper.proto = self.proto.{name}"]
        yield "return wrapper"
    elif is_renumbered(field):
        yield f"return {rule}.read(self.proto.{name})"
    elif field.kind == "enum":
        yield f"try:\n    return {rule}.members[self.proto.{name}]"
        yield f"except KeyError:\n    return {rule}.read(self.proto.{name})"
    else:
        yield f"return self.proto.{name}"


def _setter(field: Field) -> Iterator[str]:
    name, rule = field.name, _rule(field)
    if field.key:
        yield f"_fields.assign_map(self.proto, {rule}, value)"
    elif field.repeated:
        items = "messages" if field.kind == "message" else "scalars"
        yield f"_fields.assign_{items}(self.proto, {rule}, value)"
    elif field.kind == "message":
        yield f"_fields.assign_message(self.proto, {rule}, value)"
    else:
        if field.oneof:
            yield f"if value is None:\n    return self.clear_field({name!r})"
        yield f"if _WATCHERS:\n    _will_edit(self.proto, {name!r})"
        yield f"try:\n    self.proto.{name} = {_checked_value(field)}"
        yield "except _rules.BAD_VALUE_ERRORS as error:"
        yield f"    raise {rule}.with_field_name(error) from None"


def _checked_value(field: Field) -> str:
    """Returns the expression that a setter stores. It skips the call where that checks nothing."""
    check = f"{_rule(field)}.check(value)"
    if field.type == "float" or is_renumbered(field):
        return check
    if field.type == "bool":
        return f"value if type(value) is bool else {check}"
    if field.kind == "enum":
        return f"value if type(value) is {alias(field.type)} else {check}"
    return "value"
