"""Which candidates to try, in stages: each stage rests on the errors of those before it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from steepest.automl import features
from steepest.automl.candidates import Candidate
from steepest.automl.presets import COLUMNS, Features, Presets
from steepest.automl.recipes import RECIPES, Recipe, Stage, random_recipe
from steepest.automl.user_settings import check_choices, family_with, with_settings
from steepest.models.blend import LogTarget
from steepest.models.formulas import Formula
from steepest.models.generators import FormulaFeatures
from steepest.models.ngrams import TextScores
from steepest.report import count, listed, percent

Stages = Iterator[list[Candidate]]
_MIN_GAIN_TO_GROW = 0.04  # As a share of the error.
_MAX_GROWTH_STEPS, _MAX_FORMULA_ROUNDS, _MAX_LEAVES = 3, 3, 400
_CELLS_FOR_GROWTH = 30_000  # Rows times outputs. On fewer, a model is seldom cut short.
_WORDS_BESIDE_SCORES = 32
_LATER_FAMILIES = ("boosting", "neural", "boosting", "neural")


@dataclass(kw_only=True)
class Schedule:
    """``ranking`` gives the candidates that have run with their errors, best first."""

    presets: Presets
    ranking: Callable[[], list[tuple[Candidate, float]]]
    params: dict[str, Any]  # The settings that the user has fixed.
    lean: bool = False  # Whether to leave out the candidates that seldom add much.
    features: Features = COLUMNS  # The best that have been found.
    text_scores: TextScores | None = None
    essential: list[Candidate] = field(default_factory=list)  # The main stage.
    has_grown: bool = False  # Whether a larger size has been tried.
    applied: list[str] = field(default_factory=list)  # What was found to help, for the user.

    def __post_init__(self) -> None:
        presets, params = self.presets, self.params
        self.family = presets.family or (family_with(presets, params) if params else None)
        check_choices(presets, self.family, params)
        self.family = "boosting" if presets.cv.metric.quantile else self.family
        self._is_to_be_read = self.family in ("linear", "tree")
        self.finds_formulas = not (params or self._is_to_be_read)

    def stages(self) -> Stages:
        recipes = [recipe for recipe in RECIPES if self._suits(recipe)]
        if self.family and self.params:
            recipes = [Recipe(f"{self.family}, as set", self.family, Stage.FIRST)]
        probes = recipes[:1] + [one for one in recipes[1:] if one.stage == Stage.PROBE]
        if not self._is_to_be_read:
            yield from self._try_texts()
        yield [self._candidate(probes[0], COLUMNS)]
        if not self._is_to_be_read:
            kinds = {column.kind for column in self.presets.cv.data.schema}
            if kinds == {"text"} and not self.family:
                return  # There is nothing to join the texts' scores to.
            yield from self._run_probes(probes)
        if self.finds_formulas:
            yield from self._try_formulas(probes)
        rest = [recipe for recipe in recipes if recipe not in probes]
        self.essential = self._worth_running([one for one in rest if one.stage <= Stage.MAIN])
        yield self.essential
        if not self.params:
            late = self._worth_running([one for one in rest if one.stage == Stage.LATE])
            yield [*self._variants(), *late]
            yield from self._grow()

    def _suits(self, recipe: Recipe) -> bool:
        can_be_fitted = recipe.family in ("linear", "boosting") or not self.presets.in_blocks
        is_wanted = self.family in (None, recipe.family)
        return can_be_fitted and is_wanted and recipe.when(self.presets.facts)

    def _is_near(self, recipe: Recipe) -> bool:
        ranking = self.ranking()
        own = next((error for one, error in ranking if one.family == recipe.family), 0.0)
        within = 0.0 if self.lean and recipe.within < np.inf else recipe.within
        return within == np.inf or own <= (1 + within) * ranking[0][1]

    def _candidate(self, recipe: Recipe, tried: Features, what: str = "") -> Candidate:
        recipe = recipe._replace(name=f"{recipe.name} with {what}") if what else recipe
        if self.params:
            return with_settings(self.presets, self.params, recipe, tried)
        return self.presets.candidate(recipe, tried)

    def _worth_running(self, recipes: list[Recipe]) -> list[Candidate]:
        near = (self._candidate(one, self.features) for one in recipes if self._is_near(one))
        return [candidate for candidate in near if candidate.is_affordable]

    def _try_texts(self) -> Stages:
        """Tune a linear model of the n-grams, whose scores every later candidate gets."""
        if candidate := features.ngram_candidate(self.presets):
            candidate.is_eligible = self.family is None
            yield [candidate]
            tuned = candidate.tuned_pipeline()
            self.text_scores = TextScores(tuned.generators, tuned.learner)
            self.features = Features((self.text_scores,), max_words=_WORDS_BESIDE_SCORES)

    def _run_probes(self, probes: list[Recipe]) -> Stages:
        """Run those that are left, and in a series all of them with its history too."""
        stage = [self._candidate(probe, self.features) for probe in probes[1:]]
        if not stage and self.features.generators:
            stage = [self._candidate(probes[0], self.features, "n-grams")]
        if history := features.with_history(self.presets, self.features):
            stage += [self._candidate(probe, history, "history") for probe in probes]
            stage += [] if self.family else features.forecasts(self.presets, history)
        yield [candidate for candidate in stage if candidate.is_affordable or self.family]
        self.features = history or self.features

    def _try_formulas(self, probes: list[Recipe]) -> Stages:
        """Add the formulas that follow the leader's errors, for as long as that clearly helps."""
        cv, base, formulas = self.presets.cv, self.features, tuple[Formula, ...]()
        leader = self._leader()
        start_error = self._error(leader)
        for _ in range(_MAX_FORMULA_ROUNDS):
            if not (more := features.formulas_for(self.presets, leader, formulas)):
                break
            tried = base._replace(
                generators=(*base.generators, FormulaFeatures((*formulas, *more)))
            )
            what = count(len(formulas) + len(more), "formula")
            stage = [self._candidate(probe, tried, what) for probe in probes]
            yield stage
            best = min(stage, key=self._error)
            if not (best.seconds and cv.gain(leader, best, cv.all_folds).low > 0):
                for candidate in stage:  # Their formulas were fitted to the validation rows' noise.
                    candidate.is_eligible = False
                break
            gain = 1 - self._error(best) / self._error(leader)
            leader, formulas, self.features = best, (*formulas, *more), tried
            if gain < 2 * _MIN_GAIN_TO_GROW:
                break
        if formulas:
            texts = listed([*map(str, formulas)], len(formulas))
            self._tell(f"Added {count(len(formulas), 'column')} ({texts})", start_error, leader)

    def _variants(self) -> list[Candidate]:
        """The best boosting and the best networks, on another scale or loss."""
        variants, y, ranking = [], self.presets.cv.data.y, self.ranking()
        for family in ("boosting", "neural"):
            best = next((one for one, _ in ranking if one.family == family), None)
            if best is None or not self._is_near(Recipe("", family, Stage.LATE, within=0.1)):
                continue
            if self.presets.facts.is_skewed_amount and not best.estimator.corrects:
                offset = 0.0 if y.min() > 0 else float(np.median(y[y > 0])) / 4
                logs = LogTarget(offset=offset, max_log=float(np.log(1.5 * y.max() + offset)))
                variants.append(best.variant(f"{best.name}, log target", log_target=logs))
            if family == "boosting" and self.presets.cv.metric.name == "mae":
                # On noise that is near normal, the mean is surer.
                squared = clone(best.estimator).set_params(learner__loss="squared_error")
                variants.append(best.variant(f"{best.name}, squared error", estimator=squared))
        return variants

    def _grow(self) -> Stages:
        """Double the leader's size while it was cut short, and the last doubling repaid it."""
        leader, start_error = self.ranking()[0]
        is_large = self.presets.facts.n_rows * self.presets.facts.n_outputs >= _CELLS_FOR_GROWTH
        for _ in range(_MAX_GROWTH_STEPS if is_large and not self.lean else 0):
            if leader.late_gain < 2 * _MIN_GAIN_TO_GROW:
                break
            larger = _doubled(leader)
            yield [larger]
            self.has_grown |= larger.seconds > 0
            gain = 1 - self._error(larger) / self._error(leader)
            # The two are too alike for a blend to repay fitting both.
            loser, leader = (leader, larger) if gain > 0 else (larger, leader)
            loser.is_eligible = False
            if gain < 2 * _MIN_GAIN_TO_GROW:
                break
        if self._error(leader) < start_error:
            self._tell("Made the model larger", start_error, leader)

    def _leader(self) -> Candidate:
        return next(one for one, _ in self.ranking() if one.family != features.FORECAST)

    def _error(self, candidate: Candidate) -> float:
        return dict(self.ranking()).get(candidate, np.inf)

    def _tell(self, action: str, error_before: float, after: Candidate) -> None:
        gain = percent(1 - self._error(after) / error_before)
        self.applied.append(f"{action}, which cut the validation error by {gain}.")

    def later_stages(self, more_effort: Callable[[], float]) -> Stages:
        """For a budget that is not spent: random settings, with what work the time allows."""
        presets, numbers = self.presets, itertools.count(1)
        random = np.random.default_rng(presets.cv.seed)
        tried = {one.family for one, _ in self.ranking()}
        families = [one for one in _LATER_FAMILIES if one in tried] or tried & {"forest"}
        while families:
            presets.effort = more_effort()
            yield [
                presets.candidate(
                    random_recipe(one, random, presets.facts.n_rows, seed), self.features, seed
                )
                for one, seed in zip(families, numbers, strict=False)
            ]


def _doubled(candidate: Candidate) -> Candidate:
    pipeline = clone(candidate.estimator)
    learner, name = pipeline.learner, candidate.name.partition(", grown")[0]
    if candidate.family == "boosting":
        leaves = min(2 * (learner.max_leaf_nodes or 2**learner.max_depth), _MAX_LEAVES)
        learner.set_params(
            n_estimators=2 * learner.n_estimators, max_depth=None, max_leaf_nodes=leaves
        )
        size = f"{learner.n_estimators} rounds"
    else:
        learner.n_epochs *= 2
        size = f"{learner.n_epochs} epochs"
    return candidate.variant(f"{name}, grown to {size}", estimator=pipeline)
