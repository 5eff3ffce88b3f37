"""Jobs under a user's global settings, and in a folder that is in use."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn

import steepest

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("aby"))
JOBS = {
    "train": lambda: steepest.train(ROWS, "y", model="linear"),
    "cluster": lambda: steepest.find_clusters(ROWS, k=2),
    "pca": lambda: steepest.find_components(ROWS),
    "detect": lambda: steepest.find_anomalies(ROWS),
}


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("job", JOBS)
def test_transform_output_changes_no_result(job, container):
    expected = steepest.predict(JOBS[job]().model, ROWS)
    with sklearn.config_context(transform_output=container):
        result = JOBS[job]()
        found = steepest.predict(result.model, ROWS)
        assert "<svg" in result.report().to_html()
    assert found.to_numpy().tolist() == expected.to_numpy().tolist()


def test_transform_output_changes_no_diagnosis():
    def diagnose():
        return steepest.diagnose(steepest.linear.Ridge(), ROWS[["a", "b"]], ROWS.y).to_dict()

    expected = diagnose()
    with sklearn.config_context(transform_output="pandas"):
        found = diagnose()
    assert (found["skipped"], found["references"]) == (expected["skipped"], expected["references"])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_force_removes_only_the_earlier_jobs_files_and_keeps_permissions(tmp_path):
    JOBS["pca"]().save(tmp_path)
    (tmp_path / "model.steepest").chmod(0o600)
    JOBS["train"]().save(tmp_path, force=True)
    assert not {"rows.csv", "loadings.csv"} & {*os.listdir(tmp_path)}
    assert (tmp_path / "model.steepest").stat().st_mode & 0o777 == 0o600
    (tmp_path / "rows.csv").write_text("the user's own")
    JOBS["train"]().save(tmp_path, force=True)
    assert (tmp_path / "rows.csv").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gets_one_message(examples):
    command = [sys.executable, "-m", "steepest", "inspect", examples / "penguins.csv"]
    with open("/dev/full", "w") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert ended.returncode == 2
    assert ended.stderr.endswith("could not write the output: No space left on device.\n")
