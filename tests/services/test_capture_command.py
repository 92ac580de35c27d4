"""`xla-protos capture`, against servers that the tests start."""

import socket
import sys
from pathlib import Path

import pytest
from support import oracle

from xla_protos import hlo, load, profiles
from xla_protos._cli import main

pytest.importorskip("grpc")


@pytest.fixture
def capture(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(["capture", *arguments]), *capsys.readouterr())


@oracle.needs(0, 9, 0)
def test_it_saves_a_profile_and_shows_progress_only_on_a_terminal(capture, jax_server, monkeypatch):
    address, _ = jax_server
    assert capture(address, "out.xplane.pb", "--seconds", "0.5") == (0, "", "")
    assert any("hlo_op" in event.stats for event in profiles.events(load("out.xplane.pb")))
    assert "jit_step" in [module.message.name for module in hlo.load_all("out.xplane.pb")]

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, _, err = capture(address, "out.xplane.pb", "--seconds", "0.5")
    first, *_, last, after = err.split("\r")
    assert (status, "recording for 0.5 s" in first, last.strip(), after) == (0, True, "", "")


def test_an_absent_server_is_one_line_and_leaves_an_old_file_alone(capture, tmp_path):
    Path("old.xplane.pb").write_bytes(b"old")
    with socket.socket() as unused:  # Holds the port, and refuses connections.
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for target in "new.xplane.pb", "old.xplane.pb":
            status, _, err = capture(address, target, "--seconds", "3600")
            assert (status, err.count("\n"), address in err) == (2, 1, True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "old.xplane.pb": b"old"
    }


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["{}", "out.yaml"], "out.yaml"),
        (["{}", "missing/out.xplane.pb"], "missing"),
        (["{}", "folder.pb"], "folder.pb"),
        (["{}", "out.xplane.pb", "--seconds", "0"], "seconds"),
        (["{}", "out.xplane.pb", "--seconds", "nan"], "seconds"),
        (["127.0.0.1", "out.xplane.pb"], "address"),
    ],
)
def test_a_bad_argument_is_refused_before_any_request(capture, serve, arguments, named):
    requests = []
    address = serve(lambda request, _: requests.append(request))
    Path("folder.pb").mkdir()
    status, _, err = capture(*(argument.format(address) for argument in arguments))
    assert (status, err.count("\n"), named in err, requests) == (2, 1, True, [])
    assert [path.name for path in Path().iterdir()] == ["folder.pb"]
