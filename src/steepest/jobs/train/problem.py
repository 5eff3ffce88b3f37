"""One target's rows, checked and split. From here on, only ``score_rows`` sees the test rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.memory import MemoryBudget
from steepest.diagnosis.checks.copies import find_copies
from steepest.diagnosis.inputs import check_baseline
from steepest.jobs.columns import ColumnRoles
from steepest.jobs.labelled import as_rates, labelled_rows
from steepest.jobs.scoring import plan_of_new_rows
from steepest.jobs.source import TableSource
from steepest.jobs.train.constraints import for_learners
from steepest.jobs.train.derive import inputs_of
from steepest.jobs.train.thresholds import ThresholdRule
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.metrics import Metric, find_metric, get_metric
from steepest.model_selection.splits import SplitPlan, plan_split
from steepest.model_selection.timeline import Timeline
from steepest.models.formulas import Formula
from steepest.models.target import Target, read_target
from steepest.report.formatting import count, listed
from steepest.tables import Note, Table

MIN_ROWS = 10
TEST_SHARE = 0.2
_MANY_TARGETS, _MANY_COLUMNS = 3, 1000


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The arguments of ``train`` that hold for every target."""

    roles: ColumnRoles
    known: list[str]
    task: str | None
    positive: Any
    metric: str | None
    threshold_rule: ThresholdRule
    family: str | None
    params: dict[str, Any]
    monotonic: dict[str, int]
    derived: dict[str, Formula]
    diagnose: bool
    baseline: float | None
    seed: int
    n_jobs: int | None
    memory: MemoryBudget


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """What is to be learnt. The datasets have all of the table's columns, but for ``cv.data``."""

    source: TableSource
    options: TrainOptions
    target: Target
    training: Dataset  # The rows on which every choice is made.
    cv: CrossValidator  # The folds of those rows, with just the features.
    test: Dataset
    test_plan: SplitPlan  # How the test rows depend on each other, for intervals.
    final: Dataset  # The rows of the final fit: the test rows too, unless those were given apart.
    final_plan: SplitPlan
    monotonic: dict[str, int]  # As the learners take it.
    notes: list[Note]
    is_large: bool  # With many targets or columns, only the likeliest models are tried.

    @property
    def features(self) -> list[str]:
        return self.cv.data.schema.names

    @property
    def inputs(self) -> list[str]:
        """The columns that a new row needs: the features, or those that they are derived from."""
        return inputs_of(self.features, self.options.derived)

    @property
    def timeline(self) -> Timeline | None:
        """Of ``final``, if it is a time series."""
        return self.final_plan.timeline

    @property
    def test_was_given(self) -> bool:
        return self.final is self.training


