"""Finds the strings in commands, scripts and configuration files that may be paths or globs."""

import ast
import os
import re
from collections.abc import Iterable

_WORD = re.compile(r"[^\s\"'`=:;,()<>|&{}]+")
_QUOTED = re.compile(r"\"([^\"\n]*)\"|'([^'\n]*)'")
_SHELL_VARIABLE = re.compile(r"\$\{[^}\n]*\}|\$\w+")
_MAX_PATH_LENGTH = 1024


def find_shell_literals(texts: Iterable[str]) -> set[str]:
    """A variable stands for its value in the environment, or else for any name."""
    literals = set()
    for text in texts:
        expanded = os.path.expandvars(text)
        literals |= {expanded, *(double or single for double, single in _QUOTED.findall(expanded))}
        literals.update(_WORD.findall(expanded))
        if "$" in expanded:
            literals.update(
                _WORD.findall(re.sub(r"\*+", "*", _SHELL_VARIABLE.sub("*", expanded.replace('"', ""))))
            )
    return {os.path.expanduser(literal) for literal in literals if _may_be_path(literal)}


def find_python_literals(source: bytes) -> set[str]:
    """The string constants, the environment variables that they name, and the files of imported modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return set()
    strings, modules = [], []
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            strings.append(node.value)
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            modules += [package, *(f"{package}.{alias.name}" for alias in node.names)]
    strings += [
        value for name, value in os.environ.items() if name in strings and name not in ("PATH", "TMPDIR")
    ]
    stems = [module.strip(".").replace(".", "/") for module in modules if module]
    return find_shell_literals(strings) | {
        stem + suffix for stem in stems for suffix in (".py", "/__init__.py")
    }


def _may_be_path(literal: str) -> bool:
    """Excludes `/`, `..` and `*`, and a fragment such as `/**/*.png`, which would match the whole disk."""
    return (
        len(literal) < _MAX_PATH_LENGTH
        and bool(re.search(r"\w", literal))
        and not re.search(r"[\0\n]|^/+[^/]*[*?\[]", literal)
    )
