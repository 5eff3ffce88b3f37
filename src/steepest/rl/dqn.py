"""Deep Q-learning, top to bottom: the network, its loss, the soft update, and the loop.

The loop goes in rounds. While the environments take ``ROUND`` steps, one compiled call makes all of
the round's updates from earlier steps. Between rounds everything is a NumPy array, so an
interrupted agent is always whole.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from steepest.core.threads import serial_blas
from steepest.core.validation import check_choice, check_number
from steepest.neural.fitting import DivergedError
from steepest.neural.layers.basic import Dense, Weights
from steepest.neural.network import Network, starting_weights
from steepest.neural.training.step import ADAM, Trainer, TrainState, to_numpy
from steepest.rl.agent import Agent, greedy, q_network
from steepest.rl.environments import Environments
from steepest.rl.episodes import TRAINING, episode_seeds
from steepest.rl.history import Progress
from steepest.rl.replay import Batch, Replay, step_type
from steepest.rl.spaces import Spaces

ROUND = 128


class Context(NamedTuple):
    """What the gradient leaves alone. ``units`` is for the network's first layer, Normalize."""

    target: list[Weights]
    tau: np.float32
    units: Weights
    reward_unit: np.float32


def q_weights(weights: list[Weights], context: Context, dueling: bool) -> list[Weights]:
    """The trained weights as those of a plain network, from an observation to Q for each action.

    A duelling head has Q = V + A - mean A. That is linear, so it is applied to the last layer.
    """
    last = weights[-1]
    if dueling:
        last = {
            name: w[..., :1] + w[..., 1:] - w[..., 1:].mean(-1, keepdims=True)
            for name, w in last.items()
        }
    last = {name: w * context.reward_unit for name, w in last.items()}
    return [context.units, *weights[:-1], last]


def td_loss(
    weights: list[Weights], batch: Batch, context: Context, double: bool, dueling: bool
) -> jax.Array:
    """The mean of (Q(s, a) - y)², where y = R + γ max Q_target(s′, a′)."""
    online = q_network(q_weights(weights, context, dueling))
    target = q_network(q_weights(context.target, context, dueling))

    later_q = target(batch.later_observation)  # (batch, actions)
    if double:  # The online network picks a′, so the target's own errors are not maximised over.
        picker = online(batch.later_observation)
        later_q = jnp.where(picker == picker.max(1, keepdims=True), later_q, -jnp.inf)
    y = batch.reward + batch.discount * jax.lax.stop_gradient(later_q.max(1))  # (batch,)

    q = online(batch.observation)  # (batch, actions)
    taken = batch.action[:, None] == jnp.arange(q.shape[1])
    errors = jnp.where(taken, q - y[:, None], 0) / context.reward_unit
    return (errors**2).sum() / len(y)


def soft_update(weights: list[Weights], context: Context) -> Context:
    """target ← τ · new + (1 - τ) · target"""
    tau = context.tau
    mixed = jax.tree.map(lambda new, old: tau * new + (1 - tau) * old, weights, context.target)
    return context._replace(target=mixed)


@functools.cache
def _trainer(double: bool, dueling: bool) -> Trainer:
    return Trainer(functools.partial(td_loss, double=double, dueling=dueling), after=soft_update)


class _SavedLearning(TypedDict):
    spaces_: Spaces
    steps_: int
    planned_steps_: int
    history_: Progress
    network_: Network | None
    next_evaluation_: int
    updates_: int
    learner: NotRequired[dict[str, Any]]
    replay: NotRequired[tuple[int, Any]]


