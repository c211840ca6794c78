"""`run` and `record`: one launch on the user's behalf, with its output and exit code passed on."""

import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from samebits.errors import SamebitsError, say
from samebits.launch import command as commands
from samebits.launch.destination import destination
from samebits.launch.logbook import Logbook
from samebits.launch.options import RunOptions
from samebits.launch.passthrough import exit_code_of, pass_through
from samebits.launch.workspace import Workspace
from samebits.probe.plan import PLAN_VARIABLE, Limit, Plan, Window, decode_plan
from samebits.recording.events import Clue, Ops, Outcome, Started
from samebits.recording.manifest import FILE_NAME
from samebits.recording.reader import stream
from samebits.recording.writer import INCOMPLETE
from samebits.report.wording import count

if TYPE_CHECKING:
    from samebits.artifacts.exclusions import Exclusions

_WHOLE_BYTES = 200 << 20


def run(command: Sequence[str], options: RunOptions) -> int:
    plan = options.plan()
    if (outer := _enclosing_plan()) is not None:
        settings = outer.settings | plan.settings
        nested = msgspec.structs.replace(outer, seed=plan.seed, settings=settings, pins=plan.pins)
        return exit_code_of(commands.start(command, nested, {}).wait())
    workspace = Workspace(Path.cwd())
    workspace.recover_if_idle()
    with tempfile.TemporaryDirectory(prefix="samebits-", ignore_cleanup_errors=True) as events:
        try:
            manifest = workspace.new_manifest()
        except OSError as error:
            say(f"this run leaves no manifest: {error}")
            manifest = Path(events, FILE_NAME)
        logbook = Logbook(options.manifest(command, plan), manifest, Path(events), options.earlier)
        code = pass_through(command, plan, logbook)
        _check_reach(Path(events), plan)
    if manifest.exists():
        shown = workspace.shown(manifest)
        repeat = f"to repeat this run: samebits run --from {shlex.quote(str(shown))} -- COMMAND"
        say(f"the command failed with exit code {code}. Its manifest is {shown}." if code else repeat)
    return code


def record(
    command: Sequence[str],
    options: RunOptions,
    folder: Path,
    ops: Window | None,
    steps: int | None,
    whole: bool,
    exclusions: "Exclusions",
) -> int:
    from samebits.launch.artifact_recorder import ArtifactRecorder, create_capture  # `run` needs no NumPy.

    plan = msgspec.structs.replace(
        options.plan(),
        outcomes=True,
        evidence=True,
        whole=_WHOLE_BYTES if whole else 0,
        ops=ops,
        limit=Limit(steps) if steps else None,
        artifacts=create_capture(),
    )
    Workspace(Path.cwd()).recover_if_idle()
    with destination(folder) as own:
        events = own.resolve()
        logbook = Logbook(options.manifest(command, plan), events / FILE_NAME, events, options.earlier)
        recorder = ArtifactRecorder(command, exclusions, plan.whole)
        code = pass_through(command, plan, logbook, recorder)
    counts = _check_reach(own, plan)
    kept = "your weights and the tensors of any recorded ops" if whole else "the first evaluation outputs"
    say(
        f"recorded {counts['outcomes']:,} outcomes and {counts['ops']:,} ops in {own}, with digests of the "
        f"output and of {count(recorder.file_count, 'written file')}. "
        f"The recording holds samples of your data, and {kept} whole."
    )
    return code


def _enclosing_plan() -> Plan | None:
    """Under `samebits check samebits run ...` the outer command goes on observing."""
    plan = decode_plan(os.environ[PLAN_VARIABLE]) if PLAN_VARIABLE in os.environ else None
    return plan if plan and plan.outcomes else None


def _check_reach(events: Path, plan: Plan) -> Counter[str]:
    """Says what the command escaped, and counts what was recorded."""
    counts: Counter[str] = Counter()
    unused_pins = set(plan.pins)
    for event in stream(events):
        counts[{Started: "processes", Outcome: "outcomes"}.get(type(event), "other")] += 1
        if isinstance(event, Ops):
            counts["ops"] += event.count
        if isinstance(event, Clue) and event.kind == "pinned":
            unused_pins.discard(event.site)
    if not events.is_dir() or (events / INCOMPLETE).exists():  # The command has said so itself.
        return counts
    if not counts["processes"]:
        raise SamebitsError(commands.NOT_REACHED)
    for site in sorted(unused_pins):
        say(f"--pin {site} had no effect: that line asked the system for no random bytes. Has it moved?")
    return counts
