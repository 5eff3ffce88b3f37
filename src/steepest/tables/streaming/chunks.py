"""Split large files into chunks that can be read independently, on any machine."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from steepest.tables.formats.compression import COMPRESSED
from steepest.tables.formats.decoding import encoding_notes, to_utf8
from steepest.tables.formats.delimited import read_delimited
from steepest.tables.formats.dialect import normalise_dialect
from steepest.tables.formats.frames import normalise_columns
from steepest.tables.formats.sources import file_format, is_parquet, read_file, scan_columnar
from steepest.tables.layout.extraction import RawTable, extract_table
from steepest.tables.layout.request import ReadRequest

_HEAD_BYTES = 2**20
_COMPRESSION_RATIO = 10  # Assumed for compressed files and workbooks.


@dataclass(frozen=True)
class FileChunk:
    """A whole file, as one chunk."""

    path: Path

    def read(self, request: ReadRequest) -> RawTable:
        return read_file(self.path, request)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class ParquetChunk(FileChunk):
    """A range of rows of a Parquet file."""

    first_row: int
    n_rows: int

    def read(self, request: ReadRequest) -> RawTable:
        options, schema = request.options, request.schema
        with scan_columnar(self.path) as rows:
            may_select = not (request.keep_text or options.names)
            if schema and may_select and {*schema.names} <= {*rows.collect_schema()}:
                rows = rows.select(pl.selectors.by_name(schema.names))
            cells = rows.slice(self.first_row, self.n_rows).collect()
            return RawTable(normalise_columns(cells, options))

    def __str__(self) -> str:
        return f"{self.path}, counting from row {self.first_row + 1:,}"


@dataclass(frozen=True)
class CsvChunk(FileChunk):
    """A byte range of whole CSV rows. All but the first chunk are read below ``header``."""

    start: int
    stop: int
    first_line: int
    header: bytes
    delimiter: str
    encoding: str | None

    def read(self, request: ReadRequest) -> RawTable:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data, encoding = to_utf8(file.read(self.stop - self.start), self.encoding)
            is_file_end = not file.read(1)
        options = replace(request.options, delimiter=self.delimiter)
        if self.start:
            options = replace(options, header=1)
            data = self.header + normalise_dialect(data, options)[0]
        request = replace(request, options=options)
        table = extract_table(*read_delimited(data, request), request, is_file_end)
        notes = encoding_notes(encoding)
        for note in table.notes:
            is_relative = self.start and note.code == "short-lines"
            notes.append(replace(note, message=f"{self}: {note.message}") if is_relative else note)
        return replace(table, notes=notes)

    def __str__(self) -> str:
        return f"{self.path}, counting from line {max(self.first_line, 1):,}"


def _count_parquet_rows(path: Path) -> int:
    with scan_columnar(path) as rows:
        return rows.select(pl.len()).collect().item()


def _text_head(path: Path) -> bytes | None:
    """The first lines, or None unless this is plain text that can be split at line feeds."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    is_plain = not (COMPRESSED.match(head) or file_format(head, path) or b"\0" in head[:4])
    return (is_plain and head[: head.rfind(b"\n") + 1]) or None


def estimate_bytes(path: Path) -> float:
    """About how many bytes the file's cells take in memory."""
    size = path.stat().st_size
    if is_parquet(path):
        with scan_columnar(path) as rows:
            first = rows.head(1000).collect()
        n_text_columns = sum(dtype == pl.String for dtype in first.dtypes)
        row_bytes = max(
            8 * first.width, first.estimated_size() / max(first.height, 1) + 16 * n_text_columns
        )
        return max(size, row_bytes * _count_parquet_rows(path))
    if (head := _text_head(path)) is None:
        return _COMPRESSION_RATIO * size
    n_delimiters = max(head.count(mark.encode()) for mark in (*",;\t|，", "::"))
    n_cells = head.count(b"\n") + n_delimiters if n_delimiters else len(head.split())
    return size * (1 + 8 * n_cells / len(head))


def split_file(path: Path, n_chunks: int, request: ReadRequest) -> list[FileChunk]:
    """About ``n_chunks`` chunks; or one, if the format cannot be split."""
    if is_parquet(path):
        n_rows = _count_parquet_rows(path)
        size = math.ceil(n_rows / n_chunks) or 1
        starts = range(0, n_rows or 1, size)
        return [ParquetChunk(path, first_row=start, n_rows=size) for start in starts]
    if n_chunks == 1 or (head := _text_head(path)) is None:
        return [FileChunk(path)]
    head, encoding = to_utf8(head, request.options.encoding)
    first = extract_table(*read_delimited(head, request), request)
    delimiter = first.delimiter or ","
    names = ('"' + name.replace('"', '""') + '"' for name in first.header or first.cells.columns)
    header = (delimiter * (1 + (delimiter == " "))).join(names) + "\n"
    size = math.ceil(1.01 * path.stat().st_size / n_chunks)
    boundaries = _chunk_boundaries(path, size, delimiter)
    return [
        CsvChunk(
            path=path,
            start=start,
            stop=stop,
            first_line=line,
            header=header.encode(),
            delimiter=delimiter,
            encoding=encoding,
        )
        for (start, line), (stop, _) in itertools.pairwise(boundaries)
    ]


def _chunk_boundaries(path: Path, size: int, delimiter: str) -> Iterator[tuple[int, int]]:
    """The byte offset and line count of each boundary, which never falls within a quoted cell."""
    # A quote opens a cell only at its start; elsewhere, as in 5" pipe, it is text.
    mid_cell = b"[^\n" + re.escape(delimiter.encode()) + b"]"
    balanced = re.compile(rb'(?:[^"]++|(?<!%b)"(?:[^"]++|"")*+"|(?<=%b)")*+' % (mid_cell, mid_cell))
    offset = n_lines = 0
    yield offset, n_lines
    with path.open("rb") as file:
        while text := file.read(size) + file.readline():
            end, is_last = len(text), not file.read(1)
            while not is_last and (open_quote := balanced.match(text, 0, end).end()) < end:  # type: ignore[union-attr]
                end = text.rfind(b"\n", 0, open_quote) + 1
            end = end or len(text)  # A quote that never closes is text too.
            offset, n_lines = file.seek(offset + end), n_lines + text.count(b"\n", 0, end)
            yield offset, n_lines
