"""Checks on the data. Each gives findings with a stable code, or raises ``SkippedError``."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.diagnosis.copies import find_copies
from steepest.diagnosis.leaks import SIGNS, Suspects, find_suspects
from steepest.diagnosis.references import References
from steepest.diagnosis.results import Finding
from steepest.diagnosis.steps import without
from steepest.diagnosis.validator import ScreeningValidator
from steepest.diagnosis.verdict import score_of
from steepest.model_selection.bins import Bins
from steepest.model_selection.trials import SkippedError, Trial
from steepest.report import count, listed


@dataclass
class Checks:
    cv: ScreeningValidator
    main: Trial
    references: References

    def leaks(self, bins: Bins, rows: np.ndarray) -> list[Finding]:
        cv = self.cv
        frame = cv.table()
        copies = find_copies(frame, cv.data.y, cv.metric.task)
        suspects = Suspects([frame.columns.index(name) for name in copies], "copies")
        places, why, heirs = (
            suspects if copies else find_suspects(self.cv, self.references, bins, rows)
        )
        if not places:
            return []
        names = [frame.columns[place] for place in places]
        subject, it = listed(map(repr, names)), "it" if len(names) == 1 else "they"
        verb = "Is" if len(names) == 1 else "Are"
        evidence, scores = self._with_and_without(places)
        if evidence.get("without", np.inf) > evidence.get("with", 0):
            outlook = f"If {it} can be known only later, the better score will not hold in use."
        else:
            outlook = "So other columns can take over, and may give the target away too."
        message = (
            f"{verb} {subject} known at the moment you need a prediction? {SIGNS[why]} {scores} "
            + outlook
        )
        if heirs:
            others = listed(repr(frame.columns[place]) for place in heirs)
            message += f" The model would then lean on {others}: ask the same there."
        return [Finding("target-leak", names, message.replace("  ", " "), evidence | {"sign": why})]

    def ids(self) -> list[Finding]:
        cv = self.cv
        names = cv.table().columns
        places = [at for at, name in enumerate(names) if cv.data.is_id(name)]
        if not places or len(places) == len(names):
            return []
        ids = [names[place] for place in places]
        evidence, scores = self._with_and_without(places)
        what = "looks like a row id" if len(ids) == 1 else "look like row ids"
        message = f"{listed(map(repr, ids))} {what}, which can say nothing about new rows. {scores}"
        return [Finding("id-column", ids, message.strip(), evidence)]

    def rare_classes(self) -> list[Finding]:
        cv = self.cv
        if cv.data.classes is None:
            return []
        sizes = np.bincount(cv.data.y, minlength=len(cv.data.classes))
        rare = np.flatnonzero((sizes < 10) | (sizes <= 0.1 * sizes.mean()))
        if len(rare) in (0, len(sizes)):
            return []
        rare = rare[np.argsort(sizes[rare], kind="stable")]
        named = listed(
            f"{cv.data.classes[int(code)]!r} ({count(int(sizes[code]), 'training row')})"
            for code in rare
        )
        subject = f"The class {named} is" if len(rare) == 1 else f"The classes {named} are"
        rows = self.cv.rows(self.cv.measuring_folds)
        actual = cv.data.y[rows]
        hits = (
            cv.metric.labels(self.cv.predictions(self.main, self.cv.measuring_folds)) == actual
        )[np.isin(actual, rare)]
        message = (
            f"{subject} rare, so the overall score says little about "
            f"{'it' if len(rare) == 1 else 'them'}."
        )
        evidence: dict[str, Any] = {
            "rows": {cv.data.classes[int(code)]: int(sizes[code]) for code in rare}
        }
        if len(hits):
            message += (
                f" In validation the model finds {hits.sum():,} of {count(len(hits), 'such row')}."
            )
            evidence["recall"] = float(hits.mean())
        return [Finding("rare-class", [], message, evidence)]

    def _with_and_without(self, places: list[int]) -> tuple[dict[str, Any], str]:
        cv, metric = self.cv, self.cv.metric
        blind = Trial(estimator=without(self.main.estimator, places))
        try:
            errors = {
                "with": cv.error(self.main, cv.measuring_folds),
                "without": cv.error(blind, cv.measuring_folds),
            }
        except SkippedError as why:
            return {"skipped": str(why)}, ""
        # Settings that suit a leak, such as endless boosting, can be absurd without it.
        with contextlib.suppress(SkippedError):
            if errors["without"] > cv.error(cv.trivial(), cv.measuring_folds):
                refitted = cv.error(self.references.without(places), cv.measuring_folds)
                errors["without"] = min(errors["without"], refitted)
        with_it, without_it = (score_of(metric, error) for error in errors.values())
        it = "it" if len(places) == 1 else "them"
        return errors, f"The {metric.label} is {with_it} with {it} and {without_it} without."
