"""The anomaly detector."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d

from steepest.anomaly import density, epsilon
from steepest.anomaly.density import View
from steepest.anomaly.ensemble import covariance_count, fit_ensemble
from steepest.anomaly.fitting import Recipe, fit_gaussian, fit_mixture
from steepest.anomaly.skew import SAMPLE_ROWS, Unskew
from steepest.anomaly.trimming import Trimmed
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import partition_moments, unlabelled_rows
from steepest.core.partitions import Partitions
from steepest.core.saved import IfSet
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import check_choice, check_number, check_predict_X

MODELS = ("ensemble", "per-feature", "full", "mixture")
_FOLDS = 5
_ROWS_TO_HOLD_OUT = 10_000  # From this many on, one split calibrates ε as well as five folds.
_MOST_FULL_FEATURES = 4096
_MOST_SAMPLE_CELLS = 2**22


class GaussianDetector(OutlierMixin, BaseEstimator):
    """Learn the density p(x) of (mostly) normal rows; a row is an anomaly when p(x) < ε.

    Parameters
    ----------
    model
        ``"per-feature"``: one Gaussian a feature, with the variance's divisor m, multiplied.
        ``"full"``: one Gaussian with a full covariance, which sees odd combinations.
        ``"mixture"``: several of those, fitted by EM, for normal rows with several modes.
        ``"ensemble"``: a weighted geometric mean of the first and of several mixtures.
    n_components
        The Gaussians of ``"mixture"``. ``None`` chooses up to 16 by BIC.
    unskew
        Make skewed features more Gaussian with a log or a root. Densities stay in the features'
        own units. ``"auto"`` does so for every model but ``"per-feature"``.
    trim
        The share of the oddest training rows to leave out, in case they are anomalies; the
        ensemble also drops its smallest components, up to that share. ``"auto"`` is 0.03 for the
        ensemble, and otherwise 0.
    false_alarm_rate
        The share of new normal rows that may be flagged. It sets ε, from rows held out of the fit.
    log_epsilon
        log ε, if you want to set it yourself. See also ``choose_epsilon``.

    Attributes
    ----------
    offset_ : log ε
    mean_, var_ : (features,) of the training rows
    n_components_ : the number of Gaussians, in all members together
    unskew_ : the corrections of skew, or ``None``
    """

    n_features_in_: int
    views_: list[View]
    n_components_: int
    offset_: float
    mean_: IfSet[np.ndarray]
    var_: IfSet[np.ndarray]

    def __init__(
        self,
        model: str = "ensemble",
        *,
        n_components: int | None = None,
        unskew: bool | str = "auto",
        trim: float | str = "auto",
        false_alarm_rate: float = 0.01,
        log_epsilon: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.unskew = unskew
        self.trim = trim
        self.false_alarm_rate = false_alarm_rate
        self.log_epsilon = log_epsilon
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> "GaussianDetector":
        """``y`` is not used: keep known anomalies out of ``X``, for ``choose_epsilon``."""
        rows = unlabelled_rows(self, X)
        sums = rows.sum(partition_moments, True, self.n_jobs)
        recipe = self._recipe(rows.rows, rows.features)
        is_large, is_single = rows.rows >= _ROWS_TO_HOLD_OUT, self.model in ("per-feature", "full")
        by_folds = self.log_epsilon is None and not is_large
        by_sums = is_single and not (recipe.trim or by_folds)
        held = 0
        if is_large and not (is_single and self.log_epsilon is not None):
            held = int(min(rows.rows // 4, max(_ROWS_TO_HOLD_OUT, 50 / self.false_alarm_rate)))
        sample = SAMPLE_ROWS * recipe.unskew if by_sums else self._sample_size(rows)
        order = _shuffled(rows.rows, held + sample, recipe.seed)
        X = np.ascontiguousarray(rows.take(order).X) if len(order) else np.empty((0, rows.features))

        def fitted(left_out: int) -> list[density.View]:
            if not by_sums:
                return _fit_density(X[left_out:], recipe)
            unskew = Unskew.fit(X[held:]) if recipe.unskew else None
            return fit_gaussian(rows, unskew, recipe, order[:left_out] if left_out else None)

        with serial_blas():
            self.views_ = fitted(held)
            self.n_components_ = sum(len(m.shares) for view in self.views_ for m in view.mixtures)
            if self.log_epsilon is not None:
                self.offset_ = float(self.log_epsilon)
            else:
                scores = (
                    self._out_of_fold(X, recipe)
                    if by_folds
                    else density.log_density(self.views_, X[:held], self.n_jobs)
                )
                rate = self.false_alarm_rate
                self.offset_ = epsilon.for_false_alarm_rate(scores, rate, recipe.trim)
            if held and is_single:  # So few parameters cannot overfit that many rows: ε stays true.
                self.views_ = fitted(0)
        self.mean_, self.var_ = sums.mean, sums.scatter / sums.weight
        return self

    @by_partition
    def score_samples(self, X: Any) -> np.ndarray:
        """log p(x): higher is more normal."""
        X = check_predict_X(self, X)
        return density.log_density(self.views_, X, self.n_jobs)

    @by_partition
    def decision_function(self, X: Any) -> np.ndarray:
        """log p(x) - log ε: negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    @by_partition
    def predict(self, X: Any) -> np.ndarray:
        """-1 for an anomaly, 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @by_partition
    def explain(self, X: Any) -> np.ndarray:
        """How much each feature lowers each row's score: (rows, features)."""
        X = check_predict_X(self, X)
        return density.blame(self.views_, X, self.n_jobs)

    def choose_epsilon(self, X: Any, y: Any) -> "GaussianDetector":
        """Set ε for the best F1 on validation rows.

        ``y`` is 1 for an anomaly and 0 otherwise or, as from ``predict``, -1 and 1.
        """
        scores, y = computed(self.score_samples(X), y)
        y = column_or_1d(y)
        check_consistent_length(scores, y)
        labels = set(np.unique(y).tolist())
        if labels not in ({0, 1}, {-1, 1}):
            raise SteepestError(
                "y must have both anomalies and normal rows: as 1 and 0, or as -1 and 1."
            )
        self.offset_ = epsilon.for_best_f1(scores, y == (1 if 0 in labels else -1))
        return self

    @property
    def unskew_(self) -> Any:
        return self.views_[-1].unskew

    def _check_loaded(self) -> None:
        for view in vars(self).get("views_", ()):
            widths = {len(view.mean), len(view.scale), *(m.means.shape[1] for m in view.mixtures)}
            if widths != {self.n_features_in_} or len(view.mixtures) != len(view.weights):
                raise SteepestError("its densities do not fit its features")

    def _sample_size(self, rows: Partitions) -> int:
        """How many rows the fit needs as one array."""
        # More rows than these would not improve mixtures of a fixed size.
        enough = max(_ROWS_TO_HOLD_OUT, 40 * rows.features)
        if self.model == "ensemble":
            return enough
        return rows.rows if rows.whole else max(enough, _MOST_SAMPLE_CELLS // rows.features)

    def _out_of_fold(self, X: np.ndarray, recipe: Recipe) -> np.ndarray:
        folds = np.arange(len(X)) % _FOLDS
        components = self.n_components_ if self.model == "mixture" else recipe.components
        recipe = replace(recipe, components=components, n_jobs=1)

        def scores(fold: int) -> np.ndarray:
            return density.log_density(_fit_density(X[folds != fold], recipe), X[folds == fold], 1)

        # On few rows the time goes to Python, and threads would only wait for each other.
        n_jobs = self.n_jobs if X.size > 20_000 else 1
        return np.concatenate(map_threads(scores, range(min(_FOLDS, len(X))), n_jobs))

    def _recipe(self, rows: int, features: int) -> Recipe:
        check_choice("model", self.model, MODELS)
        check_choice("unskew", self.unskew, ("auto", True, False))
        check_number("n_components", self.n_components, 1, rows, whole=True, optional=True)
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5, above=True)
        check_number("log_epsilon", self.log_epsilon, optional=True)
        trim: Any = 0.03 * (self.model == "ensemble") if self.trim == "auto" else self.trim
        check_number("trim", trim, 0, 0.45)
        if self.model in ("full", "mixture") and features > _MOST_FULL_FEATURES:
            raise SteepestError(
                f"A full covariance takes at most {_MOST_FULL_FEATURES:,} features, not "
                f"{features:,}. Use the model 'ensemble' or 'per-feature'."
            )
        unskew = self.model != "per-feature" if self.unskew == "auto" else bool(self.unskew)
        seed = int(check_random_state(self.random_state).randint(2**31))
        is_ensemble = self.model == "ensemble"
        components = covariance_count(rows, features) if is_ensemble else self.n_components
        return Recipe(self.model, components, unskew, trim, seed, self.n_jobs)


def _fit_density(X: np.ndarray, recipe: Recipe) -> list[density.View]:
    if recipe.model == "ensemble":
        return fit_ensemble(X, recipe)
    if recipe.trim:
        X = X[Trimmed(X, recipe.trim).kept]
    unskew = Unskew.fit(X) if recipe.unskew else None
    if recipe.model == "mixture":
        return fit_mixture(X, unskew, recipe)
    return fit_gaussian(Partitions.of(X), unskew, recipe)


def _shuffled(rows: int, count: int, seed: int) -> np.ndarray:
    """At most ``count`` row numbers in random order, without listing millions to get a few."""
    rng = np.random.default_rng(seed)
    if rows > 4 * count:
        return rng.choice(rows, count, replace=False)
    return rng.permutation(rows)[:count]
