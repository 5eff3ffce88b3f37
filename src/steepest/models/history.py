"""What a series' own past says about a later row, as features. The row needs no earlier target."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.model_selection.dependence.time_columns import Clock
from steepest.model_selection.timeline import Timeline, series_names
from steepest.models.generators import FeatureGenerator
from steepest.models.smoothing import Panel, Projection, Smoother, last_value

SMOOTHING, LAST_VALUE = "smoothing", "last value"
_MIN_CELLS, _CELLS_PER_ROW = 200_000, 4  # A sparser panel gets longer periods.


class History(FeatureGenerator):
    """Each row's forecast from its series' past; that without its seasons; and how far ahead it is.

    A training row is forecast from an origin as far before it as a new row may be from the last.

    Parameters
    ----------
    clock : Clock, default=None
        How to read a row's time.
    keys : sequence of str, default=()
        The columns that say which series a row is of.
    method : str, default="smoothing"
        Or a naive forecast: "last value", or the name of a season of ``Timeline.seasons``.
    """

    keys_: list[str]
    series_: list[str]  # Their names. One that is new is forecast as their mean.
    grid_: tuple[float, float]  # The time of period 0, and the length of a period.
    projection_: Projection
    past_: np.ndarray  # (series + 1, knots): the level at evenly spaced periods up to the end.
    scaling_: tuple[float, float, float]  # The target's mean and deviation; the least forecast.

    def __init__(
        self, clock: Clock | None = None, keys: Sequence[str] = (), method: str = SMOOTHING
    ) -> None:
        self.clock = clock
        self.keys = keys
        self.method = method

    def fit_transform(
        self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        self.__dict__.pop("_index_of", None)
        self.keys_ = [key for key in self.keys if key in frame.columns]
        self.series_ = sorted({*series_names(frame, self.keys_)})
        self.scaling_ = float(y.mean()), float(y.std()) or 1.0, 0.0 if y.min() >= 0 else -np.inf
        lengths = self._fit_grid(frame)
        series, periods = self._locate(frame)
        panel = _panel(series, periods, y, weights, len(self.series_))
        smoother = Smoother.tuned(panel, [*lengths.values()]) if self.method == SMOOTHING else None

        def project(origin: int) -> Projection:
            past = panel.before(origin)
            found = (
                smoother.project(past) if smoother else last_value(past, lengths.get(self.method))
            )
            return found.with_default(past.weights.sum(axis=1) > 0)

        origins = np.append(panel.origins(), panel.values.shape[1])
        # The origins from which each row is within the horizon, of which one is drawn.
        first, last = np.searchsorted(origins, [periods - panel.horizon, periods], side="right")
        draws = np.random.default_rng(0).random(len(y))
        chosen = np.where(np.isnan(periods), -1, last - 1 - (draws * (last - first)).astype(int))
        features, levels = np.empty((len(y), 3)), []
        for index, origin in enumerate(origins):
            self.projection_, rows = project(origin), chosen == index
            ahead = series[rows], periods[rows]
            features[rows] = self.features(self.projection_.trend(*ahead), *ahead, panel.horizon)
            levels.append(self.projection_.level)
        knots = np.linspace(0, origins[-1], len(origins) + 1)
        places = np.interp(knots, origins, np.arange(len(origins))).round().astype(int)
        self.past_ = np.column_stack(levels)[:, places]
        features[chosen < 0] = self._transform(series[chosen < 0], periods[chosen < 0])
        return features

    def transform(self, frame: pl.DataFrame) -> np.ndarray:
        return self._transform(*self._locate(frame))

    def forecasts(self, first_feature: np.ndarray) -> np.ndarray:
        """In the target's units."""
        return first_feature * self.scaling_[1] + self.scaling_[0]

    def _transform(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """A row with no time comes next, and has no season."""
        end, is_dated = self.projection_.end, ~np.isnan(periods)
        periods = np.where(is_dated, periods, end + 1)
        trend = self.projection_.trend(series, periods)
        if (is_past := periods < end).any():
            trend[is_past] = self.past_level(series[is_past], periods[is_past])
        features = self.features(trend, series, periods, Panel.horizon_of(end + 1))
        return np.where(is_dated[:, None], features, features[:, [1, 1, 2]])

    def past_level(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """The trend before the end, by interpolation in ``past_``."""
        last = self.past_.shape[1] - 1
        places = periods.clip(0) / max(self.projection_.end, 1) * last
        before = np.minimum(places.astype(int), last - 1)
        left, right = (self.past_[series, before + step] for step in (0, 1))
        return left + (places - before) * (right - left)

    def features(
        self, trend: np.ndarray, series: np.ndarray, periods: np.ndarray, horizon: int
    ) -> np.ndarray:
        mean, deviation, least = self.scaling_
        forecasts = self.projection_.with_seasons(trend, series, periods), trend
        scaled = [(np.maximum(one, least) - mean) / deviation for one in forecasts]
        ahead = np.sqrt(((periods - self.projection_.end) / horizon).clip(0, 1))
        return np.column_stack([*scaled, ahead])

    def _times(self, frame: pl.DataFrame) -> np.ndarray:
        has_clock = self.clock is not None and self.clock.column in frame.columns
        return self.clock.read(frame) if self.clock and has_clock else np.zeros(frame.height)

    def _fit_grid(self, frame: pl.DataFrame) -> dict[str, float]:
        """Returns the length of each season, in periods."""
        times = self._times(frame)
        times = times[np.isfinite(times)] if np.isfinite(times).any() else np.zeros(1)
        timeline = Timeline(times=times, series=pl.Series(), clock=self.clock, keys=())
        step, max_periods = timeline.step(), max(_MIN_CELLS, _CELLS_PER_ROW * len(times))
        step *= max(1, np.ceil(np.ptp(times) / step * len(self.series_) / max_periods))
        self.grid_ = float(times.min()), float(step)
        lengths = {name: length / step for name, length in timeline.seasons().items()}
        if self.method == SMOOTHING:
            lengths.pop("52 weeks", None)  # The week and the year cover it.
        return {name: length for name, length in lengths.items() if length > 1.5}

    def _locate(self, frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's series, and its period, which is NaN if it has no time."""
        names, new = series_names(frame, self.keys_), len(self.series_)
        series = np.array([self._index_of.get(name, new) for name in names], np.intp)
        return series, np.rint((self._times(frame) - self.grid_[0]) / self.grid_[1])

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.series_)}

    def _check_loaded(self) -> None:
        if "past_" in vars(self):
            projection = self.projection_
            tables = self.past_, projection.level, projection.slopes, *projection.seasons
            if any(len(table) != len(self.series_) + 1 for table in tables):
                raise SteepestError("its forecasts do not fit their series")


class NoCorrection(Estimator):
    """The learner of a pipeline whose ``History`` is the whole prediction."""

    n_features_in_: int

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: object = None) -> "NoCorrection":
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.zeros(len(X))


def _panel(
    series: np.ndarray, periods: np.ndarray, y: np.ndarray, weights: np.ndarray | None, count: int
) -> Panel:
    """The mean target of each series in each period."""
    weights = ~np.isnan(periods) * (1.0 if weights is None else weights / weights.mean())
    periods = np.nan_to_num(periods).astype(np.intp)
    shape = count, periods.max() + 1
    cells = np.ravel_multi_index((series, periods), shape)
    sums, totals = (np.bincount(cells, one, np.prod(shape)) for one in (weights * y, weights))
    return Panel((sums / np.maximum(totals, 1e-300)).reshape(shape), totals.reshape(shape))
