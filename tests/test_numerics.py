"""`samebits.compare`, and the float64 check that it shares with the commands."""

import math
import random
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import samebits
from samebits.frameworks.torch.audit import Auditor

aten = torch.ops.aten
ONEDNN = {"a": {"onednn": True}, "b": {"onednn": False}}


def grade(tmp_path, operator, *args, spoil=lambda result: result):
    auditor = Auditor(tmp_path)
    given = auditor.keep_inputs(operator, args, {})
    result = operator(*args)
    first, *rest = result if isinstance(result, tuple) else (result,)
    return auditor.audit(operator, given, [spoil(first), *rest]).grade


@contextmanager
def kernel(name, function, **options):
    with warnings.catch_warnings(), torch.library._scoped_library("aten", "IMPL") as library:
        warnings.simplefilter("ignore")
        library.impl(name, function, "CPU", **options)
        yield


OPS = {
    "sum": lambda x: (aten.sum.default, x - x.mean()),
    "cumsum": lambda x: (aten.cumsum.default, x.flatten(), 0),
    "matmul": lambda x: (aten.mm.default, x, x.T.flip(1)),
    "variance": lambda x: (aten.var.correction, x, [1]),
    "softmax": lambda x: (aten._log_softmax.default, x, 1, False),
    "layer norm": lambda x: (aten.native_layer_norm.default, x, [x.shape[1]], None, None, 1e-5),
    "gelu": lambda x: (aten.gelu.default, x),
    "sine": lambda x: (aten.sin.default, x),
    "convolution": lambda x: (
        aten.convolution.default,
        x[None],
        x[:, :, None].transpose(0, 1)[:3],
        None,
        [1],
        [0],
        [1],
        False,
        [0],
        1,
    ),
}


@given(
    st.sampled_from(list(OPS)),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float64]),
    st.sampled_from([2, 33, 4000]),
    st.sampled_from([0, 1, 1e3]),
    st.sampled_from([1e-6, 1, 1e3]),
)
def test_cancellation_and_long_sums_make_no_healthy_op_defective(
    tmp_path_factory, name, dtype, length, offset, scale
):
    x = (offset + scale * torch.randn(6, length, generator=torch.Generator().manual_seed(length))).to(dtype)

    assert grade(tmp_path_factory.getbasetemp(), *OPS[name](x)) == "rounding"


FAULTS = {
    "scaled": lambda y: y * 1.01,
    "shifted by one": lambda y: y.roll(1, -1),
    "one element": lambda y: y.flatten().index_fill(0, y.abs().argmax(), 0).view_as(y),
    "a NaN": lambda y: y.flatten().index_fill(0, torch.tensor(3), math.nan).view_as(y),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
@pytest.mark.parametrize("name", ["matmul", "softmax", "layer norm", "gelu", "convolution"])
def test_a_planted_fault_is_a_defect(tmp_path, name, fault):
    x = torch.randn(40, 64, generator=torch.Generator().manual_seed(0))

    assert grade(tmp_path, *OPS[name](x), spoil=fault) == "defect"


def test_a_fault_in_tiny_values_is_a_defect(tmp_path):
    x = 1e-4 * torch.randn(40, 64, generator=torch.Generator().manual_seed(0))

    assert grade(tmp_path, aten.addcmul.default, x * x, x, x, spoil=FAULTS["scaled"]) == "defect"


@pytest.mark.parametrize("dropped_bits", [13, 16], ids=["tf32", "bfloat16"])
def test_a_product_of_cut_operands_is_reduced_precision(tmp_path, dropped_bits):
    x, y = torch.randn(2, 96, 96, generator=torch.Generator().manual_seed(0))

    def cut(tensor):
        return ((tensor.view(torch.int32) + (1 << dropped_bits - 1)) >> dropped_bits << dropped_bits).view(
            torch.float32
        )

    assert grade(tmp_path, aten.mm.default, x, y, spoil=lambda _: cut(x) @ cut(y)) == "reduced-precision"


def test_only_a_float32_product_is_allowed_the_error_of_fewer_bits(tmp_path):
    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0), dtype=torch.float64)

    assert grade(tmp_path, aten.mm.default, x, x, spoil=lambda y: y.float().double()) == "reduced-precision"
    assert grade(tmp_path, aten.lgamma.default, x.float() + 9, spoil=lambda y: y + y.sin() / 50) == "defect"


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 5))


def test_the_table_shows_each_layer_and_everything_is_left_as_it_was(net):
    x = torch.randn(32, 16)

    def state():
        tensors = [*net.state_dict().values(), x, torch.get_rng_state()]
        flags = torch.backends.mkldnn.enabled, torch.get_num_threads(), net.training, net[0].weight.grad
        return [t.tolist() for t in tensors], flags, random.getstate(), np.random.get_state()[1].tolist()

    def train(x):
        y = net(x.mul_(random.random() + np.random.rand()))
        y.sum().backward()
        torch.optim.SGD(net.parameters(), lr=1).step()
        return y

    before = state()
    report = samebits.compare(
        train, x, a={"onednn": True, "threads": 1}, b={"onednn": False, "threads": 1, "cudnn": "off"}
    )

    assert state() == before
    assert [(cause.kind, cause.proven) for cause in report.causes] == [("backend", True)]
    assert (report.numerics.grade, report.numerics.module) == ("rounding", "1")
    assert [layer.name.split()[0] for layer in report.layers] == ["0", "1", "2", "3", "4"]
    assert [layer.role for layer in report.layers[:2]] == ["equal", "introduces"]
    assert "1 (gelu)" in str(report) and "1 (gelu)" in report._repr_html_()


