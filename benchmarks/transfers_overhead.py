"""What the simulated audit costs: a step of each of `workloads.py` under it, over a plain step on the CPU.

The two take turns, and each is judged by its best round.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from overhead import SAMEBITS

AUDIT = [*SAMEBITS, "transfers", "--simulate", "--steps", "100000", "--time", "0"]


def train(name, device):
    import torch
    import workloads

    model, inputs, targets, steps = getattr(workloads, name)()
    optimizer = torch.optim.AdamW(model.to(device).parameters())
    seconds = []
    for _ in range(steps):
        began = time.perf_counter()
        torch.nn.functional.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - began)
    Path("step_ms").write_text(str(1000 * statistics.median(seconds)))


def step_ms(name, device, prefix=()):
    with tempfile.TemporaryDirectory() as folder:
        command = [*prefix, sys.executable, Path(__file__).resolve(), "--train-on", device, name]
        subprocess.run(command, cwd=folder, capture_output=True)
        return float(next(Path(folder).rglob("step_ms")).read_text())  # The audit sets it aside.


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mlp", "cnn", "gpt"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--train-on", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.names:
        if arguments.train_on:
            train(name, arguments.train_on)
            continue
        rounds = [(step_ms(name, "cpu"), step_ms(name, "cuda", AUDIT)) for _ in range(arguments.rounds)]
        plain, audited = map(min, zip(*rounds, strict=True))
        print(f"{name:5}{plain:7.1f} ms plain, {audited:7.1f} ms audited, {audited / plain:.2f}x", flush=True)
