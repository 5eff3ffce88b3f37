"""Named metrics, with the trivial model's score and intervals that respect groups and time.

For regression, ``y`` and ``predictions`` are (m,) numbers. For classification, ``y`` is (m,) codes
0..K-1 and ``predictions`` is (m, K) probabilities.

Every metric is a formula of weighted totals of per-row terms. So a bootstrap resamples the totals
of each independent unit, at a cost that hardly depends on the number of rows.
"""

import dataclasses
import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from steepest.core.errors import SteepestError, did_you_mean

SMALLEST_PROBABILITY = 1e-15
# Pooling independent units into this many leaves a bootstrap as it is, and bounds its cost.
_MOST_UNITS = 400
_MOST_RANKS = 1000  # That a bootstrap of the ROC AUC tells apart.
_LARGEST_T = 12  # A resample of a few equal losses has no spread, and would have no bound.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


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

    @property
    def task(self) -> str:
        return "regression" if self.kind == "values" else "classification"

    @property
    def error_label(self) -> str:
        return f"1 − {self.label}" if self.higher_is_better else self.label

    def with_threshold(self, threshold: float | None) -> "Metric":
        return dataclasses.replace(self, threshold=threshold)

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: Any = None) -> float:
        """NaN where the metric has no value, such as the ROC AUC of one class."""
        totals = self._terms(y, predictions).T @ (np.ones(len(y)) if weights is None else weights)
        return float(self._formula(totals[None])[0])

    def error(self, y: np.ndarray, predictions: np.ndarray, weights: Any = None) -> float:
        return self.to_error(self.score(y, predictions, weights))

    def to_error(self, score: Any) -> Any:
        """The error that a score stands for. Applied to an error, it gives the score back."""
        return 1.0 - score if self.higher_is_better else score

    def row_losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray | None:
        """Each row's loss, or ``None`` where the error is not a function of the mean loss."""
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
                of_truth = predictions[np.arange(len(y)), y]
                return -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY))
            case "brier":
                squares = (predictions - (y[:, None] == np.arange(predictions.shape[1]))) ** 2
                return squares.sum(axis=1) / (2 if predictions.shape[1] == 2 else 1)
            case "accuracy":
                return (self.labels(predictions) != y).astype(np.float64)
        return None

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        return decide(probabilities, self.threshold, self.positive)

    def trivial(self, y: np.ndarray, weights: Any = None, *, n_classes: int | None = None) -> Any:
        """The trivial model, fitted to ``y``: its mean, or its class shares."""
        if self.task == "regression":
            return np.average(y, weights=weights)
        totals = np.bincount(y, weights, minlength=max(n_classes or 2, 2))
        return totals / totals.sum()

    def trivial_score(self, trivial: Any, y: np.ndarray, weights: Any = None) -> float:
        """The score on ``y`` of always predicting ``trivial``, or its most common class."""
        always = np.broadcast_to(trivial, (len(y), *np.shape(trivial)))
        return self.with_threshold(None).score(y, always, weights)

    def interval(
        self,
        y: np.ndarray,
        predictions: np.ndarray,
        weights: Any = None,
        units: np.ndarray | None = None,
        *,
        level: float = 0.95,
        seed: int = 0,
    ) -> Estimate:
        """The score and its bootstrap interval. Rows that share a unit are resampled together."""
        score = self.score(y, predictions, weights)
        draws = _Draws(len(y), weights, units, seed)
        estimate = draws.interval(score, self._resampled(y, predictions, draws), level)
        low, high = estimate.low, estimate.high
        if self.kind in ("labels", "ranking"):
            low, high = max(low, 0.0), min(high, 1.0)
            if high == 1.0:  # No resample can show a mistake that these rows happen to lack.
                counts = np.bincount(y)
                cases = len(y) if self.name == "accuracy" else counts[counts > 0].min()
                low = min(low, score * ((1 - level) / 2) ** (1 / cases))
            return Estimate(score, float(low), float(high))
        worst = draws.highest_mean(self.row_losses(y, predictions), level)
        worst = self.error(y, predictions, weights) * worst ** (0.5 if "rms" in self.name else 1)
        if self.higher_is_better:
            low, high = np.minimum(low, 1 - worst), min(high, 1.0)
        else:
            low, high = max(low, 0.0), np.maximum(high, worst)
        return Estimate(score, float(low), float(high))

    def gain(
        self,
        y: np.ndarray,
        before: np.ndarray,
        after: np.ndarray,
        weights: Any = None,
        units: np.ndarray | None = None,
        *,
        level: float = 0.95,
        seed: int = 0,
    ) -> Estimate:
        """How far the error falls from ``before`` to ``after``, with a paired interval."""
        draws = _Draws(len(y), weights, units, seed)
        errors = [self.to_error(self._resampled(y, each, draws)) for each in (before, after)]
        fall = self.error(y, before, weights) - self.error(y, after, weights)
        return draws.interval(fall, errors[0] - errors[1], level)

    def _resampled(self, y: np.ndarray, predictions: np.ndarray, draws: "_Draws") -> np.ndarray:
        by_unit = draws.membership @ self._terms(y, predictions, roughly=True)
        counts = draws.counts[:300] if self.kind == "ranking" else draws.counts
        batches = np.array_split(counts, 1 + len(counts) * by_unit.shape[1] // 1_000_000)
        return np.concatenate([self._formula(batch @ by_unit) for batch in batches])

    def _terms(self, y: np.ndarray, predictions: np.ndarray, roughly: bool = False) -> Any:
        """The per-row terms, (m, terms): losses, or the cells of a table in which a row counts."""
        ones = np.ones(len(y))
        losses = self.row_losses(y, predictions)
        if losses is not None:
            spread = [y - y.mean(), (y - y.mean()) ** 2] if self.name == "r2" else []
            return np.column_stack([ones, losses, *spread])
        if self.kind == "ranking":
            _, rank = np.unique(-predictions[:, self.positive], return_inverse=True)
            if roughly and self.name == "roc_auc" and rank.max() > _MOST_RANKS:
                rank = rank * _MOST_RANKS // rank.max()
            return _cells([2 * rank + (y == self.positive)], 2 * (rank.max() + 1))
        # For each class: its true rows, its predicted rows, and those that are both.
        classes, labels = predictions.shape[1], self.labels(predictions)
        hits = np.where(labels == y, 2 * classes + y, 3 * classes)
        return _cells([y, classes + labels, hits], 3 * classes + 1)

    @np.errstate(divide="ignore", invalid="ignore")
    def _formula(self, totals: np.ndarray) -> np.ndarray:
        """The score for each row of ``totals`` (samples, terms)."""
        match self.name:
            case "mse" | "mae" | "mape" | "log_loss" | "brier":
                return totals[:, 1] / totals[:, 0]
            case "rmse" | "rmsle":
                return np.sqrt(totals[:, 1] / totals[:, 0])
            case "accuracy":
                return 1 - totals[:, 1] / totals[:, 0]
            case "r2":
                spread = totals[:, 3] - totals[:, 2] ** 2 / totals[:, 0]
                return np.where(spread > 1e-12 * totals[:, 3], 1 - totals[:, 1] / spread, np.nan)
        if self.kind == "ranking":
            negatives, positives = totals[:, 0::2], totals[:, 1::2]  # By falling probability.
            found = positives.cumsum(axis=1)
            if self.name == "roc_auc":
                pairs_in_order = (negatives * (found - positives / 2)).sum(axis=1)
                return pairs_in_order / (found[:, -1] * negatives.sum(axis=1))
            precision = share(found, found + negatives.cumsum(axis=1))
            return (precision * positives).sum(axis=1) / found[:, -1]
        true, predicted, hits = np.split(totals[:, :-1], 3, axis=1)
        if self.name == "balanced_accuracy":
            return share(hits, true).sum(axis=1) / (true > 0).sum(axis=1)
        if self.name == "f1_weighted":
            return (true * share(2 * hits, true + predicted)).sum(axis=1) / true.sum(axis=1)
        among = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}[self.name]
        if true.shape[1] == 2:
            return share(hits, among)[:, self.positive]
        return share(hits, among).sum(axis=1) / (true + predicted > 0).sum(axis=1)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("rmse", "RMSE", "values"),
        Metric("mse", "MSE", "values"),
        Metric("mae", "MAE", "values"),
        Metric("mape", "MAPE", "values"),
        Metric("rmsle", "RMSLE", "values"),
        Metric("r2", "R²", "values", True),
        Metric("log_loss", "log loss", "probabilities"),
        Metric("brier", "Brier score", "probabilities"),
        Metric("roc_auc", "ROC AUC", "ranking", True),
        Metric("average_precision", "average precision", "ranking", True),
        Metric("accuracy", "accuracy", "labels", True),
        Metric("balanced_accuracy", "balanced accuracy", "labels", True),
        Metric("f1", "F1", "labels", True),
        Metric("f1_weighted", "weighted F1", "labels", True),
        Metric("precision", "precision", "labels", True),
        Metric("recall", "recall", "labels", True),
    )
}
_OTHER_NAMES = {
    "auc": "roc_auc",
    "brier_score_loss": "brier",
    "cross_entropy": "log_loss",
    "logloss": "log_loss",
    "mean_absolute_error": "mae",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_error": "mse",
    "pr_auc": "average_precision",
    "root_mean_squared_error": "rmse",
    "root_mean_squared_log_error": "rmsle",
}


