"""The report of ``recommend fit``."""

import numpy as np

from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.recommend.presentation import (
    annotate_recommendations,
    annotate_similar,
    list_table,
    similar_table,
)
from steepest.jobs.recommend.summary import LIST_LENGTH, InteractionSplitSizes, RecommendSummary
from steepest.recommend import TwoTower
from steepest.recommend.base import Recommender
from steepest.recommend.evaluation import MODEL, POPULAR, ScoresByMethod, best_baselines
from steepest.recommend.experiment import RetrievalExperiment
from steepest.report import (
    Block,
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

_NOUNS = {"ratings": "rating", "binary": "reaction", "implicit": "event"}
_METRIC_LABELS = {
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "precision": f"Precision@{LIST_LENGTH}",
    "ndcg": f"nDCG@{LIST_LENGTH}",
    "ndcg_liked": "nDCG, liked",
    "recall": f"Recall@{LIST_LENGTH}",
    "coverage": "Coverage",
    "precision_new": "Precision, new",
    "ndcg_new": "nDCG, new",
}


def build_report(summary: RecommendSummary) -> Report:
    model = summary.model
    facts = model.describe()
    kind = "two-tower model" if isinstance(model, TwoTower) else "collaborative filter"
    roles = ", ".join(f"{role} {name!r}" for role, name in vars(summary.columns).items() if name)
    n_events = len(model.repeats_.occasions) if facts["repeats"] else facts["events"]
    opening: list[Block] = [
        f"A {kind} learned from {count(n_events, _NOUNS[facts['feedback']])} of "
        f"{count(facts['items'], 'item')} by {count(facts['users'], 'user')}. "
        f"Feedback: {facts['feedback']}. " + (f"Columns: {roles}." if roles else "")
    ]
    if facts["repeats"]:
        opening.append(
            "People buy the same items again, so lists rank repeats and new items together. "
            "For new items only, give --new-only."
        )
    if summary.methods and summary.split:
        opening += [
            *_headline(summary.methods),
            _score_table(summary.methods, summary.split, facts["repeats"]),
        ]
    else:
        opening.append(Callout("Not scored", "There are too few rows to hold any out.", "warn"))
    sections = [
        Section("Some lists", _example_lists(model)),
        Section("Similar items", _example_neighbours(model)),
        Section("How the settings were chosen", _validation_charts(model.validation_)),
        Section("Retrieval for large catalogues", _retrieval_blocks(summary.experiment)),
        Section("The data", _data_histograms(model), folded=True),
        reading_section(summary.reading),
    ]
    return Report(
        "Recommendations",
        opening + note_items(summary.notes + summary.reading),
        [section for section in sections if section.blocks],
        summary.subtitle(count(summary.rows_read, "row")),
    )


def _format(metric: str, value: float) -> str:
    return percent(value) if metric == "coverage" else number(value)


def _headline(scores: ScoresByMethod) -> list[Block]:
    """The main scores, and whether they beat their baselines."""
    own, baselines = scores[MODEL], best_baselines(scores)
    error = next((metric for metric in ("log_loss", "rmse") if metric in own), None)
    ranking = ["ndcg_liked"] if "ndcg_liked" in own else ["ndcg", "recall"]
    ranking = ["precision", "ndcg", "precision_new"] if "precision" in own else ranking
    stats = []
    for metric in (error, *ranking, "coverage"):
        if metric in baselines:
            baseline, value = baselines[metric]
            comparison = f"{baseline}: {_format(metric, value)}"
            stats.append(Stat(_METRIC_LABELS[metric], _format(metric, own[metric]), comparison))
    blocks: list[Block] = [Stats(stats)]
    if error and own[error] >= baselines[error][1]:
        baseline = baselines[error][0]
        text = f"On the test rows, the {baseline} is as close. More rows for each user would help."
        blocks.append(Callout(f"Its predictions are no better than the {baseline}", text, "warn"))
    if "ndcg" in own:
        gain, margin = own["ndcg_gain"], 1.96 * own["ndcg_gain_error"]
        text = "On the items that users liked, " if "ndcg_liked" in own else ""
        text += (
            f"nDCG differs by {gain:+.3f} (95% range {gain - margin:+.3f} to {gain + margin:+.3f})."
        )
        baseline = baselines["ndcg"][0]
        baseline = "the most popular items" if baseline == POPULAR else f'"{baseline}"'
        if gain > margin:
            blocks.append(Callout(f"Its lists beat {baseline}", text, "good"))
        else:
            verdict = "worse than" if gain < -margin else "not clearly better than"
            blocks.append(Callout(f"Its lists are {verdict} {baseline}", text, "warn"))
    return blocks


def _score_table(
    scores: ScoresByMethod, split: InteractionSplitSizes, has_repeats: bool
) -> ReportTable:
    metrics = [metric for metric in _METRIC_LABELS if metric in scores[MODEL]]
    rows = [
        [method.capitalize(), *(_format(key, row[key]) if key in row else None for key in metrics)]
        for method, row in scores.items()
    ]
    note = f"Scored on {split['test']:,} rows held out at random."
    if split["kind"] == "time":
        note = (
            f"Split by time: scored on {split['test']:,} rows later than all of the training rows."
        )
        if split["history"]:
            note += " Users who were new by then were placed by the first half of their rows."
    if "precision" in scores[MODEL]:
        note += " The scores are for users who came back, and count repeats unless marked new."
    elif has_repeats:
        note += " The training rows showed too few repeats, so the scores are for new items only."
    note += " The saved model was then fitted on all rows."
    headings = ["Method", *(_METRIC_LABELS[metric] for metric in metrics)]
    return ReportTable(headings, rows, note=note, marked=[0])


def _example_lists(model: Recommender) -> list[Block]:
    """For the users at three quantiles of activity."""
    counts = model.users_.history.row_counts
    by_activity = np.argsort(counts, kind="stable")[(counts == 0).sum() :]
    blocks: list[Block] = []
    for row in dict.fromkeys(by_activity[int(q * len(by_activity))] for q in (0.9, 0.5, 0.1)):
        ranked = model.recommend(model.user_ids_[[row]], 5, explain=True)
        if ranked.height:
            activity = count(
                int(counts[row]), "item" if model._repeats else _NOUNS[model.scale_.feedback]
            )
            title = f"For user {model.user_ids_[row]} ({activity})"
            blocks.append(list_table(model, annotate_recommendations(model, ranked), title))
    return blocks


def _example_neighbours(model: Recommender) -> list[Block]:
    """For the two most popular items."""
    blocks: list[Block] = []
    for item in model.item_ids_[np.argsort(-model.items_.popularity, kind="stable")[:2]].tolist():
        similar = annotate_similar(model, model.similar_items(item, 5))
        if similar.height:
            blocks.append(similar_table(model, similar))
    return blocks


def _validation_charts(validation: list[dict]) -> list[Block]:
    charts: list[Block] = []
    for metric in ("rmse", "log_loss", "ndcg"):
        trials = [trial for trial in validation if metric in trial]
        if len(trials) < 2:
            continue
        x_key, x_label = ("epoch", "epoch") if "epoch" in trials[0] else ("regularization", "λ")
        by_confidence: dict[float | None, list[dict]] = {}
        for trial in sorted(trials, key=lambda trial: trial[x_key]):
            by_confidence.setdefault(trial.get("confidence"), []).append(trial)
        lines = [
            Line(
                "" if confidence is None else f"confidence {confidence:.3g}",
                [trial[x_key] for trial in curve],
                [trial[metric] for trial in curve],
            )
            for confidence, curve in by_confidence.items()
        ]
        label = "nDCG@20" if metric == "ndcg" else _METRIC_LABELS[metric]
        title = f"Validation {label}"
        charts.append(Lines(title, lines, log_x=x_label == "λ", x_label=x_label, y_label=label))
    text = "Each setting was scored on events that its fit had not seen."
    return [text, *charts] if charts else []


def _retrieval_blocks(experiment: RetrievalExperiment | None) -> list[Block]:
    if experiment is None:
        return []
    rows = [
        [candidates, number(milliseconds, 2), percent(share), number(ndcg), number(recall)]
        for candidates, milliseconds, share, ndcg, recall in experiment.table.rows()
    ]
    headings = ["Candidates", "Milliseconds", "Exact list found", _METRIC_LABELS["ndcg"], "Recall"]
    return [
        "Lists score every item by default. With --candidates, only a few are ranked: neighbours "
        "of the user's latest items, the best of their categories, and the popular. That pays "
        "when the last row, which scores every item, is slower than those above it.",
        experiment.chart("exact_share"),
        experiment.chart("ndcg"),
        ReportTable(headings, rows, note="For a sample of the test users."),
    ]


def _data_histograms(model: Recommender) -> list[Block]:
    history, noun = model.users_.history, _NOUNS[model.scale_.feedback].capitalize()
    history = model.repeats_.occasions if model._repeats else history
    charts: list[Block] = [
        Histogram(f"{noun}s for each {entity}", counts, log_y=True, y_label=f"{entity}s")
        for entity, counts in (("user", history.row_counts), ("item", history.column_counts()))
    ]
    if model.scale_.feedback == "ratings":
        charts.append(Histogram("Ratings", history.data, x_label="rating"))
    return charts
