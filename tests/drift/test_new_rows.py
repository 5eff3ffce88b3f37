"""What ``predict`` and ``monitor`` say of new rows."""

import datetime
import json
import multiprocessing
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import DriftError, DriftWarning
from steepest.cli.main import main

QUICK = {"diagnose": False, "model": "linear", "params": {"degree": 1}}


def applicants(n_rows, seed):
    rng = np.random.default_rng(seed)
    income, loan = rng.lognormal(10.8, 0.4, n_rows).round(), rng.uniform(1e3, 3e4, n_rows).round()
    job = rng.choice(["private", "public", "self"], n_rows, p=[0.5, 0.3, 0.2])
    risk = loan / 9e3 - income / 12e3 + 2 * (job == "self") + 2.5 + rng.logistic(size=n_rows)
    columns = {"income": income, "loan": loan, "job": job, "age": rng.integers(20, 70, n_rows)}
    return pl.DataFrame(columns | {"reject": np.where(risk > 0, "yes", "no")})


@pytest.fixture(scope="module")
def model():
    return steepest.train(applicants(3000, 0), "reject", **QUICK).model


NEW = applicants(500, 1).drop("reject")
CENTS = NEW.with_columns(pl.col("income", "loan") * 100)
FAULTS = {
    "cents": (CENTS, {"income": "scale", "loan": "scale"}, "about 100 times larger"),
    "thousands": (NEW.with_columns(pl.col("income") / 1000), {"income": "scale"}, "1,000 times sm"),
    "emptied": (NEW.with_columns(income=None), {"income": "gaps"}, "missing in all"),
    "zeroed": (NEW.with_columns(income=0), {"income": "range"}, "outside its training range"),
    "swapped": (
        NEW.with_columns(income="loan", loan="income"),
        {"income": "swapped", "loan": "swapped"},
        "swapped",
    ),
}


def warnings_from(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        call(*arguments, **options)
    return [str(one.message) for one in seen]


@pytest.mark.parametrize("size", [20, 500])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_every_row_is_named_and_stops_predict(model, fault, size):
    rows, kinds, words = FAULTS[fault]
    with pytest.raises(DriftError, match=f"'income'.*{words}.*allow_drift"):
        model.predict(rows[:size])
    with pytest.warns(DriftWarning, match=words):
        assert steepest.predict(model, rows[:size], allow_drift=True).height == size
    result = steepest.monitor(model, rows[:size])
    assert result.status == "unusable"
    assert {one.column: one.kind for one in result.changes if one.kind} == kinds


def test_a_few_rows_or_a_minority_only_get_a_warning(model):
    with pytest.warns(DriftWarning, match="far outside") as seen:
        model.predict_proba(CENTS.row(0, named=True))
    assert len(seen) == 2
    with pytest.warns(DriftWarning, match="in 30 of 530 rows"):
        model.predict(pl.concat([NEW, CENTS[:30]]))
    typo = pl.concat([NEW, NEW[:1].with_columns(pl.col("loan") * 100)])
    with pytest.warns(DriftWarning, match="in 1 of 501 rows"):
        model.predict(typo)
    assert steepest.monitor(model, typo).status == "ok"


def test_faults_that_push_the_same_way_do_not_hide_each_other(model):
    with pytest.raises(DriftError, match="'loan'") as error:
        model.predict(NEW.with_columns(pl.col("income") * -100, pl.col("loan") * 100))
    assert "'income'" in str(error.value)


def test_a_renamed_level_is_named_once_with_the_one_that_is_gone(model):
    rows = NEW.with_columns(pl.col("job").replace("self", "own firm"))
    [message] = warnings_from(model.predict, rows)
    assert "('own firm'). No row has 'self'" in message


def test_predict_is_silent_on_fresh_rows_on_a_part_of_them_and_on_an_idle_column(model):
    parts = NEW, NEW[:1], NEW.filter(job="self"), NEW.sort("income")[:50], NEW.top_k(50, by="loan")
    for rows in (*parts, NEW.with_columns(loan=5000), NEW.with_columns(age=None)):
        assert warnings_from(model.predict, rows) == []
    result = steepest.monitor(model, NEW.with_columns(age=None))
    assert (result.status, result.changes[0].kind) == ("ok", "gaps")


def test_one_large_firm_and_a_grid_of_one_case_never_stop(model):
    rng = np.random.default_rng(0)
    size = np.repeat([*rng.lognormal(0, 0.5, 30), 12], 20) * rng.lognormal(0, 0.5, 620)
    firms = pl.DataFrame({"size": size, "y": size + rng.normal(size=620)})
    assert (
        warnings_from(steepest.train(firms, "y", time=False, **QUICK).model.predict, firms[600:])
        == []
    )
    grid = NEW[[0] * 30].with_columns(income=None, loan=NEW["loan"][:30])
    with pytest.warns(DriftWarning, match="'income' is missing"):
        model.predict(grid)


def test_a_wild_value_is_named_however_many_rows_surround_it(model):
    rows = applicants(8000, 6).drop("reject")
    linear = steepest.train(NEW.with_columns(y=pl.col("loan") + NEW["age"]), "y", **QUICK).model
    with pytest.warns(DriftWarning, match="'loan' is far outside.* in 1 of 8,001 rows"):
        linear.predict(pl.concat([rows, rows[:1].with_columns(loan=1e9)]))


def test_a_placeholder_year_and_a_column_of_zeros_are_named():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"year": rng.integers(1900, 2010, 900), "tenure": rng.poisson(3, 900)})
    model = steepest.train(
        rows.with_columns(y=pl.col("year") / 9 + pl.col("tenure") + 0.5), "y", time=False, **QUICK
    ).model
    assert warnings_from(model.predict, rows.with_columns(year=2030)) == []
    with pytest.warns(DriftWarning, match="'year' is far outside"):
        model.predict({"year": 9999, "tenure": 2})
    with pytest.warns(DriftWarning, match="filled with 0"):
        model.predict(rows.with_columns(tenure=0))


