"""When a distance or a count is both beyond chance and large."""

import math

import numpy as np
from scipy import special

MIN_ROWS = 10  # Fewer have no distribution to speak of.
# The chance of a false alarm from the distances of all columns together; and again from the counts.
FALSE_ALARMS = 0.003
MIN_DISTANCE = 0.1  # With enough rows, any difference is beyond chance.
RESOLUTION = 0.02  # Of the stored quantiles.
_MIN_ODDS_RATIO = 4.0
# If n training rows had no such cell, their source gives fewer than this many in n: 1 - e^-8.
_UNSEEN_BOUND = 8.0
_MAX_MISFIT = 0.4  # Rows that all have one value lie 0.5 from any smooth distribution.


def beyond_chance(n_new: int, n_training: int, level: float) -> float:
    """The distance that two samples of one source pass with the chance ``level``, at most (DKW)."""
    sizes = 1 / max(n_new, 1) + 1 / max(n_training, 1)
    return math.sqrt(math.log(2 / level) / 2 * sizes) + RESOLUTION


def chance_of(count: int, rows: int, training_count: int, training_rows: int) -> float:
    """Of so many cells of a kind or more, at training's rate: Fisher's exact test, one-sided."""
    total, kind = rows + training_rows, count + training_count
    new = np.arange(count, min(kind, rows, count + 10_000) + 1)
    ways = _log_choose(rows, new) + _log_choose(training_rows, kind - new)
    return float(np.exp(ways - _log_choose(total, kind)).sum())


def _log_choose(n: int, k: np.ndarray | int) -> np.ndarray:
    return -math.log(n + 1) - special.betaln(n - k + 1, k + 1)


def has_risen(count: int, rows: int, old_count: int, old_rows: int, level: float) -> bool:
    """Whether cells of a kind are much commoner than in training."""
    if not count or count * (old_rows - old_count) <= _MIN_ODDS_RATIO * old_count * (rows - count):
        return False
    if old_count:
        return chance_of(count, rows, old_count, old_rows) < level
    # Most columns have no such cell at all, so they need not share out the chance of an alarm.
    is_beyond_chance = chance_of(count, rows, 0, old_rows) < FALSE_ALARMS
    is_plain = rows < MIN_ROWS or count / rows >= 0.5
    return is_plain or (count / rows > _UNSEEN_BOUND / old_rows and is_beyond_chance)


def allowed_misfit(n_new: int, n_training: int) -> float:
    """The distance up to which new values count as having a training distribution."""
    return min(max(beyond_chance(n_new, n_training, 0.005), MIN_DISTANCE), _MAX_MISFIT)
