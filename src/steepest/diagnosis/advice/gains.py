"""What each changed model gains. Changes that start badly are stopped after a few folds."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from steepest.diagnosis.introspection import family_of
from steepest.diagnosis.records import Step
from steepest.diagnosis.references import FAMILY_NAMES, ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.cross_validation import Folds
from steepest.model_selection.trials import SkippedError, Trial

MIN_RELATIVE_GAIN = 0.005  # Less is not worth a user's time.
_MAX_TO_CONFIRM = 4


@dataclass
class StepProposal:
    step: Step
    trial: Trial


def measure_gains(
    cv: ScreeningValidator,
    proposals: list[StepProposal],
    main: Trial,
    final: Trial,
    indicated: set[str],
) -> list[Step]:
    """The steps with their gains, best first.

    The best step of each ``indicated`` kind runs on all folds, because the verdict rests on it.

    ``final`` is the model that the user has, which may be a blend that ``main`` only stands for.
    A change of columns carries over to a blend; any other step replaces it, and so must beat it.
    """

    def before(proposal: StepProposal) -> Trial:
        return main if proposal.step.kind in ("drop", "add") else final

    def screening_gain(proposal: StepProposal) -> float:
        error = cv.error(before(proposal), cv.screening_folds)
        return (error - cv.error(proposal.trial, cv.screening_folds)) / (error or 1)

    changes = [change for change in proposals if change.step.kind != "switch"]
    ranked = [change for change in changes if screening_gain(change) > MIN_RELATIVE_GAIN]
    ranked.sort(key=screening_gain, reverse=True)
    best_of_kind = {change.step.kind: change.trial for change in reversed(ranked)}
    required = [best_of_kind[kind] for kind in sorted(indicated & best_of_kind.keys())]
    cv.run(required, cv.measuring_folds)
    optional = (change for change in ranked[:_MAX_TO_CONFIRM] if change.trial not in required)
    pairs = [(before(change), change.trial) for change in optional]
    cv.map([functools.partial(_run_until_futile, cv, *pair) for pair in pairs])
    steps = []
    for proposal in proposals:
        step, trial = proposal.step, proposal.trial
        folds = [fold for fold in cv.measuring_folds if fold in trial.fits]
        step.gain, step.low, step.high = cv.gain(before(proposal), trial, folds)
        step.rows = len(cv.rows(folds))
        rounding = 1e-9 * cv.error(cv.mean_model(), folds)
        min_gain = max(MIN_RELATIVE_GAIN * cv.error(final, folds), rounding)
        step.helped = bool(step.low > 0 and step.gain > min_gain and not trial.failures)
        if np.isfinite(step.gain):
            steps.append(step)
    return sorted(steps, key=lambda step: -step.gain)


def _run_until_futile(cv: ScreeningValidator, before: Trial, after: Trial) -> None:
    """Add folds while the gain might yet prove both large enough and significant."""
    with contextlib.suppress(SkippedError):
        for n_folds in range(len(cv.screening_folds), len(cv.measuring_folds)):
            if not _is_promising(cv, before, after, cv.measuring_folds[:n_folds]):
                return
            cv.predictions(after, cv.measuring_folds[: n_folds + 1])


def _is_promising(cv: ScreeningValidator, before: Trial, after: Trial, folds: Folds) -> bool:
    gain, low, high = cv.gain(before, after, folds)
    sigma, s = np.nan_to_num(high - low) / 4, len(folds) / len(cv.measuring_folds)
    # A futility bound. With a share s of the folds run, the gain has standard error σ. On all folds
    # it must exceed 2σ√s to be significant, and may yet move by about σ√(1 − s).
    bound = sigma * (2 * s**0.5 - (1 - s) ** 0.5)
    return bool(gain > max(bound, 2 * MIN_RELATIVE_GAIN * cv.error(before, folds)))


def propose_switches(references: ReferenceModels) -> list[StepProposal]:
    """A step for each reference model that could be fitted."""
    proposals = []
    for family, trial in references.competitors().items():
        action = f"Switch to {FAMILY_NAMES[family]}"
        step = Step(action=action, kind="switch", estimator=references.pipeline(family))
        proposals.append(StepProposal(step, trial))
    return proposals


def drop_redundant_switch(steps: list[Step], family: str) -> list[Step]:
    """Leave out the switch to the model's own family, unless it beats every other step by 10%."""
    switches = (step for step in steps if step.kind == "switch")
    own = next((step for step in switches if family_of(step.estimator) == family), None)
    others = [step for step in steps if step is not own]
    if not (own and own.helped and all(own.gain > 1.1 * step.gain for step in others)):
        return others
    own.action += ", with other settings"
    return steps
