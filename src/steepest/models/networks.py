"""The networks of ``train``: a few small ones, each with its weights averaged along its training.

The average is good after any epoch, where a falling learning rate is good only at its end. So one
run can be validated at every length. They run on the processor, whatever is installed.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin

from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator, estimator_dataclass
from steepest.core.threads import map_threads
from steepest.core.validation import check_number
from steepest.neural.kernels.dense import CROSS_ENTROPY, SQUARED_ERROR, Minibatches
from steepest.neural.layers.basic import Dense, Dropout, Layer
from steepest.neural.layers.packed import PackedDense, is_dense
from steepest.neural.network import Network, initial_weights
from steepest.neural.training.batches import NetworkData
from steepest.neural.training.dense_runner import DenseRunner

_MEMORY = 0.2  # The average covers about this share of the steps so far.
_STEPS_AT_A_TIME = 64


class AveragedRun:
    """One network in training."""

    def __init__(self, owner: "AveragedNetworks", data: NetworkData, seed: int) -> None:
        self._data, self._rng = data, np.random.default_rng([owner.random_state, seed])
        self._layers, self._shape = owner.layers(len(data.rows)), data.X.shape[1:]
        self._rate, self._batch_size = owner.learning_rate_init, owner.batch_size
        weights = initial_weights(self._layers, self._shape, self._rng)
        # With zero biases, every ReLU's kink would meet the mean row.
        limit = np.abs(weights[0]["kernel"]).max()
        weights[0]["bias"][:] = self._rng.uniform(-limit, limit, len(weights[0]["bias"]))
        self._current, self._average = (
            PackedDense(self._layers, weights, self._shape) for _ in range(2)
        )
        loss = CROSS_ENTROPY if data.y.dtype.kind == "i" else SQUARED_ERROR
        self._runner = DenseRunner(self._current, loss, data, self._batch_size, adam=True)
        self._n_averaged = 0

    def advance(self, epochs: int = 1) -> None:
        rates = np.full(-(-len(self._data.rows) // self._batch_size), self._rate)
        current, average = self._current.model.weights, self._average.model.weights
        for _ in range(epochs):
            batches = self._data.shuffled(self._batch_size, rates, self._rng)
            for start in range(0, len(rates), _STEPS_AT_A_TIME):
                some = Minibatches(*(part[start : start + _STEPS_AT_A_TIME] for part in batches))
                for _ in self._runner.run(some):
                    pass
                average += (current - average) / np.float32(1 + _MEMORY * self._n_averaged)
                self._n_averaged += 1
        if not np.isfinite(average).all():
            raise SteepestError("A network diverged. Lower learning_rate_init.")

    def outputs(self, X: np.ndarray) -> np.ndarray:
        return self._average.outputs(X, np.float64)

    def network(self) -> Network:
        weights = [
            {name: one.copy() for name, one in each.items()} for each in self._average.weights
        ]
        return Network(self._layers, weights, self._shape)


@estimator_dataclass()
class AveragedNetworks(Estimator):
    """The mean of several dense networks. It takes the matrix of ``NetworkInputs``.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(128, 128)
        The units of each hidden layer.
    n_networks : int, default=1
        How many there are, each from its own seed.
    n_epochs : int, default=30
        The passes over the rows.
    learning_rate_init : float, default=0.004
        Adam's rate, which stays the same.
    batch_size : int, default=64
        The rows in each step.
    dropout : float, default=0.1
        The share of each hidden layer's outputs that is zeroed in training.
    l2 : float, default=0.3
        The penalty on the squared weights, against the loss summed over the rows.
    random_state : int, default=0
        Seeds the initial weights, the shuffling and dropout.
    """

    hidden_layer_sizes: Sequence[int] = (128, 128)
    _: KW_ONLY
    n_networks: int = 1
    n_epochs: int = 30
    learning_rate_init: float = 0.004
    batch_size: int = 64
    dropout: float = 0.1
    l2: float = 0.3
    random_state: int = 0
    n_features_in_: int = field(init=False)
    networks_: list[Network] = field(init=False)

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        runs = self.start(X, y, sample_weight)
        map_threads(lambda run: run.advance(self.n_epochs), runs)
        return self.finish(runs)

    def start(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> list[AveragedRun]:
        """Begin a fit that the caller advances, and gives to ``finish`` after any epoch."""
        for name in ("n_networks", "n_epochs", "batch_size"):
            check_number(name, getattr(self, name), 1, whole=True)
        check_number("learning_rate_init", self.learning_rate_init, 0, above=True)
        self.n_features_in_ = X.shape[1]
        data = NetworkData.of(np.ascontiguousarray(X, np.float32), self._encode(y), weights)
        return [AveragedRun(self, data, seed) for seed in range(self.n_networks)]

    def finish(self, runs: list[AveragedRun]) -> Self:
        self.networks_ = [run.network() for run in runs]
        self.__dict__.pop("_packed", None)
        return self

    def layers(self, n_rows: int) -> tuple[Layer, ...]:
        hidden: list[Layer] = []
        for units in np.atleast_1d(self.hidden_layer_sizes).tolist():
            hidden += [Dense(units, "relu", self.l2 / n_rows), Dropout(self.dropout)]
        return (*hidden, Dense(self._n_outputs(), "linear", self.l2 / n_rows))

    def combine(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Numbers, or the probabilities of ``classes_``, from each network's outputs."""
        raise NotImplementedError

    def _encode(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _n_outputs(self) -> int:
        return 1

    def _predict(self, X: np.ndarray) -> np.ndarray:
        return self.combine([packed.outputs(X, np.float64) for packed in self._packed])

    @cached_property
    def _packed(self) -> list[PackedDense]:
        return [PackedDense(*network) for network in self.networks_]

    def __getstate__(self) -> dict[str, Any]:
        """Without ``_packed``, whose layout depends on the processor."""
        return {name: value for name, value in super().__getstate__().items() if name != "_packed"}

    def _check_loaded(self) -> None:
        for network in vars(self).get("networks_", ()):
            if not is_dense(network.layers) or network.shapes[-1] != (self._n_outputs(),):
                raise SteepestError("its networks do not fit its target")


class AveragedNetworksClassifier(ClassifierMixin, AveragedNetworks):
    __doc__ = AveragedNetworks.__doc__

    classes_: np.ndarray

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self._predict(X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self._predict(X).argmax(axis=1)]

    def combine(self, outputs: list[np.ndarray]) -> np.ndarray:
        return special.softmax(np.array(outputs), axis=2).mean(axis=0)

    def _encode(self, y: np.ndarray) -> np.ndarray:
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes.astype(np.int32)

    def _n_outputs(self) -> int:
        return len(self.classes_)


class AveragedNetworksRegressor(RegressorMixin, AveragedNetworks):
    __doc__ = AveragedNetworks.__doc__

    target_scaling_: tuple[float, float]  # The mean and the deviation.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._predict(X)

    def combine(self, outputs: list[np.ndarray]) -> np.ndarray:
        mean, deviation = self.target_scaling_
        return mean + deviation * np.add.reduce(outputs)[:, 0] / len(outputs)

    def _encode(self, y: np.ndarray) -> np.ndarray:
        self.target_scaling_ = mean, deviation = float(y.mean()), float(y.std()) or 1.0
        return ((y - mean) / deviation).astype(np.float32)
