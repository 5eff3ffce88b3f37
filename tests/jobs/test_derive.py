"""Columns that the model computes: those that the user asks for, and those that train finds."""

import functools

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError

train = functools.partial(steepest.train, model="linear", diagnose=False)


def loans(rows=400, seed=0):
    random = np.random.default_rng(seed)
    debt, income = random.uniform(1, 9, (2, rows))
    risk = 3 * debt / income + random.normal(size=rows) / 10
    kind = random.choice(["car", "home"], rows)
    return pl.DataFrame({"debt": debt, "income": income, "kind": kind, "risk": risk})


def test_a_saved_model_derives_its_columns_from_a_raw_file(tmp_path):
    result = train(loans(), "risk", derive="ratio=debt/income", drop="debt,income")
    result.save(tmp_path / "run")
    new = loans(50, 1)
    new.drop("risk").write_csv(tmp_path / "new.csv")
    found = steepest.predict(tmp_path / "run" / "model.steepest", tmp_path / "new.csv")
    assert "ratio" not in found.columns
    np.testing.assert_allclose(found["predicted_risk"], 3 * new["debt"] / new["income"], atol=0.1)
    facts = result.to_dict()
    assert facts["derived"] == {"ratio": "debt / income"}
    terms = {row["term"]: row["coefficient"] for row in facts["coefficients"]}
    assert terms["ratio"] == pytest.approx(3, abs=0.02)
    row = {"debt": 8, "income": 2, "kind": "car"}
    assert result.model.predict(row) == pytest.approx([12], abs=0.1)


def test_a_formula_may_use_an_earlier_one_and_given_test_rows_get_both():
    derive = {"inverse": "1 / income", "ratio": "debt * inverse"}
    result = train(loans(), "risk", derive=derive, test=loans(seed=1))
    assert result.scores["rmse"].value < 0.12
    assert steepest.evaluate(result.model, loans(seed=2)).scores["rmse"].value < 0.12


def test_a_division_by_zero_is_a_gap_with_a_note():
    rows = loans().with_columns(loans()["income"].scatter([3, 5], 0))
    result = train(rows, "risk", derive="ratio=debt/income")
    assert any("no value in 2 rows" in note.message for note in result.notes)
    assert np.isfinite(result.model.predict(rows)).all()


def test_a_streamed_table_gets_its_derived_column_in_every_block(tmp_path):
    loans(30_000).write_parquet(tmp_path / "loans.parquet")
    result = train(tmp_path / "loans.parquet", "risk", derive="ratio=debt/income", memory="4MB")
    assert result.targets[0].fitted_rows == 30_000 > 1.5 * len(result.targets[0].plan)
    assert steepest.evaluate(result.model, loans(seed=2)).scores["rmse"].value < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derive": "debt/income"}, "NAME=FORMULA"),
        ({"derive": "debt=debt/income"}, "already"),
        ({"derive": "a=kind*2"}, "holds text"),
        ({"derive": "a=log(-debt)"}, "no value in any row"),
        ({"derive": ["a=risk*2", "b=a/debt"], "drop": "a"}, "derived from the target"),
        ({"derive": "a=debt*2", "weight": "a"}, "only be a feature"),
        ({"derive": "a=1/debt", "increasing": "debt"}, "moves with it"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(SteepestError, match=message):
        train(loans(), "risk", **options)


def test_train_finds_a_ratio_itself_and_says_so():
    result = steepest.train(loans(), "risk", diagnose=False)
    [note] = [note for note in result.notes if note.code == "applied-step"]
    assert "debt / income" in note.message
    assert steepest.evaluate(result.model, loans(seed=1)).scores["rmse"].value < 0.13


def test_noise_gets_no_formula():
    rows = loans().with_columns(risk=np.random.default_rng(5).normal(size=400))
    result = steepest.train(rows, "risk", model="boosting", diagnose=False)
    assert not [note for note in result.notes if note.code == "applied-step"]


def test_yes_counts_as_1():
    rows = loans().with_columns(owns=pl.col("kind").replace({"home": "Yes", "car": "No"}))
    rows = rows.with_columns(risk=pl.col("risk") / 100 + pl.col("debt") * (pl.col("owns") == "Yes"))
    model = train(rows, "risk", derive="secured=debt*owns", features="secured").model
    found = model.predict({"debt": [5, 5], "owns": ["Yes", "No"]})
    np.testing.assert_allclose(found, [5, 0], atol=0.1)
