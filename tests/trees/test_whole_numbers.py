import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.trees.whole_numbers import round_any, round_small, small_to_float, to_float

SIZES = np.random.default_rng(0).integers(0, 63, 5_000)


@kernel
def converted(wholes, values):
    floats, rounded = np.empty((2, len(wholes))), np.empty((2, len(wholes)), np.int64)
    for i in range(len(wholes)):
        floats[0, i], floats[1, i] = to_float(wholes[i]), small_to_float(wholes[i])
        rounded[0, i], rounded[1, i] = round_any(values[i]), round_small(values[i])
    return floats, rounded


def test_conversions_are_numpys():
    wholes = np.random.default_rng(1).integers(-(2**62), 2**62, len(SIZES)) >> SIZES
    values = wholes / 2  # Halves must round to even.
    floats, rounded = converted(wholes, values)
    np.testing.assert_array_equal(floats[0], wholes.astype(float))
    np.testing.assert_array_equal(rounded[0], np.rint(values).astype(np.int64))
    is_small = abs(wholes) < 2**51
    np.testing.assert_array_equal(floats[1, is_small], floats[0, is_small])
    np.testing.assert_array_equal(rounded[1, is_small], rounded[0, is_small])
