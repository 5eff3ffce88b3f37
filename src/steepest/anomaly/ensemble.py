"""The default density: members that miss different things, on rows in random order.

One Gaussian a feature sees extreme values and is hard to mislead. Many round ones trace the data's
outline, as distances to neighbours would. Full ones see odd combinations.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from steepest.anomaly.density import View
from steepest.anomaly.fitting import Recipe, clusters_of, view_of
from steepest.anomaly.mixture import Mixture, Smoothing, cluster_moments, from_moments
from steepest.anomaly.skew import Unskew
from steepest.anomaly.trimming import Trimmed
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.moments import moments

_FIRMLY = Smoothing(prior_rows=30, ridge=0.0, floor=0.03)
_SHARPLY = Smoothing(prior_rows=100, ridge=0.003, floor=1e-5, is_round=False)
_OUTLINES, _OUTLINE_CENTRES, _OUTLINE_ROWS = 4, 64, 512
_CLUSTERS = 8
_MOST_COVARIANCE_CELLS = 2**22
# In wider tables a cluster's own covariance is dear, and rests on too few rows to help.
_MOST_FIRM_FEATURES, _MOST_SHARP_FEATURES = 128, 48


def covariance_count(rows: int, features: int) -> int:
    """Fewer where they are dear, and none where the rows are too few to say anything of one."""
    if features > min(2048, max(2 * rows, 128)):
        return 0
    return int(np.clip(min(rows // 10, _MOST_COVARIANCE_CELLS // features**2), 1, _CLUSTERS))


def fit_ensemble(X: np.ndarray, recipe: Recipe) -> list[View]:
    trimmed = Trimmed(X, recipe.trim)
    plain = view_of(trimmed.of_all, None, trimmed.fair)
    Z, fair = plain.standardised(trimmed.usual)[0], trimmed.fair / plain.scale
    centre = (trimmed.of_usual.mean - plain.mean) / plain.scale
    spread = np.sqrt(trimmed.of_usual.scatter.clip(0) / len(Z)) / plain.scale
    spread = np.maximum(spread, np.maximum(fair, 0.2))
    # Features that repeat each other are counted again and again by the per-feature member.
    redundancy = _redundancy((Z[: 200_000 // Z.shape[1] + 64][:1000] - centre) / spread)
    plain.add(Mixture(np.ones(1), centre[None], 1 / spread), 1.5 / redundancy)
    rng = np.random.default_rng(recipe.seed)
    is_firm = bool(recipe.components) and X.shape[1] <= _MOST_FIRM_FEATURES
    for _ in range(_OUTLINES):
        some = Z[rng.permutation(len(Z))[:_OUTLINE_ROWS]]
        plain.add(_outline(some, fair), (1 if is_firm else 2) / _OUTLINES)
    views = [plain]
    if recipe.components:
        clusters = clusters_of(Z, recipe.components, recipe)
        labels, centres = clusters.labels_, clusters.cluster_centers_
        odd = _nearest(plain.standardised(trimmed.odd)[0], centres)
        kept = _not_isolated(centres, np.bincount(np.append(labels, odd)), recipe.trim)
        if is_firm:
            least = trimmed.least / plain.scale
            plain.add(_covariances(Z, labels, least, _FIRMLY, recipe).only(kept))
        corrected = _corrected_view(trimmed, Unskew.fit(X) if recipe.unskew else None)
        Z, least = corrected.standardised(trimmed.usual)[0], trimmed.least / corrected.scale
        smoothing = replace(_SHARPLY, is_shared=Z.shape[1] > _MOST_SHARP_FEATURES)
        corrected.add(_covariances(Z, labels, least, smoothing, recipe).only(kept), 0.75)
        views.append(corrected)
    total = sum(weight for view in views for weight in view.weights)
    for view in views:
        view.weights = [weight / total for weight in view.weights]
    return views


def _redundancy(S: np.ndarray) -> float:
    """How many features each is as good as: Σλ² / Σλ of their correlation matrix."""
    products = (S.T @ S if len(S) > S.shape[1] else S @ S.T) / len(S)
    return max(float(np.vdot(products, products) / max(np.trace(products), 1e-9)), 1.0)


def _nearest(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (Z @ centres.T - 0.5 * np.einsum("ij,ij->i", centres, centres)).argmax(axis=1)


def _outline(Z: np.ndarray, least: np.ndarray) -> Mixture:
    """Round Gaussians, at the means of the rows nearest to some random ones.

    k-means would seek out a clump of anomalies and give it a centre. Chance often passes it by,
    and centres with few rows are dropped.
    """
    seeds = Z[: np.clip(len(Z) // 4, 1, _OUTLINE_CENTRES)]
    labels, means = _nearest(Z, seeds), np.zeros(seeds.shape)
    sizes = np.bincount(labels, minlength=len(seeds))
    _add_by_label(Z, labels, means)
    means /= np.maximum(sizes, 1)[:, None]
    variance = (np.vdot(Z, Z) - sizes @ np.einsum("ij,ij->i", means, means)) / Z.size
    whitener = 1 / np.maximum(np.sqrt(max(variance, 0) + _FIRMLY.floor), least)
    return Mixture(sizes, means, whitener).only(sizes >= sizes.mean() / 2)


@kernel(allocates=False)
def _add_by_label(Z: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(Z)):
        for f in range(Z.shape[1]):
            sums[labels[i], f] += Z[i, f]


def _covariances(
    Z: np.ndarray, labels: np.ndarray, least: np.ndarray, smoothing: Smoothing, recipe: Recipe
) -> Mixture:
    smoothing = replace(smoothing, floor=smoothing.floor + least**2)
    return from_moments(cluster_moments(Z, labels, recipe.n_jobs), smoothing)


def _corrected_view(trimmed: Trimmed, unskew: Unskew | None) -> View:
    usual, odd = trimmed.of_usual, trimmed.odd
    if unskew and len(unskew.columns):
        usual = moments(unskew.apply(trimmed.usual)[0], diagonal=True, n_jobs=1)
        odd = unskew.apply(odd)[0]
    # A feature that is mostly 0 may have no spread left once the oddest rows are gone.
    of_all = view_of(usual + moments(odd, diagonal=True, n_jobs=1), unskew)
    return view_of(usual, unskew, np.maximum(trimmed.fair, 0.2 * of_all.scale))


def _not_isolated(centres: np.ndarray, sizes: np.ndarray, share: float) -> np.ndarray:
    """Anomalies that resemble each other get a cluster of their own, which hides them. So the
    smallest go, up to ``share`` of the rows, unless they adjoin the others as their fringe.
    """
    order = np.argsort(sizes, kind="stable")
    kept = np.empty(len(sizes), bool)
    kept[order] = np.cumsum(sizes[order]) > share * sizes.sum()
    if kept.all():
        return kept
    apart = cdist(centres, centres[kept])
    apart[apart == 0] = np.inf
    gaps = apart.min(axis=1)
    return kept | (gaps < 1.5 * np.median(gaps[kept]))
