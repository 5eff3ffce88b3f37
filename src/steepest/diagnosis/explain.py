"""Which columns matter: to the error overall, and to the prediction for each row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.threads import row_blocks
from steepest.diagnosis.columns import mix_rows, spread_over, take_rows
from steepest.diagnosis.trials import Lab, Trial, foreign_code

_CELLS_AT_ONCE = 4_000_000
_SHUFFLED_ROWS = 20_000  # Predicted in all, to measure importance.
_MOST_COLUMNS = 40
_TYPICAL_ROWS = 16


def importances(lab: Lab, main: Trial, shares: np.ndarray) -> dict[str, float]:
    """How far the validation error rises when each column is shuffled, the most first.

    Of a wide table, only the columns with the largest ``shares`` in a reference are tried.
    """
    problem = lab.problem
    names = problem.table().columns
    places = np.argsort(-shares, kind="stable")[:_MOST_COLUMNS]
    each = min(_SHUFFLED_ROWS // len(places), 2000) // len(lab.screening)
    scored, predictions = [], []
    for fold in lab.screening:
        rows = spread_over(lab.folds[fold][1], each)
        shuffled = np.random.default_rng(lab.seed).permutation(len(rows))
        model, table = main.fits[fold].model, take_rows(problem.X, rows)
        changed = np.r_[-1, places]  # The first copy of the rows is left as it is.
        parts = []
        for block in row_blocks(len(changed), max(1, _CELLS_AT_ONCE // (len(rows) * len(names)))):
            parts.append(_predict_shuffled(lab, model, table, changed[block], shuffled))
        predicted = np.concatenate(parts)
        predictions.append(predicted.reshape(len(changed), len(rows), *predicted.shape[1:]))
        scored.append(rows)
    rows = np.concatenate(scored)
    errors = np.array([problem.error(rows, one) for one in np.concatenate(predictions, axis=1)])
    rises = errors[1:] - errors[0]
    return {names[places[at]]: float(rises[at]) for at in np.argsort(-rises, kind="stable")}


def _predict_shuffled(
    lab: Lab, model: Any, table: Any, places: np.ndarray, shuffled: np.ndarray
) -> np.ndarray:
    """Predictions for a copy of ``table`` for each of ``places``, with that column shuffled."""
    in_order = np.arange(len(shuffled))
    instead = {
        int(j): np.where(places[:, None] == j, shuffled, in_order).ravel()
        for j in places[places >= 0]
    }
    with foreign_code():
        copies = mix_rows(table, np.tile(in_order, len(places)), instead)
        return lab.problem.predict(model, copies)


def typical_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """A few made-up rows that span each column's values, to explain predictions against.

    Columns are shuffled apart, and text that occurs once is left out, so no real row is kept.
    """
    random = np.random.default_rng(0)
    places = ((np.arange(_TYPICAL_ROWS) + 0.5) * frame.height / _TYPICAL_ROWS).astype(np.int64)
    columns = []
    for column in frame:
        picked = column.sort().gather(random.permutation(places))
        if column.dtype == pl.String:
            repeated = picked.is_in(column.filter(column.is_duplicated()).unique().implode())
            picked = picked.set(~repeated.fill_null(False), None)
        columns.append(picked)
    return pl.DataFrame(columns)


def explain(
    predict: Callable[[pl.DataFrame], np.ndarray],
    frame: pl.DataFrame,
    typical: pl.DataFrame,
    groups: Sequence[Sequence[str]] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Share each row's prediction out among ``groups`` of columns (by default, single columns).

    These are sampled Shapley values. Starting from each ``typical`` row, the groups take the
    explained row's values one after another, and each is credited with the change that it makes.

    Returns
    -------
    usual : (outputs,) the mean prediction for the typical rows
    effects : (rows, groups, outputs), which add up to each prediction less ``usual``
    """
    groups = groups or [[name] for name in typical.columns]
    group_of = {name: at for at, names in enumerate(groups) for name in names}
    random, starts = np.random.default_rng(0), typical.height
    turn = np.array([random.permutation(len(groups)) for _ in range(starts)])
    turn[1::2] = (
        len(groups) - 1 - turn[: starts - 1 : 2]
    )  # Opposite orders cancel each other's luck.
    switched = turn[:, :, None] <= np.arange(len(groups))  # (start, group, step)
    before = predict(typical).reshape(starts, 1, -1)
    effects = [np.empty((0, len(groups), before.shape[-1]))]
    block_rows = max(1, _CELLS_AT_ONCE // (starts * len(groups) * typical.width))
    for block in row_blocks(frame.height, block_rows):
        rows = frame[block].select(typical.columns)
        both = pl.concat([typical, rows], how="vertical_relaxed")
        own, start = starts + np.arange(rows.height)[:, None, None], np.arange(starts)[:, None]
        sources = [np.where(switched[:, at], own, start).ravel() for at in range(len(groups))]
        mixed = pl.DataFrame([column.gather(sources[group_of[column.name]]) for column in both])
        after = predict(mixed).reshape(rows.height, starts, len(groups), -1)
        first = np.broadcast_to(before, (rows.height, *before.shape))
        changes = np.diff(after, axis=2, prepend=first)
        effects.append(changes[:, start, turn].mean(axis=1))
    return before.mean(axis=(0, 1)), np.concatenate(effects)
