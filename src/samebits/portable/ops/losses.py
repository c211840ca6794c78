"""Losses. Cross-entropy, L1, KL divergence and the like are made of other ops by PyTorch."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.basics import at_least, at_most, sign
from samebits.portable.arithmetic.exponential import log, log1p, softplus
from samebits.portable.arithmetic.values import Formula, Value, fma, where
from samebits.portable.ops.elementwise import divide
from samebits.portable.primitives.apply import apply, new
from samebits.portable.primitives.checks import require, require_all, require_indices
from samebits.portable.primitives.shapes import broadcast
from samebits.portable.primitives.sums import sums
from samebits.portable.registry import composite, kernel, reject, widened

NONE, MEAN, SUM = range(3)
Optional = Tensor | None


def _reduced(formula: Formula, reduction: int, x: Tensor, target: Tensor, *options: Any) -> Any:
    if reduction == NONE:
        return apply(formula, x, target, *options)
    shape = broadcast([x.shape, target.shape])
    loss = sums(formula, range(len(shape)), x, target, *options).view(())
    count = math.prod(shape) if reduction == MEAN else 1
    return apply(divide, loss, count, dtype=torch.result_type(x, target))


@cache
def _scaled(slope: Formula) -> Formula:
    return lambda x, gradient, count, *operands: slope(x, *operands) * (gradient / count)


def _gradient(
    slope: Formula, gradient: Tensor, x: Tensor, target: Tensor, reduction: int, *options: Any
) -> Any:
    return apply(_scaled(slope), x, gradient, x.numel() if reduction == MEAN else 1, target, *options)


def _define(name: str, formula: Formula, slope: Formula, *defaults: float) -> None:
    def forward(x: Tensor, target: Tensor, reduction: int = MEAN, *options: float) -> Any:
        return _reduced(formula, reduction, x, target, *(options or defaults))

    kernel(name)(forward)
    kernel(f"{name}_backward")(partial(_gradient, slope))


def _huber(x: Value, target: Value, delta: Value) -> Value:
    gap = abs(x - target)
    return where(gap < delta, 0.5 * gap * gap, delta * fma(delta, -0.5, gap))


def _smooth_l1(x: Value, target: Value, beta: Value) -> Value:
    gap = abs(x - target)
    return where(gap < beta, 0.5 * gap * gap / beta, fma(beta, -0.5, gap))


_define("mse_loss", lambda x, target: (x - target) * (x - target), lambda x, target: 2 * (x - target))
_define("huber_loss", _huber, lambda x, target, delta: at_most(at_least(x - target, -delta), delta), 1)
_define(
    "smooth_l1_loss", _smooth_l1, lambda x, y, beta: where(abs(x - y) >= beta, sign(x - y), (x - y) / beta), 1
)
reject("huber_loss", lambda x, target, reduction=MEAN, delta=1: delta <= 0)
reject("smooth_l1_loss", lambda x, target, reduction=MEAN, beta=1: beta < 0)


def _weighted(loss: Value, weight: Value | None) -> Value:
    return loss if weight is None else loss * weight


def _binary_entropy(p: Value, target: Value, weight: Value | None) -> Value:
    return _weighted(fma(target - 1, at_least(log1p(-p), -100), -target * at_least(log(p), -100)), weight)


def _binary_entropy_slope(p: Value, target: Value, weight: Value | None) -> Value:
    return _weighted((p - target) / at_least((1 - p) * p, 1e-12), weight)


@kernel()
def binary_cross_entropy(p: Tensor, target: Tensor, weight: Optional = None, reduction: int = MEAN) -> Any:
    for name, tensor in (("input", p), ("target", target)):
        require_all((tensor >= 0) & (tensor <= 1), f"all elements of {name} should be between 0 and 1")
    return _reduced(_binary_entropy, reduction, p, target, weight)


@kernel()
def binary_cross_entropy_backward(
    gradient: Tensor, p: Tensor, target: Tensor, weight: Optional = None, reduction: int = MEAN
) -> Any:
    return _gradient(_binary_entropy_slope, gradient, p, target, reduction, weight)


def _logit_entropy(x: Value, target: Value, weight: Value | None, positive_weight: Value | None) -> Value:
    loss = fma(_weighted(target, positive_weight), softplus(-x), (1 - target) * softplus(x))
    return _weighted(loss, weight)


@kernel()
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Optional = None,
    positive_weight: Optional = None,
    reduction: int = MEAN,
) -> Any:
    return _reduced(_logit_entropy, reduction, x, target, weight, positive_weight)


def _picks(x: Tensor, target: Tensor, weight: Optional, ignored: int) -> tuple[int, Tensor, Tensor]:
    """The classes' dimension, each sample's index along it, and its weight, which is 0 if it is ignored."""
    dim = min(x.ndim - 1, 1)
    shape = x.shape[:dim] + x.shape[dim + 1 :]
    require(target.dtype in (torch.int64, torch.uint8), f"expected a Long or Byte target, not {target.dtype}")
    if target.shape != shape and (dim or target.numel() != 1):
        raise RuntimeError(f"size mismatch (got input: {list(x.shape)}, target: {list(target.shape)})")
    require(weight is None or weight.shape == (x.shape[dim],), "weight must have one element for each class")
    target = target.long().reshape(shape).unsqueeze(dim)
    counts = target != ignored
    classes = target.where(counts, 0)
    require_indices(classes, x.shape[dim], "Target")
    return dim, classes, counts if weight is None else weight[classes].where(counts, 0)


def _likelihood_terms(picked: Value, weight: Value) -> tuple[Value, Value]:
    return where(weight == 0, 0, -picked * weight), weight


def _likelihood_finish(loss: Value, weight: Value, reduction: str) -> tuple[Value, Value]:
    return loss / weight if reduction == "mean" else loss, weight


@kernel("nll_loss_forward", "nll_loss2d_forward")
def _negative_likelihood(x: Tensor, target: Tensor, weight: Optional, reduction: int, ignored: int) -> Any:
    dim, classes, weights = _picks(x, target, weight, ignored)
    picked = x.gather(dim, classes)
    if reduction == NONE and dim:
        return apply(_likelihood_terms, picked, weights)[0].squeeze(dim), x.new_zeros(())
    totals = [found.view(()) for found in sums(_likelihood_terms, [0], picked.view(-1), weights.reshape(-1))]
    return apply(_likelihood_finish, *totals, "mean" if reduction == MEAN else "sum", dtype=x.dtype)


def _likelihood_gradient(weight: Value, gradient: Value, total_weight: Value) -> Value:
    return where(weight == 0, 0, -weight * (gradient / total_weight))


@kernel("nll_loss_backward", "nll_loss2d_backward")
def _negative_likelihood_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Optional,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    dim, classes, weights = _picks(x, target, weight, ignored)
    gradient = gradient.unsqueeze(dim) if gradient.ndim else gradient
    divisor = total_weight if reduction == MEAN else 1
    slopes = apply(_likelihood_gradient, weights, gradient, divisor, dtype=x.dtype)
    return new(x, x.shape).zero_().scatter_(dim, classes, slopes)


def reduce_losses(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == NONE else losses.mean() if reduction == MEAN else losses.sum()


@composite()
@widened
def multi_margin_loss(
    x: Tensor, target: Tensor, p: float = 1, margin: float = 1, weight: Optional = None, reduction: int = MEAN
) -> Tensor:
    scores, classes = torch.atleast_2d(x), target.reshape(-1, 1)
    misses = (margin - scores.gather(1, classes) + scores).relu().pow(p).scatter(1, classes, 0)
    losses = misses.mean(1) if weight is None else misses.mean(1) * weight[classes[:, 0]]
    return reduce_losses(losses.view(target.shape), reduction)


@composite()
@widened
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """A sample's classes are those before its first -1."""
    scores, listed = torch.atleast_2d(x, target)
    counts = (listed < 0).cumsum(1) == 0
    classes = listed.where(counts, 0)
    is_other = torch.zeros_like(classes).scatter_add(1, classes, counts.long()) == 0
    misses = (1 - scores.gather(1, classes)[:, :, None] + scores[:, None]).relu()
    losses = misses.where(counts[:, :, None] & is_other[:, None], 0).sum((1, 2)) / scores.shape[1]
    return reduce_losses(losses.view(x.shape[:-1]), reduction)


