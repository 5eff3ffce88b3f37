"""The sampling covariance of an unpenalised linear model's coefficients.

The classical one is the dispersion times the inverse of Fisher's information. The sandwich holds
even if the variance is not the family's, or the rows of a group depend on each other.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from steepest.core import losses
from steepest.core.linalg.moments import Moments
from steepest.core.threads import serial_blas
from steepest.linear.cost import Family
from steepest.linear.partitioned_design import DesignPartition, PartitionedDesign

_MIN_EIGENVALUE = 1e-11  # Of the correlation matrix. Below it, columns count as dependent.


class StandardErrors(NamedTuple):
    """Of ``coef`` (n,) and of ``intercept``. NaN where dependent columns leave one undetermined."""

    coef: np.ndarray
    intercept: float


@dataclass(frozen=True, kw_only=True)
class Information:
    """Fisher's information about the coefficients and, last, the prediction at the ``mean`` row."""

    mean: np.ndarray
    root: np.ndarray  # R, with RR' its pseudo-inverse: (n + 1, rank)
    null_space: np.ndarray  # The directions that change no prediction: (n + 1, n + 1 - rank)
    scale: np.ndarray  # Of each column.
    dispersion: float

    @classmethod
    def of(
        cls, data: PartitionedDesign, family: Family, parameters: np.ndarray, fit_intercept: bool
    ) -> "Information":
        """At ``parameters`` (n + 1,). ``data`` has no shift."""
        stats, pearson, rows = data.sum(_information, family, parameters)
        scatter = stats.scatter if fit_intercept else stats.about(0.0)
        matrix = linalg.block_diag(scatter, stats.weight * fit_intercept)
        scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
        with serial_blas():
            values, vectors = linalg.eigh(matrix / scale / scale[:, None])
        is_kept = values > _MIN_EIGENVALUE
        is_fixed = family.loss == losses.LOGISTIC or family.power == 1
        spare = rows - is_kept.sum()
        return cls(
            mean=stats.mean * fit_intercept,
            root=vectors[:, is_kept] / np.sqrt(values[is_kept]) / scale[:, None],
            null_space=vectors[:, ~is_kept],
            scale=scale,
            dispersion=1.0 if is_fixed else pearson / spare if spare > 0 else np.nan,
        )

    def errors(self, contrasts: np.ndarray) -> np.ndarray:
        """The classical standard error of each row of ``contrasts`` times the parameters."""
        return np.sqrt(self.dispersion * np.square(self._whitened(contrasts)).sum(axis=1))

    def sandwich_errors(
        self,
        contrasts: np.ndarray,
        part: DesignPartition,
        family: Family,
        parameters: np.ndarray,
        groups: np.ndarray,
    ) -> np.ndarray:
        """As ``errors``, for dense rows of which only the ``groups`` (from 0) are independent."""
        scores, rows = _row_terms(part, family, parameters)[1], len(groups)
        by_group = sparse.csr_array((scores, (groups, np.arange(rows))))
        totals = by_group.sum(axis=1)
        sums = np.column_stack([by_group @ part.design.X - np.outer(totals, self.mean), totals])
        whitened, meat = self._whitened(contrasts), self.root.T @ (sums.T @ sums) @ self.root
        count, spare = len(totals), max(rows - self.root.shape[1], 1)
        correction = count / max(count - 1, 1) * (rows - 1) / spare
        return np.sqrt(correction * np.maximum((whitened @ meat * whitened).sum(axis=1), 0))

    def _whitened(self, contrasts: np.ndarray) -> np.ndarray:
        centred = contrasts - np.outer(contrasts[:, -1], np.append(self.mean, 0))
        scaled = centred / self.scale
        stray = np.linalg.norm(scaled @ self.null_space, axis=1)
        is_determined = stray <= 1e-5 * np.linalg.norm(scaled, axis=1)
        return np.where(is_determined[:, None], centred @ self.root, np.nan)


def _row_terms(
    part: DesignPartition, family: Family, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's expected curvature, its gradient and its squared Pearson residual, weighted."""
    raw = part.design.times(parameters[:-1, None])[:, 0] + parameters[-1]
    weights = np.ones(len(raw)) if part.weights is None else part.weights
    if family.loss == losses.LOGISTIC:
        mean = special.expit(raw)
        slope = variance = np.maximum(mean * (1 - mean), 1e-300)
    elif family.loss == losses.TWEEDIE:
        mean = slope = np.exp(raw)
        variance = mean**family.power
    else:
        mean, slope, variance = raw, np.ones(len(raw)), np.ones(len(raw))
    residuals, ratio = mean - part.y, weights * slope / variance
    return ratio * slope, ratio * residuals, weights * residuals**2 / variance


def _information(
    part: DesignPartition, family: Family, parameters: np.ndarray
) -> tuple[Moments, float, int]:
    curvature, _, pearson = _row_terms(part, family, parameters)
    rows = len(pearson) if part.weights is None else np.count_nonzero(part.weights)
    return part.design.moments(curvature), pearson.sum(), int(rows)
