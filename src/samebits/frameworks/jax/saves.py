"""Records what Flax and Orbax are given to save."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from samebits.frameworks.jax import internals, tensors
from samebits.probe import arrays
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


def watch(probe: "Probe", outcomes: "Outcomes") -> None:
    def watch_saver(saver: internals.Saver, module: Any) -> None:
        owner = getattr(module, saver.of_class, None) if saver.of_class else module
        is_only_imported = getattr(owner, "__module__", saver.module) != saver.module
        if is_only_imported or not hasattr(owner, saver.function):
            return

        @patch(owner, saver.function)
        def save(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with probe.observing():
                # Orbax wraps a pytree in dataclasses and mappings, which JAX does not look into.
                trees = arrays.leaves([*args[saver.leading :], *kwargs.values()])
                found = {
                    f"{key}.{inner}": array for key, tree in trees for inner, array in tensors.named(tree)
                }
                outcomes.saved(saver.name, found)
            return original(*args, **kwargs)

    for saver in internals.SAVERS:
        register_post_import_hook(partial(watch_saver, saver), saver.module)
