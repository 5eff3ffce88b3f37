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
from steepest.diagnosis.checks.copies import find_copies
from steepest.linear import LinearRegression, LogisticRegression
from steepest.tables import TableEncoder

ROWS = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def table(rng):
    frame = pl.DataFrame(rng.normal(size=(ROWS, 4)), schema=list("abcd"))
    return frame.with_columns(town=rng.choice(["Ely", "Rye", "Hay", "Ayr", "Par"], ROWS))


def signal(frame):
    return frame.select(pl.col("a") - pl.col("b") + pl.col("c")).to_series().to_numpy()


def run_checks(frame, y, learner=None):
    learner = learner or (LinearRegression() if y.dtype.kind == "f" else LogisticRegression())
    result = diagnose(make_pipeline(TableEncoder("numeric"), learner), frame, y, parts="findings")
    assert list(result.skipped) == ["Verdict", "Forecast"]
    return result


def by_code(result):
    return {finding.code: finding for finding in result.findings}


@pytest.mark.parametrize("classes", [False, True])
def test_a_clean_table_has_no_finding(table, rng, classes):
    y = signal(table) + rng.logistic(size=ROWS) * 0.5
    result = run_checks(table, y > 0 if classes else y)
    assert result.findings == []
    assert set(list(result.importances)[:3]) == {"a", "b", "c"}


def test_a_leak_is_scored_with_and_without(table, rng):
    y = signal(table) + rng.normal(size=ROWS)
    leaky = table.with_columns(paid=3 * y + rng.normal(size=ROWS))
    leak = by_code(run_checks(leaky, y))["target-leak"]
    assert leak.columns == ["paid"]
    assert leak.evidence["with"] == pytest.approx(0.1**0.5, rel=0.1)
    assert leak.evidence["without"] == pytest.approx(1, rel=0.1)


def test_a_leak_that_the_model_does_better_without_promises_no_better_score(table, rng):
    y = signal(table) + rng.normal(size=ROWS)
    leaky = table.with_columns(paid=3 * y + rng.normal(size=ROWS))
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


def test_a_strong_cause_is_no_leak(table, rng):
    y = signal(table) + 4 * table["d"].to_numpy() + rng.normal(size=ROWS)
    assert run_checks(table, y).findings == []


def test_duration_is_singled_out_as_a_question(examples):
    bank = read_table(examples / "bank-additional.csv.gz")
    result = run_checks(bank.drop("y"), bank["y"].to_numpy())
    [leak] = [finding for finding in result.findings if finding.code == "target-leak"]
    assert leak.columns == ["duration"]
    assert "?" in leak.message


def test_copies_of_the_target(rng):
    y = rng.lognormal(size=300)
    frame = pl.DataFrame(
        {"x": rng.random(300), "cents": 100 * y + 5, "near": y + rng.normal(0, 0.05, 300)}
    )
    assert find_copies(frame, y, "regression") == ["cents"]
    assert find_copies(frame.select("cents"), y, "regression") == []
    rare = (np.arange(1000) < 8).astype(int)
    frame = pl.DataFrame({"word": np.array(["b", "a"])[rare], "other": np.roll(rare, 3)})
    assert find_copies(frame, rare, "classification") == ["word"]


def test_a_weak_segment_is_readable_and_its_shares_are_right(table, rng):
    inside = ((table["town"] == "Ely") & (table["d"] > 0)).to_numpy()
    noise = rng.normal(size=ROWS) * np.where(inside, 5, 1)
    result = run_checks(table, signal(table) + noise)
    segment = result.segments[0]
    assert by_code(result)["weak-segment"].columns == ["d", "town"]
    cut = float(segment.rule.removeprefix("d > ").removesuffix(" and town = Ely"))
    rows = ((table["town"] == "Ely") & (table["d"] > cut)).to_numpy()
    assert abs(cut) < 0.5
    assert segment.rows == rows.sum()
    assert segment.error_share == pytest.approx(
        (noise[rows] ** 2).sum() / (noise**2).sum(), abs=0.02
    )
    assert result.worst_rows[0]["row"] == np.abs(noise).argmax()


def test_a_segment_of_random_labels(table, rng):
    probability = np.where(table["town"] == "Rye", 0.5, expit(3 * signal(table)))
    result = by_code(run_checks(table, rng.random(ROWS) < probability))
    assert "town = Rye" in result["weak-segment"].message


def test_one_wild_row_is_no_segment(table, rng):
    y = signal(table) + rng.normal(size=ROWS)
    y[7] = 60
    assert run_checks(table, y).segments == []


def test_ids_markers_and_rare_classes(table, rng):
    y = (signal(table) > 0).astype(int)
    y[rng.choice(ROWS, 12, replace=False)] = 2
    marked = pl.when(pl.int_range(ROWS) % 9 == 0).then(-999).otherwise("d")
    result = by_code(run_checks(table.with_columns(d=marked, customer_id=np.arange(ROWS) + 100), y))
    assert result["id-column"].columns == ["customer_id"]
    assert result["missing-marker"].columns == ["d"]
    assert result["rare-class"].evidence["rows"] == {2: 12}


def test_repeated_rows_show_how_much_a_random_split_flatters(table, rng):
    y = signal(table) + rng.normal(size=ROWS)
    twice = np.r_[:300, :300]
    result = by_code(run_checks(table[twice], y[twice], KNeighborsRegressor(1)))["duplicate-rows"]
    assert result.evidence["rows"] == 300
    assert result.evidence["at_random"] < 0.6 * result.evidence["honest"]


