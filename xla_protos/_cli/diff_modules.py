"""`xla-protos diff --hlo`: compares two modules, or two sets of them, by what they compute."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from xla_protos._cli.module_sets import AFTER, BEFORE, ListedModule, module_choices, select_modules
from xla_protos.hlo._comparing.comparison import Comparison
from xla_protos.hlo._comparing.programs import Program
from xla_protos.hlo._comparing.sets import Member, SetComparison
from xla_protos.hlo._comparing.settings import cache_miss_hint
from xla_protos.hlo._comparing.summary import Summary

_MANY_LINES = 40
_TRY_SUMMARY = "--summary counts these changes, and fits on one page"
_TRY_MODULE = "for the summary of one pair, add {}its positions, as in --module {} --module {}"


class Outcome(NamedTuple):
    lines: list[str]
    hint: str
    differs: bool


def compare_modules(
    lefts: list[ListedModule], rights: list[ListedModule], options: Namespace
) -> Outcome:
    """Compares one pair in full if the inputs, or `--module`, leave one. Otherwise lists pairs."""
    choices = module_choices(options, 2)
    lefts, rights = select_modules(lefts, choices[0]), select_modules(rights, choices[1])
    if options.module:
        lefts, rights = _last_stage(lefts, rights), _last_stage(rights, lefts)
    are_files = not any(Path(path).is_dir() for path in (options.left, options.right))
    if len(lefts) == len(rights) == 1 and (options.module or are_files):
        return _compare_pair(lefts[0].open().program, rights[0].open().program, options)
    sets = SetComparison(list(map(_member, lefts)), list(map(_member, rights)), options.skip_elided)
    lines = sets.lines(on_one_page=options.summary)
    return Outcome(lines, _hint(sets, options.summary), not sets.are_equal)


def _hint(sets: SetComparison, has_summary: bool) -> str:
    if sets.first_differing is None:
        return sets.cache_miss_hint
    if sets.one_program_differs:
        return "" if has_summary else "--summary says more about the module that differs"
    return _TRY_MODULE.format("" if has_summary else "--summary and ", *sets.first_differing)


def _last_stage(modules: list[ListedModule], others: list[ListedModule]) -> list[ListedModule]:
    """Of one compile's two stages, keeps the last that the other side has too."""
    if [each.stage for each in modules] != [BEFORE, AFTER]:
        return modules
    if [each.stage for each in others] == [BEFORE]:
        return modules[:1]
    return modules[1:] if len(others) == 1 or others[0].stage != others[1].stage else modules


def _member(listed: ListedModule) -> Member:
    return Member(listed.position, listed.name, listed.stage, lambda: listed.open().program)


def _compare_pair(left: Program, right: Program, options: Namespace) -> Outcome:
    if options.summary:
        summary = Summary(left, right, options.skip_elided)
        lines, hint = summary.lines(), "" if summary.sections else summary.unrecorded
    else:
        comparison = Comparison(left, right, options.skip_elided)
        lines = list(comparison.lines())
        hint = _TRY_SUMMARY if len(lines) > _MANY_LINES else "" if lines else comparison.unrecorded
    if not lines:
        hint = cache_miss_hint(left, right) or hint
    return Outcome(lines, hint, bool(lines))
