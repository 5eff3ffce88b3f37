"""The saved model of ``pca``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.decomposition import PCA
from steepest.drift.profile import Profile, Response
from steepest.models.feature_space import FeatureSpace, paired_distances
from steepest.models.table_model import TableModel
from steepest.tables import Schema
from steepest.tables.formats.sources import TableLike


@dataclass(eq=False, repr=False)
class PCAModel(TableModel):
    """With ``reconstruct``, the output also has each number as rebuilt from the components."""

    job = "pca"
    schema: Schema
    space: FeatureSpace
    pca: PCA
    reconstruct: bool
    profile: Profile | None = None

    @property
    def component_names(self) -> list[str]:
        return [f"PC{index + 1}" for index in range(len(self.pca.components_))]

    def transform(self, rows: TableLike, *, allow_drift: bool = False) -> np.ndarray:
        """The components of ``rows``, a path or a frame: (rows, components)."""
        return self.pca.transform(self.space.transform(self.read(rows, allow_drift)))

    def responses(self, frame: pl.DataFrame) -> list[Response]:
        projected = self.pca.transform(self.space.transform(frame))
        return [Response.of_number("PC1", projected[:, 0])._replace(numbers=projected)]

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        return self.output_columns(self.space.transform(frame))

    def output_columns(self, points: np.ndarray) -> pl.DataFrame:
        """Each point's components, and its distance from its reconstruction."""
        projected = self.pca.transform(points)
        columns = dict(zip(self.component_names, projected.T, strict=True))
        columns["reconstruction_error"] = paired_distances(
            points, lambda rows: self.pca.inverse_transform(projected[rows])
        )
        if self.reconstruct:
            numbers = self.space.inverse_transform(self.pca.inverse_transform(projected))
            columns |= {f"{name}_reconstructed": values for name, values in numbers.items()}
        return pl.DataFrame(columns)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "components": len(self.pca.components_),
            "variance_explained": float(self.pca.explained_variance_ratio_.sum()),
        }
