"""The process that runs jaxlib. A fake jaxlib stands in wherever XLA would have to misbehave."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipapp
from pathlib import Path

import pytest
from support import python

import xla_protos
from xla_protos import ContentError, Error, hlo
from xla_protos._hlo_text import process

TEXT = "HloModule m ENTRY e { x = (f32[]) parameter(0) y = f32[] get-tuple-element(x), index=0 }"
FAKE_CLIENT = """
import os, time, types

class hlo:
    HloPrintOptions = types.SimpleNamespace

    def hlo_module_from_text(text):
        if text.startswith("spin"):
            with open(text.removeprefix("spin "), "w") as file:
                file.write(str(os.getpid()))
            sum(range(10**15))  # Holds the GIL, as XLA does.
        if text == "block":
            time.sleep(1000)
        return types.SimpleNamespace(as_serialized_hlo_module_proto=lambda: b"%d" % os.getpid())
"""
PRELUDE = "import os, sys\nfrom xla_protos._hlo_text import process\n"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and SIGIO")


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Puts a fake jaxlib on the path of new processes, and returns the folder that holds it."""
    (package := tmp_path / "site" / "jaxlib").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "version.py").write_text('__version__ = "0.10.2"')
    (package / "xla_client.py").write_text(FAKE_CLIENT)
    ours = Path(xla_protos.__file__).parents[1]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(package.parent), str(ours)]))
    return package.parent


def script(body, **options):
    return python("-c", PRELUDE + body, timeout=120, **options).stdout


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_zipapp_is_started_once(fake, tmp_path):
    app = tmp_path / "app"
    ignored = shutil.ignore_patterns("__pycache__", "*.pyi")
    shutil.copytree(Path(xla_protos.__file__).parent, app / "xla_protos", ignore=ignored)
    (app / "__main__.py").write_text(
        f"""import os
with open({str(tmp_path / "starts")!r}, "a") as log:
    log.write("x")
    assert log.tell() == 1
{PRELUDE}assert ".pyz" in process.__file__ and int(process.convert("a")) != os.getpid()"""
    )
    zipapp.create_archive(app, tmp_path / "app.pyz")
    python(tmp_path / "app.pyz", timeout=120)
    assert (tmp_path / "starts").read_text() == "x"


@pytest.mark.parametrize(
    ("name", "value"),
    [("frozen", True), ("executable", ""), ("executable", None), ("executable", "/no/python")],
)
def test_without_an_interpreter_the_error_says_so(monkeypatch, name, value):
    pytest.importorskip("jaxlib")
    process._stop_idle_workers()
    monkeypatch.setattr(sys, name, value, raising=False)
    with pytest.raises(Error, match="second Python process, which can't start"):
        hlo.from_text(TEXT)


@on_linux
def test_an_application_that_passes_for_python_does_not_multiply(fake, tmp_path):
    (app := tmp_path / "app").write_text(
        f"""#!{sys.executable}
import sys
with open({str(tmp_path / "starts")!r}, "a") as log:
    log.write("x")
    assert log.tell() < 4
sys.path[:0] = {os.environ["PYTHONPATH"].split(os.pathsep)!r}
sys.executable = __file__
{PRELUDE}process.convert("a")"""
    )
    app.chmod(0o755)
    assert "can't start" in python(app, check=False, timeout=120).stderr
    assert (tmp_path / "starts").read_text() == "xx"


@pytest.mark.parametrize("entry", ['""', '"."', "os.getcwd()"])
def test_nothing_is_imported_from_the_current_folder(fake, tmp_path, entry):
    (folder := tmp_path / "downloads").mkdir()
    for name in ("enum", "sitecustomize", "colorsys"):
        (folder / f"{name}.py").write_text("open('ran', 'w').close()")
    (fake / "jaxlib" / "xla_client.py").write_text(f"import colorsys\n{FAKE_CLIENT}")
    script(f"os.chdir({str(folder)!r})\nsys.path.insert(0, {entry})\nprocess.convert('a')")
    assert not (folder / "ran").exists()


def test_jaxlib_may_be_installed_in_the_current_folder(fake):
    assert script("print(process.convert('a').isdigit())", cwd=fake) == "True\n"


