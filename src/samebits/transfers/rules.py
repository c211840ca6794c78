"""What each rule says. `docs/transfers.md` has a row for each."""

from typing import Literal, NamedTuple

Group = Literal["avoidable", "note", "needed"]


class Rule(NamedTuple):
    group: Group
    message: str
    fix: str = ""
    """For the notes on loaders, it is in `loaders.py`."""


RULES = {
    "host-factory": Rule(
        "avoidable",
        "A tensor is filled on the host in each step, and then uploaded.",
        "make it on the device, as in torch.zeros(shape, device=x.device)",
    ),
    "host-constant": Rule(
        "avoidable",
        "The same Python or NumPy values become a tensor in each step. That is an upload even with device=.",
        'build it once. In __init__: self.register_buffer("name", torch.tensor(...), persistent=False), '
        "which moves with the module",
    ),
    "host-random": Rule(
        "avoidable",
        "Random numbers are drawn on the host in each step, and then uploaded.",
        "draw on the device, as in torch.randn(shape, device=x.device). A seed then gives other numbers",
    ),
    "host-scalar": Rule(
        "avoidable",
        "A Python number is uploaded in each step.",
        "compute with the number itself, or write it with x[i].fill_(value) or x.index_fill_(dim, i, value)",
    ),
    "host-index": Rule(
        "avoidable",
        "A device tensor is indexed by a list or a host tensor, which is uploaded each time.",
        "use a slice, or an index on the device, as in torch.arange(n, device=x.device)",
    ),
    "repeated-upload": Rule(
        "avoidable",
        "The same bytes are uploaded again in each step.",
        'move it once, and keep it. In a module: self.register_buffer("name", tensor, persistent=False)',
    ),
    "round-trip": Rule(
        "avoidable",
        "What is uploaded here was computed from a download.",
        "do that computation with torch functions, on the device",
    ),
    "element-wise": Rule(
        "avoidable",
        "A loop moves one small piece at a time, and waits for each.",
        "use one op on the whole tensor, or move it once, as in values = x.tolist()",
    ),
    "scalar-read": Rule(
        "avoidable",
        "A value is read in each step, so the host waits until the device has caught up.",
        "keep it on the device, as in total += loss.detach(), and read it every N steps. "
        "In place of a branch: torch.where(condition, a, b)",
    ),
    "download": Rule(
        "avoidable",
        "A tensor is downloaded in each step, so the host waits until the device has caught up.",
        "compute on the device, or collect there and download once: torch.cat(parts).cpu()",
    ),
    "dynamic-shape": Rule(
        "avoidable",
        "The size of the result depends on values, so the host waits for them in each step.",
        "keep the shape, as in torch.where(mask, x, 0).sum() / mask.sum()",
    ),
    "synchronize": Rule(
        "avoidable", "Each step waits for the device on purpose.", "synchronize only around what you time"
    ),
    "unpinned-batch": Rule(
        "note",
        "The batch is uploaded from pageable memory or without non_blocking, so the host waits for the copy.",
    ),
    "loader-wait": Rule("note", "Each step waits for this loader."),
    "kept-graph": Rule(
        "note",
        "This sum keeps the autograd graph of every step alive, so memory grows.",
        "add loss.detach() in place of loss",
    ),
    "cpu-threads": Rule(
        "note",
        "PyTorch has more CPU threads than the host's work can use, and idle ones spin.",
        "call torch.set_num_threads(1), or set OMP_NUM_THREADS=1",
    ),
    "batch": Rule("needed", "New data is uploaded in each step."),
    "action": Rule("needed", "The host needs this value to produce the next input."),
    "background-download": Rule("needed", "The download does not block."),
    "library": Rule("needed", "A library does this of its own accord."),
    "occasional": Rule("needed", "This happens in some steps only."),
    "set-up": Rule("needed", "This happens before the steps or after them."),
}
