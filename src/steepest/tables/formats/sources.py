"""Read any source as untyped cells: detect its format, and concatenate several files."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import polars as pl
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.core.memory import check_bytes, check_cells
from steepest.tables.formats.arrays import ARRAY_READERS, read_arrays
from steepest.tables.formats.compression import read_bytes
from steepest.tables.formats.decoding import encoding_notes, to_utf8
from steepest.tables.formats.delimited import read_delimited
from steepest.tables.formats.excel import read_workbook, split_grid
from steepest.tables.formats.folders import (
    TableFiles,
    check_same_columns,
    common_dtypes,
    find_files,
)
from steepest.tables.formats.frames import normalise_columns, to_frame
from steepest.tables.formats.records import read_json
from steepest.tables.layout.extraction import RawTable, extract_table
from steepest.tables.layout.request import ReadRequest
from steepest.tables.layout.totals import TotalFinder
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

_SIGNATURES = {
    "Parquet": rb"PAR1[\0-\x19]",
    "Feather": rb"ARROW1\0",
    "NumPy": rb"\x93NUMPY|PK\x03\x04(?s:.{26})[^\0]{1,200}?\.npy",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "MATLAB": rb"MATLAB [57]\.[03] MAT-file",
    "ARFF": rb"(?i)(?:\s|%.*+)*+@relation\s",
    # A label, then pairs of index and value; but not a number and a time of day.
    "LIBSVM": rb"(?:#.*\n|[-+0-9]+\s*\n)*+(?!\S+\s+[0-9]+:[0-5][0-9]\s*\n)[-+.0-9e]++"
    rb"(?:[ \t]+(?:qid|[0-9]+):[-+.0-9eE]++)++ *(?:#|\r?\n|$)",
    "JSON": rb'\s*+(?:(?://|```).*+\s*+)*+(?:\[\s*+)?\{\s*+"(?:[^"\\\n]|\\.)*+"\s*:|\s*\[\s*\[',
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_UNSUPPORTED_FORMATS = {
    rb"%pdf": "a PDF document",
    rb"<!doctype html|<html|<table": "a web page",
    rb"<\?xml": "an XML document",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\$fl[23]@\(#\)": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"sqlite format 3": "an SQLite database",
    rb"rdx3\n": "an R data file",
}


def file_format(data: bytes, path: Path) -> str:
    """The format that a file's first bytes show; empty for delimited text."""
    head = data[: 2**20].removeprefix(codecs.BOM_UTF8)
    shown = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
    return next(shown, "JSON" if path.suffix.lower() in _JSON_SUFFIXES else "")


def read_source(source: TableLike | RawTable, request: ReadRequest) -> RawTable:
    """The untyped cells of a file, folder, glob or in-memory table."""
    if isinstance(source, RawTable):
        return source
    is_file = isinstance(source, str | os.PathLike)
    try:
        if isinstance(source, str | os.PathLike):
            table = _read_files(find_files(source), request)
        else:
            table = RawTable(normalise_columns(to_frame(source, request), request.options))
        if not table.cells.width or not (table.cells.height or (request.schema and not is_file)):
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


def _read_files(files: TableFiles, request: ReadRequest) -> RawTable:
    """One file, or those of a folder or glob, concatenated."""
    paths = files.paths
    if files.root is None:
        return read_file(paths[0], request)
    check_bytes(sum(path.stat().st_size for path in paths))
    tables: dict[Path, RawTable] = {}
    for path in paths:
        try:
            table = tables[path] = read_file(path, request)
        except SteepestError as error:
            raise SteepestError(f"{path}: {error}") from error.__cause__
        # A later file may be too short to detect its header, so look for the first file's names.
        request = replace(request, schema=request.schema or Schema((), tuple(table.cells.columns)))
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
        if delimiter and not request.keep_text:
            return _read_files(files, replace(request, keep_text=True))
        frames = [frame.with_columns(Cells(frame[name]).text for name in mixed) for frame in frames]
    notes = dict.fromkeys(note for table in tables.values() for note in table.notes)
    return RawTable(pl.concat(frames, rechunk=True), [*files.notes, *notes], delimiter)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_file(path: Path, request: ReadRequest) -> RawTable:
    """One file, in the format that its content shows."""
    data, options = read_bytes(path), request.options
    kind = file_format(data, path)
    if kind in ("Parquet", "Feather"):
        with scan_columnar(data, kind) as rows:
            check_cells(rows.select(pl.len()).collect().item(), rows.collect_schema().len())
            return RawTable(normalise_columns(rows.collect(), options))
    if kind in ARRAY_READERS:
        return read_arrays(data, kind, request)
    if kind == "workbook":
        table = extract_table(*read_workbook(data, request), request)
    else:
        table = _read_text(data, path, request)
    return table if request.to_predict or options.keep_rows else TotalFinder().drop(table)[0]


def _read_text(data: bytes, path: Path, request: ReadRequest) -> RawTable:
    beginning = data[:100].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, beginning):
            raise SteepestError(f"it is {description}. Export the table as CSV, xlsx or Parquet.")
    data, encoding = to_utf8(data, request.options.encoding)
    if not re.search(rb"[!-\xff]", data):
        raise SteepestError("it is empty. Save the table again, with a header and some rows.")
    if file_format(data, path) != "JSON":
        table = extract_table(*read_delimited(data, request), request)
    elif isinstance(rows := read_json(data, request.schema), list):
        table = extract_table(*split_grid(rows, request), request)
    else:
        table = RawTable(normalise_columns(rows, request.options))
    return replace(table, notes=encoding_notes(encoding) + table.notes)


@contextlib.contextmanager
def scan_columnar(source: bytes | Path, kind: str = "Parquet") -> Iterator[pl.LazyFrame]:
    # Without this, Polars panics at a time zone such as +05:30.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    scan = pl.scan_parquet if kind == "Parquet" else pl.scan_ipc
    try:
        yield scan(source, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise SteepestError(
            f"it is a damaged {kind} file ({error}). Copy or export it again."
        ) from error
