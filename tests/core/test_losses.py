import numpy as np
import pytest
from scipy import special

from steepest.core import losses

pytestmark = pytest.mark.kernels

RAW = np.concatenate([np.linspace(-40, 40, 401), [-700.0, -1e-9, 0.0, 1e-9, 700.0]])


def test_exp_matches_the_library():
    np.testing.assert_allclose([losses.exp(x) for x in RAW], np.exp(RAW), rtol=2e-15)


@pytest.mark.parametrize("target", [0.0, 1.0])
def test_logistic_loss_matches_the_library(target):
    expected = -special.log_expit(RAW if target else -RAW)
    found = [losses.logistic_loss(x, target) for x in RAW]
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("loss", "derivatives"),
    [
        (losses.squared_loss, losses.squared_derivatives),
        (losses.logistic_loss, losses.logistic_derivatives),
    ],
)
@pytest.mark.parametrize("raw", [-3.0, -0.2, 0.0, 1.5])
def test_derivatives_match_finite_differences(loss, derivatives, raw):
    step = 1e-4
    below, here, above = (loss(raw + shift, 1.0) for shift in (-step, 0.0, step))
    expected = (above - below) / (2 * step), (above - 2 * here + below) / step**2
    assert derivatives(raw, 1.0) == pytest.approx(expected, abs=1e-6)


def test_softmax_survives_huge_logits():
    raw = np.random.default_rng(0).normal(size=(5, 37)) * np.geomspace(1, 1e4, 37)
    found = np.empty_like(raw)
    losses.softmax(raw, found, np.empty(37))
    np.testing.assert_allclose(found, special.softmax(raw, axis=0), atol=1e-15)


@pytest.mark.parametrize(
    ("loss", "parameter"),
    [
        *((losses.TWEEDIE, power) for power in (1.0, 1.4, 2.0)),
        (losses.QUANTILE, 0.8),
        (losses.HUBER, 0.7),
    ],
)
def test_the_losses_with_a_parameter_match_finite_differences(loss, parameter):
    raw, targets, step = np.array([-3.0, -0.2, 0.9, 2.5]), np.array([0.5, 0.1, 4.0, 0.3]), 1e-4
    below, here, above, g, h = np.empty((5, 4))
    for shift, out in ((-step, below), (0.0, here), (step, above)):
        losses.row_losses(loss, parameter, raw + shift, targets, out)
    losses.row_derivatives(loss, parameter, raw, targets, g, h)
    np.testing.assert_allclose(g, (above - below) / (2 * step), 1e-6)
    curvature = (above - 2 * here + below) / step**2 if loss == losses.TWEEDIE else 1
    np.testing.assert_allclose(h, curvature, 1e-5)
