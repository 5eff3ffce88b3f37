"""The two ways to fit the rating model: Gibbs sampling, or least cost with a tuned λ."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from steepest.recommend.embeddings import USERS, EmbeddingPair, pair_scores
from steepest.recommend.factorisation import (
    ALSHyperparameters,
    RatingFactorisation,
    RatingFit,
    noise_singular_value,
)
from steepest.recommend.gibbs import GibbsSampler, default_sweeps
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.metrics import rating_error, rating_losses
from steepest.recommend.tuning import SMALL_DATA_PENALTY, InteractionFold, line_search


@dataclass
class RatingFitter:
    """``sample`` and ``solve`` return the fit to all interactions, and each fold's embeddings."""

    interactions: Interactions
    folds: list[InteractionFold]
    scale: FeedbackScale
    n_factors: int
    rng: np.random.Generator
    n_jobs: int | None
    trials: list[dict[str, str | float]] = field(default_factory=list)  # each λ and its error

    def sample(self, max_iter: int | None) -> tuple[RatingFit, list[EmbeddingPair]]:
        """By Gibbs sampling. The first fold's chain goes on with all the data, as its burn-in."""
        n_sweeps = default_sweeps(len(self.interactions))
        samplers = [
            GibbsSampler(fold.train, self.scale, self.n_factors, self.rng, self.n_jobs)
            for fold in self.folds
        ]
        fits = [sampler.posterior_mean(n_sweeps // 2, n_sweeps // 4) for sampler in samplers]
        losses = []
        for fit, (_, held_out) in zip(fits, self.folds, strict=True):
            scores = pair_scores(*fit.embeddings, held_out.row_indices(), held_out.indices)
            losses.append(rating_losses(scores, held_out.data, is_binary=False))
        self._record(fits[0].regularization, float(np.concatenate(losses).mean()))
        samplers[0].set_ratings(self.interactions)
        n_sweeps = max_iter or n_sweeps
        final = samplers[0].posterior_mean(n_sweeps, burn_in=n_sweeps // 10)
        return final, [fit.embeddings for fit in fits]

    def solve(
        self,
        normalization: str | None,
        regularization: float | None,
        features: np.ndarray | None,
        final_fit: Callable[[RatingFactorisation], None],
    ) -> tuple[RatingFit, list[EmbeddingPair]]:
        """Tune λ by ALS. ``final_fit`` then trains the first fold's model on all the data."""
        models = [
            RatingFactorisation(
                train,
                self.scale,
                normalization=normalization,
                n_factors=self.n_factors,
                item_factors=features,
                n_jobs=self.n_jobs,
            )
            for train in [fold.train for fold in self.folds] or [self.interactions]
        ]
        models = self._tune(models, regularization)
        by_fold = [model.embeddings() for model in models]
        models[0].set_interactions(self.interactions)
        final_fit(models[0])
        return models[0].result(), by_fold

    def _tune(
        self, models: list[RatingFactorisation], regularization: float | None
    ) -> list[RatingFactorisation]:
        """Choose λ by the validation loss, or by rule if there are no folds."""
        first, multiplier = models[0], 1.0 if self.folds else SMALL_DATA_PENALTY
        if regularization is not None:
            start = ALSHyperparameters(regularization)
        elif first.learns_item_factors:
            noise = noise_singular_value(first.interactions[USERS])
            start = ALSHyperparameters(multiplier * self.scale.std * noise)
        else:  # This is ridge regression, whose λ does not depend on the ratings' unit.
            start = ALSHyperparameters(multiplier * first.n_factors)
        if not self.folds:
            first.hyperparameters = start
            return models

        def score(fold: int, model: RatingFactorisation) -> np.ndarray:
            return -model.losses(self.folds[fold].validation)[0]

        step = 1.3 if first.learns_item_factors else 2.0
        directions = [ALSHyperparameters(1 / step, 1.0)] if regularization is None else []
        models, trials = line_search(models, score, start, directions, self.rng)
        for tried, mean_score in trials:
            self._record(tried.regularization, -mean_score)
        return models

    def _record(self, regularization: float, mean_loss: float) -> None:
        error = rating_error(mean_loss, self.scale.feedback == "binary")
        self.trials.append({"part": "rating", "regularization": regularization, **error})
