"""JSON Lines, JSON arrays and Python objects as columns."""

import io
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.cells import cell_text
from steepest.tables.series import engine_works

MOST_NESTING = 32


def read_json(data: bytes) -> pl.DataFrame:
    """One row for each object. Nested objects become columns such as ``address.city``."""
    # Polars' parser overflows its stack on deep nesting, and blanks whole numbers beyond 64 bits.
    lines = data.count(b"\n") + 1
    if lines > 1000 and b"[" not in data and data.count(b"{") <= lines and engine_works():
        try:
            return pl.read_ndjson(io.BytesIO(data), infer_schema_length=None)
        except pl.exceptions.PolarsError:
            pass  # The reader below names the line.
    try:
        return from_records(_objects(data.decode()))
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> SteepestError:
    return SteepestError(
        f"its records are nested more than {MOST_NESTING} deep. Flatten them first."
    )


def _objects(text: str) -> Iterable[Any]:
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"(?:[\s,]|(?://|```).*)*")
    position = gap.match(text).end()  # type: ignore[union-attr]
    while position < len(text):
        try:
            value, end = decoder.raw_decode(text, position)
        except ValueError as error:
            raise SteepestError(f"it is not valid JSON ({error}). Correct that line.") from None
        yield from value if isinstance(value, list) else [value]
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
        if len(columns) > 5000 and len(columns) * rows > 100_000_000:
            raise SteepestError(
                "its records share too few keys to make a table. Give all the same keys."
            )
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