_IMPOSSIBLE = -1e30
"""The logarithm of zero, for which minus infinity would make gradients NaN."""


@composite()
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """The forward recursion over labels with blanks between them, in float64."""
    x = (log_probs if log_probs.ndim == 3 else log_probs[:, None]).double().clamp(min=_IMPOSSIBLE)
    frames, lengths = (
        torch.as_tensor(given, device=x.device).reshape(-1).long()
        for given in (input_lengths, target_lengths)
    )
    require(bool(frames.max() <= len(x)), f"Expected input_lengths to have value at most {len(x)}")
    targets = targets.to(x.device)
    is_label = torch.arange(int(lengths.max()), device=x.device) < lengths[:, None]
    labels = is_label.new_full((len(lengths), 2 * is_label.shape[1] + 1), blank, dtype=torch.int64)
    listed = targets[: int(lengths.sum())] if targets.ndim == 1 else targets[:, : is_label.shape[1]][is_label]
    labels[:, 1::2][is_label] = listed.long()
    shifted = partial(torch.constant_pad_nd, value=_IMPOSSIBLE)
    cannot_skip = labels == torch.constant_pad_nd(labels, (2, 0), blank)[:, :-2]
    reached = shifted(x.new_zeros(len(lengths), 1), (0, labels.shape[1] - 1))
    for frame, emitted in enumerate(x.gather(2, labels.expand(len(x), -1, -1)).unbind()):
        earlier = shifted(reached, (2, 0))
        skipping = earlier[:, :-2].masked_fill(cannot_skip, _IMPOSSIBLE)
        paths = torch.stack([reached, earlier[:, 1:-1], skipping]).logsumexp(0)
        reached = torch.where(frame < frames[:, None], paths + emitted, reached)
    ends = torch.stack([2 * lengths, 2 * lengths + 1], 1)
    losses = -shifted(reached, (1, 0)).gather(1, ends).logsumexp(1)
    # PyTorch's gradient has this term, which the log-softmax before it cancels.
    mass = x.exp().sum(2).where(torch.arange(len(x), device=x.device)[:, None] < frames, 0).sum(0)
    is_impossible = losses > -_IMPOSSIBLE / 2
    losses = (losses + (mass - mass.detach())).masked_fill(is_impossible, 0 if zero_infinity else math.inf)
    losses = losses / lengths.clamp(min=1) if reduction == MEAN else losses
    return reduce_losses(losses if log_probs.ndim == 3 else losses[0], reduction).to(log_probs.dtype)
