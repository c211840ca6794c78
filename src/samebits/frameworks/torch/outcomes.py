"""Connects PyTorch's model calls, saves and loaders to the probe's outcomes."""

import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils.data import DataLoader
from wrapt import register_post_import_hook

from samebits.frameworks.torch import compiled, internals
from samebits.frameworks.torch.gradients import watch_first_gradients
from samebits.frameworks.torch.hooks import has_forward_hooks
from samebits.frameworks.torch.landmarks import Landmarks
from samebits.frameworks.torch.models import Models
from samebits.frameworks.torch.tensors import state_of
from samebits.frameworks.torch.weights import Weights
from samebits.frameworks.torch.window import Recorders
from samebits.probe import arrays, discards, fingerprints
from samebits.probe.oplog import COMPILED_MODULE
from samebits.probe.outputs import get_model_outputs
from samebits.probe.patches import patch
from samebits.probe.pending import PendingOutputs
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

# These call a model on an example whose values do not matter.
_EXPORTERS = ("torch.jit._trace", "torch.onnx", "torch.export", "torch.fx", "torchinfo", "thop")
_MAX_PENDING_CALLS = 256
# Their frames only return a call's result to their caller.
_WRAPPER_MODULES = ("torch.utils._contextlib.", "torch.amp.", "torch._dynamo.", "torch.nn.modules.module.")


class _Stack(threading.local):
    def __init__(self) -> None:
        self.modules: list[nn.Module] = []


