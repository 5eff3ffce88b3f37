import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

import steepest
from steepest import SteepestError
from steepest.automl import blending, budget, presets, schedule
from steepest.automl.candidates import Candidate
from steepest.automl.presets import Presets
from steepest.automl.recipes import RECIPES
from steepest.automl.search import search_models
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.metrics import get_metric
from steepest.model_selection.splits import SplitPlan
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.blend import calibrate
from steepest.models.target_encoding import TargetEncoder
from steepest.tables import load_table


def validator(columns, y, n_classes=None, in_time=False, n_jobs=None):
    table, rows = load_table(pl.DataFrame(columns)), np.arange(len(y))
    classes = n_classes and list(range(n_classes))
    frame, schema = table.features, table.schema
    return CrossValidator(
        data=Dataset(X=frame, frame=frame, schema=schema, y=y, positions=rows, classes=classes),
        plan=SplitPlan("time" if in_time else "random", rows, 0 * rows, False, ""),
        folds=list(KFold(3, shuffle=True, random_state=0).split(y)),
        metric=get_metric(None, "classification" if classes else "regression"),
        n_jobs=n_jobs,
    )


def search(columns, y, n_classes=None, in_time=False, n_jobs=None, **options):
    return search_models(validator(columns, y, n_classes, in_time, n_jobs), **options)


def settings_of(result):
    return result.best_single.estimator.settings()


def numbers(rows, seed=0):
    random = np.random.default_rng(seed)
    return random, {name: random.normal(size=rows) for name in "abc"}


def share_of(choice, family):
    return sum(entry["weight"] for entry in choice.leaderboard if entry["family"] == family)


def test_a_line_is_won_by_linear_models_and_steps_by_trees():
    random, x = numbers(600)
    noise = 0.1 * random.normal(size=600)
    assert share_of(search(x, 2 * x["a"] - x["b"] + noise), "linear") > 0.8
    assert share_of(search(x, 3.0 * (x["a"] > 0) * (x["b"] > 0.5) + noise), "linear") < 0.2


def test_a_product_is_found_but_not_where_one_readable_model_is_asked_for():
    random, x = numbers(300)
    y = x["a"] + x["b"] * x["c"] + 0.1 * random.normal(size=300)
    assert search(x, y).leaderboard[0]["score"] < 0.12
    [member] = search(x, y, family="linear").blend.members
    assert member.pipeline.expander.is_identity


def test_noise_scores_at_chance_even_with_a_category_for_every_other_row():
    random, x = numbers(1000)
    x["code"] = [f"c{n}" for n in random.integers(0, 400, 1000)]
    choice = search(x, random.integers(0, 2, 1000), 2)
    assert choice.leaderboard[0]["score"] == pytest.approx(np.log(2), abs=0.01)
    assert np.abs(choice.blend.predict_proba(pl.DataFrame(x)) - 0.5).mean() < 0.08


