"""Exponential smoothing of many series at once: seasons, a level and a damped trend.

The series are the rows of a ``Panel``, and its columns are evenly spaced periods. The level and
the slope are least-squares fits in which a period's weight halves with each half-life of its age.
So gaps and weights need no special case, and one matrix product tries every half-life.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

MAX_SLOTS = 366  # A longer season is resolved no finer than this.
N_ORIGINS = 16
_HORIZON = 0.25  # As a share of the history: as far as the test rows reach.
# Errors up to these shares of the horizon count alike. In a plain sum the near ones would vanish,
# though they are the surest evidence and the first forecasts that anyone needs.
DISTANCES = np.array([1 / 16, 1 / 4, 1])
_SHORTEST_HALF_LIFE, _SHORTEST_FOR_SLOPE = 0.1, 4.0
_TRUST = 3.0  # A slope fades over so many of its half-lives.
_SEASON_MEMORIES = (0.9, 0.5)  # The weight of each cycle against the next.
_SHARPNESS = 8.0  # A setting with 1/8 more squared error than the best gets 1/e of its weight.
_MAX_CELLS_TO_TUNE, _MAX_PERIODS_SCORED = 60_000, 250
_MIN_FACTOR = 1e-3


class Panel(NamedTuple):
    """Both are (series, periods). A cell with no row has the weight 0, and the value 0."""

    values: np.ndarray
    weights: np.ndarray

    def before(self, period: int) -> "Panel":
        return Panel(self.values[:, :period], self.weights[:, :period])

    def origins(self) -> np.ndarray:
        """Evenly spaced periods from which to forecast the rest."""
        count = self.values.shape[1]
        return np.unique(np.linspace(0, count, N_ORIGINS + 2)[1:-1].astype(int).clip(1))

    @property
    def horizon(self) -> int:
        return self.horizon_of(self.values.shape[1])

    @staticmethod
    def horizon_of(n_periods: int) -> int:
        return int(np.ceil(_HORIZON * n_periods))


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """What is known of each series at the period ``end``, from which any later one is forecast."""

    end: int
    level: np.ndarray  # (series,)
    slopes: np.ndarray  # (series, trends), by period.
    reaches: np.ndarray  # (trends,): the periods over which each fades.
    lengths: tuple[float, ...]  # Of the seasons, in periods.
    seasons: tuple[np.ndarray, ...]  # Each is (series, slots).
    multiplies: bool  # Whether a season is a share of the level, and not an amount.

    def trend(self, series: np.ndarray, periods: np.ndarray) -> np.ndarray:
        distances = _damped(np.maximum(periods - self.end, 0)[:, None], self.reaches)
        return self.level[series] + (self.slopes[series] * distances).sum(axis=1)

    def with_seasons(
        self, trend: np.ndarray, series: np.ndarray, periods: np.ndarray
    ) -> np.ndarray:
        for length, season in zip(self.lengths, self.seasons, strict=True):
            effect = season[series, _slots(periods, length)]
            trend = trend * (1 + effect) if self.multiplies else trend + effect
        return trend

    def with_default(self, is_known: np.ndarray) -> Self:
        """With the mean of the known series in place of the others, and as one more at the end."""

        def filled(values: np.ndarray) -> np.ndarray:
            mean = values[is_known].mean(axis=0) if is_known.any() else values[0]
            values = np.concatenate([values, [mean]])
            values[:-1][~is_known] = mean
            return values

        seasons = tuple(map(filled, self.seasons))
        return replace(self, level=filled(self.level), slopes=filled(self.slopes), seasons=seasons)


class _Seasonality(NamedTuple):
    lengths: tuple[float, ...] = ()
    multiplies: bool = False
    memory: float = 1.0


class Smoother(NamedTuple):
    """The settings: ``shares`` is (level's half-life, slope's half-life or, last, no slope)."""

    seasonality: _Seasonality
    half_lives: np.ndarray
    shares: np.ndarray

    @classmethod
    def tuned(cls, panel: Panel, lengths: Sequence[float]) -> Self:
        """The mean of the settings that forecast best from the panel's own earlier origins.

        No setting can be told from its neighbours on so few origins, and their mean beats either.
        """
        n_series, n_periods = panel.values.shape
        step = -(-n_series * n_periods // _MAX_CELLS_TO_TUNE)
        panel = Panel(panel.values[::step], panel.weights[::step])
        doublings = np.geomspace(1, n_periods, min(9, int(np.log2(n_periods)) + 1))
        half_lives = np.array([_SHORTEST_HALF_LIFE, *doublings, 100.0 * n_periods])
        choices = list(_seasonalities(panel, lengths))
        errors = np.zeros((len(choices), len(DISTANCES), len(half_lives), len(half_lives) + 1))
        for origin in panel.origins()[2:]:
            # The later origins have more of the history that the forecast will have.
            errors += origin * _forecast_errors(panel, origin, choices, half_lives)
        errors = np.exp(np.log(errors + 1e-12 * errors.max() + 1e-300).mean(axis=1))
        errors[:, :, :-1][:, :, half_lives < _SHORTEST_FOR_SLOPE] = np.inf
        shares = np.exp(-_SHARPNESS * (errors / (errors.min() + 1e-300) - 1))
        best = int(shares.sum(axis=(1, 2)).argmax())
        return cls(choices[best], half_lives, shares[best] / shares[best].sum())

    def project(self, panel: Panel) -> Projection:
        lengths, seasons, adjusted = _remove_seasons(panel, self.seasonality)
        levels, slopes = _levels_and_slopes(
            adjusted, _decay(panel, self.half_lives), self.half_lives
        )
        return Projection(
            end=panel.values.shape[1] - 1,
            level=np.einsum("sij,ij->s", levels, self.shares),
            slopes=slopes * self.shares.sum(axis=0),
            reaches=_reaches(self.half_lives),
            lengths=lengths,
            seasons=seasons,
            multiplies=self.seasonality.multiplies,
        )


def last_value(panel: Panel, season: float | None = None) -> Projection:
    """The naive forecast: each series' last value, or that at the same point of a season."""
    count, length = panel.values.shape[1], season or 1.0
    cycles = _by_cycle(panel, length)
    latest = (cycles.weights > 0).cumsum(axis=1).argmax(axis=1)[:, None]
    values = np.take_along_axis(cycles.values, latest, axis=1)[:, 0]
    is_known = cycles.weights.sum(axis=1) > 0
    level = _mean(values, is_known, axis=1)
    return Projection(
        end=count - 1,
        level=level,
        slopes=np.zeros((len(level), 0)),
        reaches=np.zeros(0),
        lengths=(length,),
        seasons=(is_known * (values - level[:, None]),),
        multiplies=False,
    )


