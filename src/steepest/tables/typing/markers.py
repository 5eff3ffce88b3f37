"""Far-off numbers: those that the file shows to stand for missing, and those that may be real."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.typing.conventions import are_strays
from steepest.tables.typing.numbers import parse_number

_MAX_CODES = 3  # At each end of a column. Codes come in groups, such as 97, 98 and 99.
_MIN_COLUMNS = 3
_NINES = re.compile(r"-?99+(\.9+)?")
_TYPE_LIMITS = {
    *(limit for bits in (15, 31, 63) for limit in (2.0**bits - 1, 1 - 2.0**bits, -(2.0**bits))),
    *(2.0**bits - 1 for bits in (16, 32)),
    *(sign * limit for sign in (1, -1) for limit in (3.4028235e38, np.finfo("f").max.item())),
    *(sign * np.finfo("d").max.item() for sign in (1, -1)),
}


def is_conventional(value: float) -> bool:
    """Whether programs write this for "no value": nines, or the limit of a type."""
    return abs(value) >= 99 and (value in _TYPE_LIMITS or bool(_NINES.fullmatch(f"{value:.15g}")))


def given_markers(values: Iterable[str]) -> set[float]:
    """The finite numbers among the user's missing or kept values."""
    numbers = filter(None, map(parse_number, values))
    return {one.value for one in numbers if math.isfinite(one.value) and not one.limit}


@dataclass(slots=True)
class Extremes:
    """What lies at the ends of one column."""

    markers: set[float] = field(default_factory=set)  # They stand for missing.
    pile_ups: set[float] = field(default_factory=set)  # They are suspect, but stay.
    far_off: set[float] = field(default_factory=set)  # The pile-ups that other columns may settle.


def find_extremes(column: pl.Series, low: float, high: float, given: set[float]) -> Extremes:
    """``low`` and ``high`` are the column's own, and ``given`` the user's markers."""
    found, ends = Extremes(set(given)), (low, high)
    if not (given or any(map(is_conventional, ends)) or _may_pile_up(ends, column)):
        return found
    values, counts = _distinct_values(column.to_numpy(), low, high)
    is_negative = (values < 0) & ~np.isin(values, [*given])
    codes = list(itertools.takewhile(is_conventional, values[is_negative][:_MAX_CODES].tolist()))
    n_other_negatives = counts[is_negative][len(codes) :].sum()
    if high >= 0 and n_other_negatives <= int(are_strays(1, len(column))):
        found.markers |= {*codes}
    is_real = ~np.isin(values, [*found.markers])
    values, counts = values[is_real], counts[is_real]
    far_off, rest = _split_far_off(values, counts)
    for value in far_off:
        if value in _TYPE_LIMITS and values[0] >= 0:
            found.markers.add(value)
        elif counts[values.searchsorted(value)] > 1:
            found.pile_ups.add(value)
    # Beside a mere pair of values, a third may be the next step of a scale. 1 is a whole share.
    found.far_off = {
        value
        for value in found.pile_ups
        if is_conventional(value) or (len(rest) > 2 and value % 1 == 0 and value != 1)
    }
    # -1 lies below a scale if it skips 0, or if it is too common to be the scale's own tail.
    has_minus_one = len(values) > 3 and values[0] == -1 and values[1] >= 0 and counts[0] > 1
    if has_minus_one and (values[1] > 0 or counts[0] > 3 * counts[1] + 3):
        found.pile_ups.add(-1)
    return found


def _may_pile_up(ends: tuple[float, float], column: pl.Series) -> bool:
    """A cheap test that rules out most columns, and so saves sorting them."""
    if len(column) <= 100_000:
        array = column.to_numpy()
        return any(end and np.count_nonzero(array == end) > 1 for end in ends)
    sample = column.gather_every(len(column) // 500).drop_nulls().unique().sort()
    low, high = (sample[_MAX_CODES], sample[-1 - _MAX_CODES]) if len(sample) > 8 else (0, 0)
    far = (end for end in ends if end == -1 or max(low - end, end - high) >= high - low)
    return any(end and (column == end).sum() > 1 for end in far)


def _distinct_values(array: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    if array.dtype.kind == "i" and high - low < len(array):  # Then counting beats sorting.
        counts = np.bincount(array - low if low else array)
        return np.flatnonzero(counts) + low, counts[counts > 0]
    return np.unique(array[array == array], return_counts=True)


def _split_far_off(values: np.ndarray, counts: np.ndarray) -> tuple[list[float], np.ndarray]:
    """The sorted distinct ``values`` that lie far outside the rest, and the rest.

    Far is further than the rest spans; and more than that for a short scale, such as 1, 3, 9.
    """

    def n_candidates(step: int) -> int:
        ends = zip(values[::step][:_MAX_CODES].tolist(), counts[::step], strict=False)
        # Zero is the commonest real pile-up.
        are_codes = [value and (count > 1 or is_conventional(value)) for value, count in ends]
        return [*are_codes, False].index(False)

    for n_low in range(n_candidates(1), -1, -1):
        for n_high in range(n_candidates(-1), -1, -1):
            rest = values[n_low : max(len(values) - n_high, 0)].astype(float)
            if len(rest) < max(2, n_low + n_high):
                continue
            far = (rest[-1] - rest[0]) * (1 + 6 / len(rest))
            below, above = values[:n_low].tolist(), values[len(values) - n_high :].tolist()
            gaps = [rest[0] - value for value in below] + [value - rest[-1] for value in above]
            if all(gap >= far for gap in gaps):
                return below + above, rest
    return [], values


def settle_shared_markers(columns: Sequence[tuple[pl.Series, Extremes]]) -> None:
    """Make a marker of each value that is far off in several columns, and ordinary in few."""
    n_columns = Counter(value for _, extremes in columns for value in extremes.far_off)
    for value in (value for value, count in n_columns.items() if count >= _MIN_COLUMNS):
        apart, n_ordinary = [], 0
        for column, extremes in columns:
            if (is_value := (array := column.to_numpy()) == value).any():
                rest = array[~is_value & (array == array) & ~np.isin(array, [*extremes.markers])]
                if value in extremes.far_off or _lies_apart(value, rest):
                    apart.append(extremes)
                else:
                    n_ordinary += 1
        for extremes in apart if len(apart) > n_ordinary else ():
            extremes.markers.add(value)


def _lies_apart(value: float, rest: np.ndarray) -> bool:
    """A marker of other columns needs less distance here, or just the wrong sign."""
    if not len(rest):
        return True
    low, high = float(rest.min()), float(rest.max())
    return value < 0 <= low or max(low - value, value - high) >= (high - low) / 2
