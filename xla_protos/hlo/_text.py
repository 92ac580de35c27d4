"""HLO text, through XLA's own parser and printer, with nothing lost on the way."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from xla_protos import xla
from xla_protos._codecs import binary
from xla_protos._codecs.unknown import refuse_to_drop
from xla_protos._hlo_text import parsing, process
from xla_protos._hlo_text.parsing import NOTE, STAND_IN, instructions_by_name
from xla_protos._schema.errors import ContentError, DecodeError
from xla_protos._schema.history import RELEASES, release_key
from xla_protos._schema.pool import Field, Proto, copy_of, is_repeated
from xla_protos.hlo._check import check
from xla_protos.hlo._comparing.diff import diff
from xla_protos.hlo._comparing.fingerprint import MODULE_IGNORES
from xla_protos.hlo._ids import LOCAL_MASK
from xla_protos.hlo._module import Module, proto_of_module
from xla_protos.hlo._releases.for_release import for_release
from xla_protos.hlo._releases.oldest_forms import is_blank

_NO_LITERAL = "is a constant with no literal"
# Text spells these out in other ways, or they mean nothing without the ids.
_NEVER_NOTED = {"id", "entry_computation_id", "entry_computation_name", "payloads"}
_SHOWN = 3
_REMEDY = "its message can still be saved, or printed with message.to_text()"


def from_text(text: str | bytes) -> Module:
    """Returns the module that HLO text describes. It needs the extra `hlo-text`.

    A constant that the text elides as `{...}` has no literal. Raises `DecodeError` if XLA can't
    parse the text, with the line of a syntax error.
    """
    return _wrapped(parsing.parse(text))


def to_text(module: Module, *, skip_unknown: bool = False) -> str:
    """Returns HLO text, from which `from_text` gives the module back. It needs `hlo-text`.

    Raises `ContentError` if XLA can't read the module, or if its text would mean something else.
    Fields that the schema lacks raise `UnknownFieldError`; `skip_unknown` agrees to drop them.
    """
    original = proto_of_module(module)
    release = process.release()
    if problems := [problem for problem in check(module) if problem.message != _NO_LITERAL]:
        raise ContentError(f"XLA cannot read this module: {_listed(problems)}", _REMEDY)
    if skip_unknown:
        original = copy_of(original)
        original.DiscardUnknownFields()
    refuse_to_drop(original, "HLO text", inside_any=False)
    try:
        return _whole_text(original, original, release)
    except ContentError:
        # This XLA may not know the module's ids or encodings, but every one knows the oldest.
        known = min(release, RELEASES[-1], key=release_key)
        return _whole_text(original, for_release(_wrapped(original), known).message.proto, release)


def _whole_text(original: Proto, restated: Proto, release: str) -> str:
    try:
        text = _printed(copy_of(restated))
        parsed = parsing.parse(text)
    except (process.RefusedError, DecodeError) as error:
        raise ContentError(f"jaxlib {release} cannot print this module: {error}", _REMEDY) from None
    notes = "".join(f"{NOTE}{_one_line(note)}\n" for note in _notes(original, parsed))
    parsing.restore_noted(parsed, notes)
    if losses := list(_losses(original, parsed)):
        cause = f"the text that jaxlib {release} prints would lose this: {_listed(losses)}"
        raise ContentError(cause, _REMEDY)
    return text + notes


def _printed(module: Proto) -> str:
    """Prints a copy, with stand-ins for what XLA would refuse or abridge."""
    wrapped: set[int] = set()
    for instruction in instructions_by_name(module).values():
        if instruction.opcode == "constant" and not instruction.HasField("literal"):
            instruction.opcode, instruction.custom_call_target = "custom-call", STAND_IN
            instruction.custom_call_api_version = xla.CustomCallApiVersion.API_VERSION_ORIGINAL
        elif instruction.opcode == "async-start":
            wrapped.update(instruction.called_computation_ids)
    _add_fillers(module, wrapped)
    text = parsing.with_signed_zeros(process.convert(binary.serialize(module)))
    text = re.sub(rf"(?m)^ *%{STAND_IN}\.\d+ = .*\n", "", text)
    return text.replace(f'custom-call(), custom_call_target="{STAND_IN}"', "constant({...})")


def _add_fillers(module: Proto, wrapped: set[int]) -> None:
    """XLA prints a lone async operation as `OP-start`, which drops names and may not parse."""
    # An id with no computation's in its high bits must be unique in the whole module.
    ids = (item.id for computation in module.computations for item in computation.instructions)
    unused = count(max((number for number in ids if number <= LOCAL_MASK), default=0) + 1)
    for computation in module.computations:
        if computation.id not in wrapped:
            continue
        number = max((item.id for item in computation.instructions), key=LOCAL_MASK.__and__) + 1
        number = next(unused) if number <= LOCAL_MASK else number
        name = f"{STAND_IN}.{computation.id}"
        filler = computation.instructions.add(name=name, opcode="tuple", id=number)
        filler.shape.element_type = xla.PrimitiveType.TUPLE
        if computation.id in module.schedule.sequences:
            module.schedule.sequences[computation.id].instruction_ids.insert(0, number)


def _notes(original: Proto, parsed: Proto) -> Iterator[Proto]:
    """Yields a part of a module for each of its own fields, and each annotation, that is gone."""
    for name, value in _missing(original, parsed).items():
        if name not in _NEVER_NOTED:
            yield type(original)(**{name: value})
    twins = instructions_by_name(parsed)
    for name, instruction in instructions_by_name(original).items():
        twin = twins.get(name, instruction)
        lost = {
            field: missing
            for field in parsing.ANNOTATIONS
            if (mine := getattr(instruction, field)) != (theirs := getattr(twin, field))
            and (missing := _missing(mine, theirs))
        }
        if lost:
            yield type(original)(computations=[{"instructions": [{"name": name, **lost}]}])


def _missing(original: Proto, parsed: Proto) -> dict[str, object]:
    kept = {field for field, _ in parsed.ListFields()}
    return {
        field.name: value
        for field, value in original.ListFields()
        if field not in kept and not _says_nothing(field, value)
    }


def _says_nothing(field: Field, value: Proto) -> bool:
    """An empty message can say something: an empty sharding is a replicated one."""
    if is_repeated(field) or not field.message_type:
        return False
    return is_blank(field.name, value) or (field.name in MODULE_IGNORES and not value.ByteSize())


def _one_line(note: Proto) -> str:
    lines = xla.HloModuleProto.wrap(note).to_text().split("\n")
    return " ".join(line.lstrip(" ") for line in lines if line)


def _losses(original: Proto, parsed: Proto) -> Iterator[object]:
    """XLA fills in defaults, such as layouts, so what only the parsed module has is no loss."""
    for change in diff(_wrapped(original), _wrapped(parsed)):
        lost = [difference for difference in change.differences if difference.left is not None]
        if lost or change.kind != "changed":
            yield change._replace(differences=lost)


def _wrapped(module: Proto) -> Module:
    return Module(xla.HloModuleProto.wrap(module))


def _listed(items: Sequence[object]) -> str:
    more = f"; and {len(items) - _SHOWN:,} more" * (len(items) > _SHOWN)
    return "; ".join(map(str, items[:_SHOWN])) + more
