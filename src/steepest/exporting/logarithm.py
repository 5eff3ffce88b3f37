"""A logarithm that is right to the last bit, as NumPy's nearly always is.

ONNX Runtime's is one bit off for a quarter of all numbers. That matters to a tree on a derived
column: log(2) lies exactly on the threshold between log(1) and log(4).
"""

import functools
from decimal import Decimal
from typing import Any

import numpy as np

_STEPS = 1024


def rounded_log(x: Any) -> Any:
    """log x = k log 2 + log c + log(1 + r), where c is in a table and r is tiny."""
    rough = x.apply("Log")
    is_finite = np.isfinite(rough)
    k = np.rint(np.where(is_finite, rough, 0) / np.log(2)).clip(-1074, 1023)
    scaled = np.where(is_finite, x, 1) / 2.0**k * _STEPS
    c = np.rint(scaled).clip(_STEPS // 2, 2 * _STEPS)
    r, row = (scaled - c) / c, c.astype(int) - _STEPS // 2
    log_1_plus_r = r - r * r * (1 / 2 - r * (1 / 3 - r * (1 / 4 - r * (1 / 5 - r / 6))))
    head, tail = (k * part[-1] + x.graph.constant(part)[row] for part in _log_table())
    return np.where(is_finite, head + (tail + log_1_plus_r), rough)


@functools.cache
def _log_table() -> np.ndarray:
    """log c from 1/2 to 2, as a head so short that its sums are exact, and the tail beyond it."""
    logs = [(Decimal(c) / _STEPS).ln() for c in range(_STEPS // 2, 2 * _STEPS + 1)]
    heads = [round(one * 2**40) / 2**40 for one in logs]
    return np.array([heads, [float(a - Decimal(b)) for a, b in zip(logs, heads, strict=True)]])
