"""The TensorFlow adapter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from samebits.frameworks.facts import facts_of
from samebits.frameworks.tensorflow import files, flags, generators, hazards, internals, tensors
from samebits.frameworks.tensorflow.outcomes import ModelCalls
from samebits.recording.events import Facts

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

_BUILD_FACTS = {"cuda_version": "CUDA compiled", "cudnn_version": "cuDNN compiled"}


class TensorFlowAdapter:
    def __init__(self, probe: "Probe") -> None:
        self._flags = flags.Flags(probe)
        self._started_unwatched = internals.has_started() and internals.swap_global_seed()[0] is None

    def apply(self, settings: Mapping[str, str]) -> None:
        self._flags.hold(settings)

    def too_late(self) -> list[str]:
        late = (
            "TensorFlow has already run without a seed, and may have drawn a model's initial weights or "
            "built a shuffle. Call samebits.seed before that."
        )
        return [late] if self._started_unwatched else []

    def facts(self) -> Facts:
        libraries, build = {"tensorflow": tf.__version__}, tf.sysconfig.get_build_info()
        if has_cuda := bool(build.get("is_cuda_build")):
            libraries |= {shown: str(build[key]) for key, shown in _BUILD_FACTS.items() if key in build}
        return facts_of(libraries, flags.current(), has_cuda=has_cuda, uses_gpu=internals.has_gpu())


def _watch(probe: "Probe", outcomes: "Outcomes", missing: list[str]) -> None:
    # First, so that an op is noted before the step that it ends.
    if outcomes.window and "ops" not in missing:
        from samebits.frameworks.tensorflow import ops, replay

        replay.install(ops.Recorder(outcomes.window))
    if "steps and outputs" not in missing:
        ModelCalls(probe, outcomes)


def attach(probe: "Probe") -> TensorFlowAdapter:
    adapter = TensorFlowAdapter(probe)
    if missing := list(internals.missing()):
        probe.notify(f"the {' and the '.join(missing)} of TensorFlow {tf.__version__} cannot be seen")
    internals.follow_autograph(probe.sites.translated)
    tensors.register()
    if "random draws" not in missing:
        generators.install(probe)
    files.arrange_listings(probe)
    if probe.plan.journal or probe.plan.evidence:
        files.announce_accesses()
    if probe.knobs:
        hazards.watch_kernels(probe)
        hazards.watch_pipelines(probe)
    if probe.outcomes:
        with probe.observing():
            _watch(probe, probe.outcomes, missing)
    return adapter
