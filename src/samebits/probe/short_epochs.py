"""Ends each pass over a data loader after a few batches, so that a long job reaches its later stages."""

from collections.abc import Callable
from functools import partial
from typing import Any

from wrapt import register_post_import_hook

from samebits.probe.patches import patch


def install(max_batches: int) -> None:
    register_post_import_hook(partial(_shorten_data_loaders, max_batches), "torch.utils.data.dataloader")
    register_post_import_hook(
        partial(_shorten_keras_epochs, max_batches), "keras.src.trainers.epoch_iterator"
    )


def _shorten_data_loaders(max_batches: int, module: Any) -> None:
    @patch(module.DataLoader, "__len__")  # Lightning and the Trainer schedule evaluation by it.
    def get_length(original: Callable[[Any], int], loader: Any) -> int:
        return min(original(loader), max_batches)

    @patch(module._BaseDataLoaderIter, "__next__")
    def get_next_batch(original: Callable[[Any], Any], iterator: Any) -> Any:
        # A stream without a length may be read with `next` for as long as the script likes.
        if iterator._num_yielded >= max_batches and hasattr(iterator._dataset, "__len__"):
            raise StopIteration
        return original(iterator)


def _shorten_keras_epochs(max_batches: int, module: Any) -> None:
    @patch(module.EpochIterator, "__init__")
    def initialize(original: Callable[..., None], iterator: Any, /, *args: Any, **kwargs: Any) -> None:
        original(iterator, *args, **kwargs)
        if (iterator.num_batches or 0) > max_batches:
            iterator.steps_per_epoch = max_batches
