"""The saved model of ``detect``: it flags rows, and gives a reason for each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.core.errors import SteepestError
from steepest.drift.profile import Profile, Response
from steepest.models.column_rules import ColumnRule
from steepest.models.feature_space import FeatureSpace, to_floats
from steepest.models.table_model import TableModel, unique_name
from steepest.models.target import Target
from steepest.report import listed, percent
from steepest.report.formatting import column_value
from steepest.tables import Column, Schema
from steepest.tables.formats.sources import TableLike

_MAX_REASONS = 3
_RULE_COST = 100.0  # How far below log ε a broken rule puts a row.
_MAX_LEVELS = 64
_COMMON_FREQUENCY = 0.05
# For a value that is ordinary in itself, and anomalous only given the other columns.
_CONTEXTUAL = ", but odd beside the rest"


@dataclass(frozen=True)
class RatioFeature:
    """One column divided by another. ``zero_substitute`` replaces a denominator of 0."""

    name: str
    numerator: str
    denominator: str
    zero_substitute: float

    @classmethod
    def fit(cls, text: str, frame: pl.DataFrame, schema: Schema) -> Self:
        """``text`` is ``A/B``."""
        numerator, denominator = _parse_ratio(text, schema)
        magnitudes = frame[denominator].cast(pl.Float64).abs().drop_nulls().to_numpy()
        return cls(
            name=unique_name(f"{numerator}/{denominator}", set(schema.names)),
            numerator=numerator,
            denominator=denominator,
            zero_substitute=float(magnitudes[magnitudes > 0].min()) / 2,
        )

    @property
    def column(self) -> Column:
        return Column(self.name, "number", "float")

    def compute(self, frame: pl.DataFrame, schema: Schema) -> pl.Series:
        numerator, denominator = (
            to_floats(frame[name], schema[name].markers)
            for name in (self.numerator, self.denominator)
        )
        ratio = numerator / np.where(denominator, denominator, self.zero_substitute)
        return pl.Series(self.name, ratio, nan_to_null=True)

    def _check_loaded(self) -> None:
        if not self.zero_substitute > 0:
            raise SteepestError("its ratio would divide by zero")


def _parse_ratio(text: str, schema: Schema) -> tuple[str, str]:
    """Names may have slashes of their own, so each slash is tried as the separator."""
    slashes = [index for index, character in enumerate(text) if character == "/"]
    if not slashes:
        raise SteepestError(f"`ratios` takes two columns, such as load/traffic; got {text!r}.")
    pairs = [(text[:index].strip(), text[index + 1 :].strip()) for index in slashes]
    operands = next((pair for pair in pairs if all(name in schema for name in pair)), pairs[0])
    for name in operands:
        if schema[name].kind != "number":
            raise SteepestError(f"`ratios` needs numbers, and {name!r} is {schema[name].kind}.")
    return operands


def with_ratios(frame: pl.DataFrame, schema: Schema, ratios: list[RatioFeature]) -> pl.DataFrame:
    return frame.hstack([ratio.compute(frame, schema) for ratio in ratios])


@dataclass(frozen=True)
class ReferenceStats:
    """A column among normal rows: the middle 95% of its numbers, or its levels' frequencies."""

    low: float | None = None
    high: float | None = None
    frequencies: dict[str, float] | None = None  # The commonest first.

    @classmethod
    def fit(cls, values: pl.Series, column: Column) -> Self:
        if column.kind == "number":
            numbers = to_floats(values, column.markers)
            if len(present := numbers[~np.isnan(numbers)]):
                # The ranks are rounded inwards, or in a small table an outlier would be usual.
                rank = min(-(-len(present) // 40), (len(present) - 1) // 2)
                low, high = np.partition(present, [rank, -1 - rank])[[rank, -1 - rank]].tolist()
                return cls(low=low, high=high)
        if column.kind not in ("category", "boolean"):
            return cls()
        counts = values.cast(pl.String).drop_nulls().alias("level").value_counts()
        commonest = counts.sort("count", "level", descending=[True, False])[:_MAX_LEVELS]
        return cls(frequencies={level: n_rows / len(values) for level, n_rows in commonest.rows()})

    def describe(self, name: str, value: Any) -> str:
        """A cell of the column ``name`` beside the reference: ``load = 97 (usually 31 to 69)``."""
        if value is None or value != value:
            return f"{name} is missing"
        if self.frequencies is not None:
            return f"{name} = {_describe_level(value, self.frequencies)}"
        if self.low is None or self.high is None:
            return f"{name} = {value}"
        return f"{name} = {_describe_number(value, self.low, self.high)}"

    def _check_loaded(self) -> None:
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        frequencies = (self.frequencies or {}).values()
        is_range = np.isfinite(bounds).all() and bounds == sorted(bounds)
        if not (is_range and all(0 <= frequency <= 1 for frequency in frequencies)):
            raise SteepestError("its usual values are out of range")


def _describe_level(level: str, frequencies: dict[str, float]) -> str:
    if frequency := frequencies.get(level):
        remark = _CONTEXTUAL if frequency > _COMMON_FREQUENCY else ""
        return f"{level} ({percent(frequency)} of rows{remark})"
    return f"{level} (rare or new; usually {listed(frequencies, 4)})"


def _describe_number(value: float, low: float, high: float) -> str:
    # Enough significant digits to tell the two bounds apart.
    width = (high - low) or abs(value - low) or 1.0
    digits = int(np.clip(np.log10(max(abs(low) / width, 1)) + 3, 3, 15))

    def text(number: float) -> str:
        is_whole = number % 1 == 0 and abs(number) < 1e12
        return column_value(int(number) if is_whole else number, digits)

    low_text, high_text = text(low), text(high)
    interval = low_text if low_text == high_text else f"{low_text} to {high_text}"
    remark = _CONTEXTUAL if low <= value <= high else ""
    return f"{text(value)} (usually {interval}{remark})"


@dataclass(eq=False, repr=False)
class DetectModel(TableModel):
    """A density over the columns of ``schema`` and their ``ratios``, a threshold, and ``rules``."""

    job = "detect"
    expects_odd_rows = True
    schema: Schema
    ratios: list[RatioFeature]
    space: FeatureSpace
    detector: GaussianDetector
    reference: dict[str, ReferenceStats]  # For each source column of ``space``, in its order.
    rules: list[ColumnRule] = field(default_factory=list)
    # For ``evaluate``, if the model was fitted with a label.
    label: Target | None = None
    labelled_schema: Schema | None = None
    training_digest: str | int | None = None
    profile: Profile | None = None

    def predict(self, rows: TableLike) -> np.ndarray:
        """-1 for an anomaly and 1 for a normal row. ``rows`` is a path or a frame."""
        return np.where(self.score_samples(rows) < self.detector.offset_, -1, 1)

    def score_samples(self, rows: TableLike) -> np.ndarray:
        """Each row's log density: higher is more normal."""
        return self.log_density(self.read(rows))

    def log_density(self, frame: pl.DataFrame) -> np.ndarray:
        """``score_samples`` for a frame that is typed already."""
        frame = with_ratios(frame, self.schema, self.ratios)
        return self.with_rules(frame, self.detector.score_samples(self.space.transform(frame)))

    def with_rules(self, frame: pl.DataFrame, log_density: np.ndarray) -> np.ndarray:
        """The detector's scores, with those of the rows that break a rule put far below ε."""
        is_broken = np.zeros(frame.height, bool)
        for _, mask in self._broken_rules(frame):
            is_broken |= mask
        lowered = np.minimum(log_density, self.detector.offset_) - _RULE_COST
        return np.where(is_broken, lowered, log_density)

    def _broken_rules(self, frame: pl.DataFrame) -> Iterator[tuple[ColumnRule, np.ndarray]]:
        """Each rule that some rows break, with their mask."""
        columns = frame.to_dict()  # New rows may lack a constant column.
        for rule in self.rules:
            if rule.column in columns and (mask := rule.is_broken(columns[rule.column])).any():
                yield rule, mask

    def constants(self) -> dict[str, Any]:
        return {
            rule.column: bool(rule.value) if column.holds == "boolean" else rule.value
            for rule in self.rules
            if rule.kind == "always" and not (column := self.schema[rule.column]).is_feature
        }

    def profiled(self) -> Schema:
        return self.schema.select(self.schema.features)

    def responses(self, frame: pl.DataFrame) -> list[Response]:
        return [Response.of_number("log_density", self.log_density(frame))]

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        frame = with_ratios(frame, self.schema, self.ratios)
        points = self.space.transform(frame)
        log_density = self.with_rules(frame, self.detector.score_samples(points))
        return self.output_columns(frame, points, log_density)

    def output_columns(
        self, frame: pl.DataFrame, points: np.ndarray, log_density: np.ndarray
    ) -> pl.DataFrame:
        """Each row's flag, score and reason. ``frame`` has the ratios."""
        is_flagged = log_density < self.detector.offset_
        reasons = np.full(len(log_density), None)
        if len(rows := np.flatnonzero(is_flagged)):
            reasons[rows] = self.reasons(frame, points, rows)
        return pl.DataFrame(
            {
                "flagged": is_flagged.astype(np.int8),
                "log_density": log_density,
                "reason": pl.Series(reasons.tolist(), dtype=pl.String),
            }
        )

    def blamed_columns(
        self, frame: pl.DataFrame, points: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """The name of the column that comes first in the reason of each of ``rows``."""
        names = np.array([*self.reference], object)[self.attributions(points[rows]).argmax(axis=1)]
        for rule, mask in reversed([*self._broken_rules(frame)]):
            names[mask[rows]] = rule.column
        return names

    def attributions(self, points: np.ndarray) -> np.ndarray:
        """How much each column of ``reference`` lowers each row's score: (rows, columns)."""
        sources = self.space.source_columns
        starts = [j for j, name in enumerate(sources) if j == 0 or name != sources[j - 1]]
        return np.add.reduceat(self.detector.explain(points), starts, axis=1)

    def reasons(self, frame: pl.DataFrame, points: np.ndarray, rows: np.ndarray) -> list[str]:
        """For each of ``rows``, the rules that it breaks, or else why its density is low."""
        broken: dict[int, dict[str, str]] = {}
        # Not on ``frame[rows]``: that needs Polars' threads, which a forked process lacks.
        for rule, mask in self._broken_rules(frame):
            indices = np.flatnonzero(mask[rows])
            cells = frame[rule.column][rows[indices]]
            for index, cell in zip(indices.tolist(), cells, strict=True):
                broken.setdefault(index, {}).setdefault(rule.column, rule.describe(cell))
        reasons = self._density_reasons(frame, points, rows)
        for index, texts in broken.items():
            reasons[index] = "; ".join([*texts.values()][:_MAX_REASONS])
        return reasons

    def _density_reasons(
        self, frame: pl.DataFrame, points: np.ndarray, rows: np.ndarray
    ) -> list[str]:
        """The columns with the largest attributions, and their values."""
        names, schema = list(self.reference), self.space.encoder.schema_
        cells = [_plain_values(frame[name][rows], schema[name]) for name in names]
        attributions = self.attributions(points[rows])
        ranked = np.argsort(-attributions, axis=1, kind="stable")[:, :_MAX_REASONS]
        largest = np.take_along_axis(attributions, ranked, axis=1)
        # After the first, a column is named only if it has a quarter of the first's attribution.
        n_reasons = np.maximum((largest >= largest[:, :1] / 4).sum(axis=1), 1).tolist()
        return [
            "; ".join(
                self.reference[names[j]].describe(names[j], cells[j][row])
                for j in columns[: n_reasons[row]]
            )
            for row, columns in enumerate(ranked.tolist())
        ]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "model": self.detector.model,
            "log_epsilon": self.detector.offset_,
            "ratios": [ratio.name for ratio in self.ratios],
        }

    def _check_loaded(self) -> None:
        schema = self.space.encoder.schema_
        if list(self.reference) != list(dict.fromkeys(self.space.source_columns)) or any(
            stats.low is not None and schema[name].kind != "number"
            for name, stats in self.reference.items()
        ):
            raise SteepestError("its usual values do not fit its columns")
        if not all(rule.column in self.schema for rule in self.rules):
            raise SteepestError("it has a rule for a column that it lacks")
        if self.labelled_schema is not None and not (
            self.label and {*self.schema.names, self.label.name} <= {*self.labelled_schema.names}
        ):
            raise SteepestError("its label does not fit its columns")

    def _try_out(self) -> None:
        super()._try_out()
        # Predicting gives reasons only for flagged rows, which these may not be.
        frame = with_ratios(self.schema.example(), self.schema, self.ratios)
        self.reasons(frame, self.space.transform(frame), np.arange(frame.height))


def _plain_values(values: pl.Series, column: Column) -> list[float] | list[str | None]:
    if column.kind == "number":
        return to_floats(values, column.markers).tolist()
    return values.cast(pl.String).to_list()
