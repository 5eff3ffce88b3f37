"""``compare``: what differed between runs, and whether the scores did beyond chance."""

import itertools
from os import PathLike
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import expand_pattern
from steepest.core.forks import fork_safe
from steepest.core.settings import default_settings
from steepest.jobs.compare.loading import SavedRun, load_run
from steepest.jobs.compare.result import ComparedRun, Comparison, TargetComparison
from steepest.jobs.running import check_seed, document_shared_parameters
from steepest.model_selection.intervals import Estimate, paired_gain
from steepest.model_selection.metrics import Metric, cost_metric, get_metric
from steepest.report import listed

_OF_THE_POSITIVE_CLASS = ("precision", "recall", "f1", "average_precision", "cost")
_MIN_SHARED = 0.8  # Of the test rows. A change of columns may move a few repeated rows.


@fork_safe
@default_settings
@document_shared_parameters
def compare(*runs: Any, seed: int = 0) -> Comparison:
    """Set runs of ``train`` side by side. Each later one is measured against the first.

    Parameters
    ----------
    *runs : result or path
        Two or more results of ``train``, or the folders that they were saved in. A path may be
        a pattern, such as ``"runs/*"``.
    """
    check_seed(seed)
    given = runs[0] if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    matches = (expand_pattern(run) if isinstance(run, str | PathLike) else [run] for run in given)
    runs = tuple(itertools.chain.from_iterable(matches))
    if len(runs) < 2:
        raise SteepestError("Give two runs or more to compare.")
    loaded = [load_run(run, number) for number, run in enumerate(runs, start=1)]
    shared = [name for name in loaded[0].targets if all(name in run.targets for run in loaded)]
    if not shared:
        each = listed(f"{run.name} predicts {listed(map(repr, run.targets), 3)}" for run in loaded)
        raise SteepestError(f"These runs have no target in common: {each}.")
    return Comparison([_compare_target(name, loaded, seed) for name in shared])


def _compare_target(target: str, runs: list[SavedRun], seed: int) -> TargetComparison:
    compared = []
    for run in runs:
        facts = run.targets[target]
        verdict = facts.get("verdict") or (facts["diagnosis"] or {}).get("verdict")
        compared.append(
            ComparedRun(
                name=run.name,
                verdict=verdict,
                scores=facts["scores"],
                exposure=facts.get("exposure"),
            )
        )
    for run, entry in zip(runs[1:], compared[1:], strict=True):
        if isinstance(tables := _shared_rows(target, runs[0], run), str):
            entry.not_paired = tables
        else:
            entry.gains = _gains(target, runs[0], run, tables, seed)
            entry.paired_rows = tables[0].height
    return TargetComparison(target=target, runs=compared, differences=_differences(target, runs))


def _differences(target: str, runs: list[SavedRun]) -> dict[str, list[Any]]:
    """Each fact on which the runs disagree, with every run's value."""
    features = [run.targets[target]["features"] for run in runs]
    described = []
    for run, own in zip(runs, features, strict=True):
        facts = run.targets[target]
        described.append(
            {
                "file": run.facts["file"],
                "rows read": run.facts["rows_read"],
                **run.facts.get("settings", {}),
                "seed": run.facts["seed"],
                "columns not in all": [one for one in own if not all(one in f for f in features)],
                "split": facts["split"]["reason"],
                "chosen model": facts["model"],
                "chosen threshold": facts.get("threshold"),
                "version": run.facts["steepest"],
            }
        )
    keys = dict.fromkeys(key for one in described for key in one)
    table = {key: [one.get(key) for one in described] for key in keys}
    return {key: values for key, values in table.items() if values.count(values[0]) < len(values)}


def _shared_rows(target: str, first: SavedRun, other: SavedRun) -> list[pl.DataFrame] | str:
    """The test rows that both runs have, as each predicted them; or else why there are none."""
    tables = []
    for run in (first, other):
        if run.test_rows is None:
            return f"{run.name} did not keep its test rows"
        tables.append(run.test_rows.filter(run.test_rows["target"] == target))
    if first.targets[target].get("classes") != other.targets[target].get("classes"):
        return "the classes differ"
    if first.targets[target].get("exposure") != other.targets[target].get("exposure"):
        return "their scores are for different exposures"
    both = np.intersect1d(tables[0]["row"], tables[1]["row"])
    shared = [table.filter(np.isin(table["row"].to_numpy(), both)) for table in tables]
    is_most = len(both) >= _MIN_SHARED * max(table.height for table in tables)
    is_same = shared[0]["actual"].equals(shared[1]["actual"])
    return shared if is_most and is_same else "the test rows differ"


def _gains(
    target: str, first: SavedRun, other: SavedRun, tables: list[pl.DataFrame], seed: int
) -> dict[str, Estimate]:
    """For each score that means the same in both runs, how far its error fell."""
    is_regression = "classes" not in first.targets[target]
    y, weights = tables[0]["actual"].to_numpy(), tables[0]["weight"].to_numpy()
    y = y if is_regression else y.astype(np.int64)
    # The run that found the stronger dependence decides what is resampled.
    units = min((table["unit"] for table in tables), key=pl.Series.n_unique).to_numpy()
    gains = {}
    for name in first.targets[target]["scores"].keys() & other.targets[target]["scores"].keys():
        metrics = [_metric(name, run, target) for run in (first, other)]
        common = metrics[0].with_threshold(None)
        if name in _OF_THE_POSITIVE_CLASS and common != metrics[1].with_threshold(None):
            continue
        pair = []
        for metric, table in zip(metrics, tables, strict=True):
            outputs = table["outputs"].explode().to_numpy().reshape(len(y), -1)
            if metric.kind == "labels":  # Each run decides by its own threshold.
                outputs = np.eye(outputs.shape[1])[metric.labels(outputs)]
            pair.append(outputs[:, 0] if is_regression else outputs)
        gains[name] = paired_gain(common, y, pair[0], pair[1], weights, units, seed=seed)
    return dict(sorted(gains.items()))


def _metric(name: str, run: SavedRun, target: str) -> Metric:
    facts = run.targets[target]
    positive = facts["classes"].index(facts["positive"]) if "positive" in facts else 1
    if name == "cost":
        metric = cost_metric(tuple(facts["costs"]), positive)
    else:
        metric = get_metric(name, facts["task"], positive=positive)
    return metric.with_threshold(facts.get("threshold"))
