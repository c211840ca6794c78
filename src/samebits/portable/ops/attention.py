"""Scaled dot-product attention. Its scores are made for a few heads at a time, and again for the gradient."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.exponential import log
from samebits.portable.arithmetic.values import Value, where
from samebits.portable.ops.matmul import product
from samebits.portable.ops.softmax import exponentials, safe_softmax, softmax_gradient
from samebits.portable.primitives.apply import Index, apply, new
from samebits.portable.primitives.checks import Unsupported, require, require_one_dtype
from samebits.portable.primitives.devices import is_on_cpu
from samebits.portable.primitives.shapes import LAST, broadcast
from samebits.portable.registry import composite, kernel, widened

aten = torch.ops.aten
_SCORES_AT_ONCE = 1 << 18
"""For each thread, so that they stay in its cache."""
_THREADS_WORTH_A_GPU = 128


def _logits(score: Value, scale: Value, mask: Value | None, ahead: Value | None) -> Value:
    logit = score * scale if mask is None else score * scale + mask
    return logit if ahead is None else where(ahead > 0, -math.inf, logit)


def _weights(*operands: Any) -> tuple[Value, Value]:
    logits = _logits(*operands)
    peak, _, mass = exponentials(logits)
    return safe_softmax(logits), log(mass.to(peak.type)) + peak


def _score_gradient(gradient: Value, weight: Value, scale: Value) -> Value:
    return softmax_gradient(gradient, weight) * scale


def _scale(q: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale


def _weighted_parts(
    q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Iterator[Any]:
    """Some heads, their weights, and their rows' logarithmic masses."""
    (batch, heads, queries), keys = q.shape[:3], k.shape[2]
    mask = None if mask is None else mask.expand(batch, heads, queries, keys)
    ahead = Index(0, (queries, keys), (-1, 1)) if is_causal else None
    threads = torch.get_num_threads() if is_on_cpu(q) else _THREADS_WORTH_A_GPU
    step = max(_SCORES_AT_ONCE * threads // max(queries * keys, 1), 1)
    samples = max(step // max(heads, 1), 1)
    for sample in range(0, batch, samples):
        for head in range(0, heads, step):
            part = slice(sample, sample + samples), slice(head, head + step)
            scores, added = product(q[part], k[part].mT), None if mask is None else mask[part]
            yield part, *apply(_weights, scores, scale, added, ahead, over=LAST, dtype=q.dtype)


def _new_heads(like: Tensor, width: int) -> Tensor:
    """In the order in which `like` lies in memory, as PyTorch's are."""
    strides = like.stride()
    order = sorted(range(3), key=lambda dim: -strides[dim]) if strides[3] == 1 and all(strides) else range(3)
    return new(like, (*like.shape[:3], width), order=(*order, 3))


@kernel("_scaled_dot_product_flash_attention_for_cpu")
@widened
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if dropout or not q.shape[:2] == k.shape[:2] == v.shape[:2]:
        raise Unsupported("with dropout or shared heads")
    out, masses = _new_heads(q, v.shape[-1]), new(q, q.shape[:3])
    for part, weights, mass in _weighted_parts(q, k, attn_mask, is_causal, _scale(q, scale)):
        product(weights, v[part], out=out[part])
        masses[part] = mass[..., 0]
    return out, masses


@kernel("_scaled_dot_product_flash_attention_for_cpu_backward")
@widened
def _attend_backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    masses: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    of_q, of_k, of_v = (_new_heads(tensor, tensor.shape[-1]) for tensor in (q, k, v))
    for part, weights, _ in _weighted_parts(q, k, attn_mask, is_causal, _scale(q, scale)):
        product(weights.mT, gradient[part], out=of_v[part])
        of_weights = product(gradient[part], v[part].mT)
        of_scores = apply(_score_gradient, of_weights, weights, _scale(q, scale), over=LAST)
        product(of_scores, k[part], out=of_q[part])
        product(of_scores.mT, q[part], out=of_k[part])
    return of_q, of_k, of_v


@widened
def _attend_in_steps(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, is_causal: bool, scale: float
) -> Tensor:
    """The same bits, from ops that can be differentiated for the mask, and twice."""
    logits = q @ k.mT * scale
    logits = logits if mask is None else logits + mask
    if is_causal:
        logits = logits.masked_fill(logits.new_ones(logits.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return torch.dropout(aten._safe_softmax(logits, -1), dropout, True) @ v


@composite()
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    require_one_dtype(q, k, v)
    require(min(q.ndim, k.ndim, v.ndim) >= 2, "query, key and value must have at least 2 dimensions")
    is_mask_usable = mask is None or mask.dtype in (torch.bool, torch.float32, q.dtype)
    require(is_mask_usable, "attn_mask must be bool, float, or of the query's dtype")
    if enable_gqa and not q.shape[-3] == k.shape[-3] == v.shape[-3]:
        k, v = (tensor.repeat_interleave(q.shape[-3] // tensor.shape[-3], -3) for tensor in (k, v))
    if mask is not None and mask.dtype is torch.bool:
        mask = q.new_zeros(mask.shape).masked_fill(~mask, -math.inf)
    if not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        batch = broadcast([tensor.shape[:-2] for tensor in (q, k, v)])
        q, k, v = (tensor.expand(*batch, -1, -1) for tensor in (q, k, v))
    is_fused = q.ndim == 4 and not dropout and torch.backends.cuda.flash_sdp_enabled()
    if is_fused and not (mask is not None and mask.requires_grad):
        fused = aten._scaled_dot_product_flash_attention_for_cpu.default
        return fused(q, k, v, 0, is_causal, attn_mask=mask, scale=scale)[0]
    return _attend_in_steps(q, k, v, mask, dropout, is_causal, _scale(q, scale))
