"""Generates the wrapper modules. They only declare: `_wrappers.fields` holds the rules."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import indent

from codegen import names
from codegen.schema import Enum, File, Message, homes, used_types, walk
from codegen.stubs import docstring, package_stub


def generate(files: list[File]) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each file."""
    home_of = homes(files)
    packages: dict[str, list[File]] = defaultdict(list)
    for file in files:
        if file.types:
            parts = names.wrapper_package(file).split(".")
            for end in range(2, len(parts)):
                packages.setdefault(".".join(parts[:end]), [])
            packages[names.wrapper_package(file)].append(file)
    for package, members in packages.items():
        folder = package.replace(".", "/")
        inner = sorted(p.rpartition(".")[2] for p in packages if p.rpartition(".")[0] == package)
        yield f"{folder}/__init__.py", _package(package, members, inner)
        yield f"{folder}/__init__.pyi", package_stub(members, inner, home_of)
        for file in members:
            yield f"{folder}/{names.wrapper_module(file)}.py", "\n".join(_module(file, home_of))


def _package(package: str, files: list[File], subpackages: list[str]) -> str:
    types = {t.name: names.wrapper_module(file) for file in files for t in file.types}
    entries = sorted((types | {name: name for name in subpackages}).items())
    lines = [
        f'"""Typed wrappers of the proto package {package.partition(".")[2]}."""\n',
        "from xla_protos._wrappers.packages import lazy as _lazy\n",
        "_HOMES = {",
        *(f"    {name!r}: {module!r}," for name, module in entries),
        "}",
        "__all__ = list(_HOMES)",
        "__getattr__, __dir__ = _lazy(globals(), _HOMES)\n",
    ]
    return "\n".join(lines)


def _module(file: File, home_of: dict[str, File]) -> Iterator[str]:
    yield f'"""The wrappers of {file.path}."""\n'
    used = (home_of[name] for name in used_types(file) if home_of[name] is not file)
    for module in sorted({f"{names.wrapper_package(f)}.{names.wrapper_module(f)}" for f in used}):
        yield f"import {module}"
    yield f"import {names.pb2_module(file.path)} as _pb2"
    yield "from xla_protos._wrappers.enums import Enum as _Enum"
    yield "from xla_protos._wrappers.fields import bind as _bind, register as _register"
    yield "from xla_protos._wrappers.message import Message as _Message\n"
    for nested in file.types:
        yield _class(nested, file)
    yield "_register({"
    yield from (f"    {t.full_name!r}: {names.qualname(t.full_name, file)}," for t in walk(file))
    yield "})"
    yield from (_binding(nested, file) for nested in walk(file) if isinstance(nested, Message))
    yield ""


def _class(nested: Message | Enum, file: File) -> str:
    body = [*docstring(nested), f"__module__ = {names.wrapper_package(file)!r}"]
    if isinstance(nested, Enum):
        body += [f"{value.name} = {value.number}" for value in nested.members]
    else:
        body += ["__slots__ = ()", *(f"\n{_class(inner, file)}" for inner in nested.types)]
    base = "_Enum" if isinstance(nested, Enum) else "_Message"
    return f"class {nested.name}({base}):\n" + indent("\n".join(body).rstrip(), "    ") + "\n"


def _binding(message: Message, file: File) -> str:
    name = names.qualname(message.full_name, file)
    docs = {e.name: e.comment for e in [*message.members, *message.oneofs] if e.comment}
    oneofs = {
        oneof.name: (
            names.oneof_class(oneof, message),
            {case.name: names.case_class(case) for case in message.cases(oneof)},
        )
        for oneof in message.oneofs
    }
    return f"_bind({name}, _pb2.{name}, {docs!r}, {oneofs!r})"
