"""The base of every oneof and its cases."""

import operator
from functools import reduce
from typing import Any

from xla_protos._core.wrappers.packages import reduce_by_public_name


class Oneof:
    """One case of a oneof, with its value."""

    __slots__ = ("_value",)
    __match_args__ = ("value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Oneof):
            return NotImplemented
        return type(self) is type(other) and bool(self._value == other._value)

    def __hash__(self) -> int:
        return hash((type(self), self._value))

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_by_public_name(type(self), self._value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value!r})"


class Cases:
    """The rule of one oneof: it makes each case's class and their union, and reads and assigns.

    The classes are made here because a class statement can't nest a class in its own base.
    """

    def __init__(self, full_name: str, base: type[Oneof], **class_names: str) -> None:
        self._full_name, self._name, self._base = full_name, full_name.rpartition(".")[2], base
        self._classes: dict[str, type[Oneof]] = {}
        for field, name in class_names.items():
            names = {"__module__": base.__module__, "__qualname__": f"{base.__qualname__}.{name}"}
            self._classes[field] = type(name, (base,), {"__slots__": (), "_field": field, **names})
            setattr(base, name, self._classes[field])
        setattr(base, "Case", reduce(operator.or_, self._classes.values()))  # noqa: B010

    def read(self, message: Any) -> Any:
        field = message.proto.WhichOneof(self._name)
        return None if field is None else self._classes[field](getattr(message, field))

    def assign(self, message: Any, case: Any) -> None:
        if case is None:
            message.clear_field(self._name)
        elif type(case) in self._classes.values() and case.value is not None:
            setattr(message, case._field, case.value)
        else:
            expected = f"None or a case of {self._base.__qualname__} with a value"
            got = type(case).__qualname__
            raise TypeError(f"{self._full_name}: expected {expected}, got {got}")
