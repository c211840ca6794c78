"""How long `samebits diff` takes on long recordings, and how that grows with their length."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from samebits.recording.events import Ops
from samebits.recording.reader import stream

SAMEBITS = [sys.executable, "-m", "samebits"]
OPS_IN_A_STEP = 65
SCRIPT = """
import sys, torch
from torch import nn
steps, differs_from = map(int, sys.argv[1:])
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(net.parameters())
for step in range(steps):
    torch.backends.mkldnn.enabled = step < differs_from
    optimizer.zero_grad()
    net(torch.randn(8, 16)).sin().mean().backward()
    optimizer.step()
"""


def record(folder, steps, differs_from):
    recording = folder / f"{steps}-{differs_from}"
    command = [sys.executable, "-c", SCRIPT, str(steps), str(differs_from)]
    subprocess.run(
        [*SAMEBITS, "record", "-o", recording, "--ops", "all", *command], check=True, capture_output=True
    )
    return recording


def measure(a, b):
    """Seconds, and the peak memory in MB."""
    began = time.perf_counter()
    with subprocess.Popen([*SAMEBITS, "diff", a, b], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != (a != b):
        sys.exit(f"diff gave the wrong verdict on {a} and {b}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for wanted in arguments.ops:
        with tempfile.TemporaryDirectory() as name:
            folder, steps = Path(name), wanted // OPS_IN_A_STEP + 1
            base = record(folder, steps, steps)
            ops = sum(event.count for event in stream(base) if isinstance(event, Ops))
            others = {
                "equal": base,
                "differ at once": record(folder, steps, 0),
                "differ late": record(folder, steps, steps - 9),
            }
            for case, other in others.items():
                seconds, peak = min(measure(base, other) for _ in range(arguments.rounds))
                print(f"{ops:>10,} ops, {case:15}{seconds:6.2f} s {peak:5.0f} MB", flush=True)
