"""Starts the probe in each Python that a command launches.

This folder is put on PYTHONPATH, so it holds nothing else. The file may run in any version of Python, and in
one where samebits is not installed.
"""

import importlib
import json
import os
import sys


class _Refusal:
    """Stops a Python that cannot run the probe, but only once it turns out to be the one that matters."""

    def __init__(self, plan: str, reason: str) -> None:
        self.plan = json.loads(plan)
        self.reason = reason
        scratch = self.plan["scratch"]
        if scratch and os.path.isdir(scratch):
            with open(os.path.join(scratch, str(os.getpid()) + ".without-probe"), "w") as marker:
                marker.write(ascii(sys.executable)[1:-1])

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self.plan["frameworks"]:
            return
        scratch = self.plan["scratch"]
        if scratch and os.path.isdir(scratch):
            with open(os.path.join(scratch, "refused"), "w") as note:
                json.dump({"python": sys.executable, "reason": self.reason}, note)
        else:
            sys.stderr.write("samebits cannot run in " + sys.executable + ": " + self.reason + "\n")
        os._exit(2)


def _start_probe(plan: str) -> None:
    try:
        from samebits.probe.startup import start

        start(plan)
    except Exception as error:  # Python would print it and carry on unobserved.
        sys.meta_path.insert(0, _Refusal(plan, str(error) or repr(error)))


def _run_shadowed() -> None:
    """Python loads a single sitecustomize, and this one hides the system's or the user's."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


try:
    _run_shadowed()
finally:
    if "SAMEBITS_PLAN" in os.environ:
        _start_probe(os.environ["SAMEBITS_PLAN"])
