"""Fit each kind of density. Rows come in random order, so the first few are a fair sample."""

from dataclasses import dataclass

import numpy as np

from steepest.anomaly.density import View
from steepest.anomaly.mixture import Mixture, Smoothing, from_clusters, from_moments, refined
from steepest.anomaly.skew import Unskew
from steepest.cluster import KMeans
from steepest.core.moments import moments

_BARELY = Smoothing(prior_rows=0, ridge=0, floor=1e-6)
_LIGHTLY = Smoothing(prior_rows=1, ridge=1e-3, floor=1e-6)
_FIRMLY = Smoothing(prior_rows=30, ridge=0.1, floor=1e-3)
_SHARPLY = Smoothing(prior_rows=100, ridge=0.003, floor=1e-5, is_round=False)
_MOST_COVARIANCE_CELLS = 2**22


@dataclass(frozen=True)
class Recipe:
    model: str
    components: int | None
    unskew: bool
    trim: float
    seed: int
    n_jobs: int | None


def fit_density(X: np.ndarray, recipe: Recipe) -> list[View]:
    if recipe.model == "ensemble":
        return _ensemble(X, recipe)
    if recipe.trim:
        X = X[_Trimmed(X, recipe.trim).kept]
    view = _view(X, Unskew.fit(X) if recipe.unskew else None, recipe)
    if recipe.model == "per-feature":
        mixture = Mixture(np.ones(1), np.zeros((1, X.shape[1])), np.ones(X.shape[1]))
    elif recipe.model == "full":
        mixture = from_moments((moments(view.standardised(X)[0], n_jobs=recipe.n_jobs),), _BARELY)
    else:
        mixture = _mixture(view.standardised(X)[0], recipe)
    view.mixtures, view.weights = [mixture], [1.0]
    return [view]


def _view(X: np.ndarray, unskew: Unskew | None, recipe: Recipe) -> View:
    """Standardised with the divisor m."""
    sums = moments(unskew.apply(X)[0] if unskew else X, diagonal=True, n_jobs=recipe.n_jobs)
    scale = np.sqrt(np.maximum(sums.scatter, 0) / sums.weight)
    # A constant has no spread of its own. With a narrow one it is harmless until it changes.
    is_constant = scale <= 1e-14 * np.abs(sums.mean)
    narrow = 0.1 * scale[~is_constant].min(initial=1.0)
    scale[is_constant] = np.maximum(narrow, 1e-9 * np.abs(sums.mean[is_constant]))
    return View(unskew, sums.mean, scale, [], [])


def _mixture(Z: np.ndarray, recipe: Recipe) -> Mixture:
    """With no number of components given, add more while the Bayesian criterion (BIC) falls."""
    rows, n = Z.shape
    tried: list[tuple[float, Mixture]] = []
    for k in [recipe.components] if recipe.components else (1, 2, 3, 4, 6, 8, 12, 16):
        start = from_clusters(Z, _clusters(Z, k, recipe, starts=4), _LIGHTLY, recipe.n_jobs)
        mixture, log_likelihood = refined(Z, start, _LIGHTLY, recipe.n_jobs)
        parameters = len(mixture.shares) * (n + 1) * (n + 2) / 2
        tried.append((parameters * np.log(rows) - 2 * log_likelihood, mixture))
        best = int(np.argmin([criterion for criterion, _ in tried]))
        if best < len(tried) - 2:
            break
    return tried[best][1]


