"""What each epoch of a fit achieved."""

from dataclasses import dataclass, field
from typing import Any

from steepest.report import Line, Lines


@dataclass
class History:
    """Losses leave out the L2 penalty. ``loss`` is the mean over an epoch's batches.

    ``kept_epoch`` counts from 1, and is the epoch whose weights the model has.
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
