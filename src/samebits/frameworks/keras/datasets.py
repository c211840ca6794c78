"""The workers of a `PyDataset`, which share the generators that its `__getitem__` draws from."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from samebits.frameworks.keras.internals import PyDatasetAdapter
from samebits.probe.patches import patch
from samebits.probe.sources.value_digests import ValueDigester
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe") -> None:
    """Loads the batches of a random dataset sequentially under `run`, or while its knob is held.

    A seed for each batch index would not reach a generator that the dataset itself holds.
    """

    @patch(PyDatasetAdapter, "__init__")
    def create_adapter(original: Callable[..., None], adapter: Any, /, *args: Any, **kwargs: Any) -> None:
        original(adapter, *args, **kwargs)
        dataset = adapter.py_dataset
        if not (probe.seeding or probe.knobs) or dataset.workers < 2 or not _is_random(probe, dataset):
            return
        if probe.seeding:
            adapter.enqueuer = None
            name = type(dataset).__name__
            probe.notify(f"{name} is random or stateful, so its batches are loaded without workers")
        elif probe.knobs:
            probe.knobs.use(knob := probe.knobs.at_this_line(Source.DATASET_WORKERS), lambda: None)
            if probe.knobs.is_held(knob):
                adapter.enqueuer = None


def _is_random(probe: "Probe", dataset: Any) -> bool:
    """Returns whether loading batch 0 twice gives different values or states of the global generators.

    Keras loads batches of its own to infer their shapes, so a dataset has to tolerate these calls.
    """
    generators = [generator for generator in probe.generators if generator.has_comparable_states()]

    def load_batch() -> tuple[int, list[object]]:
        digest = ValueDigester(lambda definition: False).digest(dataset[0])
        return digest, [generator.get_state_key() for generator in generators]

    with ExitStack() as stack:
        try:
            for generator in generators:
                stack.callback(generator.snapshot())
            return load_batch() != load_batch()
        except Exception:
            return False  # For example, the dataset needs `on_epoch_begin` first.
