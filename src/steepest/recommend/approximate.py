"""An approximate index of the items with the highest dot product, on faiss."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steepest.core.errors import SteepestError, require_extra
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.threads import row_blocks
from steepest.recommend.sides import Side

FEWEST_ITEMS = 4000  # Fewer cannot train the index, and need none.
_ITEMS_PER_OUTERMOST = 100
_BLOCK = 65_536


@contextlib.contextmanager
def _faiss_on_one_thread() -> Iterator[Any]:
    """OpenMP's threads would hang a forked child. The setting is this thread's own."""
    require_extra("index", "Approximate search", "faiss")
    import faiss

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(before)


@dataclass(frozen=True)
class Cells:
    """All that is slow to find, as plain arrays: a model file never holds faiss's own format.

    Items and queries are mapped to a space that is stretched where queries vary, so that the items
    of a k-means cell get similar scores. The last row of each map is for the bias.
    """

    for_items: np.ndarray
    for_queries: np.ndarray
    centres: np.ndarray
    labels: np.ndarray  # each item's cell; -1 for the outermost, which are always scored

    @classmethod
    def fit(cls, items: Side, queries: np.ndarray, rng: np.random.Generator) -> Self:
        """``queries`` is a sample of those to come."""
        queries = np.column_stack([queries, np.ones(len(queries))])
        variances, axes = np.linalg.eigh(queries.T @ queries / len(queries))
        stretch = np.sqrt(variances + 1e-3 * np.median(variances) + 1e-9 * variances.max())
        largest = max(items.vectors.max(), -items.vectors.min(), np.abs(items.bias).max())
        shrink = float(largest * stretch.max()) or 1  # 16-bit floats end at 65,504.
        for_items = (axes * stretch / shrink).astype(np.float32)

        size, blocks = len(items.bias), row_blocks(len(items.bias), _BLOCK)
        centre = _mapped(items, slice(None, None, 16), for_items).mean(axis=0)
        reach = np.concatenate(
            [np.linalg.norm(_mapped(items, one, for_items) - centre, axis=1) for one in blocks]
        )
        # The items furthest out top many lists, and no cell's centre speaks for them.
        outermost = np.argsort(-reach, kind="stable")[: size // _ITEMS_PER_OUTERMOST]
        # Cells are finer where items reach further, since those near the centre seldom win.
        chances = reach.astype(np.float64) ** 2 + 1e-30
        chances[outermost] = 0
        count = min(int(4 * size**0.5), 8192)
        sample = _mapped(items, rng.choice(size, 24 * count, p=chances / chances.sum()), for_items)
        with _faiss_on_one_thread() as faiss:
            clusters = faiss.Kmeans(len(stretch), count, niter=6, min_points_per_centroid=1)
            clusters.train(sample)
        centres, index = clusters.centroids, ItemIndex(clusters.centroids, metric="distance")
        labels = np.concatenate(
            [index.best(_mapped(items, one, for_items), 1).items[:, 0] for one in blocks]
        )
        labels[outermost] = -1
        return cls(for_items, (axes / stretch).astype(np.float32), centres, labels.astype(np.int16))

    def _check_loaded(self) -> None:
        count, width = self.centres.shape
        if not (
            self.for_items.shape == self.for_queries.shape == (width, width)
            and (self.labels.dtype, self.labels.ndim) == (np.int16, 1)
            and self.labels.max() < count
        ):
            raise SteepestError("its index does not fit its cells")


def _mapped(items: Side, rows: np.ndarray | slice, mapping: np.ndarray) -> np.ndarray:
    return items.vectors[rows] @ mapping[:-1] + items.bias[rows, None] * mapping[-1]


class ApproximateIndex:
    """The items of each cell, as 16-bit floats. A search scans the most promising cells.

    Product codes would be quicker to scan, but cannot tell the best of many similar items apart.
    """

    def __init__(self, cells: Cells, items: Side) -> None:
        self.cells = len(cells.centres)
        # faiss has vector code for sixteens. The last spare lane leads every query to one more
        # cell, which holds the outermost items.
        padding = ((0, 0), (0, 16 - len(cells.for_items) % 16))
        for_items, self.for_queries = (
            np.pad(one, padding) for one in (cells.for_items, cells.for_queries)
        )
        centres = np.pad(cells.centres, ((0, 1), padding[1]))
        centres[-1, -1], self.for_queries[-1, -1] = 1e30, 1
        labels = np.where(cells.labels < 0, self.cells, cells.labels.astype(np.int64))
        with _faiss_on_one_thread() as faiss:
            from faiss.contrib.ivf_tools import add_preassigned

            self.centres = faiss.IndexFlatIP(centres.shape[1])
            self.centres.add(centres)
            halves, by_product = faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
            self.index = faiss.IndexIVFScalarQuantizer(
                self.centres, centres.shape[1], len(centres), halves, by_product, False
            )
            self.index.is_trained = True  # Halving floats takes no training.
            for block in row_blocks(len(labels), _BLOCK):
                rows = np.arange(block.start, block.stop)
                add_preassigned(self.index, _mapped(items, block, for_items), labels[block], rows)

    def best(self, query: np.ndarray, k: int, cells: int) -> np.ndarray:
        """At most ``k`` items from the best ``cells`` cells, and the outermost, best first."""
        placed = query[None] @ self.for_queries[:-1] + self.for_queries[-1]
        with _faiss_on_one_thread() as faiss:
            settings = faiss.SearchParametersIVF()
            settings.nprobe = cells + 1
            found = self.index.search(placed, k, params=settings)[1][0]
        return found[found >= 0]
