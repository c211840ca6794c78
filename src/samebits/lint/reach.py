"""The code that a file reaches in the modules beside it, which are read and never imported."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from samebits.lint.module import Function, Module, read_module
from samebits.lint.sources import Located

_MOST_LINES = 20_000
"""Enough for a project, and a bound on the time for a file of a large library."""
_load = lru_cache(maxsize=128)(read_module)


class Reached(NamedTuple):
    module: Module
    wanted: str
    """The name that is taken from it."""
    unused: set[ast.AST]
    """Its top-level statements that do not run."""
    through: Located | None
    """Where the first file names what leads here."""

    def runs(self, node: ast.AST) -> bool:
        return self.unused.isdisjoint(self.module.ancestors(node))


def reach(module: Module) -> list[Reached]:
    """The nearest first."""
    found = [Reached(module, "", set(), None)]
    seen: set[tuple[Path, str]] = set()
    sizes: dict[Path, int] = {}
    for importer in found:
        names = _imported_names(importer.module, importer.wanted)
        for use, dotted in sorted(names, key=lambda pair: "seed" not in pair[1]):
            file, name = locate(importer.module.source.path, dotted)
            if file and (file, name) not in seen and importer.runs(use):
                seen.add((file, name))
                sizes[file] = len(_load(file).source.lines)
                found.append(Reached(_load(file), name, _unused(_load(file), name), importer.through or use))
                if sum(sizes.values()) > _MOST_LINES:
                    return found
    return found


def _imported_names(module: Module, wanted: str) -> Iterator[tuple[Located, str]]:
    """Each use of something imported, with its dotted name."""
    for alias, imported in module.imports.items():
        statement, own = module.statement(alias), alias.asname or alias.name.partition(".")[0]
        if own == "*":
            file, _ = locate(module.source.path, imported)
            for name in filter(None, map(_name, _load(file).source.tree.body)) if file else ():
                uses = [statement] if name == wanted else module.mentions(name)
                yield from ((use, imported[:-1] + name) for use in uses)
        elif own == wanted or isinstance(statement, ast.Import):  # Passed on, or run for its effects.
            yield statement, imported
        yield from ((use, module.dotted(_outermost(module, use))) for use in module.mentions(own))


def _outermost(module: Module, node: ast.AST) -> ast.AST:
    return _outermost(module, outer) if isinstance(outer := module.parent[node], ast.Attribute) else node


@lru_cache(maxsize=1024)
def locate(importer: Path, dotted: str) -> tuple[Path | None, str]:
    """The file for `package.module.name`, and the name in it."""
    parts = dotted.lstrip(".").split(".")
    if not dotted:
        return None, ""
    level = len(dotted) - len(dotted.lstrip("."))
    folders = importer.absolute().parents
    for root in folders[level - 1 : level] if level else (folders[0], Path.cwd(), Path.cwd() / "src"):
        for length in range(len(parts), -1 if level else 0, -1):
            stem = root.joinpath(*parts[:length])
            for file in (Path(f"{stem}.py"), stem / "__init__.py"):
                if file.is_file():
                    return file, "".join(parts[length : length + 1])
    return None, ""


def _name(statement: ast.AST) -> str:
    return statement.name if isinstance(statement, Function | ast.ClassDef) else ""


def _unused(module: Module, wanted: str) -> set[ast.AST]:
    body = module.source.tree.body
    unused: set[ast.AST] = {one for one in body if _name(one) not in ("", wanted) or _is_main_guard(one)}

    def is_named(statement: ast.AST) -> bool:
        return any(unused.isdisjoint(module.ancestors(use)) for use in module.mentions(_name(statement)))

    while named := set(filter(is_named, unused)):
        unused -= named
    return unused


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
