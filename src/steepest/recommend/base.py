"""The interface that all recommenders share: predictions, lists and similar items."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.special
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.linalg.nearest import Best
from steepest.core.threads import row_blocks
from steepest.core.validation import check_choice, check_number
from steepest.recommend.events import FEEDBACKS, Events, Scale
from steepest.recommend.ids import Ids, id_series
from steepest.recommend.log import read_history
from steepest.recommend.sides import (
    Catalogue,
    Items,
    Side,
    Users,
    blended,
    pair_products,
    pair_scores,
)

MOST_LIST_ROWS = 500_000_000
_USERS_PER_BLOCK = 32_768  # Their vectors and histories are copied to be searched.
Progress = Callable[[float, str], None]


class Request(NamedTuple):
    """Users who want ``n`` items each, with a row for each in every part."""

    vectors: np.ndarray
    seen: Events
    n: int
    allowed: np.ndarray | None


class Recommender(BaseEstimator):
    """A model learns ``users_`` and ``items_``, and says how to place users from a history."""

    feedback: str
    n_jobs: int | None
    users_: Users
    items_: Items
    scale_: Scale
    catalogue_: Catalogue

    def _place(self, ids: Ids, history: Events) -> tuple[Side, Side | None]:
        """The interest and rating vectors of users with this history, with nothing retrained."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if "items_" not in vars(self):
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
        return self.items_.for_similarity

    def predict(self, users: Any, items: Any, *, history: Any = None) -> np.ndarray:
        """For each pair: the rating, the chance of engagement, or a score of implicit interest.

        One user, or one item, pairs with all of the others. An unknown user gets the item's mean
        and an unknown item the user's mean; with implicit feedback, its popularity and 0.
        ``history`` is as for ``recommend``.
        """
        self._check_fitted()
        if history is None:
            people, rows = self.users_, self.users_.ids.positions(users, "user")
        else:
            asked, codes = Ids.of(users, "user")
            people, found = self._people(asked, history)
            rows = found[codes]
        others = self.items_.ids.positions(items, "item")
        if len(rows) != len(others) and 1 not in (len(rows), len(others)):
            raise SteepestError(
                f"predict takes pairs, but got {len(rows):,} users and {len(others):,} items. "
                "Give equally many, or a single one of either."
            )
        if len(rows) != len(others):
            rows, others = (one.copy() for one in np.broadcast_arrays(rows, others))
        if people.rating is None or self.items_.rating is None:
            scores = pair_scores(people.interest, self.items_.interest, rows, others)
            scores = np.where(rows < 0, self.items_.popularity[others], self._as_interest(scores))
            return np.where(others < 0, 0.0, scores.astype(np.float64))
        raw = pair_scores(people.rating, self.items_.rating, rows, others)
        values = self._as_values(np.where(rows < 0, self.items_.rating.bias[others], raw))
        if others.min(initial=0) < 0:
            values[others < 0] = self._user_means(people, rows[others < 0])
        return values

    def _as_interest(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _as_values(self, raw: np.ndarray) -> np.ndarray:
        raw = raw.astype(np.float64)
        if self.scale_.feedback == "binary":
            return scipy.special.expit(raw)
        return np.minimum(np.maximum(raw, self.scale_.low), self.scale_.high)

    def _user_means(self, people: Users, rows: np.ndarray) -> np.ndarray:
        sums = np.where(rows < 0, 0, people.sums[rows])
        counts = np.where(rows < 0, 0, people.history.counts[rows])
        # One more event at the mean keeps a chance away from 0 and 1.
        extra = (counts == 0) | (self.scale_.feedback == "binary")
        return (sums + extra * self.scale_.mean) / (counts + extra)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        only: Any = None,
        exclude: Any = None,
        history: Any = None,
        by: str = "blend",
        unrated: int = 0,
        explain: bool = False,
    ) -> pl.DataFrame:
        """The best ``n`` items that each user has not met: user, rank, item, score, fallback.

        Parameters
        ----------
        users
            One id or several; by default, all. An unknown user gets the most popular items, with
            ``fallback`` true. A list is shorter when fewer than ``n`` items are left.
        only, exclude
            Ids of items to keep to, and of items to leave out.
        history
            More events, in the form that ``fit`` takes, of new users or of known ones. They count
            for this call alone, and nothing is retrained.
        by : "blend" or "rating"
            The default blends interest with the predicted rating. "rating" ranks by ``predict``.
        unrated
            Give this many of each list's places, the last, to items that have features but no
            events. They seldom outrank the items that people are known to choose.
        explain
            Add ``because``: the item most like the recommended one among those that the user liked.
        """
        self._check_fitted()
        check_choice("by", by, ("blend", "rating"))
        search = None if by == "rating" and self.scale_.feedback != "implicit" else self.search
        return self._lists(users, n, only, exclude, history, unrated, explain, search)

    def search(self, request: Request) -> Best:
        """The exact best items. Scores exist for a block of users and items at a time."""
        return self._best(self.items_.list_index, request)

    def _best(self, index: Any, request: Request) -> Best:
        vectors, seen, n, allowed = request
        excluded = (seen.starts, seen.others)
        return index.best(vectors, n, allowed=allowed, excluded=excluded, n_jobs=self.n_jobs)

    def _lists(
        self,
        users: Any,
        n: int,
        only: Any,
        exclude: Any,
        history: Any,
        unrated: int,
        explain: bool,
        search: Callable[[Request], Best] | None,
    ) -> pl.DataFrame:
        """Without a ``search``, by the predicted rating."""
        check_number("unrated", unrated, 0, whole=True)
        if unrated and not self.users_.unrated.any():
            raise SteepestError(
                "Every item that the model knows has been rated. Fit a two-tower model with a "
                "table of items that has the new ones too."
            )
        log = read_history(history, self.scale_.feedback)
        if users is None:
            asked = self.users_.ids if log is None else log.users
            codes = np.arange(len(asked))
        else:
            asked, codes = Ids.of(users, "user")
        n, allowed = self._length(n, len(codes)), self._allowed(only, exclude)
        people, found = self._people(asked, log)
        rows = found[codes]
        items, scores = np.empty((len(rows), n), np.int32), np.empty((len(rows), n), np.float32)
        reasons = np.empty(items.shape if explain else 0, np.int32)
        for block in row_blocks(len(rows), _USERS_PER_BLOCK):
            seen = people.history.of_rows(rows[block])
            best = (
                partial(self._best_rated, people.rating, rows[block], seen)
                if search is None and people.rating
                else partial(self._best_blended, people, rows[block], seen, search or self.search)
            )
            if unrated:
                is_new, mask = self.users_.unrated, True if allowed is None else allowed
                new = best(min(unrated, n), mask & is_new)
                items[block], scores[block] = _ending_in(new, best(n, mask & ~is_new))
            else:
                items[block], scores[block] = best(n, allowed)
            if explain:
                reasons[block] = self._reasons(items[block], seen)
        line, place = np.nonzero(items >= 0)
        columns = [
            id_series("user", asked.like(self.users_.ids)[codes[line]]),
            pl.Series("rank", place + 1),
            id_series("item", self.item_ids_[items[line, place]]),
            pl.Series("score", scores[line, place].astype(np.float64)),
            pl.Series("fallback", rows[line] < 0),
        ]
        if explain:
            liked = reasons[line, place]
            because = id_series("because", self.item_ids_[liked])
            columns.append(because.scatter(np.flatnonzero(liked < 0), None))
        return pl.DataFrame(columns)

    def _best_blended(
        self,
        people: Users,
        rows: np.ndarray,
        seen: Events,
        search: Callable[[Request], Best],
        n: int,
        allowed: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        known = np.flatnonzero(rows >= 0)
        picked, seen = rows[known], seen if len(known) == len(rows) else seen.of_rows(known)
        mine = blended(people.interest.take(picked), people.rating and people.rating.take(picked))
        best = search(Request(mine.vectors, seen, n, allowed))
        scores = best.scores if people.rating else self._as_interest(best.scores)
        if len(known) == len(rows):
            return best.items, scores
        popular = self.items_.popular_index.best(np.zeros((1, 1)), n, allowed=allowed)
        all_items, all_scores = (one.repeat(len(rows), axis=0) for one in popular[:2])
        all_items[known], all_scores[known] = best.items, scores
        return all_items, all_scores

    def _best_rated(
        self, rating: Side, rows: np.ndarray, seen: Events, n: int, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        mine, known = rating.take(rows), (rows >= 0)[:, None]
        best = self._best(self.items_.rating_index, Request(mine.vectors * known, seen, n, allowed))
        return best.items, self._as_values(best.scores + mine.bias[:, None] * known)

    def _length(self, n: int, lists: int) -> int:
        check_number("n", n, 1, whole=True)
        n = min(n, len(self.items_.ids))
        if n * lists > MOST_LIST_ROWS:
            raise SteepestError(
                f"{lists:,} lists of {n:,} items are over the limit of {MOST_LIST_ROWS:,} rows. "
                "Ask for shorter lists, or for fewer at a time."
            )
        return n

    def _allowed(self, only: Any, exclude: Any) -> np.ndarray | None:
        """A mask of the items. Ids that the model does not know are passed over."""
        if only is None and exclude is None:
            return None
        allowed = np.full(len(self.items_.ids) + 1, only is None)  # The last place takes the -1s.
        if only is not None:
            found = self.items_.ids.positions(only, "item")
            if len(found) and found.max() < 0:
                self._known_items(only)
            allowed[found] = True
        if exclude is not None:
            allowed[self.items_.ids.positions(exclude, "item")] = False
        return allowed[:-1]

    def _known_items(self, items: Any) -> np.ndarray:
        asked, codes = Ids.of(items, "item")
        found = self.items_.ids.find(asked)
        if (found < 0).any():
            name = str(asked.values[found.argmin()])
            hint = (
                "" if self.items_.ids.are_numbers else did_you_mean(name, self.item_ids_[:20_000])
            )
            raise SteepestError(
                f"The model knows no item {name!r}. {hint or 'Give an id from its training data.'}"
            )
        return found[codes]

    def _people(self, asked: Ids, history: Any) -> tuple[Users, np.ndarray]:
        """Users, and the row there of each one asked for; -1 for one of whom nothing is known."""
        stored, rows = self.users_, self.users_.ids.find(asked)
        feedback = self.scale_.feedback
        if (log := read_history(history, feedback)) is None or not len(asked):
            return stored, rows
        new = log.within(asked, self.items_.ids)
        events = stored.history.of_rows(rows).followed_by(new, feedback)
        changed = np.flatnonzero(new.counts)
        sides = stored.interest.take(rows), stored.rating and stored.rating.take(rows)
        if len(changed):
            placed = self._place(Ids(asked.values[changed]), events.of_rows(changed))
            for side, better in zip(sides, placed, strict=True):
                if side and better:
                    side.vectors[changed], side.bias[changed] = better
        known = (rows >= 0) | (new.counts > 0)
        return Users(asked, events, *sides), np.where(known, np.arange(len(rows)), -1)

    def _reasons(self, lists: np.ndarray, seen: Events) -> np.ndarray:
        """For each place of each list, the nearest item that its user liked, or -1."""
        liked = seen.kept(self.scale_.is_liked(seen.amounts))
        reasons, vectors = np.full(lists.shape, -1, np.int32), self.item_vectors_
        users = np.flatnonzero(liked.counts)
        if not len(users):
            return reasons
        owners, firsts = liked.owners(), liked.starts[users]
        half_squares = 0.5 * pair_products(vectors, vectors, liked.others, liked.others)
        for place, items in enumerate(lists.T):
            nearness = pair_products(vectors, vectors, items[owners], liked.others) - half_squares
            nearest = np.maximum.reduceat(nearness, firsts).repeat(liked.counts[users])
            winners = np.where(nearness == nearest, liked.others, -1)
            reasons[users, place] = np.maximum.reduceat(winners, firsts)
        return reasons

    def similar_items(
        self, items: Any, n: int = 10, *, only: Any = None, exclude: Any = None
    ) -> pl.DataFrame:
        """The ``n`` nearest other items for each: item, rank, similar, distance (squared)."""
        self._check_fitted()
        rows = self._known_items(items)
        itself = Events(np.arange(len(rows) + 1), rows, len(self.items_.ids))
        n, allowed = self._length(n, len(rows)), self._allowed(only, exclude)
        if self.items_.features is None:  # A vector of zeros says nothing about its item.
            allowed = self.items_.placed if allowed is None else allowed & self.items_.placed
        request = Request(self.item_vectors_[rows], itself, n, allowed)
        best = self._best(self.items_.similar_index, request)
        line, place = np.nonzero(best.items >= 0)
        return pl.DataFrame(
            [
                id_series("item", self.item_ids_[rows[line]]),
                pl.Series("rank", place + 1),
                id_series("similar", self.item_ids_[best.items[line, place]]),
                pl.Series("distance", best.scores[line, place].astype(np.float64)),
            ]
        )

    def describe(self) -> dict[str, Any]:
        return {
            "feedback": self.scale_.feedback,
            "users": len(self.users_.ids),
            "items": len(self.items_.ids),
            "events": len(self.users_.history),
            "parameters": self.get_params(),
        }

    def _check_loaded(self) -> None:
        if "items_" not in vars(self):
            return
        users, items, (titles, categories) = self.users_, self.items_, self.catalogue_
        shape = len(users.ids), len(items.ids)
        check_choice("feedback", self.scale_.feedback, FEEDBACKS)
        lengths = [
            len(one) for one in (items.popularity, items.features, titles) if one is not None
        ]
        if (
            users.history.shape != shape
            or min(shape) < 1
            or {*lengths, categories.shape[0] if categories else shape[1]} != {shape[1]}
            or (users.rating is None) != (items.rating is None)
            or (items.features is not None and items.features.ndim != 2)
        ):
            raise SteepestError("its parts differ in size")
        for mine, theirs in ((users.interest, items.interest), (users.rating, items.rating)):
            if mine and theirs:
                mine.check(shape[0])
                theirs.check(shape[1], like=mine)


def _ending_in(new: tuple, usual: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The ``usual`` items and scores, with the ``new`` ones in the last places."""
    n = usual[0].shape[1]
    room = n - (new[0] >= 0).sum(axis=1, keepdims=True)
    items = np.hstack([np.where(np.arange(n) < room, usual[0], -1), new[0]])
    order = np.argsort(items < 0, axis=1, kind="stable")[:, :n]
    scores = np.hstack([usual[1], new[1]])
    return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
