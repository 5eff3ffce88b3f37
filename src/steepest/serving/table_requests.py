"""``POST /predict`` for a table model: type each cell, check the rows, and predict."""

import bisect
import functools
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import polars as pl

from steepest.core.errors import DriftError, SteepestError
from steepest.jobs.predict.result import output_columns
from steepest.models.table_model import TableModel
from steepest.serving.protocol import (
    MAX_EXPLAINED_ROWS,
    MAX_PARSED_CELLS,
    QUICK_ROWS,
    Json,
    PendingAnswer,
    RequestError,
    check_limit,
    check_names,
    check_scalar,
    rows_and_options,
)
from steepest.tables import Column, Note, Schema, Table, load_table
from steepest.tables.few_rows import NeedsParsing, typed_value
from steepest.tables.strings import quote_values
from steepest.tables.typing.cells import cell_text
from steepest.tables.typing.conventions import UnsettledColumnError

_OPTIONS = ("explain", "interval", "allow_drift")
# Models compute in float32, which ends at 3e38.
_MAX_NUMBER = 1e30
# By what a column holds: how to write a value that is never in doubt, and one such value.
_FORMS: dict[str, tuple[str, Any]] = {
    "integer": ("a number", 0),
    "float": ("a number", 0.0),
    "label": ("a string", "some words"),
    "boolean": ("true or false", True),
    "date": ("a date such as 2024-01-31", "2024-01-31"),
    "datetime": ("a time such as 2024-01-31T12:00:00", "2024-01-31T12:00:00"),
    "utc": ("a time such as 2024-01-31T12:00:00Z", "2024-01-31T12:00:00Z"),
    "time": ("a time of day such as 12:00:00", "12:00:00"),
}


class TableEndpoint:
    path = "/predict"

    def __init__(self, model: TableModel) -> None:
        self.model = model
        self.example = {column.name: _example_value(column) for column in model.schema}
        self._constants = model.constants()
        # Percentages are scaled as their cells are typed, and must not be scaled again.
        columns = (replace(one, unit="") if one.unit == "%" else one for one in model.schema)
        self._typed_schema = replace(model.schema, columns=tuple(columns))

    def accept(self, document: Any, query: Mapping[str, str]) -> PendingAnswer:
        rows, given = rows_and_options(document, query)
        if len(rows) == 1 and rows[0] is document:  # An option among the cells is not passed over.
            given |= {x: document[x] for x in _OPTIONS if x in document and x not in self.example}
        check_names(given, _OPTIONS)
        options = {"explain": _flag(given, "explain"), "interval": given.get("interval")}
        if options["interval"] is not None and type(options["interval"]) is not float:
            raise RequestError("`interval` is a share such as 0.9.", option="interval")
        if options["explain"]:
            check_limit(len(rows), MAX_EXPLAINED_ROWS, "rows with `explain`")
        answer = functools.partial(self._answer, options, _flag(given, "allow_drift"))
        if not rows:
            return PendingAnswer(lambda: {"predictions": [], "warnings": []}, is_quick=True)
        if len(rows) > QUICK_ROWS or options["explain"]:
            return PendingAnswer(lambda: answer(self._read(rows)), is_quick=False)
        # The check predicts many times over to learn whether an odd value matters.
        table, profile = self._read(rows), self.model.profile
        is_usual = profile is None or profile.are_usual(table.features)
        return PendingAnswer(lambda: answer(table), is_quick=is_usual)

    def outputs(self, rows: list[Json], options: Json) -> pl.DataFrame:
        """The model's columns for ``rows``, unchecked."""
        return output_columns(self._read(rows), self.model, options)

    def _answer(self, options: Json, allow_drift: bool, table: Table) -> Json:
        try:
            notes = self.model.check(table, allow_drift)
            outputs = output_columns(table, self.model, options)
        except DriftError as error:
            message = str(error).replace("`allow_drift=True`", "allow_drift=true")
            raise RequestError(message, option="allow_drift") from None
        except SteepestError as error:
            raise self._locate(table.features, options) or error from None
        return {"predictions": outputs.to_dicts(), "warnings": list(map(asdict, notes))}

    def _read(self, rows: list[Json]) -> Table:
        schema, reader = self.model.schema, _CellReader()
        if self._constants:
            rows = [self._constants | row for row in rows]
        typed = [reader.read_row(index, row, schema) for index, row in enumerate(rows)]
        table = load_table(typed, self._typed_schema, echo=False)
        return replace(table, schema=schema, notes=(*reader.notes, *table.notes))

    def _locate(self, frame: pl.DataFrame, options: Json) -> RequestError | None:
        """The first row that the model refuses, as it does one with a negative exposure."""
        self.outputs([self.example], options)  # This raises if the options are to blame.

        def refusal(index: int) -> str:
            try:
                self.model.predict_table(frame[: index + 1])
            except SteepestError as error:
                return str(error)
            return ""

        index = bisect.bisect_left(range(frame.height), True, key=lambda at: bool(refusal(at)))
        if not (problem := refusal(index)):
            return None
        column = next((name for name in frame.columns if repr(name) in problem), None)
        return RequestError.in_row(index, column, problem)


