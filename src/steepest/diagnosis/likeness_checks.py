"""Checks on rows that depend on each other, each with the score that another split would give."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.diagnosis.references import References
from steepest.diagnosis.results import Finding
from steepest.diagnosis.validator import ScreeningValidator
from steepest.diagnosis.verdict import score_of
from steepest.model_selection.bins import bin_table
from steepest.model_selection.dependence import find_twins, is_calendar
from steepest.model_selection.sampling import subsample
from steepest.model_selection.splits import SplitPlan
from steepest.model_selection.trials import SkippedError, Trial
from steepest.report import count, listed, percent

_FLATTERS = 1.1  # A split that gives this many times the error is worth asking about.
_STRETCHES = 10


@dataclass
class LikenessChecks:
    cv: ScreeningValidator
    main: Trial
    references: References
    X_with_source: Any = None

    def repeats(self) -> list[Finding]:
        cv = self.cv
        plan, rows = cv.plan, len(cv.data.y)
        twins = plan.unit if plan.kind == "twins" else None
        if plan.kind not in ("twins", "strata", "random"):
            twins = find_twins(cv.table(), cv.data.y)
        repeats = 0 if twins is None else rows - len(np.unique(twins))
        if repeats < max(5, 0.01 * rows):
            return []
        message = (
            f"{count(repeats, 'training row')} ({percent(repeats / rows)}) repeat an earlier row."
        )
        evidence: dict[str, Any] = {"rows": repeats, "share": repeats / rows}
        if plan.kind == "twins":
            scores, words = self._at_random("with each kept beside its twin")
            message, evidence = f"{message} {words}", evidence | scores
        return [Finding("duplicate-rows", [], message, evidence)]

    def sources(self) -> list[Finding]:
        plan = self.cv.plan
        if (source := plan.source) is None or (plan.kind == "time" and not source.is_new):
            return []
        names, sources = list(source.columns), len(np.unique(source.unit))
        rows = count(len(source.unit), "training row")
        message = f"To judge by {listed(map(repr, names))}, the {rows} have {sources:,} sources."
        if plan.kind == "groups":
            scores, words = self._at_random("for new sources")
            return [
                Finding(
                    "repeated-source", names, f"{message} {words}", {"sources": sources} | scores
                )
            ]
        scores, words = self._more_strictly(plan.by("groups", source.unit, ""), "for new ones")
        message += f" Will you predict for these, or for new ones? {words}"
        return (
            [Finding("repeated-source", names, message, {"sources": sources} | scores)]
            if scores["flatters"]
            else []
        )

    def time_order(self) -> list[Finding]:
        plan = self.cv.plan
        if plan.kind != "time":
            return self._file_order()
        evidence, words = self._at_random("forward in time")
        message = f"The rows are a time series, so they are validated {plan.reason}. {words}"
        return [Finding("time-order", list(plan.columns), message, evidence), *self._drift()]

    def _error_under(self, plan: SplitPlan, X: Any = None) -> float:
        cv = self.cv
        other = dataclasses.replace(cv, folds=plan.folds(max(len(cv.folds), 3), cv.seed), cache={})
        return other.error(Trial(estimator=self.main.estimator, X=X), other.curve_folds)

    def _at_random(self, honestly: str) -> tuple[dict[str, Any], str]:
        """The error that a careless split would have reported."""
        cv = self.cv
        try:
            careless = cv.plan.by("random", np.arange(len(cv.data.y)), "")
            flattering = self._error_under(careless, self.X_with_source)
        except SkippedError as why:
            return {"skipped": str(why)}, ""
        honest, metric = cv.error(self.main, cv.measuring_folds), cv.metric
        words = (
            f"The {metric.label} is {score_of(metric, honest)} {honestly}; "
            f"a random split would have said {score_of(metric, flattering)}."
        )
        return {"honest": honest, "at_random": flattering}, words

    def _more_strictly(self, plan: SplitPlan, case: str) -> tuple[dict[str, Any], str]:
        cv, metric = self.cv, self.cv.metric
        now, strict = cv.error(self.main, cv.measuring_folds), self._error_under(plan)
        scores = score_of(metric, now), score_of(metric, strict)
        words = f"The {metric.label} is {scores[0]} as validated, and {scores[1]} {case}."
        return {"validated": now, "strict": strict, "flatters": strict > _FLATTERS * now}, words

    def _file_order(self) -> list[Finding]:
        """With no time column, errors that run in streaks show that the rows' order matters."""
        cv = self.cv
        if cv.plan.kind == "groups" or cv.plan.source or self._is_merely_sorted():
            return []
        # The best model's errors, since a poor one's follow any column that the file is sorted by.
        working = [
            trial for trial in (self.main, *self.references.trials.values()) if not trial.failures
        ]
        best = min(working, key=lambda trial: cv.error(trial, cv.measuring_folds))
        rows = cv.rows(cv.measuring_folds)
        residuals = cv.data.residuals(rows, cv.predictions(best, cv.measuring_folds))[
            np.argsort(rows)
        ]
        ranks = pl.Series(residuals[:, residuals.std(axis=0).argmax()]).rank().to_numpy()
        rows = np.sort(rows)
        pairs = np.flatnonzero((np.diff(rows) == 1) & (np.diff(cv.plan.unit[rows]) != 0))
        if len(pairs) < 100:
            return []
        alike = float(np.corrcoef(ranks[pairs], ranks[pairs + 1])[0, 1])
        if not alike > max(0.25, 5 / len(pairs) ** 0.5):
            return []
        stretch = np.arange(len(cv.data.y)) * _STRETCHES // len(cv.data.y)
        scores, words = self._more_strictly(
            cv.plan.by("groups", stretch, ""), "with whole stretches of rows held out"
        )
        message = (
            f"Neighbouring rows have similar errors (correlation {alike:.2f}), so they seem to be "
            f"in order of time, place or source. {words} If new rows will lie outside these, name "
            "a time or group column to validate by; a column that numbers the rows will do."
        )
        return [Finding("time-order", [], message, {"correlation": alike} | scores)]

    def _is_merely_sorted(self) -> bool:
        """By the target, by whether it has its commonest value, or by one of very few columns."""
        cv = self.cv
        y, frame = cv.data.y, cv.data.frame
        changes, (values, counts) = np.sign(np.diff(y)), np.unique(y, return_counts=True)
        is_commonest = y == values[counts.argmax()]
        return bool(
            abs(changes.sum()) == np.abs(changes).sum()
            or np.count_nonzero(changes) < 4 * (cv.data.n_classes or 0)
            or (is_commonest.mean() > 0.2 and np.count_nonzero(np.diff(is_commonest)) <= 2)
            or (frame.width <= 2 and any(one.is_sorted() for one in frame))
        )

    def _drift(self) -> list[Finding]:
        """Columns whose values in the last quarter of the time differ from those before."""
        cv = self.cv
        rows = subsample(np.arange(len(cv.data.y)), 20_000)
        frame, when = cv.table()[rows], cv.plan.unit[rows]
        late = when > np.quantile(when, 0.75)
        names = [
            column.name for column in frame if not (is_calendar(column) or cv.is_key(column.name))
        ]
        if late.sum() < 30 or not names:
            return []
        bins = bin_table(frame.select(names))
        before, after = (bins.totals(np.flatnonzero(part)) / part.sum() for part in (~late, late))
        # Kolmogorov's distance for ordered columns; the largest change of a share for the others.
        change = after - before
        distance = np.abs(np.where(bins.ordered[:, None], change.cumsum(axis=1), change)).max(
            axis=1
        )
        order = np.argsort(-distance, kind="stable")
        moved = {
            names[at]: float(distance[at])
            for at in order
            if distance[at] > max(0.25, 2.5 / late.sum() ** 0.5)
        }
        if not moved:
            return []
        message = (
            f"The values of {listed(map(repr, moved))} have shifted in the latest quarter of "
            "the rows. "
            "Expect the model to age, and retrain it as rows arrive."
        )
        return [Finding("drift", list(moved), message, {"distance": moved})]
