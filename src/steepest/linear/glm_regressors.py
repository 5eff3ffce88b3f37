"""Sparse and generalised linear regression, as scikit-learn estimators."""

from dataclasses import KW_ONLY, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from steepest.core import losses
from steepest.core.array_types import MatrixLike, MonotonicCst, RandomStateLike
from steepest.core.dask_predictions import by_partition, computed
from steepest.core.errors import SteepestError
from steepest.core.estimator import estimator_dataclass
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.validation import check_choice, check_loaded_shapes
from steepest.linear.base import LeastSquaresModel, LinearModel
from steepest.linear.cost import Family
from steepest.linear.glm import fit_regression, tweedie_family

_COMMON_DOC = """fit_intercept : bool, default=True
        ``False`` keeps b at 0. It is never penalised.
    monotonic_cst : array or dict, default=None
        1 for a feature whose coefficient must not be negative, -1 for one that must not be
        positive, and 0 for the others; or a dict of those by name.
    tol : float, default=1e-4
        The fit stops when a step would lower J by less than ``tol**2`` of J.
    max_iter : int, default={max_iter}
        The most steps. Stopping short gives a warning.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    n_jobs : int, default=None
        The number of threads; ``None`` is every core.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,){targets}
        The weights w.
    intercept_ : float
        The intercept b.
    n_iter_ : int
        The steps taken.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame."""
_SPARSE_DOC = """positive : bool, default=False
        Keep every coefficient at 0 or above.
    precompute : bool, default=False
        ``True`` always works from X'X. Otherwise that is done where it saves time.
    copy_X : bool, default=True
        X is never changed, whichever this is.
    selection : "cyclic", default="cyclic"
        The order of the coordinates. "random" is not offered.
    random_state : int, RandomState or None, default=None
        As in scikit-learn, the cyclic order has no use for it.
    """ + _COMMON_DOC.format(max_iter=1000, targets=" or (n_targets, n_features)")
_GLM_DOC = """alpha : float, default=1.0
        The penalty, for J = mean deviance / 2 + α (l1_ratio Σ|w| + ½ (1 - l1_ratio) Σw²).
    l1_ratio : float, default=0.0
        The share of the penalty that is L1.
    solver : {"auto", "lbfgs", "newton-cholesky"}, default="auto"
        All mean Newton's method, which needs no scaled features.
    verbose : int, default=0
        Above 0, print J at each step.
    """ + _COMMON_DOC.format(max_iter=100, targets="")


