"""Opens a file with the command's options."""

from argparse import Namespace
from functools import cached_property
from typing import TYPE_CHECKING

from xla_protos._cli.terminal import progress
from xla_protos._files.containers.executables.program import is_program
from xla_protos._files.load import StrPath, open_file
from xla_protos._wrappers.message import Message

if TYPE_CHECKING:
    from xla_protos.executables import Executable
    from xla_protos.hlo import Module


class Opened:
    """A file, decoded on first use. The HLO classes are imported only for those who ask."""

    def __init__(self, path: StrPath, options: Namespace, cls: type[Message] | None = None) -> None:
        self._skip_unknown = options.skip_unknown
        self.file = open_file(
            path,
            cls or options.type,
            options.max_bytes,
            verify=not options.no_verify,
            progress=progress,
        )
        self.label, self.type_name = self.file.label, self.file.reading.descriptor.full_name

    def take_unknown_names(self) -> str:
        """Returns the names that the schema lacks, which are then no error."""
        reading = self.file.reading
        self.file = self.file._replace(reading=reading._replace(skipped=[]))
        return reading.list_skipped()

    @property
    def form(self) -> str:
        """Names the type, the encoding, and each layer around it from the inside out."""
        layers = self.file.job.layers[::-1]
        encoding = [] if "HLO text" in layers else [self.file.encoding]
        return ", ".join([self.type_name, *encoding, *layers])

    @property
    def compile_time(self) -> list[str]:
        """Has one phrase for a cache entry, which rounds down, and none for any other file."""
        seconds = self.file.job.compile_seconds
        return [] if seconds is None else [f"compiled in {seconds or 'under 1'} s"]

    @cached_property
    def message(self) -> Message:
        return self.file.decode(None, self._skip_unknown)

    @cached_property
    def executable(self) -> "Executable | None":
        """Is None but for a backend's program. A module with a config, saved alone, is none."""
        is_from_tpu = self.file.job.tpu_options is not None
        if self.type_name == "xla.HloModuleProtoWithConfig" and not is_from_tpu:
            return None
        if not is_program(self.type_name):
            return None
        from xla_protos.executables import _executable_in

        return _executable_in(self.file, self.message)

    @property
    def module(self) -> "Module":
        from xla_protos.hlo._load import module_in

        return self.executable.module if self.executable else module_in(self.file, self.message)
