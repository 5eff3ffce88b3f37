"""Type new rows with an existing ``Schema``: match the columns, and convert them as in training."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column, Schema
from steepest.tables.series import map_columns
from steepest.tables.strings import name_key, quote_values
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import FormatConventions, value_kind
from steepest.tables.typing.conversion import ConvertedColumn, convert
from steepest.tables.typing.inference import given_markers
from steepest.tables.typing.notes import ConvertedColumns, describe_unreadable
from steepest.tables.typing.statistics import collect_stats

# The value types whose text depends on a decimal mark or a date order, and the parser of each.
_PARSERS = {
    "integer": "number",
    "float": "number",
    "date": "date",
    "datetime": "date",
    "utc": "date",
}


def convert_with_schema(
    frame: pl.DataFrame,
    schema: Schema,
    options: ReadOptions,
    optional: Collection[str],
    delimiter: str | None,
) -> tuple[ConvertedColumns, dict[str, Cells]]:
    """The schema's columns that ``frame`` has, converted; and their cells by name."""
    source_names = _match_names(frame.columns, schema, optional)
    columns = [_with_options(column, options) for column in schema if column.name in source_names]
    cells = {
        column.name: Cells(
            frame.get_column(source_names[column.name]).alias(column.name),
            column.missing_words,
            from_csv=delimiter is not None,
        )
        for column in columns
    }
    # These rows may have been saved with another decimal mark or date order than the first file.
    kinds = {
        column.name: _PARSERS[column.holds]
        for column in columns
        if column.holds in _PARSERS
        and (not cells[column.name].native_kind or cells[column.name].has_decimal_point)
    }
    stats_in_order = map_columns(
        lambda name: collect_stats(cells[name], kinds[name]), kinds, frame.height
    )
    stats = dict(zip(kinds, stats_in_order, strict=True))
    conventions = FormatConventions.of(stats, kinds, options, delimiter)

    def convert_column(column: Column) -> tuple[Column, ConvertedColumn]:
        name = column.name
        try:
            if kinds.get(name) == "number":
                if column.kind == "id" and value_kind(name, stats[name]) != "number":
                    raise SteepestError(f"Column {name!r} holds other ids than in training.")
                decimal = conventions.resolve_decimal(name, stats[name], column)
                column = replace(column, decimal=decimal)
            elif name in kinds and stats[name].n_dates:
                date_order = conventions.resolve_date_order(name, stats[name], column)
                column = replace(column, date_order=date_order)
            converted = convert(cells[name], column)
            _refuse_other_kind(column, converted)
        except SteepestError:
            if column.is_feature:
                raise
            column = Column(name, column.kind, "label")  # No model needs it, so text will do.
            converted = convert(cells[name], column)
        return column, converted

    return map_columns(convert_column, columns, frame.height), cells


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
    markers = {*column.markers, *given_markers(missing)} - set(given_markers(kept))
    return replace(
        column,
        missing_words=tuple(sorted({*column.missing_words, *missing} - set(kept))),
        markers=tuple(sorted(markers)) if column.holds in ("integer", "float") else (),
    )


def _refuse_other_kind(column: Column, converted: ConvertedColumn) -> None:
    """Refuse a column with more unreadable cells than values, but for those seen in training."""
    n_unexpected = sum(
        rows for cell, rows in converted.unreadable.items() if cell not in column.strays
    )
    if n_unexpected and n_unexpected > converted.values.count():
        kind = _PARSERS.get(column.holds, column.holds)
        unit = f" in {column.unit}" if column.unit else ""
        raise SteepestError(
            f"{describe_unreadable(column.name, converted.unreadable, kind + unit)}, which is what "
            "it held in training. Correct the cells, or name such values with `missing`."
        )
