"""``diagnose``: check the request, then examine the model."""

import dataclasses
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.diagnosis.examination import PARTS, Examination
from steepest.diagnosis.inputs import check_inputs
from steepest.diagnosis.knobs import parts_of
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.validator import ScreeningValidator
from steepest.diagnosis.verdict import check_baseline
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.splits import Fold, SplitPlan
from steepest.model_selection.trials import Trial
from steepest.tables.forks import needs_engine


@needs_engine
def diagnose(
    estimator: Any,
    X: Any,
    y: Any,
    metric: str | None = None,
    baseline: float | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    cv: Any = None,
    parts: str | Collection[str] = PARTS,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Diagnosis:
    """Judge a model by refitting it: a verdict, a forecast, next steps, weak spots and data checks.

    Pass training rows only, so that your test rows take no part in any choice.

    Parameters
    ----------
    estimator
        Any scikit-learn classifier, regressor or pipeline. It is cloned, never changed.
    X, y
        An array, sparse matrix, pandas or Polars frame, or list of texts; and one target.
    metric
        A name such as ``"rmse"``, ``"mae"``, ``"log_loss"``, ``"accuracy"`` or ``"roc_auc"``. The
        default is RMSE or log loss; the Brier score for a model whose log loss is infinite; and
        accuracy for one with no probabilities.
    baseline
        The score thought achievable, such as a human's. By default, the best that was found.
    groups, time
        A column's name, or a value for each row: groups stay on one side of each split, and a
        time series is validated forward. Both are looked for, unless they are ``False``.
    cv
        The number of folds, a scikit-learn splitter, or (training, validation) pairs of rows.
    parts
        To spare a slow model some refits: any of ``"verdict"`` (with the next steps),
        ``"forecast"`` and ``"findings"`` (with segments and importances).
    """
    parts = [parts] if isinstance(parts, str) else list(parts)
    for part in parts:
        check_choice("parts", part, PARTS)
    check_number("random_state", random_state, 0, whole=True)
    data, chosen_metric, plan, notes = check_inputs(
        estimator, X, y, metric, sample_weight, groups, time
    )
    check_baseline(baseline, chosen_metric)
    if hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise:
        raise SteepestError("diagnose needs rows of features, not a precomputed kernel.")
    estimator = _seeded(estimator, random_state)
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
        n_jobs=1 if _shares_its_generator(estimator) else n_jobs,
    )
    return Examination(
        cv=validator,
        main=Trial(estimator=estimator, cache_key="main"),
        baseline=baseline,
        notes=notes,
        may_change_metric=metric is None,
        parts=parts,
    ).run()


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
    # The rows of overlapping validation sets would be counted as fresh evidence each time.
    seen, kept = np.zeros(len(data), bool), []
    for training, validation in folds:
        if len(fresh := validation[~seen[validation]]):
            kept.append((training, fresh))
            seen[fresh] = True
    kind = "groups" if groups is not None else "given"
    return dataclasses.replace(plan, kind=kind, reason="on the folds given"), kept


def _seeded(estimator: Any, seed: int) -> Any:
    """A clone whose refits differ only by the change under test."""
    settings = estimator.get_params().items()
    unset = [name for name, value in settings if name.endswith("random_state") and value is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed))


def _shares_its_generator(estimator: Any) -> bool:
    """LIBLINEAR and LIBSVM draw from one generator a process, so two fits at once would vary."""
    return any(
        getattr(part, "solver", None) == "liblinear"
        or type(part).__name__.startswith("LinearSV")
        or getattr(part, "probability", None) is True
        for part in parts_of(estimator).values()
    )
