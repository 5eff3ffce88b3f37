"""The report of ``cluster``."""

import numpy as np

from steepest.cluster import KChoice
from steepest.decomposition import PCA
from steepest.jobs.cluster.summary import ClusterSolution, ClusterSummary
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

_MAX_LISTED_CLUSTERS = 20
_MAX_COMPARED_CLUSTERS = 10
_MAX_COLOURED_CLUSTERS = 100
_MAX_COLUMNS = 25
_MIN_STABILITY = 0.75  # Hennig's bound for a stable cluster.


def build_report(summary: ClusterSummary, choice: KChoice | None) -> Report:
    solutions = summary.candidates
    ks = [solution.k for solution in solutions]
    overview = [
        _headline(ks, choice, summary.k_was_given),
        _metrics(solutions[0]) if len(solutions) == 1 else _comparison_table(solutions),
        *map(_traits_table, solutions),
        *(_verdict(one, len(ks) > 1) for one in solutions if one.stability is not None),
        *_outlier_note(summary.n_outliers),
    ]
    sections = [Section("On two principal axes", _projection_plots(summary))]
    for solution in solutions:
        sections.append(Section(f"Each column, for k = {solution.k}", _column_profiles(solution)))
    if choice:
        sections.append(Section("Choosing k", _elbow_plots(choice)))
    sections.append(Section("How the search went", _convergence(solutions), folded=True))
    return Report("1 cluster" if ks == [1] else f"{listed(ks, 12)} clusters", overview, sections)


def _headline(ks: list[int], choice: KChoice | None, k_was_given: bool) -> str:
    if choice and not k_was_given:
        if choice.raised_from:
            return (
                f"k = {ks[0]} is suggested: the rows thin out between that many clusters. "
                f"The {'elbow' if choice.elbow else 'silhouette'} favours a coarser split, "
                f"--k {choice.raised_from}."
            )
        if choice.elbow:
            return f"k = {ks[0]} is suggested: the distortion has an elbow there."
        return (
            f"The distortion has no elbow up to k = {choice.ks[-1]}, so no k is clearly right. "
            f"k = {ks[0]} is suggested by the silhouette. To choose by purpose, try --k 3,5."
        )
    text = f"The rows are grouped for k = {listed(ks, 12)}, as asked."
    return f"{text} {_elbow_text(choice)}" if choice else text


def _elbow_text(choice: KChoice) -> str:
    if choice.elbow:
        return f"The distortion has an elbow at k = {choice.elbow}."
    return f"The distortion has no elbow up to k = {choice.ks[-1]}."


def _stability(jaccard: float | None) -> str:
    return "–" if jaccard is None else f"{jaccard:.2f}"


def _metrics(solution: ClusterSolution) -> Block:
    return Stats(
        [
            Stat("Variance explained", percent(solution.variance_explained), "by the centres"),
            Stat("Silhouette", number(solution.silhouette, 2), "1 is far apart, 0 is touching"),
            Stat("Stability", _stability(solution.stability), "1 is the same in every resample"),
            Stat("Distortion", number(solution.distortion), "mean squared distance to a centre"),
        ]
    )


def _comparison_table(solutions: list[ClusterSolution]) -> Block:
    rows = [
        [
            solution.k,
            solution.distortion,
            percent(solution.variance_explained),
            solution.silhouette,
            _stability(solution.stability),
            solution.clusters[-1].rows,
        ]
        for solution in solutions
    ]
    return ReportTable(
        ["k", "Distortion", "Variance explained", "Silhouette", "Stability", "Smallest cluster"],
        rows,
    )


def _traits_table(solution: ClusterSolution) -> Block:
    rows = []
    for profile in solution.clusters[:_MAX_LISTED_CLUSTERS]:
        traits = "; ".join(profile.traits) or "near the average"
        share, stability = percent(profile.share), _stability(profile.stability)
        rows.append([profile.cluster, profile.rows, share, stability, traits])
    n_omitted = solution.k - len(rows)
    return ReportTable(
        ["Cluster", "Rows", "Share", "Stability", "What sets it apart from all rows (medians)"],
        rows,
        f"k = {solution.k}",
        f"{count(n_omitted, 'smaller cluster')} more: see result.json." if n_omitted else "",
    )


def _verdict(solution: ClusterSolution, names_k: bool) -> Block:
    """Whether the clusters are real, and which of them change under resampling."""
    title, text = _separation(solution.groups)
    unstable = [one.cluster for one in solution.clusters if (one.stability or 0) < _MIN_STABILITY]
    if unstable:
        text += (
            f" Stability is below {_MIN_STABILITY} for cluster{'s' * (len(unstable) > 1)} "
            f"{listed(unstable)}: another sample of rows could be cut elsewhere."
        )
    title += f", for k = {solution.k}" * names_k
    return Callout(title, text, "good" if solution.separated and not unstable else "warn")


