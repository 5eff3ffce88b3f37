"""The report of ``detect``."""

import shlex

import numpy as np

from steepest.anomaly.epsilon import f1_curve
from steepest.anomaly.skew import skewness
from steepest.decomposition import PCA
from steepest.jobs.detect.labels import ENOUGH_FOR_A_CLASSIFIER
from steepest.jobs.detect.run import DetectResult, Verdict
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

_ON_FIRST_SCREEN, _MOST_ROWS, _MOST_SKEWED = 5, 50, 6


def detect_report(result: DetectResult) -> Report:
    flagged, oddest, verdict = result.flagged_count, result.oddest.rows(), result.verdict
    summary = _scored(result, verdict) if verdict else _unscored(result)
    sections = [Section("Scores", [_scores(result), *_map(result), *_culprits(result)])]
    if flagged:
        summary.append(_rows(oddest[:_ON_FIRST_SCREEN], 0, "The oddest rows"))
    if verdict:
        summary.append(_advice(result, verdict))
        sections.append(Section("Choosing ε", _choosing(result, verdict)))
    if verdict and len(verdict.missed):
        note = "Nearest to ε first. A column that tells these from normal rows would catch them."
        missed = _rows(_described(result, verdict.missed), len(verdict.missed), note=note)
        sections.append(Section("Anomalies that were missed", [missed]))
    if flagged > _ON_FIRST_SCREEN:
        sections.append(Section("Flagged rows", [_rows(oddest, flagged)], folded=True))
    if corrections := _corrections(result):
        sections.append(Section("Skewed columns, before and after correction", corrections))
    return result.framed("Unusual rows", summary, sections)


def _unscored(result: DetectResult) -> list[Block]:
    rows, rate = len(result.source), result.model.detector.false_alarm_rate
    return [
        f"Flagged: {result.flagged_count:,} of {count(rows, 'row')}. The limit ε is set so that "
        f"about {100 * rate:g}% of new rows like these are flagged, even when nothing is wrong "
        "with them. --false-alarms changes that share.",
        *_more_apart(result),
    ]


