"""The report of ``pca``."""

from dataclasses import replace

import numpy as np
import polars as pl

from steepest.jobs.pca.summary import PCASummary
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.models.components import PCAModel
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
from steepest.report.scatter_3d import Scatter3D

_MAX_COMPONENTS = 10
_MAX_FEATURES = 30
_MAX_COLOURS = 10
_MIN_LOADING_SHARE = 0.1  # of the largest loading in the same component
_MIN_ROWS_FOR_A_BULK = 20
_FAR_SHARE = 0.01  # of the rows, at each end of an axis


def build_report(summary: PCASummary) -> Report:
    model = summary.model
    sections = [
        Section("The rows", _projection_plots(summary)),
        Section("Variance", _scree_plots(summary.variance_ratios, model.pca.n_components_)),
        Section("Loadings", [_loadings_map(model, summary.variance_ratios)]),
    ]
    return Report("Principal components", [_headline(model), _components_table(model)], sections)


def _headline(model: PCAModel) -> str:
    n_components = model.pca.n_components_
    explained = min(model.pca.explained_variance_ratio_.sum().round(12), 1)
    units = "with numbers scaled alike" if model.space.mode == "scaled" else "in their own units"
    if model.space.unskew:
        units += ", once long tails are shortened"
    return (
        f"{count(n_components, 'component')} {'keeps' if n_components == 1 else 'keep'} "
        f"{percent(explained)} of the variance of "
        f"{count(len(model.space.feature_names), 'feature')}, {units}."
    )


def _components_table(model: PCAModel) -> ReportTable:
    """Values are rounded first, so that noise in the last digits changes no text or order."""
    pca, names, rows = model.pca, model.space.feature_names, []
    ratios = pca.explained_variance_ratio_.round(12)
    cumulative = np.cumsum(pca.explained_variance_ratio_).round(12)
    for i, loadings in enumerate(pca.components_[:_MAX_COMPONENTS]):
        largest = np.argsort(-np.abs(loadings).round(9), kind="stable")[:3]
        terms = [f"{loadings[j]:+.2f} {names[j]}" for j in largest if abs(loadings[j]) >= 0.005]
        rows.append([f"PC{i + 1}", percent(ratios[i]), percent(cumulative[i]), ", ".join(terms)])
    n_omitted = pca.n_components_ - len(rows)
    note = f"loadings.csv has {n_omitted:,} more." if n_omitted else ""
    return ReportTable(["Component", "Variance", "So far", "Largest loadings"], rows, note=note)


def _projection_plots(summary: PCASummary) -> list[Block]:
    is_shown = _in_bulk(summary.projection, summary.variance_ratios)
    projection, ratios = summary.projection[is_shown], summary.variance_ratios[:3]
    note = _far_rows_note(summary.projection[~is_shown])
    names = tuple(f"PC{i + 1} ({percent(ratio)})" for i, ratio in enumerate(ratios))
    if projection.shape[1] == 1:
        return [Histogram("Along the only axis", projection[:, 0], x_label=names[0], note=note)]
    frame, column = summary.inputs.table.frame, _colour_column(summary.inputs)
    groups = None if column is None else _colour_groups(frame[column].filter(is_shown))
    by = f", by {column}" if column else ""
    x, y = projection[:, 0], projection[:, 1]
    plot_2d = Scatter(
        f"In two dimensions{by}", x, y, groups, x_label=names[0], y_label=names[1], note=note
    )
    if projection.shape[1] == 2:
        return [plot_2d]
    z = projection[:, 2]
    plot_3d = Scatter3D(f"In three dimensions{by}", x, y, groups, z=z, axis_names=names)
    return [
        replace(plot_2d, wide=True),
        plot_3d,
        replace(plot_3d, title="From another side", azimuth=-150),
    ]


