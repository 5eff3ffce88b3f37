"""Train an agent and score it on fresh episodes; or score a saved one."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_number
from steepest.jobs.agent.result import AgentEvaluation, AgentResult
from steepest.jobs.running import timed_job
from steepest.rl import DQN
from steepest.rl.agent import MAX_EPISODES
from steepest.storage import load

_DEFAULT_STEPS = 300_000
EnvSpec = str | Callable[..., gymnasium.Env]


@timed_job
def train_agent(
    env: EnvSpec | DQN,
    *,
    steps: int | None = None,
    params: dict[str, Any] | None = None,
    env_options: dict[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> AgentResult:
    """Train an agent by deep Q-learning, and score it on fresh ``episodes`` beside random actions.

    Parameters
    ----------
    env : str, callable or DQN
        A Gymnasium id, or a function that makes an environment. Or an agent to go on training,
        which keeps its own parameters, options and seed.
    steps : int, default=None
        Environment steps to take. ``None`` is 300,000, or what a stopped agent has left.
    params : dict, default=None
        Parameters of ``DQN``.
    env_options : dict, default=None
        Keywords for the environment.
    episodes : int, default=100
        How many episodes to score the agent on.
    """
    on_progress = on_progress or no_progress
    check_number("`episodes`", episodes, 1, MAX_EPISODES, whole=True)
    if isinstance(env, DQN) and (params or env_options or seed):
        raise SteepestError(
            "An agent keeps its `params`, `env_options` and `seed`. Leave them out."
        )
    agent = env if isinstance(env, DQN) else new_agent(env, seed, env_options or {}, params or {})
    if steps is None and agent.steps_ >= agent.planned_steps_:
        steps = _DEFAULT_STEPS
    agent.learn(steps, on_progress)
    evaluation = evaluate_agent(agent, episodes, agent.random_state, on_progress)
    on_progress(1, "Drawing an episode")
    try:
        evaluation.animate()
    except SteepestError as error:
        evaluation.animation_error = str(error)
    return AgentResult(model=agent, played=evaluation, seed=agent.random_state)


def evaluate_agent(
    agent: DQN, episodes: int, seed: int, on_progress: OnProgress
) -> AgentEvaluation:
    """Play fresh episodes with the agent, and with random actions from the same starts."""
    greedy = agent.evaluate(episodes, seed, on_progress=lambda done: on_progress(done, "Playing"))
    with contextlib.closing(agent.make_env()) as env:
        reward_threshold = getattr(env.spec, "reward_threshold", None)
    return AgentEvaluation(
        agent=agent,
        episodes=greedy,
        random_episodes=agent.evaluate(episodes, seed, at_random=True),
        goal=reward_threshold,
    )


def new_agent(
    env: EnvSpec | None, seed: int, env_options: dict[str, Any], params: dict[str, Any]
) -> DQN:
    known = {field.name for field in dataclasses.fields(DQN)}
    known -= {"env", "env_options", "random_state"}
    for name in params.keys() - known:
        raise SteepestError(f"DQN has no parameter {name!r}. {did_you_mean(name, sorted(known))}")
    return DQN(env, seed, env_options=env_options, **params)


def load_agent(path: Path, env: str | None, env_options: dict[str, Any]) -> DQN:
    """A saved agent. ``env`` replaces its environment, and ``env_options`` add to its own."""
    agent = load(path)
    if not isinstance(agent, DQN):
        raise SteepestError(
            f"{path} holds a {type(agent).__name__}, not an agent. "
            "Give a model that 'steepest agent train' saved."
        )
    if env and agent.env and env.rpartition(":")[2] != agent.env:
        agent.env_options = {}  # They were for another environment.
    agent.env, agent.env_options = env or agent.env, agent.env_options | env_options
    return agent
