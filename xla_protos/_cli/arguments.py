"""The entry point: parses the arguments, runs a subcommand, and turns errors into exit statuses."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

from xla_protos import __version__
from xla_protos._cli import commands
from xla_protos._cli.terminal import ERROR_STATUS, complain
from xla_protos._core.schema.errors import Error, UnknownFieldWarning
from xla_protos._core.wrappers.message import Message
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos._files.known_types import all_types, type_named
from xla_protos._files.layers import DEFAULT_MAX_BYTES

_DESCRIPTION = "Describes, converts, compares and checks XLA's files, and sums their costs."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    _replace_closed_streams()
    # No command multiplies matrices, and starting these threads doubles the cost of NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UnknownFieldWarning)
            warnings.showwarning = lambda message, *_, **__: complain(message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130  # As a shell reports SIGINT.
    except (Error, OSError, MemoryError) as error:
        try:
            sys.stdout.flush()
        except OSError:  # Every later flush would fail too, such as the one at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141  # As a shell reports SIGPIPE.
        complain(error)
        return ERROR_STATUS
    return status


def _replace_closed_streams() -> None:
    """Python sets a closed stream to None. Output to a closed stdout must fail, with an OSError."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see {self.prog} --help")
        sys.exit(ERROR_STATUS)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="xla-protos", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"xla-protos {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    reading, picking = _reading_options(), _picking_options()

    def add(run: Callable[[argparse.Namespace], int], *parents: _Parser) -> _Parser:
        subparser = subparsers.add_parser(
            run.__name__, parents=parents, help=run.__doc__, description=run.__doc__
        )
        subparser.set_defaults(run=run)
        return subparser

    add(commands.info, reading, picking).add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER")
    show = add(commands.show, reading, picking)
    show.add_argument("file", metavar="FILE")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--hlo", action="store_true", help="print the file's module as HLO text")
    show.add_argument(
        "--brief",
        action="store_true",
        help="as --hlo, but only for reading: quicker, and without large constants",
    )
    convert = add(commands.convert, reading, picking)
    convert.add_argument("source", metavar="IN")
    convert.add_argument("target", metavar="OUT")
    diff = add(commands.diff, reading, picking)
    diff.add_argument("left", metavar="A")
    diff.add_argument("right", metavar="B")
    diff.add_argument(
        "--hlo",
        action="store_true",
        help="compare the files' modules, ignoring ids, names, stored order and metadata",
    )
    diff.add_argument("--summary", action="store_true", help="as --hlo, but on one page")
    diff.add_argument(
        "--skip-elided",
        action="store_true",
        help="take constants that HLO text leaves out, as {...}, to be equal",
    )
    add(commands.check, reading, picking).add_argument("paths", nargs="+", metavar="FILE")
    grouping = _grouping_options()
    for run, name, what in [
        (commands.time, "PROFILE", "a file, or the folder that jax.profiler.trace was given"),
        (commands.memory, "DUMP", "a file or a dump folder"),
        (commands.collectives, "DUMP", "a file or a dump folder"),
    ]:
        costs = add(run, grouping, picking, reading)
        costs.add_argument("first", metavar=name, help=what)
        costs.add_argument("other", metavar="OTHER", nargs="?", help="another, to compare with it")
    capture = add(commands.capture)
    capture.add_argument("address", metavar="HOST:PORT")
    capture.add_argument("target", metavar="OUT", help="such as step.xplane.pb")
    capture.add_argument("--seconds", type=float, default=2, help="how long to record; default: 2")
    return parser


def _reading_options() -> _Parser:
    parser = _Parser(add_help=False)
    add = parser.add_argument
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
    return parser


def _picking_options() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument(
        "--module",
        action="append",
        metavar="NAME",
        help="one of several modules, by its name or its position from 0; with two inputs, give"
        " it once for both or once for each",
    )
    return parser


def _grouping_options() -> _Parser:
    parser = _Parser(add_help=False)
    add = parser.add_argument
    add(
        "--by",
        choices=["layer", "source", "phase", "operation", "opcode", "instruction"],
        help="what to group by; default: the first of layer, source and operation that is known",
    )
    add("--depth", type=_positive, metavar="N", help="the number of scopes to keep of a layer")
    add("--top", type=_positive, default=15, metavar="N", help="the rows to show; default: 15")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a number from 1, got {text!r}")
    return int(text)


def _message_type(name: str) -> type[Message]:
    """Takes a full name, a name in the package `xla`, or a short name that is unique."""
    exact = type_named(name)
    alike = [descriptor for descriptor in all_types() if descriptor.name == name]
    outermost = [descriptor for descriptor in alike if not descriptor.containing_type]
    found = [exact] if exact else outermost or alike
    if len(found) != 1:
        choices = " or ".join(sorted(descriptor.full_name for descriptor in found))
        raise argparse.ArgumentTypeError(
            f"say {choices}" if found else f"XLA has no message {name}"
        )
    cls: type[Message] = wrapper_class(found[0])
    return cls
