"""Content-based filtering: a network for users and one for items, trained together."""

from dataclasses import replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError, require_extra
from steepest.core.progress import OnProgress, no_progress
from steepest.core.threads import serial_blas
from steepest.core.validation import check_choice, check_number
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import InteractionDataset, InteractionsLike, read_dataset
from steepest.recommend.embeddings import (
    ITEMS,
    USERS,
    EmbeddingPair,
    Embeddings,
    FittedItems,
    FittedUsers,
    ItemMetadata,
    is_float32_matrix,
    mean_preferences,
    pair_scores,
)
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import FEEDBACK_TYPES, FeedbackScale, Interactions
from steepest.recommend.metrics import rating_error, rating_losses
from steepest.recommend.side_features import SideFeatureEncoder, SideFeatures
from steepest.recommend.tower_inputs import (
    N_ALS_FACTORS,
    HistoryFeaturizer,
    TowerInputBuilder,
    TowerInputs,
)
from steepest.recommend.tuning import InteractionFold, NDCGScorer, choose_rating_weight, make_folds
from steepest.tables.formats.sources import TableLike

_CROSS_FITTING_FOLDS = 5  # In an epoch, each is predicted from features built from the others.
_MIN_PATIENCE_STEPS = 150  # On small data, a few epochs are too few steps to show progress.
_HeadEmbeddings = tuple[Embeddings, Embeddings | None]  # implicit, rating


@runtime_checkable
class Tower(Protocol):
    """A fitted ``neural.network.Network``. That package is imported only when it is needed."""

    def outputs(self, X: np.ndarray) -> np.ndarray: ...


