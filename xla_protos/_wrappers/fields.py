"""The rules that turn each field of a message into a property of its wrapper."""

from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from xla_protos._schema.pool import Field, is_map
from xla_protos._wrappers.maps import Map
from xla_protos._wrappers.oneofs import Oneof
from xla_protos._wrappers.sequences import Repeated, RepeatedEnums, RepeatedMessages
from xla_protos._wrappers.values import (
    CLASSES,
    REFUSALS,
    Enums,
    Messages,
    Scalars,
    refusal,
    type_name,
    values_of,
)

_Get: TypeAlias = Callable[[Any], Any]
_Set: TypeAlias = Callable[[Any, Any], None]
_Rule: TypeAlias = Callable[..., tuple[_Get, _Set]]
# A oneof's class name, and the class name of each of its cases by field.
_OneofNames: TypeAlias = tuple[str, Mapping[str, str]]

_new = object.__new__


def register(classes: Mapping[str, type]) -> None:
    """Makes a file's wrappers and enums known, before the fields that refer to them."""
    CLASSES.update(classes)


def bind(
    cls: Any, pb2: Any, docs: Mapping[str, str], oneofs: Mapping[str, _OneofNames] | None = None
) -> None:
    """Gives a wrapper class the fields of a pb2 class."""
    cls._pb2, cls._setters, cls._oneof_of = pb2, {}, {}

    def add(name: str, get: _Get, assign: _Set) -> None:
        accessor = property(get, assign)
        accessor.__doc__ = docs.get(name)
        setattr(cls, name, accessor)
        cls._setters[name] = assign

    members = {case: oneof for oneof, (_, cases) in (oneofs or {}).items() for case in cases}
    for field in pb2.DESCRIPTOR.fields:
        get, assign = _accessors(field, pb2, field.name in members)
        add(field.name, get, assign)
        if field.enum_type is not None and not field.is_repeated:
            setattr(cls, f"set_{field.name}", _method(assign))
    for name, (class_name, cases) in (oneofs or {}).items():
        base = _nested_class(cls, class_name, Oneof)
        classes = {field: _nested_class(base, case, base) for field, case in cases.items()}
        add(name, *_oneof(f"{pb2.DESCRIPTOR.full_name}.{name}", base, classes))
        cls._oneof_of |= dict.fromkeys([name, *cases], name)


def _named(rule: _Rule, name: str) -> _Rule:
    """Copies a rule, with the field's own name wherever its getter says `FIELD`.

    CPython tunes each code object to the one class that it last saw, so a getter that all fields
    shared would never stay tuned, and `getattr` can't be tuned at all.
    """

    def renamed(code: CodeType) -> CodeType:
        return code.replace(co_names=tuple(name if n == "FIELD" else n for n in code.co_names))

    inner = [renamed(c) if isinstance(c, CodeType) else c for c in rule.__code__.co_consts]
    return FunctionType(rule.__code__.replace(co_consts=tuple(inner)), globals())


def _accessors(field: Field, pb2: Any, in_oneof: bool) -> tuple[_Get, _Set]:
    name = field.name
    if field.is_repeated:
        if is_map(field):
            entry = field.message_type
            values = values_of(field, entry.fields_by_name["value"])
            return _named(_map, name)(name, values, getattr(pb2, entry.name))
        return _named(_repeated, name)(name, values_of(field, field))
    values = values_of(field, field)
    if isinstance(values, Messages):
        return _named(_message, name)(name, values, pb2.HasField)
    return _named(_oneof_member if in_oneof else _scalar, name)(name, values)


def _scalar(name: str, values: Scalars) -> tuple[_Get, _Set]:
    def assign(self: Any, value: Any) -> None:
        try:
            setattr(self.proto, name, values.check(value))
        except REFUSALS as error:
            raise refusal(values.where, error) from None

    if isinstance(values, Enums):
        members = values.members
        return lambda self: members[self.proto.FIELD], assign
    return lambda self: self.proto.FIELD, assign


def _oneof_member(name: str, values: Scalars) -> tuple[_Get, _Set]:
    _, assign_value = _scalar(name, values)

    def assign(self: Any, value: Any) -> None:
        if value is None:
            self.proto.ClearField(name)
        else:
            assign_value(self, value)

    return lambda self: values.read(self.proto.FIELD) if self.proto.HasField(name) else None, assign


def _message(name: str, values: Messages, has: Callable[[Any, str], bool]) -> tuple[_Get, _Set]:
    """`has` is the class's HasField: on an instance, every field name is tried before it."""
    cls = values.cls

    def get(self: Any) -> Any:
        proto = self.proto
        if not has(proto, name):
            return None
        wrapper = _new(cls)
        wrapper.proto = proto.FIELD
        return wrapper

    def assign(self: Any, value: Any) -> None:
        proto = self.proto
        if value is None:
            proto.ClearField(name)
            return
        try:
            raw = values.check(value)
        except REFUSALS as error:
            raise refusal(values.where, error) from None
        source = values.source(raw)
        if has(proto, name):
            if getattr(proto, name) is raw:
                return
            proto.ClearField(name)  # Not overwritten: views of it keep the old value.
        target = getattr(proto, name)
        target.SetInParent()
        target.CopyFrom(source)

    return get, assign


def _repeated(name: str, values: Scalars) -> tuple[_Get, _Set]:
    cls: Any = {Messages: RepeatedMessages, Enums: RepeatedEnums}.get(type(values), Repeated)

    def get(self: Any) -> Any:
        view = cls()
        view._items = self.proto.FIELD
        view._values = values
        return view

    def assign(self: Any, items: Any) -> None:
        if isinstance(items, str | bytes):
            raise TypeError(f"{values.where}: expected a list, got one {type_name(items)}")
        view = get(self)
        if not view._items:
            view.extend(items)
        elif type(items) is not cls or items._items is not view._items:  # `+=` assigns the view.
            view[:] = items

    return get, assign


def _map(name: str, values: Scalars, entry: type) -> tuple[_Get, _Set]:
    def get(self: Any) -> Any:
        view: Map[Any, Any] = Map()
        view._items, view._values, view._entry = self.proto.FIELD, values, entry
        return view

    return get, lambda self, entries: get(self)._assign(entries)


def _oneof(where: str, base: type, cases: Mapping[str, type]) -> tuple[_Get, _Set]:
    name = where.rpartition(".")[2]
    fields = {case: field for field, case in cases.items()}

    def get(self: Any) -> Any:
        field = self.proto.WhichOneof(name)
        return field and cases[field](getattr(self, field))

    def assign(self: Any, case: Any) -> None:
        if case is None:
            self.proto.ClearField(name)
        elif type(case) in fields and case.value is not None:
            setattr(self, fields[type(case)], case.value)
        else:
            expected = f"None or a case of {base.__qualname__} with a value"
            raise TypeError(f"{where}: expected {expected}, got {type_name(case)}")

    return get, assign


def _method(assign: _Set) -> _Set:
    def set_field(self: Any, value: Any) -> None:
        """Sets the enum field of the same name."""
        assign(self, value)

    return set_field


def _nested_class(outer: type, name: str, base: type) -> type:
    qualname = f"{outer.__qualname__}.{name}"
    body = {"__slots__": (), "__module__": outer.__module__, "__qualname__": qualname}
    cls = type(name, (base,), body)
    setattr(outer, name, cls)
    return cls
