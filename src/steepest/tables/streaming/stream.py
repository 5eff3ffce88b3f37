"""A table too large for memory: a sample to type it and to choose by, and blocks for the rest."""

import contextlib
import functools
import math
import os
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.forks import engine_works
from steepest.tables.formats.folders import Files, check_names, common_types, find_files
from steepest.tables.formats.sources import RawTable
from steepest.tables.loading import Table, load_table
from steepest.tables.memory import Memory, most_bytes, size_text
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.streaming.chunks import ParquetPiece, Piece, cut, weight_of
from steepest.tables.streaming.sampling import Reservoir
from steepest.tables.typing.cells import Cells

_COPIES = 10  # A job in memory holds its table about this often: as cells, folds and matrices.
_MOST_GROWTH = 200  # No likely file grows more than this when read, so small ones need no look.
_FEWEST_SAMPLED, _MOST_SAMPLED = 2000, 500_000
_ONE_READER = threading.Lock()
_FEATURES_OF_KIND = {"text": 256, "date": 16, "time": 4, "id": 0, "constant": 0}


def open_stream(
    source: Any,
    options: ReadOptions | None = None,
    memory: str | float | None = None,
    schema: Schema | None = None,
) -> "Stream | None":
    """A ``Stream`` of a file, folder or glob; ``None`` if ``load_table`` can take it whole."""
    cap, options = Memory.of(memory), options or ReadOptions()
    if not isinstance(source, str | os.PathLike):
        return None
    with _reading(source):
        files = find_files(source)
    size = sum(os.path.getsize(path) for path in files.paths if os.path.isfile(path))
    if size * _MOST_GROWTH * _COPIES <= cap.room:
        return None
    if not engine_works():  # A forked process; the jobs themselves go to a helper before this.
        return None
    weights = {}
    for path in files.paths:
        with _reading(path):
            weights[path] = weight_of(path)
    if _COPIES * sum(weights.values()) <= cap.room and size <= most_bytes():
        return None
    pieces: dict[Piece, float] = {}
    for path, weight in weights.items():
        with _reading(path):
            own = cut(path, math.ceil(weight / cap.block), options, schema, ())
            if type(own[0]) is Piece and weight > max(cap.room / 2, cap.block):
                raise SteepestError(
                    f"it is too large for --memory {cap}, and only Parquet and plain CSV files can "
                    "be read in parts. Unpack, convert or split it, or give more --memory."
                )
        pieces |= dict.fromkeys(own, weight / len(own))
    with _reading(source):
        return Stream(files, pieces, options, cap, schema)


@contextlib.contextmanager
def _reading(what: Any) -> Iterator[None]:
    try:
        yield
    except SteepestError as error:
        message = str(error) if str(error).startswith("Cannot read") else None
        raise SteepestError(message or f"Cannot read {what}: {error}") from error.__cause__
    except OSError as error:
        raise SteepestError(
            f"Cannot read {what}: {(error.strerror or str(error)).lower()}. The files must stay in "
            "place, and each worker of a cluster must see them under the same path."
        ) from error


@dataclass(frozen=True)
class _Reader:
    """What makes all pieces one table: the first file's columns, each in a type that suits all."""

    files: Files
    first: Path
    types: dict[str, Any]

    def cells(
        self, piece: Piece, options: ReadOptions, schema: Schema | None, echo: bool
    ) -> RawTable:
        table = piece.read(options, schema, (), echo)
        cells = self.files.with_folder_columns(table.cells, piece.path)
        if echo:
            check_names(cells.columns, piece.path, list(self.types), self.first)
            cells = pl.DataFrame([_as(cells[name], dtype) for name, dtype in self.types.items()])
        return replace(table, cells=cells)


def _as(cells: pl.Series, dtype: Any) -> pl.Series:
    return Cells(cells).text if dtype == pl.String else cells.cast(dtype)


