"""Makes the tests' files from PyTorch/XLA again. It needs `pip install torch torch_xla`.

Run it twice: as it is, and with XLA_HLO_DEBUG=1 for the dump that has source lines.
The committed files are from PyTorch/XLA 2.9.0.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from keeping import keep

os.environ.update(
    PJRT_DEVICE="CPU",
    TPU_SKIP_MDS_QUERY="1",
    XLA_FLAGS="--xla_dump_to=dump --xla_dump_hlo_as_proto",
    XLA_SAVE_TENSORS_FILE="graphs.hlo",
    XLA_SAVE_TENSORS_FMT="hlo",
)
import torch
import torch_xla
import torch_xla.debug.profiler as xp


def main():
    torch_xla.runtime.initialize_cache("cache")
    device = torch_xla.device()
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.1, momentum=0.9)

    def step(batch):
        x, y = torch.ones(batch, 8).to(device), torch.zeros(batch, dtype=torch.long).to(device)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        torch_xla.sync(wait=True)

    step(32)
    if os.environ.get("XLA_HLO_DEBUG"):
        [compiled] = Path("dump").glob("*after_optimizations.hlo.pb")
        keep(compiled, "costs/data/torch_debug.after.hlo.pb")
        return
    [entry] = Path("cache").iterdir()
    keep(entry, "cli/data/torch_cache_entry.xz")

    for batch in 32, 32, 20:
        step(batch)
    optimizer.param_groups[0]["lr"] = 1.0
    step(32)
    keep("graphs.hlo.0", "cli/data/torch_graphs.hlo.0.xz")
    _, slow, _, fast = sorted(Path("dump").glob("*before_optimizations.hlo.pb"))
    keep(slow, "cli/data/torch_lr0.1.hlo.pb.xz")
    keep(fast, "cli/data/torch_lr1.0.hlo.pb.xz")

    xp.start_trace("trace")
    for _ in range(3):
        step(32)
    xp.stop_trace()
    keep(next(Path("trace").rglob("*.xplane.pb")), "cli/data/torch_trace.xplane.pb.xz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
