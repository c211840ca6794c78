"""Stores a digest and a sample of a value beside its test, and compares later values with them."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from samebits.diagnosis.matching import is_void
from samebits.errors import SamebitsError
from samebits.probe.in_process import running_probe, started_with_hash_seed
from samebits.recording.digest import conceal, digest_bytes
from samebits.recording.environment import allowed_variables, installed_packages, is_numerical_package
from samebits.recording.events import Part
from samebits.recording.hardware import describe_hardware
from samebits.recording.manifest import FORMAT, load_versioned, save_json, side_by_side
from samebits.report.result import Result
from samebits.testing.values import gaps_between, outcome_of, parts_of, sample_as_text, sample_from_text

_MAX_TENSORS = 10_000
_PLAIN_CASE = re.compile(r"[\w.=-]{1,24}", re.ASCII)


class _Stored(Struct, forbid_unknown_fields=True):
    dtype: str
    shape: str
    digest: str
    sample: str


class _File(Struct, kw_only=True):
    format: int = FORMAT
    values: dict[str, _Stored]
    environment: dict[str, dict[str, str]]


def path_for(module: Path, test: str, name: str) -> Path:
    """The digest keeps apart the names that a file system would not. An odd or long case may be a secret."""
    function, _, case = test.removesuffix("]").partition("[")
    words = [function, *(word for word in (case, name) if _PLAIN_CASE.fullmatch(word))]
    stem = re.sub(r"[^\w.=-]+", ".", "-".join(words), flags=re.ASCII)[:100]
    digest = digest_bytes(ascii((test, name)).encode()) >> 16
    return module.parent / "baselines" / module.stem / f"{stem}-{digest:012x}.json"


class Baseline:
    def __init__(self, path: Path, value: object, run: dict[str, str]) -> None:
        self._path, self._run, parts = path, run, parts_of(value)
        if not parts:
            raise SamebitsError("a baseline needs a tensor, a number or a text, and this value holds none")
        if len(parts) > _MAX_TENSORS:
            raise SamebitsError(
                f"a baseline takes up to {_MAX_TENSORS:,} tensors, not {len(parts):,}. Stack them."
            )
        if is_void(outcome_of("mark", "", parts, 0, None)):
            raise SamebitsError("the value is NaN, and NaN proves nothing")
        self._values = {part.name: _stored(part) for part in parts}

    def update(self) -> None:
        """A file that still holds is left alone, and goes on saying where it was made."""
        with suppress(SamebitsError):  # It is missing or damaged.
            if self.mismatch() is None:
                return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        save_json(_File(values=self._values, environment=self._environment()), self._path)

    def mismatch(self) -> Result | None:
        earlier = load_versioned(self._path, _File, "baseline")
        try:
            sides = [[_part(*item) for item in values.items()] for values in (earlier.values, self._values)]
        except (ValueError, OverflowError) as error:
            raise SamebitsError(f"{self._path} is not a baseline: {error}") from None
        if not (gaps := gaps_between(sides[0], sides[1], ("the baseline", "this run"))):
            return None
        # Which frameworks are loaded depends on the tests that ran before.
        changes = [
            f"  {fact}"
            for fact in side_by_side(earlier.environment, self._environment())
            if fact.a != fact.b and not (fact.section in ("libraries", "flags") and None in (fact.a, fact.b))
        ]
        notes = (
            ["Changed since it was stored:", *changes] if changes else ["The environment has not changed."]
        )
        if not started_with_hash_seed():
            notes.append("Python's hash seed is another in each run. `samebits run pytest` fixes it.")
        summary = f"The value differs from its baseline, {os.path.relpath(self._path)}."
        return Result(verdict="differs", summary=summary, gaps=gaps, notes=notes)

    def _environment(self) -> dict[str, dict[str, str]]:
        facts = [adapter.facts() for adapter in running_probe().adapters]
        return {
            "run": self._run,
            **_host(),
            "libraries": {name: version for one in facts for name, version in one.libraries.items()},
            "flags": {name: value for one in facts for name, value in one.flags.items()},
            "variables": allowed_variables(os.environ),
        }


@cache
def _host() -> dict[str, dict[str, str]]:
    packages = {
        name: version for name, version in installed_packages(sys.path).items() if is_numerical_package(name)
    }
    return {"hardware": describe_hardware(), "packages": {"python": sys.version.split()[0], **packages}}


def _stored(part: Part) -> _Stored:
    """What is not numbers may be a secret, and gets a digest that does not confirm a guess."""
    sample, digest = sample_as_text(part), f"{part.digest:016x}"
    return _Stored(
        part.dtype,
        " ".join(map(str, part.shape)),
        conceal(digest) if sample is None else digest,
        sample or "",
    )


def _part(name: str, stored: _Stored) -> Part:
    shape, sample = tuple(map(int, stored.shape.split())), sample_from_text(stored.sample, stored.dtype)
    return Part(name, stored.dtype, shape, digest_bytes(stored.digest.encode(errors="replace")), sample)
