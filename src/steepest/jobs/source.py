"""A job's input table, whether it is held in memory, read in blocks, or read by Dask's workers.

A job makes its choices on ``source.table``, which is a sample if the whole does not fit. For work
on every row it goes through ``map_blocks`` or ``scan``, and need not know where the rows are.
"""

import functools
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from steepest.core.partitions import Partitions, Rows
from steepest.core.workers import current_client, map_workers
from steepest.tables import Note, ReadOptions, Schema, Table, load_table
from steepest.tables.digest import table_digest
from steepest.tables.memory import Memory
from steepest.tables.streaming.stream import Stream, TableBlock, Tally, open_stream

T = TypeVar("T")
# From a block and the index of its first row, the rows that a fit uses, with a frame for X.
SelectRows = Callable[[Table, int], Rows]


def open_source(
    data: Any,
    options: ReadOptions | None = None,
    memory: str | float | None = None,
    schema: Schema | None = None,
) -> "TableSource":
    """``data`` as a source, streamed if ``memory`` demands it. ``schema`` is a saved model's."""
    stream = open_stream(data, options, memory, schema)
    return StreamedSource(data, options, stream) if stream else TableSource(data, options)


class TableSource:
    """A table that fits in memory, so that ``table`` is all of it."""

    is_sampled = False
    table: Table  # Set by ``read``.

    def __init__(self, data: Any, options: ReadOptions | None) -> None:
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        self._load = functools.partial(load_table, data, options=options)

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
        self.table = self._load(use=use, drop=drop, echo=keep_cells)
        return self.table

    @property
    def n_rows(self) -> int:
        return self.table.frame.height

    @property
    def decimal(self) -> str:
        return self.table.decimal

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Where these rows of ``table`` are in the user's files, counted from 1."""
        return positions + 1

    def digest(self, schema: Schema) -> str | None:
        """A fingerprint of these columns, by which ``evaluate`` recognises the training rows."""
        return table_digest(self.table.frame[schema.names])

    def memory_needed(self, state_bytes: float, n_features: int) -> Memory | None:
        """The cap that a fit with so much state would need, if the present one is too low."""
        return None

    def map_blocks(
        self, function: Callable[..., T], schema: Schema, *shared: Any, extra_features: int = 0
    ) -> Iterator[T]:
        """``function(block, *shared)`` for each block that has rows, typed by ``schema``."""
        self.table = self._load(schema)
        yield function(self.table, *shared)


class StreamedSource(TableSource):
    """A table that is read a block at a time, by the workers if a cluster is open."""

    is_sampled = True

    def __init__(self, data: Any, options: ReadOptions | None, stream: Stream) -> None:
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

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        return self.stream.sampled[positions] + 1

    def digest(self, schema: Schema) -> None:
        return None

    def memory_needed(self, state_bytes: float, n_features: int) -> Memory | None:
        if state_bytes <= self.stream.memory.room or _workers_can_hold(self.n_rows * n_features):
            return None
        return Memory.with_room(state_bytes)

    def map_blocks(
        self, function: Callable[..., T], schema: Schema, *shared: Any, extra_features: int = 0
    ) -> Iterator[T]:
        blocks = self.stream.blocks(schema, extra_features, echo=True)
        step = 2 * self.stream.memory.blocks_at_once if current_client() else 1
        for start in range(0, len(blocks), step):
            if current_client():
                results = map_workers(_apply, blocks[start : start + step], function, *shared)
            else:
                results = [_apply(blocks[start], function, *shared)]
            yield from (result for one_or_none in results for result in one_or_none)

    def scan(
        self,
        schema: Schema,
        select: SelectRows,
        extra_features: int = 0,
        summarise: Callable[[Rows], Any] = lambda rows: None,
    ) -> "ScannedRows":
        """Read every block once, to check, count and ``summarise`` the rows of a final fit."""
        scanned, tally = ScannedRows(select, self.stream.memory.blocks_at_once), Tally()
        for block in self.stream.blocks(schema, extra_features):
            table = block.read()
            if table.frame.height and len((rows := select(table, tally.rows)).X):
                scanned.blocks.append((block, tally.rows))
                scanned.counts.append(len(rows.X))
                scanned.summaries.append(summarise(rows))
            tally.add(Tally.of(table))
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
    table = block.read()
    return [function(table, *shared)] if table.frame.height else []


def _load(
    block: TableBlock, first_row: int, select: SelectRows, encode: Callable[[Rows], Any]
) -> Any:
    return encode(select(block.read(), first_row))
