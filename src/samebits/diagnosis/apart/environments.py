"""Compares two environments, and says what to pin."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from samebits.diagnosis.contrast.suspicions import Evidence, rank
from samebits.diagnosis.mismatches import mismatches
from samebits.frameworks import FRAMEWORK_PACKAGES
from samebits.recording.environment import Environment
from samebits.recording.manifest import load_versioned, manifest_in, side_by_side
from samebits.report.result import Result, Suspicion
from samebits.report.wording import count
from samebits.settings import SETTINGS

_MAX_PINS = 8


class _WithEnvironment(Struct):
    """An env file or a manifest."""

    environment: Environment


def diff_environments(a: Path, b: Path) -> Result:
    files = map(manifest_in, (a, b))
    one, other = (load_versioned(file, _WithEnvironment, "samebits env file").environment for file in files)
    sections = [environment.sections() for environment in (one, other)]
    if not (one.files and other.files):  # An env file has run no script.
        del sections[0]["files"], sections[0]["git"]
        sections[0]["flags"] = {name: value for name, value in one.flags.items() if name != "GPU in use"}
        sections[1]["flags"] = {name: value for name, value in other.flags.items() if name != "GPU in use"}
    facts = side_by_side(*sections)
    suspicions = rank(facts, [], Evidence())
    serious = sum(suspicion.support != "unlikely" for suspicion in suspicions)
    summary = f"The environments have {count(serious, 'difference')} that can change results."
    if not serious:
        summary = "Same in all that is known to change results."
    return Result(
        verdict="differs" if serious else "same",
        summary=summary,
        complete=True,
        environments=facts,
        suspicions=suspicions,
        pin=pins(suspicions),
        notes=notes_on(one, other)
        + ["Whether they change yours, only a recording from each side can show."] * bool(serious),
    )


def notes_on(a: Environment, b: Environment) -> list[str]:
    return [
        f"Side {side}: {found.message}" for side, one in (("A", a), ("B", b)) for found in mismatches(one)
    ]


def best_supported(suspicions: Sequence[Suspicion]) -> list[Suspicion]:
    return [s for s in suspicions if s.support == suspicions[0].support != "unlikely"]


def pins(suspicions: Sequence[Suspicion]) -> list[str]:
    """What makes side B like side A."""
    return list(dict.fromkeys(map(_pin, best_supported(suspicions))))[:_MAX_PINS]


def _pin(suspicion: Suspicion) -> str:
    section, name, value = suspicion.fact.section, suspicion.fact.name, suspicion.fact.a
    if suspicion.kind == "cpu-isa":
        return "one CPU architecture; among x86 machines, --set cpu_isa=avx2 on both sides"
    if section == "packages" or name in (*FRAMEWORK_PACKAGES, "NumPy"):
        return f"{name.lower()}=={value}"
    if (
        section in ("variables", "settings", "flags")
        and name in SETTINGS
        and SETTINGS[name].accepts(value or "")
    ):
        return f"--set {name}={value}"
    if section in ("variables", "settings"):
        return f"leave {name} unset" if value is None else f"{name}={value}"
    if suspicion.kind == "precision" and name.startswith("GPU"):
        return "--set tf32=off, on both sides"
    if suspicion.kind == "file-order":
        return f"sort the {name}"
    return f"the same {name}" if section in ("files", "run") or value is None else f"{name}: {value}"
