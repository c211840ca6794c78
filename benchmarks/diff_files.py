"""How long `samebits diff` takes on two large checkpoints, over the time of reading them.

Both files are in the page cache, which is the hard case: from a disk, reading is slower and the ratio lower.
"Reading" is `Path.read_bytes()` on each, and "streaming" is reading them through one small buffer, as `cat`
does. The diff is the whole command, with the start of Python. Each time is the best of its rounds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

SAVERS = {"pt": torch.save, "safetensors": save_file}


def read(paths):
    for path in paths:
        path.read_bytes()


def stream(paths):
    buffer = bytearray(1 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def diff(paths, options, exit_code):
    done = subprocess.run([sys.executable, "-m", "samebits", "diff", *options, *paths], capture_output=True)
    if done.returncode != exit_code:
        sys.exit(f"exit code {done.returncode}, not {exit_code}: {(done.stdout + done.stderr).decode()}")


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def write(folder, options):
    """A checkpoint, a copy of it, and one that differs by 2% in every element."""
    dtype, save = getattr(torch, options.dtype), SAVERS[options.format]
    rows = options.megabytes * 10**6 // (options.tensors * 1024 * dtype.itemsize)
    torch.manual_seed(0)
    weights = {
        f"layers.{index}.weight": torch.randn(rows, 1024).to(dtype) for index in range(options.tensors)
    }
    paths = [folder / f"{name}.{options.format}" for name in ("a", "equal", "other")]
    save(weights, paths[0])
    save(weights, paths[1])
    save({name: tensor.mul_(1.02) for name, tensor in weights.items()}, paths[2])
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of each checkpoint")
    parser.add_argument("--tensors", type=int, default=100)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16", "float64"], default="float32")
    parser.add_argument("--format", choices=SAVERS, default="pt")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        a, equal, other = write(Path(folder), options)
        cases = {
            "equal": ([a, equal], [], 0),
            "all differ": ([a, other], [], 1),
            "all differ, --rtol": ([a, other], ["--rtol", "0.05", "--atol", "1e-6"], 0),
        }
        print(f"{'':20}{'diff':>8}{'reading':>10}{'ratio':>7}{'streaming':>11}{'ratio':>7}")
        for name, (paths, *expected) in cases.items():
            rounds = [
                (seconds(diff, paths, *expected), seconds(read, paths), seconds(stream, paths))
                for _ in range(options.rounds)
            ]
            took, reading, streaming = map(min, zip(*rounds, strict=True))
            print(
                f"{name:20}{took:7.2f}s{reading:9.2f}s{took / reading:7.2f}"
                f"{streaming:10.2f}s{took / streaming:7.2f}"
            )


if __name__ == "__main__":
    main()
