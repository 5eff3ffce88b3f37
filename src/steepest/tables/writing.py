"""Write a table so that a spreadsheet shows what it holds, and runs none of it."""

import gzip
import io
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import written_atomically
from steepest.tables.cells import cell_text
from steepest.tables.series import require_engine

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet", ".jsonl")
_STARTS_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_SIGNED_NUMBER = (
    r"^\s*(?:-+|[+-] ?[$€£¥]?[0-9.,][0-9.,' \u00a0\u202f]*(?:[eE][+-]?[0-9]+)? ?[%$€£¥]?)\s*$"
)
# What a spreadsheet can hold as a number without changing it: no leading zero, 15 digits at most.
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?$"
_COMMA_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:,[0-9]+)?$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767


def check_table_path(path: str | os.PathLike[str]) -> str:
    """The suffix that chooses the format. Call it before long work, to refuse a bad name early."""
    suffix = next((suffix for suffix in _SUFFIXES if str(path).lower().endswith(suffix)), None)
    if suffix is None:
        raise SteepestError(
            f"Cannot tell which format to write to {path}. "
            f"End the name in one of {', '.join(_SUFFIXES)}."
        )
    return suffix


def write_table(frame: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write the whole file or none of it, in the format that its suffix names.

    CSV and TSV are UTF-8 with a byte-order mark, without which Excel garbles Chinese. In place of
    a frame, blocks of rows are written in turn.
    """
    suffix = check_table_path(path)
    require_engine("Writing a table")
    with written_atomically(path) as temporary:
        try:
            blocks = iter([frame] if isinstance(frame, pl.DataFrame) else frame)
            if suffix == ".parquet":
                _sink_parquet(blocks, temporary)
            elif suffix == ".xlsx":
                _write_workbook(_flat(_at_most_a_sheet(blocks)), temporary)
            else:
                with (
                    gzip.open(temporary, "wb", 3)
                    if suffix.endswith(".gz")
                    else temporary.open("wb") as file
                ):
                    _write_lines(blocks, file, suffix)
        except pl.exceptions.ComputeError as error:  # Polars reports a full disk in this way too.
            raise OSError(str(error)) from error


def _write_lines(blocks: Iterator[pl.DataFrame], file: Any, suffix: str) -> None:
    for number, block in enumerate(blocks):
        if suffix == ".jsonl":
            block.write_ndjson(file)
            continue
        if number == 0:  # Our numbers must open in the same spreadsheet as the user's own.
            commas = any(map(_has_decimal_commas, block))
            delimiter = "\t" if ".tsv" in suffix else ";" if commas else ","
        file.write(csv_bytes(block, delimiter, not number, not number, commas))


def _has_decimal_commas(column: pl.Series) -> bool:
    """Whether echoed cells are mostly numbers, some with a comma that cannot mark thousands."""
    if column.dtype != pl.String:
        return False
    cells = column.head(2000).drop_nulls()
    mostly_numbers = 2 * cells.str.contains(_COMMA_NUMBER).sum() > len(cells)
    return mostly_numbers and cells.str.contains(r"^-?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})$").any()


def _sink_parquet(blocks: Iterator[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, but it can join files without holding them."""
    first = next(blocks)
    if (second := next(blocks, None)) is None:
        first.write_parquet(path)
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        parts = []
        for number, block in enumerate(itertools.chain([first, second], blocks)):
            parts.append(Path(folder, f"{number}.parquet"))
            block.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(path)


def _at_most_a_sheet(blocks: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """The rows, up to the block that proves them too many for a worksheet."""
    rows = next(blocks)
    while rows.height <= _SHEET_ROWS and (block := next(blocks, None)) is not None:
        rows = rows.vstack(block)
    return rows


def csv_bytes(
    frame: pl.DataFrame,
    delimiter: str = ",",
    mark: bool = False,
    header: bool = True,
    commas: bool = False,
) -> bytes:
    """The table as CSV. Text that a spreadsheet would run gets an apostrophe before it."""
    columns = []
    for column in _flat(frame):
        if column.dtype == pl.String and (risky := column.str.contains(_STARTS_FORMULA)).any():
            risky &= ~column.str.contains(_SIGNED_NUMBER)
            column = ("'" + column).zip_with(risky.fill_null(False), column).alias(column.name)
        if isinstance(column.dtype, pl.Datetime):  # Spreadsheets do not know ISO's T.
            column = column.dt.to_string("%F %T%.f" + "%:z" * bool(column.dtype.time_zone))
        name = column.name
        is_formula = re.match(_STARTS_FORMULA, name) and not re.match(_SIGNED_NUMBER, name)
        columns.append(column.alias("'" + name) if is_formula else column)
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(
        buffer,
        separator=delimiter,
        include_bom=mark,
        include_header=header,
        time_format="%T%.f",
        decimal_comma=commas,
    )
    return buffer.getvalue()


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with text in place of the types that cells cannot hold."""

    def flat(column: pl.Series) -> pl.Series:
        if column.dtype in (pl.Categorical, pl.Enum):
            return column.cast(pl.String)
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            return pl.Series(column.name, list(map(cell_text, column.to_list())), pl.String)
        return column

    return pl.DataFrame(list(map(flat, frame)))


def _write_workbook(frame: pl.DataFrame, path: Path) -> None:
    import xlsxwriter

    longest = max(
        [column.str.len_chars().max() or 0 for column in frame if column.dtype == pl.String],
        default=0,
    )
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS or longest > _CELL_LENGTH:  # type: ignore[operator]
        raise SteepestError(
            f"A worksheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_CELL_LENGTH:,} characters a cell, which is too little for this table. "
            "Write a .csv or .parquet file."
        )
    settings = {"constant_memory": True, "remove_timezone": True, "nan_inf_to_errors": True}
    buffer = io.BytesIO()  # On a full disk, XlsxWriter would leave its archive open.
    book = xlsxwriter.Workbook(buffer, settings)
    sheet = book.add_worksheet()
    layouts = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
    formats = {dtype: book.add_format({"num_format": layout}) for dtype, layout in layouts.items()}
    styles = [formats.get(dtype.base_type()) for dtype in frame.dtypes]
    for position, name in enumerate(frame.columns):
        sheet.set_column(
            position, position, max(min(len(name), 40) + 2, 19 if styles[position] else 11)
        )
        sheet.write_string(0, position, name)
    sheet.freeze_panes(1, 0)
    for row, cells in enumerate(pl.DataFrame(list(map(_for_sheet, frame))).iter_rows(), 1):
        for position, cell in enumerate(cells):
            if isinstance(cell, str):
                sheet.write_string(row, position, cell)  # Never a formula or a link.
            elif cell is not None:
                sheet.write(row, position, cell, styles[position])
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(buffer.getvalue())


def _for_sheet(column: pl.Series) -> pl.Series:
    """Numbers that were echoed as text become numbers; ids too long for a number become text."""
    if column.dtype == pl.String and column.str.contains(_PLAIN_NUMBER).all():
        return column.cast(pl.Float64)
    if _has_decimal_commas(column) and column.str.contains(_COMMA_NUMBER).all():
        return column.str.replace(",", ".").cast(pl.Float64)
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any():
        return column.cast(pl.String)
    return column.fill_nan(None) if column.dtype.is_float() else column
