"""Two stages for large catalogues: retrieve a few candidates, then rank them with the model."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, require_extra
from steepest.core.linalg.nearest import TopK
from steepest.core.saved import IfSet
from steepest.core.settings import UsesDefaultSettings
from steepest.core.validation import check_choice, check_number
from steepest.recommend.base import Recommender
from steepest.recommend.embeddings import Embeddings, FittedItems
from steepest.recommend.experiment import RetrievalExperiment, compare_with_exact, is_retrieved
from steepest.recommend.ids import IdsLike
from steepest.recommend.interactions import Interactions
from steepest.recommend.ivf import MIN_INDEXED_ITEMS, CoarseQuantizer, IVFIndex
from steepest.recommend.lists import SearchRequest
from steepest.recommend.side_features import SideFeatures
from steepest.tables.formats.sources import TableLike

_SOURCES = ("neighbours", "categories", "popular", "index")
_RECENT_ITEMS = 10
_FAVOURITE_CATEGORIES = 3
_MAX_CACHED_NEIGHBOURS = 20_000_000  # over all items
_SAMPLED_QUERIES = 5000  # to fit a quantizer
_CALIBRATION_USERS = 300  # to measure its recall


class TwoStage(UsesDefaultSettings):
    """Recommend from a fitted ``model`` without scoring every item.

    ``steepest.save`` keeps it with its model and its index.

    Parameters
    ----------
    model : CollaborativeFilter or TwoTower
        The fitted model that ranks the candidates.
    candidates : int, default=200
        How many unseen items to retrieve for a user, in equal shares from the sources.
    sources : sequence of str, default=None
        Any of "neighbours", of the user's latest liked items; "categories", the most popular items
        in the user's favourite ones; "popular"; and "index", the best items for the user's vector.
        By default the first three, or "index" alone if ``approximate``.
    categories : frame or path, default=None
        An ``item`` column and a column of categories, which may be lists. By default, those that
        ``train_recommender`` stored in the model, if any.
    approximate : bool, default=False
        Search vectors with an inverted-file index (faiss, from the ``index`` extra).
    recall : float, default=0.97
        The fraction of the exact top 10 that the index is set to find, on a sample of the users.
    random_state : int, default=0
        Seeds the samples that the index is fitted to.

    Attributes
    ----------
    cells_ : int
        The number of cells that a search of the index probes. Not set without an index.
    recall_ : float
        The recall measured with ``cells_``. Not set without an index.
    """

    model: Recommender
    candidates: int
    categories: Interactions | None
    sources: tuple[str, ...]
    items_: FittedItems  # the model's, which shows if it has been fitted again since
    ranking_quantizer_: CoarseQuantizer | None
    similarity_quantizer_: CoarseQuantizer | None
    cells_: IfSet[int]
    recall_: IfSet[float]

    def __init__(
        self,
        model: Recommender,
        candidates: int = 200,
        *,
        sources: Sequence[str] | None = None,
        categories: TableLike | None = None,
        approximate: bool = False,
        recall: float = 0.97,
        random_state: int = 0,
    ) -> None:
        model._check_fitted()
        check_number("candidates", candidates, 1, whole=True)
        check_number("recall", recall, 0, 1, above=True)
        if approximate:
            require_extra("index", "Approximate search", "faiss")
        self.model, self.items_, self.candidates = model, model.items_, candidates
        self.categories = model.item_metadata_.categories
        if categories is not None:
            table = SideFeatures.read(categories, "item", self.items_.ids)
            if table.frame.width != 1:
                raise SteepestError("categories must have two columns: the item, and its category.")
            self.categories = table.label_matrix(table.frame.columns[0], self.items_.ids)
        if sources is None:
            available = [name for name in _SOURCES[:3] if name != "categories" or self.categories]
            sources = ["index"] if approximate else available
        self.sources = (sources,) if isinstance(sources, str) else tuple(sources)
        self._check_sources()
        self.ranking_quantizer_ = self.similarity_quantizer_ = None
        if approximate and len(self.items_.ids) >= MIN_INDEXED_ITEMS:
            self._fit_quantizers(recall, np.random.default_rng(random_state))

    def _check_sources(self) -> None:
        for source in self.sources or [None]:
            check_choice("sources", source, _SOURCES)
        if "categories" in self.sources and not self.categories:
            raise SteepestError('The source "categories" needs a table of them: give categories=.')

    def _fit_quantizers(self, target_recall: float, rng: np.random.Generator) -> None:
        users = self.model.users_
        rows = rng.permutation(len(users.ids))[:_SAMPLED_QUERIES]
        if "neighbours" in self.sources:
            items = self._distance_embeddings()
            sample = items.vectors[:: len(items.vectors) // _SAMPLED_QUERIES + 1]
            self.similarity_quantizer_ = CoarseQuantizer.fit(items, sample, rng)
        if "index" not in self.sources:
            return
        queries = users.query_vectors(rows)
        self.ranking_quantizer_ = CoarseQuantizer.fit(self.items_.ranking, queries, rng)
        n_cells, rows = self.ranking_quantizer_.n_cells, rows[:_CALIBRATION_USERS]
        request = SearchRequest(queries[: len(rows)], users.history.take_rows(rows), n=10)
        exact, self.cells_ = self.model.search(request).items, 1
        while True:
            self.recall_ = float(is_retrieved(exact, self.search(request).items).mean())
            if self.recall_ >= target_recall or self.cells_ == n_cells:
                return
            self.cells_ = min(int(1.3 * self.cells_) + 1, n_cells)

    def _distance_embeddings(self) -> Embeddings:
        """With the bias -|x|²/2, the item with the highest score is the nearest."""
        vectors = self.items_.similarity_vectors
        return Embeddings(vectors, -0.5 * np.einsum("ij,ij->i", vectors, vectors))

    @cached_property
    def _ranking_ivf(self) -> IVFIndex | None:
        quantizer = self.ranking_quantizer_
        return IVFIndex(quantizer, self.items_.ranking) if quantizer else None

    @cached_property
    def _similarity_ivf(self) -> IVFIndex | None:
        quantizer = self.similarity_quantizer_
        return IVFIndex(quantizer, self._distance_embeddings()) if quantizer else None

    @cached_property
    def _neighbour_cache(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.items_.popularity, kind="stable")

    @cached_property
    def _by_category(self) -> dict[int, np.ndarray]:
        """The items of each category, most popular first."""
        assert self.categories
        matrix, categories = self.categories.take_rows(self._by_popularity).drop_empty_columns()
        ranks = matrix.transpose()
        items = np.split(self._by_popularity[ranks.indices], ranks.indptr[1:-1])
        return dict(zip(categories.tolist(), items, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches, so that pickles and copies hold no faiss object."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _check_loaded(self) -> None:
        """This covers the index too, which ``_try_out`` does not build."""
        check_number("candidates", self.candidates, 1, whole=True)
        self._check_sources()
        items = self.items_
        ranking, similarity = self.ranking_quantizer_, self.similarity_quantizer_
        n_factors = items.implicit.n_factors + (items.rating.n_factors if items.rating else 0)
        ranking_shape = (len(items.ids), n_factors)
        similarity_shape = ranking_shape if items.features is None else items.features.shape
        if not (
            items is self.model.items_
            and (not self.categories or self.categories.shape[0] == len(items.ids))
            and (not ranking or (ranking.items_shape == ranking_shape and self.cells_ >= 0))
            and (not similarity or similarity.items_shape == similarity_shape)
        ):
            raise SteepestError("its index does not fit its model")

    def _try_out(self) -> None:
        self.model._try_out()

    def describe(self) -> dict[str, Any]:
        return self.model.describe() | {"candidates": self.candidates, "sources": self.sources}

    def recommend(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        *,
        only: IdsLike | None = None,
        exclude: IdsLike | None = None,
        history: TableLike | None = None,
        unrated: int = 0,
        explain: bool = False,
        new_only: bool = False,
    ) -> pl.DataFrame:
        """As the model's ``recommend``. A user left with too few candidates gets exact search."""
        if self.model.items_ is not self.items_:
            raise SteepestError(
                "The model has changed since this TwoStage was made. Make it again."
            )
        return self.model._recommend(
            users,
            n,
            search=self.search,
            only=only,
            exclude=exclude,
            history=history,
            unrated=unrated,
            explain=explain,
            new_only=new_only,
        )

    def search(self, request: SearchRequest) -> TopK:
        """The top items among each query's candidates."""
        queries, seen, n, allowed = request
        items = np.full((len(queries), n), -1, np.int32)
        scores = np.full(items.shape, -np.inf, np.float32)
        vectors, bias = self.items_.ranking
        n_items = len(bias)
        n_allowed = n_items if allowed is None else np.count_nonzero(allowed)
        shortlist = None
        if n_allowed <= max(self.candidates, n_items // 100):  # Few enough to rank them all.
            shortlist = np.arange(n_items) if allowed is None else np.flatnonzero(allowed)
        needs_exact = []
        for row, query in enumerate(queries):
            if shortlist is None:
                candidates = self._retrieve(request, row, oversampling=n_items / n_allowed)
                if len(candidates) < n:
                    needs_exact.append(row)
                    continue
            else:
                candidates = _without(shortlist, seen.indices[seen.row_slice(row)])
            candidate_scores = vectors[candidates] @ query + bias[candidates]
            top = (-candidate_scores).argsort(kind="stable")[:n]
            items[row, : len(top)], scores[row, : len(top)] = candidates[top], candidate_scores[top]
        if needs_exact:
            rows = np.array(needs_exact)
            exact = self.model.search(
                SearchRequest(queries[rows], seen.take_rows(rows), n, allowed)
            )
            items[rows], scores[rows] = exact.items, exact.scores
        return TopK(items, scores, (items >= 0).sum(axis=1))

    def _retrieve(self, request: SearchRequest, row: int, oversampling: float) -> np.ndarray:
        """The sorted, distinct, unseen candidates for one query.

        Each source is read ``oversampling`` times as deep, to make up for items not allowed.
        """
        seen, allowed = request.seen.indices[request.seen.row_slice(row)], request.allowed
        n_wanted = max(self.candidates, request.n)
        depth = min(int(n_wanted * oversampling) + len(seen), len(self.items_.ids))
        candidates = np.zeros(0, np.int64)
        for n_done, source in enumerate(self.sources):
            if source == "index":
                items = self._from_index(request.vectors[row], depth)
            elif source == "popular":
                items = self._by_popularity[:depth]
            elif not len(liked := self._liked_items(request.seen, row)):
                continue
            elif source == "neighbours":
                items = _interleave(self._neighbours(liked[:_RECENT_ITEMS].tolist()))
            else:
                items = _interleave([top[:depth] for top in self._favourite_categories(liked)])
            items = _without(items if allowed is None else items[allowed[items]], seen)
            quota = -(-(n_wanted - len(candidates)) // (len(self.sources) - n_done))
            candidates = np.sort(np.concatenate([candidates, _without(items, candidates)[:quota]]))
        return candidates

    def _from_index(self, query: np.ndarray, depth: int) -> np.ndarray:
        if self._ranking_ivf:
            return self._ranking_ivf.search(query, depth, n_probe=self.cells_)
        return self.items_.ranking_index.best(query[None], depth).items[0]

    def _liked_items(self, seen: Interactions, row: int) -> np.ndarray:
        """Latest first; without timestamps, highest value first."""
        entries = seen.row_slice(row)
        items = seen.indices[entries]
        values = np.ones(len(items)) if seen.values is None else seen.values[entries]
        keys = (values,) if seen.timestamps is None else (values, seen.timestamps[entries])
        order = np.lexsort(keys)[::-1]
        return items[order][self.model.scale_.is_liked(values[order])]

    def _neighbours(self, items: list[int]) -> list[np.ndarray]:
        cache = self._neighbour_cache
        if len(cache) * self.candidates > _MAX_CACHED_NEIGHBOURS:
            cache = self._neighbour_cache = {}  # Not cleared: another thread may be reading it.
        if missing := [item for item in items if item not in cache]:
            queries, ivf = self.items_.similarity_vectors[missing], self._similarity_ivf
            if ivf:
                nearest = [ivf.search(q, self.candidates, ivf.n_cells // 16) for q in queries]
            else:
                nearest = list(self.items_.similarity_index.best(queries, self.candidates).items)
            cache.update(zip(missing, nearest, strict=True))
        return [cache[item] for item in items]

    def _favourite_categories(self, liked: np.ndarray) -> list[np.ndarray]:
        """The items of the categories that are most frequent among ``liked``."""
        assert self.categories
        categories, counts = np.unique(self.categories.take_rows(liked).indices, return_counts=True)
        favourites = categories[np.argsort(-counts, kind="stable")[:_FAVOURITE_CATEGORIES]]
        return [self._by_category[category] for category in favourites.tolist()]

    def experiment(
        self,
        test: TableLike | None = None,
        candidates: Sequence[int] = (20, 50, 100, 200, 500, 1000),
        *,
        n: int = 10,
        users: int = 200,
        history: TableLike | None = None,
    ) -> RetrievalExperiment:
        """Measure quality against latency for several numbers of candidates.

        Parameters
        ----------
        test : frame or path, default=None
            Held-out interactions, for ``ndcg`` and ``recall``.
        candidates : sequence of int, default=(20, 50, 100, 200, 500, 1000)
            The numbers to try.
        n : int, default=10
            The length of the lists.
        users : int, default=200
            The size of the sample of users.
        history : frame or path, default=None
            As for ``recommend``.

        Returns
        -------
        RetrievalExperiment
            In its ``table``, ``exact_share`` is the fraction of the exact top ``n`` found, and
            ``milliseconds`` the median time to retrieve and rank for one user, with warm caches.
        """
        check_number("users", users, 1, whole=True)
        counts = sorted({int(count) for count in candidates})
        searches = ((count, self._with_candidates(count).search) for count in counts)
        return compare_with_exact(
            self.model, searches, test=test, history=history, n=n, max_users=users
        )

    def _with_candidates(self, candidates: int) -> "TwoStage":
        """A copy that shares the indexes, which are slow to build."""
        variant = copy.copy(self)
        variant.candidates = candidates
        variant._ranking_ivf, variant._similarity_ivf = self._ranking_ivf, self._similarity_ivf
        return variant


def _without(items: np.ndarray, sorted_items: np.ndarray) -> np.ndarray:
    """``items`` that are not in ``sorted_items``. ``np.isin`` is far slower on short arrays."""
    if not len(sorted_items):
        return items
    return items[sorted_items.take(sorted_items.searchsorted(items), mode="clip") != items]


def _interleave(lists: list[np.ndarray]) -> np.ndarray:
    """The first item of each list, then the second of each, and so on, without duplicates."""
    if not lists:
        return np.zeros(0, np.int64)
    ranks = np.concatenate([np.arange(len(items)) for items in lists])
    items = np.concatenate(lists)[ranks.argsort(kind="stable")]
    return items[np.sort(np.unique(items, return_index=True)[1])]
