"""``train`` from end to end, on the inputs that commonly go wrong."""

import datetime
import functools
import json
import multiprocessing

import numpy as np
import pandas as pd
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.cli.main import main
from steepest.jobs.train import fitting
from steepest.tables import load_table

train = functools.partial(steepest.train, model="linear", diagnose=False)


def people(rows=300, seed=0):
    random = np.random.default_rng(seed)
    height, sex = random.normal(size=rows), random.choice(["F", "M"], rows)
    mass = 60 + 5 * height + 10 * (sex == "M") + random.normal(size=rows)
    return pl.DataFrame({"height": height, "sex": sex, "mass": mass})


def labelled(frame, **labels):
    return frame.with_columns(**labels).drop("mass")


def codes(result):
    return [note["code"] for note in result.to_dict()["notes"]]


@pytest.fixture(scope="module")
def mass():
    return train(people(), "mass")


@pytest.fixture
def searches(monkeypatch):
    """The arguments and the outcome of every search."""
    calls, search = [], fitting.search_models

    def spy(cv, **options):
        calls.append({"frame": cv.data.frame, "y": cv.data.y, **options, "cv": cv})
        calls[-1]["choice"] = search(cv, **options)
        return calls[-1]["choice"]

    monkeypatch.setattr(fitting, "search_models", spy)
    return calls


def test_the_score_is_right_and_stands_beside_the_trivial_one(mass):
    rmse = mass.scores["rmse"]
    assert rmse.low < 1 < rmse.high and rmse.trivial == pytest.approx(51**0.5, rel=0.1)
    assert mass.to_dict()["rows"] == {"train": 240, "test": 60, "final": 300}
    assert "Trivial model" in repr(mass)


def test_columns_are_matched_by_name(mass):
    new = people(20, seed=1)
    shuffled = new.select("sex", pl.lit("x").alias("extra"), "height")
    np.testing.assert_array_equal(mass.model.predict(shuffled), mass.model.predict(new))
    with pytest.raises(SteepestError, match="'sex'"):
        mass.model.predict(new.drop("sex"))


def test_one_category_alone_and_an_unseen_one(mass):
    [man] = mass.model.predict(pl.DataFrame({"height": [0], "sex": ["M"]}))
    assert man == pytest.approx(70, abs=0.5)
    with pytest.warns(UserWarning, match="1 of 2 rows"):
        predicted = mass.model.predict(pl.DataFrame({"height": [0, 0], "sex": ["F", "X"]}))
    assert predicted[0] == pytest.approx(60, abs=0.5) and 59 < predicted[1] < 71


def test_pandas_nullable_types():
    frame = people(200).to_pandas()
    frame = frame.assign(
        height=(frame.height * 100).round().astype("Int64").mask(frame.index < 3),
        male=(frame.sex == "M").astype("boolean").mask(frame.index == 5),
        sex=frame.sex.astype("category"),
        note=pd.array(["a", "b", None, "b"] * 50, "string[pyarrow]"),
        mass=frame.mass.astype("Float64").mask(frame.index == 9),
    )
    result = train(frame, "mass")
    assert result.scores["r2"].value > 0.9 and codes(result) == ["missing-target"]
    assert np.isfinite(result.model.predict(frame)).all()


def test_labels_come_back_and_a_class_of_one_row_has_its_column():
    label = np.repeat([1, 2, 3, 4, 5, 6], [30, 30, 30, 30, 30, 1])  # Sorted by class, too.
    frame = pl.DataFrame({"x": label + np.random.default_rng(0).normal(0, 0.1, 151), "y": label})
    result = train(frame, "y")
    assert result.model.classes_.tolist() == [1, 2, 3, 4, 5, 6]
    assert np.mean(result.model.predict(frame) == label) > 0.95
    np.testing.assert_allclose(result.model.predict_proba(frame).sum(axis=1), 1)
    assert result.model.predict_proba(frame).shape == (151, 6)
    assert result.scores["accuracy"].value > 0.9 and codes(result) == ["untested-class"]


