"""Makes sure that each set-up repeats by itself. Otherwise any setting would seem to change the result."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samebits.diagnosis.artifacts.policy import get_setting_words
from samebits.diagnosis.experiments import Limits
from samebits.diagnosis.observations import why_unusable
from samebits.diagnosis.sides.bench import Bench
from samebits.diagnosis.sides.setup import Setup
from samebits.launch.command import environment_for
from samebits.launch.lab import Lab
from samebits.probe.plan import Plan
from samebits.report.result import Result, inconclusive
from samebits.settings import STEADY_KERNELS

_ECHOED_WORD = re.compile(r"[A-Za-z][\w./-]+")


class Settled(NamedTuple):
    bench: Bench
    setups: list[Setup]
    notes: list[str]


def settle(lab: Lab, limits: Limits, setups: Mapping[str, Setup]) -> Settled | Result:
    """A result if nothing can be told. The set-ups are by the names that a report gives them."""
    for setup in setups.values():  # A missing interpreter or device shows before anything has run.
        environment_for(Plan(root="", settings=setup.settings))
    if len(setups) == 2:
        values = _list_differing_values(lab.command, *setups.values())
        lab.collector.echoed_words = frozenset(filter(_ECHOED_WORD.fullmatch, values))
    found = _launch_twice(lab, limits, setups, "")
    if not isinstance(found, str):
        return found
    steady = {name: setup.setting(STEADY_KERNELS | setup.settings) for name, setup in setups.items()}
    retried = _launch_twice(lab, limits, steady, " with deterministic kernels")
    if isinstance(retried, Settled):
        retried.notes.append(
            f"{found} does not repeat by itself, so all launches used deterministic kernels."
        )
        return retried
    return inconclusive(
        f"{found} does not repeat by itself, even with its seeds held and deterministic kernels. "
        "Find out why with samebits check."
    )


def _launch_twice(lab: Lab, limits: Limits, setups: Mapping[str, Setup], how: str) -> Settled | Result | str:
    """Or the name of the set-up that does not repeat."""
    name, first = next(iter(setups.items()))
    bench, trials = Bench(lab, limits, first, _purpose(name, how)), []
    for name, setup in setups.items():
        trials.append(bench.run(setup, _purpose(name, how)))
        if unusable := why_unusable(trials[-1], lab.timeout, name):
            return unusable
    settled = Settled(bench, list(setups.values()), [])
    if len(trials) == 2:
        bench.policy.setting_words = _get_setting_words(lab.command, *settled.setups)
        bench.settle_undecided(*settled.setups)
        if not bench.pair_trials(trials[0], trials[1], bool(settled.setups[1].command)).first:
            return settled
    for from_original_files in (False, True) if lab.has_leftovers else (True,):
        bench.from_original_files = from_original_files
        for name, setup in setups.items():
            if not bench.repeats(setup, _purpose(name, f" again{how}")):
                break
        else:
            return settled
    return name


def _list_differing_values(command: Sequence[str], a: Setup, b: Setup) -> set[str]:
    """Returns the values of the settings, and the words of the commands, that only one side has."""
    words_a, words_b = ({part for word in x.command or command for part in word.split("=")} for x in (a, b))
    return {value for _, value in a.pairs ^ b.pairs} | (words_a ^ words_b)


def _get_setting_words(command: Sequence[str], a: Setup, b: Setup) -> frozenset[str]:
    values = _list_differing_values(command, a, b)
    options = [word for word in (*command, *(b.command or ())) if word.startswith("-")] if b.command else []
    return get_setting_words([*(key for key, _ in a.pairs ^ b.pairs), *options], values)


def _purpose(name: str, how: str) -> str:
    return name[0].lower() + name[1:] + how
