"""Bayesian matrix factorisation by Gibbs sampling, after Salakhutdinov and Mnih.

A rating is w_j·x_i + b_j + μ_i plus Gaussian noise. Each column of the factors and biases has a
Gaussian prior whose mean and variance are sampled too, as is the noise, so there is no λ to tune.
"""

import math
from typing import NamedTuple

import numpy as np

from steepest.core.threads import serial_blas
from steepest.recommend.conjugate_gradient import SQUARED, FactorTerms, solve_rows
from steepest.recommend.embeddings import ITEMS, USERS, Embeddings, pair_products
from steepest.recommend.factorisation import (
    FOLD_IN_CG_STEPS,
    ALSHyperparameters,
    RatingFactorisation,
    RatingFit,
)
from steepest.recommend.interactions import FeedbackScale, Interactions

_MIN_SWEEPS, _MAX_SWEEPS = 15, 100
_RATINGS_TO_VISIT = 2e7  # over all sweeps: large data has a narrow posterior, and needs few
_MAX_RESIDUALS = 200_000  # These give the noise's variance to 0.5%.
_PRIOR_SQUARES = 0.05  # What a variance's hyperprior adds to a sum of squares.
_INITIAL_STD = 0.2  # Larger than most factors, because a small variance takes long to grow.
_CG_STEPS = 3
_POOL_MARGIN = 2**17


def default_sweeps(n_ratings: int) -> int:
    return int(np.clip(_RATINGS_TO_VISIT / n_ratings, _MIN_SWEEPS, _MAX_SWEEPS))


class _Prior(NamedTuple):
    """Column f of row r is Gaussian, with mean ``covariate[r] * slope[f]`` and ``variance[f]``.

    The covariate is 1 for a user, and the log popularity for an item.
    """

    slope: np.ndarray
    variance: np.ndarray


