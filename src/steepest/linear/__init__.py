"""Linear models and gradient descent."""

from steepest.linear.descent import (
    Descent,
    DivergenceError,
    Sweep,
    gradient_descent,
    sweep_learning_rates,
)
from steepest.linear.estimators import LinearRegression, LogisticRegression
from steepest.linear.features import EngineeredFeatures, MeanNormalizer
from steepest.linear.least_squares import ridge_path
from steepest.linear.logistic import logistic_path
from steepest.linear.plots import plot_boundary

__all__ = [
    "Descent",
    "DivergenceError",
    "EngineeredFeatures",
    "LinearRegression",
    "LogisticRegression",
    "MeanNormalizer",
    "Sweep",
    "gradient_descent",
    "logistic_path",
    "plot_boundary",
    "ridge_path",
    "sweep_learning_rates",
]
