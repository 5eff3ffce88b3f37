"""What the dense estimators share: scaling, settings and training."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from steepest.core.array_types import RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.estimator import Estimator, estimator_dataclass
from steepest.core.linalg.moments import moments
from steepest.core.saved import IfSet, Transient
from steepest.core.threads import map_threads, row_blocks
from steepest.core.validation import check_choice, check_fit_X_y, check_number, check_predict_X
from steepest.neural.layers.basic import Dense, Dropout, Layer, Normalize
from steepest.neural.layers.packed import PackedDense, is_dense
from steepest.neural.network import MAX_VALUES, Network, initial_weights, with_settings
from steepest.neural.sequential import Sequential, init_relu_output
from steepest.neural.training.batches import NetworkData
from steepest.neural.training.history import LossHistory
from steepest.neural.training.loop import LoopSettings, TrainingLoop
from steepest.neural.training.losses import Loss, resolve_loss

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": "linear"}
# With early_stopping="auto": the rows from which some are held out, and those below which the
# network is then trained again on all of them.
_MIN_ROWS_TO_HOLD_OUT, _REFIT_BELOW_ROWS = 50, 2000

MLP_PARAMETERS = """hidden_layer_sizes : sequence of int, default=(128, 64)
        The units of each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The activation of the hidden layers.
    solver : {"adam", "sgd"}, default="adam"
        "sgd" is plain descent, with no momentum.
    alpha : float, default=None
        The L2 penalty: alpha / 2 · Σw², divided by the rows in a batch. The default is
        Σw² / 4 divided by all the rows, or by 200 if they are fewer.
    dropout : float, default=0.1
        The fraction of each hidden layer's outputs that is zeroed in training.
    batch_size : int, default=128
        The rows in each step.
    learning_rate_init : float, default=0.003
        The first learning rate. It is halved whenever the loss stalls.
    max_iter : int, default=None
        The most epochs. The default is 200, or more when an epoch has few steps.
    n_iter_no_change : int, default=None
        Stop after this many epochs in which the loss does not fall by ``tol``. The default is 10,
        or more when an epoch has few steps.
    tol : float, default=1e-4
        The smallest fall in the loss that counts as progress.
    early_stopping : bool or "auto", default="auto"
        Watch the loss on held-out rows, and keep the best epoch. "auto" does so from 50 rows on,
        or when ``fit`` is given ``X_val`` and ``y_val``. After holding some of under 2,000 rows
        out, it trains again on all of them for the best number of epochs.
    validation_fraction : float, default=None
        The fraction of the rows to hold out. The default is a tenth, or a fifth under 2,000 rows.
    random_state : int, RandomState or None, default=0
        Seeds the initial weights, the held-out rows, the shuffling and dropout.
    warm_start : bool, default=False
        Let ``fit`` go on from the weights and the scaling of the last fit.
    verbose : bool, default=False
        Print the loss of each epoch."""
MLP_ATTRIBUTES = """coefs_ : list of ndarray
        Each layer's (inputs, units) kernel, for standardised inputs and targets.
    intercepts_ : list of ndarray
        Each layer's bias.
    history_ : LossHistory
        The training and validation losses, which ``history_.plot()`` draws.
    loss_curve_ : list of float
        The training loss of each epoch.
    loss_ : float
        The last of those.
    n_iter_ : int
        The number of epochs.
    n_features_in_ : int
        The number of columns in ``fit``."""

# X_val, y_val as the loss takes it, and sample_weight_val.
ValidationSet = tuple[ArrayLike, np.ndarray, np.ndarray | None]


def mean_and_scale(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation. A column that is constant to rounding gets 1."""
    stats = moments(X, weights, diagonal=True)
    deviation = np.sqrt(stats.scatter / stats.weight)
    return stats.mean, np.where(deviation > 1e-12 * np.abs(stats.mean), deviation, 1.0)


def _densify(X: Any) -> np.ndarray:
    return X.toarray() if scipy.sparse.issparse(X) else X


