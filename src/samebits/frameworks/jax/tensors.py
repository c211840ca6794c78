"""Reads JAX's arrays, and names those in a pytree."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from samebits.frameworks.jax import internals
from samebits.probe import arrays
from samebits.recording.digest import Block


def register() -> None:
    arrays.kinds.append(arrays.ArrayKind(jax.Array, _read, assign=internals.overwrite))


def is_concrete(value: object) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def _read(value: Any) -> Block | None:
    array = internals.storage_of(value)
    if not is_concrete(array) or array.is_deleted():  # It was donated.
        return None
    if array.is_fully_addressable or array.is_fully_replicated:
        return arrays.read(np.asarray(array))
    shards = [np.asarray(shard.data).reshape(-1) for shard in array.addressable_shards]
    return arrays.read(np.concatenate(shards)) if shards else None


def named(tree: Any) -> list[tuple[str, Any]]:
    """The arrays in it. Unlike `arrays.arrays_in`, this knows the classes that were registered with JAX."""
    try:
        leaves = jax.tree_util.tree_leaves_with_path(tree)
    except (TypeError, ValueError):  # An eager function may be given what is no pytree.
        return arrays.arrays_in(tree)
    spell = partial(jax.tree_util.keystr, simple=True, separator=".")
    return [(spell(path), leaf) for path, leaf in leaves if arrays.is_array(leaf)]


def with_names(names: Sequence[str], values: Sequence[Any]) -> list[tuple[str, Any]]:
    fits = len(names) == len(values)
    return [(names[i] if fits else str(i), value) for i, value in enumerate(values) if arrays.is_array(value)]
