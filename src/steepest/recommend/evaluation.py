"""The train/test split of interactions, and a recommender's test scores beside its baselines'."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.validation import check_number
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import (
    InteractionDataset,
    InteractionsLike,
    read_dataset,
    read_history,
)
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import Interactions
from steepest.recommend.metrics import binary_relevance, ndcg, precision, recall
from steepest.recommend.occasions import count_occasions, has_repeats, times_of
from steepest.recommend.repeats import top_pairs
from steepest.tables.formats.sources import TableLike

MODEL, POPULAR, BOUGHT_MOST = "model", "most popular", "what you bought most"
_MAX_RANKED_USERS = 20_000
ScoresByMethod = dict[str, dict[str, float]]  # By method, then by metric.


class InteractionSplit(NamedTuple):
    """Frames in the form that ``fit`` takes."""

    train: pl.DataFrame
    test: pl.DataFrame
    history: pl.DataFrame | None  # the earlier interactions of users who are not in ``train``
    kind: Literal["time", "random"]


def split(
    frame: InteractionsLike,
    feedback: str = "ratings",
    test_size: float = 0.2,
    random_state: int = 0,
) -> InteractionSplit:
    """Hold out the latest interactions, or random ones if timestamps do not tell them apart.

    Repeated pairs are merged first. A user who first appears after the cut has the earlier half of
    their interactions in ``history``, to be folded in, and the rest in ``test``. But if the
    earlier events show that users choose items again, the log is only cut in two, unmerged.

    Parameters
    ----------
    frame : frame, path or sparse matrix
        As for a recommender's ``fit``.
    feedback : {"ratings", "binary", "implicit"}, default="ratings"
        Decides how repeated pairs are merged.
    test_size : float, default=0.2
        The fraction to hold out, at most 0.9.
    random_state : int, default=0
        Seeds a random split.

    Returns
    -------
    InteractionSplit
        The frames ``train``, ``test`` and ``history`` (or ``None``), and the ``kind`` of split,
        "time" or "random".
    """
    check_number("test_size", test_size, 0, 0.9, above=True)
    dataset = read_dataset(frame, feedback)
    interactions, size = dataset.interactions, len(dataset.interactions)
    if size < 2:
        raise SteepestError("One event cannot be split. Give more.")

    def subset(mask: np.ndarray, matrix: Interactions = interactions) -> pl.DataFrame:
        return dataset._replace(interactions=matrix.filter(mask)).to_frame()

    events = dataset.events and dataset.reindex_events(dataset.users, dataset.items)
    if (
        events is not None
        and (is_later := _latest(events, test_size)) is not None
        and has_repeats(events.filter(~is_later))
    ):
        return InteractionSplit(subset(~is_later, events), subset(is_later, events), None, "time")
    if (is_later := _latest(interactions, test_size)) is not None:
        assert interactions.timestamps is not None
        users = interactions.row_indices()
        ranks = np.empty(size, np.int64)  # in time, within each user
        ranks[np.lexsort((interactions.timestamps, users))] = (
            np.arange(size) - interactions.indptr[users]
        )
        is_new_user = interactions.filter(~is_later).row_counts == 0
        is_history = is_new_user[users] & (ranks < interactions.row_counts[users] // 2)
        return InteractionSplit(
            train=subset(~is_later),
            test=subset(is_later & ~is_history),
            history=subset(is_history) if is_history.any() else None,
            kind="time",
        )
    is_test = np.random.default_rng(random_state).permutation(size) < _n_held_out(size, test_size)
    return InteractionSplit(
        train=subset(~is_test), test=subset(is_test), history=None, kind="random"
    )


def _n_held_out(size: int, test_size: float) -> int:
    return min(max(1, round(test_size * size)), size - 1)


def _latest(matrix: Interactions, test_size: float) -> np.ndarray | None:
    """A mask of the latest entries, or ``None`` if times do not tell them apart."""
    if (timestamps := matrix.timestamps) is None:
        return None
    n_held_out = _n_held_out(len(matrix), test_size)
    cut = np.partition(timestamps, -n_held_out)[-n_held_out]
    masks = timestamps >= cut, timestamps > cut  # Ties stay on one side.
    is_later = min(masks, key=lambda mask: abs(int(mask.sum()) - n_held_out))
    return is_later if n_held_out / 20 < is_later.sum() < 0.95 * len(matrix) else None


def evaluate(
    model: Recommender, test: TableLike, n: int = 10, *, history: TableLike | None = None
) -> ScoresByMethod:
    """Test scores by method: "model", "most popular", and the mean baselines if there are ratings.

    Parameters
    ----------
    model : CollaborativeFilter or TwoTower
        A fitted model.
    test : frame or path
        Held-out interactions.
    n : int, default=10
        The length of the lists that are scored.
    history : frame or path, default=None
        Interactions to fold in first, such as the ``history`` from ``split``.

    Returns
    -------
    dict of dict
        ``rmse``, and ``log_loss`` for binary feedback, are over all test interactions. ``ndcg``
        and ``recall`` count every held-out item as relevant, and ``ndcg_liked`` only ratings at or
        above the mean. ``coverage`` is the fraction of the items that are in any list. The model's
        ``ndcg_gain`` over the most popular has the standard error ``ndcg_gain_error``; for ratings
        it is the gain in ``ndcg_liked``.

        A model with repeats is scored on the users that it knows, and repeats count as relevant.
        It has the further baseline "what you bought most", and ``ndcg_gain`` is over the better
        of the two. ``precision`` is the fraction of a list that the user took; ``precision_new``
        and ``ndcg_new`` are for lists of new items only.
    """
    model._check_fitted()
    scale = model.scale_
    dataset = read_dataset(test, scale.feedback)
    users, rows = model._resolve_users(dataset.users, history)
    scores = _ranking_scores(model, dataset, users.history.take_rows(rows), n, history)
    if scale.feedback == "implicit":
        return scores
    held_out, train = dataset.interactions, model.users_.history
    user_codes, item_codes, truth = held_out.row_indices(), held_out.indices, held_out.data
    # The appended element is for unknown items, whose index is -1.
    item_means = scale.smoothed_means(
        np.append(train.column_sums(), 0), np.append(train.column_counts(), 0)
    )
    pairs = dataset.users.values[user_codes], dataset.items.values[item_codes]
    predictions = {
        MODEL: model.predict(*pairs, history=history),
        "mean": np.full(len(truth), scale.mean),
        "item mean": item_means[model.items_.ids.get_indexer(dataset.items)][item_codes],
        "user mean": model._user_means(users, rows)[user_codes],
    }
    for method, predicted in predictions.items():
        errors = {"rmse": float(np.sqrt(np.mean((predicted - truth) ** 2)))}
        if scale.feedback == "binary":
            likelihoods = np.where(truth > 0, predicted, 1 - predicted).clip(1e-9)
            errors = {"log_loss": float(-np.log(likelihoods).mean())} | errors
        scores[method] = errors | scores.get(method, {})
    return scores


def best_baselines(scores: ScoresByMethod) -> dict[str, tuple[str, float]]:
    """For each metric that baselines have too, the best baseline and its score."""
    best = {}
    for metric in scores[MODEL]:
        baselines = [
            (method, row[metric])
            for method, row in scores.items()
            if method != MODEL and metric in row
        ]
        if baselines:
            choose = min if metric in ("rmse", "log_loss") else max
            best[metric] = choose(baselines, key=lambda baseline: baseline[1])
    return best


def _ranking_scores(
    model: Recommender,
    test: InteractionDataset,
    seen: Interactions,
    n: int,
    history: TableLike | None,
) -> ScoresByMethod:
    """The scores of the model's lists and the baselines', for a sample of the test users."""
    scale = model.scale_
    gains = binary_relevance(test.interactions, scale.feedback)
    is_scored = gains.row_sums() > 0
    users = np.flatnonzero(is_scored & (seen.row_counts > 0) if model._repeats else is_scored)
    if not len(users):
        return {MODEL: {}, POPULAR: {}}
    users = users[:: -(-len(users) // _MAX_RANKED_USERS)]
    user_ids = IdMap(test.users.values[users])
    gains, seen = gains.take_rows(users), seen.take_rows(users)
    liked = gains.with_values(scale.is_liked(test.interactions.take_rows(users).data))
    likes_any = liked.row_sums() > 0
    # The column of ``gains`` for each of the model's items, and then for the padding, -1.
    to_test_index = np.append(test.items.get_indexer(model.items_.ids), -1)

    popular_new = _popular(model, seen, n)
    baselines = {POPULAR: popular_new}
    if model._repeats:
        own = count_occasions(model._occasions(user_ids, read_history(history, "implicit")))
        popular = _popular(model, seen.take_rows(np.full(len(users), -1)), n)
        baselines = {BOUGHT_MOST: _bought_most(own, popular_new), POPULAR: popular}

    scores, user_ndcg = {}, {}
    for method, rankings in {MODEL: _lists(model, user_ids, n, history), **baselines}.items():
        in_test = to_test_index[rankings]
        user_ndcg[method] = ndcg(in_test, gains)
        row = {"precision": float(precision(in_test, gains, n).mean())} if model._repeats else {}
        row["ndcg"] = float(user_ndcg[method].mean())
        row["recall"] = float(recall(in_test, gains).mean())
        row["coverage"] = len(np.unique(rankings[rankings >= 0])) / len(model.items_.ids)
        if scale.feedback == "ratings" and likes_any.any():
            user_ndcg[method] = ndcg(in_test, liked)[likes_any]
            row["ndcg_liked"] = float(user_ndcg[method].mean())
        scores[method] = row

    if model._repeats:
        in_model = model.items_.ids.get_indexer(test.items)[gains.indices]
        new_gains = gains.filter(own.values_at(gains.row_indices(), in_model) == 0)
        if (has_new := new_gains.row_sums() > 0).any():
            new_lists = _lists(model, user_ids, n, history, new_only=True)
            for method, rankings in ((MODEL, new_lists), (POPULAR, popular_new)):
                in_test, row = to_test_index[rankings], scores[method]
                row["precision_new"] = float(precision(in_test, new_gains, n)[has_new].mean())
                row["ndcg_new"] = float(ndcg(in_test, new_gains)[has_new].mean())
    scores[MODEL] |= _gain(user_ndcg[MODEL] - user_ndcg[best_baselines(scores)["ndcg"][0]])
    return scores


def _bought_most(counts: Interactions, filler: np.ndarray) -> np.ndarray:
    """Each user's items by ``counts``, then the latest first. ``filler`` completes a short list."""
    recency = np.unique(times_of(counts), return_inverse=True)[1] / (len(counts) + 1)
    rows, ranks = np.nonzero(filler >= 0)
    return top_pairs(
        np.append(counts.row_indices(), rows),
        np.append(counts.indices, filler[rows, ranks]),
        np.append(counts.data + recency, -ranks),
        filler.shape,
    )[0]


def _popular(model: Recommender, excluded: Interactions, n: int) -> np.ndarray:
    counts = binary_relevance(model.users_.history, model.scale_.feedback).column_sums()
    index, queries = ItemIndex(np.zeros((len(counts), 1)), counts), np.zeros((excluded.shape[0], 1))
    return index.best(queries, n, excluded=(excluded.indptr, excluded.indices)).items


def _lists(
    model: Recommender, users: IdMap, n: int, history: TableLike | None, new_only: bool = False
) -> np.ndarray:
    """The model's lists as rankings."""
    lists = model.recommend(users.values, n, history=history, new_only=new_only)
    rankings = np.full((len(users), min(n, len(model.items_.ids))), -1, np.int32)
    positions = users.lookup(lists["user"], "user"), lists["rank"].to_numpy() - 1
    rankings[positions] = model.items_.ids.lookup(lists["item"], "item")
    return rankings


def _gain(by_user: np.ndarray) -> dict[str, float]:
    error = float(by_user.std(ddof=1) / len(by_user) ** 0.5) if len(by_user) > 1 else 1.0
    return {"ndcg_gain": float(by_user.mean()), "ndcg_gain_error": error}