class TwoTower(Recommender):
    """A user network and an item network map features to vectors of one length.

    Their dot product, added to the user's and the item's bias, is the rating; for binary feedback
    its sigmoid is the probability of engagement. A second pair of networks learns which
    interactions happen, for ranking. The features are extended with some derived from the
    interactions, so either table may be left out. Items and users that have features need no
    interactions. Fitting needs the ``neural`` extra.

    Parameters
    ----------
    feedback : {"ratings", "binary", "implicit"}, default="ratings"
        Numbers on any scale; 1 for engaged and 0 for shown but ignored; or clicks and purchases,
        where an optional ``rating`` is an amount.
    n_factors : int, default=32
        The length of the vectors, at most 1,024.
    hidden_layer_sizes : tuple of int, default=(128,)
        The ReLU layers of each tower.
    learning_rate : float, default=0.002
        The step size of Adam.
    batch_size : int, default=256
        Interactions in a step. The other items of a batch are each one's negatives.
    max_iter : int, default=100
        The maximum number of epochs.
    n_iter_no_change : int, default=3
        Stop after this many epochs without a better validation score, or more on small data. The
        best weights are kept.
    random_state : int, RandomState or None, default=0
        Seeds the initial weights, the validation set and the order of the batches.
    n_jobs : int, default=None
        The number of threads that rank items; by default, all cores.

    Attributes
    ----------
    user_ids_ : ndarray of shape (users,)
        The ids in the interactions and in the table of user features.
    item_ids_ : ndarray of shape (items,)
        The ids in the interactions and in the table of item features.
    item_vectors_ : ndarray of shape (items, dimensions)
        The vectors whose distances ``similar_items`` compares.
    n_iter_ : int
        The number of epochs run.
    validation_ : list of dict
        The validation scores after each epoch.
    """

    validation_: list[dict[str, float]]
    n_iter_: int
    towers_: dict[str, tuple[Tower, Tower]]  # by head, "implicit" or "rating"
    encoders_: tuple[SideFeatureEncoder | None, SideFeatureEncoder | None]
    featurizer_: HistoryFeaturizer
    user_features_: np.ndarray
    item_summaries_: np.ndarray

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
        random_state: int | np.random.RandomState | None = 0,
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

    def _check_parameters(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK_TYPES)
        check_number("n_factors", self.n_factors, 1, 1024, whole=True)
        check_number("learning_rate", self.learning_rate, 0, 10, above=True)
        check_number("batch_size", self.batch_size, 2, 16_384, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True)

    def fit(
        self,
        frame: InteractionsLike,
        y: ArrayLike | None = None,
        *,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Train the towers, with early stopping on a random sixth of the interactions.

        Parameters
        ----------
        frame : frame, path or sparse matrix
            The columns ``user``, ``item``, ``rating`` (unless implicit) and optionally
            ``timestamp``. A sparse matrix has a row for each user.
        y : array-like of shape (rows,), default=None
            The ratings, in place of the column ``rating``.
        item_features : frame or path, default=None
            An ``item`` column, and any numbers, categories, dates, text and lists. Several rows
            for one id are a list too.
        user_features : frame or path, default=None
            The same for users, with a ``user`` column.
        on_progress : callable, default=None
            Called with the fraction done and a description of the current step.
        """
        require_extra("neural", "TwoTower", "jax", "optax", "equinox")
        self._check_parameters()
        dataset = read_dataset(frame, self.feedback, y)
        user_ids, user_encoder, user_matrix = _fit_features(user_features, "user", dataset.users)
        item_ids, item_encoder, item_matrix = _fit_features(item_features, "item", dataset.items)
        interactions = dataset.reindex(user_ids, item_ids)
        self.scale_ = scale = FeedbackScale.fit(interactions, self.feedback)
        rng = self._new_rng()
        fold = next(iter(make_folds(interactions, rng, max_folds=1)), None)
        train = fold.train if fold else interactions
        with serial_blas():
            builder = TowerInputBuilder(train, scale, user_matrix, item_matrix, rng)
            scorer = NDCGScorer(fold, scale, rng, self.n_jobs) if fold else None
            self._train(builder, fold, scorer, rng, on_progress or no_progress)
            rating_weight = 0.0 if self.feedback == "implicit" else 1 / scale.std
            if scorer and rating_weight:
                pairs = self._embed_pairs(*builder.build(train)[:2])
                rating_weight = choose_rating_weight(
                    lambda weight: scorer(pairs["implicit"], pairs["rating"], weight), scale.std / 3
                )
            user_inputs, item_inputs, self.item_summaries_ = builder.build(interactions)
        self.encoders_ = (user_encoder, item_encoder)
        self.featurizer_, self.user_features_ = builder.featurizer, user_matrix
        implicit, rating = self._embed_heads(USERS, user_inputs)
        self.users_ = FittedUsers(
            ids=user_ids, history=interactions, implicit=implicit, rating=rating
        )
        implicit, rating = self._embed_heads(ITEMS, item_inputs)
        self.items_ = FittedItems(
            ids=item_ids,
            popularity=mean_preferences(scale.preferences(interactions), len(dataset.users)),
            implicit=implicit,
            rating=rating,
            rating_weight=rating_weight,
        )
        self.item_metadata_ = ItemMetadata()
        self._fit_repeats(dataset, item_features=item_features, user_features=user_features)
        return self

    def _train(
        self,
        builder: TowerInputBuilder,
        fold: InteractionFold | None,
        scorer: NDCGScorer | None,
        rng: np.random.Generator,
        on_progress: OnProgress,
    ) -> None:
        """Set ``towers_``. Each head keeps the weights of its own best epoch."""
        from steepest.recommend.tower_training import InteractionBatch, TowerContext, TowerTrainer

        train = builder.train
        user_inputs, item_inputs, _ = builder.build(train)
        input_sizes = user_inputs.features.shape[1], item_inputs.features.shape[1]
        hidden = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        trainer = TowerTrainer(self.feedback, input_sizes, hidden, self.n_factors, rng)
        data = InteractionBatch(
            users=train.row_indices(),
            items=train.indices,
            values=train.data,
            preferences=self.scale_.preferences(train).data,
            mask=np.ones(len(train), np.float32),
        )
        log_q = np.log((train.column_counts() + 1e-3) / len(train)).astype(np.float32)
        steps_per_fold = -(-len(train) // (_CROSS_FITTING_FOLDS * self.batch_size))
        min_patience = _MIN_PATIENCE_STEPS // (_CROSS_FITTING_FOLDS * steps_per_fold)
        self.validation_ = []
        best_towers: dict[str, tuple[Tower, Tower]] = {**trainer.towers()}
        best_scores, last_improved = dict.fromkeys(best_towers, -np.inf), 0
        for epoch in range(self.max_iter):
            on_progress(epoch / (epoch + 8), f"Epoch {epoch + 1}")
            for targets in np.array_split(rng.permutation(len(train)), _CROSS_FITTING_FOLDS):
                users, items = builder.build_for_training(targets, rng)
                context = TowerContext(users, items, log_q, np.float32(self.scale_.score_unit))
                batches = InteractionBatch(*(column[targets] for column in data))
                trainer.train(batches, context, self.batch_size, self.learning_rate)
            self.towers_ = {**trainer.towers()}
            pairs = self._embed_pairs(user_inputs, item_inputs)
            if not all(
                np.isfinite(vectors).all() for pair in pairs.values() for vectors, _ in pair
            ):
                raise SteepestError("Training diverged. Lower learning_rate.")
            scores = dict.fromkeys(pairs, float(epoch))  # Without validation, the last is kept.
            if fold and scorer:
                scores = self._validate(pairs, fold.validation, scorer)
            for head, score in scores.items():
                if score > best_scores[head] + 1e-3 * abs(score):
                    last_improved = epoch
                if score > best_scores[head]:
                    best_towers[head], best_scores[head] = self.towers_[head], score
            if epoch - last_improved >= max(self.n_iter_no_change, min_patience):
                break
        self.towers_, self.n_iter_ = best_towers, epoch + 1

    def _validate(
        self, pairs: dict[str, EmbeddingPair], validation: Interactions, scorer: NDCGScorer
    ) -> dict[str, float]:
        """Append to ``validation_``, and return each head's score. Higher is better."""
        user_ndcg = scorer(pairs["implicit"])
        scores = {"implicit": float(user_ndcg.sum() / max(len(user_ndcg), 1))}
        entry = {"epoch": len(self.validation_) + 1, "ndcg": scores["implicit"]}
        if "rating" in pairs:
            raw = pair_scores(*pairs["rating"], validation.row_indices(), validation.indices)
            is_binary = self.feedback == "binary"
            loss = float(rating_losses(raw, validation.data, is_binary).mean(dtype=np.float64))
            scores["rating"] = -loss
            entry |= rating_error(loss, is_binary)
        self.validation_.append(entry)
        return scores

    def _embed(self, head: str, side: int, inputs: TowerInputs) -> Embeddings:
        vectors = self.towers_[head][side].outputs(inputs.features)
        if head == "implicit":
            return Embeddings(vectors, inputs.implicit_bias)
        unit = self.scale_.score_unit if side == ITEMS else 1  # The towers predict in this unit.
        return Embeddings(vectors * np.float32(unit), inputs.rating_bias)

    def _embed_pairs(self, users: TowerInputs, items: TowerInputs) -> dict[str, EmbeddingPair]:
        return {
            head: (self._embed(head, USERS, users), self._embed(head, ITEMS, items))
            for head in self.towers_
        }

    def _embed_heads(self, side: int, inputs: TowerInputs) -> _HeadEmbeddings:
        rating = self._embed("rating", side, inputs) if "rating" in self.towers_ else None
        return self._embed("implicit", side, inputs), rating

    def _embed_users(self, history: Interactions, features: np.ndarray) -> _HeadEmbeddings:
        item_bias = (self.items_.rating or self.items_.implicit).bias
        inputs = self.featurizer_.user_inputs(history, features, self.item_summaries_, item_bias)
        return self._embed_heads(USERS, inputs)

    def _embed_cold_items(self, features: np.ndarray) -> tuple[_HeadEmbeddings, np.ndarray]:
        """The embeddings and the summaries of items without interactions."""
        empty = Interactions.one_per_row(np.zeros(0, np.int32), len(features))
        als_factors = np.zeros((len(features), N_ALS_FACTORS), np.float32)
        inputs = self.featurizer_.item_inputs(empty, features, als_factors)
        summaries = np.hstack([self.featurizer_.project(features), als_factors])
        return self._embed_heads(ITEMS, inputs), summaries

    def _implicit_link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-scores.clip(-80, 80)))

    def _fold_in(self, ids: IdMap, history: Interactions) -> _HeadEmbeddings:
        rows = self.users_.ids.get_indexer(ids)
        return self._embed_users(history, self.user_features_[rows] * (rows >= 0)[:, None])

    def extend(
        self, *, item_features: TableLike | None = None, user_features: TableLike | None = None
    ) -> Self:
        """Add new items and users by their features alone, without retraining.

        Parameters
        ----------
        item_features : frame or path, default=None
            With the columns that ``fit`` was given. Ids that the model knows are ignored.
        user_features : frame or path, default=None
            The same for users.
        """
        self._check_fitted()
        users, items = self.users_, self.items_
        user_ids, is_new_user, user_matrix = _new_features(
            user_features, "user", users.ids, self.encoders_[USERS]
        )
        item_ids, is_new_item, item_matrix = _new_features(
            item_features, "item", items.ids, self.encoders_[ITEMS]
        )
        dataset = InteractionDataset(users.ids, items.ids, users.history)
        history = dataset.reindex(user_ids, item_ids)
        if repeats := self._repeats:
            occasions = dataset._replace(events=repeats.occasions).reindex_events(
                user_ids, item_ids
            )
            self.repeats_ = replace(repeats, occasions=occasions)
        if len(item_matrix):
            heads, summaries = self._embed_cold_items(item_matrix)
            implicit, rating = _insert_heads(items, heads, is_new_item)
            popularity = _insert_rows(items.popularity, np.zeros(len(item_matrix)), is_new_item)
            self.items_ = replace(
                items, ids=item_ids, popularity=popularity, implicit=implicit, rating=rating
            )
            self.item_summaries_ = _insert_rows(self.item_summaries_, summaries, is_new_item)
            self.item_metadata_ = self.item_metadata_.take(items.ids.get_indexer(item_ids))
        implicit, rating = users.implicit, users.rating
        if len(user_matrix):
            heads = self._embed_users(history.take_rows(np.flatnonzero(is_new_user)), user_matrix)
            implicit, rating = _insert_heads(users, heads, is_new_user)
            self.user_features_ = _insert_rows(self.user_features_, user_matrix, is_new_user)
        self.users_ = FittedUsers(ids=user_ids, history=history, implicit=implicit, rating=rating)
        return self

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self._is_fitted and not (
            is_float32_matrix(self.user_features_, len(self.users_.ids))
            and is_float32_matrix(self.item_summaries_, len(self.items_.ids))
        ):
            raise SteepestError("its features do not fit its ids")

    def _try_out(self) -> None:
        """Also embed a new user and a new item, which must match the stored ones in width."""
        super()._try_out()
        if not self._is_fitted:
            return
        for encoder in self.encoders_:
            if encoder and encoder.table_encoder:
                encoder.table_encoder._try_out()
        user, item = (
            np.zeros((1, encoder.n_features if encoder else 0), np.float32)
            for encoder in self.encoders_
        )
        history = Interactions.one_per_row(np.zeros(1, np.int32), len(self.items_.ids))
        item_heads, summary = self._embed_cold_items(item)
        stored = self.users_.implicit, self.users_.rating, self.items_.implicit, self.items_.rating
        new = *self._embed_users(history, user), *item_heads
        if (
            [head and head.n_factors for head in new]
            != [head and head.n_factors for head in stored]
            or summary.shape[1:] != self.item_summaries_.shape[1:]
            or user.shape[1:] != self.user_features_.shape[1:]
        ):
            raise SteepestError("its towers do not fit its embeddings")


