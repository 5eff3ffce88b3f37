"""Sampled Shapley values: what each column adds to each row's prediction."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from steepest.core.threads import row_blocks

_CELLS_AT_ONCE = 4_000_000
_TYPICAL_ROWS = 16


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
