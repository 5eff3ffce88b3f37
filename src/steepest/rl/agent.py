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
from steepest.core.validation import check_number
from steepest.neural.layers.basic import Dense, Layer, Normalize, Weights
from steepest.neural.network import Network, forward
from steepest.report import number
from steepest.rl.environments import Environments, make_env
from steepest.rl.episodes import CHOOSING, SCORING, EpisodeReturns, Policy, episode_seeds, play
from steepest.rl.history import Progress, Score
from steepest.rl.spaces import Spaces

PLAYED_TOGETHER = 10
MOST_EPISODES = 1_000_000
# Short episodes are cheap and noisy, so an evaluation goes on until it has taken this many steps.
EVALUATION_STEPS = 2000


@functools.cache
def _layers(*widths: int) -> tuple[Layer, ...]:
    hidden = (Dense(width, "relu") for width in widths[:-1])
    return (Normalize(), *hidden, Dense(widths[-1], "linear"))


def q_layers(weights: list[Weights]) -> tuple[Layer, ...]:
    return _layers(*(len(layer["bias"]) for layer in weights[1:]))


def q_network(weights: list[Weights]) -> Callable[[Any], Any]:
    """A function from rows of observations to Q for each action, on NumPy or JAX arrays."""
    return functools.partial(forward, q_layers(weights), weights)


def greedy(weights: list[Weights]) -> Policy:
    q = q_network(weights)
    return lambda observations: q(observations).argmax(1)


@dataclass(eq=False, repr=False)
class Agent:
    """A policy for an environment, with the record of how it was learned. See ``DQN``."""

    env: str | Callable[..., gymnasium.Env] | None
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
            self.spaces_ = Spaces.of(env)
        self.steps_ = self.planned_steps_ = 0
        self.history_ = Progress()
        self.network_: Network | None = None
        self.next_evaluation_ = self.eval_every
        self._start_empty()

    def act(self, observation: Any) -> Any:
        """The best action for one observation, as the environment's ``step`` takes it."""
        return self.spaces_.actions(self.q_values(observation).argmax(0, keepdims=True))[0]

    def q_values(self, observation: Any) -> np.ndarray:
        """The learned Q of each action, for one observation."""
        return q_network(self._kept())(self.spaces_.rows([observation]))[0]

    def evaluate(
        self,
        episodes: int = 100,
        random_state: int = 0,
        *,
        at_random: bool = False,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> EpisodeReturns:
        """Play fresh episodes: none was learned from, or used to choose the policy.

        ``at_random`` plays the same starts with random actions, as a score to beat.
        """
        check_number("episodes", episodes, 1, MOST_EPISODES, whole=True)
        check_number("random_state", random_state, 0, whole=True)
        rng = np.random.default_rng(random_state)

        def guess(observations: np.ndarray) -> np.ndarray:
            return rng.integers(self.spaces_.n_actions, size=len(observations))

        policy = guess if at_random else greedy(self._kept())
        seeds = episode_seeds(random_state, SCORING, episodes)
        envs = Environments(self.make_env, min(episodes, 2 * PLAYED_TOGETHER), self.spaces_)
        with contextlib.closing(envs):
            return play(envs, policy, seeds, lambda played, _: on_progress(played / episodes))

    def animate(self, seed: int = 0) -> Any:
        """Play the episode that ``seed`` starts, and give it as an ``Animation``."""
        from steepest.rl.animation import record

        envs = Environments(functools.partial(self.make_env, drawn=True), 1, self.spaces_)
        with contextlib.closing(envs):
            return record(envs, greedy(self._kept()), seed)

    def make_env(self, drawn: bool = False) -> gymnasium.Env:
        return make_env(self.env, self.env_options, self.max_episode_steps, drawn)

    def settings(self) -> dict[str, Any]:
        """The parameters, other than the environment."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)[1:]}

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
        check_number("eval_episodes", self.eval_episodes, 0, MOST_EPISODES, whole=True)
        if not isinstance(self.env_options, dict):
            raise SteepestError(f"env_options must be a dict; got {self.env_options!r:.60}.")

    def _kept(self) -> list[Weights]:
        if self.network_ is None:
            raise SteepestError("The agent has no policy yet. Call learn(steps), or resume it.")
        return self.network_.weights

    def _plan(self, steps: float | None) -> None:
        if steps is None and not self.planned_steps_:
            raise SteepestError("Say how many steps to learn for, such as learn(100_000).")
        if steps is not None:
            steps = int(steps) if isinstance(steps, float) and steps.is_integer() else steps
            check_number("steps", steps, 1, whole=True)
            self.planned_steps_ = self.steps_ + int(steps)

    def _judges(self) -> Environments:
        count = min(max(self.eval_episodes, 1), PLAYED_TOGETHER)
        return Environments(self.make_env, count, self.spaces_)

    def _evaluation_is_due(self) -> bool:
        return self.steps_ >= min(self.next_evaluation_, self.planned_steps_)

    def _world(self) -> str:
        return repr((self.env, self.env_options, self.max_episode_steps))

    def _judge(self, weights: list[Weights], judges: Environments) -> EpisodeReturns:
        """Play from the same starts each time, so that luck differs as little as it can."""

        def enough(episodes: int, steps: int) -> bool:
            return episodes >= self.eval_episodes and steps >= EVALUATION_STEPS

        seeds = episode_seeds(self.random_state, CHOOSING, max(self.eval_episodes, 500))
        return play(judges, greedy(weights), seeds, enough)

    def _score_kept_again(self, judges: Environments) -> None:
        """The environment may have changed: a score from an easier one would never be beaten."""
        if (best := self.history_.best) and self.eval_episodes:
            played = self._judge(self._kept(), judges)
            self.history_.best = Score(best.step, played.mean, *played.interval)

    def _keep_if_best(self, weights: list[Weights], judges: Environments) -> None:
        network = Network(q_layers(weights), weights, (self.spaces_.n_features,))
        history, spent = self.history_, 0
        if self.eval_episodes:
            played = self._judge(weights, judges)
            score, spent = Score(self.steps_, played.mean, *played.interval), played.lengths.sum()
            history.evaluations.append(score)
            if history.best is None or score.mean >= history.best.mean:
                self.network_, history.best = network, score
        else:
            self.network_, history.best = network, None
        # Long episodes put the next evaluation off, so that most steps go to learning.
        periods = max(1, -(-2 * int(spent) // self.eval_every))
        self.next_evaluation_ = (self.steps_ // self.eval_every + periods) * self.eval_every

    def _status(self) -> str:
        return f"step {self.steps_:,}, recent return {number(self.history_.recent_return())}"

    def _start_empty(self) -> None:
        """Set the private attributes, which are not saved as they stand."""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return state | _without_code(self.env, self.env_options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | _without_code(state["env"], state["env_options"]))
        self._start_empty()

    def _check_loaded(self) -> None:
        self._check_settings()
        ends = ((self.spaces_.n_features,), (self.spaces_.n_actions,))
        if self.network_ and (self.network_.shapes[0], self.network_.shapes[-1]) != ends:
            raise SteepestError("its network does not fit its environment")


def _without_code(env: Any, options: dict[str, Any]) -> dict[str, Any]:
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
