"""What an editor offers for the wrappers, asked of jedi, on which IPython and many editors rely."""

import pytest
from support import CHECKOUT

from xla_protos import xla

jedi = pytest.importorskip("jedi")
pytestmark = pytest.mark.slow

SETUP = """\
import xla_protos
from xla_protos import xla
Config = xla.HloModuleConfigProto
config = Config()
"""


@pytest.fixture(scope="module")
def typing(tmp_path_factory):
    """Gives a function that types some code, and leaves the cursor at its end."""
    project = jedi.Project(tmp_path_factory.mktemp("project"), added_sys_path=[str(CHECKOUT)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jedi.settings, "cache_directory", str(tmp_path_factory.mktemp("cache")))
        environment = jedi.InterpreterEnvironment()
        yield lambda code: jedi.Script(SETUP + code, project=project, environment=environment)


@pytest.mark.parametrize(
    ("code", "offered"),
    [
        ("config.", "mutable_debug_options"),
        ("config.clone().", "seed"),
        ("Config.default().", "seed"),
        ("Config.wrap(config.proto).", "seed"),
        ("Config.decode(b'').", "seed"),
        ("Config.decode_length_delimited(b'').clone().", "seed"),
        ("Config.from_text('').", "seed"),
        ("Config.from_json('{}').", "seed"),
        ("xla_protos.load('config.pbtxt', Config).", "seed"),
        ("config.debug_options.", "xla_dump_to"),
        ("config.mutable_debug_options().", "xla_dump_to"),
        ("config.proto.", "seed"),
        ("config.proto.debug_options.", "xla_dump_to"),
        ("config.proto.entry_computation_layout.result.layout.", "minor_to_major"),
        ("config.fusion_config[0].", "vals"),
        ("config.dot_config['dot'].", "vals"),
        ("for pair in config.shardable_value_update_pairs: pair.", "output_shape_index"),
        ("xla.Payload.PayloadSource.", "Case"),
        ("Config(se", "seed="),
    ],
)
def test_the_editor_completes_fields(typing, code, offered):
    assert offered in [completion.name for completion in typing(code).complete()]


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (xla.HloModuleConfigProto, "seed"),
        (xla.HloModuleConfigProto, "fusion_config_collection"),
        (xla.HloModuleConfigProto, "debug_options"),
        (xla.HloModuleConfigProto, "fusion_config"),
        (xla.HloModuleConfigProto, "dot_config"),
        (xla.HloModuleConfigProto, "mutable_debug_options"),
        (xla.HloModuleConfigProto, "decode"),
        (xla.HloModuleConfigProto, "clone_from"),
        (xla.HloModuleConfigProto, "has_field"),
        (xla.HloModuleConfigProto, "clear_field"),
        (xla.HloModuleConfigProto, "wrap"),
        (xla.HloInstructionProto, "opcode"),
        (xla.Payload, "payload_source"),
        (xla.OpMetadata, "profile_type"),
    ],
)
def test_the_editor_shows_the_description_that_help_does(typing, cls, name):
    shown = typing(f"xla.{cls.__name__}().{name}").help()[0].docstring(raw=True)
    assert shown
    assert " ".join(shown.split()) in " ".join(getattr(cls, name).__doc__.split())
