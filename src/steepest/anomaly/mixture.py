"""Mixtures of Gaussians: their log density, and expectation-maximisation over row blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.moments import Moments, moments
from steepest.core.losses import exp, log
from steepest.core.threads import map_threads, row_blocks, sum_blocks

_BLOCK_ROWS = 4096
_PANEL_COLUMNS = 32  # A triangular factor is applied in panels, to skip most of its zeros.
_MAX_EM_STEPS = 100
_EM_TOLERANCE = 1e-3  # On the gain in mean log likelihood.


@dataclass(kw_only=True)
class MixtureDensity:
    """p(z) = Σ_j weight_j N(z; mean_j, Σ_j), for k components and n features.

    ``precisions_cholesky`` holds the upper triangular W_j with W_j W_j' = Σ_j⁻¹, so that
    (z - mean_j) W_j is white. Its shape is (k, n, n); or (n, n) if the covariance is tied; or (n,)
    if that is diagonal too.
    """

    weights: NDArray[np.float64]  # (k,)
    means: NDArray[np.float64]  # (k, n)
    precisions_cholesky: NDArray[np.float64]

    @cached_property
    def _whitened_means(self) -> np.ndarray:
        W = self.precisions_cholesky
        whitened = self.means * W if W.ndim == 1 else (self.means[:, None] @ W)[:, 0]
        return np.ascontiguousarray(whitened)

    @cached_property
    def _log_joint_at_means(self) -> np.ndarray:
        """log(weight_j N(mean_j; mean_j, Σ_j)), as (k, 1)."""
        W, n_features = self.precisions_cholesky, self.means.shape[1]
        log_det = np.log(W if W.ndim == 1 else W.diagonal(0, -2, -1)).sum(axis=-1)
        return (np.log(self.weights) + log_det - 0.5 * n_features * np.log(2 * np.pi))[:, None]

    def log_joint(self, Z: np.ndarray) -> np.ndarray:
        """log(weight_j N(z; mean_j, Σ_j)), as (k, rows). Fastest when Z is in Fortran order."""
        centres, W, columns = self._whitened_means, self.precisions_cholesky, Z.T
        if W.ndim < 3:  # -½|y - c|² = c·y - ½|c|² - ½|y|², so one product serves all components.
            whitened = columns * W[:, None] if W.ndim == 1 else W.T @ columns
            squared_norms = np.einsum("ij,ij->i", centres, centres)
            joint = centres @ whitened
            joint += self._log_joint_at_means - 0.5 * squared_norms[:, None]
            joint -= 0.5 * np.einsum("ij,ij->j", whitened, whitened)
            return joint
        joint = self._log_joint_at_means.repeat(len(Z), axis=1)
        for panel in row_blocks(len(columns), _PANEL_COLUMNS):
            for batch in row_blocks(len(W), max(1, 2**16 // (_PANEL_COLUMNS * len(Z)))):
                whitened = W[batch, : panel.stop, panel].swapaxes(1, 2) @ columns[: panel.stop]
                _subtract_half_squares(whitened, centres[batch], panel.start, joint[batch])
        return joint

    def log_density(self, Z: np.ndarray) -> np.ndarray:
        return _logsumexp(self.log_joint(Z))

    def feature_contributions(self, Z: np.ndarray) -> np.ndarray:
        """Each feature's term of ½ r'Σ⁻¹r, where r is z less its likeliest component's mean."""
        component, W = self.log_joint(Z).argmax(axis=0), self.precisions_cholesky
        R = Z - self.means[component]
        if W.ndim < 3:
            return 0.5 * R * (R * W**2 if W.ndim == 1 else R @ W @ W.T)
        for j in np.unique(component):
            R[component == j] *= 0.5 * R[component == j] @ W[j] @ W[j].T
        return R

    def select(self, mask: np.ndarray) -> "MixtureDensity":
        """The mixture of the components in ``mask``, with weights that sum to 1."""
        W = self.precisions_cholesky
        return MixtureDensity(
            weights=self.weights[mask] / self.weights[mask].sum(),
            means=self.means[mask],
            precisions_cholesky=W[mask] if W.ndim == 3 else W,
        )

    def _check_loaded(self) -> None:
        if self.means.ndim != 2 or not self.means.size:
            raise SteepestError("the means of a mixture are not a matrix")
        k, n = self.means.shape
        precision_shapes = (n,), (n, n), (k, n, n)
        if self.weights.shape != (k,) or self.precisions_cholesky.shape not in precision_shapes:
            raise SteepestError("the shapes of a mixture's arrays do not agree")


