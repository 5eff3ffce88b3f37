"""``predict --explain``: what each column adds to each row's prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from steepest.core.forks import fork_safe
from steepest.model_selection.bins import bin_table
from steepest.model_selection.dataset import Dataset, subsample
from steepest.models.shapley import background_rows, shapley_values
from steepest.models.table_model import unique_name
from steepest.report import number
from steepest.report.formatting import shortened

_MAX_COLUMNS = 20
_MAX_REASONS = 3
_OTHERS = "other columns"


def choose_background(data: Dataset, important: list[str]) -> pl.DataFrame:
    """The background rows that a model keeps, with the ``important`` columns first.

    The others follow in the order of how much each says about the target by itself.
    """
    frame, y = data.frame, data.y
    if frame.width > _MAX_COLUMNS:
        rows = subsample(np.arange(len(y)), 5000)
        outcomes = 1.0 * (y[rows, None] == np.unique(y)[:20]) if data.classes else y[rows, None]
        order = np.argsort(-bin_table(frame[rows]).univariate_r2(outcomes), kind="stable")
        important = [*important, *(frame.columns[index] for index in order)]
    return background_rows(frame[list(dict.fromkeys([*important, *frame.columns]))])


@fork_safe
def explanation_columns(
    predict: Callable[[pl.DataFrame], np.ndarray],
    frame: pl.DataFrame,
    background: pl.DataFrame,
    output: np.ndarray,
    exposures: np.ndarray | float = 1.0,
) -> list[pl.Series]:
    """The main reasons in words; the usual prediction; and each column's effect, which add up.

    ``output`` says, for each row, which of the outputs of ``predict`` is explained. That is
    multiplied by its one of ``exposures``.
    """
    names = background.columns
    separate = names if len(names) <= _MAX_COLUMNS else names[: _MAX_COLUMNS - 1]
    groups = [[name] for name in separate] + [names[len(separate) :]] * (separate != names)
    labels = [*separate, unique_name(_OTHERS, set(separate))][: len(groups)]
    base_value, effects = shapley_values(predict, frame, background, groups)
    effects = effects[np.arange(frame.height), :, output] * np.reshape(exposures, (-1, 1))
    sizes = np.abs(effects[:, : len(separate)])
    largest = np.argsort(-sizes, axis=1, kind="stable")[:, :_MAX_REASONS]
    rows = zip(frame[separate].iter_rows(), effects.tolist(), largest.tolist(), strict=True)
    reasons = [
        "; ".join(_reason(separate[j], cells[j], row[j]) for j in indices if abs(row[j]) > 0)
        for cells, row, indices in rows
    ]
    return [
        pl.Series("main_reasons", reasons, pl.String),
        pl.Series("usual_prediction", base_value[output] * exposures),
        *(pl.Series(f"effect_{label}", effects[:, j]) for j, label in enumerate(labels)),
    ]


def _reason(name: str, value: Any, effect: float) -> str:
    shown = f"{value:.6g}" if isinstance(value, float) else shortened(value, 40)
    fact = f"{name} is missing" if value is None else f"{name} = {shown}"
    return f"{fact} ({'+' if effect > 0 else ''}{number(effect, 2)})"
