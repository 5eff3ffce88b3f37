"""The saved model of ``cluster``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.cluster import KMeans
from steepest.models.feature_space import FeatureSpace, distances
from steepest.models.table_model import TableModel
from steepest.tables import Schema


@dataclass(eq=False, repr=False)
class ClusterModel(TableModel):
    """One ``KMeans`` for each k. Clusters are numbered from 1, largest first."""

    job = "cluster"
    schema: Schema
    space: FeatureSpace
    clusterings: list[KMeans]

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        return self.columns_for(self.space.points(frame))

    def predict(self, rows: Any) -> np.ndarray:
        """Each row's cluster, under the first k. ``rows`` is a path or a frame."""
        return self.clusterings[0].predict(self.space.points(self.read(rows))) + 1

    def columns_for(self, points: np.ndarray) -> pl.DataFrame:
        columns = {}
        for clustering in self.clusterings:
            suffix = f"_k{clustering.n_clusters}" if len(self.clusterings) > 1 else ""
            columns[f"cluster{suffix}"], columns[f"distance{suffix}"] = _placed(clustering, points)
        return pl.DataFrame(columns)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"k": [one.n_clusters for one in self.clusterings]}


def _placed(clustering: KMeans, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels = clustering.predict(points)
    return labels + 1, distances(points, lambda rows: clustering.cluster_centers_[labels[rows]])
