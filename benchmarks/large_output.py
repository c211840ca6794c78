"""Times `samebits check` on a script with large output, beside two plain runs of that script."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = {
    "printed log": """
import sys, time
for step in range(int(sys.argv[1]) // 70):
    print(f"{time.strftime('%F %T')} step {step} loss {1 / (step + 1):.8f} rate {time.time() % 1:.4f} img/s")
""",
    "CSV file": """
import sys
with open("predictions.csv", "w") as file:
    file.write("id,score,label\\n")
    file.writelines(f"{row},{1 / (row + 1):.12f},class{row % 7}\\n" for row in range(int(sys.argv[1]) // 30))
""",
}


def time_command(command, directory):
    start = time.perf_counter()
    with Path(directory).with_name("output").open("wb") as output:
        subprocess.run(command, cwd=directory, stdout=output, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    command = [sys.executable, "main.py", str(parser.parse_args().megabytes * 10**6)]
    print("| Output | Two plain runs | `check` | Ratio | Peak memory so far |\n|---|---|---|---|---|")
    for name, source in SCRIPTS.items():
        with tempfile.TemporaryDirectory() as parent:
            (directory := Path(parent, "project")).mkdir()
            (directory / "main.py").write_text(source)
            check_seconds = time_command([sys.executable, "-m", "samebits", "check", *command], directory)
            plain_seconds = 2 * time_command(command, directory)
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
        ratio = check_seconds / plain_seconds
        print(f"| {name} | {plain_seconds:.0f} s | {check_seconds:.0f} s | {ratio:.1f}x | {megabytes} MB |")


if __name__ == "__main__":
    main()
