import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import steepest
from steepest.cli.main import main
from steepest.core import losses
from steepest.core.jit.kernels import needs_compiling
from steepest.jobs.compile import first_train, run, worker
from steepest.jobs.compile.workloads import WORKLOADS, Workload
from steepest.trees.grower import grow_tree

pytestmark = pytest.mark.skipif(not hasattr(losses.sigmoid, "stats"), reason="needs the JIT")


@pytest.fixture
def started(monkeypatch):
    """The names of the workloads that are sent to workers, which do not start."""
    names = []
    monkeypatch.setattr(run, "_run_in_workers", lambda chosen, _: names.extend(chosen))
    losses.sigmoid(0.0)  # So that the cache is not empty.
    return names


def test_after_compile_a_real_run_compiles_nothing(examples, tmp_path):
    """The script has no ``__main__`` guard, so a worker that ran it again would show."""
    (script := tmp_path / "script.py").write_text(f"""
import steepest
from numba.core import event
result = steepest.compile_kernels("pca", on_progress=lambda fraction, _: print(fraction))
with event.install_recorder("numba:compile") as compiled:
    steepest.find_components({str(examples / "penguins.csv")!r})
print(len(compiled.buffer), result.kernels > 0)
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0.0\n1.0\n0 True\n", "")


def test_the_workloads_of_train_call_every_kernel_that_a_real_table_does(examples):
    """A kernel gains a signature when it is first called, whether it is compiled or loaded."""
    script = f"""
import gc
import steepest
from numba.core.dispatcher import Dispatcher
from steepest.jobs.compile.workloads import WORKLOADS

def called():
    kernels = [one for one in gc.get_objects() if issubclass(type(one), Dispatcher)]
    return {{(one.py_func.__name__, types) for one in kernels for types in one.signatures}}

for workload in WORKLOADS.values():
    if "train" in workload.commands:
        workload.run()
before = called()
steepest.train(steepest.read_table({str(examples / "bank-additional.csv.gz")!r})[::8], "y")
print(sorted(name for name, _ in called() - before), len(before) > 20)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[] True\n", done.stderr


def test_commands_narrow_the_work_and_the_cache_is_reported(started, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["compile", "recommend", "cluster", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert started == ["k-means", "recommenders"]
    assert Path(losses.sigmoid.stats.cache_path).resolve().is_relative_to(result["folder"])
    assert result["size"] > 1000 * result["kernels"] > 0 and result["warning"] is None
    steepest.compile_kernels()
    assert started[2:] == [name for name in WORKLOADS if not name.startswith("search")]


def test_a_saved_model_is_run_and_no_workload(started, examples, tmp_path, monkeypatch):
    model, sizes = steepest.find_components(examples / "penguins.csv").model, set()
    steepest.save(model, path := tmp_path / "model.steepest")
    predict_table = type(model).predict_table

    def recorded(self, frame):
        sizes.add(frame.height)
        return predict_table(self, frame)

    monkeypatch.setattr(type(model), "predict_table", recorded)
    steepest.compile_kernels(model=path)
    assert min(sizes) == 1 and max(sizes) > 1000 and not started
    for name, remedy in ((str(path), "as `model`"), ("trian", "Did you mean 'train'")):
        with pytest.raises(steepest.SteepestError, match=remedy):
            steepest.compile_kernels(name)


def test_a_cache_that_may_not_last_is_told_of(started, monkeypatch, tmp_path):
    folder = steepest.compile_kernels().folder
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr(run, "private_temporary_folder", lambda: folder)
    assert "Set NUMBA_CACHE_DIR" in steepest.compile_kernels().warning
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))  # As if Numba had passed it over.
    with pytest.raises(steepest.SteepestError, match=r"Cannot write in .* Set NUMBA_CACHE_DIR"):
        steepest.compile_kernels()


def workers():
    children = psutil.Process(os.getpid()).children()
    alive = [one for one in children if one.status() != psutil.STATUS_ZOMBIE]
    return [one for one in alive if "steepest.jobs.compile.workloads" in one.cmdline()]


def test_ctrl_c_stops_the_workers():
    def interrupt(_fraction, _text):
        running.extend(workers())
        raise KeyboardInterrupt

    running = []
    with pytest.raises(KeyboardInterrupt):
        steepest.compile_kernels(on_progress=interrupt)
    assert running and not any(worker.is_running() for worker in running)


def test_a_worker_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(run, "WORKLOADS", {"nothing known": Workload(print, 1, ())})
    with pytest.raises(steepest.SteepestError, match=r"compiling nothing known stopped \(KeyError"):
        steepest.compile_kernels()


@pytest.mark.parametrize(("target", "line"), [("body_mass_g", "search 0"), ("species", "search 3")])
def test_the_first_train_shares_its_compiling_with_a_worker(target, line, examples, monkeypatch):
    lines = []
    monkeypatch.setattr(first_train, "needs_compiling", lambda kernel: True)
    monkeypatch.setattr(worker.CompileWorker, "start", lambda self, name: lines.append(name))
    rows = steepest.read_table(examples / "penguins.csv")[::8]
    steepest.train(rows, target, diagnose=False, n_jobs=2)
    assert lines == [line] and line in WORKLOADS and not needs_compiling(grow_tree)


def test_the_worker_of_the_first_train_runs_to_its_end():
    with contextlib.closing(worker.CompileWorker()) as one:
        one.run("search 2")
