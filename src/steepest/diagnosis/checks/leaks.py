"""Columns that cannot serve on new rows: row ids, and leaks that give the target away.

A leak is a consequence of the target, so it makes the true causes redundant. An honest column,
however strong, leaves the others their own part to explain. Ablations tell the two apart.
"""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steepest.diagnosis.checks.copies import find_copies
from steepest.diagnosis.columns import without_columns
from steepest.diagnosis.records import Finding
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import BinnedTable
from steepest.model_selection.dependence.grouping import robust_target
from steepest.model_selection.trials import SkippedError, Trial
from steepest.report import listed

_SIGNS = {
    "copies": "The target is repeated there.",
    "replaces": "The other columns have almost nothing left to add.",
    "dominates": "No other column matters nearly as much.",
    "stand in": "They stand in for each other, and the other columns have little to add.",
}
_MIN_ROWS = 50
_MIN_COLUMNS_TO_DOMINATE = 10  # Among fewer, one dominant column is no surprise.
_MAX_REDUNDANT_LEAKS = 4


class _LeakCandidate(NamedTuple):
    columns: list[int]
    sign: str  # A key of ``_SIGNS``.
    surrogates: Sequence[int] = ()  # Columns that take over when these are left out.


def check_leaks(
    cv: ScreeningValidator,
    main: Trial,
    references: ReferenceModels,
    binned: BinnedTable,
    rows: np.ndarray,
) -> list[Finding]:
    """``binned`` holds the features of ``rows``."""
    if (leak := _find_leak(cv, references, binned, rows)) is None:
        return []
    names = [binned.names[index] for index in leak.columns]
    verb, it = ("Is", "it") if len(names) == 1 else ("Are", "they")
    evidence, scores = _ablate(cv, main, references, leak.columns)
    if evidence.get("without", np.inf) > evidence.get("with", 0):
        outlook = f"If {it} can be known only later, the better score will not hold in use."
    else:
        outlook = "So other columns can take over, and may give the target away too."
    question = f"{verb} {listed(map(repr, names))} known at the moment you need a prediction?"
    message = f"{question} {_SIGNS[leak.sign]} {scores} {outlook}"
    if leak.surrogates:
        others = listed(repr(binned.names[index]) for index in leak.surrogates)
        message += f" The model would then lean on {others}: ask the same there."
    message, evidence = message.replace("  ", " "), evidence | {"sign": leak.sign}
    return [Finding(code="target-leak", columns=names, message=message, evidence=evidence)]


def _find_leak(
    cv: ScreeningValidator, references: ReferenceModels, binned: BinnedTable, rows: np.ndarray
) -> _LeakCandidate | None:
    if copies := find_copies(cv.table(), cv.data.y, cv.metric.task):
        return _LeakCandidate([binned.names.index(name) for name in copies], "copies")
    if len(binned.names) < 2 or len(rows) < _MIN_ROWS:
        return None
    outcomes = cv.data.outcomes(rows)
    r2 = binned.univariate_r2(outcomes)
    if cv.data.classes is None:
        # A grade cut from a skewed target explains its ranks, but little of its variance.
        ranks = robust_target(outcomes[:, 0], "regression")
        r2 = np.maximum(r2, binned.univariate_r2(ranks[:, None]))
    n_levels = np.count_nonzero(binned.histogram(np.arange(len(rows))), axis=1)
    search = _LeakSearch(cv=cv, references=references, univariate_r2=r2, is_flag=n_levels <= 4)
    return search.find_single() or search.find_redundant_set()


