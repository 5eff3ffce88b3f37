"""One column's distribution in training: what is usual in it, and how to make new values so."""

import abc
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.dependence.time_columns import is_year
from steepest.tables import Column
from steepest.tables.encoding.columns import from_float64, to_float64
from steepest.tables.schema import Immutable
from steepest.tables.series import distinct, map_values, null_mask, value_counts

# The state of a cell. FOREIGN is a number far outside the training range, or an unseen level.
USUAL, GAP, OUTSIDE, FOREIGN = range(4)
_N_QUANTILES, _MAX_LEVELS = 50, 30
# How far the fences lie from the median, in distances from that to the end of the training range.
_NEAREST_FENCE, _FURTHEST_FENCE = 3.0, 30.0
_FUTURE = 100.0  # How far time may advance: in years, or for a counter in widths of its range.


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnProfile(Immutable, abc.ABC):
    column: Column
    rows: int
    gaps: int
    advances: bool  # Whether values beyond the range are expected, as of a column of times.

    @abc.abstractmethod
    def states(self, values: pl.Series) -> np.ndarray:
        """Each cell's state."""

    @abc.abstractmethod
    def is_usual(self, value: Any) -> bool:
        """Whether a cell that is not null is surely no gap and not foreign. It is for speed."""

    @abc.abstractmethod
    def distance(self, values: pl.Series) -> tuple[float, int]:
        """How far the values that are present lie from training's, from 0 to 1; and their count."""

    @abc.abstractmethod
    def restored(self, values: pl.Series, rng: np.random.Generator) -> pl.Series:
        """``values``, changed as little as will give them the distribution of training."""

    def draw(self, n_rows: int, rng: np.random.Generator) -> pl.Series:
        return self.restored(pl.Series(self.column.name, [None] * n_rows, self.column.dtype), rng)

    @property
    def present_rows(self) -> int:
        return self.rows - self.gaps

    @property
    def foreign(self) -> int:
        """How many foreign cells to expect among as many new rows as training had."""
        return 0

    def _gaps_to_fill(self, is_gap: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The indices of the gaps beyond training's share."""
        return rng.permutation(np.flatnonzero(is_gap))[round(len(is_gap) * self.gaps / self.rows) :]

    def _check_loaded(self) -> None:
        if not (0 <= self.gaps <= self.rows < 2**53 and self.rows and self._is_sound()):
            raise SteepestError(f"its profile of {self.column.name[:80]!r} is impossible")

    @abc.abstractmethod
    def _is_sound(self) -> bool: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberProfile(ColumnProfile):
    """Of numbers, booleans, or times in days. Zeros are apart, since no change of unit moves them.

    A quantile lies midway between two rows' values, and ``bounds`` are rounded outwards, so a value
    is kept only if it recurs.
    """

    zeros: int
    quantiles: np.ndarray  # Of the values other than 0.
    bounds: tuple[float, float]
    fences: tuple[float, float]

    @classmethod
    def fit(cls, values: pl.Series, column: Column, advances: bool = False) -> Self:
        known = _present(_numbers(values, column))
        others, quantiles = known[known != 0], np.empty(0)
        bounds = fences = (-math.inf, math.inf)
        if len(others):
            places = _even_shares(_N_QUANTILES) * (len(others) - 1)
            below = places.astype(int)
            quantiles = others[below] / 2 + others[np.minimum(below + 1, len(others) - 1)] / 2
            low, high = bounds = _rounded_outwards(known[0], known[-1])
            fences = _fences(quantiles, low, high, column.holds == "integer")
            if column.kind not in ("number", "date"):
                fences = -math.inf, math.inf
            elif column.kind == "date" or is_year(values):
                fences = fences[0], high + _FUTURE * (365.25 if column.kind == "date" else 1)
            elif advances:
                fences = min(fences[0], 0), high + max(_FUTURE * (high - low), abs(high))
        return cls(
            column=column,
            rows=len(values),
            gaps=len(values) - len(known),
            advances=advances,
            zeros=len(known) - len(others),
            quantiles=quantiles,
            bounds=bounds,
            fences=fences,
        )

    def present(self, values: pl.Series) -> np.ndarray:
        """The numbers that are not missing, sorted."""
        return _present(_numbers(values, self.column))

    def states(self, values: pl.Series) -> np.ndarray:
        numbers, states = _numbers(values, self.column), np.zeros(len(values), np.int8)
        if not self.advances:
            states[(numbers < self.bounds[0]) | (numbers > self.bounds[1])] = OUTSIDE
        states[(numbers < self.fences[0]) | (numbers > self.fences[1])] = FOREIGN
        states[np.isnan(numbers)] = GAP
        return states

    def is_usual(self, value: Any) -> bool:
        low, high = self._typed_fences
        is_inside = (low is None or low <= value) and (high is None or value <= high)
        return is_inside and value not in self.column.markers

    @cached_property
    def _typed_fences(self) -> tuple[Any, ...]:
        """As dates, if the column holds those; with None for one beyond the calendar."""
        if self.column.kind not in ("date", "time"):
            return self.fences
        days = np.array([np.ceil(self.fences[0]), np.floor(self.fences[1])])
        is_in_calendar = (days > -700_000) & (days < 2_900_000)
        return (*from_float64(np.where(is_in_calendar, days, np.nan), self.column),)

    def clipped(self, values: pl.Series) -> pl.Series:
        return from_float64(_numbers(values, self.column).clip(*self.bounds), self.column)

    @cached_property
    def distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted values; and the share of the numbers that come before each, and then 1."""
        others = (self.present_rows - self.zeros) / _N_QUANTILES
        values, weights = self.quantiles, np.full(len(self.quantiles), others)
        if self.zeros:
            place = np.searchsorted(values, 0)
            values, weights = np.insert(values, place, 0), np.insert(weights, place, self.zeros)
        return values, np.append(0, weights.cumsum() / (weights.sum() or 1))

    def quantile(self, shares: np.ndarray) -> np.ndarray:
        values, before = self.distribution
        return values[np.searchsorted(before[1:-1], shares)]

    def distance(self, values: pl.Series) -> tuple[float, int]:
        present = self.present(values)
        return kolmogorov_distance(present, *self.distribution), len(present)

    def restored(self, values: pl.Series, rng: np.random.Generator) -> pl.Series:
        """Each number moves to the quantile of its own rank, unless it is there already."""
        if self.gaps == self.rows:
            return values
        numbers, (support, before) = _numbers(values, self.column).copy(), self.distribution
        is_gap = np.isnan(numbers)
        rows = rng.permutation(np.flatnonzero(~is_gap))  # So that ties are broken at random.
        rows, ranks = rows[np.argsort(numbers[rows], kind="stable")], _even_shares(len(rows))
        low, high = (
            before[support.searchsorted(numbers[rows], side)] for side in ("left", "right")
        )
        moves = (ranks < low - 1 / _N_QUANTILES) | (ranks > high + 1 / _N_QUANTILES)
        moves = (moves & (not self.advances)) | (self.states(values)[rows] != USUAL)
        numbers[rows[moves]] = self.quantile(ranks[moves])
        filled = self._gaps_to_fill(is_gap, rng)
        numbers[filled] = self.quantile(_even_shares(len(filled)))
        return from_float64(numbers, self.column)

    def _is_sound(self) -> bool:
        others, quantiles = self.present_rows - self.zeros, self.quantiles
        return (
            self.column.holds != "label"
            and min(self.zeros, others) >= 0
            and (quantiles.shape, quantiles.dtype) == ((_N_QUANTILES * (others > 0),), np.float64)
            and bool((np.diff([self.bounds[0], *quantiles, self.bounds[1]]) >= 0).all())
            and (not others or bool(np.isfinite(self.bounds).all()))
            and self.fences[0] <= self.fences[1]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelProfile(ColumnProfile):
    """Of categories, of numbers that name a series, or of free text, of which nothing is kept."""

    counts: dict[Any, int]  # Of the commonest levels that recur; for numbers, of them all.
    singletons: int  # The levels that occur once. As many new ones are due (Good and Turing).

    @classmethod
    def fit(cls, values: pl.Series, column: Column, advances: bool = False) -> Self:
        counts = {} if column.kind == "text" else value_counts(values)
        counts.pop(None, None)
        ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        if column.holds == "label":
            ranked = [pair for pair in ranked[:_MAX_LEVELS] if pair[1] > 1]
        return cls(
            column=column,
            rows=len(values),
            gaps=values.null_count(),
            advances=advances,
            counts=dict(ranked),
            singletons=sum(count == 1 for count in counts.values()),
        )

    @property
    def foreign(self) -> int:
        return self.singletons

    @cached_property
    def _known(self) -> frozenset[Any]:
        """Empty if any level will do, as when there were too many to store."""
        known = self.column.known if self.column.holds == "label" else frozenset(self.counts)
        return frozenset() if self.advances else known

    @cached_property
    def levels(self) -> list[Any]:
        """Those that have a bin of their own. One more bin is for the rest."""
        return list(self.counts)[:_MAX_LEVELS]

    @cached_property
    def shares(self) -> np.ndarray:
        """Of the cells that are present, in each bin."""
        counts, total = [self.counts[level] for level in self.levels], self.present_rows
        return np.array([*counts, total - sum(counts)]) / max(total, 1)

    def bins(self, values: pl.Series) -> np.ndarray:
        """Each cell's bin, or -1 for a gap."""
        places = {level: place for place, level in enumerate(self.levels)}
        bins = map_values(values, places, pl.Int64).to_numpy()
        return np.where(null_mask(values), -1, np.fmin(bins, len(places))).astype(np.intp)

    def shares_in(self, bins: np.ndarray) -> np.ndarray:
        counts = np.bincount(bins + 1, minlength=len(self.shares) + 1)[1:]
        return counts / max(counts.sum(), 1)

    def states(self, values: pl.Series) -> np.ndarray:
        states = null_mask(values) * np.int8(GAP)
        if self._known and (unseen := set(distinct(values)) - self._known):
            states[~null_mask(map_values(values, dict.fromkeys(unseen, 1), pl.Int8))] = FOREIGN
        return states

    def is_usual(self, value: Any) -> bool:
        return not self._known or value in self._known

    def distance(self, values: pl.Series) -> tuple[float, int]:
        """The largest change in one bin's share."""
        if not values.count() or self.gaps == self.rows:
            return 0.0, 0
        return float(np.abs(self.shares_in(self.bins(values)) - self.shares).max()), values.count()

    def restored(self, values: pl.Series, rng: np.random.Generator) -> pl.Series:
        """Rows move from the levels that have too many to those that have too few."""
        bins = self.bins(values)
        shares = self.shares_in(bins)
        leaving = np.append(1 - self.shares / np.maximum(shares, 1e-9), 0) * (not self.advances)
        moves = rng.random(len(bins)) < leaving[bins]
        moves |= (self.states(values) == FOREIGN) & (not self.singletons)
        moves[self._gaps_to_fill(bins < 0, rng)] = True
        wanted = self.shares * (moves | (bins >= 0)).sum()
        lacking = np.maximum(wanted - np.bincount(bins[~moves] + 1, None, len(wanted) + 1)[1:], 0)
        rows, cells = rng.permutation(np.flatnonzero(moves)), values.to_list()
        chosen = np.searchsorted(lacking.cumsum()[:-1], _even_shares(len(rows)) * lacking.sum())
        rare = sorted(self._known - {*self.levels}) or [None]
        for row, place, draw in zip(
            rows, chosen, rng.integers(len(rare), size=len(rows)), strict=True
        ):
            cells[row] = self.levels[place] if place < len(self.levels) else rare[draw]
        return pl.Series(values.name, cells, values.dtype)

    def _is_sound(self) -> bool:
        kind = {"label": str, "integer": int, "float": float}.get(self.column.holds)
        return (
            all(type(level) is kind and count > 0 for level, count in self.counts.items())
            and sum(self.counts.values()) <= self.present_rows
            and 0 <= self.singletons <= self.rows
        )


def kolmogorov_distance(
    values: np.ndarray, support: np.ndarray, before: np.ndarray, slack: float = 0.0
) -> float:
    """The largest gap between the distribution functions of sorted ``values`` and of training.

    ``slack`` lets each value be off by that share of itself.
    """
    if not (len(values) and len(support)):
        return 0.0
    margin = slack * np.abs(support)
    below = values.searchsorted(support - margin, "left") / len(values)
    up_to = values.searchsorted(support + margin, "right") / len(values)
    return float(max((below - before[:-1]).max(), (before[1:] - up_to).max(), 0))


def _numbers(values: pl.Series, column: Column) -> np.ndarray:
    """Floats, with NaN for a gap of any kind."""
    numbers = to_float64(values)
    return (
        np.where(np.isin(numbers, column.markers), np.nan, numbers) if column.markers else numbers
    )


def _present(numbers: np.ndarray) -> np.ndarray:
    return np.sort(numbers[np.isfinite(numbers)])


def _even_shares(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / max(count, 1)


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """To three digits of their difference, and of themselves."""
    width = (high / 2 - low / 2) or abs(low)
    steps = [
        10.0 ** max(math.floor(math.log10(min(width, abs(one) or width))) - 2, -300)
        for one in (low, high)
    ]
    # The product may round to the wrong side of a value that was round already.
    return (
        float(min(low, math.floor(low / steps[0]) * steps[0])),
        float(max(high, math.ceil(high / steps[1]) * steps[1])),
    )


def _fences(quantiles: np.ndarray, low: float, high: float, are_whole: bool) -> tuple[float, float]:
    """Limits that a new row from the same source hardly ever passes.

    A long tail's next record can be many times its last. So a fence lies as many times further out
    than the end of the range as that lies beyond the outer decile.
    """
    first, median, last = quantiles[
        [_N_QUANTILES // 10, _N_QUANTILES // 2, -1 - _N_QUANTILES // 10]
    ].tolist()
    # A column that piles up at one end of its range may still pass that end a little.
    least = max((high / 2 - low / 2) / 2 or abs(median), float(are_whole))

    def reach(to_end: float, to_decile: float) -> float:
        ratio = to_end / to_decile if to_decile else math.inf
        times = min(max(ratio, _NEAREST_FENCE), _FURTHEST_FENCE)
        return max(times * to_end, _NEAREST_FENCE * least)

    lower = median - reach(median - low, median - first)
    # An amount with a long upper tail is better judged by its logarithm, in which 0 is far off.
    if low > 0 and high - median > 3 * (median - low):
        lower = max(lower, low * min(low / median, 1 / _NEAREST_FENCE))
    return lower, median + reach(high - median, last - median)