def _seasonalities(panel: Panel, lengths: Sequence[float]) -> Iterator[_Seasonality]:
    """All the seasons, and then fewer, without the longest."""
    lengths = sorted(length for length in lengths if 2 * length <= panel.values.shape[1])
    forms = (False, True) if panel.values.min() >= 0 else (False,)
    for count in range(len(lengths), max(len(lengths) - 2, 0), -1):
        for multiplies, memory in itertools.product(forms, _SEASON_MEMORIES):
            yield _Seasonality(tuple(lengths[:count]), multiplies, memory)
    yield _Seasonality()


def _forecast_errors(
    panel: Panel, origin: int, choices: list[_Seasonality], half_lives: np.ndarray
) -> np.ndarray:
    """From one origin, the squared errors by seasonality, distance and pair of half-lives."""
    past, stop = panel.before(origin), min(origin + panel.horizon, panel.values.shape[1])
    stride = -(-(stop - origin) // _MAX_PERIODS_SCORED)
    # Jitter, so that the stride cannot fall in step with a season.
    periods = np.arange(origin, stop, stride)
    periods = np.minimum(
        periods + np.random.default_rng(0).integers(stride, size=len(periods)), stop - 1
    )
    weights = stride * panel.weights[:, periods] * (past.weights.sum(axis=1, keepdims=True) > 0)
    weights = weights * (periods - origin <= panel.horizon * DISTANCES[:, None, None])
    distances = _damped((periods - origin + 1)[:, None], _reaches(half_lives))
    decay, errors = _decay(past, half_lives), []
    for choice in choices:
        lengths, seasons, adjusted = _remove_seasons(past, choice)
        levels, slopes = _levels_and_slopes(adjusted, decay, half_lives)
        factor, amount = np.ones(weights.shape[1:]), np.zeros(weights.shape[1:])
        for length, season in zip(lengths, seasons, strict=True):
            effect = season[:, _slots(periods, length)]
            if choice.multiplies:
                factor *= 1 + effect
            else:
                amount += effect
        # Σ w (r - factor · level)², where r is what the slope leaves, needs only three sums.
        rest = (panel.values[:, periods] - amount)[..., None]
        rest = rest - factor[..., None] * slopes[:, None] * distances
        squares = np.tensordot(weights, rest**2)[:, None]
        products = (weights * factor)[:, :, None] @ rest
        sizes = (weights * factor**2).sum(axis=2)[..., None, None]
        errors.append(squares + (levels * (sizes * levels - 2 * products)).sum(axis=1))
    return np.maximum(errors, 0)


def _reaches(half_lives: np.ndarray) -> np.ndarray:
    return np.append(_TRUST * half_lives, 1.0)


def _damped(ahead: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """How many periods' worth of a slope are added so far ahead."""
    return -reaches * np.expm1(-ahead / reaches)


def _decay(panel: Panel, half_lives: np.ndarray) -> np.ndarray:
    """(periods, 3, half-lives): each period's weight, times its age to the powers 0, 1 and 2."""
    ages = np.arange(panel.values.shape[1], dtype=float)[::-1, None]
    # The second term keeps the last values of a series that has long been silent.
    weights = np.exp2(-np.minimum(ages / half_lives, 500)) + 1e-12 * (1 + ages) ** -8
    return np.stack([weights, weights * ages, weights * ages**2], axis=1)


def _levels_and_slopes(
    panel: Panel, decay: np.ndarray, half_lives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The level at the last period, (series, i, j), and the slope, (series, j).

    i is the level's half-life and j the slope's. A mean lags by its mean age, which the slope
    makes up for.
    """
    centre = _mean(panel.values, panel.weights, axis=1)[:, None]  # For accuracy.
    total, by_age, by_square = np.tensordot(panel.weights, decay, 1).transpose(1, 0, 2)
    weighted = panel.weights * (panel.values - centre)
    of_values, of_products = np.tensordot(weighted, decay[:, :2], 1).transpose(1, 0, 2)
    total = total + 1e-300
    mean, age = of_values / total, by_age / total
    spread = by_square / total - age**2
    slopes = (mean * age - of_products / total) / np.maximum(spread, 1.0)
    slopes = np.pad(slopes, ((0, 0), (0, 1)))
    lag = _damped(age[:, :, None], _reaches(half_lives))
    return (centre + mean)[:, :, None] + slopes[:, None] * lag, slopes


def _remove_seasons(
    panel: Panel, seasonality: _Seasonality
) -> tuple[tuple[float, ...], tuple[np.ndarray, ...], Panel]:
    """The seasons that the panel covers twice, their effects, and the panel without them."""
    periods, seasons = np.arange(panel.values.shape[1]), []
    lengths = tuple(length for length in seasonality.lengths if 2 * length <= len(periods))
    for length in lengths:
        trend = _moving_average(panel, length)
        unit = np.maximum(trend, 1e-300) if seasonality.multiplies else 1.0
        weights = panel.weights * unit * (trend > 0 if seasonality.multiplies else 1)
        rest = np.divide(panel.values - trend, unit, out=np.zeros(trend.shape), where=weights > 0)
        season = _season(_by_cycle(Panel(rest, weights), length), seasonality.memory)
        if seasonality.multiplies:
            season = np.maximum(season, _MIN_FACTOR - 1)
            factors = 1 + season[:, _slots(periods, length)]
            panel = Panel(panel.values / factors, panel.weights * factors)
        else:
            panel = Panel(panel.values - season[:, _slots(periods, length)], panel.weights)
        seasons.append(season)
    return lengths, tuple(seasons), panel


def _moving_average(panel: Panel, length: float) -> np.ndarray:
    """Centred, over one whole season. Where that does not fit, it goes on in a straight line."""
    count = panel.values.shape[1]
    sums = np.pad(
        np.cumsum([panel.weights * panel.values, panel.weights], axis=2), ((0,), (0,), (1,))
    )
    middles = np.arange(count) + 0.5
    inside = middles.clip(length / 2, count - length / 2)

    def up_to(ends: np.ndarray) -> np.ndarray:
        whole = np.minimum(ends.astype(int), count - 1)
        before = sums.take(whole, axis=2)  # Several times as fast as indexing the last axis.
        return before + (ends - whole) * (sums.take(whole + 1, axis=2) - before)

    totals, weights = up_to(inside + length / 2) - up_to(inside - length / 2)
    means = totals / np.maximum(weights, 1e-300)
    span, beyond = min(int(length), count - 1), middles - inside
    for edge, other in ((0, span), (-1, -1 - span)):
        is_known = (weights[:, edge] > 0) & (weights[:, other] > 0)
        slope = is_known * (means[:, other] - means[:, edge]) / (inside[other] - inside[edge])
        is_out = beyond > 0 if edge else beyond < 0
        means[:, is_out] += slope[:, None] * beyond[is_out]
    return means


def _slots(periods: np.ndarray, length: float) -> np.ndarray:
    count = min(round(length), MAX_SLOTS)
    return np.floor((periods + 0.5) / length * count).astype(np.int64) % count


def _by_cycle(panel: Panel, length: float) -> Panel:
    """Means and weights of shape (series, cycles, slots). The last cycle ends with the panel."""
    n_series, count = panel.values.shape
    periods, n_slots = np.arange(count), min(round(length), MAX_SLOTS)
    back = ((count - 1 - periods) / length).astype(np.int64)
    shape = n_series, back[0] + 1, n_slots
    cells = (back[0] - back) * n_slots + _slots(periods, length)
    cells = (np.arange(n_series)[:, None] * shape[1] * n_slots + cells).ravel()
    sums, weights = (
        np.bincount(cells, one.ravel(), np.prod(shape)).reshape(shape)
        for one in (panel.weights * panel.values, panel.weights)
    )
    return Panel(sums / np.maximum(weights, 1e-300), weights)


def _season(cycles: Panel, memory: float) -> np.ndarray:
    """(series, slots): what all the series share, plus what is each one's own."""
    recency = memory ** np.arange(cycles.values.shape[1], dtype=float)[::-1, None]
    values, weights = cycles.values, cycles.weights * recency
    if len(values) == 1:
        return _repeating_part(values, weights)
    shared = _repeating_part(_mean(values, weights, axis=0)[None], weights.sum(axis=0)[None])
    return shared + _repeating_part(values - shared, weights)


def _repeating_part(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean over the cycles, with each harmonic shrunk by how much the cycles disagree on it.

    That is Wiener's filter. It keeps a sharp pattern that recurs, and smooths a noisy one.
    """
    shares = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
    mean = (shares * values).sum(axis=1)
    # The deviations from a mean of few cycles understate the noise.
    freedom = np.maximum(1 - (shares**2).sum(axis=1, keepdims=True), 0.05)
    deviations = shares * (values - mean[:, None]) / np.sqrt(freedom)
    spectrum = np.fft.rfft(mean)
    noise = (np.abs(np.fft.rfft(deviations)) ** 2).sum(axis=1)
    noise, power = ndimage.uniform_filter1d([noise, np.abs(spectrum) ** 2], 3, mode="mirror")
    gains = (1 - noise / np.maximum(power, 1e-300)).clip(0, 1)
    return np.fft.irfft(spectrum * gains, mean.shape[1])


def _mean(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    return (values * weights).sum(axis=axis) / (weights.sum(axis=axis) + 1e-300)
