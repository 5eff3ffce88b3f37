"""Two stages for large catalogues: retrieve a few candidates, then rank them with the model."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, require_extra
from steepest.core.linalg.nearest import Best
from steepest.core.saved import IfSet
from steepest.core.validation import check_choice, check_number
from steepest.recommend.approximate import FEWEST_ITEMS, ApproximateIndex, Cells
from steepest.recommend.base import Recommender, Request
from steepest.recommend.events import Events
from steepest.recommend.features import FeatureTable
from steepest.recommend.log import Log, read_log
from steepest.recommend.metrics import ndcg, recall, relevant
from steepest.recommend.sides import Items, Side, blended
from steepest.report import Lines
from steepest.report.retrieval import retrieval_chart

SOURCES = ("neighbours", "categories", "popular", "index")
_RECENT_ITEMS, _FAVOURITE_CATEGORIES = 10, 3
_MOST_REMEMBERED = 20_000_000  # Neighbours, of all items together.
_CALIBRATION_USERS = 300


class Experiment(NamedTuple):
    """``table`` has a row for each number of candidates; its last is for scoring every item."""

    table: pl.DataFrame

    def chart(self, measure: str = "exact_share") -> Lines:
        check_choice("measure", measure, tuple(self.table.columns[2:]))
        columns = self.table.to_dict(as_series=False)
        return retrieval_chart(
            columns["candidates"], columns["milliseconds"], columns[measure], measure
        )

    def plot(self, measure: str = "exact_share") -> Any:
        """A column of the table against the time for one user, as a Matplotlib figure."""
        return self.chart(measure).figure()


class TwoStage:
    """Recommend from a fitted ``model`` without scoring every item.

    Parameters
    ----------
    candidates : int
        How many unseen items to retrieve for a user, in equal shares from the sources.
    sources : sequence of str, optional
        "neighbours" of the user's latest liked items; the most popular items in the user's
        favourite "categories"; the "popular"; and "index", the items nearest the user's vector.
        By default the first three, or "index" alone if ``approximate``.
    categories : table, optional
        An ``item`` column and one of categories, which may be lists.
    approximate : bool
        Search vectors with faiss (the ``index`` extra), and not exactly.
    recall : float
        The share of the exact top 10 that the index is set to find, on a sample of the users.

    Attributes
    ----------
    cells_, recall_ : with an index, the cells that a search scans, and the share that it finds.

    ``steepest.save`` keeps it with its model and its index.
    """

    model: Recommender
    items: Items
    candidates: int
    categories: Events | None
    sources: tuple[str, ...]
    list_cells_: Cells | None
    similar_cells_: Cells | None
    cells_: IfSet[int]
    recall_: IfSet[float]

    def __init__(
        self,
        model: Recommender,
        candidates: int = 200,
        *,
        sources: Sequence[str] | None = None,
        categories: Any = None,
        approximate: bool = False,
        recall: float = 0.97,
        random_state: int = 0,
    ) -> None:
        model._check_fitted()
        check_number("candidates", candidates, 1, whole=True)
        check_number("recall", recall, 0, 1, above=True)
        if approximate:
            require_extra("index", "Approximate search", "faiss")
        self.model, self.items, self.candidates = model, model.items_, candidates
        self.categories = model.catalogue_.categories
        if categories is not None:
            table = FeatureTable.read(categories, "item", self.items.ids)
            if table.cells.width != 1:
                raise SteepestError("categories must have two columns: the item, and its category.")
            self.categories = table.memberships(table.cells.columns[0], self.items.ids)
        if sources is None:
            usable = [one for one in SOURCES[:3] if one != "categories" or self.categories]
            sources = ["index"] if approximate else usable
        self.sources = (sources,) if isinstance(sources, str) else tuple(sources)
        for source in self.sources or [None]:
            check_choice("sources", source, SOURCES)
        if "categories" in self.sources and not self.categories:
            raise SteepestError('The source "categories" needs a table of them: give categories=.')
        self.list_cells_ = None
        self.similar_cells_ = None
        if approximate and len(self.items.ids) >= FEWEST_ITEMS:
            self._build_indexes(recall, np.random.default_rng(random_state))

    def _build_indexes(self, recall: float, rng: np.random.Generator) -> None:
        users = self.model.users_
        rows = rng.permutation(len(users.ids))[:5000]
        queries = blended(users.interest.take(rows), users.rating and users.rating.take(rows))[0]
        if "neighbours" in self.sources:
            vectors = self.items.for_similarity
            sample = vectors[:: len(vectors) // 5000 + 1]
            self.similar_cells_ = Cells.fit(self._by_distance(), sample, rng)
        if "index" not in self.sources:
            return
        self.list_cells_ = Cells.fit(self.items.for_lists, queries, rng)
        most = len(self.list_cells_.centres)
        rows = rows[:_CALIBRATION_USERS]
        request = Request(queries[: len(rows)], users.history.of_rows(rows), 10, None)
        exact, self.cells_ = self.model.search(request).items, 1
        while True:
            found = self.search(request).items
            self.recall_ = float((exact[:, :, None] == found[:, None]).any(axis=2).mean())
            if self.recall_ >= recall or self.cells_ == most:
                return
            self.cells_ = min(int(1.3 * self.cells_) + 1, most)

    def _by_distance(self) -> Side:
        vectors = self.items.for_similarity
        return Side(vectors, -0.5 * np.einsum("ij,ij->i", vectors, vectors))

    @cached_property
    def _user_index(self) -> ApproximateIndex | None:
        cells = self.list_cells_
        return ApproximateIndex(cells, self.items.for_lists) if cells else None

    @cached_property
    def _item_index(self) -> ApproximateIndex | None:
        cells = self.similar_cells_
        return ApproximateIndex(cells, self._by_distance()) if cells else None

    @cached_property
    def _neighbours_of(self) -> dict[int, np.ndarray]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _check_loaded(self) -> None:
        sizes = {len(one.labels) for one in (self.list_cells_, self.similar_cells_) if one}
        if self.items is not self.model.items_ or sizes - {len(self.items.ids)}:
            raise SteepestError("its index does not fit its model")

    def describe(self) -> dict[str, Any]:
        return self.model.describe() | {"candidates": self.candidates, "sources": self.sources}

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        only: Any = None,
        exclude: Any = None,
        history: Any = None,
        unrated: int = 0,
        explain: bool = False,
    ) -> pl.DataFrame:
        """As the model's ``recommend``. A user left with too few candidates gets exact search."""
        if self.model.items_ is not self.items:
            raise SteepestError(
                "The model has changed since this TwoStage was made. Make it again."
            )
        return self.model._lists(users, n, only, exclude, history, unrated, explain, self.search)

    def search(self, request: Request) -> Best:
        vectors, seen, n, allowed = request
        items = np.full((len(vectors), n), -1, np.int32)
        scores = np.full(items.shape, -np.inf, np.float32)
        all_vectors, bias = self.items.for_lists
        # A filter crowds candidates out, so more are fetched. A narrow one is its own shortlist.
        permitted = len(bias) if allowed is None else np.count_nonzero(allowed)
        shortlist = None
        if permitted <= max(self.candidates, len(bias) // 100):
            shortlist = np.arange(len(bias)) if allowed is None else np.flatnonzero(allowed)
        short = []
        for row, vector in enumerate(vectors):
            mine = slice(seen.starts[row], seen.starts[row + 1])
            if shortlist is None:
                found = self._retrieve(vector, seen, mine, n, allowed, len(bias) / permitted)
            else:
                found = _unseen(shortlist, seen.others[mine])
            if len(found) < n and shortlist is None:
                short.append(row)
                continue
            ranked = all_vectors[found] @ vector + bias[found]
            best = (-ranked).argsort(kind="stable")[:n]
            items[row, : len(best)], scores[row, : len(best)] = found[best], ranked[best]
        if short:
            rows = np.array(short)
            exact = self.model.search(Request(vectors[rows], seen.of_rows(rows), n, allowed))
            items[rows], scores[rows] = exact.items, exact.scores
        return Best(items, scores, (items >= 0).sum(axis=1))

    def _retrieve(
        self,
        vector: np.ndarray,
        seen: Events,
        mine: slice,
        n: int,
        allowed: np.ndarray | None,
        crowding: float,
    ) -> np.ndarray:
        """One user's candidates in rising order, without repeats and items already seen."""
        met, wanted = seen.others[mine], max(self.candidates, n)
        depth = min(int(wanted * crowding) + len(met), len(self.items.ids))
        chosen = np.zeros(0, np.int64)
        for place, source in enumerate(self.sources):
            if source == "index":
                found = self._nearest(vector, depth)
            elif source == "popular":
                found = self._by_popularity[:depth]
            else:
                liked = self._liked(seen, mine)
                find = self._neighbours if source == "neighbours" else self._in_favourites
                found = _in_turn(find(liked, depth) if len(liked) else [])
            found = _unseen(found if allowed is None else found[allowed[found]], met)
            share = -(-(wanted - len(chosen)) // (len(self.sources) - place))
            chosen = np.sort(np.concatenate([chosen, _unseen(found, chosen)[:share]]))
        return chosen

    def _nearest(self, vector: np.ndarray, depth: int) -> np.ndarray:
        if self._user_index:
            return self._user_index.best(vector, depth, self.cells_)
        return self.items.list_index.best(vector[None], depth).items[0]

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.items.popularity, kind="stable")

    def _liked(self, seen: Events, mine: slice) -> np.ndarray:
        """Latest first; without times, the best liked first."""
        met = seen.others[mine]
        values = np.ones(len(met)) if seen.values is None else seen.values[mine]
        order = np.lexsort((values,) if seen.times is None else (values, seen.times[mine]))[::-1]
        return met[order][self.model.scale_.is_liked(values[order])]

    def _neighbours(self, liked: np.ndarray, _depth: int) -> list[np.ndarray]:
        recent, known = liked[:_RECENT_ITEMS].tolist(), self._neighbours_of
        if len(known) * self.candidates > _MOST_REMEMBERED:
            known = self._neighbours_of = {}
        if missing := [item for item in recent if item not in known]:
            vectors, index = self.items.for_similarity[missing], self._item_index
            if index:
                found: Any = [
                    index.best(one, self.candidates, index.cells // 16) for one in vectors
                ]
            else:
                found = self.items.similar_index.best(vectors, self.candidates).items
            known.update(zip(missing, found, strict=True))
        return [known[item] for item in recent]

    @cached_property
    def _by_category(self) -> list[np.ndarray]:
        assert self.categories
        ranks = self.categories.of_rows(self._by_popularity).transposed()
        return np.split(self._by_popularity[ranks.others], ranks.starts[1:-1])

    def _in_favourites(self, liked: np.ndarray, depth: int) -> list[np.ndarray]:
        assert self.categories
        categories, counts = np.unique(self.categories.of_rows(liked).others, return_counts=True)
        favourites = categories[np.argsort(-counts, kind="stable")[:_FAVOURITE_CATEGORIES]]
        return [self._by_category[category][:depth] for category in favourites]

    def experiment(
        self,
        test: Any = None,
        candidates: Sequence[int] = (20, 50, 100, 200, 500, 1000),
        *,
        n: int = 10,
        users: int = 200,
        history: Any = None,
    ) -> Experiment:
        """Quality against time for each number of ``candidates``, on a sample of ``users``.

        ``exact_share`` is the share of the exact top ``n`` found. With held-out events ``test``
        there are also ``ndcg`` and ``recall``. ``milliseconds`` is the median time to retrieve and
        rank for one user, once item vectors and neighbours have been computed.
        """
        check_number("users", users, 1, whole=True)
        model, feedback = self.model, self.model.scale_.feedback
        held: Log | None = None if test is None else read_log(test, feedback)
        asked = model.users_.ids if held is None else held.users
        people, found = model._people(asked, history)
        picked = np.flatnonzero(found >= 0)
        if not len(picked):
            raise SteepestError("The model knows none of the test users. Give their history too.")
        picked = picked[:: -(-len(picked) // users)]
        rows, n = found[picked], model._length(n, len(picked))
        vectors = blended(people.interest.take(rows), people.rating and people.rating.take(rows))[0]
        requests = [
            Request(vectors[[at]], people.history.of_rows(rows[[at]]), n, None)
            for at in range(len(rows))
        ]

        def run(search: Any) -> tuple[np.ndarray, float]:
            lists, seconds = [], []
            for request in requests:
                lists.append(search(request).items[0])  # This also computes what is kept.
            for request in requests[:50]:
                start = time.perf_counter()
                search(request)
                seconds.append(time.perf_counter() - start)
            return np.array(lists), 1000 * float(np.median(seconds))

        size, results = len(self.items.ids), {}
        for count in sorted({int(count) for count in candidates if n <= count < size}):
            stage = object.__new__(TwoStage)
            vars(stage).update(
                vars(self), _user_index=self._user_index, _item_index=self._item_index
            )
            stage.candidates, stage._neighbours_of = count, {}
            results[count] = run(stage.search)
        exact = (results.setdefault(size, run(model.search)))[0]
        table = []
        for count, (lists, milliseconds) in results.items():
            kept = (exact[:, :, None] == lists[:, None]).any(axis=2)[exact >= 0]
            row = {"candidates": count, "milliseconds": milliseconds}
            row["exact_share"] = float(kept.mean()) if kept.size else 1.0
            if held is not None:
                gains = relevant(held.events, feedback).of_rows(picked)
                lists = np.where(lists < 0, -1, held.items.find(self.items.ids)[lists])
                row |= {"ndcg": ndcg(lists, gains).mean(), "recall": recall(lists, gains).mean()}
            table.append(row)
        return Experiment(pl.DataFrame(table))


def _unseen(items: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return items
    return items[ascending.take(ascending.searchsorted(items), mode="clip") != items]


def _in_turn(lists: list[np.ndarray]) -> np.ndarray:
    """The first of each list, then the second of each, and so on, without repeats."""
    if not lists:
        return np.zeros(0, np.int64)
    places = np.concatenate([np.arange(len(one)) for one in lists])
    items = np.concatenate(lists)[places.argsort(kind="stable")]
    return items[np.sort(np.unique(items, return_index=True)[1])]
