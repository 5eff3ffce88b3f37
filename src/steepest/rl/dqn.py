"""Deep Q-learning, top to bottom: the network, its loss, the soft update, and the loop.

The loop goes in rounds. While the environments take ``ROUND_STEPS`` steps, one compiled call makes
all of the round's updates from earlier steps. Between rounds everything is a NumPy array, so an
interrupted agent can always be saved and resumed.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.saved import Transient
from steepest.core.threads import serial_blas
from steepest.core.validation import check_choice, check_number
from steepest.neural.backend.runtime import check_not_forked
from steepest.neural.layers.basic import Dense, Weights
from steepest.neural.network import initial_weights
from steepest.neural.training.loop import DivergedError
from steepest.neural.training.step import Trainer, TrainState, adam_parts, adam_state, to_numpy
from steepest.rl.agent import Agent, greedy_policy, q_network
from steepest.rl.environments import EnvBatch
from steepest.rl.episodes import TRAINING, episode_seeds
from steepest.rl.learner_state import QLearnerState
from steepest.rl.replay import ReplayBatch, ReplayBuffer, transition_dtype

ROUND_STEPS = 128


class TDContext(NamedTuple):
    """The inputs of the loss that the gradient does not train."""

    target: list[Weights]
    tau: np.float32
    observation_scaling: Weights
    reward_scale: np.ndarray | np.float32


def q_weights(weights: list[Weights], context: TDContext, dueling: bool) -> list[Weights]:
    """The trained weights as those of a plain network, from an observation to Q for each action.

    A duelling head has Q = V + A - mean A. That is linear, so it is applied to the last layer.
    """
    last = weights[-1]
    if dueling:
        last = {
            name: w[..., :1] + w[..., 1:] - w[..., 1:].mean(-1, keepdims=True)
            for name, w in last.items()
        }
    last = {name: w * context.reward_scale for name, w in last.items()}
    return [context.observation_scaling, *weights[:-1], last]


def td_loss(
    weights: list[Weights], batch: ReplayBatch, context: TDContext, double: bool, dueling: bool
) -> jax.Array:
    """The mean of (Q(s, a) - y)², where y = R + γ max Q_target(s′, a′)."""
    online = q_network(q_weights(weights, context, dueling))
    target = q_network(q_weights(context.target, context, dueling))

    next_q = target(batch.next_observation)  # (batch, actions)
    if double:  # The online network picks a′, which avoids the upward bias of the target's max.
        online_next_q = online(batch.next_observation)
        next_q = jnp.where(online_next_q == online_next_q.max(1, keepdims=True), next_q, -jnp.inf)
    y = batch.reward + batch.discount * jax.lax.stop_gradient(next_q.max(1))  # (batch,)

    q = online(batch.observation)  # (batch, actions)
    is_taken = batch.action[:, None] == jnp.arange(q.shape[1])
    errors = jnp.where(is_taken, q - y[:, None], 0) / context.reward_scale
    return (errors**2).sum() / len(y)


def soft_update(weights: list[Weights], context: TDContext) -> TDContext:
    """target ← τ · new + (1 - τ) · target"""
    tau = context.tau
    target = jax.tree.map(lambda new, old: tau * new + (1 - tau) * old, weights, context.target)
    return context._replace(target=target)


@functools.cache
def _trainer(double: bool, dueling: bool) -> Trainer:
    return Trainer(functools.partial(td_loss, double=double, dueling=dueling), after=soft_update)


class _TrainingEpisodes:
    """The training episodes that are under way."""

    def __init__(self, agent: Agent, n_envs: int) -> None:
        self.env_key = agent._env_key()
        self.envs = EnvBatch(agent.make_env, n_envs, agent.spaces_)
        seeds = episode_seeds(agent.random_state, TRAINING, n_envs, agent.steps_)
        self.observations = self.envs.reset(range(n_envs), seeds)
        self.returns, self.ended = np.zeros(n_envs), np.ones(n_envs, bool)


class _DQNState:
    """What learning adds to an agent. In the dataclass these would count as parameters."""

    updates_: int
    _learner: QLearnerState | None
    _replay: ReplayBuffer | None
    _episodes: Transient[_TrainingEpisodes | None] = None


@dataclass(eq=False, repr=False, kw_only=True)
class DQN(Agent, _DQNState):
    """An agent that learns Q for a Gymnasium environment with discrete actions.

    Parameters
    ----------
    env : str or callable
        A Gymnasium id, or a function that makes a new environment.
    random_state : int or None, default=0
        Seeds the weights, the exploration, the mini-batches and the episodes.
    env_options : dict, default={}
        Keywords for the environment.
    max_episode_steps : int, default=None
        A time limit. By default it is the environment's registered one, or else 10,000.
    eval_every : int, default=10000
        The steps between evaluations of the greedy policy. The best policy is kept.
    eval_episodes : int, default=10
        The fewest episodes in an evaluation. With 0 there is none, and the latest policy is kept.
    hidden_layer_sizes : tuple of int, default=(128, 128)
        The units of each ReLU layer.
    gamma : float, default=0.99
        The discount.
    learning_rate : float, default=1e-3
        Adam's step size.
    batch_size : int, default=64
        The transitions in each update.
    update_every : int, default=4
        The environment steps for each update.
    tau : float, default=0.01
        The weight of the online network in each soft update of the target network.
    buffer_size : int, default=100000
        The most transitions that the replay buffer holds.
    learning_starts : int, default=1000
        The transitions that it must have been given before updates are made.
    exploration_steps : int, default=30000
        The steps over which ε, the probability of a random action, falls linearly from 1.
    final_epsilon : float, default=0.01
        The value that ε falls to.
    longest_hold : int, default=8
        A random action is repeated for 1 to this many steps. ε remains the share of random steps.
    double : bool, default=False
        Double Q-learning: the online network picks the action that the target network values.
    dueling : bool, default=False
        Split Q into a state's value and each action's advantage in the last layer.
    n_steps : int, default=3
        The most rewards that a target sums before it bootstraps from Q.
    n_envs : int, default=8
        The copies of the environment that step together.

    Attributes
    ----------
    network_ : Network or None
        The kept policy, from a flat observation to Q for each action.
    steps_ : int
        The environment steps taken, not counting evaluations.
    planned_steps_ : int
        The value of ``steps_`` at which the last call of ``learn`` was to end.
    updates_ : int
        The gradient updates made.
    history_ : LearningHistory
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
        self.updates_, self._learner, self._replay = 0, None, None

    def epsilon(self) -> float:
        """The probability of a random action at the present step."""
        remaining = max(0.0, 1 - self.steps_ / self.exploration_steps)
        return self.final_epsilon + (1 - self.final_epsilon) * remaining

    def learn(
        self, steps: int | None = None, on_progress: Callable[[float, str], None] | None = None
    ) -> "DQN":
        """Take ``steps`` more environment steps, rounded up to a multiple of ``n_envs``.

        With no ``steps``, finish the call that Ctrl-C or an error cut short.
        """
        self._check_settings()
        self._plan_steps(steps)
        check_not_forked()
        rng = np.random.default_rng([self.random_state, self.steps_, 1])
        if self._learner is None:
            self._learner = self._new_learner(rng)
        if self._replay is None or self._replay.n_envs != self.n_envs:
            n_features, self._episodes = self.spaces_.n_features, None
            self._replay = ReplayBuffer.empty(self.buffer_size, n_features, self.n_envs)
        # An error can leave the episodes half stepped, so they are kept only if this call succeeds.
        episodes, self._episodes, replay = self._episodes, None, self._replay
        with serial_blas(), contextlib.closing(self._evaluation_envs()) as evaluation_envs:
            if episodes is None or episodes.env_key != self._env_key():
                episodes = _TrainingEpisodes(self, self.n_envs)
                self._rescore_best(evaluation_envs)
            while self.steps_ < self.planned_steps_:
                learner = self._run_round(self._learner, replay, episodes, rng)
                if self._evaluation_is_due():
                    # The target network is a running mean of the weights, and so plays steadier.
                    target = self._q_weights(learner.target_weights, learner)
                    self._keep_if_best(target, evaluation_envs)
                if on_progress:
                    on_progress(self.steps_ / self.planned_steps_, self._status())
        self._episodes = episodes
        return self

    def _run_round(
        self,
        learner: QLearnerState,
        replay: ReplayBuffer,
        episodes: _TrainingEpisodes,
        rng: np.random.Generator,
    ) -> QLearnerState:
        """Explore while the updates run in the background, and then record both."""
        round_length = max(1, ROUND_STEPS // self.n_envs)  # In steps of each environment.
        length = min(round_length, -(-(self.planned_steps_ - self.steps_) // self.n_envs))
        pending, n_updates = None, 0
        if replay.n_added >= self.learning_starts:
            if not self.updates_:
                learner = _with_scaling(learner, replay.transitions())
            end = self.steps_ + length * self.n_envs
            n_updates = end // self.update_every - self.steps_ // self.update_every
            # Every round samples the same number of batches, so that one shape is compiled.
            shape = (-(-round_length * self.n_envs // self.update_every), self.batch_size)
            batches = replay.sample(rng, shape, self.gamma, self.n_steps)
            pending = self._start_updates(learner, batches, n_updates)
        transitions = self._explore(
            self._q_weights(learner.weights, learner), episodes, length, rng
        )
        if pending is not None:
            learner = _finish_updates(learner, pending)
        self._learner, self.updates_ = learner, self.updates_ + n_updates
        replay.add(transitions)
        self.steps_ += transitions.size
        return learner

    def _explore(
        self,
        weights: list[Weights],
        episodes: _TrainingEpisodes,
        length: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """``length`` ε-greedy steps in each environment, as transitions (length, environments)."""
        shape = (length, self.n_envs)
        transitions = np.empty(shape, transition_dtype(self.spaces_.n_features))
        # Random actions that change at every step cancel out, so each is held for a few steps.
        hold = rng.integers(1, self.longest_hold + 1, self.n_envs)
        held = (np.arange(length)[:, None] // hold, np.arange(self.n_envs))
        explores = (rng.random(shape) < self.epsilon())[held]
        random_actions = rng.integers(self.spaces_.n_actions, size=shape)[held]
        policy, envs = greedy_policy(weights), episodes.envs
        for t, step in enumerate(transitions):
            greedy_actions = policy(episodes.observations)
            actions = np.where(explores[t], random_actions[t], greedy_actions)
            observations, rewards, terminated, truncated = envs.step(range(self.n_envs), actions)
            step["observation"], step["next_observation"] = episodes.observations, observations
            step["action"], step["reward"], step["terminated"] = actions, rewards, terminated
            step["follows"] = ~episodes.ended & (actions == greedy_actions)
            episodes.returns += rewards
            episodes.observations, episodes.ended = observations, terminated | truncated
            if ended := episodes.ended.nonzero()[0].tolist():
                self.history_.add_episodes(self.steps_ + t * self.n_envs, episodes.returns[ended])
                episodes.observations[ended], episodes.returns[ended] = envs.reset(ended), 0
        return transitions

    def _start_updates(
        self, learner: QLearnerState, batches: ReplayBatch, count: int
    ) -> TrainState:
        """Start updates on the first ``count`` batches. Reading the result waits for them."""
        adam = adam_state(
            learner.adam_steps, learner.adam_first_moments, learner.adam_second_moments
        )
        state = TrainState(
            model=learner.weights, optimizer_state=adam, context=self._context(learner)
        )
        trainer = _trainer(self.double, self._is_dueling(learner))
        return trainer.run(state, batches, self.learning_rate, count)[0]

    def _new_learner(self, rng: np.random.Generator) -> QLearnerState:
        n_features, n_outputs = self.spaces_.n_features, self.spaces_.n_actions + self.dueling
        layers = tuple(map(Dense, (*self.hidden_layer_sizes, n_outputs)))
        weights = initial_weights(layers, (n_features,), rng)
        return QLearnerState(
            weights=weights,
            target_weights=jax.tree.map(np.copy, weights),
            adam_steps=np.zeros((), np.int32),
            adam_first_moments=jax.tree.map(np.zeros_like, weights),
            adam_second_moments=jax.tree.map(np.zeros_like, weights),
            observation_scaling={
                "mean": np.zeros(n_features, np.float32),
                "variance": np.ones(n_features, np.float32),
            },
            reward_scale=np.float32(1),
        )

    def _context(self, learner: QLearnerState) -> TDContext:
        return TDContext(
            target=learner.target_weights,
            tau=np.float32(self.tau),
            observation_scaling=learner.observation_scaling,
            reward_scale=learner.reward_scale,
        )

    def _is_dueling(self, learner: QLearnerState) -> bool:
        """Read from the weights, because ``dueling`` may have been changed since they were made."""
        return len(learner.weights[-1]["bias"]) > self.spaces_.n_actions

    def _q_weights(self, weights: list[Weights], learner: QLearnerState) -> list[Weights]:
        if not np.isfinite(weights[-1]["bias"]).all():
            raise DivergedError("Learning diverged. Start again with a lower learning_rate.")
        return q_weights(weights, self._context(learner), self._is_dueling(learner))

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
        for name, maximum in (("batch_size", 8192), ("n_steps", 100), ("n_envs", ROUND_STEPS)):
            check_number(name, getattr(self, name), 1, maximum, whole=True)
        check_number("buffer_size", self.buffer_size, ROUND_STEPS, whole=True)
        for name in ("double", "dueling"):
            check_choice(name, getattr(self, name), (True, False))

    def __getstate__(self) -> dict[str, Any]:
        """The replay buffer is large, so it is saved only while there are planned steps left."""
        state = super().__getstate__()
        state.pop("_episodes", None)
        return state if self.steps_ < self.planned_steps_ else state | {"_replay": None}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        n_features = self.spaces_.n_features
        if self._learner is not None:
            self._learner.check_shapes(n_features, self.spaces_.n_actions)
        if self._replay is not None and self._replay.ring.dtype != transition_dtype(n_features):
            raise SteepestError("its replay buffer does not fit its environment")


def _finish_updates(learner: QLearnerState, pending: TrainState) -> QLearnerState:
    weights, adam, context = to_numpy(pending)
    steps, first_moments, second_moments = adam_parts(adam)
    return learner._replace(
        weights=weights,
        target_weights=context.target,
        adam_steps=steps,
        adam_first_moments=first_moments,
        adam_second_moments=second_moments,
    )


def _with_scaling(learner: QLearnerState, transitions: np.ndarray) -> QLearnerState:
    """Scale observations and rewards by the first transitions, so that their units do not matter.

    A feature is centred and divided by half its range, unless it only takes 0 and 1.
    """
    observations = transitions["observation"].astype(np.float64)
    mean, spread = observations.mean(0), np.ptp(observations, axis=0) / 2
    is_binary = ((observations == 0) | (observations == 1)).all(0)
    spread = np.where(is_binary, 1, np.where(spread > 1e-15, spread, np.maximum(abs(mean), 1)))
    rewards = np.abs(transitions["reward"])
    return learner._replace(
        observation_scaling={
            "mean": np.float32(mean * ~is_binary),
            "variance": np.float32(spread**2),
        },
        reward_scale=np.float32(rewards[rewards > 0].mean() if rewards.any() else 1),
    )
