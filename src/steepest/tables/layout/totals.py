"""Rows of totals. A label makes a row a candidate; only its numbers can make it a total."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from steepest.tables.layout.cell_kinds import cell_kind
from steepest.tables.layout.extraction import RawTable, skipped_note
from steepest.tables.schema import Column, Note
from steepest.tables.strings import clean_cell
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import count_votes

_MAX_COLUMNS, _MAX_OPEN_GROUPS = 8, 100  # So many columns and earlier totals are checked.
_AVERAGE = r"\b(?:average|avg|mean|mittelwert|durchschnitt|moyenne|promedio)\b|平均"
_LABEL = (
    r"(?i)\b(?:(?:sub)?tota(?:ls?|le|al|ux)|sum|suma|somme|\w*summe|(?:ins)?gesamt)\b"
    rf"|[合总小共] ?计|[總合]計|汇总|{_AVERAGE}"
)
_STATISTIC = re.compile(r"(?i)(min|max)(imum)?\W?|(median|count|n|sd|std|st\w*\W* ?dev\w*)\W?")


class TotalFinder:
    """Takes a file's blocks in order, since a total may close the rows of earlier ones."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        # The sum and the count of each column's data: at the start, at each total, and so far.
        self._marks: list[np.ndarray] = []

    def drop(self, table: RawTable, is_file_end: bool = True) -> tuple[RawTable, np.ndarray]:
        """The table without its totals, and their indices."""
        cells, last, is_whole = table.cells, table.cells.height - 1, is_file_end and not self._marks
        if not self._marks:
            names = [column.name for column in cells[:10, :40] if _has_numbers(column)]
            self._columns = names[:_MAX_COLUMNS]
            self._marks = [np.zeros((2, len(self._columns)))] * 2
        if not self._columns or cells.width < 2 or last < 0:
            return table, np.empty(0, int)
        labels = _labelled_rows(cells)
        # A last row needs no label if it lacks its first cell, or towers over many rows.
        if is_file_end and ((is_blank := cells[last, 0] is None) or last > 6 or not is_whole):
            ends = np.abs(self._numbers(cells.tail(20)))
            is_large = ends[-1] > (2 - is_blank) * np.nanmax(ends[:-1], 0, initial=0)
            if 2 * is_large.sum() >= len(self._columns):
                labels.setdefault(last, "")
        if is_file_end and not labels:
            return table, np.empty(0, int)
        values = self._numbers(cells)
        totals, marks = self._check(values, labels)
        # A label that mostly fails is a category, and its few successes are chance.
        n_rows, n_totals = Counter(labels.values()), Counter(labels[row] for row in totals)
        if any(2 * n < n_rows[label] for label, n in n_totals.items()):
            kept = {row: one for row, one in labels.items() if 2 * n_totals[one] >= n_rows[one]}
            totals, marks = self._check(values, kept)
        self._marks = marks
        below = range(max(totals, default=last) + 1, last + 1)
        if is_file_end and all(_STATISTIC.fullmatch(str(cells[row, 0])) for row in below):
            totals += below  # Such as Max and Count under a proven Mean.
        if is_whole and 0 in labels:
            totals += [0] * _closes(values[0], marks[-1][None] - _sum(values[:1]), labels[0], 2)
        rows, notes, label = np.unique(np.array(totals, int)), table.notes, labels.get(last)
        if len(rows):
            notes = [*notes, skipped_note("total-rows", "of totals", cells, rows)]
        elif is_file_end and label and n_rows[label] == 1 and re.fullmatch(_LABEL, label):
            message = f"Kept the last row, {label!r}: its numbers do not add up those above it."
            notes = [*notes, Note("kept-total", (), message)]
        return replace(table, cells=without_rows(cells, rows), notes=notes), rows

    def _numbers(self, cells: pl.DataFrame) -> np.ndarray:
        columns = []
        for name in self._columns:
            own, column = Cells(cells[name]), Column(name, "number", "float")
            votes = count_votes(own, column).only
            unit = next(iter(own.numbers.rows_with("unit")), "")
            decimal = "," if votes[","] > votes["."] else "."
            columns.append(own.numbers.resolve(replace(column, decimal=decimal, unit=unit)))
        values = np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns])
        return np.where(np.abs(values) < 1e100, values, np.nan)

    def _check(self, values: np.ndarray, labels: dict[int, str]) -> tuple[list[int], list]:
        """The candidates that are totals, and the new ``_marks``."""
        totals, (*starts, so_far), done = [], self._marks, 0
        spans, n_rows = np.fmax.reduce(values) - np.fmin.reduce(values), Counter(labels.values())
        for row, label in sorted(labels.items()):
            so_far, done = so_far + _sum(values[done:row]), row
            groups = so_far - np.array([starts[0], *starts[-_MAX_OPEN_GROUPS:]])
            # Without a label, the sums must have enough terms to rule out chance.
            min_rows = 2 - (len(starts) > 1) if label else max(3, 6 // values.shape[1])
            if re.search(_AVERAGE, label, re.I):
                # A level called Average lies near the mean by nature, above all if it recurs.
                max_chance = 0.1 if n_rows[label] == 1 else 0.002
                is_total = _chance_of_mean(values[row], groups, spans) < max_chance
            else:
                is_total = _closes(values[row], groups, label, min_rows)
            if is_total:
                totals.append(row)
                starts.append(so_far)
                done += 1
        return totals, [*starts, so_far + _sum(values[done:])]


def without_rows(cells: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    return cells.filter(~np.isin(np.arange(cells.height), rows)) if len(rows) else cells


def _sum(values: np.ndarray) -> np.ndarray:
    return np.array([np.nansum(values, axis=0), (values == values).sum(axis=0)])


def _rounding(row: np.ndarray) -> np.ndarray:
    decimals = [len(f"{value:.12f}".rstrip("0").partition(".")[2]) for value in row]
    return 0.51 * 10.0 ** -np.array(decimals) + 1e-9 * np.abs(row)


def _are_means(row: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """``groups`` are the sums and counts of the rows that it may close: (groups, 2, columns)."""
    return np.abs(groups[:, 0] / np.maximum(groups[:, 1], 1) - row) <= _rounding(row)


def _chance_of_mean(row: np.ndarray, groups: np.ndarray, spans: np.ndarray) -> float:
    """About how likely a row of data is to hold a group's means; 1 if this row does not."""
    fits = (_are_means(row, groups) & (groups[:, 1] > 1)) | (row != row)
    chances = np.minimum(2 * _rounding(row) / np.maximum(spans, 1e-100), 1)
    return float(np.nanprod(chances)) if fits.all(axis=1).any() else 1


def _closes(row: np.ndarray, groups: np.ndarray, label: str, min_rows: int) -> bool:
    """Whether the row holds a group's sums. With a label, half its cells may be ratios instead."""
    sums, counts, rounding = groups[:, 0], groups[:, 1], _rounding(row)
    # The terms of a sum may have been rounded too.
    is_sum = np.abs(sums - row) <= rounding + np.minimum(rounding * counts**0.5, np.abs(row) / 1e3)
    n_fitting = (is_sum | _are_means(row, groups)).sum(axis=1)
    is_proven = (is_sum & (counts >= min_rows) & (row != 0)).any(axis=1)
    return bool((is_proven & (n_fitting >= np.sum(row == row) / (2 if label else 1))).any())


def _has_numbers(column: pl.Series) -> bool:
    kinds = [cell_kind(clean_cell(str(cell))) for cell in column if cell is not None]
    return 2 * kinds.count("number") > len(kinds)


def _labelled_rows(cells: pl.DataFrame) -> dict[int, str]:
    """The rows that are called a total or an average in one of their first cells."""
    labels: dict[int, str] = {}
    for column in (one for one in cells[:, :3] if one.dtype == pl.String):
        if pl.concat([column.head(2000), column.tail(50)]).str.contains(_LABEL).any():
            rows = column.str.contains(_LABEL).arg_true()
            labels = dict(zip(rows, column[rows], strict=True)) | labels
    return labels
