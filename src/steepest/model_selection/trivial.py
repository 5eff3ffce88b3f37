"""The guess to beat: the best constant for the metric or, in a series, the best naive forecast."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.metrics import METRICS, Metric
from steepest.model_selection.timeline import Timeline

_RECENT_PERIODS = (4, 12)
_RECENT_SHARE = 0.25
_MAX_HISTORY_VALUES = 500_000  # A season that needs more is not tried, as a model stores them.


class Guess(NamedTuple):
    name: str  # As it follows "guessing": "the median".
    predictions: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class NaiveForecasts:
    """The last value, recent means and the last season of each series.

    An outcome is a number, (1,), or the share of each class, (K,).
    """

    column: str | None
    keys: tuple[str, ...]
    series: pl.Series  # Their names.
    levels: dict[str, np.ndarray]  # By the guess's name: (series, outcome).
    seasons: dict[str, float]
    history: pl.DataFrame  # The "series" (a position) and "time" of the latest periods, by time.
    outcomes: np.ndarray  # The mean in each of those.

    @classmethod
    def fit(cls, data: Dataset, timeline: Timeline) -> Self:
        rows = np.flatnonzero(np.isfinite(timeline.times))
        timeline, outcomes = timeline.take(rows), data.outcomes(rows)
        names = timeline.series.unique().sort()
        times, period = np.unique(timeline.times, return_inverse=True)
        cell_ids = _positions(timeline.series, names) * len(times) + period
        cells, cell = np.unique(cell_ids, return_inverse=True)  # By series, then by time.
        series, time = cells // len(times), times[cells % len(times)]
        weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
        # One row of the overall shares joins each mean, so that no class is called impossible.
        prior = weights.mean() * (data.classes is not None)
        overall = np.average(outcomes, 0, weights)

        def means(group: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
            sums = np.column_stack([np.bincount(group, weights * used * one) for one in outcomes.T])
            return (sums + prior * overall) / (np.bincount(group, weights * used) + prior)[:, None]

        lengths = np.bincount(series)
        age = (lengths.cumsum()[series] - 1 - np.arange(len(cells)))[cell]  # In periods.
        windows = {f"mean over the last {n} periods": n for n in _RECENT_PERIODS}
        windows["recent mean"] = int(_RECENT_SHARE * len(times))
        levels = {"last value": means(series[cell], age == 0)} | {
            name: means(series[cell], age < n) for name, n in windows.items() if 1 < n < len(times)
        }
        if timeline.keys:
            levels["mean"] = means(series[cell])

        def in_last(season: float) -> np.ndarray:
            return time >= times[-1] - 1.1 * season

        seasons = {
            name: length
            for name, length in timeline.seasons().items()
            if in_last(length).sum() * outcomes.shape[1] <= _MAX_HISTORY_VALUES
        }
        kept = np.flatnonzero(in_last(max(seasons.values(), default=0)))
        kept = kept[np.argsort(time[kept], kind="stable")]
        return cls(
            column=timeline.column,
            keys=timeline.keys,
            series=names,
            levels=levels,
            seasons=seasons,
            history=pl.DataFrame({"series": series[kept], "time": time[kept]}),
            outcomes=means(cell)[kept],
        )

    def timeline_of(self, frame: pl.DataFrame) -> Timeline | None:
        """That of new rows, if they say which series they are of. Their times may be unknown."""
        if not {*self.keys} <= {*frame.columns}:
            return None
        if self.column is None:
            return Timeline.of_row_order(frame.height)
        if self.column not in frame.columns:
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(self.column))
        return Timeline.of(frame, self.column, self.keys)

    def guesses(self, timeline: Timeline, default: np.ndarray | float) -> Iterator[Guess]:
        """``default`` is for a series that has no past."""
        series = _positions(timeline.series, self.series)  # -1 picks the default, which is last.
        shape = len(series), *np.shape(default)
        whose = f"each {' and '.join(self.keys)}'s" if self.keys else "the"
        for name, values in self.levels.items():
            yield Guess(f"{whose} {name}", np.vstack([values, default])[series].reshape(shape))
        outcomes = np.vstack([self.outcomes, default])
        for name, length in self.seasons.items():
            predictions = outcomes[self._earlier(series, timeline, length)].reshape(shape)
            yield Guess(f"{whose} value at the same point of the last known {name}", predictions)

    def _earlier(self, series: np.ndarray, timeline: Timeline, season: float) -> np.ndarray:
        """For each row, the place in the history that is nearest to whole seasons before it."""
        end = self.history["time"][-1]
        times = np.nan_to_num(timeline.times, nan=end + season)
        # The slack is for months and years, whose lengths vary.
        wanted = times - season * np.ceil((times - end) / season - 0.004).clip(1)
        asked = pl.DataFrame({"series": series, "time": wanted}).with_row_index().sort("time")
        found = asked.join_asof(
            self.history.with_row_index("place"),
            on="time",
            by="series",
            strategy="nearest",
            check_sortedness=False,
        )
        return found.sort("index")["place"].cast(pl.Int64).fill_null(-1).to_numpy()

    def _check_loaded(self) -> None:
        shape = len(self.series), *self.outcomes.shape[1:]
        if (
            self.history.schema != {"series": pl.Int64, "time": pl.Float64}
            or not 0 < self.history.height == len(self.outcomes)
            or any(values.shape != shape for values in self.levels.values())
        ):
            raise SteepestError("its naive forecasts do not fit their series")


@dataclass(frozen=True, eq=False, kw_only=True)
class TrivialModel:
    """What can be predicted with no feature, from the rows that a model learnt from."""

    mean: np.ndarray | float  # For classes, their shares.
    constants: dict[str, float]  # By metric, where the mean is not the best.
    forecasts: NaiveForecasts | None = None

    @classmethod
    def fit(cls, data: Dataset, metric: Metric, timeline: Timeline | None = None) -> Self:
        is_dated = timeline is not None and np.isfinite(timeline.times).any()
        forecasts = NaiveForecasts.fit(data, timeline) if timeline and is_dated else None
        others = () if data.classes else filter(_needs_own_constant, [*METRICS.values(), metric])
        constants = {one.name: float(one.best_constant(data.y, data.weights)) for one in others}
        mean = mean_outcome(data.y, data.weights, data.n_classes)
        return cls(mean=mean, constants=constants, forecasts=forecasts)

    def constant(self, metric: Metric, data: Dataset) -> Guess:
        """The best constant for the metric, for each row of ``data``."""
        constant = self.mean
        if data.classes:
            constant = metric.constant_from_shares(np.asarray(self.mean))
        elif metric.name in self.constants:
            constant = self.constants[metric.name]
        elif _needs_own_constant(metric):  # None was stored, so these rows must give it.
            constant = metric.best_constant(data.y, data.weights)
        predictions = np.broadcast_to(constant, (len(data), *np.shape(constant)))
        return Guess(_constant_name(metric, constant, data), predictions)

    def naive(self, timeline: Timeline | None) -> list[Guess]:
        """The naive forecasts for the rows of ``timeline``; none unless this is a series."""
        return [*self.forecasts.guesses(timeline, self.mean)] if self.forecasts and timeline else []

    def _check_loaded(self) -> None:
        if self.forecasts and self.forecasts.outcomes.shape[1:] != (np.size(self.mean),):
            raise SteepestError("its naive forecasts do not fit its target")


def best_guess(metric: Metric, data: Dataset, guesses: list[Guess]) -> Guess:
    """The one with the least error on ``data``: hindsight here can only count against a model."""
    errors = [metric.error(data.y, guess.predictions, data.weights) for guess in guesses]
    return guesses[int(np.argmin(np.nan_to_num(errors, nan=np.inf)))]


def mean_outcome(
    y: np.ndarray, weights: np.ndarray | None, n_classes: int | None
) -> np.ndarray | float:
    """The mean of numbers, or the share of each class."""
    if not n_classes:
        return np.average(y, weights=weights)
    totals = np.bincount(y, weights, minlength=max(n_classes, 2))
    return totals / totals.sum()


def _needs_own_constant(metric: Metric) -> bool:
    is_of_the_mean = metric.name in ("rmse", "mse", "r2") or metric.power is not None
    return metric.kind == "values" and not is_of_the_mean


def _constant_name(metric: Metric, constant: np.ndarray | float, data: Dataset) -> str:
    if data.classes and metric.kind == "labels":
        return f"{data.classes[int(np.argmax(constant))]!r} every time"
    if metric.quantile is not None:
        return f"the {metric.quantile} quantile"
    if _needs_own_constant(metric):
        return "the median" if metric.name == "mae" else "the best constant"
    return {"values": "the mean", "ranking": "at random"}.get(metric.kind, "each class's share")


def _positions(names: pl.Series, known: pl.Series) -> np.ndarray:
    """Where each name is among the ``known``, or -1."""
    places = pl.int_range(len(known), eager=True)
    return names.replace_strict(known, places, default=-1, return_dtype=pl.Int64).to_numpy()
