"""The replay buffer: a ring of the latest transitions, from which mini-batches are drawn."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from steepest.core.errors import SteepestError

_MAX_BYTES = 2**30


def transition_dtype(n_features: int) -> np.dtype:
    """One environment step.

    ``follows`` says that it continues its environment's previous step with a greedy action, so
    that an n-step return may run through it.
    """
    return np.dtype(
        [
            ("observation", np.float32, (n_features,)),
            ("next_observation", np.float32, (n_features,)),
            ("reward", np.float32),
            ("action", np.int16),
            ("terminated", bool),
            ("follows", bool),
        ]
    )


class ReplayBatch(NamedTuple):
    """The target for Q(observation, action) is ``reward + discount · max Q(next_observation)``."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray  # After the last of the steps that ``reward`` sums.


@dataclass(eq=False, repr=False)
class ReplayBuffer:
    """The transitions of ``n_envs`` environments, interleaved: i is followed by i + ``n_envs``.

    Transition i is at ``ring[i % capacity]``. The unused end of ``ring`` is allocated by ``add``,
    so a model file does not hold it.
    """

    ring: np.ndarray
    capacity: int
    n_envs: int
    n_added: int = 0

    @classmethod
    def empty(cls, capacity: int, n_features: int, n_envs: int) -> "ReplayBuffer":
        ring = np.zeros(0, transition_dtype(n_features))
        return cls(ring=ring, capacity=min(capacity, _MAX_BYTES // ring.itemsize), n_envs=n_envs)

    def __len__(self) -> int:
        return min(self.n_added, self.capacity)

    def add(self, transitions: np.ndarray) -> None:
        if len(self.ring) < self.capacity:
            ring = np.zeros(self.capacity, self.ring.dtype)
            ring[: len(self.ring)] = self.ring
            self.ring = ring
        # One assignment, so that Ctrl-C cannot leave a transition half written.
        self.ring.put((self.n_added + np.arange(transitions.size)) % self.capacity, transitions)
        self.n_added += transitions.size

    def transitions(self) -> np.ndarray:
        """All that are held, oldest first."""
        return self.ring.take(np.arange(self.n_added - len(self), self.n_added) % self.capacity)

    def sample(
        self, rng: np.random.Generator, shape: tuple[int, ...], gamma: float, n_steps: int
    ) -> ReplayBatch:
        """Random transitions, each with its return R₁ + γR₂ + … over up to ``n_steps`` steps.

        A return stops early at an episode's end, at the newest transition, and before an exploring
        action, whose rewards say nothing about the greedy policy.
        """
        ring, size = self.ring, len(self.ring)
        position = rng.integers(self.n_added - len(self), self.n_added, shape)
        first = ring.take(position % size)
        reward, discount = first["reward"].copy(), np.full(shape, gamma, np.float32)
        for _ in range(n_steps - 1):
            slot = (position + self.n_envs) % size
            continues = ring["follows"][slot] & (position + self.n_envs < self.n_added)
            reward += continues * discount * ring["reward"][slot]
            discount = np.where(continues, discount * gamma, discount)
            position += continues * self.n_envs
        last = ring.take(position % size)
        # Only termination stops bootstrapping. A truncated episode's last state still has a value.
        discount *= ~last["terminated"]
        return ReplayBatch(
            observation=first["observation"],
            action=first["action"].astype(np.int32),
            reward=reward,
            discount=discount,
            next_observation=last["next_observation"],
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ring": self.ring[: len(self)]}

    def _check_loaded(self) -> None:
        if not (
            0 < self.capacity * self.ring.itemsize <= _MAX_BYTES
            and 0 <= self.n_added < 2**62
            and self.ring.shape == (len(self),)
        ):
            raise SteepestError("its replay buffer has the wrong size")
