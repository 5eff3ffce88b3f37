"""What ``train_agent`` and ``evaluate_agent`` return."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steepest.core.files import PathLike
from steepest.core.run_files import ANIMATION_FILE
from steepest.jobs.agent.report import build_report
from steepest.jobs.agent.summary import ScoredEpisodes
from steepest.jobs.outputs import OutputFolder
from steepest.jobs.results import ReportMixin, Result, Score
from steepest.report import Report
from steepest.rl import DQN


class AgentEvaluation(ScoredEpisodes, ReportMixin):
    """How an agent did on fresh episodes."""

    def to_dict(self) -> dict[str, Any]:
        low, high = self.episodes.interval
        mean_return = Score(
            value=self.episodes.mean, low=low, high=high, trivial=self.random_episodes.mean
        )
        return {
            **self.agent.describe(),
            "scores": {"mean_return": asdict(mean_return)},
            "goal": self.goal,
            **self.episodes.to_dict(),
        }

    def report(self) -> Report:
        return build_report(self)


@dataclass(eq=False, repr=False, kw_only=True)
class AgentResult(Result):
    """``model`` is the ``DQN``, and ``played`` its fresh episodes. It saves episode.gif too."""

    job = "agent"
    model: DQN
    played: AgentEvaluation

    def json_fields(self) -> dict[str, Any]:
        evaluations = [evaluation._asdict() for evaluation in self.model.history_.evaluations]
        return self.played.to_dict() | {"evaluations": evaluations}

    def report(self) -> Report:
        return self.played.report()

    def write_extra_files(self, folder: Path) -> None:
        if self.played.animation:
            self.played.animation.save(folder / ANIMATION_FILE)

    def save(self, out: PathLike | OutputFolder | None = None, *, force: bool = False) -> Path:
        folder = super().save(out, force=force)
        if not self.played.animation:  # An earlier agent's must not pass for this one's.
            (folder / ANIMATION_FILE).unlink(missing_ok=True)
        return folder
