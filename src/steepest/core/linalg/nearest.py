"""The best k items for each query: a blocked matrix product with a running best-k.

Scores exist for eight queries and a few hundred items at a time, so memory never grows with
queries x items. Each query's best so far are a heap with the worst on top, and whole vectors of
scores are dismissed by one comparison with that worst. Arithmetic is float32.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import (
    LANES,
    aligned_zeros,
    blend,
    filled,
    first_lane,
    lanes_not_below,
    larger,
    largest_lane,
    load,
    smaller,
)
from steepest.core.linalg.tiles import TILE, packed, score_tile
from steepest.core.threads import map_threads, row_blocks
from steepest.core.validation import read_only

_QUERIES_PER_BLOCK = 256
_ITEMS_PER_CHUNK = 256  # A block of queries uses these up while they are in the cache.


class Best(NamedTuple):
    """Best first; of equal items, the earlier. Row q is filled as far as ``counts[q]``."""

    items: np.ndarray  # (queries, k) int32, then -1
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
        self.panels = packed(items, 0.0 if bias is None else bias)

    def best(
        self,
        queries: np.ndarray,
        k: int,
        *,
        allowed: np.ndarray | None = None,
        excluded: tuple[np.ndarray, np.ndarray] | None = None,
        n_jobs: int | None = None,
    ) -> Best:
        """The best ``min(k, items)`` items for each of ``queries`` (queries, features).

        ``allowed`` is a mask (items,) for all queries. ``excluded`` is ``(indptr, indices)`` of a
        CSR matrix with a row for each query; it is quickest with each row's indices sorted.
        """
        if queries.shape[1:] != (self.features,):
            raise SteepestError(f"Queries need {self.features} features; got {queries.shape}.")
        allowed = np.ones(self.size, bool) if allowed is None else _vector(allowed, bool)
        starts, barred = _sorted_rows(excluded or (np.zeros(len(queries) + 1), np.zeros(0)))
        if allowed.shape != (self.size,) or len(starts) != len(queries) + 1:
            raise SteepestError(
                "allowed needs a flag for each item, excluded a row for each query."
            )
        if self.origin is not None:
            queries = queries - self.origin
        queries, allowed = _vector(queries, np.float32), read_only(allowed)
        items = np.full((len(queries), min(k, self.size)), -1, np.int32)
        scores = np.full(items.shape, -np.inf, np.float32)

        def search(block: slice) -> None:
            bars = (allowed, starts[block.start : block.stop + 1], barred)
            tile = aligned_zeros(TILE, _ITEMS_PER_CHUNK)
            _search(queries[block], self.panels, bars, tile, items[block], scores[block])

        if items.size:
            map_threads(search, row_blocks(len(queries), _QUERIES_PER_BLOCK), n_jobs)
        if self.origin is not None:
            scores = np.maximum(np.einsum("ij,ij->i", queries, queries)[:, None] - 2 * scores, 0)
        return Best(items, scores, (items >= 0).sum(axis=1))


def _vector(values: Any, dtype: Any) -> np.ndarray:
    return read_only(np.ascontiguousarray(values, dtype))


def _sorted_rows(csr: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    starts, indices = _vector(csr[0], np.int64), _vector(csr[1], np.int32)
    if starts[0] < 0 or starts[-1] > len(indices) or (starts[1:] < starts[:-1]).any():
        raise SteepestError("excluded is not the (indptr, indices) of a CSR matrix.")
    if _rows_are_sorted(starts, indices):
        return starts, indices
    used = indices[starts[0] : starts[-1]]
    row = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return read_only(starts - starts[0]), read_only(used[np.lexsort((used, row))])


@kernel(allocates=False)
def _rows_are_sorted(starts: np.ndarray, indices: np.ndarray) -> bool:
    for row in range(len(starts) - 1):
        for at in range(starts[row] + 1, starts[row + 1]):
            if indices[at] < indices[at - 1]:
                return False
    return True


@kernel
def _search(
    queries: np.ndarray,
    panels: np.ndarray,
    bars: tuple,
    tile: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    picked = np.empty(len(queries) + TILE, np.uint32)
    for q in range(len(picked)):
        picked[q] = min(q, len(queries) - 1)
    _fill_heaps(queries, picked, panels, bars, tile, items, scores)
    for q in range(len(queries)):  # Heap sort: the worst goes to the end.
        for last in range(items.shape[1] - 1, 0, -1):
            item, score = items[q, last], scores[q, last]
            items[q, last], scores[q, last] = items[q, 0], scores[q, 0]
            _replace_worst(items, scores, q, last, item, score)


@kernel(allocates=False)
def _fill_heaps(
    queries: np.ndarray,
    picked: np.ndarray,
    panels: np.ndarray,
    bars: tuple,
    tile: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    allowed, starts, barred = bars
    lanes, like = panels.shape[2], filled(0.0)
    for first_item in range(0, len(allowed), _ITEMS_PER_CHUNK):
        chunk = panels[first_item // lanes : (first_item + _ITEMS_PER_CHUNK) // lanes]
        for first_query in range(0, len(queries), TILE):
            score_tile(queries, picked[first_query:], chunk, tile)
            for t in range(min(TILE, len(queries) - first_query)):
                q = first_query + t
                worst = scores[q, 0]
                for at in range(0, len(chunk) * lanes, LANES):
                    hopeful = lanes_not_below(load(tile, t * _ITEMS_PER_CHUNK + at, like), worst)
                    while hopeful:
                        column = at + first_lane(hopeful)
                        hopeful &= hopeful - 1
                        item, score = first_item + column, tile[t, column]
                        # Spare lanes score -inf or NaN, so they never get past the first test.
                        if (
                            score > worst
                            and allowed[item]
                            and not _holds(barred, starts[q], starts[q + 1], item)
                        ):
                            _replace_worst(items, scores, q, items.shape[1], np.int32(item), score)
                            worst = scores[q, 0]


@kernel(inline=True, allocates=False)
def _holds(ascending: np.ndarray, start: int, stop: int, value: int) -> bool:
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
def _replace_worst(
    items: np.ndarray, scores: np.ndarray, q: int, size: int, item: int, score: float
) -> None:
    """Put an item on top of query ``q``'s heap, and let it sink to its place."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + _is_worse(scores[q, right], items[q, right], scores[q, left], items[q, left])
        if not _is_worse(scores[q, child], items[q, child], score, item):
            break
        items[q, at], scores[q, at] = items[q, child], scores[q, child]
        at = child
    items[q, at], scores[q, at] = item, score


@kernel(inline=True, allocates=False)
def best_two(tile: np.ndarray, t: np.intp, columns: int) -> tuple[int, float, float]:
    """The column of the highest of ``tile[t, :columns]``, that score, and the next highest."""
    start = t * tile.shape[1]
    second = filled(-np.inf)
    best = load(tile, start, second)
    for at in range(LANES, columns, LANES):
        scores = load(tile, start + at, best)
        second = larger(second, smaller(best, scores))
        best = larger(best, scores)
    highest = largest_lane(best)
    winners = lanes_not_below(best, highest)
    column = lane = first_lane(winners)
    for at in range(LANES, columns, LANES):
        column = at + lane if tile[t, np.uint64(at + lane)] == highest else column
    return column, highest, largest_lane(blend(winners & -winners, second, best))
