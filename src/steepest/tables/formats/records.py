"""JSON Lines, JSON arrays and Python objects as columns."""

import contextlib
import io
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.memory import check_cells, most_cells
from steepest.tables.schema import Schema
from steepest.tables.typing.cells import cell_text

MOST_NESTING = 32


def read_json(data: bytes, schema: Schema | None) -> tuple[pl.DataFrame, bool]:
    """The cells, and whether their columns have names. Nested objects give ``address.city``."""
    # Polars' parser overflows its stack on deep nesting, and blanks whole numbers beyond 64 bits.
    lines = data.count(b"\n") + 1
    if lines > 1000 and b"[" not in data and data.count(b"{") <= lines:
        keys = set(re.findall(rb'"[^"]*"\s*:', data[:200_000]))
        with contextlib.suppress(pl.exceptions.PolarsError):  # The reader below names the line.
            if len(keys) * lines <= most_cells():
                return pl.read_ndjson(io.BytesIO(data), infer_schema_length=None), True
    try:
        values = iter(_values(data.decode()))
        rows: Any = list(itertools.islice(values, 2))
        rows = _rows_in(rows[0], schema) if len(rows) == 1 else itertools.chain(rows, values)
        rows = iter(rows)
        first = list(itertools.islice(rows, 1))
        rows = itertools.chain(first, rows)
        if not (first and isinstance(first[0], list)):
            return from_records(rows), True
        if any(isinstance(cell, dict) for cell in first[0]):  # Pages of records.
            return from_records(itertools.chain.from_iterable(rows)), True
        return from_records(dict(enumerate(map(cell_text, row))) for row in rows), False
    except RecursionError:
        raise _too_deep() from None
    except TypeError:
        raise SteepestError(
            "it mixes lists of cells with other values. Write all rows alike."
        ) from None


def _rows_in(document: Any, schema: Schema | None) -> Iterable[Any]:
    """The rows of a JSON document, in the shapes that pandas and web services give it."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    names, parts = list(document), list(document.values())
    if schema and any(
        name in schema and not isinstance(document[name], list | dict) for name in names
    ):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [
            dict(zip(map(str, document["columns"]), row, strict=False)) for row in document["data"]
        ]
    if rows := max(_lists_of_rows(document), key=len, default=None):
        return rows
    if all(isinstance(part, list) for part in parts) and len(set(map(len, parts))) == 1:
        return (dict(zip(names, row, strict=True)) for row in zip(*parts, strict=True))
    if len(parts) < 2 or not all(
        isinstance(one, dict) and one.keys() == parts[0].keys() for one in parts
    ):
        return [document]
    # An object of objects: in a column the values are of one type, and the keys often count.
    if (
        not any(map(str.isdigit, names))
        and all(len(set(map(type, part.values())) - {type(None), int}) <= 1 for part in parts)
        and (len(parts[0]) > len(parts) or all(map(str.isdigit, parts[0])))
    ):
        return ({name: document[name][row] for name in names} for row in parts[0])
    return parts


def _lists_of_rows(document: dict[str, Any]) -> Iterator[list[Any]]:
    for name, part in document.items():
        if isinstance(part, dict) and name != "schema":  # pandas describes its columns there.
            yield from _lists_of_rows(part)
        elif isinstance(part, list) and part and isinstance(part[0], dict | list):
            yield part


def _too_deep() -> SteepestError:
    return SteepestError(
        f"its records are nested more than {MOST_NESTING} deep. Flatten them first."
    )


def _values(text: str) -> Iterable[Any]:
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"(?:[\s,]|(?://|```).*)*")
    position = gap.match(text).end()  # type: ignore[union-attr]
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
        except ValueError as error:
            raise SteepestError(f"it is not valid JSON ({error}). Correct that line.") from None
        yield value
        position = gap.match(text, end).end()  # type: ignore[union-attr]


def _flattened(
    record: Mapping[Any, Any], prefix: str = "", depth: int = 0
) -> Iterable[tuple[str, Any]]:
    if depth > MOST_NESTING:
        raise _too_deep()
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def from_records(records: Iterable[Any]) -> pl.DataFrame:
    columns: dict[str, list[Any]] = {}
    rows = 0
    for record in records:
        if not isinstance(record, Mapping):
            raise SteepestError(
                f'record {rows + 1:,} has no names. Give each row as an object: {{"name": value}}.'
            )
        for name, value in dict(_flattened(record)).items():
            values = columns.setdefault(name, [])
            values += [None] * (rows - len(values))
            values.append(value)
        rows += 1
        if not rows % 64:
            check_cells(rows, len(columns))
    return pl.DataFrame(
        [
            from_values(name, values + [None] * (rows - len(values)))
            for name, values in columns.items()
        ]
    )


def from_values(name: str, values: Sequence[Any] | np.ndarray) -> pl.Series:
    """A column of one type if the values have one, or else of their text."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return pl.Series(name, values)
    values = list(values)
    types = set(map(type, values)) - {type(None)}
    if types in ({str}, {bool}, {float}) or (
        types
        and types <= {int, float}
        and all(abs(value) < 2**53 for value in values if type(value) is int)
    ):
        return pl.Series(name, values, pl.Float64 if float in types else None)
    return pl.Series(name, list(map(cell_text, values)), pl.String)


def from_pandas(frame: Any, names: list[str]) -> pl.DataFrame:
    """Column by column, since Polars' own conversion needs PyArrow and refuses mixed columns."""
    columns = []
    for name, (_, column) in zip(names, frame.items(), strict=True):
        dtype = column.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            columns.append(pl.Series(name, column.to_numpy()))
        elif dtype.kind in "mM" and (isinstance(dtype, np.dtype) or hasattr(dtype, "tz")):
            zone = getattr(dtype, "tz", None)
            values = (column.dt.tz_convert(None) if zone else column).dt.as_unit("us").to_numpy()
            series = pl.Series(name, values)
            columns.append(series.dt.replace_time_zone("UTC") if zone else series)
        elif (
            len(column) > 1000
            and dtype.name not in ("object", "category")
            and "pyarrow" in sys.modules
            and dtype.kind in "biufOU"
            and "[" not in dtype.name.replace("[pyarrow]", "")
        ):
            columns.append(pl.Series(name, column))
        else:
            series = from_values(
                name,
                column.astype(object).to_numpy(na_value=None)
                if dtype.name == "category"
                else column.to_numpy(dtype=object, na_value=None),
            )
            if dtype.name == "category":
                series = series.cast(pl.String).cast(pl.Categorical)
            columns.append(series)
    return pl.DataFrame(columns)
