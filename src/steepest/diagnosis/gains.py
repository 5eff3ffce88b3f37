"""What each changed model gains, measured on as many folds as it deserves."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from steepest.diagnosis.results import Skipped, Step
from steepest.diagnosis.trials import Folds, Lab, Trial

SMALLEST_GAIN = 0.005  # As a share of the error; less is not worth a user's time.
_MOST_TO_CONFIRM = 4


@dataclass
class Candidate:
    step: Step
    trial: Trial


def measure(
    lab: Lab, candidates: list[Candidate], main: Trial, final: Trial, suspected: set[str]
) -> list[Step]:
    """The steps with their gains, best first. ``suspected`` kinds of step bear on the verdict.

    ``final`` is the model that the user has, which may be a blend that ``main`` only stands for.
    A change of columns carries over to a blend; any other step replaces it, and so must beat it.
    """

    def before(candidate: Candidate) -> Trial:
        return main if candidate.step.kind in ("drop", "add") else final

    def promise(candidate: Candidate) -> float:
        now = lab.error(before(candidate), lab.screening)
        return (now - lab.error(candidate.trial, lab.screening)) / (now or 1)

    changes = [one for one in candidates if one.step.kind != "switch"]
    ranked = sorted(
        (one for one in changes if promise(one) > SMALLEST_GAIN), key=promise, reverse=True
    )
    best_of_kind = {one.step.kind: one.trial for one in reversed(ranked)}
    evidence = [best_of_kind[kind] for kind in sorted(suspected & best_of_kind.keys())]
    lab.run(evidence, lab.every)
    hopeful = (one for one in ranked[:_MOST_TO_CONFIRM] if one.trial not in evidence)
    lab.map([functools.partial(_run_while_hopeful, lab, before(one), one.trial) for one in hopeful])
    steps = []
    for candidate in candidates:
        step, trial = candidate.step, candidate.trial
        folds = [fold for fold in lab.every if fold in trial.fits]
        step.gain, step.low, step.high = lab.gain(before(candidate), trial, folds)
        step.rows = len(lab.rows(folds))
        enough = max(
            SMALLEST_GAIN * lab.error(final, folds), 1e-9 * lab.error(lab.trivial(), folds)
        )
        step.helped = bool(step.low > 0 and step.gain > enough and not trial.failures)
        if np.isfinite(step.gain):
            steps.append(step)
    return sorted(steps, key=lambda step: -step.gain)


def _run_while_hopeful(lab: Lab, before: Trial, after: Trial) -> None:
    """Add folds while the gain might yet prove both worth having and clear of the noise."""
    with contextlib.suppress(Skipped):
        for done in range(len(lab.screening), len(lab.every)):
            if not _is_hopeful(lab, before, after, lab.every[:done]):
                return
            lab.predictions(after, lab.every[: done + 1])


def _is_hopeful(lab: Lab, before: Trial, after: Trial, folds: Folds) -> bool:
    gain, low, high = lab.gain(before, after, folds)
    noise, seen = np.nan_to_num(high - low) / 4, len(folds) / len(lab.every)
    # What all the folds would need, less what luck may be hiding so far.
    needed = noise * (2 * seen**0.5 - (1 - seen) ** 0.5)
    return bool(gain > max(needed, 2 * SMALLEST_GAIN * lab.error(before, folds)))
