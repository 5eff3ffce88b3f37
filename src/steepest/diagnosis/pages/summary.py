"""The first screen of a diagnosis: plain words, in the metric's own units."""

from collections.abc import Collection

from steepest.diagnosis.records import GIVEN, DiagnosisRecord, Driver, Finding, Step
from steepest.diagnosis.verdict import (
    DOES_NOT_HOLD,
    NO_BETTER,
    POSSIBLE_LEAK,
    WORSE,
    Verdict,
    open_leaks,
)
from steepest.report import (
    Block,
    Callout,
    Item,
    Items,
    ReportTable,
    Stat,
    Stats,
    count,
    listed,
    number,
    percent,
)
from steepest.report.document import Tone

VERDICTS: dict[str, tuple[str, Tone]] = {
    WORSE: ("Worse than guessing: do not use this model", "bad"),
    NO_BETTER: ("Not clearly better than guessing", "bad"),
    DOES_NOT_HOLD: ("It does not hold on later or other rows", "bad"),
    POSSIBLE_LEAK: ("Possible leak: answer a question before you trust the score", "warn"),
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
_REMEDIES = {
    WORSE: Item("Rely on the guess for now", "Then look for columns that say what it does not."),
    NO_BETTER: Item(
        "Look for more telling columns, or test on more rows",
        "Until then, nothing shows that the model is worth more than the guess.",
    ),
    DOES_NOT_HOLD: Item(
        "Find out what changed",
        "Train on rows like those that you will predict, and again as new ones arrive.",
    ),
}
_NOTABLE_GAIN = 0.1  # As a share of the error.
_MIN_SAVING = 0.02  # The share of the error that twice the rows must be likely to remove.


def verdict_callout(verdict: Verdict) -> Callout:
    title, tone = VERDICTS[verdict.code]
    return Callout(title, verdict.reason, tone)


def leading(diagnosis: DiagnosisRecord) -> list[Block]:
    """The verdict, and the questions that only the user can answer."""
    questions = _questions(diagnosis)
    verdict = Verdict(diagnosis.verdict, diagnosis.reason)
    if verdict.code == POSSIBLE_LEAK:  # The question is the verdict.
        verdict = Verdict(verdict.code, questions.pop(0).message)
    asked = (
        Callout(f"A question about {listed(one.columns) or 'the rows'}", one.message, "warn")
        for one in questions
    )
    callout, errors = verdict_callout(verdict), diagnosis.errors
    gain = max((step.gain for step in diagnosis.next_steps if step.helped), default=0.0)
    if verdict.code == "good" and errors and gain > _NOTABLE_GAIN * errors.validation:
        callout.title, callout.tone = "Sound, but a change would improve it", "plain"
    return [callout, *asked]


def _questions(diagnosis: DiagnosisRecord) -> list[Finding]:
    flattering = [finding for finding in diagnosis.findings if finding.evidence.get("flatters")]
    return [*open_leaks(diagnosis), *flattering]


def drivers(diagnosis: DiagnosisRecord) -> list[Block]:
    """Nothing for a model that cannot beat a guess, whose effects are noise."""
    if not (diagnosis.drivers and diagnosis.errors) or diagnosis.verdict in (WORSE, NO_BETTER):
        return []
    rows = [[one.column, _effect(one), percent(one.share)] for one in diagnosis.drivers]
    note = "With the other columns as they are. This is what the model does, and shows no cause."
    columns, title = ["Column", "Effect", "Importance"], "What drives the prediction"
    return [ReportTable(columns, rows, title, note, source="validation rows")]


def _effect(driver: Driver) -> str:
    what, size = "the prediction", number(float(f"{abs(driver.change):.2g}"), 2)
    if driver.label is not None:
        what = f"the chance of {driver.label!r}"
        size = f"{number(100 * abs(driver.change), 2)} points"
    if driver.direction in ("rises", "falls"):
        return f"From {driver.start} to {driver.end}, {what} {driver.direction} by {size}"
    if not driver.direction:
        return "Its values are too varied to show one direction"
    what = what[0].upper() + what[1:]
    if driver.direction == "levels":
        return f"{what} is {size} higher for {driver.end} than for {driver.start}"
    where = driver.start if driver.direction == "dips" else driver.end
    return f"{what} {driver.direction} around {where}, by {size}"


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
    figures.append(("Trivial model", errors.trivial, f"guesses {errors.guess}"))
    against = against_a_guess(errors.validation, errors.trivial, errors.guess)
    return [
        f"On {count(errors.rows, 'validation row')}, the model makes {against}.",
        Stats([Stat(label, metric.format_error(error), note) for label, error, note in figures]),
    ]


def advice(diagnosis: DiagnosisRecord, noted: Collection[str] = ()) -> list[Block]:
    """The top three next steps. The ``noted`` findings are told elsewhere."""
    questions, leaks, blocks = _questions(diagnosis), open_leaks(diagnosis), list[Block]()
    helpful = [step for step in diagnosis.next_steps if step.helped]
    switches = [step for step in helpful if step.kind == "switch"]
    more_rows = _more_rows(diagnosis)
    items = [_REMEDIES[diagnosis.verdict]] if diagnosis.verdict in _REMEDIES else []
    if leaks:  # All other advice would rest on the leak.
        items += _leak_items(leaks[0])
    else:
        items += [step_item(diagnosis, step) for step in helpful if step not in switches[1:]]
        items = [*items, *more_rows, *_segment_items(diagnosis)][:3]
    if items:
        blocks.append(Items(items, "What to try next", numbered=True))

    remarks = []
    if diagnosis.next_steps and not helpful:
        changes = count(len(diagnosis.next_steps), "change")
        remarks.append(f"{changes} tried on the model gave no clear gain.")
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


def _leak_items(finding: Finding) -> list[Item]:
    names, them = listed(finding.columns, 8), "it" if len(finding.columns) == 1 else "them"
    drop, keep = finding.evidence.get("how", ""), finding.evidence.get("if_known")
    return [
        Item(f"If {names} will not be known in time, train without {them}", code=drop),
        Item("Otherwise say so, to get a verdict", code=keep or f"known={finding.columns!r}"),
    ]


def _describe_change(error: float, current: float) -> str:
    rise = error / current - 1 if current else 0.0
    if rise > 1:
        return f"{number(rise + 1, 2)} times the error"
    if abs(rise) >= 5e-4:
        return f"{percent(abs(rise))} {'less' if rise < 0 else 'more'} error"
    return "the same error"


def against_a_guess(error: float, trivial: float, guess: str) -> str:
    """Such as "31% less error than guessing the mean"."""
    words = _describe_change(error, trivial)
    preposition = "of" if "times" in words else "as" if "same" in words else "than"
    return f"{words} {preposition} guessing {guess}"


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


def _segment_items(diagnosis: DiagnosisRecord) -> list[Item]:
    segments = sorted(diagnosis.segments, key=lambda segment: not segment.weak)
    why = "More rows like these, or a column that tells them apart, would go furthest."
    return [
        Item(
            f"Look into the rows where {segment.rule}",
            "" if rank else why,
            tag=f"{percent(segment.row_share)} of rows, "
            f"{percent(segment.error_share)} of the error",
            tone="warn",
        )
        for rank, segment in enumerate(segments)
    ]
