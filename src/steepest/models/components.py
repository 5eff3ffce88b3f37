"""The saved model of ``pca``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.decomposition import PCA
from steepest.models.feature_space import FeatureSpace, distances
from steepest.models.table_model import TableModel
from steepest.tables import Schema


@dataclass(eq=False, repr=False)
class PCAModel(TableModel):
    job = "pca"
    schema: Schema
    space: FeatureSpace
    pca: PCA
    reconstruct: bool

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        return self.columns_for(self.space.points(frame))

    def transform(self, rows: Any) -> np.ndarray:
        """The components of ``rows``, a path or a frame: (rows, components)."""
        return self.pca.transform(self.space.points(self.read(rows)))

    def columns_for(self, points: np.ndarray) -> pl.DataFrame:
        positions = self.pca.transform(points)
        rebuild = self.pca.inverse_transform
        columns = dict(zip(self.names, positions.T, strict=True))
        columns["reconstruction_error"] = distances(points, lambda rows: rebuild(positions[rows]))
        if self.reconstruct:
            numbers = self.space.numbers(rebuild(positions))
            columns |= {f"{name}_reconstructed": values for name, values in numbers.items()}
        return pl.DataFrame(columns)

    @property
    def names(self) -> list[str]:
        return [f"PC{at + 1}" for at in range(self.pca.n_components_)]

    def describe(self) -> dict[str, Any]:
        explained = float(self.pca.explained_variance_ratio_.sum())
        return super().describe() | {"components": len(self.names), "variance_explained": explained}
