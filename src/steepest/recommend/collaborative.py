"""Collaborative filtering: vectors for users and items, learned from the events alone."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from steepest.core.errors import SteepestError
from steepest.core.saved import IfSet
from steepest.core.validation import check_choice, check_number
from steepest.recommend.base import Progress, Recommender
from steepest.recommend.events import FEEDBACKS, Events, Scale
from steepest.recommend.factorisation import (
    USERS,
    USUAL_SHRINKAGE,
    Factorisation,
    InterestFactorisation,
    RatingFactorisation,
    Settings,
)
from steepest.recommend.features import FeatureTable
from steepest.recommend.ids import Ids
from steepest.recommend.interest import (
    NEW_USER_STEPS,
    InterestRule,
    Weighting,
    list_judges,
    noise_level,
    starting_settings,
    tune_interest,
    with_items_met,
)
from steepest.recommend.log import read_log
from steepest.recommend.sides import Catalogue, Items, Side, Users
from steepest.recommend.tuning import Fold, Trial, choose_rating_weight, climb, make_folds
from steepest.report import Line, Lines

MOST_FACTORS = 1020
_RATING_FACTORS, _INTEREST_FACTORS = 32, 64
_SWEEPS, _WARM_SWEEPS, _DESCENT_STEPS = 10, 6, 300
# Events too few to validate on would vanish under the λ that suits noise.
_TOY_SHARE = 0.15


class CollaborativeFilter(Recommender):
    """User j's rating of item i is w_j·x_i + b_j + μ_i; for binary feedback, its sigmoid.

    The cost is half the squared error (or the cross-entropy) over the observed events, plus
    (λ/2)(Σw² + Σx²). Implicit feedback is weighted least squares over all pairs. For ratings and
    binary feedback an implicit model is fitted too, since lists need it.

    Parameters
    ----------
    feedback : "ratings", "binary" or "implicit"
        Numbers on any scale; 1 for engaged and 0 for shown but ignored; or clicks and purchases,
        where an optional ``rating`` is an amount.
    n_factors : int, optional
        The length of w and x: by default 32. For implicit feedback 64, or 128 where items are
        many and the vectors still small.
    regularization : float, optional
        λ. By default it is chosen on validation events.
    confidence, damping : float
        An implicit event weighs 1 + ``confidence``, by default chosen on validation events.
        ``damping``, from 0 to 1, lowers that for users with many events.
    normalization : "shrunk", "plain" or None
        μ_i is the item's mean, shrunk where ratings are few; exactly its mean; or 0.
    solver : "als" or "gradient_descent"
        Descent is far slower, and keeps ``cost_history_``. Its ``learning_rate`` adapts if unset.
    max_iter : int, optional
        Sweeps of the last fit (6 after tuning, otherwise 10), or steps of descent (300).

    Attributes
    ----------
    user_ids_, item_ids_ : the ids, in the order of the arrays below.
    user_factors_, item_factors_ : w and x, (users, factors) and (items, factors).
    user_bias_, item_means_ : b and μ.
    regularization_, confidence_ : the values used.
    bias_shrinkage_ : at most this many ratings at the mean are added to each user's, to shrink b.
    validation_ : list of dicts, one for each setting tried.
    """

    validation_: list[dict[str, Any]]
    regularization_: float
    confidence_: float
    normalization_: str | None
    interest_rule_: InterestRule
    bias_shrinkage_: IfSet[float]
    cost_history_: IfSet[Any]

    def __init__(
        self,
        feedback: str = "ratings",
        n_factors: int | None = None,
        *,
        regularization: float | None = None,
        confidence: float | None = None,
        damping: float = 0.5,
        normalization: str | None = "shrunk",
        solver: str = "als",
        learning_rate: float | None = None,
        max_iter: int | None = None,
        random_state: Any = 0,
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
        check_choice("feedback", self.feedback, FEEDBACKS)
        check_number("n_factors", self.n_factors, 1, MOST_FACTORS, whole=True, optional=True)
        check_number("regularization", self.regularization, 0, 1e18, optional=True)
        check_number("confidence", self.confidence, 0, 1e6, optional=True)
        check_number("damping", self.damping, 0, 1)
        check_choice("normalization", self.normalization, ("shrunk", "plain", None))
        check_choice("solver", self.solver, ("als", "gradient_descent"))
        check_number("learning_rate", self.learning_rate, 0, above=True, optional=True)
        check_number("max_iter", self.max_iter, 1, whole=True, optional=True)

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

        ``frame`` may also be a path or a sparse matrix, and ``y`` the ratings. With
        ``item_features``, a table with an ``item`` column, x is those features, and only the
        users' side is learned.
        """
        self._check_parameters()
        if user_features is not None:
            raise SteepestError("CollaborativeFilter learns no user features. Use TwoTower.")
        report = on_progress or (lambda fraction, text: None)
        log = read_log(frame, self.feedback, y)
        item_ids, features = log.items, None
        if item_features is not None:
            table = FeatureTable.read(item_features, "item", log.items)
            item_ids = log.items.joined(table.ids)
            features = table.encoder(MOST_FACTORS - 2).encode(table, item_ids)
        events = log.within(log.users, item_ids)
        scale = Scale.of(events, self.feedback)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        is_implicit = self.feedback == "implicit"
        is_settled = is_implicit and None not in (self.regularization, self.confidence)
        folds = [] if is_settled else make_folds(events, rng)
        judges = list_judges(folds, scale, rng, self.n_jobs)
        popularity = (scale.liking(events).column_sums() / len(log.users)).astype(np.float32)
        weighting = Weighting.of(events, scale, self.damping)
        self.validation_: list[dict[str, Any]] = []

        def new_interest(part: Events) -> Factorisation:
            if not is_implicit:
                return InterestFactorisation(weighting(part), _INTEREST_FACTORS, None, self.n_jobs)
            fixed = None if features is None else _with_fame(features, scale.liking(part))
            is_cheap = part.columns > 1000 and sum(part.shape) < 100_000
            factors = self.n_factors or _INTEREST_FACTORS * (2 if is_cheap else 1)
            return InterestFactorisation(weighting(part), factors, fixed, self.n_jobs)

        def new_rating(part: Events) -> RatingFactorisation:
            factors = self.n_factors or _RATING_FACTORS
            return RatingFactorisation(
                part, scale, factors, self.normalization, features, self.n_jobs
            )

        report(0.05, "Choosing settings")
        given = (self.regularization if is_implicit else None, self.confidence)
        weight = 0.0 if is_implicit else 0.2 / scale.spread
        if folds:
            record: list[tuple[Settings, float]] = []
            fits = [new_interest(fold.train) for fold in folds]
            tuned = tune_interest(fits, judges, given, rng, record)
            self.validation_ += [{"part": "interest", **s._asdict(), "ndcg": v} for s, v in record]
            interest = tuned.fits[0]
        else:
            interest = new_interest(events)
            interest.settings = starting_settings(events, *given)
            if given[0] is None:
                interest.settings = _for_toy(interest.settings)
        rating: Any = None
        if not is_implicit:
            report(0.4, "Choosing settings")
            if folds:
                rated = self._tune_rating([new_rating(fold.train) for fold in folds], folds, rng)
                pairs = [
                    (a.sides(), b.sides()) for a, b in zip(tuned.fits, rated.fits, strict=True)
                ]
                weight = choose_rating_weight(
                    lambda weight: np.concatenate(
                        [one.blend(*pair, weight) for one, pair in zip(judges, pairs, strict=True)]
                    ),
                    scale.spread,
                )
                rating = rated.fits[0]
            else:
                rating = new_rating(events)
                rating.settings = self._rating_start(rating, _TOY_SHARE)
        report(0.7, "Fitting")
        if folds:
            interest.use(weighting(events))
        self._finish(interest, rng, is_warm=bool(folds), is_main=is_implicit)
        (users, items), rated_users, rated_items = interest.sides(), None, None
        if rating is not None:
            rating.use(events)
            self._finish(rating, rng, is_warm=bool(folds), is_main=True)
            rated_users, rated_items = rating.sides()
            self.bias_shrinkage_ = rating.shrinkage[USERS]
        self.regularization_ = (rating or interest).settings.regularization
        self.confidence_ = interest.settings.confidence
        self.normalization_ = self.normalization
        self.interest_rule_ = InterestRule.of(interest, weighting)
        self.scale_, self.catalogue_ = scale, Catalogue()
        self.users_ = Users(log.users, events, users, rated_users)
        self.items_ = Items(item_ids, popularity, items, rated_items, weight, features)
        return self

    def _rating_start(self, fit: Any, share: float = 1.0) -> Settings:
        if self.regularization is not None:
            return Settings(self.regularization)
        if not fit.learns_items:  # Ridge regression on given features, whatever the ratings' unit.
            return Settings(share * fit.factors)
        return Settings(share * fit.scale.spread * noise_level(fit.events[USERS]))

    def _tune_rating(
        self, fits: list[Factorisation], folds: list[Fold], rng: np.random.Generator
    ) -> Trial:
        def score(at: int, fit: Factorisation) -> np.ndarray:
            held = folds[at].held
            return -fit.losses(fit.scores(held), held.amounts)[0]

        record: list[tuple[Settings, float]] = []
        step = 1.3 if fits[0].learns_items else 2.0
        moves = [(1 / step, 1.0)] if self.regularization is None else []
        best = climb(fits, score, self._rating_start(fits[0]), moves, rng, record)
        for settings, value in record:
            is_binary = self.feedback == "binary"
            error = {"log_loss": -value} if is_binary else {"rmse": (-2 * value) ** 0.5}
            self.validation_.append({"part": "rating", "regularization": settings[0], **error})
        return best

    def _finish(self, fit: Any, rng: np.random.Generator, is_warm: bool, is_main: bool) -> None:
        """The last fit, on all events. The solver and its limit are for the main model alone."""
        if is_main and self.solver == "gradient_descent":
            fit.restart(rng)
            costs = fit.descend(self.max_iter or _DESCENT_STEPS, self.learning_rate)
            self.cost_history_ = np.array(costs)
            if isinstance(fit, InterestFactorisation):
                fit.align(USERS)
            return
        if hasattr(self, "cost_history_"):
            del self.cost_history_
        fit.shake(rng, 0.2 if is_warm else 1.0)
        sweeps = (is_main and self.max_iter) or (_WARM_SWEEPS if is_warm else _SWEEPS)
        fit.sweep(sweeps, steps=2 if is_warm else 3)

    def _place(self, ids: Ids, history: Events) -> tuple[Side, Side | None]:
        items = self.items_
        interest = self.interest_rule_.place(history, items.interest, self.n_jobs)
        if items.rating is None:
            return interest, None
        events, met = with_items_met(history)
        theirs = items.rating.take(met)
        fit = RatingFactorisation(
            events, self.scale_, 0, self.normalization_, theirs.vectors, self.n_jobs
        )
        fit.fix_means(theirs.bias)
        fit.settings = Settings(self.regularization_)
        if self.scale_.feedback == "ratings":
            fit.shrinkage[USERS] = getattr(self, "bias_shrinkage_", USUAL_SHRINKAGE)
        for _ in range(8 if self.scale_.feedback == "binary" else 1):  # Newton's steps.
            fit.solve(USERS, 0.0, NEW_USER_STEPS)
        return interest, fit.sides()[USERS]

    @property
    def user_factors_(self) -> np.ndarray:
        return (self.users_.rating or self.users_.interest).vectors

    @property
    def item_factors_(self) -> np.ndarray:
        return (self.items_.rating or self.items_.interest).vectors

    @property
    def user_bias_(self) -> np.ndarray:
        return (self.users_.rating or self.users_.interest).bias

    @property
    def item_means_(self) -> np.ndarray:
        return (self.items_.rating or self.items_.interest).bias

    def plot_cost(self) -> Any:
        """The cost at each step of gradient descent, as a Matplotlib figure."""
        if "cost_history_" not in vars(self):
            raise SteepestError('There is no cost history. Fit with solver="gradient_descent".')
        line = Line("", np.arange(len(self.cost_history_)), self.cost_history_)
        return Lines("Cost during descent", [line], x_label="step", y_label="cost J").figure()

    def describe(self) -> dict[str, Any]:
        chosen = {"regularization": self.regularization_, "confidence": self.confidence_}
        return super().describe() | chosen


def _for_toy(settings: Settings) -> Settings:
    return settings._replace(regularization=_TOY_SHARE * settings.regularization)


def _with_fame(features: np.ndarray, liking: Events) -> np.ndarray:
    """Given features say nothing of how often an item is chosen, so that becomes one more."""
    fame = np.sqrt(liking.column_sums())
    return np.column_stack([features, np.ones(len(fame)), fame / (fame.std() or 1)])
