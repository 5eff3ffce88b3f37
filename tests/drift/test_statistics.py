"""The profile and its tests, against SciPy and slow twins."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from steepest.drift.columns import FOREIGN, GAP, USUAL
from steepest.drift.detection import find_changes
from steepest.drift.profile import Profile
from steepest.drift.significance import chance_of
from steepest.drift.tally import SAMPLE_ROWS, DriftTally
from steepest.tables import Column, Schema, load_table


def profile_of(**columns):
    table = load_table(pl.DataFrame(columns).fill_nan(None))
    return Profile.fit(table.features, table.schema, [])


def source(n_rows, rng):
    town = np.minimum(rng.zipf(2.0, n_rows), 999)
    return {
        "normal": rng.normal(size=n_rows),
        "pareto": rng.pareto(1.5, n_rows),
        "count": rng.poisson(0.7, n_rows),
        "claim": rng.exponential(900, n_rows) * (rng.random(n_rows) < 0.2),
        "gappy": np.where(rng.random(n_rows) < 0.002, np.nan, rng.random(n_rows)),
        "town": np.char.add("town ", town.astype(str)),
    }


def changes_in(profile, columns):
    return find_changes(DriftTally.of(profile, pl.DataFrame(columns).fill_nan(None)))


@pytest.mark.parametrize("counts", [(1, 1, 0, 500), (3, 20, 2, 300), (900, 10**6, 1, 2000)])
def test_the_chance_of_a_count_is_fishers(counts):
    new, rows, old, old_rows = counts
    expected = stats.hypergeom.sf(new - 1, rows + old_rows, new + old, rows)
    assert chance_of(*counts) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("name", ["normal", "pareto", "count", "claim"])
def test_a_distance_is_kolmogorovs_to_the_resolution_of_the_quantiles(name):
    rng = np.random.default_rng(0)
    old, new = source(3000, rng)[name], source(500, rng)[name] * 2
    [column] = profile_of(x=old).inputs
    expected = stats.ks_2samp(old, new).statistic
    assert column.distance(pl.Series("x", new)) == (pytest.approx(expected, abs=0.012), 500)


@pytest.mark.parametrize(("n_training", "n_new", "runs"), [(300, 20, 300), (2000, 20_000, 30)])
def test_fresh_rows_seldom_give_an_alarm(n_training, n_new, runs):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(runs // 10):
        profile = profile_of(**source(n_training, rng))
        for _ in range(10):
            alarms += any(
                one.kind and not one.is_stray for one in changes_in(profile, source(n_new, rng))
            )
    assert alarms <= runs / 100


def test_blocks_add_up_to_the_whole_and_keep_a_rare_odd_cell():
    rng = np.random.default_rng(0)
    profile, rows = profile_of(**source(1000, rng)), source(40_000, rng)
    rows["normal"] = np.sort(rows["normal"])
    rows["normal"][7] = 1e6
    frame = pl.DataFrame(rows).fill_nan(None)
    first, second = (DriftTally.of(profile, one) for one in (frame[:4000], frame[4000:]))
    total = first + second
    assert total.counts.tolist() == DriftTally.of(profile, frame).counts.tolist()
    assert total.kept.height < SAMPLE_ROWS + 100
    assert total.kept["normal"].max() == 1e6
    # The small block has its tenth of the sample, and not half of it.
    assert (total.sample()["normal"] <= frame["normal"][3999]).mean() == pytest.approx(
        0.1, abs=0.02
    )


def test_restoring_undoes_a_unit_and_a_new_name_and_leaves_sound_rows():
    rng = np.random.default_rng(0)
    new = rng.lognormal(size=4000)
    kinds = rng.choice(["a", "b", "c"], 4000, p=[0.6, 0.3, 0.1])
    amount, kind = profile_of(amount=new, kind=kinds).inputs
    errors = np.log(amount.restored(pl.Series("amount", 100 * new), rng).to_numpy() / new)
    assert np.abs(errors).mean() < 0.04
    assert (amount.restored(pl.Series("amount", new), rng).to_numpy() == new).all()
    labels = pl.Series("kind", rng.choice(["a", "b", "c"], 2000, p=[0.6, 0.3, 0.1]))
    assert (kind.restored(labels.replace("b", "B2"), rng) == labels).mean() > 0.95


def test_a_profile_keeps_no_value_that_occurs_once():
    rng = np.random.default_rng(0)
    numbers, names = rng.normal(size=40), ["common"] * 37 + ["Ann", "Bob", "Cy"]
    x, name = profile_of(x=numbers, name=names).inputs
    assert not np.isin([*x.quantiles, *x.bounds, *x.fences], numbers).any()
    assert name.counts == {"common": 37}


@given(st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_numbers_are_usual_to_their_own_profile(numbers):
    frame = pl.DataFrame({"x": numbers}, {"x": pl.Float64})
    [column] = Profile.fit(frame, Schema((Column("x", "number", "float"),)), []).inputs
    column._check_loaded()
    assert column.states(frame["x"]).tolist() == [GAP if x is None else USUAL for x in numbers]


def test_the_quick_screen_passes_no_foreign_cell():
    rng = np.random.default_rng(0)
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(int(one)) for one in range(500)]
    profile = profile_of(**source(500, rng), day=days, flag=rng.random(500) < 0.5)
    usual = profile.draw(1, rng).row(0, named=True)
    schema = {one.column.name: one.column.dtype for one in profile.inputs}
    assert profile.are_usual(pl.DataFrame([usual | {"day": datetime.date(2090, 1, 1)}], schema))
    odd = {"normal": -90.0, "count": 900, "town": "Atlantis", "day": datetime.date(1900, 1, 1)}
    for name, value in [*odd.items(), ("day", datetime.date(9999, 12, 31))]:
        frame = pl.DataFrame([usual | {name: value}], schema)
        assert not profile.are_usual(frame)
        assert DriftTally.of(profile, frame).counts[profile.names.index(name), FOREIGN] == 1