def make_problem(
    source: TableSource, table: Table, test_table: Table | None, name: str, options: TrainOptions
) -> Problem:
    """The problem of predicting the column ``name`` of the source's ``table``."""
    roles, notes = options.roles, list[Note]()
    hint = find_metric(options.metric).task if options.metric else None
    hint = hint or ("regression" if roles.exposure else None)
    target = read_target(table, name, options.task, options.positive, hint)
    metric = _metric(options, table, target)
    check_baseline(options.baseline, metric)
    monotonic = for_learners(options.monotonic, target)
    if options.threshold_rule.name != "default" and target.n_classes != 2:
        has = "numbers" if target.classes is None else listed(map(repr, target.classes.tolist()), 8)
        raise SteepestError(f"A threshold is for two classes, and {name!r} has {has}.")
    rows = labelled_rows(table, target, roles.weight, notes)
    # Routine in a feature, but here the model will give such a word as an answer.
    words = (note for note in table.notes if note.code == "kept-word" and name in note.columns)
    notes += [replace(note, code="kept-class") for note in words]
    if len(rows) < MIN_ROWS:
        raise SteepestError(
            f"{name!r} has a value in only {count(len(rows), 'row')}. "
            f"Training and testing need at least {MIN_ROWS}."
        )
    metric.check_targets(rows.y, repr(name))

    # How the rows depend on each other shows in the columns that they came with.
    inputs, features = inputs_of(roles.features, options.derived), roles.features
    as_read = replace(rows, frame=rows.frame.drop(*options.derived))
    plan = _plan_split(as_read, test_table, target.task, replace(roles, features=inputs))
    if plan.kind == "groups" and plan.source:
        # New rows belong to new groups, so a group's name tells nothing about them.
        features = [feature for feature in features if feature not in plan.columns]
        notes.append(_source_note(plan.source.columns, plan.columns))
    final_plan, counts, rows = plan, rows, as_rates(rows, roles.exposure)
    if test_table is None:
        kept, held = plan.holdout(TEST_SHARE, options.seed)
        training, test = rows.take(kept), rows.take(held)
        test_plan, plan = plan.take(held), plan.take(kept)
    else:
        training, test = rows, labelled_rows(test_table, target, roles.weight, notes, "test row")
        group, time = plan.column_for("groups"), plan.kind == "time" and plan.column_for("time")
        test_plan = plan_of_new_rows(
            test, target.task, inputs_of(features, options.derived), group, time
        )
        metric.check_targets(test.y, f"{name!r}, in the test rows,")
        test = as_rates(test, roles.exposure)
        notes += _overlap(training, test, roles.features)
    if (training.y == training.y[0]).all():
        raise SteepestError(
            f"Once the test rows are set aside ({plan.reason}), {name!r} has only one value, so "
            "there is nothing to learn. Add rows with another value."
        )

    as_given = counts.y if test_table is not None else counts.y[kept]
    for copy in find_copies(training.frame.select(features), as_given, target.task):
        message = f"Left out {copy!r}, which is a copy of the target {name!r}."
        notes.append(Note("target-leak", (copy,), message))
        features = [feature for feature in features if feature != copy]
    cv = CrossValidator(
        data=training.select(features),
        plan=plan,
        folds=plan.folds(seed=options.seed),
        metric=metric,
        seed=options.seed,
        n_jobs=options.n_jobs,
    )
    return Problem(
        source=source,
        options=options,
        target=target,
        training=training,
        cv=cv,
        test=test,
        test_plan=test_plan,
        final=rows,
        final_plan=final_plan,
        monotonic=monotonic,
        notes=[*notes, *_untested_classes(target, test)],
        is_large=len(roles.targets) > _MANY_TARGETS or len(features) > _MANY_COLUMNS,
    )


def _metric(options: TrainOptions, table: Table, target: Target) -> Metric:
    """With an exposure, the default is Poisson's deviance for counts, and Tweedie's for amounts."""
    name = options.metric
    if options.roles.exposure:
        if target.classes is not None:
            raise SteepestError(
                f"`exposure` needs a count or an amount; {target.name!r} is classes."
            )
        is_count = (table.frame[target.name].cast(pl.Float64, strict=False) % 1 == 0).all()
        name = name or ("poisson" if is_count else "tweedie")
        if not (find_metric(name).power or name in ("rmse", "mse")):
            raise SteepestError(
                f"Only a mean grows in step with `exposure`, and {name} does not judge one. Use "
                "poisson, tweedie, gamma or rmse."
            )
    return get_metric(name, target.task, target.n_classes, target.positive)


def _plan_split(
    rows: Dataset, test_table: Table | None, task: str, roles: ColumnRoles
) -> SplitPlan:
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


def _overlap(training: Dataset, test: Dataset, features: list[str]) -> list[Note]:
    """A note if the user's test rows repeat training rows, beyond how these repeat each other."""
    known = training.frame[features]
    seen = round(len(test) * _share_seen(known, test.frame[features]))
    if seen / len(test) <= 0.02 + 2 * known.is_duplicated().to_numpy().mean():
        return []
    message = f"{seen:,} of the {len(test):,} test rows are training rows too: scores are too good."
    return [Note("test-overlap", (), message)]


def _untested_classes(target: Target, test: Dataset) -> list[Note]:
    if target.classes is None:
        return []
    absent = target.classes[~np.isin(np.arange(len(target.classes)), test.y)].tolist()
    message = f"The test rows lack {listed(map(repr, absent))}, of which the scores say nothing."
    return [Note("untested-class", (target.name,), message)] if absent else []
