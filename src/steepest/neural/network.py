"""Layers in sequence with their weights: shapes, starting values and the forward pass."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.neural.dense import Packed, is_dense
from steepest.neural.layers import BatchNorm, Layer, Normalize, Shape, Weights, WrongShapeError
from steepest.neural.runtime import compiled, has_accelerator, interruptible
from steepest.neural.spatial import Conv2D, MaxPool2D

MOST_VALUES = 2**30  # In the weights of a network, or in one row's activations in one layer.
BATCH_VALUES = 2**22  # Activations of one layer that are computed at a time, to predict.
Layers = tuple[Layer, ...]


def changed(layer: Layer, **settings: Any) -> Layer:
    """The layer with those of ``settings`` that it has."""
    return dataclasses.replace(layer, **{k: v for k, v in settings.items() if hasattr(layer, k)})


def with_activations_settled(layers: Sequence[Layer]) -> Layers:
    """Turn "auto" into ReLU in the hidden layers, and into linear in the last one."""
    last = max((i for i, layer in enumerate(layers) if hasattr(layer, "activation")), default=0)
    return tuple(
        changed(layer, activation="linear" if i == last else "relu")
        if getattr(layer, "activation", None) == "auto"
        else layer
        for i, layer in enumerate(layers)
    )


def label(layers: Layers, index: int) -> str:
    layer = layers[index]
    return f"layer {index} ({type(layer).__name__}{f' {layer.name!r}' if layer.name else ''})"


def shapes_through(layers: Layers, input_shape: Shape) -> list[Shape]:
    """The shape of a row as it enters each layer, and as it leaves the last."""
    shapes = [input_shape]
    for index, layer in enumerate(layers):
        try:
            shapes.append(layer.output_shape(shapes[-1]))
        except WrongShapeError as needed:
            raise SteepestError(
                f"Shape mismatch: {label(layers, index)} gets rows of shape {shapes[-1]}, "
                f"but needs {needed}."
            ) from None
    if not all(min(shape, default=0) > 0 and math.prod(shape) <= MOST_VALUES for shape in shapes):
        raise SteepestError(f"In every layer, a row must have 1 to {MOST_VALUES:,} values.")
    return shapes


def weight_shapes(layers: Layers, input_shape: Shape) -> list[dict[str, Shape]]:
    entering = shapes_through(layers, input_shape)
    shapes = [layer.weight_shapes(shape) for layer, shape in zip(layers, entering, strict=False)]
    total = sum(math.prod(shape) for named in shapes for shape in named.values())
    if total > MOST_VALUES:
        raise SteepestError(
            f"The network would have {total:,} weights; the limit is {MOST_VALUES:,}. "
            "Use smaller layers, or more pooling before Flatten."
        )
    return shapes


def starting_weights(layers: Layers, input_shape: Shape, rng: np.random.Generator) -> list[Weights]:
    """Kernels are uniform within ±√(6 / (inputs + outputs)), after Glorot and Bengio."""

    def start(name: str, shape: Shape) -> np.ndarray:
        if not name.endswith("kernel"):
            return np.full(shape, name.endswith(("scale", "variance")), np.float32)
        limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
        return (rng.random(shape, np.float32) * 2 - 1) * limit

    return [
        {name: start(name, shape) for name, shape in shapes.items()}
        for shapes in weight_shapes(layers, input_shape)
    ]


def forward(layers: Layers, weights: Sequence[Weights], x: Any, seed: Any = None) -> Any:
    """The last layer's outputs. A ``seed`` marks training."""
    if seed is not None:
        from steepest.neural.chance import branch
    index = 0
    while index < len(layers):
        layer = layers[index]
        training = seed is not None and layer.trainable
        pooling = _pooling_within(x.ndim, *layers[index : index + 2])
        x = layer.apply(weights[index], x, branch(seed, index) if training else None, *pooling)
        index += 1 + len(pooling)
    return x


def _pooling_within(x_axes: int, layer: Layer, following: Layer | None = None) -> tuple:
    """The argument with which ``layer`` does the work of a max pooling that follows, if it can."""
    # Activations other than softmax never fall, so the largest value stays the largest.
    if not isinstance(following, MaxPool2D) or getattr(layer, "activation", None) == "softmax":
        return ()
    if isinstance(layer, BatchNorm) and x_axes == following.axes + 2:
        return (lambda x: following.apply({}, x, None),)
    tiles = following.strides in (None, following.pool_size) and following.padding == "valid"
    if isinstance(layer, Conv2D) and layer.axes == following.axes and tiles:
        return (following.pool_size,)
    return ()


