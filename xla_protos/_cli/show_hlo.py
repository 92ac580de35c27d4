"""`xla-protos show --hlo`: prints modules as HLO text."""

from argparse import Namespace

from xla_protos._cli.module_sets import chosen_modules, pick_module
from xla_protos._cli.terminal import complain, say_text
from xla_protos._core.schema.errors import Error
from xla_protos._files.errors import errors_in_file
from xla_protos._hlo_text.details import with_settings
from xla_protos.hlo._text import large_literals, to_text

_HUGE = 1_000_000  # Elements of constants, which print as about 10 MB.


def show_hlo(options: Namespace) -> int:
    """Prints every module of a file, or the one that `--module` picks."""
    if options.json:
        raise Error("--brief is for HLO text, and can't go with --json")
    listed = chosen_modules(options.file, options)
    if len({each.path for each in listed}) > 1:
        listed = [pick_module(listed, options.module and options.module[0])]
    programs = [each.open().program for each in listed]
    constants = [each for program in programs for each in large_literals(program.module)]
    if options.brief:
        for constant, _ in constants:
            constant.ClearField("literal")
    elif (count := sum(count for _, count in constants)) >= _HUGE:
        complain(f"this will print {count:,} elements of constants; --brief leaves them out")
    how = {"skip_unknown": options.skip_unknown or options.brief, "verify": not options.brief}
    with errors_in_file(listed[0].path):
        texts = [with_settings(to_text(p.module, **how), p.stated_settings) for p in programs]
    say_text("\n".join(texts))
    return 0
