"""A table in brief, as plain data: enough to see whether it was read right."""

import dataclasses
from typing import Any

import polars as pl

from steepest.tables.loading import Table
from steepest.tables.schema import Column


def profile(table: Table) -> dict[str, Any]:
    return {
        "rows": table.frame.height,
        "columns": [_facts(table.schema[values.name], values) for values in table.frame],
        "notes": list(map(dataclasses.asdict, table.notes)),
    }


def _facts(column: Column, values: pl.Series) -> dict[str, Any]:
    present = values.drop_nulls()
    facts: dict[str, Any] = {
        "name": column.name,
        "kind": column.kind,
        "missing": values.null_count(),
        "distinct": present.n_unique(),
    }
    if column.markers:
        facts["missing_markers"] = list(column.markers)
    if column.holds in ("label", "boolean") or not len(present):
        counts = present.rename("value").value_counts()
        ranked = counts.sort("count", "value", descending=[True, False]).head(5)
        return facts | {"commonest": dict(ranked.iter_rows())}
    if values.dtype.is_numeric():
        return facts | {"min": present.min(), "max": present.max(), "mean": present.mean()}
    return facts | {"min": str(present.min()), "max": str(present.max())}
