"""Mixtures of Gaussians: their log density, and the sums over row blocks that fit them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.moments import Moments, moments
from steepest.core.losses import exp, log
from steepest.core.threads import map_threads, row_blocks, sum_blocks
from steepest.tables.schema import Frozen

_BLOCK_ROWS = 4096
_SLAB = 32  # Columns of a whitener at a time, to skip most of the zeros below its diagonal.


@dataclass
class Mixture(Frozen):
    """p(z) = Σ share_j N(z; mean_j, Σ_j), where (z - mean_j) @ whitener_j has covariance I."""

    shares: np.ndarray  # (k,)
    means: np.ndarray  # (k, n)
    whiteners: np.ndarray  # upper triangles (k, n, n); or one for all, (n, n) or its diagonal (n,)

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened means, and log(share_j N(mean_j; mean_j, Σ_j)) as a column."""
        W = self.whiteners
        centres = self.means * W if W.ndim == 1 else (self.means[:, None] @ W)[:, 0]
        log_scale = np.log(W if W.ndim == 1 else W.diagonal(0, -2, -1)).sum(axis=-1)
        peaks = np.log(self.shares) + log_scale - 0.5 * len(W.T) * np.log(2 * np.pi)
        return np.ascontiguousarray(centres), peaks[:, None]

    @cached_property
    def _at_origin(self) -> np.ndarray:
        centres, peaks = self._whitened
        return peaks - 0.5 * np.einsum("ij,ij->i", centres, centres)[:, None]

    def log_joint(self, Z: np.ndarray) -> np.ndarray:
        """log(share_j N(z; mean_j, Σ_j)), as (k, rows). Quickest when Z is in Fortran order."""
        (centres, peaks), W, columns = self._whitened, self.whiteners, Z.T
        if W.ndim < 3:  # -½|y - c|² = c·y - ½|c|² - ½|y|², which is one product for all.
            white = columns * W[:, None] if W.ndim == 1 else W.T @ columns
            joint = centres @ white
            joint += self._at_origin
            joint -= 0.5 * np.einsum("ij,ij->j", white, white)
            return joint
        joint = peaks.repeat(len(Z), axis=1)
        for slab in row_blocks(len(columns), _SLAB):
            for some in row_blocks(len(W), max(1, 2**16 // (_SLAB * len(Z)))):
                white = W[some, : slab.stop, slab].swapaxes(1, 2) @ columns[: slab.stop]
                _subtract_half_squares(white, centres[some], slab.start, joint[some])
        return joint

    def log_density(self, Z: np.ndarray) -> np.ndarray:
        return log_sum(self.log_joint(Z))

    def blame(self, Z: np.ndarray) -> np.ndarray:
        """The terms of ½ r'Σ⁻¹r for each feature, with r the way from the likeliest component."""
        nearest, W = self.log_joint(Z).argmax(axis=0), self.whiteners
        R = Z - self.means[nearest]
        if W.ndim < 3:
            return 0.5 * R * (R * W**2 if W.ndim == 1 else R @ W @ W.T)
        for j in np.unique(nearest):
            R[nearest == j] *= 0.5 * R[nearest == j] @ W[j] @ W[j].T
        return R

    def only(self, kept: np.ndarray) -> "Mixture":
        whiteners = self.whiteners[kept] if self.whiteners.ndim == 3 else self.whiteners
        return Mixture(self.shares[kept] / self.shares[kept].sum(), self.means[kept], whiteners)

    def _check_loaded(self) -> None:
        k, n = self.means.shape
        shapes = (n,), (n, n), (k, n, n)
        if not k or self.shares.shape != (k,) or self.whiteners.shape not in shapes:
            raise SteepestError("The shapes of a mixture's arrays do not agree.")


@dataclass(frozen=True)
class Smoothing:
    """What keeps a covariance invertible, and sensible when it rests on few rows."""

    prior_rows: float  # Imagined rows that join each component.
    ridge: float  # Added to each variance, as a share of the mean variance within components.
    floor: float | np.ndarray  # Added as it is: to all, or (n,) to each.
    is_round: bool = True  # The imagined rows spread alike in all directions; or as real ones do.
    is_shared: bool = False  # They are all that counts, so that one covariance serves all.


def from_moments(components: Sequence[Moments], smoothing: Smoothing) -> Mixture:
    """The M step."""
    found = [sums for sums in components if sums.weight > 1e-3]
    weights, n = np.array([sums.weight for sums in found]), len(found[0].mean)
    scatters, total = np.array([sums.scatter for sums in found]), weights.sum()
    within = np.einsum("kii", scatters).sum() / (total * n)
    prior = within * np.eye(n)
    if not smoothing.is_round:
        prior = (scatters.sum(axis=0) + n * prior) / (total + n)
    if smoothing.is_shared:
        scatters = prior[None]
    else:
        scatters += smoothing.prior_rows * prior
        scatters /= (weights + smoothing.prior_rows)[:, None, None]
    scatters.reshape(len(scatters), -1)[:, :: n + 1] += within * smoothing.ridge + smoothing.floor
    for covariance in scatters:  # Each becomes the inverse of its Cholesky factor.
        factor = dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
        covariance.T[:] = dtrtri(factor, lower=True, overwrite_c=True)[0]
    means = np.array([sums.mean for sums in found])
    return Mixture(weights / total, means, scatters[0] if smoothing.is_shared else scatters)


def cluster_moments(Z: np.ndarray, labels: np.ndarray, n_jobs: int | None) -> list[Moments]:
    return map_threads(
        lambda label: moments(Z[labels == label], n_jobs=1),
        range(labels.max() + 1),
        n_jobs if Z.size > 2**17 else 1,
    )


def refined(
    Z: np.ndarray, mixture: Mixture, smoothing: Smoothing, n_jobs: int | None
) -> tuple[Mixture, float]:
    """Expectation-maximisation, until the mean log density gains less than 0.001 in a step."""

    def expectation(block: slice) -> tuple:
        """The log likelihood, and then each component's moments, weighted by responsibility."""
        joint = mixture.log_joint(Z[block])
        log_density = log_sum(joint)
        shares = np.exp(joint - log_density)
        members = map(np.flatnonzero, shares > 1e-8)
        return log_density.sum(), *(
            moments(Z[block][rows], share[rows], n_jobs=1)
            for share, rows in zip(shares, members, strict=True)
        )

    previous, blocks = -np.inf, row_blocks(len(Z), _BLOCK_ROWS)
    for _ in range(100):
        log_likelihood, *components = sum_blocks(expectation, blocks, n_jobs)
        if log_likelihood - previous < 1e-3 * len(Z):
            break
        mixture, previous = from_moments(components, smoothing), log_likelihood
    return mixture, log_likelihood


def log_sum(logs: np.ndarray) -> np.ndarray:
    """log Σ exp down each column, without overflow."""
    if len(logs) == 1:
        return logs[0]
    highest, total = logs.max(axis=0), np.zeros(logs.shape[1])
    _log_sum(logs, highest, total)
    return total


@kernel(allocates=False)
def _log_sum(logs: np.ndarray, highest: np.ndarray, total: np.ndarray) -> None:
    for j in range(len(logs)):
        for i in range(len(total)):
            total[i] += exp(logs[j, i] - highest[i])
    for i in range(len(total)):
        total[i] = highest[i] + log(total[i])


@kernel(allocates=False)
def _subtract_half_squares(
    white: np.ndarray, centres: np.ndarray, first: int, joint: np.ndarray
) -> None:
    """``white`` is (components, whitened features from the ``first`` on, rows)."""
    for j in range(len(white)):
        for f in range(white.shape[1]):
            centre = centres[j, first + f]
            for i in range(white.shape[2]):
                joint[j, i] -= 0.5 * (white[j, f, i] - centre) * (white[j, f, i] - centre)
