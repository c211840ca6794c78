"""TensorFlow's global sources of random numbers: its ops' seeds, the global `Generator`, and XLA's own."""

import inspect
import os
import random
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from samebits.frameworks.tensorflow import internals
from samebits.probe.patches import patch
from samebits.probe.sources.entropy import fresh_seed
from samebits.probe.sources.generators import Controls, GlobalGenerator
from samebits.probe.supply import as_seed
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_SEED_LIMIT = 2**31 - 1
# For these, a seed of 0 means the system's entropy, whatever the global seed.
_SEEDLESS = (
    (tf.image, "sample_distorted_bounding_box"),
    (tf.nn, "fractional_max_pool"),
    (tf.nn, "fractional_avg_pool"),
)
_STATELESS = {
    "random_uniform": tf.raw_ops.StatelessRandomUniform,
    "random_uniform_int": tf.raw_ops.StatelessRandomUniformInt,
    "random_standard_normal": tf.raw_ops.StatelessRandomNormal,
    "truncated_normal": tf.raw_ops.StatelessTruncatedNormal,
    "multinomial": tf.raw_ops.StatelessMultinomial,
}


class _Supplied(int):
    """A seed that the script did not choose."""


def _shuffle(value: Any, seed: Any, name: str | None = None) -> Any:
    """XLA has no StatelessShuffle."""
    return tf.gather(value, tf.argsort(tf.random.stateless_uniform(tf.shape(value)[:1], seed)), name=name)


def _arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """By name, and without the second seed."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return {name: value for name, value in given.items() if name != "seed2"}


def _without_state(stateless: Callable[..., Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An eager stateful op keeps a kernel for each pair of seeds, which would fill the memory."""
    if not (isinstance(kwargs.get("seed"), _Supplied) and tf.executing_eagerly()):
        return original(*args, **kwargs)
    return stateless(**_arguments(original, args, kwargs) | {"seed": [kwargs["seed"], kwargs["seed2"]]})


def _is_derived(probe: "Probe") -> bool:
    """Whether seeds come from the run's key, and not from the system."""
    return bool(probe.seeding or probe.knobs)


def _is_supplied(probe: "Probe") -> bool:
    """Op determinism refuses whatever has no seed, so it gets one even where nothing asks for a fixed one."""
    return _is_derived(probe) or probe.settings.get("deterministic") == "on"


def _system_seed() -> int:
    return as_seed(os.urandom(8))


