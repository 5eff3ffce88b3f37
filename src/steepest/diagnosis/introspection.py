"""What is inside any scikit-learn estimator, as far as its parameters show."""

from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from steepest.models.pipeline import TablePipeline

TREE_FAMILIES = ("boosting", "forest", "tree")


def learner_of(estimator: BaseEstimator) -> BaseEstimator:
    """The step that learns, inside any pipelines and target transforms."""
    if isinstance(estimator, Pipeline):
        return learner_of(estimator[-1])
    if isinstance(estimator, TablePipeline):
        return estimator.learner
    if isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
        return learner_of(estimator.regressor)
    return estimator


def constraints_of(estimator: BaseEstimator) -> dict[str, int]:
    """The columns with which a model of ``train`` must rise (1) or fall (-1)."""
    return (estimator.monotonic or {}) if isinstance(estimator, TablePipeline) else {}


def nested_estimators(estimator: BaseEstimator) -> dict[str, BaseEstimator]:
    """The estimator and all those inside it, by the prefix of their parameters."""
    return {"": estimator} | {
        f"{path}__": value
        for path, value in estimator.get_params().items()
        if hasattr(value, "get_params") and not isinstance(value, type)
    }


def family_of(estimator: BaseEstimator) -> str:
    """One of "boosting", "forest", "tree", "neighbours", "linear", "smooth" and "other"."""
    names = learner_of(estimator).get_params(deep=False).keys()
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
