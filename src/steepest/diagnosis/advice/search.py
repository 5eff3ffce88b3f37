"""The search for next steps: changed versions of the model, each screened on a few folds."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import linear_model
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from steepest.automl.formula_search import MAX_INPUTS, MAX_ROWS, choose_formulas
from steepest.diagnosis.advice.gains import MIN_RELATIVE_GAIN, StepProposal
from steepest.diagnosis.advice.hyperparameters import Hyperparameter, find_hyperparameters
from steepest.diagnosis.columns import AddColumns, column_as_floats, without_columns
from steepest.diagnosis.introspection import (
    TREE_FAMILIES,
    constraints_of,
    family_of,
    learner_of,
    nested_estimators,
)
from steepest.diagnosis.records import Curve, Step
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import is_right_skewed, subsample, take_rows
from steepest.model_selection.trials import SkippedError, Trial
from steepest.models.formulas import Formula
from steepest.models.pipeline import TablePipeline
from steepest.report import count, listed

_MIN_GAIN_TO_CONTINUE = 0.02  # Relative, in a direction that the errors do not indicate.
_MAX_SEARCH_STEPS = 8
_MAX_POLYNOMIAL_INPUTS = 20
_MAX_ROWS_FOR_NESTING = 2000  # From here on, choosing formulas barely biases their gain.


class StepSearch:
    """Looks for changes to ``main``. ``indicated`` holds the kinds of step that its errors call
    for ("restrain", "free"); in those directions a line search continues across a plateau.
    """

    def __init__(
        self, cv: ScreeningValidator, main: Trial, references: ReferenceModels, indicated: set[str]
    ) -> None:
        self.cv, self.main, self.references, self.indicated = cv, main, references, indicated
        self.estimator, self.family = main.estimator, family_of(main.estimator)
        self.parts = nested_estimators(main.estimator)
        self._tried_values: dict[tuple[str, str], list[tuple[Any, Trial]]] = {}
        self._parameters: list[Hyperparameter] = []

    def jobs(
        self, max_hyperparameters: int, rebuild: bool, engineer: bool
    ) -> list[tuple[str, Callable[[], StepProposal | None]]]:
        """Named searches that can run side by side. ``rebuild`` allows new pipeline steps."""
        shape: tuple[int, ...] = getattr(self.cv.data.X, "shape", ())
        n_rows = self.main.fits[self.cv.screening_folds[0]].n_training_rows
        n_columns = shape[1] if len(shape) == 2 else 1000  # Texts become many features.
        parameters = find_hyperparameters(self.estimator, n_rows, n_columns)
        if constraints_of(self.estimator):  # Products of a column would undo its constraint.
            parameters = [one for one in parameters if not one.path.endswith("degree")]
        self._parameters = parameters[:max_hyperparameters]
        jobs: list[tuple[str, Callable[[], StepProposal | None]]] = []
        for parameter in self._parameters:
            for kind, values, action in (
                ("restrain", parameter.simpler, parameter.actions[0]),
                ("free", parameter.more_complex, parameter.actions[1]),
            ):
                if values:
                    tune = functools.partial(self._tune, parameter.path, values, kind, action)
                    jobs.append((action, tune))
        jobs.append(("Use fewer columns", self._select_columns))
        if engineer:
            jobs.append(("Add engineered columns", self._engineer_columns))
        if rebuild:
            jobs += [
                ("Regularise", self._ridge),
                ("Add squares and products", self._polynomial_features),
                ("Scale the columns", self._standardise),
                ("Learn the target's logarithm", self._log_target),
            ]
        return jobs

    def validation_curves(self, validation_error: float) -> list[Curve]:
        """Both errors against each hyperparameter, from the line searches.

        Those ran on few folds, so each curve is scaled to pass through ``validation_error``.
        """
        cv, curves = self.cv, []
        scale = validation_error / (cv.error(self.main, cv.screening_folds) or np.inf) or 1.0
        for parameter in self._parameters:
            simpler, more_complex = (
                self._tried_values.get((parameter.path, kind), []) for kind in ("restrain", "free")
            )
            points = [*reversed(simpler), (parameter.current, self.main), *more_complex]
            if len(points) > 1:
                curve = Curve(
                    against=parameter.against,
                    name=parameter.path.rpartition("__")[2],
                    values=[value for value, _ in points],
                    training=[cv.training_error(trial, cv.screening_folds) for _, trial in points],
                    validation=[scale * cv.error(trial, cv.screening_folds) for _, trial in points],
                    current=parameter.current,
                )
                curves.append(curve)
        return curves

    def _line_search(
        self, proposals: Iterable[StepProposal], persistent: bool
    ) -> tuple[StepProposal, list[Trial]]:
        """Try ever larger changes while they help. Gives the best, and all that were tried.

        A ``persistent`` search survives one setback, and any plateau near the starting error.
        """
        cv = self.cv
        start = lowest = cv.error(self.main, cv.screening_folds)
        tried: list[tuple[float, StepProposal]] = []
        setbacks = 0
        for proposal in proposals:
            try:
                error = cv.error(proposal.trial, cv.screening_folds)
            except SkippedError:
                if not tried:
                    raise
                break
            tried.append((error, proposal))
            on_plateau = lowest > start * 0.95 and error < start * 1.02
            min_gain = MIN_RELATIVE_GAIN if persistent else _MIN_GAIN_TO_CONTINUE
            if error > lowest * (1 - min_gain) and not (persistent and on_plateau):
                setbacks += 1
            lowest = min(lowest, error)
            if setbacks > persistent or len(tried) == _MAX_SEARCH_STEPS:
                break
        # Of changes that do about as well, the smallest is the safest.
        lowest = min(error for error, _ in tried)
        tolerated = lowest + np.clip(0.05 * (start - lowest), 0, 0.02 * lowest)
        best = next(proposal for error, proposal in tried if not error > tolerated)
        return best, [proposal.trial for _, proposal in tried]

    def _tune(self, path: str, values: list[Any], kind: str, action: str) -> StepProposal:
        proposals = (self._with_parameter(action, kind, path, value) for value in values)
        best, trials = self._line_search(proposals, kind in self.indicated)
        self._tried_values[path, kind] = list(zip(values, trials, strict=False))
        return best

    def _with_parameter(self, action: str, kind: str, path: str, value: Any) -> StepProposal:
        changed = clone(self.estimator).set_params(**{path: value})
        text = f"{value:g}" if isinstance(value, float) else value
        step = Step(
            action=f"{action}: {path.rpartition('__')[2]} = {text}",
            kind=kind,
            params={path: value},
            how=f"model.set_params({path}={value!r})",
            estimator=changed,
        )
        keeps_first_stage = isinstance(changed, TablePipeline) or (
            isinstance(changed, Pipeline) and path.startswith(f"{changed.steps[-1][0]}__")
        )
        key = self.main.cache_key if keeps_first_stage else None
        return StepProposal(step, Trial(estimator=changed, cache_key=key, score_training=True))

    def _select_columns(self) -> StepProposal | None:
        """Each fold ranks the columns on its own training rows, so the gain is honest."""
        names = self.cv.table().columns
        if len(names) < 2:
            return None

        def weakest(fold: int | None, n_kept: int) -> np.ndarray:
            return np.sort(np.argsort(-self.references.importances(fold), kind="stable")[n_kept:])

        def keeping(n_kept: int) -> StepProposal:
            dropped = weakest(None, n_kept)
            columns = [names[index] for index in dropped]
            what = listed(columns) if len(columns) <= 3 else f"the {len(columns)} least useful"
            changed = without_columns(self.estimator, dropped)
            dropper = " ".join(repr(changed[0]).split())
            step = Step(
                action=f"Use fewer columns: drop {what}",
                kind="drop",
                columns=columns,
                how=f"make_pipeline({dropper}, model)" if len(columns) <= 12 else "",
                estimator=changed,
            )
            by_fold = [changed] * len(self.cv.folds)
            for fold in self.cv.measuring_folds:
                by_fold[fold] = without_columns(self.estimator, weakest(fold, n_kept))
            return StepProposal(step, Trial(estimator=by_fold))

        counts = dict.fromkeys(max(1, len(names) >> halvings) for halvings in range(1, 8))
        return self._line_search(map(keeping, counts), persistent=False)[0]

    def _engineer_columns(self) -> StepProposal:
        """Each fold is scored on formulas that the other folds chose, so the gain is honest."""
        cv = self.cv
        for_trees = self.family in TREE_FAMILIES

        table, constraints = cv.table(), constraints_of(self.estimator)
        ranked = np.argsort(-self.references.importances(), kind="stable").tolist()
        usable = (j for j in ranked if table.columns[j] not in constraints and self._is_measure(j))
        inputs = sorted(itertools.islice(usable, MAX_INPUTS))

        def formulas_from(folds: Sequence[int]) -> list[Formula]:
            rows, predictions = cv.rows(folds), cv.predictions(self.main, folds)
            sample = subsample(np.arange(len(rows)), MAX_ROWS)
            values = {table.columns[j]: column_as_floats(table, j)[rows[sample]] for j in inputs}
            residuals = cv.data.residuals(rows[sample], predictions[sample])
            outcomes = cv.data.outcomes(rows[sample])
            if not (formulas := choose_formulas(values, residuals, outcomes, for_trees, 1)):
                raise SkippedError("there are too few numeric columns to combine")
            return formulas

        formulas = formulas_from(cv.measuring_folds)
        changed = self._with_columns(formulas)
        by_fold = [changed] * len(cv.folds)
        if len(cv.measuring_folds) > 1 and len(cv.rows(cv.measuring_folds)) < _MAX_ROWS_FOR_NESTING:
            for fold in cv.measuring_folds:
                others = [other for other in cv.measuring_folds if other != fold]
                by_fold[fold] = self._with_columns(formulas_from(others))
        texts = [*map(str, formulas)]
        noun = "a column" if len(texts) == 1 else count(len(texts), "column")
        step = Step(
            action=f"Add {noun}: {listed(texts)}", kind="add", columns=texts, estimator=changed
        )
        return self._screen(step, Trial(estimator=by_fold))

    def _is_measure(self, index: int) -> bool:
        """Whether the column is a measurement, and numeric in the model's own ``X`` too."""
        column = self.cv.table().to_series(index)
        if not column.dtype.is_numeric() or self.cv.is_key(column.name):
            return False
        try:
            column_as_floats(take_rows(self.cv.data.X, np.arange(min(len(column), 100))), index)
        except (ValueError, TypeError, pl.exceptions.PolarsError):
            return False
        return column.n_unique() > 2

    def _with_columns(self, formulas: list[Formula]) -> Pipeline:
        model, names = clone(self.estimator), self.cv.table().columns
        selects_columns = any(hasattr(part, "remainder") for part in self.parts.values())
        if not (isinstance(model, Pipeline) and selects_columns):
            return make_pipeline(AddColumns(formulas, names), model)
        from sklearn.impute import SimpleImputer  # It loads scipy.stats, which is slow.

        # A column transformer would ignore the new columns, so they go around it.
        branch = make_pipeline(
            AddColumns(formulas, names, alone=True), SimpleImputer(), StandardScaler()
        )
        return make_pipeline(make_union(model[:-1], branch), model[-1])

    def _ridge(self) -> StepProposal | None:
        """scikit-learn's plain least squares has no penalty to raise."""
        learner = learner_of(self.estimator)
        if type(learner) is not linear_model.LinearRegression:
            return None
        prefix = next(prefix for prefix, part in self.parts.items() if part is learner)

        def with_penalty(alpha: float) -> StepProposal:
            ridge = linear_model.Ridge(alpha, fit_intercept=learner.fit_intercept)
            changed = clone(self.estimator).set_params(**{prefix[:-2]: ridge}) if prefix else ridge
            how = f"model.set_params({prefix[:-2]}={ridge!r})" if prefix else f"model = {ridge!r}"
            action = f"Regularise: use Ridge with alpha = {alpha:g}"
            return self._screen(Step(action, "restrain", how=how, estimator=changed))

        persistent = "restrain" in self.indicated
        alphas = (0.01, 1.0, 10.0, 100.0, 1e3, 1e4) if persistent else (1.0, 10.0, 100.0)
        return self._line_search(map(with_penalty, alphas), persistent)[0]

    def _polynomial_features(self) -> StepProposal | None:
        fitted = learner_of(self.main.fits[self.cv.screening_folds[0]].model)
        n_features = getattr(fitted, "n_features_in_", np.inf)
        is_polynomial = any(hasattr(part, "degree") for part in self.parts.values())
        is_small = n_features <= _MAX_POLYNOMIAL_INPUTS and not sparse.issparse(self.cv.data.X)
        if self.family != "linear" or is_polynomial or not is_small:
            return None
        new_steps = [PolynomialFeatures(2, include_bias=False), StandardScaler()]
        return self._insert_steps("Add the squares and products of all columns", "add", new_steps)

    def _standardise(self) -> StepProposal | None:
        frame = self.cv.data.frame
        if self.family not in ("neighbours", "smooth", "linear") or len(self.parts) > 1:
            return None
        stds = [std for column in frame if column.dtype.is_numeric() and (std := column.std())]
        if not stds or (min(stds) > 0.2 and max(stds) < 3):  # type: ignore[operator]
            return None
        return self._insert_steps("Scale the columns", "prepare", [StandardScaler()])

    def _insert_steps(
        self, action: str, kind: str, new_steps: Sequence[BaseEstimator]
    ) -> StepProposal:
        model, names = clone(self.estimator), ", ".join(map(repr, new_steps))
        if isinstance(model, Pipeline) and len(model) > 1:
            changed = make_pipeline(model[:-1], *new_steps, model[-1])
            how = f"make_pipeline(model[:-1], {names}, model[-1])"
        else:
            changed, how = make_pipeline(*new_steps, model), f"make_pipeline({names}, model)"
        return self._screen(Step(action, kind, how=how, estimator=changed))

    def _log_target(self) -> StepProposal | None:
        data = self.cv.data
        if data.classes or data.y.min() <= 0 or not is_right_skewed(data.y):
            return None
        if any(isinstance(part, TransformedTargetRegressor) for part in self.parts.values()):
            return None
        model, action = clone(self.estimator), "Learn the logarithm of the skewed target"
        if type(model) is Pipeline:
            name, last = model.steps[-1]
            on_logs = TransformedTargetRegressor(last, func=np.log, inverse_func=np.exp)
            changed = model.set_params(**{name: on_logs})
            trial = Trial(estimator=changed, cache_key=self.main.cache_key)
            return self._screen(Step(action, "prepare", estimator=changed), trial)
        changed = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
        how = "TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)"
        return self._screen(Step(action, "prepare", how=how, estimator=changed))

    def _screen(self, step: Step, trial: Trial | None = None) -> StepProposal:
        """Run ``trial``, by default one of the step's estimator, on the screening folds."""
        trial = trial or Trial(estimator=step.estimator)
        self.cv.predictions(trial, self.cv.screening_folds)
        return StepProposal(step, trial)
