"""The `draws=cpu` setting: a GPU's ops take their random numbers from the CPU's generator."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from samebits.frameworks.torch import dispatcher, fallback, flags, generators, internals
from samebits.frameworks.torch.internals import Operator
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Fused kernels draw their dropout inside, so calls with dropout are sent to the plain ones.
_PLAIN_ATTENTION = {"attention": "math"}
_PLAIN_RNN = {"cudnn": "off"}
_drawing: set[Callable[[], bool]] = set()


def install(wanted: Callable[[], bool], tell: Callable[[], None]) -> None:
    """The patches stay for good, and act while any of their installers wants them to."""
    is_first = not _drawing
    _drawing.add(wanted)
    if not (is_first and torch.backends.cuda.is_built() and dispatcher.CAN_INTERCEPT):
        return
    twins: dict[int, torch.Generator] = {}

    def is_on(tensor: torch.Tensor) -> bool:
        return not tensor.is_cpu and any(wants() for wants in _drawing)

    def twin_of(own: torch.Generator) -> torch.Generator:
        key = internals.generator_key(own)
        if key not in twins or own.get_offset() == 0:  # It has been seeded since its last draw.
            twins[key] = torch.Generator().manual_seed(own.initial_seed())
            own.set_offset(4)
        return twins[key]

    def draw(operator: Operator, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        tensor = next(value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor))
        if not is_on(tensor) or generators.is_switched_off(operator, args, kwargs):
            return proceed()
        tell()
        args, kwargs = internals.tree_map_only(torch.Generator, twin_of, (args, kwargs))
        return fallback.on_host(operator, args, kwargs, tensor.device)

    for operator in dispatcher.operators(generators.PLAIN_RANDOM_OPS):
        dispatcher.intercept(operator, draw)

    @patch(nn.functional, "scaled_dot_product_attention")
    def attend(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        dropout = args[4] if len(args) > 4 else kwargs.get("dropout_p")
        if not (dropout and is_on(args[0] if args else kwargs["query"])):
            return original(*args, **kwargs)
        with flags.holding(_PLAIN_ATTENTION):
            return original(*args, **kwargs)

    def recur(original: Callable[..., Any], rnn: nn.RNNBase, /, *args: Any, **kwargs: Any) -> Any:
        if not (rnn.training and rnn.dropout and is_on(next(rnn.parameters()))):
            return original(rnn, *args, **kwargs)
        with flags.holding(_PLAIN_RNN):
            return original(rnn, *args, **kwargs)

    for layer in (nn.RNN, nn.LSTM, nn.GRU):
        patch(layer, "forward")(recur)


def follow_setting(probe: "Probe") -> None:
    def tell() -> None:
        probe.notify(
            f"the GPU's random numbers, first at {probe.sites.here()}, came from the CPU's generator. "
            "Without draws=cpu they are others on each kind of device.",
            topic="draws",
        )

    install(lambda: probe.settings.get("draws") == "cpu", tell)
