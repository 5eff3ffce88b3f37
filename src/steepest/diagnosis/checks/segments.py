"""Error slices: readable groups of rows on which the model does worse than it should.

Rules are searched for on one half of the validation rows, and kept only if the other half agrees.
Errors are naturally larger where an amount is large, or a class is in doubt. That is no weakness.
"""

import numpy as np
import polars as pl
from scipy import special

from steepest.diagnosis.checks.rules import MAX_SEGMENT_SHARE, Rule, best_rule
from steepest.diagnosis.columns import take_rows_by_column
from steepest.diagnosis.error_analysis import row_losses
from steepest.diagnosis.records import Finding, Segment
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import BinnedTable
from steepest.model_selection.dataset import is_right_skewed
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error
from steepest.report import number, percent

_MIN_ROWS = 100
_RULES_PER_HALF = 3
_ALPHA = 1e-3  # The significance level at which a rule is confirmed.
_MIN_LIFT = 1.3


def find_segments(
    cv: ScreeningValidator,
    main: Trial,
    binned: BinnedTable,
    rows: np.ndarray,
    predictions: np.ndarray,
) -> list[Segment]:
    """Confirmed segments, by share of the error. ``binned`` and ``predictions`` are of ``rows``."""
    if len(rows) < _MIN_ROWS:
        raise SkippedError(f"it takes {_MIN_ROWS} rows to find a segment and confirm it on others")
    test = _SegmentTest(cv, main, binned, rows, predictions)
    if test.squared_errors.mean() <= 1e-12 * cv.data.outcomes(rows).var() or not test.losses.any():
        return []
    first_half, confirmed = _random_half(cv, rows), []
    for searched in (first_half, ~first_half):
        remaining = searched.copy()
        for _ in range(_RULES_PER_HALF):
            if not (rule := best_rule(binned, np.flatnonzero(remaining), test.robust_losses)):
                break
            inside = np.logical_and.reduce([condition.matches(binned) for condition in rule])
            remaining &= ~inside
            if segment := test.confirm(rule, inside, held_out=~searched):
                confirmed.append((segment, inside))
    return _drop_overlapping(confirmed, test.losses)


def _exponential_scores(losses: np.ndarray) -> np.ndarray:
    """Losses mapped by rank onto an exponential distribution, so that no outlier dominates."""
    return -np.log(pl.Series(-losses).rank().to_numpy() / (len(losses) + 1))


