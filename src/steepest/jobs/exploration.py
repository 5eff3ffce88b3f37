"""What cluster, pca and detect share: the choice of columns, and the files that they write."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.jobs.blocks import AllRows, Select, every_row
from steepest.jobs.columns import Mentioned, Names, find_columns
from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.outputs import ROWS
from steepest.jobs.predict.run import Predictions
from steepest.jobs.results import Result, path_of
from steepest.models.table_model import renamed
from steepest.report import Block, Report, Section, count, listed
from steepest.tables import Note, ReadOptions, Schema, Table, load_table, write_table
from steepest.tables.streaming.stream import Stream, open_stream

_ONLY_ON_REQUEST = ("text", "date", "time")


@dataclass(frozen=True)
class Source:
    """A table, with the columns to work on, and one that is set ``aside`` as a label."""

    table: Table
    schema: Schema
    aside: str | None
    notes: list[Note]
    file: str | None
    seed: int
    stream: Stream | None = None  # If so, ``table`` is a sample of it.

    def __len__(self) -> int:
        return self.stream.rows if self.stream else self.table.frame.height

    @property
    def decimal(self) -> str:
        return (self.stream or self.table).decimal

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Where these rows of ``table`` are in the user's files, counted from 1."""
        return (self.stream.sampled[positions] if self.stream else positions) + 1

    def all_rows(
        self, sampled: str, whole: str, schema: Schema | None = None, select: Select = every_row
    ) -> AllRows:
        """The stream's rows. A note says what work is ``sampled``, and what uses the ``whole``."""
        assert self.stream
        rows = AllRows(self.stream, schema or self.schema, select, notes=self.notes)
        self.notes.insert(0, self.stream.sample_note(sampled, whole, rows.count))
        return rows


def read_source(
    data: Any,
    options: ReadOptions | None,
    features: Names,
    drop: Names,
    aside: tuple[str, str | None] = ("", None),
    *,
    memory: str | float | None = None,
    seed: int = 0,
) -> Source:
    """``aside`` is an option's name and its value."""
    check_number("--seed", seed, 0, 2**31 - 1, whole=True)
    use = Mentioned(features, aside[1]) if features else None
    if stream := open_stream(data, options, memory):
        table = stream.sample(seed, use=use, drop=Mentioned(drop))
    else:
        table = load_table(data, options=options, use=use, drop=Mentioned(drop))
    schema, names = table.schema, table.schema.names
    asked = find_columns(features, names, "--features")
    labels = find_columns(aside[1], names, aside[0])
    if len(labels) > 1:
        raise SteepestError(f"{aside[0]} takes one column; {aside[1]!r} names {len(labels)}.")
    unwanted = {*find_columns(drop, names, "--drop"), *labels}
    wanted = [name for name in asked or names if name not in unwanted]
    skipped = [name for name in wanted if not asked and schema[name].kind in _ONLY_ON_REQUEST]
    usable = [name for name in wanted if schema[name].is_feature and name not in skipped]
    if table.frame.height < 2:
        raise SteepestError(f"The table has {count(table.frame.height, 'row')}; it needs more.")
    if not usable:
        kinds = listed(f"{name!r} ({schema[name].kind})" for name in wanted)
        cause = f"there is only {kinds}" if wanted else "all are dropped or set aside"
        raise SteepestError(
            f"No usable column is left: {cause}. Numbers or categories that vary are needed. "
            "--type COL=TYPE changes how a column is read; --features brings in dates and text."
        )
    concerned = {*wanted, *labels}
    notes = [note for note in table.notes if not note.columns or concerned & set(note.columns)]
    if skipped:
        message = (
            f"Dates and free text are left out, unless --features names them: {listed(skipped)}."
        )
        notes.append(Note("left-out", tuple(skipped), message))
    label = labels[0] if labels else None
    return Source(table, schema.select(usable), label, notes, path_of(data), seed, stream)


@dataclass(eq=False, repr=False, kw_only=True)
class Exploration(Result):
    """``model`` applies to new tables; ``added`` is its answer for this one."""

    source: Source
    added: pl.DataFrame

    def __post_init__(self) -> None:
        self.file, self.seed, self.reading = self.source.file, self.source.seed, self.source.notes

    @property
    def rows(self) -> pl.DataFrame:
        """The input's own cells, with the results beside them."""
        if self.source.stream:
            raise SteepestError("These rows do not fit in memory. Use row_blocks(), or save().")
        cells = self.source.table.cells
        return cells.hstack(renamed(self.added, cells))

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        """``rows``, in blocks that fit in memory."""
        stream = self.source.stream
        return iter(Predictions(self.model, stream, {}) if stream else [self.rows])

    def facts(self) -> dict[str, Any]:
        return {"rows_read": len(self.source), "features": self.source.schema.names}

    def write_more(self, folder: Path) -> None:
        write_table(self.row_blocks(), folder / ROWS, self.source.decimal)

    def framed(self, title: str, summary: list[Block], sections: list[Section]) -> Report:
        """A report that also says what was read, and how."""
        names = self.source.schema.names
        return Report(
            title,
            [*summary, *note_items(self.reading)],
            [*sections, reading_section(self.reading, f"Columns used: {listed(names, 60)}.")],
            self.about(f"{count(len(self.source), 'row')}, {count(len(names), 'column')} used"),
        )
