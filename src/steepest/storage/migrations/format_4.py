"""From format 4 to format 5, which adds losses, constraints, warm starts, exposure and features."""

from typing import Any

from steepest.storage.records import Upgrade


def _boosting(state: dict[str, Any]) -> None:
    # Any number now turns early stopping on. It used to be only the patience, by default 20.
    if state.get("n_iter_no_change") == 20:
        state["n_iter_no_change"] = None
    if "trees_" in state:
        state["_total_gain"] = 1.0


def _boosting_regressor(state: dict[str, Any]) -> None:
    _boosting(state)
    if "trees_" in state:
        state["link_"] = "identity"


_TREE = {"ccp_alpha": 0.0, "monotonic_cst": None}
_FOREST = _TREE | {"warm_start": False, "verbose": 0}
_BOOSTING = {"min_samples_split": 2, "monotonic_cst": None, "warm_start": False, "verbose": 0}
_NEW_FIELDS: dict[str, dict[str, Any]] = {
    "DecisionTreeClassifier": _TREE,
    "DecisionTreeRegressor": _TREE,
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
    "LogisticRegression": {"monotonic_cst": None},
    "MLPClassifier": {"warm_start": False},
    "MLPRegressor": {"warm_start": False},
    "ConformalIntervals": {"bin_zeros": None, "keys": (), "series": (), "targets": None},
    "TablePipeline": {"monotonic": None, "generators": (), "corrects": False},
    "Predictor": {"exposure": None, "monotonic": None, "coefficients": None, "derived": None},
}
_LOSS = {"loss": "squared_error", "quantile": None, "alpha": 0.9, "power": 1.5}

UPGRADES = {name: Upgrade(name, defaults=fields) for name, fields in _NEW_FIELDS.items()} | {
    "GradientBoostingClassifier": Upgrade(
        "GradientBoostingClassifier", defaults=_BOOSTING | {"loss": "log_loss"}, then=_boosting
    ),
    "GradientBoostingRegressor": Upgrade(
        "GradientBoostingRegressor", defaults=_BOOSTING | _LOSS, then=_boosting_regressor
    ),
}
