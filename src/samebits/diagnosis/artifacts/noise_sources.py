"""Reads the user's source to find the varying values that may explain noise, and nothing but noise.

A clock that reaches a seed or a branch explains differing results too, so fixing it would show nothing.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from samebits.diagnosis.hints import DISPLAY_FUNCTION, SEEDING_NAME, ParsedSource, get_own_nodes, parse_source
from samebits.notebook.reading import in_whole_text
from samebits.probe.sources.calls import WATCHED_NAMES
from samebits.recording.events import Site
from samebits.syntax import last_name

_MAX_HOPS = 5
_NAME_VARIABLE = re.compile(
    r"(?i)(?:^|_)(?:\w*name|u?id|tag|suffix|slug|dir|directory|folder|path|run|session|token)(?:$|_)"
)
_PREVIEW_WORD = re.compile(r"(?i)\b(?:samples?|examples?|preview)\b")
_SELECTING_DRAWS = frozenset(
    {"choice", "sample", "randint", "randrange", "integers", "randperm", "permutation"}
)
_CONVERSIONS = frozenset({"tolist", "item", "numpy", "cpu", "len", "list", "int", "str", "repr", "to_string"})
_SELECTIONS = frozenset({"argmin", "argmax", "argsort"})
_COLLECTING_METHODS = frozenset({"append", "extend", "add", "update", "put"})
_CONTAINERS = (ast.Dict, ast.List, ast.Tuple, ast.keyword)


class _Use(NamedTuple):
    statement: ast.stmt
    names: frozenset[str]
    """Those that carry the value into the statement."""
    is_duration: bool
    """Whether an earlier statement has subtracted it."""
    is_in_container: bool

    def is_read_by(self, node: ast.AST) -> bool:
        return any(
            isinstance(inner, ast.Name | ast.Attribute) and last_name(inner) in self.names
            for inner in ast.walk(node)
        )

    @property
    def subtracts(self) -> bool:
        nodes = get_own_nodes(self.statement)
        return any(isinstance(getattr(n, "op", None), ast.Sub) and self.is_read_by(n) for n in nodes)


def _find_statement(site: Site | None) -> tuple[ParsedSource, ast.stmt] | None:
    site = site and in_whole_text(site)
    source = parse_source(site.file) if site else None
    statement = source.statements.get(site.line) if site and source else None
    return (source, statement) if source and statement else None


def _is_display(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and bool(DISPLAY_FUNCTION.fullmatch(last_name(statement.value)))


def _get_targets(source: ParsedSource, use: _Use) -> set[str]:
    """Returns the names that receive the value in the statement of `use`."""
    stored: list[ast.expr]
    match statement := use.statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if any(map(use.is_read_by, values)):
            stored = [target for target, value in zip(targets, values, strict=False) if use.is_read_by(value)]
        case ast.Return():
            return {source.get_function_name(statement)}
        case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _COLLECTING_METHODS:
            stored = [owner]
        case _:
            nodes = get_own_nodes(statement)
            stored = [
                n for n in nodes if isinstance(n, ast.expr) and isinstance(getattr(n, "ctx", 0), ast.Store)
            ]
    return {last_name(node.value if isinstance(node, ast.Subscript) else node) for node in stored} - {""}


def _is_unpacked(node: ast.AST, statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Assign)
        and node is statement.value
        and isinstance(statement.targets[0], ast.Tuple)
    )


def _follow_value(site: Site | None) -> list[_Use]:
    """Returns the statements that the value read at `site` reaches, by name and within its file."""
    if (origin := _find_statement(site)) is None:
        return []
    source, statement = origin
    uses = frontier = [_Use(statement, WATCHED_NAMES, False, False)]
    seen = set()
    for _ in range(_MAX_HOPS):
        next_frontier = []
        for use in frontier:
            nodes = get_own_nodes(use.statement)
            wraps = isinstance(use.statement, ast.Expr) or any(
                (isinstance(n, _CONTAINERS) and use.is_read_by(n) and not _is_unpacked(n, use.statement))
                or (isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store))
                for n in nodes
            )
            for name in _get_targets(source, use):
                state = use.is_duration or use.subtracts, use.is_in_container or wraps
                for reader in source.readers[name]:
                    if (reader, name, state) not in seen:
                        seen.add((reader, name, state))
                        next_frontier.append(_Use(reader, frozenset({name}), *state))
        uses, frontier = uses + next_frontier, next_frontier
    return uses


def _find_seed_expressions(statement: ast.stmt) -> Iterator[ast.AST]:
    for node in get_own_nodes(statement):
        if isinstance(node, ast.Call) and SEEDING_NAME.search(last_name(node)):
            yield from (*node.args, *node.keywords)
        elif isinstance(node, ast.keyword) and SEEDING_NAME.search(node.arg or ""):
            yield node
    if isinstance(statement, ast.Assign) and any(
        SEEDING_NAME.search(last_name(t)) for t in statement.targets
    ):
        yield statement.value


def _feeds_seed(use: _Use) -> bool:
    is_logged_duration = use.is_duration and use.is_in_container
    return not is_logged_duration and any(map(use.is_read_by, _find_seed_expressions(use.statement)))


def _feeds_decision(use: _Use) -> bool:
    statement = use.statement
    if isinstance(statement, ast.If) and any(map(_is_display, statement.body)):
        # It only throttles a log, and resets its own timer.
        is_throttle = all(
            _is_display(inner) or (isinstance(inner, ast.Assign) and use.is_read_by(inner))
            for inner in statement.body
        )
        if is_throttle and not statement.orelse:
            return False
    return any(
        use.is_read_by(node)
        for node in get_own_nodes(statement)
        if (
            isinstance(node, ast.Compare)
            and not use.is_in_container
            and not isinstance(node.ops[0], ast.Is | ast.IsNot)
        )
        or (isinstance(node, ast.Call) and _selects_by_value(node))
    )


def _selects_by_value(call: ast.Call) -> bool:
    return last_name(call) in _SELECTIONS or any(keyword.arg == "key" for keyword in call.keywords)


def _passes_reading_on(use: _Use) -> bool:
    """Whether an absolute reading goes into a computation that this analysis cannot follow."""
    if use.is_duration or use.subtracts or _is_display(use.statement):
        return False
    return any(
        isinstance(node, ast.Call | ast.BinOp)
        and last_name(node) not in _COLLECTING_METHODS
        and any(map(use.is_read_by, node.args if isinstance(node, ast.Call) else [node]))
        for node in get_own_nodes(use.statement)
    )


def reaches_seed(site: Site | None) -> bool:
    return any(map(_feeds_seed, _follow_value(site)))


def reaches_decision(site: Site | None) -> bool:
    return any(map(_feeds_decision, _follow_value(site)))


def is_timer(site: Site | None) -> bool:
    """Whether the clock reading at `site` only measures a duration, or is only displayed."""
    uses = _follow_value(site)
    return bool(uses) and not any(_feeds_seed(u) or _feeds_decision(u) or _passes_reading_on(u) for u in uses)


def reaches_line(site: Site | None, output_site: Site | None) -> bool:
    """Whether the value read at `site` flows into the statement at `output_site`."""
    output = _find_statement(output_site)
    return output is not None and any(use.statement is output[1] for use in _follow_value(site))


def is_naming(site: Site | None) -> bool:
    """Whether the random value drawn at `site` is assigned to a name, as in `run_name = ...`."""
    if (origin := _find_statement(site)) is None:
        return False
    targets = _get_targets(origin[0], _Use(origin[1], WATCHED_NAMES, False, False))
    return any(map(_NAME_VARIABLE.search, targets)) and not reaches_seed(site)


def is_preview(site: Site | None) -> bool:
    """Whether the draw at `site` only picks existing items, for a printed line that calls them samples."""
    uses = _follow_value(site)
    displays = [use.statement for use in uses if _is_display(use.statement)]
    if not (displays and all(_PREVIEW_WORD.search(ast.unparse(statement)) for statement in displays)):
        return False
    return _draws_uniformly(uses[0].statement) and all(_only_selects(use, use is uses[0]) for use in uses)


def _draws_uniformly(statement: ast.stmt) -> bool:
    """Whether it is `data[draw]`, `data.sample(n)` or `random.choice(data)`, with no weights."""
    nodes = get_own_nodes(statement)
    draws = [node for node in nodes if isinstance(node, ast.Call) and last_name(node) in _SELECTING_DRAWS]
    return len(draws) == 1 and not any(keyword.arg in ("p", "weights") for keyword in draws[0].keywords)


def _only_selects(use: _Use, is_draw: bool) -> bool:
    statement = use.statement
    if not (_is_display(statement) or isinstance(statement, ast.Assign)):
        return False
    allowed_calls = _CONVERSIONS | (_SELECTING_DRAWS if is_draw else frozenset())
    display_call = getattr(statement, "value", None) if _is_display(statement) else None
    return not any(
        isinstance(node, ast.BinOp | ast.Compare | ast.comprehension)
        or (isinstance(node, ast.Call) and node is not display_call and last_name(node) not in allowed_calls)
        for node in get_own_nodes(statement)
        if is_draw or use.is_read_by(node)
    )
