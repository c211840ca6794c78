"""The dispatch mode that records each op with its line, its module and the ops that fed it."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

import torch
from torch import Tensor

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.audit import Arguments, Auditor
from samebits.frameworks.torch.bypass import install_bypass
from samebits.frameworks.torch.generators import is_switched_off
from samebits.frameworks.torch.internals import Operator, next_node_number, running_backward_node, storage_of
from samebits.frameworks.torch.ranks import sent_and_received
from samebits.frameworks.torch.tensors import (
    PLAIN,
    read,
    summarise_fresh,
    summarise_later,
    tensors_in,
    wrapped_in,
)
from samebits.probe import arrays
from samebits.probe.oplog import BATCH, KEPT_OUTPUTS, OpLog, Piece, Where, summarise
from samebits.probe.plan import Window
from samebits.probe.sites import Sites
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Detail

_OVERWRITES = re.compile(r"(copy|fill|zero|normal|uniform|bernoulli|random|exponential)_|.*_like|new_.*")
_COLLECTIVES = re.compile(r"_?c10d\w*::.*")  # Their results are not there yet when they return.
_WITHOUT_VALUES = re.compile(r"profiler::.*|_local_scalar_dense|_unsafe_view|record_stream")
# How many outputs hold values. The others are raw memory, workspaces or generator states.
_REAL_OUTPUTS = {
    r"(new_)?empty.*|resize_.*|_efficientzerotensor": 0,
    r".*_rnn(_layer)?": 3,
    r".*attention(_forward|_for_cpu)?|_ctc_loss|_embedding_bag|cudnn_batch_norm": 1,
    r"fsdp::all_gather_copy_in": 1,
}
_REMEMBERED_NODES = 1 << 16
_MAX_BYPASSED_NODES = 64
_MOVES = ("_to_copy", "to")
_IMPORT = "lift_fresh"
"""How numbers and NumPy's data come in. Its argument is new, and may lie where a freed tensor lay."""


class Host(Protocol):
    """What a recorder needs of the probe."""

    sites: Sites

    def give_up(self, error: Exception) -> None: ...


class Scope(Protocol):
    """Tells recorders what to record."""

    open: bool
    window: Window
    folder: Path

    @property
    def probe(self) -> Host: ...


@dataclass(slots=True)
class _Kind:
    name: str
    operator: Operator = None
    """None for a call that bypassed the recorder."""
    call: Any = None
    random: bool = False
    computes: bool = True
    """False for views, whose values were recorded where they were computed."""
    is_collective: bool = False
    overwrites: bool = False
    written: tuple[str, ...] = ()
    """The arguments to digest, for the fused and foreach ops that return nothing."""
    real_outputs: int | None = None
    simple: bool = False
    """It takes no list of tensors, and none of the above needs care."""


@dataclass(slots=True)
class _Inputs:
    """What must be noted before an op runs, since it may overwrite its arguments."""

    digest: int | None
    detail: Detail | None = None
    to_audit: Arguments | None = None


_kinds: dict[int, _Kind] = {}  # By id, since hashing an operator runs Python code.


def _describe(operator: Operator) -> _Kind | None:
    """None for an op that runs a graph, like `cond` and `flex_attention`. It counts as compiled code."""
    if internals.is_higher_order(operator):
        return None
    name = internals.name_of(operator)
    is_view = internals.is_view(operator) and name != _IMPORT
    is_collective = bool(_COLLECTIVES.fullmatch(name))
    overwrites = bool(_OVERWRITES.fullmatch(name))
    real_outputs = next(
        (count for pattern, count in _REAL_OUTPUTS.items() if re.fullmatch(pattern, name)), None
    )
    written = tuple(argument for argument, is_written in internals.arguments_of(operator) if is_written)
    is_special = overwrites or name in (*_MOVES, _IMPORT) or "out" in written or internals.is_random(operator)
    _kinds[id(operator)] = _Kind(
        name,
        operator,
        internals.entry_of(operator),
        internals.is_random(operator),
        not (is_view or is_collective or _WITHOUT_VALUES.fullmatch(name)),
        is_collective,
        overwrites,
        written,
        real_outputs,
        simple=real_outputs is None and not (is_special or internals.takes_lists(operator)),
    )
    return _kinds[id(operator)]


