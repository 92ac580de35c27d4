"""The rule of an enum field in DebugOptions whose values had other numbers in old releases.

The pb2 message holds its own release's numbers, while users always see today's members.
"""

import operator
from typing import Any

from xla_protos._core.codecs.old_releases import options
from xla_protos._core.schema.pool import Proto
from xla_protos._core.wrappers.enums import Enum
from xla_protos._core.wrappers.rules import EnumRule


class RenumberedEnumRule(EnumRule):
    """Unlike the other rules, this one is made for each access, as it depends on the message."""

    def __init__(self, full_name: str, cls: type[Enum], owner: Proto) -> None:
        super().__init__(full_name, cls)
        self._owner, self._stored = owner, getattr(owner, self.name)
        self._release = options.release_of(owner)

    def read(self, raw: Any) -> Any:
        return super().read(self._numbering().to_today.get(raw, raw))

    def check(self, value: Any) -> Any:
        number = operator.index(super().check(value))
        return self._numbering().from_today.get(number, number)

    def _numbering(self) -> Any:
        # A live view follows its message's release. A detached view keeps the last one it saw.
        if getattr(self._owner, self.name) is self._stored:
            self._release = options.release_of(self._owner)
        numberings = options.numbered_fields(self._release)
        return next(numbering for field, numbering in numberings if field.name == self.name)
