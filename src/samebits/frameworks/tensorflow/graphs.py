"""What kinds of op there are, and what a graph does with its inputs."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import tensorflow as tf

from samebits.frameworks.tensorflow import internals
from samebits.frameworks.tensorflow.internals import Graph, Node


def op_types(pattern: str) -> Callable[[str], bool]:
    return cache(lambda type: bool(re.fullmatch(pattern, type)))


writes_variable = op_types(
    r"Assign(Add|Sub)?VariableOp|Resource(Scatter|Apply|SparseApply|StridedSliceAssign).*"
    r"|Rng(ReadAnd)?Skip|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial).*"
)
is_random = op_types(r"(?!.*(Dataset|Grad|GetKey|GetAlg)).*(Random|Multinomial|TruncatedNormal|Sampl).*")
_BRANCHES = {"If": ("else_branch", "then_branch"), "Case": ("branches",)}
_CALLS = {"PartitionedCall": ("f",), "While": ("cond", "body"), **_BRANCHES}
_SETS_UP = {"AssignVariableOp", "VarIsInitializedOp"}


@cache
def draws_statefully(type: str) -> bool:
    """Whether the op's kernel holds a generator of its own."""
    definition = internals.definition_of(type)
    return is_random(type) and definition.is_stateful and any(a.name == "seed2" for a in definition.attr)


def flow_of(node: Node) -> str | None:
    """Which kind of call or control flow it is, with or without state."""
    kind = re.sub("^State(less|ful)", "", node.type)
    return kind if kind in _CALLS else None


def callees(node: Node) -> list[Graph]:
    """For a branch, in the order of the values that select them."""
    values = [node.get_attr(name) for name in _CALLS.get(flow_of(node) or "", ())]
    functions = [f for value in values for f in (value if isinstance(value, list) else [value])]
    return [internals.function_in(node.graph, function.name) for function in functions]


def in_order(graph: Graph) -> list[Node]:
    """As they were made, except that a gradient gives a loop inputs which were made after it."""
    ordered: list[Node] = []
    seen: set[str] = set()

    def add(node: Node) -> None:
        if node.name not in seen:
            seen.add(node.name)
            for tensor in node.inputs:
                add(tensor.op)
            ordered.append(node)

    for node in graph.get_operations():
        add(node)
    return ordered


def nodes_in(graph: Graph) -> Iterator[Node]:
    """With those of all that it calls."""
    for node in graph.get_operations():
        yield node
        for callee in callees(node):
            yield from nodes_in(callee)


def _users(tensor: internals.Tensor) -> set[str]:
    types = set()
    for node in tensor.consumers():
        if node.type == "Identity":
            types |= _users(node.outputs[0])
        elif flow := flow_of(node):
            arguments = node.inputs[flow in _BRANCHES :]
            for callee in callees(node):
                for argument, parameter in zip(arguments, callee.inputs, strict=False):
                    types |= _users(parameter) if argument is tensor else set()
        else:
            types.add(node.type)
    return types


class Effects(NamedTuple):
    written: list[int]
    """The inputs that are variables which it may change."""
    updated: list[int]
    """Those of them that it does more to than initialise or restore."""
    reads_clock: bool


_effects: WeakKeyDictionary[Graph, Effects] = WeakKeyDictionary()


def effects_of(graph: Graph) -> Effects:
    if graph not in _effects:
        users = {i: _users(tensor) for i, tensor in enumerate(graph.inputs) if tensor.dtype == tf.resource}
        written = [index for index, types in users.items() if any(map(writes_variable, types))]
        updated = [index for index in written if users[index] - _SETS_UP]
        reads_clock = any("Timestamp" in node.name or node.type == "Timestamp" for node in nodes_in(graph))
        _effects[graph] = Effects(written, updated, reads_clock)
    return _effects[graph]