def test_true_and_false_are_spelled_as_in_the_file(tmp_path):
    path = tmp_path / "t.csv"
    heavy = pl.when(pl.col("mass") > 65).then(pl.lit("TRUE")).otherwise(pl.lit("FALSE"))
    labelled(people(), heavy=heavy).write_csv(path)
    result = train(path, "heavy")
    assert np.mean(result.model.predict(path) == pd.read_csv(path).heavy) > 0.9
    rows = steepest.predict(result.model, path)
    assert (rows["predicted_heavy"] == rows["heavy"]).mean() > 0.9


def test_saved_and_loaded(tmp_path):
    frame = labelled(people(), y=pl.col("mass") > 74)
    result = train(frame, "y", model=None, threshold="f1")
    folder = result.save(tmp_path / "out")
    loaded = steepest.load(folder / "model.steepest")
    assert steepest.predict(loaded, frame).equals(steepest.predict(result.model, frame))
    assert loaded.threshold_ == result.model.threshold_ != 0.5
    assert json.loads((folder / "result.json").read_text()) == result.to_dict()
    with pytest.raises(SteepestError, match="force=True"):
        result.save(folder)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_loads_predicts_and_saves(examples, tmp_path):
    def in_child():
        model = steepest.load(tmp_path / "model.steepest")
        steepest.save([model, steepest.predict(model, path)], tmp_path / "child.steepest")

    path = examples / "penguins.csv"
    model = train(path, "species", model="boosting", params={"n_estimators": 5}).model
    steepest.save(model, tmp_path / "model.steepest")
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(20)
    assert steepest.load(tmp_path / "child.steepest")[1].equals(steepest.predict(model, path))


def test_the_same_seed_gives_the_same_model_on_any_number_of_threads():
    one, two = (train(people(), "mass", model="forest", n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.model.predict(people()), two.model.predict(people()))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_without_any_error_draws_no_warning():
    frame = pl.DataFrame({"c": list("abc") * 100, "y": [1.5, 5.0, 9.0] * 100})
    result = steepest.train(frame, "y", task="regression", model="tree", diagnose=False)
    assert result.scores["rmse"].value == pytest.approx(0, abs=1e-6)


def test_a_class_that_looks_like_a_gap_is_named():
    frame = pl.DataFrame({"x": np.arange(90) % 30, "sex": ["female", "male", "NA"] * 30})
    result = steepest.train(frame, "sex", model="linear", diagnose=False)
    assert "'NA' is a category of its own" in str(result)
    with pytest.raises(SteepestError, match="'sex' has 'NA', 'female' and 'male'"):
        steepest.train(frame, "sex", threshold=0.3)


def test_a_run_that_is_saved_among_its_data_is_not_read_as_data(tmp_path):
    people().write_csv(tmp_path / "rows.csv")
    result = steepest.train(tmp_path, "mass", model="linear", diagnose=False)
    result.save(tmp_path / "run")
    result.save(tmp_path)  # Beside a rows.csv that only another job would have written.
    assert steepest.read_table(tmp_path).height == people().height
    assert 0 < steepest.read_table(tmp_path / "run").height < people().height
    assert "Left out 'test-rows.parquet'" in load_table(tmp_path).notes[0].message


def test_another_job_forced_over_a_run_among_its_data_leaves_none_of_its_files(tmp_path):
    people().write_csv(tmp_path / "people.csv")
    steepest.train(tmp_path, "mass", model="linear", diagnose=False).save(tmp_path / "run")
    steepest.find_components(tmp_path).save(tmp_path / "run", force=True)
    assert not (tmp_path / "run/test-rows.parquet").exists()
    assert steepest.read_table(tmp_path).height == people().height
    (tmp_path / "people.csv").unlink()
    with pytest.raises(SteepestError, match="only tables are what earlier runs saved"):
        steepest.read_table(tmp_path)


def test_predictions_in_their_default_folder_are_not_read_as_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people().write_csv("people.csv")
    steepest.train(".", "mass", model="linear", diagnose=False).save("run")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", "run", "people.csv"])
    assert "predicted_mass" in steepest.read_table("runs/people-predict-1").columns
    assert steepest.read_table(".").equals(steepest.read_table("people.csv"))


def test_constant_unscaled_and_id_columns_are_harmless(mass):
    frame = people().with_columns(
        height=pl.col("height") * 1e6 + 1e10,
        same=1,
        almost=(pl.int_range(300) == 7).cast(pl.Int64),
        row_id=pl.int_range(300),
    )
    result = train(frame, "mass")
    assert result.scores["rmse"].value == pytest.approx(mass.scores["rmse"].value, rel=0.05)
    assert result.model.schema.names == ["height", "sex", "almost"]


def test_noise_scores_at_chance():
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(400, 40))).with_columns(
        code=pl.Series(random.integers(150, size=400).astype(str)) + "x",
        y=random.integers(2, size=400),
    )
    result = train(frame, "y", model=None)
    assert result.scores["roc_auc"].low < 0.5 < result.scores["roc_auc"].high
    assert "Not clearly better" in repr(result)