def find_metric(name: Any) -> Metric:
    """The metric called ``name``, here or in scikit-learn, whose own function will do too."""
    name = getattr(name, "__name__", name)
    key = re.sub(r"^neg_|_(score|macro)$", "", re.sub("[- ]", "_", str(name).lower()))
    key = _OTHER_NAMES.get(key, key)
    if key not in METRICS:
        raise SteepestError(f"There is no metric {name!r}. {did_you_mean(name, METRICS)}")
    return METRICS[key]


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


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """``part / whole``, where 0/0 is 0."""
    return np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)


def _cells(columns: list[np.ndarray], width: int) -> sparse.csr_array:
    """A matrix in which row i has a 1 at ``column[i]``, for each of ``columns``."""
    cells = np.column_stack(columns)
    starts = np.arange(0, cells.size + 1, len(columns))
    return sparse.csr_array((np.ones(cells.size), cells.ravel(), starts), (len(cells), width))


@functools.lru_cache(4)
def _bootstrap_counts(units: int, seed: int) -> np.ndarray:
    picks = np.random.default_rng([seed, 1]).integers(units, size=(1000, units))
    picks += units * np.arange(1000)[:, None]
    return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape) * 1.0


class _Draws:
    """How often each unit is drawn, in each bootstrap sample."""

    def __init__(self, rows: int, weights: Any, units: np.ndarray | None, seed: int) -> None:
        random = np.random.default_rng(seed)
        unit = np.arange(rows) if units is None else np.unique(units, return_inverse=True)[1]
        self.units = min(int(unit.max()) + 1, _MOST_UNITS)
        unit = random.permutation(unit.max() + 1)[unit] % self.units
        weights = np.ones(rows) if weights is None else weights
        self.membership = sparse.csr_array((weights, (unit, np.arange(rows))), (self.units, rows))
        self.counts = _bootstrap_counts(self.units, seed)

    @np.errstate(divide="ignore", invalid="ignore")
    def highest_mean(self, losses: Any, level: float) -> float:
        """The upper bound of the mean loss, as a multiple of it, by the studentised bootstrap.

        Few rows seldom hold their share of the large losses, and then their spread is low too.
        """
        loss, weight = self.membership @ losses, self.membership.sum(axis=1)
        if not loss.sum() > 0:
            return 1.0
        excess = loss * (weight.sum() / loss.sum()) - weight  # In units of the mean loss.
        terms = np.column_stack([weight, excess, weight**2, weight * excess, excess**2])
        weights, excesses, *squares = (self.counts @ terms).T
        shift = excesses / weights
        spread = np.sqrt(squares[2] - 2 * shift * squares[1] + shift**2 * squares[0]) / weights
        noise, tail = np.linalg.norm(excess) / weight.sum(), (1 - level) / 2
        t = np.nan_to_num(shift / spread).clip(-_LARGEST_T, _LARGEST_T)
        return float(1 - noise * np.quantile(t, tail))

    def interval(self, value: float, resampled: np.ndarray, level: float) -> Estimate:
        resampled = resampled[np.isfinite(resampled)]
        if self.units < 2 or len(resampled) < 20:
            return Estimate(value, np.nan, np.nan)
        top = (1 + level) / 2
        low, high = np.quantile(resampled, [1 - top, top])
        # With few units a bootstrap is too narrow, by about the ratio of Student's t to the normal.
        widen = special.stdtrit(self.units - 1, top) / special.ndtri(top)
        widen *= np.sqrt(self.units / (self.units - 1))
        below, above = max(value - low, 0.0), max(high - value, 0.0)
        return Estimate(value, float(value - widen * below), float(value + widen * above))
