"""Removes the forms of noise that are unmistakable: time stamps, progress bars, paths and generated names."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, timedelta

from samebits.artifacts.exclusions import remove_groups
from samebits.recording.redaction import Redactor
from samebits.report.printable import ESCAPE_CODES

MASK = "*"

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIME_OF_DAY = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| ?[AP]M)?"
_TIME_AFTER_DATE = (
    rf"(?:[T _/-]{{1,2}}(?:{_TIME_OF_DAY}|\d\d(?:[-_:hm]?\d\d){{1,2}}(?:\.\d{{3,9}})?(?!\.?\d)))?"
)
_CLOCK_FORMS = (
    r"[IWEF]\d{4,8} +\d\d:\d\d:[\d.]+ +\d+",  # The prefix of glog and absl, with the thread's id.
    rf"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?{_MONTH} +\d\d? {_TIME_OF_DAY}(?: [A-Z]{{3,4}})?(?: 20\d\d)?",
    rf"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? \d\d? {_MONTH} 20\d\d {_TIME_OF_DAY}",
    rf"{_MONTH}\d\d_\d\d-\d\d-\d\d",  # TensorBoard's default directory.
    rf"\d\d[/-]\d\d(?:[/-]\d{{2,4}})?[ -]{_TIME_OF_DAY}",
    _TIME_OF_DAY,
)
_ANY_DATE = rf"20\d\d[-/][01]\d[-/][0-3]\d{_TIME_AFTER_DATE}"
_PROCESS_FORMS = (
    r"[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12}",
    r"(?<=/)\d{15,20}(?=/)|tempstate\d+",  # TensorFlow's random names.
    r"version_\d+",  # Lightning numbers its log directories.
    r"(?<=at )0x[0-9a-fA-F]{6,}",
    r"(?:ThreadPoolExecutor|Thread|\w*PoolWorker|\w*Process)-\d+(?:[_:]\d+)?",
)
_LAUNCH_PLAN = re.compile(r'\{\\*"version\\*": \S+ \\*"frameworks.*')
"""The probe's configuration, which a script shows when it prints its environment."""
_EVENT_FILE_SUFFIX = re.compile(r"tfevents\.\d+[^\s/'\"]*")
_ABSOLUTE_PATH = re.compile(r"(?:/(?<![^\s'\"=(\[]/)[\w.@-]+/|://|:\\(?<=\b[A-Za-z]:\\))[^\s'\",;)\]]*")
_FILE_NAME = re.compile(r"[/\\][^/\\]+\.[A-Za-z]\w{0,10}(?=[.:]?$)")
_HEX_RUN = re.compile(r"(?<![0-9a-zA-Z.])[0-9a-f]{4,64}(?![0-9a-zA-Z]|\.\d)")
_TIME_IN_NAME = re.compile(r"(?<=[/_-])\d{6}(?![\d.]\d)|(?<![\d.])\d{6}(?=[/_-])")

_OVERWRITTEN_TEXT = re.compile(r"^[^\n]*\r", re.MULTILINE)
_TQDM_STATISTICS = r"\[(?:\d+:)?\d\d:\d\d(?:<[^\]\n]*|, [^\]\n]*/[^\]\n]*)\]"
_PROGRESS_MARKER = r"━|\x08|\[=*>?\.+\]|\[=+>?\]|\[Parallel\(n_jobs"
_PROGRESS_FORMS = [
    (re.compile(marker), re.compile(rf"^[^\n]*(?:{marker}){rest}", re.MULTILINE))
    for marker, rest in ((_TQDM_STATISTICS, ""), (_PROGRESS_MARKER, r"[^\n]*"))
]
_UUID_RANDOM_PREFIX = 12
"""The number of hex digits before a uuid's version digit."""
_TEMPORARY_NAME_LENGTH = 8
_NAMING_SECONDS = 120


def remove_progress(text: str) -> str:
    """Returns `text` without colour codes, progress bars, and what a carriage return overwrites."""
    text = ESCAPE_CODES.sub("", text).replace("\r\n", "\n")
    if "\r" in text:
        text = _OVERWRITTEN_TEXT.sub("", text)
    for marker, whole_bar in _PROGRESS_FORMS:
        if marker.search(text):
            text = whole_bar.sub("", text)
    return text


