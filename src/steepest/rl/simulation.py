"""A decision process as a Gymnasium environment, to check a learned Q against the exact one."""

from typing import Any

import gymnasium
import numpy as np

from steepest.core.errors import SteepestError
from steepest.rl.bellman import MDPTables


class MDPEnv(gymnasium.Env):
    """Each step pays the expected reward. In a terminal state, a step pays R(s) and ends."""

    def __init__(self, tables: MDPTables, start_states: np.ndarray) -> None:
        if (tables.rewards == -np.inf).any():
            raise SteepestError("An environment must allow every action in every state.")
        self._tables, self._start_states, self._state = tables, start_states, 0
        self.observation_space = gymnasium.spaces.Discrete(tables.rewards.shape[0])
        self.action_space = gymnasium.spaces.Discrete(tables.rewards.shape[1])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state = int(self._start_states[self.np_random.integers(len(self._start_states))])
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        transitions, rewards = self._tables.transitions, self._tables.rewards
        reward = float(rewards[self._state, action])
        may_end = self._tables.may_end[self._state, action]
        row = self._state * rewards.shape[1] + int(action)
        draw, last = self.np_random.random(), transitions.indptr[row + 1] - 1
        for entry in range(transitions.indptr[row], last + 1):
            draw -= transitions.data[entry]
            if draw < 0 or (entry == last and not may_end):
                self._state = int(transitions.indices[entry])
                return self._state, reward, False, False, {}
        return self._state, reward, True, False, {}
