"""Finds the message type of some content, or checks the type that the caller gave.

The content is read as each candidate type, and `fit.py` counts what that explains. In order,
the winner is: a known type whose required fields are there; the expected type, which the caller or
the file's name gives; the only type in the schema that fits. The expected type also wins any tie.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeAlias

from google.protobuf.message_factory import GetMessageClass

from xla_protos._core.codecs import binary
from xla_protos._core.codecs.transcoding import ParsedInput, fields_by_name
from xla_protos._core.schema.errors import DecodeError
from xla_protos._core.schema.pool import Descriptor
from xla_protos._files.fit import Fit, measure, wire_error
from xla_protos._files.known_types import (
    KNOWN_TYPES,
    MODULE_FIELDS,
    all_types,
    required_fields_by_type,
)

# Almost any two fields fit some type, so another type must explain more than this many.
_COINCIDENTAL_FIELDS = 2


def read_binary(data: bytes, given: Descriptor | None, named: Descriptor | None) -> ParsedInput:
    """Returns the data with its type. `named` is the type that the file's name suggests."""
    content = _BinaryContent(data)
    if error := wire_error(data):
        content.raise_read_error(given or named)  # With a type, the error can name the field.
        raise DecodeError(f"it is damaged, or is not protobuf: {error}")
    try:
        fit = _choose(content, given, named)
    except DecodeError:
        if old := _read_old_layout(data, given or named):
            return old
        raise
    # Mismatches at the top level of an inferred type may mean an old layout.
    is_settled = fit.outer_fields_fit or fit.descriptor in (given, named)
    old = None if is_settled else _read_old_layout(data, None)
    return old or ParsedInput(fit.descriptor, data)


def read_text(
    data: bytes, given: Descriptor | None, named: Descriptor | None, *, is_json: bool
) -> ParsedInput:
    """As `read_binary`, for text format or JSON."""
    content = _TextContent(data, is_json)
    return content.parsed_as[_choose(content, given, named).descriptor]


class _BinaryContent:
    """`has_names` is False, as numbers are weaker evidence of a type than names are."""

    has_names = False

    def __init__(self, data: bytes) -> None:
        self._data = data

    def fit(self, descriptor: Descriptor) -> Fit | None:
        return measure(descriptor, self._data)

    def plausible_fits(self, candidates: Iterable[Descriptor]) -> Iterator[Fit]:
        return (fit for fit in map(self.fit, candidates) if fit and fit.is_plausible)

    def best_fits(self) -> list[Fit]:
        """Returns the exact fits. Numbers match by chance, so near misses are returned too."""
        fits = list(self.plausible_fits(all_types()))
        exact = [fit for fit in fits if fit.fields and not fit.mismatches]
        if len(exact) != 1:
            return exact
        needed = len(exact[0].fields)
        return exact + [
            fit
            for fit in fits
            if fit.mismatches
            and not fit.wrong_types
            and len(fit.fields) + fit.binary_strings + min(fit.unknown, 1) >= needed
        ]

    def raise_read_error(self, descriptor: Descriptor | None) -> None:
        if descriptor:
            binary.parse(GetMessageClass(descriptor), self._data)


class _TextContent:
    """Text can't be sampled, so it is read whole, but only as the types that know its names."""

    has_names = True

    def __init__(self, data: bytes, is_json: bool) -> None:
        self._is_json = is_json
        # Each reader compiles its patterns on import, which a binary file should not pay for.
        if is_json:
            from xla_protos._core.codecs.json_reader import JsonReader as Reader
        else:
            from xla_protos._core.codecs.text_reader import TextReader as Reader  # type: ignore[assignment]
        self._reader = Reader(data)
        self.parsed_as: dict[Descriptor, ParsedInput] = {}
        self._errors: dict[Descriptor, DecodeError] = {}

    def fit(self, descriptor: Descriptor) -> Fit | None:
        if descriptor in self._errors:
            return None
        try:
            parsed = self.parsed_as.get(descriptor) or self._reader.read(descriptor)
        except DecodeError as error:
            self._errors[descriptor] = error
            return None
        self.parsed_as[descriptor] = parsed
        # A field that was given by name fits, whatever its value holds.
        fit = measure(descriptor, parsed.data) or Fit(descriptor)
        fit.wrong_types = fit.binary_strings = 0
        lacking = {(skipped.owner, skipped.name) for skipped in parsed.skipped}
        fit.outer_fields_fit = all(owner != descriptor.full_name for owner, _ in lacking)
        # Inside a recognized type, unknown names come from a newer XLA: no other type has them.
        fit.unknown = 0 if fit.outer_fields_fit and fit.has_required_fields else len(lacking)
        return fit

    def plausible_fits(self, candidates: Iterable[Descriptor]) -> Iterator[Fit]:
        """Tries only the candidates that know the most of the outermost names."""
        shared = {
            candidate: len(self._outer_names & fields_by_name(candidate, self._is_json).keys())
            for candidate in candidates
        }
        most = max(1, *shared.values())
        likeliest = (candidate for candidate, count in shared.items() if count == most)
        return filter(None, map(self.fit, likeliest))

    def best_fits(self) -> list[Fit]:
        """Names seldom match by chance, so the closest fit counts even with some unknown."""
        fits = list(self.plausible_fits(all_types()))
        fewest = min((fit.unknown for fit in fits), default=0)
        return [fit for fit in fits if fit.unknown == fewest and fit.score >= 0]

    def raise_read_error(self, descriptor: Descriptor | None) -> None:
        """Without a type, raises the error of the first candidate that had one."""
        for failed, error in self._errors.items():
            if descriptor in (failed, None):
                raise error

    @cached_property
    def _outer_names(self) -> set[str]:
        try:
            return self._reader.top_level_names()
        except DecodeError:
            self.raise_read_error(None)  # The same syntax error, with the name of the type.
            raise


