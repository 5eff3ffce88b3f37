"""Any source as a frame of its own cells, before they are typed."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.threads import map_threads
from steepest.tables.formats.delimited import read_delimited, to_utf8
from steepest.tables.formats.dialect import in_standard_marks
from steepest.tables.formats.excel import read_workbook
from steepest.tables.formats.folders import TABLE_NAME, Files, check_names, common_types, find_files
from steepest.tables.formats.records import from_pandas, from_records, from_values, read_json
from steepest.tables.layout.header import Layout, name_columns, split_sheet
from steepest.tables.layout.non_data_rows import trim
from steepest.tables.layout.short_lines import check_short_lines
from steepest.tables.memory import check_bytes, check_cells
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.words import column_names, quoted

_PIECE = 2**22
_PACKED = {b"\x1f\x8b": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ": lzma.open}
_JSON = re.compile(rb'\s*+(?:(?://|```).*+\s*+)*+(?:\[\s*+)?\{\s*+"(?:[^"\\\n]|\\.)*+"\s*:')
_OTHER_FORMATS = {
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


@dataclass
class RawTable:
    cells: pl.DataFrame
    notes: list[Note] = field(default_factory=list)
    delimiter: str | None = None
    header: list[str] | None = None  # As a text file spells it, margins included.


def read_source(
    source: Any, options: ReadOptions, schema: Schema | None, optional: Collection[str], echo: bool
) -> RawTable:
    if isinstance(source, RawTable):
        return source
    is_file = isinstance(source, str | os.PathLike)
    try:
        if is_file:
            table = _read_files(find_files(source), options, schema, optional, echo)
        else:
            table = RawTable(renamed(_frame_of(source, options, schema, optional), options))
        if not table.cells.width or not (table.cells.height or (schema and not is_file)):
            raise SteepestError(
                "it has no rows of data. Give a table with at least one row below its header."
            )
    except SteepestError as error:
        raise SteepestError(
            f"Cannot read {source if is_file else 'the table'}: {error}"
        ) from error.__cause__
    except UnicodeError as error:
        raise SteepestError(f"The table holds broken text ({error}). Export it again.") from error
    except MemoryError:
        raise SteepestError(
            "The table does not fit in memory. Give fewer rows or columns."
        ) from None
    return table


def _frame_of(
    source: Any, options: ReadOptions, schema: Schema | None, optional: Collection[str]
) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        if schema and isinstance(source.columns, pandas.RangeIndex) and "0" not in schema.order:
            return from_pandas(
                source, name_columns(None, source.shape[1], options, schema, optional)
            )
        return from_pandas(source, column_names(map(str, source.columns)))
    if pandas and isinstance(source, pandas.Series):
        source = source.astype(object).where(source.notna(), None).to_dict()
    if isinstance(source, Mapping):
        if not all(np.ndim(values) == 1 for values in source.values()):
            return from_records([source])
        if len({len(values) for values in source.values()}) > 1:
            raise SteepestError("its columns differ in length. Give each the same number of rows.")
        return pl.DataFrame([from_values(str(name), values) for name, values in source.items()])
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return from_records(source)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    matrix = source if isinstance(source, np.ndarray) else np.array(source, dtype=object)
    if matrix.ndim != 2:
        raise SteepestError(
            f"a {type(source).__name__} of this shape is no table. Give a path, a pandas or Polars "
            "frame, a dict of columns, a list of dicts or a matrix."
        )
    names = name_columns(None, matrix.shape[1], options, schema, optional)
    return pl.DataFrame(list(map(from_values, names, matrix.T)))


def renamed(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    while nested := [
        name
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if isinstance(dtype, pl.Struct)
    ]:
        frame = frame.unnest(nested, separator=".")
    names = name_columns(frame.columns, frame.width, options, None, ())
    return (
        frame if names == frame.columns else pl.DataFrame(list(map(pl.Series.alias, frame, names)))
    )


def _read_files(
    files: Files,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    echo: bool,
) -> RawTable:
    """One file, or those of a folder or glob, one under another."""
    paths = files.paths
    if files.root is None:
        return read_file(paths[0], options, schema, optional, echo)
    check_bytes(sum(path.stat().st_size for path in paths))
    tables: dict[Path, RawTable] = {}
    for path in paths:
        try:
            table = tables[path] = read_file(path, options, schema, optional, echo)
        except SteepestError as error:
            raise SteepestError(f"{path}: {error}") from error.__cause__
        # The first file's names tell a header from data in a later file that is too short to.
        schema = schema or Schema((), tuple(table.cells.columns))
        table.cells = files.with_folder_columns(table.cells, path)
        check_names(table.cells.columns, path, tables[paths[0]].cells.columns, paths[0])
    frames = [table.cells.select(tables[paths[0]].cells.columns) for table in tables.values()]
    delimiter = next((table.delimiter for table in tables.values() if table.delimiter), None)
    if all(map(is_parquet, paths)):
        types = common_types({path: table.cells.schema for path, table in tables.items()})
        frames = [frame.cast(pl.Schema(types)) for frame in frames]
    elif mixed := [n for n in frames[0].columns if len({f[n].dtype for f in frames}) > 1]:
        if delimiter and not echo:
            return _read_files(files, options, schema, optional, True)
        frames = [frame.with_columns(Cells(frame[n]).text for n in mixed) for frame in frames]
    notes = [
        *files.notes,
        *dict.fromkeys(note for table in tables.values() for note in table.notes),
    ]
    return RawTable(pl.concat(frames, rechunk=True), notes, delimiter)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_file(
    path: Path, options: ReadOptions, schema: Schema | None, optional: Collection[str], echo: bool
) -> RawTable:
    data, is_workbook = _bytes_of(path)
    if data.startswith(b"PAR1") and (path.suffix.lower() == ".parquet" or data.endswith(b"PAR1")):
        return RawTable(renamed(_read_columns(pl.scan_parquet, data, "Parquet"), options))
    if data.startswith(b"ARROW1\0"):
        return RawTable(renamed(_read_columns(pl.scan_ipc, data, "Feather"), options))
    if is_workbook:
        return tabled(*read_workbook(data, options, schema), None, options, schema, optional)
    beginning = data[:100].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for start, what in _OTHER_FORMATS.items():
        if beginning.startswith(start):
            raise SteepestError(f"it is {what}. Export the table as CSV, xlsx or Parquet.")
    data, notes = to_utf8(data, options.encoding)
    if not re.search(rb"[!-\xff]", data):
        raise SteepestError("it is empty. Save the table again, with a header and some rows.")
    if _JSON.match(data[:65536]) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        cells, has_names = read_json(data, schema)
        if has_names:
            return RawTable(renamed(cells, options), notes)
        return tabled(*split_sheet(cells, options, schema), None, options, schema, optional)
    if b"@" in data[:20_000] and re.search(rb"(?im)^@relation\s", data[:20_000]):
        raise SteepestError("it is an ARFF file. Export the table as CSV, xlsx or Parquet.")
    data = in_standard_marks(data, options.delimiter)
    table = tabled(*read_delimited(data, options, schema, echo), options, schema, optional)
    if lines := _lines_in_cells(table, options):
        table = tabled(*read_delimited(lines, options, schema, echo), options, schema, optional)
    table.notes[:0] = notes
    return table


def _lines_in_cells(table: RawTable, options: ReadOptions) -> bytes | None:
    """A spreadsheet that expected another delimiter has saved each line as one cell."""
    if table.cells.dtypes != [pl.String] or not table.header or options.delimiter:
        return None
    name, column = table.header[0], table.cells.to_series().drop_nulls()
    for mark in ",;\t":
        marks = name.count(mark)
        if marks and len(column) and all(cell.count(mark) >= marks for cell in column.head(100)):
            return "\n".join([name, *column]).encode()
    return None


def _read_columns(scan: Callable[[bytes], pl.LazyFrame], data: bytes, what: str) -> pl.DataFrame:
    try:
        rows = scan(data)
        check_cells(rows.select(pl.len()).collect().item(), rows.collect_schema().len())
        return rows.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise SteepestError(
            f"it is a damaged {what} file ({error}). Copy or export it again."
        ) from error


def tabled(
    cells: pl.DataFrame,
    layout: Layout,
    delimiter: str | None,
    options: ReadOptions,
    schema: Schema | None,
    optional: Collection[str],
    ends: bool = True,
) -> RawTable:
    header = layout.header and layout.header + [""] * (cells.width - len(layout.header))
    dropped, notes = trim(cells, layout, options.keep_rows, ends)
    if not options.keep_rows:
        notes += check_short_lines(cells, layout, dropped)
    if dropped.any():
        cells = cells.filter(~dropped)
    columns = cells.get_columns()
    # An empty column without a name is a margin, or a delimiter at the end of each line.
    kept = [
        at for at, column in enumerate(columns) if (header and header[at].strip()) or column.count()
    ]
    if header is None and kept:
        expected = len(options.names or (schema.order if schema else ()))
        kept = list(range(expected if kept[-1] < expected <= len(columns) else kept[-1] + 1))
    names = (
        name_columns(header and [header[at] for at in kept], len(kept), options, schema, optional)
        if kept
        else []
    )
    if len(kept) < len(columns):
        cells = pl.DataFrame([columns[at] for at in kept])
    cells.columns = names
    return RawTable(cells, layout.notes + notes, delimiter, header)


def _bytes_of(path: Path) -> tuple[bytes, bool]:
    """The file's content, unpacked, and whether it is a workbook."""
    try:
        data = _content(path)
        for start, opener in _PACKED.items():
            if data.startswith(start):
                data = _unpacked(opener(io.BytesIO(data)))  # type: ignore[operator]
        if data.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            check_bytes(sum(member.file_size for member in archive.infolist()))
            members = [
                name
                for name in archive.namelist()
                if not name.endswith("/") and not name.startswith("__MACOSX")
            ]
            if {"[Content_Types].xml", "mimetype"} & {*members}:
                return data, True
            tables = [name for name in members if TABLE_NAME.fullmatch(name)]
            members = tables or members
            if len(members) > 1:
                raise SteepestError(
                    f"it holds several files ({quoted(members)}). Unpack it, and give one of them "
                    "or their folder."
                )
            data = archive.read(members[0]) if members else b""
    except FileNotFoundError:
        near = [other.name for other in path.parent.glob("*.*")] if path.parent.is_dir() else []
        hint = did_you_mean(path.name, near) if near else ""
        raise SteepestError(
            f"there is no such file. {hint if hint.startswith('Did') else 'Check the path.'}"
        ) from None
    except SteepestError:
        raise
    except (
        EOFError,
        zlib.error,
        lzma.LZMAError,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        RuntimeError,
        struct.error,
        ValueError,
    ) as error:
        raise SteepestError(
            f"it is cut short or damaged ({error}). Copy or export it again."
        ) from error
    except OSError as error:
        raise SteepestError(
            f"{(error.strerror or str(error)).lower()}. Give a file that you can open."
        ) from error
    return data, data.startswith((b"\xd0\xcf\x11\xe0", b"PK\x03\x04"))


def _content(path: Path) -> bytes:
    """A large file is read in pieces on all cores, since touching new memory is the slow part."""
    size = path.stat().st_size
    check_bytes(size)
    if size <= 2 * _PIECE:
        return path.read_bytes()
    buffer = io.BytesIO(bytes(size))

    def fill(start: int) -> int:
        with path.open("rb") as file:
            file.seek(start)
            return file.readinto(view[start : start + _PIECE])

    with buffer.getbuffer() as view:
        filled = sum(map_threads(fill, range(0, size, _PIECE)))
    if filled < size:
        raise EOFError("it shrank while it was read")
    return buffer.getvalue()


def _unpacked(stream: IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while piece := stream.read(_PIECE):
        buffer.write(piece)
        check_bytes(buffer.tell())
    return buffer.getvalue()
