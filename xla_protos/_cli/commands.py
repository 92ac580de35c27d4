"""The subcommands. Each returns its exit status, and its docstring is its help."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

from xla_protos._cli.opening import InputFile, OpenModule
from xla_protos._cli.terminal import for_each, progress, say, say_text
from xla_protos._core.schema.errors import Error
from xla_protos._core.wrappers.message import Message
from xla_protos._files.errors import errors_in_file
from xla_protos._files.save import check_target, save


def info(options: Namespace) -> int:
    """Describe each file, or list what a folder holds."""

    def describe(path: str) -> int:
        if options.module:
            from xla_protos._cli.module_sets import chosen_modules

            for each in chosen_modules(path, options):
                module = each.open()
                _describe(module.file, module)
        elif Path(path).is_dir():
            from xla_protos._cli.folders import list_folder

            return list_folder(Path(path), options)
        else:
            _describe(InputFile(path, options))
        return 0

    return for_each(options.paths, describe)


def _describe(opened: InputFile, only: OpenModule | None = None) -> None:
    from xla_protos._cli.info import info_lines, module_lines

    with errors_in_file(opened.path):
        lines = list(module_lines(only) if only else info_lines(opened))
    say(f"{opened.path}: {opened.form}")
    for line in lines:
        say(f"  {line}")


def show(options: Namespace) -> int:
    """Print a file in protobuf's text format, as JSON, or as HLO text."""
    if options.hlo or options.brief:
        from xla_protos._cli.show_hlo import show_hlo

        return show_hlo(options)
    message = _chosen_message(options.file, options)
    with errors_in_file(options.file):
        if options.json:
            text = f"{message.to_json(skip_unknown=options.skip_unknown)}\n"
        else:
            text = message.to_text(skip_unknown=options.skip_unknown)
    say_text(text)
    return 0


def convert(options: Namespace) -> int:
    """Write a file again, in the encoding and compression that OUT's suffixes name."""
    message = _chosen_message(options.source, options)
    save(message, options.target, skip_unknown=options.skip_unknown)
    return 0


def _chosen_message(path: str, options: Namespace) -> Message:
    """Returns the file's message, or the module that `--module` names, with any assignment."""
    if not options.module:
        return InputFile(path, options).message
    from xla_protos._cli.module_sets import list_modules, module_choices, pick_module

    chosen = pick_module(list_modules(path, options), *module_choices(options)).open()
    return chosen.hlo_proto or chosen.module.message


def diff(options: Namespace) -> int:
    """Print what differs. Exits with 0 if nothing does, 1 if something does, 2 on an error."""
    from xla_protos._cli.diff import compare

    return compare(options)


def check(options: Namespace) -> int:
    """Print what is wrong with each file's modules. Exits with 1 if anything is, 2 on an error."""
    from xla_protos import hlo
    from xla_protos._cli.module_sets import chosen_modules

    def report(path: str) -> int:
        modules, status = chosen_modules(path, options), 0
        for module in modules:
            is_alone = len(modules) == 1 and not options.module
            which = "" if is_alone else f"module {module.position} ({module.name}): "
            for problem in hlo.check(module.open().module):
                say(f"{module.path if Path(path).is_dir() else path}: {which}{problem}")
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
    if options.depth and options.by not in (None, "layer"):
        raise Error(f"--depth counts the scopes of a layer, so it can't go with --by {options.by}")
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
