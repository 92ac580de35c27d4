"""Settles a file's message type from what the caller says, its name and its content."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Protocol

from xla_protos._runtime.errors import DecodeError
from xla_protos._runtime.pool import FILES, Descriptor, is_well_known
from xla_protos.files.evidence import Evidence
from xla_protos.files.kinds import file_types

_LISTED = 12


class Content(Protocol):
    """A file's content, which can be tried as any type."""

    def weigh(self, descriptor: Descriptor) -> Evidence | None:
        """Returns None if the content can't be read as this type at all."""

    def possible(self, descriptors: Iterable[Descriptor]) -> Iterable[Descriptor]:
        """Leaves out the types that are not worth weighing."""

    def explain(self, descriptor: Descriptor | None) -> None:
        """Raises if the content is broken, in itself or as this type."""


class UnclearTypeError(DecodeError):
    """The content doesn't show which type it is."""


def settle(
    content: Content,
    given: Descriptor | None,
    named: Descriptor | None,
    refuse_foreign: Callable[[], None],
) -> Descriptor:
    """Returns the type to read. `given` is the caller's, and `named` the one the name suggests."""
    claimed = given or named
    claim = claimed and content.weigh(claimed)
    if claim and not claim.faults:
        # An HloProto is a valid snapshot too. Then its name, with its marks, shows the mistake.
        if named not in (None, claimed) and file_types().get(given) and not _is_marked(claim):
            other = content.weigh(named)
            if other and not other.faults and _is_marked(other):
                raise _refusal(given, [other])
        return claimed
    refuse_foreign()
    others = _weigh_all(content, (other for other in file_types() if other is not claimed))
    likely = _best([e for e in others if _is_marked(e) and _beats(e, claim)])
    if claim and not likely and claim.is_plausible:
        return claimed
    if not likely:
        # Any type may be in a file. Only an exact fit counts here, and only a sole one decides.
        exact = (e for e in _weigh_all(content, _all_types()) if e.known and not e.faults)
        likely = list(exact)
        if given and claim and not claim.wrong:  # Some type fits any one or two stray numbers.
            likely = [e for e in likely if _is_common(e) or len(e.known) > 2]
    if not given and len(likely) == 1:
        return likely[0].descriptor
    if not (likely and (claim or not claimed or _is_marked(likely[0]))):
        content.explain(claimed)
    if given and claim and not likely and not claim.wrong:
        return given  # Nothing explains it better than a much newer XLA does.
    raise _refusal(given, likely)


def _weigh_all(content: Content, descriptors: Iterable[Descriptor]) -> list[Evidence]:
    return list(filter(None, map(content.weigh, content.possible(descriptors))))


@cache
def _all_types() -> list[Descriptor]:
    types = (descriptor for file in FILES for descriptor in file.message_types_by_name.values())
    return [descriptor for descriptor in types if not is_well_known(descriptor)]


def _is_common(evidence: Evidence) -> bool:
    return evidence.descriptor in file_types()


def _is_marked(evidence: Evidence) -> bool:
    marks = file_types().get(evidence.descriptor)
    return bool(marks and marks <= evidence.known and evidence.is_plausible)


def _beats(rival: Evidence, claim: Evidence | None) -> bool:
    if claim is None or len(rival.known) > 2 * len(claim.known):
        return True
    return rival.score > claim.score and rival.faults <= claim.faults


def _best(candidates: list[Evidence]) -> list[Evidence]:
    top = max((evidence.score for evidence in candidates), default=0)
    return [evidence for evidence in candidates if evidence.score == top]


def _refusal(given: Descriptor | None, likely: list[Evidence]) -> DecodeError:
    ranked = sorted(likely, key=lambda e: (not _is_common(e), -e.score, e.descriptor.full_name))
    names = ", ".join(evidence.descriptor.full_name for evidence in ranked[:_LISTED])
    if len(ranked) > _LISTED:
        names += f" and {len(ranked) - _LISTED} more"
    if given:
        looks = f"it looks like {'one of ' * (len(likely) > 1)}{names}"
        return DecodeError(
            f"it is not a {given.full_name}: {looks if likely else 'its fields do not fit'};"
            " pass the right type, or none to have it inferred"
        )
    if likely:
        return UnclearTypeError(f"cannot tell its type, as it fits {names}; pass the type")
    return UnclearTypeError("it fits no XLA message type; if it is one all the same, pass the type")
