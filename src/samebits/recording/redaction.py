"""Keeps passwords and tokens out of the text that reports quote: commands, settings and output.

A manifest needs none of this, since it keeps no value at all. A report is useless without them, so here a
secret is known by its name or its form, and is then hidden wherever it turns up.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from msgspec import Struct, structs

HIDDEN = "***"
_SHORTEST = 6
_SECRET_NAME = re.compile(
    r"(?i)(^|[_.-])(\w*(token|secret|passw(or)?d|apikey)|pass(phrase)?|credentials?|key|auth|dsn)($|[_.-])"
)
_MERELY_SIMILAR = re.compile(
    r"(?i)(pad|[be]os|unk|sep|cls|mask).token|.(file|path|dir|folder|sock|ids?|len(gth)?)$"
)
_OF_A_DICTIONARY = re.compile(r"(?!.*(api|access|secret|private))[a-z_.-]*key")
# As in `--token X`, `--token=X`, `TOKEN=X` and `{"token": "X"}`. Matches may overlap: `--set=TOKEN=X`.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=(?:--([\w.-]+) +(?!-)|([\w.-]+)["']? *[=:] *)"""
    r"""("[^"]*"|'[^']*'|[^\s"'&;,)}]+))"""
)
_BY_FORM = re.compile(
    r"://[^/@\s:]*:([^/\s]+)@|://([^/@\s:]{16,})@|\b(?:Bearer|Authorization\W+Basic) ([\w.~+/=-]{12,})"
    r"|\b((?:hf_|gh[opsu]_|AKIA)[^\W_]{16,}\b|(?:github_pat_|glpat-|sk-|xox[abp]-)[\w-]{16,})"
)
# These names leave no doubt. So their values are hidden however short, and wherever the script got them from.
_SURE_NAME = (
    r"(?i:passw(?:or)?d|passphrase|secret|(?:api|access|secret)[_-]?key|(?:api|access|auth|hub|hf)[_-]?token)"
)
_SURE_OPTION = re.compile(rf"(?<![\w.-])--[\w.-]*{_SURE_NAME}")
_NO_VALUE = re.compile(r"(?i)none|null|true|false|--.*|.*[(\[{$].*|")
_GIVEN_TO_SURE_NAME = re.compile(
    rf"""(?:{_SURE_OPTION.pattern} +|{_SURE_NAME}[sS]?\\*["']? *[=:] *)"""
    r"""(?:"((?:\\.|[^"\\\n])*)"|\\+"([^"\n]*?)\\+"|'([^'\n]*)'|\[([^]\n]+)]|([^\s"'&;,)}]+))"""
)
_MARKERS = (
    *("pass", "secret", "key", "token", "://", "bearer", "authorization", "akia", "sk-", "xox"),
    *("hf_", "ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"),
)
"""Every match of `_BY_FORM` and `_GIVEN_TO_SURE_NAME` holds one. Looking for them is far quicker."""
_VERBATIM = {"verdict", "kind", "rule", "grade", "role", "support", "section", "file", "diff"}
"""Fields that programs go by, where a password may be a plain word. A patch must still apply."""
_URL_PARTS = re.compile(r"(?<=://)[^/@]*(?=@)|(?<=\?).+=.*")


def shown_value(name: str, value: str) -> str:
    """Of a variable. Its name decides, however short the value."""
    return HIDDEN if _SECRET_NAME.search(name) else _URL_PARTS.sub(HIDDEN, value)


def _is_secret(name: str, value: str) -> bool:
    is_a_column = _OF_A_DICTIONARY.fullmatch(name) and re.fullmatch(r"[a-z_]+", value)  # --label-key labels
    return bool(_SECRET_NAME.search(name)) and not (_MERELY_SIMILAR.search(name) or is_a_column)


def _secrets(words: list[str], variables: Mapping[str, str]) -> Iterator[str]:
    named = [*variables.items()]
    for before, word in pairwise(["", *words]):
        if re.fullmatch(r"--[\w.-]+", before):
            named.append((before, word))
        whole = re.fullmatch(r"([\w.-]+)=(.*)", word, re.DOTALL)
        is_script = re.fullmatch(r"-\w*c", before)  # It may begin with an assignment, and is more than that.
        if whole and not is_script:
            named.append((whole[1], whole[2]))
        named += [(option or name, value.strip("\"'")) for option, name, value in _ASSIGNMENT.findall(word)]
    yield from (value for name, value in named if _is_secret(name, value) and not value.startswith("--"))
    for text in (*words, *variables.values()):
        yield from map("".join, _BY_FORM.findall(text))


def _spellings(secret: str) -> set[str]:
    """As Python, JSON and a shell quote it. Output is redacted line by line, and a private key has many."""
    quoted = repr(secret)[1:-1], json.dumps(secret)[1:-1], secret.replace("'", "'\"'\"'")
    return {secret, *quoted, *map(str.strip, secret.splitlines())}


def _hidden(match: re.Match[str]) -> str:
    """The match without its one group."""
    group = match.lastindex or 0
    is_quoted = match.end(group) < match.end()
    if not is_quoted and _NO_VALUE.fullmatch(match[group]):
        return match[0]
    start, end = (at - match.start() for at in match.span(group))
    return match[0][:start] + HIDDEN + match[0][end:]


def _is_sure_pair(option: object, value: object) -> bool:
    if not (isinstance(option, str) and isinstance(value, str)):
        return False
    return bool(_SURE_OPTION.fullmatch(option)) and not value.startswith("--")


class Redactor:
    def __init__(self, words: Iterable[str], variables: Mapping[str, str]) -> None:
        found = {spelt for secret in _secrets([*words], variables) for spelt in _spellings(secret)}
        self._secrets = sorted((spelt for spelt in found if len(spelt) >= _SHORTEST), key=len, reverse=True)

    @classmethod
    def of_this_process(cls) -> "Redactor":
        return cls(sys.argv[1:], os.environ)

    def redacted(self, value: Any) -> Any:
        """A text, or a copy of a report with each of its texts."""
        match value:
            case str():
                for secret in self._secrets:
                    value = value.replace(secret, HIDDEN)
                if not any(map(value.lower().__contains__, _MARKERS)):
                    return value
                return _GIVEN_TO_SURE_NAME.sub(_hidden, _BY_FORM.sub(_hidden, value))
            case list() | tuple():
                pairs = pairwise([None, *value])
                return type(value)(
                    HIDDEN if _is_sure_pair(*pair) else self.redacted(pair[1]) for pair in pairs
                )
            case dict():
                return {key: self.redacted(item) for key, item in value.items()}
            case Struct():
                fields = {name: item for name, item in structs.asdict(value).items() if name not in _VERBATIM}
                return structs.replace(value, **self.redacted(fields))
        return value
