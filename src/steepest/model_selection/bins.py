"""A table as small integer codes, with the words for each cut, for quick sums over its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.report.words import shortened

SLOTS = 32
OTHER, MISSING = 30, 31
# Tails get finer cuts, since that is where models go wrong.
_QUANTILES = np.r_[0.005, 0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.995]


@dataclass
class Bins:
    """``codes`` is (rows, columns). An ordered column's code k holds values up to ``cuts[k]``;
    a category's code k is the level ``cuts[k]``.
    """

    names: list[str]
    codes: np.ndarray
    ordered: np.ndarray
    cuts: list[list[Any]]

    def totals(self, rows: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """In each (column, slot): the sum of ``values``, one for each of ``rows``, or the count."""
        width = len(self.names)
        cells = (self.codes[rows] + SLOTS * np.arange(width)).ravel()
        weights = None if values is None else np.repeat(values, width)
        return np.bincount(cells, weights, minlength=width * SLOTS).reshape(width, SLOTS)

    def explained(self, outcomes: np.ndarray) -> np.ndarray:
        """The share of the variance of (rows, K) ``outcomes`` that each column explains alone."""
        rows = np.arange(len(outcomes))
        centred = outcomes - outcomes.mean(axis=0)
        counts = self.totals(rows)
        between = sum(self.totals(rows, one) ** 2 for one in centred.T) / np.maximum(counts, 1)
        left = 1 - between.sum(axis=1) / ((centred**2).sum() or 1)
        # Each slot's mean also fits some noise.
        return 1 - left * (len(rows) - 1) / np.maximum(len(rows) - (counts > 0).sum(axis=1), 1)

    def cut_text(self, column: int, slot: int) -> str:
        cut = self.cuts[column][slot]
        if isinstance(cut, float):
            is_year = (
                1800 < cut < 2100 and 1500 < self.cuts[column][0] <= self.cuts[column][-1] < 2100
            )
            return f"{cut:.12g}" if is_year else f"{cut:,.12g}"
        return shortened(cut, 40)


def bin_table(frame: pl.DataFrame) -> Bins:
    codes = np.empty(frame.shape, np.uint8)
    ordered = np.array([one.is_numeric() or one.is_temporal() for one in frame.dtypes], bool)
    cuts = []
    for place, column in enumerate(frame):
        codes[:, place], its_cuts = (_bin_ordered if ordered[place] else _bin_levels)(column)
        cuts.append(its_cuts)
    return Bins(frame.columns, codes, ordered, cuts)


def _bin_ordered(column: pl.Series) -> tuple[np.ndarray, list[Any]]:
    physical = column.to_physical()
    values = physical.cast(pl.Float64).to_numpy()
    known = np.sort(values[np.isfinite(values)])
    cuts = np.unique(known)
    if len(cuts) > OTHER:
        cuts = np.unique(known[(_QUANTILES * len(known)).astype(int)])
        if column.dtype.is_numeric() and len(cuts) > 1:
            # Round each cut as far as the gap to the next allows, so that a rule reads well.
            digits = -np.floor(np.log10(np.gradient(cuts))).astype(int)
            cuts = np.unique(
                [round(*pair) for pair in zip(cuts.tolist(), digits.tolist(), strict=True)]
            )
    codes = np.where(np.isnan(values), MISSING, np.searchsorted(cuts, values))
    if column.dtype.is_temporal():
        return codes, pl.Series(cuts).cast(physical.dtype).cast(column.dtype).to_list()
    return codes, (cuts + 0.0).tolist()


def _bin_levels(column: pl.Series) -> tuple[np.ndarray, list[Any]]:
    text = column.cast(pl.String).rename("level")
    counts = text.drop_nulls().value_counts().sort("count", "level", descending=[True, False])
    levels = counts["level"].head(OTHER).to_list()
    codes = text.cast(pl.Enum(levels), strict=False).to_physical().fill_null(OTHER).to_numpy()
    return np.where(text.is_null().to_numpy(), MISSING, codes), levels
