"""The rows, target and metric that a diagnosis works on, and the checks at its door."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.multiclass import type_of_target

from steepest.core.errors import SteepestError
from steepest.core.validation import check_sample_weight
from steepest.diagnosis.columns import is_pandas
from steepest.diagnosis.results import Skipped
from steepest.model_selection.metrics import Metric, find_metric, get_metric
from steepest.model_selection.splits import SplitPlan, plan_split
from steepest.tables import Schema, load_table


@dataclass(eq=False)
class Problem:
    X: Any  # As the estimator takes it.
    frame: pl.DataFrame | None  # The same columns, typed; None if X is not a table.
    y: np.ndarray  # Numbers, or class codes from 0.
    labels: np.ndarray  # The target as the estimator takes it.
    classes: Sequence[Any] | None  # The name of each class code.
    metric: Metric
    plan: SplitPlan
    weights: np.ndarray | None = None
    schema: Schema = field(default_factory=lambda: Schema(()))  # Of the frame.
    notes: Sequence[Any] = ()  # What reading the table decided.
    row_numbers: np.ndarray | None = None  # What the user calls each row; by default its position.
    has_probabilities: bool = True
    with_source: Any = None  # X with the column of the plan's groups, if that was left out.

    def __post_init__(self) -> None:
        self._label_of_code = np.unique(self.labels) if self.classes is not None else self.labels
        if self.classes is not None and self.labels is self.y:  # A class may have no row here.
            self._label_of_code = np.arange(len(self.classes))

    @property
    def n_classes(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    def table(self) -> pl.DataFrame:
        if self.frame is None:
            raise Skipped("X is not a table with columns to examine")
        return self.frame

    def is_id(self, name: str) -> bool:
        return name in self.schema and self.schema[name].kind == "id"

    def is_label(self, name: str) -> bool:
        """Whether the column's values only name rows, sources or moments, and measure nothing."""
        source = self.plan.source
        return (
            self.is_id(name)
            or name in self.plan.columns
            or bool(source and source.columns == (name,))
        )

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def error(self, rows: np.ndarray, predictions: np.ndarray) -> float:
        return self.metric.error(self.y[rows], predictions, self.weights_of(rows))

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """The target as (m, 1) numbers, or as (m, K) indicators of the class."""
        y = self.y[rows, None]
        return y if self.classes is None else (y == np.arange(len(self.classes))).astype(float)

    def residuals(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.outcomes(rows) - predictions.reshape(len(rows), -1)

    def worth(self, rows: np.ndarray) -> int:
        """What ``rows`` are worth as evidence: with skewed classes, the rare rows set the noise."""
        if self.classes is None or not len(rows):
            return len(rows)
        return min(len(rows), 5 * int(len(rows) - np.bincount(self.y[rows]).max()))

    def predict(self, model: Any, X: Any) -> np.ndarray:
        """(m,) numbers, or (m, K) probabilities with a column for every class."""
        if self.classes is None:
            predictions = np.asarray(model.predict(X), dtype=np.float64).reshape(-1)
        else:
            predictions = self._class_scores(model, X)
        if not np.isfinite(predictions).all():
            raise Skipped("the model predicted NaN or infinity")
        return predictions

    def _class_scores(self, model: Any, X: Any) -> np.ndarray:
        known, metric = self._label_of_code, self.metric
        if hasattr(model, "predict_proba"):
            given = np.asarray(model.predict_proba(X), dtype=np.float64)
            scores = np.zeros((len(given), len(known)))
            scores[:, np.searchsorted(known, getattr(model, "classes_", known))] = given
            # A model with a threshold of its own does not always predict its likeliest class.
            if not (metric.kind == "labels" and metric.threshold is None and _decides(model)):
                return scores
        elif len(known) == 2 and hasattr(model, "decision_function"):
            margin = np.ravel(model.decision_function(X))
            positive = 0.5 + 0.5 * margin / (1 + np.abs(margin))  # Keeps order and sign.
            return np.column_stack([1 - positive, positive])
        return (np.reshape(model.predict(X), (-1, 1)) == known).astype(np.float64)


def _decides(model: Any) -> bool:
    return hasattr(model, "best_threshold_") or hasattr(model, "threshold")


def prepare(
    estimator: Any, X: Any, y: Any, metric: Any, sample_weight: Any, groups: Any, time: Any
) -> Problem:
    """Check what the user gave, and work out the task, the column types and an honest split."""
    if isinstance(estimator, type) or not all(
        hasattr(estimator, method) for method in ("fit", "predict", "get_params")
    ):
        raise SteepestError(
            "diagnose needs an estimator object with fit, predict and get_params, such as Ridge()."
        )
    X, labels = _indexable(X), _target(y)
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    for name, given in (("y", labels), ("groups", groups), ("time", time)):
        if np.ndim(given) and len(given) != rows:
            raise SteepestError(f"X has {rows:,} rows but {name} has {len(given):,}.")
    task = _task(estimator, labels, metric)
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
    chosen = get_metric(metric, task, classes and len(classes))
    if chosen.kind == "probabilities" and not has_probabilities:
        raise SteepestError(
            f"The metric {chosen.name} needs predict_proba, which this estimator lacks. "
            "Choose accuracy, f1 or roc_auc."
        )
    frame, schema, notes = _typed(X)
    plan = plan_split(
        _fingerprints(X) if frame is None else frame, codes, task, group=groups, time=time
    )
    weights = check_sample_weight(sample_weight, rows)
    return Problem(
        X, frame, codes, labels, classes, chosen, plan, weights, schema, notes,
        has_probabilities=has_probabilities,
    )  # fmt: skip


def _fingerprints(X: Any) -> pl.DataFrame | None:
    """Two columns that stand for each text or sparse row, so that copies can be found."""
    if sparse.issparse(X):
        halves = np.random.default_rng(0).random((X.shape[1], 2))
        halves[::2, 0] = halves[1::2, 1] = 0
        return pl.from_numpy(X @ halves, orient="row")
    if np.ndim(X[:1]) == 1 and all(isinstance(one, str) for one in X):
        return pl.DataFrame([(one[::2], one[1::2]) for one in X], ["even", "odd"], orient="row")
    return None


def _indexable(X: Any) -> Any:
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
    return bool(rows) and np.ndim(rows[0]) == 1 and any(isinstance(one, str) for one in rows[0])


def _target(y: Any) -> np.ndarray:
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


def _task(estimator: Any, labels: np.ndarray, metric: Any) -> str:
    if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator):
        return "classification"
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        return "regression"
    if metric is not None:
        return (metric if isinstance(metric, Metric) else find_metric(metric)).task
    are_classes = labels.dtype.kind not in "iuf" or type_of_target(labels) == "binary"
    return "classification" if are_classes or hasattr(estimator, "predict_proba") else "regression"


def _typed(X: Any) -> tuple[pl.DataFrame | None, Schema, Sequence[Any]]:
    """``X`` as a typed frame, if it is a table, with its schema and the reader's notes."""
    if not sparse.issparse(X) and len(getattr(X, "shape", ())) == 2:
        with contextlib.suppress(SteepestError):
            # A column that cannot be settled stays text: it is the estimator that must read X.
            table = load_table(X, use=())
            if table.features.shape == X.shape:
                return table.features, table.schema, table.notes
    return None, Schema(()), ()
