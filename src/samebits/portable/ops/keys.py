"""Each random op takes one key from PyTorch's CPU generator, so that seeds and states work as ever."""

from collections.abc import Sequence
from typing import Any

import torch

from samebits.frameworks.torch.internals import generator_key
from samebits.portable.internals import natively
from samebits.portable.primitives import devices
from samebits.portable.primitives.apply import Index
from samebits.portable.primitives.devices import CPU
from samebits.portable.primitives.shapes import dense_strides

Generator = torch.Generator | None
_RANDOM_FROM = getattr(torch.ops.aten.random_, "from")
_LEAST_WORD = -(1 << 63)
_OFFSET_STEP = 4  # CUDA takes no offset that is not a multiple.
_KEPT_TWINS = 64
_twins: dict[tuple[int, int], torch.Generator] = {}


def _key(generator: Generator) -> int:
    if generator is not None and generator.device.type != "cpu":
        generator = _twin(generator)
    return int(_words(1, generator))


def _words(count: int, generator: Generator) -> Any:
    """Over its full range, `random_` hands out the generator's bits."""
    words = devices.allocator((count,), (1,), torch.int64, CPU)()
    return natively(_RANDOM_FROM, words, _LEAST_WORD, None, generator=generator)


def _twin(own: torch.Generator) -> Generator:
    """A CPU's generator that is as far along as this one of a GPU, whose offset counts the keys."""
    if any(generator_key(own) == generator_key(default) for default in torch.cuda.default_generators):
        return None
    seed, drawn = own.initial_seed(), own.get_offset() // _OFFSET_STEP
    own.set_offset((drawn + 1) * _OFFSET_STEP)
    if (twin := _twins.pop((seed, drawn), None)) is None:
        twin = torch.Generator("cpu").manual_seed(seed)
        _words(drawn, twin)
    if len(_twins) >= _KEPT_TWINS:
        _twins.clear()
    _twins[seed, drawn + 1] = twin
    return twin


def stream(shape: Sequence[int], generator: Generator) -> tuple[Index, Index]:
    """A key, and the elements' positions."""
    return Index(_key(generator)), Index(0, tuple(shape), dense_strides(shape))
