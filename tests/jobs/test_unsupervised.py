"""cluster, pca and detect, as functions and as commands."""

import gc
import inspect
import json
import re
import weakref

import numpy as np
import polars as pl
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, f1_score, roc_auc_score
from sklearn.preprocessing import scale

import steepest
from steepest import find_anomalies, find_clusters, find_components
from steepest.cli.main import main
from steepest.core.errors import SteepestError
from steepest.models.feature_space import FeatureSpace


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    return stopped.value.code or 0


def servers(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    traffic = rng.normal(500, 100, rows)
    return pl.DataFrame(
        {
            "traffic": traffic,
            "load": traffic / 10 + rng.normal(0, 1, rows),
            "wait": rng.lognormal(0, 0.7, rows),
            "site": rng.choice(["north", "south"], rows),
        }
    )


def labelled(anomalies, names=(0, 1), seed=0):
    odd = pl.int_range(pl.len()) < anomalies
    return servers(seed=seed).with_columns(
        load=pl.col("load") + 7 * odd,
        fault=pl.when(odd).then(pl.lit(names[1])).otherwise(pl.lit(names[0])),
    )


@pytest.mark.parametrize(
    ("command", "added"),
    [
        (["cluster", "--k", "2,3"], ["cluster_k2", "distance_k2", "cluster_k3", "distance_k3"]),
        (["pca", "--components", "3"], ["PC1", "PC2", "PC3", "reconstruction_error"]),
        (["detect", "--false-alarms", "5%"], ["flagged", "log_density", "reason"]),
    ],
)
def test_a_saved_model_repeats_the_rows_file(command, added, examples, tmp_path, capsys):
    file, out = examples / "penguins.csv", tmp_path / "out"
    assert run(command[0], file, *command[1:], "--out", out, "--json") == 0
    assert json.loads(capsys.readouterr().out)["rows_read"] == 344
    assert "<svg" in (out / "report.html").read_text(encoding="utf-8")
    assert pl.read_csv(out / "rows.csv").columns[8:] == added
    assert run("predict", out, file, "--out", tmp_path / "again.csv") == 0
    assert (tmp_path / "again.csv").read_bytes() == (out / "rows.csv").read_bytes()
    assert run(command[0], file, "--out", out) == 2
    assert run(command[0], out / "rows.csv", "--out", out, "--force") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cluster --k 50", "more than the table's 30 rows"),
        ("cluster --k 4 --features size", "only 3 distinct rows"),
        ("cluster --k three", "--k takes whole numbers"),
        ("cluster --features same", "No usable column"),
        ("pca --drop size,mass", "No usable column"),
        ("pca --components 3", "at most 2 components"),
        ("pca --components 1.5", "whole number, or a share"),
        ("pca --color sise", "Did you mean 'size'"),
        ("detect --label size", "two values"),
        ("detect --ratio mass/weight", "no column 'weight'"),
        ("detect --false-alarms 5", "at most 0.5"),
    ],
)
def test_mistakes_get_a_message(arguments, message, tmp_path, capsys):
    rows = "".join(f"{n % 3},{n * 7 % 11}.5,x\n" for n in range(30))
    (tmp_path / "t.csv").write_text(f"size,mass,same\n{rows}")
    assert run(*arguments.split(), tmp_path / "t.csv", "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("job", "arguments", "message"),
    [
        (find_clusters, {"max_k": 1}, "`max_k` must be"),
        (find_clusters, {"drop": "lode"}, "no column 'lode' for `drop`"),
        (find_components, {"components": 9}, "Give `components=4` or fewer"),
        (find_components, {"color": "*a*"}, "`color` takes one column"),
        (find_anomalies, {"label": "site", "false_alarm_rate": 0.1}, "`false_alarm_rate` would"),
        (find_anomalies, {"ratios": "load/site"}, "`ratios` needs numbers"),
    ],
)
def test_mistakes_in_python_name_the_argument(job, arguments, message):
    with pytest.raises(SteepestError, match=message):
        job(servers(30), **arguments)


@pytest.mark.parametrize(
    ("job", "passes"),
    # The detector's training rows are encoded apart, since their missing values get noise.
    [(find_clusters, 1), (find_components, 1), (find_anomalies, 2)],
)
def test_a_table_in_memory_is_not_encoded_again(job, passes, monkeypatch):
    transform, calls = FeatureSpace.transform, []

    def counted(space, frame, *rest):
        calls.append(frame.height)
        return transform(space, frame, *rest)

    monkeypatch.setattr("steepest.models.table_model.SAMPLE_ROWS", 10)  # For the profile.
    monkeypatch.setattr(FeatureSpace, "transform", counted)
    result = job(servers(60))
    assert pl.concat(result.row_blocks()).equals(result.rows)
    assert sorted(calls) == [10] + [result.rows.height] * passes


