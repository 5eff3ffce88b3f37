"""Training for one target. Test rows are set aside first, and only ``score_rows`` sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.diagnosis.copies import find_copies
from steepest.diagnosis.metrics import Metric, find_metric, get_metric
from steepest.diagnosis.splits import Fold, SplitPlan, plan_split
from steepest.diagnosis.verdict import check_baseline
from steepest.jobs.columns import Roles
from steepest.jobs.search import choose_model
from steepest.jobs.targets import Target, read_target
from steepest.jobs.training.diagnosis import diagnose_training
from steepest.jobs.training.large import LargeTable
from steepest.jobs.training.model import Predictor
from steepest.jobs.training.ranges import ErrorSpread
from steepest.jobs.training.reasons import background
from steepest.jobs.training.result import TargetResult
from steepest.jobs.training.scoring import (
    Labelled,
    check_scorable,
    independent_units,
    labelled_rows,
    score_rows,
)
from steepest.jobs.training.thresholds import Rule, Threshold, choose_threshold
from steepest.report.words import count, listed
from steepest.tables import Note, Schema, Table

FAMILIES = ("linear", "tree", "forest", "boosting", "neural")
FEWEST_ROWS = 10
TEST_SHARE = 0.2
_NO_TIME = 1e-3  # A budget within which the search makes just its first model.


@dataclass(frozen=True)
class Settings:
    """The options of ``train`` that hold for every target."""

    task: str | None
    positive: Any
    metric: str | None
    rule: Rule
    family: str | None
    params: dict[str, Any]
    diagnose: bool
    baseline: float | None
    seed: int
    n_jobs: int | None
    large: LargeTable | None = None  # If so, a problem's rows are a sample of it.


@dataclass(frozen=True, eq=False)
class Problem:
    """One target's rows, checked and split."""

    target: Target
    metric: Metric
    schema: Schema  # Of the features.
    features: list[str]
    learning: Labelled  # The rows on which every choice is made.
    plan: SplitPlan  # Of the learning rows.
    folds: list[Fold]
    test: Labelled
    test_units: np.ndarray | None
    everything: Labelled | None  # The rows of the final fit; None if the test rows came apart.
    notes: list[Note]


def pose(
    table: Table, test_table: Table | None, name: str, roles: Roles, settings: Settings
) -> Problem:
    notes: list[Note] = []
    hint = find_metric(settings.metric).task if settings.metric else None
    target = read_target(table, name, settings.task, settings.positive, hint)
    metric = get_metric(settings.metric, target.task, target.n_classes, target.positive)
    check_baseline(settings.baseline, metric)
    if settings.rule.name != "default" and target.n_classes != 2:
        raise SteepestError(f"A threshold is for two classes, which {name!r} does not have.")
    rows = labelled_rows(table, target, roles.weight, notes)
    if len(rows) < FEWEST_ROWS:
        raise SteepestError(
            f"{name!r} has a value in only {count(len(rows), 'row')}. "
            f"Training and testing need at least {FEWEST_ROWS}."
        )
    check_scorable(metric.name, rows.y)
    others = [other for other in roles.targets if other not in (roles.group, roles.time)]
    plan = plan_split(
        rows.frame.drop(others), rows.y, target.task,
        group=roles.group, time=roles.time, features=roles.features,
    )  # fmt: skip
    if test_table is None:
        kept, held = plan.holdout(TEST_SHARE, settings.seed)
        learning, test, units, plan = (
            rows.take(kept),
            rows.take(held),
            plan.units(held),
            plan.take(kept),
        )
    else:
        learning = rows
        test = labelled_rows(test_table, target, roles.weight, notes, "test row")
        time = plan.columns[0] if plan.kind == "time" else None
        units = independent_units(test, target.task, roles.features, roles.group, time)
        check_scorable(metric.name, test.y)
        notes += _overlap(learning, test, roles.features)
    if (learning.y == learning.y[0]).all():
        raise SteepestError(
            f"Once the test rows are set aside ({plan.reason}), {name!r} has only one value, so "
            "there is nothing to learn. Add rows with another value."
        )
    copies = find_copies(learning.frame.select(roles.features), learning.y, target.task)
    for copy in copies:
        message = f"Left out {copy!r}, which is a copy of the target {name!r}."
        notes.append(Note("target-leak", (copy,), message))
    features = [feature for feature in roles.features if feature not in copies]
    notes += _untested_classes(target, test)
    return Problem(
        target, metric, table.schema.select(features), features, learning, plan,
        plan.folds(seed=settings.seed), test, units, rows if test_table is None else None, notes,
    )  # fmt: skip


def _overlap(learning: Labelled, test: Labelled, features: list[str]) -> list[Note]:
    """A note if the user's test rows repeat training rows, beyond how these repeat each other."""
    both = [learning.frame.select(features), test.frame.select(features)]
    keys = pl.concat(both, how="vertical_relaxed").hash_rows().to_numpy()
    known, tested = keys[: len(learning)], keys[len(learning) :]
    seen = int(np.isin(tested, known).sum())
    if seen / len(test) <= 0.02 + 2 * pl.Series(known).is_duplicated().to_numpy().mean():
        return []
    message = f"{seen:,} of the {len(test):,} test rows are training rows too: scores are too good."
    return [Note("test-overlap", (), message)]


