"""Notes the choices of a script's that are no flags, and takes one back when an experiment asks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader

from samebits.frameworks.torch import internals
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe") -> None:
    @patch(torch.autocast, "__init__")
    def autocast(original: Callable[..., None], context: Any, /, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        if not internals.is_compiling():
            with probe.observing():
                dtype = internals.autocast_dtype(context)
                if dtype and not probe.chooses("autocast", str(dtype).removeprefix("torch.")):
                    original(context, context.device, enabled=False)

    @patch(DataLoader, "__init__")
    def load(original: Callable[..., None], loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        with probe.observing():
            probe.chooses("batch_size", str(getattr(loader.batch_sampler, "batch_size", None)))
            if not probe.chooses("num_workers", str(loader.num_workers)):
                # Not none: a dataset may count on running in a worker.
                vars(loader).update(num_workers=1, prefetch_factor=loader.prefetch_factor or 2)
