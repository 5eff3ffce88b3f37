"""Losses with their gradient and Hessian, for linear models, boosting and factorisation.

Each takes a raw score (a value, or a logit) and a target. They have no branch and call no
library function, so a loop over rows that uses them compiles to SIMD code.
"""

import numpy as np

from steepest.core.jit.kernels import kernel

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this to a float rounds it to an integer, which ends up in the mantissa's low bits.
_ROUNDING_MAGIC = 1.5 * 2.0**52


@kernel(inline=True, allocates=False)
def exp(x: float) -> float:
    """e**x to 15 digits, as 2**k e**r with a Taylor series for e**r. x is clipped to ±708."""
    x = -708.0 if x < -708.0 else x
    x = 708.0 if x > 708.0 else x
    shifted = np.float64(x * 1.4426950408889634 + _ROUNDING_MAGIC)
    k = shifted - _ROUNDING_MAGIC
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Three independent groups of terms keep the processor's pipelines full.
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    series = low + r4 * (middle + r4 * (high + r4 * (1 / 479001600)))
    return series * np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)


@kernel(inline=True, allocates=False)
def _log1p_unit_interval(x: float) -> float:
    """log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x))."""
    s = x / (2.0 + x)
    s2 = s * s
    series = 0.0
    for term in range(16):
        series = series * s2 + 1.0 / (31 - 2 * term)
    return 2.0 * s * series


@kernel(inline=True, allocates=False)
def log(x: float) -> float:
    """The natural logarithm of a positive, normal float, from its exponent and its mantissa."""
    bits = np.float64(x).view(np.int64)
    mantissa = np.int64(bits & (2**52 - 1) | 1023 << 52).view(np.float64) - 1.0
    return ((bits >> 52) - 1023) * (_LN2_HIGH + _LN2_LOW) + _log1p_unit_interval(mantissa)


@kernel(inline=True, allocates=False)
def sigmoid(raw: float) -> float:
    return 1.0 / (1.0 + exp(-raw))


@kernel(inline=True, allocates=False)
def squared_loss(raw: float, target: float) -> float:
    return 0.5 * (raw - target) * (raw - target)


@kernel(inline=True, allocates=False)
def squared_derivatives(raw: float, target: float) -> tuple[float, float]:
    return raw - target, 1.0


@kernel(inline=True, allocates=False)
def logistic_loss(raw: float, target: float) -> float:
    """Cross-entropy from the logit: log(1 + e**raw) - target * raw."""
    return (raw if raw > 0.0 else 0.0) - target * raw + _log1p_unit_interval(exp(-abs(raw)))


@kernel(inline=True, allocates=False)
def logistic_derivatives(raw: float, target: float) -> tuple[float, float]:
    probability = sigmoid(raw)
    return probability_derivatives(probability, target)


@kernel(inline=True, allocates=False)
def probability_derivatives(probability: float, target: float) -> tuple[float, float]:
    """Cross-entropy's derivatives in one logit, given the sigmoid or softmax of that logit."""
    return probability - target, probability * (1.0 - probability)


@kernel(allocates=False)
def softmax(raw: np.ndarray, probabilities: np.ndarray, scratch: np.ndarray) -> None:
    """Softmax down each column of ``raw`` (classes, rows), into ``probabilities`` (the same).

    Classes come first so that the loops run along rows. ``scratch`` (rows,) is overwritten.
    """
    classes, rows = raw.shape
    for i in range(rows):
        scratch[i] = raw[0, i]
    for k in range(1, classes):
        for i in range(rows):
            scratch[i] = raw[k, i] if raw[k, i] > scratch[i] else scratch[i]
    for k in range(classes):
        for i in range(rows):
            probabilities[k, i] = exp(raw[k, i] - scratch[i])
    for i in range(rows):
        scratch[i] = probabilities[0, i]
    for k in range(1, classes):
        for i in range(rows):
            scratch[i] += probabilities[k, i]
    for i in range(rows):
        scratch[i] = 1.0 / scratch[i]
    for k in range(classes):
        for i in range(rows):
            probabilities[k, i] *= scratch[i]


@kernel(inline=True, allocates=False)
def softmax_loss(true_class_probability: float) -> float:
    return -np.log(max(true_class_probability, 1e-300))