@dataclass(frozen=True, kw_only=True)
class CovariancePrior:
    """Shrinkage that keeps a covariance invertible, and stable when it rests on few rows.

    Σ_j = (scatter_j + pseudo_count · T) / (count_j + pseudo_count) + (ridge · v + floor) I,
    where v is the mean variance within components, and T is the target.
    """

    pseudo_count: float
    ridge: float
    floor: float | np.ndarray  # One for all features, or (n,).
    is_spherical: bool = True  # T is v I; otherwise it is the pooled covariance.
    is_tied: bool = False  # All components share T, as with an infinite pseudo_count.


def m_step(components: Sequence[Moments], prior: CovariancePrior) -> MixtureDensity:
    """The mixture with these moments, less the components that are empty."""
    components = [sums for sums in components if sums.weight > 1e-3]
    counts = np.array([sums.weight for sums in components])
    scatters = np.array([sums.scatter for sums in components])
    total, n = counts.sum(), len(components[0].mean)
    mean_variance = np.einsum("kii", scatters).sum() / (total * n)
    target = mean_variance * np.eye(n)
    if not prior.is_spherical:
        target = (scatters.sum(axis=0) + n * target) / (total + n)
    # The matrices are changed in place, to covariances and then to their precisions' factors.
    matrices = target[None] if prior.is_tied else scatters
    if not prior.is_tied:
        matrices += prior.pseudo_count * target
        matrices /= (counts + prior.pseudo_count)[:, None, None]
    diagonals = matrices.reshape(len(matrices), -1)[:, :: n + 1]
    diagonals += mean_variance * prior.ridge + prior.floor
    for matrix in matrices:
        cholesky = dpotrf(matrix.T, lower=True, overwrite_a=True)[0]
        matrix.T[:] = dtrtri(cholesky, lower=True, overwrite_c=True)[0]
    return MixtureDensity(
        weights=counts / total,
        means=np.array([sums.mean for sums in components]),
        precisions_cholesky=matrices[0] if prior.is_tied else matrices,
    )


def cluster_moments(Z: np.ndarray, labels: np.ndarray, n_jobs: int | None) -> list[Moments]:
    return map_threads(
        lambda label: moments(Z[labels == label], n_jobs=1),
        range(labels.max() + 1),
        n_jobs if Z.size > 2**17 else 1,
    )


def run_em(
    Z: np.ndarray, mixture: MixtureDensity, prior: CovariancePrior, n_jobs: int | None
) -> tuple[MixtureDensity, float]:
    """Improve ``mixture`` by expectation-maximisation. Return it, and its log likelihood."""

    def e_step(block: slice) -> tuple:
        """The log likelihood, and then each component's moments, weighted by responsibility."""
        joint = mixture.log_joint(Z[block])
        log_density = _logsumexp(joint)
        responsibilities = np.exp(joint - log_density)
        members = map(np.flatnonzero, responsibilities > 1e-8)
        return log_density.sum(), *(
            moments(Z[block][rows], weights[rows], n_jobs=1)
            for weights, rows in zip(responsibilities, members, strict=True)
        )

    previous, blocks = -np.inf, row_blocks(len(Z), _BLOCK_ROWS)
    for _ in range(_MAX_EM_STEPS):
        log_likelihood, *components = sum_blocks(e_step, blocks, n_jobs)
        if log_likelihood - previous < _EM_TOLERANCE * len(Z):
            break
        mixture, previous = m_step(components, prior), log_likelihood
    return mixture, log_likelihood


def _logsumexp(logs: np.ndarray) -> np.ndarray:
    """log Σ exp down each column, without overflow."""
    if len(logs) == 1:
        return logs[0]
    result = np.zeros(logs.shape[1])
    _shifted_logsumexp(logs, logs.max(axis=0), result)
    return result


@kernel(allocates=False)
def _shifted_logsumexp(logs: np.ndarray, maxima: np.ndarray, result: np.ndarray) -> None:
    for j in range(len(logs)):
        for i in range(len(result)):
            result[i] += exp(logs[j, i] - maxima[i])
    for i in range(len(result)):
        result[i] = maxima[i] + log(result[i])


@kernel(allocates=False)
def _subtract_half_squares(
    whitened: np.ndarray, centres: np.ndarray, first_feature: int, joint: np.ndarray
) -> None:
    """joint -= ½|whitened - centre|², for ``whitened`` as (components, panel's features, rows)."""
    for j in range(len(whitened)):
        for f in range(whitened.shape[1]):
            centre = centres[j, first_feature + f]
            for i in range(whitened.shape[2]):
                joint[j, i] -= 0.5 * (whitened[j, f, i] - centre) * (whitened[j, f, i] - centre)
