"""A table's rows as points, for the jobs that have no target: cluster, pca and detect."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from steepest.anomaly.skew import SkewTransform
from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import moments
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.report import listed
from steepest.tables import Column, Note, Schema, TableEncoder
from steepest.tables.encoding.categories import UNSEEN_CODE, CategoryEncoder
from steepest.tables.encoding.encoder import ColumnEncoder
from steepest.tables.encoding.numbers import NumberEncoder

Mode: TypeAlias = Literal["scaled", "unscaled", "density"]

_MAX_FEATURES_FOR_COVARIANCE = 500  # Above this, a missing number gets its column's mean.
_MIN_RIDGE = 0.01
_UNSKEW_ROWS = 20_000
IMPUTATION_SWEEPS = 6
_UNSEEN_VALUE = -2.0  # Far from 0 and from 1, and so from every one-hot vector.


@dataclass(eq=False)
class FeatureSpace:
    """Encode, unskew, impute and scale: a point is ``encoded[mask] * scale + offset``.

    In the ``mode`` "scaled", numbers have the variance 1, so two rows differ by 2 on average in
    squared distance, as do two different categories. "unscaled" keeps the numbers' units. "density"
    does too, and also shows a missing value or an unseen category, as either may be the anomaly.
    ``unskew`` acts on the encoder's features, and ``mean`` and ``precision`` describe its output.
    """

    encoder: TableEncoder
    mode: Mode
    mask: NDArray[np.bool_]
    scale: NDArray[np.float64]
    offset: NDArray[np.float64]
    mean: NDArray[np.float64]  # Of all the encoder's features, for imputation.
    precision: NDArray[np.float64] | None  # Their inverse covariance.
    unskew: SkewTransform | None = None

    @classmethod
    def fit(cls, frame: pl.DataFrame, schema: Schema, mode: Mode, unskew: bool = False) -> Self:
        encoder = TableEncoder("numeric", schema)
        encoded = encoder.fit_transform(frame)
        mask, scale, offset = _fit_scaling(encoder, encoded, mode)
        transform, std = None, np.ones(encoded.shape[1])
        if unskew and (transform := _fit_unskew(encoder, encoded, frame)):
            columns, missing = transform.columns, _missing_numbers(encoder, frame)
            _compress(transform, encoded, missing, np.full(len(std), np.nan))
            values = encoded[:, columns]
            centres, std[columns] = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
            encoded[:, columns] = np.where(np.isnan(values), centres, values)
            scale[columns] = 1 / std[columns] if mode == "scaled" else 1
            offset[columns] = -centres * scale[columns]
        mean, precision = _fit_gaussian(encoded, std)
        return cls(
            encoder=encoder,
            mode=mode,
            mask=mask,
            scale=scale[mask],
            offset=offset[mask],
            mean=mean,
            precision=precision,
            unskew=transform,
        )

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.get_feature_names_out()[self.mask].tolist()

    @property
    def source_columns(self) -> list[str]:
        """The column that each feature comes from."""
        return list(itertools.compress(self.encoder.source_columns_, self.mask))

    def transform(self, frame: pl.DataFrame, rng: np.random.Generator | None = None) -> np.ndarray:
        """The points, (rows, features).

        With ``rng``, imputed values are drawn from their conditional distribution. Its mean alone
        would give a density that is fitted to them too little variance.
        """
        encoded = self.encoder.transform(frame)
        missing = _missing_numbers(self.encoder, frame)
        if self.unskew:
            _compress(self.unskew, encoded, missing, self.mean)
        self._impute(encoded, missing, rng)
        if self.mode == "density":
            self._mark_unseen(encoded, frame)
        points = np.empty((len(encoded), len(self.scale)))

        def scale_block(rows: slice) -> None:
            np.multiply(encoded[rows][:, self.mask], self.scale, out=points[rows])
            points[rows] += self.offset

        map_threads(scale_block, _cache_blocks(encoded))
        return points

    def inverse_transform(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of numbers that ``points`` stand for, by name and in their own units."""
        encoded = np.zeros((len(points), len(self.mask)))
        encoded[:, self.mask] = (points - self.offset) / np.where(self.scale, self.scale, 1)
        if self.unskew:
            encoded[:, self.unskew.columns] = self.unskew.expand(encoded[:, self.unskew.columns])
        numbers = _number_columns(self.encoder).items()
        return {
            column.name: encoded[:, j] * part.scale + part.centre for j, (column, part) in numbers
        }

    def unskew_notes(self, frame: pl.DataFrame) -> list[Note]:
        """Which columns are transformed and how, in the units of ``frame``, the training rows."""
        if not (unskew := self.unskew):
            return []
        numbers = _number_columns(self.encoder)
        columns, parts = zip(*(numbers[j] for j in unskew.columns), strict=True)
        centres, scales = np.array([(part.centre, part.scale) for part in parts]).T
        origins = unskew.origin * scales + unskew.sign * centres
        in_units, texts = replace(unskew, origin=origins, scale=unskew.scale * scales), []
        for i, column in enumerate(columns):
            values = unskew.sign[i] * to_floats(frame[column.name], column.markers)
            formula = in_units.formula(i)
            if np.nanquantile(values, 0.25) < origins[i] - 1e-6 * in_units.scale[i]:  # Two tails.
                formula = f"±log(1 + |x - m| / {in_units.scale[i]:.4g}) about m = {origins[i]:.4g}"
            texts.append(f"{column.name} as {formula}")
        message = (
            f"Long tails were shortened, so that a few large values do not decide the result: "
            f"{listed(texts)}. --no-unskew keeps them."
        )
        return [Note("unskewed", tuple(column.name for column in columns), message)]

    def _impute(
        self, encoded: np.ndarray, missing: dict[int, np.ndarray], rng: np.random.Generator | None
    ) -> None:
        """Give each missing value its Gaussian conditional mean, given the rest of its row.

        The column's mean would give a normal row an odd combination of values, and would gather
        such rows in a cluster of their own.
        """
        if self.precision is None or not missing:
            return
        incomplete = np.flatnonzero(np.logical_or.reduce(list(missing.values())))
        centred = np.subtract(encoded[incomplete], self.mean, order="C")
        missing_rows = {j: np.flatnonzero(mask[incomplete]) for j, mask in missing.items()}
        # Gauss-Seidel on x' P x, since a row may lack several values: x_j -= (P x)_j / P_jj.
        for _ in range(IMPUTATION_SWEEPS):
            for j, rows in missing_rows.items():
                gradient = np.einsum("ij,j->i", centred[rows], self.precision[j])
                centred[rows, j] -= gradient / self.precision[j, j]
        for j, rows in missing_rows.items():
            encoded[incomplete[rows], j] = centred[rows, j] + self.mean[j]
            if rng is not None:
                # The variance 1 / P_jj was estimated with the mean in place of missing values.
                share_present = max(1 - len(rows) / len(encoded), 1 / len(encoded))
                std = (self.precision[j, j] * share_present) ** -0.5
                encoded[incomplete[rows], j] += rng.normal(0, std, len(rows))

    def _mark_unseen(self, encoded: np.ndarray, frame: pl.DataFrame) -> None:
        for column, part, span in column_encoders(self.encoder):
            if isinstance(part, CategoryEncoder) and not part.pooled:
                is_unseen = part.codes(frame[column.name], column) == UNSEEN_CODE
                encoded[is_unseen, span] = _UNSEEN_VALUE

    def _check_loaded(self) -> None:
        n_encoded, n_features = len(self.encoder.source_columns_), int(self.mask.sum())
        if not (
            self.mask.shape == self.mean.shape == (n_encoded,)
            and self.scale.shape == self.offset.shape == (n_features,)
            and (self.precision is None or self.precision.shape == (n_encoded, n_encoded))
        ):
            raise SteepestError("its scaling does not fit its features")
        if not all(np.isfinite(vector).all() for vector in (self.scale, self.offset, self.mean)):
            raise SteepestError("its scaling is not finite")
        if self.unskew and not (
            set(self.unskew.columns.tolist()) <= _number_columns(self.encoder).keys()
            and np.isfinite([self.unskew.origin, self.unskew.scale, self.unskew.power]).all()
            and ((self.unskew.scale > 0) & (np.abs(self.unskew.sign) == 1)).all()
        ):
            raise SteepestError("its corrections of skew do not fit its features")
        # The ridge bounds the eigenvalues of the precision matrix, and so its entries.
        if self.precision is not None and not (
            (self.precision.diagonal() > 0).all() and np.abs(self.precision).max() <= 1 / _MIN_RIDGE
        ):
            raise SteepestError("its precision matrix is out of range")


