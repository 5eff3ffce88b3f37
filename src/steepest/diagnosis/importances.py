"""Which columns matter: to the error overall, and to the prediction for each row."""

from typing import Any

import numpy as np

from steepest.core.threads import row_blocks
from steepest.diagnosis.columns import mix_rows
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.sampling import subsample, take_rows
from steepest.model_selection.trials import Trial, skip_on_error

_CELLS_AT_ONCE = 4_000_000
_SHUFFLED_ROWS = 20_000  # Predicted in all, to measure importance.
_MOST_COLUMNS = 40


def importances(cv: ScreeningValidator, main: Trial, shares: np.ndarray) -> dict[str, float]:
    """How far the validation error rises when each column is shuffled, the most first.

    Of a wide table, only the columns with the largest ``shares`` in a reference are tried.
    """
    names = cv.table().columns
    places = np.argsort(-shares, kind="stable")[:_MOST_COLUMNS]
    each = min(_SHUFFLED_ROWS // len(places), 2000) // len(cv.screening_folds)
    scored, predictions = [], []
    for fold in cv.screening_folds:
        rows = subsample(cv.folds[fold][1], each)
        shuffled = np.random.default_rng(cv.seed).permutation(len(rows))
        model, table = main.fits[fold].model, take_rows(cv.data.X, rows)
        changed = np.r_[-1, places]  # The first copy of the rows is left as it is.
        parts = []
        for block in row_blocks(len(changed), max(1, _CELLS_AT_ONCE // (len(rows) * len(names)))):
            parts.append(_predict_shuffled(cv, model, table, changed[block], shuffled))
        predicted = np.concatenate(parts)
        predictions.append(predicted.reshape(len(changed), len(rows), *predicted.shape[1:]))
        scored.append(rows)
    rows = np.concatenate(scored)
    errors = np.array([cv.error_on(rows, one) for one in np.concatenate(predictions, axis=1)])
    rises = errors[1:] - errors[0]
    return {names[places[at]]: float(rises[at]) for at in np.argsort(-rises, kind="stable")}


def _predict_shuffled(
    cv: ScreeningValidator, model: Any, table: Any, places: np.ndarray, shuffled: np.ndarray
) -> np.ndarray:
    """Predictions for a copy of ``table`` for each of ``places``, with that column shuffled."""
    in_order = np.arange(len(shuffled))
    instead = {
        int(j): np.where(places[:, None] == j, shuffled, in_order).ravel()
        for j in places[places >= 0]
    }
    with skip_on_error():
        copies = mix_rows(table, np.tile(in_order, len(places)), instead)
        return cv.predict(model, copies)
