"""Records ops: an eager one as it runs, and a compiled call by interpreting its jaxpr on the side.

The replay is not bit-equal to what XLA fuses, so the real results follow as one more op that the replayed
ones feed. A loop is treated alike: its first rounds op by op, and then the whole.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from samebits.frameworks.jax import internals, programs, tensors
from samebits.probe.identity import ByIdentity
from samebits.probe.oplog import Where
from samebits.probe.trace import Operation, Trace
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.window import OpWindow

_Value = tuple[int, Any]
"""With its key in the trace."""
_FROM_OUTSIDE = -1
_ROUNDS = 3
_MAX_REPLAYED = 20_000
_CALLS = re.compile(r"p?jit|closed_call|core_call|remat2?|checkpoint|custom_(jvp|vjp)_call(_jaxpr)?")
_POINTWISE = re.compile(
    r"add|add_any|sub|mul|div|exp|log|log1p|logistic|tanh|r?sqrt|(integer_)?pow|erf|sin|cos"
)
_EXACT = re.compile(
    r"broadcast_in_dim|reshape|transpose|squeeze|(dynamic_)?slice|concatenate|select_n|neg|max|min|abs|copy"
    r"|stage|stop_gradient|gather|bitcast_convert_type|reduce_precision|nextafter"
)
_PRECISION = ("precision", "preferred_element_type", "new_dtype", "weak_type")


class _Context(NamedTuple):
    """What an equation inherits from those around it."""

    where: Where
    is_fixed: bool
    """Within JAX's own functions. They are traced once, and keep the line of whoever called them first."""


class _CannotReplay(Exception):
    """The equation would act on the world a second time, or there have been too many."""


class Recorder:
    def __init__(self, window: "OpWindow") -> None:
        self._window, self._trace, self._sites = window, Trace(window), window.probe.sites
        self._budget = 0
        self._keys = count(_FROM_OUTSIDE - 1, -1)
        self._alive: ByIdentity[int] = ByIdentity()
        self._layers: dict[int, tuple[Any, Site | None, str]] = {}
        window.buffers.append(self._key_of)
        internals.on_traceback_taken(self._note_layer)

    @property
    def is_open(self) -> bool:
        return self._window.open

    def _key_of(self, value: Any) -> int | None:
        return self._alive.get(internals.storage_of(value))

    def _given(self, values: Sequence[Any]) -> list[_Value]:
        return [(self._key_of(value) or _FROM_OUTSIDE, value) for value in values]

    def _keyed(self, result: Any) -> _Value:
        """Keys are never used twice, unlike addresses."""
        key, array = next(self._keys), internals.storage_of(result)
        if tensors.is_concrete(array):
            self._alive[array] = key
        return key, result

    def _note_layer(self, traceback: Any) -> None:
        """Which Keras layer is running shows only on the live stack."""
        if id(traceback) not in self._layers and not self._window.is_over:
            with self._window.probe.observing():
                if path := self._sites.module():
                    self._layers[id(traceback)] = traceback, self._sites.here(), path

    def _locate(self, source: Any, outer: Where) -> Where:
        backward = outer[2] or internals.is_backward(source)
        if layer := self._layers.get(id(source.traceback)):
            return layer[1], layer[2], backward
        line = next(internals.lines_of(source, self._sites.user_file), None)
        path = ".".join(filter(None, [outer[1], *internals.scopes_of(source)]))
        return Site(*line) if line else outer[0], path or None, backward

    def before(self, name: str, jaxpr: Any, args: Sequence[Any]) -> Callable[[Sequence[Any]], None]:
        """Returns what notes the real results."""
        where = self._locate(internals.current_source(), (self._sites.here(), None, False))
        program, equations = programs.describe(jaxpr), jaxpr.eqns
        given = self._given(args)
        op = Operation(name, where, given, (), random=program.is_library and program.draws)
        if program.is_library and len(equations) == 1 and equations[0].invars == jaxpr.jaxpr.invars:
            if not (op.random or any(programs.bodies(equations[0]))):
                op = _operation(equations[0], where, given)
        elif not op.random and len(args) == len(jaxpr.jaxpr.invars):
            replayed: list[_Value] = []
            self._budget = _MAX_REPLAYED
            # However it fails, the real call still gets its op.
            with suppress(Exception), jax.debug_nans(False), jax.debug_infs(False):
                replayed[:] = self._replay(jaxpr, given, _Context(where, program.is_library), replayed)
            op.inputs = [*given, *replayed]

        def note(results: Sequence[Any]) -> None:
            op.outputs = [self._keyed(result) for result in results]
            self._trace.note(op)

        return note

    def _replay(
        self, jaxpr: Any, args: Sequence[_Value], context: _Context, left: list[_Value]
    ) -> list[_Value]:
        """If it cannot go on, `left` gets the values that it had come to."""
        opened = programs.opened(jaxpr)
        constants = self._given(getattr(jaxpr, "consts", ()))
        values = dict(zip([*opened.constvars, *opened.invars], [*constants, *args], strict=True))
        last_use = {v: eqn for eqn in opened.eqns for v in eqn.invars if not isinstance(v, Literal)}
        for variable in opened.outvars:
            if not isinstance(variable, Literal):
                last_use.pop(variable, None)

        def read(atom: Any) -> _Value:
            if isinstance(atom, Literal):
                return _FROM_OUTSIDE, np.asarray(atom.val, getattr(atom.aval, "dtype", None))
            return values[atom]

        try:
            for equation in opened.eqns:
                results = self._run(equation, [*map(read, equation.invars)], context, left)
                values.update(zip(equation.outvars, results, strict=True))
                for variable in equation.invars:
                    if not isinstance(variable, Literal) and last_use.get(variable) is equation:
                        values.pop(variable, None)
        except Exception:
            left += values.values()
            raise
        return [*map(read, opened.outvars)]

    def _run(self, equation: Any, args: list[_Value], outer: _Context, left: list[_Value]) -> list[_Value]:
        if not equation.outvars:  # It only prints, or the like.
            return []
        name, params, bodies = equation.primitive.name, equation.params, list(programs.bodies(equation))
        inner = [*map(programs.describe, bodies)]
        where = outer.where if outer.is_fixed else self._locate(equation.source_info, outer.where)
        is_library = name in ("jit", "pjit") and inner[0].is_library
        context = _Context(where, outer.is_fixed or is_library)
        replay = partial(self._replay, context=context, left=left)
        op = _operation(equation, where, args)
        if is_library and inner[0].draws:
            op.name, op.random = params["name"], True
        elif _CALLS.fullmatch(name):
            return replay(bodies[0], args)
        elif name == "cond":
            return replay(bodies[int(np.clip(np.asarray(args[0][1]), 0, len(bodies) - 1))], args[1:])
        elif name in _FIRST_ROUNDS and not context.is_fixed:
            op.inputs = [*args, *_FIRST_ROUNDS[name](params, args, replay)]
        self._budget -= 1
        if self._budget < 0 or programs.acts_on_the_world(equation):
            left += op.inputs
            raise _CannotReplay
        op.outputs = results = [(next(self._keys), r) for r in internals.bind(equation, [v for _, v in args])]
        self._trace.note(op)
        return results