def _more_apart(result: DetectResult) -> list[Block]:
    """Anomalies in the table use up the share of false alarms, and a gap in the scores shows it."""
    scores, flagged = np.sort(result.added["log_density"].to_numpy()), len(result.flagged)
    below = (np.median(scores) - scores)[: len(scores) // 20 + 1]
    gaps = np.flatnonzero((below[:-1] > 3 * below[1:]) & (below[1:] > 0)) + 1
    if not len(gaps) or gaps[-1] <= flagged:
        return []
    share = (gaps[-1] + 2) / len(scores) + result.model.detector.false_alarm_rate
    text = (
        "They may be a rare kind of normal row. If they are anomalies, "
        f"--false-alarms {np.ceil(100 * share):.0f}% takes them in."
    )
    return [
        Callout(f"{count(int(gaps[-1]), 'row')} far from the rest, not all flagged", text, "warn")
    ]


def _scored(result: DetectResult, verdict: Verdict) -> list[Block]:
    scores, counts, labels = verdict.scores, verdict.counts, verdict.labels
    how = "On test rows, which took no part in fitting or in choosing ε,"
    if labels.cross_validated:
        how = "The anomalies are too few to split, so ε is cross-validated: on held-out rows"
    f1 = scores["f1"]
    trivial = f"95%: {f1.low:.2f} to {f1.high:.2f}; flagging every row gives {f1.trivial:.2f}"
    diluted = f"{counts['precision_at_file_share']:.2f} at the whole file's share of anomalies"
    return [
        f"{how} the detector caught {counts['caught']:,} of "
        f"{count(counts['anomalies'], 'anomaly', 'anomalies')} ({labels.column} = "
        f"{labels.anomaly}), with {count(counts['false_alarms'], 'false alarm')} among "
        f"{count(counts['rows'] - counts['anomalies'], 'normal row')}. In the whole table it flags "
        f"{count(result.flagged_count, 'row')}.",
        Stats(
            [
                Stat("F1", f"{scores['f1'].value:.2f}", trivial),
                Stat("Precision", f"{scores['precision'].value:.2f}", diluted),
                Stat("Recall", f"{scores['recall'].value:.2f}"),
                Stat("ROC AUC", f"{scores['roc_auc'].value:.3f}", "chance gives 0.5"),
            ]
        ),
    ]


def _advice(result: DetectResult, verdict: Verdict) -> Items:
    trial, labels = verdict.classifier, verdict.labels
    anomalies = count(int(labels.is_anomaly.sum()), "labelled anomaly", "labelled anomalies")
    if trial is None:
        text = f"{anomalies} are too few to learn from; try again from {ENOUGH_FOR_A_CLASSIFIER}."
        return Items([Item("Keep to the detector", text)])
    text = (
        f"With {anomalies}, boosted trees reach an average precision of {trial['classifier']:.2f} "
        f"on the test rows, and the detector {trial['detector']:.2f}."
    )
    if not trial["classifier_is_better"]:
        return Items([Item("A classifier is not clearly better", text)])
    text += " A classifier finds only the kinds of anomaly that it has seen."
    command = shlex.join(
        ["steepest", "train", result.source.file or "FILE", "--target", labels.column]
    )
    return Items([Item("A classifier does better", text, command, tone="good")])


def _described(result: DetectResult, rows: np.ndarray) -> list[tuple]:
    shown = rows[:_MOST_ROWS]
    reasons = result.model.reasons(result.frame, result.points, shown)
    scores = result.added["log_density"].gather(shown)
    return list(zip(result.source.row_numbers(shown).tolist(), scores, reasons, strict=True))


def _rows(rows: list[tuple], total: int, title: str = "", note: str = "") -> ReportTable:
    cells = rows[:_MOST_ROWS]
    if total > len(cells):
        note += f" These are the first {len(cells)} of {total:,}; rows.csv has every row."
    return ReportTable(["Row", "log p", "What is oddest about it"], cells, title, note.strip())


def _scores(result: DetectResult) -> Histogram:
    scores, epsilon = result.added["log_density"].to_numpy(), result.model.detector.offset_
    floor = epsilon - 2 * max(scores.max() - epsilon, 1)
    shown, verdict = np.maximum(scores, floor), result.verdict
    if verdict:
        rows, odd = verdict.labels.scored, verdict.labels.is_anomaly
        series = {"normal": shown[rows & ~odd], "anomaly": shown[rows & odd]}
    else:
        series = {"usual": shown[scores >= epsilon], "flagged": shown[scores < epsilon]}
    return Histogram(
        "How likely the scored rows are" if verdict else "How likely each row is",
        series,
        marks={"log ε": epsilon},
        log_y=True,
        x_label="log p(x)",
        y_label="Rows",
        note="The first bar also holds all lower scores." if scores.min() < floor else "",
    )


def _map(result: DetectResult) -> list[Block]:
    if result.points.shape[1] < 2:
        return []
    x, y = PCA(2, scale=True).fit_transform(result.points).T
    groups = np.where(result.added["flagged"].to_numpy(), "flagged", "usual")
    note = "Flagged rows may lie inside the cloud, when they are odd in another direction."
    return [Scatter("On two principal axes", x, y, groups, note=note)]


def _culprits(result: DetectResult) -> list[Block]:
    if not len(rows := result.flagged[:10_000]):
        return []
    names = list(result.model.usual)
    shares = np.bincount(result.model.blame(result.points[rows]).argmax(axis=1)) / len(rows)
    order = [j for j in np.argsort(-shares, kind="stable")[:8] if shares[j]]
    texts = [percent(share) for share in shares[order]]
    title = "The column most to blame, by share of flagged rows"
    return [Bars(title, [names[j] for j in order], shares[order], texts=texts)]


def _choosing(result: DetectResult, verdict: Verdict) -> list[Block]:
    labels, epsilon = verdict.labels, result.model.detector.offset_
    scores, rows = result.added["log_density"].to_numpy(), labels.choosing
    candidates, f1 = f1_curve(scores[rows], labels.is_anomaly[rows])
    near = np.flatnonzero(candidates >= epsilon - 2 * max(scores.max() - epsilon, 1))
    near = np.union1d(near[:: len(near) // 400 + 1], [f1.argmax()])
    anomalies = count(int(labels.is_anomaly[rows].sum()), "anomaly", "anomalies")
    return [
        f"The density was fitted to {count(result.fitted_rows, 'normal row')}. log ε = "
        f"{number(epsilon, 4)} has the best F1 on {count(int(rows.sum()), 'other row')}, with "
        f"{anomalies}. The column used_for in rows.csv gives each row's part.",
        Lines(
            "F1 on those rows",
            [Line("", candidates[near], f1[near])],
            marks={"chosen": epsilon},
            x_label="log ε",
        ),
    ]


def _corrections(result: DetectResult) -> list[Block]:
    unskew, names = result.model.detector.unskew_, result.model.space.names
    if unskew is None or not len(unskew.columns):
        return []
    points = result.points[result.verdict.labels.training] if result.verdict else result.points
    points = points[:: len(points) // 20_000 + 1]
    before, after = (rows[:, unskew.columns].T for rows in (points, unskew.apply(points)[0]))
    was, now, blocks = skewness(before), skewness(after), list[Block]()
    for at in np.argsort(-np.abs(was), kind="stable")[:_MOST_SKEWED]:
        name = names[unskew.columns[at]]
        blocks.append(Histogram(f"{name}: skew {was[at]:z.1f}", before[at]))
        blocks.append(Histogram(f"As {unskew.formula(at)}: skew {now[at]:z.1f}", after[at]))
    if len(was) > _MOST_SKEWED:
        blocks.append(f"result.json lists all {len(was):,} corrections.")
    return blocks
