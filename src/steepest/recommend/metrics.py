"""Scores. ``lists`` is (users, n) of item positions, then -1; ``gains`` has a row for each."""

import numpy as np

from steepest.recommend.events import Events


def _gains_of(lists: np.ndarray, gains: Events) -> np.ndarray:
    return gains.values_at(np.arange(len(lists))[:, None], lists)


def ndcg(lists: np.ndarray, gains: Events) -> np.ndarray:
    """Σ gain / log2(1 + rank) for each user, over the most that a list of that length can get."""
    depth = lists.shape[1]
    discounts = 1 / np.log2(np.arange(2, depth + 2))
    owners = gains.owners()
    best_first = gains.amounts[np.lexsort((-gains.amounts, owners))]
    ranks = np.arange(len(gains)) - gains.starts[owners]
    shown = ranks < depth
    ideal = np.bincount(owners[shown], best_first[shown] * discounts[ranks[shown]], len(lists))
    return (_gains_of(lists, gains) * discounts).sum(axis=1) / np.where(ideal > 0, ideal, 1)


def recall(lists: np.ndarray, gains: Events) -> np.ndarray:
    """The share of each user's relevant items that the list holds."""
    relevant = np.bincount(gains.owners(), gains.amounts > 0, len(lists))
    return (_gains_of(lists, gains) > 0).sum(axis=1) / np.maximum(relevant, 1)


def relevant(events: Events, feedback: str) -> Events:
    """Held-out events as gains of 1: every rating, but only engagements and amounts above 0."""
    return events.with_values(None if feedback == "ratings" else events.amounts > 0)


def event_losses(scores: np.ndarray, values: np.ndarray, is_binary: bool) -> np.ndarray:
    """Cross-entropy from logits, or half the squared error."""
    return np.logaddexp(0, scores) - values * scores if is_binary else 0.5 * (scores - values) ** 2
