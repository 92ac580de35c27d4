"""The page that `xla-protos diff --summary` prints.

It leaves out what is no change: another encoding of one value, what only one of the two files can
record, and what a line further up has said.
"""

import re
from collections.abc import Iterator

from xla_protos._core.schema.errors import ContentError
from xla_protos._core.wrappers.differences import Difference
from xla_protos._wording import format_bytes
from xla_protos.hlo._base.embedded_references import MESHES
from xla_protos.hlo._base.references import MODULE, Role, fields_with
from xla_protos.hlo._base.types import InstructionPb, ModulePb
from xla_protos.hlo._comparing import instruction_changes as lists
from xla_protos.hlo._comparing import signatures
from xla_protos.hlo._comparing.changes import changed_fields, field_of
from xla_protos.hlo._comparing.comparison import Comparison, elided_lines
from xla_protos.hlo._comparing.diff import Change, filter_differences
from xla_protos.hlo._comparing.page import PAGE_LINES, Section, page
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.settings import ranked_settings, suggest_two_releases
from xla_protos.hlo._comparing.text_forms import NOT_IN_TEXT, as_text_records
from xla_protos.hlo._queries.totals import Traffic, allocated_bytes, collective_traffic

_SIGNATURE, _SETTINGS = "signature, donation and shardings", "compile settings"
_TYPES, _COSTS, _SOURCES = "element types", "memory and communication", "by source line"
_SHARDY_ATTRIBUTES = (MESHES, "xla.sdy.sharding")
_SHARDINGS = ("sharding", "spmd_output_sharding", "spmd_parameters_shardings")
_SETTINGS_OF_ARRAYS = re.compile(r"(entry_computation|argument|result)_layout|allow_spmd_sharding")
_SETTINGS_OF_DEVICES = re.compile(r"device_assignment|device_ordinal|allow_spmd_sharding")


