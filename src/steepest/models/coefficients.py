"""A linear model's coefficients in the units of the user's columns.

The learner sees standardised numbers and a feature for every level. Each term that a reader wants
is a linear combination of its parameters, and so has a standard error too.
"""

import re
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse, special

from steepest.linear.base import LinearModel
from steepest.model_selection.dataset import Dataset
from steepest.models.blend import Blend
from steepest.models.pipeline import TablePipeline
from steepest.models.target import Target
from steepest.tables import TableEncoder
from steepest.tables.encoding.categories import CategoryEncoder
from steepest.tables.encoding.dates import DateEncoder
from steepest.tables.encoding.numbers import NumberEncoder

INTERCEPT = "(intercept)"
SCHEMA = {"term": pl.String, "column": pl.String, "class": pl.String} | dict.fromkeys(
    ("coefficient", "low", "high"), pl.Float64
)
_PHASES = {
    "hour": "hour / 24",
    "day": "(day of month - 1) / 31",
    "season": "(day of year - 1) / 366",
}
_MAX_FEATURES_FOR_INTERVALS = 2000
# A term's name, and its weight on each of one column's features.
Term = tuple[str, dict[int, float]]


def readable_pipeline(blend: Blend) -> TablePipeline | None:
    """The blend's pipeline, if it is one linear model of the columns as they are."""
    member, pipeline = blend.members[0], blend.members[0].pipeline
    if len(blend.members) > 1 or member.log_target or pipeline.generators:
        return None
    is_linear = isinstance(pipeline.learner, LinearModel) and pipeline.expander.is_identity
    return pipeline if is_linear and blend.bounds is None and blend.calibration is None else None


def coefficient_table(
    pipeline: TablePipeline, target: Target, rows: Dataset | None, units: np.ndarray | None
) -> pl.DataFrame:
    """With 95% intervals if the fit had no penalty, and ``rows`` are all that it saw.

    ``units`` are the rows' independent groups. The terms that a lasso has dropped are left out.
    """
    learner = pipeline.learner
    names, columns, contrasts = _terms(pipeline.encoder)
    parameters = np.column_stack([np.atleast_2d(learner.coef_), np.ravel(learner.intercept_)])
    values, labels = contrasts @ parameters.T, list[str | None]([None])
    if target.classes is not None and len(parameters) > 1:
        labels = [str(label) for label in target.classes[learner.classes_]]
    elif target.classes is not None:
        positive = target.positive if target.n_classes == 2 else learner.classes_[-1]
        values *= 1 if positive == learner.classes_[-1] else -1
        labels = [str(target.classes[positive])]
    margins = np.full(values.shape, np.nan)
    is_small = parameters.size <= _MAX_FEATURES_FOR_INTERVALS
    if rows is not None and is_small and learner.is_unpenalised():
        margins = _margins(pipeline, contrasts.toarray(), rows, units)[:, None]
    cells = {
        "term": names * len(labels),
        "column": columns * len(labels),
        "class": [label for label in labels for _ in names],
        "coefficient": values.T.ravel(),
        "low": (values - margins).T.ravel(),
        "high": (values + margins).T.ravel(),
    }
    table = pl.DataFrame(cells, SCHEMA).fill_nan(None)
    is_dropped = (table["coefficient"] == 0) & bool(getattr(learner, "l1_ratio", 0))
    return table.filter(~is_dropped | table["column"].is_null())


def _margins(
    pipeline: TablePipeline, contrasts: np.ndarray, rows: Dataset, units: np.ndarray | None
) -> np.ndarray:
    """From the larger of the classical and the robust error.

    The first is too small if the spread is uneven or rows depend on each other, and the second for
    a level of few rows.
    """
    learner, groups = pipeline.learner, np.arange(len(rows)) if units is None else units
    given = contrasts, pipeline.preprocess(rows.X), rows.y, rows.weights
    errors = np.maximum(learner.contrast_errors(*given), learner.contrast_errors(*given, groups))
    freedom = min(len(np.unique(groups)) - 1, len(rows) - len(contrasts))
    return special.stdtrit(max(freedom, 1), 0.975) * errors


def _terms(encoder: TableEncoder) -> tuple[list[str], list[str | None], sparse.csr_array]:
    """Each term's name and column, and the matrix that makes the terms of [*coef, intercept]."""
    names, columns = [INTERCEPT], list[str | None]([None])
    entries, first = list[tuple[int, int, float]](), 0
    for column, own in zip(encoder.schema_, encoder.encoders_, strict=True):
        make: Any = _level_terms if isinstance(own, CategoryEncoder) else _scaled_terms
        at_zero, terms = make(column.name, own)
        entries += [(0, first + feature, weight) for feature, weight in at_zero.items()]
        for name, weights in terms:
            entries += [(len(names), first + feature, one) for feature, one in weights.items()]
            names.append(name)
            columns.append(column.name)
        first += len(own.suffixes())
    term, feature, weight = zip(*entries, (0, first, 1.0), strict=True)
    return names, columns, sparse.csr_array((weight, (term, feature)), (len(names), first + 1))


def _level_terms(name: str, encoder: CategoryEncoder) -> tuple[dict[int, float], list[Term]]:
    """The features of the commonest level, and each other level's difference from it."""
    suffixes = encoder.suffixes()
    if len(suffixes) < 2 and len(encoder.levels) == 2:  # One feature, for the commoner level.
        return {0: 1.0}, [(f"{name}={encoder.levels[1]} (against {encoder.levels[0]})", {0: -1.0})]
    if encoder.pooled:
        rarer = len(encoder.levels) - encoder.n_one_hot
        suffixes[encoder.n_one_hot] = f" is any of its {rarer:,} rarest levels, or a new one"
    reference = encoder.levels[0] if encoder.n_one_hot else "rare"
    return {0: 1.0} if suffixes else {}, [
        (f"{name}{suffix} (against {reference})", {feature: 1.0, 0: -1.0})
        for feature, suffix in enumerate(suffixes)
        if feature
    ]


def _scaled_terms(name: str, encoder: Any) -> tuple[dict[int, float], list[Term]]:
    """For a number, a date or a text, whose first feature is standardised, unless it is a clock."""
    suffixes, at_zero, terms = encoder.suffixes(), {}, []
    is_date, is_number = isinstance(encoder, DateEncoder), isinstance(encoder, NumberEncoder)
    monday = suffixes.index(" is Monday") if is_date and "weekday" in encoder.cycles else -1
    for feature, suffix in enumerate(suffixes):
        if feature == 0 and not (is_date and not encoder.bounds):
            unit = "" if is_number else _span(encoder) if is_date else ", log(1 + length)"
            at_zero[0] = -encoder.centre / encoder.scale
            terms.append((name + unit, {0: 1 / encoder.scale}))
        elif feature == monday:
            at_zero[monday] = 1.0
        elif monday >= 0 and monday < feature < monday + 7:
            terms.append((f"{name}{suffix} (against Monday)", {feature: 1.0, monday: -1.0}))
        elif is_date and (wave := re.fullmatch(r" (\w+) (sin|cos)(\d)", suffix)):
            angle = f"{2 * int(wave[3])}π {_PHASES[wave[1]]}"
            terms.append((f"{name}, {wave[2]}({angle})", {feature: 1.0}))
        else:
            stands_for = f" (taken as {encoder.centre:.6g})" if is_number else ""
            terms.append((name + suffix + stands_for, {feature: 1.0}))
    return at_zero, terms


def _span(encoder: DateEncoder) -> str:
    first, last = np.floor(encoder.bounds).astype("M8[D]")
    return f", days since 1970, held within {first} to {last}"
