"""Compares two programs for the command: their settings, and their aligned modules."""

from collections.abc import Iterator
from functools import cached_property

from xla_protos._core.wrappers.differences import Difference
from xla_protos._wording import counted
from xla_protos.hlo._comparing.alignment import Alignment, align_arguments, align_results
from xla_protos.hlo._comparing.arrays import arguments_of, results_of
from xla_protos.hlo._comparing.changes import Sources, change_lines
from xla_protos.hlo._comparing.diff import changes_between, filter_differences
from xla_protos.hlo._comparing.fingerprint import CanonicalModule
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.settings import is_outside_cache_key, setting_differences
from xla_protos.hlo._comparing.signatures import unrecorded_shardings
from xla_protos.hlo._comparing.wording import FOR_A_FULL_DUMP, ElidedLiteral, difference_text


class Comparison:
    """`elided` counts the pairs of constants that could not be compared. `changes` lacks those."""

    def __init__(self, left: Program, right: Program, skip_elided: bool) -> None:
        self.left, self.right = left, right
        before = CanonicalModule(left.module)
        after = CanonicalModule(right.module, earlier=before)
        self._entries = before.computations[before.entry], after.computations[after.entry]
        is_aligned = self._entries[0].digest == self._entries[1].digest
        keys = None if is_aligned else self.arguments.parameter_keys()
        changes = changes_between(before, after, skip_elided, keys)
        found = (each for change in changes for each in change.differences)
        self.elided = sum(isinstance(each, ElidedLiteral) for each in found)
        self.changes = filter_differences(changes, lambda _, each: not self._is_left_out(each))
        self.settings = setting_differences(left, right)
        self.sources = Sources(left.module, right.module)
        self.hides_devices = is_outside_cache_key("device_assignment", left, right)

    @cached_property
    def is_on_one_device(self) -> bool:
        return self.left.has_one_device and self.right.has_one_device

    @cached_property
    def unrecorded(self) -> str:
        """A line about the devices and shardings that a file lacks, or "" if it lacks none."""
        left, right = self.left, self.right
        if self.hides_devices and left.devices != right.devices:
            return "not compared: the ids of the devices, which JAX leaves out of its key"
        if self.is_on_one_device:
            return ""
        parts = [] if left.devices and right.devices else ["the order of the devices"]
        if left.is_partitioned or right.is_partitioned:
            both = ("argument", self.arguments), ("result", self.results)
            counts = {noun: unrecorded_shardings(arrays) for noun, arrays in both}
            if arrays := [counted(count, noun) for noun, count in counts.items() if count]:
                parts.append(f"the shardings of {' and '.join(arrays)}")
        missing = ", and ".join(parts)
        return missing and f"not compared: {missing}, which a dump's .hlo.pb records"

    @cached_property
    def arguments(self) -> Alignment:
        a, b = self._entries
        return align_arguments(arguments_of(self.left, a), arguments_of(self.right, b), a, b)

    @cached_property
    def results(self) -> Alignment:
        (a, b), keys = self._entries, self.arguments.parameter_keys()
        return align_results(results_of(self.left, a), results_of(self.right, b), a, b, keys)

    def lines(self) -> Iterator[str]:
        """Yields a line for each setting and each instruction that differs."""
        yield from map(difference_text, self.settings)
        for change in self.changes:
            yield from change_lines(change, self.sources.of(change))
        yield from elided_lines(self.elided)

    def _is_left_out(self, difference: Difference) -> bool:
        if isinstance(difference, ElidedLiteral):
            return True
        return is_outside_cache_key(difference.path, self.left, self.right)


def elided_lines(count: int) -> list[str]:
    """Returns the one line about constants that were not compared, or none if all were."""
    line = (
        f"not compared: {counted(count, 'elided constant')}, which HLO text has as {{...}};"
        f" {FOR_A_FULL_DUMP}, or pass --skip-elided"
    )
    return [line] if count else []
