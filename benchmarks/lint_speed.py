"""How many lines a second `samebits lint` reads in installed packages.

The time is that of the whole command, with the start of Python, and the best of its rounds.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import time
from collections import Counter


def lint(folders):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "samebits", "lint", "--json", "-", *folders], capture_output=True, text=True
    )
    if done.returncode > 1:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["transformers", "lightning"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folders = [importlib.util.find_spec(name).submodule_search_locations[0] for name in options.packages]
    seconds, output = min(lint(folders) for _ in range(options.rounds))
    report = json.loads(output)
    print(f"{report['lines']:,} lines in {report['files']:,} files, {seconds:.1f} s")
    print(f"{report['lines'] / seconds:,.0f} lines a second")
    for rule, number in Counter(finding["rule"] for finding in report["findings"]).most_common():
        print(f"{number:5}  {rule}")


if __name__ == "__main__":
    main()
