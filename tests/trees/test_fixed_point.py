import numpy as np
import pytest

from steepest.core.jit.kernels import kernel
from steepest.trees.fixed_point import round_small_to_int, round_to_int, small_to_float, to_float

pytestmark = pytest.mark.kernels

SIZES = np.random.default_rng(0).integers(0, 63, 5_000)


@kernel
def converted(integers, values):
    floats, rounded = np.empty((2, len(integers))), np.empty((2, len(integers)), np.int64)
    for i in range(len(integers)):
        floats[0, i], floats[1, i] = to_float(integers[i]), small_to_float(integers[i])
        rounded[0, i], rounded[1, i] = round_to_int(values[i]), round_small_to_int(values[i])
    return floats, rounded


def test_conversions_are_numpys():
    integers = np.random.default_rng(1).integers(-(2**62), 2**62, len(SIZES)) >> SIZES
    values = integers / 2  # Halves must round to even.
    floats, rounded = converted(integers, values)
    np.testing.assert_array_equal(floats[0], integers.astype(float))
    np.testing.assert_array_equal(rounded[0], np.rint(values).astype(np.int64))
    is_small = abs(integers) < 2**51
    np.testing.assert_array_equal(floats[1, is_small], floats[0, is_small])
    np.testing.assert_array_equal(rounded[1, is_small], rounded[0, is_small])
