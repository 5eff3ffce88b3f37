"""Kernels must survive forks, threads and read-only installs, and compile only once."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.model_selection import cross_val_score

import steepest
from steepest.trees import GradientBoostingRegressor

X, Y = make_friedman1(12_000, random_state=0)


def fit_and_predict(_=None):
    return GradientBoostingRegressor(10, n_jobs=2).fit(X, Y).predict(X)


def run(script, **options):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_after_its_parent_has():
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_and_predict).get(120), expected)


def test_several_threads_fit_at_once():
    expected = fit_and_predict()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(fit_and_predict, range(8)):
            np.testing.assert_array_equal(found, expected)


def test_joblib_workers_give_the_same_scores():
    model = GradientBoostingRegressor(5)
    serial = cross_val_score(model, X, Y, cv=2)
    np.testing.assert_array_equal(cross_val_score(model, X, Y, cv=2, n_jobs=2), serial)


def test_a_second_process_compiles_nothing():
    fit_and_predict()
    script = """
import numpy as np
from numba.core import event
from steepest.trees import GradientBoostingClassifier
X = np.random.default_rng(0).random((500, 3))
with event.install_recorder("numba:compile") as compiled:
    GradientBoostingClassifier(3).fit(X, X[:, 0] > 0.5).predict(X)
print(len(compiled.buffer))
"""
    assert run(script) == "0"


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="the folder is named by a user id")
def test_a_read_only_install_caches_in_a_temporary_folder_only_if_it_is_private(tmp_path):
    package = tmp_path / "steepest"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(steepest.__file__).parent, package, ignore=ignore)
    # A file in a folder's place stops even the superuser, whom permissions would not.
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    names = ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR")
    script = """
import steepest.trees
from steepest.core.losses import sigmoid
print(steepest.__file__, sigmoid(0.0), sigmoid.stats.cache_path, len(sigmoid.stats.cache_hits))
"""
    environment = os.environ | dict.fromkeys(names, blocked) | {"TMPDIR": str(tmp_path)}
    folder = tmp_path / f"steepest-{os.getuid()}"
    for hits in "01":
        source, value, cache, found = run(script, cwd=tmp_path, env=environment).split()
        assert (source, value, found) == (str(package / "__init__.py"), "0.5", hits)
        assert Path(cache).parent == folder
    folder.chmod(0o777)  # Cached code is a pickle, which anyone could now replace.
    assert run(script, cwd=tmp_path, env=environment).endswith(" 0.5 None 0")
