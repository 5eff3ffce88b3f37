"""Matrix factorisation for ratings, binary and implicit feedback, by ALS or gradient descent.

User j scores item i as w_j · x_i. A bias is one more column of the factors, paired with a constant
1 on the other side, so that one solver learns everything. ``side`` is ``USERS`` or ``ITEMS``.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
import scipy.special
from scipy.linalg.lapack import ssyevd

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks, serial_blas, sum_blocks
from steepest.recommend.conjugate_gradient import (
    IMPLICIT,
    LOGISTIC,
    SQUARED,
    FactorTerms,
    solve_rows,
)
from steepest.recommend.embeddings import ITEMS, USERS, EmbeddingPair, Embeddings, pair_products
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.metrics import rating_losses
from steepest.recommend.simd import padded_zeros

FOLD_IN_CG_STEPS = 40  # A new user's factors start from zero, so they are solved to convergence.
_BLOCK_ROWS = 4096
_DEFAULT_SHRINKAGE = 4.0  # Used when there are too few ratings to estimate it.
_MIN_PENALTY = 1e-6  # Keeps a row without interactions solvable.


class ALSHyperparameters(NamedTuple):
    regularization: float
    confidence: float = 0.0


class RatingFit(NamedTuple):
    """The rating model's embeddings, and what it takes to fold in a user."""

    embeddings: EmbeddingPair
    regularization: float
    bias_shrinkage: float
    item_variance: np.ndarray | None


def noise_singular_value(interactions: Interactions) -> float:
    """About the largest singular value of unit noise on these entries. A λ there suppresses it."""
    return sum((len(interactions) / size) ** 0.5 for size in interactions.shape)


