"""The report of ``recommend fit``."""

from typing import Any

import numpy as np

from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.recommend.lists import list_table, name_of, similar_with_words, with_words
from steepest.jobs.recommend.run import LIST_LENGTH, RecommendResult
from steepest.recommend import TwoTower
from steepest.recommend.evaluation import MODEL, trivial_scores
from steepest.report import (
    Callout,
    Histogram,
    Line,
    Lines,
    Report,
    ReportTable,
    Section,
    Stat,
    Stats,
    count,
    number,
    percent,
)
from steepest.report.document import Block

_NOUNS = {"ratings": "rating", "binary": "reaction", "implicit": "event"}
_HEADINGS = {
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "ndcg": f"nDCG@{LIST_LENGTH}",
    "ndcg_liked": "nDCG, liked",
    "recall": f"Recall@{LIST_LENGTH}",
    "coverage": "Coverage",
}


def build_report(result: RecommendResult) -> Report:
    model = result.model
    facts = model.describe()
    kind = "two-tower model" if isinstance(model, TwoTower) else "collaborative filter"
    roles = ", ".join(f"{role} {name!r}" for role, name in vars(result.columns).items() if name)
    summary: list[Block] = [
        f"A {kind} learned from {count(facts['events'], _NOUNS[facts['feedback']])} of "
        f"{count(facts['items'], 'item')} by {count(facts['users'], 'user')}. "
        f"Feedback: {facts['feedback']}. " + (f"Columns: {roles}." if roles else "")
    ]
    if result.methods and result.split:
        summary += _score_blocks(result.methods, result.split)
    else:
        summary.append(Callout("Not scored", "There are too few rows to hold any out.", "warn"))
    sections = [
        Section("Some lists", _example_lists(result)),
        Section("Similar items", _example_neighbours(result)),
        Section("How the settings were chosen", _validation(model)),
        Section("Retrieval for large catalogues", _retrieval(result)),
        Section("The data", _data(model), folded=True),
        reading_section(result.reading),
    ]
    return Report(
        "Recommendations",
        summary + note_items(result.notes + result.reading),
        [one for one in sections if one.blocks],
        result.about(count(result.rows_read, "row")),
    )


def _cell(measure: str, value: float | None) -> str | None:
    if value is None:
        return None
    return percent(value) if measure == "coverage" else number(value)


def _score_blocks(scores: dict[str, dict[str, float]], split: dict[str, Any]) -> list[Block]:
    own, trivial = scores[MODEL], trivial_scores(scores)
    blocks: list[Block] = []
    error = next((name for name in ("log_loss", "rmse") if name in own), None)
    judged = "ndcg_liked" if "ndcg_liked" in own else "ndcg"
    shown = [error, judged, *["recall"] * (judged == "ndcg"), "coverage"]
    stats = [
        Stat(_HEADINGS[name], str(_cell(name, own[name])), f"{rival}: {_cell(name, value)}")
        for name in shown
        if name in trivial
        for rival, value in [trivial[name]]
    ]
    if error and own[error] >= trivial[error][1]:
        best = trivial[error][0]
        text = f"On the test rows, the {best} is as close. More rows for each user would help."
        blocks.append(Callout(f"Its predictions are no better than the {best}", text, "warn"))
    if "ndcg" in own:
        gain, margin = own["ndcg_gain"], 1.96 * own["ndcg_gain_error"]
        text = (
            f"{'On the items that users liked, ' * (judged != 'ndcg')}nDCG differs by {gain:+.3f} "
            f"(95% range {gain - margin:+.3f} to {gain + margin:+.3f})."
        )
        if gain > margin:
            blocks.append(Callout("Its lists beat the most popular items", text, "good"))
        else:
            verdict = "worse than" if gain < -margin else "not clearly better than"
            blocks.append(Callout(f"Its lists are {verdict} the most popular items", text, "warn"))
    measures = [name for name in _HEADINGS if name in own]
    rows = [
        [name.capitalize(), *(_cell(measure, row.get(measure)) for measure in measures)]
        for name, row in scores.items()
    ]
    how = f"Scored on {split['test']:,} rows held out at random."
    if split["kind"] == "time":
        how = (
            f"Split by time: scored on {split['test']:,} rows later than all of the training rows."
        )
        if split["history"]:
            how += " Users who were new by then were placed by the first half of their rows."
    how += " The saved model was then fitted on all rows."
    table = ReportTable(
        ["Method", *(_HEADINGS[name] for name in measures)], rows, note=how, marked=[0]
    )
    return [Stats(stats), *blocks, table]


