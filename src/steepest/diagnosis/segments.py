"""Readable groups of rows in which the error gathers.

Rules are searched for on one half of the validation rows, and kept only if the other half agrees.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from steepest.diagnosis.results import Finding, Segment
from steepest.diagnosis.rules import LARGEST_SHARE, Rule, best_rule
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import Bins
from steepest.model_selection.trials import SkippedError
from steepest.report import number, percent

_FEWEST_ROWS = 100
_RULES_FROM_A_HALF = 3
_CHANCE = 1e-3  # Of confirming a rule that means nothing.
_SMALLEST_LIFT = 1.3
# Predictions for the validation rows when the given columns all hold the values of one row.
Blinded = Callable[[list[int], int], np.ndarray]


def row_losses(cv: ScreeningValidator, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's part in the error. For metrics that have none: mistakes, or squared error."""
    metric, y = cv.metric, cv.data.y[rows]
    losses = metric.row_losses(y, predictions)
    if losses is None and metric.kind == "labels":
        losses = (metric.labels(predictions) != y).astype(np.float64)
    elif losses is None:
        losses = (cv.data.residuals(rows, predictions) ** 2).sum(axis=1)
    return np.nan_to_num(losses)


def find_segments(
    cv: ScreeningValidator, bins: Bins, rows: np.ndarray, predictions: np.ndarray, blinded: Blinded
) -> list[Segment]:
    """Confirmed segments, by share of the error. ``bins`` and ``predictions`` are of ``rows``."""
    if len(rows) < _FEWEST_ROWS:
        raise SkippedError(
            f"it takes {_FEWEST_ROWS} rows to find a segment and confirm it on others"
        )
    weights = np.ones(len(rows)) if cv.data.weights is None else cv.data.weights[rows]
    losses = row_losses(cv, rows, predictions) * weights / weights.mean()
    squares = (cv.data.residuals(rows, predictions) ** 2).sum(axis=1)
    if squares.mean() <= 1e-12 * cv.data.outcomes(rows).var() or not losses.any():
        return []
    badness = squares if cv.data.classes is not None else _tamed(losses)
    judge = _Judge(cv, bins, rows, predictions, weights, losses, squares, badness, blinded)
    first_half, found = _halves(cv, rows), []
    for searched in (first_half, ~first_half):
        left = searched.copy()
        for _ in range(_RULES_FROM_A_HALF):
            if not (rule := best_rule(bins, np.flatnonzero(left), badness)):
                break
            inside = np.logical_and.reduce([condition.holds(bins) for condition in rule])
            left &= ~inside
            if segment := judge.confirm(rule, inside, unseen=~searched):
                found.append((segment, inside))
    return _distinct(found, losses)


def _tamed(losses: np.ndarray) -> np.ndarray:
    """Minus the log of the share of rows that do as badly, so that no wild row rules the rest."""
    return -np.log(pl.Series(-losses).rank().to_numpy() / (len(losses) + 1))


@dataclass
class _Judge:
    cv: ScreeningValidator
    bins: Bins
    rows: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray
    losses: np.ndarray
    squares: np.ndarray
    badness: np.ndarray
    blinded: Blinded

    def confirm(self, rule: Rule, inside: np.ndarray, unseen: np.ndarray) -> Segment | None:
        """The rule's segment, if its ``unseen`` rows do worse than chance and by enough."""
        cv, losses = self.cv, self.losses
        tested, others = inside & unseen, ~inside & unseen
        if (
            tested.sum() < 2
            or not self.badness[unseen].var()
            or inside.mean() > 1.2 * LARGEST_SHARE
        ):
            return None
        # By chance, the sum over the tested rows is close to a gamma variable.
        mean, variance = self.badness[unseen].mean(), self.badness[unseen].var()
        chance = special.gammaincc(
            tested.sum() * mean**2 / variance, self.badness[tested].sum() * mean / variance
        )
        lift = losses[tested].mean() / max(losses[others].mean(), 1e-6 * losses.mean())
        if not (chance < _CHANCE and lift > _SMALLEST_LIFT):
            return None
        places = list(dict.fromkeys(condition.column for condition in rule))
        segment = Segment(
            " and ".join(condition.text(self.bins) for condition in rule),
            [self.bins.names[place] for place in places],
            int(inside.sum()),
            float(self.weights[inside].sum() / self.weights.sum()),
            float(losses[inside].sum() / losses.sum()),
            float(lift),
            weak=False,
        )
        if cv.data.classes is None:
            segment.bias = float(np.mean((self.predictions - cv.data.y[self.rows])[inside]))
            # Every model is a little worse in the far corners of its data.
            matters = segment.error_share - segment.row_share > 0.1
            segment.weak = matters and _is_weak_for_numbers(losses, cv.metric.name, tested, others)
        elif _is_overconfident(self.predictions, self.squares, inside):
            segment.weak = True
        else:
            blind = self.blinded(places, int(others.argmax()))
            segment.weak = _loses_signal(cv.data.outcomes(self.rows), blind, inside)
        return segment


