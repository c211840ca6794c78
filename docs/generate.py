"""Writes the tables of `settings.md` from the table in the source."""

import re
from pathlib import Path

from samebits.settings import reference_tables

page = Path(__file__).with_name("settings.md")
between_markers = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
page.write_text(between_markers.sub(lambda _: reference_tables(), page.read_text()))
