import calendar
import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steepest import SteepestError
from steepest.model_selection.splits import plan_split


def dates(days):
    return pl.Series([datetime.date(1950, 1, 1) + datetime.timedelta(int(day)) for day in days])


@given(
    st.integers(10, 200), st.integers(2, 40), st.sampled_from(["group", "time"]), st.integers(0, 9)
)
def test_no_split_parts_a_unit_or_is_empty(rows, count, role, seed):
    rng = np.random.default_rng(seed)
    unit, y = rng.permutation(rows) % count, rng.integers(3, size=rows)
    plan = plan_split(pl.DataFrame({"u": unit}), y, "classification", **{role: "u"})
    folds = plan.folds(seed=seed)
    for train, held in [plan.holdout(seed=seed), *folds]:
        assert len(train) and len(held) and not set(unit[train]) & set(unit[held])
        assert role == "group" or unit[train].max() < unit[held].min()
    validated = np.concatenate([held for _, held in folds])
    assert len(set(validated)) == len(validated)
    assert role == "time" or len(validated) == rows


def test_rows_sorted_by_class_are_stratified():
    y = np.repeat([0, 1, 2, 3], [900, 90, 10, 1])
    plan = plan_split(None, y, "classification")
    for seed in range(10):
        assert np.bincount(y[plan.holdout(seed=seed)[1]]).tolist() == [180, 18, 2]
    for _, held in plan.folds():
        assert np.bincount(y[held])[:3].tolist() == [180, 18, 2]
    small, large = (plan.subset(np.arange(len(y)), share) for share in (0.1, 0.5))
    assert np.bincount(y[small]).tolist() == [90, 9, 1, 1]
    assert set(small) < set(large)


def test_copies_are_duplicates_but_natural_repeats_are_not():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 4)), rng.integers(2, size=300)
    assert plan_split(X, y, "classification").kind == "strata"
    again = np.r_[:300, :60]
    plan = plan_split(X[again], y[again], "classification")
    train, held = plan.holdout()
    assert plan.kind == "twins" and not set(again[train]) & set(again[held])
    assert plan_split(X > 0, y, "classification").kind == "strata"
    city = rng.integers(30, size=300)  # Four columns, all of which describe the city.
    assert plan_split(X[city], y, "classification").kind == "strata"


def test_an_oversampled_rare_class_makes_duplicates():
    X, y = np.random.default_rng(0).normal(size=(1000, 3)), (np.arange(1000) < 20).astype(int)
    again = np.r_[20:1000, np.repeat(np.arange(20), 49)]
    train, held = plan_split(X[again], y[again], "classification").holdout()
    assert not set(again[train]) & set(again[held])


def test_a_time_series_is_found_sorted_or_not():
    rng = np.random.default_rng(0)
    day = np.arange(500)
    waves = np.convolve(rng.normal(size=504), np.ones(5), "valid")
    for y in (waves, day / 200 + rng.normal(size=500)):
        for order in (day, rng.permutation(500)):
            plan = plan_split(pl.DataFrame({"when": dates(order)}), y[order], "regression")
            assert (plan.kind, plan.columns) == ("time", ("when",))
            assert order[plan.holdout()[1]].min() == 400
            assert len(set(plan.units())) == 20
    frame = pl.DataFrame({"when": dates(day)})
    assert plan_split(frame, waves, "regression", time=False).kind == "random"


def test_a_date_alone_is_no_time_series():
    rng = np.random.default_rng(0)
    day = rng.integers(20_000, size=2000)
    follows_age = day / 5000 + rng.normal(size=2000)
    for name in ("date_of_birth", "d"):
        frame = pl.DataFrame({name: dates(day), "x": rng.random(2000)})
        assert plan_split(frame, follows_age, "regression").kind == "random"
    frame = pl.DataFrame({"when": dates(range(300))})
    for _ in range(20):
        assert plan_split(frame, rng.normal(size=300), "regression").kind == "random"


def test_time_comes_before_groups():
    frame = pl.DataFrame({"t": range(20), "g": [0, 1] * 10})
    assert plan_split(frame, np.arange(20.0), "regression", time="t", group="g").kind == "time"


