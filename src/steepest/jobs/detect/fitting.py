"""Fit the features and the density of ``detect`` to a table's normal rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, Rows, as_partitions
from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.source import SelectRows
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.models.anomalies import DetectModel, RatioFeature, ReferenceStats, with_ratios
from steepest.models.feature_space import FeatureSpace
from steepest.tables import Schema, Table


def add_ratios(
    inputs: UnsupervisedInputs, texts: Sequence[str]
) -> tuple[list[RatioFeature], pl.DataFrame]:
    """The ratios that ``texts`` name, and the table's feature columns followed by theirs."""
    table = inputs.table
    texts = [texts] if isinstance(texts, str) else list(dict.fromkeys(texts))
    ratios = [RatioFeature.fit(text, table.frame, table.schema) for text in texts]
    if inputs.label in _operands(ratios):
        raise SteepestError(f"The label {inputs.label!r} cannot be part of a ratio.")
    frame = with_ratios(table.features, table.schema, ratios)
    return ratios, frame.select([*inputs.schema.names, *(ratio.name for ratio in ratios)])


def fit_density(
    detector: GaussianDetector,
    inputs: UnsupervisedInputs,
    ratios: list[RatioFeature],
    frame: pl.DataFrame,
    split: AnomalySplit | None,
) -> tuple[DetectModel, int]:
    """The model with ``detector`` fitted, and the number of its training rows."""
    input_schema = inputs.table.schema.select([*inputs.schema.names, *_operands(ratios)])
    feature_schema = Schema((*inputs.schema.columns, *(ratio.column for ratio in ratios)))
    normal = frame.filter(split.train_mask) if split else frame
    space = FeatureSpace.fit(normal, feature_schema, "density")
    reference = {
        name: ReferenceStats.fit(normal[name], feature_schema[name])
        for name in dict.fromkeys(space.source_columns)
    }
    model = DetectModel(
        schema=input_schema, ratios=ratios, space=space, detector=detector, reference=reference
    )
    if split:
        model.label = split.target
        model.labelled_schema = inputs.table.schema.select([*input_schema.names, split.column])
        model.training_digest = inputs.source.digest(input_schema)
    X = _training_points(model, inputs, normal, split)
    detector.fit(X)
    return model, as_partitions(X).rows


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

    return inputs.encode_all(
        encode,
        model.labelled_schema or schema,
        _training_selector(inputs, split) if split else None,
        precomputed=space.transform(normal, np.random.default_rng(seed)),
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
