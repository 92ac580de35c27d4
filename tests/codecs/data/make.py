"""Makes the files in this folder, with each release's own jaxlib and descriptors.

Run it from the checkout on x86-64 Linux, with Python 3.12, numpy 1.26 and ml_dtypes:

    PYTHONPATH=.:tests python tests/codecs/data/make.py FOLDER_FOR_WHEELS

The `saved_by_VERSION` files are not made here. Each is the debug options of `0.4.35.options.pb`,
as that version of xla_protos saved or pickled them. In 0.2.0, the command WHILE was appended first.
"""

import json
import os
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from google.protobuf import json_format, text_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from support import python
from support.old_messages import CASES

from codegen.sync.recover import descriptors_of, download
from xla_protos.pb2 import POOL

HERE, WHEELS = Path(__file__).parent, Path(sys.argv[1])
OPTIONS = "data = xc.CompileOptions().SerializeAsString()"
ORIGINS = '''data = xc._xla.hlo_module_from_text("""HloModule m
ENTRY e {
  a = f32[2] parameter(0)
  b = f32[2] parameter(1), origin={{"bias" {1}}}
  ROOT t = (f32[2], f32[2]) tuple(a, b), origin={({"total"}, {"weights"})}
}""").as_serialized_hlo_module_proto()'''
EXECUTABLE = '''client = xc.make_cpu_client()
executable = client.compile("""func.func @main(%a: tensor<3xf32>) -> tensor<3xf32> {
  %b = stablehlo.negate %a : tensor<3xf32>
  return %b : tensor<3xf32>
}""", xc.CompileOptions())
data = client.serialize_executable(executable)'''
COMMANDS = "--xla_gpu_enable_command_buffer="
# The file's name, which starts with the release; the code that sets `data`; and XLA's flags.
CALLS = [
    ("0.4.23.options", OPTIONS, f"{COMMANDS}NCCL,WHILE"),
    ("0.4.35.options", OPTIONS, f"{COMMANDS}CONDITIONALS,CUSTOM_CALL,CUBLASLT,DYNAMIC_SLICE"),
    ("0.4.36.options", OPTIONS, f"{COMMANDS}CONDITIONAL,WHILE,CUSTOM_CALL"),
    ("0.9.0.1.options", OPTIONS, ""),
    ("0.10.2.options", OPTIONS, "--xla_gpu_command_buffer_update_mode=CAPTURE_CMD_NEVER_UPDATE"),
    *((f"{release}.origins", ORIGINS, "") for release in ("0.4.35", "0.6.2", "0.7.1")),
    *((f"{release}.executable", EXECUTABLE, "") for release in ("0.4.24", "0.6.0")),
]


def call(name, code, flags):
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(download("jaxlib", name.rpartition(".")[0], WHEELS)).extractall(folder)
        save = f"open({str(HERE / name)!r} + '.pb', 'wb').write(data)"
        environment = os.environ | {"PYTHONPATH": folder, "XLA_FLAGS": flags}
        python("-c", f"from jaxlib import xla_client as xc\n{code}\n{save}", env=environment)


@cache
def pool_of(release):
    files, pool, added = descriptors_of(release, WHEELS), DescriptorPool(), set()

    def add(path):
        if path not in added:
            added.add(path)
            for dependency in files[path].dependency if path in files else []:
                add(dependency)
            own = files[path].SerializeToString() if path in files else None
            pool.AddSerializedFile(own or POOL.FindFileByName(path).serialized_pb)

    for path in files:
        add(path)
    return pool


def encoded(case):
    cls = GetMessageClass(pool_of(case.release).FindMessageTypeByName(case.type))
    message = text_format.Parse(case.old, cls())
    return message.SerializeToString().hex(), json_format.MessageToDict(message)


for arguments in CALLS:
    call(*arguments)
lines = [f"{json.dumps(case.name)}: {json.dumps(encoded(case))}" for case in CASES]
(HERE / "old_messages.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
