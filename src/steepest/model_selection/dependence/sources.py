"""Whether several rows come from one source, such as a patient, and are correlated as a result.

A source shows in the values: the target clusters within the labels of a column, and not along
them. A category, such as a town, does that too. What sets a source apart is that there are many,
that its rows were collected together, and that the other columns cluster with it.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from steepest.model_selection.bins import BinnedTable, bin_table
from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.attributes import shared_attributes
from steepest.model_selection.dependence.grouping import (
    MAX_COLUMNS,
    dense_codes,
    factorize,
    group_means,
    intraclass_correlation,
    key_columns,
    pair_codes,
    robust_target,
)
from steepest.model_selection.dependence.time_columns import is_time_like
from steepest.tables.typing.names import named_like_id

_MIN_SOURCES, _SMALL_GROUP = 8, 10
_N_STRETCHES = 5
_MAX_ROWS = 20_000
_MIN_CORRELATION = 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class RepeatedSource:
    """A grouping of the rows by where they came from."""

    columns: tuple[str, ...]  # The source's id, or several attributes that identify it together.
    groups: np.ndarray  # The code of each row's source.
    expects_new: bool  # Whether later rows are likely to come from other sources.
    correlation: float  # The intraclass correlation of the target.
    is_id: bool = False  # Otherwise its columns may measure something too, and stay features.


def find_source(
    frame: pl.DataFrame, y: np.ndarray, task: str, known: Collection[str] = ()
) -> RepeatedSource | None:
    """The source that a model could recognise rows by, other than the ``known`` columns."""
    if frame.height < 2 * _MIN_SOURCES:
        return None
    target = robust_target(y, task)
    sources = [source for key in key_columns(frame) if (source := _from_key(key, frame, target))]
    has_new_sources = any(source.expects_new for source in sources)
    if not has_new_sources and (implicit := _from_attributes(frame, target)):
        sources.append(implicit)
    eligible = (
        source for source in sources if len(source.columns) > 1 or source.columns[0] not in known
    )
    return max(eligible, key=lambda source: (source.expects_new, source.correlation), default=None)


def _from_key(column: pl.Series, frame: pl.DataFrame, target: np.ndarray) -> RepeatedSource | None:
    is_individual = names.is_individual(column.name)
    has_key_name = is_individual or named_like_id(column.name)
    n_rows, n_levels = column.count(), column.n_unique() - column.has_nulls()
    min_repeats = (0.01 if has_key_name else 0.1) * len(column) + 1
    if not _MIN_SOURCES <= n_levels <= n_rows - min_repeats:
        return None
    if is_time_like(column) or _is_free_text(column):
        return None
    groups, rows = factorize(column), np.flatnonzero(column.is_not_null().to_numpy())
    sizes = np.bincount(groups[rows])
    # More sources than rows per source suggests a sample from a larger population.
    are_many = n_levels**2 >= n_rows
    is_contiguous = np.count_nonzero(np.diff(groups) == 0) > 0.8 * (n_rows - n_levels)
    is_designed = is_contiguous or _are_even(sizes)
    if sizes.max() > n_rows / 4 or not (are_many or is_designed or has_key_name):
        return None

    rows = rows[groups[rows] % (1 + n_rows // _MAX_ROWS) == 0]  # A sample of whole groups.
    others = bin_table(frame[rows, :MAX_COLUMNS].drop(column.name, strict=False))
    sample = dense_codes(groups[rows])
    clustering = _clustering(others, sample)
    # A source keeps a few traits; but so does a category, unless most columns are alike.
    has_traits = is_designed and (clustering > 0.9).any()
    along = np.zeros(len(clustering))  # The part of the likeness that nearby values share too.
    if column.dtype != pl.String and not is_designed:
        along = _clustering(others, sample * _N_STRETCHES // (sample.max() + 1)).clip(0)
    are_alike = len(clustering) > 0 and np.median(clustering - along) > 0.5
    n_signs = sum(map(bool, [are_many, is_designed, has_traits or are_alike]))
    # With one sign, it may as well be a category. Then the diagnosis asks, if that matters.
    is_likely = n_signs >= 2 or has_key_name
    if not (is_likely or is_contiguous or n_rows <= _SMALL_GROUP * n_levels):
        return None
    residuals = _adjust_for_covariates(others, sample, clustering, target[rows])
    alpha = 0.05 if n_signs == 3 or is_individual else 1e-3
    correlation = intraclass_correlation(sample, residuals, alpha)
    is_label, are_units = column.dtype == pl.String, False
    if not is_label:
        values = column.gather(rows).cast(pl.Float64).to_numpy()
        own_share, p_value = _roughness(values, sample, residuals)
        is_rough = own_share > 0.25 and p_value < 0.01
        is_rough |= has_key_name and own_share > 0.1 and bool(is_designed or p_value < 1e-4)
        # Sources that were numbered in order of their outcome have effects that run along too.
        has_one_target = np.allclose(group_means(sample, target[rows]), target[rows])
        counts_up = _is_dense(column) and values.min() <= 2
        is_numbered = (is_contiguous and has_traits and counts_up) or (
            has_one_target and (has_key_name or are_alike or (is_designed and counts_up))
        )
        is_label = bool(is_rough or is_numbered)
        # A study's few mares or wafers: numbered, listed in turn, and measured about equally often.
        are_units = bool(
            is_rough and is_contiguous and counts_up and sizes.std() < 0.5 * sizes.mean()
        )
    if correlation > _MIN_CORRELATION:
        is_source = is_label
    else:  # With few rows for each, the test has little power. Then a name may decide.
        is_source = bool(is_individual and are_many and (is_designed or column.dtype == pl.String))
    if not is_source:
        return None
    # Short of every sign, new rows may as well be of the same sources, and a name breaks the tie.
    if is_individual:  # But a few words, such as school subjects, are a category.
        is_code = column.dtype != pl.String or bool(column.str.contains(r"\d").all())
        expects_new = are_many or is_code
    else:
        is_plain = n_signs == 3 and bool(are_alike)
        is_sample = are_units or (is_likely and are_many)
        expects_new = is_plain or (is_sample and not names.is_recurring_entity(column.name))
    return RepeatedSource(
        columns=(column.name,),
        groups=groups,
        expects_new=expects_new,
        correlation=correlation,
        is_id=has_key_name or column.dtype == pl.String or _is_dense(column),
    )


def _is_dense(column: pl.Series) -> bool:
    """Whether the numbers fill their range with few gaps, as serial numbers do."""
    values = column.drop_nulls().to_numpy()
    return int(values.max()) - int(values.min()) < 1.2 * column.n_unique()


def _is_free_text(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    spaces = column.head(200).drop_nulls().str.count_matches(" ")
    return spaces.sum() > 2 * len(spaces)


def _are_even(sizes: np.ndarray) -> bool:
    """Whether the sizes vary less than those of independent draws, which are at least Poisson."""
    dispersion = np.sum((sizes - sizes.mean()) ** 2) / (sizes.mean() - 1)
    return bool(special.chdtr(len(sizes) - 1, dispersion) < 1e-3)


def _roughness(values: np.ndarray, groups: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """The share of the groups' effects that does not run along ``values``, and its p-value.

    Adjacent values of a dose or a size have like effects, and adjacent labels do not. So each
    group's mean is compared with the line through its neighbours' means.
    """
    sizes = np.bincount(groups)
    at, effects = np.bincount(groups, values) / sizes, np.bincount(groups, target) / sizes
    within = np.sum((target - effects[groups]) ** 2) / np.maximum(len(target) - len(sizes), 1)
    if len(at) < _MIN_SOURCES or not target.var() > within:
        return 0.0, 1.0
    right = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
    weights = np.array([right - 1, np.ones(len(right)), -right])

    def around(each: np.ndarray) -> np.ndarray:
        return np.array([each[:-2], each[1:-1], each[2:]])

    departures = (weights * around(effects)).sum(axis=0)
    noise = (weights**2 / around(sizes)).sum(axis=0)  # In units of ``within``.
    squares = np.sum(departures**2 / noise)
    ratio = squares / len(noise) / (float(within) or 1e-300)
    # Neighbouring departures overlap, which halves the degrees of freedom.
    p_value = special.fdtrc(len(noise) / 2, len(target) - len(sizes), ratio)
    own = (squares - len(noise) * within) / np.sum((weights**2).sum(axis=0) / noise)
    return float(own / (target.var() - within)), float(p_value)


def _clustering(binned: BinnedTable, groups: np.ndarray) -> np.ndarray:
    """For each column, how alike the rows of a group are: from 0 for chance to 1 for equal."""
    return np.array(
        [
            intraclass_correlation(groups, codes.astype(float))
            if is_ordered
            else _kappa(groups, codes)
            for codes, is_ordered in zip(binned.codes.T, binned.is_ordered, strict=True)
        ]
    )


def _kappa(groups: np.ndarray, codes: np.ndarray) -> float:
    """Cohen's kappa between pairs of rows of one group."""
    sizes, cells = np.bincount(groups), np.bincount(pair_codes(groups, codes.astype(np.int64)))
    observed = cells @ (cells - 1) / (sizes @ (sizes - 1) or 1)
    expected = float(np.sum(np.bincount(codes) ** 2)) / len(codes) ** 2
    return float((observed - expected) / (1 - expected)) if expected < 1 else 0.0


