"""The size of a difference, against plain arithmetic and against PyTorch's dtypes, and pictures of it."""

import io
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from samebits.diagnosis.tensors import chunks
from samebits.diagnosis.tensors.arrays import _FLOAT8, Array, from_bytes
from samebits.diagnosis.tensors.distances import relative_error
from samebits.diagnosis.tensors.gaps import Tolerance, measure
from samebits.diagnosis.tensors.pictures import compare_pictures

EXACT = Tolerance(0, 0)


def array(values, dtype=None):
    values = np.asarray(values, dtype)
    return Array(values.dtype.name, values)


def gap(a, b, dtype=None, tolerance=None):
    return measure("x", array(a, dtype), array(b, dtype), tolerance)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@st.composite
def pairs(draw):
    dtype = draw(st.sampled_from(["f2", "f4", ">f4", "i1", "u1", "i4", "i8", "u8", "?"]))
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0))
    finite = {"allow_nan": False, "allow_infinity": False}
    a, b = (draw(arrays.arrays(dtype, shape, elements=finite)) for _ in range(2))
    return a, np.array(
        np.where(draw(arrays.arrays(bool, shape)), a, b), dtype, order=draw(st.sampled_from("CF"))
    )


@given(pairs())
def test_measures_agree_with_exact_arithmetic(pair):
    a, b = pair
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK", 3)
        patch.setattr(chunks, "_CHUNKS_PER_TASK", 2)
        found = gap(a, b, tolerance=EXACT)
    if a.tobytes() == b.tobytes():
        assert found is None
        return
    x, y = a.ravel().tolist(), b.ravel().tolist()
    apart = [float(abs(Fraction(p) - Fraction(q))) for p, q in zip(x, y, strict=True)]
    assert found.differing == sum(repr(p) != repr(q) for p, q in zip(x, y, strict=True))
    assert found.outside == sum(map(bool, apart))
    assert found.largest == pytest.approx(max(apart), rel=1e-6, abs=0)
    expected = math.hypot(*apart) / (math.hypot(*x) or math.hypot(*apart) or 1)
    assert found.relative_error == pytest.approx(expected, rel=1e-5, abs=0)
    assert relative_error(a, b) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e38), ("f4", 1e-40), ("f8", 1e300), ("f8", 1e-300), ("c8", 1e38j)]
)
def test_squares_neither_overflow_nor_underflow(dtype, scale):
    found = gap([3 * scale, scale], [-3 * scale, -scale], dtype)
    assert found.relative_error == pytest.approx(2, rel=1e-4)
    assert found.largest == pytest.approx(6 * abs(scale), rel=1e-4, abs=0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
@pytest.mark.parametrize(("a", "b"), [(1, math.nan), (math.nan, 1), (math.inf, 1), (math.inf, -math.inf)])
def test_what_is_not_finite_is_beyond_any_tolerance(dtype, a, b):
    for tolerance in Tolerance(1e300, 1e300), Tolerance(math.inf, math.inf), EXACT:
        found = gap([a, math.nan, math.inf, 0], [b, math.nan, math.inf, 0], dtype, tolerance)
        assert (found.differing, found.outside, found.relative_error) == (1, 1, math.inf)


def test_equal_nan_hides_nothing():
    found = gap([math.nan, -math.inf, 2], [math.nan, -math.inf, 3], "f4", Tolerance(0.1, 0))
    assert (found.outside, found.relative_error) == (1, 0.5)


def test_the_tolerance_is_relative_to_a():
    assert gap([100, 0, 1], [110, 0.4, 2], "f4", Tolerance(0.1, 0.5)).outside == 1
    assert gap([0], [1], "f4", Tolerance(1e300, 0)).outside == 1


def test_signed_zeros_have_other_bits_but_no_distance():
    assert gap([0.0], [-0.0]).outside == 1
    assert gap([0.0], [-0.0], tolerance=EXACT).outside == 0


def test_large_integers_are_exact():
    assert gap([2**62], [2**62 + 1], "i8", EXACT).largest == 1
    assert measure("x", array([2**53 + 1]), array([2.0**53]), EXACT).outside == 1
    assert measure("x", array([2**63 - 1], "i8"), array([2**63], "u8"), EXACT).largest == 1


def test_another_dtype_passes_only_with_a_tolerance():
    a, b = array([1, 2], "f4"), array([1, 2], "f2")
    assert (measure("x", a, b).outside, measure("x", a, b, EXACT).outside) == (1, 0)
    assert measure("x", a, array([[1, 2]], "f4"), EXACT).mismatch == "shape (2,) against (1, 2)"


def test_ulps_and_the_norm_cover_the_whole_tensor():
    a = noise(3_000_000)
    b = a.copy()
    b.view("i4")[:600_000] += 1
    b.view("i4")[1_500_000:] += 7
    found = gap(a, b)
    assert (found.differing, found.ulps) == (2_100_000, 7)
    assert found.relative_error == pytest.approx(
        np.linalg.norm(b.astype("f8") - a) / np.linalg.norm(a.astype("f8")), rel=1e-4
    )


@pytest.mark.parametrize("dtype", [*_FLOAT8, "bfloat16", "float16"])
def test_small_floats_decode_as_in_pytorch(dtype):
    size = getattr(torch, dtype).itemsize
    codes = np.arange(256**size, dtype=f"u{size}")
    decoded = from_bytes(codes.tobytes(), dtype)
    np.testing.assert_array_equal(
        decoded.numbers(), torch.from_numpy(codes).view(getattr(torch, dtype)).float()
    )
    for start in 1, 50:
        assert (
            measure(
                "x", decoded.part(np.s_[start : start + 9]), decoded.part(np.s_[start + 1 : start + 10])
            ).ulps
            == 1
        )


def test_half_precision_complex_numbers():
    assert from_bytes(np.array([1, 2, 3, 4], "f2").tobytes(), "complex32").numbers().tolist() == [
        1 + 2j,
        3 + 4j,
    ]


def scene(height=48, width=64):
    y, x = np.mgrid[:height, :width]
    return (np.stack([np.sin(x / 9 + y / 7 + shift) for shift in range(3)]) / 2 + 0.5).astype("f4")


@pytest.mark.parametrize(
    "arrange",
    [lambda x: x, lambda x: x[None], lambda x: x[0], lambda x: x[:1], lambda x: np.moveaxis(x, 0, -1), lambda x: np.moveaxis(x, 0, -1)[None]],
)  # fmt: skip
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (0, 255), (-700, 3000)])
def test_psnr_is_the_same_in_every_layout_and_range(arrange, low, high):
    a = arrange(scene()) * (high - low) + low
    decibels, picture = compare_pictures("x", array(a), array(a + (high - low) / 100))
    assert (decibels, picture.magnified) == pytest.approx((40, 100), abs=0.1)
    assert Image.open(io.BytesIO(picture.a)).size == (64, 48)


