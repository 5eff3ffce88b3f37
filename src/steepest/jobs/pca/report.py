"""The report of ``pca``."""

from dataclasses import replace

import numpy as np
import polars as pl

from steepest.jobs.exploration import Source
from steepest.jobs.pca.run import PCAResult
from steepest.report import (
    Block,
    HeatMap,
    Histogram,
    Line,
    Lines,
    Report,
    ReportTable,
    Scatter,
    Section,
    count,
    number,
    percent,
)
from steepest.report.space import Scatter3D

_MOST_COMPONENTS = 10
_MOST_FEATURES = 30
_MOST_COLOURS = 10


def pca_report(result: PCAResult) -> Report:
    pca, space = result.model.pca, result.model.space
    kept = pca.n_components_
    headline = (
        f"{count(kept, 'component')} {'keeps' if kept == 1 else 'keep'} "
        f"{percent(min(pca.explained_variance_ratio_.sum().round(12), 1))} of the variance of "
        f"{count(len(space.names), 'feature')}"
    )
    units = "with numbers scaled alike" if space.purpose == "scaled" else "in their own units"
    sections = [
        Section("The rows", _views(result)),
        Section("Variance", _scree(result)),
        Section("Loadings", [_loadings(result)]),
    ]
    return result.framed(
        "Principal components", [f"{headline}, {units}.", _table(result)], sections
    )


def _table(result: PCAResult) -> ReportTable:
    pca, names, rows = result.model.pca, result.model.space.names, []
    totals = np.cumsum(pca.explained_variance_ratio_).round(12)
    for at, direction in enumerate(pca.components_[:_MOST_COMPONENTS]):
        leading = np.argsort(-np.abs(direction).round(9), kind="stable")[:3]
        parts = [f"{direction[j]:+.2f} {names[j]}" for j in leading if abs(direction[j]) >= 0.005]
        share = pca.explained_variance_ratio_[at].round(12)
        rows.append([f"PC{at + 1}", percent(share), percent(totals[at]), ", ".join(parts)])
    more = pca.n_components_ - len(rows)
    note = f"{more:,} more are in loadings.csv." if more else ""
    return ReportTable(["Component", "Variance", "So far", "Largest loadings"], rows, note=note)


def _views(result: PCAResult) -> list[Block]:
    view, (column, groups) = result.view, _colours(result.source)
    names = tuple(f"PC{at + 1} ({percent(share)})" for at, share in enumerate(result.shares[:3]))
    if view.shape[1] == 1:
        return [Histogram("Along the only axis", view[:, 0], x_label=names[0])]
    by = f", by {column}" if column else ""
    x, y = view[:, 0], view[:, 1]
    flat = Scatter(f"In two dimensions{by}", x, y, groups, x_label=names[0], y_label=names[1])
    if view.shape[1] == 2:
        return [flat]
    solid = Scatter3D(f"In three dimensions{by}", x, y, groups, z=view[:, 2], axis_names=names)
    return [
        replace(flat, wide=True),
        solid,
        replace(solid, title="From another side", azimuth=-150),
    ]


def _colours(source: Source) -> tuple[str | None, np.ndarray | None]:
    """The column that was asked for, or else the first category with few levels."""
    few = (c.name for c in source.schema if 2 <= len(c.levels) <= _MOST_COLOURS)
    name = source.aside or next(few, None)
    if name is None:
        return None, None
    values = source.table.frame[name]
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    if is_ordered and values.n_unique() > _MOST_COLOURS:
        texts = _fifths(values)
    else:
        texts = values.cast(pl.String)
        counted = texts.drop_nulls().alias("level").value_counts()
        ranked = counted.sort("count", "level", descending=[True, False])["level"]
        if len(ranked) > _MOST_COLOURS:
            texts = texts.replace(ranked[_MOST_COLOURS - 2 :], "(others)")
    return name, texts.fill_null("missing").to_numpy().astype(str)


def _fifths(values: pl.Series) -> pl.Series:
    band = (values.rank("min").cast(pl.Int64) - 1) * 5 // values.count()
    names = {}
    for place, at in enumerate(band.drop_nulls().unique().sort(), 1):
        members = values.filter(band == at)
        ends = [members.min(), members.max()]
        low, high = (number(end) if isinstance(end, int | float) else str(end) for end in ends)
        names[at] = f"{place}: {low} to {high}"
    return band.replace_strict(names, default=None)


def _scree(result: PCAResult) -> list[Block]:
    places, shares = np.arange(1, len(result.shares) + 1), 100 * result.shares
    marks = {"kept": float(result.model.pca.n_components_)}
    return [
        Lines(
            title,
            [Line("", places, values)],
            marks=marks,
            x_label="Component",
            y_label="% of the variance",
            y_range=(0, None),
        )
        for title, values in (("Scree plot", shares), ("Running total", np.cumsum(shares)))
    ]


def _loadings(result: PCAResult) -> HeatMap:
    weights, names = result.model.pca.components_[:_MOST_COMPONENTS].T, result.model.space.names
    importance = weights**2 @ result.shares[: weights.shape[1]]
    shown = np.sort(np.argsort(-importance, kind="stable")[:_MOST_FEATURES])
    return HeatMap(
        "Each feature's weight in each component",
        weights[shown],
        [names[j] for j in shown],
        result.model.names[:_MOST_COMPONENTS],
        note="" if len(shown) == len(names) else "The weightiest features; loadings.csv has all.",
        wide=True,
    )