def _fit_features(
    source: TableLike | None, entity: str, known: IdMap
) -> tuple[IdMap, SideFeatureEncoder | None, np.ndarray]:
    """The ``known`` ids with those of the table, the fitted encoder, and the features of all."""
    if source is None:
        return known, None, np.zeros((len(known), 0), np.float32)
    table = SideFeatures.read(source, entity, known)
    ids, encoder = known.union(table.ids), table.fit_encoder()
    return ids, encoder, encoder.transform(table, ids)


def _new_features(
    source: TableLike | None, entity: str, known: IdMap, encoder: SideFeatureEncoder | None
) -> tuple[IdMap, np.ndarray, np.ndarray]:
    """The ``known`` ids with those of the table, a mask of the new ones, and their features."""
    if source is None:
        return known, np.zeros(len(known), bool), np.zeros((0, 0), np.float32)
    if encoder is None:
        raise SteepestError(f"The model was fitted without {entity} features. Fit again with them.")
    table = SideFeatures.read(source, entity)
    ids = known.union(table.ids)
    is_new = known.get_indexer(ids) < 0
    return ids, is_new, encoder.transform(table, table.ids)[table.ids.get_indexer(ids)[is_new]]


def _insert_rows(old: np.ndarray, new: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    rows = np.empty((len(is_new), *old.shape[1:]), old.dtype)
    rows[~is_new], rows[is_new] = old, new
    return rows


def _insert_heads(
    fitted: FittedUsers | FittedItems, heads: _HeadEmbeddings, is_new: np.ndarray
) -> _HeadEmbeddings:
    def insert(old: Embeddings, new: Embeddings) -> Embeddings:
        vectors = _insert_rows(old.vectors, new.vectors, is_new)
        return Embeddings(vectors, _insert_rows(old.bias, new.bias, is_new))

    implicit, rating = heads
    if fitted.rating and rating:
        rating = insert(fitted.rating, rating)
    return insert(fitted.implicit, implicit), rating
