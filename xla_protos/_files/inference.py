"""Settles a file's message type from what the caller says, its name and its content."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from xla_protos._files.evidence import Evidence
from xla_protos._files.kinds import file_types
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Descriptor, all_types

_LISTED = 12


class Content(Protocol):
    """A file's content, which can be tried as any type."""

    def weigh(self, descriptor: Descriptor) -> Evidence | None:
        """Returns None if the content can't be read as this type at all."""

    def possible(self, descriptors: Iterable[Descriptor]) -> Iterable[Descriptor]:
        """Leaves out the types that are not worth weighing."""

    def explain(self, descriptor: Descriptor | None) -> None:
        """Raises if the content is broken, in itself or as this type."""


def settle(
    content: Content,
    given: Descriptor | None,
    named: Descriptor | None,
    refuse_foreign: Callable[[], None],
) -> Descriptor:
    """Returns the type to read. `given` is the caller's, and `named` the one the name suggests."""
    claimed = given or named
    claim = claimed and content.weigh(claimed)
    if claim and named not in (None, claimed):
        _check_against_name(content, claim, named)
    if claim and not claim.faults:
        return claimed
    refuse_foreign()
    rivals = _rivals(content, claimed, claim)
    if rivals and (given or not rivals[0].faults):
        return _sole(rivals, given)
    if claim and claim.is_plausible and not rivals:
        return claimed
    # Any other type may be in a file too, but without marks only an exact fit counts.
    fitting = [e for e in _weigh_all(content, all_types()) if not e.wrong]
    exact = [e for e in fitting if e.known and not e.faults]
    if rivals:
        return _sole(rivals + [e for e in exact if e.score > rivals[0].score], given)
    if claim and not claim.wrong and (given or claim.known):
        # Some type fits any one or two stray values, and a much newer XLA explains them as well.
        more = len(claim.known) + claim.odd + 2
        exact = [e for e in exact if len(e.known) > more or (_is_common(e) and claim.strange)]
        if not exact:
            return claimed
    if not exact or (given and not claim):
        content.explain(claimed)
    if len(exact) == 1 and not given:
        exact += [e for e in fitting if e.faults and e.reach >= len(exact[0].known)]
    return _sole(exact, given)


def _check_against_name(content: Content, claim: Evidence, named: Descriptor) -> None:
    """An HloProto is also a valid snapshot with no arguments. Only its name shows the mistake."""
    if file_types().get(claim.descriptor) and not _is_marked(claim):
        other = content.weigh(named)
        if other and _is_marked(other) and other.faults <= claim.faults:
            raise _refusal(claim.descriptor, [other])


def _sole(candidates: list[Evidence], given: Descriptor | None) -> Descriptor:
    if given or len(candidates) != 1:
        raise _refusal(given, candidates)
    return candidates[0].descriptor


def _rivals(content: Content, claimed: Descriptor | None, claim: Evidence | None) -> list[Evidence]:
    """Returns the types with their marks that explain the content best, and better than `claim`."""
    rivals = []
    for evidence in _weigh_all(content, (other for other in file_types() if other is not claimed)):
        if _is_marked(evidence) and _beats(evidence, claim):
            if not evidence.faults:
                return [evidence]
            rivals.append(evidence)
    top = max((evidence.score for evidence in rivals), default=0)
    return [evidence for evidence in rivals if evidence.score == top]


def _weigh_all(content: Content, descriptors: Iterable[Descriptor]) -> Iterator[Evidence]:
    return filter(None, map(content.weigh, content.possible(descriptors)))


def _is_common(evidence: Evidence) -> bool:
    return evidence.descriptor in file_types()


def _is_marked(evidence: Evidence) -> bool:
    marks = file_types().get(evidence.descriptor)
    return bool(marks and marks <= evidence.known and evidence.is_plausible)


def _beats(rival: Evidence, claim: Evidence | None) -> bool:
    if claim is None or len(rival.known) > 2 * len(claim.known):
        return True
    return rival.score > claim.score and rival.faults <= claim.faults


def _refusal(given: Descriptor | None, likely: list[Evidence]) -> DecodeError:
    ranked = sorted(likely, key=lambda e: (not _is_common(e), -e.score, e.descriptor.full_name))
    names = ", ".join(evidence.descriptor.full_name for evidence in ranked[:_LISTED])
    if len(ranked) > _LISTED:
        names += f" and {len(ranked) - _LISTED} more"
    if given:
        looks = f"it looks like {'one of ' * (len(likely) > 1)}{names}"
        return DecodeError(
            f"it is not a {given.full_name}: {looks if likely else 'its fields do not fit'}",
            "correct {type}, or leave it out to have it inferred",
        )
    if likely:
        return DecodeError(f"cannot tell its type, as it fits {names}", "pass {type}")
    return DecodeError("it fits no XLA message type", "if it is one all the same, pass {type}")
