"""A train result as a report: how good the model is, what is wrong, and what to try next."""

import math

import numpy as np

from steepest.diagnosis.pages import sections as pages
from steepest.diagnosis.pages import summary as words
from steepest.diagnosis.pages.prediction_charts import series_chart
from steepest.diagnosis.records import GIVEN, NO_BETTER_MODEL
from steepest.diagnosis.verdict import ORDER, Verdict
from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.score_blocks import (
    confusion_table,
    coverage_sentence,
    holdout_table,
    scores_by_target,
)
from steepest.jobs.train.coefficient_blocks import coefficient_blocks
from steepest.jobs.train.diagnosis import NOTED
from steepest.jobs.train.target_result import TargetResult
from steepest.jobs.train.telling_words import telling_word_blocks
from steepest.models.supervised import Predictor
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
        summary = [*_verdicts(targets), *scores_by_target(predictors, tests)]
        charted = len(targets) <= _MAX_TARGETS_CHARTED
        sections = [_target_section(target, charted) for target in targets]
    return Report(
        f"Predicting {listed([predictor.target.name for predictor in predictors], 4)}",
        [*summary, *note_items([*notes, *reading])],
        [*sections, reading_section(reading)],
        subtitle,
    )


def _first_screen(result: TargetResult) -> list[Block]:
    """What a decision needs: the verdict, the worth, the drivers, and what to do next."""
    diagnosis, test = result.diagnosis, result.test
    blocks: list[Block] = [words.verdict_callout(result.objection)] if result.objection else []
    blocks = words.leading(diagnosis) if diagnosis else blocks
    blocks += [*_headline(result), _figures(result), *_worth(result)]
    blocks += _promises(result.predictor)
    blocks += words.drivers(diagnosis) if diagnosis else []
    blocks += telling_word_blocks(result.telling_words)
    if test.timeline and np.isfinite(test.timeline.times).any():
        chart = series_chart(
            test.rows, test.timeline, test.outputs, test.guess, test.metric.positive
        )
        chart.source = count(len(test.rows), "test row")
        chart.y_label = chart.y_label if test.rows.classes else result.predictor.target.name
        blocks.append(chart)
    return blocks + (words.advice(diagnosis, NOTED) if diagnosis else [])


def _headline(result: TargetResult) -> list[str]:
    """Nothing if the model does not beat the guess, since the verdict has those figures."""
    test, target = result.test, result.predictor.target
    if not test.beats_trivial:
        return []
    error, trivial = map(test.metric.to_error, (test.score.value, test.score.trivial))
    against = words.against_a_guess(error, trivial, test.guess.name)
    against = against.replace("less error", "lower cost", 1) if test.metric.costs else against
    text = f"On {count(len(test.rows), 'test row')} that it never saw, the model has {against}."
    if test.metric.quantile:
        text += coverage_sentence(test)
    elif "mae" in test.scores:
        text += f" It misses {target.name} by {number(test.scores['mae'].value)} on average."
    elif target.classes is not None and target.n_classes == 2:
        positive = target.classes.tolist()[target.positive]
        recall, precision = (percent(test.scores[key].value) for key in ("recall", "precision"))
        rows = f"{positive!r} rows" if isinstance(positive, str) else f"rows of class {positive!r}"
        text += (
            f" It finds {recall} of the {rows}, and is right {precision} of the "
            f"times that it says {positive!r}."
        )
    return [text]


def _promises(predictor: Predictor) -> list[str]:
    """What holds for every prediction, whatever the rows."""
    texts, facts = [], predictor.describe()
    subject = f"The chance of {facts['positive']!r}" if "positive" in facts else "The prediction"
    if predictor.exposure:
        texts.append(
            f"{subject} is proportional to {predictor.exposure}. Scores, effects and charts are of "
            f"{predictor.target.name} for one unit of it, and weigh each row by it."
        )
    for key, verb in (("increasing", "falls"), ("decreasing", "rises")):
        if key in facts:
            texts.append(f"{subject} never {verb} with a rise in {listed(facts[key], 10)}.")
    return [" ".join(texts)] if texts else []