def _separation(groups: list[list[int]] | None) -> tuple[str, str]:
    if groups is None:
        return "Too few rows to tell if the clusters are real", "Gaps among so few can be chance."
    if len(groups) == 1:
        return "No real clusters were found", (
            "The rows do not clearly thin out between these segments, so take them as slices of "
            "one cloud. They may still serve a purpose, as clothing sizes do."
        )
    if joined := [listed(group) for group in groups if len(group) > 1]:
        return "Some clusters are real", (
            f"The rows form {len(groups)} groups. No clear gap parts these clusters, so take them "
            f"as slices of one group: {'; '.join(joined)}."
        )
    return "The clusters are real", "The rows thin out between every two of them."


def _outlier_note(n_outliers: int) -> list[Block]:
    text = (
        f"Set aside in the fit and the pictures: {count(n_outliers, 'row')} far from the rest. "
        "Each is given its nearest cluster; sort rows.csv by distance to see them."
    )
    return [text] if n_outliers else []


def _projection_plots(summary: ClusterSummary) -> list[Block]:
    """For each k, the rows and the centres on the first two principal components."""
    model = summary.model
    pca = PCA(min(2, *summary.points.shape)).fit(summary.points)
    ratios = pca.explained_variance_ratio_
    main_feature = model.space.feature_names[np.abs(pca.components_[0]).argmax()]

    def project(points: np.ndarray) -> np.ndarray:
        return np.pad(pca.transform(points), ((0, 0), (0, 2 - pca.n_components_)))

    x, y = project(summary.points).T
    outputs = summary.outputs.filter(summary.is_inlier)
    label_columns = outputs.get_columns()[::2]  # The others are distances.
    return [
        Scatter(
            f"k = {kmeans.n_clusters}",
            x,
            y,
            labels.to_numpy() if kmeans.n_clusters <= _MAX_COLOURED_CLUSTERS else None,
            project(kmeans.cluster_centers_),
            x_label=f"Axis 1 ({percent(ratios[0])}): most of all {main_feature}",
            y_label=f"Axis 2 ({percent(ratios[1])})" if len(ratios) > 1 else "",
            note=f"Crosses are centres. This view holds {percent(ratios.sum())} of the variance.",
            wide=len(model.clusterings) == 1,
        )
        for kmeans, labels in zip(model.clusterings, label_columns, strict=True)
    ]


def _column_profiles(solution: ClusterSolution) -> list[Block]:
    profiles = solution.clusters[:_MAX_COMPARED_CLUSTERS]
    first_columns = profiles[0].columns

    def between_variance(name: str) -> float:
        return sum(profile.share * profile.columns[name].departure ** 2 for profile in profiles)

    names = sorted(first_columns, key=between_variance, reverse=True)[:_MAX_COLUMNS]
    table = ReportTable(
        ["Column", *(f"Cluster {profile.cluster}" for profile in profiles)],
        [[name, *(str(profile.columns[name]) for profile in profiles)] for name in names],
        note="Medians with the middle half of the rows, or the commonest level. "
        "Columns that differ most come first.",
    )
    numeric = [name for name in names if first_columns[name].share is None]
    if not numeric:
        return [table]
    departures = np.array(
        [[profile.columns[name].departure for profile in profiles] for name in numeric]
    )
    heat_map = HeatMap(
        "How high or low each cluster ranks, in standard deviations from all rows",
        departures,
        numeric,
        [profile.cluster for profile in profiles],
        np.clip(departures / 2, -1, 1),
        x_label="Cluster",
        wide=True,
    )
    return [table, heat_map]


def _elbow_plots(choice: KChoice) -> list[Block]:
    marks = {"elbow": float(choice.elbow)} if choice.elbow else {}
    distortion = Line("", choice.ks, choice.distortions)
    silhouette = Line("", choice.ks[1:], choice.silhouettes[1:])
    return [
        f"{_elbow_text(choice)} Distortion always falls as k grows. An elbow is a k after which it "
        "falls at most half as fast, beyond the slowing that rows without clusters show too.",
        Lines("Distortion", [distortion], marks=marks, x_label="k", y_range=(0, None)),
        Lines("Silhouette", [silhouette], x_label="k", note="Higher is better separated."),
    ]


def _convergence(solutions: list[ClusterSolution]) -> list[Block]:
    sentences, lines = [], []
    for solution in solutions:
        sentences.append(
            f"For k = {solution.k}, {solution.restarts_as_good} of "
            f"{count(solution.restarts, 'start')} ended within 0.1% of the lowest distortion."
        )
        history = solution.distortion_history
        lines.append(Line(f"k = {solution.k}", range(len(history)), history))
    return [" ".join(sentences), Lines("Distortion of the best start", lines, x_label="Step")]
