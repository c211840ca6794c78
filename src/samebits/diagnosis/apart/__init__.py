"""Compares what was written on machines that never meet. No experiment can be made, so nothing is proven."""

from samebits.diagnosis.apart.environments import diff_environments
from samebits.diagnosis.apart.recordings import diff_recordings

__all__ = ["diff_environments", "diff_recordings"]
