"""Guesses from the words beside a value whether it is a result.

run-specific  Every value is a process id of the run, or a Unix time during it.
timer         Named as only timings, rates and resource readings are: `elapsed`, `epoch time`, `img/s`.
measurement   Could be either: `waiting time`, `speed`, `rmse 3.1 s`.
name          Could be a generated name or a run counter: `run`, `version`, `output_dir`.
none          No word names it.
other         Everything else.
"""

import re
from collections.abc import Sequence

from samebits.recording.artifacts import FieldLabel

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_WORK_UNIT = (
    r"(?:it|iter|iteration|step|batch|batche|epoch|sample|example|img|image|tok|token|seq|row|item|frame"
    r"|update|word|call|loop|doc|record|[kmg]i?b)s?"
)
_SECOND = r"(?:s|secs?|seconds?)"
_WORK_RATE = re.compile(rf"(?:^| ){_WORK_UNIT}(?: per)? {_SECOND}$|(?:^| )(?:ms|{_SECOND}) per {_WORK_UNIT}$")
_RATE_SUFFIX = re.compile(rf" ?([A-Za-z]*) ?(?:/|per )(?:{_SECOND}|min)\b")


def _split_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_TIMER_WORDS = _split_set("elapsed runtime walltime wallclock took sps fps maxrss vram mfu tflops")
_PROCESS_WORDS = _split_set("worker thread process port")
_TIME_WORDS = _TIMER_WORDS | _split_set(
    "time timing timings seconds secs sec ms memory mem ram mb mib gb gib kb"
)
# Each also names results: `eta` is a learning rate, `dt` a decision tree, `rss` a sum of squares.
_AMBIGUOUS_TIME_WORDS = _split_set(
    """duration durations latency latencies throughput speed speedup minutes hours remaining util
    utilization times second timestamp eta dt rss ips"""
)
# Words that say which part of a run was measured, or which statistic is shown.
_NEUTRAL_WORDS = _split_set(
    """epoch step iter iteration batch train training trained val valid validation eval evaluation test
    testing fit fitting score predict prediction inference infer forward backward fwd bwd data load loading
    loaded save saving fold round trial run running wall cpu gpu cuda real user sys total mean avg average
    median std min max peak p last cumulative start end done finished completed taken spent used usage
    allocated reserved traced current compile warmup execution process processing preprocessing setup per in
    after of the for is was it s info debug relative since"""
)
_PHASE_WORDS = _split_set("epoch step batch iteration inference forward peak")
_NAME_WORDS = _split_set(
    """run runs id uid pid ppid tid name dir directory folder path session experiment exp version job host
    hostname tag output outputs logs logdir saved saving logging writing wrote python torch numpy cuda
    threads cores device cpu gpu platform"""
)


def split_words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def label_words(words: Sequence[str], has_unit: bool = False) -> FieldLabel:
    """Labels a value by the `words` that name it. `has_unit` is for a unit of time or of memory."""
    word_set = set(words)
    if _WORK_RATE.search(" ".join(words)) or (words and words[-1] in _TIMER_WORDS | _PROCESS_WORDS):
        return "timer"
    ambiguous_words = word_set & _AMBIGUOUS_TIME_WORDS
    if has_unit or ambiguous_words or word_set & _TIME_WORDS or (words[1:] and words[-1] == "s"):
        qualifiers = word_set - _TIME_WORDS - ambiguous_words
        # `test rss` and `best eta` are results, where `rss 512 MB` and `epoch duration` are not.
        is_qualified = has_unit or not ambiguous_words or bool(word_set & (_TIME_WORDS | _PHASE_WORDS))
        follows_preposition = has_unit and bool(words) and words[-1] in ("in", "after")
        is_timer = follows_preposition or (is_qualified and qualifiers <= _NEUTRAL_WORDS)
        return "timer" if is_timer else "measurement"
    if words and words[-1] in _NAME_WORDS:
        return "name"
    return "other" if words else "none"


def label_printed_value(words_before: Sequence[str], has_unit: bool, text_after: str) -> FieldLabel:
    """Labels a value in a line of text, where a rate's unit may follow it."""
    if rate := _RATE_SUFFIX.match(text_after):
        return "timer" if re.fullmatch(_WORK_UNIT, rate[1].lower()) or has_unit else "measurement"
    if has_unit and re.match(r" ?(?:/|per )", text_after):
        return "timer" if re.match(rf" ?(?:/|per ){_WORK_UNIT}\b", text_after) else "measurement"
    return label_words(words_before, has_unit)


def label_text_line(text: str) -> FieldLabel:
    """Labels a line whose words differ between runs."""
    return "name" if _NAME_WORDS.intersection(split_words(text)) - {"output", "outputs"} else "other"
