"""Repeat purchases: the chance that a user takes an item, new or not, in the next period.

Two logistic regressions, one for items that the user has had and one for new items, are quadratic
in a few features of the log. They learn from its last period, with features as they stood before.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.special

from steepest.core.errors import SteepestError
from steepest.core.linalg.nearest import ItemIndex, TopK
from steepest.core.threads import row_blocks, serial_blas
from steepest.linear import LogisticRegression
from steepest.recommend.dataset import sorted_events
from steepest.recommend.embeddings import Embeddings, pair_products
from steepest.recommend.interactions import Interactions
from steepest.recommend.occasions import (
    MIN_REPEATS,
    TimeScale,
    count_occasions,
    starts_pair,
    times_of,
    to_occasions,
)
from steepest.tables.schema import Immutable

_CANDIDATES = 50  # new items for a user, by the factor model; and as many by recent popularity
_MAX_TRAINING_PAIRS = 300_000
_CANDIDATES_PER_BLOCK = 100_000  # Bounds the matrices of features.
_N_NEW_FEATURES, _N_REPEAT_FEATURES = 10, 17
# λ, for standardised features. The pairs of one item are far from independent, and with a weak λ
# the products fit single items, and later put one that is unlike them in every list.
_LINEAR_PENALTY, _QUADRATIC_PENALTY = 1.0, 3000.0
# The factor model's top n unseen items, for the users with these indices.
NewItemSearch = Callable[[np.ndarray, int], TopK]


def top_pairs(
    users: np.ndarray, items: np.ndarray, scores: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's best items, padded with -1, and their scores. ``shape`` is (users, n)."""
    order = np.lexsort((-scores, users))
    ranks = np.arange(len(order)) - users[order].searchsorted(users[order])
    order, ranks = order[ranks < shape[1]], ranks[ranks < shape[1]]
    top_items, top_scores = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    top_items[users[order], ranks], top_scores[users[order], ranks] = items[order], scores[order]
    return top_items, top_scores


