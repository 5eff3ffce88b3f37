"""What ``compare`` returns."""

from dataclasses import asdict, dataclass, field
from typing import Any

from steepest.diagnosis.pages.summary import VERDICTS
from steepest.diagnosis.verdict import POSSIBLE_LEAK
from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin
from steepest.model_selection.intervals import Estimate
from steepest.model_selection.metrics import Metric, cost_metric, find_metric
from steepest.report import Block, Callout, Report, ReportTable, listed, number
from steepest.report.document import Tone


@dataclass(kw_only=True)
class ComparedRun:
    name: str
    verdict: str | None
    scores: dict[str, dict[str, float | None]]  # As in its result.json.
    exposure: str | None = None  # The scores are for one unit of this column.
    gains: dict[str, Estimate] = field(default_factory=dict)  # On the first run; above 0 is better.
    paired_rows: int = 0  # The test rows that it shares with the first run.
    not_paired: str = ""  # Or else why there are no gains.


@dataclass(kw_only=True)
class TargetComparison:
    target: str
    runs: list[ComparedRun]
    differences: dict[str, list[Any]]  # A value for each run.

    def to_dict(self) -> dict[str, Any]:
        runs = [
            asdict(run) | {"gains": {name: gain._asdict() for name, gain in run.gains.items()}}
            for run in self.runs
        ]
        return {"target": self.target, "runs": runs, "differences": self.differences}


@dataclass(eq=False, repr=False)
class Comparison(ReportMixin):
    """``targets`` has an entry for each target that all the runs predict."""

    targets: list[TargetComparison]

    def to_dict(self) -> dict[str, Any]:
        each = [target.to_dict() for target in self.targets]
        return to_jsonable({"job": "compare"} | (each[0] if len(each) == 1 else {"targets": each}))

    def report(self) -> Report:
        blocks = [block for target in self.targets for block in _blocks(target)]
        return Report(f"Comparing runs for {listed(one.target for one in self.targets)}", blocks)


def _blocks(comparison: TargetComparison) -> list[Block]:
    first, *later = runs = comparison.runs
    names = [run.name for run in runs]
    differences = [[key, *map(_cell, values)] for key, values in comparison.differences.items()]
    verdicts = [VERDICTS[run.verdict][0].partition(":")[0] if run.verdict else None for run in runs]
    metrics = dict.fromkeys(name for run in runs for name in run.scores)
    scores = [
        [
            _metric(name).label + (f", for one unit of {exposure}" if exposure else ""),
            *(_score(run, name) if run.exposure == exposure else "–" for run in runs),
        ]
        for name, exposure in dict.fromkeys(
            (name, run.exposure) for run in runs for name in run.scores
        )
    ]
    blocks: list[Block] = [_outcome(first, run) for run in later]
    blocks += [
        ReportTable(["", *names], differences, "What differed")
        if differences
        else "Nothing differed.",
        ReportTable(
            ["", *names],
            [["verdict", *verdicts], *scores],
            f"Scores for {comparison.target}",
            source="each run's test rows, with 95% intervals",
        ),
    ]
    if paired := [run for run in later if run.gains]:
        rows = [
            [_metric(name).label, *(_gain(run.gains.get(name)) for run in paired)]
            for name in metrics
            if any(name in run.gains for run in paired)
        ]
        note = "Above 0 is better. If you pick the best of many runs by these, its score is lucky."
        columns, source = ["", *(run.name for run in paired)], "the same test rows, paired"
        blocks.append(ReportTable(columns, rows, f"Gain on {first.name}", note, source=source))
    return blocks


def _outcome(first: ComparedRun, run: ComparedRun) -> Callout:
    """By the first run's main score."""
    name = next((name for name in first.scores if name in run.gains), None)
    if name is None:
        text = f"No paired interval can be given, as {run.not_paired or 'they share no score'}."
        if "test rows" in run.not_paired:
            text += " To score both on the same rows, train both with one --test file."
        return Callout(f"{run.name} cannot be set against {first.name} row by row", text)
    gain = run.gains[name]
    tone: Tone = "good" if gain.low > 0 else "bad" if gain.high < 0 else "plain"
    words = {"good": "better than", "bad": "worse than", "plain": "not clearly different from"}
    before, after = (_score(one, name).partition(" ")[0] for one in (first, run))
    text = (
        f"The {_metric(name).label} went from {before} to {after}. On the "
        f"{run.paired_rows:,} test rows that they share, the gain is {_gain(gain)}."
    )
    if POSSIBLE_LEAK in (first.verdict, run.verdict):
        text += " A score that rests on a possible leak may not hold in use."
    return Callout(f"{run.name} is {words[tone]} {first.name}", text, tone)


def _metric(name: str) -> Metric:
    return cost_metric((1, 1), 1) if name == "cost" else find_metric(name)


def _score(run: ComparedRun, name: str) -> str:
    score, metric = run.scores.get(name, {}), _metric(name)
    value, low, high = (
        "–" if (one := score.get(key)) is None else metric.format_score(one)
        for key in ("value", "low", "high")
    )
    return value if low == "–" else f"{value} ({low} to {high})"


def _gain(gain: Estimate | None) -> str:
    return f"{number(gain.value)} ({number(gain.low)} to {number(gain.high)})" if gain else "–"


def _cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return listed(value, 8) or None if isinstance(value, list) else value
