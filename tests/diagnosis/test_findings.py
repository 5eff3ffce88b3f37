"""Each data check finds what was planted, and stays quiet on a clean table."""

import datetime

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from steepest import diagnose, read_table
from steepest.diagnosis.copies import find_copies
from steepest.linear import LinearRegression, LogisticRegression
from steepest.tables import TableEncoder

ROWS = 1500


@pytest.fixture
def random():
    return np.random.default_rng(3)


@pytest.fixture
def table(random):
    frame = pl.DataFrame(random.normal(size=(ROWS, 4)), schema=list("abcd"))
    return frame.with_columns(town=random.choice(["Ely", "Rye", "Hay", "Ayr", "Par"], ROWS))


def signal(frame):
    return frame.select(pl.col("a") - pl.col("b") + pl.col("c")).to_series().to_numpy()


def examined(frame, y, learner=None):
    learner = learner or (LinearRegression() if y.dtype.kind == "f" else LogisticRegression())
    found = diagnose(make_pipeline(TableEncoder("numeric"), learner), frame, y, parts="findings")
    assert list(found.skipped) == ["Verdict", "Forecast"]
    return found


def by_code(found):
    return {finding.code: finding for finding in found.findings}


@pytest.mark.parametrize("classes", [False, True])
def test_a_clean_table_has_no_finding(table, random, classes):
    y = signal(table) + random.logistic(size=ROWS) * 0.5
    found = examined(table, y > 0 if classes else y)
    assert found.findings == []
    assert set(list(found.importances)[:3]) == {"a", "b", "c"}


def test_a_leak_is_scored_with_and_without(table, random):
    y = signal(table) + random.normal(size=ROWS)
    leaky = table.with_columns(paid=3 * y + random.normal(size=ROWS))
    leak = by_code(examined(leaky, y))["target-leak"]
    assert leak.columns == ["paid"]
    assert leak.evidence["with"] == pytest.approx(0.1**0.5, rel=0.1)
    assert leak.evidence["without"] == pytest.approx(1, rel=0.1)


def test_a_leak_that_the_model_does_better_without_promises_no_better_score(table, random):
    y = signal(table) + random.normal(size=ROWS)
    leaky = table.with_columns(paid=3 * y + random.normal(size=ROWS))
    model = make_pipeline(FunctionTransformer(drowned), KNeighborsRegressor())
    leak = by_code(diagnose(model, leaky, y, parts="findings"))["target-leak"]
    assert leak.evidence["without"] < leak.evidence["with"]
    assert "better score" not in leak.message


def drowned(frame):
    """The numbers, with the leak scrambled into noise that swamps the others."""
    numbers = frame.select(pl.selectors.numeric())
    if "paid" in numbers.columns:
        numbers = numbers.with_columns(paid=100 * (1e4 * pl.col("paid")).sin().fill_null(0))
    return numbers.fill_null(0).to_numpy()


def test_a_strong_cause_is_no_leak(table, random):
    y = signal(table) + 4 * table["d"].to_numpy() + random.normal(size=ROWS)
    assert examined(table, y).findings == []


def test_duration_is_singled_out_as_a_question(examples):
    bank = read_table(examples / "bank-additional.csv.gz")
    found = examined(bank.drop("y"), bank["y"].to_numpy())
    [leak] = [finding for finding in found.findings if finding.code == "target-leak"]
    assert leak.columns == ["duration"]
    assert "?" in leak.message


def test_copies_of_the_target(random):
    y = random.lognormal(size=300)
    frame = pl.DataFrame(
        {"x": random.random(300), "cents": 100 * y + 5, "near": y + random.normal(0, 0.05, 300)}
    )
    assert find_copies(frame, y, "regression") == ["cents"]
    assert find_copies(frame.select("cents"), y, "regression") == []
    rare = (np.arange(1000) < 8).astype(int)
    frame = pl.DataFrame({"word": np.array(["b", "a"])[rare], "other": np.roll(rare, 3)})
    assert find_copies(frame, rare, "classification") == ["word"]


