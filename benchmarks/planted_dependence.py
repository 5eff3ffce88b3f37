"""Tables whose rows depend on each other, or only seem to, in ways known by construction."""

import datetime
from collections.abc import Callable

import numpy as np
import polars as pl

# The table, its target, and each row's source or period; None where the rows are independent.
Planted = tuple[pl.DataFrame, np.ndarray, np.ndarray | None]


def _sources(rng: np.random.Generator) -> np.ndarray:
    """Of even or uneven sizes, together or shuffled."""
    count, each = rng.integers(60, 400), rng.integers(2, 13)
    sizes = np.full(count, each) if rng.random() < 0.5 else 1 + rng.poisson(each - 1, count)
    source = np.repeat(np.arange(count), sizes)
    return source if rng.random() < 0.3 else rng.permutation(source)


def _labels(codes: np.ndarray, rng: np.random.Generator) -> pl.Series:
    numbers = rng.choice(10 ** rng.integers(3, 7), codes.max() + 1, replace=False)[codes]
    return pl.Series(numbers if rng.random() < 0.5 else [f"K{one}" for one in numbers])


def _measures(rows: int, rng: np.random.Generator, low: int = 3) -> np.ndarray:
    X = rng.normal(size=(rows, rng.integers(low, 16)))
    return X + rng.uniform(0, 1) * X[:, :1]


def _signal(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (
        np.sin(X[:, 0])
        + X[:, 1] * rng.uniform(0, 1)
        + rng.uniform(0.3, 1) * rng.normal(size=len(X))
    )


def labelled_sources(rng: np.random.Generator) -> Planted:
    source = _sources(rng)
    X = _measures(source.max() + 1, rng)
    y = _signal(X, rng)[source] + rng.uniform(0.1, 0.8) * rng.normal(size=len(source))
    X = X[source] + rng.uniform(0.05, 0.8) * rng.normal(size=X[source].shape)
    return pl.DataFrame(X).with_columns(key=_labels(source, rng)), y, source


def followed_sources(rng: np.random.Generator) -> Planted:
    each = rng.integers(3, 10)
    source, visit = np.divmod(rng.permutation(rng.integers(40, 200) * each), each)
    X = _measures(len(source), rng)
    y = _signal(X, rng) + 0.2 * visit + rng.normal(size=source.max() + 1)[source]
    return pl.DataFrame(X).with_columns(key=_labels(source, rng), visit=visit), y, source


def near_copies(rng: np.random.Generator) -> Planted:
    source = _sources(rng)
    X = _measures(source.max() + 1, rng, 4)
    y = _signal(X, rng)[source]
    X = X[source] + rng.uniform(0.005, 0.1) * rng.normal(size=X[source].shape)
    unrelated = rng.normal(size=(len(X), rng.integers(2)))
    return pl.DataFrame(np.c_[X, unrelated].round(3)), y, source


def panels(rng: np.random.Generator) -> Planted:
    n_series, n_periods = rng.integers(5, 25), rng.integers(50, 120)
    period, series = np.divmod(rng.permutation(n_series * n_periods), n_series)
    walks = rng.normal(size=(n_periods, n_series)).cumsum(axis=0)
    X = _measures(len(period), rng)
    y = _signal(X, rng) + 5 * rng.normal(size=n_series)[series] + walks[period, series]
    days = [datetime.date(2020, 1, 6) + datetime.timedelta(7 * int(one)) for one in period]
    when = pl.Series([period + 1, period + 1900, days][rng.integers(3)])
    return pl.DataFrame(X).with_columns(when=when, key=_labels(series, rng)), y, period


def whole_measures(rng: np.random.Generator) -> Planted:
    X = _measures(rng.integers(200, 3000), rng)
    measure = (rng.uniform(5, 200) * X[:, 0]).astype(int)
    y = _signal(X, rng) * rng.choice([0.02, 1]) + X[:, 0] ** rng.integers(1, 3)
    order = np.argsort(measure) if rng.random() < 0.3 else np.arange(len(y))
    return pl.DataFrame(X[:, 1:]).with_columns(measure=measure)[order], y[order], None


def categories(rng: np.random.Generator) -> Planted:
    X, count = _measures(rng.integers(300, 3000), rng), rng.integers(8, 200)
    shares = rng.gamma(rng.choice([0.5, 2, 100]), size=count)
    level = rng.choice(count, len(X), p=shares / shares.sum())
    y = _signal(X, rng) + rng.normal(size=count)[level]
    return pl.DataFrame(X).with_columns(key=_labels(level, rng)), y, None


def clusters(rng: np.random.Generator) -> Planted:
    centres = 3 * _measures(rng.integers(2, 8), rng, 2)
    cluster = rng.integers(len(centres), size=rng.integers(300, 2000))
    X = centres[cluster] + rng.uniform(0.05, 1) * rng.normal(size=centres[cluster].shape)
    return pl.DataFrame(X.round(rng.integers(1, 4))), cluster + _signal(X, rng) / 10, None


def smooth_surfaces(rng: np.random.Generator) -> Planted:
    X = rng.lognormal(size=(rng.integers(100, 3000), rng.integers(2, 5)))
    return pl.DataFrame(X), np.sin(X).sum(axis=1), None


KINDS: list[Callable[[np.random.Generator], Planted]] = [
    *(labelled_sources, followed_sources, near_copies, panels),
    *(whole_measures, categories, clusters, smooth_surfaces),
]