def buffer_of(tensor: Tensor) -> int:
    if type(tensor) not in PLAIN and (inner := wrapped_in(tensor)):
        return buffer_of(inner[0])
    try:
        return storage_of(tensor)
    except RuntimeError:  # A sparse tensor has none.
        return id(tensor)


class Recorder(internals.TorchDispatchMode):
    """One for each thread. Autograd's threads for GPUs use the recorder of the thread that they work for."""

    def __init__(self, window: Scope, log: OpLog, module_path: Callable[[], str | None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        install_bypass()
        self.log, self._module_path = log, module_path
        self.pushed = self.wanted = False
        self.aside = 0
        """How many running calls keep it off the stack."""
        self._received: set[int] = set()
        self._window = window
        self._digests_inputs = window.window.inputs
        self._auditor = Auditor(window.folder) if window.window.whole else None
        self._forward: list[Where | None] = [None] * _REMEMBERED_NODES
        self._next_node = 0
        self._library_frame: FrameType | None = None
        self._where: Where = None, None, False

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or torch.compile would fall back to eager execution.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `untraced` does that at no cost for each op.

    def move_to(self, position: int) -> None:
        self.log.move_to(position)
        self._library_frame = None  # It keeps the frame's tensors alive.

    @internals.untraced
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            kind = _kinds.get(id(func)) or _describe(func)
        except Exception as error:
            kind = None
            self._give_up(error)
        if kind is None:
            return func(*args, **(kwargs or {}))
        internals.enable_lazy_views()
        if not self._window.open:
            return kind.call(*args, **(kwargs or {}))
        inputs = None
        if self._digests_inputs and kind.computes:
            try:
                inputs = self._look_at_inputs(kind, args, kwargs or {})
            except Exception as error:
                self._give_up(error)
        result = kind.call(*args, **kwargs) if kwargs else kind.call(*args)
        try:
            if (node := running_backward_node()) is None:
                # All ops that one call of a library function makes belong to the same line.
                if (frame := sys._getframe().f_back) is not self._library_frame or frame is None:
                    self._locate(frame)
                if (next_node := next_node_number()) != self._next_node:
                    self._made_node(next_node)
            if not kind.computes:
                if kind.is_collective:
                    self._note_exchange(internals.by_name(kind.operator, args, kwargs or {}), result)
                return result
            where = self._where if node is None else self._forward_of(node)
            if kind.simple and not inputs and (summary := summarise_fresh(result)):
                sources = [buffer_of(value) for value in args if type(value) in PLAIN]
                self.log.notes.append((kind, where, summary, (storage_of(result),), sources, ()))
            else:
                self._note_carefully(kind, where, args, kwargs or {}, result, inputs)
            if len(self.log.notes) >= BATCH:
                self.log.drain()
        except Exception as error:
            self._give_up(error)
        return result

    def record_bypassed(self, name: str, arguments: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Records a composite op or an autograd node that ran without this mode as one op."""
        if not self._window.open:
            return
        try:
            if (node := running_backward_node()) is None:
                self._locate(None)
                for number in range(self._next_node, next_node_number())[-_MAX_BYPASSED_NODES:]:
                    self._made_node(number + 1)
            kind, where = _Kind(name), self._where if node is None else self._forward_of(node)
            with torch.no_grad():
                inputs = self._look_at_inputs(kind, arguments, {}) if self._digests_inputs else None
                self._note_carefully(kind, where, arguments, {}, tensors_in(outputs), inputs)
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._window.open = False
        self._window.probe.give_up(error)

    def _locate(self, frame: FrameType | None) -> None:
        sites = self._window.probe.sites
        self._where = sites.here(), sites.module() or self._module_path(), False
        self._library_frame = None if frame is None or sites.user_file(frame.f_code.co_filename) else frame

    def _made_node(self, next_node: int) -> None:
        """Autograd makes an op's node just before the op gets here."""
        site, module, _ = self._where
        self._next_node, self._forward[(next_node - 1) % _REMEMBERED_NODES] = next_node, (site, module, True)

    def _forward_of(self, node: Any) -> Where:
        """A node that no recorded op made, such as one that accumulates a gradient, has no forward line."""
        number = internals.node_number(node)
        known = self._forward[number % _REMEMBERED_NODES] if number < self._next_node else None
        return known or (self._window.probe.sites.here(), None, True)

    def _note_exchange(self, arguments: dict[str, Any], result: Any) -> None:
        """What a rank receives counts as a copy of what it sent, so that a trail leads through."""
        sent, received = sent_and_received(arguments)
        self._received = {*map(buffer_of, received or tensors_in([result]))}
        for buffer in self._received:
            self.log.alias(buffer, buffer_of(sent[0]) if sent else None)

    def _note_carefully(
        self, kind: _Kind, where: Where, args: Any, kwargs: Any, result: Any, inputs: _Inputs | None
    ) -> None:
        given = internals.by_name(kind.operator, args, kwargs) if result is None else None
        outputs = tensors_in(map(given.get, kind.written) if given else [result])
        # A move is no op of its own, or no run on a GPU would line up with a CPU's.
        if kind.name in _MOVES and result.dtype == args[0].dtype:
            self.log.alias(buffer_of(result), buffer_of(args[0]))
            return
        if kind.random and is_switched_off(kind.operator, args, kwargs):
            kind = replace(kind, random=False)
        real = outputs[: kind.real_outputs]
        deferred = None if inputs else summarise_later(real)
        blocks = [] if deferred else [block for tensor in real if (block := read(tensor))]
        if deferred or blocks:
            begins_trail = kind.name == _IMPORT or (kind.overwrites and self._ends_trail(args[0]))
            sources = tensors_in(args[1:] if begins_trail else args)
            buffers = [*map(_part_of_buffer if kind.written else buffer_of, real)], [*map(buffer_of, sources)]
            if inputs and inputs.detail and self._auditor:
                inputs.detail.outputs = [*map(self.log.values, blocks[:KEPT_OUTPUTS])]
                if inputs.to_audit and not kind.random:
                    inputs.detail.audit = self._auditor.audit(kind.operator, inputs.to_audit, real)
            optional = (inputs.digest, inputs.detail) if inputs else ()
            summary = (deferred[0], b"", *deferred[1][0]) if deferred else summarise(blocks)
            self.log.notes.append((kind, where, summary, *buffers, optional))
        if unwritten := outputs[len(real) :]:
            self.log.notes.append((kind, where, None, [*map(buffer_of, unwritten)], (), ()))

    def _ends_trail(self, overwritten: Tensor) -> bool:
        """Gloo may deliver a collective's result by a later copy, from a buffer of its own."""
        return not _is_slice(overwritten) and buffer_of(overwritten) not in self._received

    def _look_at_inputs(self, kind: _Kind, args: Any, kwargs: Any) -> _Inputs:
        scalars: list[object] = []
        tensors: list[int | None] = []
        foreign: list[int | None] = []
        for _, value in arrays.leaves([args[1:] if kind.overwrites else args, kwargs]):
            if isinstance(value, torch.UntypedStorage):
                return _Inputs(None, Detail([], 0, [], None) if self._auditor else None)
            if isinstance(value, int | float | complex | str):
                scalars.append(value)
            elif isinstance(value, Tensor) and not self._is_workspace(kind, value):
                block = read(value)
                tensors.append(digest_bytes(block.data) if block else None)
                is_foreign = kind.name == _IMPORT or self.log.writer_of(buffer_of(value)) is None
                foreign.append(tensors[-1] if is_foreign else None)
        inputs = _Inputs(digest_bytes(repr([scalars, tensors]).encode()))
        if self._auditor:
            dense = filter(_is_dense, tensors_in(args))
            views = digest_bytes(repr([(t.storage_offset(), t.stride()) for t in dense]).encode())
            inputs.detail = Detail([], digest_bytes(repr(scalars).encode()), foreign, None, views)
            if kind.operator:
                inputs.to_audit = self._auditor.keep_inputs(kind.operator, args, kwargs)
        return inputs

    def _is_workspace(self, kind: _Kind, tensor: Tensor) -> bool:
        return "backward" in kind.name and self.log.is_unwritten(buffer_of(tensor))


def _part_of_buffer(tensor: Tensor) -> int | Piece:
    is_piece = type(tensor) in PLAIN and _is_slice(tensor)
    return Piece(buffer_of(tensor), int(tensor.storage_offset())) if is_piece else buffer_of(tensor)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _is_slice(tensor: Tensor) -> bool:
    return _is_dense(tensor) and tensor.nbytes < tensor.untyped_storage().nbytes()