def test_monitor_ranks_shifts_by_their_true_effect(model):
    sound = applicants(5000, 4).drop("reject")
    rows = sound.with_columns(pl.col("loan") * 0.8, age=20 + (pl.col("age") - 20) // 5)
    result = steepest.monitor(model, rows)
    loan, age = result.changes[:2]
    assert (result.status, loan.column, loan.kind, age.column) == (
        "changed",
        "loan",
        "shift",
        "age",
    )
    assert age.distance > loan.distance
    assert [one.column for one in result.alarms] == ["loan"]
    moved = np.abs(model.predict_proba(rows) - model.predict_proba(sound))[:, 1].mean()
    assert loan.effect == pytest.approx(moved / model.profile.spreads[0], rel=0.25)


def test_monitor_sees_answers_shift_though_no_column_does():
    both = pl.DataFrame({"a": NEW["age"], "b": NEW["age"].shuffle(0)})
    gap = steepest.train(both.with_columns(y=pl.col("a") - pl.col("b") + 0.5), "y", **QUICK).model
    result = steepest.monitor(gap, both.with_columns(b="a"))
    assert [one.column for one in result.alarms] == ["predicted_y"]


def test_labels_add_the_scores_of_evaluate_and_empty_ones_only_a_note(model):
    rows = applicants(300, 2)
    assert steepest.monitor(model, rows).evaluation.scores == steepest.evaluate(model, rows).scores
    result = steepest.monitor(model, rows.with_columns(reject=None))
    assert (result.evaluation, [note.code for note in result.notes]) == (None, ["not-scored"])


def test_a_streamed_file_is_judged_as_a_whole(model, tmp_path, monkeypatch):
    monkeypatch.setattr("steepest.tables.streaming.stream.max_file_bytes", lambda: 0)
    rows = applicants(900, 3)
    cents = rows.with_columns(pl.col("income") * 100)
    (tmp_path / "parts").mkdir()
    for number, part in enumerate([cents[:300], rows[300:600], rows[600:]]):
        part.write_parquet(tmp_path / "parts" / f"{number}.parquet")
    monkeypatch.setattr("steepest.tables.streaming.stream._MAX_EXPANSION", 1e12)
    with pytest.warns(DriftWarning, match="of 900 rows"):
        steepest.predict_to_file(model, tmp_path / "parts", tmp_path / "out.csv")
    result = steepest.monitor(model, tmp_path / "parts")
    assert (result.rows, result.status, result.notes[-1].code) == (900, "changed", "sampled")
    assert result.evaluation.to_dict()["rows"] == 900
    cents[300:].write_parquet(tmp_path / "parts" / "1.parquet")
    with pytest.raises(DriftError):
        steepest.predict_to_file(model, tmp_path / "parts", tmp_path / "refused.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "parts"]


def test_later_dates_are_expected_and_a_new_numbered_series_is_named():
    day, shop = np.divmod(np.arange(720), 4)
    dates = [datetime.date(2022, 1, 1) + datetime.timedelta(int(one)) for one in day]
    noise = np.random.default_rng(0).normal(size=720)
    sales = pl.DataFrame({"day": dates, "shop": shop * 7, "sold": 40 * shop + day / 2 + noise})
    model = steepest.train(sales, "sold", time="day", **QUICK).model
    later = sales.drop("sold").with_columns(pl.col("day") + datetime.timedelta(4000))
    assert warnings_from(model.predict, later) == []
    assert steepest.monitor(model, later).status == "ok"
    with pytest.warns(DriftWarning, match="'shop'.* a series that training never saw"):
        model.predict(later[:1].with_columns(shop=10))
    with pytest.warns(DriftWarning, match="3.5"):
        mixed = model.predict(later[:3].with_columns(shop=pl.Series([0, 7, 3.5], strict=False)))
    assert mixed[:2] == pytest.approx(model.predict(later[:2]))


def test_new_levels_are_expected_where_training_had_many_rare_ones():
    rng = np.random.default_rng(0)
    towns = np.char.add("t", np.minimum(rng.zipf(1.5, 1500), 10**6).astype(str))
    rows = pl.DataFrame({"town": towns, "y": (towns == "t1") + rng.normal(0, 0.3, 1500)})
    model = steepest.train(rows[:1000], "y", group=False, **QUICK).model
    assert not set(towns[1000:]) <= set(towns[:1000])
    assert warnings_from(model.predict, rows[1000:]) == []


def test_clusters_and_components_stop_and_a_detector_only_warns():
    rows = applicants(600, 0).drop("reject")
    with pytest.raises(DriftError):
        steepest.find_clusters(rows, k=3).model.predict(CENTS)
    with pytest.raises(DriftError):
        steepest.find_components(rows).model.transform(CENTS)
    detector = steepest.find_anomalies(rows).model
    with pytest.warns(DriftWarning, match="another scale"):
        assert (detector.predict(CENTS) == -1).all()
    assert warnings_from(detector.predict, pl.concat([NEW, CENTS[:30]])) == []


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_rows_are_checked_in_a_forked_process(model):
    rows = applicants(6000, 5).with_columns(pl.col("job").replace("self", "own"), income=None)
    batches = rows, rows[:1], CENTS, FAULTS["swapped"][0]
    expected = [warnings_from(model.predict, one, allow_drift=True) for one in batches]

    def compare():
        sys.exit(
            [warnings_from(model.predict, one, allow_drift=True) for one in batches] != expected
        )

    child = multiprocessing.get_context("fork").Process(target=compare, daemon=True)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_an_old_model_predicts_as_before_and_cannot_be_monitored(examples):
    model = steepest.load(Path(__file__).parents[1] / "storage" / "format-1.steepest")["linear"]
    rows = steepest.read_table(examples / "penguins.csv").with_columns(pl.col("^bill.*$") * 100)
    assert warnings_from(model.predict, rows) == []
    with pytest.raises(steepest.SteepestError, match="Train it again"):
        steepest.monitor(model, rows)


def test_the_commands_give_their_statuses_and_files(model, tmp_path, monkeypatch, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([*words])
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()
    steepest.save(model, "m/model.steepest")
    NEW.write_csv("new.csv")
    CENTS.with_columns(pl.col("job").replace("self", "<b>own</b>")).write_csv("cents.csv")
    status, out, err = run("predict", "m", "cents.csv", "--out", "-")
    assert (status, out, "--allow-drift" in err) == (2, "", True)
    status, out, err = run("predict", "m", "cents.csv", "--out", "-", "--allow-drift")
    assert (status, out.count("\n"), "Warning: 'income'" in err) == (0, 501, True)
    assert run("monitor", "m", "new.csv")[0] == 0
    assert run("monitor", "m", "new.csv", "--out", "m", "--force")[0] == 2
    status, out, _ = run("monitor", "m", "cents.csv", "--out", "week", "--json")
    assert (status, json.loads(out)["columns"][0]["change"]) == (3, "scale")
    page = Path("week/report.html").read_text()
    assert page.count("<svg") == 5
    assert "<b>own" not in page
