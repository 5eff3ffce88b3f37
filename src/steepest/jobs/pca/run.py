"""``pca``: a table's principal components."""

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_number
from steepest.decomposition import PCA
from steepest.jobs.columns import Names
from steepest.jobs.pca.result import PCAResult
from steepest.jobs.running import table_job
from steepest.jobs.unsupervised.inputs import read_inputs
from steepest.models.components import PCAModel
from steepest.models.feature_space import FeatureSpace
from steepest.report import count
from steepest.tables import ReadOptions
from steepest.tables.formats.sources import TableLike

_MIN_SCREE_COMPONENTS = 10


@table_job
def find_components(
    data: TableLike,
    components: float = 0.95,
    *,
    color: str | None = None,
    scale: bool = True,
    unskew: bool | None = None,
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
    data : path or DataFrame
        A file, folder or glob, or a pandas or Polars frame.
    components : int or float, default=0.95
        How many to keep; or, below 1, the share of the variance to keep.
    color : str, default=None
        A column that colours the plots, and takes no other part.
    scale : bool, default=True
        Whether to standardise the columns of numbers.
    unskew : bool, default=None
        Whether to shorten long tails with a log or a root. By default, if ``scale`` is true.
    whiten : bool, default=False
        Whether to give each component the variance 1.
    reconstruct : bool, default=False
        Whether to add each column of numbers as rebuilt from the components.
    """
    n_components = _check_components(components)
    on_progress = on_progress or no_progress

    on_progress(0.0, "Reading")
    inputs = read_inputs(
        data,
        features=features,
        drop=drop,
        label=color,
        label_argument="color",
        seed=seed,
        memory=memory,
        options=options,
    )
    frame = inputs.table.features
    unskew = scale if unskew is None else unskew
    space = FeatureSpace.fit(frame, inputs.schema, "scaled" if scale else "unscaled", unskew)
    inputs.notes += space.unskew_notes(frame)
    points = space.transform(frame)
    if components > (max_rank := min(points.shape)):
        raise SteepestError(
            f"{count(len(points), 'row')} and {count(points.shape[1], 'feature')} have at most "
            f"{count(max_rank, 'component')}. Give `components={max_rank}` or fewer."
        )

    on_progress(0.4, "Finding the axes")
    all_points = inputs.encode_all(
        space.transform,
        inputs.schema,
        precomputed=points,
        sample_work="Scales were set, and the pictures drawn, on",
        full_work="The axes were fitted to",
    )
    pca = PCA(n_components, whiten=whiten, random_state=seed).fit(all_points)
    plotted = _pca_for_plots(pca, all_points, max_rank)

    model = PCAModel(schema=inputs.schema, space=space, pca=pca, reconstruct=reconstruct)
    model.fit_profile(inputs.table.features)
    return PCAResult(
        model=model,
        inputs=inputs,
        projection=plotted.transform(points)[:, :3].copy(),
        variance_ratios=plotted.explained_variance_ratio_,
        outputs=model.output_columns(points),
    )


def _check_components(components: float) -> float:
    """A share of the variance as it is, or a count as an ``int``."""
    check_number("`components`", components)
    if 0 < components < 1:
        return components
    if components >= 1 and components % 1 == 0:
        return int(components)
    raise SteepestError(
        f"`components` takes a whole number, or a share such as 0.9; got {components:g}."
    )


def _pca_for_plots(pca: PCA, points: np.ndarray | Partitions, max_rank: int) -> PCA:
    """``pca``, or a second fit if it whitens or keeps too few components for a scree plot."""
    n_components = max(pca.n_components_, min(_MIN_SCREE_COMPONENTS, max_rank))
    if pca.whiten or n_components > pca.n_components_:
        return PCA(n_components, random_state=pca.random_state).fit(points)
    return pca
