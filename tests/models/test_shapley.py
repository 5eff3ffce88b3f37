import numpy as np
import polars as pl
import pytest

from steepest.models.shapley import background_rows, shapley_values

rng = np.random.default_rng(0)
frame = pl.DataFrame(rng.normal(size=(200, 3)), schema=["a", "b", "c"])
singles = [["a"], ["b"], ["c"]]


def test_a_linear_models_effects_are_its_terms():
    weights, typical = np.array([2.0, -1.0, 0.0]), background_rows(frame)
    usual, effects = shapley_values(lambda rows: rows.to_numpy() @ weights, frame, typical, singles)
    centre = typical.to_numpy().mean(axis=0)
    assert usual == pytest.approx([centre @ weights])
    assert effects[..., 0] == pytest.approx((frame.to_numpy() - centre) * weights)


def test_an_interaction_is_shared_equally_and_effects_add_up():
    zeros = pl.DataFrame(np.zeros((16, 3)), schema=frame.columns)
    product = (frame["a"] * frame["b"]).to_numpy()

    def predict(rows):
        return (rows["a"] * rows["b"] + rows["c"]).to_numpy()

    effects = shapley_values(predict, frame, zeros, singles)[1][..., 0]
    assert effects == pytest.approx(np.column_stack([product / 2, product / 2, frame["c"]]))
    grouped = shapley_values(predict, frame, zeros, [["a", "b"], ["c"]])[1][..., 0]
    assert grouped[:, 0] == pytest.approx(product)


def test_a_step_that_changes_no_value_is_not_predicted():
    sizes = []

    def predict(rows):
        sizes.append(rows.height)
        return (rows["a"].fill_null(7) * rows["b"] + rows["c"]).to_numpy()

    usual = pl.DataFrame({"a": [None] * 4, "b": 2.0, "c": 1.0}, schema=frame.schema)
    rows = pl.DataFrame({"a": [None, None, 3.0], "b": 2.0, "c": [1.0, 5.0, 1.0]})
    effects = shapley_values(predict, rows, usual, singles)[1][..., 0]
    assert effects.tolist() == [[0, 0, 0], [0, 0, 4], [-8, 0, 0]]
    assert sizes == [4, 8]
    assert not shapley_values(predict, rows[:1], usual, singles)[1].any()


def test_typical_rows_hold_no_real_row_and_no_unique_text():
    people = frame.with_columns(name=np.arange(200).astype(str), town=np.tile(["Ely", "Rye"], 100))
    typical = background_rows(people)
    assert typical.join(people, on=["a", "b", "c"]).is_empty()
    assert typical["name"].is_null().all()
    assert typical["town"].value_counts()["count"].to_list() == [8, 8]
