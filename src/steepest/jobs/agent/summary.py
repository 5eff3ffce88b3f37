"""An agent's test episodes, as plain data."""

from dataclasses import dataclass

import numpy as np

from steepest.rl import DQN
from steepest.rl.animation import Animation
from steepest.rl.episodes import EpisodeReturns


@dataclass(eq=False, repr=False, kw_only=True)
class ScoredEpisodes:
    """An agent's fresh episodes, beside those of random actions from the same starts."""

    agent: DQN
    episodes: EpisodeReturns
    random_episodes: EpisodeReturns
    goal: float | None  # Gymnasium's reward threshold, at which the environment counts as solved.
    animation: Animation | None = None
    animation_error: str = ""

    def animate(self) -> Animation:
        """Record the episode with the median return: a typical one, not the best."""
        returns = self.episodes.returns
        median = np.argsort(returns)[(len(returns) - 1) // 2]
        self.animation = self.agent.animate(int(self.episodes.seeds[median]))
        return self.animation
