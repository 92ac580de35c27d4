"""Opens a file with the command's options."""

from argparse import Namespace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from xla_protos._cli.terminal import progress
from xla_protos._core.schema.errors import ContentError
from xla_protos._core.wrappers.message import Message
from xla_protos._files.containers.executables.program import is_program
from xla_protos._files.errors import errors_in_file
from xla_protos._files.load import StrPath, load, open_file
from xla_protos.hlo._base.holders import fields_toward_module, modules_in

if TYPE_CHECKING:
    from xla_protos.executables import Executable
    from xla_protos.hlo import Module
    from xla_protos.hlo._comparing.programs import Program
    from xla_protos.xla import HloProto


class OpenModule(NamedTuple):
    """One module of a file. `hlo_proto` is None if the file has no buffer assignment for it.

    `flags_file` is the `.debug_options` file of the same compile, for a module in a dump folder.
    """

    file: "InputFile"
    module: "Module"
    hlo_proto: "HloProto | None"
    position: int = 0
    flags_file: Path | None = None

    @property
    def program(self) -> "Program":
        """The module, with all else that the file says about it."""
        from xla_protos.hlo._comparing.programs import Program

        state, compiled = self.file.file.state, self.file.executable
        text = state.texts[self.position] if state.texts else None
        if compiled is None:
            flags, options = _dumped_settings(self.flags_file) if self.flags_file else (None, None)
            return Program(
                self.module, self.hlo_proto, text=text, flags=flags, dumped_options=options
            )
        key = None if state.compile_seconds is None else Path(self.file.path).name
        settings = compiled.backend or "unknown", compiled.compile_options, compiled.config
        return Program(self.module, self.hlo_proto, *settings, cache_key=key)


def _dumped_settings(flags_file: Path) -> tuple[dict[str, str], dict[str, str] | None]:
    """JAX dumps its compile options in a folder that is named like the flags' file."""
    from xla_protos.hlo._comparing.settings import dumped_flags, dumped_options
    from xla_protos.xla import CompileOptionsProto

    path = flags_file.with_suffix("") / "compile_options.pb"
    options = dumped_options(load(path, CompileOptionsProto)) if path.exists() else None
    return dumped_flags(flags_file.read_bytes()), options


class InputFile:
    """A file, decoded on first use. The HLO classes are imported only if a module is needed."""

    def __init__(self, path: StrPath, options: Namespace, cls: type[Message] | None = None) -> None:
        self._skip_unknown = options.skip_unknown
        self.file = open_file(
            path,
            cls or options.type,
            options.max_bytes,
            verify=not options.no_verify,
            progress=progress.verifying,
        )
        self.path, self.type_name = path, self.file.parsed.descriptor.full_name
        self.is_profile = self.type_name == "tensorflow.profiler.XSpace"

    def take_unknown_names(self) -> str:
        """Returns the field names that the schema lacks, and lets decoding go on without them."""
        parsed = self.file.parsed
        self.file = self.file._replace(parsed=parsed._replace(skipped=[]))
        return parsed.list_skipped()

    @property
    def form(self) -> str:
        """Names the type, the encoding, and each layer around it from the inside out."""
        layers = self.file.state.layers[::-1]
        encoding = [] if "HLO text" in layers else [self.file.encoding]
        return ", ".join([self.type_name, *encoding, *layers])

    @property
    def compile_time(self) -> list[str]:
        """A list with one phrase for a cache entry, and empty for any other file."""
        seconds = self.file.state.compile_seconds
        return [] if seconds is None else [f"compiled in {seconds or 'under 1'} s"]

    @cached_property
    def message(self) -> Message:
        return self.file.decode(None, self._skip_unknown)

    @cached_property
    def executable(self) -> "Executable | None":
        """The compiled program, or None. A module that was saved with only its config is None."""
        if not is_program(self.file.parsed.descriptor, self.file.state):
            return None
        from xla_protos.executables import _executable_in

        return _executable_in(self.file, self.message)

    @property
    def can_hold_modules(self) -> bool:
        """Goes by the file's type, and decodes nothing."""
        descriptor = self.file.parsed.descriptor
        return bool(
            self.is_profile
            or descriptor.full_name == "xla.HloModuleProto"
            or fields_toward_module(descriptor)
            or is_program(descriptor, self.file.state)
        )

    @property
    def has_one_module(self) -> bool:
        return bool(self.executable) or len(modules_in(self.message.proto)) == 1

    @cached_property
    def modules(self) -> "list[Module]":
        from xla_protos.hlo import Module
        from xla_protos.hlo._load import modules_in_file

        if self.is_profile:
            return list(map(Module, self._profiled))
        return (
            [self.executable.module]
            if self.executable
            else modules_in_file(self.file, self.message)
        )

    @cached_property
    def module(self) -> "Module":
        from xla_protos.hlo._load import module_in

        try:
            return self.executable.module if self.executable else module_in(self.file, self.message)
        except ContentError as error:
            if error._code == "several_modules":
                error.remedy = "pass a name or a position to --module"
            raise

    def require_modules(self) -> "list[Module]":
        """Returns one module or more. If there is none, `module` raises the error that says so."""
        return self.modules or [self.module]

    @property
    def only_module(self) -> OpenModule:
        return OpenModule(self, self.module, self.hlo_proto)

    def open_module(self, position: int) -> OpenModule:
        from xla_protos.executables import _with_assignment

        hlo_proto = (
            _with_assignment(self._profiled[position]) if self.is_profile else self.hlo_proto
        )
        return OpenModule(self, self.modules[position], hlo_proto, position)

    @cached_property
    def hlo_proto(self) -> "HloProto | None":
        """The module with its buffer assignment, or None if the file has no assignment."""
        from xla_protos.executables import _with_assignment

        return _with_assignment(self.executable or self.message)

    @cached_property
    def _profiled(self) -> "list[HloProto]":
        from xla_protos import profiles
        from xla_protos.tensorflow.profiler import XSpace

        with errors_in_file(self.path):
            return profiles.hlo_protos(cast(XSpace, self.message))
