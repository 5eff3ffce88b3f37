"""detect on raw files: rules that a density cannot learn, logs, and honest labelled splits."""

import datetime as dt
import shlex

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from sklearn.datasets import make_blobs

import steepest
from steepest import find_anomalies
from steepest.cli.main import main
from steepest.core.errors import SteepestError
from steepest.tables import ReadOptions


def readings(rows=1000, seed=0, **constants):
    load, temp = np.random.default_rng(seed).normal([50, 20], [5, 2], (rows, 2)).T
    columns = {name: [value] * rows for name, value in constants.items()}
    return pl.DataFrame({"load": load, "temp": temp, **columns})


def log(rows=3000, seed=0):
    """Three sensors that wander, and a steady one, ``amps``."""
    rng = np.random.default_rng(seed)
    slow = lfilter([1], [1, -0.99], rng.normal(size=(rows + 500, 3)), axis=0)[500:]
    frame = pl.DataFrame(slow + rng.normal(size=slow.shape), ["a", "b", "c"])
    times = [dt.datetime(2024, 1, 1) + dt.timedelta(minutes=i) for i in range(rows)]
    return frame.with_columns(amps=rng.normal(size=rows), at=pl.Series(times))


def with_faults(frame, starts, length=20):
    is_odd = np.isin(np.arange(frame.height), np.add.outer(starts, np.arange(length)))
    return frame.with_columns(amps=pl.col("amps") + pl.Series(25 * is_odd), fault=is_odd * 1)


def test_a_change_in_a_constant_and_a_first_gap_are_flagged(tmp_path):
    table = readings(errors=0, status="ok", on=True, remark=None, year=2024)
    folder = find_anomalies(table).save(tmp_path)
    usual = {"load": 50.0, "temp": 20.0, "errors": 0, "status": "ok", "on": True, "remark": None}
    changes = [{"errors": 5000}, {"status": "FAILED"}, {"on": False}, {"remark": "smoke"}]
    rows = [usual | change | {"year": 2025} for change in (*changes, {"load": None}, {})]
    expected = [
        "errors = 5000 (usually 0)",
        "status = FAILED (usually ok)",
        "on = False (usually True)",
        "remark = smoke (usually empty)",
        "load is missing (usually present)",
        None,
    ]
    assert steepest.predict(folder, pl.DataFrame(rows))["reason"].to_list() == expected
    assert [steepest.predict(folder, [row])["reason"][0] for row in rows] == expected


def test_new_rows_may_lack_a_constant_column():
    table = readings(errors=0).with_columns(fault=(pl.col("temp") > 24) * 1)
    model, new = find_anomalies(table, "fault").model, table.drop("errors")
    np.testing.assert_array_equal(model.predict(new), model.predict(table))
    assert model.predict(new[:1])[0] == 1
    assert steepest.evaluate(model, new).counts == steepest.evaluate(model, table).counts
    assert "errors" not in str(steepest.monitor(model, new).to_dict())


def test_a_lone_exception_in_the_file_itself_is_flagged():
    table = readings(errors=0)
    table[7, "errors"], table[9, "temp"] = 1, None
    reasons = find_anomalies(table).rows["reason"]
    assert reasons[7] == "errors = 1 (usually 0)"
    assert reasons[9] == "temp is missing (usually present)"


def test_a_sparse_table_has_no_rules_that_new_rows_would_break():
    def sparse(seed):
        rare = np.random.default_rng(seed).random((1000, 60)) < 0.001
        return readings(seed=seed).hstack(pl.DataFrame(rare * 1))

    assert (find_anomalies(sparse(0)).model.predict(sparse(1)) == -1).mean() < 0.025


@pytest.mark.parametrize("code", [-999, 9999])
def test_a_suspect_code_is_flagged_however_often_it_recurs(code):
    is_code = pl.int_range(pl.len()) % 14 == 0
    table = readings().with_columns(temp=pl.when(is_code).then(code).otherwise("temp"))
    rows = find_anomalies(table).rows
    assert set(rows.filter(is_code)["reason"]) == {f"temp = {code} (a suspect code)"}
    assert rows.filter(~is_code)["flagged"].mean() < 0.02
    as_gaps = find_anomalies(table, options=ReadOptions(missing=[str(code)])).rows
    assert as_gaps["flagged"].mean() < 0.02


