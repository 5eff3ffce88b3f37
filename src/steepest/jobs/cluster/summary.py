"""What ``cluster`` found, as plain data. The records' field names are keys of result.json."""

import datetime
from dataclasses import dataclass

import numpy as np

from steepest.cluster import KChoice
from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.models.clusters import ClusterModel
from steepest.report import percent
from steepest.report.formatting import column_value


@dataclass(kw_only=True)
class ClusterColumn:
    """One column within one cluster."""

    # The mean, or the commonest level; None if the cluster has no value.
    value: float | str | datetime.date | datetime.time | None
    share: float | None = None  # Of that level.
    departure: float = 0.0  # From all rows, in standard deviations.

    def __str__(self) -> str:
        if self.share is not None:
            return f"{self.value} ({percent(self.share)})"
        if isinstance(self.value, float):
            return column_value(self.value, 4)
        return str(self.value or "–")


@dataclass(kw_only=True)
class ClusterProfile:
    """One cluster, in the table's own columns and units."""

    cluster: int
    rows: int
    share: float
    traits: list[str]  # What sets it apart, the largest departure first.
    columns: dict[str, ClusterColumn]


@dataclass(kw_only=True)
class ClusterSolution:
    """The clusters for one k."""

    k: int
    distortion: float
    variance_explained: float
    silhouette: float
    distortion_history: list[float]
    restarts: int
    restarts_as_good: int  # Those that ended within 0.1% of the lowest distortion.
    clusters: list[ClusterProfile]


@dataclass(eq=False, repr=False, kw_only=True)
class ClusterSummary(UnsupervisedSummary):
    model: ClusterModel
    points: np.ndarray
    candidates: list[ClusterSolution]
    max_k: int
    k_search: KChoice | None  # None if k was given.

    @property
    def k_was_given(self) -> bool:
        return self.k_search is None