def test_test_rows_take_no_part_in_any_choice(searches):
    frame = labelled(people(), y=pl.col("mass") > 74)
    result = train(frame, "y")
    test, [search] = result.targets[0].test, searches
    assert not set(search["frame"]["height"]) & set(test.rows.frame["height"])
    before_refit = search["choice"].blend.predict_proba(test.rows.frame.drop("y"))
    np.testing.assert_array_equal(test.outputs, before_refit)


def test_one_threshold_serves_predictions_and_scores():
    frame, test = (labelled(people(seed=seed), y=pl.col("mass") > 74) for seed in (0, 1))
    result = train(frame, "y", test=test, cost=(1, 9))
    said_yes = result.model.predict(test)
    assert (said_yes == (result.model.predict_proba(test)[:, 1] >= 0.1)).all()
    assert result.scores["precision"].value == pytest.approx(test["y"].filter(said_yes).mean())
    assert steepest.evaluate(result.model, test).scores == result.scores
    assert result.scores["accuracy"].trivial == pytest.approx(1 - test["y"].mean())


def test_rare_positives_are_predicted_at_times():
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    frame = pl.DataFrame({"x": x, "y": np.where(random.logistic(size=3000) + x > 4, "bad", "ok")})
    result = train(frame, "y")
    assert result.to_dict()["positive"] == "bad"
    assert 0.01 < np.mean(result.model.predict(frame) == "bad") < 0.2


def test_twins_and_groups_cannot_be_memorised():
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), ["a", "b", "c", "y"])
    twins = train(pl.concat([noise] * 4), "y", model="tree")
    assert twins.to_dict()["split"]["kind"] == "twins" and twins.scores["r2"].value < 0.4
    visits = pl.concat([noise.with_row_index("who")] * 4).with_columns(
        a=pl.col("a") + pl.int_range(600) * 1e-9
    )
    grouped = train(visits, "y", model="tree", group="who")
    assert grouped.scores["r2"].value < 0.4 and "who" not in grouped.model.schema


def test_a_shuffled_time_series_is_tested_on_its_last_rows():
    days = pl.date_range(datetime.date(2020, 1, 1), datetime.date(2020, 10, 26), eager=True)
    frame = people().with_columns(day=days, mass=pl.col("mass").cum_sum() - 65 * pl.int_range(300))
    result = train(frame.sample(fraction=1, shuffle=True, seed=0), "mass")
    assert result.targets[0].test.rows.frame["day"].sort().equals(days[240:].alias("day"))
    assert "forward in time" in repr(result)


def test_a_copy_of_the_target_is_left_out():
    result = train(people().with_columns(pounds=pl.col("mass") * 2.2), "mass")
    assert "pounds" not in result.model.schema and "Left out 'pounds'" in repr(result)


