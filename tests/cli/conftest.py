import pytest
from support import samples

from xla_protos import save
from xla_protos._cli import main


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(samples.hlo_proto(), "m.hlo.pb.gz")

    def command(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return command
