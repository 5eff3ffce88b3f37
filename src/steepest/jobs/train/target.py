"""Training for one target. Test rows are set aside first, and only ``score_rows`` sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.automl.choice import choose_model
from steepest.core.errors import SteepestError
from steepest.diagnosis.copies import find_copies
from steepest.diagnosis.verdict import check_baseline, score_of
from steepest.jobs.columns import Roles
from steepest.jobs.scoring import (
    Labelled,
    Score,
    check_scorable,
    independent_units,
    labelled_rows,
    score_rows,
)
from steepest.jobs.train.diagnosis import diagnose_training
from steepest.jobs.train.large import LargeTable
from steepest.jobs.train.result import TargetResult
from steepest.jobs.train.thresholds import Rule, Threshold, choose_threshold
from steepest.model_selection.dependence import moments
from steepest.model_selection.metrics import Metric, find_metric, get_metric
from steepest.model_selection.splits import Fold, SplitPlan, plan_split
from steepest.models.conformal import ErrorSpread
from steepest.models.reasons import background
from steepest.models.supervised import Predictor
from steepest.models.target import Target, read_target
from steepest.report.words import count, listed
from steepest.tables import Note, Schema, Table

FAMILIES = ("linear", "tree", "forest", "boosting", "neural")
FEWEST_ROWS = 10
TEST_SHARE = 0.2
_FEW_TARGETS, _MANY_COLUMNS = 3, 1000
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
    is_heavy: bool = False  # With many targets or columns, only the likeliest models are tried.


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
    plan = _plan(rows, test_table, target.task, roles)
    # New rows belong to new groups, so a group's name tells nothing about them.
    found = plan.columns if plan.kind == "groups" and plan.source else ()
    usable = [feature for feature in roles.features if feature not in found]
    if plan.kind == "groups" and plan.source:
        notes.append(_source_note(plan.source.columns, found))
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
        time = plan.columns[0] if plan.kind == "time" and plan.columns else None
        group = plan.columns[0] if plan.kind == "groups" and plan.columns else None
        units = independent_units(test, target.task, usable, group, time)
        check_scorable(metric.name, test.y)
        notes += _overlap(learning, test, roles.features)
    if (learning.y == learning.y[0]).all():
        raise SteepestError(
            f"Once the test rows are set aside ({plan.reason}), {name!r} has only one value, so "
            "there is nothing to learn. Add rows with another value."
        )
    copies = find_copies(learning.frame.select(usable), learning.y, target.task)
    for copy in copies:
        message = f"Left out {copy!r}, which is a copy of the target {name!r}."
        notes.append(Note("target-leak", (copy,), message))
    features = [feature for feature in usable if feature not in copies]
    notes += _untested_classes(target, test)
    return Problem(
        target, metric, table.schema.select(features), features, learning, plan,
        plan.folds(seed=settings.seed), test, units, rows if test_table is None else None, notes,
        len(roles.targets) > _FEW_TARGETS or len(features) > _MANY_COLUMNS,
    )  # fmt: skip


def _plan(rows: Labelled, test_table: Table | None, task: str, roles: Roles) -> SplitPlan:
    """Groups are not guessed where the user has shown that new rows come from the same sources."""
    frame = rows.frame.drop(name for name in roles.targets if name not in (roles.group, roles.time))
    known = roles.features if roles.features_were_named or len(roles.features) == 1 else ()
    options: dict[str, Any] = {"time": roles.time, "features": roles.features, "known": known}
    plan = plan_split(frame, rows.y, task, group=roles.group, **options)
    if test_table is not None and plan.source:
        names = [name for name in plan.source.columns if name in test_table.features]
        if names and _share_seen(frame[names], test_table.features[names]) > 0.5:
            return plan_split(frame, rows.y, task, group=False, **options)
    return plan


def _source_note(columns: tuple[str, ...], left_out: tuple[str, ...]) -> Note:
    message = (
        f"Rows with the same {listed(map(repr, columns))} seem to have one source. The scores are "
        f"for new sources{', so it is no feature' * len(left_out)}. If you will predict for the "
        "same ones, use --no-group."
    )
    return Note("repeated-source", columns, message)


def _share_seen(known: pl.DataFrame, new: pl.DataFrame) -> float:
    keys = pl.concat([known, new], how="vertical_relaxed").hash_rows().to_numpy()
    return float(np.isin(keys[known.height :], keys[: known.height]).mean())


def _overlap(learning: Labelled, test: Labelled, features: list[str]) -> list[Note]:
    """A note if the user's test rows repeat training rows, beyond how these repeat each other."""
    known = learning.frame[features]
    seen = round(len(test) * _share_seen(known, test.frame[features]))
    if seen / len(test) <= 0.02 + 2 * known.is_duplicated().to_numpy().mean():
        return []
    message = f"{seen:,} of the {len(test):,} test rows are training rows too: scores are too good."
    return [Note("test-overlap", (), message)]