def test_a_result_does_not_keep_its_input_alive():
    matrix = servers(60).drop("site").to_numpy().copy()
    frame = pytest.importorskip("pandas").DataFrame(matrix)
    reference, result = weakref.ref(frame), find_components(frame)
    del frame
    gc.collect()
    assert reference() is None and result.rows.height == 60


def test_clusters_are_found_whatever_the_units_and_described_in_them():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 100, 50])
    frame = pl.DataFrame(
        {
            "income": rng.normal(np.take([2e4, 9e4, 9e4], truth), 4000),
            "height": rng.normal(np.take([1.6, 1.6, 1.9], truth), 0.02),
            "town": np.take(["a", "b", "c"], truth),
        }
    )
    frame[[3, 160], "income"] = None
    result = find_clusters(frame)
    assert result.rows["cluster"].to_list() == (truth + 1).tolist()
    assert "has an elbow" in repr(result)
    smallest = result.to_dict()["clusters"][2]
    assert smallest["columns"]["height"]["value"] == pytest.approx(frame["height"][250:].median())
    assert smallest["traits"][0] == "town = c (100% against 17%)"
    assert adjusted_rand_score(truth, find_clusters(frame, 3, scale=False).rows["cluster"]) < 0.9


def test_one_cloud_is_said_to_have_no_elbow():
    text = repr(find_clusters(np.random.default_rng(0).normal(size=(300, 6))))
    assert "no elbow" in text
    assert "No real clusters" in text


@pytest.mark.parametrize("scaled", [True, False])
def test_components_agree_with_scikit_learn_and_rebuild_the_numbers(scaled):
    frame = servers(200)
    X = frame.drop("site").to_numpy()
    result = find_components(frame, 3, color="site", scale=scaled, unskew=False, reconstruct=True)
    expected = PCA().fit_transform(scale(X) if scaled else X)
    np.testing.assert_allclose(np.abs(result.model.transform(frame)), np.abs(expected), atol=1e-8)
    np.testing.assert_allclose(result.rows["load_reconstructed"], frame["load"])
    assert find_components(frame, 0.9, drop="site").loadings.columns == ["feature", "PC1", "PC2"]


def test_one_column_still_gets_its_pictures():
    frame = servers(60).select("load", "wait")
    for result in (
        find_components(frame, color="wait"),
        find_clusters(frame[:, :1], 2),
        find_anomalies(frame[:, :1]),
    ):
        assert "<svg" in result.report().to_html()


def test_flagged_rows_say_why_and_routine_gaps_are_no_anomaly():
    table = servers().with_columns(pl.when(pl.int_range(pl.len()) % 9 > 0).then("load"))
    model = find_anomalies(table).model
    new = {
        "traffic": [500.0, 380, 500, 620],
        "load": [50.0, 60, 50, None],
        "wait": [90.0, 1, 1, 1],
        "site": ["north", "north", "moon", "south"],
    }
    with pytest.warns(UserWarning, match="moon"):
        reasons = steepest.predict(model, pl.DataFrame(new))["reason"].to_list()
    low, high = np.sort(servers()["wait"])[[38, -39]]
    assert reasons[0] == f"wait = 90 (usually {low:.3f} to {high:.2f})"
    assert "traffic = 380" in reasons[1]
    assert "load = 60" in reasons[1]
    assert reasons[2].startswith("site = moon (rare or new")
    assert reasons[3] is None


def test_the_false_alarm_rate_holds_for_a_mixed_table_with_gaps():
    def gappy(rows, seed):
        return servers(rows, seed).with_columns(pl.when(pl.int_range(rows) % 9 > 0).then("load"))

    flags = find_anomalies(gappy(3000, 0), false_alarm_rate=0.05).model.predict(gappy(6000, 1))
    assert 0.03 < np.mean(flags == -1) < 0.062


def test_a_ratio_lets_the_per_feature_model_see_a_combination(tmp_path):
    odd = {"traffic": [380.0, 0.0], "load": [60.0, 50.0], "wait": [1.0, 1.0], "site": ["north"] * 2}
    assert find_anomalies(servers(), model="per-feature").model.predict(odd)[0] == 1
    steepest.save(
        find_anomalies(servers(), model="per-feature", ratios=["load/traffic"]).model,
        tmp_path / "m",
    )
    assert steepest.predict(tmp_path / "m", odd)["reason"].str.starts_with("load/traffic =").all()


