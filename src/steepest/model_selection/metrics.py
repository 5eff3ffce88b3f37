"""Named metrics, and the best constant answer for each.

For regression, ``y`` and ``predictions`` are (m,) numbers. For classification, ``y`` is (m,) codes
0..K-1 and ``predictions`` is (m, K) probabilities.

Every metric is a formula of weighted totals of per-row terms. So a bootstrap resamples the totals
of each independent unit, at a cost that hardly depends on the number of rows.
"""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.losses import check_tweedie_targets, tweedie_deviances, weighted_quantile
from steepest.report.formatting import number, score_number

_MIN_PROBABILITY = _MIN_MEAN = 1e-15
_MAX_RANKS = 1000  # A bootstrap of the ROC AUC pools scores into this many ranks, for speed.


@dataclass(frozen=True)
class Metric:
    """A measure of predictions. ``score`` is in its usual units; ``error`` is lower when better.

    ``kind`` is what it looks at: "values", "probabilities", "ranking" or "labels". With two
    classes, the label is class ``positive`` when its probability is at least ``threshold``.
    """

    name: str
    label: str
    kind: str
    higher_is_better: bool = False
    positive: int = 1
    threshold: float | None = None
    quantile: float | None = None  # Of a quantile loss.
    power: float | None = None  # Of a deviance: the variance goes as the mean to this power.
    costs: tuple[float, float] | None = None  # Of a false yes and of a missed one.

    @property
    def task(self) -> str:
        return "regression" if self.kind == "values" else "classification"

    @property
    def is_proportion(self) -> bool:
        """Whether the score always lies between 0 and 1."""
        return self.kind in ("labels", "ranking") and self.costs is None

    @property
    def error_label(self) -> str:
        return f"1 − {self.label}" if self.higher_is_better else self.label

    def with_threshold(self, threshold: float | None) -> "Metric":
        return dataclasses.replace(self, threshold=threshold)

    def score(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        """NaN where the metric has no value, such as the ROC AUC of one class."""
        totals = self.terms(y, predictions).T @ (np.ones(len(y)) if weights is None else weights)
        return float(self.score_from_totals(totals[None])[0])

    def error(
        self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        return self.to_error(self.score(y, predictions, weights))

    def to_error(self, score: Any) -> Any:
        """The error that a score stands for. Applied to an error, it gives the score back."""
        return 1.0 - score if self.higher_is_better else score

    def format_score(self, score: float) -> str:
        return score_number(score) if self.higher_is_better else number(score)

    def format_error(self, error: float) -> str:
        """The score that ``error`` stands for, as text."""
        return self.format_score(self.to_error(error))

    def format_range(self, *errors: float) -> str:
        """Such as "0.81 to 0.86", the lower score first."""
        return " to ".join(map(self.format_error, sorted(errors, key=self.to_error)))

    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray | None:
        """Each row's loss, or ``None`` where the error is not a function of the mean loss."""
        if self.quantile is not None:
            return (y - predictions) * (self.quantile - (y < predictions))
        if self.power is not None:
            return tweedie_deviances(y, np.maximum(predictions, _MIN_MEAN), self.power)
        if self.costs is not None:
            return (self.labels(predictions) != y) * np.take(self.costs, y == self.positive)
        match self.name:
            case "rmse" | "mse" | "r2":
                return np.square(predictions - y, dtype=np.float64)
            case "mae":
                return np.abs(predictions - y)
            case "mape":
                return np.abs(predictions - y) / np.where(y == 0, np.nan, np.abs(y))
            case "rmsle":
                logs = np.log1p(np.where(y < 0, np.nan, y))
                return (np.log1p(np.maximum(predictions, 0)) - logs) ** 2
            case "log_loss":
                of_actual = predictions[np.arange(len(y)), y]
                return -np.log(np.maximum(of_actual, _MIN_PROBABILITY))
            case "brier":
                squares = (predictions - (y[:, None] == np.arange(predictions.shape[1]))) ** 2
                return squares.sum(axis=1) / (2 if predictions.shape[1] == 2 else 1)
            case "accuracy":
                return (self.labels(predictions) != y).astype(np.float64)
        return None

    def check_targets(self, y: np.ndarray, name: str = "the target") -> None:
        """Refuse values for which the metric is not defined."""
        if self.power is not None:
            check_tweedie_targets(y, self.power, name)
        if self.name == "mape" and (y == 0).any():
            raise SteepestError(
                "MAPE divides by the target, which is 0 in some rows. Use mae instead."
            )
        if self.name == "rmsle" and (y < 0).any():
            raise SteepestError("RMSLE needs a target that is never negative. Use rmse instead.")

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        return decide(probabilities, self.threshold, self.positive)

    def best_constant(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        """For regression: the one prediction for all rows that does best on ``y``."""
        weights = np.ones(len(y)) if weights is None else weights
        if self.name == "rmsle":
            return np.expm1(np.average(np.log1p(np.maximum(y, 0)), weights=weights))
        if self.name == "mape":  # The median, where each row counts in inverse to its size.
            return weighted_quantile(y, 0.5, safe_divide(weights, np.abs(y)))
        if self.name == "mae" or self.quantile is not None:
            return weighted_quantile(y, self.quantile or 0.5, weights)
        return np.average(y, weights=weights)

    def constant_from_shares(self, shares: np.ndarray) -> np.ndarray:
        """The shares themselves; or, where only labels count, certainty of the best class."""
        if self.kind != "labels":
            return shares
        y, certain = np.arange(len(shares)), np.eye(len(shares))
        # The commonest class wins a tie, and among more than two it is as good as any.
        choices = np.argsort(-shares, kind="stable")[:2]
        errors = [self.error(y, certain[np.full_like(y, code)], shares) for code in choices]
        return certain[choices[np.argmin(errors)]]

    def terms(self, y: np.ndarray, predictions: np.ndarray, pool_ranks: bool = False) -> Any:
        """The per-row terms, (m, terms): losses, or indicators of a contingency table's cells."""
        ones = np.ones(len(y))
        losses = self.row_losses(y, predictions)
        if losses is not None:
            deviations = [y - y.mean(), (y - y.mean()) ** 2] if self.name == "r2" else []
            return np.column_stack([ones, losses, *deviations])
        if self.kind == "ranking":
            _, rank = np.unique(-predictions[:, self.positive], return_inverse=True)
            if pool_ranks and self.name == "roc_auc" and rank.max() > _MAX_RANKS:
                rank = rank * _MAX_RANKS // rank.max()
            return _indicator_matrix([2 * rank + (y == self.positive)], 2 * (rank.max() + 1))
        # For each class: its actual rows, its predicted rows and its hits. Misses go last.
        n_classes, labels = predictions.shape[1], self.labels(predictions)
        hits = np.where(labels == y, 2 * n_classes + y, 3 * n_classes)
        return _indicator_matrix([y, n_classes + labels, hits], 3 * n_classes + 1)

    @np.errstate(divide="ignore", invalid="ignore")
    def score_from_totals(self, totals: np.ndarray) -> np.ndarray:
        """The score for each row of ``totals`` (samples, terms)."""
        match self.name:
            case "rmse" | "rmsle":
                return np.sqrt(totals[:, 1] / totals[:, 0])
            case "accuracy":
                return 1 - totals[:, 1] / totals[:, 0]
            case "r2":
                total_squares = totals[:, 3] - totals[:, 2] ** 2 / totals[:, 0]
                varies = total_squares > 1e-12 * totals[:, 3]
                return np.where(varies, 1 - totals[:, 1] / total_squares, np.nan)
        if not self.higher_is_better:  # All that are left are mean losses.
            return totals[:, 1] / totals[:, 0]
        if self.kind == "ranking":
            negatives, positives = totals[:, 0::2], totals[:, 1::2]  # By falling probability.
            true_positives = positives.cumsum(axis=1)
            if self.name == "roc_auc":
                concordant_pairs = (negatives * (true_positives - positives / 2)).sum(axis=1)
                return concordant_pairs / (true_positives[:, -1] * negatives.sum(axis=1))
            precision = safe_divide(true_positives, true_positives + negatives.cumsum(axis=1))
            return (precision * positives).sum(axis=1) / true_positives[:, -1]
        actual, predicted, hits = np.split(totals[:, :-1], 3, axis=1)
        if self.name == "balanced_accuracy":
            return safe_divide(hits, actual).sum(axis=1) / (actual > 0).sum(axis=1)
        if self.name == "f1_weighted":
            f1 = safe_divide(2 * hits, actual + predicted)
            return (actual * f1).sum(axis=1) / actual.sum(axis=1)
        denominators = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}
        by_class = safe_divide(hits, denominators[self.name])
        if actual.shape[1] == 2:
            return by_class[:, self.positive]
        return by_class.sum(axis=1) / (actual + predicted > 0).sum(axis=1)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", "RMSE", "values"),
        Metric("mse", "MSE", "values"),
        Metric("mae", "MAE", "values"),
        Metric("mape", "MAPE", "values"),
        Metric("rmsle", "RMSLE", "values"),
        Metric("r2", "R²", "values", higher_is_better=True),
        Metric("poisson", "Poisson deviance", "values", power=1.0),
        Metric("tweedie", "Tweedie deviance", "values", power=1.5),
        Metric("gamma", "gamma deviance", "values", power=2.0),
        Metric("log_loss", "log loss", "probabilities"),
        Metric("brier", "Brier score", "probabilities"),
        Metric("roc_auc", "ROC AUC", "ranking", higher_is_better=True),
        Metric("average_precision", "average precision", "ranking", higher_is_better=True),
        Metric("accuracy", "accuracy", "labels", higher_is_better=True),
        Metric("balanced_accuracy", "balanced accuracy", "labels", higher_is_better=True),
        Metric("f1", "F1", "labels", higher_is_better=True),
        Metric("f1_weighted", "weighted F1", "labels", higher_is_better=True),
        Metric("precision", "precision", "labels", higher_is_better=True),
        Metric("recall", "recall", "labels", higher_is_better=True),
    )
}
_ALIASES = {
    "auc": "roc_auc",
    "brier_score_loss": "brier",
    "cross_entropy": "log_loss",
    "logloss": "log_loss",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "mean_gamma_deviance": "gamma",
    "mean_poisson_deviance": "poisson",
    "mean_squared_error": "mse",
    "pr_auc": "average_precision",
    "root_mean_squared_error": "rmse",
    "root_mean_squared_log_error": "rmsle",
}