class OpSeeds:
    """Gives seeds to the ops that would have none. A global seed would also change those that have their own.

    An op of a graph gets its seeds when it is traced, so that is its one draw.
    """

    def __init__(self, probe: "Probe") -> None:
        self._probe, self._process = probe, os.getpid()
        self._seeds = random.Random(0 if _is_derived(probe) else _system_seed())
        controls = Controls(self._seed, self._get_state, self._set_state, id)
        self._watched = watched = GlobalGenerator(probe, Source.TENSORFLOW_RANDOM, controls)

        @patch(*internals.SET_GLOBAL_SEED)
        def set_seed(original: Callable[[Any], None], seed: Any) -> None:
            original(watched.script_seeds(seed))

        @patch(*internals.SEEDS_OF_OP)
        def get_seed(original: Callable[[Any], Any], op_seed: Any) -> Any:
            if op_seed is None and internals.seed_in_force() is None and _is_supplied(probe):
                return self._draw()
            return original(op_seed)

        for namespace, name in _SEEDLESS:
            patch(namespace, name)(self._with_seed)
        for name, stateless in _STATELESS.items():
            patch(internals.stateful_random, name)(partial(_without_state, stateless))

    def _with_seed(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = _arguments(original, args, kwargs)
        if not given.get("seed") and _is_supplied(self._probe):
            given["seed"] = self._draw()[0]
        return original(**given)

    def _draw(self) -> tuple[int, int]:
        self._watched.seeded = False  # A global seed that the script has set does not reach this op.
        first, second = self._watched.draw(self._seeds.sample, (range(1, _SEED_LIMIT), 2), {})
        return _Supplied(first), second

    def _seed(self, seed: int) -> None:
        self._seeds.seed(seed)
        # `samebits.seed` outranks an earlier `set_seed`. A forked child must not touch the runtime.
        if self._probe.seeding and os.getpid() == self._process:
            internals.swap_global_seed((None, None))
            internals.restart_random_kernels()

    def _get_state(self) -> Any:
        return self._seeds.getstate(), internals.swap_global_seed()

    def _set_state(self, state: Any) -> None:
        self._seeds.setstate(state[0])
        internals.swap_global_seed(state[1])


class Generators:
    """Seeds each `Generator` that would start from the system's entropy.

    In a diagnostic launch the global one starts from a constant, and each draw's key comes from its line.
    """

    def __init__(self, probe: "Probe") -> None:
        self._probe, self._process = probe, os.getpid()
        self._unseeded: Any = None
        self._last_seed = 0 if _is_derived(probe) else _system_seed()
        controls = Controls(self._seed, self._get_state, self._set_state, id)
        self._watched = GlobalGenerator(probe, Source.TENSORFLOW_GENERATOR, controls)
        generator = tf.random.Generator
        from_system = generator.from_non_deterministic_state.__func__

        def from_non_deterministic_state(cls: Any, alg: Any = None) -> Any:
            if not _is_supplied(probe):
                return from_system(cls, alg)
            return cls.from_seed(fresh_seed(probe, 16) or _system_seed(), alg)

        generator.from_non_deterministic_state = classmethod(from_non_deterministic_state)
        namespaces = tf.random, tf.random.experimental
        internals.patch_everywhere(tf.random.get_global_generator, namespaces, self._get_global)

        @patch(generator, "reset_from_seed")
        def reset_from_seed(original: Callable[..., None], own: Any, seed: Any) -> None:
            is_global = own is internals.global_generator() and not tf.is_symbolic_tensor(seed)
            original(own, self._watched.script_seeds(seed) if is_global else seed)

        if probe.knobs:
            self._watch_draws()

    def _get_global(self, original: Callable[[], Any]) -> Any:
        if internals.global_generator() is None and _is_supplied(self._probe):
            with tf.init_scope():
                self._unseeded = tf.random.Generator.from_seed(self._last_seed)
            tf.random.set_global_generator(self._unseeded)
        return original()

    def _watch_draws(self) -> None:
        def seed_of_line(own: Any) -> int | None:
            if own is not self._unseeded or self._watched.seeded or self._probe.seeding:
                return None
            seed: int = self._watched.draw(lambda: self._last_seed, (), {})
            return seed

        @patch(*internals.KEY_AND_COUNTER)
        def prepare(original: Callable[..., Any], own: Any, shape: Any) -> Any:
            key, counter = original(own, shape)
            seed = seed_of_line(own)
            return key if seed is None else tf.bitwise.bitwise_xor(key, tf.constant(seed, key.dtype)), counter

        @patch(tf.random.Generator, "binomial")  # Its kernel reads the state itself.
        def binomial(original: Callable[..., Any], own: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (seed := seed_of_line(own)) is not None:
                own.skip(seed)
            return original(own, *args, **kwargs)

        @patch(tf.random.Generator, "reset")
        def reset(original: Callable[..., None], own: Any, state: Any) -> None:
            self._watched.seeded |= own is self._unseeded
            original(own, state)

    def _seed(self, seed: int) -> None:
        self._last_seed = seed
        if self._probe.seeding and os.getpid() == self._process and (own := internals.global_generator()):
            own.state.assign(tf.random.create_rng_state(seed, own.algorithm))

    def _get_state(self) -> Any:
        own = internals.global_generator()
        return self._last_seed, own, own and own.state.numpy()

    def _set_state(self, state: Any) -> None:
        self._last_seed, own, values = state
        tf.random.set_global_generator(own)
        if own:
            own.state.assign(values)


class XlaDraws:
    """XLA ignores the seeds of stateful ops. Each is traced as its stateless twin, seeded by a counter."""

    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._seeds = seeds = random.Random(0)
        self._counters: list[Any] = []  # A graph does not keep its variables alive.
        controls = Controls(seeds.seed, seeds.getstate, seeds.setstate, hash)
        self._watched = GlobalGenerator(probe, Source.XLA_RANDOM, controls)
        for name, stateless in (_STATELESS | {"random_shuffle": _shuffle}).items():
            patch(internals.stateful_random, name)(partial(self._trace, stateless))
        patch(tf.saved_model, "save")(self._export)

    def _export(self, original: Callable[..., None], obj: Any, *args: Any, **kwargs: Any) -> None:
        """A signature that was traced earlier holds counters, and an export refuses variables of no owner."""
        with ExitStack() as undo:
            if self._counters and hasattr(obj, "__dict__"):
                obj.draw_counters = list(self._counters)
                undo.callback(delattr, obj, "draw_counters")
            original(obj, *args, **kwargs)

    def _trace(self, stateless: Callable[..., Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (_is_derived(self._probe) and internals.is_tracing_for_xla()) or internals.is_exporting():
            return original(*args, **kwargs)
        given = _arguments(original, args, kwargs)
        seed = self._watched.draw(self._seeds.randrange, (_SEED_LIMIT,), {})
        with tf.init_scope():
            counter = internals.UnscopedVariable([seed, 0], trainable=False, dtype=tf.int64)
        self._counters.append(counter)
        return stateless(**given | {"seed": tf.cast(counter.assign_add([0, 1]), tf.int32)})


def install(probe: "Probe") -> None:
    for source in (OpSeeds, Generators, XlaDraws):
        source(probe)
