"""Tables that are already in memory (frames, dicts, lists and matrices) as Polars frames."""

import contextlib
import datetime
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.formats.records import frame_from_records, series_from_values
from steepest.tables.layout.request import ReadRequest
from steepest.tables.options import ReadOptions
from steepest.tables.strings import column_names

if TYPE_CHECKING:
    import pandas as pd


def to_frame(source: Any, request: ReadRequest) -> pl.DataFrame:
    """``source`` as a frame. Columns without names get those of the options or the schema."""
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        schema, names = request.schema, list(map(str, source.columns))
        if schema and isinstance(source.columns, pandas.RangeIndex) and "0" not in schema.order:
            names = request.name_columns(None, source.shape[1])
        columns = zip(column_names(names), source.items(), strict=True)
        # Polars' own conversion needs PyArrow, and refuses mixed types.
        series = [_from_pandas(name, column) for name, (_, column) in columns]
        return pl.DataFrame(series if request.options.names else _time_index(source) + series)
    if pandas and isinstance(source, pandas.Series):
        source = source.astype(object).where(source.notna(), None).to_dict()
    if isinstance(source, Mapping):
        if not all(np.ndim(values) == 1 for values in source.values()):
            return frame_from_records([source])
        if len({len(values) for values in source.values()}) > 1:
            raise SteepestError("its columns differ in length. Give each the same number of rows.")
        return pl.DataFrame(
            [series_from_values(str(name), values) for name, values in source.items()]
        )
    if isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        return frame_from_records(source)
    if hasattr(source, "__arrow_c_stream__"):
        return pl.DataFrame(source)
    matrix = source if isinstance(source, np.ndarray) else np.array(source, dtype=object)
    if matrix.ndim != 2:
        raise SteepestError(
            f"a {type(source).__name__} of this shape is no table. Give a path, a pandas or Polars "
            "frame, a dict of columns, a list of dicts or a matrix."
        )
    names = request.name_columns(None, matrix.shape[1])
    return pl.DataFrame(list(map(series_from_values, names, matrix.T)))


def _time_index(frame: "pd.DataFrame") -> list[pl.Series]:
    """The levels of an index that holds times, as columns. Any other index only labels the rows."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    levels = [one.to_timestamp() if hasattr(one, "to_timestamp") else one for one in levels]
    if not any(level.dtype.kind == "M" or level.inferred_type == "date" for level in levels):
        return []
    names = column_names(str(level.name or "index") for level in levels)
    return [
        _from_pandas(name, level.to_series())
        for name, level in zip(names, levels, strict=True)
        if name not in frame.columns
    ]


def _from_pandas(name: str, column: "pd.Series") -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy())
    if dtype.kind in "mM" and isinstance(dtype, np.dtype):
        return pl.Series(name, column.dt.as_unit("us").to_numpy())
    if zone := getattr(dtype, "tz", None):
        utc = pl.Series(name, column.dt.tz_convert(None).dt.as_unit("us").to_numpy())
        if (offset := zone.utcoffset(None)) is not None:
            return _with_offset(utc, offset)
        with contextlib.suppress(pl.exceptions.ComputeError):  # Otherwise it is text, below.
            return utc.dt.convert_time_zone(str(zone))
    if dtype.name == "category":
        series = series_from_values(name, column.astype(object).to_numpy(na_value=None))
        return series.cast(pl.String).cast(pl.Categorical)
    is_flat = dtype.kind in "biufOU" and "[" not in dtype.name.replace("[pyarrow]", "")
    if len(column) > 1000 and "pyarrow" in sys.modules and is_flat and dtype.name != "object":
        return pl.Series(name, column)
    return series_from_values(name, column.to_numpy(dtype=object, na_value=None))


def _with_offset(utc: pl.Series, offset: datetime.timedelta | None) -> pl.Series:
    """Polars has no type for a fixed offset such as +05:30, so such times become text."""
    if not offset:
        return utc.cast(pl.Datetime("us", "UTC"))
    suffix = datetime.timezone(offset).tzname(None).removeprefix("UTC")
    return (utc + offset).dt.to_string(f"%F %T%.f{suffix}")


def normalise_columns(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """Unnest struct columns, and apply ``options.names`` or clean up the frame's own names."""
    while pl.Struct in frame.dtypes:
        nested = [column.name for column in frame if column.dtype == pl.Struct]
        frame = frame.unnest(nested, separator=".")
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "U")[0] in "+-":
            offset = datetime.datetime.strptime(str(dtype.time_zone), "%z").utcoffset()
            utc = frame[name].to_physical().cast(pl.Datetime(dtype.time_unit))
            frame = pl.DataFrame(frame.to_dict() | {name: _with_offset(utc, offset)})
    names = ReadRequest(options).name_columns(frame.columns, frame.width)
    if names == frame.columns:
        return frame
    return pl.DataFrame(list(map(pl.Series.alias, frame, names)))
