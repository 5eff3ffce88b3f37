"""An honest score for a recommender: held-out events, and the baselines beside it."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.validation import check_number
from steepest.recommend.base import Recommender
from steepest.recommend.events import Events
from steepest.recommend.ids import Ids
from steepest.recommend.log import Log, read_log
from steepest.recommend.metrics import ndcg, recall, relevant

MODEL, POPULAR = "model", "most popular"
_MOST_USERS = 20_000


class Split(NamedTuple):
    """Frames in the form that ``fit`` takes. ``kind`` is "time" or "random"."""

    train: pl.DataFrame
    test: pl.DataFrame
    history: pl.DataFrame | None  # The first events of users who came after the training period.
    kind: str


def split(
    frame: Any, feedback: str = "ratings", test_size: float = 0.2, random_state: int = 0
) -> Split:
    """Hold out the latest events, or random ones if there are no times to tell them apart.

    Repeated pairs are merged first. A user who first appears after the cut has the earlier half of
    their events as ``history``, to be placed by without retraining, and is tested on the rest.
    """
    check_number("test_size", test_size, 0, 0.9, above=True)
    log = read_log(frame, feedback)
    events = log.events
    if len(events) < 2:
        raise SteepestError("One event cannot be split. Give more.")
    held_count = min(max(1, round(test_size * len(events))), len(events) - 1)
    is_held, is_history, kind = None, np.zeros(len(events), bool), "time"
    if events.times is not None:
        cut = np.partition(events.times, -held_count)[-held_count]
        choices = events.times >= cut, events.times > cut  # Equal times stay on one side.
        is_held = min(choices, key=lambda later: abs(int(later.sum()) - held_count))
        owners = events.owners()
        ranks = np.empty(len(events), np.int64)
        ranks[np.lexsort((events.times, owners))] = np.arange(len(events)) - events.starts[owners]
        is_new = events.kept(~is_held).counts == 0
        is_history = is_new[owners] & (ranks < events.counts[owners] // 2)
    if is_held is None or not held_count / 20 < is_held.sum() < 0.95 * len(events):
        is_held = np.random.default_rng(random_state).permutation(len(events)) < held_count
        is_history, kind = np.zeros(len(events), bool), "random"

    def part(mask: np.ndarray) -> pl.DataFrame:
        return Log(log.users, log.items, events.kept(mask)).frame()

    history = part(is_history) if is_history.any() else None
    return Split(part(~is_held), part(is_held & ~is_history), history, kind)


def evaluate(
    model: Recommender, test: Any, n: int = 10, *, history: Any = None
) -> dict[str, dict[str, float]]:
    """Scores on held-out events, by name: "model", "most popular", and the means if there are any.

    ``rmse`` (``log_loss`` for binary feedback) is over all events. ``ndcg`` and ``recall`` are for
    lists of ``n``, with every held-out item relevant; ``ndcg_liked`` counts only ratings at or
    above the mean. ``coverage`` is the share of the catalogue in any list. The model's
    ``ndcg_gain`` over the most popular has the standard error ``ndcg_gain_error``. For ratings
    that gain is in ``ndcg_liked``: listing an item that the user went on to dislike is no success.
    """
    model._check_fitted()
    feedback = model.scale_.feedback
    held = read_log(test, feedback)
    people, rows = model._people(held.users, history)
    scores = _list_scores(model, held, people.history.of_rows(rows), n, history)
    if feedback == "implicit":
        return scores
    owners, values, trained = held.events.owners(), held.events.amounts, model.users_.history
    mean, is_binary = model.scale_.mean, feedback == "binary"
    counts = np.append(trained.with_values(None).column_sums(), 0)  # -1 finds the last.
    extra = (counts == 0) | is_binary
    item_means = (np.append(trained.column_sums(), 0) + extra * mean) / (counts + extra)
    pairs = held.users.values[owners], held.items.values[held.events.others]
    predictions = {
        MODEL: model.predict(*pairs, history=history),
        "mean": np.full(len(values), mean),
        "item mean": item_means[model.items_.ids.find(held.items)][held.events.others],
        "user mean": model._user_means(people, rows)[owners],
    }
    for name, predicted in predictions.items():
        error = {"rmse": float(np.sqrt(np.mean((predicted - values) ** 2)))}
        if is_binary:
            chances = np.where(values > 0, predicted, 1 - predicted).clip(1e-9)
            error = {"log_loss": float(-np.log(chances).mean())} | error
        scores[name] = error | scores.get(name, {})
    return scores


def trivial_scores(scores: dict[str, dict[str, float]]) -> dict[str, tuple[str, float]]:
    """For each measure that ``evaluate`` gave, the best baseline and its score."""
    trivial = {}
    for measure in scores[MODEL]:
        rivals = [(name, row[measure]) for name, row in scores.items() if measure in row][1:]
        if rivals:  # Only errors have several.
            trivial[measure] = min(rivals, key=lambda rival: rival[1])
    return trivial


def _list_scores(
    model: Recommender, held: Log, seen: Events, n: int, history: Any
) -> dict[str, dict[str, float]]:
    scale, catalogue = model.scale_, model.items_.ids
    gains = relevant(held.events, scale.feedback)
    users = np.flatnonzero(gains.row_sums() > 0)
    if not len(users):
        return {MODEL: {}, POPULAR: {}}
    users = users[:: -(-len(users) // _MOST_USERS)]
    asked, gains, seen = Ids(held.users.values[users]), gains.of_rows(users), seen.of_rows(users)
    counts = relevant(model.users_.history, scale.feedback).column_sums()
    popular = ItemIndex(np.zeros((len(counts), 1)), counts).best(
        np.zeros((len(users), 1)), n, excluded=(seen.starts, seen.others)
    )
    frame, own = model.recommend(asked.values, n, history=history), np.full_like(popular.items, -1)
    places = asked.positions(frame["user"], "user"), frame["rank"].to_numpy() - 1
    own[places] = catalogue.positions(frame["item"], "item")
    liked = gains.with_values(scale.is_liked(held.events.of_rows(users).amounts))
    likes_any, in_test = liked.row_sums() > 0, np.append(held.items.find(catalogue), -1)
    scores, by_user = {}, {}
    for name, lists in ((MODEL, own), (POPULAR, popular.items)):
        by_user[name] = ndcg(in_test[lists], gains)
        scores[name] = {
            "ndcg": float(by_user[name].mean()),
            "recall": float(recall(in_test[lists], gains).mean()),
            "coverage": len(np.unique(lists[lists >= 0])) / len(catalogue),
        }
        if scale.feedback == "ratings" and likes_any.any():
            by_user[name] = ndcg(in_test[lists], liked)[likes_any]
            scores[name]["ndcg_liked"] = float(by_user[name].mean())
    gain = by_user[MODEL] - by_user[POPULAR]
    error = float(gain.std(ddof=1) / len(gain) ** 0.5) if len(gain) > 1 else 1.0
    scores[MODEL] |= {"ndcg_gain": float(gain.mean()), "ndcg_gain_error": error}
    return scores