@on_linux
def test_output_while_python_starts_is_skipped(fake, tmp_path):
    # A wrapper stands for anything that prints before our code runs, such as a sitecustomize.
    (wrapper := tmp_path / "python").write_text(
        f'#!/bin/sh\nhead -c 200000 /dev/zero\nexec "{sys.executable}" "$@"\n'
    )
    wrapper.chmod(0o755)
    body = f"sys.executable = {str(wrapper)!r}\nprint(process.convert('a' * 200000).isdigit())"
    assert script(body) == "True\n"


def test_closed_standard_streams_do_no_harm(fake):
    script("os.closerange(0, 3)\nassert process.convert('a') == process.convert('b')")


def test_a_jaxlib_that_cannot_be_imported_is_named_in_the_error(fake):
    (fake / "jaxlib" / "xla_client.py").write_text("import no_such_library")
    failed = python("-c", f"{PRELUDE}process.convert('a')", check=False, timeout=120)
    assert "can't start: ModuleNotFoundError" in failed.stderr


def test_a_worker_is_kept_and_replaced_if_it_died_while_idle(fake):
    script("""first = process.convert("a")
assert process.convert("a") == first
os.kill(int(first), 9)
assert process.convert("a") != first""")


def test_a_closed_pipe_as_windows_reports_it_gets_a_new_worker(fake):
    script("""first = process.convert("a")
class Closed:
    def write(self, data): raise OSError(22, "Invalid argument")
    def close(self): raise OSError(22, "Invalid argument")
process._idle[os.getpid()][0]._process.stdin = Closed()
assert process.convert("a") != first""")


@pytest.mark.parametrize("text", ["spin pid", "block"])
def test_a_call_that_never_returns_ends_in_an_error(fake, tmp_path, text):
    body = f"""process.BASE_CPU_SECONDS = 0.05
try:
    process.convert({text!r})
except process.RefusedError as error:
    process.BASE_CPU_SECONDS = 5
    print(error, process.convert("a").isdigit())"""
    printed = script(body, cwd=tmp_path)
    assert "deadline" in printed
    assert printed.endswith("True\n")


@on_linux
@pytest.mark.parametrize("waits_for", ["the start", "the answer"])
@pytest.mark.parametrize("error", ["TimeoutError()", "TimeoutError(110, '')", "EOFError()"])
def test_a_signal_handlers_exception_reaches_the_caller(fake, waits_for, error):
    if waits_for == "the start":
        (fake / "jaxlib" / "xla_client.py").write_text("import time\ntime.sleep(1000)")
    script(f"""import signal
error = {error}
def give_up(*_):
    raise error
signal.signal(signal.SIGALRM, give_up)
if {waits_for == "the answer"}:
    process.convert("a")
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    sys.exit(process.convert("block"))
except Exception as raised:
    assert raised is error
assert not process._idle[os.getpid()]""")


@on_linux
def test_when_xla_runs_past_its_deadline_the_error_names_the_fault_in_the_module(monkeypatch):
    """Whether XLA spins on a bad tuple index varies, so a large constant takes the time here."""
    pytest.importorskip("jaxlib")
    constant = f"c = f32[100000] constant({{{'0.1,' * 99_999} 0.1}})"
    module = hlo.from_text(TEXT.replace("{", f"{{ {constant}"))
    module.instruction("y").tuple_index = 5
    with monkeypatch.context() as patch:
        patch.setattr(process, "BASE_CPU_SECONDS", 1e-6)
        patch.setattr(process, "CPU_SECONDS_PER_BYTE", 0)
        with pytest.raises(ContentError, match="XLA cannot read this module: .*y.* 5"):
            hlo.to_text(module)
    assert "index=0" in hlo.to_text(hlo.from_text(TEXT))


@on_linux
def test_a_spinning_worker_ends_with_its_parent_though_a_fork_lives_on(fake, tmp_path):
    body = """process.BASE_CPU_SECONDS = 100
first = process.convert("a")
if os.fork() == 0:
    print(process.convert("a") != first, flush=True)
    sys.stdin.read()
    os._exit(0)
process.convert("spin pid")"""
    pid_file, pipe = tmp_path / "pid", subprocess.PIPE
    command = [sys.executable, "-c", PRELUDE + body]
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe) as parent:
        assert parent.stdout.readline() == b"True\n"
        assert wait_until(lambda: pid_file.exists() and pid_file.read_text())
        worker = int(pid_file.read_text())
        parent.kill()
        if not wait_until(lambda: not is_running(worker)):
            os.kill(worker, signal.SIGKILL)
            pytest.fail("the worker outlived its parent")
