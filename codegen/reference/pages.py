"""Writes the Markdown pages of the packages, top-level types, opcodes and services."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator

from codegen import names, string_enums
from codegen.annotations import DEPRECATED, field_types, is_deprecated, oneof_types
from codegen.history import History
from codegen.schema import Element, Enum, Field, File, Message, files_by_type, walk

_HISTORY = "History: "
_MAX_HOLDERS = 30
# The short names in the signatures of `hlo`.
_ALIASES = {"xla.HloInstructionProto": "Instruction", "xla.HloComputationProto": "Computation"}
_METHODS = [
    ("Make and copy", "default wrap clone clone_from"),
    ("Fields", "has_field clear_field clear"),
    ("Encode", "encode_to_vec encode encode_length_delimited encoded_len to_text to_json"),
    ("Decode", "decode decode_length_delimited merge merge_field from_text from_json"),
]


def generate(files: list[File], history: History) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each page."""
    pages, packages = _Pages(files), defaultdict(list)
    for file in files:
        for nested in file.types:
            packages[file.package].append(nested)
            yield f"types/{nested.full_name}.md", "\n\n".join(pages.type_page(nested, file))
    rows = [f"| [`{p}`]({p}/index.md) | {len(types)} |" for p, types in sorted(packages.items())]
    heading = ["# All types\n", "See also the [opcodes](opcodes.md) and [services](services.md).\n"]
    yield "types/index.md", "\n".join([*heading, "| Package | Types |", "|---|--:|", *rows])
    yield "types/opcodes.md", "\n".join(_opcodes(history))
    yield "types/services.md", "\n".join(_services(files))
    for package, types in packages.items():
        rows = [
            f"| {_link(t.full_name, t.name)} | {_summary(t)} |"
            for t in sorted(types, key=lambda nested: nested.name)
        ]
        heading = [f"# xla_protos.{package}\n", "| Type | What it is |", "|---|---|"]
        yield f"types/{package}/index.md", "\n".join([*heading, *rows])


def _opcodes(history: History) -> Iterator[str]:
    yield "# Opcodes\n"
    yield f"`hlo.Opcode` covers jaxlib {history.releases[0]} to {history.releases[-1]}.\n"
    yield "| Opcode | First in | Last in |\n|---|---|---|"
    for opcode, span in sorted(history.opcodes.items()):
        yield f"| `{opcode}` | {span.first} | {span.last or ''} |"


def _services(files: list[File]) -> Iterator[str]:
    yield "# Services"
    for file in files:
        for service in file.services:
            yield f"\n## {service.full_name}\n\n{_prose(service.comment)}\n"
            yield f"The client is `{service.name}Stub`, in `{names.pb2_module(file.path)}_grpc`.\n"
            yield "| Method | Request | Response |\n|---|---|---|"
            for method in service.methods:
                yield f"| `{method.name}` | {_link(method.request)} | {_link(method.response)} |"


def _heading(level: str, element: Element, text: str = "") -> str:
    return f"{level} {text or element.name} {{#xla_protos.{element.full_name}}}"


def _link(name: str, text: str = "") -> str:
    return f"[`{text or name}`][xla_protos.{name}]"


