"""Feature generators: formulas, and a series' history."""

import calendar
import copy
import dataclasses
from functools import singledispatch

import numpy as np
import polars as pl

from steepest.exporting.columns import GraphFrame
from steepest.exporting.encoders import FreeTextError
from steepest.exporting.graph import Array
from steepest.exporting.learners import unsupported
from steepest.model_selection.dependence.time_columns import as_numbers
from steepest.models.generators import FormulaFeatures
from steepest.models.history import History
from steepest.models.ngrams import Ngrams, TextScores
from steepest.models.smoothing import Panel

_NUMBER_OF_TEXT = {"": np.nan, "true": 1.0, "false": 0.0}


@singledispatch
def generate(generator: object, frame: GraphFrame) -> Array:
    """``generator.transform``."""
    raise unsupported(generator)


@generate.register
def _text(generator: Ngrams | TextScores, frame: GraphFrame) -> Array:
    raise FreeTextError([one.name for one in frame.schema if one.kind == "text"])


@generate.register
def _formulas(generator: FormulaFeatures, frame: GraphFrame) -> Array:
    if not generator.formulas_:
        return frame.zeros[:, None][:, :0]
    return generator.standardise(np.column_stack(list(map(frame.evaluate, generator.formulas_))))


@generate.register
def _history(history: History, frame: GraphFrame) -> Array:
    series, end = _series(history, frame), history.projection_.end
    periods = np.rint((_times(history, frame) - history.grid_[0]) / history.grid_[1])
    is_dated = ~np.isnan(periods)
    periods = np.where(is_dated, periods, end + 1)
    # With its tables in the graph, the history's own methods can look rows up in them.
    history, fitted, constant = copy.copy(history), history.projection_, series.graph.constant
    history.past_ = constant(history.past_)
    history.projection_ = dataclasses.replace(
        fitted,
        level=constant(fitted.level),
        slopes=constant(fitted.slopes),
        seasons=tuple(map(constant, fitted.seasons)),
    )
    past = history.past_level(series, np.minimum(periods, end))
    trend = np.where(periods < end, past, history.projection_.trend(series, periods))
    features = history.features(trend, series, periods, Panel.horizon_of(end + 1))
    return np.where(is_dated[:, None], features, features[:, [1, 1, 2]])


def _times(history: History, frame: GraphFrame) -> Array:
    clock = history.clock
    if clock is None or clock.column not in frame.values:
        return frame.zeros
    names = [name for name in clock.columns if name in frame.values]
    return clock.add_parts(frame.zeros, {name: _as_numbers(frame, name) for name in names})


def _as_numbers(frame: GraphFrame, name: str) -> Array:
    match frame.holds(name):
        case "label":
            months = [*calendar.month_abbr[1:], *calendar.month_name[1:]]
            return frame.tabulate(
                name,
                lambda label: as_numbers(pl.Series([label], dtype=pl.String))[0],
                [spelling for one in months for spelling in (one, one.lower(), one.upper())],
            )
        case "datetime" | "utc":
            return frame.microseconds(name) // 1e3 / 1e3
        case "date" | "time":
            return frame.microseconds(name) / 1e6
    return frame.numbers(name)


def _series(history: History, frame: GraphFrame) -> Array:
    """Each row's place in ``series_``. Its keys are the digits of one number, to look that up."""
    if not history.keys_:
        return frame.zeros.astype(int)
    rows, known = frame.zeros, np.zeros(len(history.series_))
    parts = zip(*(name.split("\x1f") for name in history.series_), strict=True)
    for key, texts in zip(history.keys_, parts, strict=True):
        digit_of = {text: digit for digit, text in enumerate(dict.fromkeys(texts), 1)}
        rows = rows * (len(digit_of) + 1) + _digits(frame, key, digit_of)
        known = known * (len(digit_of) + 1) + [digit_of[text] for text in texts]
    return rows.look_up({one: place for place, one in enumerate(known)}, default=len(known))


def _digits(frame: GraphFrame, key: str, digit_of: dict[str, int]) -> Array:
    """0 for a value that is new."""
    if frame.holds(key) == "label":
        return frame.tabulate(key, lambda label: digit_of.get(label or "", 0), digit_of)
    by_number = {float(_NUMBER_OF_TEXT.get(text, text)): one for text, one in digit_of.items()}
    return frame.numbers(key).look_up(by_number, default=0)
