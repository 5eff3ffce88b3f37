"""Networks, their layers and the dense estimators."""

from steepest.neural import layers, spatial
from steepest.neural.history import History
from steepest.neural.mlp import MLPClassifier, MLPRegressor
from steepest.neural.network import Network
from steepest.neural.sequential import Sequential

CLASSES = (
    *(History, MLPClassifier, MLPRegressor, Network, Sequential),
    *(layers.BatchNorm, layers.Dense, layers.Dropout, layers.Flatten, layers.Normalize),
    *(spatial.Conv1D, spatial.Conv2D, spatial.MaxPool1D, spatial.MaxPool2D, spatial.Residual),
    *(spatial.AveragePool1D, spatial.AveragePool2D, spatial.GlobalAveragePool),
)
