"""Networks of dense layers alone, run by ``dense_kernels``.

JAX would take half a second to import and as long to compile each shape, in every process. That
is far longer than most such fits, and a forked process cannot run JAX at all.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.simd import LANES, aligned_zeros
from steepest.core.jit.team import MOST_TASKS, open_team
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import FLOATS, read_only
from steepest.neural import dense_kernels as kernels
from steepest.neural.batches import Examples, Steps
from steepest.neural.layers.basic import Dense, Dropout, Flatten, Layer, Normalize, Shape, Weights

# In products of a value and a weight, going forward.
WORK_FOR_A_TASK = 150_000  # Of a training step: less does not repay the threads' meeting.
WORK_FOR_A_THREAD = 4_000_000  # Repays waking it.
WORK_FOR_A_CALL = 1_000_000_000  # Between calls, Ctrl-C is heard and progress is shown.


def is_dense(layers: Sequence[Layer]) -> bool:
    """Whether these are ``Dense`` layers, perhaps normalised before and with dropout after each."""
    kinds = [type(layer) for layer in layers if type(layer) is not Flatten]
    kinds = kinds[kinds[:1] == [Normalize] :]
    return (
        kinds[:1] == [Dense]
        and all(Dense in pair for pair in itertools.pairwise(kinds))
        and set(kinds) <= {Dense, Dropout}
        and all(getattr(layer, "activation", None) != "softmax" for layer in layers[:-1])
    )


@functools.lru_cache(maxsize=64)
def _layout(layers: tuple[Layer, ...], features: int) -> tuple[np.ndarray, np.ndarray]:
    """The levels, and where their rows start."""
    dense = [layer for layer in layers if isinstance(layer, Dense)]
    levels = np.zeros(len(dense) + 1, kernels.LEVEL)
    units = levels["units"] = np.array([features, *(layer.units for layer in dense)])
    # An odd number of vectors spreads the rows over the whole cache.
    strides = levels["stride"] = (units // LANES + 1 | 1) * LANES
    levels["values"] = np.cumsum(strides) - strides
    levels["kernel"][2:] = np.cumsum((units[:-1] + 1) * strides[1:])[:-1]
    levels["transposed"][3:] = np.cumsum(units[2:] * strides[1:-1])[:-1]
    levels["activation"][1:] = [kernels.ACTIVATIONS.index(layer.activation) for layer in dense]
    levels["l2"][1:] = [layer.l2 for layer in dense]
    for index, layer in enumerate(layers):
        if isinstance(layer, Dropout) and layer.trainable:
            level = levels[sum(isinstance(one, Dense) for one in layers[:index])]
            level["dropout"], level["dropout_layer"] = layer.rate, index
    rows = np.arange(max(units.max() + 1, kernels.SUMMED_ROWS))
    return levels, np.outer([*strides, 1], rows).astype(np.uint32)


class Packed:
    """A dense network with its weights in one array, of which ``weights`` are views.

    ``mean`` and ``scale`` standardise the input, in place of a ``Normalize`` layer.
    """

    def __init__(
        self,
        layers: tuple[Layer, ...],
        weights: Sequence[Weights],
        input_shape: Shape,
        mean: Any = 0.0,
        scale: Any = 1.0,
    ) -> None:
        levels, starts = _layout(layers, math.prod(input_shape))
        self.units, self.strides = levels["units"].tolist(), levels["stride"].tolist()
        shapes = list(zip([units + 1 for units in self.units], self.strides[1:], strict=False))
        flat = aligned_zeros(sum(map(math.prod, shapes)))
        places = iter(zip(levels["kernel"][1:].tolist(), shapes, strict=True))
        self.weights = list(weights)
        for index, (layer, named) in enumerate(zip(layers, weights, strict=True)):
            if isinstance(layer, Dense):
                start, shape = next(places)
                matrix = flat[start : start + math.prod(shape)].reshape(shape)[:, : layer.units]
                matrix[:-1], matrix[-1] = named["kernel"], named["bias"]
                self.weights[index] = {"kernel": matrix[:-1], "bias": matrix[-1]}
            elif isinstance(layer, Normalize):
                mean, scale = named["mean"], np.sqrt(named["variance"])
        # Either is given for each channel, for each value, or for all.
        repeats = self.units[0] // np.size(mean)
        mean, factor = (np.tile(np.asarray(one, float), repeats) for one in (mean, scale))
        if not mean.shape == factor.shape == (self.units[0],):
            raise SteepestError("its scaling does not fit its weights")
        self.model = kernels.Model(levels, starts, flat, mean, 1 / factor)

    def outputs(self, X: Any, dtype: Any) -> np.ndarray:
        """The last layer's outputs. A row's do not depend on the other rows."""
        rows, features = X.shape[0], self.units[0]
        if math.prod(X.shape[1:]) != features:
            raise SteepestError(f"The network takes {features} features; X has shape {X.shape}.")
        out = np.empty((rows, self.units[-1]), dtype)

        def run(block: slice) -> None:
            x = X[block]
            x = x.toarray() if hasattr(x, "toarray") else x.reshape(-1, features)
            x = read_only(np.ascontiguousarray(x, x.dtype if x.dtype in FLOATS else np.float32))
            batch, found = min(len(x), kernels.ROWS), np.empty((len(x), self.units[-1]))
            kernels.predict(self.model, x, aligned_zeros(batch * sum(self.strides)), batch, found)
            out[block] = found

        least = max(WORK_FOR_A_THREAD // len(self.model.weights), kernels.ROWS)
        map_threads(run, row_blocks(rows, min(max(least, rows // 8), 8 * least) // 24 * 24))
        return out


class DenseLearner:
    """A ``fitting.Learner``. ``loss`` is a position in ``losses.LOSSES``."""

    def __init__(
        self, packed: Packed, loss: int, examples: Examples, batch_size: int, adam: bool
    ) -> None:
        self._packed, self._loss, self._taken = packed, loss, np.zeros(1, np.int64)
        X, y, _, _ = examples
        self._X = read_only(np.ascontiguousarray(X.reshape(len(X), -1)))
        self._y = read_only(np.ascontiguousarray(y.reshape(len(y), -1), np.float32))
        units, strides, size = packed.units, packed.strides, len(packed.model.weights)
        self._step_work = batch_size * size
        most = min(thread_count(), MOST_TASKS, batch_size // 8, self._step_work // WORK_FOR_A_TASK)
        self._work = kernels.Work(
            aligned_zeros(int(np.dot(units[2:], strides[1:-1]))),
            aligned_zeros(2, size * adam),
            aligned_zeros(batch_size * sum(strides)),
            aligned_zeros(batch_size * sum(strides)),
            aligned_zeros(max(most, 1), len(units), kernels.KERNEL_ROWS * max(strides[1:])),
            *np.zeros((2, 32), np.int64),
        )
        later = [named["kernel"] for named in packed.weights if "kernel" in named][1:]
        starts = packed.model.levels["transposed"][2:]
        for weights, start, stride in zip(later, starts, strides[1:-1], strict=True):
            rows = self._work.transposed[start:][: weights.shape[1] * stride].reshape(-1, stride)
            rows[:, : len(weights)] = weights.T

    def take(self, steps: Steps) -> Iterator[np.ndarray]:
        work, model = self._work, self._packed.model
        for block in row_blocks(len(steps.rows), max(1, WORK_FOR_A_CALL // self._step_work)):
            these = Steps(*(lines[block] for lines in steps))
            losses, taken = np.zeros(these.rows.shape, np.float32), int(self._taken[0])
            open_team(work.team)
            work.turn[0] = -1
            given = (model, work, self._X, self._y, self._loss, these, taken, losses)
            awake = min(len(work.gradients), len(losses) * self._step_work // WORK_FOR_A_THREAD)
            map_threads(functools.partial(kernels.train, *given), range(max(awake, 1)))
            self._taken += len(losses)
            yield losses.sum(1, dtype=float)

    def weights(self) -> list[Weights]:
        return [{name: one.copy() for name, one in named.items()} for named in self._packed.weights]

    def state(self) -> list[np.ndarray]:
        return [self._packed.model.weights, self._work.transposed, self._work.moments, self._taken]

    def restore(self, state: list[np.ndarray]) -> None:
        for mine, saved in zip(self.state(), state, strict=True):
            mine[...] = saved
