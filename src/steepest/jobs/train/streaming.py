"""``train`` on a table that is too large for memory: choose on a sample, then fit on every row."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from sklearn.base import clone

from steepest.core.errors import SteepestError
from steepest.core.memory import format_bytes
from steepest.core.partitions import Partitions, Rows
from steepest.jobs.labelled import as_rates, labelled_rows
from steepest.jobs.scoring import score_rows
from steepest.jobs.source import StreamedSource
from steepest.jobs.train.problem import Problem
from steepest.jobs.train.target_result import TargetResult
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.trivial import TrivialModel, mean_outcome
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.blend import BlendMember
from steepest.models.formulas import Formula, with_derived
from steepest.models.target import Target
from steepest.report import count
from steepest.tables import Note, Table
from steepest.tables.streaming.stream import feature_count

_STATE_BYTES, _BYTES_PER_OUTPUT = 46, 24  # What boosting keeps for a row, beside its bins.
_LINEAR_SETTINGS = {*BasisExpansion().get_params(), "alpha", "C", "l1_ratio", "penalty"}


def family_that_fits(problem: Problem) -> str | None:
    """The family that was asked for; or the linear one, where boosting would exceed the cap."""
    source, family, n_classes = problem.source, problem.options.family, problem.target.n_classes
    n_features = feature_count(problem.cv.data.schema, one_hot=False)
    n_outputs = n_classes if n_classes and n_classes > 2 else 1
    state = source.n_rows * (2 * n_features + _STATE_BYTES + _BYTES_PER_OUTPUT * n_outputs)
    if family not in (None, "boosting") or not (cap := source.memory_needed(2 * state, n_features)):
        return family
    cause = f"Boosting would hold {format_bytes(state)} for these {source.n_rows:,} rows, and needs"
    if (
        family
        or problem.cv.metric.quantile
        or not problem.options.params.keys() <= _LINEAR_SETTINGS
    ):
        raise SteepestError(
            f'{cause} `memory="{cap}"`. Give that, a `cluster`, or `model="linear"`.'
        )
    message = f"{cause} --memory {cap}: only linear models were tried."
    problem.notes.append(Note("linear-only", (), message))
    return "linear"


def refit_on_all_blocks(problem: Problem, result: TargetResult) -> None:
    """Put the model of all rows in ``result``. Test rows that were given are scored on it."""
    source = cast(StreamedSource, problem.source)
    target, roles = problem.target, problem.options.roles
    weight, exposure = roles.weight, roles.exposure
    sample, blend = problem.final.select(problem.features), result.predictor.estimator
    rows = source.scan(
        source.table.schema.select(
            [*problem.inputs, target.name, *filter(None, [weight, exposure])]
        ),
        functools.partial(_labelled, target, weight, exposure, result.predictor.derived),
        max(_n_added_features(member, sample) for member in blend.members),
        functools.partial(_mean_and_weight, target.n_classes),
    )
    means, weights = zip(*rows.summaries, strict=True)
    members = [_refit_member(member, sample, rows.partitions) for member in blend.members]
    predictor = replace(
        result.predictor,
        estimator=replace(blend, members=members),
        # The other constants and the naive forecasts stay those of the sample.
        trivial=replace(
            TrivialModel.fit(problem.final, problem.cv.metric, problem.timeline),
            mean=np.average(means, 0, weights),
        ),
    )
    if problem.test_was_given:
        seed = problem.options.seed
        result.test = score_rows(predictor, problem.test, problem.test_plan, seed=seed)
        sampled, whole = "The model was chosen and diagnosed on", "It was scored once fitted on"
    else:
        sampled = "The model was chosen, scored and diagnosed on"
        whole = "The saved model, which may do better than that score, was fitted on"
    notes = [*source.sample_notes(sampled, whole, rows.n_rows), *rows.notes]
    if left_out := source.n_rows - rows.n_rows:
        message = (
            f"Left out {count(left_out, 'row')} of {source.n_rows:,} with no value of "
            f"{target.name!r}{' or a weight of 0' * bool(weight)}."
        )
        notes.append(Note("missing-target", (target.name,), message))
    result.notes[:] = [*notes, *(note for note in result.notes if not _counts_sample_rows(note))]
    result.predictor, result.fitted_rows = predictor, rows.n_rows


def _n_added_features(member: BlendMember, sample: Dataset) -> int:
    """How many features a fitted member makes beyond those of its encoder."""
    pipeline = member.pipeline
    return pipeline.preprocess(sample.frame[:1]).shape[1] - len(pipeline.encoder.categorical_)


def _refit_member(
    member: BlendMember, sample: Dataset, partitions: Callable[..., Partitions]
) -> BlendMember:
    """Levels, scales and knots come from the ``sample``; the learner then sees every row."""
    member = replace(member, pipeline=clone(member.pipeline))
    _, width = member.pipeline.fit_preprocess(
        sample.X, member.target(sample.y), sample.weights
    ).shape
    # The learner is fitted apart, so that it does not travel to the workers with its pipeline.
    learner = clone(member.pipeline.learner)
    member.pipeline.learner = learner.fit(partitions(functools.partial(_encode, member), width))
    return member


def _encode(member: BlendMember, rows: Rows) -> Rows:
    return Rows(member.pipeline.preprocess(rows.X), member.target(rows.y), rows.weights)


def _counts_sample_rows(note: Note) -> bool:
    return note.code in ("missing-target", "zero-weight") and "test row" not in note.message


def _labelled(
    target: Target,
    weight: str | None,
    exposure: str | None,
    derived: dict[str, Formula] | None,
    table: Table,
    first_row: int,
) -> Rows:
    is_usable = table.frame[target.name].is_not_null()
    if not (is_usable & table.frame[weight].ne_missing(0) if weight else is_usable).any():
        return Rows(table.features.clear())
    rows = as_rates(labelled_rows(table, target, weight, []), exposure)
    if target.n_classes and (is_unknown := rows.y == target.n_classes).any():
        row = int(rows.positions[is_unknown.argmax()])
        raise SteepestError(
            f"{target.name!r} is {table.frame[target.name][row]!r} in row {first_row + row + 1:,}, "
            "a class that the sample lacks. Merge rare classes, or give more `memory`."
        )
    return Rows(with_derived(rows.frame, derived), rows.y, rows.weights)


def _mean_and_weight(n_classes: int | None, rows: Rows) -> tuple[np.ndarray | float, float]:
    mean = mean_outcome(rows.y, rows.weights, n_classes)
    return mean, len(rows.y) if rows.weights is None else rows.weights.sum()
