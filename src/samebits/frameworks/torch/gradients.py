"""Samples the gradients of the first optimizer step. The weights after it need not show their scale."""

from typing import TYPE_CHECKING, Any

from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from samebits.frameworks.torch import internals
from samebits.probe.oplog import GRADIENTS_CALL

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


def watch_first_gradients(probe: "Probe", outcomes: "Outcomes") -> None:
    """Call it before the hook that counts steps is registered. A pre-hook would precede a closure."""

    @internals.untraced
    def record_gradients(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if internals.is_compiling() or not outcomes.active or (outcomes.has_optimizer and outcomes.steps):
            return
        with probe.observing():
            parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
            gradients = [(str(index), p.grad) for index, p in enumerate(parameters) if p.grad is not None]
            outcomes.called(GRADIENTS_CALL, lambda: (gradients, [], []))

    register_optimizer_step_post_hook(record_gradients)
