"""Pictures as a page embeds them, scaled down until they fit."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup
from PIL import Image, ImageFilter

from samebits.report.result import Picture

_MOST = 8


class Thumbnail(NamedTuple):
    picture: Picture
    sources: Sequence[Markup]
    """Data URLs of A, B and their difference."""
    size: tuple[int, int]
    reduced_by: int


def of(pictures: Sequence[Picture], room: int) -> list[Thumbnail]:
    kept = pictures[:_MOST]
    # Base64 adds a third, and the captions need a little.
    return [_fitted(picture, int(0.7 * room) // len(kept)) for picture in kept]


def _fitted(picture: Picture, room: int) -> Thumbnail:
    files = [picture.a, picture.b, picture.difference]
    a, b, difference = (Image.open(io.BytesIO(file)).convert("RGB") for file in files)
    size, reduced_by = a.size, 1
    while sum(map(len, files)) > room and reduced_by < max(size):
        a, b = a.reduce(2), b.reduce(2)
        # An average would fade a few wrong pixels away.
        brightest = difference.filter(ImageFilter.MaxFilter(3))
        difference = brightest.resize(a.size, Image.Resampling.NEAREST)
        files, reduced_by = [_png(image) for image in (a, b, difference)], reduced_by * 2
    sources = [Markup("data:image/png;base64," + base64.b64encode(file).decode()) for file in files]
    return Thumbnail(picture, sources, size, reduced_by)


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