def test_the_same_seed_gives_the_same_model_on_any_threads_and_it_saves(tmp_path):
    random, x = numbers(400)
    x["kind"] = random.choice(list("pqrs"), 400)
    y = np.exp(x["a"] + (x["kind"] == "p") + 0.3 * random.normal(size=400))
    one, two = (search(x, y, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert any("log target" in entry["name"] for entry in one.leaderboard if entry["weight"])
    steepest.save(two.blend, tmp_path / "m.steepest")
    loaded, frame = steepest.load(tmp_path / "m.steepest"), pl.DataFrame(x)
    np.testing.assert_array_equal(one.blend.predict(frame), loaded.predict(frame))


def test_a_class_of_one_row_keeps_its_column():
    _, x = numbers(90)
    y = np.where(np.arange(90) == 0, 1, 2 * (x["a"] > 0))
    choice = search(x, y, 4)
    assert choice.predictions.shape == (90, 4)
    np.testing.assert_allclose(choice.blend.predict_proba(pl.DataFrame(x)).sum(axis=1), 1)


def test_settings_of_the_best_candidate_give_it_again():
    random, x = numbers(300)
    y = np.sign(x["a"]) + random.normal(size=300)
    first = search(x, y, family="boosting")
    again = search(x, y, family="boosting", params=settings_of(first))
    best = next(entry for entry in first.leaderboard if entry.get("settings") == settings_of(first))
    assert again.leaderboard[0]["score"] == pytest.approx(best["score"])


def test_an_unknown_setting_gets_a_suggestion():
    _, x = numbers(50)
    with pytest.raises(SteepestError, match="Did you mean 'max_depth'"):
        search(x, x["a"], params={"max_dept": 3})


def test_ctrl_c_keeps_the_best_model_so_far():
    def interrupt(_, text):
        if "networks" in text:
            raise KeyboardInterrupt

    _, x = numbers(200)
    choice = search(x, x["a"], n_jobs=1, on_progress=interrupt)
    assert choice.interrupted
    assert {entry["name"] for entry in choice.leaderboard} == {"linear", "boosting"}
    np.testing.assert_allclose(choice.blend.predict(pl.DataFrame(x)), x["a"], atol=1e-3)


@pytest.mark.parametrize("stopped", ["log target", "depth 4"])
def test_a_variant_that_is_stopped_takes_no_part(stopped):
    started = []

    def interrupt(_, text):
        if text.endswith(stopped):
            raise KeyboardInterrupt
        started.append(text)

    _, x = numbers(200)
    choice = search(x, np.exp(x["a"]), n_jobs=1, family="boosting", on_progress=interrupt)
    assert choice.interrupted
    names = {entry["name"] for entry in choice.leaderboard}
    assert {name for name in started if "formula" not in name} <= names <= set(started)


def test_a_budget_with_no_time_in_it_still_gives_a_model():
    _, x = numbers(200)
    assert [entry["name"] for entry in search(x, x["a"], budget=1e-9).leaderboard] == ["linear"]


def test_the_work_of_a_candidate_is_shared_among_its_classes():
    def rounds(n_classes):
        random, x = numbers(6000)
        sizes = Presets(cv=validator(x, random.integers(0, n_classes, 6000), n_classes))
        return sizes.candidate(RECIPES[1]).estimator.learner.n_estimators

    assert rounds(2) > 5 * rounds(20) > 5 * rounds(200)


def test_candidates_whose_features_would_pass_the_memory_cap_are_left_out():
    def tried(memory):
        result = steepest.train(frame, "y", diagnose=False, memory=memory)
        return " ".join(entry["name"] for entry in result.to_dict()["leaderboard"])

    _, x = numbers(300)
    frame = pl.DataFrame(x).with_columns(y=pl.col("a").sin() + pl.col("b"))
    assert "degree 2" in tried("1GB")
    assert "degree 2" not in (few := tried("1MB")) and "boosting" in few


def test_a_model_that_was_cut_short_grows_while_that_pays(monkeypatch):
    monkeypatch.setattr(schedule, "_CELLS_FOR_GROWTH", 0)
    monkeypatch.setattr(presets, "_WORK", 0.01)
    monkeypatch.setattr(schedule, "_MAX_FORMULA_ROUNDS", 0)
    random, x = numbers(4000)
    exact = np.sin(3 * x["a"]) * np.sin(3 * x["b"])
    assert "larger" in search(x, exact, family="boosting").applied[-1]
    assert not search(x, exact + 3 * random.normal(size=4000), family="boosting").applied


def test_a_budget_keeps_time_for_the_final_fits_and_the_diagnosis(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget.time, "perf_counter", lambda: now[0])
    _, x = numbers(300)
    cv, done = validator(x, x["a"]), Candidate(estimator=None, name="", family="", seconds=2.0)
    plain, diagnosed = budget.Budget(100, 0, 1), budget.Budget(100, 12, 1)
    for clock in plain, diagnosed:
        clock.reserve(cv, [done], done)
    now[0] = 40
    # 2 s for 600 rows in the folds, so 2.6 s for 776 in the final fits, and 8 s for 12 more folds.
    assert plain.spare() == pytest.approx(95 - 40 - 2.59, abs=0.01)
    assert diagnosed.spare() == pytest.approx(plain.spare() - 8.5, abs=0.01)


def test_the_single_candidate_refits_on_other_columns():
    random, x = numbers(200)
    x["kind"] = random.choice(list("pqr"), 200)
    y = random.normal(size=200)
    frame = pl.DataFrame(x).drop("a").with_columns(new=y)
    single = clone(search(x, y, family="tree").best_single.estimator).set_params(
        learner__max_depth=5
    )
    assert single.fit(frame, y).score(frame, y) > 0.8


def test_blending_finds_two_halves_and_leaves_out_noise():
    random = np.random.default_rng(0)
    y, error = random.normal(size=(2, 2000))
    found = [y + error, y - error, random.normal(size=2000)]
    shares = blending.choose_weights(found, y, None, get_metric("rmse", "regression", None))
    assert shares.tolist() == [0.5, 0.5, 0]


def test_calibration_undoes_overconfidence_and_leaves_the_truth_alone():
    random = np.random.default_rng(0)
    logits = random.normal(size=20_000)
    y = (random.random(20_000) < expit(logits)).astype(int)
    true, bold = (np.column_stack([expit(-z), expit(z)]) for z in (logits, 2 * logits + 1))
    mended = calibrate(bold, blending.fit_calibration(bold, y, None))
    assert np.abs(mended - true).max() < 0.02
    assert np.abs(calibrate(true, blending.fit_calibration(true, y, None)) - true).max() < 0.02


def test_target_encodings_never_hold_a_rows_own_target():
    random = np.random.default_rng(0)
    codes, y = random.integers(0, 1000, (3000, 1)).astype(float), random.normal(size=3000)
    means = TargetEncoder()
    crossed = means.fit_transform(codes, y, np.array([True]))[:, 1]
    assert abs(np.corrcoef(crossed, y)[0, 1]) < 0.06
    assert np.corrcoef(means.transform(codes)[:, 1], y)[0, 1] > 0.4


def test_basis_features_do_not_run_away_outside_the_training_range():
    X = np.random.default_rng(0).normal(size=(200, 2))
    curves = BasisExpansion(degree=3, knots=3, landmarks=20).fit(X, X[:, 0])
    edge, far = curves.transform(np.array([[10, 10], [1e6, 1e6]]))
    np.testing.assert_allclose(edge[2:], far[2:])


def test_near_twin_columns_get_no_huge_weights_for_a_small_gain():
    random, x = numbers(3000)
    x["twin"] = x["a"] + 0.003 * x.pop("b")
    y = x["a"] + 50 * (x["twin"] - x["a"]) + random.normal(size=3000)
    model = search(x, y, family="linear", params={"degree": 1}).blend
    parted = pl.DataFrame({"a": [1.0], "twin": [1.5], "c": [0.0]})
    assert abs(model.predict(parted)[0]) < 3


def test_a_time_series_never_gets_a_faint_penalty():
    random, x = numbers(3000)
    x["twin"] = x["a"] + 0.003 * x.pop("b")
    y = 1000 * (x["twin"] - x["a"]) + random.normal(size=3000)
    linear = {"family": "linear", "params": {"degree": 1}}
    assert settings_of(search(x, y, **linear))["alpha"] < 0.01
    assert settings_of(search(x, y, in_time=True, **linear))["alpha"] > 2


def test_a_product_is_found_though_a_line_is_far_behind():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 5))
    frame = pl.DataFrame(X).with_columns(y=X[:, 0] * X[:, 1] + rng.normal(0, 0.05, 1400))
    model = steepest.train(frame[:400], "y", diagnose=False).model
    assert np.std(model.predict(frame[400:]) - frame["y"][400:].to_numpy()) < 0.12


