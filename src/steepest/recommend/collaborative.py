"""Collaborative filtering: user and item factors, learned from the interactions alone."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.core.progress import OnProgress, no_progress
from steepest.core.saved import IfSet
from steepest.core.validation import check_choice, check_number
from steepest.recommend.autoencoder import affordable_rank, encode, fit_autoencoder, mix_users
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import InteractionsLike, read_dataset
from steepest.recommend.embeddings import (
    USERS,
    EmbeddingPair,
    Embeddings,
    FittedItems,
    FittedUsers,
    ItemMetadata,
    blend,
    mean_preferences,
)
from steepest.recommend.factorisation import (
    FOLD_IN_CG_STEPS,
    ALSHyperparameters,
    ImplicitFactorisation,
    MatrixFactorisation,
    RatingFactorisation,
    RatingFit,
)
from steepest.recommend.ids import IdMap
from steepest.recommend.implicit_feedback import (
    ConfidenceWeighting,
    ImplicitFoldIn,
    default_hyperparameters,
)
from steepest.recommend.interactions import FEEDBACK_TYPES, FeedbackScale, Interactions
from steepest.recommend.rating_fits import RatingFitter
from steepest.recommend.side_features import SideFeatures
from steepest.recommend.tuning import (
    SMALL_DATA_PENALTY,
    InteractionFold,
    NDCGScorer,
    blend_scorer,
    choose_autoencoder_weight,
    choose_rating_weight,
    line_search,
    make_folds,
)
from steepest.report import Line, Lines
from steepest.tables.formats.sources import TableLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_FACTORS = 1020  # With the four extra columns of RatingFactorisation, a row is 1,024 floats.
_RATING_FACTORS, _IMPLICIT_FACTORS = 28, 64  # Each fills its padded row.
_ALS_ITERATIONS, _WARM_ALS_ITERATIONS, _DESCENT_STEPS = 10, 6, 300


class CollaborativeFilter(Recommender):
    """User j's rating of item i is w_j·x_i + b_j + μ_i; for binary feedback, its sigmoid.

    The cost is half the squared error (or the cross-entropy) over the observed interactions, plus
    (λ/2)(Σw² + Σx²). Implicit feedback is weighted least squares over all pairs. For ratings and
    binary feedback an implicit model is fitted too, because ranking needs it.

    By default, ratings are fitted by Gibbs sampling, which needs no λ, and implicit feedback is
    blended with an item-item model where that makes better lists.

    Parameters
    ----------
    feedback : {"ratings", "binary", "implicit"}, default="ratings"
        Numbers on any scale; 1 for engaged and 0 for shown but ignored; or clicks and purchases,
        where an optional ``rating`` is an amount.
    n_factors : int, default=None
        The length of w and x, at most 1,020. By default 28; for implicit feedback 64, or 128 with
        over 1,000 items and under 100,000 users and items together. An autoencoder adds its own.
    regularization : float, default=None
        λ. By default it is inferred by Gibbs sampling, or chosen on validation interactions.
    confidence : float, default=None
        In the implicit model an interaction has the weight 1 + ``confidence``, and every other
        pair the weight 1. By default it is chosen on validation interactions.
    damping : float, default=0.5
        From 0 to 1. A user's confidence is proportional to their number of interactions to the
        power of ``-damping``.
    normalization : {"shrunk", "plain"} or None, default="shrunk"
        μ_i is the item's mean, shrunk where ratings are few; exactly its mean; or 0.
    solver : {"auto", "als", "gradient_descent"}, default="auto"
        "auto" is Gibbs sampling for 50 or more ratings with "shrunk" normalisation, unless
        ``regularization`` or ``item_features`` is given. Otherwise it is "als", alternating least
        squares. Gradient descent is far slower, and keeps ``cost_history_``.
    learning_rate : float, default=None
        The step size of gradient descent. By default it adapts.
    max_iter : int, default=None
        Iterations of the final fit. By default 100 Gibbs sweeps, down to 15 for large data; 6 of
        ALS after tuning, 10 without tuning; or 300 steps of gradient descent.
    random_state : int, RandomState or None, default=0
        Seeds the initial factors, the sampling and the validation folds.
    n_jobs : int, default=None
        The number of threads; by default, all cores. The model does not depend on it.

    Attributes
    ----------
    user_ids_ : ndarray of shape (users,)
        The ids, in the order of the user arrays below.
    item_ids_ : ndarray of shape (items,)
        The ids, in the order of the item arrays below.
    user_factors_ : ndarray of shape (users, factors)
        w.
    item_factors_ : ndarray of shape (items, factors)
        x.
    user_bias_ : ndarray of shape (users,)
        b.
    item_means_ : ndarray of shape (items,)
        μ.
    item_vectors_ : ndarray of shape (items, dimensions)
        The vectors whose distances ``similar_items`` compares.
    regularization_ : float
        The λ used. After Gibbs sampling, the users' penalty beside ``item_variance_``.
    confidence_ : float
        The confidence used.
    autoencoder_weight_ : float
        The autoencoder's share of the score. Not set if there is none.
    item_variance_ : ndarray of shape (factors,)
        The posterior variance of x, averaged over the ratings. Each of a user's ratings adds it to
        the penalty on w. Set only by Gibbs sampling.
    bias_shrinkage_ : float
        At most this many ratings at the mean are added to each user's, to shrink b. Not set for
        implicit feedback.
    validation_ : list of dict
        The hyperparameters and the validation score of each trial.
    cost_history_ : ndarray of shape (steps + 1,)
        The cost during gradient descent. Not set for ALS.
    """

    validation_: list[dict[str, str | float]]
    regularization_: float
    confidence_: float
    normalization_: str | None
    implicit_fold_in_: ImplicitFoldIn
    autoencoder_weight_: IfSet[float]
    item_variance_: IfSet[np.ndarray]
    bias_shrinkage_: IfSet[float]
    cost_history_: IfSet[np.ndarray]

    def __init__(
        self,
        feedback: str = "ratings",
        n_factors: int | None = None,
        *,
        regularization: float | None = None,
        confidence: float | None = None,
        damping: float = 0.5,
        normalization: str | None = "shrunk",
        solver: str = "auto",
        learning_rate: float | None = None,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.feedback = feedback
        self.n_factors = n_factors
        self.regularization = regularization
        self.confidence = confidence
        self.damping = damping
        self.normalization = normalization
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK_TYPES)
        check_number("n_factors", self.n_factors, 1, _MAX_FACTORS, whole=True, optional=True)
        check_number("regularization", self.regularization, 0, 1e18, optional=True)
        check_number("confidence", self.confidence, 0, 1e6, optional=True)
        check_number("damping", self.damping, 0, 1)
        check_choice("normalization", self.normalization, ("shrunk", "plain", None))
        check_choice("solver", self.solver, ("auto", "als", "gradient_descent"))
        check_number("learning_rate", self.learning_rate, 0, above=True, optional=True)
        check_number("max_iter", self.max_iter, 1, whole=True, optional=True)

    def fit(
        self,
        frame: InteractionsLike,
        y: ArrayLike | None = None,
        *,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
        autoencoder_weight: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Choose the hyperparameters that are not given, then fit to all interactions.

        Parameters
        ----------
        frame : frame, path or sparse matrix
            The columns ``user``, ``item``, ``rating`` (unless implicit) and optionally
            ``timestamp``. A sparse matrix has a row for each user.
        y : array-like of shape (rows,), default=None
            The ratings, in place of the column ``rating``.
        item_features : frame or path, default=None
            A table with an ``item`` column. x is then its features, and is not learned.
        user_features : None, default=None
            Refused: only ``TwoTower`` learns from them.
        autoencoder_weight : float, default=None
            From 0 to 1, for implicit feedback: the share of the score that comes from a linear
            autoencoder, an item-item model of up to 1,024 more factors. By default it is chosen on
            validation interactions along with λ or ``confidence``, and is 0 for large data or with
            ``n_factors``, ``item_features`` or gradient descent.
        on_progress : callable, default=None
            Called with the fraction done and a description of the current step.
        """
        self._check_parameters()
        check_number("autoencoder_weight", autoencoder_weight, 0, 1, optional=True)
        if user_features is not None:
            raise SteepestError("CollaborativeFilter learns no user features. Use TwoTower.")
        on_progress = on_progress or no_progress
        dataset = read_dataset(frame, self.feedback, y)
        item_ids, features = dataset.items, None
        if item_features is not None:
            table = SideFeatures.read(item_features, "item", dataset.items)
            item_ids = dataset.items.union(table.ids)
            features = table.fit_encoder(_MAX_FACTORS - 2).transform(table, item_ids)
        interactions = dataset.reindex(dataset.users, item_ids)
        scale = FeedbackScale.fit(interactions, self.feedback)
        weighting = ConfidenceWeighting.fit(interactions, scale, self.damping)
        rng = self._new_rng()
        is_implicit = self.feedback == "implicit"
        if is_implicit and autoencoder_weight and not affordable_rank(interactions):
            raise SteepestError(
                "There are too many users, items or events for an autoencoder. "
                "Leave out `autoencoder_weight`."
            )
        needs_tuning = not is_implicit or None in (self.regularization, self.confidence)
        folds = make_folds(interactions, rng) if needs_tuning else []
        scorers = [NDCGScorer(fold, scale, rng, self.n_jobs) for fold in folds]
        # A model for each fold, or one for all the data. The first starts the final fit.
        train_sets = [fold.train for fold in folds] or [interactions]
        self.validation_ = []
        for name in ("autoencoder_weight_", "bias_shrinkage_", "item_variance_", "cost_history_"):
            self.__dict__.pop(name, None)

        on_progress(0.05, "Choosing settings")
        implicit_models = [self._implicit_model(part, weighting, features) for part in train_sets]
        implicit_models = self._tune_implicit(implicit_models, scorers, rng)
        implicit, rating, rating_weight = implicit_models[0], None, 0.0
        implicit_by_fold = [model.embeddings() for model in implicit_models[: len(folds)]]
        on_progress(0.4, "Choosing settings")
        if is_implicit:
            weight = autoencoder_weight
            if weight is None and folds and self._tunes_autoencoder(interactions, features):
                by_fold = [
                    fit_autoencoder(part, weighting, rng, self.n_jobs) for part in train_sets
                ]
                weight = choose_autoencoder_weight(blend_scorer(scorers, implicit_by_fold, by_fold))
            if weight:
                self.autoencoder_weight_ = float(weight)
        else:
            rating, by_fold = self._fit_rating(interactions, folds, scale, features, rng)
            rating_weight = 0.2 / scale.std
            if folds:
                score = blend_scorer(scorers, implicit_by_fold, by_fold)
                rating_weight = choose_rating_weight(score, scale.std)
            self.bias_shrinkage_ = rating.bias_shrinkage
            if rating.item_variance is not None:
                self.item_variance_ = rating.item_variance

        on_progress(0.7, "Fitting")
        if folds:
            implicit.set_interactions(weighting(interactions))
        self._final_fit(implicit, rng, warm_start=bool(folds), is_primary=is_implicit)
        implicit_users, implicit_items = implicit.embeddings()
        rating_users, rating_items = rating.embeddings if rating else (None, None)
        if "autoencoder_weight_" in vars(self):
            encoded, item_factors = fit_autoencoder(interactions, weighting, rng, self.n_jobs)
            implicit_users = mix_users(implicit_users, encoded, self.autoencoder_weight_)
            implicit_items = blend(implicit_items, item_factors)
        self.regularization_ = (rating or implicit.hyperparameters).regularization
        self.confidence_ = implicit.hyperparameters.confidence
        self.normalization_ = self.normalization
        self.implicit_fold_in_ = ImplicitFoldIn.from_model(implicit, weighting)
        self.scale_, self.item_metadata_ = scale, ItemMetadata()
        self.users_ = FittedUsers(
            ids=dataset.users, history=interactions, implicit=implicit_users, rating=rating_users
        )
        self.items_ = FittedItems(
            ids=item_ids,
            popularity=mean_preferences(scale.preferences(interactions), len(dataset.users)),
            implicit=implicit_items,
            rating=rating_items,
            rating_weight=rating_weight,
            features=features,
        )
        chosen = vars(self).get("autoencoder_weight_", 0.0)
        self._fit_repeats(dataset, item_features=item_features, autoencoder_weight=chosen)
        return self

    def _implicit_model(
        self, train: Interactions, weighting: ConfidenceWeighting, features: np.ndarray | None
    ) -> MatrixFactorisation:
        n_factors, item_factors = _IMPLICIT_FACTORS, None
        if self.feedback == "implicit":  # Otherwise n_factors and features are the rating model's.
            can_afford_more = train.n_columns > 1000 and sum(train.shape) < 100_000
            n_factors = self.n_factors or _IMPLICIT_FACTORS * (2 if can_afford_more else 1)
            if features is not None:
                item_factors = _append_popularity(features, weighting.scale.preferences(train))
        return ImplicitFactorisation(
            weighting(train), n_factors=n_factors, item_factors=item_factors, n_jobs=self.n_jobs
        )

    def _tune_implicit(
        self, models: list[MatrixFactorisation], scorers: list[NDCGScorer], rng: np.random.Generator
    ) -> list[MatrixFactorisation]:
        """Choose λ and the confidence by nDCG, or by rule if there are no folds."""
        regularization = self.regularization if self.feedback == "implicit" else None
        tunes_penalty = regularization is None
        train = models[0].interactions[USERS]
        start = default_hyperparameters(train, regularization, self.confidence)
        if not scorers:
            if tunes_penalty:
                start = start._replace(regularization=SMALL_DATA_PENALTY * start.regularization)
            models[0].hyperparameters = start
            return models
        directions = [ALSHyperparameters(1 / 1.4, 1.0)] if tunes_penalty else []
        if self.confidence is None:  # A higher confidence needs a higher λ.
            directions.append(ALSHyperparameters(1.8 if tunes_penalty else 1.0, 2.5))
        models, trials = line_search(
            models, lambda fold, model: scorers[fold](model.embeddings()), start, directions, rng
        )
        for hyperparameters, ndcg in trials:
            self.validation_.append({"part": "interest", **hyperparameters._asdict(), "ndcg": ndcg})
        return models

    def _tunes_autoencoder(self, interactions: Interactions, features: np.ndarray | None) -> bool:
        """Not if the user has said what the factors are, or wants to watch their cost."""
        is_free = self.n_factors is None and features is None and self.solver != "gradient_descent"
        return is_free and affordable_rank(interactions) > 0

    def _fit_rating(
        self,
        interactions: Interactions,
        folds: list[InteractionFold],
        scale: FeedbackScale,
        features: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[RatingFit, list[EmbeddingPair]]:
        """The final rating model, and each fold's embeddings."""
        n_factors = self.n_factors or _RATING_FACTORS
        fitter = RatingFitter(interactions, folds, scale, n_factors, rng, self.n_jobs)
        settings = self.feedback, self.solver, self.normalization, self.regularization
        if folds and features is None and settings == ("ratings", "auto", "shrunk", None):
            fits = fitter.sample(self.max_iter)
        else:
            final_fit = partial(self._final_fit, rng=rng, warm_start=bool(folds), is_primary=True)
            fits = fitter.solve(self.normalization, self.regularization, features, final_fit)
        self.validation_ += fitter.trials
        return fits

    def _final_fit(
        self,
        model: MatrixFactorisation,
        rng: np.random.Generator,
        warm_start: bool,
        is_primary: bool,
    ) -> None:
        """``solver`` and ``max_iter`` apply only to the primary model, the one that predicts."""
        if is_primary and self.solver == "gradient_descent":
            model.initialise(rng)
            costs = model.run_gradient_descent(self.max_iter or _DESCENT_STEPS, self.learning_rate)
            self.cost_history_ = np.array(costs)
            model.prepare_solve(USERS)  # As ALS leaves it, for folding in users.
            return
        model.perturb(rng, warm_start)
        default_n_iter = _WARM_ALS_ITERATIONS if warm_start else _ALS_ITERATIONS
        n_iter = (is_primary and self.max_iter) or default_n_iter
        model.run_als(n_iter, cg_steps=2 if warm_start else 3)

    def _fold_in(self, ids: IdMap, history: Interactions) -> tuple[Embeddings, Embeddings | None]:
        implicit = self.implicit_fold_in_(history, self.items_.implicit, self.n_jobs)
        if "autoencoder_weight_" in vars(self):
            encoded = encode(history, self.items_.implicit.vectors[:, implicit.n_factors :])
            implicit = mix_users(implicit, encoded, self.autoencoder_weight_)
        if self.items_.rating is None:
            return implicit, None
        ratings, seen = history.drop_empty_columns()
        items = self.items_.rating.take(seen)
        model = RatingFactorisation(
            ratings,
            self.scale_,
            normalization=self.normalization_,
            item_factors=items.vectors,
            n_jobs=self.n_jobs,
        )
        model.set_item_means(items.bias)
        model.hyperparameters = ALSHyperparameters(self.regularization_)
        model.item_variance = vars(self).get("item_variance_")
        if not model.is_binary:
            model.bias_shrinkage[USERS] = self.bias_shrinkage_
        for _ in range(8 if model.is_binary else 1):  # Each solve is one Newton step.
            model.solve(USERS, 0.0, FOLD_IN_CG_STEPS)
        return implicit, model.embeddings()[USERS]

    @property
    def user_factors_(self) -> np.ndarray:
        return (self.users_.rating or self.users_.implicit).vectors

    @property
    def item_factors_(self) -> np.ndarray:
        return (self.items_.rating or self.items_.implicit).vectors

    @property
    def user_bias_(self) -> np.ndarray:
        return (self.users_.rating or self.users_.implicit).bias

    @property
    def item_means_(self) -> np.ndarray:
        return (self.items_.rating or self.items_.implicit).bias

    def plot_cost(self) -> "Figure":
        """The cost at each step of gradient descent, as a Matplotlib figure."""
        if "cost_history_" not in vars(self):
            raise SteepestError('There is no cost history. Fit with solver="gradient_descent".')
        line = Line("", np.arange(len(self.cost_history_)), self.cost_history_)
        return Lines("Cost during descent", [line], x_label="step", y_label="cost J").figure()

    def describe(self) -> dict[str, Any]:
        chosen = {"regularization": self.regularization_, "confidence": self.confidence_}
        return super().describe() | chosen

    def _check_loaded(self) -> None:
        """Folding in is checked here and not tried out, which would compile the solver."""
        super()._check_loaded()
        if not self._is_fitted:
            return
        items, gram = self.items_, self.implicit_fold_in_.gram_diagonal
        n_encoded = items.implicit.n_factors - gram.size
        variance = vars(self).get("item_variance_")
        if (
            (gram.ndim, gram.dtype) != (1, np.float64)
            or not 0 < gram.size <= min(items.implicit.n_factors, _MAX_FACTORS + 1)
            or (n_encoded > 0) != ("autoencoder_weight_" in vars(self))
            or (items.rating and items.rating.n_factors > _MAX_FACTORS + 1)
            or not (variance is None or variance.shape == self.item_factors_.shape[1:])
            or (self.scale_.feedback == "ratings" and "bias_shrinkage_" not in vars(self))
        ):
            raise SteepestError("its settings for new users do not fit its factors")


def _append_popularity(features: np.ndarray, preferences: Interactions) -> np.ndarray:
    """Add an intercept and the items' popularity, which fixed features cannot express."""
    popularity = np.sqrt(preferences.column_sums())
    scaled = popularity / (popularity.std() or 1)
    return np.column_stack([features, np.ones(len(features)), scaled])
