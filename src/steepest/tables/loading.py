"""From a file or a frame to a typed table, with a record of what was decided."""

import dataclasses
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.tables.few_rows import plain_rows
from steepest.tables.forks import needs_engine
from steepest.tables.formats.sources import RawTable, read_source
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Note, Schema
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conversion import Converted, convert, without_markers
from steepest.tables.typing.inference import for_columns, given_markers, infer_columns
from steepest.tables.typing.notes import (
    notes_on_markers,
    notes_on_new_rows,
    notes_on_typing,
    notes_on_unreadable,
)
from steepest.tables.typing.spelling import Conventions, describe_strays, value_kind
from steepest.tables.typing.statistics import survey
from steepest.tables.typing.words import fold_name, quoted

_AUTOMATIC = ReadOptions()
_SPELLED = {
    "integer": "number",
    "float": "number",
    "date": "date",
    "datetime": "date",
    "utc": "date",
}


@dataclass(frozen=True)
class Table:
    """A table as it was read.

    Attributes
    ----------
    frame : polars.DataFrame of the typed values; missing is null.
    schema : Schema, which reads new rows in the same way.
    notes : each decision of the reader, with its override.
    cells : polars.DataFrame of the source's own cells and columns, row for row.
    features : the frame for ``TableEncoder``. It differs from ``frame`` only in a column that is
        missing in several ways, where the markers stay so that each can have its own indicator.
    marked : by column, how many missing markers were met.
    unseen : by column, how many rows hold a category that the given schema lacks.
    unreadable : by column, how many cells are missing because they could not be read.
    decimal : the source's decimal mark, for ``write_table``.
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


def read_table(path: Any, schema: Schema | None = None, **overrides: Any) -> pl.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet or JSON Lines file, or a frame, as a typed Polars frame.

    A folder or a glob is read as one table.

    ``overrides`` are the fields of ``ReadOptions``. With a model's ``schema``, columns are matched
    by name and typed as in training.
    """
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    for name in overrides.keys() - known:
        raise SteepestError(f"There is no reading option {name!r}. {did_you_mean(name, known)}")
    return load_table(
        path, schema, ReadOptions(**overrides) if overrides else None, echo=False
    ).frame


def load_table(
    source: Any,
    schema: Schema | None = None,
    options: ReadOptions | None = None,
    *,
    use: Collection[str] | None = None,
    drop: Collection[str] = (),
    optional: Collection[str] = (),
    echo: bool = True,
) -> Table:
    """Read a path, a pandas or Polars frame, a dict of columns, a list of dicts or a matrix.

    A column that is ambiguous or infinite stops the reading, unless it is in ``drop`` or outside
    ``use``: then it stays text. With a ``schema``, only the schema's columns are typed, and the
    source may lack its ids, its constants and the ``optional`` ones. ``echo=False`` is faster, but
    ``Table.cells`` may then hold typed values, and only the schema's columns.
    """
    options = options or _AUTOMATIC
    if schema is None or isinstance(source, str | os.PathLike):
        return _load_with_engine(source, schema, options, use, drop, optional, echo)
    if options is _AUTOMATIC and not echo and (rows := plain_rows(source, schema)):
        return _table_of_rows(rows, source, schema)
    return _load(source, schema, options, use, drop, optional, echo)


def _table_of_rows(rows: list[list[Any]], source: Any, schema: Schema) -> Table:
    dtypes = schema.dtypes
    is_typed = isinstance(source, pl.DataFrame) and source.columns == list(dtypes)
    is_typed = is_typed and source.dtypes == list(dtypes.values())
    if is_typed and list(map(list, source.rows())) == rows:
        cells = source
    else:
        cells = pl.DataFrame(rows, dtypes, orient="row")
    marked = {
        column.name: count
        for at, column in enumerate(schema.columns)
        if column.markers and (count := sum(row[at] in column.markers for row in rows))
    }
    frame = features = cells
    if marked:
        frame, features = cells.clone(), cells.clone()
        for name in marked:
            at, column = cells.get_column_index(name), schema[name]
            values = [None if row[at] in column.markers else row[at] for row in rows]
            for target in (frame,) if column.marker_indicators else (frame, features):
                target.replace_column(at, pl.Series(name, values, dtypes[name]))
    notes = tuple(notes_on_markers(schema, marked))
    return Table(frame, schema, notes, cells, features, marked, {}, {})


@needs_engine
def _load_with_engine(*arguments: Any) -> Table:
    return _load(*arguments)


