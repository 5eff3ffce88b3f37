"""Validation folds, and the searches for hyperparameters and for the weights of blends."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from steepest.core.linalg.nearest import ItemIndex
from steepest.recommend.embeddings import ITEMS, USERS, EmbeddingPair, blend
from steepest.recommend.factorisation import ALSHyperparameters, MatrixFactorisation
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.metrics import ndcg

# Scales the default λ for data too small to validate on, whose factors it would shrink to zero.
SMALL_DATA_PENALTY = 0.15
_MIN_INTERACTIONS = 50  # Fewer are not worth validating on.
_TARGET_VALIDATION_SIZE = 8000  # over all folds
_MAX_VALIDATION_SIZE = 200_000
_NDCG_CUTOFF = 20  # Less noisy than the 10 that is reported.
_COLD_START_ITERATIONS, _WARM_START_ITERATIONS = 6, 3
_MAX_STEPS = 16  # along one direction
_MIN_RELATIVE_GAIN = 0.002  # On large data, smaller gains are significant but not worth a fit.
_AUTOENCODER_WEIGHTS = (0.5, 0.7, 0.85, 0.95)
_BLEND_ALLOWANCE = 0.01
_RATING_WEIGHTS = 0.01 * 2.5 ** np.arange(10)

Model = TypeVar("Model", bound=MatrixFactorisation)


class InteractionFold(NamedTuple):
    train: Interactions
    validation: Interactions


def make_folds(
    interactions: Interactions, rng: np.random.Generator, max_folds: int = 5
) -> list[InteractionFold]:
    """Hold out a random sixth: once, or several disjoint sixths if the data is small."""
    size = len(interactions)
    if size < _MIN_INTERACTIONS:
        return []
    n_parts = max(6, size // _MAX_VALIDATION_SIZE)
    part = rng.integers(n_parts, size=size, dtype=np.int16)
    part[:n_parts] = np.arange(n_parts)  # So that no part is empty.
    n_folds = min(max_folds, -(-_TARGET_VALIDATION_SIZE * n_parts // size))
    return [
        InteractionFold(interactions.filter(part != fold), interactions.filter(part == fold))
        for fold in range(n_folds)
    ]


class NDCGScorer:
    """Scores embeddings by the validation nDCG of each user in a fixed sample from one fold.

    The gain is the squared preference, or 1 for any implicit interaction.
    """

    def __init__(
        self,
        fold: InteractionFold,
        scale: FeedbackScale,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        preferences = scale.preferences(fold.validation).data
        gains = fold.validation.with_values(
            preferences > 0 if scale.feedback == "implicit" else preferences**2
        )
        users = np.flatnonzero(gains.row_sums() > 0)
        max_users = int(np.clip(3e8 // gains.n_columns, 300, 3000))
        if len(users) > max_users:
            users = np.sort(rng.choice(users, max_users, replace=False))
        self.users, self.n_jobs = users, n_jobs
        self.seen, self.gains = fold.train.take_rows(users), gains.take_rows(users)

    def __call__(
        self, implicit: EmbeddingPair, rating: EmbeddingPair | None = None, weight: float = 0.0
    ) -> np.ndarray:
        """Items are ranked by ``implicit + weight * rating``."""
        users, items = implicit[USERS].take(self.users), implicit[ITEMS]
        if rating and weight:
            users = blend(users, rating[USERS].take(self.users))
            items = blend(items, rating[ITEMS], weight)
        seen = (self.seen.indptr, self.seen.indices)
        top = ItemIndex(*items).best(users.vectors, _NDCG_CUTOFF, excluded=seen, n_jobs=self.n_jobs)
        return ndcg(top.items, self.gains)


def _t_statistic(scores: np.ndarray, reference: np.ndarray) -> float:
    """The mean of the paired differences, in standard errors."""
    differences = scores.astype(np.float64) - reference
    if len(differences) < 2 or not differences.any():
        return 0.0
    return float(differences.mean() * len(differences) ** 0.5 / (differences.std() + 1e-300))


def _relative_gain(scores: np.ndarray, reference: np.ndarray) -> float:
    return float((scores.sum() - reference.sum()) / max(abs(reference.sum()), 1e-30))


class _ALSTrial(NamedTuple, Generic[Model]):
    hyperparameters: ALSHyperparameters
    models: list[Model]  # one for each fold
    scores: np.ndarray  # for each validation interaction or user; higher is better


def line_search(
    models: list[Model],
    score: Callable[[int, Model], np.ndarray],
    start: ALSHyperparameters,
    directions: Sequence[ALSHyperparameters],
    rng: np.random.Generator,
) -> tuple[list[Model], list[tuple[ALSHyperparameters, float]]]:
    """Step from ``start`` along each direction, or against it, while the score improves.

    A direction holds a multiplier for each hyperparameter. Each trial is warm-started from the
    one before. ``models`` has a model for each fold, and ``score(fold, model)`` scores one.

    Returns the best trial's models, and the hyperparameters and mean score of every trial.
    """
    history = []

    def run_trial(
        models: list[Model], hyperparameters: ALSHyperparameters, warm_start: bool
    ) -> _ALSTrial[Model]:
        n_iter = _WARM_START_ITERATIONS if warm_start else _COLD_START_ITERATIONS
        for model in models:
            model.hyperparameters = hyperparameters
            model.perturb(rng, warm_start)
            model.run_als(n_iter, cg_steps=2)
        scores = np.concatenate([score(fold, model) for fold, model in enumerate(models)])
        history.append((hyperparameters, float(scores.mean()) if len(scores) else 0.0))
        return _ALSTrial(hyperparameters, models, scores)

    best = run_trial(models, start, warm_start=False)
    for direction in directions:
        origin = best
        for sign in (1, -1):
            trial, n_no_change = origin, 0
            for _ in range(_MAX_STEPS):
                values = np.power(direction, sign) * np.array(trial.hyperparameters)
                copies = [model.copy() for model in trial.models]
                trial = run_trial(copies, ALSHyperparameters(*values.tolist()), warm_start=True)
                t = _t_statistic(trial.scores, best.scores)
                if t > 1 and _relative_gain(trial.scores, best.scores) > _MIN_RELATIVE_GAIN:
                    best, n_no_change = trial, 0
                else:
                    n_no_change += 1
                if t < -1.5 or n_no_change == 2:
                    break
            if best is not origin:
                break
    return best.models, history


def blend_scorer(
    scorers: Sequence[NDCGScorer], first: Sequence[EmbeddingPair], second: Sequence[EmbeddingPair]
) -> Callable[[float], np.ndarray]:
    """A function from a weight to the nDCGs of ``first + weight * second``, over all folds."""
    by_fold = list(zip(scorers, first, second, strict=True))
    return lambda weight: np.concatenate([scorer(a, b, weight) for scorer, a, b in by_fold])


def choose_autoencoder_weight(score: Callable[[float], np.ndarray]) -> float:
    """The autoencoder's best share of the score, or 0.

    A blend may trail ALS by a little, because validation underrates it: ALS was tuned on these very
    interactions, and the autoencoder gains more when they are added to the training data.
    """
    best, best_total = 0.0, (1 - _BLEND_ALLOWANCE) * score(0.0).sum()
    for share in _AUTOENCODER_WEIGHTS:
        if (total := score(share / (1 - share)).sum()) <= best_total:
            break
        best, best_total = share, total
    return best


def choose_rating_weight(score: Callable[[float], np.ndarray], unit: float) -> float:
    """The largest weight of the rating whose ``score`` is within a standard error of the best.

    Large weights are preferred because nDCG mostly rewards predicting what users go on to rate,
    and undervalues whether they like it. The candidates are divided by ``unit``.
    """
    weights, start = _RATING_WEIGHTS / unit, len(_RATING_WEIGHTS) // 3
    scores = {start: score(weights[start])}
    for indices in (range(start + 1, len(weights)), range(start - 1, -1, -1)):
        for index in indices:
            best = max(scores, key=lambda tried: scores[tried].sum())
            if index < start and best != index + 1:  # Go lower only while that improves.
                break
            scores[index] = score(weights[index])
            if _t_statistic(scores[index], scores[best]) < -2:
                break
    best_scores = max(scores.values(), key=np.sum)
    close = [index for index in scores if _t_statistic(scores[index], best_scores) > -1]
    return float(weights[max(close)])