def _prose(text: str) -> str:
    """Escapes the Markdown and HTML in a description, except for its `code`."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [
        re.sub(r"[\\*_\[\]|{}#]", lambda m: f"&#{ord(m[0])};", html.escape(piece, quote=False))
        for piece in pieces[::2]
    ]
    return "".join(pieces)


def _description_and_notes(element: Element) -> tuple[str, list[str]]:
    """Returns the description, and the notes on its history."""
    description, *history = element.comment.split(_HISTORY)
    notes = [f"{_HISTORY}{note}" for note in history]
    if is_deprecated(element):
        notes.append(DEPRECATED)
    return _prose(description), [f"*{_prose(note)}*" for note in notes]


def _summary(element: Element) -> str:
    return re.split(r"(?<=\.) (?=[A-Z`])", _description_and_notes(element)[0])[0]


def _described(element: Element) -> list[str]:
    description, notes = _description_and_notes(element)
    return [description, *notes]


class _Pages:
    def __init__(self, files: list[File]) -> None:
        self._file_of = files_by_type(files)
        self._holders: dict[str, list[str]] = defaultdict(list)
        for nested in (nested for file in files for nested in walk(file)):
            for field in nested.members if isinstance(nested, Message) else []:
                self._holders[field.type].append(field.full_name)

    def type_page(self, top: Message | Enum, file: File) -> Iterator[str]:
        if top.full_name in _ALIASES:
            yield f"[](){{#xla_protos.hlo._base.types.{_ALIASES[top.full_name]}}}"
        yield _heading("#", top)
        yield f"```python\nfrom {names.wrapper_package(file)} import {top.name}\n```"
        yield from self._type(top, "##")
        if isinstance(top, Message):
            yield "## Methods"
            yield "The constructor takes any of the fields as keywords."
            yield "\n".join(
                f"- {job}: {', '.join(_link(f'Message.{m}', m) for m in methods.split())}"
                for job, methods in _METHODS
            )
            yield f"`.proto` is the standard class from `{names.pb2_module(file.path)}`."
            for nested in walk(top):
                yield _heading("##", nested, names.qualname(nested.full_name, file))
                yield from self._type(nested, "")

    def _type(self, nested: Message | Enum, level: str) -> Iterator[str]:
        """`level` marks the heading over the fields. A nested type has none, and no field table."""
        yield from _described(nested)
        if holders := sorted(self._holders[nested.full_name]):
            more = len(holders) - _MAX_HOLDERS
            shown = ", ".join(map(_link, holders[:_MAX_HOLDERS]))
            yield f"Held by {shown} and {more} more." if more > 0 else f"Held by {shown}."
        if isinstance(nested, Enum):
            rows = [
                f"| `{v.name}` | {v.number} | {' '.join(_described(v))} |" for v in nested.members
            ]
            yield "\n".join(["| Value | Number | Meaning |", "|---|--:|---|", *rows])
        elif nested.members:
            if level:
                rows = [
                    f"| {_link(f.full_name, f.name)} | {self._held(f)} | {f.number} |"
                    for f in nested.members
                ]
                yield "\n".join(["| Field | Type | Number |", "|---|---|--:|", *rows])
                yield f"{level} Fields"
            for field in nested.members:
                yield from self._field(field)
            for oneof in nested.oneofs:
                cases = oneof_types(oneof, nested)[0].replace(f"{nested.scope}.", "")
                yield _heading("###", oneof)
                union = f"{names.oneof_class(oneof, nested)}.{names.CASE_UNION}"
                yield f"A oneof: `{cases}`. `{union}` is the union of its cases."
                yield from _described(oneof)

    def _field(self, field: Field) -> Iterator[str]:
        yield _heading("###", field)
        facts = [self._held(field), f"field {field.number}"]
        if field.kind == "scalar":
            facts.append(f"`{field.type}`")
        if field.optional:
            facts.append("optional")
        if field.oneof:
            facts.append(f"a case of {_link(f'{field.scope}.{field.oneof}', field.oneof)}")
        yield " · ".join(facts)
        yield from _described(field)
        if string_enums.TYPE_NAMES.get(field.full_name) == "Opcode":
            yield "[Opcodes](opcodes.md) lists the values, with their releases."
        method = names.field_method(field)
        if method and field.kind == "enum":
            yield (
                f"`{field.name}()` returns the member, or the default for a number with no name."
                f" `{method}(value)` sets it."
            )
        elif method:
            yield f"`{method}()` returns the live message, which it makes empty if unset."

    def _held(self, field: Field) -> str:
        """Returns the type that reading gives, with links."""

        def spelled(match: re.Match[str]) -> str:
            known = match[0] in self._file_of or match[0] in ("Map", "Repeated")
            text = match[0].rpartition(".")[2]
            return f"[{text}][xla_protos.{match[0]}]" if known else _prose(match[0])

        return re.sub(r"[\w.]+|\S", spelled, field_types(field)[0])
