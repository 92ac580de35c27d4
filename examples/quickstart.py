"""Reads a config that XLA dumped, changes its two enums, and writes it back as a new file.

Usage: python examples/quickstart.py [IN [OUT]]
"""

import sys
import tempfile
from pathlib import Path

import xla_protos
from xla_protos import xla

source = sys.argv[1] if sys.argv[1:] else Path(__file__).parent / "data" / "layer.config.pbtxt"
target = sys.argv[2] if sys.argv[2:] else Path(tempfile.mkdtemp(), "edited.config.pbtxt")

original = xla_protos.load(source, xla.HloModuleConfigProto)
config = original.clone()
config.set_fusion_config_collection(xla.HloModuleConfigProto.FusionConfigCollection.PER_EDGE)
config.set_matrix_unit_operand_precision(xla.PrecisionConfig.Precision.HIGHEST)
xla_protos.save(config, target)

print(f"Wrote {target}, which differs in:")
for difference in xla_protos.diff(original, xla_protos.load(target, xla.HloModuleConfigProto)):
    print(f"  {difference}")
