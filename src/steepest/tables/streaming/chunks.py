"""Cut large files into pieces that can each be read alone, in any order and on any machine."""

import contextlib
import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.formats.delimited import decoded, read_delimited, to_utf8
from steepest.tables.formats.dialect import in_standard_marks
from steepest.tables.formats.sources import RawTable, is_parquet, read_file, renamed, tabled
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Schema

_HEAD_BYTES = 2**20
_PACKING = 10  # About how much a packed file or a workbook grows when it is read.
_NOT_PLAIN = re.compile(
    rb"\x1f\x8b|BZh9|\xfd7zXZ|PK\x03\x04|\xd0\xcf|ARROW1|\s*+(\[\s*+)?\{\s*\"|\s*+\[\s*\[|.?.?.?\0"
)


@dataclass(frozen=True)
class Piece:
    """A whole file."""

    path: Path

    def read(
        self, options: ReadOptions, schema: Schema | None, optional: Collection[str], echo: bool
    ) -> RawTable:
        return read_file(self.path, options, schema, optional, echo)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class ParquetPiece(Piece):
    first_row: int
    rows: int

    def read(
        self, options: ReadOptions, schema: Schema | None, optional: Collection[str], echo: bool
    ) -> RawTable:
        with _parquet(self.path) as rows:
            if (
                schema
                and not (echo or options.names)
                and {*schema.names} <= {*rows.collect_schema()}
            ):
                rows = rows.select(pl.selectors.by_name(schema.names))
            return RawTable(renamed(rows.slice(self.first_row, self.rows).collect(), options))

    def __str__(self) -> str:
        return f"{self.path}, counting from row {self.first_row + 1:,}"


@dataclass(frozen=True)
class TextPiece(Piece):
    """Whole rows of a CSV file. All but the first piece are read below a copy of the header."""

    start: int
    stop: int
    first_line: int
    header: bytes
    delimiter: str
    encoding: str | None

    def read(
        self, options: ReadOptions, schema: Schema | None, optional: Collection[str], echo: bool
    ) -> RawTable:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data, notes = to_utf8(file.read(self.stop - self.start), self.encoding)
            ends = not file.read(1)
        data = in_standard_marks(data, options.delimiter)
        options = replace(options, delimiter=self.delimiter)
        if self.start:
            data, options = self.header + data, replace(options, header=1)
        cells = read_delimited(data, options, schema, echo)
        table = tabled(*cells, options, schema, optional, ends)
        for note in table.notes:
            is_relative = self.start and note.code == "short-lines"
            notes.append(replace(note, message=f"{self}: {note.message}") if is_relative else note)
        return replace(table, notes=notes)

    def __str__(self) -> str:
        return f"{self.path}, counting from line {max(self.first_line, 1):,}"


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[pl.LazyFrame]:
    try:
        yield pl.scan_parquet(path, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise SteepestError(
            f"it is a damaged Parquet file ({error}). Copy or export it again."
        ) from error


def _parquet_rows(path: Path) -> int:
    with _parquet(path) as rows:
        return rows.select(pl.len()).collect().item()


def _head(path: Path) -> bytes | None:
    """The first lines, if this is text that can be cut at line feeds."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return None if _NOT_PLAIN.match(head) else head[: head.rfind(b"\n") + 1] or None


def weight_of(path: Path) -> float:
    """About how many bytes the file's cells take in memory."""
    size = path.stat().st_size
    if is_parquet(path):
        with _parquet(path) as rows:
            first = rows.head(1000).collect()
        texts = sum(dtype == pl.String for dtype in first.dtypes)
        row = max(8 * first.width, first.estimated_size() / max(first.height, 1) + 16 * texts)
        return max(size, row * _parquet_rows(path))
    if (head := _head(path)) is None:
        return _PACKING * size
    marks = max(head.count(mark.encode()) for mark in (*",;\t|，", "::"))
    cells = head.count(b"\n") + marks if marks else len(head.split())
    return size * (1 + 8 * cells / len(head))


def cut(
    path: Path, count: int, options: ReadOptions, schema: Schema | None, optional: Collection[str]
) -> list[Piece]:
    """About ``count`` pieces; or one, if the file's format allows no more."""
    if is_parquet(path):
        rows = _parquet_rows(path)
        size = math.ceil(rows / count) or 1
        return [ParquetPiece(path, start, size) for start in range(0, rows or 1, size)]
    if count == 1 or (head := _head(path)) is None:
        return [Piece(path)]
    encoding = options.encoding if head.isascii() else decoded(head, options.encoding)[1]
    head = in_standard_marks(to_utf8(head, encoding)[0], options.delimiter)
    first = tabled(*read_delimited(head, options, schema, True), options, schema, optional)
    if first.cells.width == 1 and re.search("[,;\t]", first.cells.columns[0]):
        return [Piece(path)]  # Its cells may be whole lines, which only ``read_file`` parts.
    delimiter = first.delimiter or ","
    names = ('"' + name.replace('"', '""') + '"' for name in first.header or first.cells.columns)
    header = (delimiter * (1 + (delimiter == " "))).join(names) + "\n"
    ends = _row_ends(path, math.ceil(1.01 * path.stat().st_size / count), delimiter)
    return [
        TextPiece(path, start, stop, line, header.encode(), delimiter, encoding)
        for (start, line), (stop, _) in itertools.pairwise(ends)
    ]


def _row_ends(path: Path, size: int, delimiter: str) -> Iterator[tuple[int, int]]:
    """The bytes and the lines before each cut, which never falls within a quoted cell."""
    # A quote opens a cell only at its start; elsewhere, as in 5" pipe, it is text.
    other = b"[^\n" + re.escape(delimiter.encode()) + b"]"
    closed = re.compile(rb'(?:[^"]++|(?<!%b)"(?:[^"]++|"")*+"|(?<=%b)")*+' % (other, other))
    done = lines = 0
    yield done, lines
    with path.open("rb") as file:
        while text := file.read(size) + file.readline():
            end, is_last = len(text), not file.read(1)
            while not is_last and (opened := closed.match(text, 0, end).end()) < end:  # type: ignore[union-attr]
                end = text.rfind(b"\n", 0, opened) + 1
            end = end or len(text)  # A quote that never closes is text too.
            done, lines = file.seek(done + end), lines + text.count(b"\n", 0, end)
            yield done, lines
