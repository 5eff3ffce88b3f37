"""Choosing settings on validation events."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from steepest.core.linalg.nearest import ItemIndex
from steepest.recommend.events import Events
from steepest.recommend.factorisation import Factorisation, Settings
from steepest.recommend.metrics import ndcg
from steepest.recommend.sides import Side, blended

FEWEST_EVENTS = 50  # With fewer, validation says nothing.
_ENOUGH_HELD, _MOST_HELD = 8000, 200_000
_DEPTH = 20  # Lists longer than those shown give a steadier score.
_FIRST_SWEEPS, _LATER_SWEEPS = 6, 3
_LONGEST_WALK = 16
_LEAST_GAIN = 0.002  # As a share of the score. On many events, less is real but not worth a fit.
_RATING_WEIGHTS = 0.01 * 2.5 ** np.arange(10)


class Fold(NamedTuple):
    train: Events
    held: Events


def make_folds(events: Events, rng: np.random.Generator, most: int = 5) -> list[Fold]:
    """One random sixth of the events, or several in turn when they are few."""
    if len(events) < FEWEST_EVENTS:
        return []
    parts = max(6, len(events) // _MOST_HELD)
    part = rng.integers(parts, size=len(events), dtype=np.int16)
    part[:parts] = np.arange(parts)  # So that none is empty.
    count = min(most, -(-_ENOUGH_HELD * parts // len(events)))
    return [Fold(events.kept(part != at), events.kept(part == at)) for at in range(count)]


class ListJudge:
    """Gives the nDCG of the lists for a fixed sample of a fold's users."""

    def __init__(
        self, seen: Events, gains: Events, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        rows = np.flatnonzero(gains.row_sums() > 0)
        most = int(np.clip(3e8 // seen.columns, 300, 3000))
        self.rows = np.sort(rng.choice(rows, most, replace=False)) if len(rows) > most else rows
        self.seen, self.gains = seen.of_rows(self.rows), gains.of_rows(self.rows)
        self.n_jobs = n_jobs

    def __call__(self, users: Side, items: Side) -> np.ndarray:
        return self._of_sample(users.take(self.rows), items)

    def blend(
        self, interest: tuple[Side, Side], rating: tuple[Side, Side], weight: float
    ) -> np.ndarray:
        users = blended(interest[0].take(self.rows), rating[0].take(self.rows))
        return self._of_sample(users, blended(interest[1], rating[1], weight))

    def _of_sample(self, users: Side, items: Side) -> np.ndarray:
        seen = (self.seen.starts, self.seen.others)
        best = ItemIndex(*items).best(users.vectors, _DEPTH, excluded=seen, n_jobs=self.n_jobs)
        return ndcg(best.items, self.gains)


def advantage(scores: np.ndarray, rival: np.ndarray) -> float:
    """The mean difference of paired scores, in standard errors."""
    differences = scores.astype(np.float64) - rival
    if len(differences) < 2 or not differences.any():
        return 0.0
    return float(differences.mean() * len(differences) ** 0.5 / (differences.std() + 1e-300))


def _gain(scores: np.ndarray, rival: np.ndarray) -> float:
    return float((scores.sum() - rival.sum()) / max(abs(rival.sum()), 1e-30))


class Trial(NamedTuple):
    settings: Settings
    fits: list[Factorisation]  # One for each fold.
    scores: np.ndarray  # For each validation event or user; higher is better.


def climb(
    fits: list[Factorisation],
    score: Callable[[int, Factorisation], np.ndarray],
    start: Settings,
    moves: Sequence[tuple[float, float]],
    rng: np.random.Generator,
    record: list[tuple[Settings, float]],
) -> Trial:
    """Walk from ``start`` along each of ``moves``, or back along it, while the score improves.

    A move is a factor for each setting. Each trial starts from the vectors of the one before, so
    a few sweeps are enough. ``record`` gets every trial's settings and mean score.
    """

    def attempt(fits: list[Factorisation], settings: Settings, is_first: bool = False) -> Trial:
        for fit in fits:
            fit.settings = settings
            fit.shake(rng, 1.0 if is_first else 0.2)
            fit.sweep(_FIRST_SWEEPS if is_first else _LATER_SWEEPS, steps=2)
        scores = np.concatenate([score(at, fit) for at, fit in enumerate(fits)])
        record.append((settings, float(scores.mean()) if len(scores) else 0.0))
        return Trial(settings, fits, scores)

    best = attempt(fits, start, is_first=True)
    for move in moves:
        origin = best
        for direction in (1, -1):
            last, idle = origin, 0
            for _ in range(_LONGEST_WALK):
                settings = Settings(*(np.power(move, direction) * np.array(last.settings)).tolist())
                last = attempt([fit.copy() for fit in last.fits], settings)
                lead = advantage(last.scores, best.scores)
                is_better = lead > 1 and _gain(last.scores, best.scores) > _LEAST_GAIN
                best, idle = (last, 0) if is_better else (best, idle + 1)
                if lead < -1.5 or idle == 2:
                    break
            if best is not origin:
                break
    return best


def choose_rating_weight(score: Callable[[float], np.ndarray], unit: float) -> float:
    """The most weight for the predicted rating that leaves the lists as good as the best.

    Validation sees only what users went on to rate, so it undervalues their liking it.
    """
    weights, start = _RATING_WEIGHTS / unit, len(_RATING_WEIGHTS) // 3
    scores = {start: score(weights[start])}
    for onward in (range(start + 1, len(weights)), range(start - 1, -1, -1)):
        for at in onward:
            best = max(scores, key=lambda one: scores[one].sum())
            if at < start and best != at + 1:  # Less weight is worth trying only while it gains.
                break
            scores[at] = score(weights[at])
            if advantage(scores[at], scores[best]) < -2:
                break
    top = max(scores.values(), key=np.sum)
    return float(weights[max(at for at, own in scores.items() if advantage(own, top) > -1)])
