"""The Python names of the schema's files and types, and the check that none collide."""

import keyword
from collections import Counter
from pathlib import PurePosixPath

from codegen.protoc import SchemaError
from codegen.schema import Element, Enum, Field, File, Message, camel_case, walk

# What `xla_protos.Message` and its enums define. A test compares these names with the classes.
MESSAGE_NAMES = frozenset(
    """clear clear_field clone clone_from decode decode_length_delimited default encode
    encode_length_delimited encode_length_delimited_to_vec encode_raw encode_to_vec encoded_len
    from_json from_text has_field merge merge_field merge_length_delimited proto self to_json
    to_text wrap""".split()  # noqa: SIM905
)
# What the code of a generated module uses by its plain name.
_PLAIN_NAMES = frozenset(
    ["KeyError", "MYPY", "Map", "Repeated", "RepeatedEnums", "RepeatedMessages"]
)
ENUM_NAMES = frozenset(["mro", "name", "value", *dir(int)])
CASE_UNION = "Case"  # Within the class of a oneof.


def pb2_module(path: str) -> str:
    """xla/hlo/pass/a.proto becomes xla_protos.pb2.xla.hlo.pass_.a_pb2."""
    parts = PurePosixPath(path).with_suffix("").parts
    folders = [f"{part}_" if keyword.iskeyword(part) else part for part in parts[:-1]]
    return ".".join(["xla_protos", "pb2", *folders, f"{parts[-1]}_pb2"]).replace("-", "_")


def wrapper_package(file: File) -> str:
    return f"xla_protos.{file.package}"


def wrapper_module(file: File) -> str:
    """The private module, within the file's package, that declares its wrappers."""
    return (
        pb2_module(file.path).removeprefix("xla_protos.pb2").removesuffix("_pb2").replace(".", "_")
    )


def qualname(full_name: str, file: File) -> str:
    """A type's name within its package, such as `OpSharding.Type`."""
    return full_name.removeprefix(f"{file.package}.")


def case_class(element: Element) -> str:
    """Names the class of a oneof's case: `scratch_size` becomes `ScratchSize`."""
    return camel_case(f"_{element.name}")


def oneof_class(oneof: Element, message: Message) -> str:
    """A oneof's class takes a suffix where a nested type already has its name."""
    name = case_class(oneof)
    return f"{name}Oneof" if any(nested.name == name for nested in message.types) else name


def field_method(field: Field) -> str | None:
    """A singular enum field has `set_`, as in prost. A message field has `mutable_`, as in C++."""
    if field.kind == "scalar" or field.repeated or field.key:
        return None
    return f"set_{field.name}" if field.kind == "enum" else f"mutable_{field.name}"


def check(files: list[File]) -> None:
    """Fails on any name that Python, a base class or a sibling already uses."""
    for file in files:
        _check_scope(file.path, list({*file.package.split(".")}), frozenset())
        _check_scope(file.package, [nested.name for nested in file.types], _PLAIN_NAMES)
        for nested in walk(file):
            names = [member.name for member in nested.members]
            if isinstance(nested, Enum):
                _check_scope(nested.full_name, names, ENUM_NAMES)
                continue
            names += filter(None, map(field_method, nested.members))
            names += [inner.name for inner in nested.types]
            for oneof in nested.oneofs:
                names += [oneof.name, oneof_class(oneof, nested)]
                cases = list(map(case_class, nested.cases(oneof)))
                _check_scope(oneof.full_name, cases, frozenset([CASE_UNION]))
            _check_scope(
                nested.full_name, names, MESSAGE_NAMES | {"MYPY", "deprecated", "property"}
            )


def _check_scope(scope: str, names: list[str], taken: frozenset[str]) -> None:
    for name, count in Counter(names).items():
        if keyword.iskeyword(name):
            raise SchemaError(f"{scope}.{name} is a Python keyword")
        if name in taken or name.startswith("_"):
            raise SchemaError(f"{scope}.{name} would shadow a name of the base class")
        if count > 1:
            raise SchemaError(f"{scope}.{name} would be defined twice")
