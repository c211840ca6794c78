"""Records the user's line that starts each thread and process, whose own stack may hold no user frame."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from samebits.probe.patches import patch
from samebits.probe.roles import Roles
from samebits.probe.sites import Sites
from samebits.recording.events import Site

_ATTRIBUTE = "_samebits_start_location"
_VARIABLE = "SAMEBITS_START_SITE"


def install(sites: Sites, roles: Roles) -> None:
    file, _, line = os.environ.get(_VARIABLE, "").rpartition(":")
    inherited_site = Site(file, int(line)) if file else None

    def get_child_variables() -> dict[str, str]:
        """Returns the variable for a child that `subprocess` starts, which has no process object."""
        site = sites.get_user_site()
        return {_VARIABLE: str(site)} if site else {}

    def start_worker(original: Callable[..., None], worker: Any) -> None:
        site = sites.get_user_site()
        # A process object is pickled for a child that may be unable to import samebits.
        vars(worker)[_ATTRIBUTE] = site and (site.file, site.line)
        original(worker)

    def get_start_site() -> Site | None:
        for worker in (threading.current_thread(), multiprocessing.current_process()):
            if location := vars(worker).get(_ATTRIBUTE):
                return Site(*location)
        return inherited_site

    patch(threading.Thread, "start")(start_worker)
    patch(BaseProcess, "start")(start_worker)
    sites.get_start_site = get_start_site
    roles.get_child_variables = get_child_variables
