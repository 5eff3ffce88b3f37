"""The learning curve, and the error that it predicts at 2, 4 and 10 times the rows."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from steepest.diagnosis.introspection import nested_estimators
from steepest.diagnosis.records import Curve, DiagnosisRecord, Forecast
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.intervals import Estimate
from steepest.model_selection.trials import SkippedError, Trial

_MULTIPLES = (2, 4, 10)
_MIN_ROWS = 15
_Z_80 = 1.2816  # Half of a normal 80% interval, in standard deviations.


def learning_curve_trials(cv: ScreeningValidator, main: Trial) -> list[Trial]:
    """The model on ever smaller shares of the training rows, the largest first."""
    n_rows = min(len(cv.folds[fold][0]) for fold in cv.curve_folds)
    shares = (1 / 2, 1 / 4, 1 / 8) if n_rows >= 240 else (0.7, 0.5, 0.35, 0.25)
    # The full fit's preprocessing is reused, unless it would leak the other rows' targets.
    is_pipeline = type(main.estimator) is Pipeline and len(main.estimator) > 1
    may_reuse = is_pipeline and all(
        map(_is_unsupervised, nested_estimators(main.estimator[:-1]).values())
    )
    cache_key = main.cache_key if may_reuse else None
    return [
        Trial(estimator=main.estimator, share=share, cache_key=cache_key, score_training=True)
        for share in shares
        if share * n_rows >= _MIN_ROWS
    ]


def _is_unsupervised(step: BaseEstimator) -> bool:
    """Whether a step's tags say that it needs no target. Feature selectors may use it anyway."""
    if not hasattr(step, "__sklearn_tags__") or hasattr(step, "get_support"):
        return False
    return not get_tags(step).target_tags.required


def add_forecast(
    result: DiagnosisRecord, cv: ScreeningValidator, main: Trial, curve_trials: list[Trial]
) -> None:
    errors = result.errors
    assert errors
    curve, relative_noise = _learning_curve(cv, main, curve_trials, errors.validation)
    result.curves.append(curve)
    current = Estimate(errors.validation, errors.low, errors.high)
    result.forecast = extrapolate(curve, relative_noise, current, result.rows)
    if cv.metric.is_proportion:
        for point in result.forecast:
            point.error, point.high = min(point.error, 1.0), min(point.high, 1.0)


def _learning_curve(
    cv: ScreeningValidator, main: Trial, curve_trials: list[Trial], validation_error: float
) -> tuple[Curve, np.ndarray]:
    """Both errors against the rows, and each point's relative standard error beside the last.

    The curve is measured on ``cv.curve_folds``, then scaled to end at ``validation_error``, which
    more folds have measured.
    """
    usable = [trial for trial in curve_trials if not trial.failures]
    if len(usable) < 2:
        failed = [reason for trial in curve_trials for reason in trial.failures.values()]
        raise SkippedError(f"on fewer rows, {failed[0]}" if failed else "there are too few rows")
    trials, folds = [*reversed(usable), main], cv.curve_folds
    errors = np.array([cv.error(trial, folds) for trial in trials])
    _, low, high = np.array([cv.gain(trial, main, folds) for trial in trials]).T
    scale = validation_error / errors[-1] if errors[-1] > 0 else 1.0
    sizes = [np.mean([trial.fits[fold].n_training_rows for fold in folds]) for trial in trials]
    curve = Curve(
        against="rows",
        name="rows",
        values=[round(size) for size in sizes],
        training=[cv.training_error(trial, folds) for trial in trials],
        validation=(scale * errors).tolist(),
    )
    return curve, np.nan_to_num((high - low) / (4 * errors))  # A 95% interval is about 4σ wide.


