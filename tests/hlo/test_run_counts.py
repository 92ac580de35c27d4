"""`run_count`, against hand-made call graphs, an interpreter of them, and a real trace."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xla_protos import NotFoundError, hlo, load, profiles, xla
from xla_protos.hlo._queries.run_counts import computation_run_counts
from xla_protos.tensorflow.profiler import XSpace


def call_graph(*bodies):
    """Computation n has a constant `in{n}`, then its call sites. Computation 0 is the entry."""
    computations = []
    for number, sites in enumerate(bodies):
        instructions = [xla.HloInstructionProto(name=f"in{number}", opcode="constant")]
        instructions += [each.clone() for each in sites]
        for position, instruction in enumerate(instructions):
            instruction.id = number << 32 | position
        computations.append(
            xla.HloComputationProto(name=f"c{number}", id=number, instructions=instructions)
        )
    return hlo.Module(xla.HloModuleProto(computations=computations))


def site(opcode, *callees, config=b""):
    return xla.HloInstructionProto(
        opcode=opcode, called_computation_ids=callees, backend_config=config
    )


def loop(body, condition, trips):
    return site("while", body, condition, config=b'{"known_trip_count":{"n":"%d"}}' % trips)


def counts(module):
    return [module.run_count(each.instructions[0]) for each in module.computations()]


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        (([loop(1, 2, 3)], [loop(3, 2, 4)], [], [site("fusion", 4)], []), [1, 3, None, 12, 12]),
        (([site("call", 1), site("call", 1), loop(1, 2, 5)], [], []), [1, 7, None]),
        (([site("async-start", 1), site("async-update", 1), site("async-done", 1)], []), [1, 1]),
        (([site("conditional", 1, 2)], [site("call", 3)], [], []), [1, None, None, None]),
        (([site("reduce", 1), site("custom-call", 2), site("call", 2)], [], []), [1, None, None]),
        (([site("while", 1, 2)], [loop(3, 2, 4)], [], []), [1, None, None, None]),
        (([loop(1, 1, 2)], []), [1, None]),
        # What never runs calls nothing, and a loop with no trips never runs its body.
        (([site("call", 2)], [site("reduce", 2)], []), [1, 0, 1]),
        (([loop(1, 2, 0)], [site("conditional", 3)], [], []), [1, 0, None, 0]),
        (([site("conditional", 1)], [loop(2, 3, 0)], [], []), [1, None, 0, None]),
        # Recursion.
        (([site("call", 1)], [site("call", 2)], [site("call", 1)]), [1, None, None]),
        (([site("call", 0)],), [None]),
    ],
)
def test_run_counts_follow_the_call_graph(bodies, expected):
    assert counts(call_graph(*bodies)) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (b'{"known_trip_count":{}}', 0),
        (b'{"knownTripCount":{"n":"2"}}', 2),
        (b'{"known_trip_count":{"n":6},"flag_configs":[],"from_the_future":1}', 6),
        (b'{"known_trip_count":{"n":"-1"}}', None),
        (b'{"known_trip_count":{"n":2.5}}', None),
        (b'{"known_trip_count":null}', None),
        (b'{"known_init_step":{"init":"0","step":"1"}}', None),
        (b"[1]", None),
        (b"\xff", None),
        pytest.param(b"[" * 100_000, None, id="deep"),
    ],
)
def test_a_loops_config_gives_its_bodys_run_count(config, expected):
    assert counts(call_graph([site("while", 1, 2, config=config)], [], []))[1] == expected


def test_an_interned_config_and_edits_show():
    module = call_graph([loop(1, 2, 3)], [], [])
    assert counts(module)[1] == 3
    module.message.payloads = [b'{"known_trip_count":{"n":"4"}}']
    module.entry.instructions[1].backend_config_payload = xla.Payload(id=0)
    assert counts(module)[1] == 4
    module.entry.instructions.append(site("call", 1))
    module.entry.instructions[2].id = 2
    assert counts(module)[1] == 5
    with pytest.raises(NotFoundError):
        module.run_count(site("call", 1))


def test_a_deep_graph_with_exponentially_many_paths():
    depth = 1200
    module = call_graph(*([site("call", n + 1)] * 2 for n in range(depth)), [])
    assert module.run_count(module.instruction(f"in{depth}")) == 2**depth
    assert computation_run_counts(module, range(depth)) == {n: 2**n for n in range(depth)}


@given(st.lists(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 3)), max_size=2), max_size=5))
def test_counts_equal_an_interpreters(loops):
    """Each loop is the distance to its body, and its trips. The last computation is a condition."""
    loops = [*loops, [], [], []]
    ran = Counter()

    def interpret(number):
        ran[number] += 1
        for distance, trips in loops[number]:
            for _ in range(trips):
                interpret(number + distance)

    interpret(0)
    bodies = [
        [loop(number + distance, len(loops), trips) for distance, trips in sites]
        for number, sites in enumerate(loops)
    ]
    assert counts(call_graph(*bodies, []))[:-1] == [ran[number] for number in range(len(loops))]


def test_counts_equal_a_real_traces(tmp_path):
    from support.oracle import jax, np

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))

    def layer(x, _):
        x = jax.lax.fori_loop(0, 4, lambda _, y: jax.numpy.tanh(y / y.sum(0)), x)
        return x - x.max(), None

    def step(x):
        return jax.lax.scan(layer, x, None, length=3)[0].min()

    argument = jax.device_put(np.ones((64, 64), np.float32), rows)
    compiled = jax.jit(step).lower(argument).compile()
    with jax.profiler.trace(str(tmp_path)):
        compiled(argument).block_until_ready()
    events = profiles.events(load(next(tmp_path.rglob("*.xplane.pb")), XSpace))
    traced = Counter(event.name for event in events if event.stats.get("hlo_op") == event.name)

    module = hlo.from_jax(compiled)
    per_device = {name: module.run_count(module.instruction(name)) for name in traced}
    assert {name: 2 * count for name, count in per_device.items()} == traced
    assert sorted(per_device[c.instruction.name] for c in module.collectives()) == [1, 3, 12]
