"""Views of the validation predictions: residuals, confusion, calibration, the worst rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

from steepest.diagnosis.columns import numbers_in
from steepest.diagnosis.segments import row_losses
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.metrics import share
from steepest.model_selection.sampling import is_pandas, subsample
from steepest.model_selection.trials import skip_on_error
from steepest.report import Boundary, Chart, HeatMap, Line, Lines, Scatter, percent

_WORST_ROWS = 10
_MOST_CLASSES_DRAWN = 20
_GRID = 120


def worst_rows(
    cv: ScreeningValidator,
    rows: np.ndarray,
    predictions: np.ndarray,
    columns: Sequence[str],
    first_row: int,
    has_probabilities: bool,
) -> list[dict[str, Any]]:
    """The rows with the largest losses, each with its values in ``columns``."""
    losses = row_losses(cv, rows, predictions)
    squares = (cv.data.residuals(rows, predictions) ** 2).sum(axis=1)
    worst = []
    for at in np.lexsort((-squares, -losses))[:_WORST_ROWS]:
        row, predicted = int(rows[at]), predictions[at]
        entry: dict[str, Any] = {"row": int(cv.data.positions[row]) + first_row}
        if cv.data.classes is None:
            entry |= {"actual": float(cv.data.y[row]), "predicted": float(predicted)}
        else:
            label = cv.metric.labels(predicted[None])[0]
            entry |= {
                "actual": cv.data.classes[cv.data.y[row]],
                "predicted": cv.data.classes[label],
            }
            if has_probabilities:
                entry["probability_of_actual"] = float(predicted[cv.data.y[row]])
        if losses[at] > 0:
            values = {name: cv.table()[name][row] for name in columns}
            worst.append(
                entry | {"error_share": float(losses[at] / losses.sum()), "values": values}
            )
    return worst


def confusion(cv: ScreeningValidator, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Counts, with a row for each actual class and a column for each predicted one."""
    classes = predictions.shape[1]
    pairs = cv.data.y[rows] * classes + cv.metric.labels(predictions)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def class_scores(matrix: np.ndarray, classes: Sequence[Any]) -> list[dict[str, Any]]:
    hits, actual, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    scores = (share(hits, predicted), share(hits, actual), share(2 * hits, actual + predicted))
    keys = ("class", "rows", "precision", "recall", "f1")
    columns = (classes, actual.tolist(), *(score.tolist() for score in scores))
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def prediction_charts(
    cv: ScreeningValidator, rows: np.ndarray, predictions: np.ndarray, has_probabilities: bool
) -> list[Chart]:
    y = cv.data.y[rows]
    if cv.data.classes is None:
        return _residual_charts(y, predictions)
    matrix = confusion(cv, rows, predictions)
    drawn = np.sort(np.argsort(-matrix.sum(axis=1), kind="stable")[:_MOST_CLASSES_DRAWN])
    names, cells = [cv.data.classes[code] for code in drawn], np.ix_(drawn, drawn)
    strength = share(matrix, matrix.sum(axis=1, keepdims=True) + 0 * matrix) * (
        2 * np.eye(len(matrix)) - 1
    )
    note = (
        "Blue cells are right and orange ones wrong; the deeper, the larger the share of the class."
    )
    charts: list[Chart] = [
        HeatMap(
            "Confusion matrix",
            matrix[cells],
            names,
            names,
            strength[cells],
            x_label="Predicted",
            y_label="Actual",
            note=note,
        )
    ]
    if np.isin(predictions, (0, 1)).all():
        return charts
    charts.append(_precision_recall(cv, y, predictions, matrix))
    if has_probabilities:
        charts.append(_calibration(cv, y, predictions))
    return charts


def _residual_charts(y: np.ndarray, predictions: np.ndarray) -> list[Chart]:
    misses = y - predictions
    return [
        Scatter(
            "Actual against predicted",
            predictions,
            y,
            diagonal=True,
            x_label="Predicted",
            y_label="Actual",
            note="A perfect model would put every row on the dotted line.",
        ),
        Scatter(
            "Residuals",
            predictions,
            misses,
            levels={"": 0},
            x_label="Predicted",
            y_label="Actual − predicted",
            note="A bend means a missed pattern; a funnel, that some predictions are less sure.",
        ),
    ]


