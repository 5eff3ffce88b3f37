"""A diagnosis as blocks of a report, in the metric's own units."""

import math

import numpy as np

from steepest.diagnosis.metrics import Metric
from steepest.diagnosis.results import Curve, Diagnosis, Errors, Finding, Step
from steepest.diagnosis.verdict import GIVEN, NO_BETTER_MODEL, learnt_nothing
from steepest.report import (
    Bars,
    Block,
    Callout,
    Chart,
    Item,
    Items,
    Line,
    Lines,
    Report,
    Section,
    Stat,
    Stats,
    Table,
    count,
    listed,
    number,
    percent,
)
from steepest.report.document import Tone

VERDICTS: dict[str, tuple[str, Tone]] = {
    "good": ("Good: neither underfit nor overfit", "good"),
    "underfit": ("Underfit: the model is too simple for this data", "warn"),
    "overfit": ("Overfit: the model memorises its training rows", "warn"),
    "both": ("Both underfit and overfit", "bad"),
    "unclear": ("Unclear: no verdict can be trusted", "plain"),
}
_FINDINGS = {
    "target-leak": "Possible leak",
    "id-column": "Row ids",
    "duplicate-rows": "Repeated rows",
    "time-order": "Time order",
    "drift": "Drift",
    "missing-marker": "A number that means missing",
    "rare-class": "Rare class",
    "weak-segment": "Weak segment",
}
_WORTH_COLLECTING = 0.02  # The share of the error that twice the rows must be likely to remove.


def whole_report(diagnosis: Diagnosis) -> Report:
    errors = diagnosis.errors
    opening: list[Block] = (
        [_headline(diagnosis, errors), _scores(diagnosis, errors)] if errors else []
    )
    return Report(
        f"Diagnosis of {diagnosis.model}",
        [*opening, *advice(diagnosis)],
        sections(diagnosis),
        f"{count(diagnosis.rows, 'row')}, validated {diagnosis.validation}",
    )


def advice(diagnosis: Diagnosis) -> list[Block]:
    """The verdict and the top three next steps, for a first screen."""
    title, tone = VERDICTS[diagnosis.verdict]
    if diagnosis.verdict == "good" and diagnosis.errors and learnt_nothing(diagnosis.errors):
        title, tone = "Neither underfit nor overfit, but no better than a guess", "warn"
    blocks: list[Block] = [Callout(title, diagnosis.reason, tone)]
    blocks += [
        Callout(f"A question about {listed(finding.columns)}", finding.message, "bad")
        for finding in diagnosis.findings
        if finding.code == "target-leak" and finding.evidence
    ]
    helpful = [step for step in diagnosis.next_steps if step.helped]
    switches = [step for step in helpful if step.kind == "switch"]
    items = [_step_item(diagnosis, step) for step in helpful if step not in switches[1:]]
    items += _more_rows(diagnosis) + _segment_items(diagnosis)
    if items:
        blocks.append(Items(items[:3], "What to try next", numbered=True))
    remarks = []
    if diagnosis.next_steps and not helpful:
        remarks.append(
            f"{count(len(diagnosis.next_steps), 'change')} to the model were tried, and none "
            "clearly helped."
        )
    if len(items) > 3 or not _more_rows(diagnosis):
        remarks += _forecast_sentence(diagnosis)
    others = dict.fromkeys(
        _FINDINGS[one.code].lower()
        for one in diagnosis.findings
        if one.code not in ("target-leak", "weak-segment")
    )
    if others:
        remarks.append(f"The data checks also found: {listed(others)}.")
    return [*blocks, " ".join(remarks)] if remarks else blocks


def sections(diagnosis: Diagnosis) -> list[Section]:
    skipped = [Item(check, f"Skipped: {why}.") for check, why in diagnosis.skipped.items()]
    return [
        Section("Would more rows help?", _rows_blocks(diagnosis)),
        Section("What was tried", _steps_blocks(diagnosis)),
        Section("Where the errors are", _error_blocks(diagnosis)),
        Section("Which columns matter", _importance_blocks(diagnosis)),
        Section("Data checks", _check_blocks(diagnosis)),
        Section("What was skipped", [Items(skipped)] if skipped else [], folded=True),
    ]


def _score(diagnosis: Diagnosis, error: float) -> str:
    return number(diagnosis.metric.to_error(error))


def _span(diagnosis: Diagnosis, *errors: float) -> str:
    return " to ".join(map(number, sorted(diagnosis.metric.to_error(error) for error in errors)))


def _change(error: float, now: float) -> str:
    change = error / now - 1 if now else 0.0
    if change > 1:
        return f"{number(change + 1, 2)} times the error"
    return (
        f"{percent(abs(change))} {'less' if change < 0 else 'more'} error"
        if abs(change) >= 5e-4
        else "the same error"
    )


def against_a_guess(metric: Metric, error: float, trivial: float) -> str:
    """Such as "31% less error than always guessing the average"."""
    guess = {"values": "the average", "probabilities": "the share of each class"}.get(
        metric.kind, "the most common class"
    )
    change = _change(error, trivial)
    joint = "of" if "times" in change else "as" if "same" in change else "than"
    return f"{change} {joint} always guessing {guess}"


