"""Whether several rows come from one source, such as a patient, and are correlated as a result.

A source shows in the values: the target clusters within the labels of a column, and not along
them. A category, such as a town, does that too. What sets a source apart is that there are many,
that its rows were collected together, and that the other columns cluster with it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from steepest.model_selection.bins import BinnedTable, bin_table
from steepest.model_selection.dependence import names
from steepest.model_selection.dependence.attributes import shared_attributes
from steepest.model_selection.dependence.group_tests import (
    adjust_for_covariates,
    are_even,
    clustering_of,
    is_constant_within,
    roughness,
)
from steepest.model_selection.dependence.grouping import (
    MAX_COLUMNS,
    dense_codes,
    factorize,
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
    n_rows, n_levels = column.count(), column.n_unique() - column.has_nulls()
    min_repeats = (0.01 if _has_key_name(column) else 0.1) * len(column) + 1
    if not _MIN_SOURCES <= n_levels <= n_rows - min_repeats:
        return None
    if is_time_like(column) or _is_free_text(column):
        return None
    key = _KeyEvidence(column, frame, target)
    if not key.is_source():
        return None
    return RepeatedSource(
        columns=(column.name,),
        groups=key.groups,
        expects_new=key.expects_new(),
        correlation=key.correlation,
        is_id=key.is_named or not key.is_number or _is_dense(column),
    )


class _KeyEvidence:
    """The signs that a column names sources. The costly ones are worked out only if asked for."""

    def __init__(self, column: pl.Series, frame: pl.DataFrame, target: np.ndarray) -> None:
        self.column, self.frame, self.groups = column, frame, factorize(column)
        self.is_number = column.dtype != pl.String
        self.is_named, self.is_individual = _has_key_name(column), names.is_individual(column.name)
        rows = np.flatnonzero(column.is_not_null().to_numpy())
        self.sizes = np.bincount(self.groups[rows])
        # More sources than rows per source suggests a sample from a larger population.
        self.are_many = len(self.sizes) ** 2 >= len(rows)
        n_adjacent = np.count_nonzero(np.diff(self.groups) == 0)
        self.is_contiguous = bool(n_adjacent > 0.8 * (len(rows) - len(self.sizes)))
        self.is_designed = self.is_contiguous or are_even(self.sizes)
        # The tests take a sample of whole groups.
        self.rows = rows[self.groups[rows] % (1 + len(rows) // _MAX_ROWS) == 0]
        self.sample, self.target = dense_codes(self.groups[self.rows]), target[self.rows]

    def is_source(self) -> bool:
        """Whether it may name sources. In a doubtful case the diagnosis asks the user."""
        if self.sizes.max() > self.sizes.sum() / 4:
            return False
        if not (self.is_designed or self.is_named):
            # Most such columns are measurements or categories, which the target alone can show.
            if self.is_number:
                has_hint = self._roughness(self.target)[1] < 0.05 or self.has_one_target
            else:
                has_hint = intraclass_correlation(self.sample, self.target, 0.05) > 0
            if not (self.are_many and has_hint):
                return False
        if not (self.is_likely or self.is_contiguous or self.sizes.mean() <= _SMALL_GROUP):
            return False
        if self.correlation > _MIN_CORRELATION:
            return not self.is_number or self.is_rough or self.is_numbered_by_outcome
        # With few rows for each, the test has little power. Then a name may decide.
        return self.is_individual and self.are_many and (self.is_designed or not self.is_number)

    def expects_new(self) -> bool:
        """Whether later rows will have other sources. If the signs are mixed, the name decides."""
        if self.is_individual:  # But a few words, such as school subjects, are a category.
            return self.are_many or self.is_number or bool(self.column.str.contains(r"\d").all())
        if self.are_many and self.is_designed and self.are_alike:
            return True
        # A study's few mares or wafers: numbered, listed in turn, and measured about equally often.
        are_like_sized = bool(self.sizes.std() < 0.5 * self.sizes.mean())
        are_units = self.counts_up and self.is_contiguous and are_like_sized and self.is_rough
        is_sample = are_units or (self.is_likely and self.are_many)
        return is_sample and not names.is_recurring_entity(self.column.name)

    @property
    def n_signs(self) -> int:
        # A source keeps a few traits; but so does a category, so those need the other sign too.
        features_cluster = self.are_alike or (self.is_designed and self.has_traits)
        return self.are_many + self.is_designed + features_cluster

    @property
    def is_likely(self) -> bool:
        return self.is_named or self.n_signs >= 2

    @cached_property
    def others(self) -> BinnedTable:
        return bin_table(self.frame[self.rows, :MAX_COLUMNS].drop(self.column.name, strict=False))

    @cached_property
    def clustering(self) -> np.ndarray:
        return clustering_of(self.others, self.sample)

    @property
    def has_traits(self) -> bool:
        return bool((self.clustering > 0.9).any())

    @cached_property
    def are_alike(self) -> bool:
        """Whether most other columns cluster within the values, and not merely along them."""
        own = self.clustering
        if len(own) and np.median(own) > 0.5 and self.is_number and not self.is_designed:
            stretch = self.sample * _N_STRETCHES // (self.sample.max() + 1)
            own = own - clustering_of(self.others, stretch).clip(0)
        return bool(len(own) and np.median(own) > 0.5)

    @cached_property
    def residuals(self) -> np.ndarray:
        return adjust_for_covariates(self.others, self.clustering, self.target)

    @cached_property
    def correlation(self) -> float:
        alpha = 0.05 if self.n_signs == 3 or self.is_individual else 1e-3
        return intraclass_correlation(self.sample, self.residuals, alpha)

    @property
    def is_rough(self) -> bool:
        """Whether adjacent numbers have unrelated effects, as labels do."""
        share, p_value = self._roughness(self.residuals)
        if self.is_named and share > 0.1 and (self.is_designed or p_value < 1e-4):
            return True
        return share > 0.25 and p_value < 0.01

    @property
    def is_numbered_by_outcome(self) -> bool:
        """Such as the sick first, and then the healthy. Their effects run along the numbers."""
        if self.counts_up and self.is_contiguous and self.has_traits:
            return True
        is_label = self.is_named or self.are_alike or (self.is_designed and self.counts_up)
        return self.has_one_target and is_label

    @property
    def has_one_target(self) -> bool:
        return is_constant_within(self.sample, self.target)

    @property
    def counts_up(self) -> bool:
        return self.is_number and _is_dense(self.column) and bool((self.column <= 2).any())

    def _roughness(self, target: np.ndarray) -> tuple[float, float]:
        values = self.column.gather(self.rows).cast(pl.Float64).to_numpy()
        return roughness(values, self.sample, target)


def _has_key_name(column: pl.Series) -> bool:
    return names.is_individual(column.name) or named_like_id(column.name)


def _is_dense(column: pl.Series) -> bool:
    """Whether the numbers fill their range with few gaps, as serial numbers do."""
    values = column.drop_nulls().to_numpy()
    return int(values.max()) - int(values.min()) < 1.2 * column.n_unique()


def _is_free_text(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return False
    spaces = column.head(200).drop_nulls().str.count_matches(" ")
    return spaces.sum() > 2 * len(spaces)


def _from_attributes(frame: pl.DataFrame, target: np.ndarray) -> RepeatedSource | None:
    for columns, groups in shared_attributes(frame):
        head, sample = bin_table(frame[:_MAX_ROWS, :MAX_COLUMNS]), dense_codes(groups[:_MAX_ROWS])
        residuals = adjust_for_covariates(head, clustering_of(head, sample), target[:_MAX_ROWS])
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
