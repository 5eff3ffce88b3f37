"""The parameters that restrain or free a model, known by their usual names."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from steepest.models.pipeline import TablePipeline

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_LEAVES = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_LEAF_ROWS = (1, 3, 10, 30, 100, 300, 1000)
_COUNTS = (1, 2, 3, 5, 10, 20, 40, 80, 160, 320)
_ROUNDS = (10, 30, 100, 300, 1000, 3000)
_DECADES = tuple(10.0**power for power in range(-6, 9))
_LEAF_PENALTIES = (0.0, 1.0, 10.0, 100.0, 1000.0)
_MOST_POLYNOMIAL_FEATURES = 1000
# XGBoost reports None for a parameter that is left at its default.
_XGBOOST_DEFAULTS = {
    "max_depth": 6,
    "n_estimators": 100,
    "learning_rate": 0.3,
    "reg_lambda": 1.0,
    "min_child_weight": 1,
}


@dataclass
class Knob:
    """A parameter, with the values to try in each direction, nearest first."""

    path: str  # As ``set_params`` takes it.
    against: str  # "size" or "penalty"
    current: Any
    restrain: list[Any]
    free: list[Any]
    words: tuple[str, str]  # What restraining, and freeing, the model is called.

    @property
    def name(self) -> str:
        return self.path.rpartition("__")[2]


def learner_of(estimator: Any) -> Any:
    """The step that learns, inside any pipelines and target transforms."""
    if isinstance(estimator, Pipeline):
        return learner_of(estimator[-1])
    if isinstance(estimator, TablePipeline):
        return estimator.learner
    if isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
        return learner_of(estimator.regressor)
    return estimator


def parts_of(estimator: Any) -> dict[str, Any]:
    """The estimator and all those inside it, by the prefix of their parameters."""
    inside = estimator.get_params().items()
    return {"": estimator} | {f"{path}__": one for path, one in inside if _is_estimator(one)}


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def family_of(estimator: Any) -> str:
    """One of "boosting", "forest", "tree", "neighbours", "linear", "smooth" and "other"."""
    learner = learner_of(estimator)
    names = learner.get_params(deep=False).keys()
    if "learning_rate" in names and names & {"n_estimators", "max_leaf_nodes", "depth"}:
        return "boosting"
    if "n_estimators" in names:
        return "forest"
    if "max_depth" in names:
        return "tree"
    if "n_neighbors" in names:
        return "neighbours"
    if names & {"kernel", "hidden_layer_sizes"}:
        return "smooth"
    return "linear" if "fit_intercept" in names else "other"


def find_knobs(estimator: Any, rows: int, width: int) -> list[Knob]:
    """The knobs of ``estimator``, for a table of ``rows`` by ``width``, the most telling first."""
    parts = parts_of(estimator)
    searches = tuple(prefix for prefix, part in parts.items() if hasattr(part, "refit"))
    knobs: list[Knob] = []
    for prefix, part in parts.items():
        # A search sets the parameters of its model itself.
        if not prefix.startswith(searches) and not isinstance(part, Pipeline | TablePipeline):
            for knob in _knobs_of(part, rows, width):
                knob.path = prefix + knob.path
                knobs.append(knob)
    return [knob for knob in knobs if knob.restrain or knob.free]


def _knobs_of(part: Any, rows: int, width: int) -> Iterator[Knob]:
    settings = part.get_params(deep=False)
    if type(part).__module__.startswith("xgboost"):
        settings |= {key: one for key, one in _XGBOOST_DEFAULTS.items() if settings[key] is None}
    family = family_of(part)
    if family in ("boosting", "forest", "tree"):
        yield from _tree_knobs(settings, family, rows)
        return
    known = {name: value for name, value in settings.items() if _is_number(value)}
    kernel = settings.get("kernel")
    if "degree" in known and "n_knots" not in known and kernel in (None, "poly"):
        degrees = [
            degree
            for degree in (1, 2, 3, 4, 5, 7, 10, 14)
            if kernel or math.comb(width + degree, degree) <= _MOST_POLYNOMIAL_FEATURES
        ]
        words = ("Lower the polynomial's degree", "Raise the polynomial's degree")
        yield _size("degree", known["degree"], degrees or [1], words)
    if "n_neighbors" in known and hasattr(part, "predict"):
        counts = [count for count in _COUNTS if count < rows / 2]
        words = ("Average over more neighbours", "Average over fewer neighbours")
        yield _reversed(_size("n_neighbors", known["n_neighbors"], counts, words))
    if "gamma" in known and kernel == "rbf":
        words = ("Use a wider kernel", "Use a narrower kernel")
        yield _size("gamma", known["gamma"], _DECADES, words)
    if "hidden_layer_sizes" in settings:
        yield _network_size(settings["hidden_layer_sizes"])
    for name in ("n_components", "k", "n_knots", "n_bins"):
        if known.get(name, 0) >= 1:
            most = width if name in ("n_components", "k") else 80
            counts = [count for count in _COUNTS if count < most] + [most]
            yield _size(name, known[name], counts, ("Use fewer features", "Use more features"))
    if "alpha" in known:
        # Below this, a penalty is too faint to be worth a refit.
        lowest = 0.1 if "hidden_layer_sizes" in settings or known["alpha"] == 0 else 1e-4
        knob = _penalty("alpha", known["alpha"], _DECADES)
        knob.restrain = [value for value in knob.restrain if value >= lowest]
        yield knob
    if "C" in known and settings.get("penalty", "l2") is not None:
        most = 10 if kernel in ("linear", "poly") else 1000  # Beyond this, LIBSVM crawls.
        yield _reversed(_penalty("C", known["C"], [one for one in _DECADES if one <= most]))


def _tree_knobs(settings: dict[str, Any], family: str, rows: int) -> Iterator[Knob]:
    def first(*names: str) -> str | None:
        return next((name for name in names if _is_number(settings.get(name))), None)

    def limit(name: str | None) -> float:
        return settings[name] if name and settings[name] > 0 else math.inf

    trees = "a {} tree" if family == "tree" else "{} trees"
    words = (f"Grow {trees.format('smaller')}", f"Grow {trees.format('larger')}")
    depth, leaves = first("max_depth", "depth"), first("max_leaf_nodes", "num_leaves")
    if leaves and math.log2(limit(leaves)) < limit(depth):
        yield _size(leaves, settings[leaves], _LEAVES, words)
    elif depth or "max_depth" in settings:
        depths = [one for one in _DEPTHS if one <= limit(depth) * 8 and one <= math.log2(rows) + 2]
        knob = _size(depth or "max_depth", limit(depth), depths, words)
        knob.current = settings[knob.path]
        yield knob
    if name := first("min_samples_leaf", "min_child_samples", "min_child_weight"):
        now = settings[name] * (rows if 0 < settings[name] < 1 and "leaf" in name else 1)
        words = ("Put more rows in each leaf", "Allow fewer rows in each leaf")
        yield _penalty(name, now, [count for count in _LEAF_ROWS if count < rows / 4], words)
    if name := first("l2_regularization", "reg_lambda", "l2_leaf_reg"):
        knob = _penalty(name, settings[name], _LEAF_PENALTIES)
        knob.restrain = [value for value in knob.restrain if value >= 10]
        yield knob
    if family == "boosting" and (name := first("n_estimators", "max_iter", "iterations")):
        if settings.get("early_stopping") is not True or settings[name] < 100:
            words = ("Boost for fewer rounds", "Boost for more rounds")
            yield _size(name, settings[name], _ROUNDS, words)
        if first("learning_rate") and not 0.02 <= settings["learning_rate"] <= 0.2:
            words = ("Learn in smaller steps", "Learn in larger steps")
            yield _size("learning_rate", settings["learning_rate"], (0.03, 0.1, 0.3), words)
    for name in ("ccp_alpha", "min_impurity_decrease"):
        if first(name) and settings[name] > 0:
            yield _penalty(name, settings[name], _DECADES, ("Prune more", "Prune less"))


def _network_size(layers: Any) -> Knob:
    widths = (layers,) if _is_number(layers) else tuple(layers)

    def scaled(*factors: float) -> list[Any]:
        sizes = (tuple(max(2, round(width * factor)) for width in widths) for factor in factors)
        return [one for one in dict.fromkeys(sizes) if one != widths and max(one, default=0) <= 512]

    words = ("Use a smaller network", "Use a larger network")
    return Knob("hidden_layer_sizes", "size", widths, scaled(1 / 4, 1 / 16), scaled(4, 16), words)


def _size(name: str, now: float, ladder: Sequence[float], words: tuple[str, str]) -> Knob:
    """A knob whose smaller values restrain. Values too near ``now`` would tell nothing."""
    apart = 1.24 if name in ("degree", "max_depth", "depth") else 1.6
    below = [value for value in reversed(ladder) if value * apart < now]
    return Knob(name, "size", now, below, [one for one in ladder if one > now * apart], words)


def _penalty(
    name: str,
    now: float,
    ladder: Sequence[float],
    words: tuple[str, str] = ("Regularise more", "Regularise less"),
) -> Knob:
    """A knob whose larger values restrain."""
    knob = _reversed(_size(name, now, ladder, words))
    knob.against = "penalty"
    return knob


def _reversed(knob: Knob) -> Knob:
    knob.restrain, knob.free = knob.free, knob.restrain
    return knob


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