def _untested_classes(target: Target, test: Labelled) -> list[Note]:
    if target.classes is None:
        return []
    absent = target.classes[~np.isin(np.arange(len(target.classes)), test.y)].tolist()
    message = f"The test rows lack {listed(map(repr, absent))}, of which the scores say nothing."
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
        lean=problem.is_heavy and budget is None,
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
    if target.n_classes == 2:
        threshold = _threshold(problem, settings.rule, validation, choice.validation_predictions)
        predictor.threshold = threshold.value
        if not threshold.met:
            message = f"The requirement is not met: the threshold is set {threshold.reason}."
            notes.append(Note("threshold-unmet", (target.name,), message))
    test = score_rows(predictor, problem.test, problem.test_units, seed=settings.seed)
    if target.task == "regression":
        predictor.spread = _spread(problem, choice, test.outputs)
    validated = predictor.metric().score(
        validation.y, choice.validation_predictions, validation.weights
    )
    notes += _surprise(problem, test.scores[problem.metric.name], validated, len(validation))
    return TargetResult(
        predictor, test, problem.plan, problem.everything is None, choice.folds, threshold,
        choice.leaderboard, notes, fitted_rows=len(learning),
    )  # fmt: skip


def _spread(problem: Problem, choice: Any, tested: np.ndarray) -> ErrorSpread:
    """Of a time series, the errors on the latest rows count too, now that they are scored."""
    rows, plan = choice.validation_rows, problem.plan
    y, predictions = problem.learning.y[rows], choice.validation_predictions
    if plan.kind != "time":
        return ErrorSpread.measure(y, predictions)
    order, clock = np.argsort(plan.unit[rows], kind="stable"), next(iter(plan.columns), None)
    y, predictions = y[order], predictions[order]
    if problem.everything is not None:
        order = np.argsort(moments(problem.test.frame, clock) if clock else problem.test.positions)
        y, predictions = np.r_[y, problem.test.y[order]], np.r_[predictions, tested[order]]
    frame = (problem.everything or problem.learning).frame[problem.features]
    return ErrorSpread.measure_in_time(y, predictions, frame, clock)


def _surprise(problem: Problem, score: Score, validated: float, rows: int) -> list[Note]:
    """A note if the test rows tell quite another story than the validation rows."""
    metric = problem.metric
    tested, expected, trivial = map(metric.to_error, (score.value, validated, score.trivial))
    gap = abs(tested - expected)
    if not (gap > 0.5 * min(tested, expected) and gap > 0.1 * trivial):
        return []
    why = "Expect the truth to lie between: a few rows can sway either score."
    if problem.plan.kind == "time":
        why = "The series changes with time, so the next period may differ again."
    elif problem.everything is None:
        why = "The test rows may be of another kind than the training rows."
    message = (
        f"The {metric.label} is {score_of(metric, tested)} on the test rows, but "
        f"{score_of(metric, expected)} on {count(rows, 'validation row')}. {why}"
    )
    return [Note("test-differs", (), message)]


def _threshold(
    problem: Problem, rule: Rule, rows: Labelled, probabilities: np.ndarray
) -> Threshold:
    if rule.name == "default" and problem.metric.name in ("f1", "accuracy", "balanced_accuracy"):
        rule = Rule(problem.metric.name)
    positive = problem.target.positive
    return choose_threshold(rule, rows.y == positive, probabilities[:, positive], rows.weights)