def _load(
    source: Any,
    schema: Schema | None,
    options: ReadOptions,
    use: Collection[str] | None,
    drop: Collection[str],
    optional: Collection[str],
    echo: bool,
) -> Table:
    raw = read_source(source, options, schema, optional, echo)
    for name in options.named_columns():
        if name not in raw.cells.columns and not (schema and name in schema):
            raise SteepestError(
                f"There is no column {name!r}. {did_you_mean(name, raw.cells.columns)}"
            )
    unseen: dict[str, int] = {}
    if schema is None:
        parsed = raw.delimiter is not None
        cells = {
            name: Cells(values, options.missing_in(name), parsed)
            for name, values in zip(raw.cells.columns, raw.cells.get_columns(), strict=True)
        }
        inferred = infer_columns(cells, options, raw.delimiter)
        for name, found in zip(cells, inferred, strict=True):
            if found.problem and name not in drop and (use is None or name in use):
                raise found.problem
        schema = Schema(tuple(found.column for found in inferred), tuple(cells))
        read = [(found.column, found.converted) for found in inferred]
        notes = notes_on_typing(inferred)
    else:
        read, cells = _read_as_trained(raw, schema, options, optional)
        notes, unseen = notes_on_new_rows(read, cells)
    typed = for_columns(
        lambda pair: without_markers(pair[1].values, pair[0]), read, raw.cells.height
    )
    marked = {column.name: rows for (column, _), (_, rows) in zip(read, typed, strict=True) if rows}
    frame = features = pl.DataFrame([values for values, _ in typed])
    if kept := {column.name: one.values for column, one in read if column.marker_indicators}:
        features = pl.DataFrame([kept.get(values.name, values) for values in frame])
    used = Schema(tuple(column for column, _ in read))
    notes = [*raw.notes, *notes, *notes_on_unreadable(read), *notes_on_markers(used, marked)]
    lost = {column.name: sum(one.unreadable.values()) for column, one in read if one.unreadable}
    marks = [
        column.decimal
        for column, _ in read
        if column.decimal and (raw.delimiter == ";" or _is_spelled_with(cells[column.name], column))
    ]
    decimal = "," if 2 * marks.count(",") > len(marks) else "."
    return Table(frame, schema, tuple(notes), raw.cells, features, marked, unseen, lost, decimal)


def _is_spelled_with(cells: Cells, column: Column) -> bool:
    """Whether the column's decimal mark is its own, and not just the training file's."""
    return column.decimal == "." or (not cells.native and not cells.numbers.plain)


def _match_names(found: list[str], schema: Schema, optional: Collection[str]) -> dict[str, str]:
    """The source's name for each column of the schema; case and spacing may differ."""
    present = set(found)
    matched = {name: name for name in schema.names if name in present}
    absent = [column for column in schema if column.name not in matched]
    spare = (
        [name for name in found if name not in matched and name not in schema.order]
        if absent
        else []
    )
    folded = {fold_name(name): name for name in spare}
    matched |= {
        one.name: folded.pop(fold_name(one.name)) for one in absent if fold_name(one.name) in folded
    }
    needed = [
        one.name
        for one in absent
        if one.is_feature and one.name not in matched and one.name not in optional
    ]
    if needed:
        raise SteepestError(
            f"The table lacks {quoted(needed, 8)}, which the model was trained on. "
            + (
                f"It has {quoted(folded.values())}: rename or add columns."
                if folded
                else "Add the missing data."
            )
        )
    return matched


def _read_as_trained(
    raw: RawTable, schema: Schema, options: ReadOptions, optional: Collection[str]
) -> tuple[list[tuple[Column, Converted]], dict[str, Cells]]:
    own_name = _match_names(raw.cells.columns, schema, optional)
    columns = [_with_options(column, options) for column in schema if column.name in own_name]
    cells = {}
    for column in columns:
        values = raw.cells.get_column(own_name[column.name])
        values = values if values.name == column.name else values.alias(column.name)
        cells[column.name] = Cells(values, column.missing_words, raw.delimiter is not None)
    rows = raw.cells.height
    # These rows may have been saved with another decimal mark or date order than the first file.
    kinds = {
        one.name: _SPELLED[one.holds]
        for one in columns
        if one.holds in _SPELLED and (not cells[one.name].native or cells[one.name].shows_point)
    }
    surveys = dict(
        zip(
            kinds,
            for_columns(lambda name: survey(cells[name], kinds[name]), kinds, rows),
            strict=True,
        )
    )
    conventions = Conventions.of(surveys, kinds, options, raw.delimiter)

    def read(column: Column) -> tuple[Column, Converted]:
        name = column.name
        try:
            if kinds.get(name) == "number":
                if column.kind == "id" and value_kind(name, surveys[name]) != "number":
                    raise SteepestError(f"Column {name!r} holds other ids than in training.")
                column = replace(
                    column, decimal=conventions.decimal_mark(name, surveys[name], column)
                )
            elif name in kinds and surveys[name].any_dates:
                column = replace(
                    column, date_order=conventions.order_of_dates(name, surveys[name], column)
                )
            converted = convert(cells[name], column)
            _refuse_other_kind(column, converted)
        except SteepestError:
            if column.is_feature:
                raise
            column = Column(name, column.kind, "label")
            converted = convert(cells[name], column)
        return column, converted

    return for_columns(read, columns, rows), cells


def _with_options(column: Column, options: ReadOptions) -> Column:
    if not (options.missing or options.keep):
        return column
    missing, kept = options.missing_in(column.name), options.kept_in(column.name)
    markers = {*column.markers, *given_markers(missing)} - set(given_markers(kept))
    return replace(
        column,
        missing_words=tuple(sorted({*column.missing_words, *missing} - set(kept))),
        markers=tuple(sorted(markers)) if column.holds in ("integer", "float") else (),
    )


def _refuse_other_kind(column: Column, converted: Converted) -> None:
    new = sum(rows for cell, rows in converted.unreadable.items() if cell not in column.strays)
    if new and new > converted.values.count():
        kind = _SPELLED.get(column.holds, column.holds)
        unit = f" in {column.unit}" if column.unit else ""
        raise SteepestError(
            f"{describe_strays(column.name, converted.unreadable, kind + unit)}, which is what "
            "it held in training. Correct the cells, or name such values with --missing."
        )
