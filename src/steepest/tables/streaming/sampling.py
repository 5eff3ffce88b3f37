"""A random sample of rows that arrive in blocks, which also has a row for each rare value."""

import numpy as np
import polars as pl

_MOST_VALUES = 500
_SHARE_OF_RARE = 0.02


class Reservoir:
    """Each row draws a key, and the lowest keys are the sample, however the rows are cut.

    The first row with each value of a column of few values is kept too. Without it, a rare class
    would be unknown, and a column that is nearly constant would be left out.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.rows = size, 0
        self._random, self._limit = np.random.default_rng(seed), 1.0
        self._frames: list[pl.DataFrame] = []
        self._keys, self._positions = np.empty(0), np.empty(0, np.int64)
        self._first_rows: dict[str, dict[int, int]] = {}  # By column, and by a value's hash.

    def add(self, cells: pl.DataFrame) -> None:
        if not self._frames:
            self._first_rows = {one.name: {} for one in cells if not one.dtype.is_nested()}
        for name, first_rows in list(self._first_rows.items()):
            hashes = cells[name].hash()
            firsts = hashes.arg_unique()[: _MOST_VALUES + 1]
            for value, row in zip(hashes[firsts], firsts, strict=True):
                first_rows.setdefault(value, self.rows + row)
            if len(first_rows) > _MOST_VALUES:
                del self._first_rows[name]
        keys, positions = self._random.random(cells.height), self.rows + np.arange(cells.height)
        kept = self._wanted(keys, positions)
        self._frames.append(_rows_of(cells, kept))
        self._keys = np.append(self._keys, keys[kept])
        self._positions = np.append(self._positions, positions[kept])
        self.rows += cells.height
        if (self._keys <= self._limit).sum() > 1.25 * self.size:
            self._limit = np.partition(self._keys, self.size - 1)[self.size - 1]
            kept = self._wanted(self._keys, self._positions)
            self._frames = [_rows_of(pl.concat(self._frames), kept)]
            self._keys, self._positions = self._keys[kept], self._positions[kept]

    def sample(self, size: int) -> tuple[pl.DataFrame, np.ndarray]:
        """``size`` rows, and a few more for rare values, in their own order; and their numbers."""
        cells, drawn = pl.concat(self._frames), np.sort(np.argsort(self._keys)[:size])
        rare = []
        for name, first_rows in sorted(self._first_rows.items(), key=lambda pair: len(pair[1])):
            present = set(cells[name][drawn].hash().unique())
            rare += [row for value, row in first_rows.items() if value not in present]
        rare = list(dict.fromkeys(rare))[: int(_SHARE_OF_RARE * size)]
        rows = np.union1d(drawn, np.searchsorted(self._positions, rare))
        return _rows_of(cells, rows), self._positions[rows]

    def _wanted(self, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
        firsts = [row for rows in self._first_rows.values() for row in rows.values()]
        return np.flatnonzero((keys <= self._limit) | np.isin(positions, firsts))


def _rows_of(cells: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    """A copy. Text that is merely picked would keep its whole block in memory."""
    return cells[rows].shrink_to_fit()
