"""The interface that all recommenders share: predictions, top-n lists and similar items."""

from functools import partial
from typing import Any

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
from steepest.core.validation import check_choice, check_number
from steepest.recommend.dataset import InteractionDataset, InteractionsLike, read_history
from steepest.recommend.embeddings import (
    Embeddings,
    FittedItems,
    FittedUsers,
    ItemMetadata,
    is_float32_matrix,
    pair_scores,
)
from steepest.recommend.ids import IdMap, IdsLike, id_series
from steepest.recommend.interactions import FeedbackScale, Interactions
from steepest.recommend.lists import ListBuilder, SearchFunction, SearchRequest
from steepest.recommend.occasions import has_repeats
from steepest.recommend.repeats import RepeatModel
from steepest.tables.formats.sources import TableLike

_MAX_OUTPUT_ROWS = 500_000_000


class Recommender(Estimator):
    """A subclass fits the attributes below, the last by ``_fit_repeats``, and has ``_fold_in``.

    Throughout, index -1 stands for a user or an item that the model does not know.
    """

    feedback: str
    random_state: int | np.random.RandomState | None
    n_jobs: int | None
    users_: FittedUsers
    items_: FittedItems
    scale_: FeedbackScale
    item_metadata_: ItemMetadata
    repeats_: IfSet[RepeatModel]

    def _new_rng(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _fit_repeats(self, dataset: InteractionDataset, **fit_options: Any) -> None:
        """Set ``repeats_`` if the log shows that users choose items again."""
        self.__dict__.pop("repeats_", None)
        if dataset.events is None or not has_repeats(dataset.events):
            return
        users, items, parameters = self.users_.ids, self.items_.ids, self.get_params()

        def fit_factors(events: Interactions) -> tuple[Embeddings, Embeddings]:
            """With the hyperparameters that this model chose, which saves tuning them again."""
            unset = [name for name, value in parameters.items() if value is None]
            model = clone(self).set_params(**{name: vars(self).get(f"{name}_") for name in unset})
            merged = Interactions.from_coo(
                events.row_indices(), events.indices, events.shape, "implicit", events.values
            )
            model.fit(InteractionDataset(users, items, merged), **fit_options)
            return model.users_.implicit, model.items_.implicit

        events = dataset.reindex_events(users, items)
        if repeats := RepeatModel.fit(events, fit_factors, self._new_rng()):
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
        fitted, rows = self._resolve_users(user_ids, new_data)
        builder = ListBuilder(
            users=fitted,
            items=self.items_,
            scale=self.scale_,
            repeats=self._repeats,
            ids=user_ids.cast_like(self.users_.ids),
            rows=rows,
            occasions=self._occasions(user_ids, new_data) if self._repeats else None,
            search=search or partial(self._search_index, self.items_.rating_index),
            link=self._rating_link if search is None else self._implicit_link,
            by_rating=search is None,
            new_only=new_only,
            unrated=unrated,
            cold_items=self.users_.cold_items if unrated else None,
        )
        return builder.build(codes, n, allowed, explain)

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
