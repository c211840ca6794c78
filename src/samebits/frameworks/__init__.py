"""One adapter for each framework.

An adapter is a module with `attach(probe) -> Adapter`, which is called when the user's code has imported the
framework. It connects the framework's generators, tensors, outcomes and ops to the probe.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from samebits.recording.events import Facts


class Framework(NamedTuple):
    """What reports say of it."""

    title: str
    deterministic: str
    """How a script asks for deterministic kernels."""
    one_thread: str
    variables: tuple[str, ...]
    """The beginnings of the environment variables that no other framework reads."""
    companions: tuple[str, ...] = ()
    """Other packages that hold its kernels."""
    stream_flags: tuple[str, ...] = ()
    """Those of its flags that change what a seed draws."""
    computes: bool = True
    """False for a library that leaves that to another."""


FRAMEWORKS = {
    "torch": Framework(
        "PyTorch",
        "call torch.use_deterministic_algorithms(True)",
        "call torch.set_num_threads(1)",
        ("TORCH", "PYTORCH_", "ATEN_"),
    ),
    "tensorflow": Framework(
        "TensorFlow",
        "call tf.config.experimental.enable_op_determinism()",
        "call tf.config.threading.set_intra_op_parallelism_threads(1)",
        ("TF_",),
    ),
    "jax": Framework(
        "JAX",
        "add --xla_gpu_deterministic_ops=true to XLA_FLAGS",
        "set PJRT_NPROC=1 before JAX starts",
        ("JAX_",),
        companions=("jaxlib",),
        stream_flags=("threefry_partitionable", "prng_impl", "enable_x64"),
    ),
    "keras": Framework(
        "Keras",
        "turn on the backend's deterministic kernels",
        "give the backend one thread",
        ("KERAS_",),
        computes=False,
    ),
}
"""By the name under which each is imported, which is also its adapter's."""
FRAMEWORK_PACKAGES = {package for name, one in FRAMEWORKS.items() for package in (name, *one.companions)}


class Adapter(Protocol):
    def apply(self, settings: Mapping[str, str]) -> None:
        """Holds these settings, and lets go of those held before."""

    def too_late(self) -> list[str]:
        """What has already happened in this process that no seed or setting can now make repeat."""

    def facts(self) -> Facts:
        """Versions and flags that determine the numbers. Initialises no device.

        A flag that a setting stands for has the setting's name, and `sweep` varies those that are there.
        """
