"""Around the implicit model: confidence weights, default hyperparameters and new users."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steepest.recommend.embeddings import ITEMS, USERS, Embeddings
from steepest.recommend.factorisation import (
    FOLD_IN_CG_STEPS,
    ALSHyperparameters,
    ImplicitFactorisation,
    MatrixFactorisation,
    noise_singular_value,
)
from steepest.recommend.interactions import FeedbackScale, Interactions


class ConfidenceWeighting(NamedTuple):
    """Weights an interaction by preference · (``typical_count`` / its user's count) ^ ``damping``.

    Without damping, a few very active users would dominate the item factors.
    """

    scale: FeedbackScale
    damping: float
    typical_count: float  # chosen so that the mean of the second term is 1

    @classmethod
    def fit(
        cls, interactions: Interactions, scale: FeedbackScale, damping: float
    ) -> "ConfidenceWeighting":
        counts = interactions.row_counts[interactions.row_counts > 0]
        mean_weight = np.average(counts ** -float(damping), weights=counts) if damping else 1.0
        return cls(scale, damping, typical_count=float(mean_weight ** (-1 / (damping or 1))))

    def user_weights(self, interactions: Interactions) -> np.ndarray:
        """The second term, for each interaction."""
        counts = interactions.row_counts
        by_user = (self.typical_count / np.maximum(counts, 1)) ** self.damping
        return by_user.astype(np.float32).repeat(counts)

    def __call__(self, interactions: Interactions) -> Interactions:
        preferences = self.scale.preferences(interactions)
        if not self.damping:
            return preferences
        weights = self.user_weights(interactions)
        if preferences.values is not None:
            weights *= preferences.values
        return interactions.with_values(weights)


def default_hyperparameters(
    interactions: Interactions, regularization: float | None = None, confidence: float | None = None
) -> ALSHyperparameters:
    """The given values, and rules of thumb for the others."""
    confidence = 2.0 if confidence is None else confidence
    if regularization is None:
        regularization = 0.7 * (1 + confidence) * noise_singular_value(interactions)
    return ALSHyperparameters(regularization, confidence)


@dataclass(frozen=True)
class ImplicitFoldIn:
    """Computes a new user's factors from a history, with the item factors fixed."""

    weighting: ConfidenceWeighting
    hyperparameters: ALSHyperparameters
    gram_diagonal: np.ndarray  # of the items' XᵀX, which the fit leaves diagonal

    @classmethod
    def from_model(cls, model: MatrixFactorisation, weighting: ConfidenceWeighting) -> Self:
        items = model.factors[ITEMS][:, : model.n_factors]
        return cls(
            weighting=weighting,
            hyperparameters=model.hyperparameters,
            gram_diagonal=np.einsum("ij,ij->j", items, items, dtype=np.float64),
        )

    def __call__(self, history: Interactions, items: Embeddings, n_jobs: int | None) -> Embeddings:
        weights, seen = self.weighting(history).drop_empty_columns()
        factors = items.vectors[seen, : len(self.gram_diagonal)]  # An autoencoder's may follow.
        model = ImplicitFactorisation(weights, item_factors=factors, n_jobs=n_jobs)
        model.hyperparameters = self.hyperparameters
        diagonal = np.zeros(model.width)
        diagonal[: model.n_factors] = self.gram_diagonal
        model.solve(USERS, diagonal, FOLD_IN_CG_STEPS)
        return model.embeddings()[USERS]
