"""A stack of dense layers, laid out for ``kernels.dense``.

JAX would take half a second to import and as long to compile each shape, in every process. That
is far longer than most such fits, and a forked process cannot run JAX at all.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from steepest.core.errors import SteepestError
from steepest.core.jit.simd import SIMD_WIDTH, aligned_zeros
from steepest.core.threads import map_threads, row_blocks
from steepest.core.validation import FLOATS, read_only
from steepest.neural.kernels import dense
from steepest.neural.layers.basic import Dense, Dropout, Flatten, Layer, Normalize, Shape, Weights

MIN_THREAD_WORK = 4_000_000  # Multiplications of a forward pass that repay waking a thread.


def is_dense(layers: Sequence[Layer]) -> bool:
    """Whether these are ``Dense`` layers, perhaps normalised before and with dropout after each."""
    kinds = [type(layer) for layer in layers if type(layer) is not Flatten]
    if kinds[:1] == [Normalize]:
        del kinds[0]
    return (
        kinds[:1] == [Dense]
        and all(Dense in pair for pair in itertools.pairwise(kinds))
        and set(kinds) <= {Dense, Dropout}
        and all(getattr(layer, "activation", None) != "softmax" for layer in layers[:-1])
    )


@functools.lru_cache(maxsize=64)
def _layout(layers: tuple[Layer, ...], features: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``levels`` and the ``starts`` of a ``DenseModel``."""
    dense_layers = [layer for layer in layers if isinstance(layer, Dense)]
    levels = np.zeros(len(dense_layers) + 1, dense.LEVEL)
    units = levels["units"] = np.array([features, *(layer.units for layer in dense_layers)])
    # An odd number of SIMD vectors spreads the rows over all cache sets.
    strides = levels["stride"] = (units // SIMD_WIDTH + 1 | 1) * SIMD_WIDTH
    levels["values"] = np.cumsum(strides) - strides
    levels["kernel"][2:] = np.cumsum((units[:-1] + 1) * strides[1:])[:-1]
    levels["transposed"][3:] = np.cumsum(units[2:] * strides[1:-1])[:-1]
    levels["activation"][1:] = [dense.ACTIVATIONS.index(layer.activation) for layer in dense_layers]
    levels["l2"][1:] = [layer.l2 for layer in dense_layers]
    for index, layer in enumerate(layers):
        if isinstance(layer, Dropout) and layer.trainable:
            level = levels[sum(isinstance(earlier, Dense) for earlier in layers[:index])]
            level["dropout"], level["dropout_layer"] = layer.rate, index
    rows = np.arange(max(units.max() + 1, dense.GRADIENT_BATCH_ROWS))
    return levels, np.outer([*strides, 1], rows).astype(np.uint32)


class PackedDense:
    """A dense network with its weights in one array, of which ``weights`` are views.

    ``mean`` and ``scale`` standardise the input, in place of a ``Normalize`` layer.
    """

    def __init__(
        self,
        layers: tuple[Layer, ...],
        weights: Sequence[Weights],
        input_shape: Shape,
        mean: np.ndarray | float = 0.0,
        scale: np.ndarray | float = 1.0,
    ) -> None:
        levels, starts = _layout(layers, math.prod(input_shape))
        self.units, self.strides = levels["units"].tolist(), levels["stride"].tolist()
        self._shapes = [
            (n + 1, stride) for n, stride in zip(self.units[:-1], self.strides[1:], strict=True)
        ]
        flat = aligned_zeros(sum(map(math.prod, self._shapes)))
        matrices = iter(self.unpadded(flat))
        self.weights = list(weights)
        for index, (layer, arrays) in enumerate(zip(layers, weights, strict=True)):
            if isinstance(layer, Dense):
                matrix = next(matrices)
                matrix[:-1], matrix[-1] = arrays["kernel"], arrays["bias"]
                self.weights[index] = {"kernel": matrix[:-1], "bias": matrix[-1]}
            elif isinstance(layer, Normalize):
                mean, scale = arrays["mean"], np.sqrt(arrays["variance"])
        # The scaling may be by feature, by channel, or the same for all values.
        repeats = self.units[0] // np.size(mean)
        mean, scale = (np.tile(np.asarray(values, float), repeats) for values in (mean, scale))
        if not mean.shape == scale.shape == (self.units[0],):
            raise SteepestError("its scaling does not fit its weights")
        self.model = dense.DenseModel(
            levels=levels, starts=starts, weights=flat, mean=mean, inverse_scale=1 / scale
        )

    def unpadded(self, flat: np.ndarray) -> list[np.ndarray]:
        """Views of an array that is laid out as the weights are: each kernel above its bias."""
        parts = np.split(
            flat, np.cumsum([math.prod(shape) for shape in self._shapes[:-1]], dtype=int)
        )
        layers = zip(parts, self._shapes, self.units[1:], strict=True)
        return [part.reshape(shape)[:, :units] for part, shape, units in layers]

    def outputs(self, X: Any, dtype: DTypeLike) -> np.ndarray:
        """The last layer's outputs, for an array, a sparse matrix or ``ImageFiles``.

        A row's outputs do not depend on the other rows, to the last bit.
        """
        rows, features = X.shape[0], self.units[0]
        if math.prod(X.shape[1:]) != features:
            raise SteepestError(f"The network takes {features} features; X has shape {X.shape}.")
        out = np.empty((rows, self.units[-1]), dtype)

        def run_block(block: slice) -> None:
            x = X[block]
            x = x.toarray() if hasattr(x, "toarray") else x.reshape(-1, features)
            x = read_only(np.ascontiguousarray(x, x.dtype if x.dtype in FLOATS else np.float32))
            batch_size, outputs = min(len(x), dense.BLOCK_ROWS), np.empty((len(x), self.units[-1]))
            scratch = aligned_zeros(batch_size * sum(self.strides))
            dense.predict(self.model, x, scratch, batch_size, outputs)
            out[block] = outputs

        min_rows = max(MIN_THREAD_WORK // len(self.model.weights), dense.BLOCK_ROWS)
        block_rows = min(max(min_rows, rows // 8), 8 * min_rows)
        map_threads(run_block, row_blocks(rows, block_rows // 24 * 24))  # Whole tiles of 6 or 8.
        return out