def _example_lists(result: RecommendResult) -> list[Block]:
    model = result.model
    counts = model.users_.history.counts
    by_activity = np.argsort(counts, kind="stable")[(counts == 0).sum() :]
    blocks: list[Block] = []
    for row in dict.fromkeys(by_activity[int(at * len(by_activity))] for at in (0.9, 0.5, 0.1)):
        lists = with_words(model, model.recommend(model.user_ids_[[row]], 5, explain=True))
        seen = count(int(counts[row]), _NOUNS[model.scale_.feedback])
        if lists.height:
            blocks.append(list_table(model, lists, f"For user {model.user_ids_[row]} ({seen})"))
    return blocks


def _example_neighbours(result: RecommendResult) -> list[Block]:
    model = result.model
    blocks: list[Block] = []
    for item in model.item_ids_[np.argsort(-model.items_.popularity, kind="stable")[:2]].tolist():
        similar = similar_with_words(model, model.similar_items(item, 5))
        if similar.height:
            blocks.append(list_table(model, similar, f"Like {name_of(model, item)}"))
    return blocks


def _validation(model: Any) -> list[Block]:
    charts: list[Block] = []
    for measure in ("rmse", "log_loss", "ndcg"):
        trials = [one for one in model.validation_ if measure in one]
        if len(trials) < 2:
            continue
        label = "nDCG@20" if measure == "ndcg" else _HEADINGS[measure]
        along = "epoch" if "epoch" in trials[0] else "regularization"
        curves: dict[Any, list[tuple[float, float]]] = {}
        for one in sorted(trials, key=lambda one: one[along]):
            curves.setdefault(one.get("confidence"), []).append((one[along], one[measure]))
        lines = [
            Line("" if key is None else f"confidence {key:.3g}", *_unzipped(points))
            for key, points in curves.items()
        ]
        x_label = "epoch" if along == "epoch" else "λ"
        charts.append(
            Lines(
                f"Validation {label}", lines, log_x=x_label == "λ", x_label=x_label, y_label=label
            )
        )
    text = "Each setting was scored on events that its fit had not seen."
    return [text, *charts] if charts else []


def _unzipped(points: list[tuple[float, float]]) -> tuple[list[float], list[float]]:
    return [x for x, _ in points], [y for _, y in points]


def _retrieval(result: RecommendResult) -> list[Block]:
    if result.experiment is None:
        return []
    rows = [
        [candidates, number(milliseconds, 2), percent(share), number(ndcg), number(recall)]
        for candidates, milliseconds, share, ndcg, recall in result.experiment.table.rows()
    ]
    headings = ["Candidates", "Milliseconds", "Exact list found", _HEADINGS["ndcg"], "Recall"]
    return [
        "Lists score every item by default. With --candidates, only a few are ranked: neighbours "
        "of the user's latest items, the best of their categories, and the popular. That pays "
        "when the last row, which scores every item, is slower than those above it.",
        result.experiment.chart("exact_share"),
        result.experiment.chart("ndcg"),
        ReportTable(headings, rows, note="For a sample of the test users."),
    ]


def _data(model: Any) -> list[Block]:
    events, noun = model.users_.history, _NOUNS[model.scale_.feedback]
    by_item = events.with_values(None).column_sums()
    charts: list[Block] = [
        Histogram(f"{noun.capitalize()}s for each {side}", counts, log_y=True, y_label=f"{side}s")
        for side, counts in (("user", events.counts), ("item", by_item))
    ]
    if model.scale_.feedback == "ratings":
        charts.append(Histogram("Ratings", events.amounts, x_label="rating"))
    return charts
