"""Read the table of an unsupervised job, and choose its feature columns."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, Rows
from steepest.jobs.columns import Mentioned, Names, find_columns, find_single_column
from steepest.jobs.running import check_seed
from steepest.jobs.source import SelectRows, StreamedSource, TableSource, open_source
from steepest.report import count, listed
from steepest.tables import Note, ReadOptions, Schema, Table
from steepest.tables.formats.sources import TableLike

_OPT_IN_KINDS = ("text", "date", "time")  # Used only if ``features`` names them.


@dataclass(kw_only=True)
class UnsupervisedInputs:
    """A source, and the part that each of its columns plays."""

    source: TableSource
    schema: Schema  # Of the feature columns.
    label: str | None  # A column that is no feature: it colours the plots, or marks anomalies.
    excluded: list[str]  # The label, and the columns that the user dropped.
    named: list[str]  # By the user, as features.
    constants: list[str]  # They would be features if they varied.
    notes: list[Note]
    seed: int

    @property
    def table(self) -> Table:
        """All rows, or a sample if they do not fit in memory."""
        return self.source.table

    def set_aside(self, names: Collection[str]) -> None:
        """Make these columns no features, unless the user named them or there are no others."""
        others = [name for name in self.schema.names if name not in names or name in self.named]
        self.schema = self.schema.select(others or self.schema.names)

    def encode_all(
        self,
        encode: Callable[[pl.DataFrame], np.ndarray],
        schema: Schema,
        select: SelectRows | None = None,
        *,
        precomputed: np.ndarray,
        sample_work: str,
        full_work: str,
    ) -> np.ndarray | Partitions:
        """The X of a fit to every selected row. ``precomputed`` is that X for those of ``table``.

        If that is a sample, a note says which was the ``sample_work``, and which the ``full_work``.
        """
        if not isinstance(self.source, StreamedSource):
            return precomputed
        scanned = self.source.scan(schema, select or _select_all)
        X = scanned.partitions(lambda rows: encode(rows.X), precomputed.shape[1])
        sample_notes = self.source.sample_notes(sample_work, full_work, scanned.n_rows)
        self.notes = [*sample_notes, *self.notes, *scanned.notes]
        return X


def _select_all(table: Table, first_row: int) -> Rows:
    return Rows(table.features)


def read_inputs(
    data: TableLike,
    *,
    features: Names,
    drop: Names,
    label: str | None = None,
    label_argument: str = "label",
    seed: int,
    memory: str | float | None,
    options: ReadOptions | None,
) -> UnsupervisedInputs:
    """``label_argument`` is the job's own name for ``label``, for messages."""
    check_seed(seed)
    source = open_source(data, options, memory)
    use = Mentioned(features, label) if features else None
    table = source.read(seed, use=use, drop=Mentioned(drop))
    schema = table.schema

    requested = find_columns(features, schema.names, "`features`")
    label = find_single_column(label, schema.names, f"`{label_argument}`")
    excluded = {*find_columns(drop, schema.names, "`drop`"), label}
    selected = [name for name in requested or schema.names if name not in excluded]
    skipped = [name for name in selected if not requested and schema[name].kind in _OPT_IN_KINDS]
    usable = [name for name in selected if schema[name].is_feature and name not in skipped]
    if table.frame.height < 2:
        raise SteepestError(f"The table has {count(table.frame.height, 'row')}; it needs more.")
    if not usable:
        raise _no_usable_column(schema.select(selected))
    return UnsupervisedInputs(
        source=source,
        # With no target to say what a far-off value means, it is just a number.
        schema=Schema(tuple(replace(schema[name], pile_ups=()) for name in usable), schema.order),
        label=label,
        excluded=[name for name in schema.names if name in excluded],
        named=requested,
        constants=[name for name in selected if schema[name].kind == "constant"],
        notes=_reading_notes(table, {*selected, label}, skipped),
        seed=seed,
    )


def _no_usable_column(selected: Schema) -> SteepestError:
    kinds = listed(f"{column.name!r} ({column.kind})" for column in selected)
    cause = f"there is only {kinds}" if selected.names else "all are dropped or set aside"
    return SteepestError(
        f"No usable column is left: {cause}. Numbers or categories that vary are needed. "
        '`types={"COL": "TYPE"}` changes how a column is read; `features` brings in dates and text.'
    )


def _reading_notes(table: Table, in_use: set[str | None], skipped: list[str]) -> list[Note]:
    """The reader's notes, less those on columns that the user left out."""
    notes = [note for note in table.notes if not note.columns or in_use & set(note.columns)]
    if skipped:
        message = (
            f"Dates and free text are left out, unless --features names them: {listed(skipped)}."
        )
        notes.append(Note("left-out", tuple(skipped), message))
    return notes
