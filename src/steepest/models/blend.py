"""The model that the search gives: a weighted mean of pipelines, with calibrated probabilities."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import special
from sklearn.base import clone

from steepest.core.threads import map_threads, serial_blas
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.estimators import class_probabilities
from steepest.models.pipeline import TablePipeline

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
        predictions = self.pipeline.learner.predict(X)
        return self.log_target.inverse_transform(predictions) if self.log_target else predictions


@dataclass(kw_only=True)
class Blend:
    members: list[BlendMember]
    n_classes: int | None
    calibration: np.ndarray | None = None  # See ``calibrate``.
    bounds: np.ndarray | None = None  # The least and the most that a member may predict.

    def fitted(self, data: Dataset, n_jobs: int | None = None) -> Self:
        """A copy with each member fitted afresh on ``data``."""

        def fit(member: BlendMember) -> BlendMember:
            pipeline = clone(member.pipeline).fit(data.X, member.target(data.y), data.weights)
            return dataclasses.replace(member, pipeline=pipeline)

        n_jobs = n_jobs if len(data) < _ROWS_TO_FIT_IN_TURN else 1
        with serial_blas():
            return dataclasses.replace(self, members=map_threads(fit, self.members, n_jobs))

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
        """Each learner's input. Encoders of one style were fitted on the same rows, and agree."""
        encoded: dict[str, np.ndarray] = {}
        for member in self.members:
            encoder = member.pipeline.encoder
            if encoder.style not in encoded:
                encoded[encoder.style] = encoder.transform(frame)
            yield member, member.pipeline.expander.transform(encoded[encoder.style])

    def combine(self, predictions: list[np.ndarray]) -> np.ndarray:
        """The weighted mean of one prediction from each member."""
        if self.bounds is not None:
            predictions = [one.clip(*self.bounds) for one in predictions]
        pairs = zip(self.members, predictions, strict=True)
        return np.asarray(sum(member.weight * one for member, one in pairs))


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
