"""Play whole episodes with a fixed policy, and sum up their returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from steepest.rl.environments import EnvBatch

Policy = Callable[[np.ndarray], np.ndarray]
# Each purpose has its own seeds modulo 3, so test episodes never train or select the policy.
TRAINING, VALIDATION, TEST = range(3)


def episode_seeds(random_state: int, purpose: int, count: int, start: int = 0) -> list[int]:
    first = int(np.random.default_rng([random_state, start]).integers(2**29 - count))
    return [3 * (first + index) + purpose for index in range(count)]


@dataclass
class EpisodeReturns:
    """Each episode's seed, sum of rewards, steps, and whether a time limit cut it off."""

    seeds: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    cut_off: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval for the mean return; NaN for a single episode."""
        count = len(self.returns)
        if count < 2:
            return np.nan, np.nan
        half_width = scipy.special.stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / count**0.5
        return self.mean - float(half_width), self.mean + float(half_width)

    def to_dict(self) -> dict[str, Any]:
        return {
            "episodes": len(self.returns),
            "mean_length": float(self.lengths.mean()),
            "cut_off": int(self.cut_off.sum()),
            "returns": self.returns.tolist(),
        }

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"Mean return {self.mean:.4g} (95% interval {low:.4g} to {high:.4g}) "
            f"over {len(self.returns)} episodes"
        )


def play(
    envs: EnvBatch,
    policy: Policy,
    seeds: Sequence[int],
    should_stop: Callable[[int, int], Any] = lambda episodes, steps: False,
    on_step: Callable[[], None] = lambda: None,
) -> EpisodeReturns:
    """Play an episode for each seed, ``len(envs.envs)`` at a time, until ``should_stop``.

    That is given the episodes and the steps so far. Every episode that starts is finished, because
    stopping in the middle of a batch would favour short ones.
    """
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), np.int64)
    cut_off = np.zeros(len(seeds), bool)
    played = 0
    while played < len(seeds) and not should_stop(played, int(lengths.sum())):
        batch = seeds[played : played + len(envs.envs)]
        running = np.arange(len(batch))
        observations = envs.reset(running.tolist(), batch)
        while len(running):
            on_step()
            actions = policy(observations)
            observations, rewards, terminated, truncated = envs.step(running.tolist(), actions)
            episodes = played + running
            returns[episodes] += rewards
            lengths[episodes] += 1
            if (ended := terminated | truncated).any():
                cut_off[episodes] = truncated & ~terminated
                running, observations = running[~ended], observations[~ended]
        played += len(batch)
    return EpisodeReturns(
        seeds=np.array(seeds[:played]),
        returns=returns[:played],
        lengths=lengths[:played],
        cut_off=cut_off[:played],
    )
