"""The models of train, cluster and pca, in ONNX Runtime, on real rows."""

import dataclasses
import datetime
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import linear, trees
from steepest.model_selection.dependence.time_columns import Clock
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.blend import Blend, BlendMember, LogTarget
from steepest.models.formulas import Formula
from steepest.models.generators import FormulaFeatures
from steepest.models.history import History, NoCorrection
from steepest.models.network_inputs import NetworkInputs
from steepest.models.networks import AveragedNetworksClassifier, AveragedNetworksRegressor
from steepest.models.pipeline import TablePipeline
from steepest.models.target_encoding import TargetEncoder
from steepest.tables import ReadOptions, TableEncoder

SAVED = Path(__file__).parents[1] / "storage"


def loans(n_rows=400, seed=0):
    """Every kind of column, with gaps and markers."""
    rng = np.random.default_rng(seed)
    income, rate = rng.lognormal(3, 0.5, n_rows), rng.integers(1, 30, n_rows)
    seconds = rng.integers(1.5e9, 1.7e9, n_rows)
    times = pl.from_epoch(pl.Series(seconds), "s")
    town = rng.integers(30, size=n_rows)
    risk = np.log(income) + np.sin(town) + rate / 20 + rng.normal(size=n_rows) / 3
    frame = pl.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.1, -999, income),
            "years": rng.choice([1, 2, 4, 8, 3, 9, 27, 6], n_rows),
            "rate": [f"{one}%" for one in rate],
            "home town": [f"Town{one}" for one in town],
            "车库": rng.choice(["None", "Attached", "Apart"], n_rows),
            "owner": rng.random(n_rows) < 0.4,
            "born": pl.Series(rng.integers(-9000, 12_000, n_rows)).cast(pl.Date),
            "seen": times,
            "paid": times.shuffle(1).dt.replace_time_zone("UTC"),
            "opens": times.shuffle(2).dt.time(),
        }
    )
    gaps = {name: pl.when(pl.Series(rng.random(n_rows) > 0.05)).then(name) for name in frame.schema}
    del gaps["车库"]
    grade = np.array(["a", "b", "c"])[np.digitize(risk, [3.3, 4.2])]
    return frame.with_columns(**gaps, amount=np.exp(risk), grade=grade, late=risk > 4.2)


def train(rows, target, **options):
    if "drop" not in options and "features" not in options and isinstance(target, str):
        options["drop"] = [*{"amount", "grade", "late"} & {*rows.columns} - {target}]
    options = {"model": "linear", "time": False, "group": False, "diagnose": False} | options
    return steepest.train(rows, target, **options).model


def with_blend(model, rows, members, **settings):
    """``model`` with these members, each of which is (encoder's style, expander, learner, more)."""
    [predictor], made = model.predictors, []
    frame, y = model.read(rows), predictor.target.encode(rows[predictor.target.name])
    for style, expander, learner, more in members:
        log_target, kept = more.pop("log_target", None), more.pop("rows", np.ones(len(y), bool))
        pipeline = TablePipeline(TableEncoder(style, model.schema), expander, learner, **more)
        member = BlendMember(pipeline=pipeline, weight=1 / len(members), log_target=log_target)
        pipeline.fit(frame.filter(kept), member.target(y)[kept])
        made.append(member)
    blend = Blend(members=made, n_classes=predictor.target.n_classes, **settings)
    return dataclasses.replace(model, predictors=[dataclasses.replace(predictor, estimator=blend)])


@pytest.fixture(scope="module")
def amounts():
    return train(loans(), "amount")


