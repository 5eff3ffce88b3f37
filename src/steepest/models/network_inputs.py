"""A table's columns as a network learns best from them."""

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator
from steepest.core.validation import check_number
from steepest.models.target_encoding import TargetEncoder

_MAX_ONE_HOT, _MAX_PIECES_IN_ALL, _ROWS_TO_FIT = 16, 192, 20_000
_PIECE_HEIGHT = 0.3  # Full ramps, being many, would drown the number itself.
_SOFT_LIMIT = 3.0
# How a feature is made of u = (x - shift) · scale.
_CLIPPED, _PIECE, _LEVEL, _MISSING = range(4)


class NetworkInputs(Estimator):
    """Turn the matrix that trees take into one for a network.

    A number is scaled by its quartiles and clipped softly, so that no outlier swamps the rest. It
    also gets a ramp between each two of its quantiles (a piecewise linear encoding), with which the
    first layer can give it any shape. A category is one-hot, and with many levels target-encoded.

    Parameters
    ----------
    pieces : int, default=16
        The most ramps for one number. A wide table gets fewer.
    """

    target_encoder_: TargetEncoder
    sources_: np.ndarray  # Each feature's column. The features are in the order of their kinds.
    starts_: np.ndarray  # Where each kind but the first starts.
    scaling_: np.ndarray  # (3, features): the shift, the scale, and the mean that is taken off.

    def __init__(self, pieces: int = 16) -> None:
        self.pieces = pieces

    def fit_transform(
        self, X: np.ndarray, y: np.ndarray, categorical: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """``categorical`` marks the columns of ``X`` that hold level codes."""
        check_number("pieces", self.pieces, 0, 64, whole=True)
        self.target_encoder_ = TargetEncoder(_MAX_ONE_HOT)
        X = self.target_encoder_.fit_transform(X, y, categorical, weights)
        categorical = np.pad(categorical, (0, X.shape[1] - len(categorical)))
        pieces = min(self.pieces, _MAX_PIECES_IN_ALL // max((~categorical).sum(), 1))
        sample = np.sort(X[:: len(X) // _ROWS_TO_FIT + 1], axis=0)
        features = sorted(
            (kind, column, shift, scale)
            for column, values in enumerate(sample.T)
            for kind, shift, scale in _features_of(values, categorical[column], pieces)
        )
        kinds, sources, shifts, scales = np.array(features).T
        self.sources_, self.starts_ = sources.astype(np.int64), np.searchsorted(kinds, [1, 2, 3])
        self.scaling_ = np.stack([shifts, scales, np.zeros(len(kinds))])
        made = self._features(X)
        self.scaling_[2] = made.mean(axis=0, dtype=float)
        made -= self.scaling_[2].astype(np.float32)
        return made

    def transform(self, X: np.ndarray) -> np.ndarray:
        return self._features(self.target_encoder_.transform(X))

    def expected_width(self, width: int) -> int:
        """About how many features it makes, where a linear model would get ``width``."""
        return min(width + 200, 17 * width)

    def row_bytes(self, width: int) -> int:
        return 4 * self.expected_width(width)

    def _features(self, X: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), len(self.sources_)), np.float32)
        for start in range(0, len(X), 512):  # So that the temporaries stay in the cache.
            made = out[start : start + 512]
            np.concatenate(self.features_by_kind(X[start : start + 512]), axis=1, out=made)
            made -= self.scaling_[2].astype(np.float32)
        return out

    def features_by_kind(self, X: np.ndarray) -> list[np.ndarray]:
        """From the target encoder's output, and before the means are taken off."""
        first_piece, first_level, first_gap = self.starts_.tolist()
        u = (X.take(self.sources_, axis=1) - self.scaling_[0]) * self.scaling_[1]
        is_missing = np.isnan(u)
        u = np.where(is_missing, 0, u.clip(-1e9, 1e9))
        numbers, levels = u[:, :first_piece], slice(first_level, first_gap)
        return [
            numbers / np.sqrt(1 + (numbers / _SOFT_LIMIT) ** 2),
            u[:, first_piece:first_level].clip(0, _PIECE_HEIGHT),
            (u[:, levels] == 0) & ~is_missing[:, levels],
            is_missing[:, first_gap:],
        ]

    def _check_loaded(self) -> None:
        if "scaling_" in vars(self) and self.scaling_.shape != (3, len(self.sources_)):
            raise SteepestError("its scaling does not fit its features")


def _features_of(
    values: np.ndarray, is_category: bool, pieces: int
) -> list[tuple[int, float, float]]:
    """The kind, shift and scale of each feature of a column, whose ``values`` are sorted."""
    known = values[~np.isnan(values)]
    features = [(_MISSING, 0.0, 1.0)] * (len(known) < len(values))
    if not len(known):
        return features
    if is_category:
        n_levels = int(known[-1]) + 1
        levels = range(min(n_levels, _MAX_ONE_HOT) if n_levels > 2 else 1)
        return features + [(_LEVEL, float(level), 1.0) for level in levels]
    low, median, high = known[np.arange(1, 4) * len(known) // 4]
    spread = max(high - low, known.std() / 4) if high > low else np.ptp(known) / 2
    edges = np.unique(known[np.linspace(0, len(known) - 1, pieces + 1).astype(int)])
    ramps = zip(edges, np.diff(edges), strict=False) if len(edges) > 2 else ()
    features.append((_CLIPPED, median, 1 / max(spread, 1e-300) if spread else 0.0))
    return features + [(_PIECE, edge, _PIECE_HEIGHT / max(width, 1e-300)) for edge, width in ramps]