@dataclass(kw_only=True)
class _LeakSearch:
    """Ablations of the reference model. All figures are shares of the target's variance."""

    cv: ScreeningValidator
    references: ReferenceModels
    univariate_r2: np.ndarray
    is_flag: np.ndarray  # Whether each column has at most four values.

    @property
    def n_columns(self) -> int:
        return len(self.univariate_r2)

    def unexplained(self, without: Collection[int] = ()) -> float:
        """1 − R² of the reference model without these columns."""
        variance = _mean_squared_error(self.cv, self.cv.trivial())
        error = _mean_squared_error(self.cv, self.references.ablation(without))
        return min(error / variance, 1.0) if variance else 1.0

    def unexplained_by(self, columns: Collection[int]) -> float:
        """1 − R² of the reference model on these columns alone."""
        return self.unexplained(without=set(range(self.n_columns)) - set(columns))

    def find_single(self) -> _LeakCandidate | None:
        r2, importances = self.univariate_r2, self.references.importances()
        # Near copies of the target mask each other's ablations, so they are tried together.
        near_copies = np.flatnonzero(r2 > 0.95).tolist()
        candidates = [near_copies] if 1 < len(near_copies) <= self.n_columns / 3 else []
        for column in dict.fromkeys([int(importances.argmax()), int(r2.argmax())]):
            if importances[column] > 0.2 or r2[column] > 0.9:
                candidates.append([column])
        for columns in candidates:
            if self._replaces_others(columns):
                return _LeakCandidate(columns, "replaces", self._surrogates(columns))
            if len(columns) == 1 and self._dominates(columns[0]):
                return _LeakCandidate(columns, "dominates")
        return None

    def _replaces_others(self, columns: list[int]) -> bool:
        """Whether ``columns`` predict so well that the others add little."""
        with_all, without = self.unexplained(), self.unexplained(columns)
        unique_r2, others_r2 = without - with_all, 1 - without
        r2 = self.univariate_r2[columns].min()
        next_r2 = np.delete(self.univariate_r2, columns).max()
        if r2 > 0.95 and 1 - next_r2 > 3 * (1 - r2) and others_r2 > 0.3:
            return True
        stands_out = (r2 > 0.9 and next_r2 < 0.75) or (r2 > 0.6 and next_r2 < r2 / 3)
        if not (unique_r2 > max(0.4 * without, 0.01) or stands_out):
            return False
        alone = self.unexplained_by(columns)
        if others_r2 > 0.1:
            # Beside a leak, the others add under 30% of what they explain by themselves.
            others_are_redundant = r2 > 0.45 and alone - with_all < 0.3 * others_r2
            return bool(others_are_redundant or (alone < 0.02 and self.n_columns > 2))
        # The others explain too little for redundancy to show, so only a nearly perfect column is
        # suspect. The limit is looser for two classes, which one true cause seldom determines.
        limit = 0.12 if self.n_columns > 5 else 0.02
        if self.cv.data.n_classes == 2:
            limit = 0.4 if self.is_flag[columns].all() and self.n_columns > 5 else 0.2
        return min(alone, 1 - r2) < limit and self.n_columns > 2

    def _dominates(self, column: int) -> bool:
        """Whether dropping ``column`` costs over six times as much as either of the next two."""
        if self.n_columns < _MIN_COLUMNS_TO_DOMINATE:
            return False
        with_all, without = self.unexplained(), self.unexplained([column])
        unique_r2, total_r2 = without - with_all, 1 - with_all
        if not (unique_r2 > max(0.35 * total_r2, 0.15) and 1 - without > 0.2 * total_r2):
            return False
        top = np.argsort(-self.references.importances())[:3]
        runners_up = [other for other in top if other != column][:2]
        return all(6 * (self.unexplained([other]) - with_all) < unique_r2 for other in runners_up)

    def _surrogates(self, columns: list[int]) -> list[int]:
        """The most important of the other columns, if those keep 70% of the R²."""
        if 1 - self.unexplained(columns) < 0.7 * (1 - self.unexplained()):
            return []
        importances = self.references.importances(without=columns)
        return [int(index) for index in np.argsort(-importances)[:3] if importances[index] > 0.1]

    def find_redundant_set(self) -> _LeakCandidate | None:
        """Leaks that mask each other: drop the top column in turn, until R² has fallen by 0.4."""
        max_size = min(_MAX_REDUNDANT_LEAKS, self.n_columns // 3)
        columns = [int(self.references.importances().argmax())]
        if max_size < 2 or self.univariate_r2[columns[0]] < 0.5:
            return None
        with_all = self.unexplained()
        if with_all > 0.3 or self.unexplained(columns) - with_all > 0.4:
            return None  # The fit is not suspiciously good, or the top column has no surrogate.
        while len(columns) < max_size:
            columns.append(int(self.references.importances(without=columns).argmax()))
            unique_r2 = self.unexplained(columns) - with_all
            if unique_r2 > 0.4:
                others_add_little = self.unexplained_by(columns) - with_all < 0.15 * unique_r2
                return _LeakCandidate(columns, "stand in") if others_add_little else None
        return None


def _mean_squared_error(cv: ScreeningValidator, trial: Trial) -> float:
    rows = cv.rows(cv.measuring_folds)
    squares = cv.squared_errors(rows, cv.predictions(trial, cv.measuring_folds))
    return float(np.average(squares, weights=cv.data.weights_of(rows)))


def check_id_columns(
    cv: ScreeningValidator, main: Trial, references: ReferenceModels
) -> list[Finding]:
    names = cv.table().columns
    columns = [index for index, name in enumerate(names) if cv.data.is_id(name)]
    if not columns or len(columns) == len(names):
        return []
    ids = [names[index] for index in columns]
    evidence, scores = _ablate(cv, main, references, columns)
    what = "looks like a row id" if len(ids) == 1 else "look like row ids"
    message = f"{listed(map(repr, ids))} {what}, which can say nothing about new rows. {scores}"
    return [Finding(code="id-column", columns=ids, message=message.strip(), evidence=evidence)]


def _ablate(
    cv: ScreeningValidator, main: Trial, references: ReferenceModels, columns: list[int]
) -> tuple[dict[str, Any], str]:
    """The errors with and without ``columns``, as a finding's evidence and as a sentence."""
    folds, metric = cv.measuring_folds, cv.metric
    ablated = Trial(estimator=without_columns(main.estimator, columns))
    try:
        errors = {"with": cv.error(main, folds), "without": cv.error(ablated, folds)}
    except SkippedError as reason:
        return {"skipped": str(reason)}, ""
    # Hyperparameters that suit a leak, such as very many rounds, can overfit badly without it.
    # Then the reference model shows better what the other columns are worth.
    with contextlib.suppress(SkippedError):
        if errors["without"] > cv.error(cv.trivial(), folds):
            reference = cv.error(references.ablation(columns), folds)
            errors["without"] = min(errors["without"], reference)
    with_it, without_it = (metric.format_error(error) for error in errors.values())
    it = "it" if len(columns) == 1 else "them"
    return errors, f"The {metric.label} is {with_it} with {it} and {without_it} without."
