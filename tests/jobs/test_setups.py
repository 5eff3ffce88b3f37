"""Jobs under a user's global settings, and in a folder that is in use."""

import contextlib
import itertools
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import steepest
from steepest.trees import GradientBoostingClassifier

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(rng.normal(size=(240, 3)) * [1, 5000, 1], columns=list("aby"))
ROWS["shop"] = rng.choice(["north", "south", "a shop with a very long name, by the sea"], 240)
ROWS["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(240), "D")
ROWS["y"] += 30 * ROWS["a"] + (ROWS["shop"] == "north")
ROWS.loc[::17, "b"] = np.nan
EVENTS = pd.DataFrame(
    rng.integers([1, 1, 1], [40, 30, 6], (600, 3)), columns=["user", "item", "rating"]
)
JOBS = {
    "train": lambda: steepest.train(ROWS, "y", model="linear"),
    "classes": lambda: steepest.train(ROWS.assign(y=ROWS["y"] > 0), "y"),
    "cluster": lambda: steepest.find_clusters(ROWS, k=2),
    "pca": lambda: steepest.find_components(ROWS),
    "detect": lambda: steepest.find_anomalies(ROWS),
    "diagnose": lambda: steepest.diagnose(
        GradientBoostingClassifier(20), ROWS[["a", "b"]], ROWS.y > 0
    ),
    "recommend": lambda: steepest.train_recommender(EVENTS),
}
UNUSUAL_SETTINGS = {
    "scikit-learn": lambda: [
        sklearn.config_context(
            transform_output="pandas",
            assume_finite=True,
            enable_metadata_routing=True,
            print_changed_only=False,
            skip_parameter_validation=True,
            sparse_interface="sparray",
            working_memory=1,
        )
    ],
    "NumPy": lambda: [
        np.errstate(all="raise"),
        np.printoptions(precision=1, threshold=2, edgeitems=1, legacy="1.13"),
    ],
    "frames": lambda: [
        sklearn.config_context(transform_output="polars"),
        pd.option_context(
            "future.infer_string", False, "display.precision", 1, "display.max_rows", 2
        ),
        pl.Config(
            engine_affinity="streaming",
            streaming_chunk_size=7,
            float_precision=1,
            decimal_separator=",",
            thousands_separator=".",
            fmt_str_lengths=3,
        ),
    ],
}


def all_that_is_shown(job):
    result = JOBS[job]()
    page = result.report().to_html()
    if job in ("diagnose", "recommend"):
        return page, None
    options = {"explain": True} if job in ("train", "classes") else {}
    return page, steepest.predict(result.model, ROWS, **options).to_numpy().tolist()


@pytest.mark.parametrize("job", JOBS)
def test_global_settings_change_no_result(job, monkeypatch):
    monkeypatch.setattr(
        "time.perf_counter", itertools.count(0, 1e-12).__next__
    )  # Reports give times.
    expected = all_that_is_shown(job)
    for name, settings in UNUSUAL_SETTINGS.items():
        with contextlib.ExitStack() as stack:
            for setting in settings():
                stack.enter_context(setting)
            found = all_that_is_shown(job)
        assert found[0].splitlines() == expected[0].splitlines(), name
        np.testing.assert_equal(found[1], expected[1], name)


def test_metadata_routing_changes_no_weighted_diagnosis():
    def steps():
        model, X = make_pipeline(StandardScaler(), steepest.linear.Ridge()), ROWS[["a"]]
        found = steepest.diagnose(model, X, ROWS.y, sample_weight=1 + ROWS.index % 3)
        return found.skipped, {step.action: round(step.gain, 2) for step in found.next_steps}

    expected = steps()
    with sklearn.config_context(enable_metadata_routing=True, print_changed_only=False):
        assert steps() == expected


def test_a_transformer_still_gives_the_frame_that_the_user_asked_for():
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(
            steepest.decomposition.PCA(1).fit_transform(ROWS[["a", "y"]]), pd.DataFrame
        )


def test_an_estimator_checks_its_input_and_may_underflow_under_any_settings():
    X = ROWS[["a"]].to_numpy()
    with sklearn.config_context(assume_finite=True), np.errstate(all="raise"):
        assert np.isfinite(
            steepest.anomaly.GaussianDetector("mixture").fit(X).score_samples(99 * X)
        ).all()
        with pytest.raises(ValueError, match="NaN"):
            steepest.trees.DecisionTreeRegressor().fit(X, ROWS["b"])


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