def _in_bulk(projection: np.ndarray, variance_ratios: np.ndarray) -> np.ndarray:
    """False for rows beyond the middle 98% of an axis by over twice its width: they flatten it."""
    if len(projection) < _MIN_ROWS_FOR_A_BULK:
        return np.ones(len(projection), bool)
    low = np.quantile(projection, _FAR_SHARE, axis=0, method="higher")
    high = np.quantile(projection, 1 - _FAR_SHARE, axis=0, method="lower")
    margin = 2 * (high - low)
    is_far = (projection < low - margin) | (projection > high + margin)
    # Along an axis with no variance, or with the bulk at one point, there is nothing to flatten.
    has_spread = (margin > 0) & (variance_ratios[: len(margin)] > 1e-12)
    return ~(is_far & has_spread).any(axis=1)


def _far_rows_note(far: np.ndarray) -> str:
    if not len(far):
        return ""
    row, axis = np.unravel_index(np.abs(far).argmax(), far.shape)
    return (
        f"The pictures leave out {count(len(far), 'row')} far from the rest, out to "
        f"PC{axis + 1} = {number(float(far[row, axis]))}. Such rows still shape the components, "
        "and are in rows.csv."
    )


def _colour_column(inputs: UnsupervisedInputs) -> str | None:
    """The column that was asked for, or else the first category with few levels."""
    names = (column.name for column in inputs.schema if 2 <= len(column.levels) <= _MAX_COLOURS)
    return inputs.label or next(names, None)


def _colour_groups(values: pl.Series) -> np.ndarray:
    """Each row's entry in the legend."""
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    if is_ordered and values.n_unique() > _MAX_COLOURS:
        groups = _quintiles(values)
    else:
        groups = values.cast(pl.String)
        counts = groups.drop_nulls().alias("level").value_counts()
        ranked = counts.sort("count", "level", descending=[True, False])["level"]
        if len(ranked) > _MAX_COLOURS:  # Two colours are kept for these and for missing values.
            groups = groups.replace(ranked[_MAX_COLOURS - 2 :], "(others)")
    return groups.fill_null("missing").to_numpy().astype(str)


def _quintiles(values: pl.Series) -> pl.Series:
    """Each value's quintile, named by its rank and range. Ties may leave fewer than five."""
    quintiles = (values.rank("min").cast(pl.Int64) - 1) * 5 // values.count()
    names = {}
    for rank, quintile in enumerate(quintiles.drop_nulls().unique().sort(), 1):
        members = values.filter(quintiles == quintile)
        bounds = [members.min(), members.max()]
        low, high = (number(end) if isinstance(end, int | float) else str(end) for end in bounds)
        names[quintile] = f"{rank}: {low} to {high}"
    return quintiles.replace_strict(names, default=None)


def _scree_plots(variance_ratios: np.ndarray, n_kept: int) -> list[Block]:
    components, percents = np.arange(1, len(variance_ratios) + 1), 100 * variance_ratios
    return [
        Lines(
            title,
            [Line("", components, values)],
            marks={"kept": float(n_kept)},
            x_label="Component",
            y_label="% of the variance",
            y_range=(0, None),
        )
        for title, values in (("Scree plot", percents), ("Running total", np.cumsum(percents)))
    ]


def _loadings_map(model: PCAModel, variance_ratios: np.ndarray) -> HeatMap:
    loadings, names = model.pca.components_[:_MAX_COMPONENTS].T, model.space.feature_names
    importance = loadings**2 @ variance_ratios[: loadings.shape[1]]
    shown = np.argsort(-importance.round(12), kind="stable")
    if len(shown) > _MAX_FEATURES:
        is_large = np.abs(loadings) >= _MIN_LOADING_SHARE * np.abs(loadings).max(axis=0)
        shown = shown[is_large.any(axis=1)[shown]][:_MAX_FEATURES]
    note = f"The weightiest {len(shown)} of {len(names):,} features; loadings.csv has all."
    return HeatMap(
        "Each feature's weight in each component",
        loadings[shown],
        [names[j] for j in shown],
        model.component_names[:_MAX_COMPONENTS],
        note="" if len(shown) == len(names) else note,
        wide=True,
    )
