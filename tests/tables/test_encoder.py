import dataclasses
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import steepest
from steepest import SteepestError
from steepest.tables import TableEncoder, load_table

SMALL = pl.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "x": [1.0, None, 3.0, 5.0],
        "sex": ["M", "F", "M", "M"],
        "ok": [True, False, True, False],
    }
)


def named(encoder, rows):
    return dict(zip(encoder.get_feature_names_out(), encoder.transform(rows).T, strict=True))


def test_worked_values_for_trees():
    encoder = TableEncoder("trees")
    assert_array_equal(
        encoder.fit_transform(SMALL), [[1, 0, 1], [np.nan, 1, 0], [3, 0, 1], [5, 0, 0]]
    )
    assert encoder.categorical_.tolist() == [False, True, False]


def test_worked_values_for_numeric_models():
    encoder = TableEncoder("numeric")
    root = 2**0.5
    assert_allclose(
        encoder.fit_transform(SMALL),
        [[-root, 0, 1, 1], [0, 1, 0, -1], [0, 0, 1, 1], [root, 0, 1, -1]],
        atol=1e-12,
    )
    assert encoder.get_feature_names_out().tolist() == ["x", "x is missing", "sex=M", "ok"]
    assert encoder.source_columns_ == ["x", "x", "sex", "ok"]


@pytest.mark.parametrize("repeats", [1, 1000])
def test_the_stored_mapping_serves_new_rows(repeats):
    rows = pl.DataFrame({"ok": [True] * 3, "more": [0] * 3, "sex": ["F", "X", None], "x": [1] * 3})
    rows = pl.concat([rows] * repeats)
    trees = TableEncoder("trees").fit(SMALL)
    assert_array_equal(named(trees, rows)["sex"][:3], [1, np.nan, np.nan])
    assert trees.count_unseen(rows) == {"sex": repeats}
    assert_array_equal(
        named(TableEncoder("numeric").fit(SMALL), rows)["sex=M"][:3], [0, 0.75, 0.75]
    )
    with pytest.raises(SteepestError, match="lacks 'sex'"):
        trees.transform(rows.drop("sex"))


def test_a_fold_learns_from_its_own_rows_only():
    table = load_table({"x": [1, 3, 1000], "town": ["a", "a", "b"], "y": [0, 1, 0]})
    encoder = TableEncoder("numeric", table.schema).fit(table.features.drop("y").head(2))
    assert encoder.get_feature_names_out().tolist() == ["x", "town=a"]
    assert_allclose(encoder.transform(table.features)[:, 0], [-1, 1, 998])


def test_thousands_of_levels():
    frame = pl.DataFrame({"shop": [f"s{at % 3000}" for at in range(9000)] + ["big"] * 50})
    codes = TableEncoder("trees").fit_transform(frame)[:, 0]
    assert len(np.unique(codes)) == 3001
    assert codes[-1] == 0
    one_hot = TableEncoder("numeric", max_levels=10).fit_transform(frame)
    assert one_hot.shape[1] == 11
    assert_array_equal(one_hot.sum(axis=1), 1)


@pytest.mark.parametrize("style", ["trees", "numeric"])
def test_a_marker_stays_apart_from_a_blank(style):
    table = load_table({"gain": [*range(100), -999, -999, -999, None]})
    features = named(TableEncoder(style, table.schema).fit(table.features), table.features)
    assert table.frame["gain"].null_count() == 4
    assert features["gain is -999"][-5:].tolist() == [0, 1, 1, 1, 0]
    assert np.nanmin(features["gain"]) > -100


def test_a_pile_up_serves_as_a_number_and_as_a_marker():
    price = np.array([*range(20, 220), 999, 999, 999])
    table = load_table({"price": price})
    assert table.frame["price"].to_list() == price.tolist()
    assert named(TableEncoder().fit(table.features), table.features)["price"][-1] == 999
    X = np.c_[TableEncoder("numeric").fit_transform(table.features), np.ones(len(price))]
    for y in (2 * price, np.where(price == 999, 7, 2 * price)):
        assert_allclose(X @ np.linalg.lstsq(X, y)[0], y)


def test_precision_and_constant_columns():
    steps = np.arange(100) % 2
    frame = pd.DataFrame(
        {"close": np.float32(10000 + steps), "epoch": 1_700_000_000 + steps, "huge": 1e300 * steps}
    )
    assert_allclose(
        TableEncoder("numeric").fit_transform(frame), np.tile(2 * steps - 1, (3, 1)).T, atol=1e-6
    )
    assert_array_equal(TableEncoder("trees").fit_transform(frame)[:, 1], frame["epoch"])
    almost = {"x": [0.1 + 0.2, 0.3] * 50, "same": [5] * 100}
    assert_allclose(TableEncoder("numeric").fit_transform(almost), np.zeros((100, 1)), atol=1e-9)


