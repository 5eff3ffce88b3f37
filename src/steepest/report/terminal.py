"""A report as terminal text. Every string goes in as ``Text``, so Rich reads no markup in it."""

import io
from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from steepest.report.document import Block, Callout, Code, Items, Report, ReportTable, Stats
from steepest.report.words import cell_text, printable

_TONES = {"plain": "blue", "good": "green", "warn": "yellow", "bad": "red"}


def render_text(report: Report, whole: bool, width: int) -> str:
    text = io.StringIO()
    _write(report, whole, Console(file=text, width=width, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_report(report: Report, whole: bool) -> None:
    console = Console(force_jupyter=False)
    if console.is_terminal:
        console.width = min(console.width, 110)
        _write(report, whole, console)
    else:
        console.out(render_text(report, whole, 100), highlight=False)


def _write(report: Report, whole: bool, console: Console) -> None:
    console.print(_text(report.title, "bold"))
    if report.subtitle:
        console.print(_text(report.subtitle, "dim"))
    parts = [("", report.summary)]
    parts += [
        (one.title if whole else "", one.blocks) for one in report.sections if whole or one.printed
    ]
    for title, blocks in parts:
        shown = [pieces for block in blocks if (pieces := list(_pieces(block)))]
        if title and shown:
            shown.insert(0, [_text(title, "bold underline")])
        for pieces in shown:
            console.print()
            for piece in pieces:
                # What is to be copied must stay on one line.
                console.print(piece, soft_wrap=isinstance(piece, Text) and bool(piece.no_wrap))


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style, overflow="fold")


def _pieces(block: Block) -> Iterator[RenderableType]:
    """Nothing for charts and pictures."""
    if isinstance(block, Items | ReportTable) and block.title:
        yield _text(block.title, "bold")
    if isinstance(block, str):
        yield _text(block)
    elif isinstance(block, Code):
        yield Text(printable(block.text), no_wrap=True)
    elif isinstance(block, Callout):
        yield _text(block.title, f"bold {_TONES[block.tone]}")
        if block.text:
            yield _text(block.text)
    elif isinstance(block, Stats):
        grid = Grid.grid(padding=(0, 2))
        for stat in block.stats:
            grid.add_row(_text(f"  {stat.label}"), _text(stat.value, "bold"), _text(stat.note))
        yield grid
    elif isinstance(block, Items):
        yield from _items(block)
    elif isinstance(block, ReportTable):
        yield _table(block)
        if block.note:
            yield _text(block.note, "dim")


def _items(block: Items) -> Iterator[RenderableType]:
    for place, item in enumerate(block.items, start=1):
        body = _text(item.title)
        if item.tag:
            body += _text(f"  [{item.tag}]", _TONES[item.tone])
        if item.text:
            body += _text(f"\n{item.text}")
        grid = Grid.grid(padding=(0, 1))
        grid.add_row(Text(f"{place:>2}." if block.numbered else "  -"), body)
        yield grid
        for line in printable(item.code).splitlines():
            yield Text(f"    {line}", style="cyan", no_wrap=True)


def _table(block: ReportTable) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for name, numeric in zip(block.columns, block.numeric_columns(), strict=True):
        grid.add_column(_text(name), justify="right" if numeric else "left", overflow="fold")
    for at, row in enumerate(block.rows):
        cells = (_text(cell_text(value)) for value in row)
        grid.add_row(*cells, style="bold" if at in block.marked else None)
    return grid
