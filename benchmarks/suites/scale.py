"""Fits on worker processes: beside the peers, two workers beside one, and what travels."""

import time
from functools import partial
from operator import attrgetter

import numpy as np
from sklearn.metrics import log_loss, pairwise_distances_argmin_min

from benchmarks.harness import OURS, duration, race, ratio_row
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.core.partition_inputs import input_partitions
from steepest.core.partitions import Traffic
from steepest.core.workers import open_cluster
from steepest.decomposition import PCA
from steepest.linear import LinearRegression, LogisticRegression
from steepest.trees import GradientBoostingClassifier


def on_workers(rows: int, features: int, partitions: int, dtype=np.float64):
    """Rows around 32 overlapping centres and a noisy label, made and kept on the workers."""
    import dask.array as da
    from distributed import wait

    rng = np.random.default_rng(0)
    centres, slopes = 0.5 * rng.normal(size=(32, features)), rng.normal(size=features)

    def make_rows(block_id):
        own, count = np.random.default_rng(block_id[0]), rows // partitions
        X = own.standard_normal((count, features), dtype)
        X += centres.astype(dtype)[own.integers(32, size=count)]
        return X

    def make_labels(X, block_id):
        noise = np.random.default_rng([1, block_id[0]]).logistic(size=len(X))
        return (X @ slopes / np.sqrt(features) + noise > 0).astype(np.int64)

    chunks = ((rows // partitions,) * partitions, (features,))
    X = da.map_blocks(make_rows, chunks=chunks, meta=np.empty((0, 0), dtype)).persist()
    y = X.map_blocks(make_labels, drop_axis=1, meta=np.empty(0, np.int64)).persist()
    wait([X, y])
    return X, y


def beside_dask_ml():
    """Each contender gets the same persisted Dask arrays."""
    import dask_ml.cluster
    import dask_ml.linear_model

    with open_cluster("local", workers=2):
        X, y = on_workers(1_000_000, 32, partitions=4)
        rows, labels = X.compute(), y.compute()

        def distortion(model):
            return np.mean(pairwise_distances_argmin_min(rows, model.cluster_centers_)[1] ** 2)

        def loss(model):
            scores = rows @ np.ravel(model.coef_) + model.intercept_
            return log_loss(labels, 1 / (1 + np.exp(-scores)))

        steps = {"n_clusters": 32, "init": rows[:32], "max_iter": 10, "tol": 0}
        contenders = {
            OURS: lambda: KMeans(**steps).fit(X),
            "dask-ml": lambda: dask_ml.cluster.KMeans(**steps).fit(X),
        }
        yield ratio_row("k-means, k = 32, 10 steps from one start", race(contenders, 2), distortion)
        peer = dask_ml.linear_model.LogisticRegression
        contenders = {
            OURS: lambda: LogisticRegression().fit(X, y),
            "dask-ml lbfgs": lambda: peer(solver="lbfgs").fit(X, y),
        }
        yield ratio_row("Logistic regression", race(contenders, 2), loss)


def beside_xgboost(trees: int = 40):
    from xgboost.dask import DaskXGBClassifier

    with open_cluster("local", workers=2):
        X, y = on_workers(1_000_000, 32, partitions=2, dtype=np.float32)
        rows, labels = X[:100_000].compute(), y[:100_000].compute()
        same = {
            "n_estimators": trees,
            "max_depth": 6,
            "learning_rate": 0.1,
            "min_child_weight": 1e-3,
        }
        traffic_log = []

        def ours():
            partitions = input_partitions(X, y)
            traffic_log.append(partitions.traffic)
            return (
                GradientBoostingClassifier(min_samples_leaf=1, **same).fit(partitions).predict_proba
            )

        def theirs():
            return DaskXGBClassifier(max_bin=255, **same).fit(X, y).get_booster().inplace_predict

        timings = race({OURS: ours, "xgboost.dask": theirs}, rounds=1)
        work = f"Boosting, {trees} trees of depth 6"
        yield ratio_row(work, timings, lambda predict: log_loss(labels, predict(rows)))
        yield {"Fit": work, **_traffic_columns(traffic_log[-1])}


def _traffic_columns(traffic_log: Traffic) -> dict[str, str]:
    size = (traffic_log.sent + traffic_log.received) / traffic_log.rounds / 2
    return {"Rounds": str(traffic_log.rounds), "kB a round and worker": f"{size / 1e3:.1f}"}


def two_workers_beside_one(steps: int = 75):
    """Once each, as the job is long. Starting the workers and loading their code is not timed."""
    seconds, distortions = {}, {}
    for workers in (1, 2):
        with open_cluster("local", workers):
            X, _ = on_workers(2_000_000, 64, partitions=4, dtype=np.float32)
            model = KMeans(1024, init=X[:1024].compute(), max_iter=steps, tol=0)
            model.fit(X[::1000])
            start = time.perf_counter()
            distortions[workers] = model.fit(X).distortion_
            seconds[workers] = time.perf_counter() - start
    yield {
        "Work": f"k-means, 2M x 64, k = 1,024, {steps} steps",
        "One worker": f"{duration(seconds[1])} ({distortions[1]:.8g})",
        "Two workers": f"{duration(seconds[2])} ({distortions[2]:.8g})",
        "Ratio": f"{seconds[1] / seconds[2]:.2f}x",
    }


def _zeros(_, count: int) -> np.ndarray:
    return np.zeros(count)


def traffic():
    """With one partition a worker. The seconds of work are those of the same fit on one thread."""
    with open_cluster("local", workers=2):
        X, y = on_workers(1_000_000, 32, partitions=2)
        rows, labels = X.compute(), y.compute()
        models = {
            "LinearRegression": LinearRegression(n_jobs=1),
            "LogisticRegression": LogisticRegression(n_jobs=1),
            "PCA": PCA(n_jobs=1),
            "KMeans, k = 32, 20 steps": KMeans(32, init=rows[:32], max_iter=20, tol=0, n_jobs=1),
            "The same from k-means++": KMeans(32, random_state=0, max_iter=20, tol=0, n_jobs=1),
            "GaussianDetector, full": GaussianDetector("full", n_jobs=1),
        }
        partitions = input_partitions(X, y)
        for name, model in models.items():
            fits = {"here": partial(model.fit, rows, labels), "there": partial(model.fit, X, y)}
            timings = race(fits, rounds=5)
            partitions.traffic = traffic_log = Traffic()
            model.fit(partitions)
            yield {
                "Fit": name,
                **_traffic_columns(traffic_log),
                "One thread, in memory": duration(timings["here"].seconds),
                "Two workers": duration(timings["there"].seconds),
            }
        calls = {
            "no result": partial(partitions.sum, attrgetter("rows")),
            "1 MB from each": partial(partitions.sum, _zeros, 125_000),
        }
        for name, timing in race(calls, calls=30).items():
            yield {"Round on two workers": name, "Time": duration(timing.seconds)}


CASES = {
    "dask-ml": beside_dask_ml,
    "xgboost": beside_xgboost,
    "two-workers": two_workers_beside_one,
    "traffic": traffic,
}
