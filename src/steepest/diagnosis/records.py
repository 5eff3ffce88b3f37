"""What a diagnosis finds, as plain data.

An *error* is lower when better: the metric itself, or 1 minus a score such as accuracy.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from steepest.model_selection.metrics import Metric
from steepest.report import Chart

# Values of ``Errors.baseline_source``, which otherwise names the better model.
GIVEN = "given"
NO_BETTER_MODEL = "no better model found"
_NOT_DATA = {"hidden": True}  # Marks the fields that ``to_dict`` leaves out.


@dataclass
class Errors:
    """The figures that the verdict rests on. ``low`` and ``high`` bound ``validation`` (95%)."""

    validation: float
    low: float
    high: float
    training: float
    trivial: float
    baseline: float | None = None
    baseline_source: str = ""

    @property
    def is_near_trivial(self) -> bool:
        """Whether the model is within 5% of the trivial one, and not significantly better."""
        return self.high >= self.trivial and self.validation > 0.95 * self.trivial


@dataclass
class Forecast:
    """The error expected of the same model on ``times`` the rows, with an 80% range.

    ``saving`` is the share of the error that this removes from a fit to all the present rows,
    which is itself a little better than the fits that were validated.
    """

    times: int
    rows: int
    error: float
    low: float
    high: float
    saving: float


@dataclass
class Finding:
    """Something about the data that the user should know. ``code`` is stable across releases."""

    code: str
    columns: list[str]
    message: str
    evidence: dict[str, Any]


@dataclass
class Step:
    """A change that was refitted. ``gain`` is the fall in error, with its 95% interval.

    ``estimator`` is the changed model, unfitted: it takes the same ``X`` as the original.
    """

    action: str
    # "restrain" or "free" (less or more capacity), "drop" or "add" (columns), "prepare", "switch"
    kind: str
    gain: float = math.nan
    low: float = math.nan
    high: float = math.nan
    helped: bool = False
    rows: int = 0  # The validation rows on which the gain was measured.
    params: dict[str, Any] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # To drop, or to add.
    how: str = ""  # The Python, or the command's options, that apply it.
    estimator: BaseEstimator = field(default=None, repr=False, compare=False, metadata=_NOT_DATA)


@dataclass
class Segment:
    """Rows in which the error gathers. ``lift`` is their mean loss over that of the other rows,
    on the half of the rows that had no part in finding the rule.
    """

    rule: str
    columns: list[str]
    rows: int
    row_share: float
    error_share: float
    lift: float
    weak: bool  # Worse than the model's own uncertainty explains.
    bias: float | None = None  # For numbers: the mean of predicted minus actual.


@dataclass
class Curve:
    """Training and validation error against the number of rows, or against a parameter."""

    against: str  # "rows", "size" or "penalty"
    name: str
    values: list[Any]
    training: list[float]
    validation: list[float]
    current: Any = None


@dataclass
class DiagnosisRecord:
    """The fields of a ``Diagnosis``, which is all that its pages see."""

    model: str
    metric: Metric
    rows: int
    validation: str  # How the rows were split.
    verdict: str = "unclear"
    reason: str = "No verdict was asked for."
    errors: Errors | None = None
    forecast: list[Forecast] = field(default_factory=list)
    next_steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    worst_rows: list[dict[str, Any]] = field(default_factory=list)
    first_row: int = 0  # Where the numbers of the worst rows start.
    stands_in: bool = False  # The refits were of one model that stands for a blend.
    importances: dict[str, float] = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    classes: list[dict[str, Any]] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    prediction_charts: list[Chart] = field(default_factory=list, repr=False, metadata=_NOT_DATA)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the charts, ready for JSON."""
        skipped = [{"check": check, "reason": reason} for check, reason in self.skipped.items()]
        return _to_json(self) | {"error_is": self.metric.error_label, "skipped": skipped}


def _to_json(value: Any) -> Any:
    if isinstance(value, Metric):
        return value.name
    if dataclasses.is_dataclass(value):
        shown = (spec.name for spec in dataclasses.fields(value) if not spec.metadata)
        return {name: _to_json(getattr(value, name)) for name in shown}
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, bool | int | str) else str(value)