def mask_directories(text: str) -> str:
    """Masks each absolute path and URL in `text`, except for the name of a file with an extension."""

    def mask_match(match: re.Match[str]) -> str:
        file_name = _FILE_NAME.search(match[0])
        return MASK + (file_name[0] if file_name else "")

    return _ABSOLUTE_PATH.sub(mask_match, text)


class RunContext:
    """The values that identify one run: when it ran, its process ids and its generated names."""

    def __init__(
        self,
        start_time: float | None = None,
        process_ids: Iterable[int] = (),
        generated_names: Iterable[str] = (),
        echoed_words: Iterable[str] = (),
        project: str | None = None,
        end_time: float | None = None,
    ) -> None:
        self.log_patterns: list[re.Pattern[str]] = []
        """Their groups match the attributes of log records that vary in every run."""
        self._project = project
        self.redact: Callable[[str], str] = Redactor.of_this_process().redacted
        self._end_time = end_time or time.time()
        self._start_time = start_time = start_time or self._end_time
        self._process_ids = {str(process_id) for process_id in process_ids}
        self._names = set(generated_names)
        self._times_of_day = {
            time.strftime("%H%M%S", convert(start_time + offset))
            for offset in range(int(min(self._end_time - start_time, _NAMING_SECONDS)) + 2)
            for convert in (time.localtime, time.gmtime)
        }
        first_day = date.fromtimestamp(start_time) - timedelta(days=1)
        days = (first_day + timedelta(days=n) for n in range(int(self._end_time - start_time) // 86400 + 3))
        run_dates = "|".join(f"(?:20)?{day:%y}[-/_.]?{day:%m}[-/_.]?{day:%d}" for day in days)
        # In a data file, another day's date is data. It is matched only to keep its time of day.
        run_date = rf"(?:{run_dates})(?=\D\d|\d{{4}}|(?<=\d{{4}}\D\d\d\D\d\d)|(?<=\d{{8}})){_TIME_AFTER_DATE}"
        echoes = (rf"(?i:{re.escape(word)})(?![A-Za-z])" for word in sorted(echoed_words, reverse=True))
        forms = "|".join((run_date, *_CLOCK_FORMS, *_PROCESS_FORMS, *echoes))
        self._noise = re.compile(rf"(?<![0-9A-Za-z])(?<!\d\.)(?:{forms}|(?P<date>{_ANY_DATE}))")

    def mask_message(self, text: str) -> str:
        """Masks the noise in printed or logged `text`."""
        text = _LAUNCH_PLAN.sub(MASK, text)
        for pattern in self.log_patterns:
            text = pattern.sub(remove_groups, text)
        return self._mask_names(self._noise.sub(MASK, mask_directories(text)))

    def mask_value(self, text: str) -> str:
        """Masks the noise in a file's text values, where paths and the dates of other days are data."""
        return self.mask_path(text.replace(self._project, MASK) if self._project else text)

    def mask_path(self, text: str) -> str:
        return self._mask_names(self._noise.sub(lambda match: match["date"] or MASK, text))

    def is_run_specific(self, value: str | float) -> bool:
        """Whether `value` is one of the run's process ids, or a Unix time during the run."""
        if value in self._process_ids:
            return True
        with suppress(ValueError):
            seconds = (float(value) / scale for scale in (1, 1e3, 1e6, 1e9))
            return any(self._start_time - 1 <= reading <= self._end_time + 1 for reading in seconds)
        return False

    def _mask_names(self, text: str) -> str:
        text = _EVENT_FILE_SUFFIX.sub("tfevents", text)
        if any(time_of_day in text for time_of_day in self._times_of_day):
            text = _TIME_IN_NAME.sub(lambda match: MASK if match[0] in self._times_of_day else match[0], text)
        names = [name for name in self._names if name[:4] in text or name[-4:] in text]
        for name in names:
            if len(name) == _TEMPORARY_NAME_LENGTH:
                text = text.replace(name, MASK)
        return _HEX_RUN.sub(lambda match: _mask_hex_run(match, names), text) if names else text


def _mask_hex_run(match: re.Match[str], names: list[str]) -> str:
    run = match[0]
    neighbours = match.string[max(match.start() - 1, 0) : match.end() + 1]
    # A short number can equal the beginning of a name by chance.
    if run.isdigit() and len(run) < 6 and not {"-", "_", "/"} & {*neighbours}:
        return run
    is_generated = any(name.startswith(run[:_UUID_RANDOM_PREFIX]) or name.endswith(run) for name in names)
    return MASK if is_generated else run
