"""A worksheet as text cells, so that it is typed exactly as a CSV file is."""

import functools
import io
import re
import zipfile
import zlib
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.threads import map_threads
from steepest.tables.layout.header import Layout, split_sheet
from steepest.tables.memory import most_cells
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.typing.words import fold_name, quoted

_SURELY_DATA = 2000
_CORNER = re.compile(rb'<dimension ref="(?:[A-Z]+[0-9]+:)?([A-Z]{1,3})([0-9]{1,7})"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')


def read_workbook(
    data: bytes, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, Layout]:
    """The rows below the header of the chosen sheet, or of the first that holds the data."""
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
        _check_extent(data)
        best = None
        for sheet in _sheets_to_try(names, options.sheet):
            # As text, numbers keep only nine decimals; so they are also read as numbers.
            text, numbers = map_threads(functools.partial(load, sheet), ("string", "float"), 2)
            worth = _worth(text, schema)
            # A later sheet must be far better than an earlier one, as data is than its cover.
            if worth > (0 if best is None else 3 * best[0]):
                best = worth, sheet, text, numbers
            if worth >= _SURELY_DATA:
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
        raise SteepestError("it is empty. Save the table again, or choose another --sheet.")
    _, sheet, text, numbers = best
    cells, layout = split_sheet(pl.DataFrame(list(map(_exact, text, numbers))), options, schema)
    if len(names) > 1:
        others = quoted(name for name in names if name != sheet)
        layout.notes.insert(
            0, Note("sheet", (), f"Read the sheet {sheet!r}; --sheet chooses among {others}.")
        )
    return cells, layout


def _worth(cells: pl.DataFrame, schema: Schema | None) -> int:
    """The number of filled cells; or, for new rows, whether the sheet has the model's names."""
    filled = sum(column.count() for column in cells)
    if not (schema and schema.names):
        return filled
    head = {fold_name(cell) for row in cells.head(30).rows() for cell in row if cell}
    has_names = head.issuperset(map(fold_name, schema.features))
    return _SURELY_DATA if has_names else min(filled, _SURELY_DATA // 4)


def _check_extent(data: bytes) -> None:
    """A sheet is loaded as a full rectangle, which one stray cell far away can make enormous."""

    def extent(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
        letters = max((letters.rjust(3, b"@") for letters, _ in cells), default=b"")
        columns = sum((letter - ord("@")) * 26**at for at, letter in enumerate(letters[::-1]))
        return max((int(row) for _, row in cells), default=0), columns

    if not data.startswith(b"PK"):
        return
    archive = zipfile.ZipFile(io.BytesIO(data))
    for name in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            rows, columns = extent(_CORNER.findall(archive.open(name).read(4096)))
            # The stated corner may be absent, or count cells that have only a colour.
            if not 1 < 2 * rows * columns <= most_cells():
                rows, columns = extent(_FILLED_CELL.findall(archive.read(name)))
                if 2 * rows * columns > most_cells():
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
