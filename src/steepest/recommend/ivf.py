"""Approximate maximum inner product search, with an inverted-file (IVF) index from faiss."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from steepest.core.errors import SteepestError, require_extra
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.threads import row_blocks
from steepest.recommend.embeddings import Embeddings, is_float32_matrix

MIN_INDEXED_ITEMS = 4000  # Fewer are too few to train an index, and quick to search exactly.
_ITEMS_PER_OUTLIER = 100
_MAX_CELLS = 8192
_BLOCK_ROWS = 65_536


@contextlib.contextmanager
def _single_threaded_faiss() -> Iterator[ModuleType]:
    """OpenMP's threads would hang a forked child. The setting affects only the calling thread."""
    require_extra("index", "Approximate search", "faiss")
    import faiss

    n_threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(n_threads)


@dataclass(frozen=True)
class CoarseQuantizer:
    """The trained part of an index, as plain arrays: a model file never holds faiss's format.

    The projections whiten the queries and preserve inner products up to scale, so that the items
    of a k-means cell get similar scores. The last row of each is for the bias.
    """

    item_projection: np.ndarray
    query_projection: np.ndarray
    centroids: np.ndarray
    assignments: np.ndarray  # each item's cell; -1 for outliers, which every search scores

    @classmethod
    def fit(cls, items: Embeddings, queries: np.ndarray, rng: np.random.Generator) -> Self:
        """``queries`` is a sample of the queries to expect."""
        queries = np.column_stack([queries, np.ones(len(queries))])
        variances, axes = np.linalg.eigh(queries.T @ queries / len(queries))
        scales = np.sqrt(variances + 1e-3 * np.median(variances) + 1e-9 * variances.max())
        max_abs = max(items.vectors.max(), -items.vectors.min(), np.abs(items.bias).max())
        divisor = float(max_abs * scales.max()) or 1  # Keeps the items within float16's range.
        projection = (axes * scales / divisor).astype(np.float32)

        n_items, blocks = len(items.bias), row_blocks(len(items.bias), _BLOCK_ROWS)
        mean = _project(items, slice(None, None, 16), projection).mean(axis=0)
        radii = np.concatenate(
            [np.linalg.norm(_project(items, rows, projection) - mean, axis=1) for rows in blocks]
        )
        # The items furthest from the mean top many lists, and no centroid represents them well.
        outliers = np.argsort(-radii, kind="stable")[: n_items // _ITEMS_PER_OUTLIER]
        # Sampling by radius² makes cells finer far out: items near the mean seldom score highest.
        weights = radii.astype(np.float64) ** 2 + 1e-30
        weights[outliers] = 0
        n_cells = min(int(4 * n_items**0.5), _MAX_CELLS)
        sample = rng.choice(n_items, 24 * n_cells, p=weights / weights.sum())
        with _single_threaded_faiss() as faiss:
            kmeans = faiss.Kmeans(len(scales), n_cells, niter=6, min_points_per_centroid=1)
            kmeans.train(_project(items, sample, projection))
        index = ItemIndex(kmeans.centroids, metric="distance")
        assignments = np.concatenate(
            [index.best(_project(items, rows, projection), 1).items[:, 0] for rows in blocks]
        )
        assignments[outliers] = -1
        return cls(
            item_projection=projection,
            query_projection=(axes / scales).astype(np.float32),
            centroids=kmeans.centroids,
            assignments=assignments.astype(np.int16),
        )

    @property
    def n_cells(self) -> int:
        return len(self.centroids)

    @property
    def items_shape(self) -> tuple[int, int]:
        """The shape of the item vectors that it was fitted to."""
        return len(self.assignments), self.centroids.shape[1] - 1

    def _check_loaded(self) -> None:
        n_cells, width = self.centroids.shape
        matrices = self.item_projection, self.query_projection, self.centroids
        if not (
            0 < n_cells <= _MAX_CELLS
            and all(map(is_float32_matrix, matrices, (width, width, n_cells)))
            and all(matrix.shape[1] == width and np.isfinite(matrix).all() for matrix in matrices)
            and (self.assignments.dtype, self.assignments.ndim) == (np.int16, 1)
            and self.assignments.max() < n_cells
        ):
            raise SteepestError("its index does not fit its cells")


def _project(items: Embeddings, rows: np.ndarray | slice, projection: np.ndarray) -> np.ndarray:
    return items.vectors[rows] @ projection[:-1] + items.bias[rows, None] * projection[-1]


class IVFIndex:
    """The items of each cell, as float16. A search scans the cells whose centroids score highest.

    Product quantisation would scan faster, but is too coarse to order many similar items.
    """

    def __init__(self, quantizer: CoarseQuantizer, items: Embeddings) -> None:
        self.n_cells = quantizer.n_cells
        # faiss's SIMD code needs a multiple of 16 dimensions. In the last padded one, every query
        # has 1 and an extra centroid has 1e30, so that its cell, the outliers, is always probed.
        padding = (0, 16 - len(quantizer.item_projection) % 16)
        item_projection = np.pad(quantizer.item_projection, ((0, 0), padding))
        self.query_projection = np.pad(quantizer.query_projection, ((0, 0), padding))
        centroids = np.pad(quantizer.centroids, ((0, 1), padding))
        centroids[-1, -1], self.query_projection[-1, -1] = 1e30, 1
        width, cells = centroids.shape[1], quantizer.assignments.astype(np.int64)
        cells[cells < 0] = self.n_cells
        with _single_threaded_faiss() as faiss:
            from faiss.contrib.ivf_tools import add_preassigned

            self.centroid_index = faiss.IndexFlatIP(width)
            self.centroid_index.add(centroids)
            float16, inner_product = faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
            self.index = faiss.IndexIVFScalarQuantizer(
                self.centroid_index, width, len(centroids), float16, inner_product, False
            )
            self.index.is_trained = True  # Conversion to float16 needs no training.
            for rows in row_blocks(len(cells), _BLOCK_ROWS):
                vectors = _project(items, rows, item_projection)
                # faiss keeps only a raw pointer to the ids, so a temporary would be freed too soon.
                ids = np.arange(rows.start, rows.stop)
                add_preassigned(self.index, vectors, cells[rows], ids)

    def search(self, query: np.ndarray, k: int, n_probe: int) -> np.ndarray:
        """At most ``k`` items, best first, from ``n_probe`` cells and the outliers."""
        projected = query[None] @ self.query_projection[:-1] + self.query_projection[-1]
        with _single_threaded_faiss() as faiss:
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = min(n_probe, self.n_cells) + 1
            items = self.index.search(projected, k, params=parameters)[1][0]
        return items[items >= 0]
