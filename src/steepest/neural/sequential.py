"""A network that is written down layer by layer."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from steepest.core.array_types import RandomStateLike
from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.progress import OnProgress
from steepest.core.saved import Transient
from steepest.core.settings import UsesDefaultSettings
from steepest.core.validation import check_choice, check_number, check_sample_weight
from steepest.neural.backend.runtime import require_jax
from steepest.neural.layers.basic import Layer, Normalize, Shape, activate, is_statistic
from steepest.neural.network import (
    Layers,
    Network,
    PredictFunction,
    initial_weights,
    layer_label,
    resolve_activations,
    weight_shapes,
    with_settings,
)
from steepest.neural.training import inputs
from steepest.neural.training.batches import NetworkData
from steepest.neural.training.checkpoint import Checkpoint, fingerprint
from steepest.neural.training.history import LossHistory
from steepest.neural.training.loop import LoopSettings, OptaxOptimizer, TrainingLoop, progress_bar
from steepest.neural.training.losses import FUSED_ACTIVATIONS, Loss, cross_entropy, resolve_loss
from steepest.report import Report, ReportTable

if TYPE_CHECKING:
    from steepest.neural.training.augment import Augmentation
    from steepest.neural.vision.image_files import ImageFiles

_MAX_CACHED_FEATURES = 4096  # For each row, of the frozen layers' outputs.
_MAX_TRY_OUT_VALUES = 2**24  # With a larger row, one prediction would make loading slow.


class Sequential(UsesDefaultSettings):
    """Layers in sequence. Each ``fit`` goes on from the present weights.

    Parameters
    ----------
    layers : sequence of layers
        In order from the input to the output.
    loss : str or callable, default="auto"
        "squared_error", "binary_cross_entropy" or "cross_entropy". "auto" picks the second after a
        sigmoid, the third after a softmax, and otherwise the first. Cross-entropies are computed
        from the logits. Your own ``loss(y, predicted)`` is written with ``jax.numpy``, and gives
        one number, or one for each row.
    optimizer : {"adam", "sgd"} or an Optax optimiser, default="adam"
        "sgd" is plain descent. An Optax optimiser brings its own learning rate.
    learning_rate : float, default=1e-3
        The step size of "adam" and "sgd".
    input_shape : int or tuple of int, default=None
        The shape of one row. It is needed only to see or set the weights before the first fit.
    random_state : int, RandomState or None, default=0
        Seeds the initial weights, the shuffling, dropout and augmentation.

    Attributes
    ----------
    history_ : LossHistory
        The last fit's losses; ``history_.plot()`` draws them.
    classes_ : ndarray or None
        The label of each class, after a fit to labels.
    """

    layers: Layers
    loss: str | Loss
    optimizer: str | OptaxOptimizer
    learning_rate: float
    random_state: RandomStateLike
    history_: LossHistory
    classes_: np.ndarray | None
    _network: Network | None
    # The indices of the layers that the first fit initialises from its data.
    _pending_init: list[int]
    _n_fits: int  # Added to the seed, so that each fit shuffles differently.
    # The network that last predicted, and its ``predictor``.
    _predictor: Transient[tuple[Network, PredictFunction] | None] = None

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        loss: str | Loss = "auto",
        optimizer: str | OptaxOptimizer = "adam",
        learning_rate: float = 1e-3,
        input_shape: int | Shape | None = None,
        random_state: RandomStateLike = 0,
    ) -> None:
        is_list = isinstance(layers, Sequence) and len(layers) > 0
        if not (is_list and all(isinstance(layer, Layer) for layer in layers)):
            raise SteepestError(
                "Sequential needs a list of layers, such as [Dense(25, 'relu'), Dense(1)]."
            )
        self.layers = resolve_activations(layers)
        self.loss, self.optimizer, self.learning_rate = loss, optimizer, learning_rate
        self.random_state = random_state
        resolve_loss(loss, self.layers)
        self.history_ = LossHistory()
        self.classes_ = None
        self._network = None
        self._pending_init = [i for i, layer in enumerate(layers) if isinstance(layer, Normalize)]
        if getattr(self.layers[-1], "activation", None) == "relu":
            self._pending_init.append(len(layers) - 1)
        self._n_fits = 0
        if input_shape is not None:
            self._network = self._build(inputs.check_input_shape(input_shape), self._seed())

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _build(self, shape: Shape, seed: int) -> Network:
        weights = initial_weights(self.layers, shape, np.random.default_rng(seed))
        return Network(self.layers, weights, shape)

    @property
    def network(self) -> Network:
        if self._network is None:
            raise SteepestError("The network has no weights yet. Call fit, or give input_shape.")
        return self._network

    def fit(
        self,
        X: "ArrayLike | ImageFiles",
        y: ArrayLike,
        *,
        epochs: int = 10,
        batch_size: int = 32,
        sample_weight: ArrayLike | None = None,
        validation_data: "tuple[ArrayLike | ImageFiles, ArrayLike] | None" = None,
        validation_fraction: float | None = None,
        early_stopping: bool = False,
        patience: int = 10,
        schedule: str = "constant",
        augment: "Augmentation | None" = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | OnProgress = True,
    ) -> Self:
        """Train on shuffled mini-batches.

        Parameters
        ----------
        X : array-like of shape (rows, ...) or ImageFiles
            The inputs. A vector is one feature of many rows.
        y : array-like
            Numbers, class labels, or a column for each output.
        epochs : int, default=10
            The most passes over the rows.
        batch_size : int, default=32
            The rows in each step.
        sample_weight : array-like of shape (rows,), default=None
            Each row's weight in the loss.
        validation_data : tuple of (X, y), default=None
            Rows to measure the loss on after each epoch.
        validation_fraction : float, default=None
            Without ``validation_data``, the fraction of the rows to hold out for that.
        early_stopping : bool, default=False
            Stop when the validation loss stalls, and keep the best weights. A tenth of the rows is
            held out unless you say otherwise.
        patience : int, default=10
            The epochs without a better validation loss after which early stopping ends the fit.
        schedule : {"constant", "cosine", "plateau"}, default="constant"
            How the learning rate moves. "cosine" is a short rise and then a fall to zero. "plateau"
            halves it whenever the loss has stalled for ``patience // 3`` epochs.
        augment : ImageAugmentation or AudioAugmentation, default=None
            Applied to training batches only.
        checkpoint : str or path, default=None
            A file written after each epoch. If it exists, the fit resumes from it.
        progress : bool or callable, default=True
            Show a bar on a terminal; or call ``progress(fraction_done, text)``.
        """
        check_number("validation_fraction", validation_fraction, 0, 0.9, above=True, optional=True)
        X = inputs.check_inputs(X, self._network)
        settings = LoopSettings(
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=self.learning_rate,
            optimizer=self.optimizer,
            schedule=schedule,
            patience=patience if early_stopping else None,
        )
        # Padding a batch costs less than compiling a new shape, but a user's loss might count it.
        if batch_size > max(len(X), 0 if callable(self.loss) else 256):
            settings = replace(settings, batch_size=len(X))
        loss, loss_layers = resolve_loss(self.loss, self.layers)
        seed = self._seed() + self._n_fits
        network = self._network or self._build(X.shape[1:], seed)
        y, classes = inputs.encode_targets(y, len(X), network, loss, self.classes_)
        train, validation = NetworkData.of(X, y, check_sample_weight(sample_weight, len(X))), None
        if validation_data is not None:
            X_val = inputs.check_inputs(validation_data[0], network)
            y_val, _ = inputs.encode_targets(validation_data[1], len(X_val), network, loss, classes)
            validation = NetworkData.of(X_val, y_val)
        if sample_weight is not None and callable(self.loss):
            _check_loss_is_per_row(loss, y, network)
        if augment is not None and not hasattr(augment, "apply"):
            raise SteepestError("augment must be an ImageAugmentation or an AudioAugmentation.")

        checkpoint_file = None
        if checkpoint is not None:
            key: tuple = (self.layers, getattr(loss, "__name__", ""), settings.checkpoint_key())
            key += (validation_fraction, getattr(augment, "__dict__", None))
            checkpoint_file = Checkpoint(checkpoint, fingerprint(key, train, validation))
            seed = checkpoint_file.metadata.get("seed", seed)
        if validation is None and (validation_fraction or early_stopping):
            train, validation = train.split(validation_fraction or 0.1, np.random.default_rng(seed))
            if not (len(train.rows) and len(validation.rows)):
                raise SteepestError(f"{len(X)} rows are too few to hold some out for validation.")
        self._init_from_data(network, train)

        n_frozen = 0 if augment is not None else _frozen_prefix(network)
        with progress_bar(progress) as on_progress:
            if n_frozen:
                if on_progress:
                    on_progress(0.0, "outputs of the frozen layers")
                train, validation = _precompute(network.part(0, n_frozen), train, validation)
            trained_part = network._replace(layers=loss_layers).part(n_frozen)
            loop = TrainingLoop(trained_part, loss, train, validation, settings, seed, augment)
            try:
                loop.run(checkpoint_file, on_progress)
            finally:
                weights = network.weights[:n_frozen] + loop.network.weights
                self._network, self.history_ = network._replace(weights=weights), loop.history
                self.classes_, self._pending_init, self._n_fits = classes, [], self._n_fits + 1
        return self

    def _init_from_data(self, network: Network, train: NetworkData) -> None:
        for index in self._pending_init:
            if isinstance(self.layers[index], Normalize):
                network.adapt_normalization(train.X, train.rows, index)
            else:
                init_relu_output(network, train.y[train.rows])

    def predict(self, X: "ArrayLike | ImageFiles") -> np.ndarray:
        """The last layer's outputs, (rows, units): probabilities after a sigmoid or softmax."""
        network, cached = self.network, self._predictor
        if cached is None or cached[0] is not network:
            cached = self._predictor = (network, network.predictor())
        return cached[1](inputs.check_inputs(X, network), np.float32, None)

    def predict_classes(self, X: "ArrayLike | ImageFiles", threshold: float = 0.5) -> np.ndarray:
        """The likeliest class; or, for each sigmoid, whether it reaches ``threshold``."""
        check_number("threshold", threshold, 0, 1)
        activation = getattr(self.layers[-1], "activation", None)
        loss, _ = resolve_loss(self.loss, self.layers)
        if loss not in FUSED_ACTIVATIONS and activation not in FUSED_ACTIVATIONS.values():
            raise SteepestError("The network predicts numbers. End it with a sigmoid or softmax.")
        outputs = self.predict(X)
        if self._is_multiclass(loss):
            codes = outputs.argmax(-1)
        else:
            probabilities = outputs if activation == "sigmoid" else activate("sigmoid", outputs)
            codes = (probabilities >= threshold).astype(int)
            codes = codes[:, 0] if codes.shape[1:] == (1,) else codes
        return codes if self.classes_ is None else self.classes_[codes]

    def _is_multiclass(self, loss: Loss) -> bool:
        return loss is cross_entropy or getattr(self.layers[-1], "activation", None) == "softmax"

    def evaluate(self, X: "ArrayLike | ImageFiles", y: ArrayLike) -> float:
        """The mean loss on these rows, without the L2 penalty."""
        network, loss, X, y = self._loss_operands(X, y)
        return float(np.mean(loss(y, network.outputs(X))))

    def gradients(self, X: "ArrayLike | ImageFiles", y: ArrayLike) -> list[np.ndarray]:
        """Back-propagate the cost of these rows as one training batch, penalty included.

        The arrays match ``get_weights()``; those that are not trained get zeros.
        """
        require_jax("Computing gradients")
        from steepest.neural.training.autodiff import gradients

        by_layer = gradients(*self._loss_operands(X, y))
        return [
            np.array(by_layer[index].get(name, np.zeros(shape, np.float32)))
            for index, name, shape in self._weight_entries(None)
        ]

    def _loss_operands(
        self, X: "ArrayLike | ImageFiles", y: ArrayLike
    ) -> tuple[Network, Loss, Any, np.ndarray]:
        """The network that gives the logits, the loss, and X and y as those take them."""
        loss, layers = resolve_loss(self.loss, self.layers)
        X = inputs.check_inputs(X, self.network)
        y, _ = inputs.encode_targets(y, len(X), self.network, loss, self.classes_)
        return self.network._replace(layers=layers), loss, X, y

    def activations(self, X: "ArrayLike | ImageFiles", layer: int | str | None = None) -> Any:
        """The outputs of one layer, by position or name; or a list of every layer's."""
        values = inputs.check_inputs(X, self.network)
        if layer is not None:
            return self.network.part(0, self._layer_index(layer) + 1).outputs(values)
        parts = (self.network.part(index, index + 1) for index in range(len(self.layers)))
        return [values := part.outputs(values) for part in parts]

    def _layer_index(self, layer: int | str) -> int:
        names = [candidate.name for candidate in self.layers]
        if not isinstance(layer, str):
            check_number("layer", layer, -len(names), len(names) - 1, whole=True)
            return layer % len(names)
        if layer not in names:
            advice = did_you_mean(layer, filter(None, names)) if any(names) else "Give a position."
            raise SteepestError(f"No layer is named {layer!r}. {advice}")
        return names.index(layer)

    def _weight_entries(self, layer: int | str | None) -> list[tuple[int, str, Shape]]:
        """The layer index, name and shape of each array of one layer, or of all."""
        shapes = weight_shapes(self.layers, self.network.input_shape)
        indices = range(len(shapes)) if layer is None else [self._layer_index(layer)]
        return [(index, name, shape) for index in indices for name, shape in shapes[index].items()]

    def get_weights(self, layer: int | str | None = None) -> list[np.ndarray]:
        """Copies of one layer's arrays, such as ``[kernel, bias]``, or of all layers' in order."""
        return [self.network.weights[i][name].copy() for i, name, _ in self._weight_entries(layer)]

    def set_weights(self, weights: Sequence[ArrayLike], layer: int | str | None = None) -> Self:
        """The inverse of ``get_weights``."""
        entries = self._weight_entries(layer)
        if len(weights) != len(entries):
            wanted = ", ".join(f"{name} {shape}" for _, name, shape in entries)
            raise SteepestError(f"Got {len(weights)} arrays for {len(entries)} weights: {wanted}.")
        updated = [dict(arrays) for arrays in self.network.weights]
        for (index, name, shape), values in zip(entries, weights, strict=True):
            if np.shape(values) != shape:
                raise SteepestError(
                    f"Shape mismatch: the {name} of {layer_label(self.layers, index)} has shape "
                    f"{shape}, but the array given has shape {np.shape(values)}."
                )
            updated[index][name] = inputs.to_finite_array(values, f"the {name}").astype(np.float32)
        self._network = self.network._replace(weights=updated)
        self._pending_init = sorted(set(self._pending_init) - {index for index, _, _ in entries})
        return self

    def transfer(self, *head: Layer, train: str = "output", **settings: Any) -> "Sequential":
        """A new network: this one with the layers ``head`` in place of its output layer.

        ``train="output"`` freezes the layers that are kept; ``"all"`` trains them too.
        ``settings`` are those of ``Sequential``.
        """
        check_choice("train", train, ("output", "all"))
        if not head:
            raise SteepestError("Give the new output layer, as in transfer(Dense(3, 'softmax')).")
        n_kept = max(
            (index for index, arrays in enumerate(self.network.weights) if arrays), default=0
        )
        layers = [with_settings(layer, trainable=train == "all") for layer in self.layers[:n_kept]]
        settings = {"random_state": self.random_state} | settings
        model = Sequential([*layers, *head], input_shape=self.network.input_shape, **settings)
        model.network.weights[:n_kept] = map(dict, self.network.weights[:n_kept])
        model._pending_init = [
            i for i in model._pending_init if i >= n_kept or i in self._pending_init
        ]
        return model

    def unfreeze(self, start: int | str = 0) -> Self:
        """Let later fits train the layers from ``start`` on."""
        first = self._layer_index(start)
        unfrozen = (with_settings(layer, trainable=True) for layer in self.layers[first:])
        self.layers = (*self.layers[:first], *unfrozen)
        self._network = self._network and self._network._replace(layers=self.layers)
        return self

    def summary(self) -> str:
        """A table of the layers, with their output shapes and weights once those are known."""
        header = ["", "Layer", "Activation"]
        rows: list[list[object]] = []
        for index, layer in enumerate(self.layers):
            title = type(layer).__name__ + (f" {layer.name}" if layer.name else "")
            rows.append([index, title, getattr(layer, "activation", "")])
        total = "Shapes follow from the data."
        if network := self._network:
            sizes, trained = [0] * len(rows), 0
            for index, name, shape in self._weight_entries(None):
                sizes[index] += math.prod(shape)
                if self.layers[index].trainable and not is_statistic(name):
                    trained += math.prod(shape)
            header += ["Output", "Weights"]
            for row, shape, size in zip(rows, network.shapes[1:], sizes, strict=True):
                row += [str(shape), f"{size:,}"]
            total = f"Input {network.input_shape}; {sum(sizes):,} weights, {trained:,} trained."
        return _SummaryText(Report("Sequential", [ReportTable(header, rows), total]).to_text())

    def describe(self) -> dict[str, Any]:
        return {
            "layers": [repr(layer) for layer in self.layers],
            "input_shape": self._network and self._network.input_shape,
            "classes": self.classes_,
            "epochs": len(self.history_.loss),
        }

    def __repr__(self) -> str:
        return f"Sequential({list(self.layers)})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def _check_loaded(self) -> None:
        loss, _ = resolve_loss(self.loss, self.layers)
        if not all(0 <= index < len(self.layers) for index in self._pending_init):
            raise SteepestError("it has no such layer to initialise")
        if self._network is None:
            return
        if self._network.layers != self.layers:
            raise SteepestError("its weights belong to other layers")
        n_classes = self._network.shapes[-1][-1] if self._is_multiclass(loss) else 2
        classes = self.classes_
        if classes is not None and (classes.ndim != 1 or len(classes) < n_classes):
            raise SteepestError("its classes do not fit its outputs")

    def _try_out(self) -> None:
        """Predict on the CPU even beside a GPU, so that loading does not start JAX."""
        network = self._network
        if network is None:
            return
        if max(network.window_reads, *map(math.prod, network.shapes)) <= _MAX_TRY_OUT_VALUES:
            row = np.ones((1, *network.input_shape), np.float32)
            network.cpu_predictor()(row, np.float32, None)


