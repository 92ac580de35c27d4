"""Runs over a corpus of real files, if XLA_PROTOS_CORPUS names one. See CONTRIBUTING.md."""

import json
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

import xla_protos
from xla_protos import hlo, passes, profiles, xla
from xla_protos._core.wrappers.packages import wrapper_class
from xla_protos.pb2 import POOL

ROOT = os.environ.get("XLA_PROTOS_CORPUS") or pytest.skip("no corpus", allow_module_level=True)
ENTRIES = [
    entry | {"path": manifest.parent / entry["path"]}
    for manifest in sorted(Path(ROOT).glob("*/manifest.json"))
    for entry in json.loads(manifest.read_bytes())
]
HOLDERS = ("xla.HloProto", "xla.HloModuleProto", "xla.HloUnoptimizedSnapshot")


def over(entries):
    return pytest.mark.parametrize(
        "entry", entries, ids=lambda e: "/".join(e["path"].parts[-3:])[-90:]
    )


def having(*facts):
    return over([entry for entry in ENTRIES if set(facts) & set(entry.get("facts", ()))])


@over(ENTRIES)
def test_loads_and_survives_round_trips(entry, tmp_path):
    cls = wrapper_class(POOL.FindMessageTypeByName(entry["message"]))
    message = xla_protos.load(entry["path"], cls)
    assert xla_protos.load(entry["path"]) == message
    unknown = xla_protos.unknown_fields(message)
    assert not (unknown and "producer" in entry)
    for name in ("a.pb.gz", "a.pbtxt", "a.json"):
        if unknown and name != "a.pb.gz":
            with pytest.raises(xla_protos.UnknownFieldError):
                xla_protos.save(message, tmp_path / name)
        else:
            xla_protos.save(message, tmp_path / name)
            assert xla_protos.load(tmp_path / name, cls) == message


@over([entry for entry in ENTRIES if entry["message"] in HOLDERS])
def test_every_helper_runs_over_every_module(entry):
    from xla_protos.literals import to_numpy

    module = hlo.load(entry["path"])
    assert module.root(module.entry) in module.entry.instructions
    for instruction in module.instructions():
        assert all(instruction in module.users(o) for o in module.operands(instruction))
        assert len(module.called_computations(instruction)) == len(
            instruction.called_computation_ids
        )
        assert all(frame.file for frame in module.source(instruction))
        assert isinstance(module.backend_config(instruction), bytes)
        assert hlo.format_shape(instruction.shape)
        if instruction.literal:
            assert to_numpy(instruction.literal) is not None
        if instruction.sharding and instruction.opcode == "parameter" and "producer" not in entry:
            assert hlo.device_slices(instruction.sharding, instruction.shape.dimensions, 8)
    assert all(all(collective.groups) for collective in module.collectives())
    table = hlo.instruction_table(entry["path"], ["name"])
    assert table == {"name": [instruction.name for instruction in module.instructions()]}


@having("opcode_histogram")
def test_a_module_agrees_with_its_manifest(entry):
    facts, module = entry["facts"], hlo.load(entry["path"])
    omitted = facts.get("text_and_these_facts_omit")
    opcodes = Counter(hlo.instruction_table(entry["path"], ["opcode"])["opcode"])
    del opcodes[omitted]
    assert module.message.name == facts["module_name"]
    assert (opcodes, opcodes.total()) == (facts["opcode_histogram"], facts["instruction_count"])
    if facts["is_scheduled"]:
        scheduled = [i.name for i in module.schedule(module.entry) if i.opcode != omitted]
        assert scheduled == facts["entry_schedule"]
    else:
        with pytest.raises(xla_protos.ContentError):
            module.schedule(module.entry)
    if source := facts.get("source"):
        for opcode, key in [("tanh", "tanh_line"), ("sort", "sort_line"), ("while", "scan_line")]:
            frame = module.source(next(i for i in module.instructions() if i.opcode == opcode))[0]
            assert (Path(frame.file).name, frame.line) == (source["file"], source[key])
    text = Path(ROOT, "generated", entry["hlo_text"]).read_text()
    for instruction in (i for i in module.instructions() if i.opcode != omitted):
        line = re.search(rf"^ +(?:ROOT )?%?{re.escape(instruction.name)} = (.*)", text, re.M)[1]
        assert (
            line.startswith(
                f"{hlo.format_shape(instruction.shape)} {instruction.opcode.split('-')[0]}"
            )
            or "async" in instruction.opcode
        )
        if config := module.backend_config(instruction):
            assert json.loads(config) == json.loads(line.partition("backend_config=")[2])
        else:
            assert "backend_config=" not in line or "async" in instruction.opcode


