"""Write tables. Spreadsheets must show each cell unchanged, and run none as a formula."""

import codecs
import functools
import gzip
import io
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import atomic_write
from steepest.core.forks import fork_safe, polars_engine_works
from steepest.tables.strings import FORMULA_START
from steepest.tables.typing.cells import cell_text

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet", ".jsonl")
# A formula that already starts with apostrophes gets one more, since the reader removes one.
_NEEDS_APOSTROPHE = f"^'*{FORMULA_START}"
_SIGNED_NUMBER = (
    r"^ *(?:-+|[+-] ?[$€£¥]?"
    r"(?:(?:[0-9]{1,3}(?:[.,' \u00a0\u202f][0-9]{2,3})*[.,' \u00a0\u202f][0-9]{3}"
    r"|[0-9]+)(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)? ?[%$€£¥]?) *$"
)
# What a spreadsheet can hold as a number: no leading zero, 15 digits at most, and not 12E3.
_PLAIN_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-][0-9]{1,2})?$"
_FORMATS = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
_MIN_SHEET_YEAR = 1900
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767


def check_table_path(path: str | os.PathLike[str]) -> str:
    """The suffix that chooses the format. Call it before long work, to refuse a bad name early."""
    suffix = next((suffix for suffix in _SUFFIXES if str(path).lower().endswith(suffix)), None)
    if suffix is None:
        raise SteepestError(
            f"Cannot tell which format to write to {path}. "
            f"End the name in one of {', '.join(_SUFFIXES)}."
        )
    return suffix


def write_table(
    frame: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str], decimal: str = "."
) -> None:
    """Write the whole file or none of it, in the format that its suffix names.

    Parameters
    ----------
    frame : polars.DataFrame or iterable of polars.DataFrame
        The table, or blocks of its rows to write in turn.
    path : str or path-like
        Ends in .csv, .tsv (either with .gz), .xlsx, .parquet or .jsonl. CSV and TSV are UTF-8 with
        a byte-order mark, without which Excel garbles Chinese.
    decimal : {".", ","}, default="."
        The decimal mark, such as the ``Table.decimal`` of the cells that are written again. With
        ``","`` a CSV file has semicolons.
    """
    blocks = _as_blocks(frame)
    # An iterator cannot be sent to a helper process.
    _write(blocks if polars_engine_works() else list(blocks), path, check_table_path(path), decimal)


@fork_safe
def _write(
    frames: Iterable[pl.DataFrame], path: str | os.PathLike[str], suffix: str, decimal: str
) -> None:
    with atomic_write(path) as temporary:
        try:
            blocks = iter(frames)
            if suffix == ".parquet":
                _sink_parquet(blocks, temporary)
            elif suffix == ".xlsx":
                frame = _concat_up_to_sheet_limit(blocks)
                _write_workbook(_flatten_types(frame), temporary, decimal)
            elif suffix == ".jsonl":
                with temporary.open("wb") as file:
                    for block in blocks:
                        _flatten_types(block, pl.Binary, pl.Object, pl.Duration).write_ndjson(file)
            else:
                opener: Any = (
                    functools.partial(gzip.open, compresslevel=3) if ".gz" in suffix else open
                )
                with opener(temporary, "wb") as file:
                    file.write(codecs.BOM_UTF8)
                    write_csv(blocks, file, decimal, tabs=".tsv" in suffix)
        except pl.exceptions.ComputeError as error:  # Polars reports a full disk in this way too.
            raise OSError(str(error)) from error


def _as_blocks(frame: pl.DataFrame | Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return iter([frame] if isinstance(frame, pl.DataFrame) else frame)


def write_csv(
    frame: pl.DataFrame | Iterable[pl.DataFrame],
    file: IO[bytes],
    decimal: str = ".",
    tabs: bool = False,
) -> None:
    """Write to an open file. Text that a spreadsheet would run gets an apostrophe before it."""
    for index, block in enumerate(_as_blocks(frame)):
        buffer = io.BytesIO()  # Polars would bypass a gzip wrapper and write to the raw file.
        pl.DataFrame(list(map(_csv_column, _flatten_types(block)))).write_csv(
            buffer,
            separator="\t" if tabs else ";" if decimal == "," else ",",
            include_header=not index,
            time_format="%T%.f",
            decimal_comma=decimal == ",",
        )
        file.write(buffer.getbuffer())


def _csv_column(column: pl.Series) -> pl.Series:
    name = column.name
    if column.dtype == pl.String and (needs_escape := column.str.contains(_NEEDS_APOSTROPHE)).any():
        needs_escape &= ~column.str.contains(_SIGNED_NUMBER)
        column = ("'" + column).zip_with(needs_escape.fill_null(False), column)
    if isinstance(column.dtype, pl.Datetime):  # Spreadsheets do not know ISO's T.
        column = column.dt.to_string("%F %T%.f" + "%:z" * bool(column.dtype.time_zone))
    is_formula = re.match(_NEEDS_APOSTROPHE, name) and not re.match(_SIGNED_NUMBER, name)
    return column.alias("'" + name if is_formula else name)


def _sink_parquet(blocks: Iterator[pl.DataFrame], path: Path) -> None:
    """Polars cannot append to a Parquet file, but it can join files without holding them."""
    first = next(blocks)
    if (second := next(blocks, None)) is None:
        first.write_parquet(path)
        return
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        parts = []
        for index, block in enumerate(itertools.chain([first, second], blocks)):
            parts.append(Path(folder, f"{index}.parquet"))
            block.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False).sink_parquet(path)


