"""Naive forecasts and statsmodels' exponential smoothing, for each series of a dated table."""

import itertools
import warnings

import numpy as np
import pandas as pd

from benchmarks.public_tables import Problem

# By the days in a step: the steps in each season. Smoothing takes the first.
SEASONS = {1 / 48: (48, 336), 1: (7, 364), 7: (52,), 30: (12,), 91: (4,)}


def peer_forecasts(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """For the scored rows: the naive forecast that is best in hindsight, and smoothing's."""
    learn, score, target, time = problem.learn, problem.score, problem.target, problem.time
    keys = [*learn.drop(columns=[target, time]).select_dtypes(exclude=["number", "bool"])]
    times = pd.Index(pd.concat([learn[time], score[time]]).unique()).sort_values()
    days, n_past = pd.Series(times).diff().median() / pd.Timedelta(days=1), learn[time].nunique()
    seasons = SEASONS[min(SEASONS, key=lambda step: abs(np.log(step / days)))]
    naive = np.full((2 + len(seasons), len(score)), learn[target].mean(), float)
    smoothed = naive[0].copy()
    for _, rows in score.reset_index(drop=True).groupby(keys or (lambda _: 0)):
        own = learn[(learn[keys] == rows[keys].iloc[0]).all(axis=1)]
        past = own.groupby(time)[target].mean().reindex(times[:n_past])
        past = past.interpolate().dropna().to_numpy(float)
        if not len(past):
            continue
        ahead = times.get_indexer(rows[time]) - n_past
        naive[0, rows.index] = past.mean()
        for place, season in enumerate((1, *seasons), 1):
            naive[place, rows.index] = past[-season:][ahead % min(season, len(past))]
        smoothed[rows.index] = _smoothing(past, seasons[0], ahead.max() + 1)[ahead]
    errors = ((naive - score[target].to_numpy()) ** 2).mean(axis=1)
    return naive[errors.argmin()], smoothed


def _smoothing(past: np.ndarray, season: int, steps: int) -> np.ndarray:
    """Holt-Winters, with the forms of trend and season that have the least AICc."""
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    if len(past) < 12:
        return np.full(steps, past[-1])
    seasonal = [None, *(["add", "mul"][: 1 + (past.min() > 0)] if len(past) >= 2 * season else [])]
    fits = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for (trend, is_damped), form in itertools.product(
            [(None, False), ("add", False), ("add", True)], seasonal
        ):
            model = ExponentialSmoothing(
                past,
                trend,
                is_damped,
                form,
                seasonal_periods=season,
                initialization_method="heuristic",
            )
            fits.append(model.fit())
        return min(fits, key=lambda fit: np.nan_to_num(fit.aicc, nan=np.inf)).forecast(steps)
