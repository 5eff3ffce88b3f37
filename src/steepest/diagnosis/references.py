"""Strong, quick models that show what error is achievable, and which columns carry the signal."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from steepest.automl.presets import reference_learner
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error
from steepest.tables import TableEncoder

NAMES = {"boosting": "gradient boosting", "forest": "a random forest", "linear": "a linear model"}
_ROWS_TO_RANK_COLUMNS = 10_000
_MOST_ROWS_FOR_A_FOREST = 5000  # Above this, boosting nearly always wins, and costs less.


class References:
    """``trials`` holds a trial of each family. The table is encoded once, without the target.

    Unless they are ``rivals`` of the model, only boosting is fitted, to rank the columns.
    """

    def __init__(self, cv: ScreeningValidator, estimator: Any, rivals: bool = True) -> None:
        self.cv, self._are_rivals = cv, rivals
        self.trials: dict[str, Trial] = {}
        self.encoders: dict[str, Any] = {}
        self._blind: dict[frozenset[int], Trial] = {}
        linear = reference_learner("linear", cv.data, len(cv.data), cv.seed)
        if sparse.issparse(cv.data.X):
            self._add("linear", MaxAbsScaler(), cv.data.X, linear)
        elif not cv.data.frame.width and isinstance(estimator, Pipeline) and len(estimator) > 1:
            # Only the user's own steps can turn texts or records into numbers.
            steps = clone(estimator[:-1]), MaxAbsScaler(), linear
            self.trials["linear"] = Trial(estimator=make_pipeline(*steps))
        if not cv.data.frame.width:
            return
        rows = len(cv.folds[cv.screening_folds[0]][0])
        self._share = min(1.0, _ROWS_TO_RANK_COLUMNS / rows)
        learner = reference_learner(
            "boosting", cv.data, rows if rivals else rows * self._share, cv.seed
        )
        self._add("boosting", TableEncoder("trees", cv.data.schema), cv.data.frame, learner)
        if not rivals and self.trials:
            self.trials["boosting"].share = self._share
        if rivals:
            self._add("linear", TableEncoder("numeric", cv.data.schema), cv.data.frame, linear)
        if rivals and "boosting" in self.trials and rows <= _MOST_ROWS_FOR_A_FOREST:
            self.encoders["forest"] = self.encoders["boosting"]
            forest = reference_learner("forest", cv.data, rows, cv.seed)
            self.trials["forest"] = Trial(estimator=forest, X=self.trials["boosting"].X)
        for family in self.trials.keys() - {"linear"}:
            # Trees overfit a category with few rows a level. As a number, its code is its rank.
            trial = self.trials[family]
            levels = np.fmax.reduce(trial.X, axis=0, initial=0) + 1
            mask = self.encoders[family].categorical_ & (levels <= max(12, rows / 80))
            trial.estimator.set_params(categorical_features=mask)

    def _add(self, family: str, encoder: Any, table: Any, learner: Any) -> None:
        try:
            with skip_on_error():
                matrix = encoder.fit_transform(table)
                matrix = matrix if sparse.issparse(matrix) else np.ascontiguousarray(matrix)
        except SkippedError:  # No column is usable.
            return
        self.encoders[family] = encoder
        self.trials[family] = Trial(estimator=learner, X=matrix, keep_models=family == "boosting")

    def rivals(self) -> dict[str, Trial]:
        working = {family: trial for family, trial in self.trials.items() if not trial.failures}
        return working if self._are_rivals else {}

    def pipeline(self, family: str) -> Any:
        """The reference as an unfitted model that takes the user's ``X``."""
        if self.trials[family].X is None:
            return clone(self.trials[family].estimator)
        return make_pipeline(clone(self.encoders[family]), clone(self.trials[family].estimator))

    def boosting(self) -> Trial:
        self.cv.table()
        if "boosting" not in self.trials:
            raise SkippedError("no column can be used by the reference models")
        return self.trials["boosting"]

    def shares(self, fold: int | None = None, hidden: Collection[int] = ()) -> np.ndarray:
        """Each column's share of boosting's gain, from one fold's training rows or from all."""
        trial = self.without(hidden) if hidden else self.boosting()
        folds = self.cv.measuring_folds if fold is None else [fold]
        self.cv.predictions(trial, folds)
        by_feature = np.mean([trial.fits[one].model.feature_importances_ for one in folds], axis=0)
        sources = self._sources()
        seen = sources[~np.isin(sources, list(hidden))]
        return np.bincount(seen, by_feature, minlength=self.cv.table().width)

    def without(self, places: Collection[int]) -> Trial:
        """Boosting on enough rows to compare columns, blind to the columns at ``places``."""
        trial = self.boosting()
        kept = ~np.isin(self._sources(), list(places))
        if kept.all() and trial.share == self._share:
            return trial
        if not kept.any():
            return self.cv.trivial()
        if (key := frozenset(places)) not in self._blind:
            mask = trial.estimator.categorical_features[kept]
            learner = clone(trial.estimator).set_params(categorical_features=mask)
            X = np.ascontiguousarray(trial.X[:, kept])
            self._blind[key] = Trial(estimator=learner, X=X, share=self._share, keep_models=True)
        return self._blind[key]

    def _sources(self) -> np.ndarray:
        place_of = {name: place for place, name in enumerate(self.cv.table().columns)}
        return np.array([place_of[name] for name in self.encoders["boosting"].source_columns_])
