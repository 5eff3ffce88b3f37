"""The interface that all recommenders share: predictions, top-n lists and similar items."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.special
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.estimator import Estimator
from steepest.core.linalg.nearest import ItemIndex, TopK
from steepest.core.saved import IfSet
from steepest.core.threads import row_blocks
from steepest.core.validation import check_choice, check_number
from steepest.recommend.dataset import (
    InteractionDataset,
    InteractionsLike,
    is_unix_time,
    read_history,
)
from steepest.recommend.embeddings import (
    Embeddings,
    FittedItems,
    FittedUsers,
    ItemMetadata,
    is_float32_matrix,
    pair_products,
    pair_scores,
)
from steepest.recommend.ids import IdMap, IdsLike, id_series
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.occasions import has_repeats, past_occasions
from steepest.recommend.repeats import RepeatModel
from steepest.tables.formats.sources import TableLike

_MAX_OUTPUT_ROWS = 500_000_000
_USERS_PER_BLOCK = 32_768  # Bounds the copies of vectors and histories that a search needs.
_TopN = tuple[np.ndarray, np.ndarray]  # Item indices, padded with -1, and scores: (users, n) each.


class SearchRequest(NamedTuple):
    """A request for the top ``n`` items of each of several queries."""

    vectors: np.ndarray  # (queries, factors)
    seen: Interactions  # (queries, items), to leave out
    n: int
    allowed: np.ndarray | None = None  # a mask of the items, for all queries


SearchFunction = Callable[[SearchRequest], TopK]


class Recommender(Estimator):
    """A subclass fits the attributes below, the last by ``_fit_repeats``, and has ``_fold_in``.

    Throughout, index -1 stands for a user or an item that the model does not know.
    """

    feedback: str
    n_jobs: int | None
    users_: FittedUsers
    items_: FittedItems
    scale_: FeedbackScale
    item_metadata_: ItemMetadata
    repeats_: IfSet[RepeatModel]

    def _fit_repeats(self, dataset: InteractionDataset, **fit_options: Any) -> None:
        """Set ``repeats_`` if the log shows that users choose items again."""
        self.__dict__.pop("repeats_", None)
        if dataset.events is None or not has_repeats(dataset.events):
            return
        users, items, parameters = self.users_.ids, self.items_.ids, self.get_params()

        def fit_factors(events: Interactions) -> tuple[Embeddings, Embeddings]:
            """With the hyperparameters that this model chose, which saves tuning them again."""
            unset = [name for name, value in parameters.items() if value is None]
            twin = clone(self).set_params(**{name: vars(self).get(f"{name}_") for name in unset})
            merged = Interactions.from_coo(
                events.row_indices(), events.indices, events.shape, "implicit", events.values
            )
            twin.fit(InteractionDataset(users, items, merged), **fit_options)
            return twin.users_.implicit, twin.items_.implicit

        rng = np.random.default_rng(check_random_state(parameters["random_state"]).randint(2**31))
        if repeats := RepeatModel.fit(dataset.reindex_events(users, items), fit_factors, rng):
            self.repeats_ = repeats

    @property
    def _repeats(self) -> RepeatModel | None:
        return vars(self).get("repeats_")

    def _occasions(self, ids: IdMap, history: InteractionDataset | None) -> Interactions:
        """The occasions of these users, with those in ``history``."""
        more = None if history is None else history.reindex_events(ids, self.items_.ids)
        return self.repeats_.occasions_of(self.users_.ids.get_indexer(ids), more)

    def _fold_in(self, ids: IdMap, history: Interactions) -> tuple[Embeddings, Embeddings | None]:
        """The implicit and rating embeddings of users with this history, without retraining."""
        raise NotImplementedError

    @property
    def _is_fitted(self) -> bool:
        return "items_" in vars(self)

    def _check_fitted(self) -> None:
        if not self._is_fitted:
            raise NotFittedError(f"This {type(self).__name__} has no ratings yet. Call fit first.")

    @property
    def user_ids_(self) -> np.ndarray:
        return self.users_.ids.values

    @property
    def item_ids_(self) -> np.ndarray:
        return self.items_.ids.values

    @property
    def item_vectors_(self) -> np.ndarray:
        """The vectors whose distances ``similar_items`` compares, in the order of ``item_ids_``."""
        return self.items_.similarity_vectors

    def predict(
        self, users: IdsLike, items: IdsLike, *, history: TableLike | None = None
    ) -> np.ndarray:
        """For each pair: the rating, the probability of engagement, or the implicit score.

        An unknown user gets the item's mean, and an unknown item the user's mean. With implicit
        feedback they get the item's popularity, and 0.

        Parameters
        ----------
        users : id or array-like of ids
            A single user is paired with each of ``items``.
        items : id or array-like of ids
            A single item is paired with each of ``users``.
        history : frame or path, default=None
            As for ``recommend``.
        """
        self._check_fitted()
        if history is None:
            fitted, user_rows = self.users_, self.users_.ids.lookup(users, "user")
        else:
            user_ids, codes = IdMap.factorize(users, "user")
            fitted, unique_rows = self._resolve_users(user_ids, history)
            user_rows = unique_rows[codes]
        item_rows = self.items_.ids.lookup(items, "item")
        if len(user_rows) != len(item_rows):
            if 1 not in (len(user_rows), len(item_rows)):
                raise SteepestError(
                    f"predict takes pairs, but got {len(user_rows):,} users and "
                    f"{len(item_rows):,} items. Give equally many, or a single one of either."
                )
            user_rows, item_rows = map(np.copy, np.broadcast_arrays(user_rows, item_rows))
        return self._predict_rows(fitted, user_rows, item_rows)

    def _predict_rows(
        self, users: FittedUsers, user_rows: np.ndarray, item_rows: np.ndarray
    ) -> np.ndarray:
        items, is_new_user, is_new_item = self.items_, user_rows < 0, item_rows < 0
        if users.rating is None or items.rating is None:
            scores = pair_scores(users.implicit, items.implicit, user_rows, item_rows)
            scores = np.where(is_new_user, items.popularity[item_rows], self._implicit_link(scores))
            return np.where(is_new_item, 0.0, scores.astype(np.float64))
        scores = pair_scores(users.rating, items.rating, user_rows, item_rows)
        ratings = self._rating_link(np.where(is_new_user, items.rating.bias[item_rows], scores))
        if is_new_item.any():
            ratings[is_new_item] = self._user_means(users, user_rows[is_new_item])
        return ratings

    def _implicit_link(self, scores: np.ndarray) -> np.ndarray:
        """The implicit model's raw scores as predictions."""
        return scores

    def _rating_link(self, scores: np.ndarray) -> np.ndarray:
        """The rating model's raw scores as probabilities, or as ratings within the scale."""
        scores = scores.astype(np.float64)
        if self.scale_.feedback == "binary":
            return scipy.special.expit(scores)
        return scores.clip(self.scale_.min, self.scale_.max)

    def _user_means(self, users: FittedUsers, rows: np.ndarray) -> np.ndarray:
        sums = np.where(rows < 0, 0, users.rating_sums[rows])
        counts = np.where(rows < 0, 0, users.history.row_counts[rows])
        return self.scale_.smoothed_means(sums, counts)

    def recommend(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        *,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        history: TableLike | None = None,
        by: str = "blend",
        unrated: int = 0,
        explain: bool = False,
        new_only: bool = False,
    ) -> pl.DataFrame:
        """The top ``n`` items for each user: a frame of user, rank, item, score, fallback.

        They are unseen items, unless the model found that users choose items again. Then the column
        ``repeat`` marks those, and ``score`` is the chance that a user who comes back in the next
        period takes the item.

        Parameters
        ----------
        users : id or array-like of ids, default=None
            By default, all users. An unknown user gets the most popular items, with ``fallback``
            true.
        n : int, default=10
            The length of a list. It is shorter when fewer items are left.
        only : id or array-like of ids, default=None
            Recommend none but these items.
        exclude : id or array-like of ids, default=None
            Leave out these items.
        history : frame or path, default=None
            More interactions, of new users or known ones, in the form that ``fit`` takes. They
            count for this call alone, and nothing is retrained.
        by : {"blend", "rating"}, default="blend"
            Rank by a blend of the implicit score and the predicted rating, or by ``predict``.
        unrated : int, default=0
            Reserve the last so many ranks for cold-start items, which have features but no
            interactions. They seldom outrank the others.
        explain : bool, default=False
            Add ``because``: the item most like the recommended one among those that the user liked.
            For a repeat, add its number of ``occasions`` and the time of the ``last`` instead.
        new_only : bool, default=False
            Leave out repeats.
        """
        self._check_fitted()
        check_choice("by", by, ("blend", "rating"))
        by_rating = by == "rating" and self.scale_.feedback != "implicit"
        return self._recommend(
            users,
            n,
            search=None if by_rating else self.search,
            only=only,
            exclude=exclude,
            history=history,
            unrated=unrated,
            explain=explain,
            new_only=new_only,
        )

    def search(self, request: SearchRequest) -> TopK:
        """The exact top items. Only a block of users and items is scored at a time."""
        return self._search_index(self.items_.ranking_index, request)

    def _search_index(self, index: ItemIndex, request: SearchRequest) -> TopK:
        vectors, seen, n, allowed = request
        excluded = (seen.indptr, seen.indices)
        return index.best(vectors, n, allowed=allowed, excluded=excluded, n_jobs=self.n_jobs)

    def _recommend(
        self,
        users: IdsLike | None,
        n: int,
        *,
        search: SearchFunction | None,
        only: IdsLike | None,
        exclude: IdsLike | None,
        history: TableLike | None,
        unrated: int,
        explain: bool,
        new_only: bool,
    ) -> pl.DataFrame:
        """``search`` ranks by the blend. Without one, items are ranked by the predicted rating."""
        check_number("unrated", unrated, 0, whole=True)
        if unrated and not self.users_.cold_items.any():
            raise SteepestError(
                "Every item that the model knows has been rated. Fit a two-tower model with a "
                "table of items that has the new ones too."
            )
        new_data = read_history(history, self.scale_.feedback)
        if users is None:
            user_ids = self.users_.ids if new_data is None else new_data.users
            codes = np.arange(len(user_ids))
        else:
            user_ids, codes = IdMap.factorize(users, "user")
        n, allowed = self._list_length(n, len(codes)), self._allowed_items(only, exclude)
        fitted, unique_rows = self._resolve_users(user_ids, new_data)
        rows = unique_rows[codes]
        items, scores = np.empty((len(rows), n), np.int32), np.empty((len(rows), n), np.float32)
        reasons = np.empty(items.shape if explain else 0, np.int32)
        occasions = self._occasions(user_ids, new_data) if self._repeats else None
        for block in row_blocks(len(rows), _USERS_PER_BLOCK):
            seen = fitted.history.take_rows(rows[block])
            own = None if occasions is None else occasions.take_rows(codes[block])
            top_n = partial(self._top_n, search, fitted, rows[block], seen, own, new_only)
            if unrated:
                is_cold, mask = self.users_.cold_items, True if allowed is None else allowed
                cold = top_n(min(unrated, n), mask & is_cold)
                items[block], scores[block] = _replace_tail(top_n(n, mask & ~is_cold), cold)
            else:
                items[block], scores[block] = top_n(n, allowed)
            if explain:
                liked = seen.filter(self.scale_.is_liked(seen.data))
                reasons[block] = _nearest_liked(items[block], liked, self.item_vectors_)
        query, rank = np.nonzero(items >= 0)
        columns = [
            id_series("user", user_ids.cast_like(self.users_.ids)[codes[query]]),
            pl.Series("rank", rank + 1),
            id_series("item", self.item_ids_[items[query, rank]]),
            pl.Series("score", scores[query, rank].astype(np.float64)),
            pl.Series("fallback", rows[query] < 0),
        ]
        is_repeat = np.zeros(len(query), bool)
        if occasions is not None:
            as_dates = is_unix_time(self.repeats_.now)
            past = past_occasions(occasions, codes[query], items[query, rank], as_dates)
            is_repeat = past["repeat"].to_numpy()
            columns += past.get_columns() if explain else [past["repeat"]]
        if explain:
            reason = np.where(is_repeat, -1, reasons[query, rank])
            because = id_series("because", self.item_ids_[reason])
            columns.append(because.scatter(np.flatnonzero(reason < 0), None))
        return pl.DataFrame(columns)

    def _top_n(
        self,
        search: SearchFunction | None,
        users: FittedUsers,
        rows: np.ndarray,
        seen: Interactions,
        occasions: Interactions | None,
        new_only: bool,
        n: int,
        allowed: np.ndarray | None,
    ) -> _TopN:
        is_known = rows >= 0
        if search is None:  # An unknown user has a vector of zeros, which leaves the items' means.
            assert users.rating
            vectors, bias = users.rating.take(rows)
            request = SearchRequest(vectors * is_known[:, None], seen, n, allowed)
            top = self._search_index(self.items_.rating_index, request)
            return top.items, self._rating_link(top.scores + (bias * is_known)[:, None])
        known = np.flatnonzero(is_known)
        vectors = users.query_vectors(rows[known])
        seen = seen.take_rows(known)
        if occasions is None:
            known_items, known_scores, _ = search(SearchRequest(vectors, seen, n, allowed))
            known_scores = known_scores if users.rating else self._implicit_link(known_scores)
        else:
            known_items, known_scores = self.repeats_.top_n(
                occasions.take_rows(known),
                seen,
                vectors,
                self.items_.implicit,
                lambda part, k: search(
                    SearchRequest(vectors[part], seen.take_rows(part), k, allowed)
                ),
                n=n,
                allowed=allowed,
                new_only=new_only,
            )
        if is_known.all():
            return known_items, known_scores
        popular = self.items_.popularity_index.best(np.zeros((1, 1)), n, allowed=allowed)
        items, scores = popular.items.repeat(len(rows), 0), popular.scores.repeat(len(rows), 0)
        items[known], scores[known] = known_items, known_scores
        return items, scores

    def _list_length(self, n: int, n_lists: int) -> int:
        check_number("n", n, 1, whole=True)
        n = min(n, len(self.items_.ids))
        if n * n_lists > _MAX_OUTPUT_ROWS:
            raise SteepestError(
                f"{n_lists:,} lists of {n:,} items are over the limit of {_MAX_OUTPUT_ROWS:,} "
                "rows. Ask for shorter lists, or for fewer at a time."
            )
        return n

    def _allowed_items(self, only: IdsLike | None, exclude: IdsLike | None) -> np.ndarray | None:
        """A mask of the items. Unknown ids are ignored, unless all of ``only`` are unknown."""
        if only is None and exclude is None:
            return None
        allowed = np.full(len(self.items_.ids) + 1, only is None)  # The extra one is index -1.
        if only is not None:
            rows = self.items_.ids.lookup(only, "item")
            if len(rows) and rows.max() < 0:
                self._require_items(only)
            allowed[rows] = True
        if exclude is not None:
            allowed[self.items_.ids.lookup(exclude, "item")] = False
        return allowed[:-1]

    def _require_items(self, items: IdsLike) -> np.ndarray:
        """The indices of ``items``, or an error that names an unknown one."""
        item_ids, codes = IdMap.factorize(items, "item")
        rows = self.items_.ids.get_indexer(item_ids)
        if (rows < 0).any():
            name = str(item_ids.values[rows.argmin()])
            hint = "" if self.items_.ids.is_numeric else did_you_mean(name, self.item_ids_[:20_000])
            raise SteepestError(
                f"The model knows no item {name!r}. {hint or 'Give an id from its training data.'}"
            )
        return rows[codes]

    def _resolve_users(
        self, ids: IdMap, history: InteractionsLike | None
    ) -> tuple[FittedUsers, np.ndarray]:
        """Users with ``history`` folded in, and the row there of each of ``ids``."""
        stored, rows = self.users_, self.users_.ids.get_indexer(ids)
        feedback = self.scale_.feedback
        if (new_data := read_history(history, feedback)) is None or not len(ids):
            return stored, rows
        new = new_data.reindex(ids, self.items_.ids)
        users = FittedUsers(
            ids=ids,
            history=stored.history.take_rows(rows).merge(new, feedback),
            implicit=stored.implicit.take(rows),
            rating=stored.rating and stored.rating.take(rows),
        )
        changed = np.flatnonzero(new.row_counts)
        if len(changed):
            updates = self._fold_in(IdMap(ids.values[changed]), users.history.take_rows(changed))
            for embeddings, update in zip((users.implicit, users.rating), updates, strict=True):
                if embeddings and update:
                    embeddings.vectors[changed], embeddings.bias[changed] = update
        is_known = (rows >= 0) | (new.row_counts > 0)
        return users, np.where(is_known, np.arange(len(rows)), -1)

    def similar_items(
        self,
        items: IdsLike,
        n: int = 10,
        *,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
    ) -> pl.DataFrame:
        """The ``n`` nearest other items for each: item, rank, similar, distance (squared)."""
        self._check_fitted()
        rows, fitted = self._require_items(items), self.items_
        n, allowed = self._list_length(n, len(rows)), self._allowed_items(only, exclude)
        if fitted.features is None:  # A learned vector of zeros carries no information.
            nonzero = fitted.has_nonzero_vector
            allowed = nonzero if allowed is None else allowed & nonzero
        themselves = Interactions.one_per_row(rows, len(fitted.ids))
        request = SearchRequest(self.item_vectors_[rows], themselves, n, allowed)
        nearest = self._search_index(fitted.similarity_index, request)
        query, rank = np.nonzero(nearest.items >= 0)
        return pl.DataFrame(
            [
                id_series("item", self.item_ids_[rows[query]]),
                pl.Series("rank", rank + 1),
                id_series("similar", self.item_ids_[nearest.items[query, rank]]),
                pl.Series("distance", nearest.scores[query, rank].astype(np.float64)),
            ]
        )

    def describe(self) -> dict[str, Any]:
        return {
            "feedback": self.scale_.feedback,
            "users": len(self.users_.ids),
            "items": len(self.items_.ids),
            "events": len(self.users_.history),
            "repeats": self._repeats is not None,
            "parameters": self.get_params(),
        }

    def _check_loaded(self) -> None:
        if not self._is_fitted:
            return
        users, items, (titles, categories) = self.users_, self.items_, self.item_metadata_
        n_users, n_items = len(users.ids), len(items.ids)
        has_ratings = self.scale_.feedback != "implicit"
        pairs = [(users.implicit, items.implicit), (users.rating, items.rating)]
        if not (
            min(n_users, n_items) > 0
            and users.history.shape == (n_users, n_items)
            and (items.popularity.shape, items.popularity.dtype) == ((n_items,), np.float32)
            and (items.features is None or is_float32_matrix(items.features, n_items))
            and (titles is None or len(titles) == n_items)
            and (categories is None or categories.shape[0] == n_items)
            and (users.rating is not None) == (items.rating is not None) == has_ratings
            and (not self._repeats or self.repeats_.occasions.shape == (n_users, n_items))
            and not (self._repeats and has_ratings)
            and all(
                (len(w.bias), len(x.bias), w.n_factors) == (n_users, n_items, x.n_factors)
                for w, x in pairs
                if w and x
            )
        ):
            raise SteepestError("its parts do not fit its ids")

    def _try_out(self) -> None:
        """Score and rank the first item alone: indexing a large catalogue would take long."""
        if not self._is_fitted:
            return
        users, items, first = self.users_, self.items_, np.zeros(1, np.int32)
        self._predict_rows(users, first, first)
        index = ItemIndex(*items.implicit.take(first))
        unseen = users.history.take_rows(first - 1)
        self._search_index(index, SearchRequest(users.implicit.vectors[first], unseen, n=1))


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
