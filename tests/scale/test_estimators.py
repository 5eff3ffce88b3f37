"""Fits to partitions equal those in memory: from loaders, and on two worker processes.

All tests that need the cluster are in this file, because an open client is Dask's default.
"""

import os
import socket
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import steepest
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.core.errors import SteepestError
from steepest.core.partition_inputs import input_partitions
from steepest.core.partitions import Partitions, Rows, StateLostError
from steepest.core.workers import map_workers, open_cluster
from steepest.decomposition import PCA
from steepest.linear import LinearRegression, LogisticRegression
from steepest.trees import GradientBoostingClassifier

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture(scope="module")
def cluster():
    with open_cluster("local", workers=2) as client:
        yield client


def table(rows=3000, classes=3):
    """Sorted by class, so that most partitions lack some. One column is far from zero."""
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(classes, size=rows))
    X = rng.normal(size=(rows, 5)) + rng.normal(size=(classes, 5))[y] + [0, 0, 0, 0, 1e4]
    weights = rng.random(rows)
    weights[:7] = 0  # The whole of the first partition.
    return X, y, weights


def uneven(rows):
    return (0, 7, rows // 2, 0, 1, rows - rows // 2 - 8)


def on_files(X, y=None, weights=None):
    edges = np.cumsum([0, *uneven(X.shape[0])])
    whole = Rows(X, y, weights)
    spans = pairwise(edges)
    return Partitions.from_loaders(
        [lambda span=span: whole.take(np.arange(*span)) for span in spans]
    )


def on_workers(X, y=None, weights=None):
    return input_partitions(da.from_array(X, chunks=(uneven(len(X)), 3)), y, weights)


@pytest.fixture(params=[on_files, on_workers])
def spread(request):
    if request.param is on_workers:
        request.getfixturevalue("cluster")
    return request.param


def assert_same(ours, truth, *names, rtol=1e-8):
    for name in names:
        assert_allclose(getattr(ours, name), getattr(truth, name), rtol, 1e-10, err_msg=name)


@pytest.mark.parametrize("twin_noise", [None, 0, 1e-6], ids=["plain", "twins", "near-twins"])
def test_linear_regression(spread, twin_noise):
    X, y, weights = table()
    if twin_noise is not None:
        X[:, 1] = X[:, 0] + twin_noise * X[:, 1]
    y = np.column_stack([y, X[:, 2] + y])
    ours, truth = (
        LinearRegression().fit(spread(X, y, weights)),
        LinearRegression().fit(X, y, weights),
    )
    assert_same(ours, truth, "coef_", "intercept_", rtol=1e-6)


@pytest.mark.parametrize(("rows", "classes"), [(3000, 3), (14_000, 2)])
def test_logistic_regression(spread, rows, classes):
    X, y, weights = table(rows, classes)
    y = np.array(["c", "a", "b"], object)[y]
    model = LogisticRegression(class_weight="balanced")
    ours, truth = clone(model).fit(spread(X, y, weights)), model.fit(X, y, weights)
    assert_same(ours, truth, "coef_", "intercept_", "n_iter_")
    assert_array_equal(ours.classes_, truth.classes_)


@pytest.mark.parametrize("model", [LinearRegression(1.0), LogisticRegression()], ids=repr)
def test_sparse_blocks_and_a_class_without_weight(model):
    X, y, weights = table()
    X, weights = sparse.csr_array(X[:, :4].clip(0)), weights * (y != 1)
    ours = clone(model).fit(on_files(X, y, weights))
    assert_same(ours, clone(model).fit(X, y, weights), "coef_", "intercept_", rtol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_clusters": 4},
        {"n_clusters": 4, "n_init": 3},
        {"n_clusters": 4, "init": "random", "n_init": 1},
        {"n_clusters": 200, "init": table()[0][10::14][:200]},  # So many that bounds are kept.
        {"n_clusters": 3, "init": [[0, 0, 0, 0, 1e4], [1, 0, 0, 0, 1e4], [0] * 5]},
        {
            "n_clusters": 3,
            "init": [[0] * 5, [0, 0, 0, 0, 1e4], [1, 0, 0, 0, 1e4]],
            "empty_clusters": "drop",
        },
    ],
    ids=["greedy", "restarts", "random", "bounds", "reseed", "drop"],
)
def test_kmeans(spread, settings):
    X, _, weights = table()
    model = KMeans(**settings, max_iter=8, random_state=0)
    ours, truth = clone(model).fit(spread(X, None, weights)), model.fit(X, None, weights)
    names = "cluster_centers_", "distortion_history_", "restart_distortions_", "n_iter_"
    assert_same(ours, truth, *names)