def test_a_weak_segment_is_readable_and_its_shares_are_right(table, random):
    inside = ((table["town"] == "Ely") & (table["d"] > 0)).to_numpy()
    noise = random.normal(size=ROWS) * np.where(inside, 5, 1)
    found = examined(table, signal(table) + noise)
    segment = found.segments[0]
    assert by_code(found)["weak-segment"].columns == ["d", "town"]
    cut = float(segment.rule.removeprefix("d > ").removesuffix(" and town = Ely"))
    rows = ((table["town"] == "Ely") & (table["d"] > cut)).to_numpy()
    assert abs(cut) < 0.5
    assert segment.rows == rows.sum()
    assert segment.error_share == pytest.approx(
        (noise[rows] ** 2).sum() / (noise**2).sum(), abs=0.02
    )
    assert found.worst_rows[0]["row"] == np.abs(noise).argmax()


def test_a_segment_of_random_labels(table, random):
    chance = np.where(table["town"] == "Rye", 0.5, expit(3 * signal(table)))
    found = by_code(examined(table, random.random(ROWS) < chance))
    assert "town = Rye" in found["weak-segment"].message


def test_one_wild_row_is_no_segment(table, random):
    y = signal(table) + random.normal(size=ROWS)
    y[7] = 60
    assert examined(table, y).segments == []


def test_ids_markers_and_rare_classes(table, random):
    y = (signal(table) > 0).astype(int)
    y[random.choice(ROWS, 12, replace=False)] = 2
    marked = pl.when(pl.int_range(ROWS) % 9 == 0).then(-999).otherwise("d")
    found = by_code(examined(table.with_columns(d=marked, customer_id=np.arange(ROWS) + 100), y))
    assert found["id-column"].columns == ["customer_id"]
    assert found["missing-marker"].columns == ["d"]
    assert found["rare-class"].evidence["rows"] == {2: 12}


def test_repeated_rows_show_how_much_a_random_split_flatters(table, random):
    y = signal(table) + random.normal(size=ROWS)
    twice = np.r_[:300, :300]
    found = by_code(examined(table[twice], y[twice], KNeighborsRegressor(1)))["duplicate-rows"]
    assert found.evidence["rows"] == 300
    assert found.evidence["at_random"] < 0.6 * found.evidence["honest"]


def test_time_order_and_drift(table, random):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(ROWS)]
    y = signal(table) + random.normal(size=ROWS).cumsum() * 0.3
    dated = table.with_columns(pl.Series("day", days), d=pl.col("d") + np.linspace(0, 4, ROWS))
    shuffled = random.permutation(ROWS)
    found = by_code(examined(dated[shuffled], y[shuffled]))
    assert (found["time-order"].columns, found["drift"].columns) == (["day"], ["d"])
    assert by_code(examined(table, y))["time-order"].columns == []


def test_rows_sorted_by_class_are_no_time_series(table, random):
    y = signal(table) + random.normal(size=ROWS) > 0
    assert examined(table[np.argsort(y)], np.sort(y)).findings == []


def test_repeated_sources_show_how_much_a_random_split_flatters(table, random):
    source = random.permutation(ROWS) % 300
    y = 3 * random.normal(size=300)[source] + random.normal(size=ROWS)
    frame = pl.DataFrame({"patient": source, "a": table["a"] / 100})
    found = by_code(diagnose(KNeighborsRegressor(3), frame, y, parts="findings"))["repeated-source"]
    assert (found.columns, found.evidence["sources"]) == (["patient"], 300)
    assert found.evidence["at_random"] < 0.6 * found.evidence["honest"]
    shops = frame.rename({"patient": "shop_id"})
    asked = diagnose(KNeighborsRegressor(3), shops, y, parts="findings")
    assert by_code(asked)["repeated-source"].evidence["strict"] > 1.5 * asked.errors.validation
    assert "A question about shop_id" in str(asked)


def test_leaks_that_hide_each_other_are_named_together(table, random):
    bought = random.random(ROWS) < expit(signal(table) / 2)
    spent = bought * (random.random(ROWS) < 0.9) * random.lognormal(size=ROWS)
    leaky = table.with_columns(spent=spent, share=spent / random.uniform(1, 2, ROWS))
    assert sorted(by_code(examined(leaky, bought))["target-leak"].columns) == ["share", "spent"]


def test_the_logarithm_of_the_target_is_a_copy(random):
    y = random.lognormal(size=300)
    frame = pl.DataFrame({"x": random.random(300), "log": np.log10(y).round(6)})
    assert find_copies(frame, y, "regression") == ["log"]
