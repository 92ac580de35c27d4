"""Generates the property of each field: a plain getter and setter, with their docstring.

Each getter is a function of its own because CPython tunes a function to the class that it last
saw. All but the shortest rules live in `xla_protos._wrappers`, and the setters call them.
"""

from collections.abc import Iterable, Iterator

from codegen import names
from codegen.annotations import block, docstring, field_types, oneof_types
from codegen.schema import Element, Field, Message

_RULES = {"bool": "Bools", "float": "Floats"}


def alias(full_name: str) -> str:
    """The name in a generated module of a type, or of a field's rule."""
    return "_" + full_name.replace(".", "__")


def rules(message: Message) -> Iterator[str]:
    """Yields the statements that follow the classes, which they refer to."""
    for field in message.members:
        if field.kind == "scalar":
            rule = f"{_RULES.get(field.type, 'Scalars')}({field.full_name!r})"
        else:
            rule = f"{field.kind.title()}s({field.full_name!r}, {alias(field.type)})"
        yield f"{alias(field.full_name)} = _values.{rule}"
    for oneof in message.oneofs:
        base = f"{alias(message.full_name)}.{names.oneof_class(oneof, message)}"
        cases = "".join(f", {c.name}={names.case_class(c)!r}" for c in message.cases(oneof))
        yield f"{alias(oneof.full_name)} = _Cases({oneof.full_name!r}, {base}{cases})"
    # On an instance, protobuf tries every field's name before a method's.
    yield f"{_has(message.full_name)} = {alias(message.full_name)}._pb2.HasField"


def accessors(message: Message) -> Iterator[str]:
    for field in message.members:
        declared = f"map<{field.key}, {field.type}>" if field.key else field.type
        heading = f"field {field.number}, {'repeated ' * field.repeated}{declared}"
        gives, takes = field_types(field)
        yield _property(field, heading, gives, takes, _get(field), _set(field))
        if names.has_setter(field):
            body = [f'"""Sets `{field.name}`."""', f"self.{field.name} = value"]
            yield block(f"def set_{field.name}(self, value: {field.type}) -> None", body)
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


def _has(message: str) -> str:
    return f"_has{alias(message)}"


def _get(field: Field) -> Iterator[str]:
    name, rule = field.name, alias(field.full_name)
    if field.key or field.repeated:
        view = (
            "Map" if field.key else "Repeated" + f"{field.kind.title()}s" * (field.kind != "scalar")
        )
        if field.kind == "message":
            yield f"return _shared_view({view}, self.proto, self.proto.{name}, {rule})"
        else:
            yield from [f"view = {view}()", "view._owner = proto = self.proto"]
            yield from [f"view._items = proto.{name}", f"view._values = {rule}", "return view"]
        return
    if field.kind == "message" or field.oneof:
        yield f"if not {_has(field.scope)}(self.proto, {name!r}):\n    return None"
    if field.kind == "message":
        yield from [f"wrapper = _new({alias(field.type)})", f"wrapper.proto = self.proto.{name}"]
        yield "return wrapper"
    elif field.kind == "enum":
        yield f"try:\n    return {rule}.members[self.proto.{name}]"
        yield f"except KeyError:\n    return {rule}.read(self.proto.{name})"
    else:
        yield f"return self.proto.{name}"


def _set(field: Field) -> Iterator[str]:
    name, rule = field.name, alias(field.full_name)
    if field.key or field.repeated or field.kind == "message":
        held = "message" if field.kind == "message" else "scalar"
        kind = "map" if field.key else held + "s" * field.repeated
        yield f"_fields.assign_{kind}(self.proto, {rule}, value)"
        return
    if field.oneof:
        yield f"if value is None:\n    return self.clear_field({name!r})"
    checked = f"{rule}.check(value)" if field.type in _RULES else "value"
    if field.kind == "enum" or field.type == "bool":
        exact = "bool" if field.type == "bool" else alias(field.type)
        checked = f"value if type(value) is {exact} else {rule}.check(value)"
    yield f"if _WATCHERS:\n    _will_edit(self.proto, {name!r})"
    yield f"try:\n    self.proto.{name} = {checked}"
    yield f"except _values.REFUSALS as error:\n    raise {rule}.refusal(error) from None"
