"""Fit each kind of density. Rows come in random order, so the first few are a fair sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from steepest.anomaly.density import View
from steepest.anomaly.mixture import Mixture, Smoothing, from_clusters, from_moments, refined
from steepest.anomaly.skew import Unskew
from steepest.cluster import KMeans
from steepest.core.moments import Moments, moments
from steepest.core.partitions import Partition, Partitions

_BARELY = Smoothing(prior_rows=0, ridge=0, floor=1e-6)
_LIGHTLY = Smoothing(prior_rows=1, ridge=1e-3, floor=1e-6)
_FIRMLY = Smoothing(prior_rows=30, ridge=0.0, floor=0.03)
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
        X = X[_Trimmed(X, recipe.trim, _least_spreads(X)).kept]
    if recipe.model != "mixture":
        return fit_gaussian(Partitions.of(X), X, recipe)
    view = _view(X, Unskew.fit(X) if recipe.unskew else None, recipe)
    view.mixtures, view.weights = [_mixture(view.standardised(X)[0], recipe)], [1.0]
    return [view]


def fit_gaussian(
    rows: Partitions, sample: np.ndarray, recipe: Recipe, left_out: np.ndarray | None = None
) -> list[View]:
    """One Gaussian, from sums over all rows but those numbered in ``left_out``."""
    unskew, n = Unskew.fit(sample) if recipe.unskew else None, rows.features
    view = _view_of(rows.sum(_moments, unskew, None, left_out, recipe.n_jobs), unskew)
    if recipe.model == "per-feature":
        mixture = Mixture(np.ones(1), np.zeros((1, n)), np.ones(n))
    else:
        mixture = from_moments((rows.sum(_moments, None, view, left_out, recipe.n_jobs),), _BARELY)
    view.mixtures, view.weights = [mixture], [1.0]
    return [view]


def _moments(
    part: Partition,
    unskew: Unskew | None,
    view: View | None,
    left_out: np.ndarray | None,
    n_jobs: int | None,
) -> Moments:
    """Each feature's own, after ``unskew``; or the full ones in a ``view``."""
    X = view.standardised(part.X)[0] if view else unskew.apply(part.X)[0] if unskew else part.X
    weights = None
    if left_out is not None:
        weights, here = np.ones(part.rows), left_out - part.first_row
        weights[here[(here >= 0) & (here < part.rows)]] = 0.0
    return moments(X, weights, diagonal=view is None, n_jobs=n_jobs)


def _view(
    X: np.ndarray, unskew: Unskew | None, recipe: Recipe, least: np.ndarray | float = 0.0
) -> View:
    sums = moments(unskew.apply(X)[0] if unskew else X, diagonal=True, n_jobs=recipe.n_jobs)
    return _view_of(sums, unskew, least)


def _view_of(sums: Moments, unskew: Unskew | None, least: np.ndarray | float = 0.0) -> View:
    """Standardised with the divisor m."""
    scale = np.maximum(np.sqrt(np.maximum(sums.scatter, 0) / sums.weight), least)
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
    least = _least_spreads(X)
    trimmed = _Trimmed(X, recipe.trim, least)
    plain = _view(trimmed.clipped, None, recipe, least)
    rows = _Rows(plain, trimmed, least, recipe)
    spread = np.maximum(rows.usual.std(axis=0), np.maximum(rows.least, 0.2))
    alone = Mixture(np.ones(1), rows.usual.mean(axis=0)[None], 1 / spread)
    # Features that repeat each other are counted again and again by the per-feature member.
    redundancy = _redundancy((rows.usual[:1000] - alone.means) / spread)
    plain.mixtures, plain.weights = [alone, rows.round_mixture(64)], [2 / redundancy, 0.5]
    views = [plain]
    if most := _MOST_COVARIANCE_CELLS // X.shape[1] ** 2:
        plain.mixtures.append(rows.full_mixture(min(16, most), _FIRMLY))
        plain.weights.append(1.0)
        unskew = Unskew.fit(X) if recipe.unskew else None
        # A feature that is mostly 0 may have no spread left once the oddest rows are gone.
        narrowest = np.maximum(least, 0.2 * _view(trimmed.clipped, unskew, recipe).scale)
        views.append(corrected := _view(trimmed.clipped[trimmed.kept], unskew, recipe, narrowest))
        rows = _Rows(corrected, trimmed, least, recipe)
        corrected.mixtures, corrected.weights = [rows.full_mixture(min(8, most), _SHARPLY)], [0.75]
    total = sum(weight for view in views for weight in view.weights)
    for view in views:
        view.weights = [float(weight / total) for weight in view.weights]
    return views


