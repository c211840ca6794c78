"""Notices when weights change, by an optimizer or by hand."""

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from samebits.frameworks.torch import internals, ranks, tensors
from samebits.frameworks.torch.models import Models
from samebits.probe import arrays
from samebits.probe.digesting import NO_REPLICAS
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.digesting import Replicas
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


class _Layout(NamedTuple):
    """What to digest after one optimizer's steps. It keeps nothing alive."""

    size: int
    names: list[str]
    order: list[int]
    """The optimizer's parameters, in the order in which their modules were made."""
    with_buffers: list[tuple[str, "weakref.ref[nn.Module]"]]
    replicas: "Replicas"


class _ByHand(threading.local):
    digest: int | None = None
    counted = False
    """Whether a model call has already counted the change since the last backward pass."""


class Weights:
    def __init__(
        self, probe: "Probe", outcomes: "Outcomes", models: Models, changed: Callable[[], None]
    ) -> None:
        self._probe, self._outcomes, self._models, self._changed = probe, outcomes, models, changed
        self._layouts: weakref.WeakKeyDictionary[Optimizer, _Layout] = weakref.WeakKeyDictionary()
        self._versions: dict[int, tuple[weakref.ref[nn.Module], list[weakref.ref[torch.Tensor]], int]] = {}
        self._by_hand = _ByHand()
        self._forget()
        probe.after_fork.append(self._forget)
        outcomes.at_end.append(self._record_leaves)

        @internals.untraced
        def stepped(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if outcomes.active and not internals.is_compiling():
                with probe.observing():
                    self._optimizer_stepped(optimizer)

        @internals.untraced
        def stepping(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not internals.is_compiling() and optimizer not in self._layouts and ranks.has_joined():
                with probe.observing():
                    for sign in ranks.signs_of_replicas(*self._weights_of(optimizer)):
                        probe.clue("replica-sign", None, sign)

        register_optimizer_step_pre_hook(stepping)
        register_optimizer_step_post_hook(stepped)
        # All optimizers' steps share this wrapper, which calls the hooks. What it wraps is still compiled.
        internals.untraced(Optimizer.profile_hook_step(stepped), callees_too=False)

        @patch(Optimizer, "__init__")
        def build(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            outcomes.optimizer_built()

        def differentiate(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            is_known = outcomes.is_led or (outcomes.has_optimizer and outcomes.steps)
            if is_known or not outcomes.active or internals.is_compiling():
                return original(*args, **kwargs)
            with probe.observing():
                self._before_backward(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
            gradients = original(*args, **kwargs)
            if not outcomes.thread:
                self._gradients[:] = gradients or ()
            return gradients

        for name in ("backward", "grad"):
            patch(torch.autograd, name)(internals.untraced(differentiate))
            internals.untraced(getattr(torch.autograd, name), callees_too=False)

    def _forget(self) -> None:
        self._leaves: list[torch.Tensor] = []
        self._gradients: list[torch.Tensor | None] = []
        self._writers: dict[int, int] = {}

    def _step(
        self, kind: Literal["step", "update"], name: str, weights: "Named", replicas: "Replicas" = NO_REPLICAS
    ) -> None:
        self._changed()
        self._probe.clue("computes", None, "torch")
        if self._probe.knobs and weights:
            self._look_for_sharing(weights[0][1])
        self._outcomes.step(kind, name, weights, replicas)

    def _look_for_sharing(self, weight: torch.Tensor) -> None:
        if self._outcomes.steps < 100 and type(weight) in tensors.PLAIN:
            thread = self._outcomes.thread
            if self._writers.setdefault(id(weight), thread) != thread:
                self._probe.clue("shared-weights", self._probe.sites.here(), "threads")
            elif weight.is_cpu and weight.layout is torch.strided and weight.is_shared():
                self._probe.clue("shared-weights", self._probe.sites.here(), "processes")

    def _optimizer_stepped(self, optimizer: Optimizer) -> None:
        self._outcomes.optimizer_built()  # It may have been built in the parent process.
        self._leaves, self._gradients = [], []
        self._models.put_to_work()
        self._step("step", f"{type(optimizer).__name__}.step", *self._weights_of(optimizer))

    def _weights_of(self, optimizer: Optimizer) -> tuple["Named", "Replicas"]:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        layout = self._layouts.get(optimizer)
        if layout is None or layout.size != len(parameters):
            layout = self._layouts[optimizer] = self._lay_out(parameters)
        weights = [(name, parameters[index]) for name, index in zip(layout.names, layout.order, strict=True)]
        for path, reference in layout.with_buffers:
            if (module := reference()) is not None:
                weights += [(f"{path}.{name}", buffer) for name, buffer in self._models.buffers(module)]
        return weights, layout.replicas

    def _lay_out(self, parameters: list[torch.Tensor]) -> _Layout:
        unnamed = {id(parameter): index for index, parameter in enumerate(parameters)}
        names: dict[int, str] = {}
        with_buffers = []
        models = self._models.roots()
        for model in models:
            found = {unnamed.pop(id(p)): name for name, p in model.named_parameters() if id(p) in unnamed}
            if found:
                names |= found
                with_buffers += [
                    (path, weakref.ref(m)) for path, m in model.named_modules() if internals.own_buffers(m)
                ]
        names |= {index: f"parameter {index}" for index in unnamed.values()}
        replicas = ranks.replica_sets(models, [(name, parameters[index]) for index, name in names.items()])
        return _Layout(len(parameters), list(names.values()), list(names), with_buffers, replicas)

    def before_call(self, model: nn.Module) -> None:
        """Without an optimizer, a model that was changed in place since its last call has made a step."""
        key = id(model)
        known = self._versions.get(key)
        parameters = [reference() for reference in known[1]] if known and known[0]() is model else None
        if known and parameters is not None:
            if sum(-1 if p is None else internals.version_of(p) for p in parameters) == known[2]:
                return
            self._by_hand.counted = True
            self._step("update", "weights changed by hand", list(tensors.state_of(model)))
        current = list(model.parameters())
        if any(map(nn.parameter.is_lazy, current)):  # This call makes them, which is no step.
            return
        reference = weakref.ref(model, lambda _: self._versions.pop(key, None))
        self._versions[key] = (
            reference,
            [weakref.ref(p) for p in current],
            sum(map(internals.version_of, current)),
        )

    def _before_backward(self, outputs: Any) -> None:
        """Sees what `before_call` cannot: changes through `.data`, and weights outside any module."""
        leaves = _leaves(outputs)
        if not self._outcomes.thread:
            self._leaves = leaves
        if self._outcomes.has_optimizer:
            return
        weights = [(f"weight {index}", leaf) for index, leaf in enumerate(leaves)]
        state, digest = self._by_hand, self._outcomes.digest(weights)
        if state.digest not in (None, digest) and not state.counted:
            self._step("update", "weights changed by hand", weights)
        state.digest, state.counted = digest, False

    def _record_leaves(self) -> None:
        """The last backward pass of a script that has no optimizer: its weights, and what it computed."""
        gradients = [*self._gradients, *(leaf.grad for leaf in self._leaves)]
        for name, found in (("weight", self._leaves), ("gradient", gradients)):
            self._outcomes.final(
                f"last {name}s", [(f"{name} {i}", tensor) for i, tensor in enumerate(found)], None
            )


def _leaves(outputs: Any) -> list[torch.Tensor]:
    pending: list[Any] = [tensor.grad_fn for _, tensor in arrays.arrays_in(outputs)]
    seen: set[Any] = {None}
    leaves = []
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                leaves.append(node.variable)
            pending += [following for following, _ in node.next_functions]
    return leaves
