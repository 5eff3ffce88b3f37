"""``detect``: flag a table's unusual rows."""

import functools
from collections.abc import Iterable, Sequence
from typing import Literal

import polars as pl

from steepest.anomaly import GaussianDetector
from steepest.anomaly.detector import MODELS
from steepest.anomaly.epsilon import for_best_f1
from steepest.core.errors import SteepestError
from steepest.core.progress import OnProgress, no_progress
from steepest.core.validation import check_choice, check_number
from steepest.jobs.columns import Names
from steepest.jobs.detect.codes import find_codes, keeping_codes
from steepest.jobs.detect.fitting import add_ratios, fit_density
from steepest.jobs.detect.result import DetectResult
from steepest.jobs.detect.scoring import score_holdout
from steepest.jobs.detect.split import split_by_label
from steepest.jobs.detect.timing import episode_table, find_timeline, number_episodes
from steepest.jobs.running import table_job
from steepest.jobs.source import TableSource
from steepest.jobs.unsupervised.inputs import read_inputs
from steepest.models.anomalies import DetectModel
from steepest.tables import ReadOptions, Table
from steepest.tables.formats.sources import TableLike

_MIN_ROWS = 10
_MAX_LISTED = 100


@table_job
def find_anomalies(
    data: TableLike,
    label: str | None = None,
    *,
    positive: str | float | None = None,
    false_alarm_rate: float | None = None,
    time: str | Literal[False] | None = None,
    model: str = "ensemble",
    unskew: bool | None = None,
    trim: float | None = None,
    ratios: Sequence[str] = (),
    features: Names = None,
    drop: Names = None,
    seed: int = 0,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> DetectResult:
    """Flag a table's unusual rows, and say what is odd about each: ``steepest detect``.

    Parameters
    ----------
    data : path or DataFrame
        A file, folder or glob, or a pandas or Polars frame.
    label : str, default=None
        A column that marks known anomalies, so that ε is chosen by F1.
    positive : str, number or bool, default=None
        The label of an anomaly. By default it is the rarer of the two.
    false_alarm_rate : float, default=None
        Without a label, the share of new normal rows to flag: 0.01 by default, and at most 0.5.
    time : str or False, default=None
        The column that orders a log. By default one is looked for.
    model : {"ensemble", "per-feature", "full", "mixture"}, default="ensemble"
        The density, as for ``GaussianDetector``.
    unskew : bool, default=None
        Whether to correct skewed columns. By default, for every model but "per-feature".
    trim : float, default=None
        The share of the oddest rows to leave out of the fit, at most 0.45. By default 0.03 for the
        ensemble, and otherwise 0.
    ratios : str or sequence of str, default=()
        Features to add, such as ``["load/traffic"]``.
    """
    check_choice("`model`", model, MODELS)
    check_number("`false_alarm_rate`", false_alarm_rate, 0, 0.5, above=True, optional=True)
    check_number("`trim`", trim, 0, 0.45, optional=True)
    if label is not None and false_alarm_rate is not None:
        raise SteepestError("`label` and `false_alarm_rate` would each set ε. Give one of them.")
    if label is None and positive is not None:
        raise SteepestError("`positive` names a value of the `label` column. Give that too.")
    on_progress = on_progress or no_progress

    on_progress(0.0, "Reading")
    read = functools.partial(
        read_inputs, data, features=features, drop=drop, label=label, seed=seed, memory=memory
    )
    inputs = read(options=options)
    codes = find_codes(inputs, options or ReadOptions())
    if keeping := keeping_codes(inputs, codes, options or ReadOptions()):
        inputs = read(options=keeping)
    if (n_rows := inputs.source.n_rows) < _MIN_ROWS:
        raise SteepestError(f"{n_rows} rows cannot show what is usual. Give {_MIN_ROWS} or more.")
    timeline, split = find_timeline(inputs, time), None
    if inputs.label is not None:
        split = split_by_label(inputs, inputs.label, positive, timeline)
    codes = {name: codes[name] for name in codes if name in inputs.schema}
    ratio_features, frame = add_ratios(inputs, ratios)

    on_progress(0.3, "Fitting the density")
    detector = GaussianDetector(
        model,
        unskew="auto" if unskew is None else unskew,
        trim="auto" if trim is None else trim,
        false_alarm_rate=false_alarm_rate or 0.01,
        time_ordered=timeline is not None,
        random_state=seed,
    )
    fitted, n_fitted = fit_density(detector, inputs, ratio_features, frame, codes, split, timeline)
    points = fitted.space.transform(frame)
    unruled = detector.score_samples(points)
    log_density, holdout = fitted.with_rules(frame, unruled), None
    if split:
        on_progress(0.6, "Choosing ε")
        validation = split.validation_mask
        detector.offset_ = for_best_f1(log_density[validation], split.is_anomaly[validation])
        log_density = fitted.with_rules(frame, unruled)
        holdout = score_holdout(split, points, log_density, seed)
    fitted.fit_profile(inputs.table.features)

    outputs, episodes = fitted.output_columns(frame, points, log_density), None
    n_flagged, top_anomalies = _rank_anomalies(inputs.source, fitted, outputs)
    if timeline and not inputs.source.is_sampled:
        numbers = number_episodes(timeline, outputs["flagged"].to_numpy() == 1)
        episodes = episode_table(timeline, inputs.table.cells, numbers, outputs)
        outputs = outputs.with_columns(episode=pl.Series(numbers).replace(0, None))
    return DetectResult(
        model=fitted,
        inputs=inputs,
        outputs=outputs.with_columns(used_for=split.roles()) if split else outputs,
        timeline=timeline,
        episodes=episodes,
        frame=frame,
        points=points,
        holdout=holdout,
        n_fitted=n_fitted,
        n_flagged=n_flagged,
        top_anomalies=top_anomalies,
    )


def _rank_anomalies(
    source: TableSource, model: DetectModel, outputs: pl.DataFrame
) -> tuple[int, pl.DataFrame]:
    """How many rows of the whole source are flagged, and those with the lowest density.

    ``outputs`` are the model's columns for ``source.table``.
    """
    blocks: Iterable[pl.DataFrame] = [outputs]
    if source.is_sampled:
        blocks = source.map_blocks(_predict_block, model.schema, model, keep_cells=False)
    n_rows, n_flagged, tops = 0, 0, []
    for block in blocks:
        flagged = block.with_columns(row=pl.int_range(pl.len()) + n_rows + 1).filter(flagged=1)
        tops.append(_lowest_density(flagged.select("row", "log_density", "reason")))
        n_rows += block.height
        n_flagged += flagged.height
    return n_flagged, _lowest_density(pl.concat(tops))


def _predict_block(block: Table, model: DetectModel) -> pl.DataFrame:
    return model.predict_table(block.features)


def _lowest_density(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("log_density", "row")[:_MAX_LISTED]
