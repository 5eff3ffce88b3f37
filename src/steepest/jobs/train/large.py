"""``train`` on a table that is too large for memory: choose on a sample, then fit on every row."""

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from steepest.automl.refit import added_features, refit_in_blocks
from steepest.core.errors import SteepestError
from steepest.core.partitions import Rows
from steepest.jobs.blocks import AllRows, workers_can_hold
from steepest.jobs.scoring import labelled_rows, score_rows
from steepest.jobs.train.result import TargetResult
from steepest.models.expansions import Curves
from steepest.models.target import Target
from steepest.report import count
from steepest.tables import Note, Schema, Table
from steepest.tables.memory import size_text
from steepest.tables.streaming.stream import Stream, feature_count

if TYPE_CHECKING:
    from steepest.jobs.train.target import Problem

CURVES = 250  # The features that a linear candidate may add.
_STATE_BYTES, _BYTES_PER_OUTPUT = 46, 24  # What boosting keeps for a row, beside its bins.
_LINEAR_SETTINGS = {*Curves().get_params(), "alpha", "C"}


@dataclass(frozen=True)
class LargeTable:
    stream: Stream
    schema: Schema
    weight: str | None

    def family(self, problem: "Problem", family: str | None, params: dict[str, Any]) -> str | None:
        """The family to search: the linear one, where boosting's bins would exceed the cap."""
        memory, classes = self.stream.memory, problem.target.n_classes or 1
        features = feature_count(problem.schema, one_hot=False)
        row = 2 * features + _STATE_BYTES + _BYTES_PER_OUTPUT * (classes if classes > 2 else 1)
        need = row * self.stream.rows
        if family not in (None, "boosting") or workers_can_hold(features * self.stream.rows):
            return family
        if need <= memory.room / 2:
            return family
        message = (
            f"Boosting would hold {size_text(need)} for these {self.stream.rows:,} rows, and needs "
            f"--memory {memory.with_room(2 * need)}"
        )
        if family or not params.keys() <= _LINEAR_SETTINGS:
            raise SteepestError(f"{message}. Give that, a --cluster, or --model linear.")
        problem.notes.append(Note("linear-only", (), f"{message}: only linear models were tried."))
        return "linear"

    def refit(self, problem: "Problem", choice: Any, result: TargetResult, seed: int) -> None:
        """Put the model of all rows in ``result``. Given test rows are scored on it."""
        target, features, predictor = problem.target, problem.features, result.predictor
        sample = problem.everything or problem.learning
        frame = sample.frame.select(features)
        rows = AllRows(
            self.stream,
            self.schema.select([*features, target.name, *filter(None, [self.weight])]),
            functools.partial(_labelled, target, self.weight),
            added_features(choice.model, frame),
            functools.partial(_trivial_and_weight, problem),
        )
        model = refit_in_blocks(choice.recipe, Rows(frame, sample.y), rows.partitions)
        trivials, weights = zip(*rows.summaries, strict=True)
        predictor = replace(predictor, estimator=model, trivial=np.average(trivials, 0, weights))
        if result.test_was_given:
            result.test = score_rows(predictor, problem.test, problem.test_units, seed=seed)
            sampled, whole = "The model was chosen and diagnosed on", "It was scored once fitted on"
        else:
            sampled = "The model was chosen, scored and diagnosed on"
            whole = "The saved model, which may do better than that score, was fitted on"
        notes = [self.stream.sample_note(sampled, whole, rows.count), *rows.notes]
        if left_out := self.stream.rows - rows.count:
            message = (
                f"Left out {count(left_out, 'row')} of {self.stream.rows:,} with no value of "
                f"{target.name!r}{' or a weight of 0' * bool(self.weight)}."
            )
            notes.append(Note("missing-target", (target.name,), message))
        of_sample = [
            note for note in result.notes if note.code in ("missing-target", "zero-weight")
        ]
        of_sample = [note for note in of_sample if "test row" not in note.message]
        result.notes[:] = [*notes, *(note for note in result.notes if note not in of_sample)]
        result.predictor, result.fitted_rows = predictor, rows.count


def _labelled(target: Target, weight: str | None, table: Table, first_row: int) -> Rows:
    wanted = table.frame[target.name].is_not_null()
    if not (wanted & table.frame[weight].ne_missing(0) if weight else wanted).any():
        return Rows(table.features.clear())
    rows = labelled_rows(table, target, weight, [])
    if target.n_classes and (unknown := rows.y == target.n_classes).any():
        row = int(rows.positions[unknown.argmax()])
        raise SteepestError(
            f"{target.name!r} is {table.frame[target.name][row]!r} in row {first_row + row + 1:,}, "
            "a class that the sample lacks. Merge rare classes, or give more --memory."
        )
    return Rows(rows.frame, rows.y, rows.weights)


def _trivial_and_weight(problem: "Problem", rows: Rows) -> tuple[Any, float]:
    trivial = problem.metric.trivial(rows.y, rows.weights, n_classes=problem.target.n_classes)
    return trivial, len(rows.y) if rows.weights is None else rows.weights.sum()