def to_floats(values: pl.Series, markers: tuple[float, ...] = ()) -> np.ndarray:
    """Floats, with NaN for nulls, infinities and the ``markers`` of a missing value."""
    floats = values.cast(pl.Float64).to_numpy()
    missing = np.isinf(floats)
    for marker in markers:
        missing |= floats == marker
    return np.where(missing, np.nan, floats)


def paired_distances(points: np.ndarray, others: Callable[[slice], np.ndarray]) -> np.ndarray:
    """The Euclidean distance from each of ``points[rows]`` to its row of ``others(rows)``."""

    def block_distances(rows: slice) -> np.ndarray:
        residuals = points[rows] - others(rows)
        return np.sqrt(np.einsum("ij,ij->i", residuals, residuals))

    with serial_blas():
        return np.concatenate([[], *map_threads(block_distances, _cache_blocks(points))])


def _number_columns(encoder: TableEncoder) -> dict[int, tuple[Column, NumberEncoder]]:
    """The columns of numbers, by the index of their encoded feature."""
    return {
        span.start: (column, part)
        for column, part, span in column_encoders(encoder)
        if column.kind == "number" and isinstance(part, NumberEncoder)
    }


def _missing_numbers(encoder: TableEncoder, frame: pl.DataFrame) -> dict[int, np.ndarray]:
    """For each encoded feature that may have missing values, which rows lack it."""
    missing = {}
    # In order of name, so that imputation does not depend on the file's order of columns.
    by_name = sorted(column_encoders(encoder), key=lambda entry: entry[0].name)
    for column, part, span in by_name:
        values = frame[column.name]
        if isinstance(part, NumberEncoder) and (values.null_count() or column.markers):
            missing[span.start] = np.isnan(to_floats(values, column.markers))
    return missing


