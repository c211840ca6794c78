"""Tells avoidable from needed, by how often something happens and by where its data comes from."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from samebits.recording.events import Act, Beat, Birth, Cost, Stack
from samebits.syntax import last_name
from samebits.transfers.ancestry import Ancestry, Detour, Level
from samebits.transfers.cadence import MOST, Cadence, Clock
from samebits.transfers.loaders import faster_uploads
from samebits.transfers.user_code import UserCode

_MANY = 8
_SMALL_BYTES = 4096
_BY_BIRTH = {"factory": "host-factory", "random": "host-random", "download": "round-trip", "loader": "batch"}
_REBUILT = {"host-factory", "host-constant", "repeated-upload"}
_BY_OP = {"index": "host-index", "element": "host-scalar"}
_LOADER_SECONDS, _LOADER_SHARE = 0.01, 0.2


@dataclass(eq=False)
class Habit:
    """One act over the whole run."""

    act: Act
    costs: list[tuple[int, Cost]] = field(default_factory=list)
    clocks: list[Clock] = field(default_factory=list)
    """Those in whose every step it happens."""
    mover: str | None = None
    """The library that decides how an upload is made. None if the user's own `.to` does."""

    @cached_property
    def steps(self) -> list[list[Cost]]:
        """By the fastest of its clocks."""
        return list(max(self.clocks, key=lambda clock: clock.steps).by_step(self.costs).values())

    @cached_property
    def birth(self) -> Birth | None:
        birth = Counter(cost.birth for _, cost in self.costs).most_common(1)[0][0]
        steps = self.clocks[0].by_step(self.costs).values() if self.clocks else ()
        # What is made once for a few steps and handed out in slices is data, however it was made.
        is_made_anew = len({cost.born for step in steps for cost in step}) > MOST * len(steps)
        return birth if is_made_anew or birth == "loader" else "stored"

    @property
    def is_scalar(self) -> bool:
        return all(set(cost.shape) <= {1} for _, cost in self.costs)

    @property
    def is_piecemeal(self) -> bool:
        def is_series(cost: Cost) -> bool:
            return cost.count >= _MANY and cost.bytes <= _SMALL_BYTES * cost.count

        return sum(any(map(is_series, step)) for step in self.steps) > MOST * len(self.steps)

    def repeats(self, known_to_be_fixed: bool) -> bool:
        """Whether each step uploads the same bytes. Sizes may vary, as a mask's does with the batch."""
        contents = defaultdict(list)
        for step in self.steps:
            sizes = frozenset((cost.shape, cost.count) for cost in step)
            contents[sizes].append(sum(cost.digest for cost in step))
        if any(len(set(digests)) > 1 for digests in contents.values()):
            return False
        # The batches of a small dataset may each have a size of their own.
        is_one_tensor = self.birth == "stored" and len({cost.address for _, cost in self.costs}) == 1
        return known_to_be_fixed or is_one_tensor or max(map(len, contents.values())) > MOST * len(self.steps)


