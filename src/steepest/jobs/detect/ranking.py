"""Count the flagged rows of a whole table, and find those with the lowest density."""

from typing import NamedTuple

import polars as pl

from steepest.jobs.source import TableSource
from steepest.models.anomalies import DetectModel
from steepest.tables import Table

_MAX_LISTED = 100


class _BlockRanking(NamedTuple):
    n_rows: int
    n_flagged: int
    top: pl.DataFrame  # Its rows are numbered from 1 within the block.


def rank_anomalies(
    source: TableSource, model: DetectModel, outputs: pl.DataFrame
) -> tuple[int, pl.DataFrame]:
    """How many rows are flagged, and the row number, log density and reason of the top ones.

    ``outputs`` are the model's columns for ``source.table``.
    """
    blocks = source.map_blocks(
        _rank_block, model.schema, model, keep_cells=False, precomputed=_rank_outputs(outputs)
    )
    n_rows, n_flagged, tops = 0, 0, []
    for block in blocks:
        tops.append(block.top.with_columns(pl.col("row") + n_rows))
        n_rows += block.n_rows
        n_flagged += block.n_flagged
    return n_flagged, _lowest_density(pl.concat(tops))


def _rank_block(block: Table, model: DetectModel) -> _BlockRanking:
    return _rank_outputs(model.predict_table(block.features))


def _rank_outputs(outputs: pl.DataFrame) -> _BlockRanking:
    numbered = outputs.with_columns(row=pl.int_range(pl.len()) + 1)
    flagged = numbered.filter(flagged=1).select("row", "log_density", "reason")
    return _BlockRanking(
        n_rows=outputs.height, n_flagged=flagged.height, top=_lowest_density(flagged)
    )


def _lowest_density(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("log_density", "row")[:_MAX_LISTED]
