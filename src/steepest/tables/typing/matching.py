"""Type new rows with an existing ``Schema``: match the columns, and convert them as in training."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from steepest.core.errors import SteepestError
from steepest.tables.layout.extraction import RawTable
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Schema
from steepest.tables.series import map_columns
from steepest.tables.strings import name_key, quote_values
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import TableConventions, Votes, count_votes
from steepest.tables.typing.conversion import ConvertedColumn, convert
from steepest.tables.typing.markers import given_markers
from steepest.tables.typing.notes import describe_unreadable


def match_columns(
    raw: RawTable, schema: Schema, options: ReadOptions, optional: Collection[str]
) -> list[tuple[Column, Cells]]:
    """The schema's columns that ``raw`` has, each with its cells."""
    source_names = _match_names(raw.cells.columns, schema, optional)
    columns = [_with_options(column, options) for column in schema if column.name in source_names]
    series = [raw.cells.get_column(source_names[one.name]).alias(one.name) for one in columns]
    return [
        (column, Cells(cells, column.missing_words, from_csv=raw.delimiter is not None))
        for column, cells in zip(columns, series, strict=True)
    ]


def convert_with_schema(
    raw: RawTable, schema: Schema, options: ReadOptions, optional: Collection[str]
) -> list[ConvertedColumn]:
    """A whole column may be in another convention than in training; a block of it never is."""
    pairs, n_rows = match_columns(raw, schema, options, optional), raw.cells.height
    file_votes: Mapping[str, Votes] = raw.votes or {}
    votes = map_columns(
        lambda pair: file_votes.get(pair[0].name) or count_votes(pair[1], pair[0]), pairs, n_rows
    )
    columns = [column for column, _ in pairs]
    conventions = TableConventions(zip(columns, votes, strict=True), options, raw.delimiter)

    def convert_column(index: int) -> ConvertedColumn:
        column, cells = pairs[index]
        try:
            converted = convert(cells, conventions.settle(column, votes[index]), votes[index])
            _check_kind(converted, votes[index].n_values if column.name in file_votes else 0)
        except SteepestError:
            if column.is_feature:
                raise
            # No model needs it, so text will do.
            converted = convert(cells, Column(column.name, column.kind, "label"), Votes())
        return converted

    return map_columns(convert_column, range(len(pairs)), n_rows)


def _match_names(
    source_names: list[str], schema: Schema, optional: Collection[str]
) -> dict[str, str]:
    """The source's name for each column of the schema; case and spacing may differ."""
    present = set(source_names)
    matched = {name: name for name in schema.names if name in present}
    absent = [column for column in schema if column.name not in matched]
    if not absent:
        return matched
    unmatched = [name for name in source_names if name not in matched and name not in schema.order]
    by_key = {name_key(name): name for name in unmatched}
    matched |= {
        column.name: by_key.pop(name_key(column.name))
        for column in absent
        if name_key(column.name) in by_key
    }
    lacking = [
        column.name
        for column in absent
        if column.is_feature and column.name not in matched and column.name not in optional
    ]
    if lacking:
        others = quote_values(by_key.values())
        remedy = f"It has {others}: rename or add columns." if by_key else "Add the missing data."
        raise SteepestError(
            f"The table lacks {quote_values(lacking, 8)}, which the model was trained on. {remedy}"
        )
    return matched


def _with_options(column: Column, options: ReadOptions) -> Column:
    """The column with the ``missing`` and ``keep`` options of this read applied."""
    if not (options.missing or options.keep):
        return column
    missing, kept = options.missing_in(column.name), options.kept_in(column.name)
    markers = {*column.markers, *given_markers(missing)} - given_markers(kept)
    return replace(
        column,
        missing_words=tuple(sorted({*column.missing_words, *missing} - set(kept))),
        markers=tuple(sorted(markers)) if column.holds_numbers else (),
    )


def _check_kind(converted: ConvertedColumn, n_values_in_file: int) -> None:
    """Refuse a column with more unreadable cells than values, but for those seen in training."""
    column, unreadable = converted.column, converted.unreadable
    n_unexpected = sum(rows for cell, rows in unreadable.items() if cell not in column.strays)
    n_values = max(converted.values.count(), n_values_in_file) if column.is_feature else 0
    if n_unexpected > n_values:
        raise SteepestError(
            f"{describe_unreadable(converted)}, which is what it held in training. Correct the "
            "cells, or name such values with `missing`."
        )
