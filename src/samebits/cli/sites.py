"""Parses the FILE:LINE that an option takes."""

import os
import re

from samebits.errors import SamebitsError
from samebits.notebook.names import PROMPT, file_and_cell
from samebits.probe.sites import Sites
from samebits.recording.events import Site


def parse_site(text: str, option: str) -> Site:
    file, _, line = text.rpartition(":")
    is_known_file = os.path.isfile(file_and_cell(file)[0]) or PROMPT.fullmatch(file)
    if not (re.fullmatch(r"[0-9]{1,9}", line) and is_known_file):
        raise SamebitsError(f"{option} takes FILE:LINE of a file that exists, not {text!r}")
    return Site(Sites(os.getcwd()).user_file(file) or file, int(line))
