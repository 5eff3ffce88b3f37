"""Occasions: the separate times at which a user chose an item.

They are kept as ``Interactions`` with an entry for each, sorted by user, item and time.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from steepest.recommend.dataset import is_unix_time
from steepest.recommend.interactions import Interactions

_DAY = 86_400.0
MIN_REPEATS, _MIN_REPEAT_SHARE = 50, 0.1  # of the occasions in the later half of the log


class TimeScale(NamedTuple):
    """In the unit of the timestamps, which is the second for dates."""

    now: float
    period: float  # a twelfth of the log, and at most 30 days
    occasion_gap: float  # Events closer than this are one occasion, such as an order and a top-up.

    @classmethod
    def of(cls, events: Interactions) -> Self:
        times = times_of(events)
        # Quantiles, so that a few wrong dates do not stretch the scale.
        start, now = np.quantile(times[np.isfinite(times)], [0.001, 0.999], method="nearest")
        span, day = float(now - start) or 1.0, _DAY if is_unix_time(now) else np.inf
        return cls(float(now), min(span / 12, 30 * day), min(span / 1000, day / 2))


def times_of(events: Interactions) -> np.ndarray:
    assert events.timestamps is not None
    return events.timestamps


def _pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return (users.astype(np.int64) << 32) + items


def starts_pair(events: Interactions) -> np.ndarray:
    """Whether each event is the first of its user and item."""
    return np.diff(_pair_keys(events.row_indices(), events.indices), prepend=-1) != 0


def to_occasions(events: Interactions, time: TimeScale) -> Interactions:
    """The first event of each occasion. One without a time counts as long ago."""
    events = events.filter(events.data > 0).with_values(None)
    times = np.where(np.isfinite(times_of(events)), times_of(events), time.now - 12 * time.period)
    is_apart = np.diff(times, prepend=-np.inf) > time.occasion_gap
    return replace(events, timestamps=times).filter(starts_pair(events) | is_apart)


def has_repeats(events: Interactions) -> bool:
    """Whether users choose an item again, on another occasion, often enough to learn from."""
    if not (np.isfinite(times_of(events)) & (events.data > 0)).any():
        return False
    occasions = to_occasions(events, TimeScale.of(events))
    times = times_of(occasions)
    is_repeat = ~starts_pair(occasions)[times >= np.median(times)]
    return bool(is_repeat.sum() >= max(MIN_REPEATS, _MIN_REPEAT_SHARE * len(is_repeat)))


def count_occasions(occasions: Interactions) -> Interactions:
    """An entry for each user and item, with the number of occasions and the time of the last."""
    is_first = starts_pair(occasions)
    bounds = np.append(np.flatnonzero(is_first), len(occasions))
    pairs = occasions.filter(is_first).with_values(np.diff(bounds))
    return replace(pairs, timestamps=times_of(occasions)[bounds[1:] - 1])


def past_occasions(
    occasions: Interactions, users: np.ndarray, items: np.ndarray, as_dates: bool
) -> pl.DataFrame:
    """For each pair: whether it is a ``repeat``, its ``occasions``, and when the ``last`` was."""
    keys = _pair_keys(occasions.row_indices(), occasions.indices)
    start, end = (keys.searchsorted(_pair_keys(users, items + step)) for step in (0, 1))
    times = np.where(end > start, np.append(times_of(occasions), 0)[end - 1], np.nan)
    last = pl.Series(times, nan_to_null=True)
    if as_dates:
        last = (last * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return pl.DataFrame({"repeat": end > start, "occasions": end - start, "last": last})
