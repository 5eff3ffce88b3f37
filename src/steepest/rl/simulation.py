"""A decision process as a Gymnasium environment, so that learning can be checked against truth."""

from typing import Any

import gymnasium
import numpy as np

from steepest.core.errors import SteepestError
from steepest.rl.bellman import Tables


class Simulation(gymnasium.Env):
    """Each step pays the expected reward. In a terminal state, a step pays R(s) and ends."""

    def __init__(self, tables: Tables, starts: np.ndarray) -> None:
        if (tables.rewards == -np.inf).any():
            raise SteepestError("An environment must allow every action in every state.")
        self._tables, self._starts, self._state = tables, starts, 0
        self.observation_space = gymnasium.spaces.Discrete(tables.rewards.shape[0])
        self.action_space = gymnasium.spaces.Discrete(tables.rewards.shape[1])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state = int(self._starts[self.np_random.integers(len(self._starts))])
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        moves, rewards, ends, _ = self._tables
        reward, may_end = float(rewards[self._state, action]), ends[self._state, action]
        row = self._state * rewards.shape[1] + int(action)
        left, last = self.np_random.random(), moves.indptr[row + 1] - 1
        for move in range(moves.indptr[row], last + 1):
            left -= moves.data[move]
            if left < 0 or (move == last and not may_end):
                self._state = int(moves.indices[move])
                return self._state, reward, False, False, {}
        return self._state, reward, True, False, {}
