"""Decodes the frames of an image file."""

import re
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from samebits.diagnosis.files.buffers import Buffer, open_binary
from samebits.diagnosis.files.contents import Entries, Source, from_numpy
from samebits.diagnosis.files.refusals import (
    MAX_FRAME_PIXELS,
    MAX_FRAMES,
    MAX_PIXELS,
    Refused,
    check_limit,
    reading,
)
from samebits.diagnosis.tensors.arrays import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Not all that Pillow opens: for some it starts another program, and of others it drops the low bits.
FORMATS = {
    ".png": "PNG",
    ".apng": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".gif": "GIF",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".pbm": "PPM",
    ".pgm": "PPM",
    ".ppm": "PPM",
}
_PLAIN_MODES = {"1", "L", "LA", "P", "PA", "RGB", "RGBA"}
_SIXTEEN_BITS = re.compile(r"(.+;16)([BLN])")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_TIFF_BITS, _TIFF_PLANAR = 258, 284


def read_image(source: Source) -> Entries:
    with closing(Frames(source.data, source.path or Path(source.name))) as frames:
        for index in range(frames.count):
            yield f"frame {index}" if frames.count > 1 else "pixels", frames.pixels(frames.seek(index))


def is_image(data: Buffer) -> bool:
    from PIL import UnidentifiedImageError

    try:
        _open(data).close()
    except UnidentifiedImageError:
        return False
    return True


def _open(data: Buffer) -> "ImageFile":
    from PIL import Image

    try:
        return Image.open(open_binary(data), formats=sorted({*FORMATS.values()}))
    except Image.DecompressionBombError:
        raise Refused(f"is past the limit of {MAX_FRAME_PIXELS:,} pixels in a frame") from None


class Frames:
    def __init__(self, data: Buffer, path: Path) -> None:
        """`path` is for error messages."""
        self.data, self.path = data, path
        with reading(path), ExitStack() as on_failure:
            self.image = on_failure.enter_context(_open(data))
            self.count: int = getattr(self.image, "n_frames", 1)
            check_limit(self.count, MAX_FRAMES, "frames")
            on_failure.pop_all()

    def close(self) -> None:
        self.image.close()

    def seek(self, index: int) -> str:
        """The least of L, LA, RGB and RGBA that holds the frame."""
        with reading(self.path):
            self.image.seek(index)
            pixels = self.image.width * self.image.height
            check_limit(pixels, MAX_FRAME_PIXELS, "pixels in a frame")
            check_limit(pixels * self.count, MAX_PIXELS, "pixels in all frames")
        mode = self.image.mode
        alpha = mode.endswith("A") or "transparency" in self.image.info
        return ("RGB" if mode.startswith(("P", "RGB")) else "L") + "A" * alpha

    def pixels(self, mode: str) -> Array:
        """As HWC. What would lose by being converted to `mode` stays as it is."""
        with reading(self.path):
            if (low := self._low_bytes()) is not None:
                values = np.asarray(self.image).astype(np.uint16) << 8 | low
            else:
                values = np.asarray(
                    self.image.convert(mode) if self.image.mode in _PLAIN_MODES else self.image
                )
        return from_numpy(np.atleast_3d(values))

    def _low_bytes(self) -> NDArray[Any] | None:
        """Of 16-bit colour Pillow keeps the high bytes. Told the opposite byte order, it gives the others."""
        image, tags = self.image, getattr(self.image, "tag_v2", {})
        if len(image.getbands()) == 1 or not image.tile:
            return None
        raw_mode, *rest = _arguments(image.tile[0])
        is_deep_ppm = image.format == "PPM" and image.tile[0][0] != "raw" and rest[-1] > 255
        match = _SIXTEEN_BITS.fullmatch(str(raw_mode))
        if not (match or is_deep_ppm or 16 in tags.get(_TIFF_BITS, ())):
            return None
        if not (match and match[1] in ("RGB;16", "RGBA;16")) or self.count > 1 or tags.get(_TIFF_PLANAR) == 2:
            raise Refused("has 16-bit channels in a layout of which only the high 8 bits can be decoded")
        swapped = match[1] + _OTHER_BYTE[match[2]]
        with _open(self.data) as again:
            again.tile = [_with_raw_mode(tile, swapped) for tile in again.tile]
            return np.asarray(again)


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile[3] if isinstance(tile[3], tuple) else (tile[3],)


def _with_raw_mode(tile: Any, raw_mode: str) -> Any:
    fields = *tile[:3], (raw_mode, *_arguments(tile)[1:]) if isinstance(tile[3], tuple) else raw_mode
    return tile._make(fields) if hasattr(tile, "_make") else fields  # Named since Pillow 11.
