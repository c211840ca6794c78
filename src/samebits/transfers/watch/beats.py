"""Finds what may be a step: an optimizer's, a backward pass, an outermost model call. Also times loaders."""

import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.data import dataloader

from samebits.frameworks.torch import internals
from samebits.probe.patches import patch
from samebits.recording.events import Cost
from samebits.transfers.modes import Mode, Op
from samebits.transfers.watch.ledger import Ledger
from samebits.transfers.watch.origins import Origins

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution"}


class _Thread(threading.local):
    in_model = False


def install(ledger: Ledger, origins: Origins) -> None:
    thread, call = _Thread(), nn.Module.__call__

    @internals.untraced
    def beat(kind: Any, subject: object) -> None:
        # A model may differentiate, and a checkpoint calls modules again in the backward pass.
        if not (thread.in_model or origins.thread.is_loading or internals.running_backward_node()):
            ledger.beat(kind, subject)

    def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # Losses and transforms have no weights.
        if internals.is_compiling() or thread.in_model or next(module.parameters(), None) is None:
            return call(module, *args, **kwargs)
        thread.in_model = True
        try:
            result = call(module, *args, **kwargs)
        finally:
            thread.in_model = False
        beat("call", module)
        return result

    def differentiate(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        beat("backward", None)
        return result

    class Products(Mode):
        def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
            result = op.call(*args, **kwargs)
            if op.name in _PRODUCTS and result.is_cuda:
                beat("call", None)
            return result

    if ledger.probe.plan.products_are_calls:
        Products().switch_on()  # type: ignore[no-untyped-call]
    nn.Module.__call__ = internals.untraced(__call__, callees_too=False)  # type: ignore[method-assign]
    register_optimizer_step_post_hook(lambda optimizer, args, kwargs: beat("optimizer", optimizer))
    for name in ("backward", "grad"):
        patch(torch.autograd, name)(differentiate)

    @patch(Optimizer, "__init__")  # Model calls before its first step are then no reason to cut the run.
    def build(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        ledger.probe.clue("optimizer", None)

    @patch(dataloader._BaseDataLoaderIter, "__next__")
    def fetch(original: Callable[..., Any], batches: Any) -> Any:
        began = time.perf_counter()
        with origins.loading() as claim:
            batch = original(batches)
            seconds = time.perf_counter() - began
            claim(batch)
        ledger.add(Cost(ledger.act("loader", str(batches._num_workers)), (), seconds=seconds))
        return batch