_Content: TypeAlias = _BinaryContent | _TextContent


def _choose(content: _Content, given: Descriptor | None, named: Descriptor | None) -> Fit:
    """Applies the order at the top of this file. Raises `DecodeError` if no type wins.

    `expected` is the fit of the expected type, and `best_known` the best among the known types.
    """
    expected_type = given or named
    expected = content.fit(expected_type) if expected_type else None
    needs_fields = expected_type in required_fields_by_type() or not content.has_names
    if expected and not expected.mismatches and (expected.has_required_fields or not needs_fields):
        return expected  # The usual case, in which no other type is tried.
    best_known = _best_known_type(content, named)
    if (
        expected_type
        and not expected
        and (not best_known or _fits_only_the_start(best_known, expected_type))
    ):
        content.raise_read_error(expected_type)  # Damage is likelier than a wrong type.
    if expected and not given and expected.mismatches and not expected.fields:
        expected = None  # A file's name counts for nothing if its type explains nothing.
    if expected and _expected_type_wins(content, expected, best_known, named):
        return expected
    if given:
        raise _wrong_type(given, best_known)
    if best_known and not (best_known.mismatches and _has_exact_fit(content, best_known.score + 1)):
        return best_known
    fits = content.best_fits()
    if len(fits) == 1:
        return fits[0]
    if fits:
        raise _ambiguous(fits, content.has_names)
    content.raise_read_error(named)
    raise DecodeError(
        "it fits no XLA message type",
        "if it is one all the same, pass {type}",
        code="type_not_settled",
    )


def _best_known_type(content: _Content, named: Descriptor | None) -> Fit | None:
    """Returns the best fit among the types whose required fields are there. `named` goes first."""
    inexact = []
    candidates = sorted(required_fields_by_type(), key=lambda candidate: candidate is not named)
    for fit in content.plausible_fits(candidates):
        if fit.has_required_fields:
            if not fit.mismatches:
                return fit
            inexact.append(fit)
    return max(inexact, key=lambda fit: fit.score, default=None)


def _fits_only_the_start(best_known: Fit, expected_type: Descriptor) -> bool:
    """Says whether a known type starts like the expected one, and doesn't explain what follows."""
    first_types = {
        d.fields[0].message_type for d in (best_known.descriptor, expected_type) if d.fields
    }
    return len(first_types) == 1 and not best_known.outer_fields_fit


def _expected_type_wins(
    content: _Content, expected: Fit, best_known: Fit | None, named: Descriptor | None
) -> bool:
    """The expected type can win without its required fields, which a hand-made message lacks."""
    if not expected.is_plausible:
        return False
    if best_known and expected.score == best_known.score:
        # An HloProto is also a valid snapshot with no arguments. Only its name shows that mistake.
        lacks_fields = (
            expected.descriptor in required_fields_by_type() and not expected.has_required_fields
        )
        return not (lacks_fields and best_known.descriptor is named)
    if best_known:
        # If the known type fits exactly, a higher score comes only from rewriting an old layout.
        is_rewritten = (
            content.has_names and not best_known.mismatches and not expected.has_required_fields
        )
        return expected.score > best_known.score and not is_rewritten
    if not expected.mismatches:
        return True
    if content.has_names and not expected.fields:
        return not _has_exact_fit(content, 0)
    explained = len(expected.fields) + expected.binary_strings
    return not _has_exact_fit(content, explained + _COINCIDENTAL_FIELDS + 1)


def _has_exact_fit(content: _Content, min_fields: int) -> bool:
    fits = content.plausible_fits(all_types())
    return any(not fit.mismatches and len(fit.fields) >= min_fields for fit in fits)


def _read_old_layout(data: bytes, expected_type: Descriptor | None) -> ParsedInput | None:
    """Tries the data as an older release wrote it. That decodes all of it, so it comes last."""
    for descriptor in [expected_type] if expected_type else required_fields_by_type():
        migrated = binary.migrate_bytes(descriptor, data)
        fit = None if migrated is data else measure(descriptor, migrated)
        if fit is None:
            continue
        # Required fields may be newer than the layout, so an exact fit around a module will do.
        is_exact = not fit.mismatches and (
            expected_type or fit.fields.issuperset(MODULE_FIELDS.split())
        )
        if fit.has_required_fields or is_exact:
            return ParsedInput(descriptor, migrated)
    return None


def _wrong_type(given: Descriptor, likely: Fit | None) -> DecodeError:
    reason = f"it looks like {likely.descriptor.full_name}" if likely else "its fields do not fit"
    remedy = "correct {type}, or leave it out to have it inferred"
    return DecodeError(f"it is not a {given.full_name}: {reason}", remedy, code="type_not_settled")


def _ambiguous(fits: list[Fit], has_names: bool) -> DecodeError:
    # Types that fit a few numbers do so by chance, and naming them would mislead.
    likely = sorted(
        fit.descriptor.full_name
        for fit in fits
        if fit.descriptor.full_name in KNOWN_TYPES
        and not fit.mismatches
        and (has_names or fit.score > _COINCIDENTAL_FIELDS)
    )
    among = f", among them {', '.join(likely)}" if likely else ""
    return DecodeError(
        f"cannot tell its type, as it fits {len(fits)} types{among}",
        "pass {type}",
        code="type_not_settled",
    )