def test_pca(spread):
    X = table()[0]
    ours, truth = PCA(0.9, scale=True).fit(spread(X)), PCA(0.9, scale=True).fit(X)
    assert_same(ours, truth, "components_", "explained_variance_", "mean_", "noise_variance_")


@pytest.mark.parametrize("model", ["ensemble", "per-feature", "full", "mixture"])
def test_detector(spread, model):
    X = table(10_000)[0]
    X[:, 0] = np.exp(X[:, 0])
    model = GaussianDetector(model, n_components=2)
    ours, truth = clone(model).fit(spread(X)), model.fit(X)
    assert_same(ours, truth, "offset_", "mean_", "var_")
    assert_allclose(ours.score_samples(X[::50]), truth.score_samples(X[::50]), rtol=1e-8)


@pytest.mark.parametrize(
    "model", [LinearRegression(), LogisticRegression(), KMeans(2), PCA()], ids=repr
)
def test_bad_values_in_one_partition_are_refused(spread, model):
    X, y, _ = table(2000)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        clone(model).fit(spread(X, y))


@pytest.mark.parametrize(
    ("model", "parts", "message"),
    [
        (LinearRegression(), (np.arange(20.0), np.zeros(20)), "Every sample weight"),
        (LogisticRegression(), (np.arange(20) % 2, np.zeros(20)), "Every sample weight"),
        (KMeans(2), (None, np.zeros(20)), "Every sample weight"),
        (KMeans(2), (None, np.arange(20.0) - 1), "Negative"),
        (LinearRegression(), (), "requires y"),
        (LogisticRegression(), (np.arange(20) / 7,), "continuous"),
        (LinearRegression(solver="gd"), (np.arange(20.0),), "in memory"),
        (PCA(svd_solver="full"), (), "in memory"),
    ],
)
def test_bad_requests_are_refused(model, parts, message):
    with pytest.raises(ValueError, match=message):
        model.fit(on_files(table(20)[0], *parts))


def test_frames_give_ordinary_models_and_lazy_predictions(cluster, tmp_path):
    X, y, _ = table()
    frame = pd.DataFrame(X, columns=list("abcde")).assign(label=np.array(list("xyz"))[y])
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path / "rows")
    lazy = dd.read_parquet(tmp_path / "rows")
    lazy, frame = lazy[lazy.label != "x"], frame[frame.label != "x"]  # Empties a partition.
    features, known = lazy[list("abcde")], frame[list("abcde")]
    model = LogisticRegression().fit(features, lazy.label)
    truth = LogisticRegression().fit(known, frame.label)
    assert_same(model, truth, "coef_")
    assert list(model.feature_names_in_) == list("abcde")
    assert model.score(features, lazy.label) == truth.score(known, frame.label)
    assert list(lazy.assign(guess=model.predict(features)).compute().guess) == list(
        truth.predict(known)
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(lazy[list("abcd")])

    clusters = KMeans(2, random_state=0)
    assert_array_equal(clusters.fit_predict(features).compute(), clusters.predict(known))
    assert clusters.score(features) == pytest.approx(-clusters.inertia_)
    steepest.save(model, tmp_path / "model.steepest")
    steepest.save(clusters, tmp_path / "clusters.steepest")
    script = (
        "import sys; sys.modules['dask'] = sys.modules['distributed'] = None; import steepest;"
        "print(steepest.load('clusters.steepest').n_iter_,"
        "*steepest.load('model.steepest').predict([[0, 0, 0, 0, 1e4]]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-Wignore", "-c", script], cwd=tmp_path, text=True
    )
    row = pd.DataFrame([[0, 0, 0, 0, 1e4]], columns=list("abcde"))
    assert output.split() == [str(clusters.n_iter_), *model.predict(row)]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (LinearRegression(), "predict"),
        (LogisticRegression(), "predict_proba"),
        (KMeans(3), "transform"),
        (PCA(2), "transform"),
        (GaussianDetector("full"), "predict"),
    ],
)
def test_predictions_wait_and_keep_the_model_of_their_time(model, method):
    X, y, _ = table(200)
    touched = []
    blocks = da.from_array(X, chunks=(uneven(200), 3))
    watched = blocks.map_blocks(lambda block: touched.append(1) or block, meta=X[:0])
    expected = getattr(model.fit(X, y), method)(X)
    assert_allclose(getattr(model, method)(on_files(X)), expected, atol=1e-9)
    lazy = getattr(model, method)(watched)
    model.fit(-X, y)
    assert (touched, lazy.shape, lazy.dtype) == ([], expected.shape, expected.dtype)
    assert_allclose(lazy.compute(scheduler="synchronous"), expected, atol=1e-9)


