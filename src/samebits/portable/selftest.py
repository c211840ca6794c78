"""Known answers, which keep an odd machine or compiler from giving other bits in silence."""

import hashlib
from collections.abc import Callable

import torch
from torch import Tensor

from samebits.errors import UnportableError
from samebits.frameworks.torch.internals import unobserved
from samebits.portable import ARITHMETIC
from samebits.portable.arithmetic import philox
from samebits.portable.arithmetic.exponential import exp, log
from samebits.portable.arithmetic.values import Value, sqrt
from samebits.portable.ops.matmul import product
from samebits.portable.primitives.accumulate import accumulate
from samebits.portable.primitives.apply import Index, apply
from samebits.portable.primitives.devices import as_torch
from samebits.portable.primitives.sums import sums, unchanged

_SHAPE = 5, 301


def _numbers(key: Value, position: Value, spread: Value) -> Value:
    return (philox.uniform(philox.words(key, position)[0], spread.type) - 0.5) * spread


def _functions(x: Value) -> tuple[Value, ...]:
    """The last would change if a product were fused with a sum, or a subnormal flushed."""
    return exp(x), log(abs(x)), sqrt(abs(x)) / 3, (x * x - 1) * 1e-40


def _sums_by_index(x: Tensor) -> list[Tensor]:
    return [accumulate(torch.zeros_like(x[:, :3]), 1, torch.arange(_SHAPE[1], device=x.device) % 3, x)]


def _rarer_products(x: Tensor) -> list[Tensor]:
    logarithms = apply(_functions, x)[1]
    return [product(x.double(), logarithms.double().mT), product(x.view(1, -1), logarithms.view(-1, 1))]


_QUESTIONS: dict[str, tuple[Callable[[Tensor], list[Tensor]], str]] = {
    "random numbers": (lambda x: [x], "21853c2a80c74bf7"),
    "elementary functions": (lambda x: list(apply(_functions, x)), "a6d680eed6f6aa8e"),
    "sums": (lambda x: [sums(unchanged, [1], apply(_functions, x)[0])], "3787eeb127f2391a"),
    "sums by index": (_sums_by_index, "03ef5e4814482945"),
    "float64 and long products": (_rarer_products, "532143cb64adbc3a"),
    "matrix products": (lambda x: [product(x, x.mT)], "8d86c5e49c782efe"),
}


def answers(device: int) -> dict[str, str]:
    with unobserved():
        spread = torch.full((), 60, dtype=torch.float32, device=as_torch(device))
        x = apply(_numbers, Index(ARITHMETIC), Index(0, _SHAPE, (_SHAPE[1], 1)), spread)
        found = {
            topic: repr([result.tolist() for result in ask(x)]) for topic, (ask, _) in _QUESTIONS.items()
        }
    return {topic: hashlib.sha256(text.encode()).hexdigest()[:16] for topic, text in found.items()}


def run(device: int) -> None:
    for topic, answer in answers(device).items():
        if answer != _QUESTIONS[topic][1]:
            raise UnportableError(
                f"portable mode fails its known-answer test for {topic} on {as_torch(device)}, which would "
                "therefore not give the same bits as other devices. On a CPU, a library that was built with "
                "fast-math can cause that."
            )
