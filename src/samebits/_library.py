"""The calls that a script can make. The probe is imported only when one of them needs it."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from samebits.errors import SamebitsError

if TYPE_CHECKING:
    from samebits.report.notebook import Report

markers: list[Callable[[str, object], None]] = []
"""The calls of `assert_repeats` that are under way."""


def seed(n: int = 0, mode: str | None = None, *, allow: Iterable[str] = ()) -> AbstractContextManager[object]:
    """Does from inside a script what `samebits run --seed n --mode mode --allow OP` does from outside.

    The mode is "repeatable" by default, or "portable" if that is already on.

    It takes effect at once, also for libraries that are imported and processes that are started later.
    Used as a `with` block, it puts generators and flags back at the end.

    Warns with `TooLateWarning` if the script depends on Python's hash seed, which is fixed at start-up, or
    has already made unseeded draws.
    """
    from samebits.probe.in_process import seed_process

    return seed_process(n, mode, [allow] if isinstance(allow, str) else allow)


def compare(
    fn: Callable[..., Any],
    *inputs: Any,
    a: Mapping[str, object] | None = None,
    b: Mapping[str, object] | None = None,
) -> "Report":
    """Calls `fn(*inputs)` under the settings `a` and `b`, and tells layer by layer where the results part.

    With neither, it sets the CPU against the GPU. Both sides draw the same random numbers. The models that
    `fn` calls, the inputs, the flags and the generators are left as they were.

    The report shows itself as a table, and has the fields of the command's JSON.
    """
    if "torch" not in sys.modules:
        raise SamebitsError(
            "samebits.compare is for PyTorch. For other frameworks, use the samebits compare command."
        )
    with python_generator_kept():
        from samebits.diagnosis.sides.calls import compare_calls
        from samebits.report.notebook import Report

    return Report.of(compare_calls(fn, inputs, a or {}, b or {}))


def assert_repeats(
    fn: Callable[..., Any], /, *args: Any, runs: int = 2, global_seed: int | None = 0, **kwargs: Any
) -> "Report":
    """Calls `fn(*args, **kwargs)` `runs` times, and raises an AssertionError unless all give the same bits.

    Each call gets its own copy of the arguments, and starts with the global generators seeded from
    `global_seed`. With None they start otherwise each time, so `fn` has to seed them itself. Nothing else is
    held: a generator without a seed, the clock, or state that a call leaves behind makes it fail.

    It compares what `fn` returns, marks and trains, and the tensors that it changes in its arguments. If that
    is nothing, or NaN, it fails too. The generators are put back afterwards.

    Python's hash seed is the same in every call, so only `samebits check` sees an order that depends on it.
    """
    __tracebackhide__ = True
    if not callable(fn):
        raise SamebitsError(f"assert_repeats takes a function and its arguments, not a {type(fn).__name__}")
    if not (isinstance(runs, int) and runs >= 2 and isinstance(global_seed, int | None)):
        raise SamebitsError("runs must be an integer of at least 2, and global_seed an integer or None")
    with python_generator_kept():
        from samebits.report.notebook import Report
        from samebits.testing.failure import Failure
        from samebits.testing.repeats import Repeats

    result = Repeats(fn, args, kwargs, global_seed).check(runs)
    if result.verdict != "same":
        raise Failure.of(result)
    return Report.of(result)


def mark(name: str, value: object) -> None:
    """Makes `value` an outcome: two runs are the same only if they mark the same values.

    It may be a tensor, an array, a number, a string, or a container of those. In a run that samebits does not
    record, this does nothing.
    """
    probe = getattr(sys.modules.get("samebits.probe.startup"), "running", None)
    if probe and probe.outcomes:
        probe.outcomes.mark(str(name), value)
    for marker in markers:
        marker(str(name), value)


@contextmanager
def python_generator_kept() -> Iterator[None]:
    """Importing rich draws a number."""
    state = random.getstate()
    yield
    random.setstate(state)