def _figures(result: TargetResult) -> Stats:
    test, metric, score = result.test, result.test.metric, result.test.score
    direction = f"{'higher' if metric.higher_is_better else 'lower'} is better"
    interval = f"95%: {metric.format_score(score.low)} to {metric.format_score(score.high)}"
    trained = result.predictor.metric()
    stats = [
        Stat(
            f"Test {metric.label}",
            metric.format_score(score.value),
            direction if math.isnan(score.low) else f"{interval}; {direction}",
        ),
        Stat("Trivial model", metric.format_score(score.trivial), f"guesses {test.guess.name}"),
        Stat(
            f"Validation {trained.label}",
            trained.format_error(result.validation.value),
            f"on {count(result.validated_rows, 'row')} that chose the model",
        ),
    ]
    errors = result.diagnosis.errors if result.diagnosis else None
    if errors and errors.baseline is not None and errors.baseline_source != NO_BETTER_MODEL:
        source = errors.baseline_source
        source = "as you gave it" if source == GIVEN else f"{source}, in validation"
        stats.append(Stat("Baseline", trained.format_error(errors.baseline), source))
    for name in ("r2", "accuracy"):
        if name in test.scores and name != metric.name:
            other, score = test.metrics[name], test.scores[name]
            trivial = f"trivial model: {other.format_score(score.trivial)}"
            stats.append(Stat(f"Test {other.label}", other.format_score(score.value), trivial))
    return Stats(stats)


def _worth(result: TargetResult) -> list[Block]:
    test, target, items = result.test, result.predictor.target, []
    if cost := test.scores.get("cost"):
        own, trivial, guess = number(cost.value), number(cost.trivial), test.guesses["cost"].name
        text = f"Its mistakes cost {own} a test row, against {trivial} for guessing {guess}."
        items.append(Item(text))
    if test.beats_trivial and (lift := test.lift()):
        what = f"the total {target.name}"
        if target.classes is not None:
            what = f"the {target.classes.tolist()[target.positive]!r} rows"
        items.append(
            Item(
                f"The tenth of the test rows that it ranks highest holds {percent(lift / 10)} of "
                f"{what}: a lift of {number(lift, 2)} on picking at random."
            )
        )
    return [Items(items, "What it is worth")] if items else []


def _sections(result: TargetResult) -> list[Section]:
    test, diagnosis = result.test, result.diagnosis
    scores = [holdout_table(test, "test row"), *confusion_table(result.predictor, test, "test row")]
    return [
        Section("Scores on the test rows", scores),
        Section("Coefficients", coefficient_blocks(result.predictor), printed=True),
        *(pages.sections(diagnosis) if diagnosis else []),
        Section("How the model was chosen", [_method(result), _leaderboard(result)], printed=True),
        *(pages.closing_sections(diagnosis) if diagnosis else []),
    ]


def _verdicts(targets: list[TargetResult]) -> list[Block]:
    by_verdict: dict[str, list[str]] = {}
    for target in targets:
        if target.verdict:
            by_verdict.setdefault(target.verdict.code, []).append(target.predictor.target.name)
    return [
        words.verdict_callout(Verdict(code, ", ".join(by_verdict[code])))
        for code in ORDER
        if code in by_verdict
    ]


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
        is_all = result.fitted_rows >= len(plan) + len(result.test.rows)
        rows = f"{'all ' * is_all}{result.fitted_rows:,}"
        items.append(Item(f"The saved model was then refitted on {rows} rows."))
    return Items(items, "Method")


def _leaderboard(result: TargetResult) -> ReportTable:
    """The best candidates, and every one that is in the model."""
    metric = result.predictor.metric()
    shown = [
        entry
        for rank, entry in enumerate(result.leaderboard)
        if rank < _MAX_CANDIDATES_LISTED or entry.get("weight")
    ]
    rows = [
        [
            entry["name"],
            metric.format_score(entry["score"]),
            f"{entry['seconds']:.1f}",
            percent(entry["weight"]) if entry.get("weight") else "",
        ]
        for entry in shown
    ]
    hidden = len(result.leaderboard) - len(shown)
    return ReportTable(
        ["Candidate", f"Validation {metric.label}", "Seconds", "Share of model"],
        rows,
        "Leaderboard",
        f"The table leaves out {hidden}; result.json has all." if hidden else "",
        [rank for rank, entry in enumerate(shown) if entry.get("weight")],
        source=count(result.validated_rows, "validation row"),
    )
