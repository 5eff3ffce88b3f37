"""Columns that cannot serve on new rows: row ids, and leaks that give the target away.

A leak is a consequence of the target, so it makes the true causes redundant. An honest column,
however strong, leaves the others their own part to explain. Ablations tell the two apart.
"""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steepest.diagnosis.checks.copies import find_copies
from steepest.diagnosis.checks.pairs import find_derived, find_suppressed_leak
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
_MAX_ROUNDS = 8
_MIN_FURTHER_R2 = 0.8


class _LeakCandidate(NamedTuple):
    columns: list[int]
    sign: str  # A key of ``_SIGNS``, "pair" or "formula".
    partner: int | None = None  # The column beside which it gives the target away.


def check_leaks(
    cv: ScreeningValidator,
    main: Trial,
    final: Trial,
    references: ReferenceModels,
    binned: BinnedTable,
    rows: np.ndarray,
    known: Collection[str],
) -> list[Finding]:
    """One finding for all leaks but the ``known`` columns. ``binned`` holds those of ``rows``."""
    series = cv.plan.timeline.keys if cv.plan.timeline else ()
    known = {*known, *cv.plan.columns, *series}  # A row's time, group and series always are.
    every = _find_leaks(cv, references, binned, rows)
    leaks = [leak for leak in every if any(binned.names[j] not in known for j in leak.columns)]
    if not leaks:
        return []
    columns = [j for leak in leaks for j in leak.columns if binned.names[j] not in known]
    names = [binned.names[index] for index in columns]
    verb, it = ("Is", "it") if len(names) == 1 else ("Are", "they")
    evidence, scores = _ablate(cv, main, final, references, columns)
    sentences = [
        f"{verb} {listed(map(repr, names), 8)} known at the moment you need a prediction?",
        _SIGNS.get(leaks[0].sign, ""),
        *(
            f"{binned.names[leak.columns[0]]!r} gives the target away beside "
            f"{binned.names[leak.partner]!r}."
            for leak in leaks
            if leak.partner is not None
        ),
        scores,
    ]
    if evidence.get("without", np.inf) > evidence.get("with", 0):
        sentences.append(f"If {it} can be known only later, the better score will not hold in use.")
    message, evidence = " ".join(filter(None, sentences)), evidence | {"sign": leaks[0].sign}
    return [Finding(code="target-leak", columns=names, message=message, evidence=evidence)]


def _find_leaks(
    cv: ScreeningValidator, references: ReferenceModels, binned: BinnedTable, rows: np.ndarray
) -> list[_LeakCandidate]:
    """Hide each leak and look again, since one may mask another."""
    copies = [binned.names.index(one) for one in find_copies(cv.table(), cv.data.y, cv.metric.task)]
    leaks = [_LeakCandidate(copies, "copies")] if copies else []
    if len(rows) < _MIN_ROWS:
        return leaks
    frame, outcomes = cv.table()[rows], cv.data.outcomes(rows)
    r2 = plain_r2 = binned.univariate_r2(outcomes)
    if cv.data.classes is None:
        # A grade cut from a skewed target explains its ranks, but little of its variance.
        ranks = robust_target(outcomes[:, 0], "regression")
        r2 = np.maximum(r2, binned.univariate_r2(ranks[:, None]))
    is_flag = np.count_nonzero(binned.histogram(np.arange(len(rows))), axis=1) <= 4
    hidden, derived = set(copies), dict[int, tuple[int, ...]]()
    for _ in range(_MAX_ROUNDS):
        if frame.width - len(hidden) < 2:
            break
        search = _LeakSearch(
            cv=cv, references=references, all_r2=r2, is_flag=is_flag, hidden=hidden
        )
        leak = search.find_single() or search.find_redundant_set()
        # Beside a leak that is found already, a column that is merely the next best is no suspect.
        if leak and leaks and r2[leak.columns].min() < _MIN_FURTHER_R2:
            leak = None
        # Among a few measurements, it is often a ratio that tells classes apart.
        may_pair = leaks or not cv.data.classes or frame.width >= _MIN_COLUMNS_TO_DOMINATE
        if may_pair and not leak:
            pair = find_suppressed_leak(frame, outcomes, plain_r2, hidden)
            leak = _LeakCandidate([pair[0]], "pair", pair[1]) if pair else None
        if not leak:
            break
        # A formula of other columns, such as one that a next step advised, knows no more than they.
        if not (derived or leaks) and (derived := find_derived(frame)):
            hidden = {*derived}
        else:
            leaks.append(leak)
            hidden = {*hidden, *leak.columns}
    leaking = hidden - derived.keys()
    tainted = []
    for index in sorted(derived):  # A formula's own inputs are mostly earlier columns.
        if leaking.intersection(derived[index]):
            leaking.add(index)
            tainted.append(index)
    return [*leaks, _LeakCandidate(tainted, "formula")] if tainted else leaks


