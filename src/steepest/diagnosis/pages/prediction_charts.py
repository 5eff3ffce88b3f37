"""Charts of the validation predictions: residuals, confusion, precision-recall and calibration."""

import numpy as np
from sklearn.metrics import precision_recall_curve

from steepest.diagnosis.records import DiagnosisRecord
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.metrics import safe_divide
from steepest.model_selection.timeline import Timeline
from steepest.model_selection.trivial import Guess
from steepest.report import Chart, HeatMap, Line, Lines, Scatter, percent

_MAX_CONFUSION_CLASSES = 20
_MAX_CURVES = 6
_MAX_TIMES = 250
# Places in the palette. A thing keeps its colour in every chart; a class has that of its code.
MODEL, TRAINING, FORECAST, GUESS, ACTUAL, REFERENCE = 0, 1, 2, 3, 7, 9


def series_chart(
    data: Dataset, timeline: Timeline, predictions: np.ndarray, guess: Guess, positive: int
) -> Chart:
    """The truth, the model and the naive guess over time; for classes, one class's share."""
    rows = np.flatnonzero(np.isfinite(timeline.times))
    periods, period = np.unique(timeline.times[rows], return_inverse=True)
    point = period // (1 + len(periods) // _MAX_TIMES)
    output = (
        positive if data.n_classes == 2 else np.bincount(data.y).argmax() if data.classes else 0
    )
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]

    def means(values: np.ndarray) -> np.ndarray:
        return np.bincount(point, weights * values) / np.bincount(point, weights)

    x = means(timeline.times[rows])
    x = (1000 * x).astype("datetime64[ms]") if timeline.scale == "seconds" else x
    curves = [
        ("actual", data.outcomes(np.arange(len(data))), ACTUAL),
        (f"guessing {guess.name}", guess.predictions, GUESS),
        ("model", predictions, MODEL),
    ]
    lines = [
        Line(
            name,
            x,
            means(values.reshape(len(data), -1)[rows, output]),
            dashed=shade == GUESS,
            shade=shade,
        )
        for name, values, shade in curves
    ]
    each = len(rows) / max(len(x), 1)
    return Lines(
        "Over time",
        lines,
        x_label=timeline.column or "Row",
        y_label=f"Share of {data.classes[int(output)]}" if data.classes else "Target",
        note=f"Each point is the mean of about {each:,.0f} rows." * (each >= 1.5),
        wide=True,
    )


def regression_charts(y: np.ndarray, predictions: np.ndarray) -> list[Chart]:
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
            y - predictions,
            levels={"": 0},
            x_label="Predicted",
            y_label="Actual − predicted",
            note="A bend means a missed pattern; a funnel, that some predictions are less sure.",
        ),
    ]


def classification_charts(
    diagnosis: DiagnosisRecord, y: np.ndarray, predictions: np.ndarray, has_probabilities: bool
) -> list[Chart]:
    """``diagnosis`` must have its ``confusion`` and ``classes`` already."""
    charts = [_confusion_chart(diagnosis)]
    if np.isin(predictions, (0, 1)).all():  # Hard labels give no curves.
        return charts
    charts.append(_precision_recall_chart(diagnosis, y, predictions))
    if has_probabilities:
        charts.append(_calibration_chart(y, predictions, diagnosis.metric.positive))
    return charts


def _confusion_chart(diagnosis: DiagnosisRecord) -> Chart:
    confusion = np.array(diagnosis.confusion)
    sizes = confusion.sum(axis=1)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_CONFUSION_CLASSES])
    names, cells = [diagnosis.classes[code]["class"] for code in shown], np.ix_(shown, shown)
    # The share of the actual class: positive on the diagonal, and negative off it.
    intensity = safe_divide(confusion, sizes[:, None]) * (2 * np.eye(len(confusion)) - 1)
    return HeatMap(
        "Confusion matrix",
        confusion[cells],
        names,
        names,
        intensity[cells],
        x_label="Predicted",
        y_label="Actual",
        note="Blue cells are right and orange ones wrong; the deeper, the larger the share of the "
        "class.",
    )


def _precision_recall_chart(
    diagnosis: DiagnosisRecord, y: np.ndarray, predictions: np.ndarray
) -> Chart:
    """For the positive class, or for the largest few, each against the rest."""
    sizes, positive = np.sum(diagnosis.confusion, axis=1), diagnosis.metric.positive
    is_binary = len(sizes) == 2
    codes = [positive] if is_binary else sorted(np.argsort(-sizes, kind="stable")[:_MAX_CURVES])
    lines = []
    for code in (code for code in codes if sizes[code]):
        precision, recall, _ = precision_recall_curve(y == code, predictions[:, code])
        # Thin the curve to 100 evenly spaced recalls.
        kept = np.unique(np.searchsorted(-recall, np.linspace(-1, 0, 100), side="right") - 1)
        kept = kept[recall[kept] > 0]
        name, shade = str(diagnosis.classes[code]["class"]), int(code)
        name, shade = (f"model, for {name}", MODEL) if is_binary else (name, shade)
        lines.append(Line(name, recall[kept], precision[kept], shade=shade))
    note = "Precision is the share of alarms that are right; recall, the share of cases found."
    if is_binary:
        scores = diagnosis.classes[positive]
        lines.append(
            Line("at its threshold", [scores["recall"]], [scores["precision"]], shade=REFERENCE)
        )
        share = sizes[positive] / sizes.sum()
        lines.append(Line("guessing", [0, 1], [share, share], dashed=True, shade=GUESS))
        note += f" The model has {percent(scores['precision'])} and {percent(scores['recall'])}."
    return Lines(
        "Precision against recall",
        lines,
        y_range=(0, 1.03),
        x_label="Recall",
        y_label="Precision",
        note=note,
    )


def _calibration_chart(y: np.ndarray, predictions: np.ndarray, positive: int) -> Chart:
    """A reliability diagram of the positive class or, with more classes, of the likeliest."""
    code = positive if predictions.shape[1] == 2 else predictions.argmax(axis=1)
    probability, occurred = predictions[np.arange(len(y)), code], y == code
    n_bins = int(np.clip(len(y) // 40, 3, 10))
    edges = np.quantile(probability, np.linspace(0, 1, n_bins + 1)[1:-1])
    _, bins, sizes = np.unique(
        np.searchsorted(edges, probability), return_inverse=True, return_counts=True
    )
    x, rate = np.bincount(bins, probability) / sizes, np.bincount(bins, occurred) / sizes
    centre = (rate * sizes + 2) / (sizes + 4)  # The Agresti-Coull 95% interval.
    half_width = 2 * np.sqrt(centre * (1 - centre) / (sizes + 4))
    lines = [
        Line("model", x, rate, (centre - half_width).clip(0), (centre + half_width).clip(None, 1)),
        Line("perfect", x[[0, -1]], x[[0, -1]], dashed=True, shade=REFERENCE),
    ]
    return Lines(
        "Can the probabilities be trusted?",
        lines,
        x_label="Predicted probability",
        y_label="Share that came true",
        note="On the dashed line, what the model calls 70% likely happens 70% of the time.",
    )
