"""Compares two plain text files."""

from itertools import zip_longest
from pathlib import Path

from samebits.diagnosis.files.buffers import map_path, open_text
from samebits.diagnosis.files.refusals import reading
from samebits.diagnosis.files.values import describe_mismatch
from samebits.report.result import Gap


def compare_text(a: Path, b: Path, name: str) -> Gap | None:
    """Streams both files up to the first line that differs. Line endings do not count."""
    with reading(a):
        files = [open_text(map_path(path)) for path in (a, b)]
        for line_number, lines in enumerate(zip_longest(*files), 1):
            if lines[0] != lines[1]:
                texts = ["the end of the file" if x is None else repr(x.removesuffix("\n")) for x in lines]
                if texts[0] != texts[1]:
                    return Gap(
                        name=name, outside=1, mismatch=f"line {line_number:,}: {describe_mismatch(*texts)}"
                    )
    return None
