"""On a GPU: step time and utilisation for three ways to get a loss's mask there."""

import re
import statistics
import subprocess
import time

import torch

SHAPE, SECONDS = (256, 4096), 3
BUILT_ONCE = torch.ones(SHAPE, device="cuda")
WAYS = {
    ".to(device)": lambda: torch.ones(SHAPE).to("cuda"),
    "device=": lambda: torch.ones(SHAPE, device="cuda"),
    "built once": lambda: BUILT_ONCE,
}


def measure(mask):
    model, x = torch.nn.Linear(SHAPE[1], SHAPE[1]).cuda(), torch.randn(SHAPE, device="cuda")
    card = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    query = ["nvidia-smi", card, "--query-gpu=utilization.gpu", "--format=csv,noheader", "--loop-ms=200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < SECONDS:
            y = model(x)
            sum((y * mask()).square().mean() for _ in range(8)).backward()
            steps += 1
        torch.cuda.synchronize()
        seconds = time.perf_counter() - began
        watcher.terminate()
        loads = [int(load) for load in re.findall(r"(\d+) %", watcher.stdout.read())]
    return seconds / steps, f"{statistics.median(loads):.0f}%" if loads else "unknown"


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    measure(WAYS["built once"])  # To warm up.
    for name, mask in WAYS.items():
        step, load = measure(mask)
        print(f"{name:12} {1000 * step:6.2f} ms a step, GPU {load} busy")
