"""Tells from its jaxpr what a program does."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
from jax.extend.core import Jaxpr, Literal

from samebits.frameworks.jax import internals

# What JAX and Optax compile for themselves are ops to the user, not models.
_LIBRARY = re.compile(f"({re.escape(os.path.dirname(jax.__file__))}|.*-packages.optax){re.escape(os.sep)}")
_LOOPS = ("scan", "while")
_CONTRACTIONS = re.compile(r"(ragged_)?dot_general|conv_general_dilated")
_RANDOM = re.compile(r"random_(bits|seed|split|fold_in|gamma)|threefry.*|rng_.*")
_STEP_OF_PATH = re.compile(r"[^\[\]'.<>]+")


class Program(NamedTuple):
    is_library: bool = False
    """One of JAX's own functions, such as `jnp.mean`, or one primitive."""
    contracts: bool = False
    draws: bool = False
    has_effects: bool = False
    differentiates: bool = False
    updates: bool = False
    """It goes on to compute with a gradient."""
    trains: bool = False
    """It does so in a loop."""


_known: "WeakKeyDictionary[Jaxpr, Program]" = WeakKeyDictionary()


def opened(jaxpr: Any) -> Jaxpr:
    """Before JAX 0.12, one with constants is a wrapper of another class."""
    inner: Jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    return inner


def bodies(equation: Any) -> Iterator[Jaxpr]:
    for value in equation.params.values():
        values = value if isinstance(value, tuple) else (value,)
        yield from (body for body in values if isinstance(opened(body), Jaxpr))


def is_in_library(file: str | None) -> bool:
    return bool(file and _LIBRARY.match(file))


def is_random(primitive: str) -> bool:
    return bool(_RANDOM.fullmatch(primitive))


def acts_on_the_world(equation: Any) -> bool:
    is_direct = bool(equation.effects) or "callback" in equation.primitive.name
    return is_direct or any(describe(body).has_effects for body in bodies(equation))


def describe(jaxpr: Jaxpr) -> Program:
    jaxpr = opened(jaxpr)
    if jaxpr not in _known:
        _known[jaxpr] = _analyse(jaxpr)
    return _known[jaxpr]


def _analyse(jaxpr: Jaxpr) -> Program:
    contracts = draws = has_effects = updates = trains = runs_loop = False
    gradients: set[Any] = set()
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, [*map(describe, bodies(equation))]
        contracts |= bool(_CONTRACTIONS.fullmatch(name)) or any(body.contracts for body in inner)
        draws |= is_random(name) or any(body.draws for body in inner)
        has_effects |= acts_on_the_world(equation)
        runs_loop |= name in _LOOPS and not all(body.is_library for body in inner)
        if internals.is_backward(equation.source_info):
            gradients.update(equation.outvars)
            continue
        updates |= any(not isinstance(v, Literal) and v in gradients for v in equation.invars)
        updates |= any(body.updates for body in inner)
        trains |= any(body.trains or (body.updates and name in _LOOPS) for body in inner)
        if any(body.differentiates for body in inner):
            gradients.update(equation.outvars)
    is_library = is_in_library(jaxpr.debug_info.func_filename) and not (runs_loop or gradients)
    return Program(is_library, contracts, draws, has_effects, bool(gradients), updates, trains)


_names: "WeakKeyDictionary[Jaxpr, tuple[list[str], list[str]]]" = WeakKeyDictionary()


def names_of(jaxpr: Jaxpr) -> tuple[list[str], list[str]]:
    """Of its arguments and its results, spelt as `tensors.named` does."""
    jaxpr = opened(jaxpr)
    if jaxpr not in _names:
        info: Any = jaxpr.debug_info
        results = info.result_paths if isinstance(info.result_paths, tuple) else ()
        _names[jaxpr] = (
            [_dotted(path) for path in info.arg_names or ()],
            [_dotted(path.removeprefix("result")) for path in results],
        )
    return _names[jaxpr]


def _dotted(path: str) -> str:
    return ".".join(_STEP_OF_PATH.findall(path))
