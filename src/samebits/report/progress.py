"""Says on stderr what is being tried, and how long it may take."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from samebits.recording.reader import Recording


class LaunchDisplay:
    """One line that is redrawn on a terminal, and a line for each launch in a log."""

    def __init__(self, seconds: float | None) -> None:
        self._first_estimate = f"cut {seconds:g} s after its first step" if seconds else "to its end"
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}{task.fields[step]}", markup=False),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None, step="")

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._console.is_terminal:
            with self._bar:
                yield
        else:
            yield

    def launching(self, number: int, purpose: str, at_most: float | None) -> None:
        estimate = f"up to about {at_most:.0f} s" if at_most else self._first_estimate
        text = f"Launch {number}: {purpose} ({estimate})"
        self._bar.reset(self._task, description=text, step="")
        if not self._console.is_terminal:
            self._console.print(text, soft_wrap=True)

    def running(self, recording: Recording) -> None:
        step = max((p.outcomes[-1].step for p in recording.processes.values() if p.outcomes), default=0)
        self._bar.update(self._task, step=f", step {step}" if step else "")