def test_a_blend_of_every_kind_of_member_for_numbers(check_on, amounts):
    texts = "income / years", "log(years) - sqrt(rate)", "abs(-born) ** 0.3 + owner * (2 + 3)"
    formulas = [Formula.parse(one, amounts.schema.names).read_by(amounts.schema) for one in texts]
    logs = LogTarget(offset=1.0, max_log=5.0, smearing=1.1)
    members = [
        ("numeric", BasisExpansion(3, 2, 10), linear.Ridge(), {"log_target": logs}),
        ("numeric", BasisExpansion(), linear.PoissonRegressor(), {}),
        ("trees", TargetEncoder(254), trees.GradientBoostingRegressor(20), {}),
        (
            "trees",
            TargetEncoder(),
            trees.RandomForestRegressor(5),
            {"generators": [FormulaFeatures(formulas)]},
        ),
    ]
    model = with_blend(amounts, loans(), members, bounds=np.array([20.0, 120.0]))
    assert check_on(model, loans(seed=1)).result.tolerance == 1e-6
    networks = AveragedNetworksRegressor((8,), n_networks=2, n_epochs=2)
    model = with_blend(amounts, loans(), [("trees", NetworkInputs(), networks, {})])
    assert check_on(model, loans(seed=1)).result.tolerance == 1e-4


def test_a_calibrated_blend_in_which_one_member_lacks_a_class(check_on):
    rows = loans()
    without_b = {"rows": (rows["grade"] != "b").to_numpy()}
    members = [
        ("numeric", BasisExpansion(), linear.LogisticRegression(), without_b),
        ("trees", TargetEncoder(), trees.GradientBoostingClassifier(5), {}),
        ("trees", TargetEncoder(254), trees.RandomForestClassifier(5, min_samples_leaf=3), {}),
        ("trees", NetworkInputs(), AveragedNetworksClassifier((8,), n_networks=2, n_epochs=2), {}),
    ]
    model = with_blend(train(rows, "grade"), rows, members, calibration=np.array([1.4, -0.3]))
    check_on(model, loans(seed=1))


def test_the_result_and_the_file_give_the_forms_the_classes_and_the_threshold(check_on):
    run = check_on(train(loans(), "late", threshold=0.2, positive=False), loans(seed=1))
    metadata = run.session.get_modelmeta().custom_metadata_map
    facts = {name: json.loads(text) for name, text in metadata.items()}
    assert (facts["classes"], facts["positive"], facts["threshold"]) == ([False, True], False, 0.2)
    assert facts["inputs"] == run.result.to_dict()["inputs"]
    forms = {one["name"]: one["form"] for one in facts["inputs"]}
    assert "12% is 0.12" in forms["rate"]
    assert "NaN or -999 is missing" in forms["income"]
    assert "UTC" in forms["paid"]
    assert "local time" in forms["seen"]
    assert "12% is 0.12" in repr(run.result)


def test_cells_of_a_category_are_read_as_in_python(check_on):
    rows = loans().select("amount", "home town", "车库", code=pl.format("0{}", "years"))
    options = ReadOptions(missing=["refused"], types={"code": "category"})
    model = train(rows, "amount", options=options)
    garage = dataclasses.replace(model.schema["车库"], gap_level="None")
    columns = tuple(garage if one.name == "车库" else one for one in model.schema)
    model.schema = dataclasses.replace(model.schema, columns=columns)
    cells = ["Town3", "TOWN3", "town3", "Apart", "APART", "None", "NA", "null", "?", "refused", "8"]
    cells = pl.Series([*cells, "08", "Atlantis", "", None])
    rows = pl.DataFrame(dict.fromkeys(model.schema.names, cells))
    check_on(model, rows, cells=rows)


def test_the_calendar_is_right_in_every_century(exported):
    days = np.r_[-26_000:-25_000, -400:2000, 10_900:11_400, 47_400:47_900, -719_162, 2_932_896]
    rows = pl.DataFrame({"day": pl.Series(days).cast(pl.Date)})
    encoder = TableEncoder().fit(rows[:4000])
    assert {"day", "season"} <= {*encoder.encoders_[0].cycles}
    np.testing.assert_array_equal(exported(encoder)(rows)["prediction"], encoder.transform(rows))