class MatrixFactorisation:
    """``factors``, ``trainable`` and ``interactions`` each have an element for each side.

    The factor matrices are padded for SIMD; ``trainable`` is 1 for the columns to learn.
    """

    loss: int
    hyperparameters: ALSHyperparameters
    init_scale = 0.1
    n_extra_columns = 0
    # The posterior variance of the first columns of x, if they are posterior means. Users then
    # minimise the expected cost. Else they would overfit: a rare item has adapted to their rating.
    item_variance: np.ndarray | None = None

    def __init__(
        self,
        interactions: Interactions,
        *,
        n_factors: int = 0,
        item_factors: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> None:
        """Give ``n_factors`` to learn both sides, or fixed ``item_factors`` to learn the users."""
        k = int(n_factors) if item_factors is None else item_factors.shape[1]
        self.n_factors, self.n_jobs = k, n_jobs
        self.factors = [padded_zeros(size, k + self.n_extra_columns) for size in interactions.shape]
        self.width = self.factors[USERS].shape[1]
        self.trainable = np.zeros((2, self.width), np.float32)
        self.trainable[:, :k] = 1
        if item_factors is not None:
            self.factors[ITEMS][:, :k], self.trainable[ITEMS] = item_factors, 0
        self.set_interactions(interactions)

    @property
    def learns_item_factors(self) -> bool:
        return bool(self.trainable[ITEMS, 0])

    def set_interactions(self, interactions: Interactions) -> None:
        """Replace the training data, and keep the factors as a warm start."""
        self.interactions = [interactions, interactions.transpose()]

    def copy(self) -> Self:
        clone = copy.copy(self)
        clone.factors = [padded_zeros(*matrix.shape) for matrix in self.factors]
        for new, old in zip(clone.factors, self.factors, strict=True):
            new[:] = old
        return clone

    def perturb(self, rng: np.random.Generator, warm_start: bool = False) -> None:
        """Add noise to the user factors. A factor that is zero on both sides has no gradient."""
        if not self.learns_item_factors:
            return
        users = self.factors[USERS][:, : self.n_factors]
        amplitude = np.float32(3.5 * self.init_scale * (0.2 if warm_start else 1.0))
        for block in row_blocks(len(users), _BLOCK_ROWS):
            noise = rng.random(users[block].shape, np.float32) - np.float32(0.5)
            users[block] += amplitude * noise

    def initialise(self, rng: np.random.Generator) -> None:
        """Set all trainable columns to small random numbers."""
        for factors, mask in zip(self.factors, self.trainable > 0, strict=True):
            factors[:, mask] = self.init_scale * rng.standard_normal((len(factors), mask.sum()))

    def embeddings(self) -> EmbeddingPair:
        raise NotImplementedError

    def penalties(self, side: int) -> np.ndarray:
        """λ for each column."""
        return np.full(self.width, max(self.hyperparameters.regularization, _MIN_PENALTY))

    def prepare_solve(self, side: int) -> np.ndarray | float:
        """Get ready to solve for ``side``, and return the diagonal Hessian that its rows share."""
        return 0.0

    def run_als(self, n_iter: int, cg_steps: int = 3) -> None:
        """Alternating least squares. Users are solved last, to agree with users folded in later.

        A few ``cg_steps`` are enough, because the other side changes again anyway.
        """
        with serial_blas():
            for _ in range(n_iter):
                if self.trainable[ITEMS].any():
                    self.solve(ITEMS, self.prepare_solve(ITEMS), cg_steps)
                self.solve(USERS, self.prepare_solve(USERS), cg_steps)

    def solve(self, side: int, shared_diagonal: np.ndarray | float, cg_steps: int) -> None:
        variance = np.zeros(self.width)
        if side == USERS and self.item_variance is not None:
            variance[: len(self.item_variance)] = self.item_variance
        terms = FactorTerms(
            diagonal=shared_diagonal + self.penalties(side),
            trainable=self.trainable[side],
            variance=variance,
        )
        solve_rows(
            self.interactions[side],
            self.factors[side],
            self.factors[1 - side],
            terms,
            loss=self.loss,
            confidence=self.hyperparameters.confidence,
            cg_steps=cg_steps,
            n_jobs=self.n_jobs,
        )

    def losses(self, interactions: Interactions) -> tuple[np.ndarray, np.ndarray]:
        """Each interaction's loss, and its derivative with respect to the score."""
        raise NotImplementedError

    def _scores(self, interactions: Interactions) -> np.ndarray:
        users, items = self.factors
        return pair_products(users, items, interactions.row_indices(), interactions.indices)

    def cost_and_gradients(self) -> tuple[float, list[np.ndarray]]:
        interactions = self.interactions[USERS]
        losses, derivatives = self.losses(interactions)
        cost, residuals = float(losses.sum(dtype=np.float64)), interactions.to_csr(derivatives)
        gradients = [residuals @ self.factors[ITEMS], residuals.T @ self.factors[USERS]]
        for side, factors in enumerate(self.factors):
            penalty_gradient = self.penalties(side) * self.trainable[side] * factors
            cost += 0.5 * float(np.einsum("ij,ij", penalty_gradient, factors))
            gradients[side] = gradients[side] * self.trainable[side] + penalty_gradient
        return cost, gradients

    def run_gradient_descent(self, n_steps: int, learning_rate: float | None) -> list[float]:
        """Descend on both sides at once. Returns the initial cost and that after each step.

        Without a ``learning_rate``, the rate grows while the cost falls, and halves otherwise.
        """
        max_count = max(matrix.row_counts.max() for matrix in self.interactions)
        rate = learning_rate or 1 / (1 + max_count)
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            cost, gradients = self.cost_and_gradients()
            costs = [cost]
            while len(costs) <= n_steps and rate > 1e-30:
                previous = self.copy()
                for factors, gradient in zip(self.factors, gradients, strict=True):
                    factors -= rate * gradient
                cost, next_gradients = self.cost_and_gradients()
                if learning_rate and not cost <= 10 * costs[0]:
                    raise SteepestError(
                        f"The cost grew without bound at learning_rate={learning_rate:g}. "
                        "Lower it, or leave it out to have it chosen."
                    )
                if learning_rate or cost <= costs[-1]:
                    costs.append(cost)
                    gradients, rate = next_gradients, learning_rate or 1.1 * rate
                else:
                    self.factors, rate = previous.factors, rate / 2
        return costs


class RatingFactorisation(MatrixFactorisation):
    """Σ loss(w_j·x_i + b_j + μ_i, y_ij) + (λ/2)(Σw² + Σx²), with ½ error² or cross-entropy.

    Four more columns follow the k factors:

                k                      k + 1   k + 2           k + 3
        users   weight of popularity   b_j     1               1
        items   log popularity         1       offset of μ_i   base of μ_i

    With "plain" normalisation the base is the item's mean, and there is no offset or popularity.
    With "shrunk" the base is the global mean, and the offset and b_j are penalised.
    """

    n_extra_columns = 4

    def __init__(
        self,
        interactions: Interactions,
        scale: FeedbackScale,
        *,
        normalization: str | None,
        n_factors: int = 0,
        item_factors: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.scale, self.normalization = scale, normalization
        self.is_binary = scale.feedback == "binary"
        self.loss = LOGISTIC if self.is_binary else SQUARED
        self.init_scale = 0.1 * scale.score_unit**0.5
        self.uses_popularity = normalization == "shrunk" and item_factors is None
        super().__init__(
            interactions, n_factors=n_factors, item_factors=item_factors, n_jobs=n_jobs
        )
        k = self.n_factors
        self.trainable[USERS, k : k + 2] = self.uses_popularity, 1
        self.trainable[ITEMS, k + 2] = normalization == "shrunk"
        self.factors[USERS][:, k + 2 : k + 4] = self.factors[ITEMS][:, k + 1] = 1

    def set_interactions(self, interactions: Interactions) -> None:
        super().set_interactions(interactions)
        self.bias_shrinkage = [
            1.5 if self.is_binary else _estimate_shrinkage(matrix) for matrix in self.interactions
        ]
        items, counts = self.factors[ITEMS], self.interactions[ITEMS].row_counts
        if self.uses_popularity:
            log_counts = np.log1p(counts)
            log_counts -= np.average(log_counts, weights=counts)
            std = max(np.average(log_counts**2, weights=counts) ** 0.5, 0.5)
            items[:, self.n_factors] = 0.5 * self.scale.score_unit**0.5 * log_counts / std
        if self.normalization:
            means = np.full(len(items), self.scale.mean)
            if self.normalization == "plain":
                np.divide(interactions.column_sums(), counts, out=means, where=counts > 0)
            if self.is_binary:
                means = scipy.special.logit(means.clip(0.01, 0.99))
            self.set_item_means(means)

    def set_item_means(self, means: np.ndarray) -> None:
        self.factors[ITEMS][:, self.n_factors + 3] = means

    def penalties(self, side: int) -> np.ndarray:
        penalties, k = super().penalties(side), self.n_factors
        # A bias penalty of m equals m more ratings at the mean. A small λ implies little noise,
        # so it caps m.
        shrinkage = np.minimum(penalties[0] / self.scale.score_unit, self.bias_shrinkage)
        penalties[k + 1 : k + 3] = shrinkage if self.normalization == "shrunk" else _MIN_PENALTY
        if self.is_binary:  # Otherwise the bias of a user with only positives diverges.
            penalties[k + 1] = max(penalties[k + 1], 0.01)
        return penalties

    def losses(self, interactions: Interactions) -> tuple[np.ndarray, np.ndarray]:
        scores, values = self._scores(interactions), interactions.data
        predictions = scipy.special.expit(scores) if self.is_binary else scores
        return rating_losses(scores, values, self.is_binary), predictions - values

    def embeddings(self) -> EmbeddingPair:
        (users, items), k = self.factors, self.n_factors
        width = k + self.uses_popularity
        return (
            Embeddings(users[:, :width].copy(), users[:, k + 1].copy()),
            Embeddings(items[:, :width].copy(), items[:, k + 2] + items[:, k + 3]),
        )

    def result(self) -> RatingFit:
        penalty, shrinkage = self.hyperparameters.regularization, self.bias_shrinkage[USERS]
        return RatingFit(self.embeddings(), penalty, shrinkage, self.item_variance)


def _estimate_shrinkage(ratings: Interactions) -> float:
    """Within-row variance over the variance of the rows' true means, by one-way ANOVA.

    As a ridge penalty, this ratio gives each row's mean the least expected squared error.
    """
    has_ratings = ratings.row_counts > 0
    counts = ratings.row_counts[has_ratings].astype(np.float64)
    n, n_rows = len(ratings), len(counts)
    if min(n_rows, n - n_rows) < 20:
        return _DEFAULT_SHRINKAGE
    centred = ratings.data - ratings.data.mean(dtype=np.float64)
    explained = (ratings.with_values(centred).row_sums()[has_ratings] ** 2 / counts).sum()
    within = (np.einsum("i,i", centred, centred, dtype=np.float64) - explained) / (n - n_rows)
    between = (explained - (n_rows - 1) * within) / (n - (counts**2).sum() / n)
    return max(float(within / max(between, within / 50, 1e-300)), 0.01)


class ImplicitFactorisation(MatrixFactorisation):
    """½ Σ c_ij (w_j·x_i - p_ij)² over all pairs + (λ/2)(Σw² + Σx²), after Hu, Koren and Volinsky.

    p is 1 for an interaction with a value above 0, and otherwise 0; c is 1 + confidence · value.
    """

    loss = IMPLICIT

    def _gram(self, side: int) -> np.ndarray:
        factors = self.factors[side]

        def block_gram(block: slice) -> np.ndarray:
            return (factors[block].T @ factors[block]).astype(np.float64)

        return sum_blocks(block_gram, row_blocks(len(factors), _BLOCK_ROWS), self.n_jobs)

    def prepare_solve(self, side: int) -> np.ndarray:
        """Rotate both sides so that the fixed side's Gram matrix XᵀX is diagonal, and return that.

        The sum over all pairs adds ½ wᵀ(XᵀX)w to a row's cost. The rotation changes no score, and
        makes that term cost O(k) and not O(k²).
        """
        k = self.n_factors
        diagonal, rotation = np.zeros(self.width), np.eye(self.width, dtype=np.float32)

        def rotate(block: np.ndarray) -> None:
            block[:] = block @ rotation

        blocks = [
            factors[rows]
            for factors in self.factors
            for rows in row_blocks(len(factors), _BLOCK_ROWS // 4)
        ]
        with serial_blas():
            diagonal[:k], rotation[:k, :k] = ssyevd(self._gram(1 - side)[:k, :k])[:2]
            map_threads(rotate, blocks, self.n_jobs)
        return np.maximum(diagonal, 0)

    def recalculate_items(self, interactions: Interactions) -> np.ndarray:
        """Item factors from ``interactions`` alone. It must follow ``prepare_solve(ITEMS)``."""
        self.interactions[ITEMS] = interactions.transpose()
        self.factors[ITEMS][:] = 0
        self.solve(ITEMS, self._gram(USERS).diagonal(), cg_steps=4)
        return self.factors[ITEMS][:, : self.n_factors]

    def losses(self, interactions: Interactions) -> tuple[np.ndarray, np.ndarray]:
        """Without the ½ score² that every pair costs, which ``cost_and_gradients`` adds."""
        scores, values = self._scores(interactions), interactions.data
        extra, target = self.hyperparameters.confidence * values, values > 0
        losses = 0.5 * ((1 + extra) * (scores - target) ** 2 - scores**2)
        return losses, extra * (scores - 1) - target

    def cost_and_gradients(self) -> tuple[float, list[np.ndarray]]:
        cost, gradients = super().cost_and_gradients()
        grams = self._gram(USERS), self._gram(ITEMS)
        for side, factors in enumerate(self.factors):
            gradients[side] += factors @ grams[1 - side] * self.trainable[side]
        return cost + 0.5 * float(np.vdot(*grams)), gradients

    def embeddings(self) -> EmbeddingPair:
        users, items = (
            np.ascontiguousarray(matrix[:, : self.n_factors]) for matrix in self.factors
        )
        user_bias, item_bias = (np.zeros(len(matrix), np.float32) for matrix in self.factors)
        return Embeddings(users, user_bias), Embeddings(items, item_bias)