def test_an_op_that_magnifies_rounding_is_no_defect():
    def chaotic(x):
        y = F.gelu(x)
        return (y * 1e8).sin().sign().cumsum(1)

    report = samebits.compare(chaotic, torch.linspace(-3, 3, 4096).view(8, -1), **ONEDNN)

    assert report.gaps[0].relative_error > 0.1
    assert (report.numerics.grade, report.numerics.op) == ("rounding", "gelu")
    assert "amplifies" in {layer.role for layer in report.layers}


def test_a_fused_layer_is_paired_with_the_last_of_its_parts_also_behind_a_plain_number():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(48, 4, 64, batch_first=True), 2).eval()

    def fused_or_not(x):
        with torch.set_grad_enabled(torch.backends.mkldnn.enabled):
            return encoder(x).detach().numpy()

    report = samebits.compare(fused_or_not, torch.randn(4, 20, 48), **ONEDNN)

    assert report.numerics.grade == "rounding" and max(layer.gap for layer in report.layers) < 1e-5


def test_another_argmax_of_equal_inputs_is_located_but_not_graded():
    def faulty(keys, x, dim=None, keepdim=False):
        return (x if torch.backends.mkldnn.enabled else x[:, :-8]).max(dim, keepdim).indices

    with kernel("argmax", faulty, with_keyset=True):
        report = samebits.compare(lambda x: x.argmax(1), torch.arange(64.0).view(2, 32), **ONEDNN)

    assert (report.numerics, report.first_difference.op) == (None, "argmax")


@torch.library.custom_op("samebits_tests::scale", mutates_args=())
def scale(x: torch.Tensor) -> torch.Tensor:
    return x * (1 if torch.backends.mkldnn.enabled else 1.3)


NO_ARITHMETIC = {
    "an op more": lambda y, on_a: y if on_a else y * 2,
    "another op": lambda y, on_a: y.sin() if on_a else y.cos(),
    "another row": lambda y, on_a: y[int(on_a)],
    "another row as an input": lambda y, on_a: y[int(on_a)].sin(),
    "a transposed input": lambda y, on_a: (y if on_a else y.T).sin(),
    "an op that is not graded": lambda y, on_a: scale(y),
}


@pytest.mark.parametrize("start", [torch.sin, F.gelu], ids=["alone", "after rounding"])
@pytest.mark.parametrize("slip", NO_ARITHMETIC.values(), ids=NO_ARITHMETIC)
def test_a_leap_that_no_kernel_is_shown_to_cause_has_no_class(start, slip):
    x = torch.linspace(-3, 3, 1024).view(32, 32)
    report = samebits.compare(lambda x: slip(start(x), torch.backends.mkldnn.enabled), x, **ONEDNN)

    assert (report.verdict, report.numerics) == ("differs", None)


@pytest.mark.parametrize(
    ("faults", "expected", "words"),
    [((0.3, -0.2), "defect", "kernel is wrong"), ((0.3, 0.300001), "rounding", "both sides share the fault")],
)
def test_faults_on_both_sides_are_a_defect_unless_they_are_the_same(
    tmp_path, monkeypatch, faults, expected, words
):
    def faulty(x, beta=1, threshold=20):
        return x.exp().log1p() + faults[torch.backends.mkldnn.enabled] * x.sin() * (x.dtype is torch.float32)

    monkeypatch.chdir(tmp_path)
    with kernel("softplus", faulty):
        report = samebits.compare(F.softplus, torch.linspace(-3, 3, 256), **ONEDNN)

    assert report.numerics.grade == expected and words in report.numerics.explanation[1]


def test_a_leap_in_a_kernel_that_agrees_with_float64_is_neither_a_defect_nor_rounding():
    def faulty(x, beta=1, threshold=20):
        return x.exp().log1p() * (1 if torch.backends.mkldnn.enabled else 1.1)

    with kernel("softplus", faulty):
        report = samebits.compare(lambda x: F.softplus(F.gelu(x)), torch.linspace(-3, 3, 256), **ONEDNN)

    assert report.numerics is None and "1.10 times as large" in " ".join(report.causes[0].explanation)


def test_equal_sides_state_and_failure(net):
    x, calls = torch.randn(4, 16), iter(range(100))

    def failing(x):
        net(x)
        raise KeyError

    assert samebits.compare(net, x, a={"cudnn": True}, b={"cudnn": False}).verdict == "same"
    assert samebits.compare(lambda x: x + next(calls), x, **ONEDNN).verdict == "inconclusive"
    assert samebits.compare(lambda x: None, x, **ONEDNN).verdict == "inconclusive"
    with pytest.raises(KeyError):
        samebits.compare(failing, x, a={"onednn": False}, b={})
    assert torch.backends.mkldnn.enabled and net[2].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ({"cpu_isa": "avx2"}, "only when Python starts"),
        ({"thread": 1}, "no setting"),
        ({"device": "cuda:99"}, "no such GPU"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(net, side, message):
    with pytest.raises(samebits.SamebitsError, match=message):
        samebits.compare(net, torch.ones(2, 16), b=side)
