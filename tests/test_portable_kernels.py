"""The fast kernels against the slow reference, bit for bit, and the functions against float64."""

import math

import numpy as np
import portable_reference as reference
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from samebits.portable.arithmetic import exponential, philox, special, trigonometry
from samebits.portable.ops import activations, convolution, matmul, normalisation, softmax
from samebits.portable.primitives.accumulate import accumulate
from samebits.portable.primitives.apply import Index, apply
from samebits.portable.primitives.sums import scan, sums, unchanged

ODD = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 1e-40, -1e-45, 3e38, 88.7, -103.0]
seeds = st.integers(0, 2**32 - 1)
dtypes = st.sampled_from([torch.float32, torch.float64])


def numbers(seed, *shape, dtype=torch.float32):
    """In a random layout, and of sizes so different that another order of summing would show."""
    generator = np.random.default_rng([seed, *shape])
    order = generator.permutation(len(shape))
    gap = generator.choice([1, 1, 2])
    stored = [shape[dim] for dim in order]
    values = generator.standard_normal((*stored, gap)) * 2.0 ** generator.integers(-20, 20, (*stored, gap))
    return torch.from_numpy(values).to(dtype)[..., 0].permute(*np.argsort(order).tolist())


def assert_same_bits(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@given(
    seeds,
    st.integers(1, 20),
    st.sampled_from([0, 1, 17, 128, 129, 300]),
    st.integers(1, 70),
    dtypes,
    st.booleans(),
)
def test_a_product_is_chains_of_fused_multiply_adds(seed, rows, depth, columns, dtype, has_bias):
    assume(rows * depth * columns < 12_000)
    a, b, bias = (
        numbers(seed, *shape, dtype=dtype) for shape in ((rows, depth), (depth, columns), (columns,))
    )
    expected = reference.matmul(a.numpy(), b.numpy())

    assert_same_bits(
        matmul.product(a, b, bias if has_bias else None), expected + bias.numpy() if has_bias else expected
    )


@settings(max_examples=15)
@given(seeds, st.integers(1, 5), st.integers(1, 1300), st.integers(1, 400), st.integers(1, 700))
def test_large_products_are_the_same_in_every_block(seed, batch, rows, depth, columns):
    a, b = numbers(seed, batch, rows, depth), numbers(seed, batch, depth, columns)
    found = matmul.product(a, b)

    torch.testing.assert_close(
        found.double(), a.double() @ b.double(), rtol=0, atol=1e-5 * float(found.abs().max())
    )
    for n, i, j in np.random.default_rng(seed).integers(found.shape, size=(8, 3)):
        assert_same_bits(found[n, i, j], reference.dot(a[n, i].numpy(), b[n, :, j].numpy()))


@settings(max_examples=30)
@given(
    seeds,
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 2),
    st.integers(1, 2),
    st.sampled_from([(1, 3, 2), (2, 1, 2), (18, 1, 1), (1, 45, 1)]),
    st.data(),
)
def test_a_convolution_and_its_gradients_are_products(seed, rank, stride, padding, dilation, channels, data):
    groups, inputs, outputs = channels
    extents = data.draw(st.lists(st.integers(1, 3), min_size=rank, max_size=rank))
    sizes = [(extent - 1) * dilation + data.draw(st.integers(1, 6 // rank)) for extent in extents]
    x, weight = numbers(seed, 2, groups * inputs, *sizes), numbers(seed, groups * outputs, inputs, *extents)
    geometry = [stride], [padding], [dilation], False, [0], groups
    y = convolution.convolution(x, weight, None, *geometry)
    assume(y.numel() * weight[0].numel() < 8000)
    gradient = numbers(seed, *y.shape)
    gradients = convolution.convolution_backward(gradient, x, weight, None, *geometry, [True, True, False])

    expected = reference.convolution(
        x.numpy(), weight.numpy(), gradient.numpy(), stride, padding, dilation, groups
    )
    for found, truth in zip((y, *gradients[:2]), expected, strict=True):
        assert_same_bits(found, truth)


@given(seeds, st.lists(st.sampled_from([1, 2, 5, 16, 33, 4096, 9000]), min_size=1, max_size=4), st.data())
def test_a_sum_depends_on_lengths_alone(seed, shape, data):
    assume(math.prod(shape) < 50_000)
    dims = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    x = numbers(seed, *shape, dtype=torch.float64)

    assert_same_bits(sums(unchanged, dims, x).flatten(), reference.sum_over(x.numpy(), dims).flatten())


@given(seeds, st.integers(1, 70))
def test_a_running_sum_doubles_its_reach(seed, length):
    x = numbers(seed, length, dtype=torch.float64)
    expected = list(x.numpy())
    for distance in (1, 2, 4, 8, 16, 32, 64):
        expected = [
            value + expected[index - distance] if index >= distance else value
            for index, value in enumerate(expected)
        ]

    assert_same_bits(scan(add, x, 0), expected)


def add(a, b):
    return a + b


@given(seeds, st.integers(1, 3), st.integers(0, 30), st.sampled_from([1, 3, 70]))
def test_accumulating_keeps_the_order_of_the_indices(seed, outer, entries, inner):
    target, source, weights = (
        numbers(seed, outer, 4, inner).contiguous(),
        numbers(seed, outer, 6, inner),
        numbers(seed, entries),
    )
    places, origins = (np.random.default_rng([seed, size]).integers(size, size=entries) for size in (4, 6))
    expected = target.numpy().copy()
    for place, origin, weight in zip(places, origins, weights.numpy(), strict=True):
        for n, column in np.ndindex(outer, inner):
            expected[n, place, column] = reference.fma(
                weight, source.numpy()[n, origin, column], expected[n, place, column]
            )

    assert_same_bits(
        accumulate(target, 1, torch.from_numpy(places), source, torch.from_numpy(origins), weights), expected
    )


ROW_FORMULAS = [
    softmax.softmax,
    softmax.log_softmax,
    lambda x: normalisation._layer_norm(x, None, None, 37, 1e-5)[0],
    lambda x: activations.gelu_backward(x, x, "none"),
    activations.mish,
    trigonometry.sin,
    lambda x: exponential.power(x, x * 0.5),
]


@pytest.mark.parametrize("formula", ROW_FORMULAS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_compiled_formula_does_what_its_operations_say(formula, dtype):
    x = torch.randn(5, 37, dtype=dtype, generator=torch.Generator().manual_seed(0)) * 3
    x[0, : len(ODD)] = torch.tensor(ODD)
    expected = [reference.evaluate(formula, row.numpy())[0] for row in x]

    for layout in (x, x.T.contiguous().T, torch.stack([x, x], 2)[..., 0]):
        assert_same_bits(apply(formula, layout, over=(-1,)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bits_are_rounded_once_from_float32(dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)

    assert_same_bits(
        apply(exponential.tanh, every).float(), apply(exponential.tanh, every.float()).to(dtype).float()
    )
    assert_same_bits(
        apply(add, every, every.roll(999)).float(),
        (every.float() + every.roll(999).float()).to(dtype).float(),
    )


def test_philox_gives_its_authors_known_answer():
    low, high = apply(philox.words, Index(0), Index(0, (1,), (1,)))

    assert [word.item() % 2**64 for word in (low, high)] == [0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C]


FUNCTIONS = {
    exponential: "exp exp2 expm1 log log1p log2 log10 tanh sinh cosh asinh acosh atanh",
    trigonometry: "sin cos tan asin acos atan",
    special: "erf erfc erfinv lgamma digamma",
}


@pytest.mark.parametrize(
    ("module", "name"), [(module, name) for module, names in FUNCTIONS.items() for name in names.split()]
)
def test_each_function_is_within_two_ulps_for_every_size_of_float32(module, name):
    generator = torch.Generator().manual_seed(0)
    any_bits = torch.randint(-(2**31), 2**31, (100_000,), generator=generator).int().view(torch.float32)
    x = torch.cat([any_bits, torch.randn(100_000, generator=generator) * 2, torch.tensor(ODD)])
    found, exact = apply(getattr(module, name), x), getattr(torch, name)(x.double())
    is_finite = exact.float().isfinite()

    assert_same_bits(found[~is_finite], exact[~is_finite].float())
    ulps = (found - exact)[is_finite].abs().numpy() / np.spacing(exact[is_finite].float().abs().numpy())
    assert ulps.max() <= 2
