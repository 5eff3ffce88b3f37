"""The probability from which a two-class model says yes, chosen on validation rows."""

import contextlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.model_selection.metrics import safe_divide

# A class is rare below this share of the rows, or when a threshold of 0.5 finds less of it.
_RARE_SHARE = 0.2


@dataclass(frozen=True)
class Threshold:
    value: float
    reason: str
    met: bool = True  # False when no threshold gives the precision that was required.


@dataclass(frozen=True)
class ThresholdRule:
    """What the user asked for: "default", "fixed", "cost", "precision", "recall", or a metric."""

    name: str = "default"
    value: float = 0.5
    costs: tuple[float, float] | None = None

    @classmethod
    def from_options(cls, threshold: Any, precision: Any, recall: Any, cost: Any) -> Self:
        if sum(option is not None for option in (threshold, precision, recall, cost)) > 1:
            raise SteepestError(
                "Give only one of `threshold`, `min_precision`, `min_recall` and `cost`."
            )
        for name, required in (("precision", precision), ("recall", recall)):
            if required is not None:
                check_number(f"`min_{name}`", required, 0, 1, above=True)
                return cls(name, required)
        if cost is not None:
            costs = _parse_costs(cost)
            # At this p the expected costs of yes, (1 - p) FP, and of no, p FN, are equal.
            return cls("cost", costs[0] / sum(costs), costs)
        if threshold is None:
            return cls()
        if str(threshold).lower() == "f1":
            return cls("f1")
        with contextlib.suppress(ValueError):
            text = str(threshold)
            if 0 < (value := float(text.removesuffix("%")) / (100 if "%" in text else 1)) < 1:
                return cls("fixed", value)
        raise SteepestError(f"`threshold` is f1 or a number between 0 and 1; got {threshold!r}.")


def _parse_costs(cost: Any) -> tuple[float, float]:
    costs = cost.split(":") if isinstance(cost, str) else cost
    with contextlib.suppress(TypeError, ValueError):
        false_positive, false_negative = map(float, costs)
        if 0 < false_positive < np.inf and 0 < false_negative < np.inf:
            return false_positive, false_negative
    raise SteepestError(
        f"`cost` is FP:FN, the costs of a false yes and of a missed yes, such as 1:5; got {cost!r}."
    )


class _PrecisionRecallCurve:
    """What each threshold gives, from the highest down. All but ``rows`` are weighted."""

    def __init__(
        self, is_positive: np.ndarray, probability: np.ndarray, weights: np.ndarray | None
    ) -> None:
        weights = np.ones(len(is_positive)) if weights is None else weights
        negated, level, rows = np.unique(-probability, return_inverse=True, return_counts=True)
        self.threshold = -(negated + np.append(negated[1:], 0.0)) / 2  # Midway to the next.
        self.rows = rows.cumsum()  # How many are predicted positive.
        self.predicted_positive = np.bincount(level, weights).cumsum()
        self.true_positive = np.bincount(level, weights * is_positive).cumsum()
        self.precision = safe_divide(self.true_positive, self.predicted_positive)
        self.recall = self.true_positive / self.true_positive[-1]
        self.f1 = 2 * self.true_positive / (self.predicted_positive + self.true_positive[-1])


def choose_threshold(
    rule: ThresholdRule,
    is_positive: np.ndarray,
    probability: np.ndarray,
    weights: np.ndarray | None = None,
) -> Threshold:
    """``is_positive`` is True for the positive class, and ``probability`` is that class's."""
    if rule.name == "fixed":
        return Threshold(rule.value, "as given")
    if rule.name == "cost":
        return Threshold(rule.value, "for the least expected cost")
    if is_positive.all() or not is_positive.any():
        return Threshold(0.5, "as the validation rows have one class", rule.name == "default")
    if rule.name == "default":
        return _default(is_positive, probability, weights)
    if rule.name == "accuracy":
        return Threshold(0.5, "for the best accuracy")
    curve = _PrecisionRecallCurve(is_positive, probability, weights)
    met = True
    if rule.name == "f1":
        best, reason = curve.f1.argmax(), "for the best F1"
    elif rule.name == "balanced_accuracy":
        false_positive = curve.predicted_positive - curve.true_positive
        best = (curve.recall - false_positive / false_positive[-1]).argmax()
        reason = "for the best balanced accuracy"
    elif rule.name == "recall":
        best = _reaching(curve.recall, is_positive.sum(), rule.value)[0]
        reason = f"for a recall of at least {rule.value:g}"
    elif len(enough := _reaching(curve.precision, curve.rows, rule.value)):
        best = enough[curve.true_positive[enough].argmax()]
        reason = f"for a precision of at least {rule.value:g}"
    else:
        best, met = _wilson_lower_bound(curve.precision, curve.rows).argmax(), False
        reason = (
            f"for a precision of {curve.precision[best]:.2f}, "
            f"as none reaches {rule.value:g} on the validation rows"
        )
    return Threshold(float(curve.threshold[best]), reason, met)


def _default(
    is_positive: np.ndarray, probability: np.ndarray, weights: np.ndarray | None
) -> Threshold:
    """0.5, unless that would all but ignore the smaller class."""
    positives = np.average(is_positive, weights=weights)
    if positives > 0.5:
        mirrored = _default(~is_positive, 1 - probability, weights)
        return Threshold(1 - mirrored.value, mirrored.reason)
    recall = np.average(
        probability[is_positive] >= 0.5, weights=None if weights is None else weights[is_positive]
    )
    if positives >= 2 * _RARE_SHARE or min(positives, recall) >= _RARE_SHARE:
        return Threshold(0.5, "where it is the likelier class")
    curve = _PrecisionRecallCurve(is_positive, probability, weights)
    # With little to go on, F1 is best for always saying yes, which is no more use than always no.
    max_share = min(2 * positives, max(positives, _RARE_SHARE))
    moderate = curve.predicted_positive <= max_share * curve.predicted_positive[-1]
    best = np.where(moderate, curve.f1, -1).argmax()
    return Threshold(float(curve.threshold[best]), "for the best F1 of the rarer class")


def _wilson_lower_bound(rate: np.ndarray, n: Any) -> np.ndarray:
    """``rate`` less one standard error, by Wilson's formula."""
    spread = np.sqrt(np.maximum(rate * (1 - rate), 0) / n + 1 / (4 * n**2))
    return (rate + 1 / (2 * n) - spread) / (1 + 1 / n)


def _reaching(rate: np.ndarray, n: Any, required: float) -> np.ndarray:
    """The thresholds that reach ``required``, with a margin if any has it.

    One that only just reaches it on these rows falls short on new rows half of the time.
    """
    with_margin = np.flatnonzero(_wilson_lower_bound(rate, n) >= required)
    return with_margin if len(with_margin) else np.flatnonzero(rate >= required)
