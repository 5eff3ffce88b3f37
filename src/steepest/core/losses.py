"""Losses with their gradient and Hessian, for linear models, boosting and factorisation.

Each takes a raw score (a value, a logarithm or a logit) and a target. They have no branch and call
no library function, so a loop over rows that uses them compiles to SIMD code.
"""

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel

# For ``row_losses`` and ``row_derivatives``. The last three take a parameter.
SQUARED, LOGISTIC, SOFTMAX, TWEEDIE, QUANTILE, HUBER = range(6)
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


@kernel(inline=True, allocates=False)
def tweedie_loss(raw: float, target: float, power: float) -> float:
    """Half the deviance of the mean e**raw, but for a term in the target alone.

    The variance is taken to be mean**power: 1 is Poisson's, and 2 the gamma distribution's.
    """
    cost = raw if power == 2 else exp((2 - power) * raw) / (2 - power)
    return cost - target * (raw if power == 1 else exp((1 - power) * raw) / (1 - power))


@kernel(inline=True, allocates=False)
def tweedie_derivatives(raw: float, target: float, power: float) -> tuple[float, float]:
    """Outside the powers 1 to 2 the Hessian can be negative, so its expectation stands in."""
    expected = 1.0 if power == 2 else exp((2 - power) * raw)
    observed = target if power == 1 else target * exp((1 - power) * raw)
    hessian = (2 - power) * expected + (power - 1) * observed if 1 <= power <= 2 else expected
    return expected - observed, hessian


@kernel(inline=True, allocates=False)
def quantile_loss(raw: float, target: float, level: float) -> float:
    return (target - raw) * (level if target > raw else level - 1)


@kernel(inline=True, allocates=False)
def quantile_derivatives(raw: float, target: float, level: float) -> tuple[float, float]:
    """The loss has no curvature. A Hessian of 1 makes a tree fit the gradients themselves.

    At a tie any slope between the two will do. The middle one tells ties from both other kinds.
    """
    return -level if target > raw else 1 - level if target < raw else 0.5 - level, 1.0


@kernel(inline=True, allocates=False)
def huber_loss(raw: float, target: float, delta: float) -> float:
    """Squared error within ``delta`` of the target, and a straight line beyond."""
    within = min(abs(raw - target), delta)
    return within * (abs(raw - target) - 0.5 * within)


@kernel(inline=True, allocates=False)
def huber_derivatives(raw: float, target: float, delta: float) -> tuple[float, float]:
    return min(max(raw - target, -delta), delta), 1.0


@kernel(allocates=False)
def row_losses(
    loss: int, parameter: float, raw: np.ndarray, targets: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out``, for any ``loss`` of one output."""
    if loss == SQUARED:
        for i in range(len(raw)):
            out[i] = squared_loss(raw[i], targets[i])
    elif loss == LOGISTIC:
        for i in range(len(raw)):
            out[i] = logistic_loss(raw[i], targets[i])
    elif loss == TWEEDIE and parameter == 1:  # A constant power saves an exponential.
        for i in range(len(raw)):
            out[i] = tweedie_loss(raw[i], targets[i], 1.0)
    elif loss == TWEEDIE:
        for i in range(len(raw)):
            out[i] = tweedie_loss(raw[i], targets[i], parameter)
    elif loss == QUANTILE:
        for i in range(len(raw)):
            out[i] = quantile_loss(raw[i], targets[i], parameter)
    elif loss == HUBER:
        for i in range(len(raw)):
            out[i] = huber_loss(raw[i], targets[i], parameter)


@kernel(allocates=False)
def row_derivatives(
    loss: int, parameter: float, raw: np.ndarray, targets: np.ndarray, g: np.ndarray, h: np.ndarray
) -> None:
    """Fill the gradients ``g`` and Hessians ``h``, for any ``loss`` of one output."""
    if loss == SQUARED:
        for i in range(len(raw)):
            g[i], h[i] = squared_derivatives(raw[i], targets[i])
    elif loss == LOGISTIC:
        for i in range(len(raw)):
            g[i], h[i] = logistic_derivatives(raw[i], targets[i])
    elif loss == TWEEDIE and parameter == 1:
        for i in range(len(raw)):
            g[i], h[i] = tweedie_derivatives(raw[i], targets[i], 1.0)
    elif loss == TWEEDIE:
        for i in range(len(raw)):
            g[i], h[i] = tweedie_derivatives(raw[i], targets[i], parameter)
    elif loss == QUANTILE:
        for i in range(len(raw)):
            g[i], h[i] = quantile_derivatives(raw[i], targets[i], parameter)
    elif loss == HUBER:
        for i in range(len(raw)):
            g[i], h[i] = huber_derivatives(raw[i], targets[i], parameter)


def tweedie_losses(raw: np.ndarray, y: np.ndarray, power: float) -> np.ndarray:
    out = np.empty(len(y))
    row_losses(TWEEDIE, float(power), np.array(raw, float), np.array(y, float), out)
    return out


def least_tweedie_losses(y: np.ndarray, power: float) -> np.ndarray:
    """Those of a perfect prediction. What a loss has above this is half the deviance."""
    return np.where(y > 0, tweedie_losses(np.log(np.where(y > 0, y, 1)), y, power), -y * y / 2)


def tweedie_deviances(y: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    """Of each row, for ``means`` above 0."""
    excess = tweedie_losses(np.log(means), y, power) - least_tweedie_losses(y, power)
    return 2 * np.maximum(excess, 0)


def check_tweedie_targets(y: np.ndarray, power: float, name: str = "y") -> None:
    """Refuse values that the distribution cannot give."""
    if power and (count := np.count_nonzero(y <= 0 if power >= 2 else y < 0)):
        family = {1: "Poisson", 2: "gamma"}.get(power, "Tweedie")  # type: ignore[call-overload]
        rows = f"{count:,} row{'s' if count > 1 else ''}"
        if y.min() < 0:
            raise SteepestError(
                f"The {family} loss needs counts or amounts, but {name} is negative in {rows} "
                f"(down to {y.min():g}). Mend those, or use squared error."
            )
        raise SteepestError(
            f"The {family} loss needs amounts above 0, but {name} is 0 in {rows}. A Tweedie loss "
            "with a power between 1 and 2 takes zeros."
        )


def weighted_quantile(y: np.ndarray, level: float, weights: np.ndarray) -> float:
    """The constant of least quantile loss. Where a whole range is as good, its middle."""
    is_even = weights.min() == weights.max()  # A plain sort is several times faster.
    order = None if is_even else np.argsort(y)
    ordered, below = (np.sort(y), weights) if order is None else (y[order], weights[order])
    below = below.cumsum()
    ends = np.searchsorted(below, level * below[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(ordered[ends.clip(max=len(y) - 1)].mean())
