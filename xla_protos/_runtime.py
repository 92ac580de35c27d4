"""Where pickles from 0.1.0 look for `Difference` and `UnknownField`."""

import sys

from xla_protos._codecs import unknown
from xla_protos._wrappers import differences

sys.modules[f"{__name__}.differences"] = differences
sys.modules[f"{__name__}.unknown"] = unknown
