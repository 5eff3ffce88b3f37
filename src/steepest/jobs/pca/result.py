"""The result of ``pca``."""

from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.forks import fork_safe
from steepest.core.run_files import LOADINGS_FILE
from steepest.jobs.pca.report import build_report
from steepest.jobs.pca.summary import PCASummary
from steepest.jobs.unsupervised.result import UnsupervisedResult
from steepest.report import Report
from steepest.tables import write_table


class PCAResult(PCASummary, UnsupervisedResult):
    """What ``find_components`` returns. ``rows`` has each row's components."""

    job = "pca"

    @property
    def loadings(self) -> pl.DataFrame:
        """Each feature's weight in each component."""
        weights = zip(self.model.component_names, self.model.pca.components_, strict=True)
        return pl.DataFrame({"feature": self.model.space.feature_names, **dict(weights)})

    def write_extra_files(self, folder: Path) -> None:
        super().write_extra_files(folder)
        write_table(self.loadings, folder / LOADINGS_FILE, self.source.decimal)

    def json_fields(self) -> dict[str, Any]:
        pca, space = self.model.pca, self.model.space
        return super().json_fields() | {
            "components": pca.n_components_,
            "scaled": space.mode == "scaled",
            "whitened": pca.whiten,
            "variance_explained": pca.explained_variance_ratio_.sum(),
            "explained_variance_ratio": pca.explained_variance_ratio_,
            "explained_variance": pca.explained_variance_,
            "loadings": dict(zip(space.feature_names, pca.components_.T, strict=True)),
        }

    @fork_safe
    def report(self) -> Report:
        return self._with_reading_notes(build_report(self))
