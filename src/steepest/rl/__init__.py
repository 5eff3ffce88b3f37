"""Reinforcement learning: exact solutions of Markov decision processes, and deep Q-learning."""

import importlib.util
from typing import Any

from steepest.core.errors import require_extra
from steepest.core.lazy_imports import lazy_getattr

# Names are imported on first use, because only the agent needs the `neural` extra.
_HOMES = {"DQN": "dqn", "MDP": "mdp", "Solution": "mdp", "discounted_return": "mdp"}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "DQN":
        require_extra("neural", "An agent", "gymnasium", "jax", "optax", "equinox")
    return lazy_getattr(__name__, _HOMES)(name)


def __dir__() -> list[str]:
    # help() fetches every name that is listed.
    return [name for name in __all__ if name != "DQN" or importlib.util.find_spec("gymnasium")]
