"""What ``detect`` found, as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.results import Score
from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.model_selection.timeline import Timeline
from steepest.models.anomalies import DetectModel

MIN_ANOMALIES_FOR_CLASSIFIER = 40


@dataclass(kw_only=True)
class ClassifierComparison:
    """The test scores of the detector and of a classifier. The names are keys of result.json."""

    metric: str
    detector: float
    classifier: float
    classifier_is_better: bool  # With 95% confidence.


@dataclass(eq=False, kw_only=True)
class DetectorHoldout:
    """How the detector did on labelled rows that took no part in fitting it."""

    split: AnomalySplit
    scores: dict[str, Score]
    counts: dict[str, Any]
    false_negatives: np.ndarray  # Row indices, the lowest density first.
    comparison: ClassifierComparison | None  # None if the anomalies are too few, or one episode.


@dataclass(eq=False, repr=False, kw_only=True)
class DetectSummary(UnsupervisedSummary):
    model: DetectModel
    frame: pl.DataFrame  # The table's columns, with the ratios.
    points: np.ndarray
    holdout: DetectorHoldout | None  # None without a label.
    timeline: Timeline | None  # Of a log.
    episodes: pl.DataFrame | None  # Of a log that fits in memory.
    # These three are of the whole table, never of a sample.
    n_fitted: int
    n_flagged: int
    top_anomalies: pl.DataFrame  # With the columns row, log_density and reason.

    @property
    def log_density(self) -> np.ndarray:
        return self.outputs["log_density"].to_numpy()

    @property
    def flagged(self) -> np.ndarray:
        """The positions of the flagged rows, oddest first."""
        rows = np.flatnonzero(self.outputs["flagged"].to_numpy())
        return rows[np.argsort(self.log_density[rows], kind="stable")]