def _concat_up_to_sheet_limit(blocks: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the blocks, stopping as soon as they exceed the rows of a worksheet."""
    rows = next(blocks)
    while rows.height <= _MAX_SHEET_ROWS and (block := next(blocks, None)) is not None:
        rows = rows.vstack(block)
    return rows


def _flatten_types(frame: pl.DataFrame, *dtypes: type[pl.DataType]) -> pl.DataFrame:
    """Convert these dtypes to text; by default, all that a cell cannot hold, such as lists."""
    dtypes = dtypes or (pl.Binary, pl.Object, pl.Duration, pl.List, pl.Array, pl.Struct)

    def flatten(column: pl.Series) -> pl.Series:
        if column.dtype in dtypes:
            return pl.Series(column.name, list(map(cell_text, column.to_list())), pl.String)
        return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column

    return pl.DataFrame(list(map(flatten, frame)))


def _write_workbook(frame: pl.DataFrame, path: Path, decimal: str) -> None:
    import xlsxwriter

    texts = [column for column in frame if column.dtype == pl.String]
    has_long_cell = any((text.str.len_chars() > _MAX_CELL_LENGTH).any() for text in texts)
    if frame.height > _MAX_SHEET_ROWS or frame.width > _MAX_SHEET_COLUMNS or has_long_cell:
        raise SteepestError(
            f"A worksheet holds {_MAX_SHEET_ROWS:,} rows, {_MAX_SHEET_COLUMNS:,} columns and "
            f"{_MAX_CELL_LENGTH:,} characters a cell, which is too little for this table. "
            "Write a .csv or .parquet file."
        )
    buffer = io.BytesIO()  # On a full disk, XlsxWriter would leave its archive open.
    book = xlsxwriter.Workbook(buffer, {"remove_timezone": True, "nan_inf_to_errors": True})
    sheet = book.add_worksheet()
    columns = [_sheet_column(column.alias(str(col)), decimal) for col, column in enumerate(frame)]

    def write_text(sheet: Any, row: int, col: int, text: str, style: Any = None) -> int:
        """Never a formula or a link."""
        if (
            row
            and columns[col][2]
            and re.match(_PLAIN_NUMBER, number := text.replace(decimal, "."))
        ):
            return sheet.write_number(row, col, float(number), style)
        return sheet.write_string(row, col, text, style)

    sheet.add_write_handler(str, write_text)
    sheet.write_row(0, 0, frame.columns)  # A worksheet's table would refuse "a" beside "A".
    pl.DataFrame([column for column, _, _ in columns]).write_excel(
        book,
        sheet,
        position="A2",
        include_header=False,
        column_formats={column.name: shown for column, shown, _ in columns},
        column_widths=140,
        freeze_panes="A2",
    )
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(buffer.getvalue())


def _sheet_column(column: pl.Series, decimal: str) -> tuple[pl.Series, str, bool]:
    """The column as a worksheet can hold it, its format, and whether its text is of numbers.

    It is, if a spreadsheet would show each of them just as it is written.
    """
    dtype = column.dtype
    too_long = (
        dtype.is_numeric()
        and not dtype.is_float()
        and (column.cast(pl.Float64).abs() >= 1e15).any()
    )
    too_early = dtype in (pl.Date, pl.Datetime) and (column.dt.year() < _MIN_SHEET_YEAR).any()
    if too_long or too_early:
        return column.cast(pl.String), "General", False
    if dtype != pl.String:
        shown = _FORMATS.get(dtype.base_type(), "General")
        return column.fill_nan(None) if dtype.is_float() else column, shown, False
    numbers = column.filter(column.str.contains("[0-9]")).str.replace(decimal, ".", literal=True)
    fractions = numbers.str.extract(r"\.([0-9]+)$").fill_null("")
    n_decimals = fractions.str.len_bytes().unique().to_list()
    is_fixed = len(n_decimals) == 1 and n_decimals[0] > 0
    are_numbers = numbers.str.contains(_PLAIN_NUMBER).all() and (
        is_fixed or not fractions.str.contains("[0-9]0$").any()
    )
    if decimal == "," and column.str.contains(".", literal=True).any():
        are_numbers = False  # 1.234 is not a fraction here.
    return (
        column,
        "0." + "0" * n_decimals[0] if are_numbers and is_fixed else "General",
        are_numbers,
    )
