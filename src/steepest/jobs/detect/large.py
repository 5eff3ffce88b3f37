"""``detect`` on a table that is too large for memory: which rows fit, and which are oddest."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from steepest.core.partitions import Partitions, Rows
from steepest.jobs.exploration import Source
from steepest.models.anomalies import DetectModel, Ratio, with_ratios
from steepest.models.feature_space import FeatureSpace
from steepest.tables import Schema, Table
from steepest.tables.streaming.stream import Stream

if TYPE_CHECKING:
    from steepest.jobs.detect.labels import Labels

MOST_LISTED = 100


def normal_points(
    source: Source,
    inputs: Schema,
    ratios: list[Ratio],
    space: FeatureSpace,
    labels: "Labels | None",
    seed: int,
) -> Partitions:
    """Every row; or with labels, every normal row but those of the sample that are held out."""
    sampled = "Scales were set, and the pictures drawn, on"
    whole = "Every row was scored. The detector, which samples for mixtures or trimming, was given"
    if labels is None:
        rows = source.all_rows(sampled, whole, inputs)
    else:
        normal = source.table.frame[labels.column].filter(labels.training)[0]
        held = source.row_numbers(np.flatnonzero(labels.fold >= 0)) - 1
        rows = source.all_rows(
            "Scales were set, ε was chosen and scored, and the pictures were drawn, on",
            whole,
            source.table.schema.select([*inputs.names, labels.column]),
            functools.partial(_normal_rows, labels.column, normal, held),
        )

    def points(frame: pl.DataFrame) -> np.ndarray:
        return space.points(with_ratios(frame, inputs, ratios), np.random.default_rng(seed))

    return rows.points(points, len(space.factor))


def _normal_rows(label: str, normal: Any, held: np.ndarray, table: Table, first_row: int) -> Rows:
    is_held = np.isin(first_row + np.arange(table.frame.height), held)
    return Rows(table.features.filter(table.frame[label].eq_missing(normal).to_numpy() & ~is_held))


def oddest_of(added: pl.DataFrame, first_row: int = 0) -> tuple[int, pl.DataFrame]:
    """How many rows are flagged, and the number, score and reason of the oddest."""
    numbered = added.with_columns(row=pl.int_range(pl.len()) + first_row + 1)
    flagged = numbered.filter(pl.col("flagged") == 1).select("row", "log_density", "reason")
    return flagged.height, flagged.sort("log_density", "row")[:MOST_LISTED]


def oddest_in_blocks(stream: Stream, model: DetectModel) -> tuple[int, pl.DataFrame]:
    found, first_row = [], 0
    for block in stream.blocks(model.schema):
        if (frame := block.read().features).height:
            found.append(oddest_of(model.predict_table(frame), first_row))
        first_row += frame.height
    counts, frames = zip(*found, strict=True)
    return sum(counts), pl.concat(frames).sort("log_density", "row")[:MOST_LISTED]
