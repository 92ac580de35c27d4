import dataclasses
import functools
import tracemalloc

import pytest
from support import samples

from xla_protos import ContentError, hlo, xla
from xla_protos.hlo._queries.origins import origin_label
from xla_protos.tensorflow.profiler import XSpace

Index = xla.StackFrameIndexProto


def with_frames(parents, **metadata):
    message = samples.module()
    message.stack_frame_index = Index(
        file_names=["a.py"],
        function_names=["outer", "inner"],
        file_locations=[
            Index.FileLocation(file_name_id=1, function_name_id=n, line=n * 10) for n in (1, 2)
        ],
        stack_frames=[
            Index.StackFrame(file_location_id=min(n, 2), parent_frame_id=parent)
            for n, parent in enumerate(parents, 1)
        ],
    )
    module = hlo.Module(message)
    module.instruction("x").metadata = xla.OpMetadata(**metadata)
    return module, module.instruction("x")


def source(parents, **metadata):
    module, x = with_frames(parents, **metadata)
    return module.source(x)


def test_frames_or_else_the_old_fields():
    assert source([0, 1], stack_frame_id=2) == [("a.py", "inner", 20), ("a.py", "outer", 10)]
    assert source([], source_file="b.py", source_line=3) == [("b.py", "", 3)]
    assert source([0]) == []
    with pytest.raises(ContentError, match="'x'.* cycle"):
        source([2, 1], stack_frame_id=2)


@pytest.mark.parametrize(("parents", "number"), [([], 1), ([0], 3), ([0], -1), ([0, 7], 2)])
def test_a_stale_id_is_dropped(parents, number):
    assert source(parents, stack_frame_id=number) == []
    old = {"source_file": "b.py", "source_line": 3}
    assert source(parents, stack_frame_id=number, **old) == [("b.py", "", 3)]


def test_an_edit_to_the_tables_shows_at_once():
    module, x = with_frames([0], stack_frame_id=1)
    assert module.source(x) == [("a.py", "outer", 10)]
    module.message.stack_frame_index.file_names[0] = "moved.py"
    assert module.source(x) == [("moved.py", "outer", 10)]


def test_no_stack_is_kept_after_it_is_returned():
    depth = 300
    module, x = with_frames(range(depth), stack_frame_id=1)
    tracemalloc.start()
    try:
        for number in range(1, depth + 1):
            x.metadata.stack_frame_id = number
            assert len(module.source(x)) == number
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < depth**2  # Keeping every stack would take four times that, in pointers alone.


def test_a_lowered_function_points_at_its_lines_in_this_file():
    from support import oracle

    def program(w, x):
        return oracle.jax.numpy.tanh(x @ w)

    module = hlo.Module(oracle.lowered(program))
    (tanh,) = module.instructions("tanh")
    frame = module.source(tanh)[0]
    assert (frame.file, frame.line) == (__file__, program.__code__.co_firstlineno + 1)
    assert frame.function.endswith("program")


def test_the_module_of_a_profile_is_a_copy():
    space = XSpace.from_text("""planes { name: "/host:metadata"
        stat_metadata { key: 1 value { name: "Hlo Proto" } }
        event_metadata { key: 1 value { stats { metadata_id: 1 } } } }""")
    space.planes[0].event_metadata[1].stats[0].bytes_value = samples.hlo_proto().encode_to_vec()
    hlo.Module(space).message.name = "changed"
    assert hlo.Module(space).message.name == "sample"


@pytest.mark.parametrize(
    ("file", "is_users"),
    [
        ("/venv/lib/python3.12/site-packages/flax/linen/linear.py", False),
        ("/usr/lib/python3/dist-packages/optax/_src/update.py", False),
        ("site-packages/flax/core/scope.py", False),
        ("/usr/lib/python3.11/contextlib.py", False),
        ("/usr/lib64/python3.13t/concurrent/futures/thread.py", False),
        ("<frozen runpy>", False),
        (r"C:\venv\Lib\site-packages\flax\linen\linear.py", False),
        (r"C:\Program Files\Python312\Lib\functools.py", False),
        ("D:/conda/envs/jax/lib/concurrent/futures/thread.py", False),
        (r"C:\project\lib\model.py", True),
        ("/project/lib/random.py", True),
        ("/home/me/python3.11/my-site-packages/train.py", True),
        ("/tmp/ipykernel_41/1234.py", True),
        ("<ipython-input-3-0a1b>", True),
        ("<string>", True),
    ],
)
def test_whose_file_it_is(file, is_users):
    module, x = with_frames([0, 1], stack_frame_id=2)
    index = module.message.stack_frame_index
    index.file_names.append(file)
    index.file_locations[1].file_name_id = 2
    assert module.user_source(x) == ((file, "inner", 20) if is_users else ("a.py", "outer", 10))
    index.file_names[0] = file
    assert (module.user_source(x) is not None) == is_users


def test_the_users_line_is_found_through_libraries():
    from support import oracle

    library = {"__name__": __name__, "dataclass": dataclasses.dataclass}
    code = "@dataclass\nclass Layer:\n x: object\n def __post_init__(self): self.y = abs(self.x)"
    exec(compile(code, "/venv/site-packages/layers.py", "exec"), library)

    def program(w, x):
        return functools.singledispatch(library["Layer"])(x).y

    module = hlo.Module(oracle.lowered(program))
    (absolute,) = module.instructions("abs")
    assert module.source(absolute)[0].file.endswith("layers.py")
    if len(module.source(absolute)) > 1:  # An old JAX records only the innermost frame.
        frame = module.user_source(absolute)
        assert (frame.file, frame.line) == (__file__, program.__code__.co_firstlineno + 1)


def test_labels_of_an_argument_a_constant_and_an_operation():
    from support.oracle import jax, np

    def update(params):
        return jax.numpy.sin(params["w"]) * 0.125

    module = hlo.from_jax(jax.jit(update).lower({"w": np.ones(4, np.float32)}).compile())
    line = f"{__file__}:{update.__code__.co_firstlineno + 1}"
    items = [*module.parameters(module.entry), *module.instructions("constant", "sine")]
    assert [origin_label(module.origin(item)) for item in items] == ["params['w']", line, line]
