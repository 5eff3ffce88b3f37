"""The default detector beside PyOD's: ROC AUC on public sets, false alarms, and speed."""

from functools import partial
from itertools import chain

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

import steepest
from benchmarks import anomaly_sets
from benchmarks.harness import DATA, OURS, THREADS, race, ratio_row
from benchmarks.shapes import Subject, shape_cases
from benchmarks.suites.cluster import blobs
from steepest.anomaly import GaussianDetector

MAX_TEST_ROWS = 5000  # PyOD's KNN scores slowly.


def outlier_scores(train: np.ndarray, test: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    from pyod.models.ecod import ECOD
    from pyod.models.iforest import IForest
    from pyod.models.knn import KNN

    peers = {"KNN": KNN(), "Isolation forest": IForest(random_state=seed), "ECOD": ECOD()}
    return {
        OURS: -GaussianDetector().fit(train).score_samples(test),
        **{name: peer.fit(train).decision_function(test) for name, peer in peers.items()},
    }


def quality(title: str, sets, seeds: int):
    tables = list(sets())
    for contamination in (0, 0.02):
        aucs: dict[str, list[float]] = {}
        for _, X, is_anomaly in tables:
            for seed in range(seeds):
                train, test, truth = anomaly_sets.split(X, is_anomaly, contamination, seed)
                scored_rows = np.random.default_rng(seed).permutation(len(test))[:MAX_TEST_ROWS]
                for name, scores in outlier_scores(train, test[scored_rows], seed).items():
                    aucs.setdefault(name, []).append(roc_auc_score(truth[scored_rows], scores))
        means = {name: f"{np.mean(values):.4f}" for name, values in aucs.items()}
        yield {"Sets": title, "Anomalies in training": f"{contamination:.0%}", **means}


def false_alarms():
    tables = list(anomaly_sets.unseen_sets())
    for rate in (0.01, 0.05):
        observed = []
        for _, X, is_anomaly in tables:
            train, test, truth = anomaly_sets.split(X, is_anomaly, 0, seed=0)
            flags = GaussianDetector(false_alarm_rate=rate).fit(train).predict(test[~truth])
            observed.append(np.mean(flags == -1))
        yield {
            "Stated rate": f"{rate:.0%}",
            f"Mean over {len(observed)} sets": f"{np.mean(observed):.2%}",
            "Highest": f"{max(observed):.2%}",
        }


def logs():
    """Fit to the first two thirds of a healthy log, and count the false alarms in the last."""
    pump = steepest.read_table(DATA / "logs/pump_healthy.csv.gz")
    air = steepest.read_table(DATA / "tabular/AirQualityUCI.csv").drop("NMHC(GT)").drop_nulls()
    for name, log in {"Pump": pump, "Air quality": air}.items():
        past, future = log[: 2 * len(log) // 3], log[2 * len(log) // 3 :]
        row = {"Log": name}
        for title, time in (("Default", None), ("--no-time", False)):
            flags = steepest.find_anomalies(past, time=time).model.predict(future)
            row[title] = f"{np.mean(flags == -1):.1%}"
        yield row


def fit_and_score(make, X: np.ndarray) -> np.ndarray:
    return make().fit(X).score_samples(X)


def speed_on_real_tables():
    """To fit and then score every row, of each table with 10,000 to 60,000."""
    sets = chain(
        anomaly_sets.shared_sets(), anomaly_sets.many_mode_sets(), anomaly_sets.unseen_sets()
    )
    for name, X, _ in sets:
        if len(X) >= 10_000:
            contenders = {
                label: partial(fit_and_score, make, scale(X))
                for label, make in ((OURS, GaussianDetector), ("KNN", KNNDetector))
            }
            yield ratio_row(f"{name}, {len(X):,} x {X.shape[1]}", race(contenders))


def speed(rows: int, features: int):
    """PyOD's KNN is left out: its time grows with the square of the rows."""
    X = blobs(rows, features, 10).astype(np.float64)
    X[:, ::3] = np.exp(X[:, ::3] / 2)
    contenders = {
        OURS: lambda: GaussianDetector().fit(X).score_samples(X),
        "isolation forest": lambda: IsolationForest().fit(X).score_samples(X),
        "the same, n_jobs=-1": lambda: IsolationForest(n_jobs=-1).fit(X).score_samples(X),
    }
    yield ratio_row(f"Fit and score {rows:,} x {features}", race(contenders))


class KNNDetector:
    """PyOD's KNN under scikit-learn's names."""

    def fit(self, X, y=None):
        from pyod.models.knn import KNN

        self.model = KNN(n_jobs=THREADS).fit(X)
        return self

    def score_samples(self, X):
        return -self.model.decision_function(X)


class MahalanobisDetector(EmpiricalCovariance):
    def score_samples(self, X):
        return -0.5 * self.mahalanobis(X)


def swap_auc(model, X, _) -> float:
    """The ROC AUC for rows that have every other column from another row."""
    normal = np.array(X[:1000])
    swapped = np.where(np.arange(normal.shape[1]) % 2, normal[::-1], normal)
    scores = model.score_samples(np.vstack([swapped, normal]))
    return roc_auc_score(np.arange(len(scores)) >= len(normal), scores)


def shapes(name: str, ours, peers: dict, **sizes):
    return shape_cases(
        Subject(name, {OURS: ours, **peers}, None, "score_samples", swap_auc, **sizes)
    )


def bare_detector(model: str, **settings):
    """The peers' work and no more: they correct no skew and choose no ε."""
    return partial(GaussianDetector, model, unskew=False, log_epsilon=0.0, **settings)


FOREST = {"isolation forest": partial(IsolationForest, random_state=0)}
# KNN's time grows with the square of the rows, so it races only once on many.
WITH_KNN = shapes("detector", GaussianDetector, FOREST | {"KNN": KNNDetector})
KNN_CASES = ("200", "usual", "wide", "saved")
CASES = {
    "quality-shared": partial(quality, "Nine from ADBench", anomaly_sets.shared_sets, 3),
    "quality-wider": partial(quality, "32 wider", anomaly_sets.wider_sets, 1),
    "quality-modes": partial(quality, "Eight with many modes", anomaly_sets.many_mode_sets, 1),
    "quality-unseen": partial(quality, "24 unseen", anomaly_sets.unseen_sets, 3),
    "logs": logs,
    "speed-real": speed_on_real_tables,
    "false-alarms": false_alarms,
    "speed-100k": partial(speed, 100_000, 30),
    "speed-5k": partial(speed, 5000, 10),
    "speed-wide": partial(speed, 20_000, 200),
    **shapes("detector", GaussianDetector, FOREST),
    **{name: case for name, case in WITH_KNN.items() if name.endswith(KNN_CASES)},
    **shapes(
        "per-feature",
        bare_detector("per-feature"),
        {"GaussianMixture": partial(GaussianMixture, covariance_type="diag", init_params="random")},
    ),
    **shapes(
        "full",
        bare_detector("full"),
        {"EmpiricalCovariance": MahalanobisDetector},
        wide=(2000, 500),
    ),
    **shapes(
        "mixture",
        bare_detector("mixture", n_components=4),
        {"GaussianMixture": partial(GaussianMixture, 4, random_state=0)},
        usual=(10_000, 12),
        wide=(2000, 100),
    ),
}