class Summary:
    """`sections` is empty if no change was found. `unrecorded` says what could not be compared."""

    def __init__(self, left: Program, right: Program, skip_elided: bool) -> None:
        self._left, self._right = left, right = as_text_records(left, right)
        self._comparison = comparison = Comparison(left, right, skip_elided)
        self.elided = comparison.elided
        self._on_one_device = comparison.is_on_one_device
        self._is_partitioned = left.is_partitioned and right.is_partitioned
        self._devices = [] if comparison.hides_devices else signatures.device_changes(left, right)
        self._arrays: list[str] = []
        if comparison.changes:
            for noun, arrays in ("argument", comparison.arguments), ("result", comparison.results):
                self._arrays += signatures.array_changes(noun, arrays, self._on_one_device)
        self._has_new_signature = False
        self.unrecorded = comparison.unrecorded
        self.sections = self._sections()

    def lines(self) -> list[str]:
        last = elided_lines(self.elided)
        return [*page(self.sections, PAGE_LINES - len(last)), *last]

    def headline(self) -> str:
        """Returns the line that is likeliest to name the cause. There must be a change.

        Memory is an effect. So is a constant, if operations came or went with it.
        """
        lines = {each.title: each.lines for each in self.sections}
        has_source = any(not line.startswith(f"{lists.NO_SOURCE}:") for line in lines[_SOURCES])
        titles = [_SIGNATURE] if self._has_new_signature else []
        titles += [_SETTINGS, _TYPES]
        if has_source and lists.is_restructured(self._left.module, self._right.module):
            titles.append(_SOURCES)
        titles += [each.title for each in self.sections if each.title not in (_SIGNATURE, _COSTS)]
        return next(lines[title][0] for title in [*titles, _COSTS, _SIGNATURE] if lines[title])

    def _sections(self) -> list[Section]:
        changes = filter_differences(self._comparison.changes, self._is_change)
        settings = [each for each in self._comparison.settings if not self._repeats(each)]
        signature = [*self._devices, *self._arrays]
        if not (signature or changes or settings):
            return []
        in_module = (changed_fields(each) for each in changes if not (each.left or each.right))
        fields = {field: line for phrases in in_module for field, line in phrases.items()}
        if "input_output_alias" in fields and "buffer_donor" not in fields:
            signature.append(fields.pop("input_output_alias"))  # Another result takes a buffer.
        self._has_new_signature = bool(signature)
        if self.unrecorded:
            signature.append(self.unrecorded)
        before, after = self._left.module, self._right.module
        located = [(change, self._comparison.sources.of(change)) for change in changes]
        constants, others = lists.split_off_constants(located)
        listings = {
            "constants": constants,
            "number of instructions, by opcode": lists.opcode_counts(before, after),
            "changed instructions, by opcode": lists.changed_instructions(others, before, after),
            _SOURCES: lists.by_source(located),
            "the module's other fields": fields.values(),
        }
        sections = [
            Section(_SIGNATURE, signature or ["no change"], True),
            Section(_TYPES, list(lists.element_types(located, before, after))),
            Section(_COSTS, list(_costs(self._left, self._right)), True),
            *(Section(title, list(lines)) for title, lines in listings.items()),
        ]
        # A flag that someone set is a cause, but the flags of a new release are mostly noise.
        position = len(sections) if suggest_two_releases(settings) else 1
        ranked = list(ranked_settings(settings, self._right.backend))
        sections.insert(position, Section(_SETTINGS, ranked))
        return sections

    def _is_change(self, change: Change, difference: Difference) -> bool:
        field, left, right = field_of(difference), self._left, self._right
        if self._on_one_device and field in _SHARDINGS:
            return False
        if not (change.left or change.right):
            if field == "frontend_attributes":
                before, after = left.module.message.proto, right.module.message.proto
                return _attributes_differ(before, after, self._on_one_device or bool(self._devices))
            return self._is_change_of_module(field)
        if not (change.left and change.right):
            return True
        is_argument = change.right.opcode == "parameter" and (
            right.module.parent(change.right).id == right.module.entry.id
        )
        is_listed = is_argument and bool(self._arrays)
        if field == "frontend_attributes":
            skip_shardy = self._on_one_device or is_listed
            return _attributes_differ(change.left.proto, change.right.proto, skip_shardy)
        if field == "sharding" and is_argument and self._is_partitioned:
            return False  # Some releases repeat on the instruction what the module has.
        return not (is_listed and field in ("parameter_number", "shape", "sharding"))

    def _is_change_of_module(self, field: str) -> bool:
        if self._arrays and field in fields_with(MODULE, Role.SIGNATURE):
            return False
        has_devices = self._left.devices and self._right.devices
        if field == "device_assignment" and (self._devices or not has_devices):
            return False
        texts = (each.module.message.proto for each in (self._left, self._right) if each.text)
        is_recorded = all(field in (f.name for f, _ in text.ListFields()) for text in texts)
        return is_recorded or field not in NOT_IN_TEXT

    def _repeats(self, setting: Difference) -> bool:
        """Says whether the first section has said what this setting does."""
        return bool(
            (self._arrays and _SETTINGS_OF_ARRAYS.search(setting.path))
            or (self._devices and _SETTINGS_OF_DEVICES.search(setting.path))
        )


def _attributes_differ(
    left: ModulePb | InstructionPb, right: ModulePb | InstructionPb, skip_shardy: bool
) -> bool:
    """Some releases repeat each sharding, in Shardy's form, in frontend attributes."""
    before, after = dict(left.frontend_attributes.map), dict(right.frontend_attributes.map)
    for key in _SHARDY_ATTRIBUTES:
        if skip_shardy or not (key in before and key in after):
            before[key] = after[key] = ""
    return before != after


def _costs(left: Program, right: Program) -> Iterator[str]:
    """Yields the memory, and then each kind of collective, by how much its size has changed."""
    if left.hlo_proto and right.hlo_proto:
        before, after = allocated_bytes(left.hlo_proto), allocated_bytes(right.hlo_proto)
        if before != after:
            yield f"allocated memory: {format_bytes(before)} -> {format_bytes(after)}"
    try:
        old, new = collective_traffic(left.module), collective_traffic(right.module)
    except ContentError as error:
        yield f"collectives: not known, as {error.cause}"
        return
    pairs = {name: (old.get(name, Traffic()), new.get(name, Traffic())) for name in new | old}
    for name, (a, b) in sorted(pairs.items(), key=lambda item: -item[1][0].distance(item[1][1])):
        if a != b:
            yield f"{name}: {a} -> {b}"
