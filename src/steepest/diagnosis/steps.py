"""Next steps: each is a changed model, screened on a few folds and, if promising, run on all."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from steepest.diagnosis.columns import AddColumns, Formula, WithoutColumns
from steepest.diagnosis.engineering import choose_formulas
from steepest.diagnosis.gains import SMALLEST_GAIN, Proposal
from steepest.diagnosis.knobs import Knob, family_of, find_knobs, learner_of, parts_of
from steepest.diagnosis.references import NAMES, References
from steepest.diagnosis.results import Curve, Step
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import is_right_skewed
from steepest.model_selection.sampling import subsample
from steepest.model_selection.trials import SkippedError, Trial
from steepest.models.pipeline import TablePipeline
from steepest.report import count, listed

_GAIN_TO_GO_ON = 0.02  # Of the error, in a direction that the errors do not call for.
_LONGEST_WALK = 8
_MOST_COLUMNS_TO_SQUARE = 20
_ROWS_TO_DROWN_LUCK = 2000


def without(estimator: Any, places: Iterable[int]) -> Any:
    """``estimator`` behind a step that hides the columns at ``places`` from it."""
    settings = estimator.get_params()
    if isinstance(estimator, TablePipeline):  # It matches columns by name.
        return make_pipeline(WithoutColumns(sorted(map(int, places))), clone(estimator))
    counts_on_places = len(parts_of(estimator)) > 1 or any(
        np.ndim(settings.get(name)) or isinstance(settings.get(name), dict)
        for name in ("categorical_features", "monotonic_cst")
    )
    return make_pipeline(
        WithoutColumns(sorted(map(int, places)), counts_on_places), clone(estimator)
    )


class Search:
    """Looks for changes to ``main``. ``suspected`` holds the kinds of step that its errors call
    for ("restrain", "free"); in those directions a flat stretch does not end a walk.
    """

    def __init__(
        self, cv: ScreeningValidator, main: Trial, references: References, suspected: set[str]
    ) -> None:
        self.cv, self.main, self.references, self.suspected = cv, main, references, suspected
        self.estimator, self.family = main.estimator, family_of(main.estimator)
        self._walked: dict[tuple[str, str], list[tuple[Any, Trial]]] = {}
        self._knobs: list[Knob] = []

    def jobs(
        self, most_knobs: int, rebuild: bool
    ) -> list[tuple[str, Callable[[], Proposal | None]]]:
        """Named searches that can run side by side. ``rebuild`` allows new pipeline steps."""
        shape: tuple[int, ...] = getattr(self.cv.data.X, "shape", ())
        rows = self.main.fits[self.cv.screening_folds[0]].n_training_rows
        self._knobs = find_knobs(self.estimator, rows, shape[1] if len(shape) == 2 else 1000)[
            :most_knobs
        ]
        jobs: list[tuple[str, Callable[[], Proposal | None]]] = [
            (words, functools.partial(self._turn, knob, kind, words))
            for knob in self._knobs
            for kind, words in zip(("restrain", "free"), knob.words, strict=True)
            if getattr(knob, kind)
        ]
        jobs += [
            ("Use fewer columns", self._fewer_columns),
            ("Add engineered columns", self._more_columns),
        ]
        if rebuild:
            jobs += [
                ("Regularise", self._ridge),
                ("Add squares and products", self._squares),
                ("Scale the columns", self._scaled),
                ("Learn the target's logarithm", self._log_target),
            ]
        return jobs

    def curves(self) -> list[Curve]:
        """Both errors against each knob, from the walks."""
        cv, curves = self.cv, []
        for knob in self._knobs:
            restrained, freed = (
                self._walked.get((knob.path, kind), []) for kind in ("restrain", "free")
            )
            points = [*reversed(restrained), (knob.current, self.main), *freed]
            if len(points) > 1:
                training = [cv.training_error(trial, cv.screening_folds) for _, trial in points]
                validation = [cv.error(trial, cv.screening_folds) for _, trial in points]
                values = [value for value, _ in points]
                curves.append(
                    Curve(knob.against, knob.name, values, training, validation, knob.current)
                )
        return curves

    def _walk(
        self, proposals: Iterable[Proposal], persistent: bool
    ) -> tuple[Proposal, list[Trial]]:
        """Try ever larger changes while they help. Gives the best, and all that were tried."""
        cv = self.cv
        start = lowest = cv.error(self.main, cv.screening_folds)
        tried: list[tuple[float, Proposal]] = []
        setbacks = 0
        for proposal in proposals:
            try:
                error = cv.error(proposal.trial, cv.screening_folds)
            except SkippedError:
                if not tried:
                    raise
                break
            tried.append((error, proposal))
            is_flat = lowest > start * 0.95 and error < start * 1.02
            enough = SMALLEST_GAIN if persistent else _GAIN_TO_GO_ON
            if error > lowest * (1 - enough) and not (persistent and is_flat):
                setbacks += 1
            lowest = min(lowest, error)
            if setbacks > persistent or len(tried) == _LONGEST_WALK:
                break
        # Of changes that do about as well, the smallest is the safest.
        lowest = min(error for error, _ in tried)
        enough = lowest + np.clip(0.05 * (start - lowest), 0, 0.02 * lowest)
        best = next(proposal for error, proposal in tried if not error > enough)
        return best, [proposal.trial for _, proposal in tried]

    def _turn(self, knob: Knob, kind: str, words: str) -> Proposal:
        values = getattr(knob, kind)
        proposals = (self._set(words, kind, knob.path, value) for value in values)
        best, trials = self._walk(proposals, kind in self.suspected)
        self._walked[knob.path, kind] = list(zip(values, trials, strict=False))
        return best

    def _set(self, words: str, kind: str, path: str, value: Any) -> Proposal:
        changed = clone(self.estimator).set_params(**{path: value})
        step = Step(
            f"{words}: {path.rpartition('__')[2]} = {value:g}"
            if isinstance(value, float)
            else f"{words}: {path.rpartition('__')[2]} = {value}",
            kind,
            params={path: value},
            how=f"model.set_params({path}={value!r})",
            estimator=changed,
        )
        keeps_first_stage = isinstance(changed, TablePipeline) or (
            isinstance(changed, Pipeline) and path.startswith(f"{changed.steps[-1][0]}__")
        )
        key = self.main.cache_key if keeps_first_stage else None
        return Proposal(step, Trial(estimator=changed, cache_key=key, score_training=True))

    def _fewer_columns(self) -> Proposal | None:
        """Each fold ranks the columns on its own training rows, so the gain is honest."""
        names = self.cv.table().columns
        if len(names) < 2:
            return None

        def weakest(fold: int | None, keep: int) -> np.ndarray:
            return np.sort(np.argsort(-self.references.shares(fold), kind="stable")[keep:])

        def keeping(keep: int) -> Proposal:
            dropped = weakest(None, keep)
            columns = [names[place] for place in dropped]
            what = listed(columns) if len(columns) <= 3 else f"the {len(columns)} least useful"
            changed = without(self.estimator, dropped)
            step = Step(
                f"Use fewer columns: drop {what}",
                "drop",
                columns=columns,
                how=f"make_pipeline({' '.join(repr(changed[0]).split())}, model)"
                if len(columns) <= 12
                else "",
                estimator=changed,
            )
            by_fold = [
                without(self.estimator, weakest(fold, keep))
                if fold in self.cv.measuring_folds
                else None
                for fold in range(len(self.cv.folds))
            ]
            return Proposal(step, Trial(estimator=by_fold))

        counts = dict.fromkeys(max(1, len(names) >> halvings) for halvings in range(1, 8))
        return self._walk(map(keeping, counts), persistent=False)[0]

    def _more_columns(self) -> Proposal:
        """Each fold is scored on formulas that the other folds chose, so the gain is honest."""
        cv = self.cv
        for_trees = self.family in ("boosting", "forest", "tree")

        def formulas_from(folds: Sequence[int]) -> list[Formula]:
            rows, predictions = cv.rows(folds), cv.predictions(self.main, folds)
            some, shares = subsample(np.arange(len(rows)), 3000), self.references.shares()
            return choose_formulas(cv, rows[some], predictions[some], shares, for_trees)

        formulas = formulas_from(cv.measuring_folds)
        changed = self._with_columns(formulas)
        by_fold = [changed] * len(cv.folds)
        if len(cv.measuring_folds) > 1 and len(cv.rows(cv.measuring_folds)) < _ROWS_TO_DROWN_LUCK:
            for fold in cv.measuring_folds:
                others = [other for other in cv.measuring_folds if other != fold]
                by_fold[fold] = self._with_columns(formulas_from(others))
        texts = [formula.text(cv.table().columns) for formula in formulas]
        noun = "a column" if len(texts) == 1 else count(len(texts), "column")
        step = Step(f"Add {noun}: {listed(texts)}", "add", columns=texts, estimator=changed)
        return self._screened(step, Trial(estimator=by_fold))

    def _with_columns(self, formulas: list[Formula]) -> Any:
        model = clone(self.estimator)
        parts = parts_of(model).values()
        if not (isinstance(model, Pipeline) and any(hasattr(part, "remainder") for part in parts)):
            return make_pipeline(AddColumns(formulas), model)
        from sklearn.impute import SimpleImputer  # It loads scipy.stats, which is slow.

        # A column transformer would ignore the new columns, so they go around it.
        new = make_pipeline(AddColumns(formulas, alone=True), SimpleImputer(), StandardScaler())
        return make_pipeline(make_union(model[:-1], new), model[-1])

    def _ridge(self) -> Proposal | None:
        """scikit-learn's plain least squares has no penalty to raise."""
        learner = learner_of(self.estimator)
        if type(learner) is not linear_model.LinearRegression:
            return None
        prefix = next(
            prefix for prefix, part in parts_of(self.estimator).items() if part is learner
        )

        def with_penalty(alpha: float) -> Proposal:
            ridge = linear_model.Ridge(alpha, fit_intercept=learner.fit_intercept)
            changed = clone(self.estimator).set_params(**{prefix[:-2]: ridge}) if prefix else ridge
            how = f"model.set_params({prefix[:-2]}={ridge!r})" if prefix else f"model = {ridge!r}"
            return self._changed(
                f"Regularise: use Ridge with alpha = {alpha:g}", "restrain", changed, how=how
            )

        alphas = (
            (0.01, 1.0, 10.0, 100.0, 1e3, 1e4)
            if "restrain" in self.suspected
            else (1.0, 10.0, 100.0)
        )
        return self._walk(map(with_penalty, alphas), "restrain" in self.suspected)[0]

    def _squares(self) -> Proposal | None:
        width = getattr(
            learner_of(self.main.fits[self.cv.screening_folds[0]].model), "n_features_in_", np.inf
        )
        has_them = any(hasattr(part, "degree") for part in parts_of(self.estimator).values())
        if (
            self.family != "linear"
            or has_them
            or width > _MOST_COLUMNS_TO_SQUARE
            or sparse.issparse(self.cv.data.X)
        ):
            return None
        new = [PolynomialFeatures(2, include_bias=False), StandardScaler()]
        return self._inserted("Add the squares and products of all columns", "add", new)

    def _scaled(self) -> Proposal | None:
        frame = self.cv.data.frame
        if (
            not frame.width
            or self.family not in ("neighbours", "smooth", "linear")
            or len(parts_of(self.estimator)) > 1
        ):
            return None
        spreads = [
            spread for column in frame if column.dtype.is_numeric() and (spread := column.std())
        ]
        if not spreads or (min(spreads) > 0.2 and max(spreads) < 3):  # type: ignore[operator]
            return None
        return self._inserted("Scale the columns", "prepare", [StandardScaler()])

    def _inserted(self, action: str, kind: str, new: Sequence[Any]) -> Proposal:
        model, names = clone(self.estimator), ", ".join(map(repr, new))
        if isinstance(model, Pipeline) and len(model) > 1:
            changed, how = (
                make_pipeline(model[:-1], *new, model[-1]),
                f"make_pipeline(model[:-1], {names}, model[-1])",
            )
        else:
            changed, how = make_pipeline(*new, model), f"make_pipeline({names}, model)"
        return self._changed(action, kind, changed, how=how)

    def _log_target(self) -> Proposal | None:
        cv = self.cv
        y = cv.data.y
        if cv.data.classes is not None or y.min() <= 0 or not is_right_skewed(y):
            return None
        if any(
            isinstance(part, TransformedTargetRegressor)
            for part in parts_of(self.estimator).values()
        ):
            return None
        model, action = clone(self.estimator), "Learn the logarithm of the skewed target"
        if type(model) is Pipeline:
            name, last = model.steps[-1]
            changed = model.set_params(
                **{name: TransformedTargetRegressor(last, func=np.log, inverse_func=np.exp)}
            )
            return self._changed(action, "prepare", changed, cache_key=self.main.cache_key)
        changed = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
        how = "TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)"
        return self._changed(action, "prepare", changed, how=how)

    def _changed(
        self,
        action: str,
        kind: str,
        estimator: Any,
        cache_key: Hashable | None = None,
        **details: Any,
    ) -> Proposal:
        step = Step(action, kind, estimator=estimator, **details)
        return self._screened(step, Trial(estimator=estimator, cache_key=cache_key))

    def _screened(self, step: Step, trial: Trial) -> Proposal:
        self.cv.predictions(trial, self.cv.screening_folds)
        return Proposal(step, trial)


def switches(references: References) -> list[Proposal]:
    """A step for each reference model that could be fitted."""
    return [
        Proposal(
            Step(f"Switch to {NAMES[family]}", "switch", estimator=references.pipeline(family)),
            trial,
        )
        for family, trial in references.rivals().items()
    ]


def without_needless_switch(steps: list[Step], family: str) -> list[Step]:
    """Leave out the switch to the model's own family, unless no other step comes near it."""
    own = [step for step in steps if step.kind == "switch" and family_of(step.estimator) == family]
    others = [step for step in steps if not any(step is one for one in own)]
    if not (own and own[0].helped and all(own[0].gain > 1.1 * step.gain for step in others)):
        return others
    own[0].action += ", with other settings"
    return steps
