"""The anomaly detector."""

from dataclasses import KW_ONLY, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, column_or_1d

from steepest.anomaly import density, epsilon
from steepest.anomaly.density import MixtureGroup
from steepest.anomaly.ensemble import count_full_covariances, fit_ensemble
from steepest.anomaly.fitting import DensityConfig, fit_gaussian, fit_mixture
from steepest.anomaly.logs import in_long_fault, widen_drift
from steepest.anomaly.skew import SKEW_SAMPLE_ROWS, SkewTransform
from steepest.anomaly.trimming import TrimmedSample
from steepest.core.array_types import RandomStateLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator, estimator_dataclass
from steepest.core.linalg.moments import Moments
from steepest.core.partition_inputs import partition_moments, unlabelled_rows
from steepest.core.partitions import Partitions
from steepest.core.threads import map_threads, serial_blas
from steepest.core.validation import check_choice, check_number, check_predict_X

MODELS = ("ensemble", "per-feature", "full", "mixture")
_N_FOLDS = 5
_MIN_HOLDOUT_ROWS = 10_000  # With this many rows, one split calibrates ε as well as five folds.
_MAX_DRIFT = 10  # How much deeper below the median a log's ε may lie than a shuffled log's.
_MAX_FULL_FEATURES = 4096
_MAX_SAMPLE_VALUES = 2**22


