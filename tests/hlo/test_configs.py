import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CHECKOUT, DATA, samples, stray

from xla_protos import (
    ContentError,
    DecodeError,
    UnknownFieldError,
    UnknownFieldWarning,
    hlo,
    unknown_fields,
    xla,
)
from xla_protos.xla import cpu, gpu, xtile

Gpu, Cpu, While = gpu.GpuBackendConfig, cpu.BackendConfig, xla.WhileLoopBackendConfig


def having(config, opcode="fusion", target=""):
    module = hlo.Module(samples.module())
    x = module.instruction("x")
    x.opcode, x.custom_call_target, x.backend_config = opcode, target, config.encode()
    return module, x


def test_the_bytes_wherever_they_are_stored():
    module, x = having("plain")
    module.message.payloads = [b"interned"]
    assert module.backend_config(x) == b"plain"
    for payload, expected in [
        (xla.Payload(id=0), b"interned"),
        (xla.Payload(value=b"own"), b"own"),
        (xla.Payload(), b""),
    ]:
        x.backend_config_payload = payload
        assert module.backend_config(x) == expected
    for number in (1, -1):
        x.backend_config_payload = xla.Payload(id=number)
        with pytest.raises(ContentError, match="'x': backend_config_payload.id"):
            module.backend_config(x)


@pytest.mark.parametrize(
    ("opcode", "target", "text", "expected"),
    [
        ("while", "", '{"known_trip_count":{"n":"4"}}', While),
        ("dot", "", '{"sizes":["16"]}', xtile.Tile),
        ("dot", "", '{"outer_dimension_partitions":["2"]}', Cpu),
        ("dot", "", '{"operation_queue_id":"1"}', Gpu),
        ("fusion", "", '{"fusionBackendConfig":{"kind":"__triton"}}', Gpu),
        ("call", "", '{"device_type":"DEVICE_TYPE_HOST"}', Gpu),
        ("custom-call", "f", '{"custom_call_config":{"opaque":"YQ=="}}', Cpu),
        ("custom-call", "__cub$DeviceRadixSort", '{"descending":true}', xla.SortOptions),
    ],
)
def test_the_type_follows_the_opcode_and_the_keys(opcode, target, text, expected):
    module, x = having(text, opcode, target)
    assert module.config(x) == module.config(x, expected) == expected.from_json(text)
    module.set_config(x, module.config(x))
    assert module.config(x) == expected.from_json(text)


@pytest.mark.parametrize(
    ("opcode", "text"),
    [
        ("custom-call", "{mode = 65 : ui8}"),
        ("custom-call", "\0\1"),
        ("custom-call", "[1]"),
        ("custom-call", '{"sizes":["16"]}'),
        ("custom-call", '{"device_type":[1]}'),
        ("custom-call", '{"custom_call_config":{"body":"a TPU kernel"}}'),
        ("fusion", '{"flag_configs":[],"fusion_config":{}}'),
        ("while", '{"scoped_memory_configs":[],"known_trip_count":{}}'),
    ],
)
def test_what_is_no_message_of_ours(opcode, text):
    module, x = having(text, opcode)
    assert module.config(x) is None
    with pytest.raises((DecodeError, UnknownFieldError), match="config of 'x'.*GpuBackendConfig"):
        module.config(x, Gpu)


def test_with_a_type_only_no_config_is_none():
    module, x = having("")
    assert module.config(x) is module.config(x, Gpu) is None
    module.set_config(x, Gpu())
    assert module.config(x, Gpu) == Gpu()


def test_a_real_mlir_dictionary_is_no_message_but_has_its_bytes():
    module = hlo.load(CHECKOUT / "tests" / "helpers" / "data" / "svd.hlo_module.pb")
    (call,) = (i for i in module.instructions() if i.opcode == "custom-call")
    assert module.config(call) is None
    assert module.backend_config(call) == b"{mode = 65 : ui8}"


AMD_GEMM = '{"gemm_backend_config":{"alpha_real":1,"mx_mode":false}}'


@pytest.mark.parametrize("type", [None, Gpu])
def test_a_key_of_amds_builds_survives_an_edit(type):
    module, x = having(AMD_GEMM, "custom-call", "__cublas$gemm")
    config = module.config(x, type)
    assert config.gemm_backend_config.alpha_real == 1
    config.gemm_backend_config.beta = 2
    module.set_config(x, config)
    assert json.loads(module.backend_config(x)) == {
        "gemm_backend_config": {"alpha_real": 1, "beta": 2, "mx_mode": False}
    }
    assert module.config(x, type) == config


def test_an_unknown_key_goes_where_its_message_goes():
    module, x = having(AMD_GEMM)
    add, gemm = module.instruction("add"), module.config(x).gemm_backend_config
    module.set_config(add, Gpu(gemm_backend_config=gemm.clone()))
    module.set_config(x, Gpu(gemm_backend_config=gpu.GemmBackendConfig(alpha_real=1)))
    assert json.loads(module.backend_config(add)) == json.loads(AMD_GEMM)
    assert b"mx_mode" not in module.backend_config(x)


def test_an_unknown_key_counts_in_a_comparison():
    (left, x), (right, y) = having(AMD_GEMM), having(AMD_GEMM.replace("false", "true"))
    assert left.config(x) != right.config(y)
    assert "mx_mode" in str(*hlo.diff(left, right))
    assert hlo.fingerprint(left) != hlo.fingerprint(right)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.text(), values, max_size=2),
    max_leaves=4,
)
UNKNOWN_KEYS = st.dictionaries(st.text().map("new {}".format), JSON_VALUES, max_size=2)


