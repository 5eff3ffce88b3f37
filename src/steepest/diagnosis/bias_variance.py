"""Underfit, overfit, both or good: from three errors, their noise, and what refits achieved.

A model has a fault only if it falls well short of the baseline. The shortfall is then put down to
bias (training error above the baseline) or variance (validation error above training error).
"""

import math
from dataclasses import dataclass

from steepest.diagnosis.records import GIVEN, NO_BETTER_MODEL, DiagnosisRecord, Errors, Step
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.intervals import Estimate
from steepest.model_selection.metrics import Metric
from steepest.report import percent

_CHANGED = "a changed version of it"
_MIN_ROWS = 40
AMPLE_ROWS = 500
_LARGE_GAIN = 0.5  # No model is good from which a step removes this share of the error.


def _practical_margin(metric: Metric, error: float, baseline: float, trivial: float) -> float:
    """How far above ``baseline`` an ``error`` must be to matter.

    A tenth of the error is too strict where errors are tiny, and a tenth of the learnable part,
    trivial − baseline, is too strict where the target is mostly noise. This is their geometric
    mean, and at least 5% of the error.
    """
    floor = 0.1 if metric.name in ("mse", "r2") else 0.05  # Squared errors move twice as far.
    return max(0.1 * math.sqrt(max(error, 0) * max(trivial - baseline, 0)), floor * error, 1e-300)


def indicated_step_kinds(
    result: DiagnosisRecord, baseline: float | None, is_tuned: bool
) -> set[str]:
    """Before any refit: "restrain" if the errors suggest variance, "free" if they suggest bias."""
    errors = result.errors
    assert errors
    if baseline is None:
        fallback = errors.validation if is_tuned else errors.training
        baseline = min(result.references.values(), default=fallback)
    threshold = _practical_margin(result.metric, errors.validation, baseline, errors.trivial) / 2
    if errors.validation - baseline < threshold:
        return set()
    gaps = {"restrain": errors.validation - errors.training, "free": errors.training - baseline}
    return {kind for kind, gap in gaps.items() if gap > threshold}


def add_fit(
    result: DiagnosisRecord,
    cv: ScreeningValidator,
    family: str,
    baseline: float | None,
    is_tuned: bool,
) -> None:
    """Set the baseline, the fit and its reason. ``baseline`` is the user's, as an error."""
    errors, rows = result.errors, cv.rows(cv.measuring_folds)
    assert errors
    if baseline is not None:
        errors.baseline, errors.baseline_source = baseline, GIVEN
        shortfall = Estimate(
            errors.validation - baseline, errors.low - baseline, errors.high - baseline
        )
    elif result.references or is_tuned:
        steps = _comparable(result.next_steps, family, errors.validation, len(rows))
        shortfall, errors.baseline_source = _best_refit(steps)
        errors.baseline = errors.validation - max(shortfall.value, 0.0)
    else:
        result.reason = "No reference model could be fitted to these rows. Give a baseline."
        return
    evidence = _VerdictEvidence(
        metric=cv.metric,
        errors=errors,
        baseline=errors.baseline,
        shortfall=shortfall,
        steps=result.next_steps,
        family=family,
        effective_rows=cv.data.effective_size(rows),
    )
    result.verdict = result.fit = _verdict(evidence)
    result.reason = _reason(result.fit, evidence)
    if errors.baseline_source == NO_BETTER_MODEL:  # A gain within the noise is not reported.
        errors.baseline = errors.validation
        if helpful := next((step for step in result.next_steps if step.helped), None):
            errors.baseline, errors.baseline_source = errors.validation - helpful.gain, _CHANGED
            if result.fit == "good":
                share = percent(helpful.gain / errors.validation)
                result.reason = (
                    f"Its size suits the data, yet one change removes {share} of the error."
                )


@dataclass(frozen=True, kw_only=True)
class _VerdictEvidence:
    metric: Metric
    errors: Errors
    baseline: float
    shortfall: Estimate  # The validation error less the baseline.
    steps: list[Step]
    family: str
    effective_rows: int  # The validation rows, counted as ``Dataset.effective_size`` does.

    def margin_at(self, error: float) -> float:
        return _practical_margin(self.metric, error, self.baseline, self.errors.trivial)

    @property
    def margin(self) -> float:
        return self.margin_at(self.errors.validation)

    def is_improved_by(self, kind: str, margins: float = 1) -> bool:
        helpful = (step for step in self.steps if step.kind == kind and step.helped)
        return any(step.gain > margins * self.margin for step in helpful)

    def rules_out_variance(self) -> bool:
        """Whether the shortfall is modest, and neither regularising nor dropping columns helped."""
        tried = [step for step in self.steps if step.kind in ("restrain", "drop")]
        is_modest = self.shortfall.value < 2 * self.margin
        was_regularised = any(step.kind == "restrain" for step in tried)
        return is_modest and was_regularised and not any(step.helped for step in tried)


