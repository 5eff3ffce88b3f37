"""With labelled anomalies: which rows fit the density, which choose ε, and which are scored."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.anomaly.epsilon import for_best_f1
from steepest.core.errors import SteepestError
from steepest.jobs.exploration import Source
from steepest.jobs.results import Score
from steepest.model_selection.metrics import get_metric
from steepest.model_selection.splits import plan_split
from steepest.models.target import Target, read_target
from steepest.report import count, listed

_ENOUGH_TO_SPLIT = 20
ENOUGH_FOR_A_CLASSIFIER = 40
_TRAINING, _UNLABELLED = -1, -2


@dataclass(frozen=True)
class Labels:
    """60% of the normal rows fit the density. The others, and all anomalies, are in ``fold`` 0
    (validation) or 1 (test); or with few anomalies in four folds, each scored by the others' ε.
    """

    target: Target  # Its positive class marks an anomaly.
    is_anomaly: np.ndarray
    fold: np.ndarray
    unit: np.ndarray  # shared by repeated rows

    @classmethod
    def read(cls, source: Source, column: str, positive: Any, seed: int) -> Self:
        values = source.table.frame[column]
        if (kinds := values.drop_nulls().n_unique()) != 2:
            found = listed(values.drop_nulls().unique().sort()) or "nothing"
            raise SteepestError(
                f"--label needs a column with two values, anomaly and normal; {column!r} has "
                f"{kinds:,}: {found}. Without labels, leave it out with --drop."
            )
        target = read_target(source.table, column, "classification", positive)
        known = np.flatnonzero(values.is_not_null().to_numpy())
        codes, anomaly = target.encode(values.drop_nulls()), target.positive
        if positive is None and set(values.drop_nulls().unique()) != {0, 1}:
            anomaly = int(np.mean(codes) <= 0.5)  # Other spellings say nothing: take the rarer.
        truth = codes == anomaly
        if truth.sum() < 2 or (~truth).sum() < 10:
            raise SteepestError(
                f"{column!r} marks {count(int(truth.sum()), 'anomaly', 'anomalies')} and "
                f"{count(int((~truth).sum()), 'normal row')}; choosing ε needs at least 2 and 10. "
                f"Use --drop {column} in place of --label."
            )
        rows = source.table.features.select(source.schema.names)[known]
        plan = plan_split(rows, truth.astype(int), "classification", group=False, time=False)
        tenth = np.empty(len(known), int)
        for number, (_, held) in enumerate(plan.folds(10, seed)):
            tenth[held] = number
        fold, unit = np.full(len(values), _UNLABELLED), np.arange(len(values))
        ways = 2 if truth.sum() >= _ENOUGH_TO_SPLIT else 4
        fold[known], unit[known] = (
            np.where(truth | (tenth >= 6), tenth % ways, _TRAINING),
            plan.unit,
        )
        is_anomaly = np.zeros(len(values), bool)
        is_anomaly[known] = truth
        labels = cls(replace(target, positive=anomaly), is_anomaly, fold, unit)
        if len(set(fold[is_anomaly])) < 2 or not (~is_anomaly[labels.scored]).any():
            raise SteepestError(
                "There are too few distinct rows to choose ε on some and score it on others. "
                f"Use --drop {column} in place of --label."
            )
        return labels

    @property
    def column(self) -> str:
        return self.target.name

    @property
    def anomaly(self) -> Any:
        return np.asarray(self.target.classes).tolist()[self.target.positive]

    @property
    def cross_validated(self) -> bool:
        return bool(self.is_anomaly.sum() < _ENOUGH_TO_SPLIT)

    @property
    def training(self) -> np.ndarray:
        return self.fold == _TRAINING

    @property
    def choosing(self) -> np.ndarray:
        return self.fold >= 0 if self.cross_validated else self.fold == 0

    @property
    def scored(self) -> np.ndarray:
        return self.fold >= 0 if self.cross_validated else self.fold == 1

    def roles(self) -> np.ndarray:
        held = ["cross-validation"] * 4 if self.cross_validated else ["validation", "test"]
        return np.array([*held, "unlabelled", "training"])[self.fold]

    def honest_flags(self, scores: np.ndarray) -> np.ndarray:
        """Each held-out row's flag, under the ε that the other folds choose."""
        flags = np.zeros(len(scores), bool)
        for number in range(self.fold.max() + 1):
            own, others = self.fold == number, (self.fold >= 0) & (self.fold != number)
            flags[own] = scores[own] < for_best_f1(scores[others], self.is_anomaly[others])
        return flags


def judged(
    labels: Labels, densities: np.ndarray, flags: np.ndarray, seed: int
) -> tuple[dict[str, Score], dict[str, Any]]:
    """Scores and counts on the rows that took no part in choosing their own ε."""
    rows = labels.scored
    truth, flagged = labels.is_anomaly[rows], flags[rows]
    scores, counts = flag_scores(truth, flagged, densities[rows], labels.unit[rows], seed)
    # No anomaly is spent on training, so they are commoner here than in the file.
    share = labels.is_anomaly[labels.fold != _UNLABELLED].mean()
    caught, false_alarms = share * flagged[truth].mean(), (1 - share) * flagged[~truth].mean()
    return scores, counts | {"precision_at_file_share": caught and caught / (caught + false_alarms)}


def flag_scores(
    truth: np.ndarray, flagged: np.ndarray, densities: np.ndarray, units: Any, seed: int
) -> tuple[dict[str, Score], dict[str, Any]]:
    """Scores, beside those of flagging every row, and the counts behind them."""
    y, scores = truth.astype(int), {}
    for name in ("f1", "precision", "recall", "roc_auc"):
        answers = _ranks(densities) if name == "roc_auc" else _two_columns(flagged)
        trivial = _metric(name).score(y, _two_columns(np.ones(len(y))))
        value, low, high = _metric(name).interval(y, answers, None, units, seed=seed)
        scores[name] = Score(value, low, high, trivial)
    return scores, {
        "rows": len(y),
        "anomalies": int(truth.sum()),
        "caught": int((truth & flagged).sum()),
        "false_alarms": int((~truth & flagged).sum()),
    }


def classifier_trial(
    labels: Labels, points: np.ndarray, scores: np.ndarray, seed: int
) -> dict[str, Any] | None:
    """With enough anomalies, train a classifier on the rows that are not test rows, and compare."""
    if labels.is_anomaly.sum() < ENOUGH_FOR_A_CLASSIFIER:
        return None
    from steepest.trees import GradientBoostingClassifier

    learn, test, y = labels.training | labels.choosing, labels.scored, labels.is_anomaly.astype(int)
    classifier = GradientBoostingClassifier(random_state=seed).fit(points[learn], y[learn])
    theirs = classifier.predict_proba(points[test])
    ours = _ranks(scores[test])
    metric = _metric("average_precision")
    gain = metric.gain(y[test], ours, theirs, None, labels.unit[test])
    return {
        "metric": metric.name,
        "detector": metric.score(y[test], ours, None),
        "classifier": metric.score(y[test], theirs, None),
        "classifier_is_better": bool(gain.low > 0),
    }


def _metric(name: str) -> Any:
    return get_metric(name, "classification", 2)


def _ranks(densities: np.ndarray) -> np.ndarray:
    """Stand-ins for probabilities, in the order of the rows' oddness."""
    return _two_columns(pl.Series(-densities).rank().to_numpy() / (len(densities) + 1))


def _two_columns(chances: np.ndarray) -> np.ndarray:
    return np.column_stack([1.0 - chances, chances])