class GibbsSampler:
    """A Markov chain. It works on standardised ratings, so that their unit cannot change it."""

    def __init__(
        self,
        ratings: Interactions,
        scale: FeedbackScale,
        n_factors: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.scale, self.rng, self.pool = scale, rng, np.zeros(0, np.float32)
        self.chain = RatingFactorisation(
            self._standardise(ratings),
            FeedbackScale("ratings", mean=0.0),
            normalization="shrunk",
            n_factors=n_factors,
            n_jobs=n_jobs,
        )
        for factors, trainable in zip(self.chain.factors, self.chain.trainable, strict=True):
            factors += self._normal(factors.shape, _INITIAL_STD**2 * trainable)

    def set_ratings(self, ratings: Interactions) -> None:
        """Replace the training data, and keep the state."""
        self.chain.set_interactions(self._standardise(ratings))

    def _standardise(self, ratings: Interactions) -> Interactions:
        return ratings.with_values((ratings.data - np.float64(self.scale.mean)) / self.scale.std)

    def posterior_mean(self, n_sweeps: int, burn_in: int) -> RatingFit:
        """Run the chain on, and sum up the sweeps after ``burn_in`` as one model.

        Its items are their posterior means, shifted and scaled so that the users' prior is a plain
        ridge penalty. Its users are then solved just as new users will be.
        """
        chain, k = self.chain, self.chain.n_factors
        ratings, items = chain.interactions[USERS], chain.factors[ITEMS]
        some = slice(None, None, len(ratings) // _MAX_RESIDUALS + 1)
        rows, columns = ratings.row_indices()[some].copy(), ratings.indices[some].copy()
        shares = (chain.interactions[ITEMS].row_counts / len(ratings)).astype(np.float32)
        vectors, offsets = np.zeros((len(items), k + 1), np.float32), np.zeros(len(items))
        squares, variances = np.zeros(k + 1), np.zeros(3)
        with serial_blas():
            for sweep in range(n_sweeps):
                residuals = (
                    pair_products(chain.factors[USERS], items, rows, columns) - ratings.data[some]
                )
                noise = self._draw_variance(residuals[:, None]).item()
                item_prior = self._draw_side(ITEMS, items[:, k], noise)
                prior = self._draw_side(USERS, np.ones(ratings.shape[0], np.float32), noise)
                if sweep < burn_in:
                    continue
                # What the factors would be if the users' prior were N(0, 1).
                whitened = items[:, : k + 1] * np.sqrt(prior.variance[: k + 1])
                vectors += whitened
                squares += shares @ whitened**2
                offsets += items[:, k + 2] + items[:, : k + 2] @ prior.slope[: k + 2]
                balanced = np.sqrt(prior.variance[:k]) @ np.sqrt(item_prior.variance[:k]) / k
                variances += noise, balanced, prior.variance[k + 1]
            n_samples = n_sweeps - burn_in
            vectors /= n_samples
            uncertainty = (squares / n_samples - shares @ vectors**2).clip(0)
        noise, factor_variance, bias_variance = (variances / n_samples).tolist()
        model = chain.copy()
        model.factors[ITEMS][:, : k + 1] = vectors / factor_variance**0.5
        model.factors[ITEMS][:, k + 2] = offsets / n_samples
        model.item_variance = uncertainty / factor_variance
        model.hyperparameters = ALSHyperparameters(noise / factor_variance)
        model.bias_shrinkage = [noise / bias_variance, chain.bias_shrinkage[ITEMS]]
        model.factors[USERS][:, : k + 2] = 0
        model.solve(USERS, 0.0, FOLD_IN_CG_STEPS)
        return self._in_ratings_unit(model.result())

    def _in_ratings_unit(self, fit: RatingFit) -> RatingFit:
        (users, items), mean, std = fit.embeddings, self.scale.mean, self.scale.std
        assert fit.item_variance is not None
        return fit._replace(
            embeddings=(
                Embeddings(users.vectors * std**0.5, users.bias * std),
                Embeddings(items.vectors * std**0.5, items.bias * std + mean),
            ),
            regularization=fit.regularization * std,
            item_variance=fit.item_variance * std,
        )

    def _draw_side(self, side: int, covariate: np.ndarray, noise: float) -> _Prior:
        """Draw the prior of one side, and then its rows.

        Add to the ratings and to the prior means their own noise, and ridge regression gives a draw
        from a row's posterior. A few steps from the last draw come close enough to that.
        """
        chain = self.chain
        factors, ratings = chain.factors[side], chain.interactions[side]
        precision = 1 + float(covariate @ covariate)
        slope = covariate @ factors / precision
        deviations = factors - np.outer(covariate, slope)
        variance = self._draw_variance(deviations)
        slope += self._normal(slope.shape, variance / precision)
        solve_rows(
            ratings.with_values(ratings.data + self._normal((len(ratings),), noise)),
            factors,
            chain.factors[1 - side],
            FactorTerms(noise / variance, chain.trainable[side], np.zeros(chain.width)),
            loss=SQUARED,
            cg_steps=_CG_STEPS,
            n_jobs=chain.n_jobs,
            prior_means=np.outer(covariate, slope) + self._normal(factors.shape, variance),
        )
        return _Prior(slope, variance)

    def _draw_variance(self, deviations: np.ndarray) -> np.ndarray:
        """For each column, from its inverse gamma posterior. The hyperprior adds two rows."""
        n_rows, n_columns = deviations.shape
        squares = _PRIOR_SQUARES + np.einsum("ij,ij->j", deviations, deviations)
        return (squares / self.rng.chisquare(n_rows + 2, n_columns)).astype(np.float32)

    def _normal(self, shape: tuple[int, ...], variance: np.ndarray | float) -> np.ndarray:
        """A random window on one pool of draws. Fresh ones would take a third of a sweep."""
        size = math.prod(shape)
        if len(self.pool) < size + _POOL_MARGIN:
            self.pool = self.rng.standard_normal(size + _POOL_MARGIN, np.float32)
        start = self.rng.integers(len(self.pool) - size)
        return self.pool[start : start + size].reshape(shape) * np.sqrt(variance, dtype=np.float32)
