"""For jobs on a table that is too large for memory: its rows as partitions, here or on workers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from steepest.core.partitions import Partitions, Rows
from steepest.core.workers import current_client
from steepest.tables import Note, Schema, Table
from steepest.tables.streaming.stream import Stream, TableBlock, Tally

# A block and the number of its first row, to the rows that count, with a frame for X.
Select = Callable[[Table, int], Rows]


def workers_can_hold(cells: float) -> bool:
    """Whether a cluster is open that has memory for so many floats, and for work on them."""
    if (client := current_client()) is None:
        return False
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return 3 * 8 * cells <= sum(worker["memory_limit"] or np.inf for worker in workers)


def every_row(table: Table, first_row: int) -> Rows:
    return Rows(table.features)


class AllRows:
    """The rows of a final fit. Making this reads them once, to check and count them.

    ``summarise`` is applied to each block's rows on the way, which gives ``summaries``. What the
    user should know is added to ``notes``.
    """

    def __init__(
        self,
        stream: Stream,
        schema: Schema,
        select: Select = every_row,
        extra_features: int = 0,
        summarise: Callable[[Rows], Any] = lambda rows: None,
        notes: list[Note] | None = None,
    ) -> None:
        self._stream, self._select = stream, select
        self._blocks: list[tuple[TableBlock, int]] = []
        self._counts: list[int] = []
        self.summaries, tally = [], Tally()
        for block in stream.blocks(schema, extra_features):
            table = block.read()
            if table.frame.height and len((rows := select(table, tally.rows)).X):
                self._blocks.append((block, tally.rows))
                self._counts.append(len(rows.X))
                self.summaries.append(summarise(rows))
            tally.add(Tally.of(table))
        self.count = sum(self._counts)
        self.notes = [] if notes is None else notes
        self.notes += [note for note in tally.counted_notes() if note.code != "missing-marker"]

    def partitions(self, encode: Callable[[Rows], Any], features: int) -> Partitions:
        """``encode`` of each block: kept on a cluster that has room, or else read each time."""
        loaders = [functools.partial(_load, *place, self._select, encode) for place in self._blocks]
        if workers_can_hold(self.count * features):
            from steepest.core.dask_partitions import from_delayed

            return from_delayed(loaders)
        message = "The workers lack the memory to hold the rows, so the final fit did without them."
        if current_client() and (note := Note("cluster-unused", (), message)) not in self.notes:
            self.notes.append(note)
        return Partitions.from_loaders(loaders, self._counts, self._stream.memory.blocks_at_once)

    def points(self, make: Callable[[pl.DataFrame], np.ndarray], features: int) -> Partitions:
        return self.partitions(lambda rows: make(rows.X), features)


def _load(block: TableBlock, first_row: int, select: Select, encode: Callable[[Rows], Any]) -> Any:
    return encode(select(block.read(), first_row))
