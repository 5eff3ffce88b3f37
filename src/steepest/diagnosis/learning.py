"""The learning curve, and the error that it promises at 2, 4 and 10 times the rows."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from steepest.diagnosis.knobs import parts_of
from steepest.diagnosis.results import Curve, Forecast
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.metrics import Estimate
from steepest.model_selection.trials import SkippedError, Trial

TIMES = (2, 4, 10)
_FEWEST_ROWS = 15
_EIGHTY_PERCENT = 1.2816  # Standard deviations.


def smaller_trials(cv: ScreeningValidator, main: Trial) -> list[Trial]:
    """The model on ever smaller shares of the training rows, the largest first."""
    rows = min(len(cv.folds[fold][0]) for fold in cv.curve_folds)
    shares: tuple[float, ...] = (1 / 2, 1 / 4, 1 / 8) if rows >= 240 else (0.7, 0.5, 0.35, 0.25)
    # Preprocessing is shared with the full fit, unless it would pass on the other rows' targets.
    is_pipeline = type(main.estimator) is Pipeline and len(main.estimator) > 1
    may_share = is_pipeline and all(map(_ignores_target, parts_of(main.estimator[:-1]).values()))
    key = main.cache_key if may_share else None
    shares = tuple(share for share in shares if share * rows >= _FEWEST_ROWS)
    return [
        Trial(estimator=main.estimator, share=share, cache_key=key, score_training=True)
        for share in shares
    ]


def _ignores_target(part: Any) -> bool:
    """Steps that need the target say so in their tags, or select or wrap a learner."""
    if not hasattr(part, "__sklearn_tags__") or hasattr(part, "get_support"):
        return False
    return not get_tags(part).target_tags.required


def learning_curve(
    cv: ScreeningValidator, main: Trial, smaller: list[Trial], now: float
) -> tuple[Curve, np.ndarray]:
    """Both errors against the rows, and each point's standard error as a share of its value.

    The drawing folds give the curve's shape, and ``now``, the error on every fold, its level.
    """
    usable = [trial for trial in smaller if not trial.failures]
    if len(usable) < 2:
        failed = [why for trial in smaller for why in trial.failures.values()]
        raise SkippedError(f"on fewer rows, {failed[0]}" if failed else "there are too few rows")
    trials, folds = [*reversed(usable), main], cv.curve_folds
    errors = np.array([cv.error(trial, folds) for trial in trials])
    gains = np.array([cv.gain(trial, main, folds) for trial in trials])
    level = now / errors[-1] if errors[-1] > 0 else 1.0
    curve = Curve(
        "rows",
        "rows",
        [round(np.mean([trial.fits[fold].n_training_rows for fold in folds])) for trial in trials],
        [cv.training_error(trial, folds) for trial in trials],
        (level * errors).tolist(),
    )
    return curve, np.nan_to_num((gains[:, 2] - gains[:, 1]) / (4 * errors))


def forecast(curve: Curve, noise: np.ndarray, now: Estimate, rows: int) -> list[Forecast]:
    """Extend the curve as a power law with a floor: e(m) = e₀ · (1 − f + f · (m / m₀)^−b).

    A few noisy points cannot settle both the removable share f and the pace b. So all pairs on a
    grid are averaged, each weighted by its fit and by what is usual: b near 0.6, and f a little
    over half of the gap between the two errors, since that gap closes from both sides.
    """
    errors = np.array(curve.validation)
    if not (errors.min() > 0 and now.value > 0):  # A perfect score has nowhere to fall.
        return [Forecast(times, times * rows, *now, saving=0.0) for times in TIMES]
    gap = np.clip(1 - curve.training[-1] / errors[-1], 0, 1)
    b, f = np.geomspace(0.2, 1.8, 9)[:, None], np.geomspace(0.003, 0.99, 60)
    early = np.clip(np.log(2000 / curve.values[-1]) / np.log(5), 0, 1)  # Curves begin steeply.
    usual_b, usual_f = 0.6 + 0.25 * early, 0.02 + (0.6 + 0.15 * early) * gap
    log_weight = -2 * np.log(b / usual_b) ** 2 - 4 * np.log1p(np.log(f / usual_f) ** 2 / 1.5)

    def log_error(training_rows: float) -> np.ndarray:
        return np.log(1 - f + f * (training_rows / curve.values[-1]) ** -b)

    # No curve is exactly a power law, least of all far from its end.
    halvings = np.log2(curve.values[-1] / np.array(curve.values))
    spread = np.hypot(np.r_[noise[:-1], 0.7 * noise[-2]], 0.01 * (1 + halvings))
    misses = np.stack(
        [np.log(e / errors[-1]) - log_error(m) for m, e in zip(curve.values, errors, strict=True)],
        axis=-1,
    )
    offset = np.average(misses, axis=-1, weights=spread**-2.0)
    misfit = (((misses - offset[..., None]) / spread) ** 2).sum(axis=-1)
    weight = np.exp(log_weight) * (1 + misfit / 4) ** -3  # Heavy tails forgive one wild point.

    # The noise of today's score, which a bootstrap of fixed predictions understates.
    level_noise = 1.4 * (now.value - now.low) / (1.96 * now.value)
    today = np.average(log_error(rows), weights=weight)
    forecasts = []
    for times in TIMES:
        ahead = log_error(times * rows) + offset / 2
        mean = min(np.average(ahead, weights=weight), 0.0)  # More rows do no harm.
        variance = np.average((ahead - mean) ** 2, weights=weight)
        reach = _EIGHTY_PERCENT * np.sqrt(variance + level_noise**2 + (0.35 * mean) ** 2)
        error, low, high = (now.value * np.exp(mean + reach * np.array([0, -1, 1]))).tolist()
        saving = 1 - np.exp(np.average(log_error(times * rows), weights=weight) - today)
        forecasts.append(Forecast(times, times * rows, error, low, high, float(saving)))
    return forecasts
