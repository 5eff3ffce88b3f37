"""A table's rows as points, for the jobs that have no target: cluster, pca and detect."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl

from steepest.core.linalg.moments import moments
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.tables import Schema, TableEncoder
from steepest.tables.encoding.features import CategoryEncoder, NumberEncoder

_MOST_FEATURES_TO_RELATE = 500


@dataclass(eq=False)
class FeatureSpace:
    """The encoder's ``kept`` features, times ``factor``, plus ``offset``.

    "scaled" numbers have the variance 1, so two rows differ by 2 on average in squared distance;
    two different categories count the same. "unscaled" keeps the numbers' units. "density" does
    too, and also shows that a value is missing or a category new, as either may be the anomaly.
    """

    encoder: TableEncoder
    purpose: str
    kept: np.ndarray
    factor: np.ndarray
    offset: np.ndarray
    mean: np.ndarray  # of the encoder's features
    precision: np.ndarray | None  # their inverse covariance, which fills gaps

    @classmethod
    def fit(
        cls, frame: pl.DataFrame, schema: Schema, purpose: Literal["scaled", "unscaled", "density"]
    ) -> Self:
        encoder = TableEncoder("numeric", schema)
        encoded = encoder.fit_transform(frame)
        width, for_distance = encoded.shape[1], purpose != "density"
        kept, factor, offset = np.ones(width, bool), np.ones(width), np.zeros(width)
        for (column, part), at in zip(_parts(encoder), _spans(encoder), strict=True):
            is_yes_or_no = column.kind == "boolean"
            if isinstance(part, NumberEncoder):
                kept[at.start + 1 : at.stop] = not for_distance
                if purpose != "scaled" or is_yes_or_no:
                    factor[at.start], offset[at.start] = part.scale, part.centre
                elif part.gaps:  # The encoder's spread counts the gaps as if they held the mean.
                    factor[at.start] = np.sqrt(1 - encoded[:, at.stop - 1].mean())
            elif isinstance(part, CategoryEncoder):
                is_yes_or_no = at.stop - at.start == 1
            if is_yes_or_no and for_distance:
                factor[at.start] *= np.sqrt(2)
        can_relate = width <= _MOST_FEATURES_TO_RELATE
        sums = moments(encoded, diagonal=not can_relate)
        precision = None
        if can_relate:
            ridge = (0.01 + width / len(encoded) / 4) * np.eye(width)
            with serial_blas():
                precision = np.linalg.inv(sums.scatter / sums.weight + ridge)
        return cls(encoder, purpose, kept, factor[kept], offset[kept], sums.mean, precision)

    @property
    def names(self) -> list[str]:
        return self.encoder.get_feature_names_out()[self.kept].tolist()

    @property
    def sources(self) -> list[str]:
        """The column that each feature comes from."""
        return list(itertools.compress(self.encoder.source_columns_, self.kept))

    def points(self, frame: pl.DataFrame, rng: np.random.Generator | None = None) -> np.ndarray:
        """With ``rng``, filled gaps vary as real values do, lest a density fit too tightly."""
        encoded, gaps, new = self.encoder.transform(frame), {}, []
        # Gaps are filled in order of name, so that the file's order of columns changes nothing.
        parts = zip(_parts(self.encoder), _spans(self.encoder), strict=True)
        for (column, part), at in sorted(parts, key=lambda one: one[0][0].name):
            values = frame[column.name]
            if isinstance(part, NumberEncoder) and (values.null_count() or column.markers):
                gaps[at.start] = np.isnan(numbers_in(values, column.markers))
            elif (
                isinstance(part, CategoryEncoder) and self.purpose == "density" and not part.pooled
            ):
                new.append((part.codes(values, column) == -2, at))
        self._fill(encoded, gaps, rng)
        for rows, at in new:
            encoded[rows, at] = -2.0  # Far from 0 and from 1, and so from every known category.
        points = np.empty((len(encoded), len(self.factor)))

        def place(rows: slice) -> None:
            np.multiply(encoded[rows][:, self.kept], self.factor, out=points[rows])
            points[rows] += self.offset

        map_threads(place, _blocks(encoded))
        return points

    def numbers(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of numbers that ``points`` stand for, in their own units."""
        position, found = np.cumsum(self.kept) - 1, {}
        for (column, part), at in zip(_parts(self.encoder), _spans(self.encoder), strict=True):
            if column.kind == "number":
                j = position[at.start]
                standard = (points[:, j] - self.offset[j]) / (self.factor[j] or 1.0)
                found[column.name] = standard * part.scale + part.centre
        return found

    def _fill(
        self, encoded: np.ndarray, gaps: dict[int, np.ndarray], rng: np.random.Generator | None
    ) -> None:
        """Give each gap the value that the rest of its row predicts. The column's mean would make
        an odd combination of a normal row, and would gather such rows in a cluster of their own.
        """
        if self.precision is None or not gaps:
            return
        rows = np.flatnonzero(np.logical_or.reduce(list(gaps.values())))
        centred = np.subtract(encoded[rows], self.mean, order="C")
        places = {j: np.flatnonzero(missing[rows]) for j, missing in gaps.items()}
        for _ in range(6):  # Gauss-Seidel, for rows with several gaps.
            for j, some in places.items():
                pull = np.einsum("ij,j->i", centred[some], self.precision[j])
                centred[some, j] -= pull / self.precision[j, j]
        for j, some in places.items():
            encoded[rows[some], j] = centred[some, j] + self.mean[j]
            if rng is not None:
                present = max(1 - len(some) / len(encoded), 1 / len(encoded))
                spread = (self.precision[j, j] * present) ** -0.5
                encoded[rows[some], j] += rng.normal(0, spread, len(some))


def numbers_in(values: pl.Series, markers: tuple[float, ...] = ()) -> np.ndarray:
    """Floats, with NaN for whatever stands for a missing value."""
    numbers = values.cast(pl.Float64).to_numpy()
    missing = np.isinf(numbers)
    for marker in markers:
        missing |= numbers == marker
    return np.where(missing, np.nan, numbers)


def distances(points: np.ndarray, others: Callable[[slice], np.ndarray]) -> np.ndarray:
    """How far each point is from its counterpart, which ``others(rows)`` gives."""

    def of_block(rows: slice) -> np.ndarray:
        away = points[rows] - others(rows)
        return np.sqrt(np.einsum("ij,ij->i", away, away))

    with serial_blas():
        return np.concatenate([[], *map_threads(of_block, _blocks(points))])


def _blocks(points: np.ndarray) -> list[slice]:
    """Blocks that stay in the cache, and need no second copy of the table."""
    return row_blocks(len(points), 100_000 // points.shape[1] + 16)


def _parts(encoder: TableEncoder) -> zip:
    return zip(encoder.schema_, encoder.parts_, strict=True)


def _spans(encoder: TableEncoder) -> list[slice]:
    ends = itertools.accumulate((len(part.suffixes()) for part in encoder.parts_), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))
