"""Splits lines of text into templates and values. Each value position of a template is one field.

`epoch 3 loss 0.25 (1.2 s)` has the template `epoch # loss # (#)`, so that its duration can be noise while
its loss is a result. The order of lines with different templates does not enter those fields.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from xxhash import xxh3_64, xxh3_64_hexdigest

from samebits.artifacts import labels
from samebits.artifacts.columns import Column, ValueBudget
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.masking import RunContext, remove_progress
from samebits.recording.artifacts import Field, FieldLabel

PLACEHOLDER = "\0"
CHUNK_BYTES = 1 << 20
MAX_TEMPLATES = 500
"""For one source line or file. The lines of further templates share a few fields."""
_MAX_VALUE_POSITIONS = 64
_LABEL_WORD_COUNT = 3
_MAX_NUMBERED_NAME_LENGTH = 5
_NAMED_VALUE_COUNT = 4

_UNIT_NAME = r"(?:[nuµμm]?s|secs?|seconds?|msecs?|milliseconds|mins?|minutes|hours|bytes|[kKMGT]i?B)\b"
# In `mean 0.5 min 0.1`, `min` names the next value.
_UNIT = rf"(?:{_UNIT_NAME}| {_UNIT_NAME}(?![:=]| +-?\d))"
_VALUE = re.compile(
    r"((?=[-+\da-fin])(?:"
    r"(?<![\w.])(?:[0-9a-f]{7,}(?![\w.]?\w)|-?(?:nan|inf)\b)"
    r"|(?:\d+[hm] ?){1,2}\d+(?:\.\d+)?s\b"
    rf"|(?:(?<![\w.)\]])[-+])?(?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)"
    rf"(?:\.\d+|\.(?=[ \]e]))?(?:[eE][-+]?\d+)?{_UNIT}?"
    r"))"
)
_ENDS_WITH_UNIT = re.compile(rf"[\d.] ?{_UNIT_NAME}$")
_BRACED_ITEMS = re.compile(r"\{([^{}\n()\[\]]*,[^{}\n()\[\]]*)\}")
_PADDING = re.compile(r"\s+|([-=_─])\1+")
_LABEL_BOUNDARY = re.compile(r"[,;|\t]| - |\. ")


def read_line_chunks(blocks: Iterable[bytes]) -> Iterator[str]:
    """Regroups `blocks` into text that ends where a line does."""
    unfinished: list[bytes] = []
    for block in blocks:
        if end := block.rfind(b"\n") + 1:
            yield b"".join([*unfinished, block[:end]]).decode(errors="replace")
            unfinished = []
        unfinished.append(block[end:])
    yield b"".join(unfinished).decode(errors="replace")


@lru_cache(maxsize=4096)
def _normalize_template(raw_template: str) -> str:
    """Padding follows the width of the values."""
    return _PADDING.sub(lambda match: match[1] or "", raw_template)


def _sort_items(match: re.Match[str]) -> str:
    """The order of a printed set or dict is no result."""
    return "{" + ", ".join(sorted(item.strip() for item in match[1].split(","))) + "}"


def _label_values(template: str, values: list[str]) -> Iterator[tuple[str, FieldLabel]]:
    """Yields the name and the label of each value position."""
    literals = template.split(PLACEHOLDER)
    name = ""
    label: FieldLabel = "none"
    for before, value, after in zip(literals, values, literals[1:], strict=False):
        words = labels.split_words(_LABEL_BOUNDARY.split(before)[-1])[-_LABEL_WORD_COUNT:]
        previous_label = label
        label = labels.label_printed_value(words, bool(_ENDS_WITH_UNIT.search(value)), after)
        if words:
            # Letters that run into digits are a name such as `rouge1`, or a piece of an id or a token.
            is_token_piece = before[-1].isalpha() and len(words[-1]) > _MAX_NUMBERED_NAME_LENGTH
            name = " ".join(words[:-1] if is_token_piece else words)
        elif label == "none" and previous_label in ("timer", "measurement"):  # As in a list of timings.
            label = "measurement"
        yield name, label


class _Template:
    def __init__(self, text: str, first_values: list[str], columns: list[Column]) -> None:
        self.text = text
        self.value_count = len(first_values)
        self.labels = list(islice(_label_values(text, first_values), len(columns)))
        self.columns = columns
        self.line_count = 0

    def add_rows(self, values: list[str], line_count: int) -> None:
        """`values` holds those of `line_count` lines, one line after another."""
        self.line_count += line_count
        width = self.value_count
        for index, column in enumerate(self.columns):
            if index < _MAX_VALUE_POSITIONS:
                column.add_texts(values[index::width])
            else:
                for start in range(0, len(values), width):
                    column.add_texts(values[start + index : start + width])


class LineDigester:
    """Digests the lines that one source line prints, or that one text file holds."""

    def __init__(
        self, context: RunContext, budget: ValueBudget, exclusions: Exclusions, is_log: bool
    ) -> None:
        self._context, self._budget, self._exclusions, self._is_log = context, budget, exclusions, is_log
        self._templates: dict[str, _Template] = {}
        self._overflow: defaultdict[FieldLabel, Column] = defaultdict(self._create_column)
        self._order_hash = xxh3_64()
        self._line_count = 0

    def _create_column(self) -> Column:
        return Column(self._context, self._budget, tracks_order=self._is_log)

    def add_text(self, text: str) -> None:
        """`text` consists of complete lines."""
        text = self._exclusions.filter_lines(remove_progress(text.replace(PLACEHOLDER, "")))
        text = self._context.redact(text)  # Once its digits are split off, a secret is no longer known.
        text = self._context.mask_message(text) if self._is_log else self._context.mask_value(text)
        if self._is_log and "{" in text:
            text = _BRACED_ITEMS.sub(_sort_items, text)
        pieces = _VALUE.split(text)
        values, raw_templates = pieces[1::2], PLACEHOLDER.join(pieces[::2]).split("\n")
        rows: defaultdict[str, list[str]] = defaultdict(list)
        line_counts: defaultdict[str, int] = defaultdict(int)
        keys, start = [], 0
        for raw_template in raw_templates:
            end = start + raw_template.count(PLACEHOLDER)
            if key := _normalize_template(raw_template):
                keys.append(key)
                if key in self._templates or self._add_template(key, raw_template, values[start:end]):
                    rows[key] += values[start:end]
                    line_counts[key] += 1
            start = end
        for key, line_count in line_counts.items():
            self._templates[key].add_rows(rows[key], line_count)
        self._order_hash.update("".join(f"{key}\n" for key in keys).encode())
        self._line_count += len(keys)

    def _add_template(self, key: str, raw_template: str, values: list[str]) -> bool:
        """Returns False if there are too many templates, and then adds the line to the shared fields."""
        if len(self._templates) < MAX_TEMPLATES:
            columns = [self._create_column() for _ in values[: _MAX_VALUE_POSITIONS + 1]]
            self._templates[key] = _Template(raw_template, values, columns)
            return True
        result_values = [key]
        for value, (_, label) in zip(values, _label_values(raw_template, values), strict=True):
            if label in ("timer", "measurement"):
                self._overflow[label].add_texts([value])
            else:
                result_values.append(value)
        self._overflow["other"].add_texts([" ".join(result_values)])
        return False

    def get_fields(self) -> Iterator[Field]:
        for key, template in self._templates.items():
            line_key = xxh3_64_hexdigest(key.encode())
            value_names = [f"{name} #".strip() for name, _ in template.labels[:_NAMED_VALUE_COUNT]]
            yield Field(
                key=line_key,
                name=" ".join(value_names) or "text",
                label=labels.label_text_line(template.text),
                digest=template.line_count,
                count=template.line_count,
                line_key=line_key,
                template=template.text,
            )
            for index, (name, label) in enumerate(template.labels):
                field = template.columns[index].to_field(
                    f"{line_key}:{index}", name or f"value {index}", label
                )
                field.line_key = line_key
                yield field
        for label, column in self._overflow.items():
            yield column.to_field(f"further lines:{label}", "further lines", label)
        if not self._is_log and len(self._templates) > 1:
            digest, name = self._order_hash.intdigest(), "order of lines"
            yield Field(key=name, name=name, label="other", digest=digest, count=self._line_count)