def test_boosting_takes_a_frame_with_a_category_absent_from_a_partition(cluster):
    X, y, _ = table(600, 2)
    kinds = np.where(X[:, 0] > 0, "up", np.array(["down", "late"])[y])
    frame = pd.DataFrame({"size": X[:, 1].round(1), "kind": kinds})
    lazy, model = dd.from_pandas(frame, npartitions=3), GradientBoostingClassifier(2, max_depth=2)
    predicted = clone(model).fit(lazy, y).predict_proba(lazy)
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), model.fit(frame, y).predict_proba(frame))


def test_targets_may_be_cut_otherwise_than_the_rows(cluster):
    X, y, weights = table(200)
    truth = LinearRegression().fit(X, y, weights)
    array, frame = da.from_array(X, 70), dd.from_pandas(pd.DataFrame(X), npartitions=3)
    series = dd.from_pandas(pd.Series(y), npartitions=2)
    for rows, targets in [(array, da.from_array(y, 90)), (frame, series), (array, series)]:
        assert_same(LinearRegression().fit(rows, targets, weights), truth, "coef_")
    with pytest.raises(SteepestError, match="200 rows, but y has 199"):
        LinearRegression().fit(array, y[1:])


def test_only_sums_travel(cluster):
    traffic = []
    for count in (20_000, 200_000):
        X = da.random.default_rng(0).normal(size=(count, 5), chunks=(count // 4, 5))
        rows = input_partitions(X, X[:, 0] > X[:, 1] ** 2)
        for model in (LogisticRegression(), KMeans(3, max_iter=3), PCA(), LinearRegression()):
            model.fit(rows)
        traffic.append((rows.traffic.sent + rows.traffic.received) / rows.traffic.rounds)
    assert max(traffic) < 4000


def test_jobs_spread_over_the_workers(cluster):
    def job(number, X):
        from distributed import Event

        Event(f"started {number}").set()
        Event(f"started {1 - number}").wait(120)
        return X[number], os.getpid()

    values, processes = zip(*map_workers(job, [0, 1], np.array([5, 6])), strict=True)
    assert values == (5, 6)
    assert set(processes) == set(cluster.run(os.getpid).values())


@pytest.mark.parametrize(
    ("model", "result"),
    [
        (KMeans(4, random_state=0, max_iter=6), "cluster_centers_"),
        (LogisticRegression(), "coef_"),
        (GradientBoostingClassifier(2, max_depth=2), "feature_importances_"),
    ],
    ids=["kmeans", "logistic", "boosting"],
)
def test_a_killed_worker_changes_nothing(cluster, monkeypatch, tmp_path, model, result):
    from steepest.core.dask_partitions import DaskPartitions

    cluster.wait_for_workers(2, timeout=120)
    X, y, _ = table()
    rows = on_workers(X, y)
    undisturbed = getattr(clone(model).fit(rows), result)
    fatal_round, plain_sum, mark = (
        2 * rows.traffic.rounds - 4,
        DaskPartitions.sum,
        tmp_path / "died",
    )

    def die_once(part, function, *arguments):
        if part.number == 1 and not mark.exists():
            mark.touch()
            os._exit(1)
        return function(part, *arguments)

    def sum_or_die(self, *call, **options):
        return plain_sum(
            self, *([die_once] if self.traffic.rounds >= fatal_round else []), *call, **options
        )

    witness = rows.derive()
    witness.map(lambda part: part.state.update(seen=True))
    monkeypatch.setattr(DaskPartitions, "sum", sum_or_die)
    assert_array_equal(getattr(clone(model).fit(rows), result), undisturbed)
    assert mark.exists()
    with pytest.raises(StateLostError):
        witness.map(lambda part: part.state["seen"])


def test_the_local_cluster_listens_on_loopback_only(cluster):
    import psutil

    cluster.wait_for_workers(2, timeout=120)
    pids = [os.getpid(), *cluster.run(os.getpid).values()]
    sockets = [found for pid in pids for found in psutil.Process(pid).net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}


def test_a_running_scheduler_is_joined(cluster):
    X, y, _ = table(200)
    with open_cluster(cluster.scheduler.address):
        assert_same(LinearRegression().fit(on_workers(X, y)), LinearRegression().fit(X, y), "coef_")


def test_an_absent_scheduler_gives_a_message():
    with socket.socket() as reserved:  # Bound but not listening, so nothing else can answer.
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(SteepestError, match="No Dask scheduler answers"), open_cluster(address):
            pass
    with pytest.raises(SteepestError, match="'local' or an address"), open_cluster("lokal"):
        pass