def _forward_any_type(layers: Layers, weights: Sequence[Weights], x: Any) -> Any:
    return forward(layers, weights, x.astype(np.float32))


def for_compiling(layers: Layers) -> Layers:
    """Without what does not change the compiled code, so that more networks share it."""
    return tuple(changed(one, name=None, l2=float(getattr(one, "l2", 0) > 0)) for one in layers)


class Network(NamedTuple):
    layers: Layers
    weights: list[Weights]
    input_shape: Shape

    def _check_loaded(self) -> None:
        found = [{name: one.shape for name, one in named.items()} for named in self.weights]
        arrays = [one for named in self.weights for one in named.values()]
        if found != weight_shapes(self.layers, self.input_shape) or any(
            one.dtype != np.float32 for one in arrays
        ):
            raise SteepestError("its weights do not fit its layers")

    @property
    def shapes(self) -> list[Shape]:
        return shapes_through(self.layers, self.input_shape)

    def part(self, start: int, stop: int | None = None) -> "Network":
        return Network(self.layers[start:stop], self.weights[start:stop], self.shapes[:-1][start])

    def outputs(
        self, X: Any, dtype: Any = np.float32, on_rows: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """The last layer's outputs, for an array or anything else that can be sliced into arrays.

        Without a GPU, only layers that slide a window need JAX.
        """
        # For a few rows, packing the weights would cost more than it saves.
        if len(X) >= 32 and is_dense(self.layers) and not has_accelerator():
            return Packed(*self).outputs(X, dtype)
        shapes = self.shapes
        out = np.empty((len(X), *shapes[-1]), dtype)
        fitting = max(1, BATCH_VALUES // max(map(math.prod, shapes)))
        if all(layer.runs_on_numpy for layer in self.layers) and not has_accelerator():

            def run(block: slice) -> None:
                with np.errstate(all="ignore"):
                    out[block] = forward(self.layers, self.weights, np.asarray(X[block], dtype))

            blocks = row_blocks(len(X), min(fitting, 512))
            with serial_blas():  # Idle BLAS threads would spin, and slow the training that follows.
                map_threads(run, blocks)
            return out

        import jax

        run_batch = compiled(_forward_any_type, (0,))
        layers, weights = for_compiling(self.layers), jax.device_put(self.weights)
        for block in row_blocks(len(X), _power_of_four(min(max(fitting, 16), 256))):
            rows = np.asarray(X[block])
            padded = np.zeros((_power_of_four(4 * len(rows) - 1), *shapes[0]), rows.dtype)
            padded[: len(rows)] = rows
            with interruptible():
                out[block] = np.asarray(run_batch(layers, weights, padded))[: len(rows)]
            if on_rows:
                on_rows(block.stop)
        return out

    def measure_normalization(self, X: Any, rows: np.ndarray, index: int) -> None:
        """Set the mean and variance of the ``Normalize`` layer at ``index``, from ``rows`` of X."""
        assert isinstance(self.layers[index], Normalize)
        before, width = self.part(0, index), len(self.weights[index]["mean"])
        count, (origin, sums, squares) = 0, np.zeros((3, width))
        for block in row_blocks(len(rows), max(1, BATCH_VALUES // math.prod(self.input_shape))):
            values = before.outputs(X[rows[block]], np.float64).reshape(-1, width)
            origin = origin if count else values[0].copy()  # Spares the sums cancelling.
            values -= origin
            count += len(values)
            sums += values.sum(0)
            squares += np.einsum("ij,ij->j", values, values)
        variance = (squares / count - (sums / count) ** 2).astype(np.float32)
        self.weights[index] = {
            "mean": (origin + sums / count).astype(np.float32),
            "variance": np.where(variance > 0, variance, np.float32(1)),
        }


def _power_of_four(limit: int) -> int:
    """The largest that is at most ``limit``. Few batch sizes mean few compilations."""
    return 4 ** ((limit.bit_length() - 1) // 2)
