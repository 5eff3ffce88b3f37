"""Choose k: the elbow of the distortion, the silhouette, and dips in density."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state

from steepest.cluster.kmeans import KMeans
from steepest.cluster.validation import validate_clusters
from steepest.core.array_types import RandomStateLike
from steepest.core.threads import serial_blas
from steepest.core.validation import FLOATS, check_number

_MAX_ROWS = 20_000
_SILHOUETTE_ROWS = 2000
_DIP_ROWS = 5000
_LOOK_AHEAD = 2  # An elbow shows only beside the values of k after it.
_MIN_SLOPE_RATIO = 2.0


@dataclass
class KChoice:
    """One entry for each k from 1. ``elbow`` is ``None`` when the curve has none.

    Attributes
    ----------
    ks : list of int
        The values of k that were tried.
    distortions : list of float
        The mean squared distance to the assigned centre, for each k.
    silhouettes : list of float
        The mean silhouette for each k; NaN for k = 1.
    elbow : int or None
        The k after which the distortion's slope on log-log axes drops to half or less.
    suggested : int
        The elbow, or else the least k whose silhouette is within 0.02 of the best. For dense
        rows it is then raised while one more cluster leaves a dip in density between every two.
    raised_from : int or None
        The k of the elbow or the silhouette, if dips raised the suggestion above it.
    """

    ks: list[int]
    distortions: list[float]
    silhouettes: list[float]
    elbow: int | None
    suggested: int
    raised_from: int | None = None


def choose_k(
    X: ArrayLike,
    max_k: int = 10,
    *,
    n_init: int = 10,
    random_state: RandomStateLike = 0,
    n_jobs: int | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> KChoice:
    """Run k-means for each k up to ``max_k``, on at most 20,000 of the rows.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (rows, features)
        The rows to cluster.
    max_k : int, default=10
        The largest k to report.
    n_init : int, default=10
        The number of starts for each k.
    random_state : int, RandomState or None, default=0
        Seeds the sample of rows and the starts.
    n_jobs : int or None, default=None
        The number of threads. ``None`` is every core.
    on_progress : function, default=None
        Called after each k with the share of the work that is done.
    """
    check_number("max_k", max_k, 2, whole=True)
    rows, rng = check_array(X, accept_sparse="csr", dtype=FLOATS), check_random_state(random_state)
    rows = rows[rng.permutation(rows.shape[0])[:_MAX_ROWS]]
    silhouette, seed = Silhouette(rows), rng.randint(2**31)
    distortions, silhouettes = [], []
    # With nearly a cluster for each row, the distortion falls to 0 whatever the data.
    last = min(max_k + _LOOK_AHEAD, rows.shape[0], max(rows.shape[0] // 2, 2))
    for k in range(1, last + 1):
        model = KMeans(k, n_init=n_init, empty_clusters="drop", random_state=seed, n_jobs=n_jobs)
        distortions.append(float(model.fit(rows).distortion_))
        silhouettes.append(silhouette(model.labels_))
        if on_progress:
            on_progress(k / last)
        if distortions[-1] <= 1e-20 * distortions[0]:
            break
    elbow, shown = find_elbow(distortions, max_k), min(max_k, len(distortions))
    widths = np.nan_to_num(silhouettes[:shown], nan=-2)
    best = int(np.argmax(widths >= widths.max() - 0.02)) + 1
    suggested = first = elbow or best
    # Both measures favour the coarsest split, and overlook a small cluster beside large ones.
    while suggested < shown and not issparse(rows):
        # More starts, since most of them halve a large cluster and miss the small one.
        model.set_params(n_clusters=suggested + 1, n_init=5 * n_init).fit(rows[:_DIP_ROWS])
        if validate_clusters(rows[:_DIP_ROWS], model, seed).groups.max() < suggested:
            break
        suggested += 1
    return KChoice(
        ks=list(range(1, shown + 1)),
        distortions=distortions[:shown],
        silhouettes=silhouettes[:shown],
        elbow=elbow,
        suggested=suggested,
        raised_from=first if suggested > first else None,
    )


def find_elbow(distortions: list[float], max_k: int) -> int | None:
    """The k after which the fall slows most, if to half or less. ``distortions`` start at k = 1.

    Rows without clusters lose distortion as a power of k, a curve that looks bent on plain axes.
    So the falls are slopes on log-log axes, where such a curve is straight.
    """
    if distortions[0] == 0:
        return None
    logs = np.log(np.maximum(np.divide(distortions, distortions[0]), 1e-20))
    slopes = -np.diff(logs) / np.diff(np.log(np.arange(1, len(logs) + 1)))  # into k = 2, 3, ...
    slope_ratios = {
        k: slopes[k - 2] / max(slopes[k - 1 : k - 1 + _LOOK_AHEAD].max(), 1e-9)
        for k in range(2, min(max_k, len(logs) - 1) + 1)
    }
    best = max(slope_ratios, key=slope_ratios.__getitem__, default=None)
    return best if best and slope_ratios[best] >= _MIN_SLOPE_RATIO else None


class Silhouette:
    """The mean silhouette of the first 2,000 rows, whose distances serve every labelling."""

    def __init__(self, X: np.ndarray) -> None:
        rows = X[:_SILHOUETTE_ROWS].astype(np.float64)
        centred = rows if issparse(rows) else rows - rows.mean(axis=0)
        with serial_blas():
            self.distances = euclidean_distances(centred)

    def __call__(self, labels: np.ndarray) -> float:
        rows = np.arange(len(self.distances))
        _, clusters, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            return np.nan
        with serial_blas():
            totals = self.distances @ np.eye(len(sizes))[clusters]
        within = totals[rows, clusters] / np.maximum(sizes[clusters] - 1, 1)
        totals[rows, clusters] = np.inf
        between = (totals / sizes).min(axis=1)
        widths = (between - within) / np.maximum(np.maximum(between, within), 1e-300)
        return float(np.mean(widths * (sizes[clusters] > 1)))
