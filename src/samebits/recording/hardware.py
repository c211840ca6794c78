"""The machine, as far as it can be told without a framework and without starting a GPU."""

import os
import platform
import re
import subprocess
from pathlib import Path

# Those by which numerical libraries choose their kernels.
_INSTRUCTIONS = (
    *("sse4_2", "avx", "avx2", "fma", "avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16", "amx_bf16"),
    *("asimd", "asimdhp", "bf16", "sve", "sve2"),
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def instruction_sets() -> list[str]:
    return list(filter(_cpu_field("flags|Features").split().__contains__, _INSTRUCTIONS))


def describe_hardware() -> dict[str, str]:
    facts = {
        "system": f"{platform.system()} {platform.machine()}",
        "CPU": _cpu_field("model name") or platform.processor(),
        "instruction sets": " ".join(instruction_sets()),
        "cores": str(usable_cores()),
        **_gpus(),
    }
    return {name: value for name, value in facts.items() if value}


def _cpu_field(name: str) -> str:
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(rf"^(?:{name})\s*:\s*(.+)", listing.read_text(), re.MULTILINE)
    return found[1] if found else ""


def gpu_utilisation() -> float | None:
    """The share of the last moments in which the busiest GPU ran a kernel."""
    return max(
        (int(percent) / 100 for percent in re.findall(r"\d+", _query("utilization.gpu"))), default=None
    )


def _query(fields: str) -> str:
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _gpus() -> dict[str, str]:
    listed = _query("name,compute_cap,driver_version")
    rows = [row for line in listed.splitlines() if len(row := line.rsplit(", ", 2)) == 3]
    columns = zip(("GPU", "compute capability", "driver"), zip(*rows, strict=True), strict=False)
    return {name: ", ".join(dict.fromkeys(values)) for name, values in columns}
