"""From a file or a frame to a typed table, with a record of what was decided."""

import dataclasses
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.forks import fork_safe
from steepest.tables.few_rows import typed_rows
from steepest.tables.formats.sources import TableLike, read_source
from steepest.tables.layout.extraction import RawTable
from steepest.tables.layout.request import ReadRequest
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema
from steepest.tables.series import map_columns
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import Votes
from steepest.tables.typing.conversion import ConvertedColumn, markers_to_null
from steepest.tables.typing.inference import infer_columns
from steepest.tables.typing.matching import convert_with_schema
from steepest.tables.typing.notes import notes_on_columns, notes_on_markers, unseen_cells

_DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Table:
    """A table as it was read.

    Attributes
    ----------
    frame : polars.DataFrame
        The typed values; missing is null.
    schema : Schema
        Reads new rows in the same way.
    notes : tuple of Note
        Each decision of the reader, with its override.
    cells : polars.DataFrame
        The source's own cells and columns, row for row.
    features : polars.DataFrame
        The input for ``TableEncoder``. It differs from ``frame`` only in a column that is missing
        in several ways, where the markers stay so that each can have its own indicator.
    marked : dict of str to int
        By column, how many cells hold a missing marker.
    unseen : dict of str to int
        By column, how many rows hold a category that the given schema lacks.
    unreadable : dict of str to int
        By column, how many cells are missing because they could not be parsed.
    decimal : {".", ","}
        The source's decimal mark, for ``write_table``.
    """

    frame: pl.DataFrame
    schema: Schema
    notes: tuple[Note, ...]
    cells: pl.DataFrame
    features: pl.DataFrame
    marked: dict[str, int]
    unseen: dict[str, int]
    unreadable: dict[str, int]
    decimal: str = "."