@dataclass(frozen=True, eq=False)
class TableBlock:
    """One of the ``parts`` of a piece, so few rows that their features fit in memory."""

    piece: Piece
    part: int
    parts: int
    reader: _Reader
    options: ReadOptions
    schema: Schema
    echo: bool
    latest: dict[Piece, RawTable]  # Shared, so that parts read in turn read their piece once.

    def read(self) -> Table:
        with _reading(self.piece):
            raw = self._cells() if self.parts == 1 else self._shared_cells()
            start, stop = (raw.cells.height * (self.part + at) // self.parts for at in (0, 1))
            part = replace(raw, cells=raw.cells[start:stop])
            return load_table(part, self.schema, self.options)

    def _cells(self) -> RawTable:
        return self.reader.cells(self.piece, self.options, self.schema, self.echo)

    def _shared_cells(self) -> RawTable:
        with _ONE_READER:
            raw = self.latest.get(self.piece)
            self.latest.clear()
            raw = raw or self._cells()
            if self.part + 1 < self.parts:
                self.latest[self.piece] = raw
            return raw


class Stream:
    """``rows`` is known once ``sample`` has read the table, and ``sampled`` numbers its rows."""

    def __init__(
        self,
        files: Files,
        pieces: dict[Piece, float],  # With the weight of each.
        options: ReadOptions,
        memory: Memory,
        schema: Schema | None,
    ) -> None:
        self.memory, self.weight, self.notes = memory, sum(pieces.values()), list(files.notes)
        self.rows, self.sampled = 0, np.empty(0, np.int64)
        self._pieces, self._options = pieces, options
        first = next(iter(pieces))

        def first_cells(piece: Piece) -> pl.DataFrame:
            with _reading(piece):
                cells = piece.read(options, schema, (), True).cells
            return files.with_folder_columns(cells, piece.path)

        if all(isinstance(piece, ParquetPiece) for piece in pieces):
            heads = {path: first_cells(ParquetPiece(path, 0, 0)).schema for path in files.paths}
            types = common_types(heads)
        else:
            types = dict.fromkeys(first_cells(first).columns, pl.String)
        self._reader = _Reader(files, first.path, types)
        self._schema = schema

    @functools.cached_property
    def decimal(self) -> str:
        """The table's decimal mark: that of the sample, or else of the first piece."""
        piece = next(iter(self._pieces))
        with _reading(piece):
            raw = self._reader.cells(piece, self._options, self._schema, True)
            return load_table(raw, self._schema, self._options, use=()).decimal

    def sample(self, seed: int, extra_features: int = 0, **typing: Any) -> Table:
        """As many rows as a job can work on in memory, typed by ``load_table(**typing)``."""
        names = Schema((), tuple(self._reader.types))
        reservoir = Reservoir(self._sample_size(8 * _COPIES * len(names.order)), seed)
        notes, delimiter, done = {note.code: note for note in self.notes}, None, 0.0
        for piece, weight in self._pieces.items():
            with _reading(piece):
                raw = self._reader.cells(piece, self._options, names, True)
            reservoir.add(raw.cells)
            for note in raw.notes:  # Those of later pieces would count lines from their own start.
                notes.setdefault(note.code, note)
            delimiter = delimiter or raw.delimiter
            done += weight
            if reservoir.rows > _FEWEST_SAMPLED:  # Long text makes rows heavier than was assumed.
                size = self._sample_size(_COPIES * done / reservoir.rows)
                reservoir.size = min(reservoir.size, size)
        self.rows = reservoir.rows

        def typed(size: int) -> Table:
            cells, self.sampled = reservoir.sample(size)
            return load_table(
                RawTable(cells, list(notes.values()), delimiter), None, self._options, **typing
            )

        table = typed(reservoir.size)
        size = self._sample_size(48 * (feature_count(table.schema) + extra_features))
        table = typed(size) if size < reservoir.size else table
        # The schema now holds these, and a block may lack the columns that they name.
        self._options = replace(self._options, types={}, missing=(), keep=())
        self.decimal = table.decimal
        return table

    def _sample_size(self, row_bytes: float) -> int:
        return int(np.clip(self.memory.room / row_bytes, _FEWEST_SAMPLED, _MOST_SAMPLED))

    def blocks(
        self, schema: Schema, extra_features: int = 0, echo: bool = False
    ) -> list[TableBlock]:
        """All rows in order, typed by ``schema``. Some blocks may be empty."""
        growth = (feature_count(schema) + extra_features) / len(self._reader.types)
        blocks, latest = [], dict[Piece, RawTable]()
        for piece, weight in self._pieces.items():
            parts = max(1, round(max(growth, 1) * weight / max(self.memory.block, 2**20)))
            settings = self._reader, self._options, schema, echo, latest
            blocks += [TableBlock(piece, part, parts, *settings) for part in range(parts)]
        return blocks

    def sample_note(self, sampled_work: str, whole_work: str, rows: int) -> Note:
        used = f"all {rows:,} rows" if rows == self.rows else f"{rows:,} of the {self.rows:,} rows"
        message = (
            f"The table (about {size_text(self.weight)}) is too large to work on within --memory "
            f"{self.memory}, so it was read in blocks. {sampled_work} a random sample of "
            f"{len(self.sampled):,} rows. {whole_work} {used}."
        )
        return Note("sample", (), message)


def feature_count(schema: Schema, one_hot: bool = True) -> int:
    """About how many features the columns become, at most."""
    return sum(
        min(len(column.levels) or 64, 64) + 1
        if column.kind == "category" and one_hot
        else _FEATURES_OF_KIND.get(column.kind, 1)
        for column in schema
    )


@dataclass
class Tally:
    """What the reader met in all blocks together."""

    rows: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    marked: Counter[str] = field(default_factory=Counter)
    others: dict[Any, Note] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "Tally":
        counted = ("unseen-category", "unreadable-cells", "missing-marker")
        others = {(n.code, n.columns): n for n in table.notes if n.code not in counted}
        counts = Counter(table.unseen), Counter(table.unreadable), Counter(table.marked)
        return cls(table.frame.height, *counts, others)

    def add(self, other: "Tally") -> None:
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
            Note(code, (name,), f"{name!r}: {rows:,} of all {self.rows:,} rows {what}.")
            for code, counts, what in kinds
            for name, rows in counts.items()
        ]
