"""The first screen of a diagnosis: plain words, in the metric's own units."""

from collections.abc import Collection

from steepest.diagnosis.records import GIVEN, DiagnosisRecord, Finding, Step
from steepest.model_selection.metrics import Metric
from steepest.report import Block, Callout, Item, Items, Stat, Stats, count, listed, number, percent
from steepest.report.document import Tone

VERDICTS: dict[str, tuple[str, Tone]] = {
    "good": ("Good: neither underfit nor overfit", "good"),
    "underfit": ("Underfit: the model is too simple for this data", "warn"),
    "overfit": ("Overfit: the model memorises its training rows", "warn"),
    "both": ("Both underfit and overfit", "bad"),
    "unclear": ("Unclear: no verdict can be trusted", "plain"),
}
FINDING_TITLES = {
    "target-leak": "Possible leak",
    "id-column": "Row ids",
    "duplicate-rows": "Repeated rows",
    "repeated-source": "Repeated sources",
    "time-order": "Time order",
    "drift": "Drift",
    "missing-marker": "Numbers that mean missing",
    "rare-class": "Rare classes",
    "weak-segment": "Weak segment",
}
_MIN_SAVING = 0.02  # The share of the error that twice the rows must be likely to remove.


def opening(diagnosis: DiagnosisRecord) -> list[Block]:
    """The headline and the figures."""
    errors, metric = diagnosis.errors, diagnosis.metric
    if not errors:
        return []
    interval = f"95%: {metric.format_range(errors.low, errors.high)}"
    figures = [
        (f"Validation {metric.label}", errors.validation, interval),
        (f"Training {metric.label}", errors.training, "on rows it learned from"),
    ]
    if errors.baseline is not None:
        source = "as you gave it" if errors.baseline_source == GIVEN else errors.baseline_source
        figures.append(("Baseline", errors.baseline, source))
    figures.append(("Trivial model", errors.trivial, "ignores every column"))
    against = against_a_guess(metric, errors.validation, errors.trivial)
    return [
        f"On rows that it has not seen, the model makes {against}.",
        Stats([Stat(label, metric.format_error(error), note) for label, error, note in figures]),
    ]


def advice(diagnosis: DiagnosisRecord, noted: Collection[str] = ()) -> list[Block]:
    """The verdict and the top three next steps. The ``noted`` findings are told elsewhere."""
    title, tone = VERDICTS[diagnosis.verdict]
    if diagnosis.verdict == "good" and diagnosis.errors and diagnosis.errors.is_near_trivial:
        title, tone = "Neither underfit nor overfit, but little better than a guess", "warn"
    findings = [finding for finding in diagnosis.findings if finding.evidence]
    leaks = [finding for finding in findings if finding.code == "target-leak"]
    questions = leaks + [finding for finding in findings if finding.evidence.get("flatters")]
    blocks: list[Block] = [Callout(title, diagnosis.reason, tone)]
    blocks += [
        Callout(f"A question about {listed(finding.columns) or 'the rows'}", finding.message, "bad")
        for finding in questions
    ]

    helpful = [step for step in diagnosis.next_steps if step.helped]
    switches = [step for step in helpful if step.kind == "switch"]
    items = [
        Item(
            f"If {listed(finding.columns)} will not be known in time, train without it",
            code=finding.evidence.get("how", ""),
        )
        for finding in leaks
    ]
    items += [step_item(diagnosis, step) for step in helpful if step not in switches[1:]]
    more_rows = _more_rows(diagnosis)
    items = [*items, *more_rows, *_segment_items(diagnosis, leaks)][:3]
    if items:
        blocks.append(Items(items, "What to try next", numbered=True))

    remarks = []
    if diagnosis.next_steps and not helpful:
        changes = count(len(diagnosis.next_steps), "change")
        remarks.append(f"Of {changes} tried on the model, none clearly helped.")
    if not any(item in items for item in more_rows):
        remarks += forecast_sentence(diagnosis)
    shown_elsewhere = ("target-leak", "weak-segment", *noted)
    if others := dict.fromkeys(
        FINDING_TITLES[finding.code].lower()
        for finding in diagnosis.findings
        if finding.code not in shown_elsewhere and finding not in questions
    ):
        remarks.append(f"The data checks found {listed(others)}.")
    return [*blocks, " ".join(remarks)] if remarks else blocks


def _describe_change(error: float, current: float) -> str:
    rise = error / current - 1 if current else 0.0
    if rise > 1:
        return f"{number(rise + 1, 2)} times the error"
    if abs(rise) >= 5e-4:
        return f"{percent(abs(rise))} {'less' if rise < 0 else 'more'} error"
    return "the same error"


def against_a_guess(metric: Metric, error: float, trivial: float) -> str:
    """Such as "31% less error than always guessing the average"."""
    guess = {
        "values": "the average",
        "probabilities": "the share of each class",
        "ranking": "at random",
        "labels": "the most common class",
    }[metric.kind]
    words = _describe_change(error, trivial)
    preposition = "of" if "times" in words else "as" if "same" in words else "than"
    return f"{words} {preposition} always guessing {guess}"


def step_item(diagnosis: DiagnosisRecord, step: Step) -> Item:
    assert diagnosis.errors
    current = diagnosis.errors.validation
    text = (
        f"Refitted, it improved the {diagnosis.metric.label} by {number(step.gain)} "
        f"(95%: {number(step.low)} to {number(step.high)})."
    )
    change = _describe_change(max(current - step.gain, 0), current)
    return Item(step.action, text, code=step.how, tag=change, tone="good")


def forecast_sentence(diagnosis: DiagnosisRecord) -> list[str]:
    if not (diagnosis.forecast and diagnosis.errors):
        return []
    twice, tenfold = (percent(diagnosis.forecast[index].saving) for index in (0, -1))
    if diagnosis.forecast[0].saving < _MIN_SAVING:
        return ["More rows alone would not help much."]
    return [
        f"Twice the rows should remove about {twice} of the error, and ten times the rows "
        f"{tenfold}."
    ]


def _more_rows(diagnosis: DiagnosisRecord) -> list[Item]:
    if not (diagnosis.forecast and diagnosis.errors):
        return []
    metric, current, twice = diagnosis.metric, diagnosis.errors.validation, diagnosis.forecast[0]
    if twice.saving < _MIN_SAVING or current < 1e-9 * diagnosis.errors.trivial:
        return []
    text = (
        f"With twice the rows, expect a validation {metric.label} of about "
        f"{metric.format_error(twice.error)} "
        f"(80%: {metric.format_range(twice.low, twice.high)})."
    )
    return [Item("Collect more rows", text, tag=f"forecast: {percent(twice.saving)} less error")]


def _segment_items(diagnosis: DiagnosisRecord, leaks: list[Finding]) -> list[Item]:
    leaking = {name for finding in leaks for name in finding.columns}
    segments = (segment for segment in diagnosis.segments if leaking.isdisjoint(segment.columns))
    why = "More rows like these, or a column that tells them apart, would go furthest."
    return [
        Item(
            f"Look into the rows where {segment.rule}",
            "" if rank else why,
            tag=f"{percent(segment.row_share)} of rows, "
            f"{percent(segment.error_share)} of the error",
            tone="warn",
        )
        for rank, segment in enumerate(sorted(segments, key=lambda segment: not segment.weak))
    ]
