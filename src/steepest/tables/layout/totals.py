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
# These prove nothing, and go only with a total that stands among the last rows too.
_STATISTIC = r"^(?:min(?:imum)?|max(?:imum)?|median|count|n|sd|std|st(?:andard|d)?\.? ?dev\w*)\W?$"
_LABEL = (
    r"(?i)\b(?:(?:sub)?tota(?:ls?|le|al|ux)|sum|suma|somme|\w*summe|(?:ins)?gesamt)\b"
    rf"|[合总小共] ?计|[總合]計|汇总|{_AVERAGE}|{_STATISTIC}"
)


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
            self._columns = [one.name for one in cells[:10, :40] if _has_numbers(one)][
                :_MAX_COLUMNS
            ]
            self._marks = [np.zeros((2, len(self._columns)))] * 2
        if not self._columns or cells.width < 2 or last < 0:
            return table, np.empty(0, int)
        labels = _labelled_rows(cells)
        # A last row needs no label if it lacks its first cell, or if chance is out of the question.
        if is_file_end and (cells[last, 0] is None or last >= 20 or not is_whole):
            ends = np.abs(self._numbers(cells.tail(20)))
            if 2 * np.sum(ends[-1] > np.nanmax(ends[:-1], 0, initial=0)) >= len(self._columns):
                labels.setdefault(last, "")
        if is_file_end and not labels:
            return table, np.empty(0, int)
        values, footer = self._numbers(cells), last + 1
        while is_file_end and labels.get(footer - 1):
            footer -= 1
        statistics = [i for i in range(footer, last + 1) if re.match(_STATISTIC, labels[i], re.I)]
        labels = {row: one for row, one in labels.items() if not re.match(_STATISTIC, one, re.I)}
        values[statistics] = np.nan
        values[:, np.fmin.reduce(values) == np.fmax.reduce(values)] = np.nan  # It is its own mean.
        totals, marks = self._check(values, labels)
        # A label that mostly fails is a category, and its few successes are chance.
        n_rows, n_totals = Counter(labels.values()), Counter(labels[row] for row in totals)
        if any(2 * n < n_rows[label] for label, n in n_totals.items()):
            kept = {row: one for row, one in labels.items() if 2 * n_totals[one] >= n_rows[one]}
            totals, marks = self._check(values, kept)
        self._marks = marks
        totals += statistics * (max(totals, default=-1) >= footer)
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
        for row, label in sorted(labels.items()):
            so_far, done = so_far + _sum(values[done:row]), row
            groups = so_far - np.array([starts[0], *starts[-_MAX_OPEN_GROUPS:]])
            # Without a label, the sums must have enough terms to rule out chance.
            min_rows = 2 - (len(starts) > 1) if label else max(3, 6 // values.shape[1])
            if _closes(values[row], groups, label, min_rows):
                totals.append(row)
                starts.append(so_far)
                done += 1
        return totals, [*starts, so_far + _sum(values[done:])]


def without_rows(cells: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
    return cells.filter(~np.isin(np.arange(cells.height), rows)) if len(rows) else cells


def _sum(values: np.ndarray) -> np.ndarray:
    return np.array([np.nansum(values, axis=0), (values == values).sum(axis=0)])


def _closes(row: np.ndarray, groups: np.ndarray, label: str, min_rows: int) -> bool:
    """Whether the row holds the sums or means of one of the ``groups``: (groups, 2, columns)."""
    sums, counts = groups[:, 0], groups[:, 1]
    decimals = [len(f"{value:.12f}".rstrip("0").partition(".")[2]) for value in row]
    rounding = 0.51 * 10.0 ** -np.array(decimals) + 1e-9 * np.abs(row)
    # The terms of a sum may have been rounded too.
    is_sum = np.abs(sums - row) <= rounding + np.minimum(rounding * counts**0.5, np.abs(row) / 1e3)
    is_mean = np.abs(sums / np.maximum(counts, 1) - row) <= rounding
    proves = (is_sum | (is_mean & bool(re.search(_AVERAGE, label, re.I)))) & (counts >= min_rows)
    # A labelled total may also hold ratios, which are neither.
    fits = (is_sum | is_mean).sum(axis=1) >= np.sum(row == row) / (2 if label else 1)
    return bool((fits & (proves & (row != 0)).any(axis=1)).any())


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
