"""The report as HTML that needs no script and no network, and stays under 5 MB.

Each block gets a share of the bytes that are left, and is shown in the finest detail that fits it.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from samebits._version import __version__
from samebits.report import abridging, plot, strips, thumbnails, wording
from samebits.report.abridging import DETAILS
from samebits.report.blocks import Block, Headline, Notes, Pictures

_TEXT_BYTES = 1_900_000
_PICTURE_BYTES = 3_000_000
_BLOCKS_OF_A_KIND = 50


def render(blocks: Sequence[Block]) -> str:
    title = next((block.text for block in blocks if isinstance(block, Headline)), "report")
    style_hash = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return _filled("page.html", title=title, style_hash=Markup(style_hash), report=Markup(fragment(blocks)))


def fragment(blocks: Sequence[Block]) -> str:
    """For a notebook: one element, whose styles reach nothing outside it."""
    parts = _parts(list(_not_too_many(blocks)))
    return _filled("fragment.html", style=_style(), parts=parts, version=__version__)


def _not_too_many(blocks: Sequence[Block]) -> Iterator[Block]:
    """By kind, so that a flood of findings does not push out the advice that follows them."""
    totals, seen = Counter(map(type, blocks)), Counter[type]()
    for block in blocks:
        kind = type(block)
        seen[kind] += 1
        if seen[kind] <= _BLOCKS_OF_A_KIND:
            yield block
        elif seen[kind] == _BLOCKS_OF_A_KIND + 1:
            yield Notes([f"{totals[kind] - _BLOCKS_OF_A_KIND:,} more like this left out."])


def _parts(blocks: Sequence[Block]) -> Iterator[Markup]:
    galleries = sum(isinstance(block, Pictures) for block in blocks)
    left, heading = _TEXT_BYTES, ""
    for index, block in enumerate(blocks):
        title = getattr(block, "title", "")
        # A plot and its table stand under one heading.
        values = {"block": block, "heading": "" if title == heading else title}
        heading = title
        if isinstance(block, Pictures):
            yield _fitted(values, _PICTURE_BYTES // galleries)
        else:
            yield (part := _fitted(values, left // (len(blocks) - index)))
            left -= len(part.encode())


def _fitted(values: dict[str, Any], room: int) -> Markup:
    template = _templates().get_template(f"{type(values['block']).__name__.lower()}.html")
    attempts = (_within(template.generate(values, detail=detail, room=room), room) for detail in DETAILS)
    return Markup(next(filter(None, attempts), '<p class="omitted">A part left out for its size.</p>'))


def _within(chunks: Iterable[str], room: int) -> str | None:
    """Gives up early, so that the time is bounded too."""
    kept = []
    for chunk in chunks:
        room -= len(chunk.encode())
        if room < 0:
            return None
        kept.append(chunk)
    return "".join(kept)


def _filled(name: str, **values: object) -> str:
    return _templates().get_template(name).render(values, detail=DETAILS[0])


@cache
def _style() -> Markup:
    return Markup(_filled("style.css"))


@pass_context
def _shown(context: Context, value: object) -> object:
    """Every value passes through here before it is escaped, so no template can forget it."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return abridging.text(str(value), context["detail"].characters) if is_text else value


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("samebits.report"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        abridging=abridging, plot=plot, strips=strips, thumbnails=thumbnails, wording=wording
    )
    return templates
