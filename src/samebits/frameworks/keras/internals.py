"""Keras's private interfaces, behind plain names."""

import sys
from typing import Any

import keras
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.optimizers.base_optimizer import BaseOptimizer as BaseOptimizer
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDatasetAdapter as PyDatasetAdapter


def is_tracing() -> bool:
    """Whether calls build a graph now, and compute nothing."""
    backend = keras.backend.backend()
    if backend == "tensorflow" and not sys.modules["tensorflow"].executing_eagerly():
        return True
    return bool(in_stateless_scope())


def bring_weights_home(model: Any) -> None:
    """On JAX, a model's variables are empty while one of its loops runs."""
    for name in ("state_sync", "jax_state_sync"):
        if hasattr(model, name):
            getattr(model, name)()
            return


def value_of(variable: Any) -> Any:
    """The backend's own tensor or variable, and None while there is none."""
    return variable._value


def trained_by(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)
