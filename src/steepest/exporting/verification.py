"""Run a graph in ONNX Runtime, and compare its answers with the model's own."""

import warnings

import numpy as np
import onnxruntime
import polars as pl

from steepest.core.errors import SteepestError
from steepest.exporting.conversion import Conversion, Expected

TOLERANCE, NETWORK_TOLERANCE = 1e-6, 1e-4  # Networks compute in float32.
_BLOCK_ROWS = 250


def tolerance_of(conversion: Conversion) -> float:
    return NETWORK_TOLERANCE if conversion.graph.has(np.float32) else TOLERANCE


def largest_difference(conversion: Conversion, content: bytes, rows: pl.DataFrame) -> float:
    """Over all outputs, relative to the answers' size. One above the tolerance is an error."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    tolerance = tolerance_of(conversion)
    blocks = [session.run(None, conversion.feed(one)) for one in rows.iter_slices(_BLOCK_ROWS)]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # The rows are meant to be strange.
        expected = [one for reference in conversion.references for one in reference(rows)]
        outputs = map(np.concatenate, zip(*blocks, strict=True))
        largest = 0.0
        for name, got, wanted in zip(conversion.graph.outputs, outputs, expected, strict=True):
            differences = _differences(got, wanted, tolerance)
            if (worst := differences.max()) > tolerance:
                cell = np.unravel_index(differences.argmax(), differences.shape)
                raise SteepestError(
                    f"The ONNX graph does not agree with the model, so nothing was written: for a "
                    f"made-up row, {name!r} is {got[cell]} and not {wanted.values[cell]}. Use "
                    "predict or serve for this model, and please report this."
                )
            largest = max(largest, float(worst))
    return largest


def _differences(got: np.ndarray, wanted: Expected, tolerance: float) -> np.ndarray:
    values = wanted.values
    if wanted.margins is not None:
        return np.where((got == values) | (wanted.margins <= tolerance), 0.0, np.inf)
    sizes = np.abs(values)
    # An answer that is near 0 by chance is held to the size of the others.
    scale = wanted.scale or np.quantile(sizes[np.isfinite(sizes)], 0.9) or 1.0
    differences = np.abs(got - values) / np.maximum(sizes, scale)
    is_same = (got == values) | (np.isnan(got) & np.isnan(values))
    return np.where(is_same, 0.0, np.nan_to_num(differences, nan=np.inf))
