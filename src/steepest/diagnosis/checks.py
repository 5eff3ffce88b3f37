"""Checks on the data. Each gives findings with a stable code, or raises ``Skipped``."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.diagnosis.bins import Bins, bin_table
from steepest.diagnosis.columns import spread_over
from steepest.diagnosis.copies import find_copies
from steepest.diagnosis.dependence import find_twins
from steepest.diagnosis.leaks import find_suspects
from steepest.diagnosis.references import References
from steepest.diagnosis.results import Finding, Skipped
from steepest.diagnosis.steps import without
from steepest.diagnosis.trials import Lab, Trial
from steepest.diagnosis.verdict import score_of
from steepest.report import count, listed, percent


@dataclass
class Checks:
    lab: Lab
    main: Trial
    references: References

    def leaks(self, bins: Bins, rows: np.ndarray) -> list[Finding]:
        problem = self.lab.problem
        frame = problem.table()
        copies = find_copies(frame, problem.y, problem.metric.task)
        places, why = [frame.columns.index(name) for name in copies], "copies"
        if not copies:
            places, why = find_suspects(self.lab, self.references, bins, rows)
        if not places:
            return []
        names = [frame.columns[place] for place in places]
        subject, it = listed(map(repr, names)), "it" if len(names) == 1 else "they"
        verb = "Is" if len(names) == 1 else "Are"
        observation = {
            "copies": "The target is repeated there.",
            "replaces": "The other columns have almost nothing left to add.",
            "dominates": "No other column matters nearly as much.",
        }[why]
        evidence, scores = self._with_and_without(places)
        message = (
            f"{verb} {subject} known at the moment you need a prediction? {observation} {scores} "
            f"If {it} can be known only afterwards, the better score will not hold in use."
        )
        return [Finding("target-leak", names, message.replace("  ", " "), evidence | {"sign": why})]

    def ids(self) -> list[Finding]:
        problem = self.lab.problem
        names = problem.table().columns
        places = [at for at, name in enumerate(names) if problem.is_id(name)]
        if not places or len(places) == len(names):
            return []
        ids = [names[place] for place in places]
        evidence, scores = self._with_and_without(places)
        what = "looks like a row id" if len(ids) == 1 else "look like row ids"
        message = f"{listed(map(repr, ids))} {what}, which can say nothing about new rows. {scores}"
        return [Finding("id-column", ids, message.strip(), evidence)]

    def repeats(self) -> list[Finding]:
        problem = self.lab.problem
        plan, rows = problem.plan, len(problem.y)
        twins = plan.unit if plan.kind == "twins" else None
        if plan.kind not in ("twins", "strata", "random"):
            twins = find_twins(problem.table(), problem.y)
        repeats = 0 if twins is None else rows - len(np.unique(twins))
        if repeats < max(2, 0.005 * rows):
            return []
        message = f"{count(repeats, 'row')} ({percent(repeats / rows)}) repeat an earlier row."
        evidence: dict[str, Any] = {"rows": repeats, "share": repeats / rows}
        if plan.kind == "twins":
            scores, words = self._split_at_random("with each kept beside its twin")
            message, evidence = f"{message} {words}", evidence | scores
        return [Finding("duplicate-rows", [], message, evidence)]

    def time_order(self) -> list[Finding]:
        plan = self.lab.problem.plan
        if plan.kind != "time":
            return self._file_order()
        evidence, words = self._split_at_random("forward in time")
        message = f"The rows are a time series, so they are validated {plan.reason}. {words}"
        return [Finding("time-order", list(plan.columns), message, evidence), *self._drift()]

    def rare_classes(self) -> list[Finding]:
        problem = self.lab.problem
        if problem.classes is None:
            return []
        sizes = np.bincount(problem.y, minlength=len(problem.classes))
        rare = np.flatnonzero((sizes < 10) | (sizes <= 0.1 * sizes.mean()))
        if not len(rare):
            return []
        rare = rare[np.argsort(sizes[rare], kind="stable")]
        named = listed(
            f"{problem.classes[int(code)]!r} ({count(int(sizes[code]), 'row')})" for code in rare
        )
        subject = f"The class {named} is" if len(rare) == 1 else f"The classes {named} are"
        rows = self.lab.rows(self.lab.every)
        actual = problem.y[rows]
        hits = (problem.metric.labels(self.lab.predictions(self.main, self.lab.every)) == actual)[
            np.isin(actual, rare)
        ]
        message = (
            f"{subject} rare, so the overall score says little about "
            f"{'it' if len(rare) == 1 else 'them'}."
        )
        evidence: dict[str, Any] = {
            "rows": {problem.classes[int(code)]: int(sizes[code]) for code in rare}
        }
        if len(hits):
            message += (
                f" In validation the model finds {hits.sum():,} of {count(len(hits), 'such row')}."
            )
            evidence["recall"] = float(hits.mean())
        return [Finding("rare-class", [], message, evidence)]

    def _with_and_without(self, places: list[int]) -> tuple[dict[str, Any], str]:
        lab, metric = self.lab, self.lab.problem.metric
        blind = Trial(without(self.main.estimator, places))
        try:
            errors = {
                "with": lab.error(self.main, lab.every),
                "without": lab.error(blind, lab.every),
            }
        except Skipped as why:
            return {"skipped": str(why)}, ""
        with_it, without_it = (score_of(metric, error) for error in errors.values())
        it = "it" if len(places) == 1 else "them"
        return errors, f"The {metric.label} is {with_it} with {it} and {without_it} without."

    def _split_at_random(self, honestly: str) -> tuple[dict[str, Any], str]:
        """The error that a careless split would have reported, on the same validation rows."""
        lab, problem = self.lab, self.lab.problem
        careless = dataclasses.replace(problem.plan, kind="random", unit=np.arange(len(problem.y)))
        other = Lab(problem, careless.folds(max(len(lab.folds), 3), lab.seed), lab.seed, lab.n_jobs)
        try:
            flattering = other.error(Trial(self.main.estimator), other.drawing)
        except Skipped as why:
            return {"skipped": str(why)}, ""
        honest, metric = lab.error(self.main, lab.every), problem.metric
        words = (
            f"The {metric.label} is {score_of(metric, honest)} {honestly}; "
            f"a random split would have said {score_of(metric, flattering)}."
        )
        return {"honest": honest, "at_random": flattering}, words

    def _file_order(self) -> list[Finding]:
        """With no time column, errors that run in streaks show that the rows' order matters."""
        lab, problem = self.lab, self.lab.problem
        y = problem.y
        changes = np.sign(np.diff(y))
        by_target = abs(changes.sum()) == np.abs(changes).sum() or np.count_nonzero(changes) < 2 * (
            problem.n_classes or 0
        )
        if by_target or problem.plan.kind == "groups":
            return []
        # The best model's errors, since a poor one's follow any column that the file is sorted by.
        working = [
            trial for trial in (self.main, *self.references.trials.values()) if not trial.failures
        ]
        best = min(working, key=lambda trial: lab.error(trial, lab.every))
        rows = lab.rows(lab.every)
        residuals = problem.residuals(rows, lab.predictions(best, lab.every))[np.argsort(rows)]
        ranks = pl.Series(residuals[:, residuals.std(axis=0).argmax()]).rank().to_numpy()
        rows = np.sort(rows)
        pairs = np.flatnonzero((np.diff(rows) == 1) & (np.diff(problem.plan.unit[rows]) != 0))
        if len(pairs) < 100:
            return []
        alike = float(np.corrcoef(ranks[pairs], ranks[pairs + 1])[0, 1])
        by_a_column = (
            problem.frame is not None
            and problem.frame.width <= 2
            and any(column.is_sorted() for column in problem.frame)
        )
        if by_a_column or not alike > max(0.25, 5 / len(pairs) ** 0.5):
            return []
        message = (
            f"Neighbouring rows have similar errors (correlation {alike:.2f}), so the rows seem to "
            "be in order of time or place, and the score may be too good for later rows. "
            "Name a time or group column to validate by."
        )
        return [Finding("time-order", [], message, {"correlation": alike})]

    def _drift(self) -> list[Finding]:
        """Columns whose values in the last quarter of the time differ from those before."""
        problem = self.lab.problem
        rows = spread_over(np.arange(len(problem.y)), 20_000)
        frame, when = problem.table()[rows], problem.plan.unit[rows]
        late = when > np.quantile(when, 0.75)
        names = [
            column.name
            for column in frame
            if not column.dtype.is_temporal()
            and column.name not in problem.plan.columns
            and not problem.is_id(column.name)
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
