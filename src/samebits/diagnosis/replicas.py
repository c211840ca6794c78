"""Notices, within one run, copies of the weights that should be equal on several ranks and are not."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from samebits.diagnosis.hints import SourceLine
from samebits.recording.events import UNDECLARED, Outcome
from samebits.recording.reader import Job, Recording
from samebits.report.result import Drifted, Side
from samebits.report.wording import ranks_named

_UNSYNCED = (
    "No gradients were exchanged in that step.",
    "call the DistributedDataParallel wrapper and not its .module, and leave no_sync() for the last batch",
)
_CHANGED = (
    "The cause is that step, or an edit of the weights since the one before.",
    "give all ranks the same gradients, learning rate and loss scale, and edit weights on all alike",
)
_UNMANAGED = (
    "These weights look like replicas, and no DistributedDataParallel keeps them equal.",
    "put them inside the wrapper, or broadcast them at the start and average all their gradients",
)


class _Parting(NamedTuple):
    outcome: Outcome
    ranks: list[int]
    is_unmanaged: bool


def drifted(recording: Recording, source_line: SourceLine, side: Side | None = None) -> list[Drifted]:
    found = []
    for job in recording.jobs:
        if parted := min(_partings(job), key=lambda parting: parting.outcome.step, default=None):
            outcome, ranks, is_unmanaged = parted
            watched = job[ranks[0]].exchanged
            batches = (batch for batch in watched if batch.position == outcome.position)
            reduces = any("reduce" in exchange.op for batch in batches for exchange in batch.exchanges or ())
            reason, fix = _UNMANAGED if is_unmanaged else _UNSYNCED if watched and not reduces else _CHANGED
            run = f"In recording {side}" if side else "Within one run"
            others = ranks_named(sorted(job.keys() - ranks))
            said = (
                f"{run}, step {outcome.step} leaves other weights on {ranks_named(ranks)} than on {others}."
            )
            site = outcome.site
            file, line, code = (site.file, site.line, source_line(site)) if site else (None, None, "")
            found.append(Drifted(outcome.step, ranks, side, file, line, code, [said, reason], fix))
    return found


def _partings(job: Job) -> Iterator[_Parting]:
    """Replicas that meet again, as in local SGD, are meant to part."""
    parted: dict[int, _Parting] = {}
    agreed: set[int] = set()
    excused: set[int] = set()
    signs = [{clue.detail for clue in p.clues if clue.kind == "replica-sign"} for p in job.values()]
    look_alike = bool(set.intersection(*signs))
    steps = ([outcome for outcome in process.outcomes if outcome.replicas] for process in job.values())
    for outcomes in zip_longest(*steps):
        holders: defaultdict[int, dict[int, int]] = defaultdict(dict)
        by_rank = {rank: outcome for rank, outcome in zip(job, outcomes, strict=True) if outcome}
        for rank, outcome in by_rank.items():
            for label, digest in outcome.replicas:
                holders[label][rank] = digest
        for label, held in holders.items():
            digests = Counter(held.values())
            if len(digests) == 1 and len(held) > 1:
                (excused if label in parted else agreed).add(label)
            elif len(digests) > 1 and label not in parted:
                is_unmanaged = label == UNDECLARED and label not in agreed
                if look_alike or not is_unmanaged:  # Or they may be shards, or each rank's own.
                    usual = digests.most_common(1)[0][0]
                    ranks = [rank for rank, digest in held.items() if digest != usual]
                    parted[label] = _Parting(by_rank[ranks[0]], ranks, is_unmanaged)
    return (parting for label, parting in parted.items() if label not in excused)
