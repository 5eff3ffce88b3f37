"""The saved model of ``cluster``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.cluster import KMeans
from steepest.core.errors import SteepestError
from steepest.drift.profile import Profile, Response
from steepest.models.feature_space import FeatureSpace, paired_distances
from steepest.models.table_model import TableModel
from steepest.tables import Schema
from steepest.tables.formats.sources import TableLike


@dataclass(eq=False, repr=False)
class ClusterModel(TableModel):
    """One ``KMeans`` for each k. Clusters are numbered from 1, largest first."""

    job = "cluster"
    schema: Schema
    space: FeatureSpace
    clusterings: list[KMeans]
    profile: Profile | None = None

    def predict(self, rows: TableLike, *, allow_drift: bool = False) -> np.ndarray:
        """Each row's cluster, under the first k. ``rows`` is a path or a frame."""
        return self.clusterings[0].predict(self.space.transform(self.read(rows, allow_drift))) + 1

    def responses(self, frame: pl.DataFrame) -> list[Response]:
        kmeans = self.clusterings[0]
        labels, clusters = kmeans.predict(self.space.transform(frame)), np.arange(kmeans.n_clusters)
        return [Response.of_classes("cluster", clusters + 1, 1.0 * (labels[:, None] == clusters))]

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        return self.output_columns(self.space.transform(frame))

    def output_columns(self, points: np.ndarray) -> pl.DataFrame:
        """For each k in turn, each point's cluster and its distance to the centre."""
        columns: dict[str, np.ndarray] = {}
        for kmeans in self.clusterings:
            suffix = f"_k{kmeans.n_clusters}" if len(self.clusterings) > 1 else ""
            labels, distances = _assign(kmeans, points)
            columns |= {f"cluster{suffix}": labels + 1, f"distance{suffix}": distances}
        return pl.DataFrame(columns)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"k": [kmeans.n_clusters for kmeans in self.clusterings]}

    def _check_loaded(self) -> None:
        if not self.clusterings:
            raise SteepestError("it has no clusters")


def _assign(kmeans: KMeans, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = kmeans.predict(points)
    return labels, paired_distances(points, lambda rows: kmeans.cluster_centers_[labels[rows]])