@dataclass(kw_only=True)
class _LeakSearch:
    """Ablations of the reference model. All figures are shares of the target's variance."""

    cv: ScreeningValidator
    references: ReferenceModels
    all_r2: np.ndarray  # Of each column by itself.
    is_flag: np.ndarray  # Whether each column has at most four values.
    hidden: set[int]  # Columns that count as dropped.

    @property
    def n_columns(self) -> int:
        return len(self.all_r2) - len(self.hidden)

    @property
    def univariate_r2(self) -> np.ndarray:
        return np.where(np.isin(np.arange(len(self.all_r2)), [*self.hidden]), 0, self.all_r2)

    def importances(self, without: Collection[int] = ()) -> np.ndarray:
        return self.references.importances(without={*self.hidden, *without})

    def unexplained(self, without: Collection[int] = ()) -> float:
        """1 − R² of the reference model without these columns."""
        variance = _mean_squared_error(self.cv, self.cv.mean_model())
        error = _mean_squared_error(self.cv, self.references.ablation({*self.hidden, *without}))
        return min(error / variance, 1.0) if variance else 1.0

    def unexplained_by(self, columns: Collection[int]) -> float:
        """1 − R² of the reference model on these columns alone."""
        return self.unexplained(without=set(range(len(self.all_r2))) - set(columns))

    def find_single(self) -> _LeakCandidate | None:
        r2, importances = self.univariate_r2, self.importances()
        # Near copies of the target mask each other's ablations, so they are tried together.
        near_copies = np.flatnonzero(r2 > 0.95).tolist()
        # In a series, all columns that have a trend look so.
        most = self.n_columns / 3 if self.cv.is_time_series else self.n_columns - 2
        candidates = [near_copies] if 1 < len(near_copies) <= most else []
        for column in dict.fromkeys([int(importances.argmax()), int(r2.argmax())]):
            if importances[column] > 0.2 or r2[column] > 0.9:
                candidates.append([column])
        for columns in candidates:
            if self._replaces_others(columns):
                return _LeakCandidate(columns, "replaces")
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
        top = np.argsort(-self.importances())[:3]
        runners_up = [other for other in top if other != column][:2]
        return all(6 * (self.unexplained([other]) - with_all) < unique_r2 for other in runners_up)

    def find_redundant_set(self) -> _LeakCandidate | None:
        """Leaks that mask each other: drop the top column in turn, until R² has fallen by 0.4."""
        max_size = min(_MAX_REDUNDANT_LEAKS, self.n_columns // 3)
        columns = [int(self.importances().argmax())]
        if max_size < 2 or self.univariate_r2[columns[0]] < 0.5:
            return None
        with_all = self.unexplained()
        if with_all > 0.3 or self.unexplained(columns) - with_all > 0.4:
            return None  # The fit is not suspiciously good, or the top column has no surrogate.
        while len(columns) < max_size:
            columns.append(int(self.importances(without=columns).argmax()))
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
    cv: ScreeningValidator, main: Trial, final: Trial, references: ReferenceModels
) -> list[Finding]:
    names = cv.table().columns
    columns = [index for index, name in enumerate(names) if cv.data.is_id(name)]
    if not columns or len(columns) == len(names):
        return []
    ids = [names[index] for index in columns]
    evidence, scores = _ablate(cv, main, final, references, columns)
    what = "looks like a row id" if len(ids) == 1 else "look like row ids"
    message = f"{listed(map(repr, ids))} {what}, which can say nothing about new rows. {scores}"
    return [Finding(code="id-column", columns=ids, message=message.strip(), evidence=evidence)]


def _ablate(
    cv: ScreeningValidator,
    main: Trial,
    final: Trial,
    references: ReferenceModels,
    columns: list[int],
) -> tuple[dict[str, Any], str]:
    """The errors with and without ``columns``, as a finding's evidence and as a sentence."""
    folds, metric = cv.measuring_folds, cv.metric
    ablated = Trial(estimator=without_columns(main.estimator, columns))
    try:
        errors = {"with": cv.error(final, folds), "without": cv.error(ablated, folds)}
    except SkippedError as reason:
        return {"skipped": str(reason)}, ""
    # Hyperparameters that suit a leak, such as very many rounds, can overfit badly without it.
    # Then the reference model shows better what the other columns are worth.
    with contextlib.suppress(SkippedError):
        if errors["without"] > cv.error(cv.mean_model(), folds):
            reference = cv.error(references.ablation(columns), folds)
            errors["without"] = min(errors["without"], reference)
    with_it, without_it = (metric.format_error(error) for error in errors.values())
    it = "it" if len(columns) == 1 else "them"
    return errors, f"The {metric.label} is {with_it} with {it} and {without_it} without."
