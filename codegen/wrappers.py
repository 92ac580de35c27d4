"""Generates the wrapper packages, with a module of classes for each .proto file."""

from collections import defaultdict
from collections.abc import Iterator

from codegen import names
from codegen.accessors import accessors, alias, is_renumbered, rules
from codegen.annotations import block, docstring
from codegen.schema import Enum, File, Message, files_by_type, used_types, walk
from codegen.stubs import package_stub

_PRELUDE = """\
from __future__ import annotations

from collections import abc

from xla_protos._core.wrappers import fields as _fields, rules as _rules
from xla_protos._core.wrappers.enums import Enum as _Enum
from xla_protos._core.wrappers.maps import Map
from xla_protos._core.wrappers.message import Message as _Message
from xla_protos._core.wrappers.message_lists import RepeatedMessages
from xla_protos._core.wrappers.oneofs import Cases as _Cases, Oneof as _Oneof
from xla_protos._core.wrappers.renumbered_enums import RenumberedEnumRule as _RenumberedEnumRule
from xla_protos._core.wrappers.sequences import Repeated, RepeatedEnums
from xla_protos._core.wrappers.views import shared_view as _shared_view
from xla_protos._core.wrappers.watching import WATCHERS as _WATCHERS, will_edit as _will_edit"""


def generate(files: list[File]) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each file."""
    file_of = files_by_type(files)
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
        yield f"{folder}/__init__.pyi", package_stub(members, inner, file_of)
        for file in members:
            yield f"{folder}/{names.wrapper_module(file)}.py", "\n".join(_module(file, file_of))


def _package(package: str, files: list[File], subpackages: list[str]) -> str:
    types = {t.name: names.wrapper_module(file) for file in files for t in file.types}
    entries = sorted((types | {name: name for name in subpackages}).items())
    lines = [
        f'"""Typed wrappers of the proto package {package.partition(".")[2]}."""\n',
        "from xla_protos._core.wrappers.packages import lazy as _lazy\n",
        "_SUBMODULE_OF = {",
        *(f"    {name!r}: {module!r}," for name, module in entries),
        "}",
        "__all__ = list(_SUBMODULE_OF)",
        "__getattr__, __dir__ = _lazy(globals(), _SUBMODULE_OF)\n",
    ]
    return "\n".join(lines)


def _module(file: File, file_of: dict[str, File]) -> Iterator[str]:
    used = sorted(used_types(file) | {nested.full_name for nested in walk(file)})
    modules = {name: _module_of(file_of[name]) for name in used if file_of[name] is not file}
    yield f'"""The wrappers of {file.path}."""\n'
    yield _PRELUDE
    yield f"from xla_protos import {', '.join(sorted({name.split('.')[0] for name in used}))}"
    yield f"import {names.pb2_module(file.path)} as _pb2"
    yield from (
        f"import {module} as {_short_name(module)}" for module in sorted({*modules.values()})
    )
    yield "\n_new = object.__new__\n\n"
    for nested in file.types:
        yield _class(nested, file) + "\n"
    for name in used:
        prefix = f"{_short_name(modules[name])}." if name in modules else ""
        yield f"{alias(name)} = {prefix}{names.qualname(name, file_of[name])}"
    for nested in walk(file):
        if isinstance(nested, Message):
            yield from ["", *rules(nested)]
    yield ""


def _module_of(file: File) -> str:
    return f"{names.wrapper_package(file)}.{names.wrapper_module(file)}"


def _short_name(module: str) -> str:
    return module.rpartition(".")[2]


def _class(nested: Message | Enum, file: File) -> str:
    body = [f"{text}\n" for text in docstring(nested)]
    if isinstance(nested, Enum):
        body += [f"{value.name} = {value.number}" for value in nested.members]
        return block(f"class {nested.name}(_Enum)", body)
    body += ["__slots__ = ()", f"_pb2 = _pb2.{names.qualname(nested.full_name, file)}"]
    if nested.oneofs:
        oneof_of = {m.name: o.name for o in nested.oneofs for m in [o, *nested.cases(o)]}
        body.append(f"_oneof_of = {oneof_of!r}")
    if renumbered := tuple(field.name for field in nested.members if is_renumbered(field)):
        body.append(f"_set_last = {renumbered!r}")
    body += ["", *(_class(inner, file) for inner in nested.types)]
    for oneof in nested.oneofs:
        name = names.oneof_class(oneof, nested)
        body.append(block(f"class {name}(_Oneof)", [*docstring(oneof), "__slots__ = ()"]))
    return block(f"class {nested.name}(_Message)", [*body, *accessors(nested)])
