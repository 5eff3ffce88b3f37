"""A network that is written down layer by layer."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.saved import Transient
from steepest.core.validation import check_choice, check_number, check_sample_weight
from steepest.neural import inputs
from steepest.neural.batches import Examples
from steepest.neural.checkpoint import Checkpoint, fingerprint
from steepest.neural.fitting import Fit, Progress, Settings, progress_bar
from steepest.neural.history import History
from steepest.neural.layers.basic import Layer, Normalize, Shape, activate, is_statistic
from steepest.neural.losses import INCLUDED, Loss, cross_entropy, settle_loss
from steepest.neural.network import (
    Layers,
    Network,
    changed,
    label,
    starting_weights,
    weight_shapes,
    with_activations_settled,
)
from steepest.report import Report, ReportTable

MOST_CACHED_FEATURES = 4096


class Sequential:
    """Layers in sequence. Each ``fit`` goes on from the present weights.

    Parameters
    ----------
    loss
        "auto" is "binary_cross_entropy" after a sigmoid, "cross_entropy" after a softmax, and
        otherwise "squared_error"; cross-entropies are computed from the logits. Or your own
        ``loss(y, predicted)``, written with ``jax.numpy``: one number, or one for each row.
    optimizer
        "adam", "sgd" (plain descent), or any Optax optimiser, which then brings its own rate.
    input_shape
        The shape of one row. It is needed only to see or set the weights before the first fit.

    Attributes
    ----------
    history_
        The last fit's losses; ``history_.plot()`` draws them.
    classes_
        The label of each class, after a fit to labels.
    """

    layers: Layers
    loss: Any
    optimizer: Any
    learning_rate: float
    random_state: Any
    history_: History
    classes_: np.ndarray | None
    _network: Network | None
    _unmeasured: list[int]
    _fits: int
    # The network that last predicted, laid out for it.
    _ready: Transient[tuple[Network, Any] | None] = None

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        loss: str | Loss = "auto",
        optimizer: Any = "adam",
        learning_rate: float = 1e-3,
        input_shape: int | Shape | None = None,
        random_state: int | None = 0,
    ) -> None:
        listed = isinstance(layers, Sequence) and all(isinstance(one, Layer) for one in layers)
        if not (listed and layers):
            raise SteepestError(
                "Sequential needs a list of layers, such as [Dense(25, 'relu'), Dense(1)]."
            )
        self.layers = with_activations_settled(layers)
        self.loss, self.optimizer, self.learning_rate = loss, optimizer, learning_rate
        self.random_state = random_state
        settle_loss(loss, self.layers)
        self.history_ = History()
        self.classes_ = None
        self._network = None
        # The layers whose starting weights come from the rows of the first fit.
        self._unmeasured = [i for i, one in enumerate(layers) if isinstance(one, Normalize)]
        if getattr(self.layers[-1], "activation", None) == "relu":
            self._unmeasured.append(len(layers) - 1)
        self._fits = 0
        if input_shape is not None:
            self._network = self._built(inputs.checked_shape(input_shape), self._seed())

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _built(self, shape: Shape, seed: int) -> Network:
        weights = starting_weights(self.layers, shape, np.random.default_rng(seed))
        return Network(self.layers, weights, shape)

    @property
    def network(self) -> Network:
        if self._network is None:
            raise SteepestError("The network has no weights yet. Call fit, or give input_shape.")
        return self._network

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        epochs: int = 10,
        batch_size: int = 32,
        sample_weight: Any = None,
        validation_data: tuple[Any, Any] | None = None,
        validation_fraction: float | None = None,
        early_stopping: bool = False,
        patience: int = 10,
        schedule: str = "constant",
        augment: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | Progress = True,
    ) -> Self:
        """Train on shuffled mini-batches.

        Parameters
        ----------
        validation_data, validation_fraction
            Rows to measure the loss on after each epoch: ``(X, y)``, or a share of the rows given.
        early_stopping, patience
            Stop after ``patience`` epochs without a better validation loss, and keep the best
            weights. A tenth of the rows is held out unless you say otherwise.
        schedule
            How the learning rate moves: "constant"; "cosine", a short rise and then a fall to
            zero; or "plateau", halved whenever the loss has stalled for ``patience // 3`` epochs.
        augment
            An ``ImageAugmentation`` or ``AudioAugmentation``, applied to training batches only.
        checkpoint
            A file written after each epoch. If it exists, the fit resumes from it.
        progress
            Show a bar on a terminal; or a function of the share done and a text.
        """
        check_number("validation_fraction", validation_fraction, 0, 0.9, above=True, optional=True)
        X = inputs.input_rows(X, self._network)
        stop = patience if early_stopping else None
        settings = Settings(epochs, batch_size, self.learning_rate, self.optimizer, schedule, stop)
        # Some filler rows cost less than compiling again, but a user's loss might count them.
        if batch_size > max(len(X), 0 if callable(self.loss) else 256):
            settings = replace(settings, batch_size=len(X))
        loss, loss_layers = settle_loss(self.loss, self.layers)
        seed = self._seed() + self._fits
        network = self._network or self._built(X.shape[1:], seed)
        y, classes = inputs.targets(y, len(X), network, loss, self.classes_)
        train, validation = Examples.of(X, y, check_sample_weight(sample_weight, len(X))), None
        if validation_data is not None:
            X_val = inputs.input_rows(validation_data[0], network)
            y_val, _ = inputs.targets(validation_data[1], len(X_val), network, loss, classes)
            validation = Examples.of(X_val, y_val)
        if sample_weight is not None and callable(self.loss):
            _require_loss_by_row(loss, y, network)
        if augment is not None and not hasattr(augment, "apply"):
            raise SteepestError("augment must be an ImageAugmentation or an AudioAugmentation.")

        saved = None
        if checkpoint is not None:
            described = (self.layers, getattr(loss, "__name__", ""), settings.identity())
            changes = getattr(augment, "__dict__", None)
            fit_id = fingerprint((*described, validation_fraction, changes), train, validation)
            saved = Checkpoint(checkpoint, fit_id)
            seed = saved.notes.get("seed", seed)
        if validation is None and (validation_fraction or early_stopping):
            train, validation = train.split(validation_fraction or 0.1, np.random.default_rng(seed))
            if not (len(train.rows) and len(validation.rows)):
                raise SteepestError(f"{len(X)} rows are too few to hold some out for validation.")
        for index in self._unmeasured:
            if isinstance(self.layers[index], Normalize):
                network.measure_normalization(X, train.rows, index)
            else:
                start_alive(network, y[train.rows])

        frozen = 0 if augment is not None else _frozen_prefix(network)
        with progress_bar(progress) as report:
            if frozen:  # Their outputs never change, so they are computed once.
                base = network.part(0, frozen)
                if report:
                    report(0.0, "outputs of the frozen layers")
                features = base.outputs(X)
                if validation:
                    given = features if validation.X is X else base.outputs(validation.X)
                    validation = validation._replace(X=given)
                train = train._replace(X=features)
            rest = network._replace(layers=loss_layers).part(frozen)
            fit = Fit(rest, loss, train, validation, settings, seed, augment)
            try:
                fit.run(saved, report)
            finally:
                weights = network.weights[:frozen] + fit.network.weights
                self._network, self.history_ = network._replace(weights=weights), fit.history
                self.classes_, self._unmeasured, self._fits = classes, [], self._fits + 1
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The last layer's outputs, (rows, units): probabilities after a sigmoid or softmax."""
        network, ready = self.network, self._ready
        if ready is None or ready[0] is not network:
            ready = self._ready = (network, network.predictor())
        return ready[1](inputs.input_rows(X, network), np.float32, None)

    def predict_classes(self, X: Any, threshold: float = 0.5) -> np.ndarray:
        """The likeliest class; or, for each sigmoid, whether it reaches ``threshold``."""
        check_number("threshold", threshold, 0, 1)
        activation = getattr(self.layers[-1], "activation", None)
        loss, _ = settle_loss(self.loss, self.layers)
        if loss not in INCLUDED and activation not in INCLUDED.values():
            raise SteepestError("The network predicts numbers. End it with a sigmoid or softmax.")
        outputs = self.predict(X)
        if loss is cross_entropy or activation == "softmax":
            codes = outputs.argmax(-1)
        else:
            shares = outputs if activation == "sigmoid" else activate("sigmoid", outputs)
            codes = (shares >= threshold).astype(int)
            codes = codes[:, 0] if codes.shape[1:] == (1,) else codes
        return codes if self.classes_ is None else self.classes_[codes]

    def evaluate(self, X: Any, y: Any) -> float:
        """The mean loss on these rows, without the L2 penalty."""
        network, loss, X, y = self._labelled(X, y)
        return float(np.mean(loss(y, network.outputs(X))))

    def gradients(self, X: Any, y: Any) -> list[np.ndarray]:
        """Back-propagate the cost of these rows as one training batch, penalty included.

        The arrays match ``get_weights()``; those that are not trained get zeros.
        """
        from steepest.neural.autodiff import gradients

        found = gradients(*self._labelled(X, y))
        return [
            np.array(found[index].get(name, np.zeros(shape, np.float32)))
            for index, name, shape in self._weight_places(None)
        ]

    def _labelled(self, X: Any, y: Any) -> tuple[Network, Loss, Any, np.ndarray]:
        loss, layers = settle_loss(self.loss, self.layers)
        X = inputs.input_rows(X, self.network)
        y, _ = inputs.targets(y, len(X), self.network, loss, self.classes_)
        return self.network._replace(layers=layers), loss, X, y

    def activations(self, X: Any, layer: int | str | None = None) -> Any:
        """The outputs of one layer, by position or name; or a list of every layer's."""
        values = inputs.input_rows(X, self.network)
        if layer is not None:
            return self.network.part(0, self._position(layer) + 1).outputs(values)
        steps = (self.network.part(index, index + 1) for index in range(len(self.layers)))
        return [values := step.outputs(values) for step in steps]

    def _position(self, layer: int | str) -> int:
        names = [one.name for one in self.layers]
        if not isinstance(layer, str):
            check_number("layer", layer, -len(names), len(names) - 1, whole=True)
            return layer % len(names)
        if layer not in names:
            advice = did_you_mean(layer, filter(None, names)) if any(names) else "Give a position."
            raise SteepestError(f"No layer is named {layer!r}. {advice}")
        return names.index(layer)

    def _weight_places(self, layer: int | str | None) -> list[tuple[int, str, Shape]]:
        shapes = weight_shapes(self.layers, self.network.input_shape)
        chosen = range(len(shapes)) if layer is None else [self._position(layer)]
        return [(index, name, shape) for index in chosen for name, shape in shapes[index].items()]

    def get_weights(self, layer: int | str | None = None) -> list[np.ndarray]:
        """Copies of one layer's arrays, such as ``[kernel, bias]``, or of all layers' in order."""
        return [self.network.weights[i][name].copy() for i, name, _ in self._weight_places(layer)]

    def set_weights(self, weights: Sequence[Any], layer: int | str | None = None) -> Self:
        """The inverse of ``get_weights``."""
        places = self._weight_places(layer)
        if len(weights) != len(places):
            wanted = ", ".join(f"{name} {shape}" for _, name, shape in places)
            raise SteepestError(f"Got {len(weights)} arrays for {len(places)} weights: {wanted}.")
        updated = [dict(named) for named in self.network.weights]
        for (index, name, shape), values in zip(places, weights, strict=True):
            if np.shape(values) != shape:
                raise SteepestError(
                    f"Shape mismatch: the {name} of {label(self.layers, index)} has shape {shape}, "
                    f"but the array given has shape {np.shape(values)}."
                )
            updated[index][name] = inputs.numbers(values, f"the {name}").astype(np.float32)
        self._network = self.network._replace(weights=updated)
        self._unmeasured = sorted(set(self._unmeasured) - {index for index, _, _ in places})
        return self

    def transfer(self, *head: Layer, train: str = "output", **settings: Any) -> "Sequential":
        """A new network: this one with the layers ``head`` in place of its output layer.

        ``train="output"`` freezes the layers that are kept; ``"all"`` trains them too.
        ``settings`` are those of ``Sequential``.
        """
        check_choice("train", train, ("output", "all"))
        if not head:
            raise SteepestError("Give the new output layer, as in transfer(Dense(3, 'softmax')).")
        kept = max((index for index, named in enumerate(self.network.weights) if named), default=0)
        layers = [changed(layer, trainable=train == "all") for layer in self.layers[:kept]]
        settings = {"random_state": self.random_state} | settings
        model = Sequential([*layers, *head], input_shape=self.network.input_shape, **settings)
        model.network.weights[:kept] = map(dict, self.network.weights[:kept])
        model._unmeasured = [i for i in model._unmeasured if i >= kept or i in self._unmeasured]
        return model

    def unfreeze(self, start: int | str = 0) -> Self:
        """Let later fits train the layers from ``start`` on."""
        first = self._position(start)
        thawed = (changed(layer, trainable=True) for layer in self.layers[first:])
        self.layers = (*self.layers[:first], *thawed)
        self._network = self._network and self._network._replace(layers=self.layers)
        return self

    def summary(self) -> str:
        """A table of the layers, with their output shapes and weights once those are known."""
        rows: list[list[object]] = [
            [
                index,
                " ".join(filter(None, (type(one).__name__, one.name))),
                vars(one).get("activation", ""),
            ]
            for index, one in enumerate(self.layers)
        ]
        if self._network is None:
            table, total = (
                ReportTable(["", "Layer", "Activation"], rows),
                "Shapes follow from the data.",
            )
        else:
            sizes, trained = [0] * len(rows), 0
            for index, name, shape in self._weight_places(None):
                sizes[index] += math.prod(shape)
                trained += math.prod(shape) * (self.layers[index].trainable > is_statistic(name))
            for row, shape, size in zip(rows, self.network.shapes[1:], sizes, strict=True):
                row += [str(shape), f"{size:,}"]
            table = ReportTable(["", "Layer", "Activation", "Output", "Weights"], rows)
            total = (
                f"Input {self.network.input_shape}; {sum(sizes):,} weights, {trained:,} trained."
            )
        return _Text(Report("Sequential", [table, total]).to_text())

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
        return {name: value for name, value in vars(self).items() if name != "_ready"}

    def _check_loaded(self) -> None:
        if self._network and self._network.layers != self.layers:
            raise SteepestError("its weights belong to other layers")


class _Text(str):
    """Text that a notebook or prompt shows as it is, with no quotes or escapes."""

    __slots__ = ()
    __repr__ = str.__str__


def start_alive(network: Network, y: np.ndarray) -> None:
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
        if math.prod(shapes[index + 1]) <= MOST_CACHED_FEATURES:
            frozen = index + 1
    return frozen


def _require_loss_by_row(loss: Loss, y: np.ndarray, network: Network) -> None:
    import jax

    outputs = jax.ShapeDtypeStruct((len(y), *network.shapes[-1]), np.float32)
    if not jax.eval_shape(loss, y, outputs).shape:
        raise SteepestError("With sample_weight, your loss must give one number for each row.")
