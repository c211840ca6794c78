"""What a script prints, or a file or a tensor is called, must not steer a terminal or reorder a page."""

import re

ESCAPE_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
"""For colours, and for moving the cursor."""
# Controls, the marks that reorder text, and the surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With the characters that cannot be shown spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], ESCAPE_CODES.sub("", text))
