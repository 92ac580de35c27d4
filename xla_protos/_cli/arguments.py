"""Looks into, converts and compares the protobuf files that XLA writes."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from xla_protos._codecs import binary
from xla_protos._files.loading import open_file
from xla_protos._files.reading import DEFAULT_MAX_BYTES
from xla_protos._files.saving import save
from xla_protos._files.suffixes import suffixes_of
from xla_protos._schema.errors import DecodeError, Error, UnknownFieldWarning, naming, printable
from xla_protos._schema.pool import FILES, type_named
from xla_protos._wrappers.differences import diff
from xla_protos._wrappers.message import Message
from xla_protos._wrappers.packages import wrapper_class

_TROUBLE = 2  # As for diff(1), where 1 means that the files differ.
_AS_OPTIONS = {
    "type": "--type",
    "skip_unknown": "--skip-unknown",
    "max_bytes": "--max-bytes",
    "verify": "--no-verify",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UnknownFieldWarning)
            warnings.showwarning = lambda message, *_, **__: _complain(message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        return 141
    except KeyboardInterrupt:
        return 130
    except (Error, OSError, MemoryError) as error:
        _complain(error)
        return _TROUBLE
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message}; see {self.prog} --help")
        sys.exit(_TROUBLE)


def _parser() -> argparse.ArgumentParser:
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
        help="default: 2 GiB, decompressed",
    )
    parser = _Parser(prog="xla-protos", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for run in (_info, _show, _convert, _diff):
        name = run.__name__.lstrip("_")
        command = commands.add_parser(
            name, parents=[shared], help=run.__doc__, description=run.__doc__
        )
        command.set_defaults(run=run)
    commands.choices["info"].add_argument("files", nargs="+", metavar="FILE")
    commands.choices["show"].add_argument("file", metavar="FILE")
    commands.choices["show"].add_argument("--json", action="store_true", help="print JSON")
    commands.choices["convert"].add_argument("source", metavar="IN")
    commands.choices["convert"].add_argument("target", metavar="OUT")
    commands.choices["diff"].add_argument("left", metavar="A")
    commands.choices["diff"].add_argument("right", metavar="B")
    return parser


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


def _info(arguments: argparse.Namespace) -> int:
    """Describe each file, or list the protobuf files in a folder."""
    status = 0
    for given in arguments.files:
        folder = Path(given).is_dir()
        paths = (
            sorted(p for p in Path(given).rglob("*") if p.is_file()) if folder else [Path(given)]
        )
        listed = 0
        for path in paths:
            try:
                _describe_file(path, arguments, briefly=folder)
                listed += 1
            except BrokenPipeError:
                raise
            except (Error, OSError) as error:
                if not folder or _should_have_opened(path, error, arguments):
                    _complain(error)
                    status = _TROUBLE
        if folder and not listed:
            _say(f"{given}: no protobuf files")
    return status


def _should_have_opened(path: Path, error: Exception, arguments: argparse.Namespace) -> bool:
    """A dump folder also holds HLO text, reports and object code, which are no error."""
    if not isinstance(error, DecodeError):
        return True
    named_protobuf = suffixes_of(path.name).encoding and not re.search(r"\.(txt|json)\b", path.name)
    return bool(named_protobuf) and not arguments.type


def _describe_file(path: Path, arguments: argparse.Namespace, *, briefly: bool) -> None:
    from xla_protos._cli.summaries import describe  # The other commands need no HLO classes.

    file = open_file(path, arguments.type, arguments.max_bytes)
    # Unknown names are no error here, but one of the things to report.
    message = file._replace(reading=file.reading._replace(skipped=[])).decode()
    with naming(file.label):
        lines = [] if briefly else list(describe(message, file.reading.list_skipped()))
    facts = [file.reading.descriptor.full_name, file.encoding, file.compression]
    _say(f"{file.label}: {', '.join(filter(None, facts))}")
    for line in lines:
        _say(f"  {line}")


def _show(arguments: argparse.Namespace) -> int:
    """Print a file in protobuf's text format."""
    message = _load(arguments.file, arguments.type, arguments)
    with naming(arguments.file):
        if arguments.json:
            text = f"{message.to_json(skip_unknown=arguments.skip_unknown)}\n"  # All ASCII.
        else:
            text = message.to_text(skip_unknown=arguments.skip_unknown)
    if not text.isascii():
        text = re.sub(r"[^\x00-\x7f]", _safe_in_a_string, text)
    binary.write(text.encode(), sys.stdout.buffer)
    return 0


def _safe_in_a_string(match: re.Match[str]) -> str:
    """The text format escapes ASCII's control characters, but leaves Unicode's raw."""
    return match[0] if match[0].isprintable() else "".join(f"\\{b:o}" for b in match[0].encode())


def _convert(arguments: argparse.Namespace) -> int:
    """Write a file again, in the encoding and compression that OUT's suffixes name."""
    message = _load(arguments.source, arguments.type, arguments)
    save(message, arguments.target, skip_unknown=arguments.skip_unknown)
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    """Print what differs. Exits with 0 if nothing does, 1 if something does, 2 on an error."""
    left = _load(arguments.left, arguments.type, arguments)
    differences = diff(left, _load(arguments.right, type(left), arguments))
    for difference in differences:
        _say(str(difference))
    return int(bool(differences))


def _load(path: str, cls: type[Message] | None, arguments: argparse.Namespace) -> Message:
    return open_file(path, cls, arguments.max_bytes).decode(cls, arguments.skip_unknown)


def _say(line: str) -> None:
    sys.stdout.buffer.write(f"{printable(line)}\n".encode())


def _complain(problem: object) -> None:
    text = str(problem) or "out of memory"
    if isinstance(problem, OSError) and problem.filename:
        text = f"{problem.filename}: {problem.strerror}"
    elif isinstance(problem, Error):
        text = problem.describe(_AS_OPTIONS)
    print(f"xla-protos: {printable(text)}", file=sys.stderr)
