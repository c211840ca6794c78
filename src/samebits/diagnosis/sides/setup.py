"""One side of a comparison."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from samebits.recording.environment import conceal_arguments, printable
from samebits.recording.events import Site
from samebits.recording.redaction import HIDDEN, Redactor, shown_value
from samebits.settings import is_variable, kind_of

COMMAND = "the command"
"""Stands among the keys of settings where the sides run two commands."""

CPU_AND_GPU = {"device": "cpu"}, {"device": "cuda"}
"""The sides where none are given."""
SAME_SIDES = "the two sides are the same. To see whether a command repeats, use samebits check."

_PLAIN_VALUE = re.compile(r"[-+]?[\d.,]{1,10}(e[-+]?\d+)?|[\w.-]{1,5}|[a-z]+([_-][a-z]+)*|True|False")
Undone = tuple[str, Site | None]


def _shown(key: str, value: str | None) -> str:
    """Reports are sent to others."""
    if value is None:
        return f"{key} unset"
    return f"{key}={shown_value(key, value)}"


def implied_by(a: dict[str, str], b: dict[str, str]) -> dict[str, str]:
    """The settings that both sides get unless they say otherwise."""
    return {"draws": "cpu"} if any(kind_of(key) == "device" for key, _ in a.items() ^ b.items()) else {}


def label_of(
    settings: Mapping[str, str], command: Sequence[str] | None, other_command: Sequence[str] | None = None
) -> str:
    """A side as reports name it. Of `command`, it shows the values that `other_command` does not share."""
    if not command:
        return str(Setup.of(settings))
    words = conceal_arguments(command, hidden=lambda word: "...")
    if other_command:
        redacted = Redactor([*command, *other_command], os.environ).redacted([*command])
        for index in _find_differing_indices(command, other_command):
            words[index] = printable(_hide_secret_value(redacted[index], command[index - 1] if index else ""))
    shown = shlex.join(words)
    return f"{shown}, {Setup.of(settings)}" if settings else shown


def _find_differing_indices(command: Sequence[str], other_command: Sequence[str]) -> list[int]:
    def attach_options(words: Sequence[str]) -> list[tuple[str, str]]:
        """A value equals another only under the same option."""
        pairs = pairwise(["", *words])
        return [
            (before if _is_option(before) and not _is_option(word) else "", word) for before, word in pairs
        ]

    matcher = SequenceMatcher(None, attach_options(command), attach_options(other_command), autojunk=False)
    return [
        i for tag, start, stop, _, _ in matcher.get_opcodes() if tag != "equal" for i in range(start, stop)
    ]


def _is_option(word: str) -> bool:
    return bool(re.fullmatch(r"--?[A-Za-z][\w.-]*", word))


def _hide_secret_value(word: str, previous_word: str) -> str:
    """Hides a value by its option's name, and any that does not look like a number, a mode or a path."""
    if _is_option(word):
        return word
    assignment = re.fullmatch(r"([\w.+-]+)=(.*)", word, re.DOTALL)
    name, value = assignment.groups() if assignment else (previous_word * _is_option(previous_word), word)
    shown = shown_value(name, value)
    if not (_PLAIN_VALUE.fullmatch(shown) or os.path.exists(shown)):
        shown = HIDDEN
    return f"{name}={shown}" if assignment else shown


class Side(NamedTuple):
    """One of up to two that are each launched on their own."""

    command: Sequence[str]
    settings: dict[str, str]
    label: str


@dataclass(frozen=True)
class Setup:
    pairs: frozenset[tuple[str, str]]
    command: tuple[str, ...] | None = None
    """In place of the lab's."""
    undone: frozenset[Undone] = frozenset()
    nudged: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, str], command: Iterable[str] | None = None) -> "Setup":
        return cls(frozenset(settings.items()), tuple(command) if command else None)

    @property
    def settings(self) -> dict[str, str]:
        return dict(sorted(self.pairs))

    @property
    def variables(self) -> dict[str, str]:
        """Those that can be shown to others."""
        return {k: v for k, v in self.settings.items() if is_variable(k) and _shown(k, v) == f"{k}={v}"}

    def setting(self, more: Mapping[str, str]) -> "Setup":
        return replace(self, pairs=frozenset((self.settings | dict(more)).items()))

    def undoing(self, choices: Iterable[Undone]) -> "Setup":
        return replace(self, undone=self.undone.union(choices))

    def differences(self, other: "Setup") -> list[str]:
        keys = sorted({key for key, _ in self.pairs ^ other.pairs})
        return keys + [COMMAND] * (self.command != other.command)

    def like(self, other: "Setup", keys: Collection[str]) -> "Setup":
        """With those keys as the other has them."""
        kept = {key: value for key, value in self.pairs if key not in keys}
        taken = {key: value for key, value in other.pairs if key in keys}
        return Setup.of(kept | taken, (other if COMMAND in keys else self).command)

    def change(self, other: "Setup", key: str) -> str:
        if key not in self.settings | other.settings:
            return key
        return " against ".join(_shown(key, setup.settings.get(key)) for setup in (self, other))

    def __str__(self) -> str:
        return shlex.join(_shown(key, value) for key, value in self.settings.items()) or "as it is"
