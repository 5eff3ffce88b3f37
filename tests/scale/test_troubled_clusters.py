"""Clusters whose workers differ from the client, or run out of memory."""

import contextlib
import logging
import os
import pickle
import runpy
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import steepest
from steepest.cluster import KMeans
from steepest.core.errors import SteepestError
from steepest.core.workers import map_workers
from steepest.linear import LinearRegression, LogisticRegression
from steepest.neural import Dense, Sequential
from steepest.trees import GradientBoostingClassifier, RandomForestClassifier

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

STORAGE = Path(__file__).parents[1] / "storage"
rng = np.random.default_rng(0)
GROUPS = rng.integers(40, size=4000)
X = 3 * rng.normal(size=(40, 50))[GROUPS] + rng.normal(size=(4000, 50))


@contextlib.contextmanager
def one_worker(**options):
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1,
            protocol="tcp://",
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=quiet,
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="class")
def client(other_processor):
    def vector_width():
        from steepest.core.jit.simd import SIMD_WIDTH

        return SIMD_WIDTH

    with one_worker(env=other_processor) as client:
        assert client.submit(vector_width).result() != vector_width()
        yield client


class TestAnotherProcessor:
    @pytest.mark.parametrize("columns", [5, 50], ids=["exhaustive", "bounded"])
    def test_k_means(self, client, columns):
        rows = X[:, :columns]
        model = KMeans(40, init=rows[:40], n_init=1)
        there = clone(model).fit(da.from_array(rows, chunks=(1500, -1)))
        assert_allclose(there.cluster_centers_, model.fit(rows).cluster_centers_, atol=1e-9)

    def test_logistic_regression(self, client):
        there = LogisticRegression(C=0.01).fit(da.from_array(X, chunks=(1500, -1)), GROUPS % 3)
        assert_allclose(there.coef_, clone(there).fit(X, GROUPS % 3).coef_, atol=1e-3)

    def test_trees_are_the_same_to_the_last_bit(self, client):
        models = [GradientBoostingClassifier(6), RandomForestClassifier(3, random_state=0)]

        def fitted(model):
            return model.fit(X, GROUPS % 3).predict_proba(X)

        assert_array_equal(map_workers(fitted, models), [fitted(model) for model in models])
        spread = clone(models[0]).fit(da.from_array(X, chunks=(1500, -1)), GROUPS % 3)
        assert_allclose(spread.predict_proba(X), fitted(models[0]), atol=1e-6)

    def test_a_model_that_has_been_used_can_be_pickled_for_another(self, client):
        """Use fills a model's caches, with arrays that are laid out for this processor."""
        pytest.importorskip("jax")
        helpers = str(STORAGE / "saved_models.py")
        models = steepest.load(STORAGE / "format-4-methods.steepest")

        def answers(pickled):
            use = runpy.run_path(helpers)["answers"]
            return {name: use(name, model) for name, model in pickle.loads(pickled).items()}

        use = runpy.run_path(helpers)["answers"]
        here = {name: use(name, model) for name, model in models.items()}
        for name, there in client.submit(answers, pickle.dumps(models)).result().items():
            assert_allclose(there, here[name], rtol=1e-4, atol=1e-6, err_msg=name)

    def test_a_checkpoint_is_resumed(self, client, tmp_path):
        def losses(epochs, **options):
            network = Sequential([Dense(21, "relu"), Dense(3), Dense(1)], learning_rate=0.01)
            return network.fit(X[:200] / 3, X[:200, 0], epochs=epochs, **options).history_.loss

        losses(2, checkpoint=tmp_path / "state")
        there = client.submit(losses, 4, checkpoint=tmp_path / "state").result()
        assert_allclose(there, losses(4), rtol=1e-3)


class TestLackOfMemory:
    @pytest.fixture(autouse=True)
    def impatient(self, monkeypatch):
        monkeypatch.setattr("steepest.core.dask_waiting.STALL_SECONDS", 1)

    def fit(self, rows=None):
        return LinearRegression().fit(
            da.ones((100, 2), chunks=50) if rows is None else rows, np.ones(100)
        )

    def test_a_paused_worker(self):
        settings = {"distributed.worker.memory.pause": 0.001}
        with dask.config.set(settings), one_worker(memory_limit="4GB") as client:
            while client.cluster.scheduler.running:
                time.sleep(0.05)
            with pytest.raises(SteepestError, match=r"1 of 1 are paused.*memory.*Add workers"):
                self.fit()

    def test_a_worker_that_nothing_starts_again(self):
        with one_worker(processes=False) as client:
            scheduler, held = client.cluster.scheduler, client.submit(int)
            held.result()
            client.sync(scheduler.remove_worker, *scheduler.workers, stimulus_id="killed")
            with pytest.raises(SteepestError, match=r"all have died.*memory"):
                self.fit()

    def test_a_cluster_that_was_scaled_down_is_waited_for(self):
        with one_worker(processes=False) as client:
            client.cluster.scale(0)
            while client.cluster.scheduler.workers:
                time.sleep(0.05)
            threading.Timer(2.5, client.cluster.scale, [1]).start()
            assert self.fit().intercept_ == 1

    def test_a_partition_that_kills_each_worker(self):
        rows = da.ones((100, 2)).map_blocks(lambda _: os._exit(1), meta=np.empty((0, 2)))
        settings = {"distributed.scheduler.allowed-failures": 0}
        with dask.config.set(settings), one_worker(), pytest.raises(SteepestError, match="memory"):
            self.fit(rows)

    def test_partitions_that_exceed_a_workers_limit(self):
        rows = da.random.default_rng(0).random((200_000, 50), chunks=(20_000, -1))
        kinds = ("target", "spill", "pause")
        settings = {f"distributed.worker.memory.{kind}": False for kind in kinds}
        refused = pytest.raises(SteepestError, match=r"cannot hold its share.*memory")
        with dask.config.set(settings), one_worker(processes=False, memory_limit="50MB"), refused:
            KMeans(2).fit(rows)