def test_time_order_and_drift(table, rng):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(ROWS)]
    y = signal(table) + rng.normal(size=ROWS).cumsum() * 0.3
    dated = table.with_columns(pl.Series("day", days), d=pl.col("d") + np.linspace(0, 4, ROWS))
    shuffled = rng.permutation(ROWS)
    result = by_code(run_checks(dated[shuffled], y[shuffled]))
    assert (result["time-order"].columns, result["drift"].columns) == (["day"], ["d"])
    assert by_code(run_checks(table, y))["time-order"].columns == []


def test_rows_sorted_by_class_are_no_time_series(table, rng):
    y = signal(table) + rng.normal(size=ROWS) > 0
    assert run_checks(table[np.argsort(y)], np.sort(y)).findings == []


def test_repeated_sources_show_how_much_a_random_split_flatters(table, rng):
    source = rng.permutation(ROWS) % 300
    y = 3 * rng.normal(size=300)[source] + rng.normal(size=ROWS)
    frame = pl.DataFrame({"patient": source, "a": table["a"] / 100})
    result = by_code(diagnose(KNeighborsRegressor(3), frame, y, parts="findings"))[
        "repeated-source"
    ]
    assert (result.columns, result.evidence["sources"]) == (["patient"], 300)
    assert result.evidence["at_random"] < 0.6 * result.evidence["honest"]
    shops = frame.rename({"patient": "shop_id"})
    asked = diagnose(KNeighborsRegressor(3), shops, y, parts="findings")
    assert by_code(asked)["repeated-source"].evidence["strict"] > 1.5 * asked.errors.validation
    assert "A question about shop_id" in str(asked)


def test_leaks_that_hide_each_other_are_named_together(table, rng):
    bought = rng.random(ROWS) < expit(signal(table) / 2)
    spent = bought * (rng.random(ROWS) < 0.9) * rng.lognormal(size=ROWS)
    leaky = table.with_columns(spent=spent, share=spent / rng.uniform(1, 2, ROWS))
    assert sorted(by_code(run_checks(leaky, bought))["target-leak"].columns) == ["share", "spent"]


def test_the_logarithm_of_the_target_is_a_copy(rng):
    y = rng.lognormal(size=300)
    frame = pl.DataFrame({"x": rng.random(300), "log": np.log10(y).round(6)})
    assert find_copies(frame, y, "regression") == ["log"]


def test_a_leak_that_hides_in_a_pair_is_named_with_the_one_that_masked_it(table, rng):
    y = signal(table) + 2 * rng.normal(size=ROWS)
    planned = rng.uniform(0, 100, ROWS)
    leaky = table.with_columns(planned=planned, actual=planned + y + 0.3 * rng.normal(size=ROWS))
    both = leaky.with_columns(late=y + 0.3 * rng.normal(size=ROWS))
    assert by_code(run_checks(both, y))["target-leak"].columns == ["late", "actual"]
    assert by_code(run_checks(leaky, y))["target-leak"].columns == ["actual"]
    assert run_checks(leaky.drop("actual"), y).findings == []


def test_a_formula_of_other_columns_is_no_leak(table, rng):
    table = table.with_columns(pl.col("a", "b").exp())
    a, b = table["a"], table["b"]
    advised = table.with_columns(ratio=(a / b).round(4), product=a * b, log=b.log())
    result = run_checks(advised, (a / b).to_numpy() + 0.1 * rng.normal(size=ROWS))
    assert "target-leak" not in by_code(result)


def test_large_amounts_and_many_positives_are_no_weak_segments(table, rng):
    level = np.exp(signal(table) / 2)
    logged = table.with_columns(level=level)
    assert run_checks(logged, level * (1 + 0.2 * rng.normal(size=ROWS))).segments == []
    assert run_checks(table, rng.random(ROWS) < expit(signal(table) - 3)).segments == []


def test_drivers_have_the_direction_and_size_of_the_true_effects(table, rng):
    y = 2 * table["a"] - table["b"] + 3 * (table["town"] == "Hay").cast(int) + rng.normal(size=ROWS)
    drivers = {one.column: one for one in run_checks(table, y.to_numpy()).drivers}
    assert [one.direction for one in drivers.values()] == ["rises", "levels", "falls"]
    # The means of a standard normal's outer fifths lie 2.8 apart.
    changes = [one.change for one in drivers.values()]
    assert changes == pytest.approx([5.6, 3, -2.8], rel=0.15)
    assert drivers["town"].end == "Hay"


@pytest.mark.parametrize("count", [2, 5])
def test_leaks_that_outnumber_the_causes_are_all_named(table, rng, count):
    y = (table["a"] + table["b"]).to_numpy() + rng.normal(size=ROWS)
    leaks = {f"leak{index}": y + 0.05 * rng.normal(size=ROWS) for index in range(count)}
    found = by_code(run_checks(table.select("a", "b").with_columns(**leaks), y))
    assert sorted(found["target-leak"].columns) == list(leaks)


def test_small_groups_that_may_be_a_category_are_asked_about(table, rng):
    level = rng.integers(300, size=ROWS)
    y = 3 * rng.normal(size=300)[level] + rng.normal(size=ROWS)
    frame = pl.DataFrame({"q": level, "a": table["a"] / 100})
    result = diagnose(KNeighborsRegressor(3), frame, y, parts="findings")
    assert by_code(result)["repeated-source"].evidence["flatters"]
