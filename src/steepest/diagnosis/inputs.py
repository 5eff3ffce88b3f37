"""What the user gives to ``diagnose``, checked and made into a dataset, a metric and a split."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils.multiclass import type_of_target

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number, check_sample_weight
from steepest.model_selection.dataset import Dataset, is_pandas
from steepest.model_selection.metrics import Metric, find_metric, get_metric
from steepest.model_selection.splits import ColumnSpec, SplitPlan, plan_split
from steepest.tables import Note, Schema, load_table


def check_inputs(
    estimator: BaseEstimator,
    X: Any,
    y: ArrayLike,
    metric: str | None,
    sample_weight: ArrayLike | None,
    groups: ColumnSpec,
    time: ColumnSpec,
) -> tuple[Dataset, Metric, SplitPlan, Sequence[Note]]:
    """Work out the task, the column types and an honest split. The notes are the reader's."""
    if isinstance(estimator, type) or not all(
        hasattr(estimator, method) for method in ("fit", "predict", "get_params")
    ):
        raise SteepestError(
            "diagnose needs an estimator object with fit, predict and get_params, such as Ridge()."
        )
    X, labels = _as_indexable(X), _check_target(y)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    per_row: dict[str, Any] = {"y": labels, "groups": groups, "time": time}
    for name, given in per_row.items():
        if np.ndim(given) and len(given) != n_rows:
            raise SteepestError(f"X has {n_rows:,} rows but {name} has {len(given):,}.")
    task = _infer_task(estimator, labels, metric)
    classes = None
    if task == "classification":
        names, codes = np.unique(labels, return_inverse=True)
        classes = names.tolist()
        if len(classes) < 2:
            raise SteepestError("y holds only one class, so there is nothing to learn.")
    elif labels.dtype.kind in "biuf":
        codes = labels.astype(np.float64)
    else:
        raise SteepestError("The estimator is a regressor, but y does not hold numbers.")

    has_probabilities = hasattr(estimator, "predict_proba")
    if task == "classification" and not has_probabilities:
        metric = metric or "accuracy"
    resolved_metric = get_metric(metric, task, classes and len(classes))
    if resolved_metric.power:
        resolved_metric.check_targets(np.asarray(y), "y")
    if resolved_metric.kind == "probabilities" and not has_probabilities:
        raise SteepestError(
            f"The metric {resolved_metric.name} needs predict_proba, which this estimator lacks. "
            "Choose accuracy, f1 or roc_auc."
        )
    frame, schema, notes = _as_typed_frame(X)
    plan = plan_split(
        _row_signatures(X) if frame is None else frame, codes, task, group=groups, time=time
    )
    if frame is not None and frame.width > X.shape[1]:
        # A pandas index of dates may order the split, but the estimator does not see it.
        own = frame.columns[-X.shape[1] :]
        frame, schema = frame[own], schema.select(own)
        plan = replace(plan, columns=tuple(name for name in plan.columns if name in own))
    data = Dataset(
        X=X,
        frame=pl.DataFrame() if frame is None else frame,
        schema=schema,
        y=codes,
        positions=np.arange(n_rows),
        classes=classes,
        labels=labels,
        weights=check_sample_weight(sample_weight, n_rows),
    )
    return data, resolved_metric, plan, notes


def _row_signatures(X: Any) -> pl.DataFrame | None:
    """A two-column signature of each text or sparse row, so that duplicates can be found.

    ``find_duplicates`` shuffles columns against each other, so each covers half of the row.
    """
    if sparse.issparse(X):
        projection = np.random.default_rng(0).random((X.shape[1], 2))
        projection[::2, 0] = projection[1::2, 1] = 0
        return pl.from_numpy(X @ projection, orient="row")
    if np.ndim(X[:1]) == 1 and all(isinstance(row, str) for row in X):
        return pl.DataFrame([(row[::2], row[1::2]) for row in X], ["even", "odd"], orient="row")
    return None


def _as_indexable(X: Any) -> Any:
    if sparse.issparse(X):
        return X.tocsr()
    if is_pandas(X) or isinstance(X, pl.DataFrame | pl.Series):
        return X
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X).to_polars()
    if isinstance(X, list | tuple) and X and isinstance(X[0], str | dict):
        return list(X)
    X = np.asarray(X, dtype=object if isinstance(X, list) and _has_text(X) else None)
    if X.ndim == 0:
        raise SteepestError("X must be an array or a frame. To read a file, use read_table.")
    return X


def _has_text(rows: list[Any]) -> bool:
    return bool(rows) and np.ndim(rows[0]) == 1 and any(isinstance(cell, str) for cell in rows[0])


def _check_target(y: ArrayLike) -> np.ndarray:
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or not len(labels):
        raise SteepestError(
            f"y must hold one value for each row; its shape is {labels.shape}. "
            "With several targets, diagnose one at a time."
        )
    if labels.dtype == object:
        values = labels.tolist()
        if len({isinstance(value, str) for value in values}) == 1:
            labels = labels if isinstance(values[0], str) else np.array(values)
        if labels.dtype == object and not all(isinstance(value, str) for value in values):
            raise SteepestError("y has missing values, or mixes types. Remove or mend those rows.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise SteepestError("y has missing or infinite values. Remove those rows.")
    return labels


def _infer_task(estimator: BaseEstimator, labels: np.ndarray, metric: str | Metric | None) -> str:
    if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator):
        return "classification"
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        return "regression"
    if metric is not None:
        return (metric if isinstance(metric, Metric) else find_metric(metric)).task
    are_classes = labels.dtype.kind not in "iuf" or type_of_target(labels) == "binary"
    return "classification" if are_classes or hasattr(estimator, "predict_proba") else "regression"


def _as_typed_frame(X: Any) -> tuple[pl.DataFrame | None, Schema, Sequence[Note]]:
    """``X`` as a typed frame, if it is a table, with its schema and the reader's notes."""
    if not sparse.issparse(X) and len(getattr(X, "shape", ())) == 2:
        with contextlib.suppress(SteepestError):
            # A column whose type is ambiguous stays text: it is the estimator that must read X.
            table = load_table(X, use=())
            is_indexed = is_pandas(X) and table.features.height == len(X)
            if is_indexed or table.features.shape == X.shape:
                return table.features, table.schema, table.notes
    return None, Schema(()), ()


def check_baseline(baseline: float | None, metric: Metric) -> None:
    """The baseline is the score that the user thinks achievable."""
    check_number("The baseline", baseline, optional=True)
    if baseline is not None and not 0 <= metric.to_error(baseline) < math.inf:
        limit = "at most 1" if metric.higher_is_better else "0 or more"
        raise SteepestError(
            f"The baseline is a value of the {metric.label}, so it must be {limit}; got "
            f"{baseline:g}."
        )
