"""``detect``: flag a table's unusual rows."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.anomaly.detector import MODELS
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.columns import Names
from steepest.jobs.detect.large import normal_points, oddest_in_blocks, oddest_of
from steepest.jobs.exploration import Exploration, read_source
from steepest.jobs.results import Score
from steepest.jobs.running import OnProgress, table_job, unreported
from steepest.models.anomalies import DetectModel, Ratio, Usual, with_ratios
from steepest.models.feature_space import FeatureSpace
from steepest.models.table_model import free_name
from steepest.report import Report
from steepest.tables import ReadOptions, Schema
from steepest.tables.forks import needs_engine

if TYPE_CHECKING:
    from steepest.jobs.detect.labels import Labels

_FEWEST_ROWS = 10


@dataclass(eq=False)
class Verdict:
    """How the detector did on labelled rows."""

    labels: "Labels"
    scores: dict[str, Score]
    counts: dict[str, Any]
    missed: np.ndarray  # positions of rows, oddest first
    classifier: dict[str, Any] | None


@dataclass(eq=False, repr=False, kw_only=True)
class DetectResult(Exploration):
    """What ``find_anomalies`` returns. ``rows`` has each row's flag, score and reason."""

    job = "detect"
    model: DetectModel
    verdict: Verdict | None
    frame: pl.DataFrame  # with the ratios
    points: np.ndarray
    fitted_rows: int
    flagged_count: int  # in the whole table, where the fields above may be of a sample
    oddest: pl.DataFrame  # row, log_density and reason

    @property
    def scores(self) -> dict[str, Score]:
        """Test scores by metric. Without a label, there are none."""
        return self.verdict.scores if self.verdict else {}

    @property
    def flagged(self) -> np.ndarray:
        """The positions of the flagged rows, oddest first."""
        rows = np.flatnonzero(self.added["flagged"].to_numpy())
        return rows[np.argsort(self.added["log_density"].to_numpy()[rows], kind="stable")]

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        if not (self.source.stream and self.verdict):
            yield from super().row_blocks()
            return
        labels, first_row = self.verdict.labels, 1
        held = np.flatnonzero(labels.fold >= 0)
        numbers, roles = self.source.row_numbers(held), labels.roles()[held]
        for rows in super().row_blocks():
            own = pl.int_range(first_row, first_row := first_row + rows.height, eager=True)
            used_for = own.replace_strict(numbers, roles.tolist(), default="not held out")
            yield rows.hstack([used_for.alias(free_name("used_for", set(rows.columns)))])

    def facts(self) -> dict[str, Any]:
        detector, verdict = self.model.detector, self.verdict
        unskew, names = detector.unskew_, self.model.space.names
        corrected = enumerate(unskew.columns if unskew else ())
        facts = super().facts() | {
            "model": detector.model,
            "log_epsilon": detector.offset_,
            "false_alarm_rate": None if verdict else detector.false_alarm_rate,
            "flagged": self.flagged_count,
            "oddest": self.oddest.to_dicts(),
            "skew_corrected": {names[column]: unskew.formula(at) for at, column in corrected},
        }
        if verdict:
            labels = verdict.labels
            facts |= {"label": labels.column, "anomaly": labels.anomaly, "test": verdict.counts}
            facts["scores"] = {name: asdict(score) for name, score in verdict.scores.items()}
            facts |= {"cross_validated": labels.cross_validated}
            facts["missed_rows"] = self.source.row_numbers(verdict.missed)
            facts["classifier"] = verdict.classifier
        return facts

    @needs_engine
    def report(self) -> Report:
        from steepest.jobs.detect.report import detect_report

        return detect_report(self)


