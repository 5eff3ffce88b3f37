"""The hyperparameters that control a model's capacity, recognised by their usual names."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from steepest.diagnosis.introspection import TREE_FAMILIES, family_of, nested_estimators
from steepest.models.pipeline import TablePipeline

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_LEAVES = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_LEAF_SIZES = (1, 3, 10, 30, 100, 300, 1000)
_COUNTS = (1, 2, 3, 5, 10, 20, 40, 80, 160, 320)
_ROUNDS = (10, 30, 100, 300, 1000, 3000)
_POWERS_OF_TEN = tuple(10.0**power for power in range(-6, 9))
_LEAF_PENALTIES = (0.0, 1.0, 10.0, 100.0, 1000.0)
_MAX_POLYNOMIAL_FEATURES = 1000
# XGBoost reports None for a parameter that is left at its default.
_XGBOOST_DEFAULTS = {
    "max_depth": 6,
    "n_estimators": 100,
    "learning_rate": 0.3,
    "reg_lambda": 1.0,
    "min_child_weight": 1,
}


@dataclass(kw_only=True)
class Hyperparameter:
    """A parameter, with the values to try in each direction, nearest first."""

    path: str  # As ``set_params`` takes it.
    against: str  # "size" or "penalty"
    current: Any
    simpler: list[Any]  # Values that give less capacity.
    more_complex: list[Any]  # Values that give more.
    actions: tuple[str, str]  # What the advice calls each direction, in that order.


def find_hyperparameters(
    estimator: BaseEstimator, n_rows: int, n_columns: int
) -> list[Hyperparameter]:
    """Those that can be varied for a table of this shape, the most influential first."""
    parts = nested_estimators(estimator)
    searches = tuple(prefix for prefix, part in parts.items() if hasattr(part, "refit"))
    parameters: list[Hyperparameter] = []
    for prefix, part in parts.items():
        # A search sets the parameters of its model itself.
        if not prefix.startswith(searches) and not isinstance(part, Pipeline | TablePipeline):
            for parameter in _hyperparameters_of(part, n_rows, n_columns):
                parameter.path = prefix + parameter.path
                parameters.append(parameter)
    return [parameter for parameter in parameters if parameter.simpler or parameter.more_complex]


def _hyperparameters_of(
    part: BaseEstimator, n_rows: int, n_columns: int
) -> Iterator[Hyperparameter]:
    params = part.get_params(deep=False)
    if type(part).__module__.startswith("xgboost"):
        params |= {key: value for key, value in _XGBOOST_DEFAULTS.items() if params[key] is None}
    family = family_of(part)
    if family in TREE_FAMILIES:
        yield from _tree_hyperparameters(params, family, n_rows)
        return
    numeric = {name: value for name, value in params.items() if _is_number(value)}
    kernel = params.get("kernel")
    if "degree" in numeric and "n_knots" not in numeric and kernel in (None, "poly"):
        degrees = [
            degree
            for degree in (1, 2, 3, 4, 5, 7, 10, 14)
            if kernel or math.comb(n_columns + degree, degree) <= _MAX_POLYNOMIAL_FEATURES
        ]
        actions = ("Lower the polynomial's degree", "Raise the polynomial's degree")
        yield _size("degree", numeric["degree"], degrees or [1], actions)
    if "n_neighbors" in numeric and hasattr(part, "predict"):
        counts = [count for count in _COUNTS if count < n_rows / 2]
        actions = ("Average over more neighbours", "Average over fewer neighbours")
        yield _swap_directions(_size("n_neighbors", numeric["n_neighbors"], counts, actions))
    if "gamma" in numeric and kernel == "rbf":
        actions = ("Use a wider kernel", "Use a narrower kernel")
        yield _size("gamma", numeric["gamma"], _POWERS_OF_TEN, actions)
    if "hidden_layer_sizes" in params:
        yield _network_size(params["hidden_layer_sizes"])
    for name in ("n_components", "k", "n_knots", "n_bins"):
        if numeric.get(name, 0) >= 1:
            largest = n_columns if name in ("n_components", "k") else 80
            counts = [count for count in _COUNTS if count < largest] + [largest]
            yield _size(name, numeric[name], counts, ("Use fewer features", "Use more features"))
    if "alpha" in numeric:
        # Below this, a penalty is too weak to be worth a refit.
        lowest = 0.1 if "hidden_layer_sizes" in params or numeric["alpha"] == 0 else 1e-4
        parameter = _penalty("alpha", numeric["alpha"], _POWERS_OF_TEN)
        parameter.simpler = [value for value in parameter.simpler if value >= lowest]
        yield parameter
    if "C" in numeric and params.get("penalty", "l2") is not None:
        largest = 10 if kernel in ("linear", "poly") else 1000  # Beyond this, LIBSVM crawls.
        grid = [value for value in _POWERS_OF_TEN if value <= largest]
        yield _swap_directions(_penalty("C", numeric["C"], grid))


def _tree_hyperparameters(
    params: dict[str, Any], family: str, n_rows: int
) -> Iterator[Hyperparameter]:
    def first_numeric(*names: str) -> str | None:
        return next((name for name in names if _is_number(params.get(name))), None)

    def limit(name: str | None) -> float:
        return params[name] if name and params[name] > 0 else math.inf

    trees = "a {} tree" if family == "tree" else "{} trees"
    actions = (f"Grow {trees.format('smaller')}", f"Grow {trees.format('larger')}")
    depth = first_numeric("max_depth", "depth")
    leaves = first_numeric("max_leaf_nodes", "num_leaves")
    if leaves and math.log2(limit(leaves)) < limit(depth):
        yield _size(leaves, params[leaves], _LEAVES, actions)
    elif depth or "max_depth" in params:
        deepest = min(limit(depth) * 8, math.log2(n_rows) + 2)
        depths = [value for value in _DEPTHS if value <= deepest]
        parameter = _size(depth or "max_depth", limit(depth), depths, actions)
        parameter.current = params[parameter.path]
        yield parameter
    if name := first_numeric("min_samples_leaf", "min_child_samples", "min_child_weight"):
        current = params[name] * (n_rows if 0 < params[name] < 1 and "leaf" in name else 1)
        actions = ("Put more rows in each leaf", "Allow fewer rows in each leaf")
        sizes = [size for size in _LEAF_SIZES if size < n_rows / 4]
        yield _penalty(name, current, sizes, actions)
    if name := first_numeric("l2_regularization", "reg_lambda", "l2_leaf_reg"):
        parameter = _penalty(name, params[name], _LEAF_PENALTIES)
        parameter.simpler = [value for value in parameter.simpler if value >= 10]
        yield parameter
    if family == "boosting" and (name := first_numeric("n_estimators", "max_iter", "iterations")):
        if params.get("early_stopping") is not True or params[name] < 100:
            actions = ("Boost for fewer rounds", "Boost for more rounds")
            yield _size(name, params[name], _ROUNDS, actions)
        if first_numeric("learning_rate") and not 0.02 <= params["learning_rate"] <= 0.2:
            actions = ("Learn in smaller steps", "Learn in larger steps")
            yield _size("learning_rate", params["learning_rate"], (0.03, 0.1, 0.3), actions)
    for name in ("ccp_alpha", "min_impurity_decrease"):
        if first_numeric(name) and params[name] > 0:
            yield _penalty(name, params[name], _POWERS_OF_TEN, ("Prune more", "Prune less"))


def _network_size(layers: Any) -> Hyperparameter:
    widths = (layers,) if _is_number(layers) else tuple(layers)

    def scaled(*factors: float) -> list[Any]:
        sizes = (tuple(max(2, round(width * factor)) for width in widths) for factor in factors)
        return [size for size in dict.fromkeys(sizes) if size != widths and max(size) <= 512]

    return Hyperparameter(
        path="hidden_layer_sizes",
        against="size",
        current=widths,
        simpler=scaled(1 / 4, 1 / 16),
        more_complex=scaled(4, 16),
        actions=("Use a smaller network", "Use a larger network"),
    )


def _size(
    name: str, current: float, grid: Sequence[float], actions: tuple[str, str]
) -> Hyperparameter:
    """Smaller values give less capacity. Those too near ``current`` to matter are left out."""
    min_ratio = 1.24 if name in ("degree", "max_depth", "depth") else 1.6
    return Hyperparameter(
        path=name,
        against="size",
        current=current,
        simpler=[value for value in reversed(grid) if value * min_ratio < current],
        more_complex=[value for value in grid if value > current * min_ratio],
        actions=actions,
    )


def _penalty(
    name: str,
    current: float,
    grid: Sequence[float],
    actions: tuple[str, str] = ("Regularise more", "Regularise less"),
) -> Hyperparameter:
    """Larger values give less capacity."""
    parameter = _swap_directions(_size(name, current, grid, actions))
    parameter.against = "penalty"
    return parameter


def _swap_directions(parameter: Hyperparameter) -> Hyperparameter:
    parameter.simpler, parameter.more_complex = parameter.more_complex, parameter.simpler
    return parameter


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
