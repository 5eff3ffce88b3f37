"""Excel workbooks: choose a worksheet and read it as text, so that it is typed as CSV is."""

import functools
import io
import re
import zipfile
import zlib
from typing import Literal

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.threads import map_threads
from steepest.tables.layout.header import TableLayout, split_sheet
from steepest.tables.memory import max_cells
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import name_key, quote_values

_SUFFICIENT_SCORE = 2000  # A sheet with this many filled cells ends the search.
_DIMENSION_TAG = re.compile(rb'<dimension ref="(?:[A-Z]+[0-9]+:)?([A-Z]{1,3})([0-9]{1,7})"')
_CELL_TAG = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')


def read_workbook(
    data: bytes, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, TableLayout]:
    """The rows below the header of ``options.sheet``, or else of the best-scoring sheet."""
    import fastexcel

    def load(sheet: str, dtype: Literal["string", "float"]) -> pl.DataFrame:
        book = fastexcel.read_excel(data)
        loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)
        is_hidden = loaded.visible != "visible" and options.sheet is None
        return pl.DataFrame() if is_hidden else loaded.to_polars()

    try:
        sheet_names = fastexcel.read_excel(data).sheet_names
        _check_extent(data)
        best = None
        for sheet in _sheets_to_try(sheet_names, options.sheet):
            # As text, numbers keep only nine decimals; so they are also read as numbers.
            text, numbers = map_threads(functools.partial(load, sheet), ("string", "float"), 2)
            score = _sheet_score(text, schema)
            # A later sheet wins only by a wide margin, as a data sheet does over a cover page.
            if score > (0 if best is None else 3 * best[0]):
                best = score, sheet, text, numbers
            if score >= _SUFFICIENT_SCORE:
                break
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
    ) as error:
        raise SteepestError(
            f"it is damaged, locked by a password or no workbook ({str(error).splitlines()[0]}). "
            "Save it again as xlsx or CSV."
        ) from error
    if best is None:
        raise SteepestError("it is empty. Save the table again, or choose another `sheet`.")
    _, sheet, text, numbers = best
    merged = pl.DataFrame(list(map(_merge_readings, text, numbers)))
    cells, layout = split_sheet(merged, options, schema)
    if len(sheet_names) > 1:
        others = quote_values(name for name in sheet_names if name != sheet)
        message = f"Read the sheet {sheet!r}; --sheet chooses among {others}."
        layout.notes.insert(0, Note("sheet", (), message))
    return cells, layout


def _sheet_score(cells: pl.DataFrame, schema: Schema | None) -> int:
    """The number of filled cells. With a schema, a sheet that has its column names wins."""
    n_filled = sum(column.count() for column in cells)
    if not (schema and schema.names):
        return n_filled
    top_cells = {name_key(cell) for row in cells.head(30).rows() for cell in row if cell}
    has_names = top_cells.issuperset(map(name_key, schema.features))
    return _SUFFICIENT_SCORE if has_names else min(n_filled, _SUFFICIENT_SCORE // 4)


def _check_extent(data: bytes) -> None:
    """Refuse a sheet too large to load: it is read as a full rectangle up to its last cell."""

    def extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
        letters = max((letters.rjust(3, b"@") for letters, _ in cells), default=b"")
        columns = sum((letter - ord("@")) * 26**power for power, letter in enumerate(letters[::-1]))
        return max((int(row) for _, row in cells), default=0), columns

    if not data.startswith(b"PK"):
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    for name in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            rows, columns = extent(_DIMENSION_TAG.findall(archive.open(name).read(4096)))
            # The dimension tag may be absent, or include cells that are only formatted.
            if not 1 < 2 * rows * columns <= max_cells():
                rows, columns = extent(_CELL_TAG.findall(archive.read(name)))
                if 2 * rows * columns > max_cells():
                    raise SteepestError(
                        f"a sheet spans {rows:,} rows and {columns:,} columns, too many for the "
                        "memory. Delete stray cells far from the table, or save it as CSV."
                    )


def _sheets_to_try(names: list[str], wanted: str | int | None) -> list[str]:
    if wanted is None:
        return names
    if wanted in names:
        return [str(wanted)]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return [names[int(wanted) - 1]]
    raise SteepestError(f"it has no sheet {wanted!r}. {did_you_mean(wanted, names)}")


def _merge_readings(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore full precision to numbers, and drop Excel's 00:00:00 and its 1899 epoch date."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    if rounded.any():
        text = numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)
    if text.str.contains(":", literal=True).any():
        text = text.str.replace(r"^1899-12-3[01] ([0-9:.]+)$", "$1")
        if not text.str.contains(r"^[0-9-]{10} (?:[0-9:]*[1-9])").any():
            text = text.str.replace(r"^([0-9-]{10}) 00:00:00$", "$1")
    return text