def extrapolate(
    curve: Curve, relative_noise: np.ndarray, current: Estimate, n_rows: int
) -> list[Forecast]:
    """Extend the curve as a power law with a floor: e(m) = e₀ · (1 − f + f · (m / m₀)^−b).

    (m₀, e₀) is the curve's last point, f the share of e₀ that more rows can remove, and b the rate
    of decay. A few noisy points cannot identify both f and b, so the forecast is a posterior mean
    over a grid of them. All the work is on log e.
    """
    errors = np.array(curve.validation)
    if not (errors.min() > 0 and current.value > 0):  # A perfect score cannot improve.
        return [Forecast(times, times * n_rows, *current, saving=0.0) for times in _MULTIPLES]
    b, f = np.geomspace(0.1, 1.8, 11)[:, None], np.geomspace(0.003, 0.99, 60)

    def log_error(n_training_rows: float) -> np.ndarray:
        return np.log(1 - f + f * (n_training_rows / curve.values[-1]) ** -b)

    # Each point's σ: its sampling noise, and 1% for each halving, as the law is only approximate.
    # The last point was compared with itself, so it takes 1/√2 of its neighbour's noise.
    halvings = np.log2(curve.values[-1] / np.array(curve.values))
    sigma = np.hypot(np.r_[relative_noise[:-1], 0.7 * relative_noise[-2]], 0.01 * (1 + halvings))
    residuals = np.stack(
        [np.log(e / errors[-1]) - log_error(m) for m, e in zip(curve.values, errors, strict=True)],
        axis=-1,
    )
    intercept = np.average(residuals, axis=-1, weights=sigma**-2.0)
    chi_squared = (((residuals - intercept[..., None]) / sigma) ** 2).sum(axis=-1)
    # A Student-t likelihood, whose heavy tails tolerate one outlying point.
    posterior = np.exp(_log_prior(curve, b, f)) * (1 + chi_squared / 2) ** -3

    # The σ of the current score. A bootstrap of fixed predictions omits the variance of the fit.
    current_noise = 1.4 * (current.value - current.low) / (1.96 * current.value)
    on_all_rows = np.average(log_error(n_rows), weights=posterior)
    forecasts = []
    for times in _MULTIPLES:
        # Start halfway between the fitted curve and the measured last point.
        predicted = log_error(times * n_rows) + intercept / 2
        mean = min(np.average(predicted, weights=posterior), 0.0)  # More rows do no harm.
        variance = np.average((predicted - mean) ** 2, weights=posterior)
        # The last term allows for the law being wrong by 35% of the predicted fall.
        half_width = _Z_80 * np.sqrt(variance + current_noise**2 + (0.35 * mean) ** 2)
        log_ratios = mean + half_width * np.array([0, -1, 1])
        error, low, high = (current.value * np.exp(log_ratios)).tolist()
        saving = 1 - np.exp(np.average(log_error(times * n_rows), weights=posterior) - on_all_rows)
        forecasts.append(Forecast(times, times * n_rows, error, low, high, saving=float(saving)))
    return forecasts


def _log_prior(curve: Curve, b: np.ndarray, f: np.ndarray) -> np.ndarray:
    """Log-normal in b around 0.2, and log-Student-t in f. The centres were fitted on real tables.

    Their curves fall slowly and for long, so a quick decay to a floor would understate the gain.
    About half of the generalisation gap can be removed, as the training error rises to meet the
    validation error. Where it falls instead, as that of nearest neighbours does, more can.
    """
    first, last = np.maximum([curve.training[0], curve.training[-1]], 1e-9 * curve.validation[-1])
    gap, fall = np.clip([1 - last / curve.validation[-1], np.log(first / last)], 0, 1)
    typical_f = min(0.01 + 0.55 * (gap + fall), 1.0)
    log_prior = -(np.log(b / 0.2) ** 2) - 4 * np.log1p(np.log(f / typical_f) ** 2 / 1.5)
    # However steep the curve has been, it cannot fall far through the training error.
    return np.where(f <= 0.05 + 1.5 * (gap + fall), log_prior, -np.inf)
