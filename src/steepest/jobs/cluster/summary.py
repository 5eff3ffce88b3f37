"""What ``cluster`` found, as plain data. The records' field names are keys of result.json."""

import datetime
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from steepest.cluster import KChoice
from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.models.clusters import ClusterModel
from steepest.report import percent
from steepest.report.formatting import column_value

ColumnValue: TypeAlias = float | str | datetime.date | datetime.time | None


@dataclass(kw_only=True)
class ClusterColumn:
    """One column within one cluster."""

    value: ColumnValue  # The median, or the commonest level; None if the cluster has no value.
    quartiles: tuple[ColumnValue, ColumnValue] | None = None  # The middle half lies between them.
    share: float | None = None  # Of that level.
    departure: float = 0.0  # From all rows, in standard deviations; for numbers, of normal scores.

    def __str__(self) -> str:
        if self.share is not None:
            return f"{self.value} ({percent(self.share)})"
        if self.quartiles is None:
            return value_text(self.value)
        return f"{value_text(self.value)} ({' to '.join(map(value_text, self.quartiles))})"


def value_text(value: ColumnValue) -> str:
    if isinstance(value, float):
        return column_value(int(value) if value.is_integer() and abs(value) < 1e4 else value, 4)
    return "–" if value is None else str(value)


@dataclass(kw_only=True)
class ClusterProfile:
    """One cluster, in the table's own columns and units."""

    cluster: int
    rows: int
    share: float
    traits: list[str]  # What sets it apart, the largest departure first.
    columns: dict[str, ClusterColumn]
    stability: float | None = None  # The mean Jaccard index with its best match in a refit.


@dataclass(kw_only=True)
class ClusterSolution:
    """The clusters for one k."""

    k: int
    distortion: float
    variance_explained: float
    silhouette: float
    # These three are None for one cluster and for too many; the last two also for too few rows.
    stability: float | None  # The mean over the clusters.
    separated: bool | None  # Whether there is more than one of the groups.
    groups: list[list[int]] | None  # The sets of clusters that no dip in density parts.
    distortion_history: list[float]
    restarts: int
    restarts_as_good: int  # Those that ended within 0.1% of the lowest distortion.
    clusters: list[ClusterProfile]


@dataclass(eq=False, repr=False, kw_only=True)
class ClusterSummary(UnsupervisedSummary):
    model: ClusterModel
    points: np.ndarray  # Of the rows that are no outliers.
    is_inlier: np.ndarray
    n_outliers: int  # Among all rows, also if the table is a sample.
    candidates: list[ClusterSolution]
    max_k: int
    k_search: KChoice | None  # None if k was given.

    @property
    def k_was_given(self) -> bool:
        return self.k_search is None