@estimator_dataclass()
class _SparseRegression(LeastSquaresModel):
    alpha: float = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    positive: bool = False
    monotonic_cst: MonotonicCst = None
    precompute: bool = False
    copy_X: bool = True
    tol: float = 1e-4
    max_iter: int = 1000
    warm_start: bool = False
    selection: str = "cyclic"
    random_state: RandomStateLike = None
    n_jobs: int | None = None

    def fit(
        self,
        X: MatrixLike | Partitions,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        self._start_fit()
        check_choice("selection", self.selection, ("cyclic",))
        if not isinstance(self.precompute, bool | np.bool_):
            raise SteepestError("precompute must be True or False. X'X itself is not taken.")
        check_choice("positive", self.positive, (True, False))
        alphas, l1_ratio = self._penalty()
        rows = self._training_rows(X, y, sample_weight, multi_output=True, y_numeric=True)
        n_targets = int(np.prod(np.shape(rows.head.y)[1:]))
        options = self._solver_options(n_targets)
        if self.positive and options.signs.min() < 0:
            raise SteepestError("positive=True contradicts a -1 in monotonic_cst.")
        options = replace(options, signs=options.signs | self.positive, use_gram=self.precompute)
        paths = [
            fit_regression(
                rows.derive(_one_target, k),
                self._family(),
                alphas,
                l1_ratio,
                replace(options, start=None if options.start is None else options.start[[k]]),
            )
            for k in range(n_targets)
        ]
        coef, intercept, n_iter = (np.concatenate(parts) for parts in zip(*paths, strict=True))
        self.coef_, self.n_iter_ = coef if n_targets > 1 else coef[0], int(n_iter.max())
        self.intercept_ = intercept if n_targets > 1 else float(intercept[0])
        return self


def _one_target(partition: Partition, target: int) -> Rows:
    y = np.asarray(partition.y).reshape(partition.rows, -1)[:, target]
    return Rows(X=partition.X, y=y, weights=partition.weights)


@estimator_dataclass(kw_only=True)
class ElasticNet(_SparseRegression):
    __doc__ = f"""f = w·x + b, minimising J = (1/2m) Σ(f - y)² + α (r Σ|w| + ½ (1 - r) Σw²).

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty α. It depends on the features' units.
    l1_ratio : float, default=0.5
        The share r of the penalty that is L1, which sets coefficients to exactly 0.
    {_SPARSE_DOC}
    """

    l1_ratio: float = 0.5


class Lasso(_SparseRegression):
    __doc__ = f"""f = w·x + b, minimising J = (1/2m) Σ(f - y)² + α Σ|w|, so that many w are 0.

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty α. It depends on the features' units.
    {_SPARSE_DOC}
    """

    l1_ratio: ClassVar[float] = 1.0


@estimator_dataclass(kw_only=True)
class _GeneralisedRegression(RegressorMixin, LinearModel):
    alpha: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    monotonic_cst: MonotonicCst = None
    solver: str = "auto"
    tol: float = 1e-4
    max_iter: int = 100
    warm_start: bool = False
    verbose: int = 0
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.power != 0
        return tags

    def fit(
        self,
        X: MatrixLike | Partitions,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """For an exposure, give y divided by it, and the exposure as ``sample_weight``."""
        self._start_fit()
        check_choice("solver", self.solver, ("auto", "lbfgs", "newton-cholesky"))
        family, (alphas, l1_ratio) = self._family(), self._penalty()
        rows = self._training_rows(X, y, sample_weight, y_numeric=True)
        path = fit_regression(rows, family, alphas, l1_ratio, self._solver_options(1))
        self.coef_, self.intercept_ = path.coef[0], float(path.intercept[0])
        self.n_iter_ = int(path.n_iter[0])
        return self

    @by_partition
    def predict(self, X: MatrixLike) -> np.ndarray:
        raw = self._raw_predict(X)
        return np.exp(raw, out=raw) if self._family().loss == losses.TWEEDIE else raw

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """D², the share of the deviance that is explained."""
        y, predictions, weights = computed(y, self.predict(X), sample_weight)
        return d2_tweedie_score(y, predictions, sample_weight=weights, power=self.power)

    def _family(self) -> Family:
        check_choice("link", link := getattr(self, "link", "log"), ("auto", "identity", "log"))
        return tweedie_family(self.power, link)

    def _check_loaded(self) -> None:
        if hasattr(self, "coef_"):
            check_loaded_shapes(self, coef_=(self.n_features_in_,))


class PoissonRegressor(_GeneralisedRegression):
    __doc__ = f"""The mean of a count or a rate, as exp(w·x + b), by Poisson's deviance.

    Parameters
    ----------
    {_GLM_DOC}
    """

    power: ClassVar[float] = 1.0


class GammaRegressor(_GeneralisedRegression):
    __doc__ = f"""The mean of an amount above 0, as exp(w·x + b), by the gamma deviance.

    Parameters
    ----------
    {_GLM_DOC}
    """

    power: ClassVar[float] = 2.0


@estimator_dataclass(kw_only=True)
class TweedieRegressor(_GeneralisedRegression):
    __doc__ = f"""A linear model whose target's variance grows as a power of its mean.

    Parameters
    ----------
    power : float, default=0.0
        0 is the normal distribution, 1 Poisson's, 2 the gamma and 3 the inverse Gaussian. Between 1
        and 2 it suits amounts that are often exactly 0, such as insurance claims.
    link : {{"auto", "identity", "log"}}, default="auto"
        "log" predicts exp(w·x + b). "auto" is that, unless ``power`` is 0.
    {_GLM_DOC}
    """

    power: float = 0.0
    link: str = "auto"
