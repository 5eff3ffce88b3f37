"""Content-based filtering: a network for users and one for items, trained together."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils import check_random_state

from steepest.core.errors import SteepestError, require_extra
from steepest.core.threads import serial_blas
from steepest.core.validation import check_choice, check_number
from steepest.recommend.base import Progress, Recommender
from steepest.recommend.events import FEEDBACKS, Events, Scale
from steepest.recommend.features import FeatureEncoder, FeatureTable
from steepest.recommend.histories import AUDIENCE_FACTORS, Deriver, Inputs, InputSource, score_unit
from steepest.recommend.ids import Ids
from steepest.recommend.interest import list_judges
from steepest.recommend.log import Log, read_log
from steepest.recommend.metrics import event_losses
from steepest.recommend.sides import Catalogue, Items, Side, Users, pair_scores
from steepest.recommend.tuning import Fold, ListJudge, choose_rating_weight, make_folds

if TYPE_CHECKING:
    from steepest.recommend.towers import Towers

_PARTS = 5  # Each part of the events is predicted from features that the other parts give.
_FEWEST_STEPS_OF_PATIENCE = 150


class TwoTower(Recommender):
    """A user network and an item network map features to vectors of one length.

    Their dot product, added to the user's and the item's mean, is the rating; for binary feedback
    its sigmoid is the chance of engagement. A second pair of networks learns who meets what, for
    the lists. Both sides' features are extended with some derived from the events, so either
    table may be left out. Items and users that have features need no events. It needs the
    ``neural`` extra.

    Parameters
    ----------
    feedback : "ratings", "binary" or "implicit"
    n_factors : int
        The length of the vectors.
    hidden_layer_sizes : tuple of int
        The ReLU layers of each tower.
    max_iter, n_iter_no_change : int
        The most epochs, and how many may pass without a better validation score. The best weights
        are kept.

    Attributes
    ----------
    user_ids_, item_ids_ : the ids of the events and of the feature tables.
    validation_ : list of dicts, one for each epoch.
    """

    validation_: list[dict[str, Any]]
    n_iter_: int
    encoders_: tuple[Any, ...]
    user_features_: np.ndarray
    item_summaries_: np.ndarray
    towers_: dict[str, Any]
    deriver_: Deriver

    def __init__(
        self,
        feedback: str = "ratings",
        n_factors: int = 32,
        *,
        hidden_layer_sizes: tuple[int, ...] = (128,),
        learning_rate: float = 0.002,
        batch_size: int = 256,
        max_iter: int = 100,
        n_iter_no_change: int = 3,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.feedback = feedback
        self.n_factors = n_factors
        self.hidden_layer_sizes = hidden_layer_sizes
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        frame: Any,
        y: Any = None,
        *,
        item_features: Any = None,
        user_features: Any = None,
        on_progress: Progress | None = None,
    ) -> Self:
        """Learn from ``user``, ``item``, ``rating`` (unless implicit) and, if any, ``timestamp``.

        A feature table has an ``item`` or ``user`` column, and any numbers, categories, dates,
        text and lists. Several rows for one id are a list too.
        """
        require_extra("neural", "TwoTower", "jax", "optax", "equinox")
        check_choice("feedback", self.feedback, FEEDBACKS)
        check_number("n_factors", self.n_factors, 1, 1024, whole=True)
        check_number("learning_rate", self.learning_rate, 0, 10, above=True)
        check_number("batch_size", self.batch_size, 2, 16_384, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True)
        log = read_log(frame, self.feedback, y)
        user_ids, user_encoder, own = _described(user_features, "user", log.users)
        item_ids, item_encoder, content = _described(item_features, "item", log.items)
        events = log.within(user_ids, item_ids)
        scale = Scale.of(events, self.feedback)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        fold = next(iter(make_folds(events, rng, most=1)), None)
        with serial_blas():
            source = InputSource(fold.train if fold else events, scale, own, content, rng)
            judge = list_judges([fold], scale, rng, self.n_jobs)[0] if fold else None
            towers = self._train(source, fold, judge, rng, on_progress or (lambda *_: None))
            self.towers_, self.scale_, self.deriver_ = towers, scale, source.deriver
            weight = 0.0 if self.feedback == "implicit" else 1 / scale.spread
            if fold and judge and weight:
                interest, rating = (
                    self._pair(head, source.given(fold.train)[:2]) for head in towers
                )
                weight = choose_rating_weight(
                    lambda weight: judge.blend(interest, rating, weight), scale.spread / 3
                )
            users, items, self.item_summaries_ = source.given(events)
        self.encoders_, self.user_features_ = (user_encoder, item_encoder), own
        popularity = (scale.liking(events).column_sums() / len(log.users)).astype(np.float32)
        self.users_ = Users(user_ids, events, *self._sides(0, users))
        self.items_ = Items(item_ids, popularity, *self._sides(1, items), weight)
        self.catalogue_ = Catalogue()
        return self

    def _train(
        self,
        source: InputSource,
        fold: Fold | None,
        judge: ListJudge | None,
        rng: np.random.Generator,
        on_progress: Progress,
    ) -> "Towers":
        from steepest.recommend.towers import Batch, Context, TowerTraining

        train, scale = source.train, source.deriver.scale
        whole = source.given(train)[:2]
        widths = whole[0].features.shape[1], whole[1].features.shape[1]
        hidden = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        training = TowerTraining(self.feedback, widths, hidden, self.n_factors, rng)
        liking = scale.liking(train).amounts
        events = Batch(train.owners(), train.others, train.amounts, liking, np.ones_like(liking))
        log_chance = np.log((train.with_values(None).column_sums() + 1e-3) / len(train))
        constants = log_chance.astype(np.float32), np.float32(score_unit(scale))
        steps = _PARTS * -(-len(train) // (_PARTS * self.batch_size))
        patience = max(self.n_iter_no_change, _FEWEST_STEPS_OF_PATIENCE // steps)
        self.scale_ = scale
        self.validation_: list[dict[str, float]] = []
        best = training.towers()
        records, last_gain = dict.fromkeys(best, -np.inf), 0
        for epoch in range(self.max_iter):
            on_progress(epoch / (epoch + 8), f"Epoch {epoch + 1}")
            for part in np.array_split(rng.permutation(len(train)), _PARTS):
                others = np.ones(len(train), bool)
                others[part] = False
                context = Context(*source.for_training(others, rng), *constants)
                batches = Batch(*(column[part] for column in events))
                training.learn(batches, context, self.batch_size, self.learning_rate)
            self.towers_ = training.towers()
            pairs = {head: self._pair(head, whole) for head in best}
            if not all(np.isfinite(side.vectors).all() for pair in pairs.values() for side in pair):
                raise SteepestError("Training diverged. Lower learning_rate.")
            scores = dict.fromkeys(best, float(epoch))  # Without validation, the last is kept.
            if fold and judge:
                scores = self._validate(pairs, fold.held, judge)
            for head in best:
                if scores[head] > records[head]:
                    if scores[head] > records[head] + 1e-3 * abs(scores[head]):
                        last_gain = epoch
                    best[head], records[head] = self.towers_[head], scores[head]
            if epoch - last_gain >= patience:
                break
        self.n_iter_ = epoch + 1
        return best

    def _validate(
        self, pairs: dict[str, tuple[Side, Side]], held: Events, judge: ListJudge
    ) -> dict[str, float]:
        """Each head's score, higher being better."""
        by_user = judge(*pairs["interest"])
        scores = {"interest": float(by_user.sum() / max(len(by_user), 1))}
        entry = {"epoch": len(self.validation_) + 1, "ndcg": scores["interest"]}
        if "rating" in pairs:
            raw = pair_scores(*pairs["rating"], held.owners(), held.others)
            is_binary = self.feedback == "binary"
            loss = float(event_losses(raw, held.amounts, is_binary).mean(dtype=np.float64))
            scores["rating"] = -loss
            entry |= {"log_loss": loss} if is_binary else {"rmse": (2 * loss) ** 0.5}
        self.validation_.append(entry)
        return scores

    def _side(self, head: str, side: int, inputs: Inputs) -> Side:
        vectors = self.towers_[head][side].outputs(inputs.features)
        if head == "interest":
            return Side(vectors, inputs.interest_bias)
        return Side(
            vectors * np.float32(score_unit(self.scale_) if side else 1), inputs.rating_bias
        )

    def _pair(self, head: str, inputs: tuple[Inputs, Inputs]) -> tuple[Side, Side]:
        return self._side(head, 0, inputs[0]), self._side(head, 1, inputs[1])

    def _sides(self, side: int, inputs: Inputs) -> tuple[Side, Side | None]:
        rating = self._side("rating", side, inputs) if "rating" in self.towers_ else None
        return self._side("interest", side, inputs), rating

    def _as_interest(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-scores.clip(-80, 80)))

    def _place(self, ids: Ids, history: Events) -> tuple[Side, Side | None]:
        rows = self.users_.ids.find(ids)
        return self._user_sides(history, self.user_features_[rows] * (rows >= 0)[:, None])

    def _user_sides(self, history: Events, own: np.ndarray) -> tuple[Side, Side | None]:
        item_bias = (self.items_.rating or self.items_.interest).bias
        return self._sides(0, self.deriver_.users(history, own, self.item_summaries_, item_bias))

    def extend(self, *, item_features: Any = None, user_features: Any = None) -> Self:
        """Add items and users that have come since ``fit``, by their features alone.

        Nothing is retrained, and ids that the model knows already are passed over.
        """
        self._check_fitted()
        users, items = self.users_, self.items_
        user_ids, new_users, own = _newcomers(user_features, "user", users.ids, self.encoders_[0])
        item_ids, new_items, content = _newcomers(
            item_features, "item", items.ids, self.encoders_[1]
        )
        history = Log(users.ids, items.ids, users.history).within(user_ids, item_ids)
        if len(content):
            no_events = Events(np.zeros(1, np.int64), np.zeros(0, np.int32), len(content))
            audience = np.zeros((len(content), AUDIENCE_FACTORS), np.float32)
            sides = self._sides(1, self.deriver_.items(no_events, content, audience))
            summaries = np.hstack([self.deriver_.summaries(content), audience])
            self.item_summaries_ = _woven(self.item_summaries_, summaries, new_items)
            popularity = _woven(items.popularity, np.zeros(len(content)), new_items)
            interest, rating = _woven_sides((items.interest, items.rating), sides, new_items)
            self.items_ = Items(item_ids, popularity, interest, rating, items.rating_weight)
            self.catalogue_ = self.catalogue_.of_rows(items.ids.find(item_ids))
        self.users_ = replace(users, ids=user_ids, history=history)
        if len(own):
            sides = self._user_sides(history.of_rows(np.flatnonzero(new_users)), own)
            sides = _woven_sides((users.interest, users.rating), sides, new_users)
            self.users_ = Users(user_ids, history, *sides)
            self.user_features_ = _woven(self.user_features_, own, new_users)
        return self


