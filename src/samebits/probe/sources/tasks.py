"""Names the tasks of worker pools by submission order, which does not depend on scheduling.

Random values in a task then derive from the task's name instead of the role of the worker that runs it.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from samebits.probe.patches import patch
from samebits.probe.sites import on_behalf
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_THREAD_LOCAL_RNG_MODULES = ("numba", "cv2")
_JOBLIB_PROCESS_BACKENDS = ("LokyBackend", "MultiprocessingBackend")


class TaskFunction:
    """A function that is submitted to a pool, with the task's name and the line that submitted it."""

    def __init__(self, function: Any, name: str, site: Site | None, in_thread_pool: bool) -> None:
        self._function, self._name, self._in_thread_pool = function, name, in_thread_pool
        self._location = site and (site.file, site.line)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from samebits.probe import startup

        call = partial(self._function, *args, **kwargs)
        if startup.running is None:
            return call()
        with startup.running.tasks.enter_task(self._name, self._in_thread_pool):
            return on_behalf(self._location and Site(*self._location), None, call)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.task_name: str | None = None
        self.counts: Counter[object] = Counter()


class Tasks:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._thread_state = _ThreadState()
        self._process_counts: Counter[object] = Counter()
        self.process_hooks: list[Callable[[str], Any]] = []
        """Each returns a context manager that encloses a task in a worker process."""
        self.thread_hooks: list[Callable[[str], Any]] = []
        """The same for thread-local state, and so for tasks in thread pools too."""
        probe.after_fork.append(self._reset_state)

    def _reset_state(self) -> None:
        self._thread_state, self._process_counts = _ThreadState(), Counter()

    def get_task_name(self) -> str | None:
        return self._thread_state.task_name

    def get_scope(self) -> str:
        """Returns the name of the current task or, outside a task, the role of the process."""
        return self._thread_state.task_name or self._probe.role

    def increment_count(self, key: object) -> int:
        """Returns how often `key` was counted before in the current scope."""
        counts = self._thread_state.counts if self._thread_state.task_name else self._process_counts
        counts[key] += 1
        return counts[key] - 1

    @contextmanager
    def enter_task(self, name: str, in_thread_pool: bool) -> Iterator[None]:
        state = self._thread_state
        previous = state.task_name, state.counts
        state.task_name, state.counts = name, Counter()
        try:
            with ExitStack() as stack:
                for hook in self.thread_hooks + ([] if in_thread_pool else self.process_hooks):
                    stack.enter_context(hook(name))
                yield
        finally:
            state.task_name, state.counts = previous

    def create_wrapper(self, label: object, worker_count: int, in_thread_pool: bool) -> Callable[..., Any]:
        """Returns `wrap(function, index)` for the tasks of one submission.

        Submissions are counted for each `label`, so that those of an unrelated library rename no task.
        """
        has_random_state = not in_thread_pool or any(
            name in sys.modules for name in _THREAD_LOCAL_RNG_MODULES
        )
        if worker_count < 2 or not has_random_state or not (self._probe.seeding or self._probe.knobs):
            return lambda function, index=0: function
        prefix = f"{self.get_scope()}/{label}#{self.increment_count(('submission', label))}"
        site = self._probe.sites.get_user_site()
        return lambda function, index=0: TaskFunction(function, f"{prefix}.{index}", site, in_thread_pool)


def install(probe: "Probe") -> None:
    watchers: dict[str, Callable[..., None]] = {
        "concurrent.futures.process": partial(_watch_executor, "ProcessPoolExecutor"),
        "concurrent.futures.thread": partial(_watch_executor, "ThreadPoolExecutor"),
        "joblib.externals.loky.process_executor": partial(_watch_executor, "ProcessPoolExecutor"),
        "loky.process_executor": partial(_watch_executor, "ProcessPoolExecutor"),
        "multiprocessing.pool": _watch_pool,
        "joblib.parallel": _watch_joblib,
    }
    for module_name, watch in watchers.items():
        register_post_import_hook(partial(watch, probe.tasks), module_name)


def _get_label(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _is_joblib_batch(function: Any) -> bool:
    """joblib sizes its batches by timing, so `_watch_joblib` names the tasks inside them."""
    return type(function).__module__.startswith("joblib.")


def _watch_executor(class_name: str, tasks: Tasks, module: Any) -> None:
    executor_class = getattr(module, class_name)

    @patch(executor_class, "submit")
    def submit(original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass of ThreadPoolExecutor may run its tasks in other interpreters.
        in_thread_pool = class_name == "ThreadPoolExecutor"
        if (
            args
            and not _is_joblib_batch(args[0])
            and (not in_thread_pool or type(executor) is executor_class)
        ):
            wrap = tasks.create_wrapper(_get_label(args[0]), executor._max_workers, in_thread_pool)
            args = (wrap(args[0]), *args[1:])
        return original(executor, *args, **kwargs)


def _watch_pool(tasks: Tasks, module: Any) -> None:
    def create_wrapper(pool: Any, function: Any) -> Callable[..., Any]:
        return tasks.create_wrapper(
            _get_label(function), pool._processes, isinstance(pool, module.ThreadPool)
        )

    @patch(module.Pool, "apply_async")
    def apply_async(original: Callable[..., Any], pool: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        function = func if _is_joblib_batch(func) else create_wrapper(pool, func)(func)
        return original(pool, function, *args, **kwargs)

    @patch(module.Pool, "_guarded_task_generation")  # Every variant of `map` calls it.
    def generate_tasks(original: Callable[..., Any], pool: Any, job: int, func: Any, iterable: Any) -> Any:
        wrap = create_wrapper(pool, func)
        return (
            (job, index, wrap(function, index) if function is func else function, *arguments)
            for _, index, function, *arguments in original(pool, job, func, iterable)
        )


def _watch_joblib(tasks: Tasks, module: Any) -> None:
    if not hasattr(module.Parallel, "_dispatch"):
        return

    @patch(module.Parallel, "_dispatch")
    def dispatch(original: Callable[..., None], parallel: Any, batch: Any) -> None:
        backend_name = type(parallel._backend).__name__
        in_thread_pool = backend_name == "ThreadingBackend"
        # The workers of other backends, such as Dask's, may be unable to import samebits.
        if in_thread_pool or backend_name in _JOBLIB_PROCESS_BACKENDS:
            start_index = parallel.n_dispatched_tasks
            if start_index == 0:  # The calling thread dispatches the first batch, and callbacks the others.
                label, worker_count = _get_label(batch.items[0][0]), parallel._effective_n_jobs()
                parallel._samebits_wrap = tasks.create_wrapper(label, worker_count, in_thread_pool)
            batch.items = [
                (parallel._samebits_wrap(function, index), *arguments)
                for index, (function, *arguments) in enumerate(batch.items, start_index)
            ]
        original(parallel, batch)