def read_table(path: TableLike, schema: Schema | None = None, **overrides: Any) -> pl.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet or JSON Lines file, or a frame, as a typed Polars frame.

    Parameters
    ----------
    path : path-like or table
        Any source that ``load_table`` takes. A folder or a glob is read as one table.
    schema : Schema, default=None
        A model's schema: columns are then matched by name and typed as in training.
    **overrides
        The fields of ``ReadOptions``.
    """
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    for name in overrides.keys() - known:
        raise SteepestError(f"There is no reading option {name!r}. {did_you_mean(name, known)}")
    options = ReadOptions(**overrides) if overrides else None
    return load_table(path, schema, options, echo=False).frame


def load_table(
    source: TableLike | RawTable,
    schema: Schema | None = None,
    options: ReadOptions | None = None,
    *,
    use: Collection[str] | None = None,
    drop: Collection[str] = (),
    optional: Collection[str] = (),
    echo: bool = True,
) -> Table:
    """Read a path, a pandas or Polars frame, a dict of columns, a list of dicts or a matrix.

    Parameters
    ----------
    source : path-like or table
        What to read.
    schema : Schema, default=None
        If given, only its columns are typed, as it says. The source may lack its ids and constants.
    options : ReadOptions, default=None
        Overrides for the reader's decisions.
    use : collection of str, default=None
        The columns that the caller needs; by default all. A needed column that is ambiguous or
        infinite is an error, and any other stays text.
    drop : collection of str, default=()
        Columns that the caller does not need.
    optional : collection of str, default=()
        Columns of ``schema`` that the source may lack.
    echo : bool, default=True
        Keep the source's own text in ``Table.cells``. False is faster, but ``cells`` may then hold
        typed values, and only the schema's columns.
    """
    if schema is not None and options is None and not echo and (rows := typed_rows(source, schema)):
        return _table_from_rows(rows, schema)
    # Only new rows that are already in memory can be read without Polars' query engine.
    load = fork_safe(_load) if schema is None or isinstance(source, str | os.PathLike) else _load
    return load(source, schema, options or _DEFAULT_OPTIONS, use, drop, optional, echo)


def _table_from_rows(rows: list[list[Any]], schema: Schema) -> Table:
    """What ``_load`` gives for rows that need no parsing."""
    cells = frame = features = pl.DataFrame(rows, schema.dtypes, orient="row")
    marked = {
        column.name: count
        for index, column in enumerate(schema)
        if column.markers and (count := sum(row[index] in column.markers for row in rows))
    }
    if marked:
        frame, features = cells.clone(), cells.clone()
    for name in marked:
        index, column = cells.get_column_index(name), schema[name]
        values = [None if row[index] in column.markers else row[index] for row in rows]
        for target in (frame,) if column.marker_indicators else (frame, features):
            target.replace_column(index, pl.Series(name, values, schema.dtypes[name]))
    return Table(
        frame=frame,
        schema=schema,
        notes=tuple(notes_on_markers(schema, marked)),
        cells=cells,
        features=features,
        marked=marked,
        unseen={},
        unreadable={},
    )


def _load(
    source: TableLike | RawTable,
    schema: Schema | None,
    options: ReadOptions,
    use: Collection[str] | None,
    drop: Collection[str],
    optional: Collection[str],
    keep_text: bool,
) -> Table:
    raw = read_source(source, ReadRequest(options, schema, optional, keep_text, bool(schema)))
    for name in options.named_columns():
        if name not in raw.cells.columns and not (schema and name in schema):
            raise SteepestError(
                f"There is no column {name!r}. {did_you_mean(name, raw.cells.columns)}"
            )
    if schema is None:
        from_csv = raw.delimiter is not None
        cells = {one.name: Cells(one, options.missing_in(one.name), from_csv) for one in raw.cells}
        columns = infer_columns(cells, options, raw.delimiter)
        for name, converted in zip(cells, columns, strict=True):
            if converted.problem and name not in drop and (use is None or name in use):
                raise converted.problem
    else:
        columns = convert_with_schema(raw, schema, options, optional)
    applied = Schema(tuple(converted.column for converted in columns), tuple(raw.cells.columns))
    frame, features, marked = _mask_markers(columns, raw.cells.height)
    notes = notes_on_columns(columns, are_new=schema is not None)
    unseen = {one.column.name: sum(unseen_cells(one).values()) for one in columns if schema}
    return Table(
        frame=frame,
        schema=schema or applied,
        notes=(*raw.notes, *notes, *notes_on_markers(applied, marked)),
        cells=raw.cells,
        features=features,
        marked=marked,
        unseen={name: n_rows for name, n_rows in unseen.items() if n_rows},
        unreadable={one.column.name: one.unreadable.total() for one in columns if one.unreadable},
        decimal=_majority_decimal_mark([(one.column, one.votes) for one in columns], raw.delimiter),
    )


def _mask_markers(
    columns: list[ConvertedColumn], n_rows: int
) -> tuple[pl.DataFrame, pl.DataFrame, dict[str, int]]:
    """The ``frame``, ``features`` and ``marked`` of a ``Table``."""
    masked = map_columns(lambda one: markers_to_null(one.values, one.column), columns, n_rows)
    frame = features = pl.DataFrame([values for values, _ in masked])
    if unmasked := [one.values for one in columns if one.column.marker_indicators]:
        by_name = {values.name: values for values in unmasked}
        features = pl.DataFrame([by_name.get(values.name, values) for values in frame])
    return frame, features, {values.name: count for values, count in masked if count}


def _majority_decimal_mark(columns: list[tuple[Column, Votes]], delimiter: str | None) -> str:
    """A stored comma counts only if these cells have one too, or stand between semicolons."""
    marks = [
        column.decimal
        for column, votes in columns
        if column.decimal == "."
        or (column.decimal and (delimiter == ";" or votes.only[","] or "," in votes.ambiguous))
    ]
    return "," if 2 * marks.count(",") > len(marks) else "."
