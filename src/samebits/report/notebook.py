"""A result that shows itself in a notebook and at a prompt."""

from typing import Any

from msgspec.structs import asdict

from samebits.report import page, terminal, views
from samebits.report.blocks import Table
from samebits.report.result import Result


class Report(Result):
    @classmethod
    def of(cls, result: Result) -> "Report":
        return cls(**asdict(result))

    def __repr__(self) -> str:
        """With every layer, since there is no other view to turn to."""
        blocks = (
            block._replace(brief=range(len(block.rows))) if isinstance(block, Table) else block
            for block in views.blocks(self)
        )
        return terminal.render(blocks).plain

    def _repr_html_(self, **options: Any) -> str:
        return page.fragment(views.blocks(self))
