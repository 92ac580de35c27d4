"""Drops what a loop's config states, unless the loop bears it out.

XLA runs a `while` as often as its config says, without testing the condition. Without a count it
tests the condition, so dropping one is always safe.
"""

from contextlib import suppress
from typing import Any

from xla_protos.hlo._base.references import LOOP_CONFIG, Role, fields_with
from xla_protos.hlo._queries import config_keys
from xla_protos.hlo._queries.call_graph import CallGraph, Site
from xla_protos.hlo._queries.loops import Counter, LoopReader

_COUNT = "known_trip_count"
_STATED_FIELDS = fields_with(LOOP_CONFIG, Role.DERIVED)


def drop_false_counts(graph: CallGraph, changes_values: bool) -> None:
    """What `LoopReader` can't confirm stays only if the edit has changed no value at all."""
    reader = LoopReader(graph)
    for loop in graph.sites({"while"}):
        config = config_keys.config_of(graph.module, loop.item)
        stated = [name for name in _STATED_FIELDS if config_keys.has(config, name)]
        if not stated:
            continue
        if counter := reader.counter(loop):
            doubted = [name for name in stated if not _is_true(reader, loop, counter, config, name)]
        else:
            doubted = stated
        if changes_values or (counter and _COUNT in doubted):
            dropped = stated if _COUNT in doubted else doubted
            config_keys.drop(graph.module, loop.item, *((name,) for name in dropped))


def _is_true(
    reader: LoopReader, loop: Site, counter: Counter, config: dict[str, Any], name: str
) -> bool:
    value, progression = config_keys.value_at(config, name), (counter.start, counter.step)
    with suppress(TypeError, ValueError, OverflowError):  # The config is malformed.
        match name:
            case "known_trip_count":
                return _integer(value, "n") == counter.trips
            case "known_init_step":
                return (_integer(value, "init"), _integer(value, "step")) == progression
            case "known_induction_variable":
                return (_integer(value, "tuple_index"),) == counter.position
            # XLA takes these for further counters, which by default move as the first one does.
            case "dynamic_variable_tuple_indices":
                return all(reader.progression(loop, (int(at),)) == progression for at in value)
            case "dynamic_variables":
                return counter.start is not None and all(
                    reader.progression(loop, (_integer(each, "tuple_index"),))
                    == (_integer(each, "init", counter.start), _integer(each, "step", counter.step))
                    for each in value
                )
    return False


def _integer(message: Any, name: str, default: int = 0) -> int:
    value = config_keys.value_at(message, name)
    return default if value is None else int(value)
