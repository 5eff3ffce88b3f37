"""cluster and pca on business tables: long tails, outliers, and no real clusters."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import steepest
from steepest import find_clusters, find_components
from steepest.cli.main import main

QUICK = {"restarts": 5, "max_k": 4}


def customers(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    orders = np.ceil(rng.pareto(1.4, n_rows) * 2 + 0.01)
    days = (rng.exponential(150, n_rows) / orders**0.3).round()
    spend = (orders * rng.lognormal(5, 0.9, n_rows)).round(2)
    return pl.DataFrame({"days": days, "orders": orders, "spend": spend})


def blobs(sizes, apart=8):
    truth = np.repeat(range(len(sizes)), sizes)
    centres = apart * np.eye(len(sizes), 3, -1)
    return np.random.default_rng(0).normal(size=(len(truth), 3)) + centres[truth], truth


def agreement(result, truth):
    return adjusted_rand_score(truth, result.rows["cluster"][: len(truth)])


def text_of(result):
    return " ".join(repr(result).split())


@pytest.fixture(scope="module")
def segments():
    return find_clusters(customers(), **QUICK)


def test_long_tails_give_segments_of_a_useful_size(segments):
    assert segments.candidates[0].clusters[0].share < 0.7
    assert "spend as log(x" in text_of(segments)


def test_segments_are_described_in_the_tables_units(segments):
    for profile in segments.to_dict()["clusters"]:
        rows = segments.rows.filter(cluster=profile["cluster"])
        low, median, high = np.quantile(rows["spend"], [0.25, 0.5, 0.75])
        assert profile["rows"] == rows.height
        assert profile["columns"]["spend"]["value"] == pytest.approx(median)
        assert profile["columns"]["spend"]["quartiles"] == pytest.approx([low, high])
    overall = customers()["orders"].median()
    assert f"low orders (1 against {overall:.0f})" in text_of(segments)


def test_slices_of_one_cloud_are_stable_but_not_called_real(segments):
    facts = segments.to_dict()
    assert facts["separated"] is False and len(facts["groups"]) == 1
    assert facts["stability"] == pytest.approx(np.mean([c["stability"] for c in facts["clusters"]]))
    assert facts["stability"] > 0.85
    assert "No real clusters" in text_of(segments)
    assert "No real clusters" in segments.report().to_html()


def test_a_saved_model_shortens_the_tails_of_new_rows_alike(segments, tmp_path):
    steepest.save(segments.model, tmp_path / "m")
    model = steepest.load(tmp_path / "m")
    assert model.predict(customers()).tolist() == segments.rows["cluster"].to_list()
    odd = pl.DataFrame({"days": [9.0, 9], "orders": [None, 2.0], "spend": [500.0, -1e6]})
    distances = model.predict_table(odd)["distance"]
    assert distances[0] < 3 < distances[1] < 50


@pytest.mark.parametrize(
    ("sizes", "k", "verdict"),
    [
        ([200, 150, 100], 3, "The clusters are real"),
        ([300, 100], 3, "Some clusters are real"),
        ([5, 4], 2, "Too few rows to tell"),
    ],
)
def test_the_verdict(sizes, k, verdict):
    assert verdict in text_of(find_clusters(blobs(sizes, 20)[0], k, scale=False, **QUICK))


def test_clusters_that_differ_by_a_factor_are_found():
    X, truth = blobs([300, 200, 100], apart=7)
    assert agreement(find_clusters(np.exp(X / 1.5), 3, **QUICK), truth) > 0.95
    assert agreement(find_clusters(np.exp(X / 1.5), 3, unskew=False, **QUICK), truth) < 0.5


@pytest.mark.parametrize("sizes", [[900, 100], [700, 200, 100]])
def test_a_small_cluster_is_not_taken_for_a_tail_or_for_outliers(sizes):
    X, truth = blobs(sizes)
    result = find_clusters(X, len(sizes), **QUICK)
    assert result.model.space.unskew is None and result.n_outliers == 0
    assert agreement(result, truth) > 0.98


@pytest.mark.parametrize("distance", [50, 1e12])
def test_a_few_outliers_get_a_cluster_but_make_none(distance):
    X, truth = blobs([150, 100, 50])
    outliers = X[:4] + distance * np.array([[1, 0, 0], [1.1, 0, 0], [0, -1, 0], [30, 0, 0]])
    result = find_clusters(np.r_[X, outliers], **QUICK)
    assert agreement(result, truth) == 1 and result.to_dict()["outliers"] == 4
    assert sum(one.rows for one in result.candidates[0].clusters) == 304
    assert {*result.rows["distance"].arg_sort()[-4:]} == {300, 301, 302, 303}
    assert "4 rows far from the rest" in text_of(result)


def test_outliers_stay_in_if_the_fit_cannot_do_without_them():
    X = np.r_[np.tile([[0.5, 1.5], [2.5, 3.5]], (50, 1)), [[900, 900]]]
    assert [one.rows for one in find_clusters(X, 3).candidates[0].clusters] == [50, 50, 1]
    X = np.r_[blobs([50, 50])[0], [[1e300, 0, 0]]]
    assert find_clusters(X, 2, **QUICK).rows["distance"].is_finite().all()


def test_a_streamed_file_gives_the_same_segments_despite_outliers_beyond_the_sample(tmp_path):
    X, truth = blobs([9000, 6000, 5000], apart=9)
    X = np.exp(X / 2)
    X[::2000, 2] = 1e30
    pl.from_numpy(X).write_parquet(path := tmp_path / "rows.parquet")
    result = find_clusters(path, 3, memory="4MB", **QUICK)
    assert len(result.points) < len(X) - 10 and result.n_outliers >= 10
    labels = pl.concat(result.row_blocks())["cluster"]
    assert adjusted_rand_score(truth, labels) > 0.98
    assert [one.rows for one in result.candidates[0].clusters] == np.bincount(labels)[1:].tolist()


def test_components_find_the_factor_behind_long_tails_and_rebuild_the_numbers():
    rng = np.random.default_rng(0)
    size = rng.normal(size=(800, 1))
    X = np.exp(1.5 * size + 0.3 * rng.normal(size=(800, 3))) * [1, -100, 1e4]
    X = np.column_stack([X, rng.standard_cauchy(800)])
    result = find_components(X, 4, reconstruct=True)
    assert abs(np.corrcoef(result.rows["PC1"], size[:, 0])[0, 1]) > 0.97
    np.testing.assert_allclose(result.rows.select("^.*_reconstructed$"), X, rtol=1e-6, atol=1e-8)
    assert "±log(1 + |x - m|" in text_of(result)


@pytest.mark.parametrize("command", [["cluster", "--k", "2", "--restarts", "3"], ["pca"]])
@pytest.mark.parametrize(
    ("flags", "is_unskewed"),
    [("", True), ("--no-unskew", False), ("--no-scale", False), ("--no-scale --unskew", True)],
)
def test_the_options(command, flags, is_unskewed, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("steepest.report.Report.to_html", lambda report: "")  # Charts are slow.
    customers(200).write_csv(path := tmp_path / "rows.csv")
    with pytest.raises(SystemExit):
        main([*command, str(path), *flags.split(), "--out", str(tmp_path / "out"), "--json"])
    codes = [note["code"] for note in json.loads(capsys.readouterr().out)["reading"]]
    assert ("unskewed" in codes) == is_unskewed
