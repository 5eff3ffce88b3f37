"""The saved model of ``detect``: it flags rows, and says what is odd about each."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.core.errors import SteepestError
from steepest.models.feature_space import FeatureSpace, numbers_in
from steepest.models.table_model import TableModel, free_name
from steepest.models.target import Target
from steepest.report import listed, percent
from steepest.report.words import column_value
from steepest.tables import Column, Schema

_MOST_REASONS = 3
_MOST_LEVELS = 64
_IN_CONTEXT = ", but odd beside the rest"


@dataclass(frozen=True)
class Ratio:
    """A feature made of two columns. ``least`` stands in for a denominator of 0."""

    name: str
    top: str
    bottom: str
    least: float

    @classmethod
    def fit(cls, text: str, frame: pl.DataFrame, schema: Schema) -> Self:
        """``text`` is ``A/B``. Names may have slashes of their own."""
        cuts = [
            (text[:at].strip(), text[at + 1 :].strip()) for at, c in enumerate(text) if c == "/"
        ]
        if not cuts:
            raise SteepestError(f"--ratio takes two columns, such as load/traffic; got {text!r}.")
        top, bottom = next((cut for cut in cuts if all(part in schema for part in cut)), cuts[0])
        for name in (top, bottom):
            if schema[name].kind != "number":
                raise SteepestError(f"--ratio needs numbers, and {name!r} is {schema[name].kind}.")
        sizes = frame[bottom].cast(pl.Float64).abs().drop_nulls().to_numpy()
        least = float(sizes[sizes > 0].min()) / 2
        return cls(free_name(f"{top}/{bottom}", set(schema.names)), top, bottom, least)

    @property
    def column(self) -> Column:
        return Column(self.name, "number", "float")

    def values(self, frame: pl.DataFrame, schema: Schema) -> pl.Series:
        top, bottom = (numbers_in(frame[n], schema[n].markers) for n in (self.top, self.bottom))
        return pl.Series(self.name, top / np.where(bottom, bottom, self.least), nan_to_null=True)


@dataclass(frozen=True)
class Usual:
    """A column among normal rows: the middle 95% of its numbers, or the shares of its levels."""

    low: float | None = None
    high: float | None = None
    shares: dict[str, float] | None = None

    @classmethod
    def of(cls, values: pl.Series, column: Column) -> Self:
        if column.kind == "number":
            numbers = numbers_in(values, column.markers)
            if len(present := numbers[~np.isnan(numbers)]):
                return cls(*np.quantile(present, [0.025, 0.975], method="nearest").tolist())
        if column.kind not in ("category", "boolean"):
            return cls()
        counted = values.cast(pl.String).drop_nulls().alias("level").value_counts()
        ranked = counted.sort("count", "level", descending=[True, False])[:_MOST_LEVELS]
        return cls(shares={level: rows / len(values) for level, rows in ranked.rows()})

    def beside(self, name: str, value: Any) -> str:
        if value is None or value != value:
            return f"{name} is missing"
        if self.shares is not None:
            if share := self.shares.get(value):
                common = share > 0.05
                return f"{name} = {value} ({percent(share)} of rows{_IN_CONTEXT * common})"
            return f"{name} = {value} (rare or new; usually {listed(self.shares, 4)})"
        if self.low is None or self.high is None:
            return f"{name} = {value}"
        alone = _IN_CONTEXT * (self.low <= value <= self.high)
        # Enough digits to tell the ends apart.
        width = (self.high - self.low) or abs(value - self.low) or 1.0
        digits = int(np.clip(np.log10(max(abs(self.low) / width, 1)) + 3, 3, 15))
        shown, low, high = (_figure(one, digits) for one in (value, self.low, self.high))
        return f"{name} = {shown} (usually {low if low == high else f'{low} to {high}'}{alone})"


def _figure(value: float, digits: int) -> str:
    return column_value(int(value) if value % 1 == 0 and abs(value) < 1e12 else value, digits)


@dataclass(eq=False, repr=False)
class DetectModel(TableModel):
    job = "detect"
    schema: Schema
    ratios: list[Ratio]
    space: FeatureSpace
    detector: GaussianDetector
    usual: dict[str, Usual]
    label: Target | None = None  # These three are for ``evaluate``.
    labelled_schema: Schema | None = None
    training_digest: str | int | None = None

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        frame = with_ratios(frame, self.schema, self.ratios)
        points = self.space.points(frame)
        return self.columns_for(frame, points, self.detector.score_samples(points))

    def predict(self, rows: Any) -> np.ndarray:
        """-1 for an anomaly and 1 for a normal row. ``rows`` is a path or a frame."""
        return np.where(self.score_samples(rows) < self.detector.offset_, -1, 1)

    def score_samples(self, rows: Any) -> np.ndarray:
        """Each row's log density: higher is more normal."""
        return self.densities(self.read(rows))

    def densities(self, frame: pl.DataFrame) -> np.ndarray:
        frame = with_ratios(frame, self.schema, self.ratios)
        return self.detector.score_samples(self.space.points(frame))

    def columns_for(
        self, frame: pl.DataFrame, points: np.ndarray, scores: np.ndarray
    ) -> pl.DataFrame:
        flagged = scores < self.detector.offset_
        reasons = np.full(len(scores), None)
        if len(rows := np.flatnonzero(flagged)):
            reasons[rows] = self.reasons(frame, points, rows)
        reason = pl.Series(reasons.tolist(), dtype=pl.String)
        columns = {"flagged": flagged.astype(np.int8), "log_density": scores, "reason": reason}
        return pl.DataFrame(columns)

    def blame(self, points: np.ndarray) -> np.ndarray:
        """How much each of the ``usual`` columns lowers each row's score."""
        sources = self.space.sources
        starts = [at for at, name in enumerate(sources) if not at or name != sources[at - 1]]
        return np.add.reduceat(self.detector.explain(points), starts, axis=1)

    def reasons(self, frame: pl.DataFrame, points: np.ndarray, rows: np.ndarray) -> list[str]:
        """For each of ``rows``, the columns that are most to blame, beside their usual values."""
        names, schema = list(self.usual), self.space.encoder.schema_
        blame = self.blame(points[rows])
        cells = [
            numbers_in(frame[name][rows], schema[name].markers).tolist()
            if schema[name].kind == "number"
            else frame[name][rows].cast(pl.String).to_list()
            for name in names
        ]
        order = np.argsort(-blame, axis=1, kind="stable")[:, :_MOST_REASONS]
        worst = np.take_along_axis(blame, order, axis=1)
        counts = np.maximum((worst >= worst[:, :1] / 4).sum(axis=1), 1)
        return [
            "; ".join(self.usual[names[j]].beside(names[j], cells[j][row]) for j in columns[:n])
            for row, (columns, n) in enumerate(zip(order.tolist(), counts.tolist(), strict=True))
        ]

    def describe(self) -> dict[str, Any]:
        facts = {"model": self.detector.model, "log_epsilon": self.detector.offset_}
        return super().describe() | facts | {"ratios": [ratio.name for ratio in self.ratios]}


def with_ratios(frame: pl.DataFrame, schema: Schema, ratios: list[Ratio]) -> pl.DataFrame:
    return frame.hstack([ratio.values(frame, schema) for ratio in ratios])