@estimator_dataclass()
class GaussianDetector(OutlierMixin, Estimator):
    """Learn the density p(x) of (mostly) normal rows; a row is an anomaly when p(x) < ε.

    Parameters
    ----------
    model : {"ensemble", "per-feature", "full", "mixture"}, default="ensemble"
        ``"per-feature"``: a product of one Gaussian for each feature (variances divided by m).
        ``"full"``: one Gaussian with a full covariance, which sees unusual combinations.
        ``"mixture"``: several of those, fitted by EM, for normal rows with several modes.
        ``"ensemble"``: a weighted geometric mean of the first, of two mixtures, and of narrow
        kernels at up to 4,000 training rows, which the fitted detector then holds.
    n_components : int or None, default=None
        The number of Gaussians in ``"mixture"``. ``None`` chooses up to 16 by BIC.
    unskew : bool or "auto", default="auto"
        Make skewed features more Gaussian with a log or a root. Densities stay in the features'
        own units. ``"auto"`` does so for every model but ``"per-feature"``.
    trim : float or "auto", default="auto"
        The share of the most outlying training rows to leave out, in case they are anomalies; the
        ensemble also drops its smallest components, up to that share. ``"auto"`` is 0.03 for the
        ensemble, and otherwise 0.
    false_alarm_rate : float, default=0.01
        The share of new normal rows that may be flagged. It sets ε, from rows held out of the fit.
    time_ordered : bool, default=False
        Whether the rows are a log, oldest first. ε is then set on later rows, as fits to their past
        score them. The ensemble has no kernels, and leaves room for the features that wander.
    log_epsilon : float or None, default=None
        log ε, in place of the one from ``false_alarm_rate``. See also ``choose_epsilon``.
    random_state : int, RandomState or None, default=0
        Seeds the sampling of rows and the starts of the mixtures.
    n_jobs : int or None, default=None
        The number of threads; ``None`` is every core. It does not change the result.

    Attributes
    ----------
    offset_ : float
        log ε.
    mean_ : ndarray of shape (n_features,)
        The mean of the training rows.
    var_ : ndarray of shape (n_features,)
        Their variance.
    n_components_ : int
        The number of Gaussians, in all mixtures together.
    unskew_ : SkewTransform or None
        The corrections of skew.
    n_features_in_ : int
        The number of features.
    """

    model: str = "ensemble"
    _: KW_ONLY
    n_components: int | None = None
    unskew: bool | str = "auto"
    trim: float | str = "auto"
    false_alarm_rate: float = 0.01
    time_ordered: bool = False
    log_epsilon: float | None = None
    random_state: RandomStateLike = 0
    n_jobs: int | None = None

    n_features_in_: int = field(init=False)
    mixture_groups_: list[MixtureGroup] = field(init=False)
    n_components_: int = field(init=False)
    offset_: float = field(init=False)
    mean_: np.ndarray = field(init=False)
    var_: np.ndarray = field(init=False)

    def fit(self, X: ArrayLike | Partitions, y: None = None) -> Self:
        """``y`` is not used: keep known anomalies out of ``X``, for ``choose_epsilon``."""
        data = unlabelled_rows(self, X)
        moments = data.sum(partition_moments, True, self.n_jobs)
        config = self._config(data.rows, data.features, moments)

        is_single_gaussian = self.model in ("per-feature", "full")
        n_holdout = self._holdout_size(data.rows, is_single_gaussian)
        cross_validates = self.log_epsilon is None and not n_holdout
        # One untrimmed Gaussian needs only sums over the partitions. The rest need an array.
        fits_from_sums = is_single_gaussian and not (config.trim or cross_validates)
        n_sample = SKEW_SAMPLE_ROWS * config.unskew if fits_from_sums else self._sample_size(data)
        indices = _random_indices(data.rows, n_holdout + n_sample, config.seed)
        sample = np.empty((0, data.features))  # The held-out rows come first.
        if len(indices):
            sample = np.ascontiguousarray(data.take(indices).X)
        if self.time_ordered and config.trim:
            is_kept = ~in_long_fault(sample, indices)
            sample, indices = sample[is_kept], indices[is_kept]

        def fit_without_first(n_excluded: int) -> list[MixtureGroup]:
            if not fits_from_sums:
                return _fit_density(sample[n_excluded:], indices[n_excluded:], config)
            transform = SkewTransform.fit(sample[n_holdout:]) if config.unskew else None
            excluded = indices[:n_excluded] if n_excluded else None
            return fit_gaussian(data, transform, config, excluded)

        with serial_blas():
            groups = self.mixture_groups_ = fit_without_first(n_holdout)
            self.n_components_ = sum(group.n_components for group in groups)
            if self.log_epsilon is not None:
                self.offset_ = float(self.log_epsilon)
            elif cross_validates:
                self._cross_validate(sample, indices, config)
            else:
                held_out = sample[:n_holdout]
                scores = density.log_density(groups, held_out, self.n_jobs)
                if is_single_gaussian:
                    # One Gaussian cannot overfit this many rows, so ε holds after a refit on all.
                    self.mixture_groups_ = fit_without_first(0)
                self._calibrate(scores, held_out if is_single_gaussian else None, config)
        self.mean_, self.var_ = moments.mean, moments.scatter / moments.weight
        return self

    @by_partition
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """log p(x): higher is more normal."""
        X = check_predict_X(self, X)
        return density.log_density(self.mixture_groups_, X, self.n_jobs)

    @by_partition
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """log p(x) - log ε: negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    @by_partition
    def predict(self, X: ArrayLike) -> np.ndarray:
        """-1 for an anomaly, 1 for a normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @by_partition
    def explain(self, X: ArrayLike) -> np.ndarray:
        """How much each feature lowers each row's score: (rows, features)."""
        X = check_predict_X(self, X)
        return density.feature_contributions(self.mixture_groups_, X, self.n_jobs)

    def choose_epsilon(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Set ε for the best F1 on validation rows.

        ``y`` is 1 for an anomaly and 0 otherwise or, as from ``predict``, -1 and 1.
        """
        scores, labels = computed(self.score_samples(X), y)
        labels = column_or_1d(labels)
        check_consistent_length(scores, labels)
        classes = set(np.unique(labels).tolist())
        if classes not in ({0, 1}, {-1, 1}):
            raise SteepestError(
                "y must have both anomalies and normal rows: as 1 and 0, or as -1 and 1."
            )
        self.offset_ = epsilon.for_best_f1(scores, labels == (1 if 0 in classes else -1))
        return self

    @property
    def unskew_(self) -> SkewTransform | None:
        return self.mixture_groups_[-1].skew_transform

    def _config(self, n_rows: int, n_features: int, moments: Moments) -> DensityConfig:
        """Check the parameters, and resolve those that are "auto"."""
        is_ensemble = self.model == "ensemble"
        trim = 0.03 * is_ensemble if self.trim == "auto" else self.trim
        check_choice("model", self.model, MODELS)
        check_choice("unskew", self.unskew, ("auto", True, False))
        check_number("n_components", self.n_components, 1, n_rows, whole=True, optional=True)
        check_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5, above=True)
        check_number("log_epsilon", self.log_epsilon, optional=True)
        check_number("trim", trim, 0, 0.45)
        if self.model in ("full", "mixture") and n_features > _MAX_FULL_FEATURES:
            raise SteepestError(
                f"A full covariance takes at most {_MAX_FULL_FEATURES:,} features, not "
                f"{n_features:,}. Use the model 'ensemble' or 'per-feature'."
            )
        return DensityConfig(
            model=self.model,
            n_components=(
                count_full_covariances(n_rows, n_features) if is_ensemble else self.n_components
            ),
            unskew=self.model != "per-feature" if self.unskew == "auto" else bool(self.unskew),
            trim=float(trim),
            time_ordered=bool(self.time_ordered),
            moments=moments,
            seed=int(check_random_state(self.random_state).randint(2**31)),
            n_jobs=self.n_jobs,
        )

    def _holdout_size(self, n_rows: int, is_single_gaussian: bool) -> int:
        """Enough rows for about 50 false alarms, but at most a quarter; 0 if folds serve."""
        has_no_use = is_single_gaussian and self.log_epsilon is not None
        if n_rows < _MIN_HOLDOUT_ROWS or self.time_ordered or has_no_use:
            return 0
        return int(min(n_rows // 4, max(_MIN_HOLDOUT_ROWS, 50 / self.false_alarm_rate)))

    def _sample_size(self, data: Partitions) -> int:
        """How many rows the fit needs as one array."""
        # More rows than these would not improve mixtures of a fixed size.
        enough = max(_MIN_HOLDOUT_ROWS, 40 * data.features)
        if self.model == "ensemble":
            return enough
        return data.rows if data.whole else max(enough, _MAX_SAMPLE_VALUES // data.features)

    def _cross_validate(self, X: np.ndarray, positions: np.ndarray, config: DensityConfig) -> None:
        """Set ε from fits to parts of ``X``."""
        n_components = self.n_components_ if self.model == "mixture" else config.n_components
        config = replace(config, n_components=n_components, n_jobs=1)
        rows = np.arange(len(X))
        held_out = [rows % _N_FOLDS == fold for fold in range(min(_N_FOLDS, len(X)))]
        if by_time := self.time_ordered and len(X) > 1:
            # Each fit scores all that follows it, as the final one will be used for long.
            starts = np.quantile(positions, np.linspace(0.5, 1, _N_FOLDS, endpoint=False))
            held_out = [held_out[0], *(positions > start for start in starts)]

        def score_fold(is_held_out: np.ndarray) -> np.ndarray:
            groups = _fit_density(X[~is_held_out], positions[~is_held_out], config)
            return density.log_density(groups, X[is_held_out], 1)

        # A small fit spends its time in Python, where threads would contend for the GIL.
        n_jobs = self.n_jobs if X.size > 20_000 else 1
        scores = map_threads(score_fold, held_out, n_jobs)
        self._calibrate(np.concatenate(scores[1:] if by_time else scores), X, config)
        if by_time:
            # One break in the log's past, such as a new sensor, must not hide all that follows.
            shuffled = epsilon.for_false_alarm_rate(scores[0], self.false_alarm_rate, config.trim)
            median = float(np.median(scores[0]))
            self.offset_ = max(self.offset_, median - _MAX_DRIFT * max(median - shuffled, 1))

    def _calibrate(self, scores: np.ndarray, X: np.ndarray | None, config: DensityConfig) -> None:
        """Set ε from held-out ``scores``. If other fits gave them, ``X`` holds their rows.

        Counts have tied scores, and each fit puts a tie a little elsewhere. The final fit's own
        quantile keeps the whole tie from falling just below ε.
        """
        samples = [scores]
        if X is not None:
            samples.append(density.log_density(self.mixture_groups_, X, self.n_jobs))
        rate = self.false_alarm_rate
        offset = min(epsilon.for_false_alarm_rate(one, rate, config.trim) for one in samples)
        self.offset_ = offset - 1e-9 * (1 + abs(offset))  # Nor may rounding put it there.

    def _check_loaded(self) -> None:
        if hasattr(self, "mixture_groups_"):
            widths = {len(group.mean) for group in self.mixture_groups_}
            if widths != {self.n_features_in_}:
                raise SteepestError("its densities do not fit its features")


def _fit_density(X: np.ndarray, positions: np.ndarray, config: DensityConfig) -> list[MixtureGroup]:
    """``positions`` are the numbers that the rows of ``X`` had before they were shuffled."""
    if config.model == "ensemble":
        return fit_ensemble(widen_drift(X, positions) if config.time_ordered else X, config)
    if config.trim:
        X = X[TrimmedSample(X, config.trim).is_inlier]
    transform = SkewTransform.fit(X) if config.unskew else None
    if config.model == "mixture":
        return fit_mixture(X, transform, config)
    return fit_gaussian(Partitions.of(X), transform, config)


def _random_indices(n_rows: int, size: int, seed: int) -> np.ndarray:
    """At most ``size`` distinct rows in random order, without permuting millions to get a few."""
    rng = np.random.default_rng(seed)
    if n_rows > 4 * size:
        return rng.choice(n_rows, size, replace=False)
    return rng.permutation(n_rows)[:size]
