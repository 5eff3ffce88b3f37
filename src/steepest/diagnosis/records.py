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
    guess: str  # What the trivial model guesses, such as "the median".
    rows: int  # The validation rows.
    baseline: float | None = None
    baseline_source: str = ""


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
    """Rows that the model does worse on than it should. ``lift`` is their mean loss over that of
    the other rows, on the half of the rows that had no part in finding the rule.
    """

    rule: str
    columns: list[str]
    rows: int
    row_share: float
    error_share: float
    lift: float
    weak: bool  # Far enough worse to be a finding.
    bias: float | None = None  # For numbers: the mean of predicted minus actual.


@dataclass
class Driver:
    """A column that matters. From ``start`` to ``end`` it moves the prediction by ``change``.

    Those are typical of its lowest and highest fifths if the prediction "rises" or "falls" with
    it. If it "dips" or "peaks" between, or differs by "levels", they are where it is least and
    greatest.
    """

    column: str
    direction: str = ""  # Empty if its values are too diverse to tell, as a text's are.
    start: str = ""
    end: str = ""
    change: float = math.nan
    label: Any = None  # The class whose probability changes.
    share: float = 0.0  # Of the importance of all columns.
    # Its partial dependence: the mean prediction when all rows are given each of these values.
    values: list[Any] = field(default_factory=list)
    predictions: list[float] = field(default_factory=list)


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
    fit: str = "unclear"  # The verdict on bias and variance alone.
    errors: Errors | None = None
    forecast: list[Forecast] = field(default_factory=list)
    next_steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    worst_rows: list[dict[str, Any]] = field(default_factory=list)
    first_row: int = 0  # Where the numbers of the worst rows start.
    stands_in: bool = False  # The refits were of one model that stands for a blend.
    importances: dict[str, float] = field(default_factory=dict)
    drivers: list[Driver] = field(default_factory=list)
    references: dict[str, float] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)
    classes: list[dict[str, Any]] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    prediction_charts: list[Chart] = field(default_factory=list, repr=False, metadata=_NOT_DATA)
    series_chart: Chart | None = field(default=None, repr=False, metadata=_NOT_DATA)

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