@pytest.mark.parametrize("names", [(0, 1), (1, -1), ("ok", "broken")])
def test_epsilon_is_chosen_and_scored_on_separate_rows(names):
    result = find_anomalies(labelled(30, names), "fault")
    rows = result.rows.with_columns(odd=pl.col("fault") == names[1])
    facts, test = result.to_dict(), rows.filter(used_for="test")
    assert not rows.filter(used_for="training")["odd"].any()
    assert facts["test"]["anomalies"] == 15
    assert facts["scores"]["f1"]["value"] == pytest.approx(f1_score(test["odd"], test["flagged"]))
    assert facts["scores"]["f1"]["value"] > 0.5
    assert result.scores["f1"].trivial == pytest.approx(f1_score(test["odd"], [True] * len(test)))
    auc = roc_auc_score(test["odd"], -test["log_density"])
    assert result.scores["roc_auc"].value == pytest.approx(auc)
    missed = rows.with_row_index(offset=1).filter(used_for="test", odd=True, flagged=0)["index"]
    assert sorted(facts["missed_rows"]) == missed.to_list()
    assert "too few to learn from" in " ".join(repr(result).split())


def test_a_saved_detector_is_scored_on_new_labelled_rows(tmp_path):
    names = ("ok", "broken")
    folder = find_anomalies(labelled(30, names), "fault", ratios="load/traffic").save(tmp_path)
    new = labelled(50, names, seed=1)
    found, flagged = steepest.evaluate(folder, new), steepest.load(folder).predict(new) == -1
    assert found.scores["f1"].value == pytest.approx(f1_score(new["fault"] == "broken", flagged))
    assert f"caught {flagged[:50].sum()} of 50 anomalies" in repr(found) and not found.notes
    assert steepest.evaluate(folder, new[50:]).to_dict()["false_alarms"] == flagged[50:].sum()
    assert "too good" in repr(steepest.evaluate(folder, labelled(30, names)))
    with pytest.raises(SteepestError, match="from detect with `label`"):
        steepest.evaluate(find_anomalies(servers(50)).model, new)


def test_few_anomalies_are_cross_validated_and_one_is_refused():
    facts = find_anomalies(labelled(6), "fault").to_dict()
    assert facts["cross_validated"]
    assert facts["test"]["anomalies"] == 6
    with pytest.raises(SteepestError, match="at least 2"):
        find_anomalies(labelled(1), "fault")


def test_a_classifier_is_advised_when_it_does_better(examples):
    page = find_anomalies(examples / "thyroid.csv.gz", "anomaly").report().to_html()
    for part in ("A classifier does better", "Anomalies that were missed", "As log(x + "):
        assert part in page


def test_blatant_anomalies_beyond_the_rate_are_all_flagged():
    frame = labelled(30).with_columns(pl.col("load") + 100 * pl.col("fault")).drop("fault")
    flagged = find_anomalies(frame).rows["flagged"]
    assert flagged[:30].sum() == 30
    assert flagged[30:].mean() < 0.02


def test_without_trimming_the_rows_let_through_are_pointed_out():
    frame = labelled(12).select("traffic", pl.col("load") + 300 * pl.col("fault"))
    options = {"model": "per-feature", "false_alarm_rate": 0.002}
    assert "12 rows far from the rest" in repr(find_anomalies(frame, **options))
    assert "far from the rest" not in repr(find_anomalies(frame[12:], **options))


def test_the_order_of_columns_changes_no_score(examples):
    rows = steepest.read_table(examples / "penguins.csv")
    orders = rows, rows.select(reversed(rows.columns))
    for job, column in (
        (steepest.find_anomalies, "log_density"),
        (steepest.find_clusters, "distance"),
    ):
        np.testing.assert_allclose(*(job(frame).rows[column] for frame in orders), atol=1e-9)


@pytest.mark.parametrize(
    "name", ["find_clusters", "find_components", "find_anomalies", "predict_to_file", "evaluate"]
)
def test_a_job_documents_its_own_and_its_shared_parameters_in_order(name):
    job = getattr(steepest, name)
    documented = re.findall(r"^(\w+) : .+\n    \S", inspect.getdoc(job), re.MULTILINE)
    assert documented == list(inspect.signature(job).parameters)
