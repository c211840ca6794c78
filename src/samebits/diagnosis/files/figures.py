"""Reads PDF and SVG figures without the creation dates and random ids that matplotlib writes."""

import re

from samebits.diagnosis.files.buffers import describe_bytes, open_text
from samebits.diagnosis.files.contents import Entries, Source

_PDF_METADATA = re.compile(rb"/(?:CreationDate|ModDate) ?\(D:[^)]*\)|/ID ?\[ ?(?:<[0-9A-Fa-f]+> ?){2}\]")
_SVG_DATE = re.compile(r"<dc:date>[^<]*</dc:date>")
_SVG_RANDOM_ID = re.compile(r'( id="|href="#|url\(#)(\w+[0-9a-f]{10})\b')


def read_pdf(source: Source) -> Entries:
    yield "", describe_bytes(_PDF_METADATA.sub(b"", source.data.data))


def read_svg(source: Source) -> Entries:
    indexes: dict[str, int] = {}

    def replace_id(match: re.Match[str]) -> str:
        return f"{match[1]}id{indexes.setdefault(match[2], len(indexes))}"

    text = _SVG_DATE.sub("", open_text(source.data).read())
    yield "", _SVG_RANDOM_ID.sub(replace_id, text).splitlines()
