"""Reinforcement learning: exact solutions of Markov decision processes, and deep Q-learning."""

from typing import Any

from steepest.core.errors import require_extra
from steepest.core.lazy_imports import lazy_getattr
from steepest.neural.backend.runtime import JAX_MODULES, is_installed

# Names are imported on first use, because only the agent needs the `neural` extra.
_HOMES = {"DQN": "dqn", "MDP": "mdp", "Solution": "mdp", "discounted_return": "mdp"}
_DQN_REQUIRES = ("gymnasium", "PIL", *JAX_MODULES)
# help() and `import *` fetch every name that is listed.
__all__ = sorted(name for name in _HOMES if name != "DQN" or is_installed(*_DQN_REQUIRES))


def __getattr__(name: str) -> Any:
    if name == "DQN":
        require_extra("neural", "An agent", *_DQN_REQUIRES)
    return lazy_getattr(__name__, _HOMES)(name)


def __dir__() -> list[str]:
    return __all__
