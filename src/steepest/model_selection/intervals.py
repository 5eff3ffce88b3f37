"""95% intervals for a score, and for the difference between two models on the same rows.

No resample can show a case that the rows lack, such as a hit where both rare rows were missed. So
each bound comes from a Bayesian bootstrap with one made-up case, a bad one for the worse bound and
a good one for the better. For a proportion that is the exact interval of Clopper and Pearson.
"""

from typing import NamedTuple

import numpy as np

from steepest.model_selection.bootstrap import TAIL, ClusterBootstrap
from steepest.model_selection.metrics import Metric

_RANKING_RESAMPLES = 300  # Fewer than for other metrics, since each has a term for every rank.


class Estimate(NamedTuple):
    """A value with its confidence interval."""

    value: float
    low: float
    high: float


def score_interval(
    metric: Metric,
    y: np.ndarray,
    predictions: np.ndarray,
    weights: np.ndarray | None = None,
    units: np.ndarray | None = None,
    *,
    seed: int = 0,
) -> Estimate:
    """The score and its interval. Rows that share a unit are resampled together."""
    score = metric.score(y, predictions, weights)
    if np.isnan(score):
        return Estimate(score, np.nan, np.nan)
    bootstrap = ClusterBootstrap(len(y), weights, units, seed)
    with_cases = _with_classes if metric.kind in ("labels", "ranking") else _with_losses
    terms, bad_and_good, n_rows_each = with_cases(metric, y, predictions, bootstrap)
    by_unit, draws = bootstrap.membership @ terms, bootstrap.bayesian_weights()
    worse, better = (
        _errors(metric, draws, by_unit, bootstrap.pseudo_weights(one.shape[0], n_rows_each), one)
        for one in bad_and_good
    )
    error = metric.to_error(score)
    low, high = bootstrap.percentile_interval(error, better, worse)
    if low < error and not metric.is_proportion:  # Widened by a factor, a loss stays above 0.
        low = error * (np.nanquantile(better, TAIL) / error) ** bootstrap.expansion
    errors = np.clip([low, high], 0, 1 if metric.is_proportion else np.inf)
    return Estimate(score, *np.sort(metric.to_error(errors)).tolist())


def as_error(metric: Metric, score: Estimate) -> Estimate:
    value, *ends = map(metric.to_error, score)
    return Estimate(value, *sorted(ends))


def paired_gain(
    metric: Metric,
    y: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    weights: np.ndarray | None = None,
    units: np.ndarray | None = None,
    *,
    seed: int = 0,
) -> Estimate:
    """How far the error falls from ``before`` to ``after``, with its interval."""
    bootstrap = ClusterBootstrap(len(y), weights, units, seed)
    errors_before, errors_after = (
        _errors(metric, bootstrap.counts(), bootstrap.membership @ metric.terms(y, one, True))
        for one in (before, after)
    )
    error_before, error_after = (metric.error(y, one, weights) for one in (before, after))
    gain, gains = error_before - error_after, errors_before - errors_after
    low, high = bootstrap.percentile_interval(gain, gains, gains)
    if low <= 0 < error_after < error_before:
        # With a few units of unlike sizes, the ratio of the errors is far surer than their gap.
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.log(errors_after / errors_before)
        ratio = np.log(error_after / error_before)
        at_most = bootstrap.percentile_interval(ratio, ratios, ratios)[1]
        if at_most < 0 < np.nanquantile(gains, TAIL):
            low = float(np.nanquantile(errors_before, TAIL) * -np.expm1(at_most))
    return Estimate(gain, low, high)


def _errors(
    metric: Metric,
    draws: np.ndarray,
    by_unit: np.ndarray,
    case_draws: np.ndarray | None = None,
    cases: np.ndarray | None = None,
) -> np.ndarray:
    """The error of each resample, from the weights and the terms of units and made-up cases."""
    resamples = np.arange(_RANKING_RESAMPLES if metric.kind == "ranking" else len(draws))
    errors = []
    for batch in np.array_split(resamples, 1 + len(resamples) * by_unit.shape[1] // 1_000_000):
        totals = draws[batch] @ by_unit
        if case_draws is not None:
            totals += case_draws[batch] @ cases
        errors.append(metric.to_error(metric.score_from_totals(totals)))
    return np.concatenate(errors)


# The rows' terms; those of the bad cases and of the good ones; the rows that each case is worth.
_Cases = tuple[np.ndarray, tuple[np.ndarray, np.ndarray], float]


def _with_classes(
    metric: Metric, y: np.ndarray, predictions: np.ndarray, bootstrap: ClusterBootstrap
) -> _Cases:
    """For each class, a row that is given to the commonest other class, and one that is right."""
    n_classes = predictions.shape[1]
    sizes = np.bincount(y, minlength=n_classes)
    classes = np.arange(2) if n_classes == 2 else np.flatnonzero(sizes)
    first, second = np.argsort(-sizes, kind="stable")[:2]
    given = np.r_[np.where(classes == first, second, first), classes]
    beyond_any = 3 * np.eye(n_classes)[given] - 1  # More extreme than any probability.
    terms = metric.terms(np.r_[y, classes, classes], np.r_[predictions, beyond_any], True)
    end, middle = len(y), len(y) + len(classes)
    # In a mean over classes the errors of the cases would add up, where their noise cancels.
    n_rows_each = (
        1 / len(classes) if metric.name == "accuracy" else max(len(classes) - 1, 1) ** -0.5
    )
    return terms[:end], (terms[end:middle], terms[middle:]), n_rows_each


def _with_losses(
    metric: Metric, y: np.ndarray, predictions: np.ndarray, bootstrap: ClusterBootstrap
) -> _Cases:
    """A row with a loss from beyond the sample's tail, and a row with none."""
    terms = metric.terms(y, predictions)
    losses = terms[:, 1]
    worst = losses.mean() + bootstrap.unseen_excess(losses, metric.kind == "values")
    if metric.kind == "probabilities":  # Or a typical row whose runner-up comes true.
        runner_up = np.argpartition(predictions, -2, axis=1)[:, -2]
        worst = max(worst, np.median(metric.terms(runner_up, predictions)[:, 1]))
    bad, good = [1.0, worst], [1.0, 0.0]
    if metric.name == "r2":  # Either row also lies far from the mean.
        bad += [0.0, worst]
        good += [0.0, bootstrap.unseen_excess(terms[:, 3])]
    return terms, (np.array([bad]), np.array([good])), 1.0
