"""JSON, JSON Lines and Python records as columns."""

import contextlib
import datetime
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.memory import check_cells, max_cells
from steepest.tables.schema import Schema
from steepest.tables.strings import column_names
from steepest.tables.typing.cells import cell_text

_MAX_NESTING = 32  # Deeper objects stay text.


def read_json(data: bytes, schema: Schema | None) -> pl.DataFrame | list[list[Any]]:
    """Named columns, or a grid if the rows are lists. Nested objects give ``address.city``."""
    # Polars' parser overflows its stack on deep nesting, and gives null for integers over 64 bits.
    n_lines = data.count(b"\n") + 1
    if n_lines > 1000 and b"[" not in data and data.count(b"{") <= n_lines:
        keys = set(re.findall(rb'"[^"]*"\s*:', data[:200_000]))
        with contextlib.suppress(pl.exceptions.PolarsError):  # The slow path reports the line.
            if len(keys) * n_lines <= max_cells():
                cells = pl.read_ndjson(io.BytesIO(data), infer_schema_length=None)
                # One fraction among long ids would have made floats of them all.
                if not any((one.abs() > 2**53).any() for one in cells if one.dtype == pl.Float64):
                    return cells
    try:
        values = iter(_decode_values(data.decode()))
        rows: Any = list(itertools.islice(values, 2))
        rows = _document_rows(rows[0], schema) if len(rows) == 1 else itertools.chain(rows, values)
        rows = iter(rows)
        first = list(itertools.islice(rows, 1))
        rows = itertools.chain(first, rows)
        if not (first and isinstance(first[0], list)):
            return frame_from_records(rows)
        if any(isinstance(cell, dict) for cell in first[0]):  # Pages of records.
            return frame_from_records(itertools.chain.from_iterable(rows))
        grid = [list(map(cell_text, row)) for row in rows]
        check_cells(len(grid), width := max(map(len, grid)))
        return [row + [None] * (width - len(row)) for row in grid]
    except RecursionError:
        raise SteepestError("its records are nested too deeply. Flatten them first.") from None
    except TypeError:
        raise SteepestError(
            "it mixes lists of cells with other values. Write all rows alike."
        ) from None


def _document_rows(document: Any, schema: Schema | None) -> Iterable[Any]:
    """The rows of a JSON document, in any of pandas' orients or a web service's envelope."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names, members = list(document), list(document.values())
    scalars = [name for name in names if not isinstance(document[name], list | dict)]
    if schema and any(name in schema for name in scalars):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        header = list(map(str, document["columns"]))
        return [dict(zip(header, row, strict=False)) for row in document["data"]]
    if rows := max(_row_lists(document), key=len, default=None):
        return rows
    if all(isinstance(member, list) for member in members) and len(set(map(len, members))) == 1:
        return (dict(zip(names, row, strict=True)) for row in zip(*members, strict=True))
    if len(members) < 2 or not all(
        isinstance(member, dict) and member.keys() == members[0].keys() for member in members
    ):
        return [document]
    # An object of objects is orient="columns" if each has one type and row numbers for keys.
    if (
        not any(map(str.isdigit, names))
        and all(len(set(map(type, member.values())) - {type(None), int}) <= 1 for member in members)
        and (len(members[0]) > len(members) or all(map(str.isdigit, members[0])))
    ):
        return ({name: document[name][row] for name in names} for row in members[0])
    return members


def _row_lists(document: dict[str, Any]) -> Iterator[list[Any]]:
    """Every list of objects or of lists in the document, at any depth."""
    for name, member in document.items():
        if isinstance(member, dict) and name != "schema":  # pandas describes its columns there.
            yield from _row_lists(member)
        elif isinstance(member, list) and member and isinstance(member[0], dict | list):
            yield member


def _decode_values(text: str) -> Iterable[Any]:
    """Consecutive JSON values, skipping commas, comments and Markdown fences between them."""
    decoder, separator = json.JSONDecoder(strict=False), re.compile(r"(?:[\s,]|(?://|```).*)*")
    position = separator.match(text).end()  # type: ignore[union-attr]
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
        except ValueError as error:
            raise SteepestError(f"it is not valid JSON ({error}). Correct that line.") from None
        yield value
        position = separator.match(text, end).end()  # type: ignore[union-attr]


def frame_from_records(records: Iterable[Any]) -> pl.DataFrame:
    """One row for each mapping. A key that a record lacks is null there."""
    rows = list(records)
    for number, record in enumerate(rows, 1):
        if not isinstance(record, Mapping):
            raise SteepestError(
                f'record {number:,} has no names. Give each row as an object: {{"name": value}}.'
            )
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    check_cells(len(rows), len(names))
    columns: list[pl.Series] = []
    for name in names:
        values = [row.get(name) for row in rows]
        if nested := [value for value in values if isinstance(value, dict)]:
            check_cells(len(rows), len(set().union(*nested)))
            values = [one if isinstance(one, dict) else cell_text(one) for one in values]
            columns += _flatten([{} if value is None else {str(name): value} for value in values])
        else:
            columns.append(series_from_values(str(name), values))
    return pl.DataFrame(
        list(map(pl.Series.alias, columns, column_names(one.name for one in columns)))
    )


def _flatten(objects: list[dict[str, Any]]) -> list[pl.Series]:
    try:
        frame = pl.json_normalize(
            objects, max_level=_MAX_NESTING, strict=False, infer_schema_length=None
        )
    except pl.exceptions.PolarsError as error:
        raise SteepestError(f"its nested values mix kinds ({error}). Write them alike.") from None
    return frame.get_columns()


def series_from_values(name: str, values: Sequence[Any] | np.ndarray) -> pl.Series:
    """A column of one type if the values have one, or else of their text."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pl.Series(name, values)
    values = list(values)
    types = set(map(type, values)) - {type(None)}
    are_numbers = types in ({int}, {int, float}) and all(
        abs(value) < 2**53 for value in values if type(value) is int
    )
    if are_numbers or types in ({str}, {bool}, {float}, {datetime.date}, {datetime.time}):
        return pl.Series(name, values, pl.Float64 if float in types else None)
    if types and all(issubclass(one, datetime.timedelta) for one in types):
        return pl.Series(name, values, pl.Duration("us"))
    texts = list(map(cell_text, values))
    if float in types and any("," in value for value in values if type(value) is str):
        # A true 1.234 must not be taken for thousands, as text beside 3,5 would be.
        pairs = zip(texts, values, strict=True)
        texts = [
            f"{x:.4f}" if type(x) is float and (t or "")[-4:-3] == "." else t for t, x in pairs
        ]
    return pl.Series(name, texts, pl.String)
