"""The base of our estimators. An argument that one lacks is refused by name, with ours for it."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator

from steepest.core.errors import SteepestError
from steepest.core.settings import UsesDefaultSettings

Class = TypeVar("Class", bound=type)

# Our arguments, with what XGBoost, LightGBM, CatBoost and scikit-learn's other classes call them.
_OTHER_NAMES = {
    "C": "alpha",
    "X_val": "eval_set eval_X eval_y evals valid_sets",
    "callback": "callbacks monitor",
    "categorical_features": "cat_features categorical_feature enable_categorical",
    "category_smoothing": "cat_l2 cat_smooth",
    "class_weight": "is_unbalance scale_pos_weight",
    "colsample_bytree": "feature_fraction",
    "l2_regularization": "l2_leaf_reg lambda lambda_l2 reg_lambda",
    "learning_rate": "eta shrinkage_rate",
    "learning_rate_init": "learning_rate",
    "loss": "loss_function objective",
    "max_bins": "border_count max_bin",
    "max_depth": "depth",
    "max_features": "colsample_bylevel colsample_bynode feature_fraction_bynode rsm",
    "max_leaf_nodes": "max_leaves num_leaves",
    "min_child_weight": "min_sum_hessian_in_leaf min_weight_fraction_leaf",
    "min_samples_leaf": "min_child_samples min_data_in_leaf",
    "min_split_gain": "ccp_alpha gamma min_gain_to_split min_impurity_decrease min_split_loss",
    "monotonic_cst": "monotone_constraints",
    "n_estimators": "iterations max_iter num_boost_round num_iterations num_round",
    "n_iter_no_change": "early_stopping_round early_stopping_rounds",
    "n_jobs": "nthread num_threads thread_count",
    "power": "tweedie_variance_power",
    "quantile": "quantile_alpha",
    "random_state": "random_seed seed",
    "sample_weight_val": "eval_sample_weight sample_weight_eval_set",
    "splitter": "extra_trees",
    "subsample": "bagging_fraction",
    "verbose": "verbose_eval verbosity",
}


class UnknownArgumentError(SteepestError, TypeError):
    """Python raises a ``TypeError`` for this, and ``set_params`` a ``ValueError``."""


def suggest_argument(name: str, ours: Collection[str]) -> str:
    """A sentence that gives the one of ``ours`` which does the work of ``name``, if any."""
    for own, others in _OTHER_NAMES.items():
        if name in others.split() and own in ours:
            return "Give fit X_val and y_val." if own == "X_val" else f"Use {own}."
    # Only a slip of the finger: reg_alpha is not alpha, nor subsample_freq subsample.
    typos = difflib.get_close_matches(name, list(ours), n=1, cutoff=0.85)
    return f"Did you mean {typos[0]!r}?" if typos else f"Its own are {', '.join(ours)}."


def _refuse_unknown(estimator: Any, method: str, given: Collection[str]) -> None:
    kind = type(estimator)
    accepted = inspect.signature(getattr(kind, method)).parameters
    if any(one.kind is one.VAR_KEYWORD for one in accepted.values()):
        return
    for name in given:
        if name.partition("__")[0] not in accepted:
            of_class, of_fit = (
                [*inspect.signature(one).parameters][1:] for one in (kind.__init__, kind.fit)
            )
            hint = suggest_argument(name, [*of_class, *of_fit])
            if name in (*of_class, *of_fit):
                hint = f"Give it to {'fit' if name in of_fit else 'the constructor'}."
            owner = kind.__name__ + ".fit" * (method == "fit")
            raise UnknownArgumentError(f"{owner} has no argument {name!r}. {hint}") from None


def _explained(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except TypeError:
            _refuse_unknown(self, method.__name__, kwargs)
            raise

    return wrapper


class Estimator(UsesDefaultSettings, BaseEstimator):
    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(fit := vars(cls).get("fit")):
            cls.fit = _explained(fit)

    def set_params(self, **params: Any) -> Self:
        try:
            return super().set_params(**params)
        except ValueError:
            _refuse_unknown(self, "__init__", params)
            raise


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def estimator_dataclass(*, kw_only: bool = False) -> Callable[[Class], Class]:
    """Makes the constructor of an ``Estimator`` from its annotated fields."""

    def decorate(kind: Any) -> Any:
        dataclasses.dataclass(eq=False, repr=False, kw_only=kw_only)(kind)
        kind.__init__ = _explained(kind.__init__)
        return kind

    return decorate
