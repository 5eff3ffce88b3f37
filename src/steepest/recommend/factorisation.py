"""The three costs of collaborative filtering, and the two ways to lower them.

User j scores item i as w_j · x_i. Biases are lanes of the same vectors, each facing a constant 1,
so that one solver learns everything.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
import scipy.special
from scipy.linalg.lapack import ssyevd

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks, serial_blas, sum_blocks
from steepest.recommend.events import Events, Scale
from steepest.recommend.lanes import padded_rows
from steepest.recommend.metrics import event_losses
from steepest.recommend.sides import Side, pair_products
from steepest.recommend.solver import IMPLICIT, LOGISTIC, SQUARED, Terms, improve_rows

USERS, ITEMS = 0, 1
_BLOCK = 4096
USUAL_SHRINKAGE = 4.0  # Where ratings are too few to measure it.
_LEAST_PENALTY = 1e-6  # Keeps a row without events solvable.


class Settings(NamedTuple):
    regularization: float
    confidence: float = 0.0


class Factorisation:
    """Vectors of users and of items, (rows, lanes) each, with a mask of the lanes to learn."""

    loss: int
    jitter = 0.1
    settings: Settings

    def __init__(self, events: Events, lanes: int, factors: int, n_jobs: int | None) -> None:
        self.factors, self.n_jobs = factors, n_jobs
        self.vectors = [padded_rows(rows, lanes) for rows in events.shape]
        self.free = np.zeros((2, self.vectors[USERS].shape[1]), np.float32)
        self.free[:, :factors] = 1

    @property
    def learns_items(self) -> bool:
        return bool(self.free[ITEMS, 0])

    def use(self, events: Events) -> None:
        """Learn from these events from now on."""
        self.events = [events, events.transposed()]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.vectors = [padded_rows(*matrix.shape) for matrix in self.vectors]
        for new, old in zip(twin.vectors, self.vectors, strict=True):
            new[:] = old
        return twin

    def shake(self, rng: np.random.Generator, share: float = 1.0) -> None:
        """Add noise to the users' factors. At zero, a factor has no gradient and stays there."""
        if not self.learns_items:
            return
        users = self.vectors[USERS][:, : self.factors]
        for block in row_blocks(len(users), _BLOCK):
            noise = rng.random(users[block].shape, np.float32) - np.float32(0.5)
            users[block] += np.float32(3.5 * self.jitter * share) * noise

    def restart(self, rng: np.random.Generator) -> None:
        """Set all that is learned to small random numbers."""
        for vectors, free in zip(self.vectors, self.free > 0, strict=True):
            vectors[:, free] = self.jitter * rng.standard_normal((len(vectors), free.sum()))

    def sides(self) -> tuple[Side, Side]:
        """The users and the items."""
        raise NotImplementedError

    def penalties(self, side: int) -> np.ndarray:
        """λ for each lane."""
        return np.full(self.free.shape[1], max(self.settings.regularization, _LEAST_PENALTY))

    def _shared_curvature(self, side: int) -> np.ndarray | float:
        return 0.0

    def sweep(self, times: int, steps: int = 3) -> None:
        """Alternating least squares. Users come last, so that a new user is treated the same.

        A few ``steps`` of conjugate gradients are enough, since the other side moves on.
        """
        with serial_blas():
            for _ in range(times):
                if self.free[ITEMS].any():
                    self.solve(ITEMS, self._shared_curvature(ITEMS), steps)
                self.solve(USERS, self._shared_curvature(USERS), steps)

    def solve(self, side: int, shared: np.ndarray | float, steps: int) -> None:
        events, other = self.events[side], self.vectors[1 - side]
        sample = other[events.others[:: len(events) // 512 + 1]]
        mean_square = np.einsum("ij,ij->j", sample, sample) / max(len(sample), 1)
        terms = Terms(shared + self.penalties(side), self.free[side], mean_square)
        confidence = self.settings.confidence
        improve_rows(
            events, self.vectors[side], other, self.loss, confidence, terms, steps, self.n_jobs
        )

    def scores(self, events: Events) -> np.ndarray:
        users, items = self.vectors
        return pair_products(users, items, events.owners(), events.others)

    def losses(self, scores: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each event's loss, and its slope in the score."""
        raise NotImplementedError

    def cost_and_gradients(self) -> tuple[float, list[np.ndarray]]:
        events = self.events[USERS]
        losses, slopes = self.losses(self.scores(events), events.amounts)
        cost, by_pair = float(losses.sum(dtype=np.float64)), events.matrix(slopes)
        gradients = [by_pair @ self.vectors[ITEMS], by_pair.T @ self.vectors[USERS]]
        for side, vectors in enumerate(self.vectors):
            pull = self.penalties(side) * self.free[side] * vectors
            cost += 0.5 * float(np.einsum("ij,ij", pull, vectors))
            gradients[side] = gradients[side] * self.free[side] + pull
        return cost, gradients

    def descend(self, steps: int, learning_rate: float | None) -> list[float]:
        """Gradient descent on both sides at once; gives the cost before and after each step.

        Without a ``learning_rate``, the rate grows while the cost falls, and halves otherwise.
        """
        rate = learning_rate or 1 / (1 + max(side.counts.max() for side in self.events))
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            cost, gradients = self.cost_and_gradients()
            costs = [cost]
            while len(costs) <= steps and rate > 1e-30:
                start = self.copy()
                for vectors, gradient in zip(self.vectors, gradients, strict=True):
                    vectors -= rate * gradient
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
                    self.vectors, rate = start.vectors, rate / 2
        return costs


class RatingFactorisation(Factorisation):
    """Σ loss(w_j·x_i + b_j + μ_i, y_ij) + (λ/2)(Σw² + Σx²), with ½ error² or cross-entropy.

    After the factors come four lanes:

        users   taste for fame   b_j   1                1
        items   fame             1     shift of μ_i     start of μ_i

    "plain" normalisation starts μ_i at the item's mean, and learns neither shift nor taste.
    "shrunk" starts it at the mean of all, and penalises the shift and b_j, so that they count for
    less where ratings are few. Fame is the logarithm of the item's number of ratings.
    """

    def __init__(
        self,
        events: Events,
        scale: Scale,
        factors: int,
        normalization: str | None,
        features: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> None:
        k = factors if features is None else features.shape[1]
        super().__init__(events, k + 4, k, n_jobs)
        self.scale, self.normalization = scale, normalization
        self.loss = LOGISTIC if scale.feedback == "binary" else SQUARED
        self.unit = 1.0 if self.loss == LOGISTIC else scale.spread
        self.jitter = 0.1 * self.unit**0.5
        self.has_fame = normalization == "shrunk" and features is None
        self.free[USERS, k : k + 2] = self.has_fame, 1
        self.free[ITEMS, k + 2] = normalization == "shrunk"
        self.vectors[USERS][:, k + 2 : k + 4] = self.vectors[ITEMS][:, k + 1] = 1
        if features is not None:
            self.vectors[ITEMS][:, :k], self.free[ITEMS, :k] = features, 0
        self.use(events)

    def use(self, events: Events) -> None:
        super().use(events)
        self.shrinkage = [1.5 if self.loss == LOGISTIC else _shrinkage(one) for one in self.events]
        items, counts, k = self.vectors[ITEMS], self.events[ITEMS].counts, self.factors
        if self.has_fame:
            fame = np.log1p(counts)
            fame -= np.average(fame, weights=counts)
            spread = max(np.average(fame**2, weights=counts) ** 0.5, 0.5)
            items[:, k] = 0.5 * self.unit**0.5 * fame / spread
        if self.normalization:
            means = np.full(len(items), self.scale.mean)
            if self.normalization == "plain":
                np.divide(events.column_sums(), counts, out=means, where=counts > 0)
            is_logit = self.loss == LOGISTIC
            items[:, k + 3] = scipy.special.logit(means.clip(0.01, 0.99)) if is_logit else means

    def penalties(self, side: int) -> np.ndarray:
        penalties, k = super().penalties(side), self.factors
        # As if each bias had so many more ratings at the mean. A small λ says that noise is slight.
        shrinking = np.minimum(penalties[0] / self.unit, self.shrinkage)
        penalties[k + 1 : k + 3] = shrinking if self.normalization == "shrunk" else _LEAST_PENALTY
        if self.loss == LOGISTIC:  # A user who always engages has no finite bias otherwise.
            penalties[k + 1] = max(penalties[k + 1], 0.01)
        return penalties

    def losses(self, scores: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_binary = self.loss == LOGISTIC
        predictions = scipy.special.expit(scores) if is_binary else scores
        return event_losses(scores, values, is_binary), predictions - values

    def sides(self) -> tuple[Side, Side]:
        (users, items), k = self.vectors, self.factors
        width = k + self.has_fame
        return (
            Side(users[:, :width].copy(), users[:, k + 1].copy()),
            Side(items[:, :width].copy(), items[:, k + 2] + items[:, k + 3]),
        )

    def fix_means(self, means: np.ndarray) -> None:
        self.vectors[ITEMS][:, self.factors + 3] = means


def _shrinkage(events: Events) -> float:
    """The variance of ratings within a row over that between the rows' true means, by one-way
    analysis of variance. It is the penalty that gives each mean the least expected error.
    """
    counts = events.counts[events.counts > 0].astype(np.float64)
    ratings, rows = len(events), len(counts)
    if min(rows, ratings - rows) < 20:
        return USUAL_SHRINKAGE
    centred = events.amounts - events.amounts.mean(dtype=np.float64)
    explained = (events.with_values(centred).row_sums()[events.counts > 0] ** 2 / counts).sum()
    within = (np.einsum("i,i", centred, centred, dtype=np.float64) - explained) / (ratings - rows)
    between = (explained - (rows - 1) * within) / (ratings - (counts**2).sum() / ratings)
    return max(float(within / max(between, within / 50, 1e-300)), 0.01)


class InterestFactorisation(Factorisation):
    """½ Σ c_ij (w_j·x_i - p_ij)² over all pairs + (λ/2)(Σw² + Σx²), after Hu, Koren and Volinsky.

    p is 1 for an event with a value above 0, and otherwise 0; c is 1 + confidence · value.
    """

    loss = IMPLICIT

    def __init__(
        self,
        events: Events,
        factors: int,
        features: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> None:
        k = factors if features is None else features.shape[1]
        super().__init__(events, k, k, n_jobs)
        if features is not None:
            self.vectors[ITEMS][:, :k], self.free[ITEMS] = features, 0
        self.use(events)

    def _gram(self, side: int) -> np.ndarray:
        vectors = self.vectors[side]

        def of_block(block: slice) -> np.ndarray:
            return (vectors[block].T @ vectors[block]).astype(np.float64)

        return sum_blocks(of_block, row_blocks(len(vectors), _BLOCK), self.n_jobs)

    def _shared_curvature(self, side: int) -> np.ndarray:
        """All pairs together add ½ wᵀ(XᵀX)w to a row's cost. This turns both sides, which changes
        no score, so that XᵀX is diagonal: a row then pays for k numbers, not for k².
        """
        k = self.factors
        diagonal, turn = np.zeros(self.free.shape[1]), np.eye(self.free.shape[1], dtype=np.float32)
        diagonal[:k], turn[:k, :k] = ssyevd(self._gram(1 - side)[:k, :k])[:2]

        def apply(block: np.ndarray) -> None:
            block[:] = block @ turn

        blocks = [one[rows] for one in self.vectors for rows in row_blocks(len(one), _BLOCK // 4)]
        map_threads(apply, blocks, self.n_jobs)
        return np.maximum(diagonal, 0)

    def items_given(self, events: Events) -> np.ndarray:
        """The items' vectors from these events alone, for the users' vectors as they are."""
        self.events[ITEMS] = events.transposed()
        self.vectors[ITEMS][:] = 0
        self.solve(ITEMS, self._gram(USERS).diagonal(), steps=4)
        return self.vectors[ITEMS][:, : self.factors]

    def align(self, side: int) -> None:
        """Leave the other side's XᵀX diagonal, in order to solve for ``side`` alone."""
        with serial_blas():
            self._shared_curvature(side)

    def losses(self, scores: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        extra, wanted = self.settings.confidence * values, values > 0
        losses = 0.5 * ((1 + extra) * (scores - wanted) ** 2 - scores**2)
        return losses, extra * (scores - 1) - wanted

    def cost_and_gradients(self) -> tuple[float, list[np.ndarray]]:
        cost, gradients = super().cost_and_gradients()
        grams = self._gram(USERS), self._gram(ITEMS)
        for side, vectors in enumerate(self.vectors):
            gradients[side] += vectors @ grams[1 - side] * self.free[side]
        return cost + 0.5 * float(np.vdot(*grams)), gradients

    def sides(self) -> tuple[Side, Side]:
        users, items = (
            Side(np.ascontiguousarray(one[:, : self.factors]), np.zeros(len(one), np.float32))
            for one in self.vectors
        )
        return users, items
