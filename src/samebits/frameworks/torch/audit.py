"""Runs an op again in float64 on the CPU, on the inputs that it had, and keeps those of a wrong kernel."""

import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from samebits.frameworks.torch import flags, internals
from samebits.frameworks.torch.internals import Operator
from samebits.frameworks.torch.references import STAND_INS
from samebits.frameworks.torch.tensors import PLAIN, read, tensors_in
from samebits.probe.float64.bounds import Floats
from samebits.probe.float64.grading import Graded, Grader, Wide
from samebits.probe.numbers import floats_of
from samebits.recording.events import Audit, Defect

# Another result can be just as right, or the result is defined by the dtype.
_NOT_COMPARABLE = re.compile(
    r"_?linalg_(eig|eigh|eigvals|svd|qr|lu.*|ldl.*|lstsq|pinv|matrix_rank)|svd|qr|geqrf|nextafter|frexp|nan_to_num_?"
    r"|_amp_.*|_?fake_quantize.*|histc|histogram.*|_?unique.*|set_|lift_fresh|.*_like|new_.*|fill_|zero_"
)
_NAMESPACES = ("aten", "torchvision")  # Any other op may have effects that must not happen twice.
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_MAX_DEFECTS = 8
_MAX_DEFECT_BYTES = 256 << 20

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Auditor:
    def __init__(self, folder: Path) -> None:
        """The arguments of defective ops are kept in `folder`."""
        self._folder = folder
        self._grader = Grader()
        self._defects: set[Operator] = set()

    def keep_inputs(self, operator: Operator, args: Any, kwargs: Any) -> Arguments | None:
        """Call before the op. None if it is not to be audited."""
        name, tensors = internals.name_of(operator), _tensors_of((args, kwargs))
        if (
            operator.namespace not in _NAMESPACES
            or _NOT_COMPARABLE.fullmatch(name)
            or not any(tensor.dtype in _FLOATS for tensor in tensors)
            or not all(map(_is_ordinary, tensors))
            or not self._grader.wants(name, [tensor.numel() for tensor in tensors])
        ):
            return None
        writes = any(is_written for _, is_written in internals.arguments_of(operator))
        return _copied((args, kwargs)) if writes else (args, kwargs)

    def audit(self, operator: Operator, given: Arguments, outputs: list[Tensor]) -> Audit | None:
        """None if float64 cannot run the op."""
        try:
            with warnings.catch_warnings(), internals.without_function_modes(), torch.no_grad():
                warnings.simplefilter("ignore")
                graded = self._grader.grade(
                    internals.name_of(operator),
                    internals.is_pointwise(operator),
                    [floats for tensor in _tensors_of(given) if (floats := _floats(tensor))],
                    [*map(_floats, outputs)],
                    partial(_in_float64, operator, given),
                )
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None
        if graded and graded.audit.grade == "defect":
            graded.audit.defect = self._keep_defect(operator, given, graded)
        return graded.audit if graded else None

    def _keep_defect(self, operator: Operator, given: Arguments, graded: Graded) -> Defect | None:
        if operator in self._defects or len(self._defects) == _MAX_DEFECTS:
            return None
        self._defects.add(operator)
        file = None
        if sum(tensor.nbytes for tensor in _tensors_of(given)) <= _MAX_DEFECT_BYTES:
            file = f"defect-{time.time_ns()}.pt"
            args, kwargs = _copied(given)  # A view would take its whole storage along.
            case = {"args": args, "kwargs": kwargs, "output": graded.output, "flags": flags.raw_values()}
            if internals.name_of(operator) in STAND_INS:
                case["expected"] = torch.from_numpy(graded.expected)
            internals.plain_save(case, self._folder / file)
        return Defect(str(operator), file, internals.module_that_overrides(operator))


def _tensors_of(given: Arguments) -> list[Tensor]:
    return tensors_in([*given[0], *given[1].values()])


def _copied(given: Arguments) -> Arguments:
    copies: Arguments = internals.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), given)
    return copies


def _is_ordinary(tensor: Tensor) -> bool:
    return (
        type(tensor) in PLAIN
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor.is_complex())
    )


def _floats(tensor: Tensor) -> Floats | None:
    return floats_of(read(tensor)) if _is_ordinary(tensor) else None


def _in_float64(
    operator: Operator, given: Arguments, change: Callable[[Wide], Wide]
) -> list[NDArray[Any] | None]:
    def widened(value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.dtype not in _FLOATS:
                return value.detach().to("cpu", copy=True)
            wide = value.detach().to("cpu", torch.float64, copy=True)
            return wide.copy_(torch.from_numpy(change(wide.numpy())))  # It keeps its strides.
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return torch.float64 if isinstance(value, torch.dtype) and value in _FLOATS else value

    args, kwargs = internals.tree_map(widened, given)
    if stand_in := STAND_INS.get(internals.name_of(operator)):
        result = stand_in(internals.by_name(operator, args, kwargs))
    elif (result := operator(*args, **kwargs)) is None:
        result = [
            arg for arg, (_, writes) in zip(args, internals.arguments_of(operator), strict=False) if writes
        ]
    return [tensor.numpy() if tensor.dtype is torch.float64 else None for tensor in tensors_in([result])]
