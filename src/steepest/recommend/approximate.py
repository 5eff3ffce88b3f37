"""An approximate index of the items with the highest dot product, on faiss."""

import contextlib
from collections.abc import Iterator

import numpy as np

from steepest.core.errors import require_extra
from steepest.core.nearest import ItemIndex
from steepest.core.threads import row_blocks

FEWEST_ITEMS = 4000  # Fewer cannot train the index, and need none.
_ITEMS_PER_CELL = 1000
_ITEMS_PER_OUTERMOST = 100


class ApproximateIndex:
    """Items in k-means cells, as 16-bit floats. A search scans the most promising cells.

    ``queries`` is a sample of those to come. The space is stretched where they vary, so that the
    items of a cell get similar scores. Product codes would be quicker to scan, but cannot tell
    the best of many similar items apart, however many cells are scanned.
    """

    def __init__(
        self, items: np.ndarray, bias: np.ndarray, queries: np.ndarray, rng: np.random.Generator
    ) -> None:
        require_extra("index", "Approximate search", "faiss")
        import faiss

        self.faiss = faiss
        queries = np.column_stack([queries, np.ones(len(queries))])  # The 1 meets the bias.
        variances, axes = np.linalg.eigh(queries.T @ queries / len(queries))
        stretch = np.sqrt(variances + 1e-3 * np.median(variances) + 1e-9 * variances.max())
        width = -(-len(stretch) // 16) * 16  # faiss has vector code for whole groups only.
        padding = ((0, 0), (0, width - len(stretch)))
        for_items = np.pad(axes * stretch, padding).astype(np.float32)
        self.for_queries = np.pad(axes / stretch, padding).astype(np.float32)

        largest = max(items.max(), -items.min(), np.abs(bias).max())
        for_items /= float(largest * stretch.max()) or 1  # 16-bit floats end at 65,504.

        def placed(rows: np.ndarray | slice) -> np.ndarray:
            return items[rows] @ for_items[:-1] + bias[rows, None] * for_items[-1]

        self.cells = int(np.clip(len(items) // _ITEMS_PER_CELL, 16, 4096))
        blocks = row_blocks(len(items), 65_536)
        centre = placed(slice(None, None, 16)).mean(axis=0)
        reach = np.concatenate([np.linalg.norm(placed(one) - centre, axis=1) for one in blocks])
        # The items furthest out top many lists, and no cell's centre speaks for them.
        self.outermost = np.argsort(-reach, kind="stable")[: len(items) // _ITEMS_PER_OUTERMOST]
        self.exact = ItemIndex(placed(self.outermost))
        is_inner = np.ones(len(items), bool)
        is_inner[self.outermost] = False
        # Cells are finer where items reach further, since those near the centre seldom win.
        chances = (reach.astype(np.float64) ** 2 + 1e-30) * is_inner
        draws = max(48 * self.cells, 10_000)
        sample = placed(rng.choice(len(items), draws, p=chances / chances.sum()))
        self.centres = faiss.IndexFlatL2(width)
        halves, by_product = faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        self.index = faiss.IndexIVFScalarQuantizer(
            self.centres, width, self.cells, halves, by_product, False
        )
        self.index.cp.spherical = False
        with self._one_thread():
            self.index.train(sample)
            for block in blocks:
                rows = block.start + np.flatnonzero(is_inner[block])
                self.index.add_with_ids(placed(rows), rows)
        # Items belong to the nearest centre, but a query wants the centres that score highest.
        self.centres.metric_type = faiss.METRIC_INNER_PRODUCT

    @contextlib.contextmanager
    def _one_thread(self) -> Iterator[None]:
        """OpenMP's threads would hang a forked child. The setting is this thread's own."""
        before = self.faiss.omp_get_max_threads()
        self.faiss.omp_set_num_threads(1)
        try:
            yield
        finally:
            self.faiss.omp_set_num_threads(before)

    def best(self, query: np.ndarray, k: int, cells: int) -> np.ndarray:
        """At most ``k`` items from the best ``cells`` cells, and the outermost, best first."""
        placed = query[None] @ self.for_queries[:-1] + self.for_queries[-1]
        settings = self.faiss.SearchParametersIVF()
        settings.nprobe = cells
        with self._one_thread():
            scores, found = self.index.search(placed, k, params=settings)
        outer = self.exact.best(placed, k)
        items = np.append(found, self.outermost[outer.items])
        items = items[(-np.append(scores, outer.scores)).argsort(kind="stable")[:k]]
        return items[items >= 0]
