"""Where the validation predictions go wrong: the worst rows, the classes, the decision boundary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from steepest.diagnosis.columns import column_as_floats
from steepest.diagnosis.pages.prediction_charts import classification_charts, regression_charts
from steepest.diagnosis.records import DiagnosisRecord
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import is_pandas, subsample
from steepest.model_selection.metrics import confusion_matrix, safe_divide
from steepest.model_selection.trials import skip_on_error
from steepest.report import Boundary, Chart

_N_WORST_ROWS = 10
_N_COLUMNS_SHOWN = 4  # The most important, beside each of the worst rows.
_GRID_SIZE = 120


def add_error_analysis(
    result: DiagnosisRecord,
    cv: ScreeningValidator,
    predictions: np.ndarray,
    has_probabilities: bool,
) -> None:
    """Set the worst rows, the class scores and the charts, from the measuring folds."""
    rows, classes = cv.rows(cv.measuring_folds), cv.data.classes
    y = cv.data.y[rows]
    result.worst_rows = _worst_rows(result, cv, rows, predictions, has_probabilities)
    if classes is None:
        result.prediction_charts = regression_charts(y, predictions)
        return
    confusion = confusion_matrix(y, cv.metric.labels(predictions), len(classes))
    result.confusion, result.classes = confusion.tolist(), _per_class_scores(confusion, classes)
    result.prediction_charts = classification_charts(result, y, predictions, has_probabilities)


def row_losses(cv: ScreeningValidator, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's loss. For metrics that have none: 0-1 loss for labels, else squared error."""
    metric, y = cv.metric, cv.data.y[rows]
    losses = metric.row_losses(y, predictions)
    if losses is None and metric.kind == "labels":
        losses = (metric.labels(predictions) != y).astype(np.float64)
    elif losses is None:
        losses = cv.squared_errors(rows, predictions)
    return np.nan_to_num(losses)


def _worst_rows(
    result: DiagnosisRecord,
    cv: ScreeningValidator,
    rows: np.ndarray,
    predictions: np.ndarray,
    has_probabilities: bool,
) -> list[dict[str, Any]]:
    """The rows with the largest losses. Squared errors break ties."""
    data, columns = cv.data, list(result.importances)[:_N_COLUMNS_SHOWN]
    losses = row_losses(cv, rows, predictions)
    order = np.lexsort((-cv.squared_errors(rows, predictions), -losses))[:_N_WORST_ROWS]
    worst = []
    for index in order[losses[order] > 0]:
        row, predicted = int(rows[index]), predictions[index]
        entry: dict[str, Any] = {"row": int(data.positions[row]) + result.first_row}
        if data.classes is None:
            entry |= {"actual": float(data.y[row]), "predicted": float(predicted)}
        else:
            label = cv.metric.labels(predicted[None])[0]
            entry |= {"actual": data.classes[data.y[row]], "predicted": data.classes[label]}
            if has_probabilities:
                entry["probability_of_actual"] = float(predicted[data.y[row]])
        entry["error_share"] = float(losses[index] / losses.sum())
        entry["values"] = {name: cv.table()[name][row] for name in columns}
        worst.append(entry)
    return worst


def _per_class_scores(confusion: np.ndarray, classes: Sequence[Any]) -> list[dict[str, Any]]:
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    scores = {
        "class": classes,
        "rows": actual.tolist(),
        "precision": safe_divide(hits, predicted).tolist(),
        "recall": safe_divide(hits, actual).tolist(),
        "f1": safe_divide(2 * hits, actual + predicted).tolist(),
    }
    return [{key: values[code] for key, values in scores.items()} for code in range(len(classes))]


def decision_boundary(cv: ScreeningValidator, model: BaseEstimator) -> list[Chart]:
    """The decision regions of a classifier of two numeric features, under its validation rows."""
    frame, X = cv.data.frame, cv.data.X
    is_plane = frame.width == 2 and all(dtype.is_numeric() for dtype in frame.dtypes)
    if cv.data.classes is None or not is_plane:
        return []
    rows = subsample(cv.rows(cv.measuring_folds), 5000)
    points = np.column_stack([column_as_floats(frame, index)[rows] for index in (0, 1)])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    padding = 0.05 * (high - low)
    grid_x, grid_y = np.linspace(low - padding, high + padding, _GRID_SIZE).T
    grid: Any = np.column_stack([np.tile(grid_x, _GRID_SIZE), np.repeat(grid_y, _GRID_SIZE)])
    with skip_on_error():
        if is_pandas(X):
            grid = type(X)(grid, columns=X.columns)
        elif hasattr(X, "columns"):
            grid = type(X)(grid, schema=X.columns, orient="row")
        labels = cv.metric.labels(cv.predict(model, grid))
    names = np.array([str(name) for name in cv.data.classes])
    chart = Boundary(
        "Decision boundary",
        points[:, 0],
        points[:, 1],
        names[cv.data.y[rows]],
        grid_x=grid_x,
        grid_y=grid_y,
        regions=names[labels].reshape(_GRID_SIZE, _GRID_SIZE),
        x_label=frame.columns[0],
        y_label=frame.columns[1],
    )
    return [chart]
