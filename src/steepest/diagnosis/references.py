"""Strong, quick models that show what error is achievable, and which columns carry the signal."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from steepest import linear, trees
from steepest.diagnosis.results import Skipped
from steepest.diagnosis.trials import Lab, Trial, foreign_code
from steepest.tables import TableEncoder

NAMES = {"boosting": "gradient boosting", "forest": "a random forest", "linear": "a linear model"}
_ROWS_TO_RANK_COLUMNS = 10_000
_MOST_ROWS_FOR_A_FOREST = 5000  # Above this, boosting nearly always wins, and costs less.


class References:
    """``trials`` holds a trial of each family. The table is encoded once, without the target.

    Unless they are ``rivals`` of the model, only boosting is fitted, to rank the columns.
    """

    def __init__(self, lab: Lab, estimator: Any, rivals: bool = True) -> None:
        self.lab, self._are_rivals = lab, rivals
        self.trials: dict[str, Trial] = {}
        self.encoders: dict[str, Any] = {}
        self._blind: dict[frozenset[int], Trial] = {}
        problem = lab.problem
        self._are_classes = problem.classes is not None
        if sparse.issparse(problem.X):
            self._add("linear", MaxAbsScaler(), problem.X, self._linear())
        elif problem.frame is None and isinstance(estimator, Pipeline) and len(estimator) > 1:
            # Only the user's own steps can turn texts or records into numbers.
            steps = clone(estimator[:-1]), MaxAbsScaler(), self._linear()
            self.trials["linear"] = Trial(make_pipeline(*steps))
        if problem.frame is None:
            return
        rows = len(lab.folds[lab.screening[0]][0])
        self._share = min(1.0, _ROWS_TO_RANK_COLUMNS / rows)
        learner = self._boosting(rows if rivals else rows * self._share)
        self._add("boosting", TableEncoder("trees", problem.schema), problem.frame, learner)
        if not rivals and self.trials:
            self.trials["boosting"].share = self._share
        if rivals:
            self._add(
                "linear", TableEncoder("numeric", problem.schema), problem.frame, self._linear()
            )
        if rivals and "boosting" in self.trials and rows <= _MOST_ROWS_FOR_A_FOREST:
            self.encoders["forest"] = self.encoders["boosting"]
            self.trials["forest"] = Trial(self._forest(), self.trials["boosting"].X)
        for family in self.trials.keys() - {"linear"}:
            # Trees overfit a category with few rows a level. As a number, its code is its rank.
            trial = self.trials[family]
            levels = np.fmax.reduce(trial.X, axis=0, initial=0) + 1
            mask = self.encoders[family].categorical_ & (levels <= max(12, rows / 80))
            trial.estimator.set_params(categorical_features=mask)

    def _add(self, family: str, encoder: Any, table: Any, learner: Any) -> None:
        try:
            with foreign_code():
                matrix = encoder.fit_transform(table)
                matrix = matrix if sparse.issparse(matrix) else np.ascontiguousarray(matrix)
        except Skipped:  # No column is usable.
            return
        self.encoders[family] = encoder
        self.trials[family] = Trial(learner, matrix, keep_models=family == "boosting")

    def _boosting(self, rows: float) -> Any:
        kind = (
            trees.GradientBoostingClassifier
            if self._are_classes
            else trees.GradientBoostingRegressor
        )
        return kind(
            n_estimators=300,
            learning_rate=0.1,
            max_depth=None,
            max_leaf_nodes=int(np.clip(np.sqrt(rows) / 4, 4, 64)),
            min_samples_leaf=int(np.clip(rows / 100, 2, 20)),
            early_stopping=True,
            random_state=self.lab.seed,
        )

    def _forest(self) -> Any:
        kind = trees.RandomForestClassifier if self._are_classes else trees.RandomForestRegressor
        return kind(60, min_samples_leaf=3, max_features=0.4, random_state=self.lab.seed)

    def _linear(self) -> Any:
        if self._are_classes:
            return linear.LogisticRegression(C=1.0)
        return linear.LinearRegression(alpha=1.0)

    def rivals(self) -> dict[str, Trial]:
        working = {family: trial for family, trial in self.trials.items() if not trial.failures}
        return working if self._are_rivals else {}

    def pipeline(self, family: str) -> Any:
        """The reference as an unfitted model that takes the user's ``X``."""
        if self.trials[family].X is None:
            return clone(self.trials[family].estimator)
        return make_pipeline(clone(self.encoders[family]), clone(self.trials[family].estimator))

    def boosting(self) -> Trial:
        self.lab.problem.table()
        if "boosting" not in self.trials:
            raise Skipped("no column can be used by the reference models")
        return self.trials["boosting"]

    def shares(self, fold: int | None = None, hidden: Collection[int] = ()) -> np.ndarray:
        """Each column's share of boosting's gain, from one fold's training rows or from all."""
        trial = self.without(hidden) if hidden else self.boosting()
        folds = self.lab.every if fold is None else [fold]
        self.lab.predictions(trial, folds)
        by_feature = np.mean([trial.fits[one].model.feature_importances_ for one in folds], axis=0)
        sources = self._sources()
        seen = sources[~np.isin(sources, list(hidden))]
        return np.bincount(seen, by_feature, minlength=self.lab.problem.table().width)

    def without(self, places: Collection[int]) -> Trial:
        """Boosting on enough rows to compare columns, blind to the columns at ``places``."""
        trial = self.boosting()
        kept = ~np.isin(self._sources(), list(places))
        if kept.all() and trial.share == self._share:
            return trial
        if not kept.any():
            return self.lab.trivial()
        if (key := frozenset(places)) not in self._blind:
            mask = trial.estimator.categorical_features[kept]
            learner = clone(trial.estimator).set_params(categorical_features=mask)
            X = np.ascontiguousarray(trial.X[:, kept])
            self._blind[key] = Trial(learner, X, self._share, keep_models=True)
        return self._blind[key]

    def _sources(self) -> np.ndarray:
        place_of = {name: place for place, name in enumerate(self.lab.problem.table().columns)}
        return np.array([place_of[name] for name in self.encoders["boosting"].source_columns_])
