"""Exact top-k search: a blocked matrix product, with a heap for each query.

Scores exist for eight queries and a few hundred items at a time, so memory never grows with
queries x items. A query's best items so far are a min-heap, and one SIMD comparison with its root
rejects a whole vector of scores. Arithmetic is float32.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    SIMD_WIDTH,
    aligned_zeros,
    blend,
    greater_equal_mask,
    load,
    reduce_max,
    simd_max,
    simd_min,
    splat,
    trailing_zeros,
)
from steepest.core.linalg.panels import MICROKERNEL_ROWS, pack_panels, score_tile
from steepest.core.threads import map_threads, row_blocks
from steepest.core.validation import read_only

_QUERIES_PER_BLOCK = 256
_ITEMS_PER_CHUNK = 256  # A chunk stays in the cache while a block of queries is scored on it.


class TopK(NamedTuple):
    """Each query's items, best first, with ties to the lower index. Row q has ``counts[q]``."""

    items: np.ndarray  # (queries, k) int32, padded with -1
    scores: np.ndarray  # (queries, k) float32: dot product plus bias, or squared distance
    counts: np.ndarray  # (queries,)


class ItemIndex:
    """Item vectors (items, features), packed once to be searched many times.

    ``metric="dot"`` ranks by the largest ``query · item + bias[item]``, and ``"distance"`` by the
    least squared distance.
    """

    def __init__(
        self,
        items: np.ndarray,
        bias: np.ndarray | None = None,
        metric: Literal["dot", "distance"] = "dot",
    ) -> None:
        self.size, self.features = items.shape
        self.origin = None
        if metric == "distance":
            # |q - x|² = |q|² - 2(q·x - |x|²/2), which is precise only near the origin.
            self.origin = items.sum(axis=0, dtype=np.float64) / max(self.size, 1)
            items = items - self.origin
            bias = -0.5 * np.einsum("ij,ij->i", items, items)
        self.panels = pack_panels(items, 0.0 if bias is None else bias)

    def best(
        self,
        queries: np.ndarray,
        k: int,
        *,
        allowed: np.ndarray | None = None,
        excluded: tuple[np.ndarray, np.ndarray] | None = None,
        n_jobs: int | None = None,
    ) -> TopK:
        """The best ``min(k, items)`` items for each of ``queries`` (queries, features).

        ``allowed`` is a mask (items,) for all queries. ``excluded`` is ``(indptr, indices)`` of a
        CSR matrix with a row for each query; it is quickest with each row's indices sorted.
        """
        if queries.shape[1:] != (self.features,):
            raise SteepestError(f"Queries need {self.features} features; got {queries.shape}.")
        allowed = np.ones(self.size, bool) if allowed is None else _contiguous(allowed, bool)
        indptr, excluded_items = _sorted_csr(excluded or (np.zeros(len(queries) + 1), np.zeros(0)))
        if allowed.shape != (self.size,) or len(indptr) != len(queries) + 1:
            raise SteepestError(
                "allowed needs a flag for each item, excluded a row for each query."
            )
        if self.origin is not None:
            queries = queries - self.origin
        queries, allowed = _contiguous(queries, np.float32), read_only(allowed)
        items = np.full((len(queries), min(k, self.size)), -1, np.int32)
        scores = np.full(items.shape, -np.inf, np.float32)

        def search(block: slice) -> None:
            filters = (allowed, indptr[block.start : block.stop + 1], excluded_items)
            tile = aligned_zeros(MICROKERNEL_ROWS, _ITEMS_PER_CHUNK)
            _search(queries[block], self.panels, filters, tile, items[block], scores[block])

        if items.size:
            map_threads(search, row_blocks(len(queries), _QUERIES_PER_BLOCK), n_jobs)
        if self.origin is not None:
            scores = np.maximum(np.einsum("ij,ij->i", queries, queries)[:, None] - 2 * scores, 0)
        return TopK(items=items, scores=scores, counts=(items >= 0).sum(axis=1))


