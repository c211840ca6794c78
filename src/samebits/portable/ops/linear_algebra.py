"""Factorisations and solvers, column by column in float64. They suit initialisers and small systems."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.portable.internals import can_apply_functions
from samebits.portable.primitives.checks import Unsupported, require, require_one_dtype
from samebits.portable.primitives.shapes import broadcast
from samebits.portable.registry import composite, kernel


def _wide(matrices: Tensor, is_square: bool = True) -> Tensor:
    if matrices.is_complex():
        raise Unsupported(f"on {matrices.dtype}")
    require(matrices.is_floating_point(), f"expected matrices of floats, but got {matrices.dtype}")
    fits = matrices.ndim > 1 and (not is_square or matrices.shape[-1] == matrices.shape[-2])
    require(fits, f"expected {'square ' * is_square}matrices, but got {list(matrices.shape)}")
    return matrices.to(torch.float64, copy=True, memory_format=torch.contiguous_format)


def _identity(like: Tensor, columns: int) -> Tensor:
    identity = torch.eye(like.shape[-2], columns, dtype=like.dtype, device=like.device)
    return identity.repeat(*like.shape[:-2], 1, 1)


def _subtract_outer(block: Tensor, column: Tensor, row: Tensor) -> None:
    block.addcmul_(column, row, value=-1)


@kernel()
def linalg_qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder reflections, with LAPACK's signs."""
    r, rank = _wide(a, is_square=False), min(a.shape[-2:])
    reflections = []
    for n in range(rank):
        normal = r[..., n:, n : n + 1].clone()
        is_reduced = (normal[..., 1:, :] == 0).all(-2, keepdim=True)
        normal[..., :1, :] += normal.norm(dim=-2, keepdim=True).copysign(normal[..., :1, :])
        scaled = (2 * normal / normal.square().sum(-2, keepdim=True)).masked_fill(is_reduced, 0)
        reflections.append((normal, scaled))
        _subtract_outer(r[..., n:, n:], scaled, normal.mT @ r[..., n:, n:])
    size = a.shape[-2] if mode == "complete" else rank
    q = _identity(r, size)
    for n, (normal, scaled) in reversed(list(enumerate(reflections))):
        _subtract_outer(q[..., n:, n:], scaled, normal.mT @ q[..., n:, n:])
    return a.new_empty(0) if mode == "r" else q.to(a.dtype), r[..., :size, :].triu().to(a.dtype)


def _first_failure(is_bad: Tensor) -> Tensor:
    """LAPACK's `info`: counted from one, or zero."""
    return torch.cat([~is_bad.any(-1, keepdim=True), is_bad], -1).int().argmax(-1).int()