@dataclass(eq=False, repr=False, kw_only=True)
class DQN(Agent):
    """An agent that learns Q for a Gymnasium environment with discrete actions.

    Parameters
    ----------
    env, env_options
        A Gymnasium id, or a function that makes a new environment; and keywords for either.
    max_episode_steps
        A time limit. By default it is the environment's registered one, or else 10,000.
    eval_every, eval_episodes
        Steps between evaluations of the greedy policy, and the fewest episodes in each. The best
        policy is kept; with ``eval_episodes=0``, the latest is.
    hidden_layer_sizes, dueling
        The ReLU layers, and whether the last layer splits Q into a value and advantages.
    gamma, tau
        The discount, and the share of the new weights in each soft update of the target network.
    update_every
        Environment steps for each update on a mini-batch of ``batch_size``, with Adam.
    buffer_size, learning_starts
        The most steps that the replay buffer holds, and the fewest with which updates are made.
    exploration_steps, final_epsilon
        The chance ε of a random action falls from 1 to ``final_epsilon`` over these steps.
    longest_hold
        A random action is repeated for 1 to this many steps. ε remains the share of random steps.
    double, n_steps
        Double Q-learning, and the most rewards that are summed before Q takes over in a target.
    n_envs
        How many copies of the environment step together.

    Attributes
    ----------
    network_
        The kept policy, from a flat observation to Q for each action.
    steps_, planned_steps_, updates_
        Environment steps taken and asked for, not counting evaluations; and updates made.
    history_
        The returns of training episodes and evaluations, with ``chart()``.
    """

    hidden_layer_sizes: tuple[int, ...] = (128, 128)
    gamma: float = 0.99
    learning_rate: float = 1e-3
    batch_size: int = 64
    update_every: int = 4
    tau: float = 0.01
    buffer_size: int = 100_000
    learning_starts: int = 1000
    exploration_steps: int = 30_000
    final_epsilon: float = 0.01
    longest_hold: int = 8
    double: bool = False
    dueling: bool = False
    n_steps: int = 3
    n_envs: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.updates_ = 0

    def _start_empty(self) -> None:
        self._state: Any = None
        self._replay: Any = None
        self._run: _Run | None = None

    def epsilon(self) -> float:
        """The chance of a random action at the present step."""
        left = max(0.0, 1 - self.steps_ / self.exploration_steps)
        return self.final_epsilon + (1 - self.final_epsilon) * left

    def learn(
        self, steps: int | None = None, on_progress: Callable[[float, str], None] | None = None
    ) -> "DQN":
        """Take ``steps`` more environment steps, rounded up to a multiple of ``n_envs``.

        With no ``steps``, finish the call that Ctrl-C or an error cut short.
        """
        self._check_settings()
        self._plan(steps)
        rng = np.random.default_rng([self.random_state, self.steps_, 1])
        self._prepare(rng)
        # The episodes under way are fit to go on with only if this call succeeds.
        run, self._run = self._run, None
        with serial_blas(), contextlib.closing(self._judges()) as judges:
            if run is None or run.world != self._world():
                run = _Run(self)
                self._score_kept_again(judges)
            while self.steps_ < self.planned_steps_:
                turns = min(self._turns(), -(-(self.planned_steps_ - self.steps_) // self.n_envs))
                updated, count = self._start_updates(turns * self.n_envs, rng)
                taken = self._explore(run, turns, rng)
                self._state, self.updates_ = to_numpy(updated), self.updates_ + count
                self._replay.add(taken)
                self.steps_ += taken.size
                if self._evaluation_is_due():
                    # The target network is a running mean of the weights, and so plays steadier.
                    self._keep_if_best(self._q_weights(self._state.context.target), judges)
                if on_progress:
                    on_progress(self.steps_ / self.planned_steps_, self._status())
        self._run = run
        return self

    def _explore(self, run: "_Run", turns: int, rng: np.random.Generator) -> np.ndarray:
        """A round of ε-greedy steps, shaped (turns, environments)."""
        steps = np.empty((turns, self.n_envs), step_type(self.spaces_.n_features))
        # Random actions that change at every step cancel out, so each is held for a few steps.
        hold = rng.integers(1, self.longest_hold + 1, self.n_envs)
        held = (np.arange(turns)[:, None] // hold, np.arange(self.n_envs))
        explores = (rng.random((turns, self.n_envs)) < self.epsilon())[held]
        guesses = rng.integers(self.spaces_.n_actions, size=(turns, self.n_envs))[held]
        policy = greedy(self._q_weights(self._state.model))
        everyone = range(self.n_envs)
        for turn, step in enumerate(steps):
            best = policy(run.observations)
            actions = np.where(explores[turn], guesses[turn], best)
            observations, rewards, terminated, truncated = run.envs.step(everyone, actions)
            step["observation"], step["next_observation"] = run.observations, observations
            step["action"], step["reward"], step["terminated"] = actions, rewards, terminated
            step["follows"] = ~run.ended & (actions == best)
            run.returns += rewards
            run.observations, run.ended = observations, terminated | truncated
            if ended := run.ended.nonzero()[0].tolist():
                self.history_.add_episodes(self.steps_ + turn * self.n_envs, run.returns[ended])
                run.observations[ended], run.returns[ended] = run.envs.reset(ended), 0
        return steps

    def _start_updates(self, steps: int, rng: np.random.Generator) -> tuple[TrainState, int]:
        """Start the updates for the next ``steps``, and count them. Reading the state waits."""
        if self._replay.added < self.learning_starts:
            return self._state, 0
        if not self.updates_:
            self._measure_units()
        count = (self.steps_ + steps) // self.update_every - self.steps_ // self.update_every
        most = -(-self._turns() * self.n_envs // self.update_every)  # One shape compiles once.
        batches = self._replay.sample(rng, (most, self.batch_size), self.gamma, self.n_steps)
        trainer = _trainer(self.double, self._is_dueling())
        return trainer.run(self._state, batches, self.learning_rate, count)[0], count

    def _measure_units(self) -> None:
        """Scale observations and rewards by the first steps, so that their units do not matter."""
        steps = self._replay.steps()
        seen, rewards = steps["observation"].astype(np.float64), np.abs(steps["reward"])
        mean, spread = seen.mean(0), np.ptp(seen, axis=0) / 2
        is_flag = ((seen == 0) | (seen == 1)).all(0)
        spread = np.where(is_flag, 1, np.where(spread > 1e-15, spread, np.maximum(abs(mean), 1)))
        units = {"mean": np.float32(mean * ~is_flag), "variance": np.float32(spread**2)}
        reward_unit = np.float32(rewards[rewards > 0].mean() if rewards.any() else 1)
        context = self._state.context._replace(units=units, reward_unit=reward_unit)
        self._state = self._state._replace(context=context)

    def _prepare(self, rng: np.random.Generator) -> None:
        features, actions = self.spaces_.n_features, self.spaces_.n_actions
        if self._state is None:
            layers = tuple(map(Dense, (*self.hidden_layer_sizes, actions + self.dueling)))
            weights = starting_weights(layers, (features,), rng)
            units = {"mean": np.zeros(features, "f4"), "variance": np.ones(features, "f4")}
            context = Context(weights, np.float32(0), units, np.float32(1))
            self._state = to_numpy(_trainer(self.double, self.dueling).start(weights, context))
        context = self._state.context._replace(tau=np.float32(self.tau))
        self._state = self._state._replace(context=context)
        if self._replay is None or self._replay.n_envs != self.n_envs:
            self._replay, self._run = Replay(self.buffer_size, features, self.n_envs), None

    def _turns(self) -> int:
        return max(1, ROUND // self.n_envs)

    def _is_dueling(self) -> bool:
        return len(self._state.model[-1]["bias"]) > self.spaces_.n_actions

    def _q_weights(self, weights: list[Weights]) -> list[Weights]:
        if not np.isfinite(weights[-1]["bias"]).all():
            raise DivergedError("Learning diverged. Start again with a lower learning_rate.")
        return q_weights(weights, self._state.context, self._is_dueling())

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(sizes := self.hidden_layer_sizes, tuple):
            self.hidden_layer_sizes = tuple(sizes) if isinstance(sizes, list) else (sizes,)
        for size in self.hidden_layer_sizes:
            check_number("Each of hidden_layer_sizes", size, 1, 8192, whole=True)
        for name in ("gamma", "final_epsilon"):
            check_number(name, getattr(self, name), 0, 1)
        for name in ("tau", "learning_rate"):
            check_number(name, getattr(self, name), 0, 1, above=True)
        for name in ("update_every", "exploration_steps", "learning_starts", "longest_hold"):
            check_number(name, getattr(self, name), 1, whole=True)
        for name, most in (("batch_size", 8192), ("n_steps", 100), ("n_envs", ROUND)):
            check_number(name, getattr(self, name), 1, most, whole=True)
        check_number("buffer_size", self.buffer_size, ROUND, whole=True)
        for name in ("double", "dueling"):
            check_choice(name, getattr(self, name), (True, False))

    def __getstate__(self) -> _SavedLearning:  # type: ignore[override]
        """The replay buffer is large, so it is saved only while there are planned steps left."""
        state = super().__getstate__()
        if self._state is not None:
            weights, optimizer_state, context = self._state
            state["learner"] = context._asdict() | {
                "weights": weights,
                "adam": jax.tree.leaves(optimizer_state),
            }
        if self._replay is not None and self.steps_ < self.planned_steps_:
            state["replay"] = (self._replay.n_envs, self._replay.steps())
        return cast(_SavedLearning, state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        learner, replay = state.pop("learner", None), state.pop("replay", None)
        super().__setstate__(state)
        if learner:
            weights, adam = learner["weights"], learner["adam"]
            context = Context(*(learner[name] for name in Context._fields))
            layout = jax.tree.structure(jax.eval_shape(ADAM.init, weights))
            self._state = TrainState(weights, jax.tree.unflatten(layout, adam), context)
        if replay:
            self._replay = Replay(self.buffer_size, self.spaces_.n_features, replay[0])
            self._replay.add(replay[1])


class _Run:
    """The training episodes that are under way."""

    def __init__(self, agent: DQN) -> None:
        count, self.world = agent.n_envs, agent._world()
        self.envs = Environments(agent.make_env, count, agent.spaces_)
        seeds = episode_seeds(agent.random_state, TRAINING, count, agent.steps_)
        self.observations = self.envs.reset(range(count), seeds)
        self.returns, self.ended = np.zeros(count), np.ones(count, bool)
