"""The CPU kernels against XLA's own operations, which a GPU uses."""

import jax
import numpy as np
import pytest

from steepest.neural import convolution
from steepest.neural.windows import Window

SAME = ((1, 1), (1, 1))


def value_and_gradients(function, arguments):
    def run(*arguments):
        out, back = jax.vjp(function, *arguments)
        return out, back(np.cos(np.arange(out.size, dtype=np.float32)).reshape(out.shape))

    return jax.tree.leaves(jax.jit(run)(*arguments))


def assert_paths_agree(monkeypatch, function, *arguments):
    ours = value_and_gradients(function, arguments)
    monkeypatch.setattr(convolution, "_suits_our_kernels", lambda *_: False)
    for got, expected in zip(ours, value_and_gradients(function, arguments), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "filters", "window", "pool", "relu"),
    [
        ((3, 9, 8, 1), 5, Window((3, 3), (1, 1)), (2, 2), True),
        ((32, 14, 14, 32), 64, Window((3, 3), (1, 1), SAME), (2, 2), True),
        ((2, 25, 22, 48), 70, Window((3, 3), (1, 1)), (2, 2), False),
        ((3, 13, 12, 16), 20, Window((5, 4), (2, 1), SAME), (1, 2), True),
        ((5, 7, 9, 16), 24, Window((3, 3), (1, 1)), (2, 3), False),
        ((4, 21, 20, 3), 48, Window((7, 5), (2, 3), ((3, 3), (1, 2))), (1, 1), False),
        ((2, 1, 700, 20), 32, Window((1, 5), (1, 2)), (1, 3), True),
        ((6, 5, 5, 40), 7, Window((1, 1), (2, 2)), (1, 1), True),
        ((1, 3, 3, 2), 1, Window((3, 3), (1, 1)), (1, 1), False),
    ],
)
def test_convolution_and_its_gradients(monkeypatch, shape, filters, window, pool, relu):
    # Whole numbers sum exactly in any order, and give the pooling many ties to settle.
    rng = np.random.default_rng(0)
    shapes = (shape, (*window.size, shape[-1], filters), (filters,))
    arguments = [rng.integers(-3, 4, one).astype(np.float32) for one in shapes]
    assert_paths_agree(
        monkeypatch, lambda *given: convolution.convolve(*given, window, pool, relu), *arguments
    )


@pytest.mark.parametrize("window", [Window((2, 2), (2, 2)), Window((3, 3), (2, 2), SAME)])
def test_max_pooling_and_its_gradient(monkeypatch, window):
    images = np.random.default_rng(0).standard_normal((3, 9, 8, 19), np.float32)
    assert_paths_agree(monkeypatch, lambda x: convolution.max_pool(x, window), images)
