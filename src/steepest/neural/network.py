"""Layers in sequence with their weights: shapes, initial values and the forward pass."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.neural.backend import Tensor
from steepest.neural.backend.runtime import check_not_forked, has_accelerator, jit
from steepest.neural.layers.basic import Layer, Shape, Weights, WrongShapeError
from steepest.neural.layers.fused import FusedConv
from steepest.neural.layers.packed import PackedDense, is_dense
from steepest.neural.layers.spatial import Conv2D

MAX_VALUES = 2**30  # In the weights of a network, or in one row's activations in one layer.
_MAX_WINDOW_READS = 2**31  # Of one row in one pooling layer, whose table has an entry for each.
_BATCH_VALUES = 2**22  # The activations of one layer that prediction computes at a time.

Layers = tuple[Layer, ...]
OnRows = Callable[[int], None] | None  # Is told the end of each finished block of rows.
PredictFunction = Callable[[Any, DTypeLike, OnRows], np.ndarray]


def with_settings(layer: Layer, **settings: Any) -> Layer:
    """A copy of the layer with those of ``settings`` that it has."""
    return dataclasses.replace(layer, **{k: v for k, v in settings.items() if hasattr(layer, k)})


def resolve_activations(layers: Sequence[Layer]) -> Layers:
    """Turn "auto" into ReLU in the hidden layers, and into linear in the last one."""
    last = max((i for i, layer in enumerate(layers) if hasattr(layer, "activation")), default=0)
    return tuple(
        with_settings(layer, activation="linear" if i == last else "relu")
        if getattr(layer, "activation", None) == "auto"
        else layer
        for i, layer in enumerate(layers)
    )


def layer_label(layers: Layers, index: int) -> str:
    layer = layers[index]
    return f"layer {index} ({type(layer).__name__}{f' {layer.name!r}' if layer.name else ''})"


def activation_shapes(layers: Layers, input_shape: Shape) -> list[Shape]:
    """The shape of a row as it enters each layer, and as it leaves the last."""
    shapes = [input_shape]
    for index, layer in enumerate(layers):
        try:
            shapes.append(layer.output_shape(shapes[-1]))
        except WrongShapeError as error:
            raise SteepestError(
                f"Shape mismatch: {layer_label(layers, index)} gets rows of shape {shapes[-1]}, "
                f"but needs {error}."
            ) from None
    if not all(min(shape, default=0) > 0 and math.prod(shape) <= MAX_VALUES for shape in shapes):
        raise SteepestError(f"In every layer, a row must have 1 to {MAX_VALUES:,} values.")
    return shapes


def weight_shapes(layers: Layers, input_shape: Shape) -> list[dict[str, Shape]]:
    input_shapes = activation_shapes(layers, input_shape)
    shapes = [
        layer.weight_shapes(shape) for layer, shape in zip(layers, input_shapes, strict=False)
    ]
    total = sum(math.prod(shape) for by_name in shapes for shape in by_name.values())
    if total > MAX_VALUES:
        raise SteepestError(
            f"The network would have {total:,} weights; the limit is {MAX_VALUES:,}. "
            "Use smaller layers, or more pooling before Flatten."
        )
    return shapes


def initial_weights(layers: Layers, input_shape: Shape, rng: np.random.Generator) -> list[Weights]:
    """Glorot initialisation: kernels are uniform within ±√(6 / (fan-in + fan-out))."""

    def initial(name: str, shape: Shape) -> np.ndarray:
        if not name.endswith("kernel"):
            return np.full(shape, name.endswith(("scale", "variance")), np.float32)
        limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
        return (rng.random(shape, np.float32) * 2 - 1) * limit

    return [
        {name: initial(name, shape) for name, shape in shapes.items()}
        for shapes in weight_shapes(layers, input_shape)
    ]


def _fuse(layers: Layers, weights: Sequence[Weights], shape: Shape) -> Iterator[tuple[Any, ...]]:
    """Each layer or ``FusedConv``, with its weights, its input's shape and its index.

    A ``FusedConv`` has the index of its batch norm, since that alone differs in training.
    """
    index = 0
    while index < len(layers):
        consumed = layers[index : index + 1]
        if isinstance(first := layers[index], Conv2D):
            fused = FusedConv.fuse(first, layers[index + 1 :], shape)
            consumed = tuple(filter(None, fused))
            yield fused, weights[index : index + 2], shape, index + bool(fused.norm)
        else:
            yield layers[index], weights[index], shape, index
        for layer in consumed:
            shape, index = layer.output_shape(shape), index + 1


def forward(layers: Layers, weights: Sequence[Weights], x: Tensor, seed: Tensor = None) -> Tensor:
    """The last layer's outputs. A ``seed`` marks training."""
    if seed is not None:
        from steepest.neural.backend.prng import fold_in
    for unit, unit_weights, _, index in _fuse(layers, weights, x.shape[1:]):
        is_training = seed is not None and layers[index].trainable
        x = unit.apply(unit_weights, x, fold_in(seed, index) if is_training else None)
    return x


def _cast_and_forward(layers: Layers, weights: Sequence[Weights], x: Tensor) -> Tensor:
    return forward(layers, weights, x.astype(np.float32))


def compilation_key(layers: Layers) -> Layers:
    """The layers without what cannot change the compiled code, so that more networks share it."""
    return tuple(
        with_settings(layer, name=None, l2=float(getattr(layer, "l2", 0) > 0)) for layer in layers
    )


