"""Factors in each layout for which a GPU plans a product differently."""

import itertools

import torch

from samebits.portable.ops import matmul


def layouts(batch, rows, depth, columns, dtype):
    """A, B, the bias and C, with each matrix in rows and in columns."""
    torch.manual_seed(0)
    shapes = (rows, depth), (depth, columns), (rows, columns)
    a, b, c = (torch.randn(batch, *shape, dtype=dtype) for shape in shapes)
    a[:, 0], b[:, :, 0] = -1e-30, 1e-30  # These sums underflow to a zero with a sign.
    bias = torch.randn(columns, dtype=dtype).index_fill(0, torch.tensor(0), -0.0)
    for own in itertools.product(*((t, t.mT.contiguous().mT) for t in (a, b, c))):
        yield *own[:2], bias, own[2]


def product_bits(a, b, bias, c):
    return matmul.product(a, b, bias, c.fill_(7)).cpu().flatten().clone().view(torch.uint8)
