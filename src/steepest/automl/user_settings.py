"""The one candidate of a user who has fixed its settings, and the choices that cannot be met."""

from typing import Any

from steepest.automl.candidates import Candidate
from steepest.automl.learners import mlp_settings
from steepest.automl.presets import COLUMNS, Features, Presets
from steepest.automl.recipes import SHALLOW, Recipe, Stage
from steepest.core.errors import SteepestError
from steepest.core.estimator import suggest_argument

# These come from the table's size or from the metric, and not from a recipe.
_KEPT = {"n_estimators", "n_epochs", "learning_rate", "tol"}
_KEPT |= {"loss", "quantile", "power", "l1_ratio"}


def check_choices(presets: Presets, family: str | None, params: dict[str, Any]) -> None:
    needs_all_rows = family not in (None, "linear", "boosting") or "most_levels" in params
    if presets.in_blocks and needs_all_rows:
        cause = "most_levels" if "most_levels" in params else f'`model="{family}"`'
        raise SteepestError(
            f"{cause} needs the whole table in memory, and this one is too large. Leave it out, or "
            "give more `memory`."
        )
    if presets.cv.metric.quantile and family not in (None, "boosting"):
        raise SteepestError(f'Only boosting predicts a quantile. Leave out `model="{family}"`.')
    bending = [name for name in ("degree", "knots", "landmarks") if name in params]
    if presets.monotonic and (family == "neural" or bending):
        cause = f"the setting {bending[0]}" if bending else '`model="neural"`'
        raise SteepestError(f"`increasing` and `decreasing` cannot be kept with {cause}.")


def family_with(presets: Presets, params: dict[str, Any]) -> str:
    """The first family that has all these parameters; else boosting, to name the one it lacks."""
    is_of_a_loss = "loss" in params or not params.keys() & {"alpha", "power"}
    for family in ("boosting", "linear", "forest") if is_of_a_loss else ("linear",):
        if params.keys() <= _untuned(presets, family, params).estimator.setting_paths().keys():
            return family
    return "boosting"


def _untuned(
    presets: Presets, family: str, params: dict[str, Any], features: Features = COLUMNS
) -> Candidate:
    """With the learner that has the user's ``params``."""
    settings: dict[str, Any] = {}
    if family == "boosting":
        settings = SHALLOW
    elif family == "neural":
        settings = mlp_settings(params)
    elif family == "linear" and not presets.cv.data.classes:
        settings = dict.fromkeys(params.keys() & {"l1_ratio", "power"}, 1.0)
    return presets.candidate(Recipe(family, family, Stage.FIRST, settings), features)


def with_settings(
    presets: Presets, params: dict[str, Any], recipe: Recipe, features: Features
) -> Candidate:
    """The user's parameters over the estimator's defaults. Rounds or λ are tuned unless given."""
    candidate = _untuned(presets, recipe.family, params, features)
    pipeline, learner = candidate.estimator, candidate.estimator.learner
    defaults = type(learner)().get_params()
    reset = [name for name in pipeline.settings() if name in defaults and name not in _KEPT]
    learner.set_params(**{name: defaults[name] for name in reset})
    paths = pipeline.setting_paths()
    for name, value in params.items():
        if name not in paths:
            raise SteepestError(
                f'`model="{candidate.family}"` has no setting {name!r}. '
                + suggest_argument(name, paths)
            )
        pipeline.set_params(**{paths[name]: value})
    tuned = {"alpha", "C"} if candidate.family == "linear" else {"n_estimators", "n_epochs"}
    is_as_given = bool(params.keys() & {"n_estimators", "learning_rate", "n_epochs", "n_networks"})
    return candidate.variant(
        recipe.name,
        tunes=not params.keys() & tuned and params.get("penalty", "") is not None,
        for_final_fit=None if is_as_given else candidate.for_final_fit,
    )