@kernel()
def linalg_cholesky_ex(
    a: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    factor = _wide(a.mT if upper else a)
    for n in range(a.shape[-1]):
        factor[..., n:, n] /= factor[..., n : n + 1, n].sqrt()
        below = factor[..., n + 1 :, n : n + 1].clone()
        _subtract_outer(factor[..., n + 1 :, n + 1 :], below, below.mT)
    info = _first_failure(~(factor.diagonal(0, -2, -1) > 0))
    _check(info, check_errors, "linalg.cholesky_ex", a)
    return (factor.tril().mT if upper else factor.tril()).to(a.dtype), info


def _check(info: Tensor, is_asked: bool, name: str, a: Tensor) -> None:
    if is_asked:
        torch.ops.aten._linalg_check_errors(info, name, is_matrix=a.ndim == 2)


def _substituted(triangle: Tensor, b: Tensor, upper: bool, has_unit_diagonal: bool = False) -> Tensor:
    require(triangle.shape[-1] == b.shape[-2], f"Incompatible shapes {[*triangle.shape]} and {[*b.shape]}")
    x = _wide(b.expand(*broadcast([triangle.shape[:-2], b.shape[:-2]]), -1, -1), is_square=False)
    for n in range(x.shape[-2])[:: -1 if upper else 1]:
        if not has_unit_diagonal:
            x[..., n, :] /= triangle[..., n, n : n + 1]
        others = slice(n) if upper else slice(n + 1, None)
        _subtract_outer(x[..., others, :], triangle[..., others, n : n + 1], x[..., n : n + 1, :].clone())
    return x


@kernel()
def linalg_solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return linalg_solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    return _substituted(_wide(a), b, upper, unitriangular).to(b.dtype)


@kernel("cholesky_solve", "_cholesky_solve_helper")
def _solve_cholesky(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = _wide(factor.mT if upper else factor)
    return _substituted(lower.mT, _substituted(lower, b, False), True).to(b.dtype)


@kernel()
def linalg_lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    if driver != "gels" or a.ndim != b.ndim or a.shape[-2] < a.shape[-1]:
        raise Unsupported("except with the driver gels, for tall matrices")
    require_one_dtype(a, b)
    q, r = linalg_qr(_wide(a, is_square=False))
    x = _substituted(r, q.mT @ b.double(), True)
    residuals = (a.double() @ x - b).square().sum(-2) if a.shape[-2] > a.shape[-1] else a.new_empty(0)
    return x.to(a.dtype), residuals.to(a.dtype), a.new_empty(0, dtype=torch.int64), a.new_empty(0)


def _eliminated(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """With partial pivoting: an upper triangle, what has become of `b`, and the determinant's factors."""
    size = a.shape[-1]
    rows, factors = torch.cat([_wide(a), b.double()], -1), a.new_empty(a.shape[:-1], dtype=torch.float64)
    for n in range(size):
        best = rows[..., n:, n : n + 1].abs().argmax(-2, keepdim=True) + n
        index = best.expand(*a.shape[:-2], 1, rows.shape[-1])
        leading = rows.gather(-2, index)
        rows.scatter_(-2, index, rows[..., n : n + 1, :].clone())[..., n : n + 1, :] = leading
        pivot = leading[..., n : n + 1]
        factors[..., n] = pivot.where(best == n, -pivot)[..., 0, 0]
        multiples = rows[..., n + 1 :, n : n + 1] / pivot.where(pivot != 0, 1)
        _subtract_outer(rows[..., n + 1 :, n:], multiples, leading[..., n:])
    return rows[..., :size], rows[..., size:], factors


@kernel()
def linalg_inv_ex(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    triangle, b, factors = _eliminated(a, _identity(_wide(a), a.shape[-1]))
    info = _first_failure(factors == 0)
    _check(info, check_errors, "linalg.inv_ex", a)
    return _substituted(triangle, b, True).to(a.dtype), info


# PyTorch's gradients of the next three read an LU form whose layout differs between versions.
@composite()
def linalg_solve(a: Tensor, b: Tensor, *, left: bool = True) -> Tensor:
    require_one_dtype(a, b)
    inverse = _wide(a).inverse()
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return (inverse @ b.double()[..., None])[..., 0].to(b.dtype)
    return (inverse @ b.double() if left else b.double() @ inverse).to(b.dtype)


class _Determinant(torch.autograd.Function):
    """Its value, its sign, and the logarithm of its size."""

    @staticmethod
    def forward(context: Any, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        factors = _eliminated(a, a[..., :0])[2]
        value, sign = factors.prod(-1), factors.sign().prod(-1)
        context.save_for_backward(a, value)
        context.mark_non_differentiable(sign)
        return value, sign, factors.abs().log().sum(-1)

    @staticmethod
    def backward(context: Any, of_value: Tensor, of_sign: Tensor, of_logarithm: Tensor) -> Any:
        a, value = context.saved_tensors
        factor = (of_value * value + of_logarithm)[..., None, None]
        is_flat = (factor == 0) & (value == 0)[..., None, None]  # At a singular matrix PyTorch gives zeros.
        return factor * torch.linalg.inv_ex(a).inverse.mT.masked_fill(is_flat, 0)


def _determinant(a: Tensor) -> list[Tensor]:
    if not can_apply_functions():
        raise Unsupported
    function: Callable[..., Any] = _Determinant.apply
    return [found.to(a.dtype) for found in function(_wide(a))]


@composite()
def linalg_det(a: Tensor) -> Any:
    return _determinant(a)[0]


@composite()
def linalg_slogdet(a: Tensor) -> Any:
    return tuple(_determinant(a)[1:])
