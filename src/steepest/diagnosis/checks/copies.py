"""Plain copies of the target: its values in other units, as logarithms or under other labels."""

import numpy as np
import polars as pl

from steepest.model_selection.dataset import subsample
from steepest.model_selection.metrics import confusion_matrix

_MIN_ROWS = 20


def find_copies(frame: pl.DataFrame, y: np.ndarray, task: str) -> list[str]:
    """The columns that repeat ``y`` (numbers, or class codes) wherever they are filled in.

    If every column does, none is named: that is an exact relation, which the user means to learn.
    """
    rows = subsample(np.arange(len(y)), 20_000)
    is_copy = _is_relabelled if task == "classification" else _is_rescaled
    copies = []
    for column in frame[rows] if frame.width else ():
        known = column.is_not_null().to_numpy()
        is_filled = known.sum() >= max(_MIN_ROWS, len(rows) / 2)
        if is_filled and is_copy(column.drop_nulls(), y[rows][known]):
            copies.append(column.name)
    return copies if len(copies) < frame.width else []


def _is_rescaled(column: pl.Series, y: np.ndarray) -> bool:
    if not column.dtype.is_numeric():
        return False
    x = column.cast(pl.Float64).to_numpy()
    if not (np.isfinite(x).all() and np.ptp(x) > 0 and np.ptp(y) > 0):
        return False
    # Compare only rows off the median: a target that is mostly 0 equals any sparse column.
    informative = y != np.median(y)
    if np.mean(x[informative] == y[informative]) >= 0.99 and informative.sum() >= _MIN_ROWS / 2:
        return True
    with np.errstate(all="ignore"):
        pairs = [(x, y), (x, np.log(y)), (x, np.log1p(y)), (np.log(x), y), (np.log1p(x), y)]
        return any(_are_collinear(*pair) for pair in pairs)


def _are_collinear(x: np.ndarray, y: np.ndarray) -> bool:
    x, y = x - x.mean(), y - y.mean()
    residuals = np.abs(y - x * (x @ y) / (x @ x))
    return bool(residuals.max() <= 1e-3 * np.abs(y).mean())


def _is_relabelled(column: pl.Series, y: np.ndarray) -> bool:
    classes, y = np.unique(y, return_inverse=True)
    if len(classes) < 2 or column.n_unique() != len(classes):
        return False
    level = column.rank("dense").to_numpy().astype(np.int64) - 1
    contingency = confusion_matrix(level, y, len(classes))
    # Classes and levels must match one to one, with 99% precision and recall for every class.
    agreeing = contingency.max(axis=0) >= 0.99 * np.maximum(
        contingency.sum(axis=0), contingency.sum(axis=1)[contingency.argmax(axis=0)]
    )
    return bool(agreeing.all() and np.sort(contingency.max(axis=0))[-2] >= 5)
