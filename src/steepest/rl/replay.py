"""The replay buffer: a ring of the latest steps, from which mini-batches are drawn."""

from typing import NamedTuple

import numpy as np

MOST_BYTES = 2**30


def step_type(features: int) -> np.dtype:
    """One step. ``follows``: it went on from its environment's previous step, not by exploring."""
    observed = [(name, np.float32, (features,)) for name in ("observation", "next_observation")]
    flags = [("terminated", bool), ("follows", bool)]
    return np.dtype([*observed, ("reward", np.float32), ("action", np.int16), *flags])


class Batch(NamedTuple):
    """The target for Q(observation, action) is ``reward + discount · max Q(later_observation)``."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    later_observation: np.ndarray


class Replay:
    """The steps of ``n_envs`` environments take turns, so a step's successor is ``n_envs`` on."""

    def __init__(self, capacity: int, features: int, n_envs: int) -> None:
        kind = step_type(features)
        self._ring = np.zeros(min(capacity, MOST_BYTES // kind.itemsize), kind)
        self.n_envs, self.added = n_envs, 0

    def __len__(self) -> int:
        return min(self.added, len(self._ring))

    def add(self, steps: np.ndarray) -> None:
        # One assignment, so that Ctrl-C cannot leave a step half written.
        self._ring.put(np.arange(self.added, self.added + steps.size) % len(self._ring), steps)
        self.added += steps.size

    def steps(self) -> np.ndarray:
        """Everything held, oldest first."""
        return self._ring.take(np.arange(self.added - len(self), self.added) % len(self._ring))

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, ...], gamma: float, n_steps: int
    ) -> Batch:
        """Random steps, each with its return R₁ + γR₂ + … over up to ``n_steps`` steps.

        A return stops early at an episode's end, at the newest step, and before an exploring
        action, whose rewards say nothing about the greedy policy.
        """
        ring, size = self._ring, len(self._ring)
        position = rng.integers(self.added - len(self), self.added, shape)
        first = last = ring.take(position % size)
        reward, discount = first["reward"].copy(), np.full(shape, gamma, np.float32)
        for _ in range(n_steps - 1):
            slot = (position + self.n_envs) % size
            goes_on = ring["follows"][slot] & (position + self.n_envs < self.added)
            reward += goes_on * discount * ring["reward"][slot]
            discount = np.where(goes_on, discount * gamma, discount)
            position += goes_on * self.n_envs
        if n_steps > 1:
            last = ring.take(position % size)
        # Only termination ends the return. After a time limit, the last observation has a future.
        discount *= ~last["terminated"]
        action = first["action"].astype(np.int32)
        return Batch(first["observation"], action, reward, discount, last["next_observation"])