class Judge:
    def __init__(self, beats: Sequence[Beat], cadence: Cadence) -> None:
        self._beats, self._cadence = beats, cadence
        habits: dict[Act, Habit] = {}
        for number, beat in enumerate(beats):
            for cost in beat.costs:
                habits.setdefault(cost.act, Habit(cost.act)).costs.append((number, cost))
        self._habits = list(habits.values())
        """In the order in which they began."""
        for habit in self._habits:
            habit.clocks = cadence.clocks_of(habit.costs)
        downloads = [
            habit for habit in self._habits if habit.act.kind == "download" and not habit.act.library
        ]
        self._downloads = {habit.act.stack: habit for habit in downloads}
        code = UserCode(self._downloads)
        self._ancestries = {
            habit: Ancestry(code, _source_of(habit, code))
            for habit in self._habits
            if habit.act.kind == "upload" and habit.clocks
        }
        for habit in self._ancestries:
            is_own = any(last_name(node) == "to" for spot in habit.act.stack[:1] for node in code.nodes(spot))
            habit.mover = None if is_own else habit.act.library
        self._actions = set(self._find_actions())
        self._batches = set(filter(self._brings_new_data, self._ancestries))

    def _brings_new_data(self, upload: Habit) -> bool:
        is_data = upload.birth in ("python", "stored") and self._ancestries[upload].level >= Level.SAMPLED
        return upload.birth == "loader" or (is_data and not upload.repeats(known_to_be_fixed=False))

    def _siblings(self, upload: Habit) -> set[Habit]:
        """The other uploads that come from one of its variables."""
        own = self._ancestries[upload].variables
        return {other for other, ancestry in self._ancestries.items() if own & ancestry.variables} - {upload}

    def _is_synthetic_batch(self, draw: Habit) -> bool:
        """Inputs and targets that are drawn together, where there is no other data."""
        siblings = self._siblings(draw)
        return bool(siblings) and all(
            other in siblings and other.birth != "loader" for other in self._batches
        )

    def _is_noise(self, sample: Habit) -> bool:
        """What a function draws is the data, unless the same steps upload other data."""
        data = {
            batch
            for batch in self._batches
            if sample.clocks[0] in batch.clocks
            and (batch.birth == "loader" or self._ancestries[batch].level is Level.DATA)
        }
        return bool(data) and data.isdisjoint(self._siblings(sample))

    def _find_actions(self) -> Iterator[Stack]:
        """Downloads that steer something on the host, such as an environment, which gives the next input."""
        for upload, ancestry in self._ancestries.items():
            for stack, detour in ancestry.downloads.items() if upload.birth in ("python", "stored") else ():
                download = self._downloads[stack]
                closes_a_loop = self._habits.index(upload) < self._habits.index(download)
                if (detour and closes_a_loop) or (detour is Detour.OBJECT and download.is_scalar):
                    yield stack

    def rulings(self) -> Iterator[tuple[str, Habit]]:
        for habit in self._habits:
            act = habit.act
            if act.kind == "graph":
                yield "kept-graph", habit
            elif act.kind == "loader":
                yield from [("loader-wait", habit)] if self._is_slow(habit) else []
            else:
                yield (rule := self._rule(habit)), habit
                if rule == "batch" and habit.birth == "loader" and faster_uploads(habit.mover, [act]):
                    yield "unpinned-batch", habit

    def _is_slow(self, loader: Habit) -> bool:
        if not loader.clocks:
            return False
        clock, beats = loader.clocks[0], self._beats
        waits = [sum(cost.seconds for cost in step) for step in clock.by_step(loader.costs).values()]
        step = statistics.median(beats[end].time - beats[start].time for start, end in clock.spans())
        return statistics.median(waits) >= max(_LOADER_SECONDS, _LOADER_SHARE * step)

    def _rule(self, habit: Habit) -> str:
        act = habit.act
        if not habit.clocks:
            return "occasional" if self._cadence.clocks[0].by_step(habit.costs) else "set-up"
        if act.library or not act.stack:
            is_helper = str(act.library).startswith("torch.")  # Such as the one that sorts a batch's lengths.
            return "batch" if habit.birth == "loader" and not is_helper else "library"
        if act.kind == "wait":
            return "synchronize" if act.op == "synchronize" else "dynamic-shape"
        if act.kind == "download" and (act.stack in self._actions or not act.blocking):
            return "action" if act.blocking else "background-download"
        if habit.is_piecemeal and habit.birth != "factory":
            return "element-wise"
        if act.kind == "download":
            return "scalar-read" if habit.is_scalar else "download"
        if act.again:
            return "repeated-upload"
        rule = _BY_BIRTH.get(habit.birth or "") or self._by_ancestry(habit)
        if rule == "host-random" and self._is_synthetic_batch(habit):
            return "batch"
        return _BY_OP.get(act.op, rule) if rule in _REBUILT else rule

    def _by_ancestry(self, habit: Habit) -> str:
        ancestry, is_new = self._ancestries[habit], habit.birth == "python"
        if not self._actions.isdisjoint(ancestry.downloads):
            return "batch"
        if is_new and any(self._downloads[stack].clocks for stack in ancestry.downloads):
            return "round-trip"
        is_fixed = is_new and ancestry.level <= Level.COUNTED
        if is_fixed and habit.repeats(known_to_be_fixed=True):
            return "host-constant"
        if is_fixed and habit.is_scalar:
            return "host-scalar"
        if is_new and ancestry.level is Level.SAMPLED and self._is_noise(habit):
            return "host-random"
        if self._siblings(habit) & self._batches:
            return "batch"
        if is_new and ancestry.level is Level.RANDOM:
            return "host-random"
        return "repeated-upload" if habit.repeats(known_to_be_fixed=False) else "batch"


def _source_of(upload: Habit, code: UserCode) -> Stack:
    """Where Python's values became a tensor, if that can be found, and else the upload itself."""
    made_at = upload.act.made_at
    return made_at if upload.birth == "python" and made_at and code.nodes(made_at[0]) else upload.act.stack
