"""Linear models and gradient descent."""

from steepest.linear.classifier import LogisticRegression
from steepest.linear.descent import (
    Descent,
    DivergenceError,
    Sweep,
    gradient_descent,
    sweep_learning_rates,
)
from steepest.linear.features import EngineeredFeatures, MeanNormalizer
from steepest.linear.glm import elastic_net_path
from steepest.linear.glm_regressors import (
    ElasticNet,
    GammaRegressor,
    Lasso,
    PoissonRegressor,
    TweedieRegressor,
)
from steepest.linear.least_squares import ridge_path
from steepest.linear.logistic import logistic_path
from steepest.linear.plots import plot_boundary
from steepest.linear.regressors import LinearRegression, Ridge

__all__ = [
    "Descent",
    "DivergenceError",
    "ElasticNet",
    "EngineeredFeatures",
    "GammaRegressor",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "MeanNormalizer",
    "PoissonRegressor",
    "Ridge",
    "Sweep",
    "TweedieRegressor",
    "elastic_net_path",
    "gradient_descent",
    "logistic_path",
    "plot_boundary",
    "ridge_path",
    "sweep_learning_rates",
]
