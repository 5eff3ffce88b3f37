"""The loop over epochs: schedule, early stopping, divergence, checkpoints and progress."""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.progress import OnProgress
from steepest.core.validation import check_choice, check_number
from steepest.neural.backend.runtime import has_accelerator, require_jax
from steepest.neural.kernels.dense import Minibatches
from steepest.neural.layers.basic import Weights, is_statistic
from steepest.neural.layers.packed import PackedDense, is_dense
from steepest.neural.network import Network
from steepest.neural.training.batches import NetworkData
from steepest.neural.training.checkpoint import Checkpoint
from steepest.neural.training.dense_runner import DenseRunner
from steepest.neural.training.history import LossHistory
from steepest.neural.training.losses import LOSSES, Loss, weighted_mean

_WARM_UP = 0.05  # The fraction of a cosine schedule's steps over which the rate rises.


class DivergedError(SteepestError):
    """The loss stopped being a finite number. The model keeps its last good weights."""


@runtime_checkable
class OptaxOptimizer(Protocol):
    @property
    def init(self) -> Any: ...

    @property
    def update(self) -> Any: ...


@dataclass(frozen=True)
class LoopSettings:
    """``patience`` epochs without a gain of over ``tolerance`` end the fit; ``None`` never does."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: str | OptaxOptimizer = "adam"
    schedule: str = "constant"
    patience: int | None = None
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        check_number("epochs", self.epochs, 1, whole=True)
        check_number("batch_size", self.batch_size, 1, whole=True)
        check_number("learning_rate", self.learning_rate, 0, 1e30, above=True)
        check_choice("schedule", self.schedule, ("constant", "cosine", "plateau"))
        check_number("patience", self.patience, 1, whole=True, optional=True)
        if not isinstance(self.optimizer, OptaxOptimizer):
            check_choice("optimizer", self.optimizer, ("adam", "sgd"))

    def checkpoint_key(self) -> dict[str, Any]:
        """What must be equal for a checkpoint to be resumed. More epochs may be asked for."""
        return vars(self) | {
            "optimizer": self.optimizer if isinstance(self.optimizer, str) else None,
            "epochs": self.epochs if self.schedule == "cosine" else None,
        }


class StepRunner(Protocol):
    """Takes the training steps: a ``DenseRunner`` where that can, or else a ``JaxRunner``."""

    def run(self, batches: Minibatches) -> Iterator[np.ndarray]:
        """Take a step on each batch, and yield the losses in chunks."""

    def weights(self) -> list[Weights]:
        """A copy of the current weights."""

    def state(self) -> list[np.ndarray]:
        """All that later steps depend on."""

    def restore(self, state: list[np.ndarray]) -> None: ...


def _make_runner(
    network: Network, loss: Loss, train: NetworkData, settings: LoopSettings, augment: Any
) -> StepRunner:
    trainable = [
        layer.trainable
        for layer, weights in zip(network.layers, network.weights, strict=True)
        if not all(map(is_statistic, weights))
    ]
    if not any(trainable):
        raise SteepestError("No layer has weights to train. Add one, or call unfreeze().")
    built_in_losses, optimizer = list(LOSSES.values()), settings.optimizer
    if (
        is_dense(network.layers)
        and getattr(network.layers[-1], "activation", None) != "softmax"
        and all(trainable)
        and loss in built_in_losses
        and isinstance(optimizer, str)
        and isinstance(train.X, np.ndarray)
        and augment is None
        and not has_accelerator()
    ):
        packed, loss_code = PackedDense(*network), built_in_losses.index(loss)
        return DenseRunner(packed, loss_code, train, settings.batch_size, optimizer == "adam")
    require_jax("Training this network")
    from steepest.neural.training.autodiff import JaxRunner

    return JaxRunner(network, loss, train, settings.batch_size, optimizer, augment)


@dataclass
class _LossMonitor:
    """Follows the validation loss, or else the training loss. Checkpoints hold these names."""

    best: float = math.inf
    stale: int = 0  # Epochs since the loss last fell by more than the tolerance.
    slowdown: float = 1.0  # The plateau schedule's factor on the learning rate.


class TrainingLoop:
    """One fit. However ``run`` ends, ``network`` has the weights to keep.

    With ``patience`` and validation rows those are the best epoch's, and otherwise the last's.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        train: NetworkData,
        validation: NetworkData | None,
        settings: LoopSettings,
        seed: int,
        augment: Any = None,
    ) -> None:
        self.network, self.history = network, LossHistory()
        self._loss, self._settings, self._seed = loss, settings, seed
        self._train, self._validation = train, validation and validation.compact()
        self._epoch_steps = -(-len(train.rows) // settings.batch_size)
        self._keeps_best = validation is not None and settings.patience is not None
        # An Optax optimiser has its own rate.
        self._rate = settings.learning_rate if isinstance(settings.optimizer, str) else 1.0
        self._runner = _make_runner(network, loss, train, settings, augment)
        self._monitor = _LossMonitor()
        self._last_good, self._max_good_loss = (network, 0), math.inf

    def run(
        self,
        checkpoint: Checkpoint | None = None,
        progress: OnProgress | None = None,
        verbose: bool = False,
    ) -> None:
        if checkpoint and checkpoint.metadata:
            self._resume(checkpoint)
        history, monitor, settings = self.history, self._monitor, self._settings
        patience = settings.patience or math.inf
        while len(history.loss) < settings.epochs and monitor.stale < patience:
            self._end_epoch(self._run_epoch(len(history.loss), progress))
            if verbose:
                print(f"Epoch {len(history.loss)}, loss {history.loss[-1]:.6g}")
            if checkpoint:
                metadata = {"seed": self._seed, "history": vars(history), "watch": vars(monitor)}
                checkpoint.write(self._state(), metadata)

    def optimiser_state(self) -> list[np.ndarray]:
        return [np.array(array) for array in self._runner.state()]

    def resume_optimiser(self, state: list[np.ndarray]) -> None:
        """Go on from an ``optimiser_state``, unless it is another optimiser's."""
        if [*map(np.shape, state)] == [*map(np.shape, self._runner.state())]:
            self._runner.restore(state)

    def _state(self) -> list[np.ndarray]:
        kept = (arrays[name] for arrays in self.network.weights for name in sorted(arrays))
        return [*kept, *self._runner.state()]

    def _resume(self, checkpoint: Checkpoint) -> None:
        saved = iter(checkpoint.arrays_like(self._state()))
        kept = [{name: next(saved) for name in sorted(arrays)} for arrays in self.network.weights]
        self.network = self.network._replace(weights=kept)
        self._runner.restore(list(saved))
        vars(self.history).update(checkpoint.metadata["history"])
        self._monitor = _LossMonitor(**checkpoint.metadata["watch"])
        self._last_good = (self.network, self.history.kept_epoch)

    def _learning_rates(self, epoch: int) -> np.ndarray:
        if self._settings.schedule != "cosine":
            return np.full(self._epoch_steps, self._rate * self._monitor.slowdown)
        total = self._settings.epochs * self._epoch_steps
        steps = epoch * self._epoch_steps + np.arange(self._epoch_steps)
        warm_up = np.minimum((steps + 1) / max(_WARM_UP * total, 1), 1)
        return self._rate * warm_up * (1 + np.cos(np.pi * steps / total)) / 2

    def _run_epoch(self, epoch: int, progress: OnProgress | None) -> float:
        """Take one epoch's steps, and return their mean loss."""
        epochs, rng = self._settings.epochs, np.random.default_rng([self._seed, epoch])
        batches = self._train.shuffled(self._settings.batch_size, self._learning_rates(epoch), rng)
        losses, done = np.zeros(self._epoch_steps), 0
        for chunk in self._runner.run(batches):
            if not done:
                self._remember_if_good(chunk[0])
            if not np.isfinite(chunk).all():
                raise self._roll_back()
            losses[done : done + len(chunk)] = chunk
            done += len(chunk)
            if progress:
                text = f"epoch {epoch + 1} of {epochs}, loss {losses[:done].mean():.4g}"
                progress((epoch + done / self._epoch_steps) / epochs, text)
        return float((losses * batches.sizes).sum() / len(self._train.rows))

    def _end_epoch(self, loss: float) -> None:
        """Record the losses, keep the weights if they qualify, and advance the schedule."""
        history, monitor, settings = self.history, self._monitor, self._settings
        latest = self.network._replace(weights=self._runner.weights())
        monitored = self._validation_loss(latest, self._validation) if self._validation else loss
        finite = all(np.isfinite(w).all() for arrays in latest.weights for w in arrays.values())
        if not (finite and math.isfinite(monitored)):
            raise self._roll_back()
        history.loss.append(loss)
        if self._validation:
            history.validation_loss.append(monitored)
        if monitored < monitor.best or not self._keeps_best:
            self.network, history.kept_epoch = latest, len(history.loss)
        monitor.stale = 0 if monitored < monitor.best - settings.tolerance else monitor.stale + 1
        monitor.best = min(monitor.best, monitored)
        plateau_epochs = max(1, (settings.patience or 10) // 3)
        if settings.schedule == "plateau" and monitor.stale and monitor.stale % plateau_epochs == 0:
            monitor.slowdown *= 0.5

    def _validation_loss(self, network: Network, validation: NetworkData) -> float:
        X, y, weights, _ = validation
        row_weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        with np.errstate(all="ignore"):
            return float(weighted_mean(self._loss(y, network.outputs(X)), row_weights))

    def _remember_if_good(self, first_loss: float) -> None:
        """Remember the weights that began this epoch, unless the loss has tripled since the start.

        A diverging loss stays finite for some epochs, whose weights are not worth rolling back to.
        """
        if first_loss < self._max_good_loss:
            self._last_good = (self.network, self.history.kept_epoch)
            if self._max_good_loss == math.inf:
                self._max_good_loss = first_loss + 2 * abs(first_loss)

    def _roll_back(self) -> DivergedError:
        """Go back to the last good weights, and return an error that names the likely cause."""
        epoch = len(self.history.loss) + 1
        if not self._keeps_best:
            self.network, self.history.kept_epoch = self._last_good
        X, y, _, rows = self._train
        magnitudes = {"inputs": np.abs(X[rows[:64]]).max()}
        if y.dtype.kind == "f":
            magnitudes["targets"] = np.abs(y).max()
        name, magnitude = max(magnitudes.items(), key=lambda item: item[1])
        if self._loss not in LOSSES.values():
            cause = "your loss takes a log, root or ratio of zero or less, or the rate is too high"
        elif magnitude > 100:
            cause = f"the {name} reach {magnitude:.3g}; scale them to about 1"
        else:
            cause = "the learning rate is too high; try a tenth of it"
        kept = self.history.kept_epoch
        return DivergedError(
            f"The loss became NaN or infinite in epoch {epoch}. Most likely {cause}. The model "
            f"keeps the weights {f'of epoch {kept}' if kept else 'that it started with'}."
        )


@contextlib.contextmanager
def progress_bar(progress: bool | OnProgress) -> Iterator[OnProgress | None]:
    """The callback that a fit reports to. ``True`` draws a bar in a terminal or a notebook."""
    if callable(progress):
        yield progress
        return
    if not (progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=1.0)
        yield lambda done, text: bar.update(task, completed=done, description=text)
        bar.update(task, completed=1.0)
