"""The order of the experiments: the model and its references; then all that rests on them."""

import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.core.threads import serial_blas
from steepest.diagnosis import learning, views
from steepest.diagnosis.checks import Checks
from steepest.diagnosis.columns import mix_rows
from steepest.diagnosis.gains import Proposal, measure
from steepest.diagnosis.importances import importances
from steepest.diagnosis.knobs import family_of, learner_of
from steepest.diagnosis.likeness_checks import LikenessChecks
from steepest.diagnosis.references import References
from steepest.diagnosis.results import Diagnosis, Errors, Finding
from steepest.diagnosis.segments import find_segments, segment_finding
from steepest.diagnosis.steps import Search, switches, without_needless_switch
from steepest.diagnosis.validator import ScreeningValidator
from steepest.diagnosis.verdict import GIVEN, NO_BETTER_MODEL, Evidence, judge, sizeable
from steepest.model_selection.bins import Bins, bin_table
from steepest.model_selection.metrics import METRICS, Estimate
from steepest.model_selection.sampling import subsample
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error
from steepest.tables import Note

PARTS = ("verdict", "forecast", "findings")
_MOST_ROWS_SEARCHED = 10_000
_CELLS_SEARCHED = 1_000_000


@dataclass(kw_only=True)
class Examination:
    """One diagnosis of the trial ``main``. Call ``run``.

    Attributes
    ----------
    final : the out-of-fold predictions of the user's model, if ``main`` only stands for it.
    X_with_source : the features with the column of the plan's groups, if that was left out.
    notes : what the reader decided about the table.
    n_rows : how many rows the user has, if the validator holds only some.
    first_row : the number by which the user knows the first row.
    is_tuned : whether the model has already beaten the reference families.
    may_rebuild : whether a next step may add steps to the pipeline.
    """

    cv: ScreeningValidator
    main: Trial
    final: Trial | None = None
    baseline: float | None = None
    X_with_source: Any = None
    notes: Sequence[Note] = ()
    n_rows: int | None = None
    first_row: int = 0
    may_change_metric: bool = False
    is_tuned: bool = False
    parts: Collection[str] = PARTS
    most_knobs: int = 4
    may_rebuild: bool = True
    on_progress: Callable[[float], object] = lambda share: None

    def run(self) -> Diagnosis:
        cv = self.cv
        self.estimator = self.main.estimator
        self.result = Diagnosis(
            model=type(learner_of(self.estimator)).__name__,
            metric=cv.metric,
            rows=self.n_rows or len(cv.data),
            validation=cv.plan.reason,
            first_row=self.first_row,
        )
        self.result.findings += [
            Finding(note.code, list(note.columns), note.message, {})
            for note in self.notes
            if note.code == "missing-marker"
        ]
        # Refits on few rows, or at odd settings, warn of things that the user did not ask for.
        with warnings.catch_warnings(), serial_blas(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                self._fit()
            except SkippedError as why:
                self.result.skipped["Everything"] = str(why)
                self.result.reason = f"Nothing could be measured: {why}."
                return self.result
            self._experiment()
        return self.result

    def _fit(self) -> None:
        """Fit the model and the references, and measure the errors that the verdict rests on."""
        cv, main = self.cv, self.main
        if not cv.folds:
            raise SkippedError("there are too few rows to hold some out")
        main.keep_models = main.score_training = True
        rivals = "verdict" in self.parts and not self.is_tuned
        self.references = References(cv, self.estimator, rivals)
        needed = self.references.trials.values() if set(self.parts) - {"forecast"} else ()
        cv.run([main, *needed], cv.measuring_folds)
        if main.failures:
            self.result.skipped["Some folds"] = main.failures[min(main.failures)]
            if not main.fits:
                raise SkippedError(self.result.skipped.pop("Some folds"))
            cv.restrict_to(main.fits)
        final = self.final or main
        self.rows = cv.rows(cv.measuring_folds)
        self.predictions = cv.predictions(final, cv.measuring_folds)
        if self.may_change_metric and self.cv.metric.name == "log_loss":
            self._avoid_infinite_loss()
        self.now = cv.interval(final, cv.measuring_folds)
        training, trivial = cv.training_error(main, cv.measuring_folds), self._trivial_error()
        if not np.isfinite([self.now.value, training]).all():
            raise SkippedError(f"the {self.cv.metric.label} has no value on these rows")
        self.errors = self.result.errors = Errors(*self.now, training, trivial)
        self.given = self._given_baseline(trivial)
        self.on_progress(0.3)

    def _avoid_infinite_loss(self) -> None:
        """One certain mistake makes the log loss infinite, and would drown all the evidence."""
        if not self.predictions[np.arange(len(self.rows)), self.cv.data.y[self.rows]].all():
            self.cv.metric = self.result.metric = METRICS["brier"]

    def _trivial_error(self) -> float:
        cv = self.cv
        if cv.metric.kind == "values" or cv.metric.kind == "probabilities":
            return cv.error(cv.trivial(), cv.measuring_folds)
        # Ranks and labels would take the slight differences between folds for knowledge.
        metric, y, weights = cv.metric, cv.data.y[self.rows], cv.data.weights_of(self.rows)
        always = metric.trivial(y, weights, n_classes=cv.data.n_classes)
        return float(metric.to_error(metric.trivial_score(always, y, weights)))

    def _given_baseline(self, trivial: float) -> float | None:
        """The user's baseline as an error."""
        if self.baseline is None:
            return None
        metric = self.cv.metric
        error = metric.to_error(self.baseline)
        # As an accuracy, 0.05 is worse than guessing: it can only be an error rate.
        if metric.kind in ("labels", "ranking") and self.baseline < trivial <= error:
            error = self.baseline
        return error

    def _experiment(self) -> None:
        cv, result = self.cv, self.result
        result.references = {
            family: cv.error(trial, cv.measuring_folds)
            for family, trial in self.references.rivals().items()
        }
        search = Search(cv, self.main, self.references, self._suspected())
        checks = self._checks() if "findings" in self.parts else []
        searches = search.jobs(self.most_knobs, self.may_rebuild) if "verdict" in self.parts else []
        smaller = learning.smaller_trials(cv, self.main) if "forecast" in self.parts else []
        drawing = [("", functools.partial(cv.run, [trial], cv.curve_folds)) for trial in smaller]
        jobs: list[tuple[str, Callable[[], Any]]] = [*checks, *searches, *drawing]
        outcomes = cv.map([functools.partial(self._attempt, *job) for job in jobs])
        self.on_progress(0.8)
        # Threads finish in any order, but the result must not show it.
        order = {name: place for place, (name, _) in enumerate(jobs)}
        result.skipped = dict(sorted(result.skipped.items(), key=lambda one: order.get(one[0], -1)))
        result.findings[:0] = [one for found in outcomes[: len(checks)] for one in found or ()]
        if "forecast" in self.parts:
            self._attempt("Forecast", lambda: self._forecast(smaller))
        if "verdict" in self.parts:
            proposals = [one for one in outcomes if isinstance(one, Proposal)]
            self._advise(proposals + switches(self.references), search.suspected)
            result.curves += search.curves()
        self._attempt("Charts of the predictions", self._look_at_predictions)
        for part in (part for part in PARTS if part not in self.parts):
            result.skipped[part.capitalize()] = "not asked for"

    def _checks(self) -> list[tuple[str, Callable[[], Any]]]:
        checks = Checks(self.cv, self.main, self.references)
        alike = LikenessChecks(self.cv, self.main, self.references, self.X_with_source)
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

    def _advise(self, proposals: list[Proposal], suspected: set[str]) -> None:
        result = self.result
        result.next_steps = measure(
            self.cv, proposals, self.main, self.final or self.main, suspected
        )
        self._judge()
        result.next_steps = without_needless_switch(result.next_steps, family_of(self.estimator))
        for place, step in enumerate(result.next_steps):
            step.how = step.how or f"model = diagnosis.next_steps[{place}].estimator"

    def _attempt(self, name: str, job: Callable[[], Any], quietly: bool = False) -> Any:
        try:
            with skip_on_error("the check"):  # One odd column must not cost the user the rest.
                return job()
        except SkippedError as why:
            if not quietly:
                self.result.skipped[name] = str(why)
        return None

    def _suspected(self) -> set[str]:
        """The kinds of step that the three errors call for."""
        errors, baseline = self.errors, self.given
        if baseline is None:
            unknown = errors.validation if self.is_tuned else errors.training
            baseline = min(self.result.references.values(), default=unknown)
        margin = sizeable(self.cv.metric, errors.validation, baseline, errors.trivial)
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
        most = np.clip(_CELLS_SEARCHED // self.cv.table().width, 2000, _MOST_ROWS_SEARCHED)
        return subsample(np.arange(len(self.rows)), int(most))

    @functools.cached_property
    def _bins(self) -> Bins:
        return bin_table(self.cv.table()[self.rows[self._searched]])

    def _segments(self) -> list[Finding]:
        cv, searched = self.cv, self._searched
        rows = self.rows[searched]

        def blinded(places: list[int], example: int) -> np.ndarray:
            parts = []
            for fold in cv.measuring_folds:
                own = rows[np.isin(rows, cv.folds[fold][1])]
                instead = dict.fromkeys(places, np.full(len(own), rows[example]))
                if len(own):
                    with skip_on_error():
                        table = mix_rows(cv.data.X, own, instead)
                        parts.append(cv.predict(self.main.fits[fold].model, table))
            return np.concatenate(parts)

        predictions = self.predictions[searched]
        self.result.segments = find_segments(cv, self._bins, rows, predictions, blinded)
        typical = float(np.abs(cv.data.residuals(rows, predictions)).mean())
        return [segment_finding(one, typical) for one in self.result.segments if one.weak]

    def _importances(self) -> None:
        self.result.importances = importances(self.cv, self.main, self.references.shares())

    def _forecast(self, smaller: list[Trial]) -> None:
        curve, noise = learning.learning_curve(self.cv, self.main, smaller, self.now.value)
        self.result.curves.append(curve)
        self.result.forecast = learning.forecast(curve, noise, self.now, self.result.rows)
        if self.cv.metric.kind in ("labels", "ranking"):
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
            self.cv.metric, errors, shortfall, steps, family, self.cv.data.effective_size(self.rows)
        )
        self.result.verdict, self.result.reason = judge(evidence)
        if errors.baseline_source == NO_BETTER_MODEL:  # A gain within the noise is no achievement.
            errors.baseline = now.value

    def _look_at_predictions(self) -> None:
        cv, result, seen = self.cv, self.result, (self.rows, self.predictions)
        has_probabilities = hasattr(self.estimator, "predict_proba")
        result.worst_rows = views.worst_rows(
            cv, *seen, list(result.importances)[:4], self.first_row, has_probabilities
        )
        result.prediction_charts = views.prediction_charts(cv, *seen, has_probabilities)
        if cv.data.classes is not None:
            matrix = views.confusion(cv, *seen)
            result.confusion, result.classes = (
                matrix.tolist(),
                views.class_scores(matrix, cv.data.classes),
            )
        model = self.main.fits[self.cv.screening_folds[0]].model
        boundary = functools.partial(views.decision_boundary, cv, model, self.rows)
        result.prediction_charts += self._attempt("Decision boundary", boundary) or []
