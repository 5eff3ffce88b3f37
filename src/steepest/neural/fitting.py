"""The loop over epochs: learning-rate schedule, early stopping, divergence and checkpoints."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.batches import Batcher, Examples
from steepest.neural.checkpoint import Checkpoint
from steepest.neural.cost import joined, prepare, weighted_mean
from steepest.neural.history import History
from steepest.neural.losses import LOSSES, Loss
from steepest.neural.network import Network
from steepest.neural.runtime import interruptible
from steepest.neural.step import ADAM, DESCENT, to_device, to_numpy

OPTIMIZERS = {"adam": ADAM, "sgd": DESCENT}
Progress = Callable[[float, str], None]


class DivergedError(SteepestError):
    """The loss stopped being a finite number. The model keeps its last good weights."""


@dataclass(frozen=True)
class Settings:
    """``patience`` epochs without a gain of over ``tolerance`` end the fit; ``None`` never does."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: str | optax.GradientTransformation = "adam"
    schedule: str = "constant"
    patience: int | None = None
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        check_number("epochs", self.epochs, 1, whole=True)
        check_number("batch_size", self.batch_size, 1, whole=True)
        check_number("learning_rate", self.learning_rate, 0, 1e30, above=True)
        check_choice("schedule", self.schedule, ("constant", "cosine", "plateau"))
        check_number("patience", self.patience, 1, whole=True, optional=True)
        if not isinstance(self.optimizer, optax.GradientTransformation):
            check_choice("optimizer", self.optimizer, tuple(OPTIMIZERS))

    def identity(self) -> dict[str, Any]:
        """What must be equal for a checkpoint to be resumed. More epochs may be asked for."""
        return vars(self) | {
            "optimizer": self.optimizer if isinstance(self.optimizer, str) else None,
            "epochs": self.epochs if self.schedule == "cosine" else None,
        }


@dataclass
class _Watch:
    """The watched loss is the validation loss, or else the training loss."""

    best: float = math.inf
    stale: int = 0  # Epochs since it last gained enough.
    slowdown: float = 1.0


