"""Fit one Gaussian, or a mixture by EM. Rows come in random order: the first few are a sample."""

from dataclasses import dataclass

import numpy as np

from steepest.anomaly.density import View
from steepest.anomaly.mixture import Mixture, Smoothing, cluster_moments, from_moments, refined
from steepest.anomaly.skew import Unskew
from steepest.cluster import KMeans
from steepest.core.linalg.moments import Moments, moments
from steepest.core.partitions import Partition, Partitions

_BARELY = Smoothing(prior_rows=0, ridge=0, floor=1e-6)
_LIGHTLY = Smoothing(prior_rows=1, ridge=1e-3, floor=1e-6)


@dataclass(frozen=True)
class Recipe:
    model: str
    components: int | None  # of a mixture; for the ensemble, those with a full covariance
    unskew: bool
    trim: float
    seed: int
    n_jobs: int | None


def fit_gaussian(
    rows: Partitions, unskew: Unskew | None, recipe: Recipe, left_out: np.ndarray | None = None
) -> list[View]:
    """One Gaussian, from sums over all rows but those numbered in ``left_out``."""
    n, diagonal = rows.features, recipe.model == "per-feature"
    sums = rows.sum(_moments, unskew, diagonal, left_out, recipe.n_jobs)
    view = view_of(sums, unskew)
    if diagonal:
        view.add(Mixture(np.ones(1), np.zeros((1, n)), np.ones(n)))
    else:
        scatter = sums.scatter / view.scale / view.scale[:, None]
        view.add(from_moments([Moments(sums.weight, np.zeros(n), scatter)], _BARELY))
    return [view]


def _moments(
    part: Partition,
    unskew: Unskew | None,
    diagonal: bool,
    left_out: np.ndarray | None,
    n_jobs: int | None,
) -> Moments:
    X, weights = unskew.apply(part.X)[0] if unskew else part.X, None
    if left_out is not None:
        weights, here = np.ones(part.rows), left_out - part.first_row
        weights[here[(here >= 0) & (here < part.rows)]] = 0.0
    return moments(X, weights, diagonal=diagonal, n_jobs=n_jobs)


def view_of(sums: Moments, unskew: Unskew | None, least: np.ndarray | float = 0.0) -> View:
    """Standardised with the divisor m."""
    squares = sums.scatter if sums.scatter.ndim == 1 else sums.scatter.diagonal()
    scale = np.maximum(np.sqrt(np.maximum(squares, 0) / sums.weight), least)
    # A constant has no spread of its own. With a narrow one it is harmless until it changes.
    if (is_constant := scale <= 1e-14 * np.abs(sums.mean)).any():
        narrow = 0.1 * scale[~is_constant].min(initial=1.0)
        scale[is_constant] = np.maximum(narrow, 1e-9 * np.abs(sums.mean[is_constant]))
    return View(unskew, sums.mean, scale, [], [])


def fit_mixture(X: np.ndarray, unskew: Unskew | None, recipe: Recipe) -> list[View]:
    """With no number of components given, add more while the Bayesian criterion (BIC) falls."""
    view = view_of(Partitions.of(X).sum(_moments, unskew, True, None, recipe.n_jobs), unskew)
    Z, (rows, n) = view.standardised(X)[0], X.shape
    tried: list[tuple[float, Mixture]] = []
    for k in [recipe.components] if recipe.components else (1, 2, 3, 4, 6, 8, 12, 16):
        sample = Z[: max(4000, 100 * k)]
        labels = clusters_of(sample, k, recipe, starts=4).labels_
        start = from_moments(cluster_moments(sample, labels, recipe.n_jobs), _LIGHTLY)
        mixture, log_likelihood = refined(Z, start, _LIGHTLY, recipe.n_jobs)
        parameters = len(mixture.shares) * (n + 1) * (n + 2) / 2
        tried.append((parameters * np.log(rows) - 2 * log_likelihood, mixture))
        best = int(np.argmin([criterion for criterion, _ in tried]))
        if best < len(tried) - 2:
            break
    view.add(tried[best][1])
    return [view]


def clusters_of(Z: np.ndarray, k: int, recipe: Recipe, starts: int = 1) -> KMeans:
    model = KMeans(
        min(k, len(Z)),
        n_init=starts,
        max_iter=10,
        empty_clusters="drop",
        random_state=recipe.seed,
        n_jobs=recipe.n_jobs,
    )
    return model.fit(Z)
