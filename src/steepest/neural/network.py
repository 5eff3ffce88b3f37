"""Layers in sequence with their weights: shapes, starting values and the forward pass."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.neural.dense import Packed, is_dense
from steepest.neural.layers.basic import Layer, Normalize, Shape, Weights, WrongShapeError
from steepest.neural.runtime import compiled, has_accelerator, require_own_threads
from steepest.neural.spatial import Conv2D, Stage

MOST_VALUES = 2**30  # In the weights of a network, or in one row's activations in one layer.
BATCH_VALUES = 2**22  # Activations of one layer that are computed at a time, to predict.
Layers = tuple[Layer, ...]
OnRows = Callable[[int], None] | None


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


def _steps(layers: Layers, weights: Sequence[Weights], shape: Shape) -> Iterator[tuple[Any, ...]]:
    """Each layer, or ``Stage`` of layers, with its weights, its input's shape and its position.

    A stage has the position of its batch norm, since that alone differs in training.
    """
    index = 0
    while index < len(layers):
        used = layers[index : index + 1]
        if isinstance(layers[index], Conv2D):
            stage = Stage.leading(layers[index:], shape)
            used = tuple(filter(None, stage))
            yield stage, weights[index : index + 2], shape, index + bool(stage.norm)
        else:
            yield layers[index], weights[index], shape, index
        for layer in used:
            shape, index = layer.output_shape(shape), index + 1


def forward(layers: Layers, weights: Sequence[Weights], x: Any, seed: Any = None) -> Any:
    """The last layer's outputs. A ``seed`` marks training."""
    if seed is not None:
        from steepest.neural.chance import branch
    for step, own, _, index in _steps(layers, weights, x.shape[1:]):
        trains = seed is not None and layers[index].trainable
        x = step.apply(own, x, branch(seed, index) if trains else None)
    return x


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

    def outputs(self, X: Any, dtype: Any = np.float32, on_rows: OnRows = None) -> np.ndarray:
        """The last layer's outputs, for an array or anything else that is sliced into arrays."""
        # For a few rows, packing dense weights would cost more than it saves.
        return self.predictor(packs=len(X) >= 32)(X, dtype, on_rows)

    def predictor(self, packs: bool = True) -> Callable[[Any, Any, OnRows], np.ndarray]:
        """``outputs`` as a function, with the weights laid out once. On a CPU it needs no JAX."""
        if has_accelerator():
            return self._on_device()
        if packs and is_dense(self.layers):
            packed = Packed(*self)
            return lambda X, dtype, _: packed.outputs(X, dtype)
        shapes = self.shapes
        steps = [step.prepared(own, shape) for step, own, shape, _ in _steps(*self)]
        # Blocks whose values stay in the cache; or enough large images to share each weight's read.
        block_rows = _power_of_four(min(max(BATCH_VALUES // 8 // _widest(shapes), 4), 256))

        def outputs(X: Any, dtype: Any, on_rows: OnRows) -> np.ndarray:
            out = np.empty((len(X), *shapes[-1]), dtype)

            def run(block: slice) -> None:
                with np.errstate(all="ignore"):
                    x = np.asarray(X[block], dtype)
                    out[block] = functools.reduce(lambda x, step: step(x), steps, x)
                if on_rows:
                    on_rows(block.stop)

            with serial_blas():  # Idle BLAS threads would spin, and slow the training that follows.
                map_threads(run, row_blocks(len(X), block_rows))
            return out

        return outputs

    def _on_device(self) -> Callable[[Any, Any, OnRows], np.ndarray]:
        import jax

        run_batch, shapes = compiled(_forward_any_type, (0,)), self.shapes
        layers, weights = for_compiling(self.layers), jax.device_put(self.weights)
        block_rows = _power_of_four(min(max(BATCH_VALUES // _widest(shapes), 16), 256))

        def outputs(X: Any, dtype: Any, on_rows: OnRows) -> np.ndarray:
            require_own_threads()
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


def _widest(shapes: list[Shape]) -> int:
    return max(map(math.prod, shapes))


def _power_of_four(limit: int) -> int:
    """The largest that is at most ``limit``. Few batch sizes mean few compilations."""
    return 4 ** ((limit.bit_length() - 1) // 2)
