"""Tells which release made a DebugOptions, by a vote among the fields that are set."""

from collections import Counter
from functools import cache

from xla_protos._core.codecs.old_releases.migrations import RENUMBERED_ENUMS
from xla_protos._core.schema.history import RELEASES, REUSES, changes_after, span
from xla_protos._core.schema.pool import OLD_NAMES, POOL, Field, Proto

# In each release that differs from today's, XLA itself sets 11 or more fields that were later
# removed. People who build options by hand set a few fields, and hardly ever removed ones.
MIN_REMOVED_FIELDS = 8
# A removed field is the better evidence: the flags that people add are mostly ones XLA still has.
_VOTES_OF_A_REMOVED_FIELD = 3


class Numbering:
    """The numbers that one release gave to one enum's values, where they differ from today's."""

    def __init__(self, enum: str, release: str) -> None:
        values = POOL.FindEnumTypeByName(enum).values_by_name
        today = {name: value.number for name, value in values.items()} | {**OLD_NAMES.get(enum, {})}
        moved = {
            today[reuse.old.name]: reuse.old.number
            for reuse in changes_after(release, REUSES)
            if reuse.owner == enum
        }
        # Today's values that the release lacked, and whose numbers it used for other values. They
        # take the numbers that the release left free, which makes the mapping a permutation.
        self.too_new = sorted(set(moved.values()) - set(moved))
        free = sorted(set(moved) - set(moved.values()))
        self.from_today = moved | dict(zip(self.too_new, free, strict=True))
        self.to_today = {old: new for new, old in self.from_today.items()}


@cache
def numberings(release: str | None) -> dict[str, Numbering]:
    """Returns a release's numbering of each renumbered enum, by full name. None is today."""
    return {enum: Numbering(enum, release or RELEASES[-1]) for enum in RENUMBERED_ENUMS}


def release_of(options: Proto) -> str | None:
    """Returns the old release that had most of the set fields, or None if the evidence is weak.

    A tie goes to the oldest: XLA sets most of its new flags, so a newer release would show.
    """
    field_counts = Counter(_releases_with(field) for field, _ in options.ListFields())
    removed = {releases for releases in field_counts if releases.stop < len(RELEASES)}
    if sum(field_counts[releases] for releases in removed) < MIN_REMOVED_FIELDS:
        return None
    votes = [0] * len(RELEASES)
    for releases, count in field_counts.items():
        for index in releases:
            votes[index] += count * _VOTES_OF_A_REMOVED_FIELD if releases in removed else count
    best = votes.index(max(votes))
    removed_fields = sum(field_counts[releases] for releases in removed if best in releases)
    mismatches = sum(count for releases, count in field_counts.items() if best not in releases)
    return RELEASES[best] if removed_fields - mismatches >= MIN_REMOVED_FIELDS else None


@cache
def _releases_with(field: Field) -> range:
    """Returns the indices in `RELEASES` of those that had a field, under any name and type."""
    first, last = span(field.full_name)
    return range(RELEASES.index(first), RELEASES.index(last or RELEASES[-1]) + 1)
