"""Turns a format string of `logging` into a pattern for the attributes that vary in every run."""

import re

_ATTRIBUTE = re.compile(r"%\((\w+)\)[-#0 +]*\d*(?:\.\d+)?[a-z]|\{(\w+)[^{}]*\}")
_VARYING_ATTRIBUTES = frozenset({"relativeCreated", "msecs", "thread"})


def create_attribute_pattern(log_format: str) -> re.Pattern[str] | None:
    """Returns a pattern with one group for each varying attribute, or None if the format has none."""
    pieces, position = ["^"], 0
    for match in _ATTRIBUTE.finditer(log_format):
        is_varying = (match[1] or match[2]) in _VARYING_ATTRIBUTES
        pieces += [re.escape(log_format[position : match.start()]), r"( *[\d.]+)" if is_varying else ".*?"]
        position = match.end()
    pattern = re.compile("".join(pieces) + re.escape(log_format[position:]) + "$", re.MULTILINE)
    return pattern if pattern.groups else None