def _described(source: Any, noun: str, rated: Ids) -> tuple[Ids, FeatureEncoder | None, np.ndarray]:
    """All ids of one side, and their features."""
    if source is None:
        return rated, None, np.zeros((len(rated), 0), np.float32)
    table = FeatureTable.read(source, noun, rated)
    ids, encoder = rated.joined(table.ids), table.encoder()
    return ids, encoder, encoder.encode(table, ids)


def _newcomers(
    source: Any, noun: str, known: Ids, encoder: FeatureEncoder | None
) -> tuple[Ids, np.ndarray, np.ndarray]:
    """All ids, a mask of the new ones among them, and the features of those."""
    if source is None:
        return known, np.zeros(len(known), bool), np.zeros((0, 0), np.float32)
    if encoder is None:
        raise SteepestError(f"The model was fitted without {noun} features. Fit again with them.")
    table = FeatureTable.read(source, noun)
    ids = known.joined(table.ids)
    is_new = known.find(ids) < 0
    return ids, is_new, encoder.encode(table, table.ids)[table.ids.find(ids)[is_new]]


def _woven(old: np.ndarray, new: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    both = np.empty((len(is_new), *old.shape[1:]), old.dtype)
    both[~is_new], both[is_new] = old, new
    return both


def _woven_sides(old: tuple, new: tuple, is_new: np.ndarray) -> tuple:
    return tuple(
        mine and Side(*(_woven(*parts, is_new) for parts in zip(mine, added, strict=True)))
        for mine, added in zip(old, new, strict=True)
    )
