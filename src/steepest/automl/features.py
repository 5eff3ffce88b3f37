"""The features that the search tries beside the columns: history, n-grams and formulas."""

from collections.abc import Collection

import numpy as np
from sklearn.base import clone

from steepest.automl.candidates import Candidate
from steepest.automl.formula_search import MAX_INPUTS, MAX_ROWS, choose_formulas
from steepest.automl.presets import Features, Presets
from steepest.automl.recipes import Recipe, Stage
from steepest.model_selection.bins import bin_table
from steepest.model_selection.dataset import subsample
from steepest.models.formulas import Formula
from steepest.models.history import LAST_VALUE, SMOOTHING, History, NoCorrection
from steepest.models.ngrams import Ngrams
from steepest.models.target_encoding import TargetEncoder

FORECAST = "forecast"  # The family of the candidates that use nothing but the series' past.


def with_history(presets: Presets, features: Features) -> Features | None:
    """``None`` unless the target is a number in a series, whose time and keys are features."""
    cv, timeline = presets.cv, presets.cv.plan.timeline
    if cv.data.classes or presets.in_blocks:
        return None
    if not (cv.is_time_series and timeline and timeline.clock):
        return None
    clock, names = timeline.clock, cv.data.schema.names
    if clock.column not in names or presets.monotonic.keys() & {*clock.columns, *timeline.keys}:
        return None
    history = History(clock, tuple(key for key in timeline.keys if key in names))
    return features._replace(generators=(history, *features.generators), corrects=True)


def forecasts(presets: Presets, features: Features) -> list[Candidate]:
    """Exponential smoothing by itself, and the naive forecasts."""
    cv, candidates = presets.cv, []
    assert cv.plan.timeline
    seasons = cv.plan.timeline.take(cv.folds[-1][0]).seasons()
    names = {SMOOTHING: "exponential smoothing", LAST_VALUE: LAST_VALUE}
    for method, name in (names | {one: f"value of the last {one}" for one in seasons}).items():
        own = Features((clone(features.generators[0]).set_params(method=method),), True)
        candidates.append(presets.plain(name, FORECAST, TargetEncoder(2**31), NoCorrection(), own))
    return candidates


def ngram_candidate(presets: Presets) -> Candidate | None:
    """A linear model of the n-grams of each text, and of the other columns."""
    texts = [column.name for column in presets.cv.data.schema if column.kind == "text"]
    if not texts or presets.in_blocks:
        return None
    features = Features(tuple(map(Ngrams, texts)), max_words=0)
    candidate = presets.candidate(Recipe("linear with n-grams", "linear", Stage.PROBE), features)
    candidate.max_rows, candidate.for_final_fit = None, None
    return candidate


def formulas_for(presets: Presets, leader: Candidate, taken: Collection[Formula]) -> list[Formula]:
    """Those of the most telling numbers that follow the leader's validation errors."""
    cv, data = presets.cv, presets.cv.data
    sample = subsample(np.arange(len(cv.rows(cv.all_folds))), MAX_ROWS)
    rows = cv.rows(cv.all_folds)[sample]
    frame, keys = data.frame[rows], {*cv.plan.columns, *presets.monotonic}
    if cv.plan.timeline and cv.plan.timeline.clock:
        keys |= {*cv.plan.timeline.clock.columns, *cv.plan.timeline.keys}
    names = [
        column.name
        for column in data.schema
        if column.kind == "number" and column.name not in keys and frame[column.name].n_unique() > 2
    ]
    if not names:
        return []
    if len(names) > MAX_INPUTS:
        telling = bin_table(frame[names]).univariate_r2(data.outcomes(rows))
        if leader.family == "boosting" and leader.learners:
            sources = np.array(cv.prepare(leader, 0).model.encoder.source_columns_)
            gains = leader.learners[0].feature_importances_[: len(sources)]
            telling = np.array([gains[sources == name].sum() for name in names])
        best = np.argsort(-telling, kind="stable")[:MAX_INPUTS]
        names = [names[index] for index in np.sort(best)]
    inputs = {name: Formula((name,), (0,)).read_by(data.schema).of_frame(frame) for name in names}
    residuals = data.residuals(rows, cv.predictions(leader, cv.all_folds)[sample])
    chosen = choose_formulas(inputs, residuals, data.outcomes(rows), leader.family != "linear")
    return [one for one in (one.read_by(data.schema) for one in chosen) if one not in taken]
