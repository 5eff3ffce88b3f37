"""What cluster, pca and detect share: the choice of columns, and the files that they write."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl

import steepest
from steepest.core.errors import SteepestError
from steepest.jobs.blocks import AllRows, Select, every_row
from steepest.jobs.columns import Mentioned, Names, find_columns
from steepest.jobs.outputs import (
    MODEL,
    REPORT,
    RESULT,
    OutputFolder,
    PathLike,
    check_output_file,
    plain,
    run_name,
    write_json,
)
from steepest.jobs.predict import Predictions
from steepest.jobs.table_model import free_name
from steepest.jobs.training.score_blocks import note_items
from steepest.report import Block, Item, Items, Report, Section, count, listed
from steepest.storage import save
from steepest.tables import Note, ReadOptions, Schema, Table, load_table, write_table
from steepest.tables.stream import Stream, open_stream

ROWS = "rows.csv"
_ONLY_ON_REQUEST = ("text", "date", "time")


@dataclass(frozen=True)
class Source:
    """A table, with the columns to work on, and one that is set ``aside`` as a label."""

    table: Table
    schema: Schema
    aside: str | None
    notes: list[Note]
    file: str | None
    stream: Stream | None = None  # If so, ``table`` is a sample of it.

    def __len__(self) -> int:
        return self.stream.rows if self.stream else self.table.frame.height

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
    file = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    return Source(table, schema.select(usable), labels[0] if labels else None, notes, file, stream)


@dataclass(eq=False, repr=False)
class Exploration:
    """A job's result. ``model`` applies to new tables; ``added`` is its answer for this one."""

    job: ClassVar[str]
    source: Source
    model: Any
    added: pl.DataFrame
    seed: int

    @property
    def rows(self) -> pl.DataFrame:
        """The input's own cells, with the results beside them."""
        if self.source.stream:
            raise SteepestError("These rows do not fit in memory. Use row_blocks(), or save().")
        rows = self.source.table.cells
        for column in self.added:
            rows = rows.hstack([column.alias(free_name(column.name, set(rows.columns)))])
        return rows

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        """``rows``, in blocks that fit in memory."""
        stream = self.source.stream
        return iter(Predictions(self.model, stream, {}) if stream else [self.rows])

    def facts(self) -> dict[str, Any]:
        raise NotImplementedError

    def report(self) -> Report:
        raise NotImplementedError

    def tables(self) -> dict[str, pl.DataFrame | Iterable[pl.DataFrame]]:
        """The files to write beside the model, by name."""
        return {ROWS: self.row_blocks()}

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        source = self.source
        about: dict[str, Any] = {
            "steepest": steepest.__version__,
            "job": self.job,
            "file": source.file,
        }
        about |= {"rows_read": len(source), "features": source.schema.names, "seed": self.seed}
        return plain(about | self.facts() | {"reading": [asdict(note) for note in source.notes]})

    def save(
        self,
        out: PathLike | OutputFolder | None = None,
        *,
        force: bool = False,
        report: Report | None = None,
    ) -> Path:
        """Write the model, rows.csv, report.html and result.json, and return their folder."""
        if not isinstance(out, OutputFolder):
            out = output_folder(out, self.source.file, self.job, force)
        with out.writing() as stage:
            save(self.model, stage / MODEL)
            for name, table in self.tables().items():
                write_table(table, stage / name)
            write_json(self.to_dict(), stage / RESULT)
            (report or self.report()).save(stage / REPORT)
        return out.path

    def framed(self, title: str, summary: list[Block], sections: list[Section]) -> Report:
        """A report that also says what was read, and how."""
        source, names = self.source, self.source.schema.names
        size = f"{count(len(source), 'row')}, {count(len(names), 'column')} used"
        reading: list[Block] = [
            f"Columns used: {listed(names, 60)}.",
            Items([Item(n.message) for n in source.notes]),
        ]
        return Report(
            title,
            [*summary, *note_items(source.notes)],
            [*sections, Section("How the table was read", reading[: 1 + bool(source.notes)], True)],
            f"{source.file}: {size}" if source.file else size,
        )

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def output_folder(out: PathLike | None, file: Any, job: str, force: bool) -> OutputFolder:
    """Make this before the work. Not even ``force`` lets rows.csv replace the input."""
    folder = OutputFolder(out, run_name(file, job), force, (MODEL, REPORT, RESULT, ROWS))
    check_output_file(folder.path / ROWS, force, inputs=[file])
    return folder
