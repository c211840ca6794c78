"""Turns the rulings on a launch into findings, one for each line and rule."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from samebits.diagnosis.hints import source_line
from samebits.recording.events import Beat, Site
from samebits.recording.hardware import usable_cores
from samebits.report.transfers import Finding
from samebits.transfers.cadence import Cadence
from samebits.transfers.judge import Habit, Judge
from samebits.transfers.loaders import faster_loading, faster_uploads
from samebits.transfers.rules import RULES

_ORDER = ("avoidable", "note", "needed")
# To rank lines without times: a wait is taken to cost as much as copying this many bytes.
_BYTES_PER_WAIT = 100_000
_ELEMENTS_PER_THREAD = 32768  # Below that, PyTorch gives a thread no work.
_FEW_THREADS = 4


def findings_of(beats: Sequence[Beat], cadence: Cadence, timed: bool) -> list[Finding]:
    lines: dict[tuple[str, Site | None, str], list[Habit]] = defaultdict(list)
    for rule, habit in Judge(beats, cadence).rulings():
        lines[rule, next((spot.site for spot in habit.act.stack), None), habit.act.kind].append(habit)
    blamed = {site for rule, site, _ in lines if RULES[rule].group == "avoidable"}
    found = [
        _finding(rule, site, habits, cadence, timed)
        for (rule, site, _), habits in lines.items()
        if not (rule in ("occasional", "set-up") and site in blamed)
    ]
    return [*found, *_threads(beats, cadence)]


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    def harm(finding: Finding) -> float:
        return finding.seconds_per_step or finding.count_per_step * _BYTES_PER_WAIT + finding.bytes_per_step

    return sorted(findings, key=lambda finding: (_ORDER.index(RULES[finding.rule].group), -harm(finding)))


def _finding(rule: str, site: Site | None, habits: list[Habit], cadence: Cadence, timed: bool) -> Finding:
    clock = next((c for c in cadence.clocks if any(c in habit.clocks for habit in habits)), cadence.clocks[0])
    every = [entry for habit in habits for entry in habit.costs]
    costs = [cost for step in clock.by_step(every).values() for cost in step]
    act, (group, message, fix) = habits[0].act, RULES[rule]
    if rule == "unpinned-batch":
        fix = faster_uploads(habits[0].mover, [habit.act for habit in habits])
    elif rule == "loader-wait":
        fix = faster_loading(act.library)
    made_at = next((spot.site for spot in act.made_at if group == "avoidable"), site)
    if made_at != site:
        message += f" It {'comes from' if rule == 'round-trip' else 'is made at'} {made_at}."
    return Finding(
        rule=rule,
        file=site.file if site else None,
        line=site.line if site else None,
        message=message,
        avoidable=group == "avoidable",
        count_per_step=round(sum(cost.count for cost in costs) / clock.steps, 3),
        bytes_per_step=round(sum(cost.bytes for cost in costs) / clock.steps),
        seconds_per_step=sum(cost.seconds for cost in costs) / clock.steps if timed else None,
        total_count=sum(cost.count for _, cost in every),
        total_bytes=sum(cost.bytes for _, cost in every),
        kind=act.kind if group != "note" else "note",
        made_at=str(made_at) if made_at != site else None,
        libraries=sorted({habit.act.library for habit in habits if habit.act.library}),
        code=source_line(site) if site else "",
        fix=fix,
    )


def _threads(beats: Sequence[Beat], cadence: Cadence) -> Iterator[Finding]:
    spans = cadence.clocks[0].spans()
    threads = beats[spans[-1][1]].threads
    largest = statistics.median(max(beat.host_elements for beat in beats[a + 1 : b + 1]) for a, b in spans)
    # Work that is split at all wakes every thread.
    is_woken_in_vain = (
        threads > _FEW_THREADS and _ELEMENTS_PER_THREAD < largest < threads * _ELEMENTS_PER_THREAD
    )
    if is_woken_in_vain or threads > usable_cores():
        _, message, fix = RULES["cpu-threads"]
        message += f" It has {threads}, on {usable_cores()} cores."
        yield Finding(rule="cpu-threads", message=message, kind="note", fix=fix)
