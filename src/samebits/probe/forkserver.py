"""Keeps a fork server's children from following a plan that `samebits.seed` has since replaced.

They inherit from the server, which starts once. From Python 3.14 on, that is how Linux starts workers.
"""

import multiprocessing.context
import os
import sys
from functools import cache
from typing import Any

from samebits.probe.plan import PLAN_VARIABLE


@cache
def spawn_under_other_plans() -> None:
    """To be called before the plan first changes."""
    if sys.platform == "win32":
        return
    may_be_running = "multiprocessing.forkserver" in sys.modules
    served = [os.environ.get(PLAN_VARIABLE)] if may_be_running else []
    kinds: Any = multiprocessing.context
    original = kinds.ForkServerProcess._Popen

    def start(process: Any) -> Any:
        if not served:
            served.append(os.environ.get(PLAN_VARIABLE))
        return (original if os.environ.get(PLAN_VARIABLE) in served else kinds.SpawnProcess._Popen)(process)

    kinds.ForkServerProcess._Popen = staticmethod(start)
