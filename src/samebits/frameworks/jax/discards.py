"""Recognises a JAX warm-up call."""

from samebits.probe.discards import is_only_awaited, is_result_discarded, iterate_frames
from samebits.probe.sites import Sites

_WRAPPER_MODULES = ("jax.", "jaxlib.", "flax.")


def is_discarded(sites: Sites) -> bool:
    """Whether the running call's result is unused, or it runs in a helper whose result is only awaited."""
    for frame in iterate_frames():
        if sites.user_file(frame.f_code.co_filename):
            if is_only_awaited(frame):
                return True
        elif str(frame.f_globals.get("__name__")).startswith("flax.nnx"):  # It writes results into the model.
            return False
    return is_result_discarded(sites, _WRAPPER_MODULES)
