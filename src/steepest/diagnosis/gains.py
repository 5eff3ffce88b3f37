"""What each changed model gains, measured on as many folds as it deserves."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from steepest.diagnosis.results import Step
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.cross_validation import Folds
from steepest.model_selection.trials import SkippedError, Trial

SMALLEST_GAIN = 0.005  # As a share of the error; less is not worth a user's time.
_MOST_TO_CONFIRM = 4


@dataclass
class Proposal:
    step: Step
    trial: Trial


def measure(
    cv: ScreeningValidator,
    proposals: list[Proposal],
    main: Trial,
    final: Trial,
    suspected: set[str],
) -> list[Step]:
    """The steps with their gains, best first. ``suspected`` kinds of step bear on the verdict.

    ``final`` is the model that the user has, which may be a blend that ``main`` only stands for.
    A change of columns carries over to a blend; any other step replaces it, and so must beat it.
    """

    def before(proposal: Proposal) -> Trial:
        return main if proposal.step.kind in ("drop", "add") else final

    def promise(proposal: Proposal) -> float:
        now = cv.error(before(proposal), cv.screening_folds)
        return (now - cv.error(proposal.trial, cv.screening_folds)) / (now or 1)

    changes = [one for one in proposals if one.step.kind != "switch"]
    ranked = sorted(
        (one for one in changes if promise(one) > SMALLEST_GAIN), key=promise, reverse=True
    )
    best_of_kind = {one.step.kind: one.trial for one in reversed(ranked)}
    evidence = [best_of_kind[kind] for kind in sorted(suspected & best_of_kind.keys())]
    cv.run(evidence, cv.measuring_folds)
    hopeful = (one for one in ranked[:_MOST_TO_CONFIRM] if one.trial not in evidence)
    cv.map([functools.partial(_run_while_hopeful, cv, before(one), one.trial) for one in hopeful])
    steps = []
    for proposal in proposals:
        step, trial = proposal.step, proposal.trial
        folds = [fold for fold in cv.measuring_folds if fold in trial.fits]
        step.gain, step.low, step.high = cv.gain(before(proposal), trial, folds)
        step.rows = len(cv.rows(folds))
        enough = max(SMALLEST_GAIN * cv.error(final, folds), 1e-9 * cv.error(cv.trivial(), folds))
        step.helped = bool(step.low > 0 and step.gain > enough and not trial.failures)
        if np.isfinite(step.gain):
            steps.append(step)
    return sorted(steps, key=lambda step: -step.gain)


def _run_while_hopeful(cv: ScreeningValidator, before: Trial, after: Trial) -> None:
    """Add folds while the gain might yet prove both worth having and clear of the noise."""
    with contextlib.suppress(SkippedError):
        for done in range(len(cv.screening_folds), len(cv.measuring_folds)):
            if not _is_hopeful(cv, before, after, cv.measuring_folds[:done]):
                return
            cv.predictions(after, cv.measuring_folds[: done + 1])


def _is_hopeful(cv: ScreeningValidator, before: Trial, after: Trial, folds: Folds) -> bool:
    gain, low, high = cv.gain(before, after, folds)
    noise, seen = np.nan_to_num(high - low) / 4, len(folds) / len(cv.measuring_folds)
    # What all the folds would need, less what luck may be hiding so far.
    needed = noise * (2 * seen**0.5 - (1 - seen) ** 0.5)
    return bool(gain > max(needed, 2 * SMALLEST_GAIN * cv.error(before, folds)))
