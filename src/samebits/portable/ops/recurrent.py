"""LSTM, GRU and plain RNN layers. A step is one matrix product and one formula, forward and backward."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from samebits.portable.internals import can_apply_functions, own_above_autograd
from samebits.portable.ops.cells import CELLS, formulas
from samebits.portable.ops.matmul import product_stepwise
from samebits.portable.primitives.apply import new, stepwise
from samebits.portable.primitives.checks import require_one_dtype
from samebits.portable.registry import composite, own_op, widened


def _old_and_new(history: Tensor, is_reversed: bool) -> tuple[Tensor, Tensor]:
    """Of a history that has one entry more than there are steps."""
    return (history[1:], history[:-1]) if is_reversed else (history[:-1], history[1:])


def _gates(cell: str, *projections: Tensor) -> list[Tensor]:
    return [gate for projection in projections for gate in projection.chunk(CELLS[cell].gates, -1)]


@own_op
def recur(
    cell: str,
    is_reversed: bool,
    alive: Tensor | None,
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    states: Tensor,
) -> tuple[Tensor, Tensor]:
    """The history of the states, and the projections of the hidden ones."""
    history, hiddens = new(states, (len(inputs) + 1, *states.shape)), new(inputs, inputs.shape)
    history[-1 if is_reversed else 0] = states
    old, latest = _old_and_new(history, is_reversed)
    project = product_stepwise(old[:, 0], weight.t().contiguous(), bias, hiddens)
    gates = _gates(cell, inputs, hiddens)
    update = stepwise(formulas(CELLS[cell])[0], alive, *gates, *old.unbind(1), out=latest.unbind(1))
    for step in range(len(inputs))[:: -1 if is_reversed else 1]:
        project(step)
        update(step)
    return history, hiddens


@own_op
def recur_backward(
    cell: str,
    is_reversed: bool,
    alive: Tensor | None,
    inputs: Tensor,
    weight: Tensor,
    history: Tensor,
    hiddens: Tensor,
    of_outputs: Tensor,
    of_states: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of both projections, and of the first states."""
    start, end = (-1, 0) if is_reversed else (0, -1)
    # What reaches a state around the hidden projection, and what reaches it through that.
    carried, recurrent = new(history, history.shape), new(history, history[:, 0].shape)
    carried[end], recurrent[end] = of_states, 0
    of_inputs, of_hiddens = new(inputs, inputs.shape), new(inputs, inputs.shape)
    (old, _), (old_carried, new_carried), (old_recurrent, new_recurrent) = (
        _old_and_new(tensor, is_reversed) for tensor in (history, carried, recurrent)
    )
    update = stepwise(
        formulas(CELLS[cell])[1],
        *(alive, *_gates(cell, inputs, hiddens), *old.unbind(1)),
        *(of_outputs, new_recurrent, *new_carried.unbind(1)),
        out=[*_gates(cell, of_inputs, of_hiddens), *old_carried.unbind(1)],
    )
    project = product_stepwise(of_hiddens, weight, None, old_recurrent)
    for step in range(len(inputs))[:: 1 if is_reversed else -1]:
        update(step)
        project(step)
    carried[start, 0] += recurrent[start]
    return of_inputs, of_hiddens, carried[start].clone()


def _in_plain_ops(cell: str, is_reversed: bool, *tensors: Any) -> tuple[Tensor, Tensor]:
    """What `_Layer` computes, by PyTorch's own cell. Its input weight is the identity."""
    alive, inputs, weight, bias, states = tensors
    take_step, outputs = own_above_autograd(getattr(torch.ops.aten, f"{cell}_cell").default), []
    identity = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
    for step in range(len(inputs))[:: -1 if is_reversed else 1]:
        previous = states.unbind() if len(states) > 1 else states[0]
        latest = take_step(inputs[step], previous, identity, weight, None, bias)
        latest = torch.stack(latest if len(states) > 1 else [latest])
        states = latest if alive is None else latest.where(alive[step], states)
        outputs.append(states[0])
    return torch.stack(outputs[:: -1 if is_reversed else 1]), states


