"""A train result as a report: how good the model is, what is wrong, and what to try next."""

import math

from steepest.diagnosis.pages import sections as pages
from steepest.diagnosis.pages import summary as words
from steepest.diagnosis.records import GIVEN
from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.score_blocks import (
    confusion_table,
    headline,
    score_text,
    scores_by_target,
    scores_table,
)
from steepest.jobs.train.diagnosis import NOTED
from steepest.jobs.train.target_result import TargetResult
from steepest.model_selection.metrics import METRICS
from steepest.report import (
    Block,
    Chart,
    Item,
    Items,
    Report,
    ReportTable,
    Section,
    Stat,
    Stats,
    count,
    listed,
    number,
    percent,
)
from steepest.tables import Note

_MAX_TARGETS_CHARTED = 3
_MAX_CANDIDATES_LISTED = 8


def build_report(
    targets: list[TargetResult], notes: list[Note], reading: list[Note], subtitle: str
) -> Report:
    predictors = [target.predictor for target in targets]
    if len(targets) == 1:
        summary = _first_screen(targets[0])
        sections = _sections(targets[0])
    else:
        tests = [target.test for target in targets]
        summary = [*scores_by_target(predictors, tests), *_verdicts(targets)]
        charted = len(targets) <= _MAX_TARGETS_CHARTED
        sections = [_target_section(target, charted) for target in targets]
    return Report(
        f"Predicting {listed([predictor.target.name for predictor in predictors], 4)}",
        [*summary, *note_items([*notes, *reading])],
        [*sections, reading_section(reading)],
        subtitle,
    )


def _first_screen(result: TargetResult) -> list[Block]:
    advice = words.advice(result.diagnosis, NOTED) if result.diagnosis else []
    return [_headline(result), _figures(result), *advice]


def _headline(result: TargetResult) -> str:
    """Plain words if the model is clearly of use; otherwise the figures, and a warning."""
    name, score = next(iter(result.test.scores.items()))
    if not result.test.beats_trivial:
        return headline(result.predictor, result.test)
    metric, rows = METRICS[name], count(len(result.test.rows), "test row")
    against = words.against_a_guess(
        metric, metric.to_error(score.value), metric.to_error(score.trivial)
    )
    text = f"On {rows} that it never saw, the model makes {against}."
    scores, target = result.test.scores, result.predictor.target
    if "mae" in scores:
        return f"{text} It misses {target.name} by {number(scores['mae'].value)} on average."
    if target.classes is not None and "recall" in scores:
        positive = target.classes.tolist()[target.positive]
        recall, precision = (percent(scores[key].value) for key in ("recall", "precision"))
        return (
            f"{text} It finds {recall} of the {positive!r} rows, and is right {precision} of the "
            f"times that it says {positive!r}."
        )
    return text


def _figures(result: TargetResult) -> Stats:
    (name, score), *others = result.test.scores.items()
    metric = METRICS[name]
    direction = f"{'higher' if metric.higher_is_better else 'lower'} is better"
    interval = f"95%: {score_text(name, score.low)} to {score_text(name, score.high)}"
    stats = [
        Stat(
            f"Test {metric.label}",
            score_text(name, score.value),
            direction if math.isnan(score.low) else f"{interval}; {direction}",
        ),
        Stat("Trivial model", score_text(name, score.trivial), "ignores every column"),
    ]
    errors = result.diagnosis.errors if result.diagnosis else None
    if errors and errors.baseline is not None:
        baseline, own = map(metric.format_error, (errors.baseline, errors.validation))
        source = "as you gave it" if errors.baseline_source == GIVEN else errors.baseline_source
        if own == baseline and errors.baseline_source != GIVEN:
            stats.append(Stat(f"Validation {metric.label}", own, f"the baseline: {source}"))
        else:
            stats.append(Stat("Baseline", baseline, f"{source}; the model has {own} in validation"))
    for other, score in [pair for pair in others if pair[0] in ("r2", "accuracy")][:1]:
        trivial = f"trivial model: {score_text(other, score.trivial)}"
        stats.append(Stat(f"Test {METRICS[other].label}", score_text(other, score.value), trivial))
    return Stats(stats)


def _sections(result: TargetResult) -> list[Section]:
    test = [scores_table(result.test.scores), *confusion_table(result.predictor, result.test)]
    choice: list[Block] = [_method(result), _leaderboard(result)]
    return [
        *(pages.sections(result.diagnosis) if result.diagnosis else []),
        Section("Scores on the test rows", test),
        Section("How the model was chosen", choice, printed=True),
    ]


def _verdicts(targets: list[TargetResult]) -> list[Block]:
    by_verdict: dict[str, list[str]] = {}
    for target in targets:
        if target.diagnosis:
            by_verdict.setdefault(target.diagnosis.verdict, []).append(target.predictor.target.name)
    items = [
        Item(words.VERDICTS[verdict][0], ", ".join(names)) for verdict, names in by_verdict.items()
    ]
    return [Items(items, "Verdicts")] if items else []


def _target_section(result: TargetResult, charted: bool) -> Section:
    blocks = _first_screen(result)
    for section in _sections(result):
        kept = [block for block in section.blocks if charted or not isinstance(block, Chart)]
        blocks += [Items([], section.title), *kept] if kept else []
    return Section(result.predictor.target.name, blocks, folded=True)


def _method(result: TargetResult) -> Items:
    """How the rows were split, what the threshold is, and what was saved."""
    plan, target = result.plan, result.predictor.target
    validation = f"{result.folds} folds" if result.folds > 1 else "a held-out part"
    if result.test_was_given:
        split = (
            f"The test rows were given. The model was chosen on {validation} of the "
            f"{len(plan):,} training rows, split {plan.reason}."
        )
    else:
        split = (
            f"Rows were split {plan.reason}. The model was chosen on {validation} of "
            f"{count(len(plan), 'row')}; the test rows took no part."
        )
    items = [Item(split)]
    if result.threshold is not None and target.classes is not None:
        positive, threshold = target.classes.tolist()[target.positive], result.threshold
        rule = f"It predicts {positive!r} from a probability of {number(threshold.value)} up"
        items.append(Item(f"{rule}, {threshold.reason}."))
    if result.fitted_rows > len(plan):
        items.append(Item(f"The saved model was then refitted on all {result.fitted_rows:,} rows."))
    return Items(items, "Method")


def _leaderboard(result: TargetResult) -> ReportTable:
    """The best candidates, and every one that is in the model."""
    name = result.predictor.metric_name
    shown = [
        entry
        for rank, entry in enumerate(result.leaderboard)
        if rank < _MAX_CANDIDATES_LISTED or entry.get("weight")
    ]
    rows = [
        [
            entry["name"],
            score_text(name, entry["score"]),
            f"{entry['seconds']:.1f}",
            percent(entry["weight"]) if entry.get("weight") else "",
        ]
        for entry in shown
    ]
    hidden = len(result.leaderboard) - len(shown)
    return ReportTable(
        ["Candidate", f"Validation {METRICS[name].label}", "Seconds", "Share of model"],
        rows,
        "Leaderboard",
        f"{hidden} more are in result.json." if hidden else "",
        [rank for rank, entry in enumerate(shown) if entry.get("weight")],
    )
