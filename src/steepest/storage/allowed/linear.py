"""Linear models, and the transformers that go before them."""

from steepest.linear import (
    EngineeredFeatures,
    LinearRegression,
    LogisticRegression,
    MeanNormalizer,
    Ridge,
)

CLASSES = (EngineeredFeatures, LinearRegression, LogisticRegression, MeanNormalizer, Ridge)
