"""Builds the probe that a plan asks for, and attaches it to frameworks as they are imported."""

import importlib
import os
import platform
import sys
from contextlib import nullcontext
from functools import partial
from types import ModuleType

import msgspec
from wrapt import register_post_import_hook

from samebits.frameworks import FRAMEWORKS, Adapter
from samebits.probe import start_sites, variables
from samebits.probe.outcomes import Outcomes
from samebits.probe.plan import Plan, decode_plan
from samebits.probe.runtime import Probe
from samebits.probe.sources import (
    entropy,
    listing,
    numba_random,
    numpy_random,
    opencv_random,
    python_random,
    tasks,
)
from samebits.recording.environment import printable
from samebits.recording.events import Facts, Loaded

running: Probe | None = None


def start(encoded_plan: str) -> None:
    """Called by `boot/sitecustomize.py`."""
    # multiprocessing's janitor starts within another child's `start`, and would take that child's name.
    if not any("resource_tracker import main" in word for word in sys.orig_argv):
        install(decode_plan(encoded_plan))


def install(plan: Plan) -> Probe:
    global running
    running = probe = Probe(plan)
    if plan.recording and not os.path.isdir(plan.recording):  # Another host of the same job.
        probe.writer = None
    probe.write()  # The absence of any event file tells the launcher that no Python was reached.
    if plan.outcomes:
        probe.outcomes = Outcomes(probe)
    if plan.evidence:
        from samebits.probe import reads

        reads.install(probe)
    if plan.journal:
        from samebits.probe import guard

        guard.install(probe, plan.journal)
    if plan.knobs:
        from samebits.probe import instrument

        if plan.knobs.hash_seed and os.environ.get("PYTHONHASHSEED") == plan.knobs.hash_seed:
            probe.roles.hide("PYTHONHASHSEED")  # Some scripts set it and restart only if it is unset.
        instrument.install(probe, plan.knobs)
    variables.install(probe)
    entropy.install(probe)
    listing.install(probe)
    python_random.install(probe)
    register_post_import_hook(partial(numpy_random.install, probe), "numpy.random")
    register_post_import_hook(partial(numba_random.install, probe), "numba")
    register_post_import_hook(partial(opencv_random.install, probe), "cv2")
    tasks.install(probe)
    start_sites.install(probe.sites, probe.roles)
    if plan.artifacts:
        from samebits.probe import artifacts

        artifacts.install(probe, plan.artifacts)
    for framework in FRAMEWORKS:
        register_post_import_hook(partial(_attach, probe), framework)
    return probe


def _attach(probe: Probe, framework: ModuleType) -> None:
    """A run that was promised seeds or settings must not go on without them. A mere recording may."""
    only_watches = probe.plan.evidence and not (probe.seeding or probe.settings)
    with probe.observing() if only_watches else nullcontext():
        _connect(probe, framework)


def _connect(probe: Probe, framework: ModuleType) -> None:
    adapter: Adapter = importlib.import_module(f"samebits.frameworks.{framework.__name__}").attach(probe)
    probe.adapters.append(adapter)
    adapter.apply(probe.settings)

    def facts() -> Facts:
        return msgspec.structs.replace(adapter.facts(), framework=framework.__name__)

    with probe.observing():
        if probe.writer:
            search_path = [printable(os.path.abspath(entry)) for entry in sys.path]
            probe.write(facts(), Loaded(framework.__name__, platform.python_version(), search_path))
    if probe.outcomes and probe.plan.evidence:
        probe.outcomes.at_end.append(lambda: probe.write(facts()))
