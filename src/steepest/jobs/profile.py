"""Summary statistics of a table as plain data, for ``steepest inspect``."""

import dataclasses
from typing import Any

import polars as pl

from steepest.tables.loading import Table
from steepest.tables.schema import Column


def profile(table: Table) -> dict[str, Any]:
    return {
        "rows": table.frame.height,
        "columns": [_profile_column(table.schema[values.name], values) for values in table.frame],
        "notes": list(map(dataclasses.asdict, table.notes)),
    }


def _profile_column(column: Column, values: pl.Series) -> dict[str, Any]:
    non_null = values.drop_nulls()
    summary: dict[str, Any] = {
        "name": column.name,
        "kind": column.kind,
        "missing": values.null_count(),
        "distinct": non_null.n_unique(),
    }
    if column.markers:
        summary["missing_markers"] = list(column.markers)
    if column.holds in ("label", "boolean") or not len(non_null):
        counts = non_null.rename("value").value_counts()
        ranked = counts.sort("count", "value", descending=[True, False]).head(5)
        return summary | {"commonest": dict(ranked.iter_rows())}
    if values.dtype.is_numeric():
        return summary | {"min": non_null.min(), "max": non_null.max(), "mean": non_null.mean()}
    return summary | {"min": str(non_null.min()), "max": str(non_null.max())}
