"""What happened during learning: each training episode, and each evaluation."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np

from steepest.report import Line, Lines

RECENT = 20
CHART_POINTS = 60


class Score(NamedTuple):
    """The greedy policy's mean return at a step, with its 95% interval."""

    step: int
    mean: float
    low: float
    high: float


class _SavedProgress(TypedDict):
    steps: np.ndarray
    returns: np.ndarray
    evaluations: list[Score]
    best: Score | None


@dataclass(repr=False)
class Progress:
    """``returns[i]`` is that of the training episode which ended at ``steps[i]``.

    ``best`` is the evaluation whose policy the agent keeps.
    """

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    evaluations: list[Score] = field(default_factory=list)
    best: Score | None = None

    def add_episodes(self, step: int, returns: np.ndarray) -> None:
        self.returns += returns.tolist()
        self.steps += [step] * (len(self.returns) - len(self.steps))

    def recent_return(self) -> float:
        """The mean over the latest training episodes; NaN before the first has ended."""
        recent = self.returns[-RECENT:]
        return sum(recent) / len(recent) if recent else np.nan

    def chart(self, levels: dict[str, float] | None = None) -> Lines:
        """The learning curve. ``levels`` are named returns to compare it with."""
        lines = []
        if self.steps:
            steps, returns = np.array(self.steps), np.array(self.returns)
            groups = np.array_split(np.arange(len(steps)), min(CHART_POINTS, -(-len(steps) // 5)))
            x, y = ([values[group].mean() for group in groups] for values in (steps, returns))
            lines.append(Line("training episodes, while exploring", x, y, shade=1))
        if self.evaluations:
            x, y, low, high = map(list, zip(*self.evaluations, strict=True))
            lines.append(Line("evaluations, with 95% interval", x, y, low, high, shade=0))
        marks = {"kept": self.best.step} if self.best else {}
        labels: dict[str, Any] = {"x_label": "environment steps", "y_label": "return"}
        return Lines("Learning curve", lines, levels=levels or {}, marks=marks, **labels)

    def __getstate__(self) -> _SavedProgress:
        returns = np.array(self.returns[: len(self.steps)])
        steps = np.array(self.steps, np.int64)
        return _SavedProgress(
            steps=steps, returns=returns, evaluations=self.evaluations, best=self.best
        )

    def __setstate__(self, state: dict) -> None:
        self.steps, self.returns = state["steps"].tolist(), state["returns"].tolist()
        self.evaluations, self.best = state["evaluations"], state["best"]
