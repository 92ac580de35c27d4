"""The subcommands. Each returns its exit status, and its docstring is its help."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from xla_protos._cli.opening import InputFile
from xla_protos._cli.terminal import for_each, progress, say, say_text
from xla_protos._core.schema.errors import Error
from xla_protos._files.errors import errors_in_file
from xla_protos._files.save import check_target, save


def info(options: Namespace) -> int:
    """Describe each file, or list what a folder holds."""

    def describe(path: str) -> int:
        if Path(path).is_dir():
            from xla_protos._cli.folders import list_folder

            return list_folder(Path(path), options)
        from xla_protos._cli.info import info_lines

        opened = InputFile(path, options)
        with errors_in_file(path):
            lines = list(info_lines(opened))
        say(f"{path}: {opened.form}")
        for line in lines:
            say(f"  {line}")
        return 0

    return for_each(options.paths, describe)


def show(options: Namespace) -> int:
    """Print a file in protobuf's text format, as JSON, or as HLO text."""
    opened = InputFile(options.file, options)
    with errors_in_file(options.file):
        if options.hlo:
            from xla_protos import hlo

            modules = opened.require_modules()
            text = "\n".join(hlo.to_text(m, skip_unknown=options.skip_unknown) for m in modules)
        elif options.json:
            text = f"{opened.message.to_json(skip_unknown=options.skip_unknown)}\n"
        else:
            text = opened.message.to_text(skip_unknown=options.skip_unknown)
    say_text(text)
    return 0


def convert(options: Namespace) -> int:
    """Write a file again, in the encoding and compression that OUT's suffixes name."""
    message = InputFile(options.source, options).message
    save(message, options.target, skip_unknown=options.skip_unknown)
    return 0


def diff(options: Namespace) -> int:
    """Print what differs. Exits with 0 if nothing does, 1 if something does, 2 on an error."""
    from xla_protos._cli.diff import compare

    return compare(options)


def check(options: Namespace) -> int:
    """Print what is wrong with each file's modules. Exits with 1 if anything is, 2 on an error."""
    from xla_protos import hlo

    def report(path: str) -> int:
        opened, status = InputFile(path, options), 0
        modules = opened.require_modules()
        for number, module in enumerate(modules, 1):
            which = f"module {number} ({module.message.name}): " if len(modules) > 1 else ""
            for problem in hlo.check(module):
                say(f"{path}: {which}{problem}")
                status = 1
        return status

    return for_each(options.paths, report)


def time(options: Namespace) -> int:
    """Say where a profile's time goes, or how that changes from one profile to another."""
    from xla_protos._cli.time_costs import time_lines

    return _report(time_lines, options)


def memory(options: Namespace) -> int:
    """Say what fills a compiled module's memory at its peak, or how that changes in another."""
    from xla_protos._cli.module_costs import memory_lines

    return _report(memory_lines, options)


def collectives(options: Namespace) -> int:
    """Say what a compiled module's devices exchange, or how that changes in another."""
    from xla_protos._cli.module_costs import collectives_lines

    return _report(collectives_lines, options)


def _report(lines: Callable[[list[str], Namespace], Iterable[str]], options: Namespace) -> int:
    paths = [options.first] if options.other is None else [options.first, options.other]
    for line in list(lines(paths, options)):  # An error leaves no half of a page.
        say(line)
    return 0


def capture(options: Namespace) -> int:
    """Record a profile from a program that called jax.profiler.start_server(PORT)."""
    from xla_protos import profiles

    check_target(options.target)
    try:
        with progress.clock(f"recording for {options.seconds:g} s, then collecting"):
            profile = profiles.capture(options.address, seconds=options.seconds)
    except ValueError as error:  # A bad address or duration.
        raise Error(str(error)) from None
    save(profile, options.target)
    return 0
