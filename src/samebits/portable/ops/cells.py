"""One step of each recurrent cell as a formula, with its gradient."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from samebits.portable.arithmetic.exponential import sigmoid, tanh
from samebits.portable.arithmetic.values import Formula, Value, constant, fma, where
from samebits.portable.ops.activations import relu, sigmoid_backward, tanh_backward

Values = Sequence[Value]
Backward = Callable[[Values], tuple[Values, Values, Values]]
"""From the gradients of the new states to those of the two projections, and of the old states around them."""


def _lstm(inputs: Values, hiddens: Values, states: Values) -> tuple[Values, Backward]:
    admit, forget, candidate, emit = (a + b for a, b in zip(inputs, hiddens, strict=True))
    admit, forget, candidate, emit = sigmoid(admit), sigmoid(forget), tanh(candidate), sigmoid(emit)
    cell = fma(forget, states[1], admit * candidate)
    squashed = tanh(cell)

    def backward(gradients: Values) -> tuple[Values, Values, Values]:
        of_cell = gradients[1] + tanh_backward(gradients[0] * emit, squashed)
        gates = (
            sigmoid_backward(of_cell * candidate, admit),
            sigmoid_backward(of_cell * states[1], forget),
            tanh_backward(of_cell * admit, candidate),
            sigmoid_backward(gradients[0] * squashed, emit),
        )
        return gates, gates, (constant(0, cell.type), of_cell * forget)

    return (emit * squashed, cell), backward


def _gru(inputs: Values, hiddens: Values, states: Values) -> tuple[Values, Backward]:
    reset, keep = sigmoid(inputs[0] + hiddens[0]), sigmoid(inputs[1] + hiddens[1])
    candidate = tanh(fma(reset, hiddens[2], inputs[2]))

    def backward(gradients: Values) -> tuple[Values, Values, Values]:
        of_candidate = tanh_backward(gradients[0] * (1 - keep), candidate)
        of_reset = sigmoid_backward(of_candidate * hiddens[2], reset)
        of_keep = sigmoid_backward(gradients[0] * (states[0] - candidate), keep)
        shared = of_reset, of_keep
        return (*shared, of_candidate), (*shared, of_candidate * reset), [gradients[0] * keep]

    return [fma(keep, states[0] - candidate, candidate)], backward


def _plain(is_tanh: bool, inputs: Values, hiddens: Values, states: Values) -> tuple[Values, Backward]:
    y = (tanh if is_tanh else relu)(inputs[0] + hiddens[0])

    def backward(gradients: Values) -> tuple[Values, Values, Values]:
        gates = [tanh_backward(gradients[0], y) if is_tanh else where(y <= 0, 0, gradients[0])]
        return gates, gates, [constant(0, y.type)]

    return [y], backward


class Cell(NamedTuple):
    step: Callable[[Values, Values, Values], tuple[Values, Backward]]
    gates: int
    states: int


CELLS = {
    "lstm": Cell(_lstm, 4, 2),
    "gru": Cell(_gru, 3, 1),
    "rnn_tanh": Cell(partial(_plain, True), 1, 1),
    "rnn_relu": Cell(partial(_plain, False), 1, 1),
}


@cache
def formulas(cell: Cell) -> tuple[Formula, Formula]:
    """A sequence that is not `alive` at a step hands its states, and their gradients, through."""
    first_state, end = 2 * cell.gates, 2 * cell.gates + cell.states

    def step(operands: Values) -> tuple[Values, Backward]:
        inputs, hiddens = operands[: cell.gates], operands[cell.gates : first_state]
        return cell.step(inputs, hiddens, operands[first_state:end])

    def chosen(alive: Value | None, values: Values, otherwise: Sequence[Value | float]) -> tuple[Value, ...]:
        return tuple(
            a if alive is None else where(alive != 0, a, b) for a, b in zip(values, otherwise, strict=True)
        )

    def forward(alive: Value | None, *operands: Value) -> tuple[Value, ...]:
        return chosen(alive, step(operands)[0], operands[first_state:])

    def backward(alive: Value | None, *operands: Value) -> tuple[Value, ...]:
        of_output, recurrent, carried, *others = operands[end:]
        gradients = [of_output + (recurrent + carried), *others]
        inputs, hiddens, states = step(operands)[1](gradients)
        return chosen(alive, [*inputs, *hiddens, *states], [*[0] * first_state, *gradients])

    return forward, backward
