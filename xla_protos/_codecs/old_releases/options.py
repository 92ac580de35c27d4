"""Dates a DebugOptions by its fields, and converts it to and from that release's numbers."""

from collections import Counter, defaultdict
from functools import cache
from itertools import accumulate

from google.protobuf.message_factory import GetMessageClass

from xla_protos._codecs.old_releases.old_types import with_old_names
from xla_protos._schema.history import RELEASES, REUSES, since, span
from xla_protos._schema.pool import OLD_NAMES, POOL, Field, Proto, is_repeated

_OPTIONS = POOL.FindMessageTypeByName("xla.DebugOptions")
# XLA's own options have 11 or more fields that were later removed, in each release that differs
# from today's. People who build options by hand set a few fields, and hardly ever removed ones.
FEWEST_WITNESSES = 8
# Text has a value that the release lacked as this plus its number, which no XLA has a use for.
_LACKING = 20_000


class Release:
    """How one release wrote its options."""

    def __init__(self, name: str) -> None:
        self._name = name
        changes: dict[str, dict[int, int]] = defaultdict(dict)
        for reuse in since(name, REUSES):
            if not reuse.old.type:
                values = POOL.FindEnumTypeByName(reuse.owner).values_by_name
                today = OLD_NAMES.get(reuse.owner, {}).get(reuse.old.name)
                changes[reuse.owner][today or values[reuse.old.name].number] = reuse.old.number
        self.numbers: dict[Field, dict[int, int]] = {}  # Today's numbers, and the release's.
        self._lacking: dict[Field, list[int]] = {}  # Today's values whose number meant another.
        for field in _OPTIONS.fields:
            if moved := field.enum_type and changes.get(field.enum_type.full_name):
                # Those that it lacked get the numbers that it left free, so that none is lost.
                lacking = self._lacking[field] = sorted({*moved.values()} - {*moved})
                free = sorted({*moved} - {*moved.values()})
                self.numbers[field] = moved | dict(zip(lacking, free, strict=True))

    def read(self, options: Proto) -> None:
        for field, numbers in self.numbers.items():
            _renumber(options, field, {old: new for new, old in numbers.items()})

    def write(self, options: Proto) -> None:
        for field, numbers in self.numbers.items():
            _renumber(options, field, numbers)

    def write_for_text(self, options: Proto) -> None:
        """Keeps out of text the names that the release lacked."""
        for field, lacking in self._lacking.items():
            _renumber(options, field, {number: _LACKING + number for number in lacking})

    def write_from_text(self, options: Proto) -> None:
        """Like `write`, for options that were just read by their names.

        A name that the release lacked shows that its numbers were printed with today's names, as
        xla_protos 0.1.0 did. Those names have led back to the numbers already.
        """
        if not any(n in _values(options, f) for f, ns in self._lacking.items() for n in ns):
            for field, lacking in self._lacking.items():
                _renumber(options, field, {_LACKING + number: number for number in lacking})
            self.write(options)

    def named(self, proto: Proto) -> Proto:
        """Returns a copy of a message that holds options, in types with this release's names."""
        cls: Proto = GetMessageClass(with_old_names(proto.DESCRIPTOR, self._name))
        return cls.FromString(proto.SerializeToString())


_release = cache(Release)


def release_of(options: Proto) -> Release | None:
    """Returns the release that has most of the set fields, if enough removed ones bear that out.

    Of equals it takes the oldest: XLA gives most new flags a default, so a newer one would show.
    """
    spans = Counter(_indices(field) for field, _ in options.ListFields())
    steps = [0] * (len(RELEASES) + 1)
    for (first, stop), count in spans.items():
        steps[first] += count
        steps[stop] -= count
    known = list(accumulate(steps))
    best = known.index(max(known))
    witnesses = sum(n for (first, stop), n in spans.items() if first <= best < stop < len(RELEASES))
    strangers = spans.total() - known[best]
    return _release(RELEASES[best]) if witnesses - strangers >= FEWEST_WITNESSES else None


@cache
def _indices(field: Field) -> tuple[int, int]:
    """Returns the slice of `RELEASES` that had a field, under any name and type."""
    first, last = span(field.full_name)
    return RELEASES.index(first), RELEASES.index(last or RELEASES[-1]) + 1


def _values(options: Proto, field: Field) -> list[int]:
    value = getattr(options, field.name)
    return list(value) if is_repeated(field) else [value]


def _renumber(options: Proto, field: Field, numbers: dict[int, int]) -> None:
    value = getattr(options, field.name)
    if is_repeated(field):
        value[:] = [numbers.get(number, number) for number in value]
    elif value in numbers:
        setattr(options, field.name, numbers[value])
