"""The CPU kernels against XLA's own operations, which a GPU uses."""

import jax
import numpy as np
import pytest

from steepest import neural as nn
from steepest.neural.backend import convolution
from steepest.neural.kernels.drivers import ConvSpec, prepare_conv
from steepest.neural.kernels.windows import Window

pytestmark = pytest.mark.kernels

SAME = ((1, 1), (1, 1))


def waves(like):
    return np.cos(np.arange(like.size, dtype=np.float32)).reshape(like.shape)


def value_and_gradients(function, arguments):
    def run(*arguments):
        out, back = jax.vjp(function, *arguments)
        return out, back(jax.tree.map(waves, out))

    return jax.tree.leaves(jax.jit(run)(*arguments))


def assert_paths_agree(monkeypatch, function, *arguments):
    ours = value_and_gradients(function, arguments)
    monkeypatch.setattr(convolution, "_use_cpu_kernels", lambda *_: False)
    for got, expected in zip(ours, value_and_gradients(function, arguments), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max())
    return ours[0]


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
        ((3, 6, 10, 16), 20, Window((3, 3), (1, 1), SAME), (1, 1), True),
        ((2, 12, 16, 24), 20, Window((3, 3), (1, 1), SAME), (2, 2), None),
        ((4, 8, 6, 32), 40, Window((3, 3), (1, 1)), (1, 1), None),
    ],
)
def test_convolution_and_its_gradients(monkeypatch, shape, filters, window, pool, relu):
    # Whole numbers sum exactly in any order, and give the pooling many ties to settle.
    rng = np.random.default_rng(0)
    shapes = (shape, (*window.size, shape[-1], filters), (filters,))
    arguments = [rng.integers(-3, 4, one).astype(np.float32) for one in shapes]
    spec = ConvSpec(shape[1:], filters, window, pool, bool(relu), batch_moments=relu is None)

    def convolved(*given):
        out, (mean, variance) = convolution.convolve(*given, spec)
        return (out, 100 * mean, variance) if spec.batch_moments else out

    out = assert_paths_agree(monkeypatch, convolved, *arguments)
    np.testing.assert_array_equal(prepare_conv(spec, *arguments[1:])(arguments[0]), out)


def test_winograd_in_a_first_layer_gives_the_kernels_gradient_alone(monkeypatch):
    rng = np.random.default_rng(0)
    images, kernel = (rng.normal(size=one).astype("f") for one in ((5, 12, 12, 16), (3, 3, 16, 9)))
    spec = ConvSpec(images.shape[1:], 9, Window((3, 3), (1, 1)), (1, 1), relu=False)
    assert spec.is_winograd

    def convolved(kernel):
        return convolution.convolve(jax.numpy.asarray(images), kernel, np.ones(9, "f"), spec)[0]

    assert_paths_agree(monkeypatch, convolved, kernel)


@pytest.mark.parametrize("window", [Window((2, 2), (2, 2)), Window((3, 3), (2, 2), SAME)])
def test_max_pooling_and_its_gradient(monkeypatch, window):
    images = np.random.default_rng(0).standard_normal((3, 9, 8, 19), np.float32)
    out = assert_paths_agree(monkeypatch, lambda x: convolution.max_pool(x, window), images)
    np.testing.assert_array_equal(convolution.max_pool(images, window), out)


def test_fused_layers_train_and_predict_as_they_do_one_by_one(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = 1000 + rng.standard_normal((6, 6, 10, 2), np.float32), rng.standard_normal((6, 3))
    rest = [nn.BatchNorm("relu"), nn.MaxPool2D(), nn.AveragePool2D(2, 1), nn.Flatten(), nn.Dense(3)]
    together, apart = (
        nn.Sequential(
            [nn.Conv2D(4, 3, "linear"), *gap, *rest], optimizer="sgd", input_shape=X.shape[1:]
        )
        for gap in ([], [nn.Dropout(0)])
    )
    weights = [rng.normal(size=one.shape) for one in together.get_weights()]
    weights[5] **= 2
    assert weights[2].min() < 0 < weights[2].max()
    for model in (together, apart):
        model.set_weights(weights).fit(X, y, epochs=1, batch_size=6)
    np.testing.assert_allclose(together.history_.loss, apart.history_.loss, 1e-3)
    for got, expected in zip(together.get_weights()[1:], apart.get_weights()[1:], strict=True):
        np.testing.assert_allclose(got, expected, 1e-3, 1e-3)
    expected = apart.set_weights(together.get_weights()).predict(X)
    np.testing.assert_allclose(together.predict(X), expected, 1e-3)
    monkeypatch.setattr("steepest.neural.network.has_accelerator", lambda: True)
    np.testing.assert_allclose(together.network.outputs(X), expected, 1e-3)


def test_without_the_experimental_callback_convolutions_still_train(monkeypatch):
    def loss():
        model = nn.Sequential(
            [nn.Conv1D(2), nn.Flatten(), nn.Dense(1)], loss=lambda y, f: (y - f) ** 2
        )
        return model.fit(np.eye(5), np.arange(5), epochs=3).history_.loss

    expected = loss()
    monkeypatch.setattr("steepest.neural.backend.callbacks.buffer_callback", None)
    monkeypatch.setattr(convolution, "_callbacks", convolution._callbacks.__wrapped__)
    with pytest.warns(UserWarning, match="more slowly"):
        assert loss() == pytest.approx(expected, 1e-4)
