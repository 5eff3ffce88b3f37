"""Which way a column moves the prediction, from the same shuffles that give its importance."""

import numpy as np
import polars as pl

from steepest.diagnosis.records import Driver
from steepest.model_selection.bins import bin_table
from steepest.report.formatting import column_value, shortened

_N_BINS, _MAX_LEVELS = 5, 12
_MIN_ROWS = 5  # In a bin, for its effect to be told.
_MIN_CAPTURED = 0.1
_MONOTONIC_SHARE = 0.75  # Of the effect's range, that must lie between its two ends.


def describe_effect(
    column: pl.Series, donors: np.ndarray, changes: np.ndarray, outputs: np.ndarray
) -> tuple[Driver, int] | None:
    """The column's effect, and the one of ``outputs`` on which it is largest.

    Row i was given the value of row ``donors[i]``, and its prediction moved by ``changes[i]``.
    With an effect for each bin, that is effect[new bin] − effect[old bin], a least-squares problem.
    """
    is_ordered = column.dtype.is_numeric() or column.dtype.is_temporal()
    bins = _fifths(column) if is_ordered else _levels(column)
    indicators = np.eye(bins.max() + 1)[bins]
    moves, changes = indicators[donors] - indicators, changes[:, outputs]
    effects = np.linalg.lstsq(moves, changes)[0]
    # Bin 0 has the gaps and the rare levels.
    shown = np.flatnonzero(np.bincount(bins)[1:] >= _MIN_ROWS) + 1
    # Bins of a date, say, cannot show the effect of its weekday.
    is_captured = np.sum((moves @ effects) ** 2) > _MIN_CAPTURED * np.sum(changes**2)
    if len(shown) < 2 or not is_captured:
        return None
    output = int(np.ptp(effects[shown], axis=0).argmax())
    effect = effects[shown, output]
    ends, direction = (effect.argmin(), effect.argmax()), "levels"
    if is_ordered:
        direction = "dips" if effect[0] + effect[-1] > effect.min() + effect.max() else "peaks"
    if is_ordered and abs(effect[-1] - effect[0]) >= _MONOTONIC_SHARE * np.ptp(effect):
        ends, direction = (0, -1), "rises" if effect[-1] > effect[0] else "falls"
    start, end = (_typical(column.filter(bins == shown[place])) for place in ends)
    change = float(effect[ends[1]] - effect[ends[0]])
    return Driver(column.name, direction, start, end, change), int(outputs[output])


def _fifths(column: pl.Series) -> np.ndarray:
    """By middle rank, so that a value which fills most of the column has a bin to itself."""
    places = (column.fill_nan(None) if column.dtype.is_float() else column).rank() - 0.5
    return (places * _N_BINS // places.count() + 1).fill_null(0).cast(pl.Int64).to_numpy()


def _levels(column: pl.Series) -> np.ndarray:
    codes = bin_table(column.to_frame()).codes[:, 0].astype(np.int64)  # The commonest first.
    return np.where(codes < _MAX_LEVELS, codes + 1, 0)


def _typical(values: pl.Series) -> str:
    middle = values.sort()[len(values) // 2]
    if values.dtype.is_numeric():
        return column_value(middle if abs(middle) < 10_000 else float(f"{middle:.3g}"))
    return shortened(middle.date() if values.dtype == pl.Datetime else middle, 30)