def test_weights():
    frame = people().with_columns(w=(pl.int_range(300) % 2) * 1000.0 + 0.001)
    frame = frame.with_columns(mass=pl.col("mass") + 50 * (pl.col("w") < 1))
    result = train(frame, "mass", weight="w")
    assert result.scores["rmse"].value < 1.5 and "w" not in result.model.schema
    assert steepest.evaluate(result.model, frame).scores["rmse"].value < 1.5


def test_intervals_cover_new_rows():
    new = people(4000, seed=1)
    rows = steepest.predict(train(people(1500), "mass").model, new, interval=0.9)
    covered = rows["mass"].is_between(rows["predicted_mass_low"], rows["predicted_mass_high"])
    assert covered.mean() == pytest.approx(0.9, abs=0.03)


def test_several_targets():
    frame = labelled(people(), is_a=pl.col("mass") > 65, is_b=pl.col("mass") > 60)
    result = train(frame, "is_*")
    assert result.task == "multi-label" and result.model.schema.names == ["height", "sex"]
    assert np.mean(result.model.predict(frame) == frame["is_a", "is_b"].to_numpy()) > 0.9
    assert [each.shape for each in result.model.predict_proba(frame)] == [(300, 2)] * 2
    assert steepest.evaluate(result.model, frame).scores["roc_auc"].value > 0.95
    gappy = people().with_columns(half=pl.when(pl.int_range(300) < 150).then(pl.col("height") * 2))
    result = train(gappy, "mass,half")
    assert [target.fitted_rows for target in result.targets] == [300, 150]


def test_of_several_targets_the_weakest_is_diagnosed_at_the_top():
    frame = people().with_columns(noise=np.random.default_rng(5).normal(size=300))
    result = train(frame, ["mass", "noise"], diagnose=True)
    facts = result.to_dict()
    assert facts["diagnosis"]["target"] == "noise"
    assert facts["diagnosis"]["errors"] == facts["targets"][1]["diagnosis"]["errors"]
    assert result.diagnosis.verdict == facts["diagnosis"]["verdict"]


def test_scoring_the_training_rows_is_pointed_out(mass):
    assert codes(steepest.evaluate(mass.model, people().reverse().to_pandas())) == ["test-overlap"]
    assert codes(steepest.evaluate(mass.model, people(seed=1))) == []


