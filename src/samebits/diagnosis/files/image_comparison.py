"""Compares the decoded pixels of two image files, frame by frame."""

from contextlib import closing
from functools import partial
from pathlib import Path

from samebits.diagnosis.files.buffers import map_path
from samebits.diagnosis.files.findings import Findings
from samebits.diagnosis.files.images import Frames
from samebits.diagnosis.files.refusals import reading
from samebits.diagnosis.tensors.arrays import Array
from samebits.diagnosis.tensors.gaps import Tolerance, measure
from samebits.diagnosis.tensors.pictures import draw, psnr
from samebits.report.result import Gap, Picture


def compare_images(a: Path, b: Path, name: str, tolerance: Tolerance | None) -> Findings:
    found = Findings()
    with closing(_open_frames(a)) as one, closing(_open_frames(b)) as other:
        if one.count != other.count:
            found.add("file", Gap(name=name, outside=1, mismatch=f"{one.count} against {other.count} frames"))
        for index in range(shared := min(one.count, other.count)):
            label = f"{name}, frame {index}" if shared > 1 else name
            x, y = _pixels(one, other, index)
            gap = measure(label, x, y, tolerance)
            if gap and gap.differing:
                gap.psnr = psnr(x, y)
            # Decoded again for the few that are shown, so that a folder's pixels are not all held.
            found.add("frame" if shared > 1 else "image", gap, partial(_redraw, a, b, label, index))
    return found


def _redraw(a: Path, b: Path, name: str, index: int) -> tuple[float, Picture]:
    with closing(_open_frames(a)) as one, closing(_open_frames(b)) as other:
        x, y = _pixels(one, other, index)
    return psnr(x, y), draw(name, x, y)


def _pixels(a: Frames, b: Frames, index: int) -> tuple[Array, Array]:
    """In the least mode that holds both, so that a palette or an opaque alpha channel makes no difference."""
    modes = a.seek(index), b.seek(index)
    colour, alpha = (any(part in mode for mode in modes) for part in ("RGB", "A"))
    mode = ("RGB" if colour else "L") + "A" * alpha
    return a.pixels(mode), b.pixels(mode)


def _open_frames(path: Path) -> Frames:
    with reading(path):
        return Frames(map_path(path), path)