class Network(NamedTuple):
    """``weights`` has a dict of float32 arrays for each layer."""

    layers: Layers
    weights: list[Weights]
    input_shape: Shape

    def _check_loaded(self) -> None:
        if not (isinstance(self.layers, tuple) and isinstance(self.input_shape, tuple)):
            raise SteepestError("its layers and its input shape are not tuples")
        arrays = [w for by_name in self.weights for w in by_name.values()]
        if not all(isinstance(w, np.ndarray) and w.dtype == np.float32 for w in arrays):
            raise SteepestError("its weights are not float32 arrays")
        shapes = [{name: w.shape for name, w in by_name.items()} for by_name in self.weights]
        if shapes != weight_shapes(self.layers, self.input_shape):
            raise SteepestError("its weights do not fit its layers")
        if self.window_reads > _MAX_WINDOW_READS:
            raise SteepestError("its pooling windows are too large")

    @property
    def window_reads(self) -> int:
        """The most pixels that one pooling layer reads of one row."""
        pairs = zip(self.layers, self.shapes, strict=False)
        return max((layer._window_reads(shape) for layer, shape in pairs), default=0)

    @property
    def shapes(self) -> list[Shape]:
        return activation_shapes(self.layers, self.input_shape)

    def part(self, start: int, stop: int | None = None) -> "Network":
        """The layers from ``start`` up to ``stop``, as a network that shares these weights."""
        return Network(self.layers[start:stop], self.weights[start:stop], self.shapes[:-1][start])

    def outputs(self, X: Any, dtype: DTypeLike = np.float32, on_rows: OnRows = None) -> np.ndarray:
        """The last layer's outputs, for an array or anything else that is sliced into arrays."""
        # For a few rows, packing dense weights would cost more than it saves.
        return self.predictor(pack=len(X) >= 32)(X, dtype, on_rows)

    def predictor(self, pack: bool = True) -> PredictFunction:
        """``outputs`` as a function, with the weights laid out once."""
        return self._device_predictor() if has_accelerator() else self.cpu_predictor(pack)

    def cpu_predictor(self, pack: bool = True) -> PredictFunction:
        """``predictor`` by NumPy and our kernels, without JAX."""
        if pack and is_dense(self.layers):
            packed = PackedDense(*self)
            return lambda X, dtype, _: packed.outputs(X, dtype)
        shapes = self.shapes
        functions = [
            unit.prepared(unit_weights, shape) for unit, unit_weights, shape, _ in _fuse(*self)
        ]
        # A block's activations stay in the cache, but at least four rows share the weights' reads.
        block_rows = _power_of_four(min(max(_BATCH_VALUES // 8 // _max_size(shapes), 4), 256))

        def outputs(X: Any, dtype: DTypeLike, on_rows: OnRows) -> np.ndarray:
            out = np.empty((len(X), *shapes[-1]), dtype)

            def run_block(block: slice) -> None:
                with np.errstate(all="ignore"):
                    x = np.asarray(X[block], dtype)
                    out[block] = functools.reduce(lambda x, function: function(x), functions, x)
                if on_rows:
                    on_rows(block.stop)

            with serial_blas():  # Idle BLAS threads would spin, and slow the training that follows.
                map_threads(run_block, row_blocks(len(X), block_rows))
            return out

        return outputs

    def _device_predictor(self) -> PredictFunction:
        import jax

        run_batch, shapes = jit(_cast_and_forward, (0,)), self.shapes
        layers, weights = compilation_key(self.layers), jax.device_put(self.weights)
        block_rows = _power_of_four(min(max(_BATCH_VALUES // _max_size(shapes), 16), 256))

        def outputs(X: Any, dtype: DTypeLike, on_rows: OnRows) -> np.ndarray:
            check_not_forked()
            out = np.empty((len(X), *shapes[-1]), dtype)
            for block in row_blocks(len(X), block_rows):
                rows = np.asarray(X[block])
                padded = np.zeros((_power_of_four(4 * len(rows) - 1), *shapes[0]), rows.dtype)
                padded[: len(rows)] = rows
                out[block] = np.asarray(run_batch(layers, weights, padded))[: len(rows)]
                if on_rows:
                    on_rows(block.stop)
            return out

        return outputs

    def adapt_normalization(self, X: Any, rows: np.ndarray, index: int) -> None:
        """Set the mean and variance of the ``Normalize`` layer at ``index``, from ``rows`` of X."""
        prefix, width = self.part(0, index), len(self.weights[index]["mean"])
        count, (origin, sums, squares) = 0, np.zeros((3, width))
        for block in row_blocks(len(rows), max(1, _BATCH_VALUES // math.prod(self.input_shape))):
            values = prefix.outputs(X[rows[block]], np.float64).reshape(-1, width)
            origin = origin if count else values[0].copy()  # The shift avoids cancellation.
            values -= origin
            count += len(values)
            sums += values.sum(0)
            squares += np.einsum("ij,ij->j", values, values)
        variance = (squares / count - (sums / count) ** 2).astype(np.float32)
        self.weights[index] = {
            "mean": (origin + sums / count).astype(np.float32),
            "variance": np.where(variance > 0, variance, np.float32(1)),
        }


def _max_size(shapes: list[Shape]) -> int:
    return max(map(math.prod, shapes))


def _power_of_four(limit: int) -> int:
    """The largest power of four up to ``limit``. Few batch sizes mean few compilations."""
    return 4 ** ((limit.bit_length() - 1) // 2)
