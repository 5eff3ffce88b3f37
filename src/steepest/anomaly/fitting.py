"""Fit one Gaussian, or a mixture by EM. Rows come in random order: the first few are a sample."""

from dataclasses import dataclass

import numpy as np

from steepest.anomaly.density import MixtureGroup
from steepest.anomaly.mixture import (
    CovariancePrior,
    MixtureDensity,
    cluster_moments,
    m_step,
    run_em,
)
from steepest.anomaly.skew import SkewTransform
from steepest.cluster import KMeans
from steepest.core.linalg.moments import Moments, moments
from steepest.core.partitions import Partition, Partitions

_GAUSSIAN_PRIOR = CovariancePrior(pseudo_count=0, ridge=0, floor=1e-6)
_MIXTURE_PRIOR = CovariancePrior(pseudo_count=1, ridge=1e-3, floor=1e-6)
_COMPONENT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(frozen=True)
class DensityConfig:
    """The detector's parameters, checked, and with "auto" resolved."""

    model: str
    n_components: int | None  # For the ensemble, those of each mixture with full covariances.
    unskew: bool
    trim: float
    time_ordered: bool
    moments: Moments  # Each feature's, over the whole table.
    seed: int
    n_jobs: int | None


def fit_gaussian(
    data: Partitions,
    transform: SkewTransform | None,
    config: DensityConfig,
    excluded: np.ndarray | None = None,
) -> list[MixtureGroup]:
    """One Gaussian, from sums over all rows but those whose indices are in ``excluded``."""
    diagonal, origin = config.model == "per-feature", np.zeros(data.features)
    sums = data.sum(_transformed_moments, transform, diagonal, excluded, config.n_jobs)
    group = new_group(sums, transform)
    if diagonal:
        gaussian = MixtureDensity(
            weights=np.ones(1), means=origin[None], precisions_cholesky=np.ones(data.features)
        )
    else:
        scatter = sums.scatter / group.scale / group.scale[:, None]
        gaussian = m_step([Moments(sums.weight, origin, scatter)], _GAUSSIAN_PRIOR)
    group.add(gaussian)
    return [group]


def _transformed_moments(
    partition: Partition,
    transform: SkewTransform | None,
    diagonal: bool,
    excluded: np.ndarray | None,
    n_jobs: int | None,
) -> Moments:
    X = transform.apply(partition.X)[0] if transform else partition.X
    weights = None
    if excluded is not None:
        weights, local = np.ones(partition.rows), excluded - partition.first_row
        weights[local[(local >= 0) & (local < partition.rows)]] = 0.0
    return moments(X, weights, diagonal=diagonal, n_jobs=n_jobs)


def new_group(
    sums: Moments, transform: SkewTransform | None, min_scale: np.ndarray | float = 0.0
) -> MixtureGroup:
    """A group with no mixtures yet, which standardises by the mean and deviation of ``sums``."""
    squares = sums.scatter if sums.scatter.ndim == 1 else sums.scatter.diagonal()
    scale = np.maximum(np.sqrt(np.maximum(squares, 0) / sums.weight), min_scale)
    # A constant feature gets a small scale, so that it counts only in a row where it differs.
    if (is_constant := scale <= 1e-14 * np.abs(sums.mean)).any():
        small_scale = 0.1 * scale[~is_constant].min(initial=1.0)
        scale[is_constant] = np.maximum(small_scale, 1e-9 * np.abs(sums.mean[is_constant]))
    return MixtureGroup(skew_transform=transform, mean=sums.mean, scale=scale)


def fit_mixture(
    X: np.ndarray, transform: SkewTransform | None, config: DensityConfig
) -> list[MixtureGroup]:
    """With no number of components given, add more until BIC has failed to fall twice running."""
    sums = Partitions.of(X).sum(_transformed_moments, transform, True, None, config.n_jobs)
    group = new_group(sums, transform)
    Z, (n_rows, n_features) = group.standardise(X)[0], X.shape
    mixtures, bics = [], []
    for k in [config.n_components] if config.n_components else _COMPONENT_COUNTS:
        sample = Z[: max(4000, 100 * k)]
        labels = fit_kmeans(sample, k, config, n_init=4).labels_
        initial = m_step(cluster_moments(sample, labels, config.n_jobs), _MIXTURE_PRIOR)
        mixture, log_likelihood = run_em(Z, initial, _MIXTURE_PRIOR, config.n_jobs)
        n_parameters = len(mixture.weights) * (n_features + 1) * (n_features + 2) / 2
        mixtures.append(mixture)
        bics.append(n_parameters * np.log(n_rows) - 2 * log_likelihood)
        if np.argmin(bics) < len(bics) - 2:
            break
    group.add(mixtures[np.argmin(bics)])
    return [group]


def fit_kmeans(Z: np.ndarray, k: int, config: DensityConfig, n_init: int = 1) -> KMeans:
    """A rough clustering, from which to start a mixture."""
    kmeans = KMeans(
        min(k, len(Z)),
        n_init=n_init,
        max_iter=10,
        empty_clusters="drop",
        random_state=config.seed,
        n_jobs=config.n_jobs,
    )
    return kmeans.fit(Z)