class _SummaryText(str):
    """Text that a notebook or prompt shows as it is, with no quotes or escapes."""

    __slots__ = ()
    __repr__ = str.__str__


def init_relu_output(network: Network, y: np.ndarray) -> None:
    """Start a ReLU output at the mean target. One that starts below zero gets no gradient."""
    weights = network.weights[-1]
    if "bias" in weights and y.shape[-1] == len(weights["bias"]):
        weights["kernel"] *= 0.01
        weights["bias"][:] = y.reshape(-1, y.shape[-1]).mean(0)


def _frozen_prefix(network: Network) -> int:
    """How many of the first layers are frozen, and have outputs small enough to keep."""
    shapes, frozen = network.shapes, 0
    for index, layer in enumerate(network.layers[:-1]):
        if layer.trainable:
            break
        if math.prod(shapes[index + 1]) <= _MAX_CACHED_FEATURES:
            frozen = index + 1
    return frozen


def _precompute(
    frozen: Network, train: NetworkData, validation: NetworkData | None
) -> tuple[NetworkData, NetworkData | None]:
    """The data with the outputs of ``frozen`` for inputs. Those are the same in every epoch."""
    features = frozen.outputs(train.X)
    if validation:
        is_split = validation.X is train.X
        validation = validation._replace(X=features if is_split else frozen.outputs(validation.X))
    return train._replace(X=features), validation


def _check_loss_is_per_row(loss: Loss, y: np.ndarray, network: Network) -> None:
    require_jax("Your own loss")
    import jax

    outputs = jax.ShapeDtypeStruct((len(y), *network.shapes[-1]), np.float32)
    if not jax.eval_shape(loss, y, outputs).shape:
        raise SteepestError("With sample_weight, your loss must give one number for each row.")
