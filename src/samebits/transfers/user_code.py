"""Finds the expressions of a recorded stack in the user's files, and the functions that they call."""

import ast
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from samebits.lint.module import SELVES, Module, end_of, read_module, receiver
from samebits.lint.reach import locate
from samebits.notebook.reading import in_whole_text
from samebits.recording.events import Spot, Stack
from samebits.syntax import last_name


class UserCode:
    """The user's files, and where in them each download happens."""

    def __init__(self, downloads: Iterable[Stack]) -> None:
        self._modules: dict[Path, Module] = {}
        self.downloads: dict[ast.AST, set[Stack]] = {}
        self.callees: dict[ast.AST, Spot] = {}
        """For a call that leads to a download, the next place on the way."""
        for stack in filter(None, downloads):
            for node in self.nodes(stack[0]):
                self.downloads.setdefault(node, set()).add(stack)
            for inner, outer in pairwise(stack):
                self.callees |= dict.fromkeys(self.nodes(outer), inner)

    def _load(self, file: Path) -> Module:
        if (file := file.absolute()) not in self._modules:
            self._modules[file] = read_module(file)
        return self._modules[file]

    def module(self, spot: Spot) -> Module:
        return self._load(Path(in_whole_text(spot.site).file))

    def definitions(self, call: ast.Call, module: Module) -> tuple[Module, list[ast.FunctionDef]]:
        """The user's functions that a call may run. A method's object must be `self`, or visibly built."""
        name, owner = last_name(call), receiver(call)
        made_by = (value.func for value in module.values(owner or call) if isinstance(value, ast.Call))
        named = next(made_by, call.func)
        is_here = any(isinstance(one, ast.FunctionDef | ast.ClassDef) for one in module.bindings(named))
        if not (is_here or last_name(owner or call) in SELVES):
            file, imported = locate(module.source.path, module.dotted(named))
            if not file:
                return module, []
            module, name = self._load(file), name if owner else imported
        return module, [function for function in module.nodes(ast.FunctionDef) if function.name == name]

    def nodes(self, spot: Spot) -> list[ast.Call | ast.Subscript]:
        """The expression or, where Python tells only the line, all on it."""
        module = self.module(spot)
        found: list[ast.Call | ast.Subscript] = [*module.nodes(ast.Call), *module.nodes(ast.Subscript)]
        above = in_whole_text(spot.site).line - spot.site.line
        if spot.end:
            return [node for node in found if end_of(node) == (above + spot.end[0], spot.end[1])]
        on_line = (node for node in found if node.lineno == above + spot.site.line)
        return [node for node in on_line if last_name(node) != "Variable"]  # It wraps what is already there.
