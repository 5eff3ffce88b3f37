"""The default density: a weighted mean of the log densities of three kinds of member.

- One Gaussian for each feature detects extreme values, and is robust.
- Two mixtures with full covariances detect unusual combinations. One is shrunk towards a sphere;
  the other, on features corrected for skew, towards the pooled covariance.
- Narrow kernels at a few thousand rows follow a shape with many modes.

Rows must come in random order, so that the first few are a sample.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from steepest.anomaly.density import MixtureGroup, log_density
from steepest.anomaly.fitting import DensityConfig, fit_kmeans, new_group
from steepest.anomaly.grid import conditional_std_floor, marginal_std_floor, unsampled_std_floor
from steepest.anomaly.mixture import CovariancePrior, MixtureDensity, cluster_moments, m_step
from steepest.anomaly.neighbours import NeighbourDensity
from steepest.anomaly.skew import SkewTransform
from steepest.anomaly.trimming import TrimmedSample
from steepest.core.linalg.moments import moments

_SPHERICAL_PRIOR = CovariancePrior(pseudo_count=30, ridge=0.0, floor=0.03)
_POOLED_PRIOR = CovariancePrior(pseudo_count=100, ridge=0.003, floor=1e-5, is_spherical=False)
_NEIGHBOUR_WEIGHT = 0.7
_MAX_NEIGHBOUR_ROWS, _MAX_NEIGHBOUR_VALUES = 4000, 2**21
_MAX_FULL_COMPONENTS = 8
_MAX_COVARIANCE_VALUES = 2**22
# In wider tables a covariance for each cluster is costly, and rests on too few rows to help.
_MAX_SHRUNK_FEATURES = 128  # Beyond this, the mixture with the spherical prior is left out.
_MAX_UNTIED_FEATURES = 48  # Beyond this, the other has one covariance for all components.


def count_full_covariances(n_rows: int, n_features: int) -> int:
    """The number of components: fewer in a wide table, and none with far too few rows."""
    if n_features > min(2048, max(2 * n_rows, 128)):
        return 0
    affordable = min(n_rows // 10, _MAX_COVARIANCE_VALUES // n_features**2)
    return int(np.clip(affordable, 1, _MAX_FULL_COMPONENTS))


def fit_ensemble(X: np.ndarray, config: DensityConfig) -> list[MixtureGroup]:
    sample = TrimmedSample(X, config.trim)
    sample.min_marginal_std += unsampled_std_floor(X, config.moments)
    raw = new_group(sample.moments, None, sample.min_marginal_std)
    Z = raw.standardise(sample.inliers)[0]
    min_std = sample.min_marginal_std / raw.scale

    mean = (sample.inlier_moments.mean - raw.mean) / raw.scale
    std = np.sqrt(sample.inlier_moments.scatter.clip(0) / len(Z)) / raw.scale
    std = np.maximum(std, np.maximum(min_std, 0.2))
    per_feature = MixtureDensity(weights=np.ones(1), means=mean[None], precisions_cholesky=1 / std)
    # This member counts correlated features several times over, so its weight makes up for that.
    n_sampled = min(200_000 // Z.shape[1] + 64, 1000)
    raw.add(per_feature, 1.5 / _redundancy((Z[:n_sampled] - mean) / std))

    groups = [raw]
    if config.n_components:
        kmeans = fit_kmeans(Z, config.n_components, config)
        labels, centres = kmeans.labels_, kmeans.cluster_centers_
        outlier_labels = _nearest_centre(raw.standardise(sample.outliers)[0], centres)
        sizes = np.bincount(np.append(labels, outlier_labels))
        is_kept = _clusters_to_keep(centres, sizes, config.trim)

        def full_mixture(group: MixtureGroup, prior: CovariancePrior) -> MixtureDensity:
            Z = group.standardise(sample.rows)[0]
            prior = replace(prior, floor=prior.floor + conditional_std_floor(Z) ** 2)
            Z = Z[sample.is_inlier]
            return m_step(cluster_moments(Z, labels, config.n_jobs), prior).select(is_kept)

        if X.shape[1] <= _MAX_SHRUNK_FEATURES:
            raw.add(full_mixture(raw, _SPHERICAL_PRIOR))
        unskewed = _unskewed_group(sample, SkewTransform.fit(X) if config.unskew else None)
        prior = replace(_POOLED_PRIOR, is_tied=Z.shape[1] > _MAX_UNTIED_FEATURES)
        unskewed.add(full_mixture(unskewed, prior), 0.75)
        groups.append(unskewed)

    if config.time_ordered:
        _scale_weights(groups, 1.0)
        return groups
    _scale_weights(groups, 1 - _NEIGHBOUR_WEIGHT)
    last = groups[-1]
    rows = sample.rows[: np.clip(_MAX_NEIGHBOUR_VALUES // X.shape[1], 100, _MAX_NEIGHBOUR_ROWS)]
    last.neighbours = NeighbourDensity.fit(
        last.standardise(rows)[0],
        log_density(groups, rows, config.n_jobs) / (1 - _NEIGHBOUR_WEIGHT),
        _NEIGHBOUR_WEIGHT,
        config.n_jobs,
    )
    return groups


def _scale_weights(groups: list[MixtureGroup], total: float) -> None:
    factor = total / sum(weight for group in groups for weight in group.weights)
    for group in groups:
        group.weights = [weight * factor for weight in group.weights]


def _redundancy(Z: np.ndarray) -> float:
    """Σλ² / Σλ of the correlation matrix: 1 for independent features, k for k copies of each."""
    gram = (Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T) / len(Z)
    return max(float(np.vdot(gram, gram) / max(np.trace(gram), 1e-9)), 1.0)


def _nearest_centre(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (Z @ centres.T - 0.5 * np.einsum("ij,ij->i", centres, centres)).argmax(axis=1)


def _unskewed_group(sample: TrimmedSample, transform: SkewTransform | None) -> MixtureGroup:
    inlier_moments, outliers = sample.inlier_moments, sample.outliers
    min_std = sample.min_marginal_std.copy()
    if transform and len(transform.columns):
        rows = transform.apply(sample.rows)[0]
        min_std[transform.columns] = marginal_std_floor(rows[:, transform.columns])
        inlier_moments = moments(rows[sample.is_inlier], diagonal=True, n_jobs=1)
        outliers = rows[~sample.is_inlier]
    # A feature that is mostly 0 may have no spread left among the inliers.
    untrimmed = new_group(inlier_moments + moments(outliers, diagonal=True, n_jobs=1), transform)
    min_scale = np.maximum(min_std, 0.2 * untrimmed.scale)
    return new_group(inlier_moments, transform, min_scale)


def _clusters_to_keep(centres: np.ndarray, sizes: np.ndarray, trim: float) -> np.ndarray:
    """A mask that drops the smallest clusters, up to the share ``trim`` of the rows.

    Similar anomalies form a cluster of their own, which would make them look normal. A small
    cluster that lies near a large one is kept, as the edge of the normal rows.
    """
    order = np.argsort(sizes, kind="stable")
    is_large = np.empty(len(sizes), bool)
    is_large[order] = np.cumsum(sizes[order]) > trim * sizes.sum()
    if is_large.all():
        return is_large
    distances = cdist(centres, centres[is_large])
    distances[distances == 0] = np.inf
    to_nearest = distances.min(axis=1)
    return is_large | (to_nearest < 1.5 * np.median(to_nearest[is_large]))