def test_dates_give_their_place_in_each_cycle():
    moments = [datetime(2020, 1, 1) + timedelta(hours=7 * at) for at in range(3000)]
    encoder = TableEncoder().fit({"at": moments, "clock": [moment.time() for moment in moments]})
    features = named(encoder, {"at": datetime(2021, 2, 3, 18, 30), "clock": time(6, 15)})
    assert {name: values[0] for name, values in features.items()} == pytest.approx(
        {
            "at": 18661 + 18.5 / 24,
            "at hour": 18.5,
            "at weekday": 2,
            "at day": 2,
            "at season": 33,
            "clock hour": 6.25,
        }
    )


def test_dates_extrapolate_safely():
    days = [date(2024, 10, 1) + timedelta(at) for at in range(80)]
    sales = [at + 20 * (day.weekday() == 5) for at, day in enumerate(days)]
    model = make_pipeline(TableEncoder("numeric"), Ridge(1e-6)).fit(
        pl.DataFrame({"day": days}), sales
    )
    later = pl.DataFrame({"day": [date(2025, 1, 3), date(2025, 1, 4), date(2090, 1, 6)]})
    assert_allclose(model.predict(later), [79, 99, 79], atol=0.01)


@pytest.mark.parametrize(
    ("good", "bad", "filler"),
    [
        ("Works GREAT", "it broke", "order {} came on time,"),
        ("质量很好", "质量不好", "第{}次购买这个东西"),
    ],
)
def test_text_is_learned(good, bad, filler):
    y = np.arange(200) % 2
    frame = pd.DataFrame(
        {"review": [filler.format(at) + (good if label else bad) for at, label in enumerate(y)]}
    )
    model = make_pipeline(TableEncoder("numeric"), LogisticRegression())
    assert cross_val_score(model, frame, y, cv=2).min() == 1
    assert model.fit(frame, y)[0].transform({"review": None})[0, 1:].sum() == 0


@pytest.mark.parametrize("style", ["trees", "numeric"])
def test_saved_and_loaded(style, tmp_path):
    rows = range(60)
    frame = pl.DataFrame(
        {
            "x": [None if at == 3 else -999.0 if at < 3 else at / 7 for at in rows],
            "town": [f"t{at % 11}" for at in rows],
            "day": [date(2020, 1, 1) + timedelta(20 * at) for at in rows],
            "note": [f"item {at} was {'late' if at % 3 else 'fine'}" for at in rows],
        }
    )
    encoder = TableEncoder(style).fit(frame)
    expected = encoder.transform(frame)
    steepest.save(encoder, tmp_path / "encoder.steepest")
    loaded = steepest.load(tmp_path / "encoder.steepest")
    assert_array_equal(loaded.transform(frame), expected)
    assert_array_equal(loaded.transform(frame.row(7, named=True)), expected[7:8])
    assert_array_equal(
        TableEncoder(style).fit(frame.reverse()).get_feature_names_out(),
        loaded.get_feature_names_out(),
    )


def test_refusals():
    with pytest.raises(SteepestError, match="nothing to learn"):
        TableEncoder().fit({"id": [1, 2, 3], "site": ["a"] * 3})
    with pytest.raises(SteepestError, match="'x' is infinite"):
        TableEncoder().fit(SMALL).transform(SMALL.with_columns(x=np.inf))


@pytest.mark.parametrize(
    ("index", "changes"),
    [
        (0, {"scale": 0.0}),
        (0, {"numeric": False}),
        (1, {"n_one_hot": 2**40}),
        (1, {"levels": ("a", "a", "b")}),
        (1, {"frequencies": (1.0,)}),
        (2, {"cycles": ("century",)}),
        (2, {"bounds": (0.0,)}),
    ],
)
def test_an_inconsistent_encoder_is_refused(index, changes, tmp_path):
    days = [f"2024-01-{day}" for day in range(11, 17)]
    encoder = TableEncoder("numeric").fit({"x": [1.5, 2] * 3, "y": list("abcabc"), "z": days})
    steepest.save(encoder, path := tmp_path / "encoder.steepest")
    encoder.encoders_[index] = dataclasses.replace(encoder.encoders_[index], **changes)
    with pytest.raises(SteepestError, match="contradict"):
        steepest.save(encoder, path)
        steepest.load(path)
