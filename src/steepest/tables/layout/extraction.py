"""Apply a layout to a grid of cells: drop what is not data, and name the columns."""

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from steepest.tables.layout.header import TableLayout, name_columns
from steepest.tables.layout.non_data_rows import find_non_data_rows
from steepest.tables.layout.short_lines import check_short_lines
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema


@dataclass
class RawTable:
    """Named columns that are not typed yet, and the notes on how they were found."""

    cells: pl.DataFrame
    notes: list[Note] = field(default_factory=list)
    delimiter: str | None = None
    header: list[str] | None = None  # As written in the file, with any empty margin columns.


def extract_table(
    cells: pl.DataFrame,
    layout: TableLayout,
    delimiter: str | None,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    is_file_end: bool = True,
) -> RawTable:
    """The table in ``cells``, the rows below the header. A footer needs ``is_file_end``."""
    header = layout.header and layout.header + [""] * (cells.width - len(layout.header))
    dropped, notes = find_non_data_rows(cells, layout, options.keep_rows, is_file_end)
    if not options.keep_rows:
        notes += check_short_lines(cells, layout, dropped)
    if dropped.any():
        cells = cells.filter(~dropped)
    columns = cells.get_columns()
    # An empty column without a name is a margin, or a delimiter at the end of each line.
    kept = [
        index
        for index, column in enumerate(columns)
        if (header and header[index].strip()) or column.count()
    ]
    if header is None and kept:
        expected = len(options.names or (schema.order if schema else ()))
        kept = list(range(expected if kept[-1] < expected <= len(columns) else kept[-1] + 1))
    kept_header = header and [header[index] for index in kept]
    names = name_columns(kept_header, len(kept), options, schema, optional) if kept else []
    if len(kept) < len(columns):
        cells = pl.DataFrame([columns[index] for index in kept])
    cells.columns = names
    return RawTable(cells=cells, notes=layout.notes + notes, delimiter=delimiter, header=header)