def _redundancy(S: np.ndarray) -> float:
    """How many features each is as good as: Σλ² / Σλ of their correlation matrix."""
    products = (S.T @ S if len(S) > S.shape[1] else S @ S.T) / len(S)
    return max(float((products**2).sum() / max(np.trace(products), 1e-9)), 1.0)


def _least_spreads(X: np.ndarray) -> np.ndarray:
    """A yes-or-no feature has no variance where one answer is the rule. With this spread, the other
    answer costs log m, as befits what happens once in m rows. For other features it is 0.
    """
    few, spreads = X[:64], np.zeros(X.shape[1])
    maybe = ((few == few.min(axis=0)) | (few == few.max(axis=0))).all(axis=0)
    low, high = (some := X[:, maybe]).min(axis=0), some.max(axis=0)
    spreads[maybe] = ((some == low) | (some == high)).all(axis=0) * (high - low)
    return spreads / np.sqrt(2 * np.log(len(X) + 2))


class _Rows:
    """The training rows in one view, and the ensemble's mixtures for them."""

    def __init__(self, view: View, trimmed: "_Trimmed", least: np.ndarray, recipe: Recipe) -> None:
        self.all = view.standardised(trimmed.clipped)[0]
        self.usual, self.least, self.recipe = self.all[trimmed.kept], least / view.scale, recipe

    def round_mixture(self, k: int) -> Mixture:
        rows, n = self.usual.shape
        clusters = _clusters(self.usual, min(k, rows // 4), self.recipe)
        variance = clusters.distortion_ / n + _FIRMLY.floor
        whitener = 1 / np.maximum(np.sqrt(variance), self.least)
        mixture = Mixture(np.bincount(clusters.labels_) / rows, clusters.cluster_centers_, whitener)
        return self._without_small(mixture, clusters)

    def full_mixture(self, k: int, smoothing: Smoothing) -> Mixture:
        clusters = _clusters(self.usual, min(k, len(self.usual) // 10), self.recipe)
        smoothing = replace(smoothing, floor=smoothing.floor + self.least**2)
        mixture = from_clusters(self.usual, clusters, smoothing, self.recipe.n_jobs)
        return self._without_small(mixture, clusters)

    def _without_small(self, mixture: Mixture, clusters: KMeans) -> Mixture:
        """Anomalies that resemble each other get a component of their own, which hides them. So
        the smallest components go, unless they adjoin the others and are merely their fringe.
        """
        sizes = np.bincount(clusters.predict(self.all), minlength=len(mixture.shares))
        order = np.argsort(sizes, kind="stable")
        kept = np.empty(len(sizes), bool)
        kept[order] = np.cumsum(sizes[order]) > self.recipe.trim * sizes.sum()
        apart = cdist(mixture.means, mixture.means[kept])
        apart[apart == 0] = np.inf
        gaps = apart.min(axis=1)
        return mixture.only(kept | (gaps < 1.5 * np.median(gaps[kept])))


def _clusters(Z: np.ndarray, k: int, recipe: Recipe, starts: int = 1) -> KMeans:
    k = min(max(k, 1), len(Z))
    model = KMeans(k, n_init=starts, max_iter=10, empty_clusters="drop", random_state=recipe.seed)
    return model.set_params(n_jobs=recipe.n_jobs).fit(Z)


class _Trimmed:
    """The rows with wild values pulled in, and which are not among the share that is oddest."""

    def __init__(self, X: np.ndarray, share: float, least_spreads: np.ndarray) -> None:
        ordered = np.sort(X[:2000], axis=0).astype(np.float64)
        low, high = ordered[int(share * len(ordered))], ordered[-1 - int(share * len(ordered))]
        margin = np.where((high > low) & (share > 0), 20 * (high - low), np.inf)
        self.clipped = np.clip(X, low - margin, high + margin)
        self.kept = np.ones(len(X), bool)
        least = np.maximum(least_spreads**2, 1e-300)
        for _ in range(3 if share else 0):
            sums = moments(self.clipped, self.kept, diagonal=True, n_jobs=1)
            variance = sums.scatter / sums.weight
            least = np.maximum(least, variance / 100)
            away = self.clipped - sums.mean
            oddness = np.square(away, out=away) @ (1 / np.maximum(variance, least))
            self.kept = oddness <= np.quantile(oddness, 1 - share, method="higher")
