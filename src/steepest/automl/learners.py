"""Each family's estimator, on the loss that the metric asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from steepest import linear, neural, trees
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.metrics import Metric
from steepest.models import networks
from steepest.models.basis_expansion import BasisExpansion

FAMILIES = ("linear", "tree", "forest", "boosting", "neural")
_ESTIMATORS = {
    "tree": (trees, "DecisionTree"),
    "forest": (trees, "RandomForest"),
    "boosting": (trees, "GradientBoosting"),
    "neural": (networks, "AveragedNetworks"),
    "mlp": (neural, "MLP"),
}


def mlp_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that ask for one plain MLP, since the averaged networks lack them."""
    plain = neural.MLPRegressor().get_params() | BasisExpansion().get_params()
    names = plain.keys() - networks.AveragedNetworks().get_params().keys()
    return {name: value for name, value in settings.items() if name in names}


def make_learner(family: str, cv: CrossValidator, **params: Any) -> Any:
    """The family's classifier or regressor, on the loss of ``cv.metric`` if it has that one."""
    data, metric = cv.data, cv.metric
    if family == "linear" and data.classes:
        return linear.LogisticRegression(**params)
    if family == "linear":
        if power := params.pop("power", metric.power):
            # As strong as λ = 1 is for least squares: the loss is a mean, in the target's units.
            alpha = np.average(data.y, weights=data.weights) ** (2 - power) / len(data)
            return linear.TweedieRegressor(power=power, alpha=float(alpha)).set_params(**params)
        kind = linear.ElasticNet if "l1_ratio" in params else linear.LinearRegression
        return kind(1.0).set_params(**params)
    if family == "boosting":
        params = boosting_loss(metric) | params
    package, stem = _ESTIMATORS[family]
    return getattr(package, stem + ("Classifier" if data.classes else "Regressor"))(**params)


def boosting_loss(metric: Metric) -> dict[str, Any]:
    """The parameters with which boosting minimises ``metric``, where the default does not."""
    if metric.quantile:
        return {"loss": "quantile", "quantile": metric.quantile}
    if metric.name.startswith("tweedie"):
        return {"loss": "tweedie", "power": metric.power}
    names = {"mae": "absolute_error", "poisson": "poisson", "gamma": "gamma"}
    return {"loss": names[metric.name]} if metric.name in names else {}


def reference_learner(family: str, cv: CrossValidator, n_rows: float) -> Any:
    """Settings that do well untuned on about ``n_rows``, for the diagnosis to compare with."""
    boosting = {
        "n_estimators": 300,
        "learning_rate": 0.1,
        "max_depth": None,
        "max_leaf_nodes": int(np.clip(np.sqrt(n_rows) / 4, 4, 64)),
        "min_samples_leaf": int(np.clip(n_rows / 100, 2, 20)),
        "early_stopping": True,
        "random_state": cv.seed,
    }
    forest = {
        "n_estimators": 60,
        "min_samples_leaf": 3,
        "max_features": 0.4,
        "random_state": cv.seed,
    }
    params: dict[str, Any] = {"boosting": boosting, "forest": forest, "linear": {}}
    return make_learner(family, cv, **params[family])
