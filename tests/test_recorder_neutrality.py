"""The op recorder changes no bit and no stride of any result."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from recorder_support import create_recorder, describe_bits
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


class PassThroughMode(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def compute_bits(function):
    """The result of `function` for a seeded matrix, and the gradient with respect to that matrix."""
    torch.manual_seed(0)
    x = (torch.rand(48, 48) + 0.5).requires_grad_()
    result = function(x)
    if result.requires_grad:
        result.backward(torch.randn_like(result))
    return describe_bits([result, x.grad])


def compute_gradient_penalty(x):
    (gradient,) = torch.autograd.grad(x.prod(1).sum(), x, create_graph=True)
    return gradient.square()


def compute_smoothed_losses(x):
    weight, targets = torch.rand(48), torch.randint(-1, 3, (20, 48))
    options = {"ignore_index": -1, "label_smoothing": 0.5}
    return torch.stack([functional.cross_entropy(x, target, weight, **options) for target in targets])


@torch.no_grad()
@torch.autocast("cpu")
def run_encoder_fast_path(x):
    return nn.TransformerEncoderLayer(48, 2, 32, batch_first=True).eval()(x)


MODE_DEPENDENT_FUNCTIONS = {
    "prod": lambda x: x.prod(1),
    "prod of all": lambda x: x[0].prod(),
    "cumprod": lambda x: (x - x.detach() * (x > 1.48)).cumprod(1),
    "masked_fill": lambda x: torch.stack([x.masked_fill(x > 1, value) for value in x[0, :8]]),
    "max": lambda x: -x.max(),
    "svdvals": lambda x: torch.linalg.svdvals(x.detach()),
    "nuclear norm": lambda x: torch.linalg.matrix_norm(x.detach().view(16, 12, 12), "nuc"),
    "eigvalsh": lambda x: torch.linalg.eigvalsh(x.detach()),
    "broadcast matmul": lambda x: x.view(16, 3, 48) @ torch.randn(1, 48, 5),
    "label smoothing": compute_smoothed_losses,
    "double backward": compute_gradient_penalty,
    "conjugate view": torch.inference_mode()(lambda x: torch.linalg.vecdot(x * (1 + 2j), x * (3 + 1j))),
    "autocast": torch.inference_mode()(torch.autocast("cpu")(lambda x: torch.linalg.matrix_power(x, 3))),
    "autocast bilinear": torch.autocast("cpu")(lambda x: functional.bilinear(x, x, torch.rand(2, 48, 48))),
    "autocast fast path": lambda x: run_encoder_fast_path(x.view(6, 8, 48)),
    "checkpoint": lambda x: checkpoint(lambda y: y.sin().prod(1), x, use_reentrant=False),
    "reentrant checkpoint": lambda x: checkpoint(lambda y: y.sin().prod(1), x, use_reentrant=True),
}


@pytest.mark.parametrize("function", MODE_DEPENDENT_FUNCTIONS.values(), ids=MODE_DEPENDENT_FUNCTIONS)
def test_the_recorder_changes_no_bit_of_a_mode_dependent_function(function):
    expected = compute_bits(function)
    with create_recorder():
        assert compute_bits(function) == expected


def test_a_mode_of_the_script_keeps_its_own_results():
    function = MODE_DEPENDENT_FUNCTIONS["prod"]
    with PassThroughMode():
        expected = compute_bits(function)
    with create_recorder(), PassThroughMode():
        assert compute_bits(function) == expected
    assert compute_bits(function) != expected


def test_recording_continues_after_a_bypassed_call_raises():
    x = torch.rand(3, requires_grad=True)
    with create_recorder() as recorder:
        product = (y := x + 1).prod()
        y.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()
        with pytest.raises(RuntimeError, match="at least 2 dimensions"):
            torch.linalg.svdvals(x)
        x.cos()

    assert recorder.log.notes[-1][0].name == "cos"


class SequenceModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Sequential(nn.Conv1d(8, 16, 3, padding=1), nn.BatchNorm1d(16), nn.MaxPool1d(2))
        self.lstm, self.gru = nn.LSTM(16, 16, batch_first=True), nn.GRU(16, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x):
        x = self.gru(self.lstm(self.convolution(x).transpose(1, 2))[0])[0]
        x = self.encoder(x, src_key_padding_mask=torch.arange(6) >= torch.arange(2, 7)[:, None])
        return self.attention(x, x, x)[0]


def train_and_evaluate(optimizer_options, uses_autocast):
    torch.manual_seed(0)
    model, x = SequenceModel(), torch.randn(5, 8, 12)
    optimizer = torch.optim.AdamW(model.parameters(), **optimizer_options)
    for _ in range(2):
        optimizer.zero_grad()
        with (
            torch.autocast("cpu", enabled=uses_autocast),
            torch.backends.mkldnn.flags(not uses_autocast, allow_tf32=None),
        ):
            loss = model(x).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    model.eval()
    return describe_bits([model.state_dict(), torch.no_grad()(model)(x), torch.inference_mode()(model)(x)])


@pytest.mark.parametrize(
    ("optimizer_options", "uses_autocast"), [({"foreach": True}, False), ({"fused": True}, False), ({}, True)]
)
def test_the_recorder_changes_no_bit_of_a_model(optimizer_options, uses_autocast):
    expected = train_and_evaluate(optimizer_options, uses_autocast)
    with create_recorder():
        assert train_and_evaluate(optimizer_options, uses_autocast) == expected


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_recorder_changes_no_bit_of_any_operator_sample(dtype):
    script = Path(__file__).with_name("recorder_sweep.py")
    command = [sys.executable, script, "--dtype", dtype]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    results = [json.loads(line) for line in output.splitlines()]

    assert sum(result["compared"] for result in results) > 5000
    assert [result for result in results if result["differing"]] == []
