"""The report as text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from samebits.report import sketches
from samebits.report.blocks import Block, Card, Excerpt, Headline, Notes, Plot, Rows, Strips, Table
from samebits.report.printable import printable

_COLOURS = {"good": "green", "bad": "red", "doubtful": "yellow"}
_LABEL_WIDTH = 15
_CELL_WIDTH = 44


def _line(*parts: str | tuple[str, str]) -> Text:
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((printable(text), style) for text, style in styled))


def _rows(rows: Sequence[tuple[str, str]]) -> Iterator[Text]:
    width = max([_LABEL_WIDTH, *(len(label) + 2 for label, _ in rows)])
    return (_line("  ", (label.ljust(width), "bold"), text) for label, text in rows)


def _table(table: Table) -> Iterator[Text]:
    def shortened(cell: str) -> str:
        half = _CELL_WIDTH // 2 - 2
        return cell if len(cell) <= _CELL_WIDTH else f"{cell[:half]}...{cell[-half:]}"

    shown = ([*map(printable, row)] for row in (table.header, *(table.rows[i] for i in table.brief)))
    rows = [[*map(shortened, row[:-1]), row[-1]] for row in shown]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = "  ".join(set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True))
        yield _line(("    " + cells.rstrip().replace("\n", " "), "dim" if row is rows[0] else ""))
    if more := len(table.rows) - len(table.brief):
        yield _line((f"    and {more:,} {table.others}, in --json and --html", "dim"))


def _lines(block: Block) -> Iterator[Text]:
    match block:
        case Headline():
            yield _line((block.text, f"bold {_COLOURS[block.tone]}"))
        case Card():
            place = f"{block.location}  " if block.location else ""
            tag = f"  ({block.tag})" if block.tag else ""
            yield _line("  ", (place, "bold"), block.kind, (tag, _COLOURS[block.tone]))
            if block.code:
                yield _line("      ", (block.code, "cyan"))
            yield from (_line(f"  {sentence}") for sentence in block.sentences)
            yield from _rows(block.rows)
        case Rows():
            if block.title:
                yield _line((block.title, "bold"))
            yield from _rows(block.rows)
        case Table() if block.brief:
            if block.title:
                yield _line("  ", (block.title, "bold"))
            yield from _table(block)
        case Plot(in_terminal=True) | Strips():
            yield _line("  ", (block.title, "bold"))
            sketch = sketches.curves(block) if isinstance(block, Plot) else sketches.strips(block)
            yield from (_line(f"    {line}") for line in sketch)
        case Excerpt():
            yield _line(f"  {block.title}")
            yield from (_line((f"    {line}", "dim")) for line in block.lines)
        case Notes():
            yield from (_line(f"  {sentence}") for sentence in block.sentences)


def render(blocks: Iterable[Block]) -> Text:
    paragraphs = (Text("\n").join(_lines(block)) for block in blocks)
    return Text("\n\n").join(paragraph for paragraph in paragraphs if paragraph)


def show(blocks: Iterable[Block], console: Console) -> None:
    console.print(render(blocks), soft_wrap=True)
