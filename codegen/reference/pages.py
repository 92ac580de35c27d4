"""Writes a Markdown page for each proto package, and for each of its top-level types."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator

from codegen import names
from codegen.annotations import DEPRECATED, field_types, is_deprecated, oneof_types
from codegen.schema import Element, Enum, Field, File, Message, homes, walk

_HISTORY = "History: "
_MOST_HOLDERS = 30
# The short names in the signatures of `hlo`.
_ALIASES = {"xla.HloInstructionProto": "Instruction", "xla.HloComputationProto": "Computation"}
_METHODS = [
    ("Make and copy", "default wrap clone clone_from"),
    ("Fields", "has_field clear_field clear"),
    ("Encode", "encode_to_vec encode encode_length_delimited encoded_len to_text to_json"),
    ("Decode", "decode decode_length_delimited merge merge_field from_text from_json"),
]


def generate(files: list[File]) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each page."""
    pages, packages = _Pages(files), defaultdict(list)
    for file in files:
        for nested in file.types:
            packages[file.package].append(nested)
            yield f"types/{nested.full_name}.md", "\n\n".join(pages.top(nested, file))
    rows = [f"| [`{p}`]({p}/index.md) | {len(types)} |" for p, types in sorted(packages.items())]
    yield "types/index.md", "\n".join(["# All types\n", "| Package | Types |", "|---|--:|", *rows])
    for package, types in packages.items():
        rows = [
            f"| {_link(t.full_name, t.name)} | {_summary(t)} |"
            for t in sorted(types, key=lambda nested: nested.name)
        ]
        heading = [f"# xla_protos.{package}\n", "| Type | What it is |", "|---|---|"]
        yield f"types/{package}/index.md", "\n".join([*heading, *rows])


def _heading(level: str, element: Element, text: str = "") -> str:
    return f"{level} {text or element.name} {{#xla_protos.{element.full_name}}}"


def _link(name: str, text: str = "") -> str:
    return f"[`{text or name}`][xla_protos.{name}]"


def _prose(text: str) -> str:
    """Keeps a description text, but for its `code`."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [
        re.sub(r"[\\*_\[\]|{}#]", lambda m: f"&#{ord(m[0])};", html.escape(piece, quote=False))
        for piece in pieces[::2]
    ]
    return "".join(pieces)


def _parts(element: Element) -> tuple[str, list[str]]:
    """Returns the description, and the notes on its history."""
    description, *history = element.comment.split(_HISTORY)
    notes = [f"{_HISTORY}{note}" for note in history] + [DEPRECATED] * is_deprecated(element)
    return _prose(description), [f"*{_prose(note)}*" for note in notes]


def _summary(element: Element) -> str:
    return re.split(r"(?<=\.) (?=[A-Z`])", _parts(element)[0])[0]


def _described(element: Element) -> list[str]:
    description, notes = _parts(element)
    return [description, *notes]


class _Pages:
    def __init__(self, files: list[File]) -> None:
        self._homes = homes(files)
        self._holders: dict[str, list[str]] = defaultdict(list)
        for nested in (nested for file in files for nested in walk(file)):
            for field in nested.members if isinstance(nested, Message) else []:
                self._holders[field.type].append(field.full_name)

    def top(self, top: Message | Enum, file: File) -> Iterator[str]:
        if top.full_name in _ALIASES:
            yield f"[](){{#xla_protos.hlo._types.{_ALIASES[top.full_name]}}}"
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
        yield from _described(nested)
        if holders := sorted(self._holders[nested.full_name]):
            more = len(holders) - _MOST_HOLDERS
            shown = ", ".join(map(_link, holders[:_MOST_HOLDERS]))
            yield f"Held by {shown}{f' and {more} more' * (more > 0)}."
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
                yield f"A oneof: `{cases}`"
                yield from _described(oneof)

    def _field(self, field: Field) -> Iterator[str]:
        yield _heading("###", field)
        facts = [self._held(field), f"field {field.number}"]
        facts += [f"`{field.type}`"] * (field.kind == "scalar") + ["optional"] * field.optional
        if field.oneof:
            facts.append(f"a case of {_link(f'{field.scope}.{field.oneof}', field.oneof)}")
        yield " · ".join(facts)
        yield from _described(field)
        if names.has_setter(field):
            yield (
                f"`{field.name}()` returns the member, or the default for a number with no name."
                f" `set_{field.name}(value)` sets it."
            )

    def _held(self, field: Field) -> str:
        """Returns the type that reading gives, with links."""

        def spelled(match: re.Match[str]) -> str:
            known = match[0] in self._homes or match[0] in ("Map", "Repeated")
            text = match[0].rpartition(".")[2]
            return f"[{text}][xla_protos.{match[0]}]" if known else _prose(match[0])

        return re.sub(r"[\w.]+|\S", spelled, field_types(field)[0])
