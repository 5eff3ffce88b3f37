"""Train an agent and score it on fresh episodes; or score a saved one."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.validation import check_number
from steepest.jobs.results import Reported, Result, Score
from steepest.report import (
    Callout,
    Histogram,
    Picture,
    Report,
    ReportTable,
    Section,
    Stat,
    Stats,
    count,
    number,
)
from steepest.rl import DQN
from steepest.rl.agent import MOST_EPISODES
from steepest.rl.animation import Animation
from steepest.rl.episodes import EpisodeReturns
from steepest.storage import load

GIF = "episode.gif"
DEFAULT_STEPS = 300_000
OnProgress = Callable[[float, str], None]


def new_agent(env: Any, seed: int, options: dict[str, Any], settings: dict[str, Any]) -> DQN:
    names = {one.name for one in dataclasses.fields(DQN)} - {"env", "env_options", "random_state"}
    for name in settings.keys() - names:
        raise SteepestError(f"DQN has no parameter {name!r}. {did_you_mean(name, sorted(names))}")
    return DQN(env, seed, env_options=options, **settings)


def load_agent(path: Path, env: str | None = None, options: dict[str, Any] | None = None) -> DQN:
    """A saved agent. ``env`` replaces its environment, and ``options`` add to that one's."""
    agent = load(path)
    if not isinstance(agent, DQN):
        raise SteepestError(
            f"{path} holds a {type(agent).__name__}, not an agent. "
            "Give a model that 'steepest agent train' saved."
        )
    if env and agent.env and env.rpartition(":")[2] != agent.env:
        agent.env_options = {}
    agent.env, agent.env_options = env or agent.env, agent.env_options | (options or {})
    return agent