def _headline(diagnosis: Diagnosis, errors: Errors) -> str:
    against = against_a_guess(diagnosis.metric, errors.validation, errors.trivial)
    return f"On rows that it has not seen, the model makes {against}."


def _scores(diagnosis: Diagnosis, errors: Errors) -> Stats:
    label = diagnosis.metric.label
    stats = [
        Stat(
            f"Validation {label}",
            _score(diagnosis, errors.validation),
            f"95%: {_span(diagnosis, errors.low, errors.high)}",
        ),
        Stat(f"Training {label}", _score(diagnosis, errors.training), "on rows it learned from"),
    ]
    if errors.baseline is not None:
        source = "as you gave it" if errors.baseline_source == GIVEN else errors.baseline_source
        stats.append(Stat("Baseline", _score(diagnosis, errors.baseline), source))
    return Stats(
        [*stats, Stat("Trivial model", _score(diagnosis, errors.trivial), "ignores every column")]
    )


def _step_item(diagnosis: Diagnosis, step: Step) -> Item:
    assert diagnosis.errors
    now = diagnosis.errors.validation
    text = (
        f"Refitted, it improved the {diagnosis.metric.label} by {number(step.gain)} "
        f"(95%: {number(step.low)} to {number(step.high)})."
    )
    return Item(step.action, text, step.how, _change(max(now - step.gain, 0), now), "good")


def _forecast_sentence(diagnosis: Diagnosis) -> list[str]:
    if not (diagnosis.forecast and diagnosis.errors):
        return []
    twice, tenfold = (percent(diagnosis.forecast[at].saving) for at in (0, -1))
    if diagnosis.forecast[0].saving < _WORTH_COLLECTING:
        return ["More rows alone would not help much."]
    return [
        f"Twice the rows should remove about {twice} of the error, and ten times the rows "
        f"{tenfold}."
    ]


def _more_rows(diagnosis: Diagnosis) -> list[Item]:
    if not (diagnosis.forecast and diagnosis.errors):
        return []
    now, twice = diagnosis.errors.validation, diagnosis.forecast[0]
    if twice.saving < _WORTH_COLLECTING or now < 1e-9 * diagnosis.errors.trivial:
        return []
    text = (
        "The learning curve is still falling. With twice the rows, expect the "
        f"{diagnosis.metric.label} to be "
        f"about {_score(diagnosis, twice.error)} (80%: {_span(diagnosis, twice.low, twice.high)})."
    )
    return [Item("Collect more rows", text, tag=f"forecast: {percent(twice.saving)} less error")]


def _segment_items(diagnosis: Diagnosis) -> list[Item]:
    segments = sorted(diagnosis.segments, key=lambda segment: not segment.weak)[:2]
    return [
        Item(
            f"Look into the rows where {one.rule}",
            "More rows like these, or a column that tells them apart, would go furthest."
            if not place
            else "",
            tag=f"{percent(one.row_share)} of rows, {percent(one.error_share)} of the error",
            tone="warn",
        )
        for place, one in enumerate(segments)
    ]


def _both_errors(diagnosis: Diagnosis, curve: Curve, x: list[float]) -> list[Line]:
    pairs = (("validation", curve.validation), ("training", curve.training))
    return [Line(name, x, diagnosis.metric.to_error(np.array(errors))) for name, errors in pairs]


def _rows_blocks(diagnosis: Diagnosis) -> list[Block]:
    curve = next((one for one in diagnosis.curves if one.against == "rows"), None)
    errors, metric, forecast = diagnosis.errors, diagnosis.metric, diagnosis.forecast
    if not (curve and errors and forecast):
        return []
    ahead = [(errors.validation,) * 3, *((one.error, one.low, one.high) for one in forecast)]
    rows = [curve.values[-1], *(one.rows for one in forecast)]
    lines = _both_errors(diagnosis, curve, curve.values)
    lines.append(
        Line(
            "forecast, with its 80% range",
            rows,
            *metric.to_error(np.array(ahead).T),
            dashed=True,
            shade=2,
        )
    )
    levels = {}
    if errors.baseline is not None and errors.baseline_source != NO_BETTER_MODEL:
        levels["baseline"] = metric.to_error(errors.baseline)
    note = (
        "The model was refitted on fewer rows, and the trend extended. If the two errors have "
        "met, more rows cannot help."
    )
    table = [["as now", diagnosis.rows, _score(diagnosis, errors.validation), ""]]
    table += [
        [
            f"{one.times} times",
            one.rows,
            _score(diagnosis, one.error),
            _span(diagnosis, one.low, one.high),
        ]
        for one in forecast
    ]
    bars = Bars(
        f"Expected {metric.label}",
        [f"{row[1]:,} rows ({row[0]})" for row in table],
        *metric.to_error(np.array([(errors.validation, np.nan, np.nan), *ahead[1:]]).T),
        texts=[f"{row[2]} ({row[3]})" if row[3] else str(row[2]) for row in table],
        shades=[0] + [2] * len(forecast),
        note="With 80% ranges, if the new rows are like the present ones.",
    )
    chart = Lines(
        "Learning curve",
        lines,
        log_x=True,
        log_y=_is_vast(lines),
        levels=levels,
        x_label="Training rows",
        y_label=metric.label,
        note=note,
    )
    return [*_forecast_sentence(diagnosis), chart, bars]