def _precision_recall(
    cv: ScreeningValidator, y: np.ndarray, predictions: np.ndarray, matrix: np.ndarray
) -> Chart:
    """For the positive class, or for the six largest, each against the rest."""
    assert cv.data.classes is not None
    sizes, positive = matrix.sum(axis=1), cv.metric.positive
    codes = [positive] if len(sizes) == 2 else sorted(np.argsort(-sizes, kind="stable")[:6])
    lines = []
    for code in (code for code in codes if sizes[code]):
        precision, recall, _ = precision_recall_curve(y == code, predictions[:, code])
        kept = np.unique(np.searchsorted(-recall, np.linspace(-1, 0, 100), side="right") - 1)
        kept = kept[recall[kept] > 0]
        lines.append(Line(str(cv.data.classes[code]), recall[kept], precision[kept]))
    note = "Precision is the share of alarms that are right; recall, the share of cases found."
    levels = {}
    if len(sizes) == 2:
        now = class_scores(matrix, cv.data.classes)[positive]
        lines.append(Line("at the model's threshold", [now["recall"]], [now["precision"]]))
        levels = {"guessing": sizes[positive] / sizes.sum()}
        note += f" The model has {percent(now['precision'])} and {percent(now['recall'])}."
    return Lines(
        "Precision against recall",
        lines,
        levels=levels,
        y_range=(0, 1.03),
        x_label="Recall",
        y_label="Precision",
        note=note,
    )


def _calibration(cv: ScreeningValidator, y: np.ndarray, predictions: np.ndarray) -> Chart:
    """Of the positive class, or with more classes of the likeliest."""
    code = cv.metric.positive if predictions.shape[1] == 2 else predictions.argmax(axis=1)
    said, happened = predictions[np.arange(len(y)), code], y == code
    cuts = np.quantile(said, np.linspace(0, 1, int(np.clip(len(y) // 40, 3, 10)) + 1)[1:-1])
    _, band, sizes = np.unique(np.searchsorted(cuts, said), return_inverse=True, return_counts=True)
    x, rate = np.bincount(band, said) / sizes, np.bincount(band, happened) / sizes
    middle = (rate * sizes + 2) / (sizes + 4)  # Agresti and Coull's 95% interval.
    reach = 2 * np.sqrt(middle * (1 - middle) / (sizes + 4))
    lines = [
        Line("model", x, rate, (middle - reach).clip(0), (middle + reach).clip(None, 1)),
        Line("perfect", x[[0, -1]], x[[0, -1]], dashed=True, shade=9),
    ]
    note = "On the dashed line, what the model calls 70% likely happens 70% of the time."
    return Lines(
        "Can the probabilities be trusted?",
        lines,
        x_label="Predicted probability",
        y_label="Share that came true",
        note=note,
    )


def decision_boundary(cv: ScreeningValidator, model: Any, rows: np.ndarray) -> list[Chart]:
    """The decisions of a classifier of two numeric features, under its validation rows."""
    frame, X = cv.data.frame, cv.data.X
    if (
        cv.data.classes is None
        or frame.width != 2
        or not all(one.is_numeric() for one in frame.dtypes)
    ):
        return []
    rows = subsample(rows, 5000)
    points = np.column_stack([numbers_in(frame, place)[rows] for place in (0, 1)])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    across, up = np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), _GRID).T
    grid: Any = np.column_stack([np.tile(across, _GRID), np.repeat(up, _GRID)])
    with skip_on_error():
        if hasattr(X, "columns"):
            grid = (
                type(X)(grid, columns=X.columns)
                if is_pandas(X)
                else type(X)(grid, schema=X.columns, orient="row")
            )
        decided = cv.metric.labels(cv.predict(model, grid))
    names = np.array([str(name) for name in cv.data.classes])
    regions = names[decided].reshape(_GRID, _GRID)
    x_label, y_label = frame.columns
    return [
        Boundary(
            "Decision boundary",
            points[:, 0],
            points[:, 1],
            names[cv.data.y[rows]],
            grid_x=across,
            grid_y=up,
            regions=regions,
            x_label=x_label,
            y_label=y_label,
        )
    ]
