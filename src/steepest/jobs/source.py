"""A job's input table, whether it is held in memory, read in blocks, or read by Dask's workers.

A job makes its choices on ``source.table``, which is a sample if the whole does not fit. For work
on every row it goes through ``map_blocks``, or through ``scan`` for a final fit.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.memory import MemoryBudget
from steepest.core.partitions import Partitions, Rows
from steepest.core.workers import current_client, map_workers
from steepest.jobs.outputs import input_path
from steepest.models.digest import table_digest
from steepest.tables import Note, ReadOptions, Schema, Table, load_table
from steepest.tables.formats.sources import TableLike
from steepest.tables.streaming.stream import ReadCounts, TableBlock, TableStream, open_stream

T = TypeVar("T")
# From a block and the index of its first row, the rows that a fit uses, with a frame for X.
SelectRows = Callable[[Table, int], Rows]


def open_source(
    data: TableLike,
    options: ReadOptions | None = None,
    memory: str | float | None = None,
    schema: Schema | None = None,
) -> "TableSource":
    """``data`` as a source, streamed if ``memory`` demands it.

    A saved model's ``schema`` settles the types, so that the source needs no call of ``read``.
    """
    if stream := open_stream(data, options, memory, schema):
        return StreamedSource(data, options, stream)
    return TableSource(data, options, schema)


class TableSource:
    """A table that fits in memory, so that ``table`` is all of it."""

    is_sampled = False
    table: Table  # Set by ``read``.

    def __init__(
        self, data: TableLike, options: ReadOptions | None, schema: Schema | None = None
    ) -> None:
        self.path = input_path(data)
        self._data: TableLike | None = data
        self._options = options
        if schema is not None:
            self.table, self._data = load_table(data, schema, options), None

    def read(
        self,
        seed: int,
        *,
        use: Collection[str] | None = None,
        drop: Collection[str] = (),
        extra_features: int = 0,
        keep_cells: bool = True,
    ) -> Table:
        """Type the table, or a sample of it that leaves room for ``extra_features`` in each row.

        Without ``keep_cells``, reading may be quicker, but ``table.cells`` is not as written.
        """
        if self._data is not None:
            self.table = load_table(
                self._data, options=self._options, use=use, drop=drop, echo=keep_cells
            )
        if keep_cells:  # No later read could add anything, and a result must not hold the input.
            self._data = None
        return self.table

    @property
    def n_rows(self) -> int:
        return self.table.frame.height

    @property
    def decimal(self) -> str:
        return self.table.decimal

    def row_numbers(self, indices: np.ndarray) -> np.ndarray:
        """Where these rows of ``table`` are in the user's files, counted from 1."""
        return indices + 1

    def digest(self, schema: Schema) -> str | None:
        """A fingerprint of these columns, by which ``evaluate`` recognises the training rows."""
        return table_digest(self.table.frame[schema.names])

    def memory_needed(self, state_bytes: float, n_features: int) -> MemoryBudget | None:
        """The cap that a fit with so much state would need, if the present one is too low."""
        return None

    def map_blocks(
        self,
        function: Callable[..., T],
        schema: Schema,
        *shared: Any,
        extra_features: int = 0,
        keep_cells: bool = True,
    ) -> Iterator[T]:
        """``function(block, *shared)`` for each block in order, with the columns of ``schema``."""
        yield function(self.table, *shared)

    def block_notes(self, tally: ReadCounts) -> list[Note]:
        """The reader's notes on the whole table, given the ``tally`` of all its blocks."""
        return list(self.table.notes)


