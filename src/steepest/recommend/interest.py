"""The model of who meets what: implicit factorisation, with its settings and its new users."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from steepest.recommend.events import Events, Scale
from steepest.recommend.factorisation import (
    ITEMS,
    USERS,
    Factorisation,
    InterestFactorisation,
    Settings,
)
from steepest.recommend.sides import Side
from steepest.recommend.tuning import Fold, ListJudge, Trial, climb

NEW_USER_STEPS = 40


def noise_level(events: Events) -> float:
    """About the largest singular value of unit noise on these events. A λ there keeps it out."""
    return sum((len(events) / size) ** 0.5 for size in events.shape)


class Weighting(NamedTuple):
    """An event counts for its liking times (``usual`` / its user's events) ** ``damping``.

    Without damping, a few very active users would decide what the items are like.
    """

    scale: Scale
    damping: float
    usual: float

    @classmethod
    def of(cls, events: Events, scale: Scale, damping: float) -> "Weighting":
        counts = events.counts[events.counts > 0]
        mean_weight = np.average(counts**-damping, weights=counts) if damping else 1.0
        return cls(scale, damping, float(mean_weight ** (-1 / (damping or 1))))

    def __call__(self, events: Events) -> Events:
        liking = self.scale.liking(events)
        if not self.damping:
            return liking
        by_user = ((self.usual / np.maximum(events.counts, 1)) ** self.damping).astype(np.float32)
        weights = by_user.repeat(events.counts)
        return events.with_values(weights if liking.values is None else weights * liking.values)


def list_judges(
    folds: list[Fold], scale: Scale, rng: np.random.Generator, n_jobs: int | None
) -> list[ListJudge]:
    """A top rating gains four times as much as a middling one; any implicit event gains 1."""

    def gains(held: Events) -> Events:
        liking = scale.liking(held).amounts
        return held.with_values(liking > 0 if scale.feedback == "implicit" else liking**2)

    return [ListJudge(fold.train, gains(fold.held), rng, n_jobs) for fold in folds]


def starting_settings(
    events: Events, regularization: float | None, confidence: float | None
) -> Settings:
    confidence = 2.0 if confidence is None else confidence
    if regularization is None:
        regularization = 0.7 * (1 + confidence) * noise_level(events)
    return Settings(regularization, confidence)


def tune_interest(
    fits: list[Factorisation],
    judges: list[ListJudge],
    given: tuple[float | None, float | None],
    rng: np.random.Generator,
    record: list[tuple[Settings, float]],
) -> Trial:
    """Choose those of regularisation and confidence that are not ``given``, by nDCG."""
    moves = []
    if given[0] is None:
        moves.append((1 / 1.4, 1.0))
    if given[1] is None:  # More confidence needs more λ, so they move together.
        moves.append((1.8 if given[0] is None else 1.0, 2.5))
    start = starting_settings(fits[0].events[USERS], *given)
    return climb(fits, lambda at, fit: judges[at](*fit.sides()), start, moves, rng, record)


def with_items_met(events: Events) -> tuple[Events, np.ndarray]:
    """The events with a column for each item that occurs in them, and those items."""
    met, others = np.unique(events.others, return_inverse=True)
    return replace(events, others=others.astype(np.int32), columns=len(met)), met


@dataclass(frozen=True)
class InterestRule:
    """All that a new user's vector depends on, besides the items' vectors."""

    weighting: Weighting
    settings: Settings
    gram: np.ndarray  # The diagonal of the items' XᵀX, which is all of it.

    @classmethod
    def of(cls, fit: Factorisation, weighting: Weighting) -> "InterestRule":
        items = fit.vectors[ITEMS][:, : fit.factors]
        return cls(weighting, fit.settings, np.einsum("ij,ij->j", items, items, dtype=np.float64))

    def place(self, history: Events, items: Side, n_jobs: int | None) -> Side:
        events, met = with_items_met(self.weighting(history))
        fit = InterestFactorisation(events, 0, items.vectors[met], n_jobs)
        fit.settings = self.settings
        gram = np.zeros(fit.free.shape[1])
        gram[: fit.factors] = self.gram[: fit.factors]
        fit.solve(USERS, gram, NEW_USER_STEPS)
        return fit.sides()[USERS]