def _fit_unskew(
    encoder: TableEncoder, encoded: np.ndarray, frame: pl.DataFrame
) -> SkewTransform | None:
    rows = np.random.default_rng(0).permutation(len(encoded))[:_UNSKEW_ROWS]
    missing = _missing_numbers(encoder, frame)
    transform = SkewTransform.fit_tails(
        (j, encoded[rows[~missing[j][rows]] if j in missing else rows, j])
        for j in _number_columns(encoder)
    )
    return transform if len(transform.columns) else None


def _compress(
    unskew: SkewTransform, encoded: np.ndarray, missing: dict[int, np.ndarray], fill: np.ndarray
) -> None:
    """Unskew in place. A missing value of the feature j becomes ``fill[j]``."""

    def compress_block(rows: slice) -> None:
        encoded[rows, unskew.columns] = unskew.compress(encoded[rows, unskew.columns])

    map_threads(compress_block, _cache_blocks(encoded))
    for j in missing.keys() & set(unskew.columns.tolist()):
        encoded[missing[j], j] = fill[j]


def _fit_scaling(
    encoder: TableEncoder, encoded: np.ndarray, mode: Mode
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the encoder's features: whether it is kept, its scale and its offset."""
    n_encoded, for_distances = encoded.shape[1], mode != "density"
    mask, scale, offset = np.ones(n_encoded, bool), np.ones(n_encoded), np.zeros(n_encoded)
    for column, part, span in column_encoders(encoder):
        first, is_binary = span.start, column.kind == "boolean"
        if isinstance(part, NumberEncoder):
            mask[first + 1 : span.stop] = not for_distances  # The missing-value indicators.
            if mode != "scaled" or is_binary:  # Undo the encoder's standardisation.
                scale[first], offset[first] = part.scale, part.centre
            elif part.missing_indicator:  # The encoder's variance includes mean-filled values.
                scale[first] = np.sqrt(1 - encoded[:, span.stop - 1].mean())
        elif isinstance(part, CategoryEncoder):
            is_binary = span.stop - first == 1
        if is_binary and for_distances:
            scale[first] *= np.sqrt(2)  # The distance between two one-hot vectors.
    return mask, scale, offset


def _fit_gaussian(encoded: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The mean, and the inverse of the ridged covariance unless the features are too many.

    Each ridge is in units of its feature's ``std``. The least of those scales the whole inverse,
    which keeps its entries in range and changes no conditional mean.
    """
    n_rows, n_features = encoded.shape
    if n_features > _MAX_FEATURES_FOR_COVARIANCE:
        return moments(encoded, diagonal=True).mean, None
    sums = moments(encoded, diagonal=False)
    ridge = (_MIN_RIDGE + n_features / n_rows / 4) * np.diag(std**2)
    with serial_blas():
        return sums.mean, np.linalg.inv(sums.scatter / sums.weight + ridge) * min(std.min(), 1) ** 2


def column_encoders(encoder: TableEncoder) -> Iterator[tuple[Column, ColumnEncoder, slice]]:
    """Each column, with its encoder and the span of the features that this writes."""
    start = 0
    for column, part in zip(encoder.schema_, encoder.encoders_, strict=True):
        stop = start + len(part.suffixes())
        yield column, part, slice(start, stop)
        start = stop


def _cache_blocks(points: np.ndarray) -> list[slice]:
    """Blocks of rows whose temporaries stay in the cache, so that the matrix is not copied."""
    return row_blocks(len(points), 100_000 // points.shape[1] + 16)
