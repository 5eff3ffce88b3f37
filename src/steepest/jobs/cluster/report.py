"""The report of ``cluster``."""

import numpy as np

from steepest.cluster import KChoice
from steepest.decomposition import PCA
from steepest.jobs.cluster.run import Candidate, ClusterResult
from steepest.report import (
    Block,
    Callout,
    HeatMap,
    Line,
    Lines,
    Report,
    ReportTable,
    Scatter,
    Section,
    Stat,
    Stats,
    count,
    listed,
    number,
    percent,
)

_MOST_CLUSTERS = 20
_MOST_COLUMNS = 25
_WEAK_SILHOUETTE = 0.25


def cluster_report(result: ClusterResult) -> Report:
    candidates = result.candidates
    summary: list[Block] = [_headline(result)]
    if len(candidates) == 1:
        summary += [_figures(candidates[0]), _traits(candidates[0])]
    else:
        summary += [_side_by_side(candidates), *map(_traits, candidates)]
    if all(candidate.silhouette < _WEAK_SILHOUETTE for candidate in candidates):
        text = (
            f"The silhouette is below {_WEAK_SILHOUETTE}, so these are slices of one cloud of rows "
            "rather than separate groups. They may still serve a purpose, as clothing sizes do."
        )
        summary.append(Callout("The clusters overlap", text, "warn"))
    sections = [Section("On two principal axes", _maps(result))]
    sections += [Section(f"Each column, for k = {one.k}", _columns(one)) for one in candidates]
    if result.choice:
        sections.append(Section("Choosing k", _choosing(result.choice)))
    sections.append(Section("How the search went", _search(candidates), folded=True))
    title = f"{listed((one.k for one in candidates), 12)} clusters"
    return result.framed("1 cluster" if title == "1 clusters" else title, summary, sections)


def _headline(result: ClusterResult) -> str:
    choice, ks = result.choice, [candidate.k for candidate in result.candidates]
    if choice and not result.k_was_given:
        if choice.elbow:
            return f"k = {ks[0]} is suggested: the distortion has an elbow there."
        return (
            f"The distortion has no elbow up to k = {choice.ks[-1]}, so no k is clearly right. "
            f"k = {ks[0]} is suggested by the silhouette. To choose by purpose, try --k 3,5."
        )
    asked = f"The rows are grouped for k = {listed(ks, 12)}, as asked."
    return f"{asked} {_elbow_text(choice)}" if choice else asked


def _elbow_text(choice: KChoice) -> str:
    if choice.elbow:
        return f"The distortion has an elbow at k = {choice.elbow}."
    return f"The distortion has no elbow up to k = {choice.ks[-1]}."


def _figures(candidate: Candidate) -> Stats:
    return Stats(
        [
            Stat("Variance explained", percent(candidate.variance_explained), "by the centres"),
            Stat("Silhouette", number(candidate.silhouette, 2), "1 is far apart, 0 is touching"),
            Stat("Distortion", number(candidate.distortion), "mean squared distance to a centre"),
        ]
    )


def _side_by_side(candidates: list[Candidate]) -> ReportTable:
    rows = [
        [c.k, c.distortion, percent(c.variance_explained), c.silhouette, c.clusters[-1].rows]
        for c in candidates
    ]
    return ReportTable(
        ["k", "Distortion", "Variance explained", "Silhouette", "Smallest cluster"], rows
    )


def _traits(candidate: Candidate) -> ReportTable:
    rows = [
        [one.cluster, one.rows, percent(one.share), "; ".join(one.traits) or "near the average"]
        for one in candidate.clusters[:_MOST_CLUSTERS]
    ]
    more = candidate.k - len(rows)
    return ReportTable(
        ["Cluster", "Rows", "Share", "What sets it apart from all rows"],
        rows,
        f"k = {candidate.k}",
        f"{count(more, 'smaller cluster')} more: see result.json." if more else "",
    )


def _maps(result: ClusterResult) -> list[Block]:
    points, names = result.points, result.model.space.names
    axes = PCA(min(2, *points.shape)).fit(points)
    labels = [
        f"Axis {at + 1} ({percent(share)}): most of all {names[np.abs(direction).argmax()]}"
        for at, (direction, share) in enumerate(
            zip(axes.components_, axes.explained_variance_ratio_, strict=True)
        )
    ]

    def placed(rows: np.ndarray) -> np.ndarray:
        return np.pad(axes.transform(rows), ((0, 0), (0, 2 - axes.n_components_)))

    x, y = placed(points).T
    seen = percent(axes.explained_variance_ratio_.sum())
    return [
        Scatter(
            f"k = {clustering.n_clusters}",
            x,
            y,
            result.added[:, 2 * at].to_numpy() if clustering.n_clusters <= 100 else None,
            placed(clustering.cluster_centers_),
            x_label=labels[0],
            y_label=labels[1].split(":")[0] if len(labels) > 1 else "",
            note=f"Crosses are centres. This view holds {seen} of the variance.",
            wide=len(result.candidates) == 1,
        )
        for at, clustering in enumerate(result.model.clusterings)
    ]


def _columns(candidate: Candidate) -> list[Block]:
    clusters = candidate.clusters[:10]

    def weight(name: str) -> float:
        return sum(one.share * one.columns[name].departure ** 2 for one in clusters)

    names = sorted(clusters[0].columns, key=weight, reverse=True)[:_MOST_COLUMNS]
    table = ReportTable(
        ["Column", *(f"Cluster {one.cluster}" for one in clusters)],
        [[name, *(str(one.columns[name]) for one in clusters)] for name in names],
        note="Means, or the commonest level. Columns that differ most come first.",
    )
    numbers = [name for name in names if clusters[0].columns[name].share is None]
    if not numbers:
        return [table]
    departures = np.array([[one.columns[name].departure for one in clusters] for name in numbers])
    heat = HeatMap(
        "Each cluster's means, in standard deviations from the overall mean",
        departures,
        numbers,
        [one.cluster for one in clusters],
        np.clip(departures / 2, -1, 1),
        x_label="Cluster",
        wide=True,
    )
    return [table, heat]


def _choosing(choice: KChoice) -> list[Block]:
    marks = {"elbow": float(choice.elbow)} if choice.elbow else {}
    distortion = Line("", choice.ks, choice.distortions)
    silhouette = Line("", choice.ks[1:], choice.silhouettes[1:])
    return [
        f"{_elbow_text(choice)} Distortion always falls as k grows. An elbow is a k after which it "
        "falls at most half as fast, beyond the slowing that rows without clusters show too.",
        Lines("Distortion", [distortion], marks=marks, x_label="k", y_range=(0, None)),
        Lines("Silhouette", [silhouette], x_label="k", note="Higher is better separated."),
    ]


def _search(candidates: list[Candidate]) -> list[Block]:
    starts = [
        f"For k = {c.k}, {c.restarts_as_good} of {count(c.restarts, 'start')} ended within 0.1% of "
        "the lowest distortion."
        for c in candidates
    ]
    lines = [
        Line(f"k = {c.k}", range(len(c.distortion_history)), c.distortion_history)
        for c in candidates
    ]
    return [" ".join(starts), Lines("Distortion of the best start", lines, x_label="Step")]