class StreamedSource(TableSource):
    """A table that is read a block at a time, by the workers if a cluster is open."""

    is_sampled = True

    def __init__(self, data: TableLike, options: ReadOptions | None, stream: TableStream) -> None:
        super().__init__(data, options)
        self.stream = stream

    def read(
        self,
        seed: int,
        *,
        use: Collection[str] | None = None,
        drop: Collection[str] = (),
        extra_features: int = 0,
        keep_cells: bool = True,
    ) -> Table:
        if "table" not in vars(self):  # A sample always keeps its cells, so one draw is enough.
            self.table = self.stream.sample(seed, extra_features, use=use, drop=drop)
        return self.table

    @property
    def n_rows(self) -> int:
        return self.stream.rows

    @property
    def decimal(self) -> str:
        return self.stream.decimal

    def row_numbers(self, indices: np.ndarray) -> np.ndarray:
        return self.stream.sampled[indices] + 1

    def digest(self, schema: Schema) -> None:
        return None

    def memory_needed(self, state_bytes: float, n_features: int) -> MemoryBudget | None:
        if state_bytes <= self.stream.memory.room or _workers_can_hold(self.n_rows * n_features):
            return None
        return MemoryBudget.with_room(state_bytes)

    def map_blocks(
        self,
        function: Callable[..., T],
        schema: Schema,
        *shared: Any,
        extra_features: int = 0,
        keep_cells: bool = True,
    ) -> Iterator[T]:
        blocks = self.stream.blocks(schema, extra_features, echo=keep_cells)
        # Workers get a few blocks at a time, since all their results are held here at once.
        step = 2 * self.stream.memory.blocks_at_once if current_client() else 1
        is_empty = True
        for start in range(0, len(blocks), step):
            if current_client():
                results = map_workers(_apply, blocks[start : start + step], function, *shared)
            else:
                results = [_apply(blocks[start], function, *shared)]
            is_empty = is_empty and not any(results)
            yield from itertools.chain.from_iterable(results)
        if is_empty:
            raise SteepestError("The files have no rows of data. Give a table with at least one.")

    def sample_notes(self, sample_work: str, full_work: str, n_rows: int) -> list[Note]:
        """A note on what the sample was used for, and what used all ``n_rows``."""
        return [self.stream.sample_note(sample_work, full_work, n_rows)]

    def block_notes(self, tally: ReadCounts) -> list[Note]:
        return [*self.stream.notes, *tally.others.values(), *tally.counted_notes()]

    def scan(
        self,
        schema: Schema,
        select: SelectRows,
        extra_features: int = 0,
        summarise: Callable[[Rows], Any] = lambda rows: None,
    ) -> "ScannedRows":
        """Read every block once, to check, count and ``summarise`` the rows of a final fit."""
        scanned, tally = ScannedRows(select, self.stream.memory.blocks_at_once), ReadCounts()
        for block in self.stream.blocks(schema, extra_features):
            table = block.read()
            if table.frame.height and len((rows := select(table, tally.rows)).X):
                scanned.blocks.append((block, tally.rows))
                scanned.counts.append(len(rows.X))
                scanned.summaries.append(summarise(rows))
            tally.add(ReadCounts.of(table))
        scanned.notes += [note for note in tally.counted_notes() if note.code != "missing-marker"]
        return scanned


@dataclass
class ScannedRows:
    """The blocks that hold the rows of a final fit, each with the index of its first row."""

    select: SelectRows
    blocks_at_once: int
    blocks: list[tuple[TableBlock, int]] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    summaries: list[Any] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        return sum(self.counts)

    def partitions(self, encode: Callable[[Rows], Any], n_features: int) -> Partitions:
        """``encode`` of each block: kept on a cluster that has room, or else read on each pass."""
        loaders = [functools.partial(_load, *block, self.select, encode) for block in self.blocks]
        if _workers_can_hold(self.n_rows * n_features):
            from steepest.core.dask_partitions import from_delayed

            return from_delayed(loaders)
        message = "The workers lack the memory to hold the rows, so the final fit did without them."
        if current_client() and (note := Note("cluster-unused", (), message)) not in self.notes:
            self.notes.append(note)
        return Partitions.from_loaders(loaders, self.counts, self.blocks_at_once)


def _workers_can_hold(n_values: float) -> bool:
    """Whether a cluster is open that has memory for so many floats, and for work on them."""
    if (client := current_client()) is None:
        return False
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return 3 * 8 * n_values <= sum(worker["memory_limit"] or np.inf for worker in workers)


def _apply(block: TableBlock, function: Callable[..., T], *shared: Any) -> list[T]:
    """A list of the one result, or an empty list for a block without rows."""
    table = block.read()
    return [function(table, *shared)] if table.frame.height else []


def _load(
    block: TableBlock, first_row: int, select: SelectRows, encode: Callable[[Rows], Any]
) -> Any:
    return encode(select(block.read(), first_row))
