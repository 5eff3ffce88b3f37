"""The checks on new rows: false alarms on fresh rows, and planted faults that are named rightly."""

import functools
import warnings
from collections import defaultdict

import numpy as np
import polars as pl

import steepest
from benchmarks import public_tables
from benchmarks.harness import Row, duration, race, share

SEEN = ("california", "ames", "white wine", "adult", "bank", "shuttle", "flights")
TABLES = {
    "seen": [*map(public_tables.SHARED.get, SEEN)],
    "unseen": [*public_tables.PACKAGED.values(), *public_tables.UNSEEN.values()],
}
BATCHES, PLANTINGS = 100, 10
FACTORS = (100, 1000, 0.01, 0.001, 12, 2.2046)  # Cents, grams, ..., months in a year, pounds.


@functools.cache
def trained(load):
    """A model, and held-out rows without their target."""
    problem = load(0)
    model = steepest.train(problem.learn, problem.target, diagnose=False).model
    return model, steepest.read_table(problem.score, model.schema)


def predict_alarms(model, rows) -> str:
    """What ``predict`` warns of, or stops at."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            model.predict(rows)
        except steepest.DriftError as error:
            return str(error)
    return " ".join(str(one.message) for one in seen if one.category is steepest.DriftWarning)


def alarm_row(name: str, batches) -> Row:
    predicted, monitored = zip(
        *(
            (bool(predict_alarms(model, rows)), steepest.monitor(model, rows).status != "ok")
            for model, rows in batches
        ),
        strict=True,
    )
    return {"Fresh rows": name, "predict warns": share(predicted), "monitor": share(monitored)}


def false_alarms(group: str):
    pairs = [*map(trained, TABLES[group])]
    small = (
        (model, rows.sample(20, seed=seed)) for model, rows in pairs for seed in range(BATCHES)
    )
    yield alarm_row(f"20, {group} tables", small)
    yield alarm_row(f"all held out, {group} tables", pairs)


def generated(n_rows: int, rng: np.random.Generator) -> pl.DataFrame:
    """Long tails, counts, rare gaps and rare levels: what a sample represents worst."""
    columns = {
        "normal": rng.normal(size=n_rows),
        "amount": rng.lognormal(5, 1.5, n_rows),
        "pareto": rng.pareto(1.5, n_rows),
        "count": rng.poisson(0.3, n_rows),
        "claim": rng.exponential(900, n_rows) * (rng.random(n_rows) < 0.05),
        "gappy": np.where(rng.random(n_rows) < 0.001, np.nan, rng.random(n_rows)),
    }
    y = sum(np.arcsinh(np.nan_to_num(one) / np.nanmean(np.abs(one))) for one in columns.values())
    town = np.minimum(rng.zipf(2.0, n_rows), 10_000)
    frame = pl.DataFrame(columns | {"y": y + np.sin(town) + rng.normal(size=n_rows)})
    return frame.fill_nan(None).with_columns(town="town " + pl.Series(town).cast(pl.String))


def million():
    def batches():
        for seed in range(100):
            rng = np.random.default_rng(seed)
            learn = generated((200, 1000, 5000, 20_000)[seed % 4], rng)
            model = steepest.train(learn, "y", model="boosting", diagnose=False).model
            yield model, generated(1_000_000, rng).drop("y")

    yield alarm_row("1,000,000, generated", batches())


def faults_in(model, rows: pl.DataFrame, rng: np.random.Generator):
    """One fault of each kind, in columns drawn at random: its rows, columns and right name."""
    numbers = [one.name for one in model.schema if one.kind == "number"]
    amounts = [name for name in numbers if rows[name].n_unique() > 2]
    labels = [one.name for one in model.schema if one.levels and rows[one.name].count()]
    name = str(rng.choice(amounts))
    yield "units", rows.with_columns(pl.col(name) * rng.choice(FACTORS)), [name], "scale"
    first, second = map(str, rng.choice(amounts, 2, replace=False))
    yield "swapped columns", rows.rename({first: second, second: first}), [first, second], "swapped"
    name = str(rng.choice([name for name in model.schema.names if rows[name].count()]))
    yield "emptied column", rows.with_columns(pl.lit(None).alias(name)), [name], "gaps"
    if labels:
        name = str(rng.choice(labels))
        level = rows[name].drop_nulls().sample(seed=int(rng.integers(2**31)))[0]
        renamed = rows.with_columns(pl.col(name).replace(level, f"new {level}"))
        yield "renamed level", renamed, [name], "unseen"


def planted(group: str):
    for size in (20, 1000):
        found = defaultdict(list)
        for model, rows in map(trained, TABLES[group]):
            rng = np.random.default_rng(0)
            for seed in range(PLANTINGS):
                batch = rows.sample(min(size, rows.height), seed=seed)
                for fault, broken, names, kind in faults_in(model, batch, rng):
                    changes = {one.column: one for one in steepest.monitor(model, broken).changes}
                    kinds = [changes[name].kind for name in names]
                    moved = _movement(model, batch, broken)
                    told = predict_alarms(model, broken)
                    is_told = any(repr(name) in told for name in names)
                    found[fault].append((any(kinds), set(kinds) == {kind}, is_told, moved > 0.1))
        for fault, results in found.items():
            column, cause, told, matters = np.array(results).T
            yield {
                "Fault": f"{fault}, {size:,} rows, {group} tables",
                "monitor names the column": share(column.tolist()),
                "and the cause": share(cause.tolist()),
                "If it moves the answers: the column": share(column[matters].tolist()),
                "the cause": share(cause[matters].tolist()),
                "predict names the column": share(told[matters].tolist()),
            }


def _movement(model, sound: pl.DataFrame, broken: pl.DataFrame) -> float:
    """The true change in the answers, over their mean absolute deviation."""
    with warnings.catch_warnings(action="ignore"):
        [old], [new] = (model.responses(model.read(rows, True)) for rows in (sound, broken))
    return float(np.abs(new.numbers - old.numbers).sum(axis=1).mean() / model.profile.spreads[0])


def cost():
    """What the checks add to ``predict``."""
    import dataclasses

    for name in ("california", "ames", "adult"):
        model, rows = trained(public_tables.SHARED[name])
        unchecked = dataclasses.replace(model, profile=None)
        for size, calls in ((1, 200), (20, 20), (1000, 5), (200_000, 1)):
            batch = rows.sample(size, with_replacement=True, seed=0)
            runs = {
                one is model: functools.partial(one.predict, batch) for one in (model, unchecked)
            }
            with warnings.catch_warnings(action="ignore"):
                times = race(runs, calls=calls)
            yield {
                "predict": f"{name}, {size:,} rows",
                "Checked": duration(times[True].seconds),
                "Unchecked": duration(times[False].seconds),
            }


CASES = {
    **{f"alarms {group}": functools.partial(false_alarms, group) for group in TABLES},
    **{f"faults {group}": functools.partial(planted, group) for group in TABLES},
    "million": million,
    "cost": cost,
}
