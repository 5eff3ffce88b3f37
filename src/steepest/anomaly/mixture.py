"""Mixtures of Gaussians: their log density, and the sums over row blocks that fit them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from steepest.cluster import KMeans
from steepest.core.errors import SteepestError
from steepest.core.kernels import kernel
from steepest.core.losses import exp
from steepest.core.moments import Moments, moments
from steepest.core.threads import row_blocks, sum_blocks

_BLOCK_ROWS = 4096


@dataclass
class Mixture:
    """p(z) = Σ share_j N(z; mean_j, Σ_j), where (z - mean_j) @ whitener_j has covariance I."""

    shares: np.ndarray  # (k,)
    means: np.ndarray  # (k, n)
    whiteners: np.ndarray  # (k, n, n), triangular; or (n,): one diagonal for all

    def log_joint(self, Z: np.ndarray) -> np.ndarray:
        """log(share_j N(z; mean_j, Σ_j)), as (k, rows)."""
        k, n = self.means.shape
        if self.whiteners.ndim == 1:
            Y, centres = Z * self.whiteners, self.means * self.whiteners
            squared = (-2 * centres) @ Y.T
            squared += np.einsum("ij,ij->i", Y, Y)
            squared += np.einsum("ij,ij->i", centres, centres)[:, None]
            log_scale = np.log(self.whiteners).sum()
        else:
            squared, white, columns = np.empty((k, len(Z))), np.empty((n, len(Z))), Z.T.copy()
            centres = np.einsum("ki,kij->kj", self.means, self.whiteners)
            for j in range(k):
                np.matmul(self.whiteners[j].T, columns, out=white)
                _squared_distances(white, centres[j], squared[j])
            log_scale = np.log(np.einsum("kii->ki", self.whiteners)).sum(axis=1)
        squared *= -0.5
        squared += (np.log(self.shares) + log_scale - 0.5 * n * np.log(2 * np.pi))[:, None]
        return squared

    def log_density(self, Z: np.ndarray) -> np.ndarray:
        return log_sum(self.log_joint(Z))

    def blame(self, Z: np.ndarray) -> np.ndarray:
        """The terms of ½ r'Σ⁻¹r for each feature, with r the way from the likeliest component."""
        nearest = self.log_joint(Z).argmax(axis=0)
        R = Z - self.means[nearest]
        if self.whiteners.ndim == 1:
            return 0.5 * (R * self.whiteners) ** 2
        for j in np.unique(nearest):
            R[nearest == j] *= 0.5 * R[nearest == j] @ self.whiteners[j] @ self.whiteners[j].T
        return R

    def only(self, kept: np.ndarray) -> "Mixture":
        whiteners = self.whiteners if self.whiteners.ndim == 1 else self.whiteners[kept]
        return Mixture(self.shares[kept] / self.shares[kept].sum(), self.means[kept], whiteners)

    def _check_loaded(self) -> None:
        k, n = self.means.shape
        if not k or self.shares.shape != (k,) or self.whiteners.shape not in ((n,), (k, n, n)):
            raise SteepestError("The shapes of a mixture's arrays do not agree.")


@dataclass(frozen=True)
class Smoothing:
    """What keeps a covariance invertible, and sensible when it rests on few rows."""

    prior_rows: float  # Imagined rows that join each component.
    ridge: float  # Added to each variance, as a share of the mean variance within components.
    floor: float | np.ndarray  # Added as it is: to all, or (n,) to each.
    is_round: bool = True  # The imagined rows spread alike in all directions; or as real ones do.


def from_moments(components: tuple[Moments, ...], smoothing: Smoothing) -> Mixture:
    """The M step."""
    found = [sums for sums in components if sums.weight > 1e-3]
    weights, n = np.array([sums.weight for sums in found]), len(found[0].mean)
    pooled = np.sum([sums.scatter for sums in found], axis=0)
    within = np.trace(pooled) / (weights.sum() * n)
    prior = within * np.eye(n)
    if not smoothing.is_round:
        prior = (pooled + n * prior) / (weights.sum() + n)
    whiteners = np.empty((len(found), n, n))
    for j, sums in enumerate(found):
        rows = sums.weight + smoothing.prior_rows
        covariance = (sums.scatter + smoothing.prior_rows * prior) / rows
        covariance.flat[:: n + 1] += within * smoothing.ridge + smoothing.floor
        whiteners[j] = dtrtri(np.linalg.cholesky(covariance), lower=True)[0].T
    return Mixture(weights / weights.sum(), np.array([sums.mean for sums in found]), whiteners)


def from_clusters(
    Z: np.ndarray, clusters: KMeans, smoothing: Smoothing, n_jobs: int | None
) -> Mixture:
    """A Gaussian for each cluster that k-means has found in ``Z``."""
    numbers = np.arange(len(clusters.cluster_centers_))[:, None]
    return from_moments(
        _sums(Z, lambda b: (clusters.labels_[b] == numbers, 0.0), n_jobs)[1:], smoothing
    )


def refined(
    Z: np.ndarray, mixture: Mixture, smoothing: Smoothing, n_jobs: int | None
) -> tuple[Mixture, float]:
    """Expectation-maximisation, until the mean log density gains less than 0.001 in a step."""

    def responsibilities(block: slice) -> tuple[np.ndarray, float]:
        joint = mixture.log_joint(Z[block])
        log_density = log_sum(joint)
        return np.exp(joint - log_density), log_density.sum()

    previous = -np.inf
    for _ in range(100):
        log_likelihood, *components = _sums(Z, responsibilities, n_jobs)
        if log_likelihood - previous < 1e-3 * len(Z):
            break
        mixture, previous = from_moments(tuple(components), smoothing), log_likelihood
    return mixture, log_likelihood


def _sums(
    Z: np.ndarray, responsibilities: Callable[[slice], tuple[np.ndarray, float]], n_jobs: int | None
) -> tuple:
    """The log likelihood, and then each component's moments, weighted by responsibility."""

    def of_block(block: slice) -> tuple:
        shares, log_likelihood = responsibilities(block)
        members = map(np.flatnonzero, shares > 1e-8)
        return log_likelihood, *(
            moments(Z[block][rows], share[rows], n_jobs=1)
            for share, rows in zip(shares, members, strict=True)
        )

    return sum_blocks(of_block, row_blocks(len(Z), _BLOCK_ROWS), n_jobs)


def log_sum(logs: np.ndarray) -> np.ndarray:
    """log Σ exp down each column, without overflow."""
    if len(logs) == 1:
        return logs[0]
    highest, total = logs.max(axis=0), np.zeros(logs.shape[1])
    _add_exponentials(logs, highest, total)
    return highest + np.log(total)


@kernel(allocates=False)
def _add_exponentials(logs: np.ndarray, highest: np.ndarray, total: np.ndarray) -> None:
    for j in range(len(logs)):
        for i in range(len(total)):
            total[i] += exp(logs[j, i] - highest[i])


@kernel(allocates=False)
def _squared_distances(columns: np.ndarray, centre: np.ndarray, squared: np.ndarray) -> None:
    for i in range(len(squared)):
        squared[i] = 0.0
    for f in range(len(centre)):
        for i in range(len(squared)):
            difference = columns[f, i] - centre[f]
            squared[i] += difference * difference
