"""``detect``: flag a table's unusual rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.anomaly.detector import MODELS
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.blocks import on_cluster
from steepest.jobs.columns import Names
from steepest.jobs.detect.large import normal_points, oddest_in_blocks, oddest_of
from steepest.jobs.detect.model import DetectModel, Ratio, Usual, with_ratios
from steepest.jobs.exploration import Exploration, read_source
from steepest.jobs.space import Space
from steepest.jobs.table_model import free_name
from steepest.report import Report
from steepest.tables import ReadOptions, Schema

if TYPE_CHECKING:
    from steepest.jobs.detect.labels import Labels

_FEWEST_ROWS = 10


@dataclass(eq=False)
class Verdict:
    """How the detector did on labelled rows."""

    labels: "Labels"
    scores: dict[str, Any]
    missed: np.ndarray  # positions of rows, oddest first
    classifier: dict[str, Any] | None


@dataclass(eq=False, repr=False)
class DetectResult(Exploration):
    job = "detect"
    verdict: Verdict | None
    frame: pl.DataFrame  # with the ratios
    points: np.ndarray
    fitted_rows: int
    flagged_count: int  # in the whole table, where the fields above may be of a sample
    oddest: pl.DataFrame  # row, log_density and reason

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
        facts = {
            "model": detector.model,
            "log_epsilon": detector.offset_,
            "false_alarm_rate": None if verdict else detector.false_alarm_rate,
            "flagged": self.flagged_count,
            "oddest": self.oddest.to_dicts(),
            "skew_corrected": {names[column]: unskew.formula(at) for at, column in corrected},
        }
        if verdict:
            labels = verdict.labels
            facts |= {"label": labels.column, "anomaly": labels.anomaly, "scores": verdict.scores}
            facts |= {"cross_validated": labels.cross_validated}
            facts["missed_rows"] = self.source.row_numbers(verdict.missed)
            facts["classifier"] = verdict.classifier
        return facts

    def report(self) -> Report:
        from steepest.jobs.detect.report import detect_report

        return detect_report(self)


@on_cluster
def detect(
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
    on_progress: Callable[..., None] | None = None,
) -> DetectResult:
    """Flag the unusual rows of ``data``, a path or a frame.

    With a ``label`` column, ε is chosen by F1. Without, it is set so that ``false_alarm_rate``
    (by default 1%) of new normal rows are flagged. ``ratios`` such as ``"load/traffic"`` are added
    as features.
    """
    tell = on_progress or (lambda fraction, text: None)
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
    made = [Ratio.fit(text, table.frame, table.schema) for text in dict.fromkeys(ratios)]
    operands = [name for ratio in made for name in (ratio.top, ratio.bottom)]
    if source.aside in operands:
        raise SteepestError(f"The label {source.aside!r} cannot be part of a ratio.")
    inputs = table.schema.select([*source.schema.names, *operands])
    schema = Schema((*source.schema.columns, *(ratio.column for ratio in made)))
    frame = with_ratios(table.features, inputs, made).select(schema.names)
    normal = frame.filter(labels.training) if labels else frame

    tell(0.3, "Fitting the density")
    space = Space.fit(normal, schema, "density")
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
            detect_labels.judged(labels, scores, flags),
            missed[np.argsort(scores[missed], kind="stable")],
            detect_labels.classifier_trial(labels, points, scores, seed),
        )
    usual = {name: Usual.of(normal[name], schema[name]) for name in dict.fromkeys(space.sources)}
    fitted = DetectModel(inputs, made, space, detector, usual)
    added = fitted.columns_for(frame, points, scores)
    if labels:
        added = added.with_columns(used_for=labels.roles())
    found = oddest_in_blocks(source.stream, fitted) if source.stream else oddest_of(added)
    return DetectResult(source, fitted, added, seed, verdict, frame, points, fitted_rows, *found)
