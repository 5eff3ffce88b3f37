"""What an agent does besides learning: act, be evaluated, keep its best policy, and be saved."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import gymnasium
import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.settings import UsesDefaultSettings
from steepest.core.validation import check_number
from steepest.neural.layers.basic import Dense, Layer, Normalize, Weights
from steepest.neural.network import Network, forward
from steepest.report import number
from steepest.rl.animation import Animation, record
from steepest.rl.environments import EnvBatch, EnvSource, make_env, spaces_of
from steepest.rl.episodes import TEST, VALIDATION, EpisodeReturns, Policy, episode_seeds, play
from steepest.rl.history import LearningHistory, PolicyScore
from steepest.rl.spaces import Spaces

_EVALUATION_ENVS = 10
MAX_EPISODES = 1_000_000
# Short episodes are cheap and noisy, so an evaluation goes on until it has taken this many steps.
_MIN_EVALUATION_STEPS = 2000


@functools.cache
def _layers(*widths: int) -> tuple[Layer, ...]:
    hidden = (Dense(width, "relu") for width in widths[:-1])
    return (Normalize(), *hidden, Dense(widths[-1], "linear"))


def q_layers(weights: list[Weights]) -> tuple[Layer, ...]:
    return _layers(*(len(layer["bias"]) for layer in weights[1:]))


def q_network(weights: list[Weights]) -> Callable[[Any], Any]:
    """A function from rows of observations to Q for each action, on NumPy or JAX arrays."""
    return functools.partial(forward, q_layers(weights), weights)


def greedy_policy(weights: list[Weights]) -> Policy:
    q = q_network(weights)
    return lambda observations: q(observations).argmax(1)


class _AgentState:
    """An agent's fitted attributes. In the dataclass they would count as parameters."""

    spaces_: Spaces
    steps_: int
    planned_steps_: int
    history_: LearningHistory
    network_: Network | None
    next_evaluation_: int


