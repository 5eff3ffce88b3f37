"""Scores as blocks of a report, for ``train`` and ``evaluate``."""

import math

import numpy as np

from steepest.jobs.results import Score
from steepest.jobs.scoring import HoldoutScores, mean_scores
from steepest.model_selection.metrics import METRICS
from steepest.models.supervised import Predictor
from steepest.report import Block, ReportTable, count, number
from steepest.report.formatting import score_number, shortened


def headline(predictor: Predictor, test: HoldoutScores, noun: str = "test row") -> str:
    """The main score beside the trivial model's, in a sentence or two."""
    name, score = next(iter(test.scores.items()))
    metric, classes = METRICS[name], predictor.target.classes
    rows = count(len(test.rows), noun)
    if math.isnan(score.value):
        return f"The {metric.label} has no value on these {rows}, whose target never varies."
    if classes is None:
        guess = "the mean"
    elif metric.kind == "labels":
        guess = repr(classes.tolist()[np.argmax(predictor.trivial)])
    else:
        guess = "the class shares"
    text = (
        f"On {rows}, the {metric.label} is {score_text(name, score.value)}, against "
        f"{score_text(name, score.trivial)} for always predicting {guess} "
        f"({'higher' if metric.higher_is_better else 'lower'} is better)."
    )
    return text if test.beats_trivial else f"{text} The model is not clearly better than that."


def score_text(name: str, value: float) -> str:
    return score_number(value) if METRICS[name].higher_is_better else number(value)


def _interval_text(name: str, score: Score) -> str:
    if math.isnan(score.low):
        return "–"
    return f"{score_text(name, score.low)} to {score_text(name, score.high)}"


def scores_table(scores: dict[str, Score], heading: str = "Test") -> ReportTable:
    rows = [
        [
            METRICS[name].label,
            score_text(name, score.value),
            _interval_text(name, score),
            score_text(name, score.trivial),
        ]
        for name, score in scores.items()
    ]
    return ReportTable(["Metric", heading, "95% interval", "Trivial model"], rows, marked=[0])


def scores_by_target(predictors: list[Predictor], tests: list[HoldoutScores]) -> list[Block]:
    """For several targets: each one's main score, then the means."""
    rows = []
    for predictor, test in zip(predictors, tests, strict=True):
        name, score = next(iter(test.scores.items()))
        value, trivial = score_text(name, score.value), score_text(name, score.trivial)
        better = "yes" if test.beats_trivial else "not clearly"
        label, interval = METRICS[name].label, _interval_text(name, score)
        rows.append([predictor.target.name, label, value, interval, trivial, better])
    columns = ["Target", "Metric", "Score", "95% interval", "Trivial model", "Better?"]
    means = [
        [METRICS[name].label, score_text(name, score.value), score_text(name, score.trivial)]
        for name, score in mean_scores(tests).items()
    ]
    averages = (
        [ReportTable(["Mean over targets", "Score", "Trivial model"], means)] if means else []
    )
    return [ReportTable(columns, rows), *averages]


def confusion_table(predictor: Predictor, test: HoldoutScores) -> list[Block]:
    """Nothing for numbers, or for more classes than a terminal has room for."""
    classes = predictor.target.classes
    if classes is None or test.confusion is None or len(classes) > 8:
        return []
    names = [shortened(label, 16) for label in classes]
    counts = zip([*names, "(another)"], test.confusion.tolist(), strict=False)
    return [ReportTable(["True \\ predicted", *names], [[name, *row] for name, row in counts])]
