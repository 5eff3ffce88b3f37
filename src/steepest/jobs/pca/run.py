"""``pca``: a table's principal components."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.decomposition import PCA
from steepest.jobs.columns import Names
from steepest.jobs.exploration import Exploration, read_source
from steepest.jobs.running import OnProgress, table_job, unreported
from steepest.models.components import PCAModel
from steepest.models.feature_space import FeatureSpace
from steepest.report import Report, count
from steepest.tables import ReadOptions, write_table
from steepest.tables.forks import needs_engine

_SHOWN_IN_SCREE = 10


@dataclass(eq=False, repr=False, kw_only=True)
class PCAResult(Exploration):
    """What ``find_components`` returns. ``rows`` has each row's components."""

    job = "pca"
    model: PCAModel
    shares: np.ndarray  # of the kept components, and of a few more
    view: np.ndarray  # (rows, at most 3)

    @property
    def loadings(self) -> pl.DataFrame:
        """Each feature's weight in each component."""
        weights = zip(self.model.names, self.model.pca.components_, strict=True)
        return pl.DataFrame({"feature": self.model.space.names, **dict(weights)})

    def write_more(self, folder: Path) -> None:
        super().write_more(folder)
        write_table(self.loadings, folder / "loadings.csv", self.source.decimal)

    def facts(self) -> dict[str, Any]:
        pca, space = self.model.pca, self.model.space
        return super().facts() | {
            "components": pca.n_components_,
            "scaled": space.purpose == "scaled",
            "whitened": pca.whiten,
            "variance_explained": pca.explained_variance_ratio_.sum(),
            "explained_variance_ratio": pca.explained_variance_ratio_,
            "explained_variance": pca.explained_variance_,
            "loadings": dict(zip(space.names, pca.components_.T, strict=True)),
        }

    @needs_engine
    def report(self) -> Report:
        from steepest.jobs.pca.report import pca_report

        return pca_report(self)


@table_job
def find_components(
    data: Any,
    components: float = 0.95,
    *,
    color: str | None = None,
    scale: bool = True,
    whiten: bool = False,
    reconstruct: bool = False,
    features: Names = None,
    drop: Names = None,
    seed: int = 0,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> PCAResult:
    """Find the directions in which a table's rows vary most: ``steepest pca``.

    Parameters
    ----------
    data
        A file, folder or glob, or a pandas or Polars frame.
    components
        How many to keep; or, below 1, the share of the variance to keep.
    color
        A column that colours the pictures, and takes no other part.
    scale, whiten
        Whether to give every column of numbers the same spread, and each component the variance 1.
    reconstruct
        Whether to add each column of numbers as rebuilt from the components.
    features, drop
        The columns to use, or to leave out: a name, a list, or a pattern such as ``"size*"``.
    seed, memory, cluster, options, on_progress
        As for ``train``.
    """
    tell = on_progress or unreported
    check_number("--components", components)
    if not (0 < components < 1 or (components >= 1 and components % 1 == 0)):
        raise SteepestError(
            f"--components takes a whole number, or a share such as 0.9; got {components:g}."
        )
    tell(0.0, "Reading")
    source = read_source(
        data, options, features, drop, ("--color", color), memory=memory, seed=seed
    )
    space = FeatureSpace.fit(
        source.table.features, source.schema, "scaled" if scale else "unscaled"
    )
    points = space.points(source.table.features)
    rank = min(points.shape)
    if components > rank:
        size = f"{count(len(points), 'row')} and {count(points.shape[1], 'feature')}"
        raise SteepestError(
            f"{size} have at most {count(rank, 'component')}. Give --components {rank} or fewer."
        )
    tell(0.4, "Finding the axes")
    wanted = components if components < 1 else int(components)
    rows: Any = points
    if source.stream:
        sampled, whole = "Scales were set, and the pictures drawn, on", "The axes were fitted to"
        rows = source.all_rows(sampled, whole).points(space.points, points.shape[1])
    kept = shown = PCA(wanted, whiten=whiten, random_state=seed).fit(rows)
    if whiten or kept.n_components_ < min(_SHOWN_IN_SCREE, rank):
        more = max(kept.n_components_, min(_SHOWN_IN_SCREE, rank))
        shown = PCA(more, random_state=seed).fit(rows)
    model = PCAModel(source.schema, space, kept, reconstruct)
    view = shown.transform(points)[:, :3].copy()
    added, shares = model.columns_for(points), shown.explained_variance_ratio_
    return PCAResult(source=source, model=model, added=added, shares=shares, view=view)
