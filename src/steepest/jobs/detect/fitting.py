"""Fit the features and the density of ``detect`` to a table's normal rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, Rows, as_partitions
from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.detect.timing import time_order
from steepest.jobs.source import SelectRows, StreamedSource
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.model_selection.dependence.time_columns import is_year
from steepest.model_selection.timeline import Timeline
from steepest.models.anomalies import DetectModel, RatioFeature, ReferenceStats, with_ratios
from steepest.models.column_rules import fit_rules
from steepest.models.feature_space import FeatureSpace
from steepest.report import listed
from steepest.tables import Note, Schema, Table


def add_ratios(
    inputs: UnsupervisedInputs, texts: Sequence[str]
) -> tuple[list[RatioFeature], pl.DataFrame]:
    """The ratios that ``texts`` name, and the table's columns followed by theirs."""
    table = inputs.table
    texts = [texts] if isinstance(texts, str) else list(dict.fromkeys(texts))
    ratios = [RatioFeature.fit(text, table.frame, table.schema) for text in texts]
    if inputs.label in _operands(ratios):
        raise SteepestError(f"The label {inputs.label!r} cannot be part of a ratio.")
    return ratios, with_ratios(table.features, table.schema, ratios)


def fit_density(
    detector: GaussianDetector,
    inputs: UnsupervisedInputs,
    ratios: list[RatioFeature],
    frame: pl.DataFrame,
    codes: dict[str, list[float]],
    split: AnomalySplit | None,
    timeline: Timeline | None,
) -> tuple[DetectModel, int]:
    """The model with ``detector`` fitted, and the number of its training rows."""
    watched = inputs.table.schema.select([*inputs.schema.names, *_watch_constants(inputs)])
    input_schema = inputs.table.schema.select([*watched.names, *_operands(ratios)])
    # To the density a code is a gap, or else it would learn the code as a normal value.
    features = (
        replace(one, markers=(*one.markers, *codes.get(one.name, ()))) for one in inputs.schema
    )
    feature_schema = Schema((*features, *(ratio.column for ratio in ratios)))
    normal = frame.filter(split.train_mask) if split else frame
    if timeline:
        order = time_order(timeline)
        normal = frame[order[split.train_mask[order]] if split else order]
    space = FeatureSpace.fit(normal, feature_schema, "density")
    reference = {
        name: ReferenceStats.fit(normal[name], feature_schema[name])
        for name in dict.fromkeys(space.source_columns)
    }
    model = DetectModel(
        schema=input_schema, ratios=ratios, space=space, detector=detector, reference=reference
    )
    model.rules = fit_rules(normal, watched, codes, detector.false_alarm_rate)
    if split:
        model.label = split.target
        model.labelled_schema = inputs.table.schema.select([*input_schema.names, split.column])
        model.training_digest = inputs.source.digest(model.profiled())
    X = _training_points(model, inputs, normal, split)
    detector.fit(X)
    return model, as_partitions(X).rows


def _watch_constants(inputs: UnsupervisedInputs) -> list[str]:
    """The constant columns in which a change is an anomaly: all but dates and years."""
    frame = inputs.table.frame
    names = [
        name
        for name in inputs.constants
        if not (frame[name].dtype.is_temporal() or is_year(frame[name]))
    ]
    if names:
        inputs.notes = [note for note in inputs.notes if note.code != "constant-column"]
        message = f"Any change is flagged in what never varies: {listed(names)}. --drop allows it."
        inputs.notes.append(Note("watched-constant", tuple(names), message))
    return names


def _operands(ratios: list[RatioFeature]) -> list[str]:
    return [name for ratio in ratios for name in (ratio.numerator, ratio.denominator)]


def _training_points(
    model: DetectModel, inputs: UnsupervisedInputs, normal: pl.DataFrame, split: AnomalySplit | None
) -> np.ndarray | Partitions:
    """Every row of the source; or with labels, every normal row that is not held out."""
    # ``encode`` may be sent to workers, so it must not hold ``inputs``.
    space, schema, ratios, seed = model.space, model.schema, model.ratios, inputs.seed

    def encode(block: pl.DataFrame) -> np.ndarray:
        return space.transform(with_ratios(block, schema, ratios), np.random.default_rng(seed))

    precomputed = space.transform(normal, np.random.default_rng(seed))
    if model.detector.time_ordered:  # Only rows in memory can be put in order.
        if isinstance(source := inputs.source, StreamedSource):
            work = "The detector was fitted, and the pictures were drawn, on"
            inputs.notes[:0] = source.sample_notes(work, "It scored", source.n_rows)
        return precomputed
    return inputs.encode_all(
        encode,
        model.labelled_schema or schema,
        _training_selector(inputs, split) if split else None,
        precomputed=precomputed,
        sample_work=(
            "Scales were set, ε was chosen and scored, and the pictures were drawn, on"
            if split
            else "Scales were set, and the pictures drawn, on"
        ),
        full_work=(
            "Every row was scored. The detector, which samples for mixtures or trimming, was given"
        ),
    )


def _training_selector(inputs: UnsupervisedInputs, split: AnomalySplit) -> SelectRows:
    normal_label = inputs.table.frame[split.column].filter(split.train_mask).first()
    held_out = inputs.source.row_numbers(np.flatnonzero(split.held_out_mask)) - 1
    column = split.column  # ``select`` may be sent to workers, so it must not hold ``split``.

    def select(block: Table, first_row: int) -> Rows:
        is_normal = block.frame[column].eq_missing(normal_label).to_numpy()
        is_held_out = np.isin(first_row + np.arange(block.frame.height), held_out)
        return Rows(block.features.filter(is_normal & ~is_held_out))

    return select
