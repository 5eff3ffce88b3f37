"""Can the score be trusted? Splits, intervals and ``train``'s verdict, where the truth is known.

``HONESTY_SEED`` moves every seed. The rules were set on seeds below 1,000.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.special import expit

import steepest
from benchmarks import planted, planted_dependence, public_tables
from benchmarks.harness import Row, share, target_row
from steepest.model_selection.dependence import timestamps
from steepest.model_selection.intervals import score_interval
from steepest.model_selection.metrics import METRICS
from steepest.model_selection.splits import SplitPlan, plan_split
from steepest.model_selection.timeline import time_blocks

SEED = int(os.environ.get("HONESTY_SEED", 3100))


def _random_names(count: int, rng: np.random.Generator) -> list[str]:
    return ["".join(rng.choice(list("bfgjkqvxz"), 8)) for _ in range(count)]


def _is_strict(plan: SplitPlan) -> bool:
    """Rows that are exact copies stay together in any table, so that does not count."""
    return plan.kind in ("time", "groups") or "nearly" in plan.reason


def planted_splits(tables: int = 50) -> list[Row]:
    right, needless, wrong = [], [], ([], [])
    for kind in planted_dependence.KINDS:
        for seed in range(SEED, SEED + tables):
            rng = np.random.default_rng(seed)
            frame, y, units = kind(rng)
            frame.columns = _random_names(frame.width, rng)
            task = "regression" if seed % 3 else "classification"
            plan = plan_split(frame, y if seed % 3 else 1 * (y > np.median(y)), task)
            if units is None:
                needless.append(_is_strict(plan))
                wrong[1].extend([kind.__name__] * needless[-1])
            else:
                kept, held = plan.holdout()
                right.append(np.isin(units[held], units[kept]).mean() < 0.1)
                wrong[0].extend([kind.__name__] * (not right[-1]))
    return [
        target_row("Planted dependence, kept on one side", share(right), "95%", wrong[0]),
        target_row("Planted independent rows, needless split", share(needless), "5%", wrong[1]),
    ]


def real_splits() -> list[Row]:
    rows, rng = [], np.random.default_rng(SEED)
    for measure, listing in (
        ("Repeated sources, not split at random", public_tables.REPEATED_SOURCES),
        ("Series and panels, not split at random", public_tables.SERIES),
        ("Independent rows, split at random", public_tables.INDEPENDENT_ROWS),
    ):
        for naming in ("own names", "random names"):
            right = {}
            for name, frame, target, _ in public_tables.r_tables(listing):
                y, is_regression = public_tables.coded(frame.pop(target))
                if naming == "random names":
                    frame.columns = _random_names(frame.shape[1], rng)
                task = "regression" if is_regression else "classification"
                plan = plan_split(steepest.read_table(frame), y, task)
                right[name] = _is_strict(plan) != (listing is public_tables.INDEPENDENT_ROWS)
            wrong = [name for name in right if not right[name]]
            rows.append(target_row(f"{measure}, {naming}", share([*right.values()]), "95%", wrong))
    return rows


def _rare(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About 3% of the rows are positive, and the model says yes a little too readily."""
    logits = 1.5 * rng.normal(size=rows) - 4.5
    said = expit(logits + 2)
    return 1 * (rng.random(rows) < expit(logits)), np.column_stack([1 - said, said])


