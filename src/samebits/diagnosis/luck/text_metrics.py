"""Reads the number that `--pattern` selects in a log."""

import re

from samebits.diagnosis.luck.readings import Reading, parse_number, select_name

_MAX_NAME_LENGTH = 200
_NAME_PREFIX = re.compile(r"(?:[^\W\d]\w*(?:[@/-]\w+)*[@/-]?)?\Z")
_LAST_LETTER = re.compile(r"[^\W\d_][\W\d_]*\Z")
_NAME_SUFFIX = re.compile(
    r"""(?:
        (?:[ ]?@[ ]?\[?[\d.]*\d | _0\.\d+(?=[ \t:=|'"]+[-+]?[\d.]))    # Acc@5, mAP@0.5, mAP_0.5
            (?:(?::0?\.05)?[:-]0?\.95(?!\d))?\]?                       # mAP@0.5:0.95
        | [^\W\d] | [@/-](?=[^\W\d])                                   # accuracy, acc/test
        | [/-]?\d+(?!\d|\.\d)                                          # top5, top-5, mAP50-95
        | [ ]\d+(?=[ ]*[:=][ ]*[-+]?[\d.])                             # top 5: 93.1
    )*""",
    re.VERBOSE,
)
_QUALIFIER = re.compile(
    r" ?[(\[](?![-+]?(?:[\d.]+e[-+]?\d+|nan|inf)[)\]])[^\n()\[\]]*[^\W\d][^\n()\[\]]*[)\]]"
)
_COUNTER = r"(?:[(\[] *\d+ */ *\d+ *[)\]]|\d+/\d+(?= *[:=])|[(\[] *\d+ *[)\]](?=[ :=]+[-+]?[\d.]))"
_SEPARATOR = r"[^\w\n.+\u2212-]"
_COUNTERS = re.compile(rf"(?:{_SEPARATOR}*?{_COUNTER})*")
_VALUE = re.compile(
    rf"{_SEPARATOR}*(?:[\w.]+\()?([-+\u2212]?(?:[\d.,]*\d(?:e[-+]?\d+)?|nan\b|inf\b))", re.IGNORECASE
)


def read_pattern(pattern: str, text: str) -> Reading | None:
    """The last match's group or, if `pattern` has none, the number after the metric name that it matches."""
    regex = re.compile(pattern, re.MULTILINE)
    if regex.groups:
        matches = list(regex.finditer(text))
        return Reading(parse_number(next(filter(None, matches[-1].groups()), None))) if matches else None
    values: dict[str, str] = {}
    exact_names = set()
    for match in regex.finditer(text):
        start, end = _find_name(text, *match.span())
        value = _VALUE.match(text, _skip(_COUNTERS, text, end))
        if value and not text.startswith("%|", value.end()):  # The percentage of a progress bar.
            name = text[start:end].strip()
            values.pop(name, None)
            values[name] = value[1]
            if (start, end) == match.span():
                exact_names.add(name)
    if not values:
        return None
    name, note = select_name(values, exact_names)
    # A pattern such as `epoch \d+ acc` matches other text each time, and all of it names one metric.
    return Reading(parse_number(values[name]), note if len(exact_names) < len(values) else None)


def _find_name(text: str, start: int, end: int) -> tuple[int, int]:
    """Extends the span of a match to the whole metric name."""
    if re.match(r"[\w@]", text[start : start + 1]):
        prefix = _NAME_PREFIX.search(text, max(0, start - _MAX_NAME_LENGTH), start)
        start = prefix.start() if prefix else start
    if re.match(r"[\w@/-]", text[end - 1 : end]):
        if letter := _LAST_LETTER.search(text, start, end):
            end = max(end, _skip(_NAME_SUFFIX, text, letter.start()))
        end = _skip(_QUALIFIER, text, end)
    return start, end


def _skip(regex: re.Pattern[str], text: str, index: int) -> int:
    match = regex.match(text, index)
    return match.end() if match else index