def merge_duplicates(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct rows in sorted order, each with the total weight of its copies.

    For data that fits one batch, this makes a whole-number weight equal to repeating the row.
    """
    _, first, inverse = np.unique(np.c_[X, y], axis=0, return_index=True, return_inverse=True)
    total = np.bincount(inverse, weights).astype(float)
    return X[first[total > 0]], y[first[total > 0]], total[total > 0]


@estimator_dataclass()
class BaseMLP(Estimator):
    """The parameters and the training of ``MLPClassifier`` and ``MLPRegressor``."""

    hidden_layer_sizes: Sequence[int] = (128, 64)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float | None = None
    dropout: float = 0.1
    batch_size: int = 128
    learning_rate_init: float = 0.003
    max_iter: int | None = None
    n_iter_no_change: int | None = None
    tol: float = 1e-4
    early_stopping: bool | str = "auto"
    validation_fraction: float | None = None
    random_state: RandomStateLike = 0
    warm_start: bool = False
    verbose: bool = False
    n_features_in_: int = field(init=False)
    mean_: np.ndarray = field(init=False)
    scale_: np.ndarray = field(init=False)
    network_: Network = field(init=False)
    history_: LossHistory = field(init=False)
    n_iter_: int = field(init=False)
    # Between calls of ``partial_fit``: the rows seen, and the optimiser's state.
    _stream: IfSet[tuple[int, list[np.ndarray]]] = field(init=False)
    _packed: Transient[PackedDense] = field(init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _hidden_layers(self) -> list[Layer]:
        check_choice("activation", self.activation, tuple(_ACTIVATIONS))
        check_number("dropout", self.dropout, 0, 0.99)
        layers: list[Layer] = []
        for units in np.atleast_1d(self.hidden_layer_sizes).tolist():
            check_number("Each of hidden_layer_sizes", units, 1, whole=True)
            layers.append(Dense(units, _ACTIVATIONS[self.activation]))
            layers += [Dropout(self.dropout)] if self.dropout else []
        return layers

    def _loop_settings(self, rows: int) -> LoopSettings:
        check_number("max_iter", self.max_iter, 1, whole=True, optional=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True, optional=True)
        check_number("learning_rate_init", self.learning_rate_init, 0, above=True)
        check_number("tol", self.tol, 0)
        check_choice("solver", self.solver, ("adam", "sgd"))
        steps = -(-rows // self.batch_size)
        return LoopSettings(
            epochs=self.max_iter or max(200, 1000 // steps),
            batch_size=min(self.batch_size, max(rows, 256)),
            learning_rate=self.learning_rate_init,
            optimizer=self.solver,
            schedule="plateau",
            patience=self.n_iter_no_change or max(10, 60 // steps),
            tolerance=self.tol,
        )

    def _validate_fit(
        self, X: ArrayLike, y: ArrayLike, resumes: bool, **checks: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        check_number("alpha", self.alpha, 0, optional=True)
        check_number("batch_size", self.batch_size, 1, whole=True)
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        fraction = self.validation_fraction
        check_number("validation_fraction", fraction, 0, 0.9, above=True, optional=True)
        if resumes:
            X = check_predict_X(self, X, accept_sparse="csr")
        X, y = check_fit_X_y(
            None if resumes else self, X, y, accept_sparse="csr", multi_output=True, **checks
        )
        if scipy.sparse.issparse(X) and math.prod(X.shape) > MAX_VALUES:
            raise SteepestError(
                f"X is sparse, with shape {X.shape}, and too large to make dense for a network. "
                "Reduce its columns first."
            )
        return _densify(X), _densify(y)

    def _resumes(self, is_partial: bool) -> bool:
        return bool(is_partial or self.warm_start) and hasattr(self, "network_")

    def _scale(self, X: np.ndarray, weights: np.ndarray | None) -> None:
        self.mean_, self.scale_ = mean_and_scale(X, weights)
        # A rare 0/1 column, scaled, would dwarf the others in its few rows.
        is_binary = np.isclose(self.scale_**2, self.mean_ * (1 - self.mean_), rtol=1e-6, atol=0)
        self.scale_[is_binary] = 1.0

    def _layers(self, output: Dense, rows: int, batch_rows: int) -> tuple[Layer, ...]:
        l2 = 0.25 / max(rows, 200) if self.alpha is None else self.alpha / 2 / batch_rows
        return tuple(with_settings(layer, l2=l2) for layer in (*self._hidden_layers(), output))

    def _start(
        self, layers: tuple[Layer, ...], y: np.ndarray, resumes: bool, rng: np.random.Generator
    ) -> tuple[Loss, Network]:
        """The loss, and the network that it takes: a new one, or else the one fitted so far."""
        (loss, loss_layers), shape = resolve_loss("auto", layers), (self.n_features_in_,)
        if resumes:
            if [with_settings(one, l2=0.0) for one in layers] != [
                with_settings(one, l2=0.0) for one in self.network_.layers
            ]:
                raise SteepestError("To go on training, keep the layers of the earlier fit.")
            return loss, Network(loss_layers, self.network_.weights, shape)
        network = Network(loss_layers, initial_weights(layers, shape, rng), shape)
        if len(network.layers) > 1:  # With zero biases, every ReLU's kink would meet the mean row.
            bias = network.weights[0]["bias"]
            bias[:] = rng.uniform(-1, 1, len(bias)) * np.abs(network.weights[0]["kernel"]).max()
        if getattr(layers[-1], "activation", None) == "relu":
            init_relu_output(network, y)
        return loss, network

    def _train_one_epoch(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, output: Dense
    ) -> Self:
        """For ``partial_fit``, whose first rows set the scaling."""
        if self.early_stopping is True:
            raise SteepestError("partial_fit holds no rows out. Leave early_stopping at 'auto'.")
        if not (resumes := self._resumes(True)):
            self._scale(X, weights)
        seed = int(check_random_state(self.random_state).randint(2**31))
        seen, state = getattr(self, "_stream", (0, []))
        layers = self._layers(output, seen + len(X), min(self.batch_size, len(X)))
        loss, network = self._start(layers, y, resumes, np.random.default_rng(seed))
        data = NetworkData.of(self._standardise(X), y, weights)
        settings = replace(self._loop_settings(len(X)), epochs=1, schedule="constant")
        loop = TrainingLoop(network, loss, data, None, settings, (seed + seen) % 2**31)
        loop.resume_optimiser(state)
        loop.run(verbose=self.verbose > 0)
        losses = [*(self.history_.loss if resumes else []), *loop.history.loss]
        self.network_ = loop.network._replace(layers=layers)
        self.history_, self.n_iter_ = LossHistory(loss=losses, kept_epoch=len(losses)), len(losses)
        self._stream = seen + len(X), loop.optimiser_state()
        self._pack()
        return self

    def _train(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        output: Dense,
        validation_set: ValidationSet | None,
    ) -> Self:
        """Fit a network that ends in ``output``, to a ``y`` that is encoded for its loss."""
        if not (resumes := self._resumes(False)):
            self._scale(X, weights)
        self.__dict__.pop("_stream", None)
        seed = int(check_random_state(self.random_state).randint(2**31))
        rng = np.random.default_rng(seed)
        data = NetworkData.of(self._standardise(X), y, weights)
        train, validation = self._split(data, validation_set, rng)
        layers = self._layers(output, len(data.rows), min(self.batch_size, len(train.rows)))
        loss, network = self._start(layers, y, resumes, rng)

        settings = self._loop_settings(len(train.rows))
        first_loop = loop = TrainingLoop(network, loss, train, validation, settings, seed)
        try:
            loop.run(verbose=self.verbose > 0)
            refits = self.early_stopping == "auto" and len(X) < _REFIT_BELOW_ROWS
            if refits and train is not data:
                settings = replace(settings, epochs=first_loop.history.kept_epoch)
                loop = TrainingLoop(network, loss, data, None, settings, seed)
                loop.run(verbose=self.verbose > 0)
        finally:
            self.network_, self.history_ = loop.network._replace(layers=layers), first_loop.history
            self.n_iter_ = len(first_loop.history.loss)
            self._pack()
        return self

    def _split(
        self, data: NetworkData, validation_set: ValidationSet | None, rng: np.random.Generator
    ) -> tuple[NetworkData, NetworkData | None]:
        """The training rows, and the validation rows for early stopping."""
        rows, stops_early = len(data.rows), self.early_stopping
        if stops_early == "auto":
            stops_early = validation_set is not None or rows >= _MIN_ROWS_TO_HOLD_OUT
        if not stops_early:
            return data, None
        if validation_set is not None:
            X_val = check_predict_X(self, validation_set[0], accept_sparse="csr")
            return data, NetworkData.of(self._standardise(X_val), *validation_set[1:])
        fraction = self.validation_fraction or (0.2 if rows < _REFIT_BELOW_ROWS else 0.1)
        train, validation = data.split(fraction, rng)
        if len(train.rows) and len(validation.rows):
            return train, validation
        if self.early_stopping == "auto":  # Each row is the only one of its class.
            return data, None
        raise SteepestError(f"{rows} rows are too few to hold some out. Set early_stopping=False.")

    def _standardise(self, X: Any) -> np.ndarray:
        out = np.empty(X.shape, np.float32)

        def fill(block: slice) -> None:
            np.divide(_densify(X[block]) - self.mean_, self.scale_, out=out[block])

        map_threads(fill, row_blocks(len(out), max(1, 50_000 // out.shape[1])))
        return out

    def _pack(self) -> None:
        """Lay the weights out to predict. ``coefs_`` are views of them, so edits take effect."""
        self.network_._check_loaded()
        if not is_dense(self.network_.layers):
            raise SteepestError("its layers are not those of a dense network")
        self._packed = PackedDense(*self.network_, self.mean_, self.scale_)
        self.network_ = self.network_._replace(weights=self._packed.weights)

    def __getstate__(self) -> dict[str, Any]:
        """Without ``_packed``: a copy of it would no longer share memory with ``coefs_``."""
        return {name: value for name, value in super().__getstate__().items() if name != "_packed"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "network_" in state:
            self._pack()

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        if "_packed" not in vars(self):
            check_is_fitted(self, "network_")
        X = check_predict_X(self, X, accept_sparse="csr")
        return self._packed.outputs(X, X.dtype)

    def transfer(self, *head: Layer, train: str = "output", **settings: Any) -> Sequential:
        """A ``Sequential`` of this scaling and these hidden layers, followed by ``head``."""
        check_is_fitted(self, "network_")
        model = Sequential([Normalize(), *self.network_.layers], input_shape=self.n_features_in_)
        pairs = zip(self.coefs_, self.intercepts_, strict=True)
        model.set_weights([self.mean_, self.scale_**2, *itertools.chain(*pairs)])
        return model.transfer(*head, train=train, **settings)

    @property
    def coefs_(self) -> list[np.ndarray]:
        return [weights["kernel"] for weights in self.network_.weights if weights]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [weights["bias"] for weights in self.network_.weights if weights]

    @property
    def loss_curve_(self) -> list[float]:
        return self.history_.loss

    @property
    def loss_(self) -> float:
        return self.history_.loss[-1]