def _is_vast(lines: list[Line]) -> bool:
    """Whether one wild point would flatten the rest of a chart."""
    validation = lines[0].y
    return bool(all(min(line.y) > 0 for line in lines) and validation.max() > 10 * validation.min())


def _steps_blocks(diagnosis: Diagnosis) -> list[Block]:
    steps = diagnosis.next_steps
    if not steps:
        return []
    rows = [
        [
            step.action,
            "helped" if step.helped else "made it worse" if step.high < 0 else "no clear gain",
            number(step.gain),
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
    marked = [at for at, step in enumerate(steps) if step.helped]
    table = Table(
        ["Change", "Result", "Gain", "95% interval", "Rows"], rows, note=note, marked=marked
    )
    return [
        table,
        *(_knob_chart(diagnosis, curve) for curve in diagnosis.curves if curve.against != "rows"),
    ]


def _knob_chart(diagnosis: Diagnosis, curve: Curve) -> Chart:
    """Values are evenly spaced, since they include 0, None and lists of layers."""
    places = list(map(float, range(len(curve.values))))
    lines = _both_errors(diagnosis, curve, places)
    what = "model size" if curve.against == "size" else "regularisation"
    return Lines(
        f"Against {what}: {curve.name}",
        lines,
        log_y=_is_vast(lines),
        marks={"now": curve.values.index(curve.current)},
        x_names=[
            f"{value:g}" if isinstance(value, float) else str(value) for value in curve.values
        ],
        x_label=f"← more restrained      {curve.name}      freer →",
        y_label=diagnosis.metric.label,
    )


def _error_blocks(diagnosis: Diagnosis) -> list[Block]:
    blocks: list[Block] = []
    if diagnosis.segments:
        rows = [
            [
                one.rule,
                one.rows,
                percent(one.row_share),
                percent(one.error_share),
                f"{number(min(one.lift, 1e3), 2)}x",
            ]
            for one in diagnosis.segments
        ]
        note = (
            "Each rule was found on half of the validation rows. The last column compares its "
            "loss with that of other rows, on the other half."
        )
        blocks.append(
            Table(
                ["Segment", "Rows", "Share of rows", "Share of error", "Confirmed"], rows, note=note
            )
        )
    elif diagnosis.errors and "Weak segments" not in diagnosis.skipped:
        blocks.append("No group of rows stands out: the error is spread over the table.")
    blocks += diagnosis.prediction_charts
    if diagnosis.classes:
        rows = [
            [
                str(one["class"]),
                one["rows"],
                *(f"{one[key]:.3f}" for key in ("precision", "recall", "f1")),
            ]
            for one in diagnosis.classes[:50]
        ]
        blocks.append(Table(["Class", "Rows", "Precision", "Recall", "F1"], rows, "Each class"))
    if worst := diagnosis.worst_rows:
        spell = str if diagnosis.classes else _short
        chance = "probability_of_actual" in worst[0]
        rows = [
            [
                str(one["row"]),
                spell(one["actual"]),
                spell(one["predicted"]),
                *([percent(one["probability_of_actual"])] if chance else []),
                percent(one["error_share"]),
                *map(_short, one["values"].values()),
            ]
            for one in worst
        ]
        columns = [
            "Row",
            "Actual",
            "Predicted",
            *(["Chance given to actual"] if chance else []),
            "Share of error",
            *worst[0]["values"],
        ]
        note = f"Rows are counted from {diagnosis.first_row}. Check them for mistakes in the data."
        blocks.append(Table(columns, rows, "The worst rows", note))
    return blocks


def _short(value: object) -> object:
    if isinstance(value, float) and math.isfinite(value):
        return number(int(value)) if value.is_integer() else number(value, 4)
    return value[:80] if isinstance(value, str) else value


def _importance_blocks(diagnosis: Diagnosis) -> list[Block]:
    top = [(name, rise) for name, rise in diagnosis.importances.items() if rise > 0][:12]
    if not top:
        return []
    names, rises = zip(*top, strict=True)
    note = "Columns that say the same thing share the credit, and none of this shows a cause."
    return [
        Bars(
            f"How much worse the {diagnosis.metric.label} gets when a column is shuffled",
            names,
            rises,
            note=note,
        )
    ]


def _check_blocks(diagnosis: Diagnosis) -> list[Block]:
    def item(finding: Finding) -> Item:
        tone: Tone = "bad" if finding.code == "target-leak" else "warn"
        return Item(_FINDINGS[finding.code], finding.message, tag=finding.code, tone=tone)

    if diagnosis.findings:
        return [Items([item(finding) for finding in diagnosis.findings])]
    checks = ("Leaks", "Row ids", "Repeated rows", "Time order", "Weak segments")
    done = [check.lower() for check in checks if check not in diagnosis.skipped]
    return [f"Nothing was found. Checked for: {listed(done)}."] if diagnosis.errors and done else []
