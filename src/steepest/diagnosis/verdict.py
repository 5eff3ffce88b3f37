"""Underfit, overfit, both or good: from three errors, their noise, and what refits achieved.

A model has a fault only if it falls well short of the baseline. The shortfall is then put down to
bias (training error above the baseline) or variance (validation error above training error).
"""

import math
from dataclasses import dataclass

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.diagnosis.results import Errors, Step
from steepest.model_selection.metrics import Estimate, Metric
from steepest.report import number
from steepest.report.words import score_number

NO_BETTER_MODEL = "no better model found"
GIVEN = "given"
_FEWEST_ROWS = 40
_PLENTY_OF_ROWS = 500


def check_baseline(baseline: float | None, metric: Metric) -> None:
    check_number("The baseline", baseline, optional=True)
    if baseline is not None and not 0 <= metric.to_error(baseline) < math.inf:
        limit = "at most 1" if metric.higher_is_better else "0 or more"
        raise SteepestError(
            f"The baseline is a value of the {metric.label}, so it must be {limit}; got "
            f"{baseline:g}."
        )


def score_of(metric: Metric, error: float) -> str:
    """An error in the metric's own units, as text."""
    return score_number(metric.to_error(error)) if metric.higher_is_better else number(error)


def sizeable(metric: Metric, error: float, baseline: float, trivial: float) -> float:
    """How far above ``baseline`` an ``error`` must be to matter.

    A tenth of the error is too strict where errors are tiny, and a tenth of what there is to learn
    is too strict where the target is mostly noise. Their geometric mean serves both.
    """
    floor = 0.1 if metric.name in ("mse", "r2") else 0.05  # Squared errors move twice as far.
    return max(0.1 * math.sqrt(max(error, 0) * max(trivial - baseline, 0)), floor * error, 1e-300)


@dataclass
class Evidence:
    metric: Metric
    errors: Errors
    shortfall: Estimate  # Validation error less the baseline.
    steps: list[Step]
    family: str
    worth: int  # The validation rows, counted as ``Dataset.effective_size`` does.

    def margin(self, error: float) -> float:
        errors = self.errors
        return sizeable(self.metric, error, errors.baseline or 0.0, errors.trivial)

    def cured_by(self, kind: str) -> bool:
        needed = self.margin(self.errors.validation)
        return any(one.kind == kind and one.helped and one.gain > needed for one in self.steps)

    def resists_restraint(self) -> bool:
        """Whether the shortfall is modest, and refits show that it is not from learning noise."""
        tried = [step for step in self.steps if step.kind in ("restrain", "drop")]
        modest = self.shortfall.value < 2 * self.margin(self.errors.validation)
        has_knob = any(step.kind == "restrain" for step in tried)
        return modest and has_knob and not any(step.helped for step in tried)


def judge(evidence: Evidence) -> tuple[str, str]:
    """The verdict, and the reason for it in plain words."""
    errors, shortfall = evidence.errors, evidence.shortfall
    if errors.baseline is None:
        return "unclear", "No reference model could be fitted to these rows. Give a baseline."
    margin = evidence.margin(errors.validation)
    verdict = _fault(evidence) if shortfall.value > margin else "good"
    if verdict == "good":
        # A fault could hide in the noise, or the references could not show it on so few rows.
        hidden = evidence.worth < _PLENTY_OF_ROWS and not shortfall.high < 2 * margin
        is_sure = evidence.worth >= _FEWEST_ROWS and not hidden
    else:
        is_sure = shortfall.low > 0 and evidence.worth >= _FEWEST_ROWS / 2
    verdict = verdict if is_sure else "unclear"
    return verdict, _reason(verdict, evidence)


def _fault(evidence: Evidence) -> str:
    """What a sizeable shortfall is due to; "good" if it is only the kind of model."""
    errors, family = evidence.errors, evidence.family
    bias, gap = errors.training - (errors.baseline or 0.0), errors.validation - errors.training
    has_gap = gap > evidence.margin(errors.validation)
    if bias > evidence.margin(errors.training) or (bias > 0 and evidence.cured_by("free")):
        # A second fault must be clear of the noise, and a real part of the shortfall.
        if has_gap and errors.low > errors.training and gap > bias / 2:
            return "both" if bias > gap / 4 else "overfit"
        return "underfit"
    if errors.baseline_source != GIVEN:
        # Ensembles fit their training rows closely by design, so only a refit can convict them.
        if family in ("forest", "boosting") and not (has_gap and evidence.cured_by("restrain")):
            return "underfit" if family == "boosting" and evidence.cured_by("free") else "good"
        if evidence.resists_restraint():
            return "good"
    return "underfit" if bias > gap else "overfit"


def learnt_nothing(errors: Errors) -> bool:
    return errors.high >= errors.trivial and errors.validation > 0.95 * errors.trivial


def _reason(verdict: str, evidence: Evidence) -> str:
    errors, metric, source = evidence.errors, evidence.metric, evidence.errors.baseline_source
    training, validation, baseline = (
        score_of(metric, error)
        for error in (errors.training, errors.validation, errors.baseline or 0.0)
    )
    rival = f"your baseline is {baseline}" if source == GIVEN else f"{source} reaches {baseline}"
    figures = (
        f"Its {metric.label} is {training} on the rows it learned from and {validation} on new "
        f"rows, where {rival}."
    )
    faults = {
        "underfit": "It misses patterns even in rows that it has seen.",
        "overfit": "It learns noise, which does not carry over to new rows.",
        "both": "It misses some patterns, and also learns noise.",
    }
    if verdict in faults:
        return f"{faults[verdict]} {figures}"
    if verdict == "unclear":
        few = evidence.worth < _PLENTY_OF_ROWS
        why = "The rows are too few" if few else "The errors vary too much from row to row"
        return f"{why} to tell whether the model is underfit or overfit."
    on_new_rows = f"Its {metric.label} on new rows, {validation},"
    if source == GIVEN:
        standing = "near" if evidence.shortfall.value > 0 else "at least as good as"
        return f"{on_new_rows} is {standing} your baseline of {baseline}."
    if source == NO_BETTER_MODEL and learnt_nothing(errors):
        return "No better model found: these columns seem to say little about the target."
    if source == NO_BETTER_MODEL:
        return "No better model found: no other size, setting or kind of model did clearly better."
    if evidence.shortfall.value > evidence.margin(errors.validation):
        return (
            "Making it simpler or larger changes little, but it is not the best choice for "
            f"this table. Its {metric.label} is {validation}, and {rival}."
        )
    return f"{on_new_rows} is close to the best found: {rival}."
