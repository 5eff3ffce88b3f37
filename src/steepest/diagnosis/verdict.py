"""The verdict, which is the first of these that holds: the model is no better than a guess; it
does not hold on the test rows; a leak is in question; or else how well it fits.
"""

import math
from typing import NamedTuple

from steepest.diagnosis.records import DiagnosisRecord, Finding
from steepest.model_selection.intervals import Estimate
from steepest.model_selection.metrics import Metric
from steepest.report import count, listed

WORSE, NO_BETTER = "worse-than-guessing", "no-better-than-guessing"
DOES_NOT_HOLD, POSSIBLE_LEAK = "does-not-hold", "possible-leak"
_FITS = ("both", "overfit", "underfit", "unclear", "good")
# From the gravest down.
ORDER = (WORSE, NO_BETTER, DOES_NOT_HOLD, POSSIBLE_LEAK, *_FITS)
# So many times the guess's error, on so many rows, is worse even if it is not beyond chance.
_PLAINLY_WORSE, _MIN_ROWS = 1.1, 30


class Verdict(NamedTuple):
    code: str
    reason: str


def against_the_guess(
    metric: Metric, error: float, guess: str, gain: Estimate, n_rows: int, noun: str
) -> Verdict | None:
    """None if the model clearly beats the guess. ``gain`` is how much less error it has."""
    if gain.low > 0:
        return None
    rows = count(n_rows, noun)
    if math.isnan(error):
        return Verdict(
            "unclear",
            f"The {metric.label} has no value on these {rows}, whose target never varies.",
        )
    trivial = error + gain.value
    figures = (
        f"On {rows}, the {metric.label} is {metric.format_error(error)}, against "
        f"{metric.format_error(trivial)} for guessing {guess}."
    )
    if math.isnan(gain.low):
        return Verdict("unclear", f"{figures} That is too few to tell which is better.")
    if gain.high < 0 or (error > _PLAINLY_WORSE * trivial and n_rows >= _MIN_ROWS):
        return Verdict(WORSE, figures)
    return Verdict(NO_BETTER, f"{figures} Chance could explain the difference.")


def overrule(result: DiagnosisRecord, verdict: Verdict | None) -> None:
    """Make ``verdict`` that of ``result``, if it is the graver."""
    if verdict and ORDER.index(verdict.code) <= ORDER.index(result.verdict):
        result.verdict, result.reason = verdict


def open_leaks(result: DiagnosisRecord) -> list[Finding]:
    """A leak with no evidence is a copy that was left out already."""
    return [one for one in result.findings if one.code == "target-leak" and one.evidence]


def leak_verdict(result: DiagnosisRecord) -> Verdict | None:
    if not (columns := [name for leak in open_leaks(result) for name in leak.columns]):
        return None
    reason = f"The score rests on {listed(map(repr, columns), 8)}, which may give the answer away."
    return Verdict(POSSIBLE_LEAK, reason)
