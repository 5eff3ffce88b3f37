"""The report of ``detect``."""

import shlex
from collections import Counter

import numpy as np
import polars as pl

from steepest.anomaly.epsilon import f1_curve
from steepest.anomaly.skew import skewness
from steepest.decomposition import PCA
from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.detect.summary import (
    MIN_ANOMALIES_FOR_CLASSIFIER,
    DetectorHoldout,
    DetectSummary,
)
from steepest.jobs.detect.timing import time_order
from steepest.model_selection.timeline import Timeline
from steepest.report import (
    Bars,
    Block,
    Callout,
    Histogram,
    Item,
    Items,
    Line,
    Lines,
    Report,
    ReportTable,
    Scatter,
    Section,
    Stat,
    Stats,
    count,
    number,
    percent,
)

_MAX_OVERVIEW_ROWS = 5
_MAX_TABLE_ROWS = 50
_MAX_TIME_POINTS = 600
_MAX_SKEWED_FEATURES = 6
_MAX_ATTRIBUTED_ROWS = 10_000
_MAX_ATTRIBUTED_COLUMNS = 8


def build_report(summary: DetectSummary) -> Report:
    holdout = summary.holdout
    if holdout:
        overview = _test_scores(holdout, summary.n_flagged)
    else:
        rate = summary.model.detector.false_alarm_rate
        overview = [_flag_rate_text(summary, rate), *_unflagged_outliers(summary, rate)]
    if summary.n_flagged and summary.episodes is not None:
        overview.append(_episodes_table(summary.episodes, _MAX_OVERVIEW_ROWS))
    elif summary.n_flagged:
        rows = summary.top_anomalies.rows()[:_MAX_OVERVIEW_ROWS]
        overview.append(_rows_table(rows, len(rows), title="The oddest rows"))
    if holdout:
        overview.append(_classifier_advice(holdout, summary))
    return Report("Unusual rows", overview, _sections(summary))


def _sections(summary: DetectSummary) -> list[Section]:
    holdout, log_epsilon = summary.holdout, summary.model.detector.offset_
    plots = [
        *([_score_over_time(summary, summary.timeline, log_epsilon)] if summary.timeline else []),
        _score_histogram(summary, log_epsilon),
        *_projection_plot(summary),
        *_attribution_bars(summary),
    ]
    sections = [Section("Scores", plots)]
    if holdout:
        sections.append(Section("Choosing ε", _f1_curve(summary, holdout.split, log_epsilon)))
    if holdout and len(holdout.false_negatives):
        table = _false_negatives_table(summary, holdout.false_negatives)
        sections.append(Section("Anomalies that were missed", [table]))
    if summary.episodes is not None and summary.episodes.height > _MAX_OVERVIEW_ROWS:
        table = _episodes_table(summary.episodes, _MAX_TABLE_ROWS)
        sections.append(Section("Episodes", [table], folded=True))
    if summary.n_flagged > (_MAX_OVERVIEW_ROWS if summary.episodes is None else 0):
        table = _rows_table(summary.top_anomalies.rows(), summary.n_flagged)
        sections.append(Section("Flagged rows", [table], folded=True))
    if histograms := _skew_histograms(summary):
        sections.append(Section("Skewed columns, before and after correction", histograms))
    return sections


def _flag_rate_text(summary: DetectSummary, false_alarm_rate: float) -> str:
    rows = "of the rows that follow" if summary.timeline else "of new rows like these"
    return (
        f"Flagged: {summary.n_flagged:,} of {count(summary.source.n_rows, 'row')}. The "
        f"limit ε is set so that about {100 * false_alarm_rate:g}% {rows} are "
        "flagged, even when nothing is wrong with them. --false-alarms changes that share."
    )


