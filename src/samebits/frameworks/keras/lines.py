"""Inside `fit` every op would point at the line of `fit`. This gives each the line that built its layer."""

from collections.abc import Callable
from typing import Any

import keras

from samebits.probe.identity import ByIdentity
from samebits.probe.patches import patch
from samebits.probe.sites import Sites, on_behalf
from samebits.recording.events import Site


def follow_layers(sites: Sites) -> None:
    built_at: ByIdentity[Site | None] = ByIdentity()
    sites.has_layers = True

    @patch(keras.Layer, "__init__")
    def build(original: Callable[..., None], layer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        built_at[layer] = sites.here()

    @patch(keras.Layer, "__call__")
    def call(original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        line = built_at.get(layer) if sites.via() else None  # The user's own call is the better line.
        path = getattr(layer, "path", None) or layer.name
        return on_behalf(line, path, lambda: original(layer, *args, **kwargs))
