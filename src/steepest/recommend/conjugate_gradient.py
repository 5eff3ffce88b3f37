"""Half an iteration of alternating least squares (ALS), by conjugate gradients.

With the other side's factors x_e fixed, each row w minimises

    Σ_e loss(w · x_e, value_e) + ½ Σ_f diagonal_f (w_f - prior_mean_f)²

over its interactions e, by a few steps of Jacobi-preconditioned conjugate gradients. The Hessian
is never formed: a step is one pass over the row's interactions.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import load, multiply_add, prefetch, store
from steepest.core.losses import logistic_derivatives, squared_derivatives
from steepest.core.threads import map_threads
from steepest.core.validation import read_only
from steepest.recommend.interactions import Interactions
from steepest.recommend.simd import (
    CACHE_LINE_FLOATS,
    divide,
    dot,
    multiply,
    static_width,
    zero_vector,
)

SQUARED, LOGISTIC, IMPLICIT = range(3)
_INTERACTIONS_PER_BLOCK = 20_000
_PREFETCH_DISTANCE = 8  # interactions
_NO_VALUES = np.zeros(0, np.float32)


class FactorTerms(NamedTuple):
    """Arrays with an element for each column of the factor matrices."""

    diagonal: np.ndarray
    trainable: np.ndarray  # 1 for a column to solve for, 0 for a constant
    variance: np.ndarray  # of uncertain fixed factors; each interaction adds it to the diagonal


def solve_rows(
    interactions: Interactions,
    factors: np.ndarray,
    fixed: np.ndarray,
    terms: FactorTerms,
    *,
    loss: int,
    cg_steps: int,
    n_jobs: int | None,
    confidence: float = 0.0,
    prior_means: np.ndarray | None = None,
) -> None:
    """Update ``factors`` in place. Both it and ``fixed`` must come from ``padded_zeros``.

    ``prior_means`` is float32, in the shape of ``factors``. By default it is 0.
    """
    values = read_only(_NO_VALUES if interactions.values is None else interactions.values)
    indptr, indices = read_only(interactions.indptr), read_only(interactions.indices)
    sample = fixed[indices[:: len(indices) // 512 + 1]]
    mean_square = np.einsum("ij,ij->j", sample, sample) / max(len(sample), 1)
    stacked_terms = np.array([*terms, mean_square], np.float32)
    block_starts = np.searchsorted(indptr, np.arange(0, indptr[-1], _INTERACTIONS_PER_BLOCK))
    edges = sorted({0, *block_starts.tolist(), len(factors)})

    def solve_block(bounds: tuple[int, int]) -> None:
        start, stop = bounds
        block_indptr = indptr[start : stop + 1]
        _conjugate_gradient(
            block_indptr,
            indices,
            values,
            factors[start:stop],
            fixed,
            factors[:0] if prior_means is None else prior_means[start:stop],
            loss,
            np.float32(confidence),
            stacked_terms,
            cg_steps,
            np.empty(np.diff(block_indptr).max(), np.float32),
            static_width(factors),
        )

    map_threads(solve_block, pairwise(edges), n_jobs)


@kernel(inline=True, allocates=False)
def _derivatives(loss: int, score: float, value: float, confidence: float) -> tuple:
    """The gradient and the curvature of one interaction's loss, with respect to its score."""
    if loss == IMPLICIT:
        # ½ (1 + extra) (score - 1)² - ½ score²: the diagonal adds ½ score² for every pair.
        extra = confidence * value
        return extra * (score - np.float32(1)) - np.float32(value > 0), extra
    if loss == SQUARED:
        return np.float32(squared_derivatives(score, value)[0]), np.float32(1)
    slope = logistic_derivatives(score, value)[0]
    # The curvature of the Jaakkola-Jordan quadratic upper bound, so that no step overshoots.
    curvature = (slope + value - 0.5) / score if abs(score) > 1e-3 else 0.25
    return np.float32(slope), np.float32(curvature)


@kernel(allocates=False)
def _conjugate_gradient(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    fixed: np.ndarray,
    prior_means: np.ndarray,
    loss: int,
    confidence: float,
    terms: np.ndarray,
    cg_steps: int,
    curvatures: np.ndarray,
    width: tuple,
) -> None:
    """``terms`` is the ``FactorTerms`` and, for the preconditioner, the mean of ``fixed``².

    ``curvatures`` is scratch space for one row.
    """
    zero, size, last = zero_vector(width), CACHE_LINE_FLOATS * len(width), len(indices) - 1
    for row in range(len(factors)):
        start, stop = indptr[row], indptr[row + 1]
        w = load(factors, row * size, zero)
        variance = load(terms, 2 * size, zero)
        diagonal = multiply_add(np.float32(stop - start), variance, load(terms, 0, zero))
        prior_mean = load(prior_means, row * size, zero) if len(prior_means) else zero
        gradient = multiply(diagonal, multiply_add(np.float32(-1), prior_mean, w))
        total_curvature = np.float32(0)
        for e in range(start, stop):
            ahead = indices[np.uint64(min(e + _PREFETCH_DISTANCE, last))] * size
            for line in range(len(width)):
                prefetch(fixed, ahead + line * CACHE_LINE_FLOATS)
            x = load(fixed, indices[np.uint64(e)] * size, zero)
            value = values[np.uint64(e)] if len(values) else np.float32(1)
            slope, curvature = _derivatives(loss, dot(w, x), value, confidence)
            gradient = multiply_add(slope, x, gradient)
            curvatures[np.uint64(e - start)] = curvature
            total_curvature += curvature
        hessian_diagonal = multiply_add(total_curvature, load(terms, 3 * size, zero), diagonal)
        preconditioner = divide(load(terms, size, zero), hessian_diagonal)
        direction = multiply(preconditioner, gradient)
        residual = dot(direction, gradient)  # gᵀM⁻¹g
        tolerance = max(np.float32(1e-12) * residual, np.float32(1e-20))
        for _ in range(cg_steps):
            if not residual > tolerance:
                break
            hessian_product = multiply(diagonal, direction)
            for e in range(start, stop):
                x = load(fixed, indices[np.uint64(e)] * size, zero)
                coefficient = curvatures[np.uint64(e - start)] * dot(direction, x)
                hessian_product = multiply_add(coefficient, x, hessian_product)
            step_size = residual / dot(direction, hessian_product)
            w = multiply_add(-step_size, direction, w)
            gradient = multiply_add(-step_size, hessian_product, gradient)
            preconditioned = multiply(preconditioner, gradient)
            previous, residual = residual, dot(preconditioned, gradient)
            direction = multiply_add(residual / previous, direction, preconditioned)
        store(factors, row * size, w)
