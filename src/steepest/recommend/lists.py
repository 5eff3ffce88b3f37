"""Top-n lists: rank the items for blocks of users, and lay the lists out as a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from steepest.core.linalg.nearest import TopK
from steepest.core.threads import row_blocks
from steepest.recommend.dataset import is_unix_time
from steepest.recommend.embeddings import FittedItems, FittedUsers, pair_products
from steepest.recommend.ids import id_series
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.occasions import past_occasions
from steepest.recommend.repeats import RepeatModel

_USERS_PER_BLOCK = 32_768  # Bounds the copies of vectors and histories that a search needs.
_TopN = tuple[np.ndarray, np.ndarray]  # Item indices, padded with -1, and scores: (users, n) each.


class SearchRequest(NamedTuple):
    """A request for the top ``n`` items of each of several queries."""

    vectors: np.ndarray  # (queries, factors)
    seen: Interactions  # (queries, items), to leave out
    n: int
    allowed: np.ndarray | None = None  # a mask of the items, for all queries


SearchFunction = Callable[[SearchRequest], TopK]


@dataclass(kw_only=True)
class ListBuilder:
    """The lists of one call. ``ids``, ``rows`` and ``occasions`` have an entry for each user."""

    users: FittedUsers
    items: FittedItems
    scale: FeedbackScale
    repeats: RepeatModel | None
    ids: np.ndarray
    rows: np.ndarray  # in ``users``, or -1
    occasions: Interactions | None  # given with ``repeats``
    search: SearchFunction  # by the predicted rating if ``by_rating``, and otherwise by the blend
    link: Callable[[np.ndarray], np.ndarray]  # from the raw score of one model to a prediction
    by_rating: bool
    new_only: bool
    unrated: int  # So many last ranks go to ``cold_items``, a mask that is given with it.
    cold_items: np.ndarray | None

    def build(
        self, codes: np.ndarray, n: int, allowed: np.ndarray | None, explain: bool
    ) -> pl.DataFrame:
        """A list of ``n`` items for each of ``codes``, which are indices into ``ids``."""
        items, scores = np.empty((len(codes), n), np.int32), np.empty((len(codes), n), np.float32)
        reasons = np.empty(items.shape, np.int32) if explain else None
        for block in row_blocks(len(codes), _USERS_PER_BLOCK):
            seen = self.users.history.take_rows(self.rows[codes[block]])
            top_n = partial(self._top_n, codes[block], seen)
            if (is_cold := self.cold_items) is not None:
                mask = True if allowed is None else allowed
                cold = top_n(min(self.unrated, n), mask & is_cold)
                items[block], scores[block] = _replace_tail(top_n(n, mask & ~is_cold), cold)
            else:
                items[block], scores[block] = top_n(n, allowed)
            if reasons is not None:
                liked = seen.filter(self.scale.is_liked(seen.data))
                reasons[block] = _nearest_liked(items[block], liked, self.items.similarity_vectors)
        return self._to_frame(codes, items, scores, reasons)

    def _top_n(
        self, codes: np.ndarray, seen: Interactions, n: int, allowed: np.ndarray | None
    ) -> _TopN:
        rows = self.rows[codes]
        is_known = rows >= 0
        if self.by_rating:  # An unknown user has a vector of zeros, which leaves the items' means.
            assert self.users.rating
            vectors, bias = self.users.rating.take(rows)
            top = self.search(SearchRequest(vectors * is_known[:, None], seen, n, allowed))
            return top.items, self.link(top.scores + (bias * is_known)[:, None])
        known = np.flatnonzero(is_known)
        vectors, seen = self.users.query_vectors(rows[known]), seen.take_rows(known)
        if self.repeats and self.occasions is not None:
            known_items, known_scores = self.repeats.top_n(
                self.occasions.take_rows(codes[known]),
                seen,
                vectors,
                self.items.implicit,
                lambda part, k: self.search(
                    SearchRequest(vectors[part], seen.take_rows(part), k, allowed)
                ),
                n=n,
                allowed=allowed,
                new_only=self.new_only,
            )
        else:
            known_items, known_scores, _ = self.search(SearchRequest(vectors, seen, n, allowed))
            known_scores = known_scores if self.users.rating else self.link(known_scores)
        if is_known.all():
            return known_items, known_scores
        popular = self.items.popularity_index.best(np.zeros((1, 1)), n, allowed=allowed)
        items, scores = popular.items.repeat(len(rows), 0), popular.scores.repeat(len(rows), 0)
        items[known], scores[known] = known_items, known_scores
        return items, scores

    def _to_frame(
        self, codes: np.ndarray, items: np.ndarray, scores: np.ndarray, reasons: np.ndarray | None
    ) -> pl.DataFrame:
        query, rank = np.nonzero(items >= 0)
        user, item, item_ids = codes[query], items[query, rank], self.items.ids.values
        columns = [
            id_series("user", self.ids[user]),
            pl.Series("rank", rank + 1),
            id_series("item", item_ids[item]),
            pl.Series("score", scores[query, rank].astype(np.float64)),
            pl.Series("fallback", self.rows[user] < 0),
        ]
        is_repeat = np.zeros(len(query), bool)
        if self.repeats and self.occasions is not None:
            past = past_occasions(self.occasions, user, item, is_unix_time(self.repeats.now))
            is_repeat = past["repeat"].to_numpy()
            columns += [past["repeat"]] if reasons is None else past.get_columns()
        if reasons is not None:
            reason = np.where(is_repeat, -1, reasons[query, rank])
            because = id_series("because", item_ids[reason])
            columns.append(because.scatter(np.flatnonzero(reason < 0), None))
        return pl.DataFrame(columns)


def _replace_tail(head: _TopN, tail: _TopN) -> _TopN:
    """The lists of ``head``, with those of ``tail`` in their last ranks."""
    (head_items, head_scores), (tail_items, tail_scores) = head, tail
    n = head_items.shape[1]
    n_kept = n - (tail_items >= 0).sum(axis=1, keepdims=True)
    items = np.hstack([np.where(np.arange(n) < n_kept, head_items, -1), tail_items])
    scores = np.hstack([head_scores, tail_scores])
    order = np.argsort(items < 0, axis=1, kind="stable")[:, :n]
    return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)


def _nearest_liked(rankings: np.ndarray, liked: Interactions, vectors: np.ndarray) -> np.ndarray:
    """For each item in ``rankings`` (users, n), the nearest item that its user liked, or -1."""
    nearest = np.full(rankings.shape, -1, np.int32)
    users = np.flatnonzero(liked.row_counts)
    if not len(users):
        return nearest
    rows, starts = liked.row_indices(), liked.indptr[users]
    # The x nearest to q has the largest q·x - |x|²/2.
    half_norms = 0.5 * pair_products(vectors, vectors, liked.indices, liked.indices)
    for rank, items in enumerate(rankings.T):
        similarity = pair_products(vectors, vectors, items[rows], liked.indices) - half_norms
        highest = np.maximum.reduceat(similarity, starts).repeat(liked.row_counts[users])
        argmax = np.where(similarity == highest, liked.indices, -1)
        nearest[users, rank] = np.maximum.reduceat(argmax, starts)
    return nearest
