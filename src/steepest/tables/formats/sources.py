"""Read any source as untyped cells: detect its format, and concatenate several files."""

import codecs
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import polars as pl
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.tables.formats.compression import read_bytes
from steepest.tables.formats.decoding import to_utf8
from steepest.tables.formats.delimited import read_delimited
from steepest.tables.formats.dialect import normalise_dialect
from steepest.tables.formats.excel import read_workbook
from steepest.tables.formats.folders import (
    TableFiles,
    check_same_columns,
    common_dtypes,
    find_files,
)
from steepest.tables.formats.frames import normalise_columns, to_frame
from steepest.tables.formats.records import read_json
from steepest.tables.layout.extraction import RawTable, extract_table
from steepest.tables.layout.header import split_sheet
from steepest.tables.memory import check_bytes, check_cells
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Schema
from steepest.tables.typing.cells import Cells


class ArrowStream(Protocol):
    """A frame of any library that exports Arrow data, as pandas and Polars do."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


TableLike = (
    str
    | os.PathLike[str]
    | ArrowStream
    | pl.LazyFrame
    | Mapping[str, Any]
    | Sequence[Mapping[str, Any]]
    | ArrayLike
)

_JSON_START = re.compile(rb'\s*+(?:(?://|```).*+\s*+)*+(?:\[\s*+)?\{\s*+"(?:[^"\\\n]|\\.)*+"\s*:')
_UNSUPPORTED_FORMATS = {
    b"%pdf": "a PDF document",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"<?xml": "an XML document",
    b"<table": "a web page",
    b"version https://git-lfs": "a Git LFS pointer",
    b"$fl2@(#)": "an SPSS file",
    b"$fl3@(#)": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"sqlite format 3": "an SQLite database",
    b"rdx3\n": "an R data file",
}


def read_source(
    source: TableLike | RawTable,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    keep_text: bool,
) -> RawTable:
    """The untyped cells of a file, folder, glob or in-memory table.

    ``schema`` and its ``optional`` columns help to find the header, or to name columns without one.
    Unless ``keep_text`` is set, the CSV parser may convert plain numbers and booleans itself.
    """
    if isinstance(source, RawTable):
        return source
    is_file = isinstance(source, str | os.PathLike)
    try:
        if isinstance(source, str | os.PathLike):
            table = _read_files(find_files(source), options, schema, optional, keep_text)
        else:
            frame = to_frame(source, options, schema, optional)
            table = RawTable(normalise_columns(frame, options))
        if not table.cells.width or not (table.cells.height or (schema and not is_file)):
            raise SteepestError(
                "it has no rows of data. Give a table with at least one row below its header."
            )
    except SteepestError as error:
        name = source if is_file else "the table"
        raise SteepestError(f"Cannot read {name}: {error}") from error.__cause__
    except UnicodeError as error:
        raise SteepestError(f"The table holds broken text ({error}). Export it again.") from error
    except MemoryError:
        raise SteepestError(
            "The table does not fit in memory. Give fewer rows or columns."
        ) from None
    return table


def _read_files(
    files: TableFiles,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    keep_text: bool,
) -> RawTable:
    """One file, or those of a folder or glob, concatenated."""
    paths = files.paths
    if files.root is None:
        return read_file(paths[0], options, schema, optional, keep_text)
    check_bytes(sum(path.stat().st_size for path in paths))
    tables: dict[Path, RawTable] = {}
    for path in paths:
        try:
            table = tables[path] = read_file(path, options, schema, optional, keep_text)
        except SteepestError as error:
            raise SteepestError(f"{path}: {error}") from error.__cause__
        # A later file may be too short to detect its header, so look for the first file's names.
        schema = schema or Schema((), tuple(table.cells.columns))
        table.cells = files.add_partition_columns(table.cells, path)
        check_same_columns(table.cells.columns, path, tables[paths[0]].cells.columns, paths[0])
    frames = [table.cells.select(tables[paths[0]].cells.columns) for table in tables.values()]
    delimiter = next((table.delimiter for table in tables.values() if table.delimiter), None)
    if all(map(is_parquet, paths)):
        dtypes = common_dtypes({path: table.cells.schema for path, table in tables.items()})
        frames = [frame.cast(pl.Schema(dtypes)) for frame in frames]
    elif mixed := [
        name for name in frames[0].columns if len({frame[name].dtype for frame in frames}) > 1
    ]:
        if delimiter and not keep_text:
            return _read_files(files, options, schema, optional, True)
        frames = [frame.with_columns(Cells(frame[name]).text for name in mixed) for frame in frames]
    notes = dict.fromkeys(note for table in tables.values() for note in table.notes)
    return RawTable(pl.concat(frames, rechunk=True), [*files.notes, *notes], delimiter)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_file(
    path: Path,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    keep_text: bool,
) -> RawTable:
    """One file, in the format that its content shows."""
    data, is_workbook = read_bytes(path)
    if data.startswith(b"PAR1") and (path.suffix.lower() == ".parquet" or data.endswith(b"PAR1")):
        return _read_columnar(pl.scan_parquet, data, "Parquet", options)
    if data.startswith(b"ARROW1\0"):
        return _read_columnar(pl.scan_ipc, data, "Feather", options)
    if is_workbook:
        return extract_table(*read_workbook(data, options, schema), None, options, schema, optional)
    beginning = data[:100].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if beginning.startswith(magic):
            raise SteepestError(f"it is {description}. Export the table as CSV, xlsx or Parquet.")
    data, notes = to_utf8(data, options.encoding)
    if not re.search(rb"[!-\xff]", data):
        raise SteepestError("it is empty. Save the table again, with a header and some rows.")
    if _JSON_START.match(data[:65536]) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        cells, has_names = read_json(data, schema)
        if has_names:
            return RawTable(normalise_columns(cells, options), notes)
        return extract_table(*split_sheet(cells, options, schema), None, options, schema, optional)
    if b"@" in data[:20_000] and re.search(rb"(?im)^@relation\s", data[:20_000]):
        raise SteepestError("it is an ARFF file. Export the table as CSV, xlsx or Parquet.")
    parsed = read_delimited(normalise_dialect(data, options.delimiter), options, schema, keep_text)
    table = extract_table(*parsed, options, schema, optional)
    if lines := _unwrap_single_column(table, options):
        parsed = read_delimited(lines, options, schema, keep_text)
        table = extract_table(*parsed, options, schema, optional)
    table.notes[:0] = notes
    return table


def _unwrap_single_column(table: RawTable, options: ReadOptions) -> bytes | None:
    """The original lines, if a spreadsheet that expected another delimiter saved each as a cell."""
    if table.cells.dtypes != [pl.String] or not table.header or options.delimiter:
        return None
    name, column = table.header[0], table.cells.to_series().drop_nulls()
    for delimiter in ",;\t":
        fewest = min((cell.count(delimiter) for cell in column.head(100)), default=0)
        if 0 < name.count(delimiter) <= fewest:
            return "\n".join([name, *column]).encode()
    return None


def _read_columnar(
    scan: Callable[[bytes], pl.LazyFrame], data: bytes, format_name: str, options: ReadOptions
) -> RawTable:
    try:
        rows = scan(data)
        check_cells(rows.select(pl.len()).collect().item(), rows.collect_schema().len())
        cells = rows.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise SteepestError(
            f"it is a damaged {format_name} file ({error}). Copy or export it again."
        ) from error
    return RawTable(normalise_columns(cells, options))
