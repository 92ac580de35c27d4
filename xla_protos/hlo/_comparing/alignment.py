"""Pairs two programs' arguments, and their results, so that one removal shifts no other.

Names, and then the flow of data, give the first pairs. The other arrays are aligned by their
shapes, as two sequences, with Ratcliff and Obershelp's algorithm.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from xla_protos._core.wrappers.differences import first_mismatch
from xla_protos.hlo._comparing.arrays import Array
from xla_protos.hlo._comparing.fingerprint import CanonicalComputation
from xla_protos.hlo._comparing.matching import ParameterKeys, match, number_values


def _type_and_sizes(array: Array) -> Hashable:
    return array.shape.element_type, *array.dimensions


# From strong to weak.
_LIKENESSES: list[Callable[[Array], Hashable]] = [
    _type_and_sizes,
    lambda array: (array.shape.element_type, len(array.dimensions)),
    lambda array: (),
]


class Alignment(NamedTuple):
    """`pairs` maps positions in `left` to positions in `right`."""

    left: list[Array]
    right: list[Array]
    pairs: dict[int, int]

    def parameter_keys(self) -> ParameterKeys:
        partners = {y: x for x, y in self.pairs.items()}
        return (
            _by_node(self.left, range(len(self.left))),
            _by_node(self.right, [partners.get(y, ~y) for y in range(len(self.right))]),
        )


def align_arguments(
    left: list[Array], right: list[Array], a: CanonicalComputation, b: CanonicalComputation
) -> Alignment:
    """`a` and `b` are the two entry computations."""
    if a.digest == b.digest:
        return _aligned(left, right, {})
    by_name = {array.own_name: y for y, array in enumerate(right) if array.own_name}
    anchors = {x: by_name[each.own_name] for x, each in enumerate(left) if each.own_name in by_name}
    if len(anchors) < min(len(left), len(right)):
        partners = {y: x for x, y in anchors.items()}
        keys = (
            _by_node(left, [x if x in anchors else None for x in range(len(left))]),
            _by_node(right, list(map(partners.get, range(len(right))))),
        )
        before = _positions(left, range(len(a.operands)))
        after = _positions(right, range(len(b.operands)))
        alike = _used_alike(a, b, match(a, b, keys)).items()
        anchors = {before[x]: after[y] for x, y in alike if x in before and y in after} | anchors
    pairs = _aligned(left, right, anchors).pairs
    kept = {x: y for x, y in pairs.items() if not _is_another(left[x], right[y])}
    return Alignment(left, right, kept)


def align_results(
    left: list[Array],
    right: list[Array],
    a: CanonicalComputation,
    b: CanonicalComputation,
    keys: ParameterKeys,
) -> Alignment:
    if a.digest == b.digest or len(left) == len(right) == 1:
        return _aligned(left, right, {})
    before, after = map(_positions, (left, right), number_values(a, b, keys))
    anchors = {x: after[value] for value, x in before.items() if value in after}
    return _aligned(left, right, anchors)


def _by_node(arrays: list[Array], keys: Sequence[Hashable]) -> dict[int, Hashable]:
    return {a.node: key for a, key in zip(arrays, keys, strict=True) if a.node is not None}


def _is_another(before: Array, after: Array) -> bool:
    """An argument with another name may have been renamed, but not if its shape is new too."""
    is_renamed = before.own_name and after.own_name and before.own_name != after.own_name
    return bool(is_renamed) and _type_and_sizes(before) != _type_and_sizes(after)


def _used_alike(
    a: CanonicalComputation, b: CanonicalComputation, pairs: Mapping[int, int]
) -> dict[int, int]:
    """Keeps the pairs whose users are all unchanged, as other pairs may be by chance."""
    uses = defaultdict(list)
    for user, operands in enumerate(a.operands):
        partner = pairs.get(user)
        is_unchanged = partner is not None and a.labels[user] == b.labels[partner]
        others = b.operands[partner] if partner is not None and is_unchanged else ()
        for index, operand in enumerate(operands):
            uses[operand].append(others[index] if index < len(others) else None)
    return {x: y for x, y in pairs.items() if set(uses[x]) == {y}}


def _positions(arrays: list[Array], keys: Sequence[int]) -> dict[int, int]:
    """Maps the key of each array's instruction to the array's position, unless two share it."""
    keyed = [(keys[array.node], at) for at, array in enumerate(arrays) if array.node is not None]
    counts = Counter(key for key, _ in keyed)
    return {key: at for key, at in keyed if counts[key] == 1}


def _aligned(left: list[Array], right: list[Array], anchors: dict[int, int]) -> Alignment:
    """Keeps the pairs in `anchors`, and pairs what lies between them."""
    if len(left) == len(right) and all(x == y for x, y in anchors.items()):
        return Alignment(left, right, {x: x for x in range(len(left))})
    partners, pairs = {y: x for x, y in anchors.items()}, dict(anchors)
    gaps = [(range(len(left)), range(len(right)))]
    for likeness in _LIKENESSES:
        remaining = []
        for xs, ys in gaps:
            before = [x if x in anchors else likeness(left[x]) for x in xs]
            after = [partners[y] if y in partners else likeness(right[y]) for y in ys]
            i = j = 0
            for next_i, next_j, size in _matching_blocks(before, after):
                remaining.append((xs[i:next_i], ys[j:next_j]))
                i, j = next_i + size, next_j + size
                pairs.update(zip(xs[next_i:i], ys[next_j:j], strict=True))
        gaps = [(xs, ys) for xs, ys in remaining if xs and ys]
    # Anchors that cross can put one position in two gaps.
    for x in {*range(min(len(left), len(right)))} - {*pairs, *pairs.values()}:
        if _type_and_sizes(left[x]) == _type_and_sizes(right[x]):
            pairs[x] = x
    return Alignment(left, right, dict(sorted(pairs.items())))


def _matching_blocks(a: list[Hashable], b: list[Hashable]) -> Iterator[tuple[int, int, int]]:
    """Yields each block's two starts and its size. The last block ends with both sequences.

    Their common ends are matched first, since `difflib` is quadratic on many equal items.
    """
    head = first_mismatch(a, b)
    tail = first_mismatch(a[head:][::-1], b[head:][::-1])
    middle = SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=False)
    yield 0, 0, head
    yield from ((head + i, head + j, size) for i, j, size in middle.get_matching_blocks()[:-1])
    yield len(a) - tail, len(b) - tail, tail
