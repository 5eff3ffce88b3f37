"""Reservoir sampling of rows that arrive in blocks, with a row for each rare value."""

from typing import Any

import numpy as np
import polars as pl

from steepest.tables.typing.markers import is_conventional

_MAX_TRACKED_VALUES = 500
_MAX_RARE_FRACTION = 0.02


class ReservoirSampler:
    """Each row draws a random key and the lowest keys are the sample, whatever the block sizes.

    The first row with each value of a low-cardinality column is kept too. Otherwise a rare class
    would be unknown, and a nearly constant column would be dropped. So are two rows with a number
    such as -999 at either end of a column, from which typing can tell that it is a marker.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.rows = size, 0
        self._rng, self._max_key = np.random.default_rng(seed), 1.0
        self._frames: list[pl.DataFrame] = []
        self._keys, self._row_indices = np.empty(0), np.empty(0, np.int64)
        self._first_rows: dict[str, dict[int, int]] = {}  # Column, then value's hash, to row.
        self._marker_rows: dict[tuple[str, float], list[int]] = {}

    def add(self, cells: pl.DataFrame) -> None:
        if not self._frames:
            self._first_rows = {column.name: {} for column in cells if not column.dtype.is_nested()}
        for name, first_rows in list(self._first_rows.items()):
            hashes = cells[name].hash()
            first_occurrences = hashes.arg_unique()[: _MAX_TRACKED_VALUES + 1]
            for value, row in zip(hashes[first_occurrences], first_occurrences, strict=True):
                first_rows.setdefault(value, self.rows + row)
            if len(first_rows) > _MAX_TRACKED_VALUES:
                del self._first_rows[name]
        for column in (one for one in cells if one.dtype == pl.String or one.dtype.is_numeric()):
            numbers = column.cast(pl.Float64, strict=False)
            ends: set[Any] = {numbers.min(), numbers.max()} - {None}
            for end in filter(is_conventional, ends):
                rows = self._marker_rows.setdefault((column.name, end), [])
                rows += [self.rows + row for row in (numbers == end).arg_true()[: 2 - len(rows)]]
        keys, row_indices = self._rng.random(cells.height), self.rows + np.arange(cells.height)
        kept = self._rows_to_keep(keys, row_indices)
        self._frames.append(_copy_rows(cells, kept))
        self._keys = np.append(self._keys, keys[kept])
        self._row_indices = np.append(self._row_indices, row_indices[kept])
        self.rows += cells.height
        if (self._keys <= self._max_key).sum() > 1.25 * self.size:
            self._max_key = np.partition(self._keys, self.size - 1)[self.size - 1]
            kept = self._rows_to_keep(self._keys, self._row_indices)
            self._frames = [_copy_rows(pl.concat(self._frames), kept)]
            self._keys, self._row_indices = self._keys[kept], self._row_indices[kept]

    def sample(self, size: int) -> tuple[pl.DataFrame, np.ndarray]:
        """``size`` rows, plus a few for rare values, in their original order; and their indices."""
        cells, drawn = pl.concat(self._frames), np.sort(np.argsort(self._keys)[:size])
        rare = []
        for name, first_rows in sorted(self._first_rows.items(), key=lambda pair: len(pair[1])):
            sampled_values = set(cells[name][drawn].hash().unique())
            rare += [row for value, row in first_rows.items() if value not in sampled_values]
        rare += [row for rows in self._marker_rows.values() for row in rows]
        rare = list(dict.fromkeys(rare))[: int(_MAX_RARE_FRACTION * size)]
        rows = np.union1d(drawn, np.searchsorted(self._row_indices, rare))
        return _copy_rows(cells, rows), self._row_indices[rows]

    def _rows_to_keep(self, keys: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        first_occurrences = [row for rows in self._first_rows.values() for row in rows.values()]
        first_occurrences += [row for rows in self._marker_rows.values() for row in rows]
        return np.flatnonzero((keys <= self._max_key) | np.isin(row_indices, first_occurrences))


def _copy_rows(cells: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """Gathered strings still reference their block's buffers, which a copy lets go."""
    return cells[rows].shrink_to_fit()