@pytest.mark.parametrize("degree", [2, 3, 5])
def test_products_are_those_of_scikit_learn(degree):
    X = np.random.default_rng(0).normal(size=(50, 3))
    basis = BasisExpansion(degree).fit(X, X[:, 1])
    products = PolynomialFeatures((2, degree), include_bias=False)
    expected = products.fit_transform(X[:, basis.polynomial_columns_])
    np.testing.assert_allclose(basis.transform(X)[:, 3:], expected / (2 * expected.std(axis=0)))


def test_each_column_is_encoded_by_its_own_levels_and_unseen_ones_by_the_mean():
    X = np.array([[0, 5.5, 3], [1, 0.5, 2], [2, 1.5, 1], [0, 2.5, 0]] * 50, float)
    encoder = TargetEncoder()
    encoder.fit_transform(X, np.tile([4.0, 0, -4, 0], 50), np.array([True, False, True]))
    encoded = encoder.transform(np.array([[0, 9, 3], [2, 9, np.nan], [7, 9, 1]]))
    np.testing.assert_allclose(encoded[:, 3:], [[2, 4], [-4, 0], [0, -4]], atol=0.1)


def test_a_tree_stands_alone():
    random, x = numbers(300)
    assert len(search(x, x["a"] + random.normal(size=300), family="tree").blend.members) == 1


def test_a_cluster_finds_the_same_formulas():
    distributed = pytest.importorskip("distributed")
    random, x = numbers(200)
    y = x["b"] * x["c"] + 0.1 * random.normal(size=200)
    expected = search(x, y, lean=True).applied
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        assert search(x, y, lean=True).applied == expected != []