class _Layer(torch.autograd.Function):
    """One direction of one layer, from the projected inputs on. It takes the arguments of `recur`."""

    @staticmethod
    def forward(context: Any, cell: str, is_reversed: bool, *tensors: Any) -> tuple[Tensor, Tensor]:
        history, hiddens = recur(cell, is_reversed, *tensors)
        context.cell, context.is_reversed = cell, is_reversed
        context.save_for_backward(*tensors, history, hiddens)
        return _old_and_new(history, is_reversed)[1][:, 0].clone(), history[0 if is_reversed else -1].clone()

    @staticmethod
    def backward(context: Any, of_outputs: Tensor, of_finals: Tensor) -> tuple[Tensor | None, ...]:
        (*given, history, hiddens), options = context.saved_tensors, (context.cell, context.is_reversed)
        if torch.is_grad_enabled():  # For a second derivative.
            needed = list(compress(given, context.needs_input_grad[2:]))
            results = _in_plain_ops(*options, *given)
            found = iter(torch.autograd.grad(results, needed, (of_outputs, of_finals), create_graph=True))
            return tuple(next(found) if is_needed else None for is_needed in context.needs_input_grad)
        of_inputs, of_hiddens, of_states = recur_backward(
            *options, *given[:3], history, hiddens, of_outputs, of_finals
        )
        flat = of_hiddens.flatten(0, 1)
        old = _old_and_new(history, context.is_reversed)[0][:, 0].flatten(0, 1)
        of_bias = flat.sum(0) if context.needs_input_grad[5] else None
        with torch.autocast(flat.device.type, enabled=False):
            return None, None, None, of_inputs, flat.t() @ old, of_bias, of_states


_layer: Callable[..., Any] = _Layer.apply


@widened
def _layers(
    x: Tensor,
    cell: str,
    alive: Tensor | None,
    states: Tensor,
    parameters: tuple[Any, ...],
    layers: int,
    dropout: float,
    directions: int,
) -> tuple[Tensor, ...]:
    size, finals = len(parameters) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            own = parameters[number * size : (number + 1) * size]
            weight, hidden_weight, bias, hidden_bias = (*own, None, None)[:4]
            inputs = torch.ops.aten.linear.default(x.contiguous(), weight, bias)
            output, final = _layer(
                cell, direction == 1, alive, inputs, hidden_weight, hidden_bias, states[:, number]
            )
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1) if directions > 1 else outputs[0]
        x = torch.dropout(x, dropout, True) if layer < layers - 1 else x
    return x, *(torch.stack(kind) for kind in zip(*finals, strict=True))


def _over_steps(
    cell: str,
    x: Tensor,
    initial: Any,
    parameters: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
    alive: Tensor | None = None,
) -> Any:
    states = initial if CELLS[cell].states > 1 else [initial]
    if states[0].shape != states[-1].shape or not (x.numel() and can_apply_functions()):
        return NotImplemented  # With projections, and without oneDNN, PyTorch makes these of plain ops.
    if torch.is_autocast_enabled(x.device.type):  # The layer before may have given 16 bits.
        x, *states = (tensor.to(parameters[0].dtype) for tensor in (x, *states))
    require_one_dtype(x, *states, *parameters)
    x, directions = x.transpose(0, 1) if batch_first else x, 1 + is_bidirectional
    with torch.autocast(x.device.type, enabled=False):
        y, *finals = _layers(
            x, cell, alive, torch.stack(states), tuple(parameters), layers, dropout * training, directions
        )
    return y.transpose(0, 1) if batch_first else y, *finals


def _recurrent(cell: str, x: Tensor, *args: Any) -> Any:
    if not isinstance(args[2], list):
        return _over_steps(cell, x, *args)
    batch_sizes, *options = *args, False  # A packed sequence.
    alive = (torch.arange(int(batch_sizes[0]), device="cpu") < batch_sizes[:, None]).to(x.device)
    steps = x.new_zeros(*alive.shape, x.shape[1]).index_put((alive,), x)
    arguments: Any = cell, steps, *options, alive[..., None]
    found = _over_steps(*arguments)
    return found if found is NotImplemented else (found[0][alive], *found[1:])


def _one_step(cell: str, x: Tensor, states: Any, *parameters: Tensor | None) -> Any:
    """On a GPU, PyTorch has fused kernels for single cells too."""
    initial = [state[None] for state in states] if CELLS[cell].states > 1 else states[None]
    found = _over_steps(cell, x[None], initial, parameters, True, 1, 0, False, False, False)
    if found is NotImplemented:
        return found
    return tuple(state[0] for state in found[1:]) if CELLS[cell].states > 1 else found[1][0]


for _name in CELLS:
    composite(_name)(partial(_recurrent, _name))
    composite(f"{_name}_cell")(partial(_one_step, _name))