def _expected_sizes(sizes: np.ndarray, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The usual size of an error at each prediction, as a + b · |prediction| ** p.

    Counts have p = 1/2, amounts p = 1, and growth more. The likelihood is exponential.
    """
    level = np.abs(predictions - (min(y.min(), 0) if is_right_skewed(y) else 0))
    if not level.any():
        return np.ones(len(sizes))
    powers = (level**p / np.mean(level**p) for p in (0.5, 1, 1.5, 2))
    shapes = [a + (1 - a) * power for power in powers for a in (1, 0.8, 0.6, 0.4, 0.2, 0.1, 0.03)]
    return min(shapes, key=lambda shape: np.log(shape).mean() + np.log(np.mean(sizes / shape)))


class _SegmentTest:
    """Tests rules on held-out rows. Each array has an entry for each of ``rows``."""

    def __init__(
        self,
        cv: ScreeningValidator,
        main: Trial,
        binned: BinnedTable,
        rows: np.ndarray,
        predictions: np.ndarray,
    ) -> None:
        self.cv, self.main, self.binned = cv, main, binned
        self.rows, self.predictions = rows, predictions
        self.weights = np.ones(len(rows)) if cv.data.weights is None else cv.data.weights[rows]
        self.losses = row_losses(cv, rows, predictions) * self.weights / self.weights.mean()
        self.squared_errors = cv.squared_errors(rows, predictions)
        if cv.data.classes:
            self.sizes = self.robust_losses = self.squared_errors
        else:
            is_squared = cv.metric.name in ("rmse", "mse", "r2", "rmsle")
            sizes = np.sqrt(self.losses) if is_squared else self.losses
            self.sizes = sizes / _expected_sizes(sizes, predictions, cv.data.y)
            self.robust_losses = _exponential_scores(self.sizes)  # For the search and the test.

    def confirm(self, rule: Rule, inside: np.ndarray, held_out: np.ndarray) -> Segment | None:
        """The rule's segment, if its ``held_out`` rows have significantly higher losses."""
        cv, losses = self.cv, self.losses
        tested, others = inside & held_out, ~inside & held_out
        if tested.sum() < 2 or inside.mean() > 1.2 * MAX_SEGMENT_SHARE:
            return None
        mean, variance = self.robust_losses[held_out].mean(), self.robust_losses[held_out].var()
        if not variance:
            return None
        # Under the null, the tested rows' sum is about gamma with the same mean and variance.
        p_value = special.gammaincc(
            tested.sum() * mean**2 / variance, self.robust_losses[tested].sum() * mean / variance
        )
        lift = losses[tested].mean() / max(losses[others].mean(), 1e-6 * losses.mean())
        if not (p_value < _ALPHA and lift > _MIN_LIFT):
            return None
        columns = list(dict.fromkeys(condition.column for condition in rule))
        segment = Segment(
            rule=" and ".join(condition.text(self.binned) for condition in rule),
            columns=[self.binned.names[index] for index in columns],
            rows=int(inside.sum()),
            row_share=float(self.weights[inside].sum() / self.weights.sum()),
            error_share=float(losses[inside].sum() / losses.sum()),
            lift=float(lift),
            weak=False,
        )
        if cv.data.classes is None:
            segment.bias = float(np.mean((self.predictions - cv.data.y[self.rows])[inside]))
            # Every model is a little worse in the far corners of its data.
            matters = segment.error_share - segment.row_share > 0.1
            segment.weak = matters and _has_much_larger_errors(self.sizes, tested, others)
            is_worse = self.sizes[tested].mean() > _MIN_LIFT * self.sizes[others].mean()
            return segment if is_worse else None
        if _is_overconfident(self.predictions, self.squared_errors, inside):
            segment.weak = True
        else:
            ablated = self._predict_with_constant(columns, self.rows[others.argmax()])
            segment.weak = _loses_signal(cv.data.outcomes(self.rows), ablated, inside)
        return segment if segment.weak else None

    def _predict_with_constant(self, columns: list[int], donor_row: int) -> np.ndarray:
        """Out-of-fold predictions when ``columns`` hold the values of ``donor_row`` throughout."""
        cv, predictions = self.cv, []
        for fold in cv.measuring_folds:
            rows = self.rows[np.isin(self.rows, cv.folds[fold][1])]
            if len(rows):
                overrides = dict.fromkeys(columns, np.full(len(rows), donor_row))
                with skip_on_error():
                    X = take_rows_by_column(cv.data.X, rows, overrides)
                    predictions.append(cv.predict(self.main.fits[fold].model, X))
        return np.concatenate(predictions)


def _random_half(cv: ScreeningValidator, rows: np.ndarray) -> np.ndarray:
    """A mask of half of the rows. Duplicates and groups stay together, for independence."""
    unit = np.unique(cv.plan.unit[rows], return_inverse=True)[1]
    return np.random.default_rng(0).permutation(unit.max() + 1)[unit] % 2 == 0


def _has_much_larger_errors(sizes: np.ndarray, tested: np.ndarray, others: np.ndarray) -> bool:
    """Whether errors are 1.8 times the usual size, and two standard errors above 1.5 times."""
    lift = sizes[tested].mean() / max(sizes[others].mean(), 1e-300)
    # The absolute value of a normal error has a coefficient of variation of 0.75.
    return bool(lift > 1.8 and lift * np.exp(-2 * 0.75 / np.sqrt(tested.sum())) > 1.5)


def _is_overconfident(
    predictions: np.ndarray, squared_errors: np.ndarray, inside: np.ndarray
) -> bool:
    """Whether the rows do far worse than other rows of which the model is just as sure.

    Rows near a class boundary are often wrong in any table; that alone is no weakness.
    """
    confidence = predictions.max(axis=1)
    octile = np.searchsorted(np.quantile(confidence, np.arange(1, 8) / 8), confidence)
    counts = np.bincount(octile[~inside], minlength=8)
    totals = np.bincount(octile[~inside], squared_errors[~inside], minlength=8)
    usual = totals / np.maximum(counts, 1)
    if_calibrated = 1 - (predictions**2).sum(axis=1)  # The expected Brier loss.
    expected = np.maximum(usual[octile], if_calibrated)[inside]
    excess = squared_errors[inside] - expected
    standard_error = np.sqrt(max(excess.var(), 0.5 * expected.mean()) / len(excess))
    return bool(excess.mean() > max(4 * standard_error, 0.3 * expected.mean()))


def _loses_signal(outcomes: np.ndarray, predictions: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the columns outside the rule, which tell the classes apart elsewhere, fail here."""

    def slope(rows: np.ndarray) -> tuple[float, float]:
        """The calibration slope of outcomes on predictions, and its robust standard error."""
        x, y = (array[rows] - array[rows].mean(axis=0) for array in (predictions, outcomes))
        sum_of_squares = max((x**2).sum(), 1e-300)
        value = (x * y).sum() / sum_of_squares
        return value, np.sqrt(((x * (y - value * x)).sum(axis=1) ** 2).sum()) / sum_of_squares

    (here, se_here), (elsewhere, se_elsewhere) = slope(inside), slope(~inside)
    se_difference = np.hypot(se_here, se_elsewhere)
    is_clear = elsewhere - here > 4 * se_difference and elsewhere > 5 * se_elsewhere
    return bool(inside.sum() >= 15 and is_clear and here < 0.5 * elsewhere)


def _drop_overlapping(
    confirmed: list[tuple[Segment, np.ndarray]], losses: np.ndarray
) -> list[Segment]:
    """Of rules that cover much the same error, keep the one that stands out most."""

    def priority(pair: tuple[Segment, np.ndarray]) -> tuple[bool, float]:
        segment = pair[0]
        return segment.weak, (segment.error_share - segment.row_share) / segment.row_share**0.5

    kept, covered = [], np.zeros(len(losses), bool)
    for segment, inside in sorted(confirmed, key=priority, reverse=True):
        uncovered = inside & ~covered
        is_new = losses[uncovered].sum() > 0.5 * losses[inside].sum()
        if is_new and losses[uncovered].mean() > _MIN_LIFT * losses[~covered].mean():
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
    fields = ("rule", "rows", "row_share", "error_share", "lift")
    evidence = {name: getattr(segment, name) for name in fields}
    return Finding(code="weak-segment", columns=segment.columns, message=message, evidence=evidence)
