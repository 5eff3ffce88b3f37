"""With labelled anomalies: which rows fit the density, which choose ε, and which are scored."""

from dataclasses import dataclass, replace

import numpy as np

from steepest.core.errors import SteepestError
from steepest.jobs.detect.timing import number_episodes, time_order
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.model_selection.splits import plan_split
from steepest.model_selection.timeline import Timeline, time_blocks
from steepest.models.target import Target, read_target
from steepest.report import count, listed
from steepest.tables import Note, Table

_MIN_ANOMALIES_FOR_HOLDOUT = 20
_MIN_NORMAL_ROWS = 10
_CV_FOLDS = 4
_TRAINING, _UNLABELLED = -1, -2


@dataclass(frozen=True, kw_only=True)
class AnomalySplit:
    """60% of the normal rows fit the density. The others, and all anomalies, are held out.

    Those are in ``fold`` 0 (validation) or 1 (test). With few anomalies they are in four folds
    instead, and each is scored with the ε that the other three choose. The properties that end in
    ``mask`` select rows. In a log, the test rows come after all the others.
    """

    target: Target  # Its positive class marks an anomaly.
    is_anomaly: np.ndarray
    fold: np.ndarray
    groups: np.ndarray  # Rows that depend on each other share one, which no bootstrap divides.
    divides_episode: bool  # Whether one run of anomalies in a log both chooses ε and is scored.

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


def split_by_label(
    inputs: UnsupervisedInputs, column: str, positive: object, timeline: Timeline | None
) -> AnomalySplit:
    values = inputs.table.frame[column]
    target = _read_label(inputs.table, column, positive)
    labelled = np.flatnonzero(values.is_not_null().to_numpy())
    y = target.encode(values.drop_nulls()) == target.positive
    remedy = f"Use `drop={column!r}` in place of `label`."
    n_anomalies, n_normal = int(y.sum()), int((~y).sum())
    if n_anomalies < 2 or n_normal < _MIN_NORMAL_ROWS:
        raise SteepestError(
            f"{column!r} marks {count(n_anomalies, 'anomaly', 'anomalies')} and "
            f"{count(n_normal, 'normal row')}; choosing ε needs at least 2 and 10. {remedy}"
        )
    is_anomaly = np.zeros(len(values), bool)
    is_anomaly[labelled] = y
    fold, groups = np.full(len(values), _UNLABELLED), np.arange(len(values))
    divides_episode = False
    if timeline:
        timeline = timeline.take(labelled)
        episodes, order = number_episodes(timeline, y), time_order(timeline)
        rows = labelled[order]
        fold[rows], groups[rows] = _folds_in_time(episodes[order])
        divides_episode = len({*zip(episodes[y], fold[is_anomaly], strict=True)}) > episodes.max()
        remedy = "With `time=False` the rows are split at random."
    else:
        fold[labelled], groups[labelled] = _random_folds(inputs, labelled, y)
    split = AnomalySplit(
        target=target,
        is_anomaly=is_anomaly,
        fold=fold,
        groups=groups,
        divides_episode=bool(divides_episode),
    )
    if timeline and split.train_mask.sum() < _MIN_NORMAL_ROWS / 2:
        raise SteepestError(f"Too few normal rows come before the anomalies. {remedy}")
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
    share = np.mean(target.encode(values))
    if positive is not None or share == 0.5:
        return target
    return replace(target, positive=int(share < 0.5))


def _random_folds(
    inputs: UnsupervisedInputs, labelled: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each labelled row's fold and group. Six of ten parts, split as ``train`` would, fit."""
    frame = inputs.table.features.drop(inputs.excluded)[labelled]
    plan = plan_split(
        frame,
        y.astype(int),
        "classification",
        time=False,
        features=inputs.schema.names,
        known=inputs.named,
    )
    if plan.kind == "groups":
        inputs.set_aside(plan.columns)  # Each held-out row would be odd for its group's name.
        inputs.notes.append(Note("grouped", plan.columns, f"The rows are split {plan.reason}."))
    part, folds = np.empty(len(y), int), plan.folds(10, inputs.seed)
    for index, (_, held_out) in enumerate(folds):
        part[held_out] = index
    n_folds = 2 if y.sum() >= _MIN_ANOMALIES_FOR_HOLDOUT else _CV_FOLDS
    return np.where(y | (part >= 6 * len(folds) // 10), part % n_folds, _TRAINING), plan.unit


def _folds_in_time(episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold and group, from its episode of anomalies, or 0. The oldest row is first."""
    y = episodes > 0
    # The shares of the anomalies and of the normal rows that come before each row.
    odd, normal = ((mask.cumsum() - mask) / mask.sum() for mask in (y, ~y))
    groups = time_blocks(np.arange(len(y)), None)
    if y.sum() < _MIN_ANOMALIES_FOR_HOLDOUT:
        rank = (episodes - 1) / episodes.max() if episodes.max() > 1 else odd
        fold = np.floor(_CV_FOLDS * np.where(y, rank, (normal - 0.6) / 0.4)).astype(int)
        return np.maximum(fold, _TRAINING), groups
    # The best cut has half the anomalies and a fifth of the normal rows after it.
    balance = np.min([2 * odd, 2 * (1 - odd), normal / 0.8, (1 - normal) / 0.2], axis=0)
    latest = np.maximum.accumulate(episodes)
    earliest = np.minimum.accumulate(np.where(y, episodes, len(y))[::-1])[::-1]
    between_episodes = balance * (np.append(0, latest[:-1]) < earliest)
    cut = np.argmax(between_episodes if between_episodes.max() > 0.1 else balance)
    fold = np.where(y | (normal >= 0.75 * normal[cut]), 0, _TRAINING)
    fold[cut:] = 1
    return fold, groups
