"""Sampled Shapley values: what each column adds to each row's prediction."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from steepest.core.threads import row_blocks

_VALUES_AT_ONCE = 4_000_000
_COPIES_OF_OUTPUTS = 4  # A blend holds each member's, and target encoding adds more.
_BACKGROUND_ROWS = 16


def background_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """A few made-up rows that span each column's values, to explain predictions against.

    Columns are shuffled apart, and text that occurs once is left out, so no real row is kept.
    """
    rng = np.random.default_rng(0)
    indices = (2 * np.arange(_BACKGROUND_ROWS) + 1) * frame.height // (2 * _BACKGROUND_ROWS)
    columns = []
    for column in frame:
        picked = column.sort().gather(rng.permutation(indices))
        if column.dtype == pl.String:
            repeated = picked.is_in(column.filter(column.is_duplicated()).unique().implode())
            picked = picked.set(~repeated.fill_null(False), None)
        columns.append(picked)
    return pl.DataFrame(columns)


def shapley_values(
    predict: Callable[[pl.DataFrame], np.ndarray],
    frame: pl.DataFrame,
    background: pl.DataFrame,
    groups: Sequence[Sequence[str]],
) -> tuple[np.ndarray, np.ndarray]:
    """Share each row's prediction out among ``groups`` of columns.

    These are sampled Shapley values. Starting from each ``background`` row, the groups take the
    explained row's values one after another, and each is credited with the change that it makes.

    Returns
    -------
    base_value : (outputs,) the mean prediction for the background rows
    effects : (rows, groups, outputs), which add up to each prediction less ``base_value``
    """
    group_of = {name: j for j, names in enumerate(groups) for name in names}
    n_groups, n_paths = len(groups), background.height
    rng = np.random.default_rng(0)
    position = np.array([rng.permutation(n_groups) for _ in range(n_paths)])
    # Antithetic sampling: every second permutation reverses the one before, to lower the variance.
    position[1::2] = n_groups - 1 - position[: n_paths - 1 : 2]
    switched = position[:, :, None] <= np.arange(n_groups)  # (path, group, step)
    path, before = np.arange(n_paths)[:, None], predict(background).reshape(n_paths, -1)
    effects = [np.empty((0, n_groups, before.shape[1]))]
    width = background.width + _COPIES_OF_OUTPUTS * before.shape[1]
    block_rows = max(1, _VALUES_AT_ONCE // (n_paths * n_groups * width))
    for block in row_blocks(frame.height, block_rows):
        rows = frame[block].select(background.columns)
        both = pl.concat([background, rows], how="vertical_relaxed")
        # Most steps to a common category leave the row as it was, and need no prediction.
        is_change = np.zeros((rows.height, n_paths, n_groups), bool)  # (row, path, step)
        for column in both:
            codes, j = column.rank("dense").fill_null(0).to_numpy(), group_of[column.name]
            is_change[:, path[:, 0], position[:, j]] |= codes[n_paths:, None] != codes[:n_paths]
        explained_row = n_paths + np.arange(rows.height)[:, None, None]
        sources = [np.where(on, explained_row, path)[is_change] for on in switched.swapaxes(0, 1)]
        mixed = pl.DataFrame([column.gather(sources[group_of[column.name]]) for column in both])
        predictions = before
        if mixed.height:
            predictions = np.vstack([before, predict(mixed).reshape(mixed.height, -1)])
        # The row of ``predictions`` at the start of each path, and after each of its steps.
        latest = np.tile(path, (rows.height, 1, n_groups + 1))
        latest[:, :, 1:][is_change] = np.arange(n_paths, len(predictions))
        changes = np.diff(predictions[np.maximum.accumulate(latest, axis=2)], axis=2)
        effects.append(changes[:, path, position].mean(axis=1))
    return before.mean(axis=0), np.concatenate(effects)
