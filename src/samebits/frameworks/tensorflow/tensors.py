"""Reads tensors and variables, without a trace on any tape or graph."""

from typing import Any

import numpy as np
import tensorflow as tf

from samebits.frameworks.tensorflow import internals
from samebits.frameworks.tensorflow.internals import Call, EagerTensor, Tensor
from samebits.probe import arrays
from samebits.recording.digest import Block


def is_variable(tensor: Tensor) -> bool:
    """Whether it is a variable's handle."""
    return tensor.dtype == tf.resource and internals.dtype_behind(tensor) is not None


def value_behind(handle: Tensor) -> Tensor | None:
    try:
        return Call("ReadVariableOp", [handle], {"dtype": internals.dtype_behind(handle)}, 1).run()[0]
    except Exception:  # It has no value yet. Below the Python layer, errors have no public type.
        return None


def set_behind(handle: Tensor, value: Tensor) -> None:
    Call("AssignVariableOp", [handle, value], {"dtype": value.dtype}).run()


def eager_of(value: Any) -> Tensor | None:
    """The tensor itself, or a variable's handle. None for what belongs to a graph."""
    if isinstance(value, tf.distribute.DistributedValues):
        value = value.values[0]
    tensor = value.handle if isinstance(value, tf.Variable) and hasattr(value, "handle") else value
    return tensor if isinstance(tensor, EagerTensor) else None


def key_of(value: Any) -> int | None:
    tensor = eager_of(value)
    return None if tensor is None else internals.key_of(tensor)


def read(value: Any) -> Block | None:
    tensor = eager_of(value)
    if tensor is not None and is_variable(tensor):
        tensor = value_behind(tensor)
    if tensor is None or tensor.dtype in (tf.resource, tf.variant):
        return None
    values = internals.without_copy(tensor)
    if tensor.dtype == tf.string:
        return Block(memoryview(repr(np.asarray(values, object).tolist()).encode()), "text", (), 1)
    return arrays.read(values)


def _assign(variable: Any, values: Any) -> None:
    for replica in getattr(variable, "values", [variable]):
        set_behind(replica.handle, tf.constant(np.asarray(values).astype(variable.dtype.as_numpy_dtype)))


def _components(composite: Any) -> list[tuple[str, Any]]:
    return [(str(i), part) for i, part in enumerate(tf.nest.flatten(composite, expand_composites=True))]


def register() -> None:
    arrays.kinds += [
        arrays.ArrayKind(tf.Variable, read, assign=_assign),
        arrays.ArrayKind(tf.Tensor, read),
        *(
            arrays.ArrayKind(tf.Tensor, read, composite, _components)
            for composite in (tf.IndexedSlices, tf.RaggedTensor, tf.SparseTensor)
        ),
    ]
