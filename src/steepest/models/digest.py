"""A fingerprint of a table that does not depend on library versions, so a model can store it."""

import zlib

import numpy as np
import polars as pl

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def table_digest(frame: pl.DataFrame) -> str:
    """The same for the same typed rows in any order. It is not cryptographic."""
    hashes = np.zeros(frame.height, np.uint64)
    for column in frame:
        hashes = (hashes + _value_bits(column) + _GOLDEN_RATIO) * _GOLDEN_RATIO
        hashes ^= hashes >> np.uint64(29)
    return f"{int(hashes.sum()):016x}"


def _value_bits(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        texts = column.drop_nulls().unique()
        checksums = pl.Series([zlib.crc32(text.encode()) for text in texts], dtype=pl.Float64)
        column = column.replace_strict(texts, checksums, default=None, return_dtype=pl.Float64)
    values = column.to_physical().cast(pl.Float64).to_numpy()
    # NaN has many bit patterns, and zero has two.
    return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
