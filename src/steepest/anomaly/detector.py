"""The anomaly detector."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from steepest.anomaly import density, epsilon
from steepest.anomaly.fitting import Recipe, fit_density
from steepest.core.errors import SteepestError
from steepest.core.moments import moments
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import FLOATS, check_choice, check_number, rows_to_predict

MODELS = ("ensemble", "per-feature", "full", "mixture")
_FOLDS = 5
_ROWS_TO_HOLD_OUT = 10_000  # From this many on, one split calibrates ε as well as five folds.
_MOST_FULL_FEATURES = 4096


class GaussianDetector(OutlierMixin, BaseEstimator):
    """Learn the density p(x) of (mostly) normal rows; a row is an anomaly when p(x) < ε.

    Parameters
    ----------
    model
        ``"per-feature"``: one Gaussian a feature, with the variance's divisor m, multiplied.
        ``"full"``: one Gaussian with a full covariance, which sees odd combinations.
        ``"mixture"``: several of those, fitted by EM, for normal rows with several modes.
        ``"ensemble"``: a weighted geometric mean of the first and of three mixtures.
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
        X = validate_data(self, X, dtype=FLOATS, ensure_all_finite=False, ensure_min_samples=2)
        sums = moments(X, diagonal=True, n_jobs=self.n_jobs)
        recipe = self._recipe(*X.shape)
        order = np.random.default_rng(recipe.seed).permutation(len(X))
        is_large = len(X) >= _ROWS_TO_HOLD_OUT
        wanted = max(20_000, int(min(50 / self.false_alarm_rate, len(X))))
        held, rest = np.split(order, [min(len(X) // 4, wanted) if is_large else 0])
        # More rows than these would not improve mixtures of a fixed size.
        sample = rest[: max(20_000, 100 * X.shape[1])] if self.model == "ensemble" else rest
        with serial_blas():
            self.views_ = fit_density(X[sample], recipe)
            self.n_components_ = sum(len(m.shares) for view in self.views_ for m in view.mixtures)
            if self.log_epsilon is not None:
                self.offset_ = float(self.log_epsilon)
            else:
                if is_large:
                    scores = density.log_density(self.views_, X[held], self.n_jobs)
                else:
                    scores = self._out_of_fold(X[order], recipe)
                self.offset_ = epsilon.for_false_alarm_rate(
                    scores, self.false_alarm_rate, recipe.trim
                )
            if is_large and self.model in ("per-feature", "full"):
                # So few parameters cannot overfit that many rows, and ε stays true.
                self.views_ = fit_density(X[order], recipe)
        self.mean_, self.var_ = sums.mean, sums.scatter / sums.weight
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """log p(x): higher is more normal."""
        X = rows_to_predict(self, X)
        with serial_blas():
            return density.log_density(self.views_, X, self.n_jobs)

    def decision_function(self, X: Any) -> np.ndarray:
        """log p(x) - log ε: negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an anomaly, 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> np.ndarray:
        """How much each feature lowers each row's score: (rows, features)."""
        X = rows_to_predict(self, X)
        with serial_blas():
            return density.blame(self.views_, X, self.n_jobs)

    def choose_epsilon(self, X: Any, y: Any) -> "GaussianDetector":
        """Set ε for the best F1 on validation rows.

        ``y`` is 1 for an anomaly and 0 otherwise or, as from ``predict``, -1 and 1.
        """
        y = column_or_1d(y)
        check_consistent_length(X, y)
        labels = set(np.unique(y).tolist())
        if labels not in ({0, 1}, {-1, 1}):
            raise SteepestError(
                "y must have both anomalies and normal rows: as 1 and 0, or as -1 and 1."
            )
        self.offset_ = epsilon.for_best_f1(self.score_samples(X), y == (1 if 0 in labels else -1))
        return self

    @property
    def unskew_(self) -> Any:
        return self.views_[-1].unskew

    def _out_of_fold(self, X: np.ndarray, recipe: Recipe) -> np.ndarray:
        folds = np.arange(len(X)) % _FOLDS
        recipe = replace(recipe, components=self.n_components_, n_jobs=1)

        def scores(fold: int) -> np.ndarray:
            return density.log_density(fit_density(X[folds != fold], recipe), X[folds == fold], 1)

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
        return Recipe(self.model, self.n_components, unskew, trim, seed, self.n_jobs)
