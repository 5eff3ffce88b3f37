"""Strong, quick models that show what error is achievable, and which columns carry the signal."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from steepest.automl.learners import make_learner, reference_learner
from steepest.core.settings import default_settings
from steepest.diagnosis.introspection import constraints_of
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error
from steepest.models.pipeline import feature_directions
from steepest.tables import TableEncoder

FAMILY_NAMES = {
    "boosting": "gradient boosting",
    "forest": "a random forest",
    "linear": "a linear model",
}
_MAX_RANKING_ROWS = 10_000  # Enough training rows to compare columns.
_FEW_CLASSES = 4
_MAX_FOREST_ROWS = 5000  # Above this, boosting nearly always wins, and costs less.


class ReferenceModels:
    """``trials`` holds a trial of each family. The table is encoded once, without the target.

    Unless they ``compete`` with the model, only boosting is fitted, to rank the columns.
    """

    def __init__(self, cv: ScreeningValidator, estimator: BaseEstimator, compete: bool) -> None:
        self.cv, self._compete = cv, compete
        # A rival that may break the model's constraints would show no error that is achievable.
        self._monotonic = constraints_of(estimator)
        self.trials: dict[str, Trial] = {}
        self._encoders: dict[str, BaseEstimator] = {}
        self._ablations: dict[frozenset[int], Trial] = {}
        n_rows = len(cv.folds[cv.screening_folds[0]][0])
        self._ranking_share = _MAX_RANKING_ROWS / max(n_rows, _MAX_RANKING_ROWS)
        linear = reference_learner("linear", cv, len(cv.data))
        if cv.data.frame.width:
            self._add_table_models(linear, n_rows)
        elif sparse.issparse(cv.data.X):
            self._add("linear", MaxAbsScaler(), cv.data.X, linear)
        elif isinstance(estimator, Pipeline) and len(estimator) > 1:
            # Only the user's own steps can turn texts or records into numbers.
            steps = clone(estimator[:-1]), MaxAbsScaler(), linear
            self.trials["linear"] = Trial(estimator=make_pipeline(*steps))

    def _add_table_models(self, linear: BaseEstimator, n_rows: int) -> None:
        data, n_classes = self.cv.data, self.cv.data.n_classes or 0
        share = 1.0 if self._compete else self._ranking_share
        boosting = reference_learner("boosting", self.cv, n_rows * share)
        if not self._compete and n_classes > _FEW_CLASSES:  # Each class has its own trees.
            rounds = boosting.n_estimators * _FEW_CLASSES // n_classes
            boosting.set_params(n_estimators=max(rounds, 10), learning_rate=0.2)
        if self._monotonic and not hasattr(linear, "monotonic_cst"):
            linear = make_learner("linear", self.cv, l1_ratio=0.0, alpha=1 / n_rows)
        self._add("boosting", TableEncoder("trees", data.schema), data.frame, boosting)
        if self._compete:
            self._add("linear", TableEncoder("numeric", data.schema), data.frame, linear)
        if "boosting" not in self.trials:
            return
        trial, encoder = self.trials["boosting"], self._encoders["boosting"]
        trial.share = share
        # Trees overfit a category that has few rows per level, so its codes are read as numbers.
        n_levels = np.fmax.reduce(trial.X, axis=0, initial=0) + 1
        is_categorical = encoder.categorical_ & (n_levels <= max(12, n_rows / 80))
        boosting.set_params(categorical_features=is_categorical)
        if self._compete and n_rows <= _MAX_FOREST_ROWS:
            forest = reference_learner("forest", self.cv, n_rows)
            forest.set_params(
                categorical_features=is_categorical, monotonic_cst=boosting.monotonic_cst
            )
            self._encoders["forest"] = encoder
            self.trials["forest"] = Trial(estimator=forest, X=trial.X)

    @default_settings
    def _add(self, family: str, encoder: BaseEstimator, X: Any, learner: BaseEstimator) -> None:
        try:
            with skip_on_error():
                matrix = encoder.fit_transform(X)
                matrix = matrix if sparse.issparse(matrix) else np.ascontiguousarray(matrix)
        except SkippedError:  # No column is usable.
            return
        if self._monotonic:
            learner.monotonic_cst = feature_directions(encoder, self._monotonic, matrix.shape[1])
        self._encoders[family] = encoder
        self.trials[family] = Trial(estimator=learner, X=matrix, keep_models=family == "boosting")

    def competitors(self) -> dict[str, Trial]:
        """The references that could be fitted, if they compete with the model."""
        working = {family: trial for family, trial in self.trials.items() if not trial.failures}
        return working if self._compete else {}

    def pipeline(self, family: str) -> BaseEstimator:
        """The reference as an unfitted model that takes the user's ``X``."""
        if self.trials[family].X is None:
            return clone(self.trials[family].estimator)
        return make_pipeline(clone(self._encoders[family]), clone(self.trials[family].estimator))

    def importances(self, fold: int | None = None, without: Collection[int] = ()) -> np.ndarray:
        """Each column's share of boosting's split gain, in one fold or averaged over all."""
        trial = self.ablation(without) if without else self._boosting()
        folds = self.cv.measuring_folds if fold is None else [fold]
        if trial.estimator is None:  # No column is left.
            return np.zeros(self.cv.table().width)
        self.cv.predictions(trial, folds)  # Fits the folds that have not run yet.
        by_feature = np.mean([trial.fits[k].model.feature_importances_ for k in folds], axis=0)
        columns = self._feature_columns()
        kept = columns[~np.isin(columns, list(without))]
        return np.bincount(kept, by_feature, minlength=self.cv.table().width)

    def ablation(self, columns: Collection[int]) -> Trial:
        """Boosting without these columns, on enough rows to compare columns."""
        trial = self._boosting()
        kept = ~np.isin(self._feature_columns(), list(columns))
        if kept.all() and trial.share == self._ranking_share:
            return trial
        if not kept.any():
            return self.cv.mean_model()
        if (key := frozenset(columns)) not in self._ablations:
            by_feature = {
                name: np.asarray(value)[kept]
                for name in ("categorical_features", "monotonic_cst")
                if (value := getattr(trial.estimator, name)) is not None
            }
            self._ablations[key] = Trial(
                estimator=clone(trial.estimator).set_params(**by_feature),
                X=np.ascontiguousarray(trial.X[:, kept]),
                share=self._ranking_share,
                keep_models=True,
            )
        return self._ablations[key]

    def _boosting(self) -> Trial:
        self.cv.table()  # Raises the more exact reason if X is no table.
        if "boosting" not in self.trials:
            raise SkippedError("no column can be used by the reference models")
        return self.trials["boosting"]

    def _feature_columns(self) -> np.ndarray:
        """For each encoded feature, the index of the column that it came from."""
        index_of = {name: index for index, name in enumerate(self.cv.table().columns)}
        return np.array([index_of[name] for name in self._encoders["boosting"].source_columns_])
