"""Score a predictor on labelled rows, each score beside the trivial model's."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from steepest.diagnosis.verdict import Verdict, against_the_guess
from steepest.jobs.results import Score
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.intervals import Estimate, paired_gain, score_interval
from steepest.model_selection.metrics import Metric, confusion_matrix
from steepest.model_selection.splits import ColumnSpec, SplitPlan, plan_split
from steepest.model_selection.timeline import Timeline
from steepest.model_selection.trivial import Guess, best_guess
from steepest.models.supervised import Predictor

_REGRESSION_METRICS = ("rmse", "mae", "r2")
_BINARY_METRICS = ("log_loss", "roc_auc", "accuracy", "precision", "recall", "f1")
_MULTICLASS_METRICS = ("log_loss", "accuracy", "balanced_accuracy", "f1")
_METRICS_WITH_UNIT = ("rmse", "mse", "mae", "quantile", "poisson", "tweedie")
_MIN_ROWS_FOR_LIFT = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class HoldoutScores:
    """How a predictor did on ``rows``. ``outputs`` are its numbers or probabilities."""

    rows: Dataset
    outputs: np.ndarray
    scores: dict[str, Score]
    metric: Metric  # The one by which the model is judged.
    metrics: dict[str, Metric]
    guesses: dict[str, Guess]  # The trivial model for each score.
    gain: Estimate  # How much less error than its guess the model has, by ``metric``.
    units: np.ndarray | None  # The independent unit of each row.
    timeline: Timeline | None
    confusion: np.ndarray | None  # Counts by true class (rows) and predicted class (columns).

    @property
    def score(self) -> Score:
        return self.scores[self.metric.name]

    @property
    def guess(self) -> Guess:
        return self.guesses[self.metric.name]

    @property
    def beats_trivial(self) -> bool:
        """Beyond sampling noise."""
        return bool(self.gain.low > 0)

    def against_the_guess(self, noun: str) -> Verdict | None:
        error = self.metric.to_error(self.score.value)
        return against_the_guess(
            self.metric, error, self.guess.name, self.gain, len(self.rows), noun
        )

    def lift(self) -> float | None:
        """The mean outcome in the tenth of the rows that are predicted highest, over that of all.

        It is for two classes, and for amounts that are never negative.
        """
        y, outputs = self.rows.y, self.outputs
        if self.rows.n_classes == 2:
            y, outputs = y == self.metric.positive, outputs[:, self.metric.positive]
        if outputs.ndim > 1 or len(y) < _MIN_ROWS_FOR_LIFT or y.min() < 0 or not y.any():
            return None
        weights = np.ones(len(y)) if self.rows.weights is None else self.rows.weights
        level = np.unique(-outputs, return_inverse=True)[1]  # Tied rows share their place.
        reached, gained = (
            np.r_[0, np.bincount(level, one).cumsum()] for one in (weights, weights * y)
        )
        return float(10 * np.interp(reached[-1] / 10, reached, gained) / gained[-1])

    def coverage(self) -> float | None:
        """For a quantile, the share of the rows that are at or below their prediction."""
        if not self.metric.quantile:
            return None
        return float(np.average(self.rows.y <= self.outputs, weights=self.rows.weights))

    def to_dict(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "guesses": {name: guess.name for name, guess in self.guesses.items()},
            "beats_trivial": self.beats_trivial,
            "lift": self.lift(),
        }
        facts |= {"coverage": self.coverage()} if self.metric.quantile else {}
        return facts if self.confusion is None else facts | {"confusion": self.confusion.tolist()}


def plan_of_new_rows(
    rows: Dataset, task: str, features: list[str], group: str | None, time: str | bool | None
) -> SplitPlan:
    """How rows that were given apart from training depend on each other, for intervals.

    ``time`` is False unless the model is of a series. A column that the rows lack is looked for.
    """
    names = [name for name in (group, time) if isinstance(name, str) and name in rows.frame]
    by_group = group if group in names else None
    by_time: ColumnSpec = False if time is False else None
    if isinstance(time, str) and time in names:
        by_time = time
    frame = rows.frame[list(dict.fromkeys([*features, *names]))]
    return plan_split(frame, rows.y, task, group=by_group, time=by_time, features=features)


def score_rows(
    predictor: Predictor,
    rows: Dataset,
    plan: SplitPlan,
    metric_name: str | None = None,
    seed: int = 0,
) -> HoldoutScores:
    """The usual scores of the task, after ``metric_name``. ``plan`` is that of ``rows``."""
    y, weights, classes = rows.y, rows.weights, predictor.target.n_classes
    outputs, forecasts = predictor.outputs(rows.frame), predictor.trivial.forecasts
    units = plan.units(residuals=rows.residuals(np.arange(len(y)), outputs))
    timeline = forecasts.timeline_of(rows.frame) if forecasts else None

    def padded(predictions: np.ndarray) -> np.ndarray:
        """With a column for the classes that the model never saw, if the rows have any."""
        is_lacking = classes is not None and y.max() == classes
        return np.pad(predictions, ((0, 0), (0, 1))) if is_lacking else predictions

    first = [metric_name or predictor.metric_name]
    if predictor.costs:
        was_asked_for = metric_name or predictor.metric_name != "log_loss"
        first = [*first, "cost"] if was_asked_for else ["cost", *first]
    defaults = {None: _REGRESSION_METRICS, 2: _BINARY_METRICS}.get(classes, _MULTICLASS_METRICS)
    if predictor.exposure or predictor.metric().quantile:  # The usual ones are for a plain mean.
        defaults = (predictor.metric_name,)
    metrics = {one.name: one for one in map(predictor.metric, [*first, *defaults])}
    main, outputs = next(iter(metrics.values())), padded(outputs)
    main.check_targets(y, repr(predictor.target.name))
    if main.name == "recall" and classes == 2:  # No model can beat always saying yes.
        main = metrics["log_loss"]
    scores, guesses, naive = {}, {}, predictor.trivial.naive(timeline)
    for name, metric in metrics.items():
        choices = [predictor.trivial.constant(metric, rows), *naive]
        guess = best_guess(metric, rows, [Guess(one, padded(values)) for one, values in choices])
        estimate = score_interval(metric, y, outputs, weights, units, seed=seed)
        scores[name] = Score(*estimate, metric.score(y, guess.predictions, weights))
        guesses[name] = guess
    pair = guesses[main.name].predictions, outputs
    contrasts = rows.contrasts(np.arange(len(y)), pair[0][..., :classes], outputs[..., :classes])
    gain = paired_gain(main, y, *pair, weights, plan.units(residuals=contrasts), seed=seed)
    if main.kind == "ranking":  # Resamples of one or two positives would hardly vary.
        gain = gain._replace(low=min(gain.low, scores[main.name].low - scores[main.name].trivial))
    confusion = None
    if classes is not None:
        confusion = confusion_matrix(y, main.labels(outputs), outputs.shape[1])[:, :classes]
    return HoldoutScores(
        rows=rows,
        outputs=outputs,
        scores=scores,
        metric=main,
        metrics=metrics,
        guesses=guesses,
        gain=gain,
        units=units,
        timeline=timeline,
        confusion=confusion,
    )


def mean_scores(tests: list[HoldoutScores]) -> dict[str, Score]:
    """One target's scores; or the means, with no interval, of those without unit that all have."""
    if len(tests) == 1:
        return tests[0].scores
    means = {}
    for name in tests[0].scores:
        has_unit = name.partition(":")[0] in _METRICS_WITH_UNIT
        if not has_unit and all(name in test.scores for test in tests):
            pairs = [(test.scores[name].value, test.scores[name].trivial) for test in tests]
            if finite := [pair for pair in pairs if np.isfinite(pair).all()]:
                value, trivial = np.mean(finite, axis=0).tolist()
                means[name] = Score(value, np.nan, np.nan, trivial)
    return means
