"""What the dense estimators share: scaling, settings and training."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import moments
from steepest.core.threads import map_threads, row_blocks
from steepest.core.validation import (
    check_choice,
    check_fit_X_y,
    check_number,
    check_predict_X,
)
from steepest.neural.batches import Examples
from steepest.neural.dense import Packed, is_dense
from steepest.neural.fitting import Fit, Settings, progress_bar
from steepest.neural.history import History
from steepest.neural.layers.basic import Dense, Dropout, Layer, Normalize
from steepest.neural.losses import settle_loss
from steepest.neural.network import MOST_VALUES, Network, changed, starting_weights
from steepest.neural.sequential import Sequential, start_alive

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": "linear"}
_FEWEST_TO_HOLD_OUT, _MANY_ROWS = 50, 2000


def mean_and_scale(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation; 1 for a column that is constant, or as good as."""
    found = moments(X, weights, diagonal=True)
    deviation = np.sqrt(found.scatter / found.weight)
    return found.mean, np.where(deviation > 1e-12 * np.abs(found.mean), deviation, 1.0)


def merge_repeats(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> tuple:
    """Distinct rows in a fixed order, each with the weight of all its copies."""
    _, first, copy_of = np.unique(np.c_[X, y], axis=0, return_index=True, return_inverse=True)
    total = np.bincount(copy_of, weights).astype(float)
    return X[first[total > 0]], y[first[total > 0]], total[total > 0]


@dataclass(eq=False, repr=False)
class BaseMLP(BaseEstimator):
    """
    Parameters
    ----------
    hidden_layer_sizes, activation
        The units of each hidden layer, and "relu", "tanh", "logistic" or "identity".
    solver
        "adam", or "sgd" for plain descent.
    alpha
        The L2 penalty: alpha / 2 · Σw², divided by the rows in a batch. The default is
        Σw² / 4 divided by all the rows, or by 200 if they are fewer.
    dropout
        The share of each hidden layer's outputs that is zeroed in training.
    learning_rate_init
        The first learning rate. It is halved whenever the loss stalls.
    max_iter, n_iter_no_change, tol
        The most epochs, and how many may pass without the loss falling by ``tol``. By default
        they are 200 and 10, or more when an epoch has few steps.
    early_stopping, validation_fraction
        Watch the loss on held-out rows, and keep the best epoch. "auto" does so from 50 rows on,
        or when ``fit`` is given ``X_val`` and ``y_val``. It holds out a tenth; of under 2,000 rows
        a fifth, and then trains again on all rows for the best number of epochs.
    verbose
        Show a progress bar on a terminal.

    Attributes
    ----------
    coefs_, intercepts_
        Each layer's weights, for standardised inputs and targets.
    history_, loss_curve_, loss_, n_iter_
        The losses, which ``history_.plot()`` draws; the last of them; the number of epochs.
    """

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
    random_state: Any = 0
    verbose: bool = False
    n_features_in_: int = field(init=False)
    mean_: np.ndarray = field(init=False)
    scale_: np.ndarray = field(init=False)
    network_: Network = field(init=False)
    history_: History = field(init=False)
    n_iter_: int = field(init=False)

    def __sklearn_tags__(self) -> Any:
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

    def _settings(self, rows: int) -> Settings:
        check_number("max_iter", self.max_iter, 1, whole=True, optional=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True, optional=True)
        check_number("learning_rate_init", self.learning_rate_init, 0, above=True)
        check_number("tol", self.tol, 0)
        check_choice("solver", self.solver, ("adam", "sgd"))
        steps = -(-rows // self.batch_size)
        return Settings(
            self.max_iter or max(200, 1000 // steps),
            min(self.batch_size, max(rows, 256)),
            self.learning_rate_init,
            self.solver,
            "plateau",
            self.n_iter_no_change or max(10, 60 // steps),
            self.tol,
        )

    def _checked(self, X: Any, y: Any, **checks: Any) -> tuple[np.ndarray, np.ndarray]:
        check_number("alpha", self.alpha, 0, optional=True)
        check_number("batch_size", self.batch_size, 1, whole=True)
        check_choice("early_stopping", self.early_stopping, ("auto", True, False))
        fraction = self.validation_fraction
        check_number("validation_fraction", fraction, 0, 0.9, above=True, optional=True)
        X, y = check_fit_X_y(self, X, y, accept_sparse="csr", multi_output=True, **checks)
        if scipy.sparse.issparse(X) and math.prod(X.shape) > MOST_VALUES:
            raise SteepestError(
                f"X is sparse, with shape {X.shape}, and too large to make dense for a network. "
                "Reduce its columns first."
            )
        X, y = (one.toarray() if scipy.sparse.issparse(one) else one for one in (X, y))
        return X, y

    def _train(
        self, X: np.ndarray, y: np.ndarray, weights: Any, output: Dense, given: tuple | None
    ) -> Self:
        """``y`` is as the loss takes it; so is that of ``given``, the validation rows."""
        self.mean_, self.scale_ = mean_and_scale(X, weights)
        # A rare 0/1 column, scaled, would dwarf the others in its few rows.
        is_flag = np.isclose(self.scale_**2, self.mean_ * (1 - self.mean_), rtol=1e-6, atol=0)
        self.scale_[is_flag] = 1.0
        seed = int(check_random_state(self.random_state).randint(2**31))
        rng = np.random.default_rng(seed)

        everything = Examples.of(self._scaled(X), y, weights)
        train, validation = self._split(everything, given, rng)
        l2 = 0.25 / max(len(everything.rows), 200)
        if self.alpha is not None:
            l2 = self.alpha / 2 / min(self.batch_size, len(train.rows))
        layers = tuple(changed(layer, l2=l2) for layer in (*self._hidden_layers(), output))
        loss, loss_layers = settle_loss("auto", layers)
        network = Network(loss_layers, starting_weights(layers, X.shape[1:], rng), X.shape[1:])
        if len(network.layers) > 1:  # With no bias, every unit would bend at the mean row.
            bias = network.weights[0]["bias"]
            bias[:] = rng.uniform(-1, 1, len(bias)) * np.abs(network.weights[0]["kernel"]).max()
        if output.activation == "relu":
            start_alive(network, y)

        settings = self._settings(len(train.rows))
        first = fit = Fit(network, loss, train, validation, settings, seed)
        try:
            with progress_bar(self.verbose) as report:
                fit.run(progress=report)
                too_few_to_spare = self.early_stopping == "auto" and len(X) < _MANY_ROWS
                if too_few_to_spare and train is not everything:
                    settings = replace(settings, epochs=first.history.kept_epoch)
                    fit = Fit(network, loss, everything, None, settings, seed)
                    fit.run(progress=report)
        finally:
            self.network_, self.history_ = fit.network._replace(layers=layers), first.history
            self.n_iter_ = len(first.history.loss)
            self._pack()
        return self

    def _split(
        self, examples: Examples, given: tuple | None, rng: np.random.Generator
    ) -> tuple[Examples, Examples | None]:
        """The rows to train on, and those to stop by."""
        rows, stops_early = len(examples.rows), self.early_stopping
        if stops_early == "auto":
            stops_early = given is not None or rows >= _FEWEST_TO_HOLD_OUT
        if not stops_early:
            return examples, None
        if given is not None:
            X_val = check_predict_X(self, given[0], accept_sparse="csr")
            return examples, Examples.of(self._scaled(X_val), *given[1:])
        train, held = examples.split(self.validation_fraction or (0.1, 0.2)[rows < _MANY_ROWS], rng)
        if len(train.rows) and len(held.rows):
            return train, held
        if self.early_stopping == "auto":  # Each row is the only one of its class.
            return examples, None
        raise SteepestError(f"{rows} rows are too few to hold some out. Set early_stopping=False.")

    def _scaled(self, X: Any) -> np.ndarray:
        out = np.empty(X.shape, np.float32)

        def fill(block: slice) -> None:
            rows = X[block].toarray() if scipy.sparse.issparse(X) else X[block]
            np.divide(rows - self.mean_, self.scale_, out=out[block])

        map_threads(fill, row_blocks(len(out), max(1, 50_000 // out.shape[1])))
        return out

    def _pack(self) -> None:
        """Lay the weights out to predict. ``coefs_`` are views of them, so edits take effect."""
        self.network_._check_loaded()
        if not is_dense(self.network_.layers):
            raise SteepestError("its layers are not those of a dense network")
        self._packed = Packed(*self.network_, self.mean_, self.scale_)
        self.network_ = self.network_._replace(weights=self._packed.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: one for name, one in super().__getstate__().items() if name != "_packed"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "network_" in state:
            self._pack()

    def _outputs(self, X: Any) -> np.ndarray:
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
