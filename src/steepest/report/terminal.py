"""A document as terminal text. Every string goes in as ``Text``, so Rich reads no markup in it."""

import io
from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from steepest.report.document import Block, Callout, Code, Document, Items, ReportTable, Stats
from steepest.report.formatting import cell_text, printable

_TONE_COLORS = {"plain": "blue", "good": "green", "warn": "yellow", "bad": "red"}


def render_text(document: Document, whole: bool, width: int) -> str:
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    _print_to(document, whole, console)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def print_document(document: Document, whole: bool) -> None:
    console = Console(force_jupyter=False)
    if console.is_terminal:
        console.width = min(console.width, 110)
        _print_to(document, whole, console)
    else:
        console.out(render_text(document, whole, 100), highlight=False)


def _print_to(document: Document, whole: bool, console: Console) -> None:
    console.print(_text(document.title, "bold"))
    if document.subtitle:
        console.print(_text(document.subtitle, "dim"))
    parts = [("", document.summary)]
    for section in document.sections:
        if whole or section.printed:
            parts.append((section.title if whole else "", section.blocks))
    for title, blocks in parts:
        shown = [renderables for block in blocks if (renderables := list(_renderables(block)))]
        if title and shown:
            shown.insert(0, [_text(title, "bold underline")])
        for renderables in shown:
            console.print()
            for renderable in renderables:
                # Code is not wrapped, so that it can be copied.
                is_code = isinstance(renderable, Text) and bool(renderable.no_wrap)
                console.print(renderable, soft_wrap=is_code)


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style, overflow="fold")


def _renderables(block: Block) -> Iterator[RenderableType]:
    """What Rich prints for ``block``: nothing for a chart or a picture."""
    if isinstance(block, Items | ReportTable) and block.title:
        source = getattr(block, "source", "")
        yield _text(block.title, "bold") + _text(f" ({source})" * bool(source), "dim")
    if isinstance(block, str):
        yield _text(block)
    elif isinstance(block, Code):
        yield Text(printable(block.text), no_wrap=True)
    elif isinstance(block, Callout):
        yield _text(block.title, f"bold {_TONE_COLORS[block.tone]}")
        if block.text:
            yield _text(block.text)
    elif isinstance(block, Stats):
        grid = Table.grid(padding=(0, 2))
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
    for position, item in enumerate(block.items, start=1):
        body = _text(item.title)
        if item.tag:
            body += _text(f"  [{item.tag}]", _TONE_COLORS[item.tone])
        if item.text:
            body += _text(f"\n{item.text}")
        grid = Table.grid(padding=(0, 1))
        grid.add_row(Text(f"{position:>2}." if block.numbered else "  -"), body)
        yield grid
        for line in printable(item.code).splitlines():
            yield Text(f"    {line}", style="cyan", no_wrap=True)


def _table(block: ReportTable) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for name, is_numeric in zip(block.columns, block.numeric_columns(), strict=True):
        table.add_column(_text(name), justify="right" if is_numeric else "left", overflow="fold")
    for index, row in enumerate(block.rows):
        cells = (_text(cell_text(value)) for value in row)
        table.add_row(*cells, style="bold" if index in block.marked else None)
    return table