def _contiguous(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    return read_only(np.ascontiguousarray(values, dtype))


def _sorted_csr(csr: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    indptr, indices = _contiguous(csr[0], np.int64), _contiguous(csr[1], np.int32)
    if indptr[0] < 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise SteepestError("excluded is not the (indptr, indices) of a CSR matrix.")
    if _rows_are_sorted(indptr, indices):
        return indptr, indices
    used = indices[indptr[0] : indptr[-1]]
    row = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return read_only(indptr - indptr[0]), read_only(used[np.lexsort((used, row))])


@kernel(allocates=False)
def _rows_are_sorted(indptr: np.ndarray, indices: np.ndarray) -> bool:
    for row in range(len(indptr) - 1):
        for index in range(indptr[row] + 1, indptr[row + 1]):
            if indices[index] < indices[index - 1]:
                return False
    return True


@kernel
def _search(
    queries: np.ndarray,
    panels: np.ndarray,
    filters: tuple[np.ndarray, np.ndarray, np.ndarray],
    tile: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    query_indices = np.empty(len(queries) + MICROKERNEL_ROWS, np.uint32)
    for q in range(len(query_indices)):  # The last query is repeated to fill the last tile.
        query_indices[q] = min(q, len(queries) - 1)
    _fill_heaps(queries, query_indices, panels, filters, tile, items, scores)
    for q in range(len(queries)):  # Heap sort: the worst goes to the end.
        for last in range(items.shape[1] - 1, 0, -1):
            item, score = items[q, last], scores[q, last]
            items[q, last], scores[q, last] = items[q, 0], scores[q, 0]
            _replace_root(items, scores, q, last, item, score)


@kernel(allocates=False)
def _fill_heaps(
    queries: np.ndarray,
    query_indices: np.ndarray,
    panels: np.ndarray,
    filters: tuple[np.ndarray, np.ndarray, np.ndarray],
    tile: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    allowed, indptr, excluded_items = filters
    width, template = panels.shape[2], splat(0.0)
    for first_item in range(0, len(allowed), _ITEMS_PER_CHUNK):
        chunk = panels[first_item // width : (first_item + _ITEMS_PER_CHUNK) // width]
        for first_query in range(0, len(queries), MICROKERNEL_ROWS):
            score_tile(queries, query_indices[first_query:], chunk, tile)
            for t in range(min(MICROKERNEL_ROWS, len(queries) - first_query)):
                q = first_query + t
                worst = scores[q, 0]
                for index in range(0, len(chunk) * width, SIMD_WIDTH):
                    vector = load(tile, t * _ITEMS_PER_CHUNK + index, template)
                    candidates = greater_equal_mask(vector, worst)
                    while candidates:
                        column = index + trailing_zeros(candidates)
                        candidates &= candidates - 1
                        item, score = first_item + column, tile[t, column]
                        # Padding scores -inf or NaN, so it never passes the first test.
                        if (
                            score > worst
                            and allowed[item]
                            and not _contains(excluded_items, indptr[q], indptr[q + 1], item)
                        ):
                            _replace_root(items, scores, q, items.shape[1], np.int32(item), score)
                            worst = scores[q, 0]


@kernel(inline=True, allocates=False)
def _contains(ascending: np.ndarray, start: int, stop: int, value: int) -> bool:
    """Binary search in ``ascending[start:stop]``, without branches."""
    size = stop - start
    while size > 1:
        half = size // 2
        start += half if ascending[start + half] <= value else 0
        size -= half
    return size == 1 and ascending[start] == value


@kernel(inline=True, allocates=False)
def _is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other_item))


@kernel(inline=True, allocates=False)
def _replace_root(
    items: np.ndarray, scores: np.ndarray, q: int, size: int, item: int, score: float
) -> None:
    """Replace the root of query ``q``'s heap, which is its worst item, and sift down."""
    index = 0
    while 2 * index + 1 < size:
        left, right = 2 * index + 1, min(2 * index + 2, size - 1)
        child = left + _is_worse(scores[q, right], items[q, right], scores[q, left], items[q, left])
        if not _is_worse(scores[q, child], items[q, child], score, item):
            break
        items[q, index], scores[q, index] = items[q, child], scores[q, child]
        index = child
    items[q, index], scores[q, index] = item, score


@kernel(inline=True, allocates=False)
def top_two(tile: np.ndarray, t: np.intp, columns: int) -> tuple[int, float, float]:
    """The column of the highest of ``tile[t, :columns]``, that score, and the next highest."""
    start = t * tile.shape[1]
    second = splat(-np.inf)
    best = load(tile, start, second)
    for index in range(SIMD_WIDTH, columns, SIMD_WIDTH):
        scores = load(tile, start + index, best)
        second = simd_max(second, simd_min(best, scores))
        best = simd_max(best, scores)
    highest = reduce_max(best)
    is_highest = greater_equal_mask(best, highest)
    column = lane = trailing_zeros(is_highest)
    for index in range(SIMD_WIDTH, columns, SIMD_WIDTH):
        column = index + lane if tile[t, np.uint64(index + lane)] == highest else column
    return column, highest, reduce_max(blend(is_highest & -is_highest, second, best))
