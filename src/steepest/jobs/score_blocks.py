"""Scores as blocks of a report, for ``train`` and ``evaluate``."""

import math
from dataclasses import astuple

from steepest.diagnosis.pages.summary import verdict_callout
from steepest.jobs.results import Score
from steepest.jobs.scoring import HoldoutScores, mean_scores
from steepest.model_selection.metrics import METRICS, Metric
from steepest.models.supervised import Predictor
from steepest.report import Block, ReportTable, count, percent
from steepest.report.formatting import shortened


def opening(test: HoldoutScores, noun: str) -> Block:
    """The main score beside the trivial model's; as a warning if it is no better."""
    if verdict := test.against_the_guess(noun):
        return verdict_callout(verdict)
    metric, score = test.metric, test.score
    better = "higher" if metric.higher_is_better else "lower"
    return (
        f"On {count(len(test.rows), noun)}, the {metric.label} is "
        f"{metric.format_score(score.value)}, against {metric.format_score(score.trivial)} for "
        f"guessing {test.guess.name} ({better} is better).{coverage_sentence(test)}"
    )


def coverage_sentence(test: HoldoutScores) -> str:
    """For a quantile; it starts with a space, to follow another."""
    if (share := test.coverage()) is None:
        return ""
    aim = percent(test.metric.quantile or 0)
    return f" {percent(share)} of them are at or below its prediction; the aim is {aim}."


def _score_cells(metric: Metric, score: Score) -> list[str]:
    """The value, its interval, and the trivial model's."""
    value, low, high, trivial = map(metric.format_score, astuple(score))
    return [value, "–" if math.isnan(score.low) else f"{low} to {high}", trivial]


def scores_table(scores: dict[str, Score]) -> ReportTable:
    rows = [
        [METRICS[name].label, *_score_cells(METRICS[name], one)] for name, one in scores.items()
    ]
    return ReportTable(["Metric", "Score", "95% interval", "Trivial model"], rows, marked=[0])


def holdout_table(test: HoldoutScores, noun: str) -> ReportTable:
    rows = [
        [metric.label, *_score_cells(metric, test.scores[name]), test.guesses[name].name]
        for name, metric in test.metrics.items()
    ]
    columns = ["Metric", "Score", "95% interval", "Trivial model", "It guesses"]
    return ReportTable(columns, rows, "Scores", marked=[0], source=count(len(test.rows), noun))


def scores_by_target(predictors: list[Predictor], tests: list[HoldoutScores]) -> list[Block]:
    """For several targets: each one's main score, then the means."""
    rows = []
    for predictor, test in zip(predictors, tests, strict=True):
        better = "yes" if test.beats_trivial else "no" if test.gain.value < 0 else "not clearly"
        cells = _score_cells(test.metric, test.score)
        rows.append([predictor.target.name, test.metric.label, *cells, better])
    columns = ["Target", "Metric", "Score", "95% interval", "Trivial model", "Better?"]
    means = [
        [tests[0].metrics[name].label, *_score_cells(tests[0].metrics[name], score)[::2]]
        for name, score in mean_scores(tests).items()
    ]
    averages = (
        [ReportTable(["Mean over targets", "Score", "Trivial model"], means)] if means else []
    )
    return [ReportTable(columns, rows), *averages]


def confusion_table(predictor: Predictor, test: HoldoutScores, noun: str) -> list[Block]:
    """Nothing for numbers, or for more classes than a terminal has room for."""
    classes = predictor.target.classes
    if classes is None or test.confusion is None or len(classes) > 8:
        return []
    names = [shortened(label, 16) for label in classes]
    counts = zip([*names, "(another)"], test.confusion.tolist(), strict=False)
    rows, source = [[name, *row] for name, row in counts], count(len(test.rows), noun)
    return [ReportTable(["True \\ predicted", *names], rows, "Confusion matrix", source=source)]
