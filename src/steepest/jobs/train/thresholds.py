"""The probability from which a two-class model says yes, chosen on validation rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.model_selection.metrics import share

# A class is rare below this share of the rows, or when a threshold of 0.5 finds less of it.
RARE = 0.2


@dataclass(frozen=True)
class Threshold:
    value: float
    reason: str
    met: bool = True  # False when no threshold gives the precision that was required.


@dataclass(frozen=True)
class Rule:
    """What the user asked for: "default", "fixed", "cost", "precision", "recall", or a metric."""

    name: str = "default"
    value: float = 0.5

    @classmethod
    def from_options(cls, threshold: Any, precision: Any, recall: Any, cost: Any) -> "Rule":
        if sum(option is not None for option in (threshold, precision, recall, cost)) > 1:
            raise SteepestError(
                "Give only one of --threshold, --min-precision, --min-recall and --cost."
            )
        for name, required in (("precision", precision), ("recall", recall)):
            if required is not None:
                check_number(f"--min-{name}", required, 0, 1, above=True)
                return cls(name, required)
        if cost is not None:
            return cls("cost", _break_even(cost))
        if threshold is None:
            return cls()
        if str(threshold).lower() == "f1":
            return cls("f1")
        try:
            text = str(threshold)
            if 0 < (value := float(text.removesuffix("%")) / (100 if "%" in text else 1)) < 1:
                return cls("fixed", value)
        except ValueError:
            pass
        raise SteepestError(f"--threshold is f1 or a number between 0 and 1; got {threshold!r}.")


def _break_even(cost: Any) -> float:
    """Saying yes at probability p costs (1 - p) FP and saying no costs p FN. Where they meet."""
    try:
        false_yes, false_no = map(float, cost.split(":") if isinstance(cost, str) else cost)
        if 0 < false_yes < np.inf and 0 < false_no < np.inf:
            return false_yes / (false_yes + false_no)
    except (TypeError, ValueError):
        pass
    raise SteepestError(
        f"--cost is FP:FN, the costs of a false yes and of a missed yes, such as 1:5; got {cost!r}."
    )


class _Cuts(NamedTuple):
    """What each threshold gives, from the highest down."""

    threshold: np.ndarray
    rows: np.ndarray  # How many rows it says yes to.
    said_yes: np.ndarray  # Their weight.
    found: np.ndarray  # The weight of the true ones among them.

    @property
    def precision(self) -> np.ndarray:
        return share(self.found, self.said_yes)

    @property
    def recall(self) -> np.ndarray:
        return self.found / self.found[-1]

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.found / (self.said_yes + self.found[-1])


def choose_threshold(
    rule: Rule, truth: np.ndarray, probability: np.ndarray, weights: np.ndarray | None = None
) -> Threshold:
    """``truth`` is True for the positive class, and ``probability`` is that class's."""
    if rule.name == "fixed":
        return Threshold(rule.value, "as given")
    if rule.name == "cost":
        return Threshold(rule.value, "for the least expected cost")
    if truth.all() or not truth.any():
        return Threshold(0.5, "as the validation rows have one class", rule.name == "default")
    if rule.name == "default":
        return _default(truth, probability, weights)
    if rule.name == "accuracy":
        return Threshold(0.5, "for the best accuracy")
    cuts = _cuts(truth, probability, weights)
    met = True
    if rule.name == "f1":
        best, reason = cuts.f1.argmax(), "for the best F1"
    elif rule.name == "balanced_accuracy":
        false_yes = cuts.said_yes - cuts.found
        best = (cuts.recall - false_yes / false_yes[-1]).argmax()
        reason = "for the best balanced accuracy"
    elif rule.name == "recall":
        best = _reaching(cuts.recall, truth.sum(), rule.value)[0]
        reason = f"for a recall of at least {rule.value:g}"
    elif len(enough := _reaching(cuts.precision, cuts.rows, rule.value)):
        best = enough[cuts.found[enough].argmax()]
        reason = f"for a precision of at least {rule.value:g}"
    else:
        best, met = _cautious(cuts.precision, cuts.rows).argmax(), False
        reason = (
            f"for a precision of {cuts.precision[best]:.2f}, "
            f"as none reaches {rule.value:g} on the validation rows"
        )
    return Threshold(float(cuts.threshold[best]), reason, met)


def _default(truth: np.ndarray, probability: np.ndarray, weights: np.ndarray | None) -> Threshold:
    """0.5, unless that would all but ignore the smaller class."""
    positives = np.average(truth, weights=weights)
    if positives > 0.5:
        mirrored = _default(~truth, 1 - probability, weights)
        return Threshold(1 - mirrored.value, mirrored.reason)
    recall = np.average(
        probability[truth] >= 0.5, weights=None if weights is None else weights[truth]
    )
    if positives >= 2 * RARE or min(positives, recall) >= RARE:
        return Threshold(0.5, "where it is the likelier class")
    cuts = _cuts(truth, probability, weights)
    # With little to go on, F1 is best for always saying yes, which is no more use than always no.
    moderate = cuts.said_yes <= min(2 * positives, max(positives, RARE)) * cuts.said_yes[-1]
    best = np.where(moderate, cuts.f1, -1).argmax()
    return Threshold(float(cuts.threshold[best]), "for the best F1 of the rarer class")


def _cuts(truth: np.ndarray, probability: np.ndarray, weights: np.ndarray | None) -> _Cuts:
    weights = np.ones(len(truth)) if weights is None else weights
    negated, level, rows = np.unique(-probability, return_inverse=True, return_counts=True)
    halfway_down = -(negated + np.append(negated[1:], 0.0)) / 2
    said_yes, found = np.bincount(level, weights), np.bincount(level, weights * truth)
    return _Cuts(halfway_down, rows.cumsum(), said_yes.cumsum(), found.cumsum())


def _cautious(rate: np.ndarray, cases: Any) -> np.ndarray:
    """``rate`` less one standard error, by Wilson's formula."""
    spread = np.sqrt(np.maximum(rate * (1 - rate), 0) / cases + 1 / (4 * cases**2))
    return (rate + 1 / (2 * cases) - spread) / (1 + 1 / cases)


def _reaching(rate: np.ndarray, cases: Any, required: float) -> np.ndarray:
    """The cuts that reach ``required``, with a margin if any has it.

    A cut that only just reaches it on these rows falls short on new rows half of the time.
    """
    with_margin = np.flatnonzero(_cautious(rate, cases) >= required)
    return with_margin if len(with_margin) else np.flatnonzero(rate >= required)
