"""The train/test split of interactions, and a recommender's test scores beside its baselines'."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.validation import check_number
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import InteractionDataset, InteractionsLike, read_dataset
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import Interactions
from steepest.recommend.metrics import binary_relevance, ndcg, recall
from steepest.tables.formats.sources import TableLike

MODEL, POPULAR = "model", "most popular"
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
    their interactions in ``history``, to be folded in, and the rest in ``test``.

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
    n_held_out = min(max(1, round(test_size * size)), size - 1)

    def subset(mask: np.ndarray) -> pl.DataFrame:
        return dataset._replace(interactions=interactions.filter(mask)).to_frame()

    if (timestamps := interactions.timestamps) is not None:
        cut = np.partition(timestamps, -n_held_out)[-n_held_out]
        masks = timestamps >= cut, timestamps > cut  # Ties stay on one side.
        is_later = min(masks, key=lambda mask: abs(int(mask.sum()) - n_held_out))
        if n_held_out / 20 < is_later.sum() < 0.95 * size:
            users = interactions.row_indices()
            ranks = np.empty(size, np.int64)  # in time, within each user
            ranks[np.lexsort((timestamps, users))] = np.arange(size) - interactions.indptr[users]
            is_new_user = interactions.filter(~is_later).row_counts == 0
            is_history = is_new_user[users] & (ranks < interactions.row_counts[users] // 2)
            return InteractionSplit(
                train=subset(~is_later),
                test=subset(is_later & ~is_history),
                history=subset(is_history) if is_history.any() else None,
                kind="time",
            )
    is_test = np.random.default_rng(random_state).permutation(size) < n_held_out
    return InteractionSplit(
        train=subset(~is_test), test=subset(is_test), history=None, kind="random"
    )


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
        if baselines:  # Only errors have more than one, so the lowest is the best.
            best[metric] = min(baselines, key=lambda baseline: baseline[1])
    return best


def _ranking_scores(
    model: Recommender,
    test: InteractionDataset,
    seen: Interactions,
    n: int,
    history: TableLike | None,
) -> ScoresByMethod:
    scale, item_ids = model.scale_, model.items_.ids
    gains = binary_relevance(test.interactions, scale.feedback)
    users = np.flatnonzero(gains.row_sums() > 0)
    if not len(users):
        return {MODEL: {}, POPULAR: {}}
    users = users[:: -(-len(users) // _MAX_RANKED_USERS)]
    user_ids = IdMap(test.users.values[users])
    gains, seen = gains.take_rows(users), seen.take_rows(users)
    counts = binary_relevance(model.users_.history, scale.feedback).column_sums()
    popular = ItemIndex(np.zeros((len(counts), 1)), counts).best(
        np.zeros((len(users), 1)), n, excluded=(seen.indptr, seen.indices)
    )
    lists = model.recommend(user_ids.values, n, history=history)
    recommended = np.full_like(popular.items, -1)
    positions = user_ids.lookup(lists["user"], "user"), lists["rank"].to_numpy() - 1
    recommended[positions] = item_ids.lookup(lists["item"], "item")
    liked = gains.with_values(scale.is_liked(test.interactions.take_rows(users).data))
    likes_any = liked.row_sums() > 0
    to_test_index = np.append(test.items.get_indexer(item_ids), -1)
    scores, user_ndcg = {}, {}
    for method, rankings in ((MODEL, recommended), (POPULAR, popular.items)):
        user_ndcg[method] = ndcg(to_test_index[rankings], gains)
        scores[method] = {
            "ndcg": float(user_ndcg[method].mean()),
            "recall": float(recall(to_test_index[rankings], gains).mean()),
            "coverage": len(np.unique(rankings[rankings >= 0])) / len(item_ids),
        }
        if scale.feedback == "ratings" and likes_any.any():
            user_ndcg[method] = ndcg(to_test_index[rankings], liked)[likes_any]
            scores[method]["ndcg_liked"] = float(user_ndcg[method].mean())
    gain = user_ndcg[MODEL] - user_ndcg[POPULAR]
    standard_error = float(gain.std(ddof=1) / len(gain) ** 0.5) if len(gain) > 1 else 1.0
    scores[MODEL] |= {"ndcg_gain": float(gain.mean()), "ndcg_gain_error": standard_error}
    return scores
