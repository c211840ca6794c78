"""The edit that turns `factory(...).to(device)` into `factory(..., device=device)`."""

import ast
import re
from collections.abc import Callable

from samebits.lint.sources import Edit, Source

_MOVE = re.compile(r"(?P<gap>(?:[\s\\)]|#[^\r\n]*[\r\n])*)\.[^#]*")


def folding(source: Source, move: ast.Call, factory: ast.Call, device: str) -> Callable[[], Edit] | None:
    """None if there is a comment inside the move, as it would have no place to go."""
    (start, middle), (_, end) = source.span(factory), source.span(move)
    tail = _MOVE.fullmatch(source.text, middle, end)
    if not tail:
        return None
    gap = tail["gap"]
    if "#" not in gap or source.text[end] in "\r\n":
        gap = gap.rstrip() if "#" in gap else gap.rstrip(" \t\r\n\\")

    def edit() -> Edit:
        old = source.text[start:middle]
        new = _with_device(old, device)
        # From the first change on, so that a move among the arguments can be edited too.
        kept = next(index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
        return Edit(start + kept, end, new[kept:] + gap)

    return edit


def _with_device(factory: str, device: str) -> str:
    import libcst as cst  # It takes longer to import than a project takes to lint.

    module = cst.parse_module(f"({factory}, {device})")
    statement = cst.ensure_type(cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0], cst.Expr)
    first, second = cst.ensure_type(statement.value, cst.Tuple).elements
    call = cst.ensure_type(first.value, cst.Call)
    *others, last = call.args
    tight = cst.SimpleWhitespace("")
    added = last.with_changes(
        value=second.value, keyword=cst.Name("device"), equal=cst.AssignEqual(tight, tight), star=""
    )
    comma = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
    opening, closing = call.whitespace_before_args, getattr(last.comma, "whitespace_after", None)
    if isinstance(opening, cst.ParenthesizedWhitespace) and isinstance(closing, cst.ParenthesizedWhitespace):
        # An argument on each line: the new one gets its own, and a comment stays with the old one.
        comma = cst.Comma(whitespace_after=closing.with_changes(last_line=opening.last_line))
        bare = cst.ParenthesizedWhitespace(last_line=closing.last_line, indent=closing.indent)
        added = added.with_changes(comma=cst.Comma(whitespace_after=bare))
    last = last.with_changes(comma=comma, whitespace_after_arg=tight)
    return module.code_for_node(call.with_changes(args=[*others, last, added]))
