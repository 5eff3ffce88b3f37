"""Make Gymnasium environments, step several together, and check what they give back."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from steepest.core.errors import MissingExtraError, SteepestError, did_you_mean
from steepest.rl.spaces import Spaces

# An environment that declares no time limit gets this one, so that every evaluation ends.
LONGEST_EPISODE = 10_000
LARGEST_REWARD = 1e30
INSTALL_LANDER = "In steepest's source folder, run: pip install '.[lander]'"


def make_env(
    env: Any, options: dict[str, Any], max_episode_steps: int | None, drawn: bool = False
) -> gymnasium.Env:
    """A new environment from an id or a function. If ``drawn``, ``render()`` gives pictures."""
    if env is None:
        raise SteepestError(
            "The model file does not hold this agent's environment, because it was made by code. "
            "Name it with --env MODULE:ID, or in Python set agent.env to its id or function."
        )
    if isinstance(env, str):
        made = _make_registered(env, {"max_episode_steps": max_episode_steps} | options)
    elif callable(env):
        made = env(**options)
    else:
        raise SteepestError(
            "env must be a Gymnasium id or a function that makes a new environment, such as "
            f"lambda: gymnasium.make('CartPole-v1'), because several run together; got {env!r:.60}."
        )
    if not isinstance(made, gymnasium.Env):
        raise SteepestError(f"The env function must return a gymnasium.Env; got {made!r:.60}.")
    if drawn:
        if "rgb_array" not in made.metadata.get("render_modes", ()):
            raise SteepestError("The environment draws nothing: it has no render mode 'rgb_array'.")
        if isinstance(env, str):
            made.close()
            return make_env(env, options | {"render_mode": "rgb_array"}, max_episode_steps)
        made.unwrapped.render_mode = "rgb_array"
    if max_episode_steps or not getattr(made.spec, "max_episode_steps", None):
        return gymnasium.wrappers.TimeLimit(made, max_episode_steps or LONGEST_EPISODE)
    return made


def _make_registered(name: str, options: dict[str, Any]) -> gymnasium.Env:
    errors = gymnasium.error
    try:
        with warnings.catch_warnings():  # Each copy would repeat its notes on versions.
            warnings.filterwarnings("ignore", ".*(is out of date|latest versioned)")
            return gymnasium.make(name, **{"disable_env_checker": True} | options)
    except (errors.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower() or "pygame" in str(error):
            raise MissingExtraError(f"{name} needs the 'lander' extra. {INSTALL_LANDER}") from None
        raise SteepestError(f"Cannot make {name}: {error}") from error
    except (errors.Error, TypeError, ValueError, LookupError, AssertionError) as error:
        if (bare := name.rpartition(":")[2]) in gymnasium.registry:
            raise SteepestError(f"Cannot make {name}: {error}") from error
        # The newest version of each comes last, and so is the one offered.
        newest = {(spec.namespace, spec.name): spec.id for spec in gymnasium.registry.values()}
        raise SteepestError(
            f"There is no environment {name!r}. {did_you_mean(bare, newest.values())} "
            "For one of your own, give MODULE:ID, where importing MODULE registers ID."
        ) from None


class Environments:
    """Copies of one environment, which take and give arrays with a row for each."""

    def __init__(self, make: Callable[[], gymnasium.Env], count: int, spaces: Spaces) -> None:
        self.envs = [make() for _ in range(count)]
        self.spaces = spaces
        if len({id(env.unwrapped) for env in self.envs}) < count:
            raise SteepestError(
                "The env function returned the same environment twice. Make a new one in each call."
            )
        if (found := Spaces.of(self.envs[0])) != spaces:
            raise SteepestError(
                f"The agent was built for {spaces}, but this environment has {found}. "
                "Use the environment that it learned in."
            )

    def reset(self, which: Sequence[int], seeds: Sequence[int | None] = ()) -> np.ndarray:
        """The first observations of new episodes in the environments ``which``."""
        starts = [
            self.envs[at].reset(seed=seed)
            for at, seed in zip(which, seeds or [None] * len(which), strict=True)
        ]
        if not (isinstance(starts[0], tuple) and len(starts[0]) == 2):
            raise SteepestError("The environment's reset() must return (observation, info).")
        return self.spaces.rows([observation for observation, _ in starts])

    def step(self, which: Sequence[int], actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Observations, rewards, and whether each episode terminated, or was cut off.

        Nothing is reset here, so the observation after an episode's last step is its true one.
        """
        envs, named = self.envs, self.spaces.actions(actions)
        try:
            results = [envs[at].step(action) for at, action in zip(which, named, strict=True)]
        except ValueError as error:  # The time limit's wrapper is the first to unpack a step.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise SteepestError(
                "The environment's step() must return "
                "(observation, reward, terminated, truncated, info)."
            ) from error
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        try:
            paid = np.array(rewards, np.float64).reshape(len(results))
        except (ValueError, TypeError):
            paid = np.array([np.asarray(reward, np.float64).item() for reward in rewards])
        if not np.abs(paid).max() < LARGEST_REWARD:
            at = int(np.argmin(np.abs(paid) < LARGEST_REWARD))
            raise SteepestError(
                f"The environment paid a reward of {rewards[at]} for the action {named[at]}. Fix "
                f"its step(): a reward is never NaN or infinite, and is under {LARGEST_REWARD:g}."
            )
        ends = np.array((terminated, truncated), bool)
        return self.spaces.rows(observations), paid, ends[0], ends[1]

    def close(self) -> None:
        for env in self.envs:
            env.close()