def test_bad_columns():
    frame, y = pl.DataFrame({"shop": ["a"] * 20}), np.arange(20.0)
    with pytest.raises(SteepestError, match="Did you mean 'shop'"):
        plan_split(frame, y, "regression", group="shops")
    with pytest.raises(SteepestError, match="holds text"):
        plan_split(frame, y, "regression", time="shop")
    with pytest.raises(SteepestError, match="too few different values of 'shop'"):
        plan_split(frame, y, "regression", group="shop").holdout()


def visits(rng, sources=60, each=5):
    """Each source's rows, in a shuffled table, and a target that is mostly the source's own."""
    source = rng.permutation(np.repeat(np.arange(sources), each))
    return source, rng.normal(size=sources)[source] + 0.5 * rng.normal(size=len(source))


@pytest.mark.parametrize("name", ["patient_id", "Subject", "CustomerID", "device_id", "患者编号"])
def test_rows_of_one_individual_stay_together(name):
    rng = np.random.default_rng(0)
    source, y = visits(rng)
    for labels in (source + 1000, [f"P{one}" for one in source]):
        frame = pl.DataFrame({name: labels, "x": rng.random(len(y))})
        plan = plan_split(frame, y, "regression")
        train, held = plan.holdout()
        assert plan.columns == (name,) and not set(source[train]) & set(source[held])
        assert plan_split(frame, y, "regression", group=False).kind == "random"
        assert plan_split(frame, y, "regression", known=[name]).kind == "random"
        unrelated = plan_split(frame, rng.normal(size=len(y)), "regression")
        assert unrelated.kind == ("random" if name == "device_id" else "groups")


@pytest.mark.parametrize("name", ["store_id", "city", "customer_type"])
def test_a_name_breaks_the_tie_between_new_and_recurring_sources(name):
    rng = np.random.default_rng(0)
    source, y = visits(rng)
    frame = pl.DataFrame({name: source, "x": rng.random(len(y))})
    assert plan_split(frame, y, "regression").kind == "random"
    assert plan_split(frame.rename({name: "q"}), y, "regression").columns == ("q",)


@pytest.mark.parametrize("name", ["q", "city", "patient_id", "heat_index", "income_per_person"])
@pytest.mark.parametrize("seed", range(3))
def test_plain_evidence_outweighs_any_name(name, seed):
    rng = np.random.default_rng(seed)
    source, y = visits(rng, 100)
    X = pl.DataFrame(rng.normal(size=(100, 4))[source] + 0.5 * rng.normal(size=(500, 4)))
    assert plan_split(X.with_columns(pl.Series(name, source)), y, "regression").columns == (name,)
    measure = rng.integers(60, 115, 500)
    frame = pl.DataFrame({name: measure, "x": rng.random(500)})
    for effect in (3 * measure, np.sin(measure / 8), measure / 30):
        assert plan_split(frame, effect + rng.normal(size=500), "regression").kind == "random"


def test_a_category_with_many_levels_stays_a_feature():
    rng = np.random.default_rng(0)
    level = rng.integers(120, size=900)
    frame = pl.DataFrame(rng.normal(size=(900, 4))).with_columns(q=pl.Series(level).cast(pl.String))
    y = rng.normal(size=120)[level] + rng.normal(size=900)
    assert plan_split(frame, y, "regression").kind == "random"


@pytest.mark.parametrize(("each", "n_free"), [(2, 0), (3, 1), (10, 0)])
def test_near_copies_stay_together_if_they_share_their_target(each, n_free):
    rng = np.random.default_rng(each)
    source, _ = visits(rng, 150, each)
    X = rng.normal(size=(150, 6))[source] + 0.04 * rng.normal(size=(len(source), 6))
    X, y = np.c_[X, rng.normal(size=(len(X), n_free))], rng.integers(2, size=150)[source]
    train, held = plan_split(X, y, "classification").holdout()
    assert np.isin(source[held], source[train]).mean() < 0.05
    assert plan_split(X, rng.permutation(y), "classification").kind == "strata"
    assert plan_split(X, y, "classification", group=False).kind == "strata"


def test_dense_rows_of_a_smooth_function_are_no_near_copies():
    X = np.random.default_rng(0).lognormal(size=(3000, 2))
    assert plan_split(X, np.sin(X).sum(axis=1), "regression").kind == "random"


