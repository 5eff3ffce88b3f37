"""Columns that may give the target away."""

import numpy as np

from steepest.diagnosis.bins import Bins
from steepest.diagnosis.references import References
from steepest.diagnosis.trials import Lab, Trial

_FEWEST_ROWS = 50
_MANY_COLUMNS = 10  # Among fewer, it is no surprise that one towers over the rest.


def find_suspects(
    lab: Lab, references: References, bins: Bins, rows: np.ndarray
) -> tuple[list[int], str]:
    """The places of the columns to ask the user about, and why: "replaces" or "dominates".

    A leak is a consequence of the target, so it makes the true causes redundant. An honest column,
    however strong, leaves the others their own part to explain. ``bins`` is of ``rows``.
    """
    width, shares = len(bins.names), references.shares()
    if width < 2 or len(rows) < _FEWEST_ROWS:
        return [], ""
    alone = bins.explained(lab.problem.outcomes(rows))
    trivial = _squared_error(lab, lab.trivial())

    def unexplained(trial: Trial) -> float:
        return min(_squared_error(lab, trial) / trivial, 1.0) if trivial else 1.0

    # Near copies hide each other, so they are tried together.
    near_copies = np.flatnonzero(alone > 0.95).tolist()
    candidates = [near_copies] if 1 < len(near_copies) <= width / 3 else []
    for place in dict.fromkeys([int(shares.argmax()), int(alone.argmax())]):
        if shares[place] > 0.2 or alone[place] > 0.9:
            candidates.append([place])
    with_all = unexplained(references.without([])) if candidates else 1.0
    for places in candidates:
        without = unexplained(references.without(places))
        its_part, their_part = without - with_all, 1 - without
        stands_alone = alone[places].min() > 0.9 and np.delete(alone, places).max() < 0.75
        if its_part > max(0.4 * without, 0.01) or stands_alone:
            by_itself = unexplained(references.without(set(range(width)) - set(places)))
            redundant = their_part > 0.1 and by_itself - with_all < 0.3 * their_part
            # Where the others have nothing to lose, only a nearly perfect column is in doubt.
            too_good = by_itself < (0.12 if their_part <= 0.1 and width > 5 else 0.02) and width > 2
            if redundant or too_good:
                return places, "replaces"
        towers = its_part > max(0.35 * (1 - with_all), 0.05) and their_part > 0.2 * (1 - with_all)
        if towers and width >= _MANY_COLUMNS and len(places) == 1:
            rivals = [place for place in np.argsort(-shares)[:3] if place != places[0]][:2]
            if all(
                6 * (unexplained(references.without([one])) - with_all) < its_part for one in rivals
            ):
                return places, "dominates"
    return [], ""


def _squared_error(lab: Lab, trial: Trial) -> float:
    rows = lab.rows(lab.every)
    residuals = lab.problem.residuals(rows, lab.predictions(trial, lab.every))
    return float(np.average((residuals**2).sum(axis=1), weights=lab.problem.weights_of(rows)))
