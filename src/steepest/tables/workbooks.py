"""A worksheet as text cells, so that it is typed exactly as a CSV file is."""

import functools
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.threads import map_threads
from steepest.tables.layout import HEAD_ROWS, Layout, find_layout
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.words import quoted


def read_workbook(
    data: bytes, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, Layout]:
    """The rows below the header of the chosen sheet, or of the first that holds a table."""
    import fastexcel

    def load(sheet: str, dtype: Any) -> pl.DataFrame:
        loaded = fastexcel.read_excel(data).load_sheet(
            sheet, header_row=None, skip_rows=0, dtypes=dtype
        )
        return (
            loaded.to_polars()
            if loaded.visible == "visible" or options.sheet is not None
            else pl.DataFrame()
        )

    try:
        names = fastexcel.read_excel(data).sheet_names
        best = None
        for sheet in _sheets_to_try(names, options.sheet):
            # As text, numbers keep only nine decimals; so they are also read as numbers.
            text, numbers = map_threads(functools.partial(load, sheet), ("string", "float"), 2)
            if text.width and (best is None or min(text.shape) > 1):
                best = sheet, text, numbers
            if min(text.shape) > 1:
                break
    except fastexcel.FastExcelError as error:
        raise SteepestError(
            f"it is damaged, locked by a password or no workbook ({str(error).splitlines()[0]}). "
            "Save it again as xlsx or CSV."
        ) from error
    if best is None or not any(column.count() for column in best[1]):
        raise SteepestError("it is empty. Save the table again, or choose another --sheet.")
    cells = pl.DataFrame(list(map(_exact, best[1], best[2])))
    layout = find_layout(cells.head(HEAD_ROWS + int(options.header or 0)).rows(), options, schema)
    if len(names) > 1:
        others = quoted(name for name in names if name != best[0])
        layout.notes.insert(
            0, Note("sheet", (), f"Read the sheet {best[0]!r}; --sheet chooses among {others}.")
        )
    return cells.slice(layout.first_row), layout


def _sheets_to_try(names: list[str], wanted: str | int | None) -> list[str]:
    if wanted is None:
        return names
    if wanted in names:
        return [str(wanted)]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return [names[int(wanted) - 1]]
    raise SteepestError(f"it has no sheet {wanted!r}. {did_you_mean(wanted, names)}")


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Numbers in full, dates without a midnight, and times without the day that stands for none."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    if rounded.any():
        text = numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)
    if text.str.contains(":", literal=True).any():
        text = text.str.replace(r"^1899-12-3[01] ([0-9:.]+)$", "$1")
        if not text.str.contains(r"^[0-9-]{10} (?:[0-9:]*[1-9])").any():
            text = text.str.replace(r"^([0-9-]{10}) 00:00:00$", "$1")
    return text
