"""What samebits costs: step time over plain step time, disk for each op, memory, and start-up.

The variants take turns, round after round, and each is judged by its best round: other load on the machine
only ever adds time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from samebits.recording.events import Ops
from samebits.recording.reader import stream

HERE = Path(__file__).resolve().parent
SAMEBITS = [sys.executable, "-m", "samebits"]
# Whether glibc hands freed tensors back to the system depends on what was allocated before, and doubles the
# time of a small step. That would flatter whichever variant happens to escape it.
os.environ |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
VARIANTS = {
    "plain": [sys.executable],
    "run": [*SAMEBITS, "run", sys.executable],
    "outcomes": [*SAMEBITS, "record", "-o", "recording", "--ops", "none", sys.executable],
    "record": [*SAMEBITS, "record", "-o", "recording", sys.executable],
    "every op": [*SAMEBITS, "record", "-o", "recording", "--ops", "all", sys.executable],
    "portable": [*SAMEBITS, "run", "--mode", "portable", sys.executable],
    "DebugMode": [sys.executable, str(HERE / "debug_mode.py")],
}


def measure(command, kept_in=None):
    """What the workload printed, with its peak memory and the size of its recording."""
    with nullcontext(kept_in) if kept_in else tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as process:
            found = dict(line.split() for line in process.stdout)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        recording = Path(folder, "recording")
        ops = sum(event.count for event in stream(recording) if isinstance(event, Ops))
        size = sum(path.stat().st_size for path in recording.glob("*.events"))
    return found | {"peak_mb": usage.ru_maxrss / 1024, "bytes_per_op": size / ops if ops else 0}


def step_times(script, names, others, rounds):
    print(
        f"{'':12}{'plain':>10}",
        *(f"{variant:>10}" for variant in others),
        f"{'bytes/op':>10}  same bits  peak MB",
    )
    for name in names:
        runs = {variant: [] for variant in ("plain", *others)}
        for _ in range(rounds):
            for variant, found in runs.items():
                found.append(measure([*VARIANTS[variant], script, name]))
        best = {variant: min(float(run["step_ms"]) for run in found) for variant, found in runs.items()}
        results = {
            run["result"]
            for variant in runs.keys() - {"run", "portable", "DebugMode"}
            for run in runs[variant]
        }
        bytes_per_op = runs.get("every op", runs["plain"])[0]["bytes_per_op"]
        print(
            f"{name:12}{best['plain']:7.2f} ms",
            *(f"{best[variant] / best['plain']:9.2f}x" for variant in others),
            f"{bytes_per_op:10.0f}  {'yes' if len(results) == 1 else 'NO':9} ",
            *(f"{runs[variant][-1]['peak_mb']:.0f}" for variant in ("plain", "portable") if variant in runs),
            flush=True,
        )


def memory(script):
    for steps in (300, 3000):
        peaks = (
            f"{v} {measure([*VARIANTS[v], script, 'mlp', str(steps)])['peak_mb']:.0f} MB"
            for v in ("plain", "every op")
        )
        print(f"peak memory, mlp, {steps} steps:", ", ".join(peaks), flush=True)


def seconds(command, **variables):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, check=True)
        return time.perf_counter() - began


def portable_start(script, name):
    with tempfile.TemporaryDirectory() as cache:
        caches = {"NUMBA_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        plain, portable = (
            [seconds([*VARIANTS[v], script, name, "2"], **caches) for _ in range(4)]
            for v in ("plain", "portable")
        )
    first, later = portable[0] - min(plain), min(portable) - min(plain)
    print(f"portable start, {name}: first +{first:.1f} s, later +{later:.1f} s")


def start_up():
    print(f"samebits --help: {min(seconds([*SAMEBITS, '--help']) for _ in range(10)):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mlp", "cnn", "gpt"])
    parser.add_argument(
        "--script", type=Path, default=HERE / "workloads.py", help="one that is called and prints like it"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--variants",
        nargs="+",
        choices=VARIANTS,
        default=["run", "outcomes", "every op", "DebugMode", "portable"],
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-scale", type=int, help="by default 1 on a CPU, and 16 on a GPU, to fill it")
    arguments = parser.parse_args()
    scale = arguments.batch_scale or (1 if arguments.device == "cpu" else 16)
    # The baseline of portable mode is float32 without TF32.
    os.environ |= {"DEVICE": arguments.device, "BATCH_SCALE": str(scale), "NVIDIA_TF32_OVERRIDE": "0"}
    script = str(arguments.script.resolve())
    step_times(script, arguments.names, arguments.variants, arguments.rounds)
    if "portable" in arguments.variants:
        portable_start(script, arguments.names[-1])
    if "mlp" in arguments.names and "every op" in arguments.variants:
        memory(script)
    start_up()
