"""The order of the experiments: the model and its references; then all that rests on them."""

import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from steepest.core.threads import serial_blas
from steepest.diagnosis import learning, views
from steepest.diagnosis.checks import Checks
from steepest.diagnosis.columns import mix_rows
from steepest.diagnosis.gains import Candidate, measure
from steepest.diagnosis.importances import importances
from steepest.diagnosis.knobs import family_of, learner_of
from steepest.diagnosis.likeness_checks import LikenessChecks
from steepest.diagnosis.problem import Problem
from steepest.diagnosis.references import References
from steepest.diagnosis.results import Diagnosis, Errors, Finding, Skipped
from steepest.diagnosis.segments import find_segments, segment_finding
from steepest.diagnosis.steps import Search, switches, without_needless_switch
from steepest.diagnosis.trials import Fit, Lab, Trial, foreign_code
from steepest.diagnosis.verdict import GIVEN, NO_BETTER_MODEL, Evidence, judge, sizeable
from steepest.model_selection.bins import Bins, bin_table
from steepest.model_selection.metrics import METRICS, Estimate
from steepest.model_selection.sampling import subsample
from steepest.model_selection.splits import Fold

PARTS = ("verdict", "forecast", "findings")
_MOST_ROWS_SEARCHED = 10_000
_CELLS_SEARCHED = 1_000_000