def test_a_tree_on_derived_logarithms_breaks_ties_as_in_python(check_on):
    rows = loans().with_columns(units=pl.int_range(400) % 7 + 1)
    derive = ["log_ratio=log(years)-log(units)", "twice=2*log_ratio"]
    params = {"max_depth": None, "min_samples_leaf": 1}
    model = train(rows, "amount", features="twice", derive=derive, model="tree", params=params)
    years, units = np.mgrid[0:40, 0:40].reshape(2, -1)
    check_on(model, pl.DataFrame({"years": years, "units": units}))


def test_several_targets_and_columns_named_like_outputs_and_inner_nodes(check_on):
    names = {"income": "prediction_amount", "years": "_0", "owner": "_1", "rate": "rows"}
    rows = loans().select(*names, "amount", "grade").rename(names)
    run = check_on(train(rows, ["amount", "grade"]), rows)
    assert [one.name for one in run.session.get_inputs()] == list(names.values())
    outputs = [one.name for one in run.session.get_outputs()]
    assert outputs == ["prediction_amount_2", "prediction_grade", "probabilities_grade"]


def test_an_exposure_multiplies_and_bad_numbers_give_no_answer(check_on):
    rows = loans().drop_nulls("years")
    model = train(rows, "amount", features="income,owner", exposure="years")
    run = check_on(model, loans(seed=1))
    rows = pl.DataFrame({"income": [None, np.inf, 9, 9], "years": [2, 1, -1, None], "owner": True})
    first, second, *rest = run(rows)["prediction"]
    assert first == pytest.approx(2 * second)
    assert np.isnan(rest).all()


def panel(periods):
    step, shop, aisle = (one.ravel() for one in np.meshgrid(periods, range(3), range(2)))
    months = pl.Series(step % 12 + 1)
    return pl.DataFrame(
        {
            "day": pl.Series(18_000 + step).cast(pl.Date),
            "hour": [datetime.time(int(one) % 3 * 6) for one in step],
            "stamp": pl.from_epoch(pl.Series(1_600_000_000 + 3600 * step), "s"),
            "year": 2000 + step // 12,
            "month": pl.select(pl.date(2000, months, 1).dt.strftime("%B")).to_series(),
            "packed": 200_000 + step // 12 * 100 + months,
            "shop": np.array(["north", "south", "west"])[shop],
            "aisle": aisle * 7,
            "amount": (9 + step / 9 + shop + aisle) * (3 + np.sin(step * 2 * np.pi / 7) + step % 2),
        }
    )


@pytest.mark.parametrize(
    ("time", "keys", "method"),
    [
        ("day", ("shop", "aisle"), "smoothing"),
        ("stamp", ("aisle",), "last value"),
        ("year", ("shop",), "smoothing"),
        ("packed", (), "smoothing"),
    ],
)
def test_forecasts_before_within_and_after_the_history(check_on, time, keys, method):
    rows = panel(range(60))
    model = train(rows, "amount")
    history = {"generators": [History(Clock.of(model.read(rows), time), keys, method)]}
    members = [
        ("trees", TargetEncoder(), NoCorrection(), {"corrects": True, **history}),
        ("numeric", BasisExpansion(), linear.Ridge(), {"corrects": True, **history}),
    ]
    new = panel(range(-9, 130))
    odd = [new[::50].with_columns(pl.lit(None).cast(one.dtype).alias(one.name)) for one in new]
    odd += [new[::50].with_columns(shop=pl.lit("east")), new[::50].with_columns(aisle=3)]
    check_on(with_blend(model, rows, members), pl.concat([new, *odd], how="vertical_relaxed"))


def test_clusters_and_components_impute_as_in_python(check_on):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(400, 30))
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    rows = loans()["income", "home town", "owner"].hstack(pl.from_numpy(numbers + 1e6))
    run = check_on(steepest.find_clusters(rows, k=[2, 3], scale=False).model, rows)
    assert [*run(rows[:5])] == [
        f"{name}_k{k}" for k in (2, 3) for name in ("prediction", "distance")
    ]
    check_on(steepest.find_components(rows, components=3).model, rows)


