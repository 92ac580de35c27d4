"""Converts between modules and HLO text, through XLA's own parser and printer.

Printing gives XLA stand-ins for what it would refuse or abridge. It then parses the text back, adds
a note for each field that HLO has no syntax for, and compares the result with the module.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from xla_protos import xla
from xla_protos._core.codecs import binary
from xla_protos._core.codecs.skeleton import has_only_known_fields
from xla_protos._core.codecs.traversal import instructions_of
from xla_protos._core.codecs.unknown import UnknownField, refuse_to_drop, unknown_in
from xla_protos._core.schema.errors import ContentError, DecodeError, listed
from xla_protos._core.schema.history import RELEASES, release_key
from xla_protos._core.schema.pool import Field, Proto, copy_of, is_repeated
from xla_protos._hlo_text import parsing, process
from xla_protos._hlo_text.corrections import with_signed_zeros
from xla_protos._hlo_text.lexing import split_code
from xla_protos.hlo._base.ids import LOCAL_MASK
from xla_protos.hlo._base.references import MODULE, Role, fields_with
from xla_protos.hlo._base.shape_trees import leaves
from xla_protos.hlo._base.types import InstructionPb, ModulePb
from xla_protos.hlo._check.rules import find_problems
from xla_protos.hlo._comparing.diff import diff
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._older_xla.for_release import in_oldest_forms
from xla_protos.hlo._older_xla.oldest_forms import means_unset
from xla_protos.pb2.xla.service.hlo_pb2 import API_VERSION_ORIGINAL
from xla_protos.pb2.xla.xla_data_pb2 import S8

_STAND_IN = "xla_protos.stand_in"
_PRINTED_STAND_IN = (
    rf'(?m)custom-call\(\), custom_call_target="{_STAND_IN}"'
    r"(?:, literal=\S+ (.*?)(?=, [\w-]+=|$))?"
)
# Text spells these out in other ways, or they mean nothing without the ids.
_NEVER_NOTED = {"id", "payloads", *fields_with(MODULE, Role.COMPUTATION_ID, Role.DERIVED)}
# The numbers that HloModuleProto and LayoutProto once gave these fields.
_DYNAMIC_PARAMETER_BINDING, _LAYOUT_FORMAT = UnknownField("", 9), 4
_ELEMENTS_IN_A_DUMP = 10  # XLA prints a constant with more as `{...}`.
_first_few = partial(listed, most=3, separator="; ")
_REMEDY = "its message can still be saved, or printed with message.to_text()"


def from_text(text: str | bytes) -> Module:
    """Returns the module that HLO text describes. It needs the extra `hlo-text`.

    A constant that the text elides as `{...}` has no literal. Raises `DecodeError` if XLA can't
    parse the text, with the line of a syntax error, and `ContentError` if it has several modules.
    """
    modules = [parsing.parse(*part) for part in parsing.split_modules(text)]
    if len(modules) > 1:
        raise ContentError(
            f"this text holds {len(modules)} HLO modules", "open it with hlo.load_all"
        )
    return _as_module(modules[0])


def to_text(module: Module, *, skip_unknown: bool = False, verify: bool = True) -> str:
    """Returns HLO text, from which `from_text` gives the module back. It needs `hlo-text`.

    Raises `ContentError` if XLA can't read the module, or if its text would mean something else.
    Fields that the schema lacks raise `UnknownFieldError`; `skip_unknown` agrees to drop them.
    `verify=False` is several times quicker: it doesn't read the text back, and so leaves out
    whatever XLA doesn't print, such as `device_assignment`.
    """
    release = min(process.release(), RELEASES[-1], key=release_key)
    original = proto_of_module(module)
    encoded = b"" if verify else _for_printer(original)
    is_known = not verify and has_only_known_fields(original.DESCRIPTOR, encoded, release)
    if not is_known:
        original = _without_unknown_fields(original, skip_unknown)
    if verify or is_known:
        try:
            return _text(original, encoded or _for_printer(original), verify)
        except ContentError:
            if problems := find_problems(module, allow_elided=True):
                cause = f"XLA cannot read this module: {_first_few(problems)}"
                raise ContentError(cause, _REMEDY) from None
    # This XLA may not know the module's ids or encodings, but every XLA knows the oldest.
    return _text(original, _for_printer(in_oldest_forms(_as_module(original), release)), verify)


def large_literals(module: Module) -> Iterator[tuple[InstructionPb, int]]:
    """Yields each constant that a dump would elide, with its number of elements."""
    for item in instructions_of(proto_of_module(module)):
        if item.opcode == "constant" and item.HasField("literal"):
            count = sum(math.prod(leaf.dimensions) for _, leaf in leaves(item.shape))
            if count > _ELEMENTS_IN_A_DUMP:
                yield item, count


def _without_unknown_fields(module: ModulePb, skip_unknown: bool) -> ModulePb:
    unknown = list(unknown_in(module, inside_any=False))
    if not unknown:
        return module
    if not (skip_unknown or all(_is_obsolete(module, field) for field in unknown)):
        refuse_to_drop(module, "HLO text", inside_any=False)
    known: ModulePb = copy_of(module)
    known.DiscardUnknownFields()
    return known


def _is_obsolete(module: ModulePb, field: UnknownField) -> bool:
    """An old XLA always wrote an empty `dynamic_parameter_binding`, and each layout's `format`."""
    if field == _DYNAMIC_PARAMETER_BINDING:
        values: Any = UnknownFieldSet(module)
        return all(value.data == b"" for value in values if value.field_number == field.number)
    return field.number == _LAYOUT_FORMAT and field.path.endswith(".layout")


