"""The jobs in forked processes, in threads and under joblib."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import polars as pl
import pytest

import steepest
from steepest import SteepestError, find_anomalies, find_clusters, find_components
from steepest.core.forks import fork_safe, polars_engine_works
from steepest.jobs.predict.run import predict_to_file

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
    outputs = [steepest.predict(result.model, rows).to_dicts() for result in results]
    outputs += [result.rows.to_dicts() for result in results[1:]]
    outputs += [repr(result) for result in results[1:]]
    outputs += [results[0].scores, steepest.evaluate(model, rows).to_dict(), steps[0]]
    outputs += [steepest.predict(model, rows[:3], explain=True).to_dicts()]
    with warnings.catch_warnings(record=True) as caught, pytest.raises(SteepestError) as refusal:
        warnings.simplefilter("always")
        predict_to_file(model, {**rows.row(0, named=True), "island": "Moon"}, out / "a.csv")
        steepest.train(path, "specie")
    outputs += [
        str(refusal.value),
        [str(one.message) for one in caught if "Moon" in str(one.message)],
    ]
    return polars_engine_works(), outputs, (out / "rows.csv").read_bytes()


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
    from steepest.core.forks import polars_engine_works
    print(polars_engine_works(), flush=True)
    os._exit(0)
os.wait()
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "False\n" or sys.platform != "linux"


def use_the_helper(folder):
    @fork_safe
    def call(function, **options):
        return function(**options)

    def warn_and_fail():
        warnings.warn("first", stacklevel=1)
        raise KeyError("then")

    def grow():
        time.sleep(1.1)  # An executor may replace a grown worker; loky looks once a second.
        sys.ballast = b"x" * 400_000_000

    def meet(name, other):
        (folder / name).touch()
        while not (folder / other).exists():
            time.sleep(0.01)

    helper = call(os.getpid)
    assert helper != os.getpid() and multiprocessing.current_process().daemon
    os.chdir(folder)
    assert call(Path.cwd) == folder
    with pytest.warns(UserWarning, match="first"), pytest.raises(KeyError, match="then"):
        call(warn_and_fail)
    steps = []
    call(lambda on_progress: [on_progress(step) for step in range(5000)], on_progress=steps.append)
    assert steps == list(range(5000))
    call(grow)
    assert call(os.getpid) == helper
    with pytest.raises(SteepestError, match="has died"):
        call(lambda: os._exit(1))
    with pytest.raises(ZeroDivisionError):
        call(lambda on_progress: (on_progress(0), time.sleep(999)), on_progress=lambda x: 1 / x)
    call(int)  # Starts another helper.
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call(lambda: time.sleep(999))
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda pair: call(meet, name=pair[0], other=pair[1]), ["ab", "ba"]))


def check_in_fork(function, *arguments):
    """pytest's own failures would end the pool's worker instead of coming back."""
    try:
        function(*arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from None


@needs_fork
def test_the_helper_behaves_like_a_call_in_the_same_process(tmp_path):
    in_fork(check_in_fork, use_the_helper, tmp_path.resolve())


EXITS = """
import multiprocessing, os, sys
import polars as pl
from steepest.tables import read_table

def work():
    print(read_table({"a": [1, 2]}).height, flush=True)

work()
pl.read_csv(b"a\\n2\\n1\\n").sort("a")
context = multiprocessing.get_context("fork")
with context.Pool(1) as pool:  # It kills its worker.
    pool.apply(work)
process = context.Process(target=work)  # It joins its children.
process.start()
process.join()
for leave in (os._exit, sys.exit):
    if not os.fork():
        work()
        leave(0)
    os.wait()
"""


@needs_fork
def test_the_helper_ends_quietly_with_its_caller():
    """A helper that lived on would hold the output open."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", EXITS]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stdout, run.stderr) == (0, "2\n" * 5, "")


def load_and_predict(path, row):
    prediction = steepest.load(path).predict(row).tolist()
    return prediction, polars_engine_works(), multiprocessing.active_children()


@needs_fork
def test_a_saved_model_loads_and_predicts_without_a_helper(examples, tmp_path):
    rows = steepest.read_table(examples / "penguins.csv")
    model = steepest.train(rows, "species", model="linear", diagnose=False).model
    steepest.save(model, path := tmp_path / "model.steepest")
    row = rows.row(0, named=True)
    assert in_fork(load_and_predict, path, row) == (model.predict(row).tolist(), False, [])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend, examples):
    def scores_and_page(path):
        result = steepest.train(path, "species", model="linear", diagnose=False)
        return result.scores, find_components(path, 1).report().to_html()

    path = examples / "penguins.csv"
    outputs = joblib.Parallel(2, backend=backend)([joblib.delayed(scores_and_page)(path)] * 2)
    assert outputs == [scores_and_page(path)] * 2
