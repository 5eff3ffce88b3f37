"""What the column encoders share. Each is fitted to one column, and turns it into features.

``numeric`` encoders serve linear models, distances and networks; the others serve trees. ``write``
encodes a column into a zeroed matrix. ``encode_value`` gives the same features for one value, and
is what keeps one-row prediction from a wide table under a millisecond.
"""

import math

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import Column
from steepest.tables.typing.dates import MICROSECONDS_PER_DAY

_TICKS_PER_DAY = {pl.Datetime: MICROSECONDS_PER_DAY, pl.Time: 1000 * MICROSECONDS_PER_DAY}


def to_float64(values: pl.Series) -> np.ndarray:
    """Float64 with NaN for missing; dates and times of day are in days."""
    dtype = values.dtype
    if type(dtype) in (pl.Float64, pl.Int64):
        return values.to_numpy().astype(np.float64, copy=False)
    ticks_per_day = _TICKS_PER_DAY.get(type(dtype), 1)
    # Unlike to_physical, a cast starts none of Polars' threads, which a later fork would lack.
    return values.cast(pl.Float64).to_numpy() / ticks_per_day


def from_float64(numbers: np.ndarray, column: Column) -> pl.Series:
    """The inverse of ``to_float64``. A column of whole numbers gets the nearest ones."""
    dtype = column.dtype
    if dtype != pl.Float64:
        numbers = np.rint(numbers * _TICKS_PER_DAY.get(type(dtype), 1))
    values = pl.Series(column.name, numbers, nan_to_null=True)
    return values if dtype == pl.Float64 else values.cast(pl.Int64, strict=False).cast(dtype)


def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean, and the standard deviation after mean imputation."""
    present, magnitude = values, float(np.abs(values).max(initial=0.0))
    if math.isnan(magnitude):
        present = values[~np.isnan(values)]
        magnitude = float(np.abs(present).max(initial=0.0))
    if not magnitude:
        return 0.0, 1.0
    present = present / magnitude  # Squares of very large values would overflow.
    mean = float(present.sum()) / len(present)
    present -= mean
    deviation = math.sqrt(np.square(present, out=present).sum() / len(values))
    # A deviation that is only rounding noise must not be scaled up.
    return mean * magnitude, deviation * magnitude if deviation > 1e-14 else max(magnitude, 1.0)


def is_scaling(centre: float, scale: float) -> bool:
    return math.isfinite(centre) and 0 < scale < math.inf


def check_fields(encoder: object, is_consistent: bool) -> None:
    if not is_consistent:
        raise SteepestError(f"the fields of its {type(encoder).__name__} contradict each other")