def test_a_class_that_training_lacked_counts_as_a_mistake():
    frame = pl.DataFrame(
        {"x": np.arange(90) // 30 + np.arange(90) * 1e-3, "y": np.repeat(list("abc"), 30)}
    )
    new = pl.DataFrame({"x": [0.0, 1, 2, 2], "y": ["a.", "B", "c", "d"]})
    evaluation = steepest.evaluate(train(frame, "y").model, new)
    assert evaluation.scores["accuracy"].value == 0.75 and "no such class" in repr(evaluation)


def test_a_test_file_of_training_rows_is_pointed_out():
    assert codes(train(people(), "mass", test=people().head(50))) == ["test-overlap"]


@pytest.mark.parametrize("stage", ["Refitting on all rows", "b: "])
def test_ctrl_c_keeps_a_model_for_every_target(stage):
    def interrupt_once(fraction, text):
        if stage in text and not pressed:
            pressed.append(text)
            raise KeyboardInterrupt

    pressed, frame = [], people().rename({"mass": "a"}).with_columns(b=pl.col("a") * 2)
    result = train(frame, ["a", "b"], on_progress=interrupt_once)
    assert result.targets[1].interrupted and result.scores["r2"].value > 0.9
    assert result.model.predict(frame).shape == (300, 2)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.repeat([3, 4, 5, 6, 7, 8], [2, 10, 130, 120, 34, 4]), "regression"),
        (np.random.default_rng(0).poisson(1.5, 300), "regression"),
        (np.repeat([0, 1, 2, 3, 7, 12], [225, 17, 8, 10, 21, 19]), "regression"),
        (np.arange(300) % 10, "classification"),
        (np.arange(300) % 2 * 7.5, "classification"),
        (np.arange(300) % 3 / 2, "regression"),
        (np.arange(300) % 40, "regression"),
    ],
)
def test_the_task_of_a_numeric_target(values, task):
    assert train(people().with_columns(y=values), "y").task == task


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"target": "mas"}, "Did you mean 'mass'"),
        ({}, {"target": people()["mass"]}, "not its values"),
        ({"mass": pl.lit("a")}, {}, "only one value"),
        ({"mass": pl.lit(None, pl.Float64)}, {}, "Every value .* is missing"),
        ({"mass": pl.when(pl.int_range(300) < 5).then("mass")}, {}, "only 5 rows"),
        ({"mass": 1 / pl.int_range(300)}, {}, "infinite"),
        ({"height": 1 / pl.int_range(300)}, {}, "infinite"),
        ({"mass": pl.format("n{}", "mass")}, {}, "too many to be classes"),
        ({"mass": datetime.date(2020, 1, 1)}, {}, "dates"),
        ({}, {"target": "sex", "task": "regression"}, "not a number"),
        ({}, {"target": "sex", "positive": "W"}, "no class 'W'"),
        ({}, {"target": "sex", "metric": "rmse"}, "for regression"),
        ({}, {"metric": "accuracy"}, "for classification"),
        ({}, {"threshold": 0.3}, "two classes"),
        ({}, {"positive": "1"}, "two classes"),
        ({}, {"weight": "height"}, "negative"),
        ({}, {"drop": "height, sex"}, "No column is left"),
        ({}, {"features": ["hight"]}, "Did you mean 'height'"),
        ({}, {"model": "boost"}, "Did you mean 'boosting'"),
        ({}, {"budget": 0}, "`budget`"),
        ({}, {"test": people().drop("mass")}, "'mass'"),
    ],
)
def test_bad_input(change, options, message):
    with pytest.raises(SteepestError, match=message):
        train(people().with_columns(**change), **{"target": "mass"} | options)


def test_names_may_differ_in_case_where_only_one_column_fits():
    assert train(people(), "Mass", drop="SEX").model.schema.names == ["height"]
    twins = people().with_columns(MASS=pl.col("height") ** 2)
    with pytest.raises(SteepestError, match="no column 'Mass'"):
        train(twins, "Mass")


@pytest.mark.parametrize(
    "labels",
    [
        pd.Categorical([10, 20]),
        pd.Categorical(["low", "high"], ["low", "high", "unused"]),
        pd.array([True, False], "boolean"),
        np.array(["01", "02"]),
        np.array(["1", "2"]),
        np.array(["no", "yes"]),
        np.array(["TRUE", "FALSE"]),
        np.array([0.5, 1.5]),
    ],
)
def test_a_frames_labels_come_back_as_they_were(labels):
    frame = pd.DataFrame({"x": np.arange(40) % 2 + np.arange(40) / 400})
    frame["y"] = labels.take(np.arange(40) % 2)
    model = train(frame, "y").model
    assert model.predict(frame).tolist() == frame["y"].tolist()
    assert steepest.evaluate(model, frame).scores["accuracy"].value == 1


def test_a_dropped_column_may_be_unreadable():
    frame = people().with_columns(ratio=1 / pl.int_range(300))
    assert train(frame, "mass", drop="rat*").model.schema.names == ["height", "sex"]


@pytest.mark.parametrize(
    ("name", "target", "split", "noted"),
    [
        ("AirQualityUCI.csv", "CO(GT)", "time", "Left out 1,683 rows"),
        ("winequality-white.csv", "quality", "twins", "repeated rows (937)"),
        ("penguins-raw.csv", "Species", "groups", "3 classes"),
    ],
)
def test_real_tables(shared_data, name, target, split, noted):
    result = train(shared_data / "tabular" / name, target, model="tree")
    assert result.to_dict()["split"]["kind"] == split and result.to_dict()["beats_trivial"]
    assert noted in result.report().to_text(width=500)
