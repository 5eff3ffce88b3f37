"""Describe clusters in the table's own columns and units."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri

from steepest.jobs.cluster.summary import ClusterColumn, ClusterProfile, value_text
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.report import percent

_MIN_TRAIT_DEPARTURE = 0.3  # In standard deviations.
_MAX_TRAITS = 3


class _Trait(NamedTuple):
    profile: ClusterColumn
    text: str  # Such as "high income (90,000 against 55,000)".


def profile_clusters(
    inputs: UnsupervisedInputs, labels: np.ndarray, sizes: list[int]
) -> list[ClusterProfile]:
    """``labels`` are those of ``inputs.table``, which may be a sample; ``sizes`` count all rows."""
    by_column = {}
    for column in inputs.schema:
        if column.kind != "text":
            describe = _level_traits if column.kind in ("category", "boolean") else _median_traits
            by_column[column.name] = describe(inputs.table.frame[column.name], labels, len(sizes))
    return [
        ClusterProfile(
            cluster=label + 1,
            rows=size,
            share=size / inputs.source.n_rows,
            traits=_strongest([traits[label] for traits in by_column.values()]),
            columns={name: traits[label].profile for name, traits in by_column.items()},
        )
        for label, size in enumerate(sizes)
    ]


def _strongest(traits: list[_Trait]) -> list[str]:
    ranked = sorted(traits, key=lambda trait: -abs(trait.profile.departure))[:_MAX_TRAITS]
    return [text for profile, text in ranked if abs(profile.departure) >= _MIN_TRAIT_DEPARTURE]


def _median_traits(values: pl.Series, labels: np.ndarray, k: int) -> list[_Trait]:
    """For a column of numbers, dates or times: each cluster's quartiles against those of all."""
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    order = np.argsort(numbers)
    order = order[np.isfinite(numbers[order])]
    numbers, labels = numbers[order], labels[order]
    # Normal scores of the mid-ranks: in the column's own units a long tail would hide a departure.
    ties = np.unique(numbers, return_counts=True)[1]
    scores = np.repeat(ndtri((np.cumsum(ties) - ties / 2) / len(numbers)), ties)
    scores = (scores - scores.mean()) / (scores.std() or 1.0)

    def in_own_type(number: float) -> Any:
        if not values.dtype.is_temporal():
            return float(number)
        return pl.Series([round(number)]).cast(values.to_physical().dtype).cast(values.dtype)[0]

    def describe(rows: np.ndarray | slice) -> ClusterColumn:
        if not len(members := numbers[rows]):
            return ClusterColumn(value=None)
        low, median, high = map(in_own_type, np.quantile(members, [0.25, 0.5, 0.75]))
        return ClusterColumn(value=median, quartiles=(low, high), departure=scores[rows].mean())

    traits, overall = [], describe(slice(None))
    for label in range(k):
        profile = describe(labels == label)
        own, others = value_text(profile.value), value_text(overall.value)
        if own == others:  # Ties: the quartiles may still show the difference.
            own, others = str(profile), str(overall)
        direction = "high" if profile.departure > 0 else "low"
        text = f"{direction} {values.name} ({own} against {others})"
        traits.append(_Trait(profile, text if own != others else f"{direction} {values.name}"))
    return traits


def _level_traits(values: pl.Series, labels: np.ndarray, k: int) -> list[_Trait]:
    """For a category: each cluster's commonest level, and its most over-represented one."""
    texts = values.cast(pl.String).fill_null("missing")
    levels = texts.unique().sort()
    codes = texts.cast(pl.Enum(levels)).to_physical().to_numpy()
    pairs = labels.astype(np.int64) * len(levels) + codes
    contingency = np.bincount(pairs, minlength=k * len(levels)).reshape(k, -1)
    overall = contingency.sum(axis=0) / len(labels)
    # The floor keeps a rare level from standing for a cluster in which it is still rare.
    std = np.sqrt(overall * (1 - overall)).clip(0.25)
    traits = []
    for counts in contingency:
        if not counts.any():  # A sample may have no row of a tiny cluster.
            traits.append(_Trait(ClusterColumn(value=None), ""))
            continue
        shares = counts / counts.sum()
        departures = (shares - overall) / std
        mode, enriched = int(shares.argmax()), int(np.where(counts, departures, -np.inf).argmax())
        profile = ClusterColumn(
            value=levels[mode], share=float(shares[mode]), departure=float(departures[enriched])
        )
        comparison = f"{percent(shares[enriched])} against {percent(overall[enriched])}"
        traits.append(_Trait(profile, f"{values.name} = {levels[enriched]} ({comparison})"))
    return traits
