"""The model that the search gives: a weighted mean of pipelines, with calibrated probabilities."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import special
from sklearn.base import clone

from steepest.core.threads import map_threads, serial_blas
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.estimators import class_probabilities
from steepest.models.pipeline import FirstStage, TablePipeline

# Nothing that is learnt from a finite table is more certain than this.
_MIN_PROBABILITY = 1e-6
# From here one member keeps all threads busy, and needs less memory than several at once.
_ROWS_TO_FIT_IN_TURN = 100_000


@dataclass(frozen=True, kw_only=True)
class LogTarget:
    """A skewed target, learnt as log(y + offset)."""

    offset: float
    max_log: float  # A linear model can run away on a strange row, and exp would magnify that.
    smearing: float = 1.0  # The mean is this factor above the exponential of the mean logarithm.

    def transform(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(y, 0) + self.offset)

    def inverse_transform(self, logs: np.ndarray) -> np.ndarray:
        return self.smearing * np.exp(np.minimum(logs, self.max_log)) - self.offset


@dataclass(kw_only=True)
class BlendMember:
    pipeline: TablePipeline
    weight: float
    log_target: LogTarget | None = None

    def target(self, y: np.ndarray) -> np.ndarray:
        """``y`` as the pipeline learns it."""
        return self.log_target.transform(y) if self.log_target else y

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Numbers on the target's own scale, from the learner's matrix."""
        predictions = self.pipeline.predict_matrix(X)
        return self.log_target.inverse_transform(predictions) if self.log_target else predictions


@dataclass(kw_only=True)
class Blend:
    members: list[BlendMember]
    n_classes: int | None
    calibration: np.ndarray | None = None  # See ``calibrate``.
    bounds: np.ndarray | None = None  # The least and the most that a member may predict.

    def fitted(self, data: Dataset, n_jobs: int | None = None) -> Self:
        """A copy with each member fitted afresh on ``data``. Equal first stages are fitted once."""
        n_jobs = n_jobs if len(data) < _ROWS_TO_FIT_IN_TURN else 1

        def fit_first_stage(place: int) -> tuple[FirstStage, Any]:
            return clone(self.members[place].pipeline).fit_first_stage(data.X, data.y, data.weights)

        def fit(place: int) -> BlendMember:
            member, first = self.members[place], stages[self._sharing[place]]
            pipeline = clone(member.pipeline).fit_rest(*first, member.target(data.y), data.weights)
            return dataclasses.replace(member, pipeline=pipeline)

        with serial_blas():
            owners = sorted({*self._sharing})
            stages = dict(zip(owners, map_threads(fit_first_stage, owners, n_jobs), strict=True))
            members = map_threads(fit, range(len(self.members)), n_jobs)
        return dataclasses.replace(self, members=members)

    @functools.cached_property
    def _sharing(self) -> list[int]:
        """For each member, the first one that has the same first stage."""
        keys = [member.pipeline.first_stage_key() for member in self.members]
        return [keys.index(key) for key in keys]

    def predict(self, frame: pl.DataFrame) -> np.ndarray:
        return self.combine([member.predict(X) for member, X in self._matrices(frame)])

    def predict_proba(self, frame: pl.DataFrame) -> np.ndarray:
        classes = np.arange(self.n_classes or 0)
        each = [
            class_probabilities(member.pipeline.learner, X, classes)
            for member, X in self._matrices(frame)
        ]
        return calibrate(self.combine(each), self.calibration)

    def _matrices(self, frame: pl.DataFrame) -> Iterator[tuple[BlendMember, np.ndarray]]:
        """Each learner's input."""
        encoded: dict[int, Any] = {}
        for member, owner in zip(self.members, self._sharing, strict=True):
            if owner not in encoded:
                encoded[owner] = member.pipeline.first_stage.transform(frame)
            yield member, member.pipeline.expander.transform(encoded[owner])

    def combine(self, predictions: list[np.ndarray]) -> np.ndarray:
        """The weighted mean of one prediction from each member."""
        if self.bounds is not None:
            predictions = [one.clip(*self.bounds) for one in predictions]
        pairs = zip(self.members, predictions, strict=True)
        return functools.reduce(np.add, (member.weight * one for member, one in pairs))


def smooth(probabilities: np.ndarray) -> np.ndarray:
    """Mix in enough of the uniform distribution that no class is impossible."""
    return probabilities * (1 - _MIN_PROBABILITY * probabilities.shape[1]) + _MIN_PROBABILITY


def calibrate(probabilities: np.ndarray, calibration: np.ndarray | None) -> np.ndarray:
    """softmax(a · log p + b), where ``calibration`` is (a, b) and b is for the last class only."""
    if calibration is None:
        return smooth(probabilities)
    logits = np.log(smooth(probabilities)) * calibration[0]
    logits[:, -1] += calibration[1]
    return smooth(special.softmax(logits, axis=1))