def _adjust_for_covariates(
    binned: BinnedTable, groups: np.ndarray, clustering: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The target less the effects of up to two columns that vary within groups, such as age.

    Left in, their effects could mask the groups' own, or be mistaken for them.
    """
    residuals = target - target.mean()
    for _ in range(2 if len(clustering) else 0):
        explained = (clustering < 0.5) * binned.univariate_r2(residuals[:, None])
        if explained.max() > 0.05:
            residuals = residuals - group_means(binned.codes[:, explained.argmax()], residuals)
    return residuals


def _from_attributes(frame: pl.DataFrame, target: np.ndarray) -> RepeatedSource | None:
    for columns, groups in shared_attributes(frame):
        head, sample = bin_table(frame[:_MAX_ROWS, :MAX_COLUMNS]), dense_codes(groups[:_MAX_ROWS])
        residuals = _adjust_for_covariates(
            head, sample, _clustering(head, sample), target[:_MAX_ROWS]
        )
        if (correlation := intraclass_correlation(sample, residuals, 1e-4)) > 0.1:
            source = RepeatedSource(
                columns=tuple(columns), groups=groups, expects_new=True, correlation=correlation
            )
            return _with_matching_key(source, frame)
    return None


def _with_matching_key(source: RepeatedSource, frame: pl.DataFrame) -> RepeatedSource:
    """``source`` as identified by a key column with nearly the same groups, if there is one."""
    for column in key_columns(frame):
        if not 0.8 < column.n_unique() / (source.groups.max() + 1) < 1.25:
            continue
        groups = factorize(column)
        if pair_codes(groups, source.groups).max() > 1.25 * min(groups.max(), source.groups.max()):
            continue
        is_recurring = names.is_recurring_entity(column.name)
        if is_recurring or column.dtype == pl.String or _is_dense(column):
            return RepeatedSource(
                columns=(column.name,),
                groups=groups,
                expects_new=not is_recurring,
                correlation=source.correlation,
                is_id=True,
            )
    return source
