"""Score a detector against known labels."""

from typing import Any

import numpy as np
import polars as pl

from steepest.anomaly.epsilon import for_best_f1
from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.detect.summary import (
    MIN_ANOMALIES_FOR_CLASSIFIER,
    ClassifierComparison,
    DetectorHoldout,
)
from steepest.jobs.results import Score
from steepest.model_selection.intervals import paired_gain, score_interval
from steepest.model_selection.metrics import get_metric


def score_holdout(
    split: AnomalySplit, points: np.ndarray, log_density: np.ndarray, seed: int
) -> DetectorHoldout:
    """Scores and counts on the test rows, none of which took part in choosing its own ε."""
    test, is_flagged = split.test_mask, _out_of_fold_flags(split, log_density)
    y_true, y_pred = split.is_anomaly[test], is_flagged[test]
    scores, counts = score_flags(y_true, y_pred, log_density[test], split.groups[test], seed)
    counts["precision_at_file_share"] = _precision_at_share(y_true, y_pred, split.anomaly_share)
    missed = np.flatnonzero(test & split.is_anomaly & ~is_flagged)
    return DetectorHoldout(
        split=split,
        scores=scores,
        counts=counts,
        false_negatives=missed[np.argsort(log_density[missed], kind="stable")],
        comparison=_compare_with_classifier(split, points, log_density, seed),
    )


def score_flags(
    y_true: np.ndarray,
    y_pred: np.ndarray,
    log_density: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> tuple[dict[str, Score], dict[str, Any]]:
    """Scores, beside those of flagging every row, and the counts behind them."""
    y, scores = y_true.astype(int), {}
    for name in ("f1", "precision", "recall", "roc_auc"):
        metric = get_metric(name, "classification", 2)
        proba = _rank_proba(log_density) if name == "roc_auc" else _binary_proba(y_pred)
        value, low, high = score_interval(metric, y, proba, None, groups, seed=seed)
        trivial = metric.score(y, _binary_proba(np.ones(len(y))))
        scores[name] = Score(value=value, low=low, high=high, trivial=trivial)
    return scores, {
        "rows": len(y),
        "anomalies": int(y_true.sum()),
        "caught": int((y_true & y_pred).sum()),
        "false_alarms": int((~y_true & y_pred).sum()),
    }


def _out_of_fold_flags(split: AnomalySplit, log_density: np.ndarray) -> np.ndarray:
    """Each held-out row's flag, under the ε that the other folds choose."""
    is_flagged = np.zeros(len(log_density), bool)
    for fold in range(split.fold.max() + 1):
        in_fold = split.fold == fold
        others = split.held_out_mask & ~in_fold
        log_epsilon = for_best_f1(log_density[others], split.is_anomaly[others])
        is_flagged[in_fold] = log_density[in_fold] < log_epsilon
    return is_flagged


def _precision_at_share(y_true: np.ndarray, y_pred: np.ndarray, share: float) -> float:
    """The precision if anomalies had this share p: p TPR / (p TPR + (1 - p) FPR).

    No anomaly is used for training, so they are commoner among the test rows than in the file.
    """
    true_positives = share * y_pred[y_true].mean()
    false_positives = (1 - share) * y_pred[~y_true].mean()
    return true_positives and true_positives / (true_positives + false_positives)


def _compare_with_classifier(
    split: AnomalySplit, points: np.ndarray, log_density: np.ndarray, seed: int
) -> ClassifierComparison | None:
    """With enough anomalies, train a classifier on the rows that are not test rows."""
    if split.n_anomalies < MIN_ANOMALIES_FOR_CLASSIFIER or split.divides_episode:
        return None
    from steepest.trees import GradientBoostingClassifier

    train, test = split.train_mask | split.validation_mask, split.test_mask
    y = split.is_anomaly.astype(int)
    classifier = GradientBoostingClassifier(random_state=seed).fit(points[train], y[train])
    classifier_proba = classifier.predict_proba(points[test])
    detector_proba = _rank_proba(log_density[test])
    metric = get_metric("average_precision", "classification", 2)
    gain = paired_gain(metric, y[test], detector_proba, classifier_proba, None, split.groups[test])
    return ClassifierComparison(
        metric=metric.name,
        detector=metric.score(y[test], detector_proba, None),
        classifier=metric.score(y[test], classifier_proba, None),
        classifier_is_better=bool(gain.low > 0),
    )


def _rank_proba(log_density: np.ndarray) -> np.ndarray:
    """Normalised ranks in place of probabilities, for metrics that use only the order."""
    return _binary_proba(pl.Series(-log_density).rank().to_numpy() / (len(log_density) + 1))


def _binary_proba(positive: np.ndarray) -> np.ndarray:
    return np.column_stack([1.0 - positive, positive])
