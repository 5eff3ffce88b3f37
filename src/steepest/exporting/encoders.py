"""``TableEncoder`` and ``FeatureSpace``: a frame to a matrix of features."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.exporting.columns import GraphFrame
from steepest.exporting.graph import Array
from steepest.models.feature_space import IMPUTATION_SWEEPS, FeatureSpace, column_encoders
from steepest.report import listed
from steepest.tables import Column, TableEncoder
from steepest.tables.encoding.categories import CategoryEncoder
from steepest.tables.encoding.dates import DateEncoder
from steepest.tables.encoding.numbers import NumberEncoder

_DAYS_FROM_YEAR_1_TO_1970 = 719_162
_BLOCK = 24


class FreeTextError(SteepestError):
    """A model reads the words of these ``columns``."""

    def __init__(self, columns: list[str], remedy: str = "") -> None:
        drop = columns[0] if len(columns) == 1 else columns
        remedy = remedy or f"Make the model again with `drop={drop!r}`, and export that."
        super().__init__(
            f"ONNX cannot read free text as this model does, in {listed(map(repr, columns))}. "
            + remedy
        )
        self.columns = columns


def encode(encoder: TableEncoder, frame: GraphFrame, is_used: np.ndarray | None = None) -> Array:
    """``encoder.transform``. Text is refused, unless ``is_used`` marks none of its features."""
    blocks, texts = list[Array](), {}
    centres, scales = np.zeros(encoder.n_features_out_), np.ones(encoder.n_features_out_)
    for column, part, span in column_encoders(encoder):
        if isinstance(part, NumberEncoder):
            blocks += _number_features(part, column, frame.numbers(column.name))
            centres[span.start], scales[span.start] = part.centre, part.scale
        elif isinstance(part, CategoryEncoder):
            blocks.append(_category_features(part, column, frame))
        elif isinstance(part, DateEncoder):
            blocks += _date_features(part, frame.numbers(column.name))
        else:
            blocks += [frame.zeros] * (span.stop - span.start)
            texts[column.name] = is_used is None or is_used[span].any()
    if any(texts.values()):
        raise FreeTextError(list(texts))
    X = np.column_stack(blocks)
    # All numbers are standardised at once, which saves a wide table most of its nodes.
    return np.where(np.isnan(X), 0, (X - centres) / scales) if encoder.style == "numeric" else X


def _replaced(values: Array, old: tuple[float, ...], new: float) -> Array:
    return functools.reduce(lambda so_far, one: np.where(values == one, new, so_far), old, values)


def _number_features(part: NumberEncoder, column: Column, raw: Array) -> Iterator[Array]:
    clean = _replaced(raw, column.markers, np.nan)
    yield _replaced(clean, column.pile_ups, part.centre) if part.numeric else clean
    yield from (raw == marker for marker in part.indicated_markers)
    yield from [np.isnan(clean)] * part.missing_indicator


def _category_features(part: CategoryEncoder, column: Column, frame: GraphFrame) -> Array:
    return frame.tabulate(column.name, lambda one: (*part.encode_value(one, column),), part.levels)


def _date_features(part: DateEncoder, days: Array) -> list[Array]:
    missing = np.isnan(days)
    features = part.features(np.where(missing, 0, days), _days_into)
    gap = 0.0 if part.numeric else np.nan
    return [np.where(missing, gap, one) for one in features] + [missing] * part.missing_indicator


def _days_into(days: Array, unit: str) -> Array:
    """ONNX has no calendar. Years are counted from year 1 here, by the Gregorian rule."""

    def length_of(years: Array) -> Array:
        return 365 * years + years // 4 - years // 100 + years // 400

    days = days + _DAYS_FROM_YEAR_1_TO_1970
    years = (days + 2) // 365.2425  # Right, or one too many.
    years = years - (length_of(years) > days)
    into_year = days - length_of(years)
    if unit == "Y":
        return into_year
    is_leap = length_of(years + 1) - length_of(years) > 365
    dates: Any = np.arange("2003", "2005", dtype="datetime64[D]")  # A common year and a leap year.
    into_month = (dates - dates.astype("datetime64[M]")).astype(np.float64)
    return days.graph.constant(into_month)[(into_year + 365 * is_leap).astype(int).clip(0, 730)]


def points_in(space: FeatureSpace, frame: GraphFrame) -> Array:
    """``space.transform``, for clusters and components."""
    encoded = encode(space.encoder, frame)
    by_name = sorted(column_encoders(space.encoder), key=lambda entry: entry[0].name)
    missing = {
        span.start: np.isnan(_replaced(frame.numbers(column.name), column.markers, np.nan))
        for column, part, span in by_name
        if isinstance(part, NumberEncoder)
    }
    if space.unskew:
        columns, places = space.unskew.columns, np.arange(len(space.mean))
        is_missing = np.column_stack([missing[j] for j in columns])
        compressed = space.unskew.compress(encoded[:, columns])
        places[columns] = len(places) + np.arange(len(columns))  # A graph cannot assign to columns.
        encoded = np.hstack([encoded, np.where(is_missing, space.mean[columns], compressed)])
        encoded = encoded[:, places]
    if space.precision is not None:
        encoded = _imputed(encoded - space.mean, missing, space.precision) + space.mean
    return encoded[:, space.mask] * space.scale + space.offset


def _imputed(centred: Array, missing: dict[int, Array], precision: np.ndarray) -> Array:
    """The sweeps of Gauss-Seidel, unrolled. A row that has feature j takes a step of 0 in it."""
    features, slopes = list(missing), precision.T / precision.diagonal()
    # Within a block only its own gradients are kept up to date, so a step is not a whole row's.
    blocks = [features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK)]
    for block in blocks * IMPUTATION_SWEEPS:
        gradients, steps = centred @ slopes[:, block], []
        for place, j in enumerate(block):
            steps.append(np.where(missing[j][:, None], gradients[:, [place]], 0))
            gradients = gradients - steps[-1] * slopes[j, block]
        centred = centred - np.hstack(steps) @ np.eye(len(precision))[block]
    return centred
