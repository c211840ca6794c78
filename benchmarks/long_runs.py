"""Memory, step time and disk over 100,000 steps of a small model, and over a few steps of a large one."""

import argparse
import tempfile
from pathlib import Path

from diff_recordings import measure as measure_diff
from overhead import VARIANTS, measure

SCRIPT = """
import statistics, sys, time, psutil, torch
from torch import nn
width, layers, batch, steps = map(int, sys.argv[1:])
torch.manual_seed(0)
net = nn.Sequential(*(module for _ in range(layers) for module in (nn.Linear(width, width), nn.GELU())))
optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4)
times, own = [0.0] * steps, psutil.Process()
for step in range(steps):
    began, x = time.perf_counter(), torch.randn(batch, width)
    optimizer.zero_grad()
    (net(x) - x).square().mean().backward()
    optimizer.step()
    times[step] = time.perf_counter() - began
    if step % 100 == 0:
        with torch.no_grad():
            net(x)
    if step in (steps // 3, steps - 1):
        print("early" if step < steps - 1 else "late", own.memory_info().rss >> 20)
print("step_ms", statistics.median(times[steps // 3 :]) * 1000)
"""
JOBS = {"100,000 steps": (256, 4, 64, 100_000), "100M parameters": (2048, 24, 128, 15)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["run", "record"])
    variants = parser.parse_args().variants
    for name, sizes in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "train.py")
            script.write_text(SCRIPT)
            for variant in ("plain", *variants):
                found = measure([*VARIANTS[variant], script, *map(str, sizes)], folder)
                print(
                    f"{name}, {variant:7}{float(found['step_ms']):9.2f} ms a step;",
                    f"{found['early']} MB after a third, {found['late']} MB at the end,",
                    f"{found['peak_mb']:.0f} MB at most",
                    flush=True,
                )
            if (recording := Path(folder, "recording")).exists():
                size = sum(path.stat().st_size for path in recording.iterdir()) / 2**20
                print(
                    f"{name}: {size:.1f} MB on disk, diff",
                    "{:.2f} s {:.0f} MB".format(*measure_diff(recording, recording)),
                )
