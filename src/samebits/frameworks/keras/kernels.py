"""The settings that Keras decides layer by layer."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import keras

from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def hold(probe: "Probe", settings: Callable[[], Mapping[str, str]]) -> None:
    def build_rnn(original: Callable[..., None], layer: Any, /, *args: Any, **kwargs: Any) -> None:
        own = kwargs.get("use_cudnn", "auto")
        if held := settings().get("cudnn"):
            if own is (held == "off"):
                probe.overrides(f"cudnn={held}")
            kwargs["use_cudnn"] = "auto" if held == "on" else False
        elif own is False and not probe.chooses("cudnn", "False", "use_cudnn"):
            del kwargs["use_cudnn"]
        original(layer, *args, **kwargs)

    for rnn in (keras.layers.LSTM, keras.layers.GRU):
        patch(rnn, "__init__")(build_rnn)

    @patch(keras.layers.MultiHeadAttention, "__init__")
    def build_attention(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        if settings().get("attention") == "math" and hasattr(keras.config, "disable_flash_attention"):
            keras.config.disable_flash_attention()
            kwargs.pop("flash_attention", None)
        original(*args, **kwargs)