@table_job
def find_anomalies(
    data: Any,
    label: str | None = None,
    *,
    positive: Any = None,
    false_alarm_rate: float | None = None,
    model: str = "ensemble",
    unskew: bool | None = None,
    trim: float | None = None,
    ratios: Sequence[str] = (),
    features: Names = None,
    drop: Names = None,
    seed: int = 0,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> DetectResult:
    """Flag a table's unusual rows, and say what is odd about each: ``steepest detect``.

    Parameters
    ----------
    data
        A file, folder or glob, or a pandas or Polars frame.
    label, positive
        A column that marks known anomalies, so that ε is chosen by F1; and an anomaly's mark.
    false_alarm_rate
        Without a label, the share of new normal rows to flag. The default is 0.01.
    model, unskew, trim
        As for ``GaussianDetector``.
    ratios
        Features to add, such as ``["load/traffic"]``.
    features, drop
        The columns to use, or to leave out: a name, a list, or a pattern such as ``"size*"``.
    seed, memory, cluster, options, on_progress
        As for ``train``.
    """
    tell = on_progress or unreported
    check_choice("--model", model, MODELS)
    check_number("--false-alarms", false_alarm_rate, 0, 0.5, above=True, optional=True)
    check_number("--trim", trim, 0, 0.45, optional=True)
    if label is not None and false_alarm_rate is not None:
        raise SteepestError("--label and --false-alarms would each set ε. Give one of them.")
    if label is None and positive is not None:
        raise SteepestError("--positive names a value of the --label column. Give that too.")
    tell(0.0, "Reading")
    source = read_source(
        data, options, features, drop, ("--label", label), memory=memory, seed=seed
    )
    if len(source) < _FEWEST_ROWS:
        raise SteepestError(
            f"{len(source)} rows cannot show what is usual. Give {_FEWEST_ROWS} or more."
        )
    table, labels = source.table, None
    if source.aside is not None:
        from steepest.jobs.detect import labels as detect_labels

        labels = detect_labels.Labels.read(source, source.aside, positive, seed)
    ratios = [ratios] if isinstance(ratios, str) else list(dict.fromkeys(ratios))
    made = [Ratio.fit(text, table.frame, table.schema) for text in ratios]
    operands = [name for ratio in made for name in (ratio.top, ratio.bottom)]
    if source.aside in operands:
        raise SteepestError(f"The label {source.aside!r} cannot be part of a ratio.")
    inputs = table.schema.select([*source.schema.names, *operands])
    schema = Schema((*source.schema.columns, *(ratio.column for ratio in made)))
    frame = with_ratios(table.features, inputs, made).select(schema.names)
    normal = frame.filter(labels.training) if labels else frame

    tell(0.3, "Fitting the density")
    space = FeatureSpace.fit(normal, schema, "density")
    if source.stream:
        learning: Any = normal_points(source, inputs, made, space, labels, seed)
    else:
        learning = space.points(normal, np.random.default_rng(seed))
    detector = GaussianDetector(
        model,
        unskew="auto" if unskew is None else unskew,
        trim="auto" if trim is None else trim,
        false_alarm_rate=false_alarm_rate or 0.01,
        random_state=seed,
    ).fit(learning)
    fitted_rows = learning.rows if source.stream else len(learning)
    del learning
    points = space.points(frame)
    scores, verdict = detector.score_samples(points), None
    if labels:
        tell(0.6, "Choosing ε")
        detector.choose_epsilon(points[labels.choosing], labels.is_anomaly[labels.choosing])
        flags = labels.honest_flags(scores)
        missed = np.flatnonzero(labels.scored & labels.is_anomaly & ~flags)
        verdict = Verdict(
            labels,
            *detect_labels.judged(labels, scores, flags, seed),
            missed[np.argsort(scores[missed], kind="stable")],
            detect_labels.classifier_trial(labels, points, scores, seed),
        )
    usual = {name: Usual.of(normal[name], schema[name]) for name in dict.fromkeys(space.sources)}
    fitted = DetectModel(inputs, made, space, detector, usual)
    added = fitted.columns_for(frame, points, scores)
    if labels:
        added = added.with_columns(used_for=labels.roles())
        fitted.label = labels.target
        fitted.labelled_schema = table.schema.select([*inputs.names, labels.column])
        fitted.training_digest = None if source.stream else fitted.digest(table.frame)
    flagged, oddest = oddest_in_blocks(source.stream, fitted) if source.stream else oddest_of(added)
    return DetectResult(
        source=source, model=fitted, added=added, verdict=verdict, frame=frame, points=points,
        fitted_rows=fitted_rows, flagged_count=flagged, oddest=oddest,
    )  # fmt: skip
