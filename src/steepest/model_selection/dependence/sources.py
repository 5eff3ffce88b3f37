"""Whether several rows come from one source, such as a patient, and are correlated as a result."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.model_selection.bins import bin_table
from steepest.model_selection.dependence import names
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
from steepest.model_selection.dependence.time_series import is_time_like
from steepest.tables.typing.names import named_like_id, named_like_serial

_OCCASION = re.compile(
    r"\b(days|weeks|months|hours?|visit|wave|age|trial|session|occasion|round)\b"
)
_CLUSTER = re.compile(
    r"school|classroom|litter|hospital|clinic|site|cent(re|er)|firm|batch|lot|plot"
)
_MIN_SOURCES = 8
_MAX_ROWS = 20_000


@dataclass(frozen=True, eq=False, kw_only=True)
class RepeatedSource:
    """A grouping of the rows by where they came from."""

    columns: tuple[str, ...]  # The source's id, or several attributes that identify it together.
    groups: np.ndarray  # The code of each row's source.
    expects_new: bool  # Whether later rows are likely to come from other sources.
    correlation: float  # The intraclass correlation of the target.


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
    """A column identifies sources if its name says so, or if each value is followed over time."""
    name, n_rows, n_levels = column.name, len(column), column.n_unique()
    if not _MIN_SOURCES <= n_levels <= 0.99 * n_rows - 1 or _is_occasion(column):
        return None
    # More sources than rows per source suggests a sample from a larger population.
    has_many_levels = n_levels**2 >= n_rows
    is_individual = names.is_individual(name)
    has_id_name = named_like_id(name) or named_like_serial(name)
    is_id = has_id_name and (has_many_levels or name.casefold().endswith("id"))
    is_cluster = bool(_CLUSTER.fullmatch(names.normalize(name)))
    has_key_name = is_individual or is_id or is_cluster
    is_contiguous = (column != column.shift()).sum() < 1.2 * n_levels
    if not (has_key_name or any(map(_is_occasion, frame[:0, :20]))) or _is_free_text(column):
        return None
    groups = factorize(column)
    if np.bincount(groups).max() > n_rows / 4:
        return None

    sampled = np.flatnonzero(groups % (1 + n_rows // _MAX_ROWS) == 0)  # Whole groups.
    sample, sample_groups = frame[sampled, :MAX_COLUMNS], dense_codes(groups[sampled])
    is_longitudinal = _is_longitudinal(sample, sample_groups, is_contiguous)
    if not (has_key_name or is_longitudinal):
        return None
    residuals = _adjust_for_covariates(sample, sample_groups, target[sampled])
    correlation = intraclass_correlation(sample_groups, residuals, 0.01 if is_individual else 1e-3)
    # With few rows per individual the test has little power, and the id is useless as a feature
    # anyway. So it is grouped by even without a significant correlation.
    if correlation < 0.02 and not (is_individual and has_many_levels and n_levels >= 20):
        return None
    if not (has_key_name or _is_nominal(column, sample_groups, residuals, is_contiguous)):
        return None

    is_text = column.dtype == pl.String
    if is_individual:  # But a few words, such as school subjects, are a category.
        expects_new = has_many_levels or not is_text or bool(column.str.contains(r"\d").all())
    else:
        is_category = is_text and not (is_id or is_longitudinal)
        expects_new = has_many_levels and not (is_category or names.is_recurring_entity(name))
    return RepeatedSource(
        columns=(name,), groups=groups, expects_new=expects_new, correlation=correlation
    )


def _is_occasion(column: pl.Series) -> bool:
    """Whether the column could say when a repeated measurement was taken."""
    return is_time_like(column) or bool(_OCCASION.search(names.normalize(column.name)))


def _is_free_text(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    spaces = column.head(200).drop_nulls().str.count_matches(" ")
    return spaces.sum() > 2 * len(spaces)


def _is_longitudinal(frame: pl.DataFrame, groups: np.ndarray, is_contiguous: bool) -> bool:
    """Whether each group has a row for most of the same occasions, or a run of rising ones."""
    n_rows, n_groups = len(groups), groups.max() + 1
    for column in filter(_is_occasion, frame):
        occasions = factorize(column)
        if n_rows < 1.8 * n_groups or pair_codes(groups, occasions).max() + 1 < 0.97 * n_rows:
            continue
        rising = (np.diff(occasions) > 0)[np.diff(groups) == 0]
        fills_grid = n_groups * (occasions.max() + 1) <= 2 * n_rows
        if fills_grid or (is_contiguous and rising.mean() > 0.95):
            return True
    return False


def _is_nominal(
    column: pl.Series, groups: np.ndarray, target: np.ndarray, is_contiguous: bool
) -> bool:
    """Whether the values are mere labels. Adjacent values of a dose or a size have like effects."""
    if column.dtype == pl.String or (is_contiguous and _counts_from_one(column)):
        return True
    effects = np.bincount(groups, target) / np.bincount(groups)
    # Von Neumann's ratio is 2 for effects in random order, and near 0 for a smooth curve.
    return bool(np.mean(np.diff(effects) ** 2) > 0.5 * effects.var())


def _counts_from_one(column: pl.Series) -> bool:
    return column.min() == 1 and column.max() == column.n_unique()


def _adjust_for_covariates(
    frame: pl.DataFrame, groups: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The target less the effects of up to two columns that vary within groups, such as age.

    Left in, their effects could mask the groups' own, or be mistaken for them.
    """
    binned, residuals = bin_table(frame), target - target.mean()
    varies_within = np.array(
        [intraclass_correlation(groups, codes.astype(float)) < 0.5 for codes in binned.codes.T]
    )
    for _ in range(2):
        explained = varies_within * binned.univariate_r2(residuals[:, None])
        if explained.max() > 0.05:
            residuals = residuals - group_means(binned.codes[:, explained.argmax()], residuals)
    return residuals


