"""Writes the schema as tidy .proto text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from codegen.history import History, declaration
from codegen.schema import (
    Element,
    Enum,
    Field,
    File,
    Message,
    Service,
    Value,
    files_by_type,
    used_types,
)

_HEADER = """\
// SPDX-License-Identifier: Apache-2.0
// Names, numbers and types are OpenXLA's: see NOTICE. `python -m codegen.sync` writes them, and
// the lines that start with "History:". It keeps all other comments on declarations.
"""
_HISTORY = "History: "
_WELL_KNOWN_FILES = {"Any": "any", "Duration": "duration", "Timestamp": "timestamp"}


def render(files: list[File], history: History) -> dict[str, str]:
    """Returns the text of every file, by path."""
    renderer = _Renderer(files, history)
    return {file.path: "\n".join(renderer.file(file)) + "\n" for file in files}


def _enums_first(types: list[Message | Enum]) -> list[Message | Enum]:
    """Descriptors keep no order between enums and messages, so the files must not either."""
    return sorted(types, key=lambda nested: isinstance(nested, Message))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _spaced(blocks: Iterable[list[str]]) -> Iterator[str]:
    """Joins blocks of lines, with a blank line around each block of several lines."""
    previous: list[str] = []
    for block in filter(None, blocks):
        if previous and max(len(previous), len(block)) > 1:
            yield ""
        yield from block
        previous = block


def _braced(opening: str, blocks: Iterable[list[str]]) -> list[str]:
    body = _indented(_spaced(blocks))
    return [f"{opening} {{", *body, "}"] if body else [f"{opening} {{}}"]


class _Renderer:
    def __init__(self, files: list[File], history: History) -> None:
        self._history = history
        self._file_of = files_by_type(files)
        # Every name that protoc's outward search for a type name could stop at.
        self._symbols = {"google"} | set(self._file_of)
        for file in files:
            parts = file.package.split(".")
            self._symbols.update(".".join(parts[: i + 1]) for i in range(len(parts)))
        self._old_names = defaultdict(list)
        for rename in sorted(history.renames):
            self._old_names[rename.owner, rename.number].append(rename)
        self._reuses = defaultdict(list)
        for reuse in sorted(history.reuses):
            self._reuses[reuse.owner].append(reuse)

    def file(self, file: File) -> Iterator[str]:
        editions = not file.syntax.startswith("proto")
        used = used_types(file)
        for service in file.services:
            used.update(name for m in service.methods for name in (m.request, m.response))
        imports = {self._path_of(name) for name in used} - {file.path}
        imports.update(file.public_imports)
        blocks = [
            [f'{"edition" if editions else "syntax"} = "{file.syntax}";'],
            [f"package {file.package};"],
            [
                f'import public "{path}";' if path in file.public_imports else f'import "{path}";'
                for path in sorted(imports)
            ],
        ]
        if editions and file.implicit_presence:
            blocks.append(["option features.field_presence = IMPLICIT;"])
        blocks += map(self._service, file.services)
        blocks += (self._type(nested, file) for nested in _enums_first(file.types))
        yield _HEADER.rstrip()
        for block in filter(None, blocks):
            yield ""
            yield from block

    def _path_of(self, type_name: str) -> str:
        if type_name in self._file_of:
            return self._file_of[type_name].path
        name = type_name.removeprefix("google.protobuf.")
        return f"google/protobuf/{_WELL_KNOWN_FILES.get(name, 'wrappers')}.proto"

    def _service(self, service: Service) -> list[str]:
        methods = []
        for method in service.methods:
            request = self._shortest_name(method.request, service.scope)
            response = self._shortest_name(method.response, service.scope)
            declared = f"rpc {method.name}({request}) returns ({response});"
            methods.append([*self._comment(method), declared])
        return [*self._comment(service), *_braced(f"service {service.name}", methods)]

    def _type(self, nested: Message | Enum, file: File) -> list[str]:
        if isinstance(nested, Enum):
            values = (self._member(value, "", value.options) for value in nested.members)
            body = _braced(f"enum {nested.name}", [*values, _reserved(nested, file)])
            return [*self._comment(nested), *body]
        blocks = [self._type(inner, file) for inner in _enums_first(nested.types)]
        oneofs = {oneof.name: oneof for oneof in nested.oneofs}
        for field in nested.members:
            if field.oneof is None:
                blocks.append(self._field(field, file))
            elif oneof := oneofs.pop(field.oneof, None):
                cases = [self._field(case, file) for case in nested.cases(oneof)]
                blocks.append([*self._comment(oneof), *_braced(f"oneof {oneof.name}", cases)])
        blocks.append(_reserved(nested, file))
        return [*self._comment(nested), *_braced(f"message {nested.name}", blocks)]

    def _field(self, field: Field, file: File) -> list[str]:
        held = (
            field.type if field.kind == "scalar" else self._shortest_name(field.type, field.scope)
        )
        options = dict(field.options)
        if field.key:
            held = f"map<{field.key}, {held}>"
        elif field.repeated:
            held = f"repeated {held}"
        elif field.oneof:
            pass  # A oneof's case takes no label.
        elif file.syntax == "proto2" or (file.syntax == "proto3" and field.optional):
            held = f"optional {held}"
        elif field.kind != "message" and field.optional == file.implicit_presence:
            options["features.field_presence"] = "EXPLICIT" if field.optional else "IMPLICIT"
        return self._member(field, f"{held} ", options)

    def _member(self, member: Value, prefix: str, options: dict[str, str]) -> list[str]:
        listed = ", ".join(f"{name} = {value}" for name, value in options.items())
        suffix = f" [{listed}]" if options else ""
        return [*self._comment(member), f"{prefix}{member.name} = {member.number}{suffix};"]

    def _shortest_name(self, target: str, scope: str) -> str:
        """Returns the shortest spelling of a type that protoc resolves to it from `scope`."""
        parts, outer = target.split("."), scope.split(".")
        prefixes = [".".join([*outer[:n], ""]) for n in range(len(outer), -1, -1)]
        for start in reversed(range(len(parts))):
            found = next((p for p in prefixes if p + parts[start] in self._symbols), None)
            spelling = ".".join(parts[start:])
            if found is not None and found + spelling == target:
                return spelling
        return f".{target}"

    def _comment(self, element: Element) -> list[str]:
        lines = [line for line in element.comment.splitlines() if not line.startswith(_HISTORY)]
        lines += [_HISTORY + note for note in self._history_notes(element)]
        return [f"// {line}".rstrip() for line in lines]

    def _history_notes(self, element: Element) -> Iterator[str]:
        history, name = self._history, element.full_name
        if span := history.spans.get(name):
            ending = f", last in {span.last}" if span.last else ""
            yield f"first in jaxlib {span.first}{ending}."
        if name in history.declared:
            yield "declared from XLA's source, as today's jaxlib doesn't carry it."
        if name in history.successors:
            yield f"succeeded by {history.successors[name]}."
        if isinstance(element, Value):
            for rename in self._old_names[element.scope, element.number]:
                yield f"named {rename.name} until jaxlib {rename.last}."
            for _, old, last, _, compatible in self._reuses[element.scope]:
                if old.name == element.name or old.number == element.number:
                    verdict = "compatible" if compatible else "migrated"
                    yield f"until jaxlib {last}, XLA had `{declaration(old)}` ({verdict})."


def _reserved(nested: Message | Enum, file: File) -> list[str]:
    ranges = sorted(nested.reserved_numbers, key=lambda numbers: numbers.start)
    numbers = [f"{r[0]}" if len(r) == 1 else f"{r[0]} to {r[-1]}" for r in ranges]
    quote = '"' if file.syntax.startswith("proto") else ""
    lines = [f"reserved {', '.join(numbers[i : i + 12])};" for i in range(0, len(numbers), 12)]
    return lines + [f"reserved {quote}{name}{quote};" for name in nested.reserved_names]