def assert_values(actual, expected):
    import numpy as np

    if isinstance(expected, list):
        for part, fact in zip(actual, expected, strict=True):
            assert_values(part, fact)
        return
    assert (actual.dtype.name, list(actual.shape)) == (expected["dtype"], expected["shape"])
    if "complex" in expected["dtype"]:
        values = [[str(v.real), str(v.imag)] for v in actual.ravel().tolist()]
    elif "float" in expected["dtype"]:
        values = list(map(str, actual.astype(np.float64).ravel().tolist()))
    else:
        values = list(map(int, actual.ravel()))
    assert values == expected["values_row_major"]


@having("constants", "arguments")
def test_a_literal_agrees_with_its_manifest(entry):
    import ml_dtypes

    from xla_protos.literals import to_numpy

    facts, message = entry["facts"], xla_protos.load(entry["path"])
    if "float8_e5m3fnu" in str(facts) and not hasattr(ml_dtypes, "float8_e5m3fnu"):
        pytest.skip("the installed ml_dtypes is too old")
    for name, fact in facts.get("constants", {}).items():
        assert_values(to_numpy(hlo.Module(message).instruction(name).literal), fact)
    if "arguments" in facts:
        holder = message if isinstance(message, xla.HloSnapshot) else message.partitions[0]
        assert_values(list(map(to_numpy, holder.arguments)), facts["arguments"])
    if "results" in facts:
        result = to_numpy(message.result)
        assert_values(result if isinstance(result, tuple) else [result], facts["results"])


@having("device_slices", "parameters")
def test_shardings_agree_with_their_manifest(entry):
    message = xla_protos.load(entry["path"])
    if isinstance(message, xla.OpSharding):
        pairs = [(message, entry["facts"])]
    else:
        module = hlo.Module(message)
        parameters = (i for i in module.entry.instructions if i.opcode == "parameter")
        own = [i.sharding for i in sorted(parameters, key=lambda i: i.parameter_number)]
        shardings = module.message.spmd_parameters_shardings or own
        pairs = zip(shardings, entry["facts"]["parameters"], strict=True)
    for sharding, fact in pairs:
        slices = hlo.device_slices(sharding, [8, 8], 8)
        actual = {str(d): [[s.start, s.stop] for s in index] for d, index in slices.items()}
        assert actual == fact["device_slices"]


@having("pass_entries_counted_in_text")
def test_the_tree_of_passes_accounts_for_every_entry(entry):
    metadata = xla_protos.load(entry["path"])
    markers = sum(row.pass_name == "pipeline-start" for row in metadata.pass_metadata)
    runs = list(passes.flatten(passes.tree(metadata)))
    assert len(runs) + markers == entry["facts"]["pass_entries_counted_in_text"]


@having("hlo_op_count_and_total_ns_from_ProfileData")
def test_a_profiles_totals_agree_with_its_manifest(entry):
    facts, space, totals = (
        entry["facts"],
        xla_protos.load(entry["path"]),
        defaultdict(lambda: [0, 0]),
    )
    for event in profiles.events(space):
        if event.stats.get("hlo_module") == facts["module"]:
            totals[event.stats["hlo_op"]][0] += 1
            totals[event.stats["hlo_op"]][1] += event.duration_ps // 1000
    assert facts["executions"] in {count for count, _ in totals.values()}
    for name, expected in facts["hlo_op_count_and_total_ns_from_ProfileData"].items():
        assert totals[name] == expected