_Replay = Callable[[Any, Sequence[_Value]], list[_Value]]


def _scan_rounds(params: Any, args: list[_Value], replay: _Replay) -> list[_Value]:
    (fixed, carried), length = internals.scan_layout(params), params["length"]
    carry, outputs = args[fixed : fixed + carried], []
    for index in range(length)[:: -1 if params["reverse"] else 1][:_ROUNDS]:
        items = [(key, value[index]) for key, value in args[fixed + carried :]]
        results = replay(params["jaxpr"], [*args[:fixed], *carry, *items])
        carry = results[:carried]
        outputs += results[carried:]
    return carry + outputs


def _while_rounds(params: Any, args: list[_Value], replay: _Replay) -> list[_Value]:
    tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = args[fixed:]
    for _ in range(_ROUNDS):
        if np.asarray(replay(params["cond_jaxpr"], [*args[:tested], *carry])[0][1]).all():
            carry = replay(params["body_jaxpr"], [*args[tested:fixed], *carry])
    return carry


_FIRST_ROUNDS = {"scan": _scan_rounds, "while": _while_rounds}


def _operation(equation: Any, where: Where, args: Sequence[_Value]) -> Operation:
    name = equation.primitive.name
    plain = {
        k: v for k, v in equation.params.items() if isinstance(v, int | float | str) and k not in _PRECISION
    }
    # Sums over batches of two sizes are other ops, and not two kernels that disagree.
    attributes = plain, [np.shape(value) for _, value in args]
    op = Operation(
        name, where, args, (), attributes, programs.is_random(name), bool(_POINTWISE.fullmatch(name))
    )
    if not (_EXACT.fullmatch(name) or "jaxpr" in equation.params or "body_jaxpr" in equation.params):
        op.in_float64 = partial(_in_float64, equation)
    return op


def _in_float64(equation: Any, args: list[Any]) -> list[Any]:
    changed: dict[str, Any] = dict.fromkeys({"precision", "preferred_element_type"} & equation.params.keys())
    if "new_dtype" in equation.params and jax.numpy.issubdtype(
        equation.params["new_dtype"], jax.numpy.floating
    ):
        changed["new_dtype"] = np.dtype("float64")
    try:
        with jax.enable_x64(True), jax.default_matmul_precision(None), jax.default_device("cpu"):
            results = internals.bind(equation, [*map(np.asarray, args)], **changed)
            return [np.asarray(result) if result.dtype == np.float64 else None for result in results]
    except Exception:  # It has no kernel for these dtypes.
        return []