def _halves(cv: ScreeningValidator, rows: np.ndarray) -> np.ndarray:
    """Twins and groups stay in one half, or one of them would confirm the other."""
    unit = np.unique(cv.plan.unit[rows], return_inverse=True)[1]
    return np.random.default_rng(0).permutation(unit.max() + 1)[unit] % 2 == 0


def _is_weak_for_numbers(
    losses: np.ndarray, metric: str, tested: np.ndarray, others: np.ndarray
) -> bool:
    """Whether errors are about twice the usual size, and surely half as large again."""
    sizes = losses if metric in ("mae", "mape") else np.sqrt(losses)
    lift = sizes[tested].mean() / max(sizes[others].mean(), 1e-300)
    # Normal errors vary by three quarters of their mean size.
    return bool(lift > 1.8 and lift * np.exp(-2 * 0.75 / np.sqrt(tested.sum())) > 1.5)


def _is_overconfident(predictions: np.ndarray, squares: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the rows do far worse than other rows of which the model is just as sure.

    Rows near a class boundary are often wrong in any table; that alone is no weakness.
    """
    confidence = predictions.max(axis=1)
    level = np.searchsorted(np.quantile(confidence, np.arange(1, 8) / 8), confidence)
    counts = np.bincount(level[~inside], minlength=8)
    usual = np.bincount(level[~inside], squares[~inside], minlength=8) / np.maximum(counts, 1)
    promised = 1 - (predictions**2).sum(axis=1)
    expected = np.maximum(usual[level], promised)[inside]
    excess = squares[inside] - expected
    noise = np.sqrt(max(excess.var(), 0.5 * expected.mean()) / len(excess))
    return bool(excess.mean() > max(4 * noise, 0.3 * expected.mean()))


def _loses_signal(outcomes: np.ndarray, blinded: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the columns outside the rule, which tell the classes apart elsewhere, fail here."""

    def slope(rows: np.ndarray) -> tuple[float, float]:
        x, y = (one[rows] - one[rows].mean(axis=0) for one in (blinded, outcomes))
        spread = max((x**2).sum(), 1e-300)
        value = (x * y).sum() / spread
        return value, np.sqrt(((x * (y - value * x)).sum(axis=1) ** 2).sum()) / spread

    (here, noise), (elsewhere, its_noise) = slope(inside), slope(~inside)
    is_clear = elsewhere - here > 4 * np.hypot(noise, its_noise) and elsewhere > 5 * its_noise
    return bool(inside.sum() >= 15 and is_clear and here < 0.5 * elsewhere)


def _distinct(found: list[tuple[Segment, np.ndarray]], losses: np.ndarray) -> list[Segment]:
    """Of rules that cover much the same error, keep the one that stands out most."""

    def stands_out(pair: tuple[Segment, np.ndarray]) -> tuple[bool, float]:
        segment = pair[0]
        return segment.weak, (segment.error_share - segment.row_share) / segment.row_share**0.5

    kept, covered = [], np.zeros(len(losses), bool)
    for segment, inside in sorted(found, key=stands_out, reverse=True):
        fresh = inside & ~covered
        is_new = losses[fresh].sum() > 0.5 * losses[inside].sum()
        if is_new and losses[fresh].mean() > _SMALLEST_LIFT * losses[~covered].mean():
            kept.append(segment)
            covered |= inside
    return sorted(kept, key=lambda segment: -segment.error_share)


def segment_finding(segment: Segment, typical_error: float) -> Finding:
    message = (
        f"{segment.rule}: {percent(segment.row_share)} of rows, "
        f"{percent(segment.error_share)} of the error."
    )
    if segment.bias is not None and abs(segment.bias) > typical_error:
        side = "high" if segment.bias > 0 else "low"
        message += f" Predictions there are {number(abs(segment.bias))} too {side} on average."
    evidence = {
        name: getattr(segment, name)
        for name in ("rule", "rows", "row_share", "error_share", "lift")
    }
    return Finding("weak-segment", segment.columns, message, evidence)
