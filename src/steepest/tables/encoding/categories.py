"""The encoder of a column of categories."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from steepest.tables.encoding.columns import check_fields
from steepest.tables.schema import Column, Immutable
from steepest.tables.series import (
    null_mask,
    prefers_python,
    value_counts,
)

MISSING_CODE, UNSEEN_CODE = -1, -2


@dataclass(frozen=True)
class CategoryEncoder(Immutable):
    """Ordinal codes for trees, or one-hot features. ``levels`` are in descending order of count.

    The one-hot features are the first ``n_one_hot`` levels, one for the ``pooled`` rare and unseen
    levels, and ``missing_indicator``. A row whose feature does not exist, because training had no
    such row, gets the training ``frequencies`` of all the features, which is neutral.
    """

    numeric: bool
    levels: tuple[str, ...]
    n_one_hot: int = 0
    pooled: bool = False
    missing_indicator: bool = False
    frequencies: tuple[float, ...] = ()

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, max_levels: int) -> Self:
        level_counts: Counter[str | None] = Counter()
        for cell, count in value_counts(values).items():
            level_counts[column.label(cell)] += count
        n_missing = level_counts.pop(None, 0)
        ranked = sorted(
            (-count, level) for level, count in level_counts.items() if level is not None
        )
        levels, sizes = tuple(level for _, level in ranked), [-count for count, _ in ranked]
        if not numeric:
            return cls(numeric, levels)
        n_common = sum(size >= 3 for size in sizes) if len(levels) > 8 else len(levels)
        n_one_hot = min(max_levels, n_common)
        pooled = n_one_hot < len(levels)
        if len(levels) == 2 and not (pooled or n_missing):  # The second feature would be redundant.
            return cls(numeric, levels, n_one_hot=1, frequencies=(sizes[0] / len(values),))
        sizes = (
            sizes[:n_one_hot] + [sum(sizes[n_one_hot:])] * pooled + [n_missing] * bool(n_missing)
        )
        return cls(
            numeric,
            levels,
            n_one_hot=n_one_hot,
            pooled=pooled,
            missing_indicator=bool(n_missing),
            frequencies=tuple(size / len(values) for size in sizes),
        )

    def _check_loaded(self) -> None:
        check_fields(
            self,
            len(set(self.levels)) == len(self.levels)
            and 0 <= self.n_one_hot <= len(self.levels)
            and len(self.frequencies) == self.n_one_hot + self.pooled + self.missing_indicator
            and all(0 <= frequency <= 1 for frequency in self.frequencies),
        )

    @cached_property
    def _index_of(self) -> dict[str | None, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _neutral_codes(self) -> list[int]:
        """The codes that have no one-hot feature."""
        return [UNSEEN_CODE] * (not self.pooled) + [MISSING_CODE] * (not self.missing_indicator)

    def _code(self, cell: str | None, column: Column) -> int:
        if cell in self._index_of:
            return self._index_of[cell]
        label = column.label(cell)
        return self._index_of.get(label, UNSEEN_CODE) if label else MISSING_CODE

    def codes(self, values: pl.Series, column: Column) -> np.ndarray:
        """Each row's index in ``levels``, or ``MISSING_CODE`` or ``UNSEEN_CODE``."""
        code = functools.partial(self._code, column=column)
        if prefers_python(values):
            return np.array(list(map(code, values.to_list())), np.intp)
        known = values.cast(self._enum, strict=False)
        codes = known.to_physical().cast(pl.Int64).fill_null(code(None)).to_numpy().copy()
        if known.null_count() > values.null_count():
            rows = np.flatnonzero(null_mask(known))
            codes[rows] = list(map(code, values.gather(rows).to_list()))
        return codes

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def suffixes(self) -> list[str]:
        if not self.numeric:
            return [""]
        one_hot = [f"={level}" for level in self.levels[: self.n_one_hot]]
        return [*one_hot, *[" is rare"] * self.pooled, *[" is missing"] * self.missing_indicator]

    def encode_value(self, value: str | None, column: Column) -> Sequence[float]:
        code = self._code(value, column)
        if not self.numeric:
            return [code if code >= 0 else math.nan]
        if code in self._neutral_codes:
            return self.frequencies
        features = [0.0] * len(self.frequencies)
        if code == MISSING_CODE:
            features[-1] = 1.0
        elif 0 <= code < self.n_one_hot:
            features[code] = 1.0
        elif self.pooled:
            features[self.n_one_hot] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        codes = self.codes(values, column)
        if not self.numeric:
            out[:, 0] = np.where(codes < 0, np.nan, codes)
            return
        rows = np.flatnonzero((codes >= 0) & (codes < self.n_one_hot))
        out[rows, codes[rows]] = 1.0
        if self.pooled:
            out[:, self.n_one_hot] = (codes >= self.n_one_hot) | (codes == UNSEEN_CODE)
        if self.missing_indicator:
            out[:, -1] = codes == MISSING_CODE
        for code in self._neutral_codes:
            if (is_neutral := codes == code).any():
                out[is_neutral] = self.frequencies
