"""A diagnosis as blocks of a report, in the metric's own units."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from steepest.diagnosis.pages.prediction_charts import FORECAST, MODEL, REFERENCE, TRAINING
from steepest.diagnosis.pages.summary import (
    FINDING_TITLES,
    advice,
    drivers,
    forecast_sentence,
    leading,
    opening,
    step_item,
)
from steepest.diagnosis.records import NO_BETTER_MODEL, Curve, DiagnosisRecord, Driver, Finding
from steepest.report import (
    Bars,
    Block,
    Chart,
    Item,
    Items,
    Line,
    Lines,
    Report,
    ReportTable,
    Section,
    count,
    listed,
    number,
    percent,
)
from steepest.report.document import Tone

_CHECKS = ("Leaks", "Row ids", "Repeated rows", "Repeated sources", "Time order", "Weak segments")
_SCALED = "some folds, scaled to the validation score"


def build_report(diagnosis: DiagnosisRecord) -> Report:
    over_time = [diagnosis.series_chart] if diagnosis.series_chart else []
    return Report(
        f"Diagnosis of {diagnosis.model}",
        [
            *leading(diagnosis),
            *opening(diagnosis),
            *drivers(diagnosis),
            *_sourced(diagnosis, over_time),
            *advice(diagnosis),
        ],
        [*sections(diagnosis), *closing_sections(diagnosis)],
        f"{count(diagnosis.rows, 'row')}, validated {diagnosis.validation}",
    )


def sections(diagnosis: DiagnosisRecord) -> list[Section]:
    return [
        Section("Data checks", _check_blocks(diagnosis)),
        Section("Which columns matter", _importance_blocks(diagnosis)),
        Section("How each main column moves the prediction", _dependence_blocks(diagnosis)),
        Section("Where the errors are", _sourced(diagnosis, _error_blocks(diagnosis))),
        Section("Would more rows help?", _forecast_blocks(diagnosis)),
        Section("What was tried", _steps_blocks(diagnosis)),
    ]


def closing_sections(diagnosis: DiagnosisRecord) -> list[Section]:
    """What only an engineer needs."""
    curves = [curve for curve in diagnosis.curves if curve.against != "rows"]
    skipped = [Item(check, f"Skipped: {reason}.") for check, reason in diagnosis.skipped.items()]
    return [
        Section("Hyperparameters", [_validation_curve_chart(diagnosis, one) for one in curves]),
        Section("What was skipped", [Items(skipped)] if skipped else [], folded=True),
    ]


def _sourced(diagnosis: DiagnosisRecord, blocks: Sequence[Block]) -> list[Block]:
    """The blocks, with each chart and table marked as being from the validation rows."""
    source = count(diagnosis.errors.rows, "validation row") if diagnosis.errors else ""
    return [
        replace(block, source=source) if isinstance(block, Chart | ReportTable) else block
        for block in blocks
    ]


def _error_lines(diagnosis: DiagnosisRecord, curve: Curve, x: list[float]) -> list[Line]:
    curves = (("validation", curve.validation, MODEL), ("training", curve.training, TRAINING))
    return [
        Line(name, x, diagnosis.metric.to_error(np.array(errors)), shade=shade)
        for name, errors, shade in curves
    ]


def _forecast_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    curve = next((curve for curve in diagnosis.curves if curve.against == "rows"), None)
    errors, metric, forecast = diagnosis.errors, diagnosis.metric, diagnosis.forecast
    if not (curve and errors and forecast):
        return []
    estimates = [(errors.validation,) * 3]
    estimates += [(point.error, point.low, point.high) for point in forecast]
    rows = [curve.values[-1], *(point.rows for point in forecast)]
    lines = _error_lines(diagnosis, curve, curve.values)
    scores, low, high = metric.to_error(np.array(estimates).T)
    lines.append(
        Line("forecast, with its 80% range", rows, scores, low, high, dashed=True, shade=FORECAST)
    )
    if errors.baseline is not None and errors.baseline_source != NO_BETTER_MODEL:
        level = [metric.to_error(errors.baseline)] * 2
        lines.append(
            Line("baseline", [curve.values[0], rows[-1]], level, dashed=True, shade=REFERENCE)
        )
    note = (
        "The model was refitted on fewer rows, and the trend extended. If the two errors have "
        "met, more rows cannot help."
    )
    names = ["as validated", *(f"{point.times} times" for point in forecast)]
    texts = [metric.format_error(errors.validation)]
    texts += [
        f"{metric.format_error(point.error)} ({metric.format_range(point.low, point.high)})"
        for point in forecast
    ]
    bars = Bars(
        f"Expected {metric.label} with more rows",
        [f"{size:,} rows ({name})" for size, name in zip(rows, names, strict=True)],
        scores,
        low,
        high,
        texts=texts,
        shades=[MODEL] + [FORECAST] * len(forecast),
        source="validation rows",
        note="With 80% ranges, if the new rows are like the present ones. The gains are counted "
        f"from a fit to all {diagnosis.rows:,} rows.",
    )
    chart = Lines(
        "Learning curve",
        lines,
        log_x=True,
        log_y=_needs_log_scale(lines),
        source=_SCALED,
        x_label="Training rows",
        y_label=metric.label,
        note=note,
    )
    return [*forecast_sentence(diagnosis), chart, bars]


def _needs_log_scale(lines: list[Line]) -> bool:
    """Whether one outlier would flatten the rest of a chart."""
    validation = lines[0].y
    return bool(all(min(line.y) > 0 for line in lines) and max(validation) > 10 * min(validation))


def _steps_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    steps = diagnosis.next_steps
    if not (steps and diagnosis.errors):
        return []
    current = diagnosis.errors.validation
    rows = [
        [
            step.action,
            "helped" if step.helped else "made it worse" if step.high < 0 else "no clear gain",
            number(step.gain),
            percent(step.gain / current) if current else None,
            f"{number(step.low)} to {number(step.high)}",
            step.rows,
        ]
        for step in steps
    ]
    note = (
        "Each change was refitted and compared on the same validation rows. The gain is how "
        f"much the {diagnosis.metric.label} improved. Changes that began badly were measured on "
        "fewer rows."
    )
    if diagnosis.stands_in:
        note += " Settings were tried on the best single candidate, and had to beat the blend."
    columns = ["Change", "Result", "Gain", "Of the error", "95% interval", "Rows"]
    marked = [index for index, step in enumerate(steps) if step.helped]
    blocks: list[Block] = [
        ReportTable(columns, rows, "Changes", note, marked, source="validation rows")
    ]
    helpful = [step_item(diagnosis, step) for step in steps if step.helped]
    if len(helpful) > 1:
        blocks.append(Items(helpful, "How to apply those that helped"))
    return blocks


def _validation_curve_chart(diagnosis: DiagnosisRecord, curve: Curve) -> Chart:
    """Values are evenly spaced, since they include 0, None and lists of layers."""
    positions = list(map(float, range(len(curve.values))))
    lines = _error_lines(diagnosis, curve, positions)
    what = "model size" if curve.against == "size" else "regularisation"
    return Lines(
        f"Against {what}: {curve.name}",
        lines,
        log_y=_needs_log_scale(lines),
        marks={"": curve.values.index(curve.current)},
        x_names=[f"{one:.4g}" if isinstance(one, float) else str(one) for one in curve.values],
        source=_SCALED,
        note="The dotted line marks the present value.",
        x_label="← more restrained  |  freer →",
        y_label=diagnosis.metric.label,
    )


def _error_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    blocks: list[Block] = []
    if diagnosis.segments:
        rows = [
            [
                segment.rule,
                segment.rows,
                percent(segment.row_share),
                percent(segment.error_share),
                f"{number(min(segment.lift, 1e3), 2)}x",
            ]
            for segment in diagnosis.segments
        ]
        note = (
            "Each rule was found on half of the validation rows. The last column compares its "
            "loss with that of other rows, on the other half."
        )
        columns = ["Segment", "Rows", "Share of rows", "Share of error", "Confirmed"]
        blocks.append(ReportTable(columns, rows, "Weak segments", note))
    elif diagnosis.errors and not {"Weak segments", "Findings"} & diagnosis.skipped.keys():
        blocks.append("No group of rows does worse than it should.")
    blocks += diagnosis.prediction_charts
    if diagnosis.classes:
        keys = ("precision", "recall", "f1")
        rows = [
            [str(scores["class"]), scores["rows"], *(f"{scores[key]:.3f}" for key in keys)]
            for scores in diagnosis.classes[:50]
        ]
        columns = ["Class", "Rows", "Precision", "Recall", "F1"]
        blocks.append(ReportTable(columns, rows, "Each class"))
    if worst := diagnosis.worst_rows:
        format_target = str if diagnosis.classes else _format_cell
        has_probability = "probability_of_actual" in worst[0]
        rows = [
            [
                str(row["row"]),
                format_target(row["actual"]),
                format_target(row["predicted"]),
                *([percent(row["probability_of_actual"])] if has_probability else []),
                percent(row["error_share"]),
                *map(_format_cell, row["values"].values()),
            ]
            for row in worst
        ]
        probability = ["Chance given to actual"] if has_probability else []
        columns = ["Row", "Actual", "Predicted", *probability, "Share of error"]
        columns += worst[0]["values"]
        note = f"Rows are counted from {diagnosis.first_row}. Check them for mistakes in the data."
        blocks.append(ReportTable(columns, rows, "The worst rows", note))
    return blocks


def _format_cell(value: object) -> object:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.4g}" if abs(value) < 100 else number(value, 4)
    return value[:80] if isinstance(value, str) else value


def _importance_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    top = [(name, rise) for name, rise in diagnosis.importances.items() if rise > 0][:10]
    if not top:
        return []
    names, rises = zip(*top, strict=True)
    note = "Columns that say the same thing share the credit, and none of this shows a cause."
    title = f"How much worse the {diagnosis.metric.label} gets when a column is shuffled"
    return [Bars(title, names, rises, note=note, source="validation rows")]


def _dependence_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    charts: list[Block] = [
        _dependence_chart(one) for one in diagnosis.drivers if len(one.values) > 1
    ]
    text = (
        "Partial dependence: the mean prediction when validation rows are all given one value of a "
        "column, and keep their others. It shows what the model does, not what causes what."
    )
    text += " It is that of the best single candidate in the blend." * diagnosis.stands_in
    return [text, *charts] if charts else []


def _dependence_chart(driver: Driver) -> Chart:
    label = "Mean prediction" if driver.label is None else f"Mean chance of {driver.label!r}"
    if driver.direction == "levels":
        return Bars(
            driver.column, driver.values, driver.predictions, source=label.replace("M", "m", 1)
        )
    x: Any = driver.values
    if isinstance(x[0], datetime.time):
        x = [one.hour + one.minute / 60 for one in x]
    elif isinstance(x[0], datetime.date):
        x = np.array([one.isoformat()[:19] for one in x], "M8[s]")
    line = Line("", x, driver.predictions, shade=MODEL)
    return Lines(driver.column, [line], x_label=driver.column, y_label=label)


def _check_blocks(diagnosis: DiagnosisRecord) -> list[Block]:
    def item(finding: Finding) -> Item:
        tone: Tone = "bad" if finding.code == "target-leak" else "warn"
        return Item(FINDING_TITLES[finding.code], finding.message, tag=finding.code, tone=tone)

    if diagnosis.findings:
        return [Items([item(finding) for finding in diagnosis.findings])]
    if not diagnosis.importances:  # The checks did not run.
        return []
    done = [check.lower() for check in _CHECKS if check not in diagnosis.skipped]
    return [f"Nothing was found. Checked for: {listed(done, len(done))}."]
