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
from steepest.linear.least_squares import ridge_path
from steepest.linear.logistic import logistic_path
from steepest.linear.plots import plot_boundary
from steepest.linear.regressors import LinearRegression, Ridge

__all__ = [
    "Descent",
    "DivergenceError",
    "EngineeredFeatures",
    "LinearRegression",
    "LogisticRegression",
    "MeanNormalizer",
    "Ridge",
    "Sweep",
    "gradient_descent",
    "logistic_path",
    "plot_boundary",
    "ridge_path",
    "sweep_learning_rates",
]
