"""What was found in one column of new rows."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["swapped", "scale", "range", "gaps", "unseen", "shift"]


@dataclass(kw_only=True)
class Change:
    """One column's state. A "shift" alone is no fault: the rows may be a part of the population."""

    column: str
    distance: float
    kind: Kind | None = None
    message: str = ""
    share: float = 1.0  # Of the rows that it touches.
    states: tuple[int, ...] = ()  # Those of the cells that it touches, unless it is all.
    is_gross: bool = False  # Whether every cell is wrong, even one that is in range.
    is_stray: bool = False  # Whether it is so few far values that a long tail could give them.
    effect: float | None = None  # On the rows that it touches: see ``effects``.
    matters: bool = False

    @property
    def overall_effect(self) -> float | None:
        return None if self.effect is None else self.effect * self.share

    @property
    def is_fault(self) -> bool:
        return self.kind not in (None, "shift")