def find_metric(name: str | Callable[..., float]) -> Metric:
    """The metric called ``name``, here or in scikit-learn, whose own function will do too."""
    given = getattr(name, "__name__", name)
    if level := re.fullmatch(r"quantile:(0?\.0*[1-9]\d*)", str(given)):
        quantile = float(level[1])
        return Metric(
            f"quantile:{quantile}", f"{quantile} quantile loss", "values", quantile=quantile
        )
    if level := re.fullmatch(r"tweedie:(1\.0*[1-9]\d*)", str(given)):
        power = float(level[1])
        return Metric(f"tweedie:{power}", f"Tweedie {power} deviance", "values", power=power)
    key = re.sub(r"^neg_|_(score|macro)$", "", re.sub("[- ]", "_", str(given).lower()))
    key = _ALIASES.get(key, key)
    if key not in METRICS:
        known = [*METRICS, "quantile:0.9", "tweedie:1.5"]
        raise SteepestError(f"There is no metric {given!r}. {did_you_mean(given, known)}")
    return METRICS[key]


def cost_metric(costs: tuple[float, float], positive: int) -> Metric:
    """The mean cost of a row, given those of a false yes and of a missed one."""
    return Metric("cost", "cost a row", "labels", positive=positive, costs=costs)


def get_metric(
    name: str | Metric | None, task: str, n_classes: int | None = None, positive: int = 1
) -> Metric:
    """The metric called ``name``, if it suits ``task``. The default is RMSE or log loss."""
    if isinstance(name, Metric):
        return name
    metric = find_metric(name or ("rmse" if task == "regression" else "log_loss"))
    if metric.task != task:
        suitable = ", ".join(other.name for other in METRICS.values() if other.task == task)
        raise SteepestError(
            f"The metric {metric.name} is for {metric.task}, and this task is {task}. "
            f"Choose one of {suitable}."
        )
    if metric.kind == "ranking" and (n_classes or 2) > 2:
        raise SteepestError(
            f"The metric {metric.name} is for two classes, and there are {n_classes}. "
            "Choose log_loss, accuracy, balanced_accuracy or f1."
        )
    return dataclasses.replace(metric, positive=positive)


def decide(probabilities: np.ndarray, threshold: float | None, positive: int = 1) -> np.ndarray:
    """Each row's class: ``positive`` from ``threshold`` up, or with no threshold the likeliest."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)


def confusion_matrix(y: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Counts, with a row for each actual class and a column for each predicted one."""
    cells = np.bincount(y * n_classes + labels, minlength=n_classes**2)
    return cells.reshape(n_classes, n_classes)


def safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
    return np.divide(
        numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator > 0
    )


def _indicator_matrix(columns: list[np.ndarray], width: int) -> sparse.csr_array:
    """A matrix in which row i has a 1 at ``column[i]``, for each of ``columns``."""
    cells = np.column_stack(columns)
    starts = np.arange(0, cells.size + 1, len(columns))
    return sparse.csr_array((np.ones(cells.size), cells.ravel(), starts), (len(cells), width))
