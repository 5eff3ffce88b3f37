"""Rows that have a target, read and made into a dataset to learn from or to score."""

from dataclasses import replace

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.dataset import Dataset
from steepest.models.target import Target
from steepest.report.formatting import count, listed
from steepest.tables import Note, ReadOptions, Schema, Table, load_table
from steepest.tables.formats.sources import TableLike, read_source
from steepest.tables.layout.request import ReadRequest


def read_labelled(
    source: TableLike,
    schema: Schema,
    features: list[str],
    targets: list[str],
    options: ReadOptions | None,
) -> Table:
    """Rows to score. The schema's other columns, for weights and intervals, may be absent."""
    optional = set(schema.names) - {*features, *targets}
    # A gap in a target is a row without a label, and a row of totals is nothing to score.
    columns = (replace(one, gap_level=None) if one.name in targets else one for one in schema)
    schema = replace(schema, columns=tuple(columns))
    raw = read_source(source, ReadRequest(options or ReadOptions(), schema, optional, False))
    table = load_table(raw, schema, options, optional=optional, echo=False)
    for name in targets:
        if name not in table.frame.columns:
            raise SteepestError(f"The rows to score lack the target column {name!r}.")
    inputs = set(features)
    notes = [
        note for note in table.notes if note.code != "unseen-category" or inputs & set(note.columns)
    ]
    return replace(table, notes=tuple(notes))


def labelled_rows(
    table: Table, target: Target, weight: str | None, notes: list[Note], noun: str = "row"
) -> Dataset:
    """The rows to learn from or to score. What is left out, and why, is added to ``notes``."""
    frame, name = table.frame, target.name
    keep = frame[name].is_not_null().to_numpy(writable=True)
    if not keep.any():
        raise SteepestError(f"No {noun} has a value of the target {name!r}.")
    if missing := int((~keep).sum()):
        message = f"Left out {count(missing, noun)} of {len(keep):,} with no value of {name!r}"
        if marked := table.marked.get(name):
            marker = f"{table.schema[name].markers[0]:.15g}"
            message += f" ({marked:,} hold a missing marker; --keep={marker} keeps it)"
        message += "."
        notes.append(Note("missing-target", (name,), message))
    weights = None
    if weight is not None and weight in frame.columns:
        weights = _weights(frame[weight].filter(keep))
        if zeros := int((weights == 0).sum()):
            notes.append(
                Note("zero-weight", (weight,), f"Left out {count(zeros, noun)} of weight 0.")
            )
        keep[keep], weights = weights > 0, weights[weights > 0]
    values = frame[name].filter(keep)
    y = target.encode(values)
    if target.classes is not None and (unknown := y == len(target.classes)).any():
        labels = listed(map(repr, values.filter(unknown).unique(maintain_order=True)), 4)
        problem = f"{name!r} is {labels} in {count(int(unknown.sum()), noun)}"
        if len(target.classes) == 2 or unknown.all():
            known = listed(map(repr, target.classes.tolist()), 8)
            raise SteepestError(
                f"{problem}, but the model's classes are {known}. "
                "Use those labels, or leave the cells empty."
            )
        message = f"{problem}. The model has no such class, so these count as mistakes."
        notes.append(Note("unknown-class", (name,), message))
    features = table.features if keep.all() else table.features.filter(keep)
    return Dataset(
        X=features,
        frame=features,
        schema=table.schema,
        y=y,
        positions=np.flatnonzero(keep),
        classes=None if target.classes is None else target.classes.tolist(),
        weights=weights,
    )


def _weights(column: pl.Series) -> np.ndarray:
    weights = column.cast(pl.Float64, strict=False).to_numpy(writable=True)
    if n_invalid := int((~(np.isfinite(weights) & (weights >= 0))).sum()):
        raise SteepestError(
            f"The weight {column.name!r} is missing, negative or not a number in "
            f"{count(n_invalid, 'row')}. Give every row a weight of 0 or more."
        )
    if not weights.any():
        raise SteepestError(f"The weight {column.name!r} is 0 in every row. Some must be above 0.")
    return weights


def as_rates(rows: Dataset, exposure: str | None) -> Dataset:
    """The target for one unit of the column ``exposure``, with each row weighted by that.

    For Poisson's deviance this is the same as an offset of log(exposure).
    """
    if exposure is None:
        return rows
    values = rows.frame[exposure].cast(pl.Float64, strict=False).to_numpy()
    if n_invalid := int((~(np.isfinite(values) & (values > 0))).sum()):
        raise SteepestError(
            f"The exposure {exposure!r} is 0, negative, missing or not a number in "
            f"{count(n_invalid, 'row')}. Give each row an exposure above 0, or leave those out."
        )
    weights = values if rows.weights is None else values * rows.weights
    return replace(rows, y=rows.y / values, weights=np.array(weights))