def _skewed(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    signal, noise = rng.normal(scale=0.85, size=(2, rows))
    return np.exp(signal + noise), np.exp(signal + 0.36)


def _autocorrelated(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    signal = rng.normal(size=rows)
    return signal + 0.44 * lfilter([1], [1, -0.9], rng.normal(size=rows + 100))[100:], signal


def score_intervals(repeats: int = 200) -> list[Row]:
    rows, rng = [], np.random.default_rng(SEED)
    cases: list[tuple[str, Callable[..., Any], str]] = [
        ("A rare class", _rare, "recall precision f1 roc_auc average_precision log_loss"),
        ("A skewed target", _skewed, "rmse mae r2"),
        ("Autocorrelated errors", _autocorrelated, "rmse mae r2"),
    ]
    for measure, draw, names in cases:
        population, covered = draw(1_000_000, rng), {}
        for metric in (METRICS[name] for name in names.split()):
            truth = metric.score(*population)
            for size in (100, 600):
                held = covered[f"{metric.name} on {size} rows"] = []
                for y, said in (draw(size, rng) for _ in range(repeats)):
                    is_series = draw is _autocorrelated
                    units = time_blocks(np.arange(size), (y - said)[:, None]) if is_series else None
                    value, low, high = score_interval(metric, y, said, None, units)
                    held += [low <= truth <= high] * bool(np.isfinite(value))
        worst = min(covered, key=lambda name: np.mean(covered[name]))
        every = [one for held in covered.values() for one in held]
        measured = f"{np.mean(every):.1%}; at worst {np.mean(covered[worst]):.1%}, {worst}"
        rows.append(target_row(f"{measure}: 95% intervals cover", measured, "90%"))
    return rows


def prediction_intervals() -> list[Row]:
    """Each series is cut twice, and the period after the cut is predicted."""
    covered = {}
    for name, frame, target, (time, *copies) in public_tables.r_tables(public_tables.DATED):
        table = steepest.read_table(frame.drop(columns=copies)).sort(time).tail(9000)
        times = timestamps(table, time)
        for shares in ((0.6, 0.75), (0.8, 1)):
            cut, end = np.quantile(times, shares)
            past, future = table.filter(times <= cut), table.filter((cut < times) & (times <= end))
            result = steepest.train(past, target, time=time, task="regression", diagnose=False)
            low, high = steepest.predict(result.model, future, interval=0.9)[:, -2:]
            covered[f"{name} at {shares[0]}"] = future[target].is_between(low, high).mean()
    rates = np.array([*covered.values()])
    is_inside = (rates >= 0.85) & (rates <= 0.95)
    spread = f"{np.median(rates):.2f}, from {rates.min():.2f} to {rates.max():.2f}"
    outside = [f"{name}: {rate:.2f}" for name, rate in covered.items() if not 0.85 <= rate <= 0.95]
    return [
        target_row("Prediction intervals at 0.9 on real series: median", spread, "0.85 to 0.95"),
        target_row("Those between 0.85 and 0.95", share(is_inside.tolist()), "all", outside),
    ]


def verdicts(tables: int = 40, rows: int = 1000) -> list[Row]:
    expected = {
        "Healthy tables called good": ("good",),
        "Shuffled targets called no better than guessing": (
            "no-better-than-guessing",
            "worse-than-guessing",
        ),
        "A weakened link in the test rows called not good": (
            "does-not-hold",
            "no-better-than-guessing",
            "worse-than-guessing",
        ),
    }
    found: list[list[str]] = [[], [], []]
    for seed in range(SEED, SEED + tables):
        frame, y, _ = planted.clean_table(rows, seed)
        rng, table = np.random.default_rng(seed), pl.from_pandas(frame).with_columns(y=y)
        partly = np.where(rng.random(rows) < 0.35, rng.permutation(y), y)
        runs = [
            (table, None),
            (table.with_columns(y=rng.permutation(y)), None),
            (table[: -rows // 4], table.with_columns(y=partly)[-rows // 4 :]),
        ]
        for index, (learn, test) in enumerate(runs):
            result = steepest.train(learn, "y", test=test, diagnose=index == 0)
            found[index].append(result.to_dict()["verdict"] or "no objection")
    return [
        target_row(
            measure,
            share([one in right for one in each]),
            "95%",
            [v for v in each if v not in right],
        )
        for (measure, right), each in zip(expected.items(), found, strict=True)
    ]


CASES = {
    "planted splits": planted_splits,
    "real splits": real_splits,
    "score intervals": score_intervals,
    "prediction intervals": prediction_intervals,
    "verdicts": verdicts,
}
