"""PyTorch's global generators, one for each device."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import dispatcher, internals
from samebits.frameworks.torch.internals import Operator
from samebits.probe.sources.arrival import own_generator_drawn
from samebits.probe.sources.entropy import fresh_seed
from samebits.probe.sources.generators import Controls, GlobalGenerator
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

PLAIN_RANDOM_OPS = (
    r"aten::_?(bernoulli|binomial|cauchy|exponential|geometric|log_normal|multinomial|normal|poisson|random"
    r"|randperm|rrelu_with_noise|sample_dirichlet|standard_gamma|uniform|native_dropout)_?"
)
_FUSED_RANDOM_OPS = r"aten::_(fused_dropout|cudnn_rnn|scaled_dot_product_(flash|efficient|cudnn)_attention)"
_RANDOM_OPS = f"{PLAIN_RANDOM_OPS}|{_FUSED_RANDOM_OPS}"
_SWITCHES = {"dropout", "dropout_p", "train", "training"}
_METHODS = ("manual_seed", "seed", "initial_seed", "get_state", "set_state")


class _Defaults:
    """The devices' default generators. Those of GPUs come to exist when their runtime starts."""

    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self.plain = {name: getattr(type(torch.default_generator), name) for name in _METHODS}
        self._known: dict[torch.device, tuple[torch.Generator, GlobalGenerator]] = {}
        self._add(torch.default_generator)

    def _add(self, generator: torch.Generator) -> None:
        def if_usable(name: str) -> Callable[..., Any]:
            method = partial(self.plain[name], generator)
            on_gpu = generator.device.type == "cuda"
            return lambda *args: None if on_gpu and internals.forked_from_cuda() else method(*args)

        controls = Controls(
            if_usable("manual_seed"),
            if_usable("get_state"),
            if_usable("set_state"),
            lambda state: digest_bytes(bytes(state.tolist())),
        )
        name = f"torch on {generator.device}"
        self._known[generator.device] = (
            generator,
            GlobalGenerator(self._probe, Source.TORCH_RANDOM, controls, name),
        )

    def add_all(self, generators: Iterable[torch.Generator]) -> None:
        for generator in generators:
            if generator.device not in self._known:
                self._add(generator)

    def of_device(self, device: torch.device) -> GlobalGenerator | None:
        return self._known[device][1] if device in self._known else None

    def find(self, generator: torch.Generator) -> GlobalGenerator | None:
        default, watched = self._known.get(generator.device, (None, None))
        return (
            watched
            if default is not None and internals.generator_key(default) == internals.generator_key(generator)
            else None
        )


def is_switched_off(operator: Operator, args: Any, kwargs: Any) -> bool:
    """Whether this call of an op that can draw does not, such as dropout in evaluation."""
    given = internals.by_name(operator, args, kwargs)
    switches = _SWITCHES.intersection(name for name, _ in internals.arguments_of(operator))
    return any(not given.get(name, name == "train") for name in switches)


def has_drawn_unseeded() -> bool:
    """The system's seeds have 64 bits, which hardly any script's do."""
    seed = torch.default_generator.initial_seed()
    untouched = torch.Generator().manual_seed(seed).get_state()
    return seed >= 1 << 48 and not torch.equal(untouched, torch.default_generator.get_state())


def install(probe: "Probe") -> None:
    defaults = _Defaults(probe)
    plain = defaults.plain
    internals.with_gpu_generators(defaults.add_all)

    # Every way to seed, `torch.manual_seed` and `torch.seed` included, ends in these methods.
    def manual_seed(self: torch.Generator, seed: int) -> Any:
        watched = defaults.find(self)
        return plain["manual_seed"](self, watched.script_seeds(seed) if watched else seed)

    def seed(self: torch.Generator) -> Any:
        watched = defaults.find(self)
        supplied = watched.script_seeds(None) if watched else fresh_seed(probe, 6)
        if supplied is None:
            return plain["seed"](self)
        plain["manual_seed"](self, supplied)
        return supplied

    def reader(name: str) -> Callable[[torch.Generator], Any]:
        def read(self: torch.Generator) -> Any:
            watched, method = defaults.find(self), partial(plain[name], self)
            return watched.script_reads(method, is_state=name == "get_state") if watched else method()

        return read

    def set_state(self: torch.Generator, state: torch.Tensor) -> Any:
        result = plain["set_state"](self, state)
        if watched := defaults.find(self):
            watched.script_set_state()
        return result

    def draw(operator: Operator, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        given = internals.by_name(operator, args, kwargs)
        own = given.get("generator")
        device = next(value.device for value in given.values() if isinstance(value, torch.Tensor))
        watched = defaults.of_device(device) if own is None else defaults.find(own)
        # A graph that is being captured cannot be reseeded.
        capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        if capturing or is_switched_off(operator, args, kwargs):
            return proceed()
        if watched is None and own is not None:
            own_generator_drawn(probe, own, internals.generator_key(own))
        return watched.draw(proceed, (), {}) if watched else proceed()

    internals.replace_generator_method("manual_seed", manual_seed)
    internals.replace_generator_method("seed", seed)
    if probe.knobs:
        internals.replace_generator_method("get_state", reader("get_state"))
        internals.replace_generator_method("initial_seed", reader("initial_seed"))
        internals.replace_generator_method("set_state", set_state)
        for operator in dispatcher.operators(_RANDOM_OPS) if dispatcher.CAN_INTERCEPT else ():
            dispatcher.intercept(operator, draw)
