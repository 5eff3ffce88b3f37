"""What a diagnosis finds, as plain data.

An *error* is lower when better: the metric itself, or 1 minus a score such as accuracy.
"""

from __future__ import annotations

import dataclasses
import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from steepest.model_selection.metrics import Metric

if TYPE_CHECKING:
    from steepest.report import Chart, Report

_NOT_DATA = {"hidden": True}


@dataclass
class Errors:
    """The figures that the verdict rests on. ``low`` and ``high`` bound ``validation`` (95%)."""

    validation: float
    low: float
    high: float
    training: float
    trivial: float
    baseline: float | None = None
    baseline_source: str = ""  # "given", "no better model found", or the better model's name.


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
    kind: str  # "restrain", "free", "drop", "add", "prepare" or "switch"
    gain: float = math.nan
    low: float = math.nan
    high: float = math.nan
    helped: bool = False
    rows: int = 0  # The validation rows on which the gain was measured.
    params: dict[str, Any] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # To drop, or to add.
    how: str = ""  # The Python, or the command's options, that apply it.
    estimator: Any = field(default=None, repr=False, compare=False, metadata=_NOT_DATA)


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
class Diagnosis:
    """The result of ``diagnose``. Print it, show it in a notebook, or ``save`` it as a page."""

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
        skipped = [{"check": check, "reason": why} for check, why in self.skipped.items()]
        return _plain(self) | {"error_is": self.metric.error_label, "skipped": skipped}

    def report(self) -> Report:
        from steepest.diagnosis.pages import whole_report

        return whole_report(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file."""
        self.report().save(path)

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def _plain(value: Any) -> Any:
    if isinstance(value, Metric):
        return value.name
    if dataclasses.is_dataclass(value):
        shown = (one.name for one in dataclasses.fields(value) if not one.metadata)
        return {name: _plain(getattr(value, name)) for name in shown}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, bool | int | str) else str(value)