def test_clusters_and_components_shorten_tails_as_in_python(check_on):
    def tails(seed, stretch):
        rng = np.random.default_rng(seed)
        size = rng.normal(size=400)
        columns = [np.exp(size + rng.normal(size=400)), -rng.exponential(size=400), size]
        numbers = stretch * np.column_stack([*columns, rng.standard_cauchy(400)])
        numbers[rng.random(numbers.shape) < 0.1] = np.nan
        return loans()["income", "home town"].hstack(pl.from_numpy(numbers))

    for job in (steepest.find_clusters, steepest.find_components):
        model = job(tails(0, 1), 3).model
        assert len(model.space.unskew.columns) >= 3 and -1 in model.space.unskew.sign
        model.space.unskew.power[-2] = 0.5  # A root is seldom chosen.
        check_on(model, pl.concat([tails(1, 1), tails(2, -50)]))


@pytest.mark.parametrize("file", ["format-1", "format-3-penguins", "format-5-penguins"])
def test_models_of_earlier_formats(check_on, examples, file):
    models = steepest.load(SAVED / f"{file}.steepest")
    for name in ("boosting", "forest", "linear", "tree", "curves", "cluster", "pca"):
        check_on(models[name], examples / "penguins.csv")


@pytest.mark.parametrize(
    "options",
    [
        {"model": None},
        {"model": "boosting", "quantile": 0.9, "params": {"n_estimators": 5}},
        {"model": "neural", "params": {"hidden_layer_sizes": (4,), "max_iter": 2}},
    ],
    ids=["default", "quantile", "plain MLP"],
)
def test_models_as_train_makes_them(check_on, examples, options):
    rows = steepest.read_table(examples / "penguins.csv")[::3]
    check_on(train(rows, "body_mass_g", **options), examples / "penguins.csv")


def test_free_text_is_refused_only_if_the_model_uses_it(check_on, exported):
    rows = loans()["income", "years", "amount"].with_columns(
        review=pl.format("the loan number {} was paid back in time", pl.int_range(400) % 200)
    )
    model = train(rows, "amount")
    with pytest.raises(steepest.SteepestError, match=r"free text.*`drop='review'`"):
        exported(model)
    stump = ("trees", TargetEncoder(), trees.DecisionTreeRegressor(max_depth=1), {})
    run = check_on(with_blend(model, rows, [stump]), rows)
    assert "does not use" in run.result.inputs[-1]["form"]
    deep = ("trees", TargetEncoder(), trees.DecisionTreeRegressor(), {})
    with pytest.raises(steepest.SteepestError, match="free text"):
        exported(with_blend(model, rows, [deep]))


SHARED = {
    "AirQualityUCI.csv": ("CO(GT)", {}),
    "AmesHousing.tsv": ("SalePrice", {}),
    "adult.data.gz": ("column_15", {}),
    "adult.test.gz": ("column_15", {}),
    "bank-additional.csv": ("y", {}),
    "california_housing.csv.gz": ("median_house_value", {}),
    "car_claims.csv.gz": ("numclaims", {"exposure": "exposure", "drop": "clm,claimcst0"}),
    "flights.parquet": ("arr_delay", {}),
    "penguins-raw.csv": ("Species", {}),
    "penguins.csv": ("sex", {}),
    "shuttle_multiclass.csv.gz": ("Class", {}),
    "winequality-red.csv": ("quality", {}),
    "winequality-white.csv": ("quality", {"task": "classification"}),
    "yeast_multilabel.csv.gz": (["Class1", "Class2"], {}),
}


@pytest.mark.parametrize("file", SHARED)
def test_default_models_of_the_shared_tables(check_on, shared_data, file):
    target, options = SHARED[file]
    cells = steepest.tables.load_table(shared_data / "tabular" / file).features
    rows = cells[:: len(cells) // 500 + 1]
    model = steepest.train(rows, target, diagnose=False, **options).model
    check_on(model, cells[:: len(cells) // 5000 + 1])
