"""``diagnose``: check the request, then run the experiments."""

import dataclasses
from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any, Protocol

import numpy as np
import sklearn
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.forks import fork_safe
from steepest.core.settings import numpy_defaults
from steepest.core.validation import check_choice, check_number
from steepest.diagnosis.experiments import PARTS, DiagnosisRequest, run_experiments
from steepest.diagnosis.inputs import check_baseline, check_inputs
from steepest.diagnosis.introspection import nested_estimators
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.splits import ColumnSpec, Fold, SplitPlan
from steepest.model_selection.trials import Trial


class CVSplitter(Protocol):
    def split(self, X: Any, y: Any, groups: Any) -> Iterable[Fold]: ...


@fork_safe
@numpy_defaults()  # The user's estimator may rely on the settings of scikit-learn.
@sklearn.config_context(print_changed_only=True)
def diagnose(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike,
    metric: str | None = None,
    baseline: float | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ColumnSpec = None,
    time: ColumnSpec = None,
    known: str | Collection[str] = (),
    cv: int | CVSplitter | Iterable[Fold] | None = None,
    parts: str | Collection[str] = PARTS,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Diagnosis:
    """Judge a model by refitting it: a verdict, a forecast, next steps, weak spots and data checks.

    Pass training rows only, so that your test rows take no part in any choice.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn classifier, regressor or pipeline. It is cloned, never changed.
    X : array, sparse matrix, frame or list of str, of n_samples rows
        The features, as the estimator takes them. A frame may be pandas or Polars.
    y : array-like of shape (n_samples,)
        The target.
    metric : str or None, default=None
        A name such as ``"rmse"``, ``"mae"``, ``"log_loss"``, ``"accuracy"`` or ``"roc_auc"``. The
        default is RMSE or log loss; the Brier score for a model whose log loss is infinite; and
        accuracy for one with no probabilities.
    baseline : float or None, default=None
        The score thought achievable, such as a human's. By default, the best that was found.
    sample_weight : array-like of shape (n_samples,) or None, default=None
        The weight of each row, in every fit and every score.
    groups : str, array-like of shape (n_samples,), False or None, default=None
        A column's name, or each row's group. A group stays on one side of each split. ``None``
        looks for groups, and ``False`` does not.
    time : str, array-like of shape (n_samples,), False or None, default=None
        A column's name, or each row's time. Each fold is then trained on its past. ``None`` looks
        for a time series, and ``False`` does not.
    known : str or collection of str, default=()
        Columns that are known when a prediction is needed. This answers a question about a leak.
    cv : int, splitter, iterable of pairs or None, default=None
        The number of folds, a scikit-learn splitter, or (training, validation) row indices. By
        default 5 folds, 3 above 50,000 rows, and one hold-out above 100,000.
    parts : str or collection of str, default=("verdict", "forecast", "findings")
        Which to run, to spare a slow model some refits. ``"verdict"`` includes the next steps,
        and ``"findings"`` the segments and importances.
    random_state : int, default=0
        Seeds the folds, the intervals, and any ``random_state`` that the estimator leaves unset.
    n_jobs : int or None, default=None
        The number of threads that run refits. Use 1 for an estimator that is not thread-safe.

    Returns
    -------
    Diagnosis
        The results, which can be printed, saved as a page or turned into a dict.
    """
    parts = [parts] if isinstance(parts, str) else list(parts)
    for part in parts:
        check_choice("parts", part, PARTS)
    check_number("random_state", random_state, 0, whole=True)
    data, chosen_metric, plan, notes = check_inputs(
        estimator, X, y, metric, sample_weight, groups, time
    )
    check_baseline(baseline, chosen_metric)
    known = [known] if isinstance(known, str) else list(known)
    for name in known:
        if name not in data.frame.columns:
            hint = did_you_mean(name, data.frame.columns)
            raise SteepestError(f"There is no column {name!r} for `known`. {hint}")
    if hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise:
        raise SteepestError("diagnose needs rows of features, not a precomputed kernel.")
    estimator = _seeded_clone(estimator, random_state)
    if cv is None or isinstance(cv, Integral):
        check_number("cv", cv, 2, whole=True, optional=True)
        can_split = len(np.unique(plan.unit)) > 1
        folds = plan.folds(None if cv is None else int(cv), random_state) if can_split else []
    else:
        plan, folds = _given_folds(data, plan, cv)
    validator = ScreeningValidator(
        data=data,
        plan=plan,
        folds=folds,
        metric=chosen_metric,
        seed=random_state,
        n_jobs=1 if _uses_global_rng(estimator) else n_jobs,
    )
    main = Trial(estimator=estimator, cache_key="main")
    request = DiagnosisRequest(
        cv=validator,
        main=main,
        final=main,
        baseline=baseline,
        known=known,
        notes=notes,
        may_change_metric=metric is None,
        parts=parts,
    )
    return run_experiments(request)


def _given_folds(data: Dataset, plan: SplitPlan, cv: Any) -> tuple[SplitPlan, list[Fold]]:
    """The folds of a scikit-learn splitter or a list of pairs, and the plan that says so."""
    groups = plan.unit if plan.kind == "groups" and plan.source is None else None
    pairs = cv.split(data.X, data.labels, groups) if hasattr(cv, "split") else cv
    folds = [
        (np.unique(data.positions[training]), np.unique(data.positions[validation]))
        for training, validation in pairs
    ]
    if any(np.intersect1d(*fold).size for fold in folds):
        raise SteepestError("cv puts a row on both sides of a split, so no score would be honest.")
    # Validation sets may overlap. A row is scored once, or it would count as new evidence.
    seen, kept = np.zeros(len(data), bool), []
    for training, validation in folds:
        if len(unseen := validation[~seen[validation]]):
            kept.append((training, unseen))
            seen[unseen] = True
    kind = "groups" if groups is not None else "given"
    return dataclasses.replace(plan, kind=kind, reason="on the folds given", timeline=None), kept


def _seeded_clone(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A clone whose refits differ only by the change under test."""
    params = estimator.get_params().items()
    unset = [name for name, value in params if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def _uses_global_rng(estimator: BaseEstimator) -> bool:
    """LIBLINEAR and LIBSVM use one global random generator, so concurrent fits would vary."""
    return any(
        getattr(part, "solver", None) == "liblinear"
        or type(part).__name__.startswith("LinearSV")
        or getattr(part, "probability", None) is True
        for part in nested_estimators(estimator).values()
    )
