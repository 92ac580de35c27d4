"""Infers the type of some content, or checks the type that the caller gave.

A kind that shows its marks comes first, then the type that the file's name suggests, then any type
that alone fits.
"""

from xla_protos._files.evidence import Content, Evidence
from xla_protos._files.known_types import kinds, marks_of
from xla_protos._schema.errors import DecodeError
from xla_protos._schema.pool import Descriptor

# Some type or other fits any couple of stray fields, so a better fit must explain more than this.
_CHANCE_FIELDS = 2


def infer(content: Content, named: Descriptor | None) -> Descriptor:
    """Returns the content's type. `named` is the one that the file's name suggests."""
    kind = _best_kind(content, named)
    if named:
        claim = content.weigh(named)
        if (claim.known or not claim.faults) and _stands(content, claim, kind):
            return named
    if kind and not (kind.faults and _is_outdone(content, kind.score)):
        return kind.descriptor
    fits = content.fits()
    if len(fits) == 1:
        return fits[0].descriptor
    _refuse_damage(content, named)
    if not fits:
        raise DecodeError("it fits no XLA message type", "if it is one all the same, pass {type}")
    # Types that fit a few numbers do so by chance, and naming them would mislead.
    exact = (e for e in fits if not e.faults and (content.has_names or e.score > _CHANCE_FIELDS))
    likely = sorted(e.descriptor.full_name for e in exact if e.descriptor in kinds())
    among = f", among them {', '.join(likely)}" if likely else ""
    raise DecodeError(f"cannot tell its type, as it fits {len(fits)} types{among}", "pass {type}")


def check(content: Content, given: Descriptor, named: Descriptor | None) -> None:
    """Raises if the content is damaged, or plainly of another type than the one given."""
    kind, claim = _best_kind(content, given, named), content.weigh(given)
    # An HloProto is also a valid snapshot with no arguments. Only its name shows that mistake.
    lacks_marks = marks_of(given) and not claim.shows_marks
    is_misnamed = lacks_marks and kind and kind.descriptor is named and kind.score >= claim.score
    if not is_misnamed and _stands(content, claim, kind):
        return
    if not kind:
        _refuse_damage(content, given if given is named or claim.score > 0 else None)
    reason = f"it looks like {kind.descriptor.full_name}" if kind else "its fields do not fit"
    raise DecodeError(
        f"it is not a {given.full_name}: {reason}",
        "correct {type}, or leave it out to have it inferred",
    )


def _best_kind(content: Content, *favourites: Descriptor | None) -> Evidence | None:
    """Returns the kind that fits best, of those that show their marks. Favourites win a tie."""
    marked = []
    for descriptor in dict.fromkeys(filter(marks_of, (*favourites, *kinds()))):
        if (evidence := content.weigh(descriptor)).shows_marks:
            if not evidence.faults:
                return evidence
            marked.append(evidence)
    return max(marked, key=lambda evidence: evidence.score, default=None)


def _stands(content: Content, claim: Evidence, kind: Evidence | None) -> bool:
    """A message made by hand may lack its marks, so a claim stands until something beats it."""
    if kind:
        return claim.score >= kind.score and not claim.is_ruled_out
    if claim.is_ruled_out or not claim.faults:
        return not claim.faults
    return not _is_outdone(content, len(claim.known) + claim.odd + _CHANCE_FIELDS)


def _is_outdone(content: Content, score: int) -> bool:
    return any(fit.score > score and not fit.faults for fit in content.fits())


def _refuse_damage(content: Content, claimed: Descriptor | None) -> None:
    if damage := content.damage(claimed):
        where = claimed and content.weigh(claimed).where
        what = f"a damaged {claimed.full_name}" if claimed else "damaged, or is not protobuf"
        raise DecodeError(f"it is {what}: {f'it goes wrong {where}' if where else damage}")
