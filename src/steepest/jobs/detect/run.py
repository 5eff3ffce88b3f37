"""``detect``: flag a table's unusual rows."""

from collections.abc import Sequence

from steepest.anomaly import GaussianDetector
from steepest.anomaly.detector import MODELS
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.columns import Names
from steepest.jobs.detect.fitting import add_ratios, fit_density
from steepest.jobs.detect.ranking import rank_anomalies
from steepest.jobs.detect.result import DetectResult
from steepest.jobs.detect.scoring import score_holdout
from steepest.jobs.detect.split import split_by_label
from steepest.jobs.detect.summary import DetectSummary
from steepest.jobs.running import OnProgress, no_progress, table_job
from steepest.jobs.unsupervised.inputs import read_inputs
from steepest.tables import ReadOptions
from steepest.tables.formats.sources import TableLike

_MIN_ROWS = 10


@table_job
def find_anomalies(
    data: TableLike,
    label: str | None = None,
    *,
    positive: str | float | None = None,
    false_alarm_rate: float | None = None,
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
        The label of an anomaly. By default it is 1 or true, or else the rarer of the two.
    false_alarm_rate : float, default=None
        Without a label, the share of new normal rows to flag: 0.01 by default, and at most 0.5.
    model : {"ensemble", "per-feature", "full", "mixture"}, default="ensemble"
        The density, as for ``GaussianDetector``.
    unskew : bool, default=None
        Whether to correct skewed columns. By default, for every model but "per-feature".
    trim : float, default=None
        The share of the oddest rows to leave out of the fit, at most 0.45. By default 0.03 for the
        ensemble, and otherwise 0.
    ratios : str or sequence of str, default=()
        Features to add, such as ``["load/traffic"]``.
    features : str or sequence of str, default=None
        The columns to use: names, or patterns such as ``"size*"``. By default, all numbers,
        categories and booleans.
    drop : str or sequence of str, default=None
        The columns to leave out, given in the same way.
    seed : int, default=0
        The seed of every random choice.
    memory : str or float, default=None
        The cap, such as ``"4GB"`` or a number of bytes, within which a large table is read in
        blocks. By default, three quarters of the machine's memory.
    cluster : str, default=None
        A Dask cluster to work on: ``"local"``, or a scheduler's address.
    options : ReadOptions, default=None
        Overrides for reading the table.
    on_progress : callable, default=None
        Called with the fraction done and a few words.
    """
    detector = _make_detector(model, false_alarm_rate, unskew, trim, seed)
    if label is not None and false_alarm_rate is not None:
        raise SteepestError("`label` and `false_alarm_rate` would each set ε. Give one of them.")
    if label is None and positive is not None:
        raise SteepestError("`positive` names a value of the `label` column. Give that too.")
    progress = on_progress or no_progress

    progress(0.0, "Reading")
    inputs = read_inputs(
        data, features=features, drop=drop, label=label, seed=seed, memory=memory, options=options
    )
    if (n_rows := inputs.source.n_rows) < _MIN_ROWS:
        raise SteepestError(f"{n_rows} rows cannot show what is usual. Give {_MIN_ROWS} or more.")
    split = None if inputs.label is None else split_by_label(inputs, inputs.label, positive)
    ratio_features, frame = add_ratios(inputs, ratios)

    progress(0.3, "Fitting the density")
    fitted, n_fitted = fit_density(detector, inputs, ratio_features, frame, split)
    points = fitted.space.transform(frame)
    log_density = detector.score_samples(points)

    holdout = None
    if split:
        progress(0.6, "Choosing ε")
        validation = split.validation_mask
        detector.choose_epsilon(points[validation], split.is_anomaly[validation])
        holdout = score_holdout(split, points, log_density, seed)

    outputs = fitted.output_columns(frame, points, log_density)
    n_flagged, top_anomalies = rank_anomalies(inputs.source, fitted, outputs)
    summary = DetectSummary(
        inputs=inputs,
        outputs=outputs.with_columns(used_for=split.roles()) if split else outputs,
        frame=frame,
        points=points,
        holdout=holdout,
        n_fitted=n_fitted,
        n_flagged=n_flagged,
        top_anomalies=top_anomalies,
    )
    return DetectResult(model=fitted, summary=summary)


def _make_detector(
    model: str, false_alarm_rate: float | None, unskew: bool | None, trim: float | None, seed: int
) -> GaussianDetector:
    """The arguments are checked here, so that a mistake is refused before the table is read."""
    check_choice("`model`", model, MODELS)
    check_number("`false_alarm_rate`", false_alarm_rate, 0, 0.5, above=True, optional=True)
    check_number("`trim`", trim, 0, 0.45, optional=True)
    return GaussianDetector(
        model,
        unskew="auto" if unskew is None else unskew,
        trim="auto" if trim is None else trim,
        false_alarm_rate=false_alarm_rate or 0.01,
        random_state=seed,
    )
