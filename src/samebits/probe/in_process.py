"""`samebits.seed`: starts or redirects the probe in a process that is already running."""

import ast
import operator
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil

from samebits import syntax
from samebits.errors import SamebitsError, TooLateWarning
from samebits.probe import forkserver, startup
from samebits.probe.plan import Plan
from samebits.probe.runtime import Probe
from samebits.probe.supply import Seeding, rekey
from samebits.recording.events import Site
from samebits.settings import allowing, variables_for, with_mode


def seed_process(n: int, mode: str | None, allowed: Iterable[str]) -> ExitStack:
    try:
        n = operator.index(n)
    except TypeError:
        raise SamebitsError(f"the seed must be an integer, not {n!r}") from None
    current = startup.running.settings if startup.running else {}
    if mode is None and current.get("portable") == "on":  # Reseeding must not end it in silence.
        mode, allowed = "portable", [*allowed, *current.get("allow", "").split(",")]
    settings = with_mode(mode or "repeatable", allowing({}, allowed), os.environ)
    first_call = startup.running is None  # Under samebits' own commands nothing comes too late.
    probe = running_probe()
    if mode == "none":
        return ExitStack()
    if probe.plan.recording:  # The command line outranks the script, as it does with any other seeding call.
        settings |= probe.plan.settings
        n = rekey(n, probe.plan.seed or 0)
    else:
        probe.roles.restart_counting()
    if first_call:
        for message in _too_late(probe):
            warnings.warn(message, TooLateWarning, stacklevel=3)
    for_children = msgspec.structs.replace(probe.plan, seed=n, settings=settings)
    variables = variables_for(settings, os.environ) | for_children.variables(os.environ)
    return seeded(probe, Seeding(n, probe.roles.role), settings, variables)


def running_probe() -> Probe:
    return startup.running or startup.install(Plan(root=os.getcwd()))


def seeded(
    probe: Probe, seeding: Seeding, settings: Mapping[str, str], variables: Mapping[str, str | None]
) -> ExitStack:
    """Takes effect at once. Closing the result puts generators, flags and variables back."""
    forkserver.spawn_under_other_plans()
    undo, known = ExitStack(), len(probe.generators)

    @undo.callback
    def release_newcomers() -> None:
        for generator in probe.generators[known:]:
            generator.start_afresh()

    for generator in probe.generators:
        undo.callback(generator.snapshot())
    undo.callback(_switch, probe, probe.seeding, probe.settings)
    for name, value in variables.items():
        undo.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)

    _switch(probe, seeding, settings)
    for generator in probe.generators:
        generator.supply_seed()
    return undo


def _switch(probe: Probe, seeding: Seeding | None, settings: Mapping[str, str]) -> None:
    probe.seeding, probe.settings = seeding, dict(settings)
    for adapter in probe.adapters:
        adapter.apply(settings)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _too_late(probe: Probe) -> Iterator[str]:
    if not started_with_hash_seed() and (site := next(_hash_dependent(probe), None)):
        yield (
            f"{site} depends on the order of a set or on hash(), which for strings changes with Python's "
            "hash seed. It is too late to fix that from inside the process: sort there, or start the script "
            "with `samebits run`."
        )
    for adapter in probe.adapters:
        yield from adapter.too_late()


def _hash_dependent(probe: Probe) -> Iterator[Site]:
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and path.endswith(".py") and (name := probe.sites.user_file(path)):
            try:
                tree = ast.parse(Path(path).read_bytes())
            except (OSError, SyntaxError):  # Edited since it was imported.
                continue
            yield from (Site(name, line) for line in syntax.hash_dependent_lines(tree))


def started_with_hash_seed() -> bool:
    """A value that the script put into `os.environ` itself came too late, and does not count."""
    return psutil.Process().environ().get("PYTHONHASHSEED", "").isdigit()
