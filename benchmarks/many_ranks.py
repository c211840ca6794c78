"""How the time of `samebits diff` grows with the ranks. Two real ranks are recorded, and one is copied."""

import subprocess
import sys
import tempfile
from pathlib import Path

from diff_recordings import SAMEBITS, measure
from msgspec.structs import replace

from samebits.recording.events import Event, Joined, Started
from samebits.recording.frames import LogReader
from samebits.recording.manifest import FILE_NAME, load_manifest
from samebits.recording.writer import EventWriter, event_file

SCRIPT = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
optimizer = torch.optim.Adam(net.parameters())
for step in range(1000):
    optimizer.zero_grad()
    fault = (sys.argv[1], dist.get_rank(), step) == ("b", 0, 900)
    net(torch.randn(8, 32) + fault).sin().mean().backward()
    optimizer.step()
dist.destroy_process_group()
"""
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]


def widened(recording, ranks):
    wide = recording.with_name(f"{recording.name}-{ranks}")
    wide.mkdir()
    replace(load_manifest(recording), event_files={}).save(wide / FILE_NAME)
    real = [list(LogReader(event_file(recording, f"main/rank{r}"), Event).read_new())[1:] for r in (0, 1)]
    for rank in range(ranks):
        events = (
            replace(e, rank=rank, world_size=ranks) if isinstance(e, Joined) else e for e in real[rank > 0]
        )
        EventWriter(wide, Started(f"main/rank{rank}", sys.executable)).write(*events)
    return wide


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        for side in "ab":
            command = [*SAMEBITS, "record", "-o", side, *TORCHRUN, "train.py", side]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for ranks in (8, 64, 512):
            seconds, peak = measure(*(widened(Path(folder, side), ranks) for side in "ab"))
            print(f"{ranks:4} ranks of 1,000 steps {seconds:6.2f} s {peak:5.0f} MB", flush=True)
