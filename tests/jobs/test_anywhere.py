"""The jobs in forked processes, in threads and under joblib."""

import multiprocessing
import subprocess
import sys
import warnings

import joblib
import polars as pl
import pytest

import steepest
from steepest import SteepestError, find_anomalies, find_clusters, find_components
from steepest.jobs.predict.run import predict_to_file
from steepest.tables.forks import engine_works

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"
)


def in_fork(function, *arguments):
    """A pool's worker is daemonic, which is the harder case."""
    pl.read_csv(b"a\n2\n1\n").sort("a")  # Starts the engine, which the child then lacks.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(300)


def every_job(path, out):
    rows, steps = steepest.read_table(path), []
    results = [
        steepest.train(
            rows,
            "species",
            model="linear",
            diagnose=False,
            on_progress=lambda fraction, text: steps.append(text),
        ),
        find_clusters(path, 3),
        find_components(rows, 2),
        find_anomalies(path, ratios="bill_length_mm/bill_depth_mm"),
    ]
    results[1].save(out)
    model = results[0].model
    found = [steepest.predict(result.model, rows).to_dicts() for result in results]
    found += [result.rows.to_dicts() for result in results[1:]]
    found += [repr(result) for result in results[1:]]
    found += [results[0].scores, steepest.evaluate(model, rows).to_dict(), steps[0]]
    found += [steepest.predict(model, rows[:3], explain=True).to_dicts()]
    with warnings.catch_warnings(record=True) as caught, pytest.raises(SteepestError) as refusal:
        warnings.simplefilter("always")
        predict_to_file(model, {**rows.row(0, named=True), "island": "Moon"}, out / "a.csv")
        steepest.train(path, "specie")
    found += [
        str(refusal.value),
        [str(one.message) for one in caught if "Moon" in str(one.message)],
    ]
    return engine_works(), found, (out / "rows.csv").read_bytes()


@needs_fork
def test_a_forked_worker_gives_what_its_parent_does(examples, tmp_path):
    here = every_job(examples / "penguins.csv", tmp_path / "here")
    there = in_fork(every_job, examples / "penguins.csv", tmp_path / "there")
    assert here[0] and not there[0]
    assert here[1:] == there[1:]


@needs_fork
def test_a_fork_before_the_import_is_noticed():
    script = """
import os, polars
polars.read_csv(b"a\\n1\\n")
if not os.fork():
    from steepest.tables.forks import engine_works
    print(engine_works(), flush=True)
    os._exit(0)
os.wait()
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "False\n" or sys.platform != "linux"


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend, examples):
    def scores_and_page(path):
        result = steepest.train(path, "species", model="linear", diagnose=False)
        return result.scores, find_components(path, 1).report().to_html()

    path = examples / "penguins.csv"
    found = joblib.Parallel(2, backend=backend)([joblib.delayed(scores_and_page)(path)] * 2)
    assert found == [scores_and_page(path)] * 2
