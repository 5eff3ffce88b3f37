"""The dense kernels against JAX's automatic gradients and Optax's optimisers."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

import steepest
from steepest.neural import Dense, Dropout, Flatten, Normalize, Sequential
from steepest.neural.network import forward
from steepest.neural.training import dense_runner, loop

pytestmark = pytest.mark.kernels

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(1, 2, (300, 33))
CLASSES = RANDOM.integers(3, size=300)
WEIGHTS = RANDOM.integers(4, size=300)


@pytest.mark.parametrize(
    ("layers", "X", "y", "optimizer", "batch_size"),
    [
        (
            [
                Dense(48, l2=0.01),
                Dropout(0.3),
                Dense(17, "tanh"),
                Dropout(0.2),
                Dense(3, "softmax"),
            ],
            ROWS,
            CLASSES,
            "adam",
            50,
        ),
        (
            [Normalize(), Flatten(), Dense(16, "sigmoid"), Dropout(0.5), Dense(3, "sigmoid")],
            np.abs(10 * ROWS).reshape(300, 1, 11, 3).astype(np.uint8),
            ROWS[:, :3] > 1,
            "sgd",
            300,
        ),
        ([Dense(5, "linear"), Dense(2, "relu", l2=0.1)], ROWS, ROWS[:, :2] ** 2 / 9, "sgd", 7),
        ([Dense(3, "softmax")], ROWS, RANDOM.dirichlet([1, 1, 1], 300), "adam", 32),
    ],
)
def test_a_fit_ends_at_the_weights_that_jax_gives(monkeypatch, layers, X, y, optimizer, batch_size):
    def fit():
        model = Sequential(layers, optimizer=optimizer, learning_rate=0.01)
        weights = WEIGHTS + (batch_size == 300)
        return model.fit(X, y, epochs=3, batch_size=batch_size, sample_weight=weights)

    with monkeypatch.context() as patched:
        patched.setattr("steepest.neural.training.autodiff.JaxRunner", None)
        ours = fit()
    monkeypatch.setattr(loop, "is_dense", lambda _: False)
    automatic = fit()
    np.testing.assert_allclose(ours.history_.loss, automatic.history_.loss, 1e-5)
    for got, expected in zip(ours.get_weights(), automatic.get_weights(), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)
    plain = forward(ours.layers, ours.network.weights, X.astype(np.float32))
    np.testing.assert_allclose(ours.predict(X), plain, atol=1e-5)


def fitted_weights():
    model = Sequential([Dense(200), Dropout(0.1), Dense(70), Dense(3, "softmax")])
    return model.fit(ROWS, CLASSES, epochs=2, batch_size=100).get_weights()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_weights_are_the_same_on_any_threads_and_in_a_fork(monkeypatch):
    found = []
    for threads in (1, 2, 5):
        monkeypatch.setattr(dense_runner, "thread_count", lambda threads=threads: threads)
        found.append(fitted_weights())
    if "fork" in multiprocessing.get_all_start_methods():
        children = multiprocessing.get_context("fork")
        queue = children.Queue()
        children.Process(target=lambda: queue.put(fitted_weights()), daemon=True).start()
        found.append(queue.get(timeout=120))
    for other in found[1:]:
        np.testing.assert_equal(other, found[0])


def test_a_dense_network_does_not_import_jax(tmp_path):
    script = """
import sys, numpy as np, steepest
from steepest.neural import MLPRegressor
steepest.save(MLPRegressor(max_iter=1).fit(np.eye(3), [1, 2, 3]), sys.argv[1])
steepest.load(sys.argv[1]).predict(np.eye(3))
print("jax" in sys.modules, steepest.neural.backend.runtime.has_accelerator())
"""
    run = [sys.executable, "-c", script, tmp_path / "m.steepest"]
    imported, has_accelerator = subprocess.check_output(run, text=True).split()
    assert imported == has_accelerator


def test_a_network_whose_layers_are_named_by_number_is_saved(tmp_path):
    model = Sequential([Dense(2, name=number) for number in (1, 2)], input_shape=3)
    steepest.save(model, tmp_path / "model.steepest")
    loaded, X = steepest.load(tmp_path / "model.steepest"), np.eye(3)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
