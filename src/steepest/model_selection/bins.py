"""A table as small integer codes with readable bin edges, for quick histograms of every column."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from typing import Any

import numpy as np
import polars as pl

from steepest.report.formatting import shortened

N_BINS = 32
# The last two bins hold what is beyond the edges (or a rare category), and missing values.
OTHER_BIN, MISSING_BIN = 30, 31
# Tails get finer bins, since that is where models go wrong.
_QUANTILES = np.r_[0.005, 0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.995]


@dataclass(kw_only=True)
class BinnedTable:
    """``codes`` is (rows, columns). In an ordered column j, bin k holds the values up to
    ``edges[j][k]``; in a categorical one, it holds the level ``edges[j][k]``.
    """

    names: list[str]
    codes: np.ndarray
    is_ordered: np.ndarray
    edges: list[list[Any]]

    def histogram(self, rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """For each (column, bin): the count of ``rows``, or the sum of their ``values``."""
        width = len(self.names)
        cells = (self.codes[rows] + N_BINS * np.arange(width)).ravel()
        weights = None if values is None else np.repeat(values, width)
        return np.bincount(cells, weights, minlength=width * N_BINS).reshape(width, N_BINS)

    def univariate_r2(self, outcomes: np.ndarray) -> np.ndarray:
        """For each column alone, the adjusted R² of its bins' means for (rows, K) ``outcomes``."""
        rows = np.arange(len(outcomes))
        centred = outcomes - outcomes.mean(axis=0)
        counts = self.histogram(rows)
        squared_sums = sum(self.histogram(rows, outcome) ** 2 for outcome in centred.T)
        between = squared_sums / np.maximum(counts, 1)
        unexplained = 1 - between.sum(axis=1) / ((centred**2).sum() or 1)
        degrees_of_freedom = np.maximum(len(rows) - (counts > 0).sum(axis=1), 1)
        return 1 - unexplained * (len(rows) - 1) / degrees_of_freedom

    def format_edge(self, column: int, code: int) -> str:
        edges = self.edges[column]
        edge = edges[code]
        if isinstance(edge, float):
            is_year = 1800 < edge < 2100 and 1500 < edges[0] <= edges[-1] < 2100
            return f"{edge:.12g}" if is_year else f"{edge:,.12g}"
        return shortened(str(edge).split(" 00:00:00")[0] if self.is_ordered[column] else edge, 40)


def bin_table(frame: pl.DataFrame) -> BinnedTable:
    codes = np.empty(frame.shape, np.uint8)
    is_ordered = np.array([kind.is_numeric() or kind.is_temporal() for kind in frame.dtypes], bool)
    edges = []
    for index, column in enumerate(frame):
        bin_column = _bin_ordered if is_ordered[index] else _bin_categorical
        codes[:, index], column_edges = bin_column(column)
        edges.append(column_edges)
    return BinnedTable(names=frame.columns, codes=codes, is_ordered=is_ordered, edges=edges)


def _bin_ordered(column: pl.Series) -> tuple[np.ndarray, list[Any]]:
    physical = column.to_physical()
    values = physical.cast(pl.Float64).to_numpy()
    known = np.sort(values[np.isfinite(values)])
    edges = np.unique(known)
    if len(edges) > OTHER_BIN:
        edges = np.unique(known[(_QUANTILES * len(known)).astype(int)])
        if column.dtype.is_numeric() and len(edges) > 1:
            # Round each edge as far as the spacing allows, so that a rule reads well.
            digits = -np.floor(np.log10(np.gradient(edges))).astype(int)
            edges = np.unique(list(map(round, edges.tolist(), digits.tolist())))
        elif isinstance(column.dtype, pl.Datetime):
            unit = "1d" if len(known) and column.dt.date().n_unique() > 2 * OTHER_BIN else "1s"
            dated = pl.Series(edges).cast(physical.dtype).cast(column.dtype).dt.truncate(unit)
            edges = np.unique(dated.to_physical().to_numpy())
    elif column.dtype.is_float() and len(edges) > 1:
        edges = np.array([*map(_roundest, edges[:-1].tolist(), edges[1:].tolist()), edges[-1]])
    codes = np.where(np.isnan(values), MISSING_BIN, np.searchsorted(edges, values))
    if column.dtype.is_temporal():
        return codes, pl.Series(edges).cast(physical.dtype).cast(column.dtype).to_list()
    return codes, (edges + 0.0).tolist()  # Adding zero turns -0.0 into 0.0.


def _roundest(value: float, following: float) -> float:
    """The shortest decimal from ``value`` up to the ``following`` value, which cuts just there."""
    for digits in range(3, 17):
        step = Decimal(value).adjusted() - digits + 1
        rounded = float(Decimal(repr(value)).quantize(Decimal(1).scaleb(step), ROUND_CEILING))
        if rounded < following:
            return rounded
    return value


def _bin_categorical(column: pl.Series) -> tuple[np.ndarray, list[Any]]:
    text = column.cast(pl.String).rename("level")
    counts = text.drop_nulls().value_counts().sort("count", "level", descending=[True, False])
    levels = counts["level"].head(OTHER_BIN).to_list()
    codes = text.cast(pl.Enum(levels), strict=False).to_physical().fill_null(OTHER_BIN).to_numpy()
    return np.where(text.is_null().to_numpy(), MISSING_BIN, codes), levels
