"""The check before writing, the file, and the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import neural, trees
from steepest.cli.main import main

pytest.importorskip("onnxruntime")

from steepest.exporting import columns, encoders, graph, learners, models
from steepest.exporting import trees as tree_operator

SAVED = Path(__file__).parents[1] / "storage"


@pytest.fixture(scope="module")
def penguins():
    return steepest.load(SAVED / "format-5-penguins.steepest")


def assert_caught(model, folder, output):
    with pytest.raises(steepest.SteepestError, match=f"does not agree.*{output!r}"):
        steepest.export(model, folder / "model.onnx")
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("name", "module", "attribute", "fault", "output"),
    [
        ("linear", models, "predict", lambda f: lambda *a: f(*a) * (1 + 1e-5), "prediction"),
        ("tree", models, "smooth", lambda f: lambda p: p, "probabilities"),
        ("boosting", models, "decide", lambda f: lambda p, *a: f(p, 0.56, 1), "prediction"),
        ("cluster", encoders, "_imputed", lambda f: lambda centred, *a: centred, "prediction"),
    ],
    ids=["a small factor", "no smoothing", "another threshold", "no imputation"],
)
def test_a_wrong_graph_is_caught(
    penguins, tmp_path, monkeypatch, name, module, attribute, fault, output
):
    monkeypatch.setattr(module, attribute, fault(getattr(module, attribute)))
    assert_caught(penguins[name], tmp_path, output)


def test_a_graph_that_is_wrong_only_for_unseen_levels_is_caught(penguins, tmp_path, monkeypatch):
    look_up = graph.Value.look_up
    monkeypatch.setattr(graph.Value, "look_up", lambda x, keys, default: look_up(x, keys, 2))
    assert_caught(penguins["linear"], tmp_path, "prediction")


def test_a_graph_that_is_wrong_only_for_markers_is_caught(tmp_path, monkeypatch):
    x = np.where(np.arange(200) % 9, np.arange(200) / 7, -999)
    encoder = steepest.tables.TableEncoder().fit({"x": x.tolist()})
    monkeypatch.setattr(encoders, "_replaced", lambda values, *_: values)
    assert columns.input_form(encoder.schema_["x"]) == "number; NaN or -999 is missing"
    assert_caught(encoder, tmp_path, "prediction")


def test_a_graph_that_is_wrong_only_on_thresholds_is_caught(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(100, 3))
    monkeypatch.setattr(tree_operator, "_BRANCH_LEQ", 1)  # Less than.
    assert_caught(trees.DecisionTreeRegressor().fit(X, X[:, 0]), tmp_path, "prediction")


def test_a_network_is_held_to_its_own_tolerance(tmp_path, monkeypatch):
    X = np.random.default_rng(0).normal(size=(100, 3))
    model, forward = neural.MLPRegressor((4,), max_iter=2).fit(X, X[:, 0]), learners._forward
    monkeypatch.setattr(learners, "_forward", lambda *a: forward(*a) * (1 + 1e-3))
    assert_caught(model, tmp_path, "prediction")
    monkeypatch.setattr(learners, "_forward", lambda *a: forward(*a) * (1 + 1e-5))
    assert 1e-6 < steepest.export(model, tmp_path / "model.onnx").largest_difference < 1e-4


def test_a_model_too_large_for_onnx_is_refused(penguins, tmp_path, monkeypatch):
    n_bytes = steepest.export(penguins["forest"], tmp_path / "fits.onnx").n_bytes
    for limit in (100, n_bytes - 1):  # Before the file is built, and after.
        monkeypatch.setattr(graph, "MAX_BYTES", limit)
        with pytest.raises(steepest.SteepestError, match="at most 2 GB"):
            steepest.export(penguins["forest"], tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_a_level_with_a_space_or_padding_is_known(tmp_path):
    import onnxruntime

    rows = pl.DataFrame({"sale": ["WD ", "New", "Contract"] * 40})
    rows = rows.with_columns(y=pl.col("sale").str.len_chars() + (pl.int_range(120) % 3) / 2)
    model = steepest.train(rows, "y", model="tree", diagnose=False).model
    session = onnxruntime.InferenceSession(steepest.export(model, tmp_path / "m.onnx").out)
    cells = ["WD ", " New", "WD      "]
    [got] = session.run(["prediction"], {"sale": np.array(cells)})
    assert got.tolist() == pytest.approx(model.predict({"sale": ["WD", "New", "WD"]}).tolist())
    assert json.loads(session.get_modelmeta().custom_metadata_map["levels"])["sale"][-1] == "WD"


def test_the_command(penguins, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["export", *arguments])
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    steepest.save(penguins["tree"], "birds/model.steepest")
    result = json.loads(run("birds", "--json")[1])
    assert Path(result["out"]) == Path("runs/birds-export-1/model.onnx")
    assert result["metadata"]["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert "bill_length_mm" in run("birds", "--out", "birds.onnx")[1]
    assert Path("birds.onnx").read_bytes() == Path(result["out"]).read_bytes()
    assert "--force" in run("birds", "--out", "birds.onnx")[2]
    assert run("birds", "--out", "birds.onnx", "--force")[0] == 0
    assert ".onnx" in run("birds", "--out", "birds.csv", "--force")[2]
    for source in ("birds", "birds/model.steepest"):
        assert "is the input" in run(source, "--out", "birds/model.steepest", "--force")[2]

    steepest.save(steepest.load(SAVED / "format-5-generators.steepest")["sales, generators"], "t")
    status, _, error = run("t")
    assert (status, "--drop remark" in error) == (2, True)
    steepest.save(penguins["detect"], "d")
    assert "DetectModel cannot be exported" in run("d")[2]
    assert len(list(Path("runs").iterdir())) == 1


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['onnx'] = None; from steepest import export; export('m')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[onnx]'" in done.stderr
