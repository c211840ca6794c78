"""Every rule, and which of them apply to a file. Each has a section in docs/lint.md."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from samebits.errors import SamebitsError
from samebits.lint.discovery import Patterns
from samebits.lint.module import Hit, Module
from samebits.lint.rules import arguments, factories, global_seeds, late_seeds, order, seeds, switches

RULES: dict[str, Callable[[Module], Iterator[Hit]]] = {
    rule.__name__.replace("_", "-"): rule
    for rule in (
        factories.factory_then_move,
        factories.random_then_move,
        factories.constant_then_move,
        global_seeds.missed_seed,
        global_seeds.keras_seed,
        late_seeds.late_seed,
        seeds.unseeded_generator,
        seeds.clock_seed,
        switches.late_hash_seed,
        switches.late_threads,
        switches.cudnn_benchmark,
        switches.cudnn_disabled,
        order.set_order,
        order.directory_order,
        arguments.load_without_map_location,
        arguments.dropout_without_training,
    )
}


class Selection:
    def __init__(
        self, select: Sequence[str], ignore: Sequence[str], per_file: Sequence[str], root: Path
    ) -> None:
        self._rules = _named(*select) - _named(*ignore)
        self._exceptions = []
        for entry in per_file:
            pattern, _, rules = entry.rpartition("=")
            if not pattern:
                raise SamebitsError(f"--per-file-ignores takes PATTERN=RULE,... and not {entry!r}")
            self._exceptions.append((Patterns(root, [pattern], "--per-file-ignores"), _named(rules)))

    def rules_for(self, file: Path) -> set[str]:
        ignored = (rules for patterns, rules in self._exceptions if patterns.verdict(file.absolute()))
        return self._rules.difference(*ignored)


def _named(*lists: str) -> set[str]:
    names = set(re.findall(r"[\w-]+", " ".join(lists)))
    if unknown := names - {*RULES, "ALL"}:
        raise SamebitsError(f"there is no rule {min(unknown)!r}. The rules are {', '.join(RULES)}.")
    return set(RULES) if "ALL" in names else names
