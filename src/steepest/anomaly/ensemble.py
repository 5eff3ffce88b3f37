"""The default density: a weighted mean of the log densities of three kinds of member.

- One Gaussian for each feature detects extreme values, and is robust.
- Mixtures of many spherical Gaussians follow the data's shape, as neighbour distances would.
- Two mixtures with full covariances detect unusual combinations. One is shrunk towards a sphere;
  the other, on features corrected for skew, towards the pooled covariance.

Rows must come in random order, so that the first few are a sample.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from steepest.anomaly.density import MixtureGroup
from steepest.anomaly.fitting import DensityConfig, fit_kmeans, new_group
from steepest.anomaly.mixture import CovariancePrior, MixtureDensity, cluster_moments, m_step
from steepest.anomaly.skew import SkewTransform
from steepest.anomaly.trimming import TrimmedSample
from steepest.core.linalg.moments import moments

_SPHERICAL_PRIOR = CovariancePrior(pseudo_count=30, ridge=0.0, floor=0.03)
_POOLED_PRIOR = CovariancePrior(pseudo_count=100, ridge=0.003, floor=1e-5, is_spherical=False)
_N_SPHERICAL_MIXTURES = 4
_MAX_SPHERICAL_COMPONENTS = 64
_SPHERICAL_SAMPLE_ROWS = 512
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

    rng = np.random.default_rng(config.seed)
    has_shrunk_member = bool(config.n_components) and X.shape[1] <= _MAX_SHRUNK_FEATURES
    weight = (1 if has_shrunk_member else 2) / _N_SPHERICAL_MIXTURES
    for _ in range(_N_SPHERICAL_MIXTURES):
        subsample = Z[rng.permutation(len(Z))[:_SPHERICAL_SAMPLE_ROWS]]
        raw.add(_spherical_mixture(subsample, min_std), weight)

    groups = [raw]
    if config.n_components:
        kmeans = fit_kmeans(Z, config.n_components, config)
        labels, centres = kmeans.labels_, kmeans.cluster_centers_
        outlier_labels = _nearest_centre(raw.standardise(sample.outliers)[0], centres)
        sizes = np.bincount(np.append(labels, outlier_labels))
        is_kept = _clusters_to_keep(centres, sizes, config.trim)

        def full_mixture(
            Z: np.ndarray, scale: np.ndarray, prior: CovariancePrior
        ) -> MixtureDensity:
            prior = replace(prior, floor=prior.floor + (sample.min_conditional_std / scale) ** 2)
            return m_step(cluster_moments(Z, labels, config.n_jobs), prior).select(is_kept)

        if has_shrunk_member:
            raw.add(full_mixture(Z, raw.scale, _SPHERICAL_PRIOR))
        unskewed = _unskewed_group(sample, SkewTransform.fit(X) if config.unskew else None)
        Z = unskewed.standardise(sample.inliers)[0]
        prior = replace(_POOLED_PRIOR, is_tied=Z.shape[1] > _MAX_UNTIED_FEATURES)
        unskewed.add(full_mixture(Z, unskewed.scale, prior), 0.75)
        groups.append(unskewed)

    total = sum(weight for group in groups for weight in group.weights)
    for group in groups:
        group.weights = [weight / total for weight in group.weights]
    return groups


def _redundancy(Z: np.ndarray) -> float:
    """Σλ² / Σλ of the correlation matrix: 1 for independent features, k for k copies of each."""
    gram = (Z.T @ Z if len(Z) > Z.shape[1] else Z @ Z.T) / len(Z)
    return max(float(np.vdot(gram, gram) / max(np.trace(gram), 1e-9)), 1.0)


def _nearest_centre(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (Z @ centres.T - 0.5 * np.einsum("ij,ij->i", centres, centres)).argmax(axis=1)


def _spherical_mixture(Z: np.ndarray, min_std: np.ndarray) -> MixtureDensity:
    """Spherical Gaussians from one Lloyd step that starts at random rows, less the small ones.

    A converged k-means would give a clump of anomalies its own centre. Random seeds mostly miss it.
    """
    seeds = Z[: np.clip(len(Z) // 4, 1, _MAX_SPHERICAL_COMPONENTS)]
    labels = _nearest_centre(Z, seeds)
    sizes = np.bincount(labels, minlength=len(seeds))
    membership = sparse.csr_array(labels == np.arange(len(seeds))[:, None])
    means = membership @ Z / np.maximum(sizes, 1)[:, None]
    variance = (np.vdot(Z, Z) - sizes @ np.einsum("ij,ij->i", means, means)) / Z.size
    std = np.maximum(np.sqrt(max(variance, 0) + _SPHERICAL_PRIOR.floor), min_std)
    mixture = MixtureDensity(weights=sizes.astype(float), means=means, precisions_cholesky=1 / std)
    return mixture.select(sizes >= sizes.mean() / 2)


def _unskewed_group(sample: TrimmedSample, transform: SkewTransform | None) -> MixtureGroup:
    inlier_moments, outliers = sample.inlier_moments, sample.outliers
    if transform and len(transform.columns):
        inlier_moments = moments(transform.apply(sample.inliers)[0], diagonal=True, n_jobs=1)
        outliers = transform.apply(outliers)[0]
    # A feature that is mostly 0 may have no spread left among the inliers.
    untrimmed = new_group(inlier_moments + moments(outliers, diagonal=True, n_jobs=1), transform)
    min_scale = np.maximum(sample.min_marginal_std, 0.2 * untrimmed.scale)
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