def test_the_false_alarm_rate_holds_on_the_rows_that_follow():
    def rate(seed, **options):
        rows = log(4500, seed)
        model = find_anomalies(
            rows[:3000].sample(fraction=1, shuffle=True, seed=0), **options
        ).model
        return (model.predict(rows[3000:]) == -1).mean()

    assert np.mean([rate(seed) for seed in range(4)]) < 0.02 < rate(0, time=False)


def test_a_log_is_known_by_its_rows_and_not_by_a_date():
    assert find_anomalies(log().drop("at")).to_dict()["time"] == "row order"
    assert find_anomalies(readings(3000).hstack(log().select("at"))).timeline is None
    blobs = make_blobs(900, 4, centers=5, shuffle=False, random_state=0)[0]
    assert find_anomalies(pl.DataFrame(blobs)).timeline is None


def test_a_counter_that_orders_a_log_is_no_feature():
    rows = log().drop("at").with_columns(cycle=pl.int_range(pl.len()) * 5)
    assert find_anomalies(rows, time="cycle").model.schema.names == ["a", "b", "c", "amps"]
    with pytest.raises(SteepestError, match="holds text"):
        find_anomalies(rows.with_columns(site=pl.lit("x")), time="site")


def test_flagged_rows_form_episodes():
    result = find_anomalies(with_faults(log(), [600, 1900]).drop("fault").reverse())
    long = result.episodes.filter(pl.col("rows") > 10)
    assert long["start"].str.head(16).to_list() == ["2024-01-01 10:00", "2024-01-02 07:40"]
    assert long["rows"].to_list() == [20, 20]
    assert long["reason"].str.starts_with("amps =").all()
    assert result.rows.reverse()["episode"][1900:1920].to_list() == [long["episode"][1]] * 20
    assert "The score over time" in result.report().to_html()


def test_each_machine_has_its_own_episodes():
    machines = [
        with_faults(log(1500, seed), [start]).with_columns(machine=pl.lit(name)).drop("fault")
        for seed, (name, start) in enumerate({"M1": 300, "M2": 305}.items())
    ]
    episodes = find_anomalies(pl.concat(machines).sort("at"), time="at").episodes
    assert episodes.filter(pl.col("rows") > 10)["series", "rows"].rows() == [("M1", 20), ("M2", 20)]


def test_the_anomaly_is_the_rarer_label():
    table = readings().with_columns(passed=(pl.col("temp") < 23.5) * 1)
    assert find_anomalies(table, "passed").to_dict()["anomaly"] == 0
    assert find_anomalies(table, "passed", positive=1).to_dict()["anomaly"] == 1


@pytest.mark.parametrize("length", [4, 20])
def test_a_labelled_log_is_split_forward_and_between_episodes(length):
    starts = [500, 1200, 2000, 2700]
    rows = find_anomalies(with_faults(log(), starts, length), "fault").rows
    normal = rows.filter(fault=0)["used_for"].rle().struct["value"].to_list()
    if length == 4:
        assert normal == ["training", "cross-validation"]
        return
    assert normal == ["training", "validation", "test"]
    assert all(rows["used_for"][start : start + length].n_unique() == 1 for start in starts)
    assert rows["used_for"].eq("test").is_sorted()


def test_one_episode_cannot_recommend_a_classifier():
    result = find_anomalies(with_faults(log(), [2200], 300), "fault")
    assert result.to_dict()["classifier"] is None
    assert "One episode both chose ε and was scored" in " ".join(repr(result).split())


def test_the_advised_command_trains_on_the_same_columns(tmp_path):
    table = readings(2000).with_columns(ok=(pl.col("load") - 50).abs() > 0.5)
    table.with_columns(pl.col("ok") * 1, leak=pl.col("ok")).write_csv(tmp_path / "a.csv")
    report = find_anomalies(tmp_path / "a.csv", "ok", drop="leak").report()
    command = shlex.split(report.summary[-1].items[0].code)
    with pytest.raises(SystemExit) as stopped:
        main([*command[1:], "--model", "tree", "--no-diagnose", "--out", str(tmp_path / "out")])
    assert not stopped.value.code
    assert steepest.load(tmp_path / "out").schema.names == ["load", "temp"]