class Fit:
    """One fit. However ``run`` ends, ``network`` has the weights to keep, and ``history`` the rest.

    With ``patience`` and validation rows those are the best epoch's, and otherwise the last's.
    """

    def __init__(
        self,
        network: Network,
        loss: Loss,
        train: Examples,
        validation: Examples | None,
        settings: Settings,
        seed: int,
        augment: Any = None,
    ) -> None:
        self.network, self.history = network, History()
        self._loss, self._settings, self._seed, self._watch = loss, settings, seed, _Watch()
        self._batcher = Batcher(train, settings.batch_size)
        self._validation = validation and validation.alone()
        self._keeps_best = validation is not None and settings.patience is not None
        optimizer, self._rate = settings.optimizer, 1.0  # An Optax optimiser has its own rate.
        if isinstance(optimizer, str):
            optimizer, self._rate = OPTIMIZERS[optimizer], settings.learning_rate
        self._trainer, trained, context = prepare(network, loss, optimizer, augment)
        self._state = self._trainer.start(trained, context)
        self._last_good, self._tolerable = (network, 0), math.inf

    def run(self, checkpoint: Checkpoint | None = None, progress: Progress | None = None) -> None:
        if checkpoint and checkpoint.notes:
            self._resume(checkpoint)
        history, settings = self.history, self._settings
        while len(history.loss) < settings.epochs:
            if self._watch.stale >= (settings.patience or math.inf):
                break
            with interruptible():
                self._judge(self._epoch(len(history.loss), progress))
            if checkpoint:
                notes = {"seed": self._seed, "history": vars(history), "watch": vars(self._watch)}
                checkpoint.write((self._state, self.network.weights), notes)

    def _resume(self, checkpoint: Checkpoint) -> None:
        state, kept = checkpoint.arrays_like((self._state, self.network.weights))
        self._state, self.network = to_device(state), self.network._replace(weights=kept)
        vars(self.history).update(checkpoint.notes["history"])
        self._watch = _Watch(**checkpoint.notes["watch"])
        self._last_good = (self.network, self.history.kept_epoch)

    def _rates(self, first_step: int) -> np.ndarray | float:
        if self._settings.schedule != "cosine":
            return self._rate * self._watch.slowdown
        total = self._settings.epochs * self._batcher.steps
        steps = first_step + np.arange(self._batcher.capacity)
        warming = np.minimum((steps + 1) / max(0.05 * total, 1), 1)
        return self._rate * warming * (1 + np.cos(np.pi * steps / total)) / 2

    def _epoch(self, epoch: int, progress: Progress | None) -> np.ndarray:
        """Take one epoch's steps, and give their losses."""
        batcher, epochs = self._batcher, self._settings.epochs
        losses = np.zeros(batcher.steps)
        sent, running = 0, list[tuple[slice, jax.Array]]()

        def collect() -> None:
            steps, values = running.pop(0)
            losses[steps] = np.asarray(values)[: steps.stop - steps.start]
            if steps.start == 0:
                self._vouch(losses[0])
            if not np.isfinite(losses[steps]).all():
                raise self._diverged()
            if progress:
                text = f"epoch {epoch + 1} of {epochs}, loss {losses[: steps.stop].mean():.4g}"
                progress((epoch + steps.stop / batcher.steps) / epochs, text)

        for chunk, count in batcher.epoch(np.random.default_rng([self._seed, epoch])):
            rates = self._rates(epoch * batcher.steps + sent)
            self._state, values = self._trainer.run(self._state, chunk, rates, count)
            running.append((slice(sent, sent + count), values))
            sent += count
            if len(running) == 2:  # The next chunk is gathered while this one runs.
                collect()
        collect()
        return losses

    def _judge(self, losses: np.ndarray) -> None:
        """Record the epoch, and keep its weights if they are the ones to keep."""
        history, watch, settings = self.history, self._watch, self._settings
        state = self._state
        latest = self.network._replace(weights=to_numpy(joined(state.model, state.context)))
        loss = float(np.average(losses, weights=self._batcher.sizes()))
        watched = self._validation_loss(latest, self._validation) if self._validation else loss
        finite = all(np.isfinite(array).all() for array in jax.tree.leaves(latest.weights))
        if not (finite and math.isfinite(watched)):
            raise self._diverged()
        history.loss.append(loss)
        if self._validation:
            history.validation_loss.append(watched)
        if watched < watch.best or not self._keeps_best:
            self.network, history.kept_epoch = latest, len(history.loss)
        watch.stale = 0 if watched < watch.best - settings.tolerance else watch.stale + 1
        watch.best = min(watch.best, watched)
        lull = max(1, (settings.patience or 10) // 3)
        if settings.schedule == "plateau" and watch.stale and watch.stale % lull == 0:
            watch.slowdown *= 0.5

    def _validation_loss(self, network: Network, validation: Examples) -> float:
        X, y, weights, _ = validation
        shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        with np.errstate(all="ignore"):
            return float(weighted_mean(self._loss(y, network.outputs(X)), shares))

    def _vouch(self, first_loss: float) -> None:
        """The weights that began this epoch are good, unless far worse than the fit's first."""
        if first_loss < self._tolerable:
            self._last_good = (self.network, self.history.kept_epoch)
            if self._tolerable == math.inf:
                self._tolerable = first_loss + 2 * abs(first_loss)

    def _diverged(self) -> DivergedError:
        epoch = len(self.history.loss) + 1
        if not self._keeps_best:
            self.network, self.history.kept_epoch = self._last_good
        X, y, _, rows = self._batcher.examples
        sizes = {"inputs": np.abs(X[rows[:64]]).max()}
        if y.dtype.kind == "f":
            sizes["targets"] = np.abs(y).max()
        name, size = max(sizes.items(), key=lambda item: item[1])
        if self._loss not in LOSSES.values():
            cause = "your loss takes a log, root or ratio of zero or less, or the rate is too high"
        elif size > 100:
            cause = f"the {name} reach {size:.3g}; scale them to about 1"
        else:
            cause = "the learning rate is too high; try a tenth of it"
        kept = self.history.kept_epoch
        return DivergedError(
            f"The loss became NaN or infinite in epoch {epoch}. Most likely {cause}. The model "
            f"keeps the weights {f'of epoch {kept}' if kept else 'that it started with'}."
        )


@contextlib.contextmanager
def progress_bar(wanted: bool | Progress) -> Iterator[Progress | None]:
    """A function is called with the share done and a text; ``True`` draws on a terminal."""
    if callable(wanted):
        yield wanted
        return
    if not (wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("compiling", total=1.0)
        yield lambda done, text: bar.update(task, completed=done, description=text)
        bar.update(task, completed=1.0)
