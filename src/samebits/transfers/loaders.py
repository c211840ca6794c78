"""Advice on a loader and its batches, in the terms of whoever builds the one and moves the others."""

from collections.abc import Sequence
from typing import NamedTuple

from samebits.recording.events import Act


class _Options(NamedTuple):
    non_blocking: str = ""
    """Empty where the library offers no choice. Lightning, for one, never blocks."""
    pinned: str = "DataLoader(..., pin_memory=True)"
    workers: str = "raise num_workers, and set persistent_workers=True"


_BY_LIBRARY = {
    None: _Options("batch.to(device, non_blocking=True)"),
    "accelerate": _Options("Accelerator(dataloader_config=DataLoaderConfiguration(non_blocking=True))"),
    "transformers": _Options(
        'TrainingArguments(accelerator_config={"non_blocking": True})',
        "TrainingArguments(dataloader_pin_memory=True)",
        "in TrainingArguments, raise dataloader_num_workers, and set dataloader_persistent_workers=True",
    ),
}


def faster_uploads(library: str | None, uploads: Sequence[Act]) -> str:
    """Empty if the user has nothing left to change."""
    options = _BY_LIBRARY.get(library, _Options())
    lacking = [
        options.pinned * (not all(upload.pinned for upload in uploads)),
        options.non_blocking * any(upload.blocking for upload in uploads),
    ]
    return f"use {' and '.join(filter(None, lacking))}" if any(lacking) else ""


def faster_loading(library: str | None) -> str:
    return _BY_LIBRARY.get(library, _Options()).workers
