"""Far-off numbers are missing only where the file settles it."""

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.tables import ReadOptions, load_table, read_table
from steepest.tables.streaming.stream import open_stream

RNG = np.random.default_rng(0)
SENSOR = RNG.normal(1000, 200, 2000).round()
AMOUNTS = RNG.lognormal(5, 1, 2000).round(2)
SCALE = np.arange(2000) % 5 + 1
QUICK = {"model": "linear", "diagnose": False}


def piled(values, value, share=0.17):
    return np.where(np.random.default_rng(1).random(len(values)) < share, value, values)


@pytest.mark.parametrize(
    ("values", "markers", "pile_ups"),
    [
        (piled(AMOUNTS, -999, 0.002), (-999,), ()),
        (np.append(SCALE, -99), (-99,), ()),
        (np.append(piled(SENSOR, -999), -1), (-999,), ()),
        (piled(SENSOR, 65535), (65535,), ()),
        (piled(SENSOR - 1000, -9999), (), (-9999,)),
        (piled(SENSOR / 100, -100), (), (-100,)),
        (piled(SENSOR / 100, 99.99), (), (99.99,)),
        (piled(piled(SCALE, 98, 0.2), 99, 0.1), (), (98, 99)),
        (piled(SCALE, -1), (), (-1,)),
        (piled(SENSOR, 0), (), ()),
        (np.minimum(AMOUNTS, 999), (), ()),
        (piled(np.arange(2000) % 98, 99), (), ()),
        (SCALE - 2, (), ()),
        (np.array([1, 3, 9] * 50), (), ()),
        (np.append(SENSOR / 100, 999), (), ()),
    ],
)
def test_one_column(values, markers, pile_ups):
    table = load_table({"x": values})
    assert (table.schema["x"].markers, table.schema["x"].pile_ups) == (markers, pile_ups)
    assert table.frame["x"].null_count() == np.isin(values, markers).sum()


def test_a_value_that_is_far_off_in_three_columns_is_missing():
    columns = {
        name: piled(SENSOR / scale, -200) for name, scale in zip("abc", (90, 50, 20), strict=True)
    }
    assert not load_table({name: columns[name] for name in "ab"}).marked
    columns |= {"wide": piled(SENSOR, -200), "signed": np.append(SENSOR[1:] - 1000, -200)}
    table = load_table(columns)
    assert [*table.marked] == ["a", "b", "c", "wide"]
    assert "--keep=-200" in table.notes[0].message
    assert read_table(columns, keep=-200)["a"].min() == -200
    frame = read_table(columns, keep={"a": [-200]}, missing={"signed": -200})
    assert frame["a"].min() == -200 < frame["b"].min()
    assert frame["signed"].has_nulls()


def test_a_value_that_is_ordinary_in_most_columns_stays():
    edges = {f"edge{at}": piled(SCALE, 255, 0.01) for at in range(3)}
    middles = {f"middle{at}": RNG.integers(0, 256, 2000) for at in range(5)}
    assert not load_table(edges | middles).marked


def rows_with_target(y):
    return pl.DataFrame({"x": SENSOR, "z": AMOUNTS, "y": y})


def test_a_total_loss_is_learnt():
    y = piled(SENSOR / 100, -100, 0.1)
    model = steepest.train(rows_with_target(y), "y", **QUICK).model
    assert model.predict(rows_with_target(y)).mean() == pytest.approx(y.mean(), abs=0.1)


@pytest.mark.parametrize("value", [999, -1])
def test_a_suspect_target_stops_until_the_user_says_what_it_is(value):
    y = piled(SENSOR / 100, value)
    rows = rows_with_target(y)
    with pytest.raises(SteepestError, match=f"'y' holds {value}.*`missing=.*`keep="):
        steepest.train(rows, "y", **QUICK)
    for option, mean in (("keep", y.mean()), ("missing", SENSOR.mean() / 100)):
        options = ReadOptions(**{option: {"y": value}})
        model = steepest.train(rows, "y", options=options, **QUICK).model
        assert model.predict(rows).mean() == pytest.approx(mean, rel=0.01)


def test_a_rating_of_minus_one_stops():
    users, items = np.divmod(np.arange(2000), 40)
    ratings = pl.DataFrame({"user": users, "item": items, "rating": piled(SCALE, -1)})
    with pytest.raises(SteepestError, match=r"'rating' holds -1.*`missing=.*`keep="):
        steepest.train_recommender(ratings)


@pytest.mark.parametrize("value", [-999, 9999])
def test_detect_hides_no_suspect_value(value):
    sensor = SENSOR.copy()
    sensor[[5, 50, 500]] = value
    rows = pl.DataFrame({"sensor": sensor, "other": RNG.normal(size=2000)})
    flagged = steepest.predict(steepest.find_anomalies(rows).model, rows)[[5, 50, 500]]
    assert flagged["flagged"].to_list() == [1, 1, 1]
    assert f"sensor = {value}" in flagged["reason"][0]


def test_a_whole_share_is_no_marker():
    assert not load_table({name: piled(RNG.uniform(0, 0.3, 2000), 1) for name in "abc"}).marked


def test_a_rare_marker_is_found_in_a_streamed_table(tmp_path):
    values = RNG.uniform(1, 50, (2, 60_000)).round(3)
    values[:, -5:] = [[-999], [9999]]
    pl.DataFrame(values.T, ["a", "b"]).write_csv(tmp_path / "a.csv")
    schema = open_stream(tmp_path / "a.csv", memory="1MB").sample(0).schema
    assert (schema["a"].markers, schema["b"].pile_ups) == ((-999,), (9999,))
