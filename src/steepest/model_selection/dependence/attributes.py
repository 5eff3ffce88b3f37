"""Sources that have no id, and show by attributes such as age, height and weight."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from steepest.model_selection.dependence.grouping import (
    MAX_COLUMNS,
    dense_codes,
    factorize,
    pair_codes,
)
from steepest.model_selection.dependence.time_columns import is_time_like

_MAX_ROWS = 20_000


def shared_attributes(frame: pl.DataFrame) -> Iterator[tuple[list[str], np.ndarray]]:
    """Quasi-identifiers, which repeat together far more often than independent columns would,
    and the groups of rows that they give.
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
        # Numbered by their first rows, so that the same groups give the same split in any columns.
        hashes = frame[columns].hash_rows().to_numpy()
        _, first, pattern = np.unique(hashes, return_index=True, return_inverse=True)
        groups = dense_codes(first[pattern])
        sizes = np.bincount(groups)
        if not (20 <= len(sizes) <= 0.6 * len(groups) and sizes.max() <= 2 * len(groups) ** 0.5):
            continue
        head_groups = dense_codes(groups[:n_rows])
        # A derived column, such as a total, also repeats with its inputs. But those coincidences
        # are scattered over the file, and leave many groups of one row.
        adjacent_repeats = np.count_nonzero(np.diff(head_groups) == 0)
        if adjacent_repeats > 0.3 * (n_rows - head_groups.max()) or np.mean(sizes == 1) < 0.35:
            yield columns, groups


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