def test_the_worst_of_a_batch_is_shown_small_with_its_one_pixel():
    a = np.stack([(scene(900, 1000) * 200).astype("u1")] * 3)
    b = a.copy()
    b[2, 1, 451, 502] += 1
    _, picture = compare_pictures("x", array(a), array(b))
    difference = np.asarray(Image.open(io.BytesIO(picture.difference)))
    assert (picture.name, picture.magnified) == ("x[2]", 255)
    assert max(difference.shape) <= 384 and np.count_nonzero(difference) == 1


def test_noise_from_a_generator_and_nan_are_pictures():
    a = np.tanh(noise(2, 3, 32, 32))
    assert compare_pictures("x", array(a), array(a * 0.99))
    assert compare_pictures("x", array(a), array(a * math.nan))[0] == 0


@pytest.mark.parametrize(
    "values",
    [noise(64, 100), noise(1, 64, 128), noise(3, 64, 128), np.tanh(noise(3, 32, 64)), noise(4, 64, 128).cumsum(1), noise(8, 64, 32, 32),
     noise(64, 3, 16, 16) / 50, np.eye(64), noise(10), noise(), noise(0, 3, 32, 32), np.arange(4096).reshape(64, 64)],
    ids=lambda values: str(values.shape),
)  # fmt: skip
def test_other_tensors_are_not_pictures(values):
    assert compare_pictures("x", array(values), array(values * 2)) is None
