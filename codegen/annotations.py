"""How a field's types and description are spelled, in the wrappers and in their stubs."""

from collections.abc import Callable, Iterable
from textwrap import indent

from codegen import names
from codegen.schema import Element, Field, Message, Value

_SCALARS = {"bool": "bool", "string": "str", "bytes": "bytes", "float": "float", "double": "float"}
DEPRECATED = "XLA marks this deprecated."


def block(opening: str, body: Iterable[str]) -> str:
    """Returns a class or function: its opening line, and its body indented."""
    return f"{opening}:\n" + indent("\n".join(body).rstrip() or "...", "    ") + "\n"


def is_deprecated(element: Element) -> bool:
    return isinstance(element, Value) and "deprecated" in element.options


def docstring(element: Element, heading: str = "") -> list[str]:
    """Returns the comment as a string literal, or nothing. No comment can end the literal."""
    parts = [heading, element.comment]
    if is_deprecated(element):
        parts.append(DEPRECATED)
    escaped = (
        c if c == "\n" or (c.isprintable() and c != "\\") else ascii(c)[1:-1]
        for c in "\n\n".join(filter(None, parts))
    )
    text = "".join(escaped).replace('"', '\\"')
    return [f'"""{text}"""'] if text else []


def python_type(proto_type: str) -> str:
    """Names a scalar's Python type, or a message or enum as it is reached from `xla_protos`."""
    return proto_type if "." in proto_type else _SCALARS.get(proto_type, "int")


def field_types(field: Field, spell: Callable[[str], str] = str) -> tuple[str, str]:
    """Returns what reading gives, and what assigning takes. `spell` qualifies each name."""
    held = spell(python_type(field.type))
    if field.key:
        both = f"[{spell(python_type(field.key))}, {held}]"
        return spell("Map") + both, spell("abc.Mapping") + both
    if field.repeated:
        return f"{spell('Repeated')}[{held}]", f"{spell('abc.Iterable')}[{held}]"
    if field.kind == "message" or field.oneof:
        held += " | None"
    return held, held


def field_method(field: Field, body: Iterable[str] = (), spell: Callable[[str], str] = str) -> str:
    """Returns the definition of a field's `set_` or `mutable_` method."""
    name, held = names.field_method(field), spell(field.type)
    if field.kind == "enum":
        signature, summary = f"(self, value: {held}) -> None", f"Sets `{field.name}`."
    else:
        signature = f"(self) -> {held}"
        summary = f"Returns the live `{field.name}`, after setting it to an empty message if unset."
    return block(f"def {name}{signature}", [f'"""{summary}"""', *body])


def oneof_types(
    oneof: Element, message: Message, spell: Callable[[str], str] = str
) -> tuple[str, str]:
    """Returns what reading a oneof gives, and what assigning takes."""
    base = f"{spell(message.full_name)}.{names.oneof_class(oneof, message)}"
    cases = [f"{base}.{names.case_class(case)}" for case in message.cases(oneof)]
    return " | ".join([*cases, "None"]), f"{base} | None"
