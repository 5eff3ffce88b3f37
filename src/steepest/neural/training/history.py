"""The losses of each epoch of a fit."""

from dataclasses import dataclass, field
from typing import Any

from steepest.report import Line, Lines


@dataclass
class LossHistory:
    """The losses of a fit, without the L2 penalty.

    Attributes
    ----------
    loss : list of float
        The mean over each epoch's batches.
    validation_loss : list of float
        The loss on the validation rows after each epoch, if there are any.
    kept_epoch : int
        The epoch whose weights the model has, counted from 1.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    kept_epoch: int = 0

    def chart(self) -> Lines:
        curves = {"training": self.loss, "validation": self.validation_loss}
        lines = [Line(name, range(1, len(y) + 1), y) for name, y in curves.items() if y]
        marks = {"kept": self.kept_epoch} if self.kept_epoch < len(self.loss) else {}
        return Lines("Loss by epoch", lines, marks=marks, x_label="epoch", y_label="loss")

    def plot(self) -> Any:
        """The losses against the epoch, as a Matplotlib figure."""
        return self.chart().figure()
