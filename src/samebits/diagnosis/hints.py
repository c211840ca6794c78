"""Reads the user's source to guess what a varying value is for. A guess only orders the experiments."""

import ast
import linecache
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from samebits.notebook.names import is_notebook
from samebits.notebook.reading import in_whole_text, notebook_at
from samebits.recording.events import Site
from samebits.syntax import is_set, iterated, last_name, names_of_sets

SourceLine = Callable[[Site], str]
"""Gives the text of a line. A stored recording has its own, which trusts no path."""
Purpose = Literal["seed", "control", "unknown", "duration", "display"]

_BY_WEIGHT: tuple[Purpose, ...] = ("seed", "control", "unknown", "duration", "display")
SEEDING_NAME = re.compile(r"seed|^default_rng$|^Random(State)?$|^random_state$", re.IGNORECASE)
DISPLAY_FUNCTION = re.compile(
    r"print|info|debug|warning|log.*|write(rows?)?|set_(description|postfix)|add_(scalar|text)s?"
)
_HOPS = 3
_SHORT = 40


def source_line(site: Site) -> str:
    site = in_whole_text(site)
    lines = notebook_at(site.file).lines if is_notebook(site.file) else linecache.getlines(site.file)
    return lines[site.line - 1].strip() if 0 < site.line <= len(lines) else ""


def _purposes(site: Site | None, hops: int) -> set[Purpose]:
    site = site and in_whole_text(site)
    source = parse_source(site.file) if site else None
    if site is None or source is None or site.line not in source.statements:
        return {"unknown"}
    return source.purposes(source.statements[site.line], hops)


def purpose_at(site: Site | None, hops: int = _HOPS) -> Purpose:
    """The weightiest, following the value through that many assignments."""
    return min(_purposes(site, hops), key=_BY_WEIGHT.index)


def only_seeds(site: Site | None) -> bool:
    return _purposes(site, _HOPS) - {"display"} == {"seed"}


def iterated_text(site: Site) -> str | None:
    """The set that a line iterates over, as it is written there, if that is clear."""
    site = in_whole_text(site)
    source = parse_source(site.file)
    found = [node for node in iterated(source.tree) if node.lineno == site.line] if source else []
    if source and len(found) > 1:
        found = [node for node in found if is_set(node, names_of_sets(source.tree))]
    return ast.unparse(found[0]) if len(found) == 1 and len(ast.unparse(found[0])) <= _SHORT else None


def get_own_nodes(statement: ast.stmt) -> list[ast.AST]:
    """Those of the statement itself, without the block that it governs."""
    heads = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
    return [node for head in heads for node in ast.walk(head)]


class ParsedSource:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.statements: dict[int, ast.stmt] = {}
        self.readers: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        for statement in ast.walk(tree):
            if isinstance(statement, ast.stmt):
                for node in get_own_nodes(statement):
                    if isinstance(node, ast.expr):
                        self.statements[node.lineno] = statement
                    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                        self.readers[last_name(node)].append(statement)

    def get_function_name(self, statement: ast.stmt) -> str:
        """Returns the name of the innermost function that holds `statement`, or an empty string."""
        functions = (node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef))
        names = [node.name for node in functions if node.lineno <= statement.lineno <= (node.end_lineno or 0)]
        return names[-1] if names else ""

    def purposes(self, statement: ast.stmt, hops: int) -> set[Purpose]:
        nodes = get_own_nodes(statement)
        if isinstance(statement, ast.Expr) and DISPLAY_FUNCTION.fullmatch(last_name(statement.value)):
            return {"display"}
        assigned = [last_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        called = [last_name(node) for node in nodes if isinstance(node, ast.Call)]
        keywords = [node.arg or "" for node in nodes if isinstance(node, ast.keyword)]
        if any(map(SEEDING_NAME.search, assigned + called + keywords)):
            return {"seed"}
        if isinstance(statement, ast.If | ast.While) or any(isinstance(node, ast.Compare) for node in nodes):
            return {"control"}
        readers = [reader for name in assigned for reader in self.readers[name] if reader is not statement]
        if not (readers and hops):
            subtracts = any(isinstance(node, ast.Sub) for node in nodes)
            return {"duration" if subtracts else "unknown"}
        return {purpose for reader in readers[:20] for purpose in self.purposes(reader, hops - 1)}


@lru_cache(maxsize=256)
def parse_source(file: str) -> ParsedSource | None:
    if is_notebook(file):
        return ParsedSource(notebook_at(file).tree)
    try:
        return ParsedSource(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return None
