"""Ranking metrics, and the loss of a predicted rating.

``rankings`` is (users, n): item indices, best first, padded with -1. ``gains`` is (users, items).
"""

import numpy as np

from steepest.recommend.interactions import Interactions


def _ranked_gains(rankings: np.ndarray, gains: Interactions) -> np.ndarray:
    return gains.values_at(np.arange(len(rankings))[:, None], rankings)


def ndcg(rankings: np.ndarray, gains: Interactions) -> np.ndarray:
    """For each user, Σ gain / log2(1 + rank), divided by that of the ideal ranking."""
    n_users, n = rankings.shape
    discounts = 1 / np.log2(np.arange(2, n + 2))
    users = gains.row_indices()
    best_first = gains.data[np.lexsort((-gains.data, users))]
    ranks = np.arange(len(gains)) - gains.indptr[users]
    in_top = ranks < n
    ideal = np.bincount(users[in_top], best_first[in_top] * discounts[ranks[in_top]], n_users)
    return (_ranked_gains(rankings, gains) * discounts).sum(axis=1) / np.where(ideal > 0, ideal, 1)


def recall(rankings: np.ndarray, gains: Interactions) -> np.ndarray:
    """For each user, the fraction of the relevant items that the ranking holds."""
    n_relevant = np.bincount(gains.row_indices(), gains.data > 0, len(rankings))
    return (_ranked_gains(rankings, gains) > 0).sum(axis=1) / np.maximum(n_relevant, 1)


def precision(rankings: np.ndarray, gains: Interactions, n: int) -> np.ndarray:
    """For each user, the fraction of ``n`` ranks that hold a relevant item."""
    return (_ranked_gains(rankings, gains) > 0).sum(axis=1) / n


def binary_relevance(interactions: Interactions, feedback: str) -> Interactions:
    """A gain of 1 for every rating, and for other feedback above 0."""
    return interactions.with_values(None if feedback == "ratings" else interactions.data > 0)


def rating_losses(scores: np.ndarray, values: np.ndarray, is_binary: bool) -> np.ndarray:
    """Cross-entropy from logits, or half the squared error."""
    return np.logaddexp(0, scores) - values * scores if is_binary else 0.5 * (scores - values) ** 2


def rating_error(mean_loss: float, is_binary: bool) -> dict[str, float]:
    """The mean of ``rating_losses`` as the metric that is reported, by its name."""
    return {"log_loss": mean_loss} if is_binary else {"rmse": (2 * mean_loss) ** 0.5}
