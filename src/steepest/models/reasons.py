"""``predict --explain``: what each column adds to each row's prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.bins import bin_table
from steepest.model_selection.sampling import subsample
from steepest.models.shapley import explain, typical_rows
from steepest.models.table_model import free_name
from steepest.report import number
from steepest.report.words import shortened
from steepest.tables.forks import needs_engine

if TYPE_CHECKING:
    from steepest.models.supervised import Predictor

_MOST_COLUMNS = 20
_REASONS = 3
_OTHERS = "other columns"


def background(
    frame: pl.DataFrame, y: np.ndarray, is_regression: bool, important: list[str]
) -> pl.DataFrame:
    """The typical rows that a model keeps, with the ``important`` columns first.

    The others follow in the order of how much each says about the target by itself.
    """
    if frame.width > _MOST_COLUMNS:
        rows = subsample(np.arange(len(y)), 5000)
        outcomes = y[rows, None] if is_regression else 1.0 * (y[rows, None] == np.unique(y)[:20])
        order = np.argsort(-bin_table(frame[rows]).explained(outcomes), kind="stable")
        important = [*important, *(frame.columns[place] for place in order)]
    return typical_rows(frame[list(dict.fromkeys([*important, *frame.columns]))])


@needs_engine
def reason_columns(
    predictor: "Predictor", frame: pl.DataFrame, outputs: np.ndarray, prefix: str
) -> list[pl.Series]:
    """The main reasons in words; the usual prediction; and each column's effect, which add up.

    What is explained is the number, the positive class's probability, or the predicted class's.
    """
    typical = predictor.typical
    if typical is None:
        raise SteepestError(
            "This model was saved without typical rows to explain against. Train it again."
        )
    names = typical.columns
    single = names if len(names) <= _MOST_COLUMNS else names[: _MOST_COLUMNS - 1]
    groups = [[name] for name in single] + [names[len(single) :]] * (single != names)
    labels = [*single, free_name(_OTHERS, set(single))][: len(groups)]
    usual, effects = explain(predictor.outputs, frame, typical, groups)
    output = np.zeros(frame.height, np.int64)
    if outputs.ndim == 2:
        output = (
            output + predictor.target.positive if outputs.shape[1] == 2 else outputs.argmax(axis=1)
        )
    effects = effects[np.arange(frame.height), :, output]
    largest = np.argsort(-np.abs(effects[:, : len(single)]), axis=1, kind="stable")[:, :_REASONS]
    reasons = [
        "; ".join(_reason(single[at], cells[at], row[at]) for at in places if row[at])
        for cells, row, places in zip(
            frame[single].iter_rows(), effects.tolist(), largest.tolist(), strict=True
        )
    ]
    return [
        pl.Series(f"{prefix}main_reasons", reasons, pl.String),
        pl.Series(f"{prefix}usual_prediction", usual[output]),
        *(
            pl.Series(f"{prefix}effect_{label}", one)
            for label, one in zip(labels, effects.T, strict=True)
        ),
    ]


def _reason(name: str, value: Any, effect: float) -> str:
    shown = f"{value:.6g}" if isinstance(value, float) else shortened(value, 40)
    fact = f"{name} is missing" if value is None else f"{name} = {shown}"
    return f"{fact} ({'+' if effect > 0 else ''}{number(effect, 2)})"
