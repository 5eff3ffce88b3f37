import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from steepest import SteepestError
from steepest.jobs.train.thresholds import ThresholdRule, choose_threshold
from steepest.models.conformal import ConformalIntervals


def calibrated(rows, shift, seed=0, strength=1.5):
    random = np.random.default_rng(seed)
    probability = 1 / (1 + np.exp(shift - strength * random.normal(size=rows)))
    return random.random(rows) < probability, probability


def test_f1_threshold_is_the_best_of_all():
    truth, probability = calibrated(60, 1)
    weights = np.random.default_rng(1).random(60)
    best = max(f1_score(truth, probability >= cut, sample_weight=weights) for cut in probability)
    chosen = choose_threshold(ThresholdRule("f1"), truth, probability, weights).value
    assert f1_score(truth, probability >= chosen, sample_weight=weights) == pytest.approx(best)


@pytest.mark.parametrize(
    ("name", "score"), [("precision", precision_score), ("recall", recall_score)]
)
def test_a_requirement_mostly_holds_on_new_rows(name, score):
    truth, probability = calibrated(10_000, 1, seed=99)
    cuts = [
        choose_threshold(ThresholdRule(name, 0.7), *calibrated(1000, 1, seed)) for seed in range(20)
    ]
    reached = np.array([score(truth, probability >= cut.value) for cut in cuts])
    assert np.mean(reached >= 0.7) >= 0.7 and reached.mean() < 0.76


def test_an_impossible_precision_is_flagged():
    assert not choose_threshold(
        ThresholdRule("precision", 1), np.arange(9) == 0, np.arange(9) / 9
    ).met


def test_cost():
    assert ThresholdRule.from_options(None, None, None, "1:4") == ThresholdRule("cost", 0.2, (1, 4))
    for cost in ("4", "0:1", "a:b", "1:nan"):
        with pytest.raises(SteepestError, match="FP:FN"):
            ThresholdRule.from_options(None, None, None, cost)
    with pytest.raises(SteepestError, match="only one"):
        ThresholdRule.from_options("f1", 0.9, None, None)


@pytest.mark.parametrize("shift", [4, 1, -4])
def test_the_default_gives_both_answers_on_weak_evidence(shift):
    truth, probability = calibrated(5000, shift, strength=0.2)
    assert len(set(probability >= 0.5)) == 1
    said_yes = np.mean(probability >= choose_threshold(ThresholdRule(), truth, probability).value)
    assert 0 < said_yes < 1 and (said_yes <= 0.5) == (shift > 0)


def test_the_default_for_balanced_classes():
    assert choose_threshold(ThresholdRule(), *calibrated(500, 0.3)).value == 0.5


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_ranges_cover_low_and_high_predictions_alike(level):
    random = np.random.default_rng(0)
    predictions = random.uniform(1, 10, 25_000)
    y = predictions * random.lognormal(0, 0.4, 25_000)
    low, high = ConformalIntervals.fit(y[:5000], predictions[:5000]).predict(
        predictions[5000:], level
    )
    covered = (low <= y[5000:]) & (y[5000:] <= high)
    for part in (predictions[5000:] < 4, predictions[5000:] > 7):
        assert covered[part].mean() == pytest.approx(level, abs=0.03)


def test_ranges_from_few_rows_are_honest():
    random = np.random.default_rng(0)
    spreads = [ConformalIntervals.fit(random.random(19), np.full(19, 0.5)) for _ in range(300)]
    widths = [np.ptp(spread.predict(np.array([0.5]), 0.9)) for spread in spreads]
    assert np.mean(widths) == pytest.approx(0.9, abs=0.015)
    with pytest.raises(SteepestError, match=r"at most 0\.9"):
        spreads[0].predict(np.array([0.5]), 0.99)
