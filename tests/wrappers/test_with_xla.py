"""Real XLA writes what the wrappers read, and accepts what they write."""

import re

import numpy as np
from support import oracle
from support.oracle import xla_client

import xla_protos
from xla_protos import xla


def test_lowered_and_compiled_modules_have_no_unknown_field():
    for module in (oracle.lowered(), oracle.compiled()):
        assert module.name == "jit_network"
        assert xla_protos.unknown_fields(module) == []


def test_the_schedule_is_in_the_order_of_xlas_text():
    module = oracle.compiled(lambda w, x: oracle.jax.numpy.sort(x @ w).sum() * (x + 1))
    entry = next(c for c in module.computations if c.id == module.entry_computation_id)
    names = {instruction.id: instruction.name for instruction in entry.instructions}
    printed = re.findall(r"^  (?:ROOT )?%?(\S+) = ", oracle.text_of(module).split("ENTRY")[1], re.M)
    assert [names[i] for i in module.schedule.sequences[entry.id].instruction_ids] == printed


def test_xla_runs_an_edited_and_saved_module(tmp_path):
    x = np.arange(3, dtype=np.float32)
    module = oracle.lowered(lambda x: x + 2, [x])
    (add,) = (i for c in module.computations for i in c.instructions if i.opcode == "add")
    add.opcode = "multiply"
    xla_protos.save(module, tmp_path / "edited.pb")
    assert oracle.execute((tmp_path / "edited.pb").read_bytes(), x)[0][0].tolist() == [0, 2, 4]


def test_xla_accepts_built_and_saved_compile_options(tmp_path):
    options = xla.CompileOptionsProto(
        executable_build_options=xla.ExecutableBuildOptionsProto(
            num_replicas=2, num_partitions=4, debug_options=xla.DebugOptions(xla_dump_to="there")
        ),
        env_option_overrides={"xla_cpu_enable_fast_math": xla.OptionOverrideProto(bool_field=True)},
    )
    options.profile_version = 7
    xla_protos.save(options, tmp_path / "compile_options.pb")
    parsed = xla_client.CompileOptions.ParseFromString(
        (tmp_path / "compile_options.pb").read_bytes()
    )
    assert (parsed.num_replicas, parsed.num_partitions, parsed.profile_version) == (2, 4, 7)
    assert parsed.executable_build_options.debug_options.xla_dump_to == "there"
    back = xla.CompileOptionsProto.decode(parsed.SerializeAsString())
    assert back.env_option_overrides == options.env_option_overrides