def _untested_classes(target: Target, test: Labelled) -> list[Note]:
    if target.classes is None:
        return []
    absent = target.classes[~np.isin(np.arange(len(target.classes)), test.y)].tolist()
    message = f"No test row is {listed(map(repr, absent))}, so the scores say nothing of that."
    return [Note("untested-class", (target.name,), message)] if absent else []


def solve(
    problem: Problem,
    settings: Settings,
    budget: float | None,
    hurry: bool,
    on_progress: Callable[[float, str], None],
) -> TargetResult:
    """Search, score, refit and diagnose. Ctrl-C after the first model keeps what is done."""
    target, learning = problem.target, problem.learning
    search_share = 0.6 if settings.diagnose else 0.85
    large, family = settings.large, settings.family
    choice = choose_model(
        learning.frame.select(problem.features),
        learning.y,
        task=target.task,
        n_classes=target.n_classes,
        schema=problem.schema,
        folds=problem.folds,
        in_time=problem.plan.kind == "time",
        weights=learning.weights,
        metric=problem.metric,
        family=large.family(problem, family, settings.params) if large else family,
        params=settings.params or None,
        budget=_NO_TIME if hurry else budget,
        seed=settings.seed,
        n_jobs=settings.n_jobs,
        on_progress=lambda fraction, text: on_progress(search_share * fraction, text),
        in_blocks=large is not None,
    )
    hurry = hurry or choice.interrupted
    try:
        result = _scored(problem, settings, choice)
    except KeyboardInterrupt:
        result, hurry = _scored(problem, settings, choice), True
    try:
        if not hurry and large:
            on_progress(search_share, "Refitting on all rows")
            large.refit(problem, choice, result, settings.seed)
        elif not hurry and (rows := problem.everything) is not None:
            on_progress(search_share, "Refitting on all rows")
            predictor = result.predictor
            refitted = choice.refit(rows.frame.select(problem.features), rows.y, rows.weights)
            predictor.trivial = _trivial(problem, rows)
            predictor.estimator, result.fitted_rows = refitted, len(rows)
        if settings.diagnose and not hurry:
            result.diagnosis = diagnose_training(
                problem, choice, settings, result.predictor.metric(),
                lambda fraction: on_progress(0.7 + 0.3 * fraction, "Diagnosing"),
            )  # fmt: skip
    except KeyboardInterrupt:
        hurry = True
    ranked = list(result.diagnosis.importances) if result.diagnosis else []
    features = learning.frame.select(problem.features)
    result.predictor.typical = background(features, learning.y, target.classes is None, ranked)
    if hurry:
        fitted = count(result.fitted_rows, "row")
        message = f"Stopped by Ctrl-C: this is the best model so far, fitted on {fitted}."
        result.notes.append(Note("interrupted", (), message))
        result.interrupted = True
    return result


def _trivial(problem: Problem, rows: Labelled) -> Any:
    return problem.metric.trivial(rows.y, rows.weights, n_classes=problem.target.n_classes)


def _scored(problem: Problem, settings: Settings, choice: Any) -> TargetResult:
    """Settle what rests on the validation rows, and then score the test rows."""
    target, learning = problem.target, problem.learning
    validation = learning.take(choice.validation_rows)
    members = [entry["name"] for entry in choice.leaderboard if entry.get("weight")]
    predictor = Predictor(
        target, problem.features, choice.model, problem.metric.name, _trivial(problem, learning),
        recipe=" + ".join(members),
    )  # fmt: skip
    notes, threshold = list(problem.notes), None
    if target.task == "regression":
        predictor.spread = ErrorSpread.measure(validation.y, choice.validation_predictions)
    elif target.n_classes == 2:
        threshold = _threshold(problem, settings.rule, validation, choice.validation_predictions)
        predictor.threshold = threshold.value
        if not threshold.met:
            message = f"The requirement is not met: the threshold is set {threshold.reason}."
            notes.append(Note("threshold-unmet", (target.name,), message))
    test = score_rows(predictor, problem.test, problem.test_units, seed=settings.seed)
    return TargetResult(
        predictor, test, problem.plan, problem.everything is None, choice.folds, threshold,
        choice.leaderboard, notes, fitted_rows=len(learning),
    )  # fmt: skip


def _threshold(
    problem: Problem, rule: Rule, rows: Labelled, probabilities: np.ndarray
) -> Threshold:
    if rule.name == "default" and problem.metric.name in ("f1", "accuracy", "balanced_accuracy"):
        rule = Rule(problem.metric.name)
    positive = problem.target.positive
    return choose_threshold(rule, rows.y == positive, probabilities[:, positive], rows.weights)