class _CellReader:
    """Types one request's cells, each by itself.

    In a table, a column's cells vote on its decimal mark and its date order. The rows of a request
    may come from unrelated callers, so here none has a say in how another is read.
    """

    def __init__(self) -> None:
        self.notes: dict[Note, None] = {}
        self._parsed: dict[tuple[str, type, object], Any] = {}

    def read_row(self, index: int, row: Json, schema: Schema) -> Json:
        typed = {}
        for column in schema.columns:
            name = column.name
            try:
                if (value := row.get(name)) is not None:
                    value = self._read_cell(value, column)
                elif name not in row and column.is_feature:
                    raise ValueError("the key is absent. Send null for a missing value.")
            except ValueError as problem:
                raise RequestError.in_row(index, name, problem) from None
            typed[name] = value
        return typed

    def _read_cell(self, value: Any, column: Column) -> Any:
        check_scalar(value)
        if column.holds == "label":
            return str(value).lower() if type(value) is bool else cell_text(value)
        if type(value) is bool and column.holds_numbers and column.bounds != (0, 1):
            raise ValueError(f"{str(value).lower()} is no number. Send one, or null if missing.")
        _check_size(value, column)
        try:
            return typed_value(value, column)
        except NeedsParsing:
            key = (column.name, type(value), value)
        if key not in self._parsed:
            what = "different values to parse (plain numbers and ISO 8601 dates do not count)"
            check_limit(len(self._parsed) + 1, MAX_PARSED_CELLS, what)
            self._parsed[key] = self._parse(value, column)
        return self._parsed[key]

    def _parse(self, value: Any, column: Column) -> Any:
        problem = "cannot be read"
        try:
            # Without its markers, so that they stay in place for the whole table to count.
            table = load_table([{column.name: value}], Schema((replace(column, markers=()),)))
            if not table.unreadable:
                self.notes |= dict.fromkeys(table.notes)
                return _check_size(table.frame.item(), column)
        except SteepestError as error:
            if isinstance(error, UnsettledColumnError) and "ambiguous" in str(error):
                problem = "can be read in two ways"
        form = "a string such as '12%'" if column.unit == "%" else _FORMS[column.holds][0]
        raise ValueError(f"{quote_values([value])} {problem}. Send {form}, or null if missing.")


def _check_size(value: Any, column: Column) -> Any:
    if type(value) in (int, float) and abs(value) > _MAX_NUMBER:
        limit = max([_MAX_NUMBER, *(1000 * abs(bound) for bound in column.bounds)])
        if abs(value) > limit:
            raise ValueError(f"the number is too large. The limit is {limit:g}, of either sign.")
    return value


def _flag(options: Json, name: str) -> bool:
    if options.get(name) not in (None, False, True):
        raise RequestError(f"`{name}` is true or false.", option=name)
    return bool(options.get(name))


def _example_value(column: Column) -> Any:
    if column.levels:
        return column.levels[0]
    if not (column.holds_numbers and column.bounds):
        return _FORMS[column.holds][1]
    middle = float(f"{column.bounds[0] / 2 + column.bounds[1] / 2:.4g}")
    if column.unit == "%":
        return f"{100 * middle:g}%"
    return round(middle) if column.holds == "integer" else middle