@settings(max_examples=30)
@given(st.lists(UNKNOWN_KEYS, min_size=4, max_size=4))
def test_unknown_keys_come_back_at_any_depth(keys):
    document = {
        "reification_cost": [{"name": "a", **keys[0]}, keys[1]],
        "fusion_backend_config": {"kind": "k", **keys[2]},
        **keys[3],
    }
    module, x = having(json.dumps(document))
    module.set_config(x, module.config(x))
    assert json.loads(module.backend_config(x)) == document


@pytest.mark.parametrize(
    "newer", ['"newer":1', '"fusionBackendConfig":{"newer":1}', '"device_type":"newer"']
)
def test_skip_unknown_drops_what_the_schema_lacks_with_a_warning(newer):
    module, x = having(f'{{"operation_queue_id":"3",{newer}}}')
    for _ in range(2):  # The second reading comes from the first.
        with pytest.warns(UnknownFieldWarning, match="newer"):
            config = module.config(x, skip_unknown=True)
        assert config.operation_queue_id == 3
        assert not unknown_fields(config)


def test_an_enum_value_that_the_schema_lacks_is_not_read_as_the_default():
    module, x = having('{"operation_queue_id":"3","key":1,"device_type":"newer"}')
    with pytest.raises(UnknownFieldError, match="config of 'x'.*newer.*skip_unknown=True"):
        module.config(x)


def test_a_damaged_config_of_ours_is_an_error():
    module, x = having('{"operation_queue_id":"soon"}')
    with pytest.raises(DecodeError, match="config of 'x'.*operation_queue_id: expected an integer"):
        module.config(x)


def test_each_answer_is_a_copy_and_is_never_stale():
    module, x = having('{"sizes":["16"]}', "dot")
    module.config(x).sizes.append(1)
    assert module.config(x).sizes == [16]
    x.backend_config = b'{"sizes":["8"]}'
    assert module.config(x).sizes == [8]


def test_setting_an_interned_config_leaves_the_others():
    module, x = having("")
    add = module.instruction("add")
    module.message.payloads = [b'{"operation_queue_id":"1"}']
    x.backend_config_payload = add.backend_config_payload = xla.Payload(id=0)
    module.set_config(x, Gpu(operation_queue_id=2))
    assert [module.config(i).operation_queue_id for i in (x, add)] == [2, 1]
    module.set_config(add, b"")
    assert module.config(add) is None


@pytest.mark.parametrize(
    ("opcode", "config", "error", "cause"),
    [
        ("fusion", gpu.FusionBackendConfig(), ContentError, "'x' as xla.gpu.GpuBackendConfig"),
        ("while", Gpu(), ContentError, "'x' as xla.WhileLoopBackendConfig"),
        ("fusion", Gpu.decode(stray(999)), UnknownFieldError, "999"),
        ("fusion", "{}", TypeError, "got str"),
    ],
)
def test_what_xla_would_not_read_back_is_refused(opcode, config, error, cause):
    module, x = having("old", opcode)
    with pytest.raises(error, match=cause):
        module.set_config(x, config)
    assert module.backend_config(x) == b"old"


@settings(max_examples=30)
@given(
    st.text(st.sampled_from('a "\\\n\0/é😀')),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
)
def test_any_value_comes_back(kind, queue, alpha):
    module, x = having("")
    for config in (
        Gpu(operation_queue_id=queue, fusion_backend_config=gpu.FusionBackendConfig(kind=kind)),
        Gpu(gemm_backend_config=gpu.GemmBackendConfig(alpha_real=alpha)),
    ):
        module.set_config(x, config)
        assert module.config(x) == config


def test_every_config_of_a_gpu_module_is_typed():
    module = hlo.load(DATA / "sharded.hlo.pb")
    types = {
        (i.opcode, type(module.config(i)))
        for i in module.instructions()
        if module.backend_config(i)
    }
    assert {kind for opcode, kind in types if opcode != "dot"} == {Gpu}
    assert ("dot", xtile.Tile) in types


def test_xla_reads_back_what_was_set():
    from support import oracle

    module = hlo.Module(oracle.compiled())
    (loop,) = (i for i in module.instructions() if i.opcode == "while")
    module.message.payloads.append(b'{"known_trip_count":{"n":"9"}}')
    loop.backend_config_payload = xla.Payload(id=len(module.message.payloads) - 1)
    module.set_config(loop, While(known_trip_count=While.KnownTripCount(n=2)))
    (line,) = (line for line in oracle.text_of(module.message).split("\n") if " while(" in line)
    assert json.loads(line.partition("backend_config=")[2]) == {"known_trip_count": {"n": "2"}}


def test_xla_runs_as_the_new_config_says():
    from support import oracle

    if oracle.VERSION < (0, 10, 2):
        pytest.skip("needs JAX's hook")

    def shorten(module):
        for loop in (i for i in module.instructions() if i.opcode == "while"):
            config = module.config(loop, While)
            config.known_trip_count.n = 3
            module.set_config(loop, config)

    def powers(x):  # Too large for the CPU backend to compile the loop as one function.
        return oracle.jax.lax.fori_loop(0, 10, lambda _, y: oracle.jax.numpy.sort(y * 2), x)

    with oracle.transforming(shorten):
        assert oracle.jax.jit(powers)(oracle.np.ones(4096, "float32"))[0] == 2**3


def test_a_type_that_is_no_wrapper_is_refused():
    module, x = having("{}")
    with pytest.raises(TypeError, match="expected a message class"):
        module.config(x, type(Gpu().proto))