@pytest.mark.parametrize("start", [1, 1950])
def test_a_long_panel_needs_no_telling_names(start):
    rng = np.random.default_rng(0)
    period, series = np.divmod(rng.permutation(600), 10)
    y = 9 * rng.normal(size=10)[series] + rng.normal(size=(60, 10)).cumsum(axis=0)[period, series]
    plan = plan_split(pl.DataFrame({"a": series, "b": start + period}), y, "regression")
    assert (plan.kind, plan.columns, plan.timeline.keys) == ("time", ("b",), ("a",))


def test_a_few_twins_move_only_themselves_across_the_split():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 3)), rng.normal(size=1000)
    X[:20], y[:20] = X[20:40], y[20:40]
    twins, plain = (plan_split(one, y, "regression") for one in (X, None))
    assert twins.kind == "twins"
    assert set(np.setxor1d(twins.holdout()[1], plain.holdout()[1])) <= set(range(40))


def test_sources_that_are_followed_need_no_telling_name():
    rng = np.random.default_rng(0)
    chick, day = np.divmod(np.arange(320), 8)
    y = 5 * day + rng.normal(size=40)[chick] * 2 + rng.normal(size=320)
    plan = plan_split(pl.DataFrame({"bird": 7 * chick, "day": day}), y, "regression")
    assert (plan.kind, plan.source.columns) == ("groups", ("bird",))
    assert plan.columns == ()  # Such sparse numbers may be a trait, so the column is not dropped.
    by_dose = 5 * day + chick / 4 + rng.normal(size=320)
    frame = pl.DataFrame({"dose": 7 * chick, "day": day})
    assert plan_split(frame, by_dose, "regression").kind == "random"


def test_a_source_with_no_id_shows_by_its_attributes():
    rng = np.random.default_rng(0)
    source, y = visits(rng, 150)
    attributes = rng.normal([50, 170, 75], [15, 10, 15], (150, 3)).round().astype(int)
    frame = pl.DataFrame(attributes[source], schema=["age", "height", "weight"], orient="row")
    frame = frame.with_columns(pulse=rng.normal(size=len(y)))
    train, held = plan_split(frame, y, "regression").holdout()
    assert not set(source[train]) & set(source[held])
    years = rng.integers(40, size=len(y))
    derived = pl.DataFrame({"a": years, "b": years**2, "c": np.log1p(years), "d": frame["pulse"]})
    assert plan_split(derived, years + y, "regression").kind == "random"


def test_years_and_months_are_time_only_where_they_index_the_rows():
    rng = np.random.default_rng(0)
    month = rng.permutation(120)
    y = month / 30 + rng.normal(size=120)
    names = np.array(calendar.month_name[1:])
    for months in (month % 12 + 1, names[month % 12]):
        frame = pl.DataFrame({"Year": 2000 + month // 12, "Month": months})
        assert month[plan_split(frame, y, "regression").holdout(0.25)[1]].min() == 90
    cars = pl.DataFrame({"year": 2000 + month // 12, "make": rng.choice(list("ABCDEFGH"), 120)})
    assert plan_split(cars, y, "regression").kind == "random"


def test_a_panel_is_a_time_series_though_its_members_differ_far_more():
    rng = np.random.default_rng(0)
    country, year = np.divmod(rng.permutation(300), 10)
    y = 20 * rng.normal(size=30)[country] + year / 2 + rng.normal(size=300)
    frame = pl.DataFrame({"country": country.astype(str), "year": 2010 + year})
    plan = plan_split(frame, y, "regression")
    assert (plan.kind, plan.columns) == ("time", ("year",))


def test_a_log_with_no_time_column_is_a_series_and_a_sorted_table_is_not():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(400, 4)).cumsum(axis=0)
    plan = plan_split(walks[:, 1:], walks[:, 0], "regression")
    assert plan.kind == "time" and plan.holdout()[1].min() == 320
    x = np.sort(rng.random(400))
    X = x[:, None] + rng.normal(0, 0.01, (400, 3))
    assert plan_split(X, x, "regression").kind == "random"
    assert plan_split(np.c_[x, X], X.sum(axis=1), "regression").kind == "random"


@pytest.mark.parametrize("name", ["q", "patient_id"])
def test_sources_that_were_numbered_in_order_of_their_class(name):
    rng = np.random.default_rng(0)
    source, _ = visits(rng)
    frame = pl.DataFrame({name: source + 1, "x": rng.random(300)})
    assert plan_split(frame, 1 * (source < 25), "classification").columns == (name,)