class ModelCalls:
    """Records what an outermost call returns.

    In training that is an outcome only if no step follows, so it waits undigested and is usually dropped.
    """

    def __init__(self, probe: "Probe", outcomes: "Outcomes", models: Models) -> None:
        self._probe, self._outcomes, self._models = probe, outcomes, models
        self._stack = _Stack()
        self._pending = PendingOutputs(outcomes, _MAX_PENDING_CALLS)
        self._outputs = get_model_outputs(probe, outcomes)
        self._weights = Weights(probe, outcomes, models, self._pending.drop)
        window = outcomes.window if internals.CAN_RECORD_OPS else None
        if probe.plan.ops and not window:
            probe.notify(
                f"recording ops needs PyTorch 2.9, and this is {torch.__version__}. Outcomes are recorded."
            )
        self._ops = Recorders(window, outcomes, self._module_path) if window else None
        self._landmarks = (
            Landmarks(probe, outcomes, self._module_path) if probe.knobs and not self._ops else None
        )
        probe.after_fork.append(self._pending.drop)
        outcomes.at_end.insert(0, self._pending.record)

        # Not a global forward hook: those send every module down a slower path, and make torch.compile warn.
        call, stack, is_compiling, landmarks = (
            nn.Module.__call__,
            self._stack,
            internals.is_compiling,
            self._landmarks,
        )

        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return call(module, *args, **kwargs)
            modules = stack.modules
            is_model = not modules and self._begin(module, args, kwargs)
            first_landmark = landmarks.count if landmarks else 0
            modules.append(module)
            try:
                result = call(module, *args, **kwargs)
                if landmarks and landmarks.open:
                    landmarks.record_output(module, result, first_landmark, len(modules) == 1)
            finally:
                modules.pop()
            if is_model:
                self._end(type(module).__name__, result, module)
            return result

        nn.Module.__call__ = internals.untraced(__call__, callees_too=False)  # type: ignore[method-assign]
        compiled.watch(lambda: not stack.modules and self._counts_calls(), self._end)

    def _module_path(self) -> str | None:
        if compiled.is_running():
            return COMPILED_MODULE
        modules = self._stack.modules
        return self._models.path(modules[-1], modules[0]) if modules else None

    def _counts_calls(self) -> bool:
        # Checkpointing calls modules again during the backward pass.
        is_again = internals.running_backward_node() is not None
        return self._outcomes.active and not (is_again or self._outcomes.is_led or internals.is_tracing())

    @internals.untraced
    def _begin(self, module: nn.Module, args: Any, kwargs: Any) -> bool:
        if not self._counts_calls():
            return False
        with self._probe.observing():
            # Losses and transforms have no state, and nobody puts them in evaluation mode.
            if module.training and not self._models.has_state(module):
                return False
            self._probe.clue("computes", None, "torch")
            self._probe.memory.look_for_unwritten()
            self._models.put_to_work(module)
            if not self._outcomes.has_optimizer:
                self._weights.before_call(module)
            if self._probe.plan.evidence:
                self._describe_call(module, args, kwargs)
        return True

    def _describe_call(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        probe, learns = self._probe, torch.is_grad_enabled() and self._outcomes.has_optimizer
        if learns and self._outcomes.steps:
            return
        if probe.plan.undone and ("training", probe.sites.here()) in probe.plan.undone:
            model.eval()

        def describe() -> tuple["Named", "Named", list[str]]:
            inner = ((path, m) for path, m in model.named_modules() if not internals.has_children(m))
            training = [f"{path or 'the model'} ({type(m).__name__})" for path, m in inner if m.training]
            return arrays.arrays_in([*args, *kwargs.values()]), list(state_of(model)), training

        self._outcomes.called(type(model).__name__, describe)

    @internals.untraced
    def _end(self, name: str, result: Any, model: nn.Module | None = None) -> None:
        """`model` is None for a compiled function."""
        outcomes = self._outcomes
        with self._probe.observing():
            site = self._probe.sites.here()
            values = arrays.arrays_in(result) or arrays.arrays_in(getattr(result, "__dict__", None))
            training = (model is None or model.training) and torch.is_grad_enabled()
            if self._probe.sites.is_inside(_EXPORTERS):
                return
            is_discarded = self._is_discarded(model)
            if not training or (is_discarded and not outcomes.thread):
                self._outputs.record(name, values, site, training, is_discarded)
            elif not outcomes.thread:
                self._outputs.note_used_output(is_training=True)
                self._set_aside(name, values, site)
            if is_discarded and self._landmarks:
                self._landmarks.break_chains()
            outcomes.call_ended(training)

    def _is_discarded(self, model: nn.Module | None) -> bool:
        """A hook, or a `forward` that stores values, can use a call whose result is discarded."""
        sites = self._probe.sites
        if not discards.is_result_discarded(sites, _WRAPPER_MODULES):
            return False
        # Which models a compiled function calls is unknown, so all are checked.
        roots = self._models.roots() if model is None else [model]
        modules = [module for root in roots for module in root.modules()]
        return not (any(map(has_forward_hooks, modules)) or discards.has_side_effects(sites, modules))

    def _set_aside(self, name: str, values: "Named", site: Site | None) -> None:
        with internals.without_dispatch_modes():
            kept = [(key, value.detach()) for key, value in values if type(value) is torch.Tensor]
        self._pending.add(name, kept, site, sum(value.numel() * value.element_size() for _, value in kept))
        if not self._outcomes.has_optimizer:
            self._pending.record()


def watch_outcomes(probe: "Probe", outcomes: "Outcomes") -> None:
    models = Models(probe, outcomes)
    if probe.plan.evidence:
        watch_first_gradients(probe, outcomes)
    ModelCalls(probe, outcomes, models)
    fingerprints.namers.append(models.identify)

    def watch_save(owner: Any, name: str, keyword: str) -> None:
        @patch(owner, name)
        def save(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            outcomes.saved(f"{owner.__name__}.{name}", args[0] if args else kwargs.get(keyword))
            return result

    watch_save(torch, "save", "obj")
    register_post_import_hook(lambda module: watch_save(module, "save_file", "tensors"), "safetensors.torch")

    @patch(BaseProcess, "start")  # A child may train a shared model that this process never calls.
    def start(original: Callable[..., None], process: BaseProcess) -> None:
        if outcomes.active:
            with probe.observing():
                models.put_to_work()
        original(process)

    @patch(DataLoader, "__init__")
    def build(original: Callable[..., None], loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        if not getattr(loader, "in_order", True) and loader.num_workers > 1:
            probe.clue("unordered", probe.sites.here())

    passes: set[Site | None] = set()

    @patch(DataLoader, "__iter__")
    def iterate(original: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        site = probe.sites.here()
        probe.clue("second-epoch" if site in passes and outcomes.steps else "epoch", site)
        passes.add(site)
        return original(loader)