@dataclass
class Examination:
    """One diagnosis of ``estimator``. Call ``run``.

    ``final_predictions`` has a row for each row of the problem: the out-of-fold predictions of the
    model that the user really has, when ``estimator`` only stands for it.
    """

    estimator: Any
    problem: Problem
    folds: Sequence[Fold]
    _: KW_ONLY
    baseline: float | None = None
    final_predictions: np.ndarray | None = None
    rows_given: int | None = None  # If the problem holds only some of the user's rows.
    may_change_metric: bool = False
    is_tuned: bool = False  # It has already beaten the reference families.
    parts: Collection[str] = PARTS
    most_knobs: int = 4
    may_rebuild: bool = True
    seed: int = 0
    n_jobs: int | None = None
    on_progress: Callable[[float], object] = lambda share: None

    def run(self) -> Diagnosis:
        problem = self.problem
        name = type(learner_of(self.estimator)).__name__
        self.result = Diagnosis(
            name, problem.metric, self.rows_given or len(problem.y), problem.plan.reason
        )
        self.result.findings += [
            Finding(note.code, list(note.columns), note.message, {})
            for note in problem.notes
            if note.code == "missing-marker"
        ]
        # Refits on few rows, or at odd settings, warn of things that the user did not ask for.
        with warnings.catch_warnings(), serial_blas(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                self._fit()
            except Skipped as why:
                self.result.skipped["Everything"] = str(why)
                self.result.reason = f"Nothing could be measured: {why}."
                return self.result
            self._experiment()
        return self.result

    def _fit(self) -> None:
        """Fit the model and the references, and measure the errors that the verdict rests on."""
        if not self.folds:
            raise Skipped("there are too few rows to hold some out")
        lab = self.lab = Lab(self.problem, self.folds, self.seed, self.n_jobs)
        main = self.main = self.final = Trial(
            self.estimator, keep_models=True, same_head=True, for_a_curve=True
        )
        rivals = "verdict" in self.parts and not self.is_tuned
        self.references = References(lab, self.estimator, rivals)
        needed = self.references.trials.values() if set(self.parts) - {"forecast"} else ()
        lab.run([main, *needed], lab.every)
        if main.failures:
            self.result.skipped["Some folds"] = main.failures[min(main.failures)]
            if not main.fits:
                raise Skipped(self.result.skipped.pop("Some folds"))
            lab.use(main.fits)
        if self.final_predictions is not None:
            given = self.final_predictions
            self.final = Trial(
                None, fits={fold: Fit(given[self.folds[fold][1]]) for fold in lab.every}
            )
        self.rows, self.predictions = lab.rows(lab.every), lab.predictions(self.final, lab.every)
        if self.may_change_metric and self.problem.metric.name == "log_loss":
            self._avoid_infinite_loss()
        self.now = lab.interval(self.final, lab.every)
        training, trivial = lab.training_error(main, lab.every), self._trivial_error()
        if not np.isfinite([self.now.value, training]).all():
            raise Skipped(f"the {self.problem.metric.label} has no value on these rows")
        self.errors = self.result.errors = Errors(*self.now, training, trivial)
        self.given = self._given_baseline(trivial)
        self.on_progress(0.3)

    def _avoid_infinite_loss(self) -> None:
        """One certain mistake makes the log loss infinite, and would drown all the evidence."""
        if not self.predictions[np.arange(len(self.rows)), self.problem.y[self.rows]].all():
            self.problem.metric = self.result.metric = METRICS["brier"]

    def _trivial_error(self) -> float:
        lab, problem = self.lab, self.problem
        if problem.metric.kind == "values" or problem.metric.kind == "probabilities":
            return lab.error(lab.trivial(), lab.every)
        # Ranks and labels would take the slight differences between folds for knowledge.
        metric, y, weights = problem.metric, problem.y[self.rows], problem.weights_of(self.rows)
        always = metric.trivial(y, weights, n_classes=problem.n_classes)
        return float(metric.to_error(metric.trivial_score(always, y, weights)))

    def _given_baseline(self, trivial: float) -> float | None:
        """The user's baseline as an error."""
        if self.baseline is None:
            return None
        metric = self.problem.metric
        error = metric.to_error(self.baseline)
        # As an accuracy, 0.05 is worse than guessing: it can only be an error rate.
        if metric.kind in ("labels", "ranking") and self.baseline < trivial <= error:
            error = self.baseline
        return error

    def _experiment(self) -> None:
        lab, result = self.lab, self.result
        result.references = {
            family: lab.error(trial, lab.every)
            for family, trial in self.references.rivals().items()
        }
        search = Search(lab, self.main, self.references, self._suspected())
        checks = self._checks() if "findings" in self.parts else []
        searches = search.jobs(self.most_knobs, self.may_rebuild) if "verdict" in self.parts else []
        smaller = learning.smaller_trials(lab, self.main) if "forecast" in self.parts else []
        drawing = [("", functools.partial(lab.run, [trial], lab.drawing)) for trial in smaller]
        jobs: list[tuple[str, Callable[[], Any]]] = [*checks, *searches, *drawing]
        outcomes = lab.map([functools.partial(self._attempt, *job) for job in jobs])
        self.on_progress(0.8)
        # Threads finish in any order, but the result must not show it.
        order = {name: place for place, (name, _) in enumerate(jobs)}
        result.skipped = dict(sorted(result.skipped.items(), key=lambda one: order.get(one[0], -1)))
        result.findings[:0] = [one for found in outcomes[: len(checks)] for one in found or ()]
        if "forecast" in self.parts:
            self._attempt("Forecast", lambda: self._forecast(smaller))
        if "verdict" in self.parts:
            candidates = [one for one in outcomes if isinstance(one, Candidate)]
            self._advise(candidates + switches(self.references), search.suspected)
            result.curves += search.curves()
        self._attempt("Charts of the predictions", self._look_at_predictions)
        for part in (part for part in PARTS if part not in self.parts):
            result.skipped[part.capitalize()] = "not asked for"

    def _checks(self) -> list[tuple[str, Callable[[], Any]]]:
        checks = Checks(self.lab, self.main, self.references)
        alike = LikenessChecks(self.lab, self.main, self.references)
        self._attempt("", lambda: self._bins, quietly=True)  # Once, before the threads need them.
        return [
            ("Leaks", lambda: checks.leaks(self._bins, self.rows[self._searched])),
            ("Row ids", checks.ids),
            ("Repeated rows", alike.repeats),
            ("Repeated sources", alike.sources),
            ("Time order", alike.time_order),
            ("Rare classes", checks.rare_classes),
            ("Weak segments", self._segments),
            ("Importance", self._importances),
        ]

    def _advise(self, candidates: list[Candidate], suspected: set[str]) -> None:
        result = self.result
        result.next_steps = measure(self.lab, candidates, self.main, self.final, suspected)
        self._judge()
        result.next_steps = without_needless_switch(result.next_steps, family_of(self.estimator))
        for place, step in enumerate(result.next_steps):
            step.how = step.how or f"model = diagnosis.next_steps[{place}].estimator"

    def _attempt(self, name: str, job: Callable[[], Any], quietly: bool = False) -> Any:
        try:
            with foreign_code("the check"):  # One odd column must not cost the user the rest.
                return job()
        except Skipped as why:
            if not quietly:
                self.result.skipped[name] = str(why)
        return None

    def _suspected(self) -> set[str]:
        """The kinds of step that the three errors call for."""
        errors, baseline = self.errors, self.given
        if baseline is None:
            unknown = errors.validation if self.is_tuned else errors.training
            baseline = min(self.result.references.values(), default=unknown)
        margin = sizeable(self.problem.metric, errors.validation, baseline, errors.trivial)
        if errors.validation - baseline < margin / 2:
            return set()
        signs = {
            "restrain": errors.validation - errors.training,
            "free": errors.training - baseline,
        }
        return {kind for kind, size in signs.items() if size > margin / 2}

    @functools.cached_property
    def _searched(self) -> np.ndarray:
        """Which of the validation rows are searched for leaks and segments."""
        most = np.clip(_CELLS_SEARCHED // self.problem.table().width, 2000, _MOST_ROWS_SEARCHED)
        return subsample(np.arange(len(self.rows)), int(most))

    @functools.cached_property
    def _bins(self) -> Bins:
        return bin_table(self.problem.table()[self.rows[self._searched]])

    def _segments(self) -> list[Finding]:
        lab, problem, searched = self.lab, self.problem, self._searched
        rows = self.rows[searched]

        def blinded(places: list[int], example: int) -> np.ndarray:
            parts = []
            for fold in lab.every:
                own = rows[np.isin(rows, lab.folds[fold][1])]
                instead = dict.fromkeys(places, np.full(len(own), rows[example]))
                if len(own):
                    with foreign_code():
                        table = mix_rows(problem.X, own, instead)
                        parts.append(problem.predict(self.main.fits[fold].model, table))
            return np.concatenate(parts)

        predictions = self.predictions[searched]
        self.result.segments = find_segments(problem, self._bins, rows, predictions, blinded)
        typical = float(np.abs(problem.residuals(rows, predictions)).mean())
        return [segment_finding(one, typical) for one in self.result.segments if one.weak]

    def _importances(self) -> None:
        self.result.importances = importances(self.lab, self.main, self.references.shares())

    def _forecast(self, smaller: list[Trial]) -> None:
        curve, noise = learning.learning_curve(self.lab, self.main, smaller, self.now.value)
        self.result.curves.append(curve)
        self.result.forecast = learning.forecast(curve, noise, self.now, self.result.rows)
        if self.problem.metric.kind in ("labels", "ranking"):
            for one in self.result.forecast:
                one.error, one.high = min(one.error, 1.0), min(one.high, 1.0)

    def _judge(self) -> None:
        errors, steps, now = self.errors, self.result.next_steps, self.now
        shortfall = Estimate(0.0, 0.0, 0.0)
        family = family_of(self.estimator)
        # A flexible model is not too simple just because a better column would help it.
        counted = (step for step in steps if step.kind != "add" or family == "linear")
        measured = [step for step in counted if step.rows == len(self.rows)]
        if self.given is not None:
            errors.baseline, errors.baseline_source = self.given, GIVEN
            shortfall = Estimate(*(figure - self.given for figure in now))
        elif self.result.references or self.is_tuned:
            best = next((step for step in measured if step.helped), None)
            rival = best or next(iter(measured), None)
            if rival:
                shortfall = Estimate(rival.gain, rival.low, rival.high)
            errors.baseline = now.value - max(shortfall.value, 0.0)
            errors.baseline_source = NO_BETTER_MODEL
            if best:
                named = best.action.removeprefix("Switch to ")
                errors.baseline_source = (
                    named if best.kind == "switch" else "a changed version of it"
                )
        evidence = Evidence(
            self.problem.metric, errors, shortfall, steps, family, self.problem.worth(self.rows)
        )
        self.result.verdict, self.result.reason = judge(evidence)
        if errors.baseline_source == NO_BETTER_MODEL:  # A gain within the noise is no achievement.
            errors.baseline = now.value

    def _look_at_predictions(self) -> None:
        problem, result, seen = self.problem, self.result, (self.rows, self.predictions)
        result.worst_rows = views.worst_rows(problem, *seen, list(result.importances)[:4])
        result.prediction_charts = views.prediction_charts(problem, *seen)
        if problem.classes is not None:
            matrix = views.confusion(problem, *seen)
            result.confusion, result.classes = (
                matrix.tolist(),
                views.class_scores(matrix, problem.classes),
            )
        model = self.main.fits[self.lab.screening[0]].model
        boundary = functools.partial(views.decision_boundary, problem, model, self.rows)
        result.prediction_charts += self._attempt("Decision boundary", boundary) or []
