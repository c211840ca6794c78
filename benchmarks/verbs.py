"""The whole time of each verb and library call, beside that of the job that it is given."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = """
import sys, samebits, torch
from torch import nn

def build(width, layers):
    blocks = ((nn.Linear(width, width), nn.LayerNorm(width), nn.SiLU()) for _ in range(layers))
    return nn.Sequential(*(module for block in blocks for module in block))

def train(width, layers, batch, steps):
    net = build(width, layers)
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4)
    for _ in range(steps):
        x = torch.randn(batch, width)
        optimizer.zero_grad()
        (loss := (net(x) - x.abs()).square().mean()).backward()
        optimizer.step()
    samebits.mark("loss", loss.item())
    return net.eval()(x)

if __name__ == "__main__":
    if "unseeded" not in sys.argv:
        torch.manual_seed(0)
    train(*map(int, sys.argv[1:5]))
"""
CALLS = """
import sys, time, torch, job, samebits

sizes = [*map(int, sys.argv[1:5])]
net, x = job.build(*sizes[:2]).eval(), torch.randn(sizes[2], sizes[0])
job.train(1, 1, 1, 1)
for name, call in {
    "the function": lambda: job.train(*sizes),
    "assert_repeats": lambda: samebits.assert_repeats(job.train, *sizes),
    "the model": lambda: net(x),
    "compare": lambda: samebits.compare(net, x, a={"threads": 1}, b={"threads": 2}),
    "seed": lambda: samebits.seed(0),
    "mark": lambda: samebits.mark("weights", net),
}.items():
    began = time.perf_counter()
    call()
    print(f"  {name:28}{time.perf_counter() - began:7.3f} s", file=sys.stderr)
"""
SIZES = {"small": (64, 2, 32, 50), "long": (64, 2, 32, 20_000), "large": (1536, 16, 256, 12)}
VERBS = (
    "run JOB",
    "record -o a JOB",
    "record -o b --set threads=1 JOB",
    "diff a b",
    "check JOB",
    "check JOB unseeded",
    "compare --a threads=1 --b threads=2 JOB",
    "sweep JOB",
    "drift JOB",
    "spread --metric loss --seeds 3 JOB",
    "transfers --simulate JOB",
    "env",
    "lint job.py",
)


def seconds(words, folder):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        sys.exit(f"failed: {words}\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began


def time_verb(verb, job, folder, plain):
    name, *words = verb.replace("JOB", " ".join([sys.executable, *job])).split()
    report = Path(folder, "report.json")
    report.write_text("{}")
    options = [] if name in ("run", "record") else ["--json", str(report)]
    took = seconds(["-m", "samebits", name, *options, *words], folder)
    launches = json.loads(report.read_text()).get("launches") or int("JOB" in verb)
    each = f"{launches:3} launches, each {took / launches / plain:.2f}x" if launches else ""
    print(f"  {verb:42}{took:7.2f} s {each}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    parser.add_argument("--only", nargs="+", help="verbs, or library")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "job.py").write_text(JOB)
            job = ["job.py", *map(str, SIZES[size])]
            plain = min(seconds(job, folder) for _ in range(2))
            print(f"{size}: the job takes {plain:.2f} s", flush=True)
            for verb in VERBS:
                if not arguments.only or verb.split()[0] in arguments.only:
                    time_verb(verb, job, folder, plain)
            if not arguments.only or "library" in arguments.only:
                subprocess.run([sys.executable, "-c", CALLS, *job[1:]], cwd=folder, check=True)
