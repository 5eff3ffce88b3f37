"""A matrix to predictions: linear models, trees, networks and k-means."""

from functools import singledispatch
from typing import Any

import numpy as np

from steepest.cluster import KMeans
from steepest.core import losses
from steepest.core.errors import SteepestError
from steepest.exporting.graph import Array
from steepest.exporting.trees import is_split, sum_trees
from steepest.linear import LogisticRegression
from steepest.linear.base import LinearModel
from steepest.models.history import NoCorrection
from steepest.models.networks import AveragedNetworksClassifier, AveragedNetworksRegressor
from steepest.neural.layers.basic import Dense
from steepest.neural.mlp import MLPClassifier, MLPRegressor
from steepest.neural.network import Network
from steepest.trees import GradientBoostingClassifier, GradientBoostingRegressor
from steepest.trees.averaging import AveragingTrees
from steepest.trees.base import TreeEstimator


def unsupported(thing: object) -> SteepestError:
    return SteepestError(
        f"This {type(thing).__name__} cannot be exported. Use a model from train, cluster or pca; "
        "or one of steepest's linear models, trees, MLPs, KMeans or PCA, alone or in a Pipeline "
        "after TableEncoder or a plain scaler."
    )


@singledispatch
def predict(learner: object, X: Array) -> Array:
    """A regressor's ``predict``, or a classifier's ``predict_proba``."""
    raise unsupported(learner)


def used_features(learner: object, width: int) -> np.ndarray:
    """For each of the first ``width`` features, whether the learner may depend on it."""
    if isinstance(learner, TreeEstimator):
        return np.isin(np.arange(width), learner.trees_.links[is_split(learner.trees_), 0] >> 1)
    if isinstance(learner, LinearModel):
        return np.isin(np.arange(width), np.nonzero(learner.coef_)[-1])
    return np.full(width, not isinstance(learner, NoCorrection))


def _class_columns(values: Array, n_classes: int) -> Array:
    """As ``probability_columns``: for two classes, ``values`` has only the second's share."""
    return values if n_classes > 2 else np.hstack([1 - values, values])[:, :n_classes]


def _of_logits(scores: Array, n_classes: int) -> Array:
    return _class_columns(scores.apply("Softmax" if n_classes > 2 else "Sigmoid"), n_classes)


def _linear_scores(model: LinearModel, X: Array) -> Array:
    return X @ np.atleast_2d(model.coef_).T + model.intercept_


@predict.register
def _linear(model: LinearModel, X: Array) -> Array:
    scores = _linear_scores(model, X)
    scores = scores[:, 0] if model.coef_.ndim == 1 else scores
    return np.exp(scores) if model._family().loss == losses.TWEEDIE else scores


@predict.register
def _logistic(model: LogisticRegression, X: Array) -> Array:
    return _of_logits(_linear_scores(model, X), len(model.classes_))


@predict.register
def _tree_or_forest(model: AveragingTrees, X: Array) -> Array:
    means = sum_trees(model.trees_, X, model.trees_.values.shape[1]) / len(model.trees_.depths)
    return _class_columns(means, len(model.classes_)) if hasattr(model, "classes_") else means[:, 0]


@predict.register
def _boosting(model: GradientBoostingClassifier | GradientBoostingRegressor, X: Array) -> Array:
    scores = sum_trees(model.trees_, X, len(model.baseline_)) + model.baseline_
    if isinstance(model, GradientBoostingRegressor):
        return model._means(scores)
    return _of_logits(scores, len(model.classes_))


def _forward(network: Network, X: Array) -> Array:
    """In float32, as the network itself computes."""
    X = X.astype(np.float32)
    for layer, weights in zip(network.layers, network.weights, strict=True):
        if isinstance(layer, Dense):
            X = X @ weights["kernel"].astype(np.float32) + weights["bias"].astype(np.float32)
            X = X if layer.activation == "linear" else X.apply(layer.activation.capitalize())
    return X.astype(np.float64)


@predict.register
def _mlp(model: MLPClassifier | MLPRegressor, X: Array) -> Array:
    outputs = _forward(model.network_, (X - model.mean_) / model.scale_)
    if isinstance(model, MLPClassifier):
        return outputs
    y = outputs * model.target_scale_ + model.target_mean_
    return y[:, 0] if y.shape[1] == 1 else y


@predict.register
def _averaged_classifier(model: AveragedNetworksClassifier, X: Array) -> Array:
    return sum(_forward(one, X).apply("Softmax") for one in model.networks_) / len(model.networks_)


@predict.register
def _averaged_regressor(model: AveragedNetworksRegressor, X: Array) -> Array:
    mean, deviation = model.target_scaling_
    total: Any = sum(_forward(one, X) for one in model.networks_)
    return mean + deviation * total[:, 0] / len(model.networks_)


@predict.register
def _no_correction(model: NoCorrection, X: Array) -> Array:
    return np.zeros_like(X[:, 0])


def nearest_centre(kmeans: KMeans, X: Array) -> tuple[Array, Array]:
    """Each row's cluster, from 0, and its distance to that centre."""
    centres = np.asarray(kmeans.cluster_centers_, np.float64)
    # Far from the origin, the expanded square would lose the digits that tell centres apart.
    shifted = centres - (origin := centres.mean(axis=0))
    labels = ((X - origin) @ shifted.T - (shifted**2).sum(axis=1) / 2).argmax(axis=1)
    return labels, np.sqrt(((X - X.graph.constant(centres)[labels]) ** 2).sum(axis=1))