@dataclass(eq=False, repr=False)
class Agent(_AgentState, UsesDefaultSettings):
    """A policy for an environment, with the record of how it was learned. See ``DQN``."""

    env: EnvSource
    random_state: int = 0
    _: KW_ONLY
    env_options: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    eval_every: int = 10_000
    eval_episodes: int = 10

    def __post_init__(self) -> None:
        if self.random_state is None:
            self.random_state = int(np.random.default_rng().integers(2**31))
        self._check_settings()
        with contextlib.closing(self.make_env()) as env:
            self.spaces_ = spaces_of(env)
        self.steps_ = self.planned_steps_ = 0
        self.history_ = LearningHistory()
        self.network_ = None
        self.next_evaluation_ = self.eval_every

    def act(self, observation: Any) -> Any:
        """The best action for one observation, as the environment's ``step`` takes it."""
        best = self.q_values(observation).argmax(0, keepdims=True)
        return self.spaces_.decode_actions(best)[0]

    def q_values(self, observation: Any) -> np.ndarray:
        """The learned Q of each action, for one observation."""
        return q_network(self._policy_weights())(self.spaces_.encode([observation]))[0]

    def evaluate(
        self,
        episodes: int = 100,
        random_state: int = 0,
        *,
        at_random: bool = False,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> EpisodeReturns:
        """Play fresh episodes: none was learned from, or used to choose the policy.

        Parameters
        ----------
        episodes : int, default=100
            How many to play.
        random_state : int, default=0
            Seeds their starts.
        at_random : bool, default=False
            Play the same starts with random actions, as a score to beat.
        on_progress : callable, optional
            Is called with the fraction that has been played.
        """
        check_number("episodes", episodes, 1, MAX_EPISODES, whole=True)
        check_number("random_state", random_state, 0, whole=True)
        rng = np.random.default_rng(random_state)

        def random_policy(observations: np.ndarray) -> np.ndarray:
            return rng.integers(self.spaces_.n_actions, size=len(observations))

        policy = random_policy if at_random else greedy_policy(self._policy_weights())
        seeds = episode_seeds(random_state, TEST, episodes)
        envs = EnvBatch(self.make_env, min(episodes, 2 * _EVALUATION_ENVS), self.spaces_)
        with contextlib.closing(envs):
            return play(envs, policy, seeds, lambda played, _: on_progress(played / episodes))

    def animate(self, seed: int = 0) -> Animation:
        """Play the episode that ``seed`` starts, and give it as an ``Animation``."""
        envs = EnvBatch(functools.partial(self.make_env, drawn=True), 1, self.spaces_)
        with contextlib.closing(envs):
            return record(envs, greedy_policy(self._policy_weights()), seed)

    def make_env(self, drawn: bool = False) -> gymnasium.Env:
        return make_env(self.env, self.env_options, self.max_episode_steps, drawn)

    def settings(self) -> dict[str, Any]:
        """The parameters, other than the environment."""
        names = (parameter.name for parameter in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name != "env"}

    def describe(self) -> dict[str, Any]:
        best = self.history_.best
        return {
            "environment": self.env if isinstance(self.env, str) else None,
            "spaces": str(self.spaces_),
            "steps": self.steps_,
            "steps_left": max(0, self.planned_steps_ - self.steps_),
            "kept_step": best.step if best else None,
            "parameters": self.settings(),
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env!r}, {self.steps_:,} steps taken)"

    def _check_settings(self) -> None:
        check_number("random_state", self.random_state, 0, whole=True)
        check_number("max_episode_steps", self.max_episode_steps, 1, whole=True, optional=True)
        check_number("eval_every", self.eval_every, 1, whole=True)
        check_number("eval_episodes", self.eval_episodes, 0, MAX_EPISODES, whole=True)
        if not isinstance(self.env_options, dict):
            raise SteepestError(f"env_options must be a dict; got {self.env_options!r:.60}.")

    def _policy_weights(self) -> list[Weights]:
        if self.network_ is None:
            raise SteepestError("The agent has no policy yet. Call learn(steps), or resume it.")
        return self.network_.weights

    def _plan_steps(self, steps: float | None) -> None:
        if steps is None and not self.planned_steps_:
            raise SteepestError("Say how many steps to learn for, such as learn(100_000).")
        if steps is not None:
            steps = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
            check_number("steps", steps, 1, whole=True)
            self.planned_steps_ = self.steps_ + int(steps)

    def _evaluation_envs(self) -> EnvBatch:
        count = min(max(self.eval_episodes, 1), _EVALUATION_ENVS)
        return EnvBatch(self.make_env, count, self.spaces_)

    def _evaluation_is_due(self) -> bool:
        return self.steps_ >= min(self.next_evaluation_, self.planned_steps_)

    def _env_key(self) -> str:
        """Changes when the environment's settings do."""
        return repr((self.env, self.env_options, self.max_episode_steps))

    def _validate(self, weights: list[Weights], envs: EnvBatch) -> EpisodeReturns:
        """Score a policy. Every call has the same starts, so that the scores are paired."""

        def is_enough(episodes: int, steps: int) -> bool:
            return episodes >= self.eval_episodes and steps >= _MIN_EVALUATION_STEPS

        seeds = episode_seeds(self.random_state, VALIDATION, max(self.eval_episodes, 500))
        return play(envs, greedy_policy(weights), seeds, is_enough)

    def _rescore_best(self, envs: EnvBatch) -> None:
        """Score the kept policy again: a score from an easier environment would never be beaten."""
        if (best := self.history_.best) and self.eval_episodes:
            played = self._validate(self._policy_weights(), envs)
            self.history_.best = _score(best.step, played)

    def _keep_if_best(self, weights: list[Weights], envs: EnvBatch) -> None:
        network = Network(q_layers(weights), weights, (self.spaces_.n_features,))
        history, steps_used = self.history_, 0
        if self.eval_episodes:
            played = self._validate(weights, envs)
            score, steps_used = _score(self.steps_, played), played.lengths.sum()
            history.evaluations.append(score)
            if history.best is None or score.mean >= history.best.mean:
                self.network_, history.best = network, score
        else:
            self.network_, history.best = network, None
        # Delay the next evaluation until learning has taken about twice this one's steps.
        periods = max(1, -(-2 * int(steps_used) // self.eval_every))
        self.next_evaluation_ = (self.steps_ // self.eval_every + periods) * self.eval_every

    def _status(self) -> str:
        return f"step {self.steps_:,}, recent return {number(self.history_.recent_return())}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | _without_code(self.env, self.env_options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | _without_code(state["env"], state["env_options"]))

    def _check_loaded(self) -> None:
        self._check_settings()
        expected = ((self.spaces_.n_features,), (self.spaces_.n_actions,))
        if self.network_ and (self.network_.shapes[0], self.network_.shapes[-1]) != expected:
            raise SteepestError("its network does not fit its environment")

    def _try_out(self) -> None:
        observation = self.spaces_.example()
        if self.network_ is None:
            self.spaces_.encode([observation])
        else:
            self.act(observation)


def _score(step: int, played: EpisodeReturns) -> PolicyScore:
    low, high = played.interval
    return PolicyScore(step=step, mean=played.mean, low=low, high=high)


def _without_code(env: EnvSource, options: dict[str, Any]) -> dict[str, Any]:
    """What a model file may say of an environment: never a function, or a module to import.

    Gymnasium imports MODULE for the id MODULE:ID, and some environments pass an option on as an id.
    """

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        if isinstance(value, str):
            return ":" not in value
        return value is None or isinstance(value, int | float | np.number | np.bool_)

    if not all(map(is_plain, options.values())):
        return {"env": None, "env_options": {}}
    return {"env": env.rpartition(":")[2] if isinstance(env, str) else None, "env_options": options}
