"""The towers' inputs: the given side features, and features derived from the interactions."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steepest.recommend.embeddings import ITEMS, normalize_rows
from steepest.recommend.factorisation import ImplicitFactorisation
from steepest.recommend.implicit_feedback import ConfidenceWeighting, default_hyperparameters
from steepest.recommend.interactions import FeedbackScale, Interactions

N_ALS_FACTORS = 32
_MAX_COMPONENTS = 64
_COLD_START_FRACTION = 0.15  # of the users and items, whose interactions training hides


class TowerInputs(NamedTuple):
    """The features of users or of items, and the biases that are added to the towers' scores."""

    features: np.ndarray
    rating_bias: np.ndarray
    implicit_bias: np.ndarray


def _shrunk_bias(residual_sums: np.ndarray, counts: np.ndarray, scale: FeedbackScale) -> np.ndarray:
    """A ridge estimate of each bias. For binary feedback it is one Newton step, in logits."""
    if scale.feedback == "binary":
        return residual_sums / (counts * scale.mean * (1 - scale.mean) + 1.5)
    return residual_sums / (counts + 4)


def _global_bias(scale: FeedbackScale) -> float:
    """The mean rating, or the logit of the rate of engagement."""
    rate = np.clip(scale.mean, 0.001, 0.999)
    return float(np.log(rate / (1 - rate))) if scale.feedback == "binary" else scale.mean


def _stack_columns(*arrays: np.ndarray) -> np.ndarray:
    columns = [array[:, None] if array.ndim == 1 else array for array in arrays]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def _count_features(counts: np.ndarray) -> np.ndarray:
    return np.column_stack([counts == 0, np.log1p(counts) / 2 - 1])


@dataclass(frozen=True)
class HistoryFeaturizer:
    """Derives the towers' inputs from interactions.

    A user's history is described by averages of item summaries. A summary is the principal
    components of the item's side features, followed by its ALS factors.
    """

    scale: FeedbackScale
    feature_mean: np.ndarray  # (item features,)
    components: np.ndarray  # (item features, components)
    total_preference: float

    @classmethod
    def fit(cls, train: Interactions, scale: FeedbackScale, item_features: np.ndarray) -> Self:
        sample = item_features[train.indices[:: len(train) // 20_000 + 1]].astype(np.float64)
        mean, components = sample.mean(axis=0), np.eye(item_features.shape[1])
        if item_features.shape[1] > _MAX_COMPONENTS:
            sample -= mean
            components = np.linalg.eigh(sample.T @ sample)[1][:, -_MAX_COMPONENTS:]
        return cls(
            scale=scale,
            feature_mean=mean.astype(np.float32),
            components=components.astype(np.float32),
            total_preference=float(scale.preferences(train).data.sum(dtype=np.float64)) + 1,
        )

    def project(self, item_features: np.ndarray) -> np.ndarray:
        return (item_features - self.feature_mean) @ self.components

    def item_inputs(
        self, interactions: Interactions, item_features: np.ndarray, als_factors: np.ndarray
    ) -> TowerInputs:
        scale, counts = self.scale, interactions.column_counts()
        bias = np.zeros(len(counts))
        if scale.feedback != "implicit":
            bias = _shrunk_bias(interactions.column_sums() - counts * scale.mean, counts, scale)
        popularity = (scale.preferences(interactions).column_sums() + 0.5) / self.total_preference
        return TowerInputs(
            features=_stack_columns(
                item_features, als_factors, _count_features(counts), bias / scale.score_unit
            ),
            rating_bias=(_global_bias(scale) + bias).astype(np.float32),
            implicit_bias=np.log(popularity).astype(np.float32),
        )

    def user_inputs(
        self,
        history: Interactions,
        user_features: np.ndarray,
        item_summaries: np.ndarray,
        item_bias: np.ndarray,
    ) -> TowerInputs:
        """Adds the mean summary of each user's items, and its covariance with their residuals."""
        scale, counts = self.scale, history.row_counts
        preferences = scale.preferences(history)
        mean = preferences.to_csr() @ item_summaries * (2 / (preferences.row_sums() + 1))[:, None]
        features, bias = [user_features, _count_features(counts), mean], np.zeros(len(counts))
        if scale.feedback != "implicit":
            expected = item_bias[history.indices]
            if scale.feedback == "binary":
                expected = 1 / (1 + np.exp(-expected))
            residuals = history.with_values(history.data - expected)
            sums = residuals.row_sums()
            bias = _shrunk_bias(sums, counts, scale)
            centred = residuals.data - (sums / (counts + 4)).astype(np.float32).repeat(counts)
            scaling = (6 / scale.std / (counts + 10))[:, None]
            covariance = history.to_csr(centred) @ item_summaries * scaling
            features += [covariance, bias / scale.score_unit]
        return TowerInputs(
            features=_stack_columns(*features),
            rating_bias=bias.astype(np.float32),
            implicit_bias=np.zeros(len(counts), np.float32),
        )


class TowerInputBuilder:
    """Builds both towers' inputs from any subset of the interactions.

    Training predicts each interaction from features built without it, to avoid target leakage.
    """

    def __init__(
        self,
        train: Interactions,
        scale: FeedbackScale,
        user_features: np.ndarray,
        item_features: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.train, self.user_features, self.item_features = train, user_features, item_features
        self.featurizer = HistoryFeaturizer.fit(train, scale, item_features)
        self.projected_features = self.featurizer.project(item_features)
        self.weighting = ConfidenceWeighting.fit(train, scale, damping=0.5)
        self.als = ImplicitFactorisation(self.weighting(train), n_factors=N_ALS_FACTORS)
        self.als.hyperparameters = default_hyperparameters(train)
        self.als.perturb(rng)
        self.als.run_als(n_iter=8)
        self.als.prepare_solve(ITEMS)

    def build(self, interactions: Interactions) -> tuple[TowerInputs, TowerInputs, np.ndarray]:
        """The users' inputs, the items' inputs, and the item summaries."""
        als_factors = normalize_rows(self.als.recalculate_items(self.weighting(interactions))) * 2
        items = self.featurizer.item_inputs(interactions, self.item_features, als_factors)
        summaries = np.hstack([self.projected_features, als_factors])
        users = self.featurizer.user_inputs(
            interactions, self.user_features, summaries, items.rating_bias
        )
        return users, items, summaries

    def build_for_training(
        self, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[TowerInputs, TowerInputs]:
        """Inputs without the interactions ``targets``, and without all of some users and items.

        That simulates a cold start. Otherwise only obscure items would lack interactions, and the
        towers would take every new item for an obscure one.
        """
        train = self.train
        keeps_user, keeps_item = (rng.random(size) >= _COLD_START_FRACTION for size in train.shape)
        is_visible = keeps_item[train.indices]
        is_visible[targets] = False
        if self.user_features.shape[1]:
            is_visible &= keeps_user.repeat(train.row_counts)
        return self.build(train.filter(is_visible))[:2]