def _unflagged_outliers(summary: DetectSummary, false_alarm_rate: float) -> list[Block]:
    """Warn if more rows lie below a gap in the scores than the false-alarm rate lets be flagged.

    A gap is where, among the lowest 5% of scores, the distance below the median falls threefold.
    """
    scores = np.sort(summary.log_density)
    depths = (np.median(scores) - scores)[: len(scores) // 20 + 1]
    gaps = np.flatnonzero((depths[:-1] > 3 * depths[1:]) & (depths[1:] > 0)) + 1
    n_outliers = int(gaps.max(initial=0))
    if n_outliers <= len(summary.flagged):
        return []
    needed_rate = (n_outliers + 2) / len(scores) + false_alarm_rate
    text = (
        "They may be a rare kind of normal row. If they are anomalies, "
        f"--false-alarms {np.ceil(100 * needed_rate):.0f}% takes them in."
    )
    return [Callout(f"{count(n_outliers, 'row')} far from the rest, not all flagged", text, "warn")]


def _test_scores(holdout: DetectorHoldout, n_flagged: int) -> list[Block]:
    scores, counts, split = holdout.scores, holdout.counts, holdout.split
    opening = "On test rows, which took no part in fitting or in choosing ε,"
    if split.cross_validated:
        opening = "The anomalies are too few to split, so ε is cross-validated: on held-out rows"
    f1, precision = scores["f1"], counts["precision_at_file_share"]
    f1_note = f"95%: {f1.low:.2f} to {f1.high:.2f}; flagging every row gives {f1.trivial:.2f}"
    caveat = " One episode both chose ε and was scored, so the next may fare worse."
    precision_note = f"{precision:.2f} at the whole file's share of anomalies"
    return [
        f"{opening} the detector caught {counts['caught']:,} of "
        f"{count(counts['anomalies'], 'anomaly', 'anomalies')} ({split.column} = "
        f"{split.anomaly_label}), with {count(counts['false_alarms'], 'false alarm')} among "
        f"{count(counts['rows'] - counts['anomalies'], 'normal row')}. In the whole table it flags "
        f"{count(n_flagged, 'row')}.{caveat * split.divides_episode}",
        Stats(
            [
                Stat("F1", f"{f1.value:.2f}", f1_note),
                Stat("Precision", f"{scores['precision'].value:.2f}", precision_note),
                Stat("Recall", f"{scores['recall'].value:.2f}"),
                Stat("ROC AUC", f"{scores['roc_auc'].value:.3f}", "chance gives 0.5"),
            ]
        ),
    ]


def _classifier_advice(holdout: DetectorHoldout, summary: DetectSummary) -> Items:
    comparison, split = holdout.comparison, holdout.split
    anomalies = count(split.n_anomalies, "labelled anomaly", "labelled anomalies")
    if comparison is None:
        text = (
            f"{anomalies} are too few to learn from; try again from {MIN_ANOMALIES_FOR_CLASSIFIER}."
        )
        if split.n_anomalies >= MIN_ANOMALIES_FOR_CLASSIFIER:
            text = "A classifier needs several episodes of anomalies, to be tested on a new one."
        return Items([Item("Keep to the detector", text)])
    text = (
        f"With {anomalies}, boosted trees reach an average precision of "
        f"{comparison.classifier:.2f} on the test rows, and the detector {comparison.detector:.2f}."
    )
    if not comparison.classifier_is_better:
        return Items([Item("A classifier is not clearly better", text)])
    text += " A classifier finds only the kinds of anomaly that it has seen."
    command = _train_command(summary, split)
    return Items([Item("A classifier does better", text, command, tone="good")])


def _train_command(summary: DetectSummary, split: AnomalySplit) -> str:
    """It learns from the same columns as the classifier here, and is split in the same way."""
    inputs, time = summary.inputs, summary.timeline and summary.timeline.column
    words = ["steepest", "train", summary.file or "FILE", "--target", split.column]
    words += ["--positive", str(split.anomaly_label)]
    words += ["--time", time] if time else [] if summary.timeline else ["--no-time"]
    words += [word for name in inputs.named for word in ("--features", name)]
    dropped = [name for name in inputs.excluded if name not in (split.column, time)]
    return shlex.join([*words, *(word for name in dropped for word in ("--drop", name))])


def _episodes_table(episodes: pl.DataFrame, most: int) -> ReportTable:
    shown = episodes.sort("log_density", "episode")[:most]
    titles = {"log_density": "Lowest log p", "reason": "What is oddest about it"}
    title = count(episodes.height, "episode")
    return ReportTable(
        [titles.get(name, name.capitalize()) for name in shown.columns],
        shown.rows(),
        f"The oddest {most} of {title}" if episodes.height > most else title,
    )


def _score_over_time(summary: DetectSummary, timeline: Timeline, log_epsilon: float) -> Block:
    order = time_order(timeline)
    order = order[~np.isnan(timeline.times[order])]
    scores = np.maximum(summary.log_density, _axis_floor(summary.log_density, log_epsilon))
    stretches = np.array_split(order, min(len(order), _MAX_TIME_POINTS))
    rows = np.array([one[scores[one].argmin()] for one in stretches])
    x = timeline.times[rows] if timeline.clock else summary.source.row_numbers(rows)
    return Lines(
        "The score over time",
        [Line("", (1000 * x).astype("M8[ms]") if timeline.scale == "seconds" else x, scores[rows])],
        levels={"log ε": log_epsilon},
        x_label=timeline.column or "Row",
        y_label="log p(x)",
        note="Each point is the lowest of a short stretch. " * (len(rows) < len(order))
        + "The lowest scores are cut off." * bool(scores.min() > summary.log_density.min()),
        wide=True,
    )


def _false_negatives_table(summary: DetectSummary, indices: np.ndarray) -> ReportTable:
    shown = indices[:_MAX_TABLE_ROWS]
    rows = zip(
        summary.source.row_numbers(shown).tolist(),
        summary.log_density[shown].tolist(),
        summary.model.reasons(summary.frame, summary.points, shown),
        strict=True,
    )
    note = "Nearest to ε first. A column that tells these from normal rows would catch them."
    return _rows_table(list(rows), len(indices), note=note)


def _rows_table(rows: list[tuple], total: int, title: str = "", note: str = "") -> ReportTable:
    shown = rows[:_MAX_TABLE_ROWS]
    if total > len(shown):
        note += f" These are the first {len(shown)} of {total:,}; rows.csv has every row."
    return ReportTable(["Row", "log p", "What is oddest about it"], shown, title, note.strip())


def _axis_floor(scores: np.ndarray, log_epsilon: float) -> float:
    """The lowest score to plot. Outliers can lie so far out that they would squash the rest."""
    return log_epsilon - 2 * max(scores.max() - log_epsilon, 1)


def _score_histogram(summary: DetectSummary, log_epsilon: float) -> Block:
    scores, holdout = summary.log_density, summary.holdout
    floor = _axis_floor(scores, log_epsilon)
    clipped = np.maximum(scores, floor)
    if holdout:
        test, is_anomaly = holdout.split.test_mask, holdout.split.is_anomaly
        series = {"normal": clipped[test & ~is_anomaly], "anomaly": clipped[test & is_anomaly]}
    else:
        series = {
            "common": clipped[scores >= log_epsilon],
            "flagged": clipped[scores < log_epsilon],
        }
    return Histogram(
        "How likely the scored rows are" if holdout else "How likely each row is",
        series,
        marks={"log ε": log_epsilon},
        log_y=True,
        x_label="log p(x)",
        y_label="Rows",
        note="The first bar also holds all lower scores." if scores.min() < floor else "",
    )


def _projection_plot(summary: DetectSummary) -> list[Block]:
    if summary.points.shape[1] < 2:
        return []
    x, y = PCA(2, scale=True).fit_transform(summary.points).T
    groups = np.where(summary.outputs["flagged"].to_numpy(), "flagged", "common")
    note = "Flagged rows may lie inside the cloud, when they are odd in another direction."
    return [Scatter("On two principal axes", x, y, groups, note=note)]


def _attribution_bars(summary: DetectSummary) -> list[Block]:
    if not len(rows := summary.flagged[:_MAX_ATTRIBUTED_ROWS]):
        return []
    blamed = Counter(summary.model.blamed_columns(summary.frame, summary.points, rows))
    shares = {name: n / len(rows) for name, n in blamed.most_common(_MAX_ATTRIBUTED_COLUMNS)}
    title = "The column most to blame, by share of flagged rows"
    return [Bars(title, [*shares], [*shares.values()], texts=[*map(percent, shares.values())])]


def _f1_curve(summary: DetectSummary, split: AnomalySplit, log_epsilon: float) -> list[Block]:
    scores, validation = summary.log_density, split.validation_mask
    y = split.is_anomaly[validation]
    thresholds, f1 = f1_curve(scores[validation], y)
    shown = np.flatnonzero(thresholds >= _axis_floor(scores, log_epsilon))
    shown = np.union1d(shown[:: len(shown) // 400 + 1], [f1.argmax()])
    return [
        f"The density was fitted to {count(summary.n_fitted, 'normal row')}. log ε = "
        f"{number(log_epsilon, 4)} has the best F1 on {count(len(y), 'other row')}, with "
        f"{count(int(y.sum()), 'anomaly', 'anomalies')}. The column used_for in rows.csv gives "
        "each row's part.",
        Lines(
            "F1 on those rows",
            [Line("", thresholds[shown], f1[shown])],
            marks={"chosen": log_epsilon},
            x_label="log ε",
        ),
    ]


def _skew_histograms(summary: DetectSummary) -> list[Block]:
    unskew, names = summary.model.detector.unskew_, summary.model.space.feature_names
    if unskew is None or not len(unskew.columns):
        return []
    points = summary.points[summary.holdout.split.train_mask] if summary.holdout else summary.points
    points = points[:: len(points) // 20_000 + 1]
    before, after = (rows[:, unskew.columns].T for rows in (points, unskew.apply(points)[0]))
    skew_before, skew_after = skewness(before), skewness(after)
    blocks: list[Block] = []
    for j in np.argsort(-np.abs(skew_before), kind="stable")[:_MAX_SKEWED_FEATURES]:
        name = names[unskew.columns[j]]
        blocks.append(Histogram(f"{name}: skew {skew_before[j]:z.1f}", before[j]))
        blocks.append(Histogram(f"As {unskew.formula(j)}: skew {skew_after[j]:z.1f}", after[j]))
    if len(unskew.columns) > _MAX_SKEWED_FEATURES:
        blocks.append(f"result.json lists all {len(unskew.columns):,} corrections.")
    return blocks
