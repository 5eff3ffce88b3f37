"""Which series each row of a panel belongs to: its shop, or its country."""

import numpy as np
import polars as pl

from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.grouping import (
    dense_codes,
    factorize,
    intraclass_correlation,
    key_columns,
    pair_codes,
    robust_target,
)
from steepest.model_selection.dependence.time_columns import is_time_like
from steepest.tables.typing.names import named_like_id

_MAX_ROWS = 50_000


def find_series_keys(frame: pl.DataFrame, times: np.ndarray, y: np.ndarray, task: str) -> list[str]:
    """The columns that say which series each row belongs to, such as its shop and its product."""
    period, rows = dense_codes(times), np.isfinite(times)
    rows &= period >= min(np.sort(period)[-min(_MAX_ROWS, len(period))], period.max() - 7)
    if not rows.any():
        return []
    frame, period = frame.filter(rows), dense_codes(period[rows])
    if 2 * (period.max() + 1) <= len(period) and (keys := panel_entities(frame, period)[1]):
        return keys
    # In a sparse panel, the key is a label with levels of its own that a time never repeats.
    target, n_pairs = robust_target(y[rows], task), _count_pairs(period)
    shares = {}
    for column in key_columns(frame):
        if 2 < column.n_unique() <= len(column) / 3 and not is_time_like(column):
            codes = factorize(column)
            by_chance = n_pairs * _count_pairs(codes) / _count_pairs(np.zeros_like(codes))
            never_repeats = _count_pairs(pair_codes(codes, period)) + 1 < 0.1 * by_chance
            if (
                never_repeats
                or named_like_id(column.name)
                or names.is_recurring_entity(column.name)
            ):
                shares[column.name] = intraclass_correlation(codes, target)
    return [max(shares, key=shares.__getitem__)] if max(shares.values(), default=0) > 0.5 else []


def _count_pairs(codes: np.ndarray) -> float:
    """How many pairs of rows have the same code."""
    sizes = np.bincount(codes).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def panel_entities(frame: pl.DataFrame, period: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's entity, and the key columns (up to three) that define it; none if no panel.

    In a panel, at least half of the (entity, period) cells have a row, and hardly any has two.
    Keys that are unrelated to time either leave most cells empty or collide.
    """
    n_rows, n_periods = len(period), period.max() + 1
    candidates = {
        column.name: factorize(column)
        for column in key_columns(frame)
        if 1 < column.n_unique() <= 2 * n_rows / n_periods and not is_time_like(column)
    }
    entity, keys, n_filled = np.zeros(n_rows, np.int64), list[str](), 0
    for _ in range(3):
        best = None
        for name, codes in candidates.items():
            finer = pair_codes(entity, codes)
            if (finer.max() + 1) * n_periods <= 2 * n_rows:
                n_cells = int(np.count_nonzero(np.bincount(finer * n_periods + period)))
                if n_cells > n_filled:
                    n_filled, best = n_cells, (name, finer)
        if best is None:
            break
        keys, entity = [*keys, best[0]], best[1]
        if n_filled >= 0.97 * n_rows:
            return entity, keys
    return entity, []
