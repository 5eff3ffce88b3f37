import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import steepest
from steepest.core.errors import SteepestError
from steepest.linear import EngineeredFeatures, MeanNormalizer

PLOTS = pd.DataFrame({"width": [4.0, 9.0, np.nan], "depth": [2.0, 0.0, 1.0]})


def test_mean_normalisation():
    X = np.array([[1, 0.1, np.nan], [2, 0.1, 0], [6, 0.1, 4]])
    scaler = MeanNormalizer().fit(X)
    assert_allclose(scaler.transform(X), [[-0.4, 0, np.nan], [-0.2, 0, -0.5], [0.6, 0, 0.5]])
    assert_allclose(scaler.inverse_transform(scaler.transform(X)), X)


def test_engineered_columns_and_their_names():
    features = EngineeredFeatures(
        products=[("width", "depth")], ratios=[(1, 0)], roots="width", logs=["depth"], log_offset=1
    )
    made = features.set_output(transform="pandas").fit_transform(PLOTS)
    names = ["width * depth", "depth / width", "sqrt(width)", "log(depth + 1)"]
    assert list(made) == ["width", "depth", *names]
    assert_allclose(made.iloc[0], [4, 2, 8, 0.5, 2, np.log(3)])
    assert_allclose(made.iloc[2], [np.nan, 1, np.nan, np.nan, np.nan, np.log(2)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ratios": [("width", "depth")]}, "width / depth is undefined at row 1"),
        ({"logs": ["depth"]}, "log_offset"),
        ({"roots": ["widht"]}, "Did you mean 'width'"),
        ({"products": ("width", "depth")}, "pairs of columns"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(SteepestError, match=message):
        EngineeredFeatures(**settings).fit_transform(PLOTS)


def test_a_model_loads_whatever_the_domain_of_its_formulas(tmp_path):
    features = EngineeredFeatures(logs=["width"], log_offset=-3).fit(PLOTS)
    steepest.save(features, tmp_path / "m.steepest")
    logs = steepest.load(tmp_path / "m.steepest").transform(PLOTS)[:, -1]
    assert_allclose(logs, [0, np.log(6), np.nan])