def _ensemble(X: np.ndarray, recipe: Recipe) -> list[View]:
    """Members that miss different things: one Gaussian a feature sees extreme values and is hard
    to mislead, many round ones trace the data's outline, and full ones see odd combinations.
    """
    trimmed = _Trimmed(X, recipe.trim)
    plain = _view(trimmed.clipped, None, recipe)
    Z = plain.standardised(trimmed.clipped)[0]
    usual = Z[trimmed.kept]
    alone = Mixture(np.ones(1), usual.mean(axis=0)[None], 1 / np.maximum(usual.std(axis=0), 0.2))
    # Features that repeat each other are counted again and again by the per-feature member.
    redundancy = _redundancy((usual[:1000] - alone.means) * alone.whiteners)
    plain.mixtures = [alone, _round_mixture(Z, usual, recipe)]
    plain.weights = [2 / redundancy, 0.5]
    views = [plain]
    if most := min(_MOST_COVARIANCE_CELLS // X.shape[1] ** 2, max(len(usual) // 10, 1)):
        plain.mixtures.append(_full_mixture(Z, usual, min(16, most), _FIRMLY, recipe))
        plain.weights.append(1.0)
        unskew = Unskew.fit(X) if recipe.unskew else None
        views.append(corrected := _view(trimmed.clipped[trimmed.kept], unskew, recipe))
        Z = corrected.standardised(trimmed.clipped)[0]
        corrected.mixtures = [_full_mixture(Z, Z[trimmed.kept], min(8, most), _SHARPLY, recipe)]
        corrected.weights = [0.75]
    total = sum(weight for view in views for weight in view.weights)
    for view in views:
        view.weights = [float(weight / total) for weight in view.weights]
    return views


def _redundancy(S: np.ndarray) -> float:
    """How many features each is as good as: Σλ² / Σλ of their correlation matrix."""
    products = (S.T @ S if len(S) > S.shape[1] else S @ S.T) / len(S)
    return max(float((products**2).sum() / max(np.trace(products), 1e-9)), 1.0)


def _round_mixture(Z: np.ndarray, usual: np.ndarray, recipe: Recipe) -> Mixture:
    clusters, n = _clusters(usual, min(64, len(usual) // 4), recipe), Z.shape[1]
    variance = clusters.distortion_ / n * (1 + _FIRMLY.ridge) + _FIRMLY.floor
    shares = np.bincount(clusters.labels_) / len(usual)
    mixture = Mixture(shares, clusters.cluster_centers_, np.full(n, variance**-0.5))
    return _without_small(mixture, clusters, Z, recipe)


def _full_mixture(
    Z: np.ndarray, usual: np.ndarray, k: int, smoothing: Smoothing, recipe: Recipe
) -> Mixture:
    clusters = _clusters(usual, k, recipe)
    mixture = from_clusters(usual, clusters, smoothing, recipe.n_jobs)
    return _without_small(mixture, clusters, Z, recipe)


def _without_small(mixture: Mixture, clusters: KMeans, Z: np.ndarray, recipe: Recipe) -> Mixture:
    """Anomalies that resemble each other get a component of their own, which would hide them."""
    sizes = np.bincount(clusters.predict(Z), minlength=len(mixture.shares))
    order = np.argsort(sizes, kind="stable")
    return mixture.only(np.sort(order[np.cumsum(sizes[order]) > recipe.trim * len(Z)]))


def _clusters(Z: np.ndarray, k: int, recipe: Recipe, starts: int = 1) -> KMeans:
    k = min(max(k, 1), len(Z))
    model = KMeans(k, n_init=starts, max_iter=10, empty_clusters="drop", random_state=recipe.seed)
    return model.set_params(n_jobs=recipe.n_jobs).fit(Z)


class _Trimmed:
    """The rows with wild values pulled in, and which are not among the share that is oddest."""

    def __init__(self, X: np.ndarray, share: float) -> None:
        ordered = np.sort(X[:2000], axis=0).astype(np.float64)
        low, high = ordered[int(share * len(ordered))], ordered[-1 - int(share * len(ordered))]
        margin = np.where((high > low) & (share > 0), 20 * (high - low), np.inf)
        self.clipped = np.clip(X, low - margin, high + margin)
        self.kept = np.ones(len(X), bool)
        least: np.ndarray | None = None
        for _ in range(3 if share else 0):
            sums = moments(self.clipped, self.kept, diagonal=True, n_jobs=1)
            variance = sums.scatter / sums.weight
            least = np.maximum(variance / 100, 1e-300) if least is None else least
            away = self.clipped - sums.mean
            oddness = np.square(away, out=away) @ (1 / np.maximum(variance, least))
            last = len(X) - 1 - int(share * len(X))
            self.kept = oddness <= np.partition(oddness, last)[last]
