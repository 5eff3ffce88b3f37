"""What happened during learning: each training episode, and each evaluation."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from steepest.core.errors import SteepestError
from steepest.report import Line, Lines

_RECENT_EPISODES = 20
_CHART_POINTS = 60


class PolicyScore(NamedTuple):
    """The greedy policy's mean return at a step, with its 95% interval."""

    step: int
    mean: float
    low: float
    high: float


@dataclass(repr=False)
class LearningHistory:
    """``returns[i]`` is that of the training episode which ended at ``steps[i]``.

    ``best`` is the evaluation whose policy the agent keeps.
    """

    # Lists in memory, and arrays in a model file, where long lists would be slow and large.
    steps: list[int] | NDArray[np.integer] = field(default_factory=list)
    returns: list[float] | NDArray[np.floating] = field(default_factory=list)
    evaluations: list[PolicyScore] = field(default_factory=list)
    best: PolicyScore | None = None

    def add_episodes(self, step: int, returns: np.ndarray) -> None:
        self.returns += returns.tolist()
        self.steps += [step] * (len(self.returns) - len(self.steps))

    def recent_return(self) -> float:
        """The mean over the latest training episodes; NaN before the first has ended."""
        recent = self.returns[-_RECENT_EPISODES:]
        return sum(recent) / len(recent) if recent else np.nan

    def chart(self, levels: dict[str, float] | None = None) -> Lines:
        """The learning curve. ``levels`` are named returns to compare it with."""
        lines = []
        if self.steps:
            steps, returns = np.array(self.steps), np.array(self.returns)
            groups = np.array_split(np.arange(len(steps)), min(_CHART_POINTS, -(-len(steps) // 5)))
            x, y = ([values[group].mean() for group in groups] for values in (steps, returns))
            lines.append(Line("training episodes, while exploring", x, y, shade=1))
        if self.evaluations:
            x, y, low, high = map(list, zip(*self.evaluations, strict=True))
            lines.append(Line("evaluations, with 95% interval", x, y, low, high, shade=0))
        marks = {"kept": self.best.step} if self.best else {}
        return Lines(
            "Learning curve",
            lines,
            levels=levels or {},
            marks=marks,
            x_label="environment steps",
            y_label="return",
        )

    def __getstate__(self) -> dict[str, Any]:
        # Ctrl-C in add_episodes can leave returns that have no step.
        returns = np.array(self.returns[: len(self.steps)])
        return vars(self) | {"steps": np.array(self.steps, np.int64), "returns": returns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        steps, returns = np.asarray(state["steps"]), np.asarray(state["returns"])
        if steps.ndim != 1 or returns.shape != steps.shape:
            raise SteepestError("its episodes' steps and returns do not match")
        vars(self).update(state, steps=steps.tolist(), returns=returns.tolist())
