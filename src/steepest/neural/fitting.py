"""The loop over epochs: learning-rate schedule, early stopping, divergence and checkpoints."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.neural.batches import Examples, Steps
from steepest.neural.checkpoint import Checkpoint
from steepest.neural.dense import DenseLearner, Packed, is_dense
from steepest.neural.history import History
from steepest.neural.layers.basic import Weights, is_statistic
from steepest.neural.losses import LOSSES, Loss, weighted_mean
from steepest.neural.network import Network
from steepest.neural.runtime import has_accelerator

Progress = Callable[[float, str], None]


class DivergedError(SteepestError):
    """The loss stopped being a finite number. The model keeps its last good weights."""


@dataclass(frozen=True)
class Settings:
    """``patience`` epochs without a gain of over ``tolerance`` end the fit; ``None`` never does."""

    epochs: int
    batch_size: int
    learning_rate: float
    optimizer: Any = "adam"
    schedule: str = "constant"
    patience: int | None = None
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        check_number("epochs", self.epochs, 1, whole=True)
        check_number("batch_size", self.batch_size, 1, whole=True)
        check_number("learning_rate", self.learning_rate, 0, 1e30, above=True)
        check_choice("schedule", self.schedule, ("constant", "cosine", "plateau"))
        check_number("patience", self.patience, 1, whole=True, optional=True)
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):  # Optax's.
            check_choice("optimizer", self.optimizer, ("adam", "sgd"))

    def identity(self) -> dict[str, Any]:
        """What must be equal for a checkpoint to be resumed. More epochs may be asked for."""
        return vars(self) | {
            "optimizer": self.optimizer if isinstance(self.optimizer, str) else None,
            "epochs": self.epochs if self.schedule == "cosine" else None,
        }


class Learner(Protocol):
    """What takes the steps: a ``DenseLearner`` where it can, or else a ``JaxLearner``."""

    def take(self, steps: Steps) -> Iterator[np.ndarray]:
        """Take these steps, and give their losses some at a time."""

    def weights(self) -> list[Weights]:
        """A copy of the present weights."""

    def state(self) -> list[np.ndarray]:
        """All that later steps depend on."""

    def restore(self, state: list[np.ndarray]) -> None: ...


def _learner(
    network: Network, loss: Loss, train: Examples, settings: Settings, augment: Any
) -> Learner:
    learns = [
        layer.trainable
        for layer, weights in zip(network.layers, network.weights, strict=True)
        if not all(map(is_statistic, weights))
    ]
    if not any(learns):
        raise SteepestError("No layer has weights to train. Add one, or call unfreeze().")
    built_in, optimizer = list(LOSSES.values()), settings.optimizer
    if (
        is_dense(network.layers)
        and getattr(network.layers[-1], "activation", None) != "softmax"
        and all(learns)
        and loss in built_in
        and isinstance(optimizer, str)
        and isinstance(train.X, np.ndarray)
        and augment is None
        and not has_accelerator()
    ):
        kind = built_in.index(loss)
        return DenseLearner(Packed(*network), kind, train, settings.batch_size, optimizer == "adam")
    from steepest.neural.autodiff import JaxLearner

    return JaxLearner(network, loss, train, settings.batch_size, optimizer, augment)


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
        self._train, self._steps = train, -(-len(train.rows) // settings.batch_size)
        self._validation = validation and validation.alone()
        self._keeps_best = validation is not None and settings.patience is not None
        # An Optax optimiser has its own rate.
        self._rate = settings.learning_rate if isinstance(settings.optimizer, str) else 1.0
        self._learner = _learner(network, loss, train, settings, augment)
        self._last_good, self._tolerable = (network, 0), math.inf

    def run(self, checkpoint: Checkpoint | None = None, progress: Progress | None = None) -> None:
        if checkpoint and checkpoint.notes:
            self._resume(checkpoint)
        history, settings = self.history, self._settings
        while len(history.loss) < settings.epochs:
            if self._watch.stale >= (settings.patience or math.inf):
                break
            self._judge(self._epoch(len(history.loss), progress))
            if checkpoint:
                notes = {"seed": self._seed, "history": vars(history), "watch": vars(self._watch)}
                checkpoint.write(self._state(), notes)

    def _state(self) -> list[np.ndarray]:
        kept = (named[name] for named in self.network.weights for name in sorted(named))
        return [*kept, *self._learner.state()]

    def _resume(self, checkpoint: Checkpoint) -> None:
        saved = iter(checkpoint.arrays_like(self._state()))
        kept = [{name: next(saved) for name in sorted(named)} for named in self.network.weights]
        self.network = self.network._replace(weights=kept)
        self._learner.restore(list(saved))
        vars(self.history).update(checkpoint.notes["history"])
        self._watch = _Watch(**checkpoint.notes["watch"])
        self._last_good = (self.network, self.history.kept_epoch)

    def _rates(self, epoch: int) -> np.ndarray:
        if self._settings.schedule != "cosine":
            return np.full(self._steps, self._rate * self._watch.slowdown)
        total = self._settings.epochs * self._steps
        steps = epoch * self._steps + np.arange(self._steps)
        warming = np.minimum((steps + 1) / max(0.05 * total, 1), 1)
        return self._rate * warming * (1 + np.cos(np.pi * steps / total)) / 2

    def _epoch(self, epoch: int, progress: Progress | None) -> float:
        """Take one epoch's steps, and give their mean loss."""
        epochs, rng = self._settings.epochs, np.random.default_rng([self._seed, epoch])
        steps = Steps.shuffled(self._train, self._settings.batch_size, self._rates(epoch), rng)
        losses, done = np.zeros(self._steps), 0
        for latest in self._learner.take(steps):
            if not done:
                self._vouch(latest[0])
            if not np.isfinite(latest).all():
                raise self._diverged()
            losses[done : done + len(latest)] = latest
            done += len(latest)
            if progress:
                text = f"epoch {epoch + 1} of {epochs}, loss {losses[:done].mean():.4g}"
                progress((epoch + done / self._steps) / epochs, text)
        return float((losses * steps.sizes).sum() / len(self._train.rows))

    def _judge(self, loss: float) -> None:
        """Record the epoch, and keep its weights if they are the ones to keep."""
        history, watch, settings = self.history, self._watch, self._settings
        latest = self.network._replace(weights=self._learner.weights())
        watched = self._validation_loss(latest, self._validation) if self._validation else loss
        finite = all(np.isfinite(one).all() for named in latest.weights for one in named.values())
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
        X, y, _, rows = self._train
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
