import pickle
from pathlib import Path

import cramjam
import pytest
from support import containers, delimited, oracle, python, samples
from support.containers import OPTIONS, around, cache_entry, jax_pickle, with_header

from xla_protos import ContentError, DecodeError, executables, hlo, load, profiles, save, xla
from xla_protos.xla import gpu

CPU, GPU = containers.cpu_executable(), containers.gpu_executable()
WITH_CONFIG = delimited(1, containers.with_config().encode_to_vec())
TPU_RECORDS = [
    (0, delimited(3, b"program")),
    (0, delimited(2, containers.with_config().encode_to_vec())),
    (0, delimited(4, OPTIONS.encode_to_vec())),
]
FORMS = {
    "cpu": CPU,
    "cpu with header": with_header(CPU),
    "cpu by its entry's name": around(WITH_CONFIG + delimited(3, b"main.5")),
    "cpu by its object file": around(WITH_CONFIG + delimited(8, delimited(1, b"ELF"))),
    "gpu": GPU,
    "gpu split inside": with_header(around(containers.gpu_program())),
    "gpu plain": around(WITH_CONFIG + delimited(3, b"//\n.version 8")),
    "gpu plain with a name": around(WITH_CONFIG + delimited(8, b"sample")),
    "tpu": containers.tpu_executable(),
    "tpu with sparse cores": containers.tpu_executable(cores=2),
    "tpu split": with_header(containers.split("xla.TpuExecutableProto", TPU_RECORDS)),
}
WRAPPERS = {
    "bare": (bytes, None),
    "zlib": (cache_entry, 3),
    "zstd": (lambda data: cache_entry(data, 258, cramjam.zstd.compress), 258),
    "TensorFlow": (containers.tensorflow_entry, None),
    "pickle": (jax_pickle, None),
    "pickle in protocol 2": (lambda data: pickle.dumps(["é€", jax_pickle(data)], 2), None),
    "pickle twice": (lambda data: pickle.dumps({"f": jax_pickle(data, protocol=3)}, 5), None),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_opens_in_every_wrapper(file, form, wrapper):
    wrap, seconds = WRAPPERS[wrapper]
    path = file(wrap(FORMS[form]))
    for executable in (executables.load(path), executables.loads(bytearray(path.read_bytes()))):
        assert (executable.backend, executable.compile_seconds) == (form[:3], seconds)
        assert executable.module.message == samples.module()
        assert (executable.config.seed, executable.compile_options) == (7, OPTIONS)
        assert (executable.compiled is None) == form.startswith("tpu")
        assert executable.buffer_assignment is None
    assert hlo.load(path).message == samples.module()
    assert len(hlo.instruction_table(path, ["id"])["id"]) == 4
    outermost = xla.HloModuleProtoWithConfig if form[0] == "t" else xla.ExecutableAndOptionsProto
    assert type(load(path)) is outermost


def test_the_module_is_a_view_into_the_compiled_program():
    executable = executables.loads(GPU)
    assert isinstance(executable.compiled, gpu.GpuExecutableProto)
    assert (executable.compiled.asm_text, executable.compiled.binary) == ("ptx\n", b"\xffcubin")
    executable.module.message.name = "renamed"
    assert executable.compiled.hlo_module_with_config.hlo_module.name == "renamed"
    assert "cubin" not in repr(executable)


@pytest.mark.parametrize("name", ["saved.pb", "saved.pbtxt"])
@pytest.mark.parametrize("form", ["cpu", "gpu", "tpu"])
def test_what_load_gives_can_be_saved_and_opened_again(file, tmp_path, form, name):
    save(load(file(FORMS[form])), tmp_path / name)
    assert executables.load(tmp_path / name).module.message == samples.module()


def test_a_header_whose_length_looks_like_a_pickle():
    data = with_header(CPU, name="f" * 496)
    assert data.startswith(b"\x80\x04")
    assert executables.loads(data).backend == "cpu"


def test_an_executable_that_its_user_pickled_opens():
    assert executables.loads(pickle.dumps({"key": b"\x80\x04.", "f": GPU})).backend == "gpu"


@pytest.mark.parametrize(
    ("program", "backend"),
    [
        (WITH_CONFIG + delimited(3, b"main.5"), "cpu"),
        (WITH_CONFIG + delimited(3, b"//\n.version 8"), "gpu"),
        (containers.gpu_program(), "gpu"),
    ],
    ids=["cpu", "gpu plain", "gpu split"],
)
def test_tensorflows_entry_with_a_bare_program_gives_the_optimized_module(file, program, backend):
    path = file(containers.tensorflow_entry(program), "prefix__1__2__XLA_CPU_JIT.pb")
    executable = executables.load(path)
    assert (executable.backend, executable.compile_options) == (backend, None)
    assert executable.module.message == hlo.load(path).message == samples.module()
    assert load(path) == executable.compiled


def test_an_entry_that_tensorflow_wrote_opens_whole():
    path = Path(__file__).with_name("data") / "tensorflow_entry.pb.xz"
    executable = executables.load(path)
    assert executable.backend == "cpu"
    assert executable.module.message.name.startswith("a_inference_step")
    assert executable.buffer_assignment.buffer_allocations
    assert hlo.load(path).message == executable.module.message == load(path).hlo_module.hlo_module
    assert "fusion" in hlo.instruction_table(path, ["opcode"])["opcode"]


@pytest.mark.parametrize("lost", [1, len(delimited(3, CPU)), len(CPU) + 20])
def test_a_cut_entry_of_tensorflows_is_called_cut(file, lost):
    with pytest.raises(DecodeError, match="entry of TensorFlow's cache that is cut short"):
        load(file(containers.tensorflow_entry(CPU)[:-lost]))


def test_load_verifies_a_program_that_it_leaves_closed(file):
    path = file(FORMS["gpu split inside"].replace(b"cubin", b"cabin"))
    with pytest.raises(DecodeError, match="doesn't match its checksum"):
        load(path)
    assert executables.load(path, verify=False).compiled.binary == b"\xffcabin"


def test_max_bytes_reaches_the_innermost_layer(file):
    program = [(4, bytes(100_000)), (0, WITH_CONFIG)]
    path = file(cache_entry(around(containers.split("xla.gpu.GpuExecutableProto", program))))
    for reader in (executables.load, hlo.load):
        with pytest.raises(DecodeError, match="data: .* larger than the limit"):
            reader(path, max_bytes=101_000)
        reader(path, max_bytes=110_000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (with_header(b""), "cut short in its header"),
        (with_header(CPU)[:-5], "an executable that is cut short"),
        (containers.tpu_executable(cores=3), "layout that is not known"),
        (cache_entry(b"NEFF"), "layout that is not known"),
        (with_header(containers.split("xla.TpuExecutableProto", TPU_RECORDS[:1])), "TPU exec"),
        (around(b"NEFF"), "a backend other than"),
        (around(containers.dump(samples.module())), "no xla.gpu.GpuExecutableProto"),
        (jax_pickle(CPU)[:-9], "pickle that is cut short"),
        (jax_pickle(CPU, GPU), "pickle of 2 executables"),
        (jax_pickle(CPU) * 2, "pickle of 2 executables"),
        (samples.hlo_proto().encode_to_vec(), "holds a xla.HloProto, not a compiled program"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused_by_name(file, data, cause):
    with pytest.raises(DecodeError, match=f"data: .*{cause}"):
        executables.load(file(data))


def test_a_wrong_argument_gets_an_error_that_says_what_to_pass(file):
    with pytest.raises(TypeError, match="for a path, use load"):
        executables.loads("jit_f-cache")
    with pytest.raises(DecodeError, match="not a xla.HloProto but a xla.ExecutableAndOptionsProto"):
        load(file(cache_entry(CPU)), xla.HloProto)
    with pytest.raises(ContentError, match="holds its module as bytes; .*hlo.load"):
        hlo.Module(load(file(CPU)))


def test_a_pickle_with_a_side_effect_has_none(file, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    assert executables.load(file(jax_pickle(CPU, beside=Touch()))).backend == "cpu"
    with pytest.raises(DecodeError, match="never unpickled"):
        load(file(pickle.dumps(Touch())))
    assert not (tmp_path / "touched").exists()
    pickle.loads(pickle.dumps(Touch()))
    assert (tmp_path / "touched").exists()


def test_jax_is_not_imported(file):
    script = "import sys; from xla_protos import executables; executables.load(sys.argv[1])"
    python("-c", f"{script}; assert 'jaxlib' not in sys.modules", file(cache_entry(GPU)))


WRITER = """
import os, pathlib, pickle
from jax.experimental import serialize_executable
os.chdir({folder!r})
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def f(x):
    return jax.numpy.tanh(x @ x).sum()
x = np.ones((4, 4), np.float32)
compiled = jax.jit(f).lower(x).compile()
inner = compiled.runtime_executable()
for name, data in dict(
    reported=inner.hlo_modules()[0].as_serialized_hlo_module_proto(),
    executable=inner.client.serialize_executable(inner),
    pickle=serialize_executable.serialize(compiled)[0],
    twice=pickle.dumps(serialize_executable.serialize(compiled)),
).items():
    pathlib.Path(name).write_bytes(data)
"""
PROFILER = """
options = jax.profiler.ProfileOptions()
options.advanced_configuration = dict(enable_continuous_profiling=True)
with jax.profiler.trace("profile", profiler_options=options):
    for _ in range(3):
        with jax.profiler.TraceAnnotation("step"):
            compiled(x).block_until_ready()
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    flags, script = "--xla_dump_hlo_as_proto", WRITER.format(folder=str(folder))
    if oracle.VERSION >= (0, 12, 2):
        flags, script = f"{flags} --xla_dump_hlo_as_riegeli", script + PROFILER
    oracle.dump(folder, flags, script)
    return folder


@pytest.mark.parametrize("pattern", ["cache/jit_f-*-cache", "executable", "pickle", "twice"])
def test_what_the_installed_jax_writes_has_the_module_that_it_reports(written, pattern):
    (path,) = written.glob(pattern)
    executable = executables.load(path)
    assert executable.module.message == load(written / "reported", xla.HloModuleProto)
    assert executable.backend == "cpu"
    assert executable.buffer_assignment.buffer_allocations
    assert (executable.compile_seconds is None) != pattern.startswith("cache")


@oracle.needs(0, 12, 2)
def test_the_riegeli_files_that_the_installed_jax_writes(written):
    (path,) = written.glob("*jit_f.cpu_after_optimizations.riegeli")
    assert hlo.load(path).message == hlo.load(path.with_suffix(".hlo.pb")).message
    (path,) = written.rglob("*.xplane.riegeli")
    assert [event.name for event in profiles.events(load(path))].count("step") == 3
