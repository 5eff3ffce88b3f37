"""The two causes that explain a whole column's change: another unit, and a swap."""

import math

import numpy as np
import polars as pl

from steepest.drift import wording
from steepest.drift.change import Change
from steepest.drift.columns import (
    FOREIGN,
    ColumnProfile,
    LevelProfile,
    NumberProfile,
    kolmogorov_distance,
)
from steepest.drift.significance import (
    MIN_DISTANCE,
    MIN_ROWS,
    RESOLUTION,
    allowed_misfit,
    beyond_chance,
)
from steepest.tables.series import distinct

_MIN_FACTOR = 1.5
_SLACK = 0.02  # A factor is not exact, and would otherwise move a repeated value off its own.
_PARTNERS_TRIED, _ROWS_FOR_CLOSE_FIT = 3, 100


def scale_factor(profile: NumberProfile, values: pl.Series, level: float) -> float | None:
    """The factor by which the numbers differ from training's, if that is all that differs."""
    if profile.column.kind != "number" or not len(profile.quantiles):
        return None
    new, old = profile.present(values), profile.quantiles
    new, n_old = new[new != 0], profile.present_rows - profile.zeros
    before = np.linspace(0, 1, len(old) + 1)
    if kolmogorov_distance(new, old, before) <= beyond_chance(len(new), n_old, level):
        return None
    logs = np.log10(np.abs(new)), np.log10(np.abs(old))
    mean = logs[0].mean() - logs[1].mean()
    if not math.log10(_MIN_FACTOR) <= abs(mean) < 100:
        return None
    # With few distinct values the mean is not exact enough, but a ratio of two of them is.
    quartiles = [np.quantile(one, [0.5, 0.25, 0.75], method="lower") for one in logs]
    factors = 10 ** np.array([round(mean), mean, *quartiles[0] - quartiles[1]])
    misfits = np.array([kolmogorov_distance(new / one, old, before, _SLACK) for one in factors])
    best = np.argmax(misfits <= misfits.min() + 2 * RESOLUTION)  # A power of ten, if it will do.
    fits = misfits[best] <= allowed_misfit(len(new), n_old)
    is_large = abs(math.log(factors[best])) >= math.log(_MIN_FACTOR)
    return float(factors[best]) if fits and is_large else None


def name_swaps(
    changes: list[Change], profiles: list[ColumnProfile], columns: list[pl.Series]
) -> None:
    """Find pairs of columns in which each has the distribution that the other had."""
    moved = [j for j, one in enumerate(changes) if one.distance > MIN_DISTANCE]
    changed = [j for j in moved if changes[j].kind not in (None, "gaps")]
    if not changed:
        return

    def fits(new: int, old: int) -> bool:
        profile, values = profiles[old], columns[new]
        if isinstance(profile, LevelProfile) and values.dtype != profile.column.dtype:
            return False
        distance, count = profile.distance(values)
        limit = min(allowed_misfit(count, profile.present_rows), 2 / 3 * changes[new].distance)
        is_known = (profile.states(values) == FOREIGN).mean() < 0.5
        return is_known and count >= MIN_ROWS and distance <= limit

    def is_plain(pair: tuple[int, int]) -> bool:
        """Rows of one kind can exchange two flags, or by chance two of many shifted columns."""
        has_many_values = all(len(distinct(columns[j], 3)) > 2 for j in pair)
        is_alone = {*changed} <= {*pair} or len(columns[0]) >= _ROWS_FOR_CLOSE_FIT
        return any(changes[j].is_fault for j in pair) or (has_many_values and is_alone)

    for first, partners in _likely_partners(changed, moved, profiles, columns).items():
        for second in partners:
            pair = first, second
            is_free = all(changes[j].kind != "swapped" for j in pair)
            if is_free and fits(first, second) and fits(second, first) and is_plain(pair):
                is_gross = any(changes[j].is_fault for j in pair)
                for one, other in (pair, pair[::-1]):
                    change = changes[one]
                    change.kind, change.is_gross = "swapped", is_gross
                    change.message = wording.swapped(change.column, changes[other].column)
                    change.share, change.states = 1.0, ()


def _likely_partners(
    changed: list[int], moved: list[int], profiles: list[ColumnProfile], columns: list[pl.Series]
) -> dict[int, list[int]]:
    """For each ``changed`` column, the few ``moved`` ones whose old values are like its new."""
    shares, old, new = np.array([0.1, 0.5, 0.9]), {}, {}
    owners: dict[object, list[int]] = {}
    for j in moved:
        profile = profiles[j]
        if isinstance(profile, LevelProfile):
            for level in profile.levels:
                owners.setdefault(level, []).append(j)
        elif isinstance(profile, NumberProfile) and profile.gaps < profile.rows:
            old[j] = np.arcsinh(profile.quantile(shares))
            if len(present := profile.present(columns[j])):
                new[j] = np.arcsinh(np.quantile(present, shares))
    partners, places, table = {}, list(old), np.array([*old.values()])
    for j in changed:
        if j in new and j in old:
            nearest = np.argsort(np.abs(table - new[j]).sum(axis=1))[: _PARTNERS_TRIED + 1]
            found = [places[place] for place in nearest]
        else:
            found = [k for level in columns[j][:20].to_list() for k in owners.get(level, ())[:50]]
        partners[j] = [k for k in dict.fromkeys(found) if k != j][: 2 * _PARTNERS_TRIED]
    return partners