def _from_attributes(frame: pl.DataFrame, target: np.ndarray) -> RepeatedSource | None:
    """A source with no id still shows by quasi-identifiers, such as age, height and weight, which
    repeat together far more often than independent columns would.
    """
    head = frame[:_MAX_ROWS, :MAX_COLUMNS]
    n_rows = head.height
    codes = {
        column.name: factorize(column)
        for column in head
        if 1 < column.n_unique() <= 0.7 * n_rows and column.null_count() < 0.1 * n_rows
    }
    for columns in _quasi_identifiers(codes) if len(codes) >= 3 else ():
        # Rows that share a date share its weather and its prices, yet have no common source.
        has_date = any(is_time_like(head[name]) and head[name].n_unique() > 12 for name in columns)
        if has_date or len(columns) == frame.width:
            continue
        groups = dense_codes(frame[columns].hash_rows().to_numpy())
        sizes = np.bincount(groups)
        if not (20 <= len(sizes) <= 0.6 * len(groups) and sizes.max() <= 2 * len(groups) ** 0.5):
            continue
        head_groups = dense_codes(groups[:n_rows])
        # A derived column, such as a total, also repeats with its inputs. But those coincidences
        # are scattered over the file, and leave many groups of one row.
        adjacent_repeats = np.count_nonzero(np.diff(head_groups) == 0)
        if adjacent_repeats > 0.3 * (n_rows - head_groups.max()) or np.mean(sizes == 1) < 0.35:
            residuals = _adjust_for_covariates(head, head_groups, target[:n_rows])
            correlation = intraclass_correlation(head_groups, residuals, 1e-4)
            if correlation > 0.1:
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
        if is_recurring or column.dtype == pl.String or _counts_from_one(column):
            return RepeatedSource(
                columns=(column.name,),
                groups=groups,
                expects_new=not is_recurring,
                correlation=source.correlation,
            )
    return source


def _quasi_identifiers(codes: dict[str, np.ndarray]) -> Iterator[list[str]]:
    """Sets of columns that nearly always agree between rows that agree in two diverse ones."""
    columns, table = list(codes), np.column_stack(list(codes.values()))
    n_rows = len(table)
    table = table[np.random.default_rng(0).permutation(n_rows)]  # File order must not pair rows.
    # For each column, the probability that two random rows agree.
    expected = np.array([(np.bincount(column) ** 2).sum() / n_rows**2 for column in table.T])

    def kappa(key: np.ndarray) -> np.ndarray:
        """Cohen's kappa of each column, between pairs of rows that share ``key``."""
        order = np.argsort(key, kind="stable")
        pairs = np.flatnonzero(np.diff(key[order]) == 0)
        if len(pairs) < 0.4 * n_rows:
            return np.zeros(len(columns))
        observed = (table[order[pairs]] == table[order[pairs + 1]]).mean(axis=0)
        return (observed - expected) / (1 - expected)

    diverse = [index for index in np.argsort(expected, kind="stable") if expected[index] < 0.08]
    for first in diverse[:4]:
        given_first = kappa(table[:, first])
        for second in sorted(diverse, key=lambda index: -given_first[index]):
            if given_first[second] < 0.03:
                break
            if abs(np.corrcoef(table[:, [first, second]].T)[0, 1]) > 0.9:
                continue  # A column and its square or its logarithm are one attribute.
            fixed_by_pair = kappa(pair_codes(table[:, first], table[:, second])) > 0.75
            fixed_by_either = np.maximum(given_first, kappa(table[:, second])) > 0.6
            # The pair trivially determines itself. To count, the first must determine the second,
            # or the two together a column that neither determines alone.
            if fixed_by_pair.sum() >= 3 and (
                given_first[second] > 0.75 or (fixed_by_pair & ~fixed_by_either).any()
            ):
                yield [columns[index] for index in np.flatnonzero(fixed_by_pair)]
            break
