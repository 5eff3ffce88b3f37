"""Make Gymnasium environments, step several together, and check what they give back."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from steepest.core.errors import MissingExtraError, SteepestError, did_you_mean
from steepest.rl.spaces import Spaces

# An environment that declares no time limit gets this one, so that every evaluation ends.
_DEFAULT_TIME_LIMIT = 10_000
_MAX_REWARD = 1e30
INSTALL_LANDER = "In steepest's source folder, run: pip install '.[lander]'"

# A Gymnasium id, or a function that makes an environment. A model file saves a function as None.
EnvSource = str | Callable[..., gymnasium.Env] | None


def make_env(
    env: EnvSource, options: dict[str, Any], max_episode_steps: int | None, drawn: bool = False
) -> gymnasium.Env:
    """A new environment from an id or a function. If ``drawn``, ``render()`` gives pictures."""
    if env is None:
        raise SteepestError(
            "The model file does not hold this agent's environment, because it was made by code. "
            'Name it with `env="MODULE:ID"`, or in Python set agent.env to its id or function.'
        )
    if isinstance(env, str):
        instance = _make_registered(env, {"max_episode_steps": max_episode_steps} | options)
    elif callable(env):
        instance = env(**options)
    else:
        raise SteepestError(
            "env must be a Gymnasium id or a function that makes a new environment, such as "
            f"lambda: gymnasium.make('CartPole-v1'), because several run together; got {env!r:.60}."
        )
    if not isinstance(instance, gymnasium.Env):
        raise SteepestError(f"The env function must return a gymnasium.Env; got {instance!r:.60}.")
    if drawn:
        if "rgb_array" not in instance.metadata.get("render_modes", ()):
            raise SteepestError("The environment draws nothing: it has no render mode 'rgb_array'.")
        if isinstance(env, str):
            instance.close()
            return make_env(env, options | {"render_mode": "rgb_array"}, max_episode_steps)
        instance.unwrapped.render_mode = "rgb_array"
    if max_episode_steps or not getattr(instance.spec, "max_episode_steps", None):
        return gymnasium.wrappers.TimeLimit(instance, max_episode_steps or _DEFAULT_TIME_LIMIT)
    return instance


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
        if (env_id := name.rpartition(":")[2]) in gymnasium.registry:
            raise SteepestError(f"Cannot make {name}: {error}") from error
        # The newest version of each comes last, and so is the one offered.
        newest = {(spec.namespace, spec.name): spec.id for spec in gymnasium.registry.values()}
        raise SteepestError(
            f"There is no environment {name!r}. {did_you_mean(env_id, newest.values())} "
            "For one of your own, give MODULE:ID, where importing MODULE registers ID."
        ) from None


def spaces_of(env: gymnasium.Env) -> Spaces:
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), spaces.Space):
            raise SteepestError(f"The environment has no {name}. Set it to a Gymnasium space.")
    sizes, starts = _action_components(env.action_space)
    env_spaces = Spaces(
        observation=_observation_spec(env.observation_space),
        action_shape=env.action_space.shape or (),
        action_sizes=sizes,
        action_starts=starts,
    )
    env_spaces._check_loaded()
    return env_spaces


def _action_components(space: spaces.Space) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),), (int(space.start),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    problem = "continuous actions" if isinstance(space, spaces.Box) else "compound actions"
    raise SteepestError(
        f"The environment has {problem}, {space!s:.80}, but DQN chooses among a fixed list. Use "
        "one with a Discrete action space, or wrap this one in gymnasium.wrappers.DiscretizeAction."
    )


def _observation_spec(space: spaces.Space) -> tuple:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return ("numbers", tuple(map(int, space.shape)))
    if isinstance(space, spaces.Discrete):
        return ("choices", (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        return ("choices", tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist()))
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return ("parts", tuple((key, _observation_spec(part)) for key, part in parts))
    raise SteepestError(
        f"DQN needs observations of a fixed size, not a {type(space).__name__} space. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
    )


class EnvBatch:
    """Copies of one environment. Observations, actions and rewards have a row for each."""

    def __init__(self, make: Callable[[], gymnasium.Env], count: int, spaces: Spaces) -> None:
        self.envs = [make() for _ in range(count)]
        self.spaces = spaces
        if len({id(env.unwrapped) for env in self.envs}) < count:
            raise SteepestError(
                "The env function returned the same environment twice. Make a new one in each call."
            )
        if (actual := spaces_of(self.envs[0])) != spaces:
            raise SteepestError(
                f"The agent was built for {spaces}, but this environment has {actual}. "
                "Use the environment that it learned in."
            )

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None] = ()) -> np.ndarray:
        """The first observations of new episodes in the environments ``indices``."""
        results = [
            self.envs[index].reset(seed=seed)
            for index, seed in zip(indices, seeds or [None] * len(indices), strict=True)
        ]
        if not (isinstance(results[0], tuple) and len(results[0]) == 2):
            raise SteepestError("The environment's reset() must return (observation, info).")
        return self.spaces.encode([observation for observation, _ in results])

    def step(self, indices: Sequence[int], actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Observations, rewards, and whether each episode terminated or was truncated.

        Nothing is reset here, so the observation after an episode's last step is its true one.
        """
        envs, env_actions = self.envs, self.spaces.decode_actions(actions)
        try:
            results = [
                envs[index].step(action) for index, action in zip(indices, env_actions, strict=True)
            ]
        except ValueError as error:  # Gymnasium's TimeLimit unpacks the result before we can.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise SteepestError(
                "The environment's step() must return "
                "(observation, reward, terminated, truncated, info)."
            ) from error
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        try:
            reward_array = np.array(rewards, np.float64).reshape(len(results))
        except (ValueError, TypeError):
            reward_array = np.array([np.asarray(reward, np.float64).item() for reward in rewards])
        if not np.abs(reward_array).max() < _MAX_REWARD:
            index = int(np.argmin(np.abs(reward_array) < _MAX_REWARD))
            raise SteepestError(
                f"The environment paid a reward of {rewards[index]} for the action "
                f"{env_actions[index]}. Fix its step(): a reward is never NaN or infinite, and is "
                f"under {_MAX_REWARD:g}."
            )
        ends = np.array((terminated, truncated), bool)
        return self.spaces.encode(observations), reward_array, ends[0], ends[1]

    def close(self) -> None:
        for env in self.envs:
            env.close()
