"""Excel workbooks: choose a worksheet, and read its cells as the types that it gives them."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.memory import max_cells
from steepest.tables.formats.records import series_from_values
from steepest.tables.layout.header import HEADER_SEARCH_ROWS, TableLayout, find_layout, join_rows
from steepest.tables.layout.request import ReadRequest
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import name_key, quote_values
from steepest.tables.typing.cells import cell_text

Grid = list[list[Any]]
_SUFFICIENT_SCORE = 2000  # A sheet with this many filled cells ends the search.
_DIMENSION_TAG = re.compile(rb'<dimension ref="(?:[A-Z]+[0-9]+:)?([A-Z]{1,3})([0-9]{1,7})"')
_CELL_TAG = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def read_workbook(data: bytes, request: ReadRequest) -> tuple[pl.DataFrame, TableLayout]:
    """The rows below the header of the requested sheet, or else of the best-scoring one."""
    import python_calamine as calamine

    wanted, best = request.options.sheet, None
    is_ods = b"META-INF/manifest.xml" in data[-65536:]  # Its merged cells cannot be asked for.
    try:
        _check_extent(data)
        book = calamine.load_workbook(io.BytesIO(data))
        shown = calamine.SheetVisibleEnum.Visible
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
        for name in visible if wanted is None else [_find_sheet(book.sheet_names, wanted)]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
            grid = sheet.to_python(skip_empty_area=False)
            score = _sheet_score(grid, request.schema)
            # A later sheet wins only by a wide margin, as a data sheet does over a cover page.
            if score > (0 if best is None else 3 * best[0]):
                best = score, name, grid, [] if is_ods else sheet.merged_cell_ranges or []
            if score >= _SUFFICIENT_SCORE:
                break
    except (
        calamine.CalamineError,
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
    _, name, grid, merged = best
    cells, layout = split_grid(grid, request, merged)
    if others := [other for other in book.sheet_names if other != name]:
        message = f"Read the sheet {name!r}; --sheet chooses among {quote_values(others)}."
        layout.notes.insert(0, Note("sheet", (), message))
    return cells, layout


def split_grid(
    grid: Grid, request: ReadRequest, merged: Sequence[tuple[tuple[int, int], ...]] = ()
) -> tuple[pl.DataFrame, TableLayout]:
    """The rows below the header, and their layout. ``merged`` ranges there repeat their value."""
    head = grid[: HEADER_SEARCH_ROWS + int(request.options.header or 0)]
    layout = find_layout([list(map(cell_text, row)) for row in head], request)
    has_merged_data = False
    for (top, left), (bottom, right) in sorted(merged):
        if layout.header and top < layout.first_row <= bottom < len(head):  # The header goes on.
            names, lower = layout.header, [cell_text(cell) or "" for cell in grid[bottom]]
            layout.header, layout.first_row = join_rows(names, lower, names) or names, bottom + 1
        # One row that is merged across most of the table is a heading or a remark.
        is_banner = top == bottom and 2 * (right - left + 1) > len(layout.used_columns)
        if layout.first_row <= top < len(grid) and left < len(grid[top]) and not is_banner:
            has_merged_data = True
            for row in grid[top : bottom + 1]:
                row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])
    if has_merged_data:
        message = "A merged cell gives its value to each row and column that it covers."
        layout.notes.append(Note("merged-cells", (), message))
    columns = (
        zip(*grid[layout.first_row :], strict=True)
        if grid[layout.first_row :]
        else [()] * len(grid[0])
    )
    return pl.DataFrame([_to_series(str(col), cells) for col, cells in enumerate(columns)]), layout


def _to_series(name: str, cells: Sequence[Any]) -> pl.Series:
    values = [None if cell == "" else cell for cell in cells]
    # 30:00 in a clock's format falls early in 1900. Beside any later date, such a day is real.
    days = [one for one in values if isinstance(one, datetime.date)]
    if days and all((one.year, one.month) <= (1900, 2) for one in days):
        values = [one - _DAY_ZERO if type(one) is datetime.datetime else one for one in values]
    series = series_from_values(name, values)
    is_whole = series.dtype == pl.Float64 and ((series % 1 == 0) & (series.abs() < 2**53)).all()
    return series.cast(pl.Int64) if is_whole else series


def _sheet_score(grid: Grid, schema: Schema | None) -> int:
    """The number of filled cells. With a schema, a sheet that has its column names wins."""
    n_filled = sum(len(row) - row.count("") for row in grid)
    if not (schema and schema.names):
        return n_filled
    top_cells = {name_key(cell_text(cell) or "") for row in grid[:30] for cell in row}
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


def _find_sheet(names: list[str], wanted: str | int) -> str:
    if wanted in names:
        return str(wanted)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise SteepestError(f"it has no sheet {wanted!r}. {did_you_mean(wanted, names)}")
