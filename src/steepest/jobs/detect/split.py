"""With labelled anomalies: which rows fit the density, which choose ε, and which are scored."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.model_selection.splits import plan_split
from steepest.models.target import Target, read_target
from steepest.report import count, listed
from steepest.tables import Table

_MIN_ANOMALIES_FOR_HOLDOUT = 20
_CV_FOLDS = 4
_TRAINING, _UNLABELLED = -1, -2


@dataclass(frozen=True, kw_only=True)
class AnomalySplit:
    """60% of the normal rows fit the density. The others, and all anomalies, are held out.

    Those are in ``fold`` 0 (validation) or 1 (test). With few anomalies they are in four folds
    instead, and each is scored with the ε that the other three choose. The properties that end in
    ``mask`` select rows.
    """

    target: Target  # Its positive class marks an anomaly.
    is_anomaly: np.ndarray
    fold: np.ndarray
    groups: np.ndarray  # Duplicate rows share a group, which no split or bootstrap divides.

    @property
    def column(self) -> str:
        return self.target.name

    @property
    def anomaly_label(self) -> str | float:
        return np.asarray(self.target.classes).tolist()[self.target.positive]

    @property
    def n_anomalies(self) -> int:
        return int(self.is_anomaly.sum())

    @property
    def anomaly_share(self) -> float:
        """Among the rows that have a label."""
        return self.is_anomaly[self.fold != _UNLABELLED].mean()

    @property
    def cross_validated(self) -> bool:
        return self.n_anomalies < _MIN_ANOMALIES_FOR_HOLDOUT

    @property
    def train_mask(self) -> np.ndarray:
        return self.fold == _TRAINING

    @property
    def held_out_mask(self) -> np.ndarray:
        return self.fold >= 0

    @property
    def validation_mask(self) -> np.ndarray:
        return self.held_out_mask if self.cross_validated else self.fold == 0

    @property
    def test_mask(self) -> np.ndarray:
        return self.held_out_mask if self.cross_validated else self.fold == 1

    def roles(self) -> np.ndarray:
        """The column ``used_for``."""
        folds = ["cross-validation"] * _CV_FOLDS if self.cross_validated else ["validation", "test"]
        return np.array([*folds, "unlabelled", "training"])[self.fold]  # The last two are -2, -1.


def split_by_label(inputs: UnsupervisedInputs, column: str, positive: object) -> AnomalySplit:
    values = inputs.table.frame[column]
    target = _read_label(inputs.table, column, positive)
    labelled = np.flatnonzero(values.is_not_null().to_numpy())
    y = target.encode(values.drop_nulls()) == target.positive
    remedy = f"Use `drop={column!r}` in place of `label`."
    n_anomalies, n_normal = int(y.sum()), int((~y).sum())
    if n_anomalies < 2 or n_normal < 10:
        raise SteepestError(
            f"{column!r} marks {count(n_anomalies, 'anomaly', 'anomalies')} and "
            f"{count(n_normal, 'normal row')}; choosing ε needs at least 2 and 10. {remedy}"
        )
    is_anomaly = np.zeros(len(values), bool)
    is_anomaly[labelled] = y
    fold, groups = np.full(len(values), _UNLABELLED), np.arange(len(values))
    frame = inputs.table.features.select(inputs.schema.names)[labelled]
    fold[labelled], groups[labelled] = _assign_folds(frame, y, inputs.seed)
    split = AnomalySplit(target=target, is_anomaly=is_anomaly, fold=fold, groups=groups)
    if len(set(fold[is_anomaly])) < 2 or is_anomaly[split.test_mask].all():
        raise SteepestError(
            f"There are too few distinct rows to choose ε on some and score it on others. {remedy}"
        )
    return split


def _read_label(table: Table, column: str, positive: object) -> Target:
    """The label as a target whose positive class is the anomaly."""
    values = table.frame[column].drop_nulls()
    distinct = values.unique()
    if len(distinct) != 2:
        raise SteepestError(
            f"`label` needs a column with two values, anomaly and normal; {column!r} has "
            f"{len(distinct):,}: {listed(distinct.sort()) or 'nothing'}. Without labels, leave it "
            "out with `drop`."
        )
    target = read_target(table, column, "classification", positive)
    if positive is not None or set(distinct) == {0, 1}:
        return target
    # Other labels than 0 and 1 do not say which is the anomaly, so it is the rarer.
    return replace(target, positive=int(np.mean(target.encode(values)) <= 0.5))


def _assign_folds(frame: pl.DataFrame, y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each labelled row's fold and group. Six of ten stratified parts give the training rows."""
    plan = plan_split(frame, y.astype(int), "classification", group=False, time=False)
    part = np.empty(len(y), int)
    for index, (_, held_out) in enumerate(plan.folds(10, seed)):
        part[held_out] = index
    n_folds = 2 if y.sum() >= _MIN_ANOMALIES_FOR_HOLDOUT else _CV_FOLDS
    return np.where(y | (part >= 6), part % n_folds, _TRAINING), plan.unit
