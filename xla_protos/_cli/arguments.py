"""Looks into, converts, compares and checks the files that XLA writes."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from xla_protos import __version__
from xla_protos._cli import commands
from xla_protos._cli.terminal import TROUBLE, complain
from xla_protos._files.reading import DEFAULT_MAX_BYTES
from xla_protos._schema.errors import Error, UnknownFieldWarning
from xla_protos._schema.pool import FILES, type_named
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.packages import wrapper_class


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UnknownFieldWarning)
            warnings.showwarning = lambda message, *_, **__: complain(message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except (Error, OSError, MemoryError) as error:
        try:
            sys.stdout.flush()
        except OSError:  # Every later flush would fail too, such as the one at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        complain(error)
        return TROUBLE
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see {self.prog} --help")
        sys.exit(TROUBLE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="xla-protos", description=__doc__)
    parser.add_argument("--version", action="version", version=f"xla-protos {__version__}")
    subparsers, shared = parser.add_subparsers(required=True, metavar="COMMAND"), _shared_options()
    for run in (commands.info, commands.show, commands.convert, commands.diff, commands.check):
        subparsers.add_parser(
            run.__name__, parents=[shared], help=run.__doc__, description=run.__doc__
        ).set_defaults(run=run)
    info, show, convert, diff, check = subparsers.choices.values()
    info.add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER")
    show.add_argument("file", metavar="FILE")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--hlo", action="store_true", help="print the file's module as HLO text")
    convert.add_argument("source", metavar="IN")
    convert.add_argument("target", metavar="OUT")
    diff.add_argument("left", metavar="A")
    diff.add_argument("right", metavar="B")
    diff.add_argument(
        "--hlo",
        action="store_true",
        help="compare the files' modules, ignoring ids, names, stored order and metadata",
    )
    check.add_argument("paths", nargs="+", metavar="FILE")
    return parser


def _shared_options() -> _Parser:
    shared = _Parser(add_help=False)
    add = shared.add_argument
    add("--type", type=_message_type, help="the message type, such as HloProto; default: inferred")
    add(
        "--skip-unknown",
        action="store_true",
        help="drop what the schema lacks, where it can't be kept",
    )
    add(
        "--max-bytes",
        type=int,
        default=DEFAULT_MAX_BYTES,
        metavar="N",
        help="the most that a file may unpack to; default: 2 GiB",
    )
    add("--no-verify", action="store_true", help="skip the checksums of riegeli data")
    return shared


def _message_type(name: str) -> type[Message]:
    exact = type_named(name)
    by_name = (file.message_types_by_name for file in FILES)
    found = [exact] if exact else [types[name] for types in by_name if name in types]
    if len(found) != 1:
        choices = " or ".join(sorted(descriptor.full_name for descriptor in found))
        raise argparse.ArgumentTypeError(
            f"say {choices}" if found else f"XLA has no message {name}"
        )
    cls: type[Message] = wrapper_class(found[0])
    return cls
