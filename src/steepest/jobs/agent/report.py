"""The report of an agent: its mean return, a verdict, and how it learned."""

from dataclasses import replace

from steepest.jobs.agent.summary import ScoredEpisodes
from steepest.report import (
    Block,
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


def build_report(scored: ScoredEpisodes) -> Report:
    agent, episodes = scored.agent, scored.episodes
    summary: list[Block] = [
        f"After {count(agent.steps_, 'step')} of learning, the agent's mean return over "
        f"{count(len(episodes.returns), 'fresh episode')} is {number(episodes.mean)}.",
        _stats(scored),
    ]
    if len(episodes.returns) > 1:
        summary.append(_verdict(scored))
    settings = [[name, str(value)] for name, value in agent.settings().items()]
    return Report(
        title=f"An agent for {getattr(agent.env, '__name__', agent.env)}",
        summary=summary,
        sections=[
            Section("Learning", _learning_blocks(scored)),
            Section("Settings", [ReportTable(["Parameter", "Value"], settings)], folded=True),
        ],
        subtitle=f"DQN, with {agent.spaces_}",
    )


def _stats(scored: ScoredEpisodes) -> Stats:
    episodes, n_episodes = scored.episodes, len(scored.episodes.returns)
    low, high = episodes.interval
    interval = f"95% interval {number(low)} to {number(high)}" if n_episodes > 1 else ""
    stats = [
        Stat("Mean return", number(episodes.mean), interval),
        Stat("Random actions", number(scored.random_episodes.mean), "from the same starts"),
    ]
    if scored.goal is not None:
        stats.append(Stat("Goal", number(scored.goal), "counts as solved"))
    truncated = f"{episodes.cut_off.sum():,} of {n_episodes:,} ran to the time limit"
    return Stats([*stats, Stat("Steps an episode", number(episodes.lengths.mean()), truncated)])


def _verdict(scored: ScoredEpisodes) -> Callout:
    episodes, goal = scored.episodes, scored.goal
    low, high = episodes.interval
    remedy = "Learn for longer with 'steepest agent train --resume MODEL', or try another --seed."
    if goal is not None and low >= goal:
        return Callout("Solved", "The whole interval is at or above the goal.", "good")
    paired_gain = replace(episodes, returns=episodes.returns - scored.random_episodes.returns)
    if not paired_gain.interval[0] > 0:
        return Callout("Not clearly better than random actions", remedy, "bad")
    if goal is None:
        return Callout("Better than random actions", "This environment states no goal.")
    if high >= goal:
        return Callout("Near the goal", "The interval includes it. More --episodes narrow it.")
    return Callout("Not solved yet", remedy, "warn")


def _learning_blocks(scored: ScoredEpisodes) -> list[Block]:
    history = scored.agent.history_
    goal = {} if scored.goal is None else {"goal": scored.goal}
    learning_curve = history.chart({"random": scored.random_episodes.mean} | goal)
    blocks: list[Block] = [replace(learning_curve, wide=True)]
    if animation := scored.animation:
        caption = f"Return {number(animation.episode_return)}, in {count(animation.steps, 'step')}."
        blocks.append(Picture(animation.gif, "A typical episode", caption, "gif"))
    blocks.append(
        Histogram(
            "Returns of the fresh episodes",
            scored.episodes.returns,
            marks=goal,
            x_label="return",
            y_label="episodes",
        )
    )
    if best := history.best:
        blocks.append(
            f"The agent keeps the policy of step {best.step:,}, whose evaluation was the best. "
            "The fresh episodes took no part in learning or in that choice."
        )
    if scored.animation_error:
        blocks.append(f"There is no animation. {scored.animation_error}")
    return blocks