@dataclass(eq=False, repr=False)
class Played(Reported):
    """An agent's fresh episodes, beside those of random actions from the same starts.

    ``goal`` is the return at which Gymnasium counts the environment as solved.
    """

    agent: DQN
    score: EpisodeReturns
    random: EpisodeReturns
    goal: float | None
    animation: Animation | None = None
    no_animation: str = ""

    def animate(self) -> Animation:
        """The episode with the median return: a typical one, not the best."""
        typical = np.argsort(self.score.returns)[(len(self.score.returns) - 1) // 2]
        self.animation = self.agent.animate(int(self.score.seeds[typical]))
        return self.animation

    def to_dict(self) -> dict[str, Any]:
        mean = Score(self.score.mean, *self.score.interval, trivial=self.random.mean)
        facts = {"scores": {"mean_return": dataclasses.asdict(mean)}, "goal": self.goal}
        return self.agent.describe() | facts | self.score.to_dict()

    def report(self) -> Report:
        agent, score = self.agent, self.score
        low, high = score.interval
        spread = f"95% interval {number(low)} to {number(high)}" if len(score.returns) > 1 else ""
        stats = [
            Stat("Mean return", number(score.mean), spread),
            Stat("Random actions", number(self.random.mean), "from the same starts"),
        ]
        levels = {"random": self.random.mean}
        if self.goal is not None:
            stats.append(Stat("Goal", number(self.goal), "counts as solved"))
            levels["goal"] = self.goal
        length = f"{score.cut_off.sum():,} of {len(score.returns):,} ran to the time limit"
        stats.append(Stat("Steps an episode", number(score.lengths.mean()), length))
        summary: list[Any] = [
            f"After {count(agent.steps_, 'step')} of learning, the agent's mean return over "
            f"{count(len(score.returns), 'fresh episode')} is {number(score.mean)}.",
            Stats(stats),
            *self._verdict(),
        ]
        charts: list[Any] = [dataclasses.replace(agent.history_.chart(levels), wide=True)]
        if shown := self.animation:
            caption = f"Return {number(shown.episode_return)}, in {count(shown.steps, 'step')}."
            charts.append(Picture(shown.gif, "A typical episode", caption, "gif"))
        marks = {} if self.goal is None else {"goal": self.goal}
        charts.append(
            Histogram(
                "Returns of the fresh episodes",
                score.returns,
                marks=marks,
                x_label="return",
                y_label="episodes",
            )
        )
        if best := agent.history_.best:
            charts.append(
                f"The agent keeps the policy of step {best.step:,}, whose evaluation was the best. "
                "The fresh episodes took no part in learning or in that choice."
            )
        if self.no_animation:
            charts.append(f"There is no animation. {self.no_animation}")
        settings = ReportTable(
            ["Parameter", "Value"], [[k, str(v)] for k, v in agent.settings().items()]
        )
        sections = [Section("Learning", charts), Section("Settings", [settings], folded=True)]
        name = getattr(agent.env, "__name__", agent.env)
        return Report(f"An agent for {name}", summary, sections, f"DQN, with {agent.spaces_}")

    def _verdict(self) -> list[Callout]:
        score, goal = self.score, self.goal
        if len(score.returns) < 2:
            return []
        low, high = score.interval
        remedy = (
            "Learn for longer with 'steepest agent train --resume MODEL', or try another --seed."
        )
        if goal is not None and low >= goal:
            return [Callout("Solved", "The whole interval is at or above the goal.", "good")]
        gain = dataclasses.replace(score, returns=score.returns - self.random.returns)
        if not gain.interval[0] > 0:
            return [Callout("Not clearly better than random actions", remedy, "bad")]
        if goal is None:
            return [Callout("Better than random actions", "This environment states no goal.")]
        if high >= goal:
            return [
                Callout("Near the goal", "The interval includes it. More --episodes narrow it.")
            ]
        return [Callout("Not solved yet", remedy, "warn")]


def play(agent: DQN, episodes: int, seed: int, on_progress: OnProgress) -> Played:
    score = agent.evaluate(episodes, seed, on_progress=lambda part: on_progress(part, "Playing"))
    env = agent.make_env()
    goal = getattr(env.spec, "reward_threshold", None)
    env.close()
    return Played(agent, score, agent.evaluate(episodes, seed, at_random=True), goal)


@dataclass(eq=False, repr=False, kw_only=True)
class AgentResult(Result):
    """``model`` is the ``DQN``, and ``played`` its fresh episodes. It saves episode.gif too."""

    job = "agent"
    played: Played

    def facts(self) -> dict[str, Any]:
        evaluations = [one._asdict() for one in self.model.history_.evaluations]
        return self.played.to_dict() | {"evaluations": evaluations}

    def report(self) -> Report:
        return self.played.report()

    def write_more(self, folder: Path) -> None:
        if self.played.animation:
            self.played.animation.save(folder / GIF)

    def save(self, out: Any = None, *, force: bool = False) -> Path:
        folder = super().save(out, force=force)
        if not self.played.animation:  # An earlier agent's must not pass for this one's.
            (folder / GIF).unlink(missing_ok=True)
        return folder


def train_agent(
    env: Any,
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
    env, env_options
        A Gymnasium id or a function that makes an environment, and keywords for it. Or a ``DQN``
        to go on with, which keeps its own parameters, options and seed.
    steps
        Environment steps to take. Default: 300,000, or what a stopped agent has left.
    params
        Parameters of ``DQN``.
    """
    started, on_progress = time.perf_counter(), on_progress or (lambda fraction, text: None)
    check_number("episodes", episodes, 1, MOST_EPISODES, whole=True)
    if isinstance(env, DQN) and (params or env_options or seed):
        raise SteepestError("An agent keeps its params, env_options and seed. Leave them out.")
    agent = env if isinstance(env, DQN) else new_agent(env, seed, env_options or {}, params or {})
    if steps is None and agent.steps_ >= agent.planned_steps_:
        steps = DEFAULT_STEPS
    played = play(agent.learn(steps, on_progress), episodes, agent.random_state, on_progress)
    on_progress(1, "Drawing an episode")
    try:
        played.animate()
    except SteepestError as error:
        played.no_animation = str(error)
    seconds = time.perf_counter() - started
    return AgentResult(model=agent, played=played, seed=agent.random_state, seconds=seconds)
