import functools
import multiprocessing
import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from steepest import SteepestError
from steepest.neural import DivergedError, minimize
from steepest.neural.backend.prng import fold_in, normal, uniform
from steepest.neural.training.step import SGD, Trainer


class Line(eqx.Module):
    slope: np.ndarray
    finish: object = abs


def squared(model, batch, context):
    return (model.finish(model.slope) * batch - 1) ** 2 / 2


def test_steps_match_descent_by_hand_and_stop_at_count():
    trainer = Trainer(squared, SGD, after=lambda model, total: total + model.slope)
    given = Line(np.array(2.0, np.float32))
    batches, rates = np.float32([1, 2, 3, np.nan]), [0.1, 0.05, 0.02, 1]
    state, losses = trainer.run(trainer.start(given, np.float32(0)), batches, rates, count=3)
    slope, total = 2.0, 0.0
    for x, rate, loss in zip(batches[:3], rates, losses, strict=False):
        assert loss == pytest.approx((slope * x - 1) ** 2 / 2)
        slope -= rate * (slope * x - 1) * x
        total += slope
    assert (state.model.slope, state.context) == pytest.approx((slope, total))
    assert given.slope == 2


def test_any_optax_optimiser():
    trainer = Trainer(squared, optax.chain(optax.clip(0.5), optax.sgd(0.1)))
    state, _ = trainer.run(trainer.start(Line(np.float32(9))), np.ones(4, np.float32))
    assert state.model.slope == pytest.approx(9 - 4 * 0.05)


def test_minimize_a_cost_that_the_user_writes():
    def cost(p):
        return jnp.sum((p["w"] - jnp.array([1.0, -2.0])) ** 2) + (p["b"] - 3) ** 2

    found = minimize(cost, {"w": [0, 0], "b": 0}, steps=100, learning_rate=0.1, optimizer="sgd")
    np.testing.assert_allclose([*found.parameters["w"], found.parameters["b"]], [1, -2, 3], 1e-5)
    assert found.history.loss[:2] == pytest.approx([14, 14 * 0.8**2])
    with pytest.raises(DivergedError, match="learning rate"):
        minimize(lambda w: w**2, 1.0, learning_rate=5, optimizer="sgd")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_is_refused_rather_than_left_to_hang():
    minimize(jnp.square, 1.0, steps=1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        answer = pool.apply_async(minimize, [abs, 1.0])
        with pytest.raises(SteepestError, match="forked"):
            answer.get(60)


def test_gradients_do_not_depend_on_xlas_threads():
    script = """
import numpy as np
from steepest.neural import Dense, Sequential
X = np.random.default_rng(0).normal(size=(512, 500))
print(hash(tuple(Sequential([Dense(10)], input_shape=500).gradients(X, X[:, :10])[0].flat)))
"""
    run = functools.partial(subprocess.check_output, [sys.executable, "-c", script])
    assert run(env=os.environ | {"NPROC": "1"}) == run(env=os.environ | {"NPROC": "7"})


def test_random_numbers_are_even_and_unrelated():
    @jax.jit
    def draw(seed):
        return [uniform(fold_in(seed + s, n), (20_000,)) for s, n in ((0, 0), (0, 1), (1, 0))] + [
            normal(fold_in(seed, 2), (20_000,))
        ]

    draws = np.array(draw(np.uint32(5)))
    assert np.abs(np.histogram(draws[0], 10, (0, 1))[0] - 2000).max() < 170
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)).max() < 0.03
    assert (draws[3].mean(), draws[3].std()) == pytest.approx((0, 1), abs=0.03)
