"""A result as an exception."""

from samebits.report import terminal, views
from samebits.report.notebook import Report
from samebits.report.result import Result


class Failure(AssertionError):
    """Its message is the report."""

    report: Report
    _is_displayed = False

    @classmethod
    def of(cls, result: Result) -> "Failure":
        failure = cls(terminal.render(views.blocks(result)).plain)
        failure.report = Report.of(result)
        return failure

    def _repr_html_(self, **options: object) -> str:
        return self.report._repr_html_()

    def _render_traceback_(self) -> list[str]:
        """IPython calls this to show an exception that nothing caught, and again for its history."""
        from IPython.display import display

        if not self._is_displayed:
            self._is_displayed = True
            display(self.report)
        return [f"AssertionError: {self.report.summary}"]
