"""Columns that may give the target away.

A leak is a consequence of the target, so it makes the true causes redundant. An honest column,
however strong, leaves the others their own part to explain.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steepest.diagnosis.references import References
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import Bins
from steepest.model_selection.dependence.labels import signal_of
from steepest.model_selection.trials import Trial

SIGNS = {
    "copies": "The target is repeated there.",
    "replaces": "The other columns have almost nothing left to add.",
    "dominates": "No other column matters nearly as much.",
    "stand in": "They stand in for each other, and the other columns have little to add.",
}
_FEWEST_ROWS = 50
_MANY_COLUMNS = 10  # Among fewer, it is no surprise that one towers over the rest.
_MOST_STAND_INS = 4


class Suspects(NamedTuple):
    places: list[int]
    sign: str  # A key of ``SIGNS``.
    heirs: Sequence[int] = ()  # Columns that take their part when they are left out.


def find_suspects(
    cv: ScreeningValidator, references: References, bins: Bins, rows: np.ndarray
) -> Suspects:
    """The columns to ask the user about, if any. ``bins`` is of ``rows``."""
    if len(bins.names) < 2 or len(rows) < _FEWEST_ROWS:
        return Suspects([], "")
    outcomes = cv.data.outcomes(rows)
    alone = bins.explained(outcomes)
    if cv.data.classes is None:  # The tail of a skewed target would hide a grade made from it.
        alone = np.maximum(alone, bins.explained(signal_of(outcomes[:, 0], "regression")[:, None]))
    is_flag = np.count_nonzero(bins.totals(np.arange(len(rows))), axis=1) <= 4
    inquiry = _Inquiry(cv, references, alone, is_flag)
    return inquiry.single() or inquiry.stand_ins() or Suspects([], "")


@dataclass
class _Inquiry:
    """All figures are shares of the target's variance."""

    cv: ScreeningValidator
    references: References
    alone: np.ndarray  # What each column explains by itself.
    is_flag: np.ndarray  # Whether it has as few values as a yes or no target, or nearly.

    def unexplained(self, hidden: Collection[int] = ()) -> float:
        trivial = _squared_error(self.cv, self.cv.trivial())
        error = _squared_error(self.cv, self.references.without(hidden))
        return min(error / trivial, 1.0) if trivial else 1.0

    def unexplained_by(self, places: Collection[int]) -> float:
        return self.unexplained(set(range(len(self.alone))) - set(places))

    def single(self) -> Suspects | None:
        alone, width, shares = self.alone, len(self.alone), self.references.shares()
        # Near copies hide each other, so they are tried together.
        near_copies = np.flatnonzero(alone > 0.95).tolist()
        proposals = [near_copies] if 1 < len(near_copies) <= width / 3 else []
        for place in dict.fromkeys([int(shares.argmax()), int(alone.argmax())]):
            if shares[place] > 0.2 or alone[place] > 0.9:
                proposals.append([place])
        for places in proposals:
            if self._replaces(places):
                return Suspects(places, "replaces", self._heirs(places))
            if len(places) == 1 and width >= _MANY_COLUMNS and self._dominates(places[0]):
                return Suspects(places, "dominates")
        return None

    def _replaces(self, places: list[int]) -> bool:
        width, with_all, without = len(self.alone), self.unexplained(), self.unexplained(places)
        its_part, their_part = without - with_all, 1 - without
        own, next_best = self.alone[places].min(), np.delete(self.alone, places).max()
        if own > 0.95 and 1 - next_best > 3 * (1 - own) and their_part > 0.3:
            return True
        stands_alone = (own > 0.9 and next_best < 0.75) or (own > 0.6 and next_best < own / 3)
        if not (its_part > max(0.4 * without, 0.01) or stands_alone):
            return False
        by_itself = self.unexplained_by(places)
        if their_part > 0.1 and own > 0.45 and by_itself - with_all < 0.3 * their_part:
            return True
        if their_part > 0.1:
            return by_itself < 0.02 and width > 2
        # Where the others have nothing to lose, only a nearly perfect column is in doubt. One true
        # cause may well settle a number, but seldom a yes or no.
        nearly = 0.12 if width > 5 else 0.02
        if self.cv.data.n_classes == 2:
            nearly = 0.4 if self.is_flag[places].all() and width > 5 else 0.2
        return min(by_itself, 1 - own) < nearly and width > 2

    def _dominates(self, place: int) -> bool:
        with_all, without = self.unexplained(), self.unexplained([place])
        its_part, explained = without - with_all, 1 - with_all
        if not (its_part > max(0.35 * explained, 0.15) and 1 - without > 0.2 * explained):
            return False
        rivals = [one for one in np.argsort(-self.references.shares())[:3] if one != place][:2]
        return all(6 * (self.unexplained([one]) - with_all) < its_part for one in rivals)

    def _heirs(self, places: list[int]) -> list[int]:
        if 1 - self.unexplained(places) < 0.7 * (1 - self.unexplained()):
            return []
        shares = self.references.shares(hidden=places)
        return [int(place) for place in np.argsort(-shares)[:3] if shares[place] > 0.1]

    def stand_ins(self) -> Suspects | None:
        """Leaks hide each other: take one away, and the next takes over. So take them away in
        turn, and see whether the score at last collapses.
        """
        most = min(_MOST_STAND_INS, len(self.alone) // 3)
        places = [int(self.references.shares().argmax())]
        if most < 2 or self.alone[places[0]] < 0.5 or (with_all := self.unexplained()) > 0.3:
            return None
        if self.unexplained(places) - with_all > 0.4:  # Nothing stands in for it.
            return None
        while len(places) < most:
            places.append(int(self.references.shares(hidden=places).argmax()))
            without = self.unexplained(places)
            if without - with_all > 0.4:
                is_enough = self.unexplained_by(places) - with_all < 0.15 * (without - with_all)
                return Suspects(places, "stand in") if is_enough else None
        return None


def _squared_error(cv: ScreeningValidator, trial: Trial) -> float:
    rows = cv.rows(cv.measuring_folds)
    residuals = cv.data.residuals(rows, cv.predictions(trial, cv.measuring_folds))
    return float(np.average((residuals**2).sum(axis=1), weights=cv.data.weights_of(rows)))
