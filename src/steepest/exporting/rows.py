"""Made-up rows on which a graph is compared with its model: typical ones, and edge cases."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.cluster import KMeans
from steepest.exporting.columns import UNSEEN
from steepest.exporting.conversion import Conversion
from steepest.exporting.trees import is_split
from steepest.models.feature_space import column_encoders
from steepest.tables import Column, TableEncoder
from steepest.tables.encoding.categories import CategoryEncoder
from steepest.tables.encoding.columns import from_float64
from steepest.tables.encoding.dates import DateEncoder
from steepest.tables.encoding.numbers import NumberEncoder
from steepest.trees.base import TreeEstimator

N_ROWS = 1500
_N_DRAWN = 200  # Values of each feature, for each learner.


def made_up_rows(conversion: Conversion, typical: pl.DataFrame | None) -> pl.DataFrame:
    """Thirds: typical rows; rows with a few gaps, markers and unseen levels; rows on thresholds.

    Without ``typical`` rows, values are drawn from each column's range.
    """
    rng, third, columns = np.random.default_rng(0), N_ROWS // 3, []
    found = defaultdict[str, list[Any]](list)
    for chain in conversion.chains:
        for name, telling in _telling_values(chain, conversion.schema.names, rng):
            found[name].extend(telling)
    for place, column in enumerate(conversion.schema):
        edges, odd = _edges(column, found[column.name]), _odd_values(column, conversion.takes_gaps)
        if typical is not None and column.name in typical.columns:
            values = typical[column.name].cast(column.dtype)
        elif column.bounds and column.holds_numbers:
            values = from_float64(
                rng.uniform(min(column.bounds), max(column.bounds), N_ROWS), column
            )
        else:
            values = edges[rng.integers(len(edges), size=N_ROWS)]
        # Indices into the values, the edges and the odd ones, end to end.
        chosen = np.arange(N_ROWS)
        if len(odd):
            rows = np.arange(third + place % 25, 2 * third, 25)
            rows = np.append(rows, rng.integers(third, 2 * third, 20))
            chosen[rows] = N_ROWS + len(edges) + np.arange(len(rows)) % len(odd)
        rows = 2 * third + np.flatnonzero(rng.random(third) < np.linspace(0, 1.5, third))
        chosen[rows] = N_ROWS + rng.integers(len(edges), size=len(rows))
        columns.append(pl.concat([values, edges, odd]).gather(chosen))
    return pl.DataFrame(columns)


def _edges(column: Column, found: list[Any]) -> pl.Series:
    """Levels, or numbers with their nearest neighbours."""
    if column.holds == "label":
        return pl.Series(column.name, [*column.levels, *found] or [UNSEEN], pl.String)
    values = np.array([*found, *column.bounds * column.holds_numbers] or [0.0, 1.0])
    steps = np.spacing(np.abs(values) + 1e-200)
    values = np.concatenate([values - steps, values, values + steps])
    if column.holds == "time":
        values = np.rint(values * 86_400) % 86_400 / 86_400
    return from_float64(values, column).drop_nulls()


def _odd_values(column: Column, takes_gaps: bool) -> pl.Series:
    if not takes_gaps:
        return pl.Series(column.name, [], column.dtype)
    if column.holds == "label":
        return pl.Series(column.name, [None, UNSEEN, *column.missing_words], pl.String)
    return from_float64(np.array([np.nan, *column.markers, *column.pile_ups]), column)


def _telling_values(
    chain: Sequence[Any], names: list[str], rng: np.random.Generator
) -> Iterator[tuple[str, Iterable[Any]]]:
    """By column, the values that matter to the last step, taken back through the earlier ones."""
    encoder = chain[0] if isinstance(chain[0], TableEncoder) else None
    steps = chain[1:] if encoder else chain
    X = np.full((_N_DRAWN, encoder.n_features_out_ if encoder else 0), np.nan)
    X = _telling_features(steps[-1], rng) if steps else X
    for step in reversed(steps[:-1]):
        X = np.asarray(step.inverse_transform(np.where(np.isnan(X), rng.normal(size=X.shape), X)))
    X = np.where(np.isnan(X), rng.normal(size=X.shape), X)
    if encoder is None:
        labels = getattr(chain[0], "category_labels_", {})
        yield from ((name, X[:, j]) for j, name in enumerate(names) if j not in labels)
        return
    for column, part, span in column_encoders(encoder):
        if isinstance(part, CategoryEncoder):
            yield column.name, part.levels
        elif isinstance(part, NumberEncoder):
            yield column.name, X[:, span.start] * part.scale + part.centre
        elif isinstance(part, DateEncoder):
            first, last = part.bounds or (0, 1)
            reach = last - first + 1  # Dates before and after training, too.
            days = rng.uniform(first - reach, last + reach, _N_DRAWN)
            yield column.name, [first, last, *np.rint(days * 1440) / 1440]
            if part.bounds and not part.numeric:
                yield column.name, X[:, span.start][X[:, span.start] >= first]


def _telling_features(step: Any, rng: np.random.Generator) -> np.ndarray:
    """(draws, features), with NaN where the step says nothing about a feature."""
    X = np.full((_N_DRAWN, step.n_features_in_), np.nan)
    if isinstance(step, TreeEstimator):
        trees = step.trees_
        # A split of the missing values from all others has a huge threshold.
        splits = rng.permutation(np.flatnonzero(is_split(trees) & (abs(trees.thresholds) < 1e150)))
        features = trees.links[splits, 0] >> 1
        pools = {j: trees.thresholds[splits[features == j]] for j in np.unique(features)}
        for j, levels in zip(trees.category_features, trees.levels, strict=True):
            pools[j] = np.append(levels[np.isfinite(levels)], -1)
        for j, pool in pools.items():
            X[:, j] = np.resize(pool, _N_DRAWN)
    elif isinstance(step, KMeans):
        X = step.cluster_centers_[rng.integers(step.n_clusters, size=(2, _N_DRAWN))].mean(axis=0)
    elif all(getattr(step, name, None) is not None for name in ("mean_", "scale_")):
        X = step.mean_ + step.scale_ * rng.normal(size=X.shape)
    return X
