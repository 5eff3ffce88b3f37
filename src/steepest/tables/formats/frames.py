"""Tables that are already in memory (frames, dicts, lists and matrices) as Polars frames."""

import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.formats.records import frame_from_records, series_from_values
from steepest.tables.layout.header import name_columns
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Schema
from steepest.tables.strings import column_names

if TYPE_CHECKING:
    import pandas as pd


def to_frame(
    source: Any, options: ReadOptions, schema: Schema | None, optional: Collection[str]
) -> pl.DataFrame:
    """``source`` as a frame. Columns without names get those of ``options`` or ``schema``."""
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame):
        if schema and isinstance(source.columns, pandas.RangeIndex) and "0" not in schema.order:
            names = name_columns(None, source.shape[1], options, schema, optional)
            return _from_pandas(source, names)
        return _from_pandas(source, column_names(map(str, source.columns)))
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
    names = name_columns(None, matrix.shape[1], options, schema, optional)
    return pl.DataFrame(list(map(series_from_values, names, matrix.T)))


def _from_pandas(frame: "pd.DataFrame", names: list[str]) -> pl.DataFrame:
    """Convert column by column: Polars' own conversion needs PyArrow and refuses mixed types."""
    columns = zip(names, frame.items(), strict=True)
    return pl.DataFrame([_from_pandas_column(name, column) for name, (_, column) in columns])


def _from_pandas_column(name: str, column: "pd.Series") -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy())
    if dtype.kind in "mM" and (isinstance(dtype, np.dtype) or hasattr(dtype, "tz")):
        zone = getattr(dtype, "tz", None)
        values = (column.dt.tz_convert(None) if zone else column).dt.as_unit("us").to_numpy()
        series = pl.Series(name, values)
        return series.dt.replace_time_zone("UTC") if zone else series
    if dtype.name == "category":
        series = series_from_values(name, column.astype(object).to_numpy(na_value=None))
        return series.cast(pl.String).cast(pl.Categorical)
    is_flat = dtype.kind in "biufOU" and "[" not in dtype.name.replace("[pyarrow]", "")
    if len(column) > 1000 and "pyarrow" in sys.modules and is_flat and dtype.name != "object":
        return pl.Series(name, column)
    return series_from_values(name, column.to_numpy(dtype=object, na_value=None))


def normalise_columns(frame: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    """Unnest struct columns, and apply ``options.names`` or clean up the frame's own names."""
    while pl.Struct in frame.dtypes:
        nested = [column.name for column in frame if column.dtype == pl.Struct]
        frame = frame.unnest(nested, separator=".")
    names = name_columns(frame.columns, frame.width, options, None, ())
    if names == frame.columns:
        return frame
    return pl.DataFrame(list(map(pl.Series.alias, frame, names)))
