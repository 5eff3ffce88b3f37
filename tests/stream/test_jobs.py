"""Jobs under a tiny cap, against NumPy or the same job in memory."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest import find_anomalies, find_clusters, find_components
from steepest.cli.main import main
from steepest.core.errors import SteepestError
from steepest.jobs.predict.run import predict, predict_to_file
from steepest.jobs.train.run import train

ROWS, CAP = 12_000, "4MB"
NUMBERS = ["a", "b", "c"]
LINE = {"features": NUMBERS, "params": {"alpha": 0.0}, "diagnose": False, "memory": CAP}


@pytest.fixture(scope="module")
def frame():
    """Sorted by ``group``, so that the first rows are no sample."""
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [6000, 4000, 2000])
    X = rng.normal(size=(ROWS, 3)) + 9 * np.eye(3)[group]
    y = X @ [1.0, -2.0, 0.5] + rng.normal(size=ROWS)
    kind = np.where(np.arange(ROWS) == 9001, "rare", np.where(y > 0, "high", "low"))
    columns = {"shop": rng.choice(list("pqrst"), ROWS), "kind": kind, "w": 1.0 * group}
    y[:1500] = np.nan
    return pl.DataFrame({**dict(zip(NUMBERS, X.T, strict=True)), **columns, "y": y}).fill_nan(None)


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for number, part in enumerate(frame.iter_slices(1400)):
        part.write_parquet(folder / f"{number}.parquet")
    return folder


@pytest.fixture(scope="module")
def line(folder):
    return train(folder, "y", **LINE)


def least_squares(frame, weights):
    X = np.column_stack([frame[NUMBERS].to_numpy(), np.ones(ROWS)])
    root = np.sqrt(weights) * frame["y"].is_not_null().to_numpy()
    return X @ np.linalg.lstsq(X * root[:, None], frame["y"].fill_null(0).to_numpy() * root)[0]


def notes(result):
    return {note.code: note.message for note in result.targets[0].notes}


def test_the_final_fit_is_that_of_every_row(frame, line):
    np.testing.assert_allclose(line.model.predict(frame), least_squares(frame, 1), atol=1e-8)
    assert (line.rows_read, line.targets[0].fitted_rows) == (ROWS, ROWS - 1500)
    assert line.model.predictors[0].trivial.mean == pytest.approx(frame["y"].mean())
    assert "Left out 1,500 rows of 12,000" in notes(line)["missing-target"]
    assert "random sample of 2,001 rows" in notes(line)["sample"]  # One is the rare kind.
    assert 0.85 < line.scores["rmse"].value < 1.15


def test_weights_count_and_given_test_rows_score_the_final_model(frame, folder):
    test = frame[-300:].drop("w")
    result = train(folder, "y", weight="w", test=test, **LINE)
    expected = least_squares(frame, frame["w"].to_numpy())
    np.testing.assert_allclose(result.model.predict(frame), expected, atol=1e-8)
    error = np.sqrt(np.mean((expected[-300:] - test["y"].to_numpy()) ** 2))
    assert result.scores["rmse"].value == pytest.approx(error)


def test_boosting_knows_a_class_of_one_row_and_uses_no_target_means(frame, tmp_path):
    wide = frame.with_columns(**{f"x{j}": pl.col("a") * j for j in range(25)})
    wide.write_parquet(path := tmp_path / "wide.parquet")
    options = {"features": [*NUMBERS, "shop"], "params": {"n_estimators": 30}, "diagnose": False}
    result = train(path, "kind", memory="16MB", **options)
    assert "all 12,000 rows" in notes(result)["sample"]
    assert result.model.classes_.tolist() == ["high", "low", "rare"]
    assert (result.model.predict(frame) == frame["kind"].to_numpy()).mean() > 0.9
    (member,) = result.model.predictors[0].estimator.members
    assert not len(member.pipeline.expander.columns_)


def test_what_cannot_stream_is_refused_or_left_out(folder):
    with pytest.raises(SteepestError, match='`model="forest"` needs the whole table'):
        train(folder, "y", model="forest", memory=CAP)
    with pytest.raises(SteepestError, match=r"Boosting would hold .* needs `memory="):
        train(folder, "y", model="boosting", memory=CAP)
    result = train(folder, "y", features=NUMBERS, memory=CAP, budget=0.01)
    assert not any("forest" in step.how for step in result.diagnosis.next_steps)
    assert "only linear models" in notes(result)["linear-only"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_predictions_in_blocks_are_those_in_memory(frame, folder, line, tmp_path, name):
    assert predict_to_file(line.model, folder, tmp_path / name, memory=CAP).tally.rows == ROWS
    written = (pl.read_csv if name == "out.csv" else pl.read_parquet)(tmp_path / name)
    assert_frame_equal(written.cast({"y": pl.Float64}), predict(line.model, frame))
    with pytest.raises(SteepestError, match="is the input"):
        predict_to_file(line.model, folder, folder / "3.parquet", force=True)


def test_clusters_are_those_of_every_row(frame, folder, tmp_path):
    options = {"k": 3, "features": NUMBERS, "scale": False, "max_k": 2, "restarts": 3}
    result, whole = find_clusters(folder, memory=CAP, **options), find_clusters(frame, **options)
    assert [one.rows for one in result.candidates[0].clusters] == [6000, 4000, 2000]
    for name in ("distortion", "variance_explained"):
        assert result.to_dict()[name] == pytest.approx(whole.to_dict()[name], rel=1e-6)
    assert_frame_equal(pl.concat(result.row_blocks()), whole.rows, abs_tol=1e-5)
    pl.concat([frame[NUMBERS]] * 2).write_parquet(tmp_path / "twice.parquet")
    with pytest.raises(SteepestError, match=r"k-means would hold .* needs `memory="):
        find_clusters(tmp_path, memory="1MB", **options)


def test_axes_are_those_of_every_row(frame, folder):
    result = find_components(folder, 2, features=NUMBERS, scale=False, memory=CAP)
    variances = np.linalg.eigvalsh(np.cov(frame[NUMBERS].to_numpy().T))[::-1]
    np.testing.assert_allclose(result.model.pca.explained_variance_, variances[:2])
    assert result.to_dict()["reading"][0]["code"] == "sample"


def test_the_oddest_row_is_found_outside_the_sample(frame, tmp_path):
    odd = frame[NUMBERS].with_columns(bad=pl.Series(np.arange(ROWS) % 50 == 7))
    odd = odd.with_columns(pl.col("a") + 30 * pl.col("bad"))
    odd[10_007, "a"] = 500.0
    odd.write_csv(path := tmp_path / "odd.csv")
    result = find_anomalies(path, "bad", memory=CAP)
    assert 10_007 not in result.source.stream.sampled
    assert result.to_dict()["oddest"][0]["row"] == 10_008
    rows = pl.concat(result.row_blocks())
    assert result.n_flagged == rows["flagged"].sum() >= 230
    unheld = rows.filter(used_for="not held out", bad="false")
    assert result.n_fitted == unheld.height > 10_000


def test_commands_take_a_folder_and_a_cap(folder, line, tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, words), "--json"])
        assert stop.value.code == 0
        return json.loads(capsys.readouterr().out)

    assert run("inspect", folder)["rows"] == ROWS
    assert run("detect", folder, "--memory", CAP, "--out", tmp_path / "odd")["rows_read"] == ROWS
    assert pl.read_csv(tmp_path / "odd" / "rows.csv").height == ROWS
    model = line.save(tmp_path / "line")
    assert run("evaluate", model, folder / "*.parquet")["scores"]["rmse"]["value"] < 1.05
    assert (
        run("predict", model, folder, "--memory", CAP, "--out", tmp_path / "p.csv")["rows"] == ROWS
    )


def test_a_cluster_gives_the_same_model(frame, folder, tmp_path):
    pytest.importorskip("distributed")
    from steepest.core.workers import open_cluster

    options = {"features": NUMBERS, "model": "linear", "diagnose": False, "memory": CAP}
    expected = predict(train(folder, "y", **options).model, frame)
    detect = {"features": NUMBERS, "model": "full", "trim": 0, "memory": CAP}
    oddest = find_anomalies(folder, **detect).top_anomalies
    with open_cluster("local", workers=1) as client:
        address = client.scheduler.address
        result = train(folder, "y", cluster=address, **options)
        predict_to_file(result.model, folder, tmp_path / "p.parquet", memory=CAP, cluster=address)
        anomalies = find_anomalies(folder, cluster=address, **detect)
    assert_frame_equal(anomalies.top_anomalies, oddest)
    assert "cluster-unused" not in notes(result)
    assert_frame_equal(pl.read_parquet(tmp_path / "p.parquet"), expected)
