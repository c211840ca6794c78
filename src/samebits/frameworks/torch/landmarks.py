"""In the first steps of a launch that records no ops, the outputs of innermost modules stand in for them.

That changes no bits, and tells roughly where two runs part without any further launch.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.tensors import read
from samebits.probe import arrays
from samebits.probe.digesting import DETAILED_STEPS
from samebits.probe.oplog import OpLog, summarise

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

_MAX_LANDMARKS = 20_000
_CHAINS = (False, True)
"""The buffers that hold the last landmark without and with a gradient. Those of single landmarks follow."""


class _Module(NamedTuple):
    name: str
    random: bool = False


class Landmarks:
    """The data flow between modules is not observed, so it is approximated.

    Each landmark reads the previous one, in one chain with gradients and one without. A model's output reads
    all landmarks of its call, since a model has branches: an equal one must not hide an earlier difference.
    """

    def __init__(self, probe: "Probe", outcomes: "Outcomes", module_path: Callable[[], str | None]) -> None:
        self._probe, self._outcomes, self._module_path = probe, outcomes, module_path
        self._begin()
        probe.after_fork.append(self._begin)
        outcomes.at_boundary.append(self._follow_position)

    def _begin(self) -> None:
        self._log = OpLog(self._probe.write, 0)
        self._follow_position()

    @property
    def count(self) -> int:
        return self._log.count

    def break_chains(self) -> None:
        """Call it after a discarded call, whose landmarks feed nothing."""
        for chain in _CHAINS:
            self._log.alias(chain, None)

    def _follow_position(self) -> None:
        self.open = self._outcomes.active and self._outcomes.position < DETAILED_STEPS
        self._outcomes.producer = self._producer if self.open else None
        self._log.move_to(self._outcomes.position)

    def _producer(self, value: Any) -> int | None:
        return None if self._outcomes.thread else self._log.writer_of(getattr(value, "requires_grad", False))

    @internals.untraced
    def record_output(self, module: nn.Module, result: Any, first_landmark: int, is_outermost: bool) -> None:
        """`first_landmark` is `count` at the start of the call. A module that adds none is a leaf."""
        inner_landmarks = range(first_landmark, self.count)
        if (inner_landmarks and not is_outermost) or self._outcomes.thread or self.count > _MAX_LANDMARKS:
            return
        with self._probe.observing():
            tensors = [tensor for _, tensor in arrays.arrays_in(result) if isinstance(tensor, Tensor)]
            if blocks := [block for tensor in tensors if (block := read(tensor))]:
                chain, name = tensors[0].requires_grad, type(module).__name__
                path = None if inner_landmarks else self._module_path()
                written = [chain, len(_CHAINS) + self.count]
                sources = [chain, *(len(_CHAINS) + number for number in inner_landmarks)]
                where = self._probe.sites.here(), path, False
                self._log.notes.append((_Module(name), where, summarise(blocks), written, sources, ()))
                self._log.drain()
