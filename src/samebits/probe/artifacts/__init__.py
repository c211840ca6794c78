"""Logs what a process prints and which paths it writes. The launcher digests both when the run has ended."""

import os
from typing import TYPE_CHECKING

from samebits.probe.artifacts import generated_names, log_formats, measurements, printing, writes
from samebits.probe.artifacts.log import CaptureLog
from samebits.probe.plan import ArtifactCapture

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe", capture: ArtifactCapture) -> None:
    scratch = probe.plan.scratch
    if not (scratch and os.path.isdir(scratch)):  # Another host of the same job.
        return
    log = CaptureLog(probe, scratch)
    printing.install(probe, capture, log)
    writes.install(probe, log)
    generated_names.install(log)
    log_formats.install(log)
    if capture.logs_measurements:
        measurements.install(probe, log, capture.measurement_reference)
