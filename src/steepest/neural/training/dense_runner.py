"""Training of dense networks by ``kernels.dense``, without JAX."""

import functools
from collections.abc import Iterator

import numpy as np

from steepest.core.jit.simd import aligned_zeros
from steepest.core.jit.team import MAX_TASKS, open_team
from steepest.core.threads import map_threads, row_blocks, thread_count
from steepest.core.validation import read_only
from steepest.neural.kernels import dense
from steepest.neural.kernels.dense import Minibatches
from steepest.neural.layers.basic import Weights
from steepest.neural.layers.packed import MIN_THREAD_WORK, PackedDense
from steepest.neural.training.batches import NetworkData

# Work is counted in the multiplications of a forward pass.
_MIN_TASK_WORK = 150_000  # Less does not repay synchronising the threads in every step.
_MAX_CALL_WORK = 1_000_000_000  # Ctrl-C and progress are handled only between kernel calls.


class DenseRunner:
    """A ``loop.StepRunner``. ``loss`` is an index into ``losses.LOSSES``."""

    def __init__(
        self, packed: PackedDense, loss: int, data: NetworkData, batch_size: int, adam: bool
    ) -> None:
        self._packed, self._loss, self._steps_done = packed, loss, np.zeros(1, np.int64)
        X, y, _, _ = data
        self._X = read_only(np.ascontiguousarray(X.reshape(len(X), -1)))
        self._y = read_only(np.ascontiguousarray(y.reshape(len(y), -1), np.float32))
        units, strides, n_weights = packed.units, packed.strides, len(packed.model.weights)
        self._step_work = batch_size * n_weights
        tasks = min(thread_count(), MAX_TASKS, batch_size // 8, self._step_work // _MIN_TASK_WORK)
        gradient_size = dense.GRADIENT_KERNEL_ROWS * max(strides[1:])
        self._workspace = dense.DenseWorkspace(
            transposed=aligned_zeros(int(np.dot(units[2:], strides[1:-1]))),
            moments=aligned_zeros(2, n_weights if adam else 0),
            values=aligned_zeros(batch_size * sum(strides)),
            deltas=aligned_zeros(batch_size * sum(strides)),
            gradients=aligned_zeros(max(tasks, 1), len(units), gradient_size),
            team=np.zeros(32, np.int64),
            phase=np.zeros(32, np.int64),  # Padded, so that it shares no cache line with the team.
        )
        self._transpose_kernels()

    def _transpose_kernels(self) -> None:
        packed, strides = self._packed, self._packed.strides
        kernels = [arrays["kernel"] for arrays in packed.weights if "kernel" in arrays]
        starts = packed.model.levels["transposed"][2:]
        for kernel, start, stride in zip(kernels[1:], starts, strides[1:-1], strict=True):
            transposed = self._workspace.transposed[start:][: kernel.shape[1] * stride]
            transposed.reshape(-1, stride)[:, : len(kernel)] = kernel.T

    def run(self, batches: Minibatches) -> Iterator[np.ndarray]:
        workspace = self._workspace
        operands = (self._packed.model, workspace, self._X, self._y, self._loss)
        for block in row_blocks(len(batches.rows), max(1, _MAX_CALL_WORK // self._step_work)):
            chunk = Minibatches(*(array[block] for array in batches))
            losses, steps_done = np.zeros(chunk.rows.shape, np.float32), int(self._steps_done[0])
            open_team(workspace.team, 1)
            workspace.phase[0] = -1
            train = functools.partial(dense.train, *operands, chunk, steps_done, losses)
            useful_threads = len(losses) * self._step_work // MIN_THREAD_WORK
            map_threads(train, range(max(min(len(workspace.gradients), useful_threads), 1)))
            self._steps_done += len(losses)
            yield losses.sum(1, dtype=float)

    def weights(self) -> list[Weights]:
        return [{name: w.copy() for name, w in arrays.items()} for arrays in self._packed.weights]

    def state(self) -> list[np.ndarray]:
        """Without the padding, which depends on the processor."""
        flats = [self._packed.model.weights, *filter(len, self._workspace.moments)]
        return [*(part for flat in flats for part in self._packed.unpadded(flat)), self._steps_done]

    def restore(self, state: list[np.ndarray]) -> None:
        for array, saved in zip(self.state(), state, strict=True):
            array[...] = saved
        self._transpose_kernels()
