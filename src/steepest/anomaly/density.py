"""Score rows with a weighted mean of the log densities of several models."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from steepest.anomaly.mixture import MixtureDensity
from steepest.anomaly.neighbours import NeighbourDensity
from steepest.anomaly.skew import SkewTransform
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.matrix_view import MatrixView
from steepest.core.threads import map_threads, row_blocks, serial_blas

_MAX_Z_SCORE = 1e100  # Its square is still finite.
_BLOCK_VALUES = 2**16


@dataclass(kw_only=True)
class MixtureGroup:
    """Mixtures over the same standardised features, z = (skew_transform(x) - mean) / scale.

    ``weights`` are those of the mixtures' log densities. Over a detector's groups they sum to 1,
    less the weight of any ``neighbours``, which is in their bandwidths.
    """

    skew_transform: SkewTransform | None
    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    mixtures: list[MixtureDensity] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    neighbours: NeighbourDensity | None = None

    @property
    def n_components(self) -> int:
        return sum(len(mixture.weights) for mixture in self.mixtures)

    def add(self, mixture: MixtureDensity, weight: float = 1.0) -> None:
        self.mixtures.append(mixture)
        self.weights.append(weight)

    def standardise(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Z, and the log Jacobian, which turns a log density of Z into one of X."""
        with np.errstate(over="ignore"):
            X, log_jacobian = self.skew_transform.apply(X) if self.skew_transform else (X, 0.0)
            Z = X - self.mean
            Z *= 1 / self.scale
        return Z.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=Z), log_jacobian - np.log(self.scale).sum()

    def log_density(self, X: np.ndarray) -> np.ndarray:
        """The group's part of each row's score."""
        Z, log_jacobian = self.standardise(X)
        total = self.neighbours.log_density(Z) if self.neighbours else np.zeros(len(Z))
        for mixture, weight in zip(self.mixtures, self.weights, strict=True):
            total += weight * (mixture.log_density(Z) + log_jacobian)
        return total

    def feature_contributions(self, X: np.ndarray) -> np.ndarray:
        Z = self.standardise(X)[0]
        total = self.neighbours.feature_contributions(Z) if self.neighbours else np.zeros(Z.shape)
        for mixture, weight in zip(self.mixtures, self.weights, strict=True):
            total += weight * mixture.feature_contributions(Z)
        return total

    def _check_loaded(self) -> None:
        shapes = {mixture.means.shape[1:] for mixture in self.mixtures}
        if self.neighbours:
            shapes.add(self.neighbours.rows.shape[1:])
        if not (shapes == {self.mean.shape} == {self.scale.shape}):
            raise SteepestError("its mixtures do not fit its features")
        if len(self.weights) != len(self.mixtures):
            raise SteepestError("its mixtures do not have one weight each")
        if self.skew_transform and (self.skew_transform.columns >= len(self.mean)).any():
            raise SteepestError("it corrects the skew of a feature that it lacks")


def log_density(groups: list[MixtureGroup], X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    group = groups[0]
    is_per_feature = len(group.mixtures) == 1 and group.mixtures[0].precisions_cholesky.ndim == 1
    if is_per_feature and group.weights == [1.0] and group.skew_transform is None:
        # This needs one pass over X and no copy, which is several times faster on large tables.
        squares = np.minimum(sum_squared_z_scores(X, group.mean, 1 / group.scale), _MAX_Z_SCORE**2)
        return -0.5 * squares - np.log(np.sqrt(2 * np.pi) * group.scale).sum()
    return _sum_over_groups(MixtureGroup.log_density, groups, X, n_jobs)


def feature_contributions(
    groups: list[MixtureGroup], X: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """How much each feature lowers each row's log density: (rows, features)."""
    return _sum_over_groups(MixtureGroup.feature_contributions, groups, X, n_jobs)


def _sum_over_groups(
    evaluate: Callable[[MixtureGroup, np.ndarray], np.ndarray],
    groups: list[MixtureGroup],
    X: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    def sum_block(block: slice) -> np.ndarray:
        rows = np.asfortranarray(X[block], np.float64)  # So that inner loops run along the rows.
        return np.sum([evaluate(group, rows) for group in groups], axis=0)

    blocks = row_blocks(len(X), min(max(_BLOCK_VALUES // X.shape[1], 128), 2048))
    with serial_blas():
        return np.concatenate(map_threads(sum_block, blocks, n_jobs))


def sum_squared_z_scores(X: np.ndarray, mean: np.ndarray, inverse_std: np.ndarray) -> np.ndarray:
    """Σ ((x - mean) · inverse_std)² for each row."""
    sums = np.zeros(len(X))
    _sum_squared_z_scores(*MatrixView.of(X), np.array([mean, inverse_std], np.float64), sums)
    return sums


@kernel(reorder=True, allocates=False)
def _sum_squared_z_scores(
    values: np.ndarray, stride: int, is_row_major: bool, scaling: np.ndarray, sums: np.ndarray
) -> None:
    mean, inverse_std = scaling[0], scaling[1]
    if is_row_major:
        for i in range(len(sums)):
            row, total = values[i * stride :], 0.0
            for f in range(len(mean)):
                z = (row[f] - mean[f]) * inverse_std[f]
                total += z * z
            sums[i] = total
    else:
        for f in range(len(mean)):
            column, centre, factor = values[f * stride :], mean[f], inverse_std[f]
            for i in range(len(sums)):
                z = (column[i] - centre) * factor
                sums[i] += z * z
