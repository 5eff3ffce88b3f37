"""What training did, as blocks of a report."""

from steepest.jobs.score_blocks import (
    score_text,
)
from steepest.jobs.train.target_result import TargetResult
from steepest.model_selection.metrics import METRICS
from steepest.report import (
    Item,
    Items,
    ReportTable,
    count,
    number,
    percent,
)


def method(result: TargetResult) -> Items:
    """How the rows were split, what the threshold is, and what was saved."""
    plan, target = result.plan, result.predictor.target
    validation = f"{result.folds} folds" if result.folds > 1 else "a held-out part"
    if result.test_was_given:
        split = (
            f"The test rows were given. The model was chosen on {validation} of the "
            f"{len(plan):,} training rows, split {plan.reason}."
        )
    else:
        split = (
            f"Rows were split {plan.reason}. The model was chosen on {validation} of "
            f"{count(len(plan), 'row')}; the test rows took no part."
        )
    items = [Item(split)]
    if result.threshold is not None and target.classes is not None:
        positive, threshold = target.classes.tolist()[target.positive], result.threshold
        rule = f"It predicts {positive!r} from a probability of {number(threshold.value)} up"
        items.append(Item(f"{rule}, {threshold.reason}."))
    if result.fitted_rows > len(plan):
        items.append(Item(f"The saved model was then refitted on all {result.fitted_rows:,} rows."))
    return Items(items, "Method")


def leaderboard(result: TargetResult, max_entries: int = 8) -> ReportTable:
    """The best candidates, and every one that is in the model."""
    name = result.predictor.metric_name
    shown = [
        entry
        for rank, entry in enumerate(result.leaderboard)
        if rank < max_entries or entry.get("weight")
    ]
    rows = [
        [
            entry["name"],
            score_text(name, entry["score"]),
            f"{entry['seconds']:.1f}",
            percent(entry["weight"]) if entry.get("weight") else "",
        ]
        for entry in shown
    ]
    hidden = len(result.leaderboard) - len(shown)
    return ReportTable(
        ["Candidate", f"Validation {METRICS[name].label}", "Seconds", "Share of model"],
        rows,
        "Leaderboard",
        f"{hidden} more are in result.json." if hidden else "",
        [rank for rank, entry in enumerate(shown) if entry.get("weight")],
    )