def _text(original: ModulePb, to_print: bytes, verify: bool) -> str:
    """Prints `to_print`, which means the same as `original`."""
    release = process.release()
    try:
        text = _printed(to_print)
        if not verify:
            return text
        parsed = parsing.parse(text)
    except (process.RefusedError, DecodeError) as error:
        reason = error.cause if isinstance(error, DecodeError) else error
        raise ContentError(
            f"jaxlib {release} cannot print this module: {reason}", _REMEDY
        ) from None
    notes = "".join(f"{parsing.NOTE}{_one_line(note)}\n" for note in _notes(original, parsed))
    parsing.merge_notes(parsed, notes)
    if losses := list(_losses(original, parsed)):
        cause = f"the text that jaxlib {release} prints would lose this: {_first_few(losses)}"
        raise ContentError(cause, _REMEDY)
    return text + notes


def _for_printer(module: ModulePb) -> bytes:
    """Encodes a module, with a stand-in for each instruction that needs one."""
    places = [
        (number, position)
        for number, computation in enumerate(module.computations)
        for position, item in enumerate(computation.instructions)
        if item.opcode in ("async-start", "constant") and _needs_stand_in(item)
    ]
    return binary.serialize(_with_stand_ins(module, places) if places else module)


def _printed(encoded: bytes) -> str:
    lines = process.convert(encoded).split("\n")
    text = "\n".join(_signed(line) if "-0" in line else line for line in lines)
    if _STAND_IN not in text:
        return text
    text = re.sub(rf"\n *%{_STAND_IN}\.\d+ = .*", "", text)
    return re.sub(_PRINTED_STAND_IN, lambda match: f"constant({match[1] or '{...}'})", text)


def _signed(line: str) -> str:
    code, restore = split_code(line)
    return restore(with_signed_zeros(code))


def _needs_stand_in(instruction: InstructionPb) -> bool:
    """XLA refuses a constant with no literal or of one-bit integers, and omits async callees."""
    if instruction.opcode == "async-start":
        return True
    literal = instruction.literal
    return not instruction.HasField("literal") or bool(literal.s1s or literal.u1s)


def _with_stand_ins(original: ModulePb, places: list[tuple[int, int]]) -> ModulePb:
    module: ModulePb = copy_of(original)
    wrapped: set[int] = set()
    for number, position in places:
        item = module.computations[number].instructions[position]
        if item.opcode == "async-start":
            wrapped.update(item.called_computation_ids)
            continue
        item.opcode, item.custom_call_target = "custom-call", _STAND_IN
        item.custom_call_api_version = API_VERSION_ORIGINAL
        if item.HasField("literal"):
            item.literal.s8s = item.literal.u1s + item.literal.s1s.replace(b"\x01", b"\xff")
            item.literal.shape.element_type = S8
            item.literal.shape.layout.ClearField("element_size_in_bits")
    if wrapped:
        _add_fillers(module, wrapped)
    return module


def _add_fillers(module: ModulePb, wrapped: set[int]) -> None:
    """Adds an unused instruction to each wrapped computation, so that XLA prints it in full."""
    # An id that isn't wide must be unique in the whole module.
    ids = (item.id for item in instructions_of(module))
    unused = count(max((number for number in ids if number <= LOCAL_MASK), default=0) + 1)
    for computation in module.computations:
        if computation.id not in wrapped:
            continue
        number = max((item.id for item in computation.instructions), key=LOCAL_MASK.__and__) + 1
        number = next(unused) if number <= LOCAL_MASK else number
        name = f"{_STAND_IN}.{computation.id}"
        shape = {"element_type": "TUPLE"}
        computation.instructions.add(name=name, opcode="tuple", id=number, shape=shape)
        if computation.id in module.schedule.sequences:
            module.schedule.sequences[computation.id].instruction_ids.insert(0, number)


def _notes(original: Proto, parsed: Proto) -> Iterator[Proto]:
    """Yields a partial module for each module field, and each annotation, that `parsed` lacks."""
    for name, value in _missing(original, parsed).items():
        if name not in _NEVER_NOTED:
            yield type(original)(**{name: value})
    parsed_by_name = parsing.instructions_by_name(parsed)
    for name, instruction in parsing.instructions_by_name(original).items():
        parsed_back = parsed_by_name.get(name, instruction)
        lost = {
            field: missing
            for field in parsing.NOTED_FIELDS
            if (mine := getattr(instruction, field)) != (theirs := getattr(parsed_back, field))
            and (missing := _missing(mine, theirs))
        }
        if lost:
            yield type(original)(computations=[{"instructions": [{"name": name, **lost}]}])


def _missing(original: Proto, parsed: Proto) -> dict[str, object]:
    kept = {field for field, _ in parsed.ListFields()}
    return {
        field.name: value
        for field, value in original.ListFields()
        if field not in kept and not _is_blank(field, value)
    }


def _is_blank(field: Field, value: Proto) -> bool:
    """An empty message can say something: an empty sharding is a replicated one."""
    if is_repeated(field) or not field.message_type:
        return False
    is_table = field.name in fields_with(MODULE, Role.TABLE, Role.ANNOTATION)
    return means_unset(field.name, value) or (is_table and not value.ByteSize())


def _one_line(note: Proto) -> str:
    lines = xla.HloModuleProto.wrap(note).to_text().split("\n")
    return " ".join(line.lstrip(" ") for line in lines if line)


def _losses(original: ModulePb, parsed: ModulePb) -> Iterator[object]:
    """XLA fills in defaults, such as layouts, so what only the parsed module has is no loss."""
    for change in diff(_as_module(original), _as_module(parsed)):
        lost = [difference for difference in change.differences if difference.left is not None]
        if lost or change.kind != "changed":
            yield change._replace(differences=lost)


def _as_module(module: ModulePb) -> Module:
    return Module(xla.HloModuleProto.wrap(module))
