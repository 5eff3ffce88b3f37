"""Feature generators: what a pipeline makes of a frame, beside the encoding of each column."""

import abc
from collections.abc import Sequence

import numpy as np
import polars as pl

from steepest.core.estimator import Estimator
from steepest.models.formulas import Formula

_MARGIN = 1.0  # How far a formula may go beyond its training range, in widths of that.


class FeatureGenerator(Estimator, abc.ABC):
    """Its features are finite and near 1 in size, so they suit every learner.

    It does without any of its columns that the frame given to ``fit_transform`` lacks.
    """

    @abc.abstractmethod
    def fit_transform(
        self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """(rows, features). A row's features are like a new row's: none holds its own target."""

    @abc.abstractmethod
    def transform(self, frame: pl.DataFrame) -> np.ndarray: ...


class FormulaFeatures(FeatureGenerator):
    """The standardised value of each formula, and its mean where it has none.

    Parameters
    ----------
    formulas : sequence of Formula, default=()
        What to compute.
    """

    formulas_: list[Formula]  # Those whose columns are present.
    scaling_: np.ndarray  # (4, formulas): the least and the most, the mean and the deviation.

    def __init__(self, formulas: Sequence[Formula] = ()) -> None:
        self.formulas = formulas

    def fit_transform(
        self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        self.formulas_ = [one for one in self.formulas if {*one.columns} <= {*frame.columns}]
        self.scaling_ = np.zeros((4, len(self.formulas_)))
        for values, scaling in zip(self._values(frame).T, self.scaling_.T, strict=True):
            known = values[np.abs(values) < 1e150]  # Its square must be finite.
            known = known if len(known) else np.zeros(1)
            margin = _MARGIN * np.ptp(known)  # A ratio can be anything on a new row.
            scaling[:] = known.min() - margin, known.max() + margin, known.mean(), known.std() or 1
        return self.transform(frame)

    def transform(self, frame: pl.DataFrame) -> np.ndarray:
        return self.standardise(self._values(frame))

    def standardise(self, values: np.ndarray) -> np.ndarray:
        low, high, mean, deviation = self.scaling_
        scaled = (values.clip(low, high) - mean) / deviation
        return np.where(np.isnan(scaled), 0.0, scaled)

    def _values(self, frame: pl.DataFrame) -> np.ndarray:
        values = [formula.of_frame(frame) for formula in self.formulas_]
        return np.reshape(values, (len(values), frame.height)).T
