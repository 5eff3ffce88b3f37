"""The clock of a search with a budget: what is left, and what must be kept for after it."""

import time

import numpy as np

from steepest.automl.candidates import Candidate
from steepest.model_selection.cross_validation import CrossValidator

_CANDIDATES_IN_A_BUDGET = 12  # So many, with their final fits, take the whole budget.
_MAX_DIAGNOSIS_SHARE, _MARGIN = 0.3, 0.05
FINAL_FITS = 2.25  # In training sets: one fit on those rows, and one with the test rows too.
_FINAL_ROWS = FINAL_FITS * 1.15  # A final fit takes a few more rounds.


class Budget:
    """With ``seconds`` of None, there is always time."""

    def __init__(self, seconds: float | None, diagnosis_fits: float, threads: int) -> None:
        self.is_limited, self._seconds = seconds is not None, (seconds or np.inf) * (1 - _MARGIN)
        self._diagnosis_fits, self._threads = diagnosis_fits, min(threads, 4)
        self._started, self._reserved, self._refit_factor = time.perf_counter(), 0.0, 0.0

    def share_spent(self) -> float:
        return min((time.perf_counter() - self._started) / self._seconds, 1.0)

    def _left(self) -> float:
        return self._seconds - (time.perf_counter() - self._started)

    def spare(self, running: float = 0.0) -> float:
        """The seconds for more candidates, if one that has been ``running`` so long is refitted."""
        return self._left() - self._reserved - running * self._refit_factor

    def effort(self, work: float) -> float:
        """How many times ``work`` each candidate may have."""
        allowed = self.spare() * self._threads / _CANDIDATES_IN_A_BUDGET
        return max(allowed / work, 0.05) if self.is_limited else 1.0

    def reserve(self, cv: CrossValidator, members: list[Candidate], best: Candidate) -> None:
        """Keep time to fit this blend twice, and to diagnose ``best``."""
        self._refit_factor = _FINAL_ROWS * len(cv.data) / _rows_fitted(cv, None)
        self._reserved = self._fitting(cv, members) + self._diagnosis(cv, best)

    def room(self, cv: CrossValidator, members: list[Candidate], best: Candidate) -> float:
        """How many times their work in validation the members may take in their final fits."""
        return max(1.0, (self._left() - self._diagnosis(cv, best)) / self._fitting(cv, members))

    def _fitting(self, cv: CrossValidator, members: list[Candidate]) -> float:
        each = [_FINAL_ROWS * len(cv.data) * _seconds_by_row(cv, one) for one in members]
        return max(*each, sum(each) / self._threads)

    def _diagnosis(self, cv: CrossValidator, best: Candidate) -> float:
        if not self._diagnosis_fits:
            return 0.0
        one_fit = _seconds_by_row(cv, best) * _rows_fitted(cv, None) / len(cv.folds)
        # Its checks have reference models of their own, however quick the best candidate is.
        checks = 0.5 + min(cv.data.frame.width * len(cv.data) / 2e5, 3)
        seconds = self._diagnosis_fits * one_fit / self._threads + checks
        return min(seconds, _MAX_DIAGNOSIS_SHARE * self._seconds)


def _rows_fitted(cv: CrossValidator, max_rows: int | None) -> float:
    return sum(min(len(training), max_rows or np.inf) for training, _ in cv.folds)


def _seconds_by_row(cv: CrossValidator, candidate: Candidate) -> float:
    """On one thread. A linear model's final fit is for one penalty, and not for a path of them."""
    path = 3 if candidate.family == "linear" and candidate.tunes else 1
    return candidate.seconds * candidate.threads / path / _rows_fitted(cv, candidate.max_rows)
