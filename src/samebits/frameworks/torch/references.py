"""Plain formulas for fused ops that have no float64 kernel on the CPU. Each takes the arguments by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_RNN_MODES = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)  # By cuDNN's numbers.
_LSTM = 2


def _attention(given: dict[str, Any]) -> Any:
    query, key = given["query"], given["key"]
    return _aten._scaled_dot_product_attention_math(
        query,
        key,
        given["value"],
        given.get("attn_bias"),
        is_causal=given.get("is_causal", False),
        scale=given.get("scale"),
        **({"enable_gqa": True} if query.size(-3) != key.size(-3) else {}),
    )[0]


def _batch_norm(given: dict[str, Any]) -> Any:
    return _aten.native_batch_norm(*given.values())[0]


def _batch_norm_backward(given: dict[str, Any]) -> Any:
    names = ("grad_output", "input", "weight", "running_mean", "running_var", "save_mean", "save_var")
    return _aten.native_batch_norm_backward(*map(given.get, names), True, given["epsilon"], [True] * 3)


def _cudnn_rnn(given: dict[str, Any]) -> Any:
    run: Callable[..., Any] = _RNN_MODES[given["mode"]]
    state = [given["hx"], given["cx"]] if given["mode"] == _LSTM else given["hx"]
    has_biases = given["weight_stride0"] >= 4
    layers = state, given["weight"], has_biases, given["num_layers"], 0.0, False, given["bidirectional"]
    if given["batch_sizes"]:
        return run(given["input"], torch.tensor(given["batch_sizes"], device="cpu"), *layers)[0]
    return run(given["input"], *layers, given["batch_first"])[0]


def _onednn_lstm_layer(given: dict[str, Any]) -> Any:
    def in_direction(sequence: Tensor) -> Tensor:
        return sequence.flip(0) if given["reverse"] else sequence

    weights = [given[f"weight{index}"] for index in range(4 if given["has_biases"] else 2)]
    state = [given["hx_"][None], given["cx_"][None]]
    sequence = in_direction(given["input"])
    return in_direction(
        torch.lstm(sequence, state, weights, given["has_biases"], 1, 0.0, False, False, False)[0]
    )


STAND_INS: dict[str, Callable[[dict[str, Any]], Any]] = {
    **{f"_scaled_dot_product_{kernel}_attention": _attention for kernel in ("flash", "efficient", "cudnn")},
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_cudnn_rnn": _cudnn_rnn,
    "mkldnn_rnn_layer": _onednn_lstm_layer,
}