def _verdict(evidence: _VerdictEvidence) -> str:
    shortfall, n_rows = evidence.shortfall, evidence.effective_rows
    verdict = _attribute_shortfall(evidence) if shortfall.value > evidence.margin else "good"
    if verdict == "good":
        # On few rows, "good" also needs the interval to rule out a large shortfall.
        is_narrow = n_rows >= _MIN_ROWS and shortfall.high < 2 * evidence.margin
        is_sure = n_rows >= AMPLE_ROWS or is_narrow
    else:
        is_sure = shortfall.low > 0 and n_rows >= _MIN_ROWS / 2
    return verdict if is_sure else "unclear"


def _attribute_shortfall(evidence: _VerdictEvidence) -> str:
    """What a sizeable shortfall is due to; "good" if it is only the kind of model."""
    errors, family = evidence.errors, evidence.family
    bias, variance = errors.training - evidence.baseline, errors.validation - errors.training
    has_variance = variance > evidence.margin
    if bias > evidence.margin_at(errors.training) or (bias > 0 and evidence.is_improved_by("free")):
        # Variance counts as well only if it is significant, and a real part of the shortfall.
        if has_variance and errors.low > errors.training and variance > bias / 2:
            return "both" if bias > variance / 4 else "overfit"
        return "underfit"
    is_large = evidence.shortfall.value > _LARGE_GAIN * errors.validation
    if is_large and next((step.kind for step in evidence.steps if step.helped), None) == "add":
        return "underfit"
    if errors.baseline_source != GIVEN:
        # Ensembles fit their training rows closely by design. They are overfit only if a more
        # regularised refit does far better, since a little tuning helps nearly any of them.
        is_ensemble = family in ("forest", "boosting")
        if is_ensemble and not (has_variance and evidence.is_improved_by("restrain", margins=2)):
            needs_capacity = family == "boosting" and evidence.is_improved_by("free")
            return "underfit" if needs_capacity or is_large else "good"
        if evidence.rules_out_variance():
            return "good"
    return "underfit" if bias > variance else "overfit"


def _reason(verdict: str, evidence: _VerdictEvidence) -> str:
    """The grounds for the verdict, in plain words."""
    errors, metric, source = evidence.errors, evidence.metric, evidence.errors.baseline_source
    training, validation = map(metric.format_error, (errors.training, errors.validation))
    baseline = metric.format_error(evidence.baseline)
    best = f"your baseline is {baseline}" if source == GIVEN else f"{source} reaches {baseline}"
    figures = (
        f"Its {metric.label} is {training} on the rows it learned from and {validation} on new "
        f"rows, where {best}."
    )
    faults = {
        "underfit": "It misses patterns even in rows that it has seen.",
        "overfit": "It learns noise, which does not carry over to new rows.",
        "both": "It misses some patterns, and also learns noise.",
    }
    if errors.training <= evidence.baseline:
        faults["underfit"] = "It misses a pattern that another model finds."
    if verdict in faults:
        return f"{faults[verdict]} {figures}"
    if verdict == "unclear":
        few = evidence.effective_rows < AMPLE_ROWS
        cause = "The rows are too few" if few else "The errors vary too much from row to row"
        return f"{cause} to tell whether the model is underfit or overfit."
    on_new_rows = f"Its {metric.label} on new rows, {validation},"
    if source == GIVEN:
        comparison = "near" if evidence.shortfall.value > 0 else "at least as good as"
        return f"{on_new_rows} is {comparison} your baseline of {baseline}."
    if source == NO_BETTER_MODEL:
        return "No better model found: no other size, setting or kind of model did clearly better."
    if evidence.shortfall.value > evidence.margin:
        return (
            "Making it simpler or larger changes little, but it is not the best choice for "
            f"this table. Its {metric.label} is {validation}, and {best}."
        )
    return f"{on_new_rows} is close to the best found: {best}."


def baseline_as_error(baseline: float | None, metric: Metric, trivial: float) -> float | None:
    """The user's baseline, which is a score, as an error."""
    if baseline is None:
        return None
    error = metric.to_error(baseline)
    # As an accuracy, 0.05 is worse than guessing: it can only be meant as an error rate.
    return baseline if metric.is_proportion and baseline < trivial <= error else error


def _comparable(steps: list[Step], family: str, error: float, n_rows: int) -> list[Step]:
    """The steps that show what the model falls short of: those measured on all ``n_rows``, less
    engineered columns that help a flexible model a little. Any large gain counts.
    """
    return [
        step
        for step in steps
        if (step.rows == n_rows and (step.kind != "add" or family == "linear"))
        or (step.helped and step.gain > _LARGE_GAIN * error)
    ]


def _best_refit(comparable: list[Step]) -> tuple[Estimate, str]:
    """The gain and the name of the best of these, which are sorted by gain.

    If none helped, the name is ``NO_BETTER_MODEL``.
    """
    if not comparable:
        return Estimate(0.0, 0.0, 0.0), NO_BETTER_MODEL
    best = next((step for step in comparable if step.helped), comparable[0])
    gain = Estimate(best.gain, best.low, best.high)
    if not best.helped:
        return gain, NO_BETTER_MODEL
    if best.kind == "switch":
        return gain, best.action.removeprefix("Switch to ")
    return gain, _CHANGED
