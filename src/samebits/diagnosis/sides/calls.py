"""`samebits.compare`: two sets of settings for one call in this process."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from samebits.diagnosis.causes import cause_at
from samebits.diagnosis.contrast import differing
from samebits.diagnosis.contrast.defects import write_script
from samebits.diagnosis.contrast.examination import Examination
from samebits.diagnosis.contrast.kinds import wording_of
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.search import smallest_sufficient
from samebits.diagnosis.sides.setup import CPU_AND_GPU, SAME_SIDES, Setup, implied_by
from samebits.errors import SamebitsError
from samebits.frameworks.torch import call as adapter
from samebits.recording.reader import Recording
from samebits.report.result import Result, inconclusive
from samebits.settings import SETTINGS, as_text, parse_settings


def compare_calls(
    function: Callable[..., Any], inputs: Sequence[Any], a: Mapping[str, object], b: Mapping[str, object]
) -> Result:
    one, other = (_checked(a), _checked(b)) if a or b else CPU_AND_GPU
    if one == other:
        raise SamebitsError(SAME_SIDES)
    shared = implied_by(one, other)
    with tempfile.TemporaryDirectory(prefix="samebits-") as folder:
        result = _Calls(function, inputs, Path(folder)).compare(
            Setup.of(shared | one), Setup.of(shared | other)
        )
    result.sides = str(Setup.of(one)), str(Setup.of(other))
    return result


def _checked(given: Mapping[str, object]) -> dict[str, str]:
    settings = parse_settings(f"{key}={as_text(value)}" for key, value in given.items())
    for key in settings.keys() - adapter.SETTINGS:
        raise SamebitsError(
            f"{key} takes effect only when Python starts. Use the samebits compare command for it."
        )
    return settings


class _Calls:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any], folder: Path) -> None:
        self._function, self._inputs, self._folder = function, inputs, folder

    def _call(self, setup: Setup, with_ops: bool = False) -> Recording:
        recording = Recording(self._folder)
        recording.processes["main"] = adapter.Call(setup.settings, self._folder).make(
            self._function, self._inputs, with_ops
        )
        return recording

    def compare(self, a: Setup, b: Setup) -> Result:
        reference, other = self._call(a), self._call(b)
        if not reference.outcomes:
            return inconclusive("The call returned no tensor and no number.")
        pairing = _pair(reference, other)
        if not pairing.first:
            return differing.same(pairing, "sides", reach="")
        for side, setup, first in (("A", a, reference), ("B", b, other)):
            if _pair(first, self._call(setup)).first:
                return inconclusive(
                    f"Side {side} does not repeat by itself. The call keeps some state, or its kernels race: "
                    "try deterministic=on on both sides."
                )
        keys = a.differences(b)
        guilty = smallest_sufficient(
            keys, lambda held: _pair(reference, self._call(b.like(a, held))).matches, guesses=0
        )
        traced = _pair(self._call(a, with_ops=True), self._call(b, with_ops=True))
        examined = traced if traced.first else pairing
        examination = Examination.of(examined.a, examined.b, examined.first or pairing.first)
        result = differing.differs(pairing, examination, "sides", source_line)
        for key in guilty or ():
            kind = SETTINGS[key].kind
            wording = wording_of(kind, examination)
            said = [f"It comes from {a.change(b, key)}.", *examination.describe_size(), wording.explanation]
            result.causes.append(cause_at(examination.site, kind, True, wording.fix, said, source_line))
        if result.numerics:
            result.numerics.script = write_script(examination, ({}, {}), imports=True)
        return result


def _pair(a: Recording, b: Recording) -> Pairing:
    return Pairing(a, b, ("exited", "exited"))
