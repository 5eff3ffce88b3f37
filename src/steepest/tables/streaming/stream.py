"""A table too large for memory: a sample for typing and model selection, then blocks of rows."""

import contextlib
import functools
import math
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.forks import polars_engine_works
from steepest.core.memory import TABLE_COPIES, MemoryBudget, format_bytes, max_file_bytes
from steepest.tables.formats.folders import (
    TableFiles,
    check_same_columns,
    common_dtypes,
    find_files,
)
from steepest.tables.formats.sources import TableLike
from steepest.tables.layout.extraction import RawTable
from steepest.tables.layout.request import ReadRequest
from steepest.tables.layout.totals import TotalFinder, without_rows
from steepest.tables.loading import Table, load_table
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema
from steepest.tables.streaming.chunks import (
    CsvChunk,
    FileChunk,
    ParquetChunk,
    estimate_bytes,
    split_file,
)
from steepest.tables.streaming.sampling import ReservoirSampler
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import Votes, count_votes
from steepest.tables.typing.matching import match_columns

_MAX_EXPANSION = 200  # From disk to memory. Files that fit even so need no size estimate.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2000, 500_000
_CHUNK_CACHE_LOCK = threading.Lock()
_FEATURES_PER_KIND = {"text": 256, "date": 16, "time": 4, "id": 0, "constant": 0}


def open_stream(
    source: TableLike,
    options: ReadOptions | None = None,
    memory: str | float | None = None,
    schema: Schema | None = None,
) -> "TableStream | None":
    """A ``TableStream`` of a file, folder or glob; ``None`` if ``load_table`` can take it whole."""
    budget = MemoryBudget.of(memory)
    request = ReadRequest(options or ReadOptions(), schema, to_predict=schema is not None)
    if not isinstance(source, str | os.PathLike):
        return None
    with _errors_naming(source):
        files = find_files(source)
    size = sum(os.path.getsize(path) for path in files.paths if os.path.isfile(path))
    if size * _MAX_EXPANSION * TABLE_COPIES <= budget.room:
        return None
    if not polars_engine_works():  # A forked process; its jobs go to a helper before this.
        return None
    file_bytes = {}
    for path in files.paths:
        with _errors_naming(path):
            file_bytes[path] = estimate_bytes(path)
    if TABLE_COPIES * sum(file_bytes.values()) <= budget.room and size <= max_file_bytes():
        return None
    chunk_bytes: dict[FileChunk, float] = {}
    for path, n_bytes in file_bytes.items():
        with _errors_naming(path):
            chunks = split_file(path, math.ceil(n_bytes / budget.block), request)
            if type(chunks[0]) is FileChunk and n_bytes > max(budget.room / 2, budget.block):
                raise SteepestError(
                    f'it is too large for `memory="{budget}"`, and only Parquet and plain CSV '
                    "files can be read in parts. Unpack, convert or split it, or give more "
                    "`memory`."
                )
        chunk_bytes |= dict.fromkeys(chunks, n_bytes / len(chunks))
    with _errors_naming(source):
        return TableStream(files, chunk_bytes, request, budget)


@contextlib.contextmanager
def _errors_naming(source: object) -> Iterator[None]:
    """Turn errors from reading ``source`` into ones that name it."""
    try:
        yield
    except SteepestError as error:
        message = str(error) if str(error).startswith("Cannot read") else None
        raise SteepestError(message or f"Cannot read {source}: {error}") from error.__cause__
    except OSError as error:
        raise SteepestError(
            f"Cannot read {source}: {(error.strerror or str(error)).lower()}. The files must stay "
            "in place, and each worker of a cluster must see them under the same path."
        ) from error


@dataclass(frozen=True)
class _ChunkReader:
    """Reads every chunk with the first file's columns, in dtypes that suit all the files."""

    files: TableFiles
    first_path: Path
    dtypes: Mapping[str, pl.DataType]

    def read(self, chunk: FileChunk, request: ReadRequest) -> RawTable:
        table = chunk.read(request)
        cells = self.files.add_partition_columns(table.cells, chunk.path)
        if request.keep_text:
            check_same_columns(cells.columns, chunk.path, list(self.dtypes), self.first_path)
            cells = pl.DataFrame([_cast(cells[name], dtype) for name, dtype in self.dtypes.items()])
        return replace(table, cells=cells)