class _Candidates(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    features: np.ndarray  # (pairs, features)


@dataclass(frozen=True)
class RepeatModel(Immutable):
    """Each of ``new`` and ``repeat`` is a matrix from ``_fit_quadratic``."""

    occasions: Interactions  # sorted by user, item and time, with an entry for each occasion
    now: float
    period: float
    occasion_gap: float
    new: np.ndarray
    repeat: np.ndarray

    @classmethod
    def fit(
        cls,
        events: Interactions,
        fit_factors: Callable[[Interactions], tuple[Embeddings, Embeddings]],
        rng: np.random.Generator,
    ) -> Self | None:
        """``fit_factors`` gives the users' and the items' embeddings for a part of the events.

        The result is ``None`` if too few users are seen both before the last period and in it.
        """
        time = TimeScale.of(events)
        occasions = to_occasions(events, time)
        # A log that tails off has too little in its last period, which then starts earlier.
        cut = min(time.now - time.period, np.quantile(times_of(occasions), 0.95, method="lower"))
        is_past = times_of(occasions) <= cut
        past, later = occasions.filter(is_past), occasions.filter(~is_past)
        if (past.row_counts > 0) @ later.row_counts < MIN_REPEATS:
            return None
        rows = rng.permutation(np.flatnonzero((past.row_counts > 0) & (later.row_counts > 0)))
        n_pairs = np.cumsum(past.row_counts[rows] + 2 * _CANDIDATES)
        rows = rows[: n_pairs.searchsorted(_MAX_TRAINING_PAIRS) + 1]
        # Factors fitted on the last period too would leak its labels into the features.
        users, items = fit_factors(events.filter(times_of(events) <= cut))
        model = cls(past, float(cut), time.period, time.occasion_gap, np.zeros(0), np.zeros(0))
        own, vectors = past.take_rows(rows), users.vectors[rows]
        top = ItemIndex(*items).best(vectors, _CANDIDATES, excluded=(own.indptr, own.indices))
        new, repeat = (
            _fit_quadratic(pairs, later.values_at(rows[pairs.users], pairs.items))
            for pairs in model._candidates(own, own, vectors, items, top.items, None)
        )
        return replace(model, occasions=occasions, now=time.now, new=new, repeat=repeat)

    def occasions_of(self, rows: np.ndarray, more: Interactions | None) -> Interactions:
        """Of these users, with ``more`` events for each. Those without times happen now."""
        own = self.occasions.take_rows(rows)
        if more is None:
            return own
        times = np.full(len(more), np.inf) if more.timestamps is None else more.timestamps
        events = sorted_events(
            np.append(own.row_indices(), more.row_indices()),
            np.append(own.indices, more.indices),
            own.shape,
            np.append(own.data, more.data),
            np.append(times_of(own), np.where(np.isfinite(times), times, self.now)),
        )
        return to_occasions(events, TimeScale(self.now, self.period, self.occasion_gap))

    def top_n(
        self,
        occasions: Interactions,
        seen: Interactions,
        vectors: np.ndarray,
        items: Embeddings,
        search: NewItemSearch,
        *,
        n: int,
        allowed: np.ndarray | None,
        new_only: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest items and their chances. The first three have a row for each user."""
        shape = len(vectors), n
        top_items, chances = np.empty(shape, np.int32), np.empty(shape, np.float32)
        k = min(max(n, _CANDIDATES), seen.n_columns)
        for block in row_blocks(len(vectors), max(1, _CANDIDATES_PER_BLOCK // k)):
            rows = np.arange(len(vectors))[block]
            retrieved = search(rows, k).items
            own = occasions.take_rows(rows), seen.take_rows(rows)
            new, repeat = self._candidates(*own, vectors[block], items, retrieved, allowed)
            scored = [(new.users, new.items, _quadratic(self.new, new.features))]
            if not new_only:
                kept = slice(None) if allowed is None else allowed[repeat.items]
                logits = _quadratic(self.repeat, repeat.features[kept])
                scored.append((repeat.users[kept], repeat.items[kept], logits))
            users, candidates, logits = map(np.concatenate, zip(*scored, strict=True))
            top_items[block], logits = top_pairs(users, candidates, logits, (len(rows), n))
            chances[block] = scipy.special.expit(logits)
        return top_items, chances

    @cached_property
    def _item_features(self) -> np.ndarray:
        """(items, 5): popularity at three half-lives, the repeat rate and the usual interval."""
        items, n_items = self.occasions.indices, self.occasions.n_columns
        ages = (self.now - times_of(self.occasions)).clip(0) / self.period
        columns = []
        for half_life in (0.25, 1, np.inf):
            counts = np.bincount(items, 0.5 ** (ages / half_life), n_items) + 0.5
            columns.append(np.log(counts / counts.mean()))
        is_repeat = ~starts_pair(self.occasions)
        intervals = -np.diff(ages, prepend=0) * is_repeat
        n_all, n_repeats = (np.bincount(items, w, n_items) for w in (None, is_repeat))
        # Both are shrunk towards the mean of all items, by a few pseudo-counts.
        rate = (n_repeats + 10 * is_repeat.mean()) / (n_all + 10)
        mean_interval = intervals.sum() / max(is_repeat.sum(), 1)
        interval = (np.bincount(items, intervals, n_items) + 3 * mean_interval) / (n_repeats + 3)
        return np.column_stack([*columns, rate, _log_time(interval)])

    @cached_property
    def _trending(self) -> ItemIndex:
        return ItemIndex(np.zeros((self.occasions.n_columns, 1)), self._item_features[:, 0])

    def _candidates(
        self,
        occasions: Interactions,
        seen: Interactions,
        vectors: np.ndarray,
        items: Embeddings,
        retrieved: np.ndarray,
        allowed: np.ndarray | None,
    ) -> tuple[_Candidates, _Candidates]:
        """The new items, ``retrieved`` (users, k) or trending; and all that the users have had."""
        n_users = occasions.shape[0]
        event_users, times = occasions.row_indices(), times_of(occasions)
        latest = np.full(n_users, self.now - 12 * self.period)
        np.maximum.at(latest, event_users, times)
        now = np.maximum(latest, self.now)  # A history may be later than the log.
        ages = (now[event_users] - times) / self.period
        pairs, is_first = count_occasions(occasions), starts_pair(occasions)
        pair_users, pair_of_event = pairs.row_indices(), is_first.cumsum() - 1
        # A visit is a user's occasions of any items at one time. These keys sort the latest first.
        steps = np.minimum(ages * self.period / self.occasion_gap, 2**31).astype(np.int64)
        visits, visit_of_event = np.unique(
            (event_users.astype(np.int64) << 32) + steps, return_inverse=True
        )
        first_visit = visits.searchsorted(np.arange(n_users + 1) << 32)
        visits_ago = visit_of_event - first_visit[event_users]
        user_features = np.column_stack(
            [
                np.log1p(np.diff(first_visit)),
                np.log1p(pairs.row_counts),
                np.log1p(np.bincount(event_users, 0.5 ** (ages / 2), n_users)),
                _log_time((now - latest) / self.period),
            ]
        )

        def describe(users: np.ndarray, columns: np.ndarray, *more: np.ndarray) -> _Candidates:
            score = pair_products(vectors, items.vectors, users, columns) + items.bias[columns]
            features = [np.arcsinh(10 * score), user_features[users], self._item_features[columns]]
            return _Candidates(users, columns, np.column_stack([*features, *more]))

        excluded = seen.indptr, seen.indices
        trending = self._trending.best(
            np.zeros((n_users, 1)), retrieved.shape[1], allowed=allowed, excluded=excluded
        )
        both = np.sort(np.hstack([retrieved, trending.items]), axis=1)
        new_users, places = np.nonzero(np.diff(both, axis=1, prepend=-1))  # distinct, and not -1

        counts, last = pairs.data, np.flatnonzero(is_first) + pairs.data.astype(np.int64) - 1
        # The item's usual interval counts as one more of the user's own.
        usual = np.exp(self._item_features[pairs.indices, -1])
        interval = (ages[is_first] - ages[last] + usual) / counts
        decayed = 0.5**ages, 0.5 ** (ages / 4), 0.5 ** (visits_ago / 3)
        return describe(new_users, both[new_users, places]), describe(
            pair_users,
            pairs.indices,
            np.log(counts),
            *(np.log1p(np.bincount(pair_of_event, weights, len(pairs))) for weights in decayed),
            _log_time(ages[last]),
            np.log1p(visits_ago[last]),
            _log_time(interval),
        )

    def _check_loaded(self) -> None:
        times = self.occasions.timestamps
        if not (
            times is not None
            and len(times)
            and np.isfinite(times).all()
            and np.isfinite(self.now)
            and 0 < self.occasion_gap < self.period < np.inf
            and all(
                matrix.shape == (n + 3, n + 1) and np.isfinite(matrix).all()
                for matrix, n in ((self.new, _N_NEW_FEATURES), (self.repeat, _N_REPEAT_FEATURES))
            )
        ):
            raise SteepestError("its model of repeats is incomplete")


def _log_time(periods: np.ndarray) -> np.ndarray:
    return np.log(periods + 0.1)


def _with_intercept(features: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(features)), features])


def _quadratic(matrix: np.ndarray, features: np.ndarray) -> np.ndarray:
    """xᵀWx. A parabola turns round outside its training range, so x is clipped to that."""
    x = _with_intercept(features).clip(matrix[0], matrix[1])
    with serial_blas():
        return np.einsum("ij,ij->i", x @ matrix[2:], x)


def _fit_quadratic(pairs: _Candidates, labels: np.ndarray) -> np.ndarray:
    """Logistic regression on all products of x = (1, features).

    The rows of the result are the least x, the greatest x, and then W of the logit xᵀWx.
    """
    # Every user's list counts alike, so those with long histories must not decide the weights.
    weights = np.bincount(pairs.users)[pairs.users] ** -0.5
    weights *= len(weights) / (weights.sum() or 1)
    # A pseudo-observation of each label at the mean keeps the fit finite with one class, or none.
    average = pairs.features.sum(axis=0) / max(len(labels), 1)
    x = _with_intercept(np.vstack([pairs.features, average, average]))
    labels, weights = np.append(labels, [0, 1]), np.append(weights, [0.5, 0.5])
    standardise = np.diag(1 / np.where(np.ptp(x, axis=0) > 1e-6, x.std(axis=0), 1))
    standardise[0, 1:] = -average * standardise.diagonal()[1:]
    left, right = (index[1:] for index in np.triu_indices(x.shape[1]))
    # Scaling a term by 1 / √λ gives it the penalty λ.
    scales = np.where(left == 0, _LINEAR_PENALTY, _QUADRATIC_PENALTY) ** -0.5
    with serial_blas():
        z = (x @ standardise).astype(np.float32)
    terms = z[:, left] * z[:, right]
    terms *= scales.astype(np.float32)
    regression = LogisticRegression().fit(terms, labels, sample_weight=weights)
    form = np.zeros_like(standardise)
    form[0, 0], form[left, right] = regression.intercept_[0], regression.coef_[0] * scales
    return np.vstack([x.min(axis=0), x.max(axis=0), standardise @ form @ standardise.T])