def _cast(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    return Cells(cells).text if dtype == pl.String else cells.cast(dtype)


@dataclass(frozen=True, eq=False)
class TableBlock:
    """One of the ``parts`` of a chunk: few enough rows that their features fit in memory."""

    chunk: FileChunk
    part: int
    parts: int
    reader: _ChunkReader
    request: ReadRequest
    totals: np.ndarray  # The indices of the chunk's rows of totals.
    votes: Mapping[str, Votes]
    latest: dict[FileChunk, RawTable]  # Shared, so that consecutive parts parse a chunk once.

    def read(self) -> Table:
        with _errors_naming(self.chunk):
            raw = self._read_chunk() if self.parts == 1 else self._read_chunk_cached()
            start, stop = (raw.cells.height * (self.part + end) // self.parts for end in (0, 1))
            part = replace(raw, cells=raw.cells[start:stop], votes=self.votes)
            return load_table(part, self.request.schema, self.request.options)

    def _read_chunk(self) -> RawTable:
        raw = self.reader.read(self.chunk, self.request)
        return replace(raw, cells=without_rows(raw.cells, self.totals))

    def _read_chunk_cached(self) -> RawTable:
        with _CHUNK_CACHE_LOCK:
            raw = self.latest.get(self.chunk)
            self.latest.clear()
            raw = raw or self._read_chunk()
            if self.part + 1 < self.parts:
                self.latest[self.chunk] = raw
            return raw


class TableStream:
    """A table that is read in blocks. ``open_stream`` makes one.

    Attributes
    ----------
    memory : MemoryBudget
        The budget that sizes the sample and the blocks.
    notes : list of Note
        Which files were read.
    rows : int
        The number of rows, known once ``sample`` has been called.
    sampled : ndarray of int
        The indices of the sampled rows.
    """

    def __init__(
        self,
        files: TableFiles,
        chunk_bytes: dict[FileChunk, float],  # Estimated, in memory.
        request: ReadRequest,
        memory: MemoryBudget,
    ) -> None:
        self.memory, self.notes = memory, list(files.notes)
        self.rows, self.sampled = 0, np.empty(0, np.int64)
        self._chunk_bytes, self._request = chunk_bytes, request
        self._totals: dict[FileChunk, np.ndarray] = {}
        self._votes: dict[Column, Votes] = {}
        first_chunk = next(iter(chunk_bytes))

        def read_cells(chunk: FileChunk) -> pl.DataFrame:
            with _errors_naming(chunk):
                cells = chunk.read(request).cells
            return files.add_partition_columns(cells, chunk.path)

        if all(isinstance(chunk, ParquetChunk) for chunk in chunk_bytes):
            schemas = {
                path: read_cells(ParquetChunk(path, first_row=0, n_rows=0)).schema
                for path in files.paths
            }
            dtypes = common_dtypes(schemas)
        else:
            dtypes = dict.fromkeys(read_cells(first_chunk).columns, pl.String())
        self._reader = _ChunkReader(files=files, first_path=first_chunk.path, dtypes=dtypes)

    @functools.cached_property
    def decimal(self) -> str:
        """The table's decimal mark: that of the sample, or else of the first chunk."""
        chunk = next(iter(self._chunk_bytes))
        with _errors_naming(chunk):
            raw, schema = self._reader.read(chunk, self._request), self._request.schema
            raw.votes = self._count_votes(schema) if schema else None
            return load_table(raw, schema, self._request.options, use=()).decimal

    def sample(self, seed: int, extra_features: int = 0, **load_arguments: Any) -> Table:
        """As many random rows as a job can hold, typed by ``load_table(**load_arguments)``."""
        names = Schema((), tuple(self._reader.dtypes))
        reservoir = ReservoirSampler(self._sample_size(8 * TABLE_COPIES * len(names.order)), seed)
        notes, delimiter, bytes_read = {note.code: note for note in self.notes}, None, 0.0
        options, finders = self._request.options, defaultdict[Path, TotalFinder](TotalFinder)
        for chunk, n_bytes in self._chunk_bytes.items():
            with _errors_naming(chunk):
                raw = self._reader.read(chunk, replace(self._request, schema=names))
            if isinstance(chunk, CsvChunk) and not options.keep_rows:
                is_file_end = chunk.stop >= chunk.path.stat().st_size
                raw, self._totals[chunk] = finders[chunk.path].drop(raw, is_file_end)
            reservoir.add(raw.cells)
            for note in raw.notes:  # Those of later chunks would count lines from their own start.
                notes.setdefault(note.code, note)
            delimiter = delimiter or raw.delimiter
            bytes_read += n_bytes
            if reservoir.rows > _MIN_SAMPLE_ROWS:  # Long text makes rows heavier than was assumed.
                size = self._sample_size(TABLE_COPIES * bytes_read / reservoir.rows)
                reservoir.size = min(reservoir.size, size)
        self.rows = reservoir.rows

        def load_sample(size: int) -> Table:
            cells, self.sampled = reservoir.sample(size)
            raw = RawTable(cells, list(notes.values()), delimiter)
            return load_table(raw, None, options, **load_arguments)

        table = load_sample(reservoir.size)
        size = self._sample_size(48 * (feature_count(table.schema) + extra_features))
        table = load_sample(size) if size < reservoir.size else table
        # The schema has absorbed these options, and a block may lack the columns that they name.
        self._request = ReadRequest(replace(options, types={}, missing=(), keep=()))
        self.decimal = table.decimal
        return table

    def _sample_size(self, row_bytes: float) -> int:
        return int(np.clip(self.memory.room / row_bytes, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))

    def blocks(
        self, schema: Schema, extra_features: int = 0, echo: bool = False
    ) -> list[TableBlock]:
        """All rows in order, typed by ``schema``. Some blocks may be empty."""
        growth = (feature_count(schema) + extra_features) / len(self._reader.dtypes)
        blocks, latest, votes = [], dict[FileChunk, RawTable](), self._count_votes(schema)
        for chunk, n_bytes in self._chunk_bytes.items():
            parts = max(1, round(max(growth, 1) * n_bytes / max(self.memory.block, 2**20)))
            blocks += [
                TableBlock(
                    chunk=chunk,
                    part=part,
                    parts=parts,
                    reader=self._reader,
                    request=replace(self._request, schema=schema, keep_text=echo),
                    totals=self._totals.get(chunk, np.empty(0, int)),
                    votes=votes,
                    latest=latest,
                )
                for part in range(parts)
            ]
        return blocks

    def _count_votes(self, schema: Schema) -> dict[str, Votes]:
        """One pass over the table, so that every block is read in the convention of the whole."""
        columns = [column for column in schema if column.has_convention]
        uncounted = tuple(
            column
            for column in columns
            if column not in self._votes
            and (column.unit == "%" or self._reader.dtypes.get(column.name, pl.String) == pl.String)
        )
        self._votes |= {column: Votes() for column in uncounted}
        request, counted = replace(self._request, schema=schema, keep_text=False), Schema(uncounted)
        for chunk in self._chunk_bytes if uncounted else ():
            with _errors_naming(chunk):
                raw = self._reader.read(chunk, request)
                matched = match_columns(raw, counted, request.options, counted.names)
            for column, cells in matched:
                self._votes[schema[column.name]].add(count_votes(cells, column))
        return {column.name: self._votes[column] for column in columns if column in self._votes}

    def sample_note(self, sampled_work: str, whole_work: str, rows: int) -> Note:
        """The note that says which work used the sample, and which used all ``rows``."""
        used = f"all {rows:,} rows" if rows == self.rows else f"{rows:,} of the {self.rows:,} rows"
        size = format_bytes(sum(self._chunk_bytes.values()))
        message = (
            f"The table (about {size}) is too large to work on within --memory {self.memory}, so "
            f"it was read in blocks. {sampled_work} a random sample of {len(self.sampled):,} rows. "
            f"{whole_work} {used}."
        )
        return Note("sample", (), message)


def feature_count(schema: Schema, one_hot: bool = True) -> int:
    """About how many features the columns become, at most."""
    return sum(
        min(len(column.levels) or 64, 64) + 1
        if column.kind == "category" and one_hot
        else _FEATURES_PER_KIND.get(column.kind, 1)
        for column in schema
    )


@dataclass
class ReadCounts:
    """The reader's counts and notes, added up over blocks."""

    rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    marked: Counter[str] = field(default_factory=Counter)
    others: dict[tuple[str, tuple[str, ...]], Note] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "ReadCounts":
        counted = ("unseen-category", "unreadable-cells", "missing-marker")
        others = {
            (note.code, note.columns): note for note in table.notes if note.code not in counted
        }
        return cls(
            rows=table.frame.height,
            unseen=Counter(table.unseen),
            unreadable=Counter(table.unreadable),
            marked=Counter(table.marked),
            others=others,
        )

    def add(self, other: "ReadCounts") -> None:
        self.rows += other.rows
        self.unseen += other.unseen
        self.unreadable += other.unreadable
        self.marked += other.marked
        self.others |= other.others

    def counted_notes(self) -> list[Note]:
        kinds = (
            ("unseen-category", self.unseen, "hold a category that the model does not know"),
            ("unreadable-cells", self.unreadable, "do not suit its type, and count as missing"),
            ("missing-marker", self.marked, "hold a number that stands for missing"),
        )
        return [
            Note(code, (name,), f"{name!r}: {rows:,} of all {self.rows:,} rows {description}.")
            for code, counts, description in kinds
            for name, rows in counts.items()
        ]
