"""Tables that describe users or items, as matrices. Lists such as ``Comedy|Drama`` are sets."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.recommend.events import Events
from steepest.recommend.ids import Ids
from steepest.recommend.log import cells_of
from steepest.tables import TableEncoder, load_table
from steepest.tables.series import spaced_sample
from steepest.tables.typing.words import ALWAYS_MISSING, quoted, tidy

MOST_MEMBERS = 256  # Features for one column of lists: its commonest members.
MOST_CELLS = 1_000_000_000
_MOST_WORDS = 96
_YEAR = re.compile(r"\((1[89]\d\d|20\d\d)\)\s*$")


def _separator(column: pl.Series) -> str | None:
    """The mark that joins a column's lists, if its cells are lists of members that recur."""
    cells = [str(cell) for cell in spaced_sample(column, 2000)]
    for mark in "|;,、":
        members = [tidy(one) for cell in cells if mark in cell for one in cell.split(mark)]
        share = sum(mark in cell for cell in cells) / max(len(cells), 1)
        recurring = len(set(members)) < 0.5 * len(members)
        if (share > 0 and mark == "|" and (recurring or share > 0.2)) or (
            share > 0.2 and recurring
        ):
            return mark
    return None


@dataclass(frozen=True)
class FeatureTable:
    """A table with the position of each row's id. An id may have several rows."""

    ids: Ids
    codes: np.ndarray
    cells: pl.DataFrame  # Without the id.

    @classmethod
    def read(cls, source: Any, noun: str, rated: Ids | None = None) -> "FeatureTable":
        """The ids are in the column called ``noun``, a pandas index of that name, or the first."""
        if getattr(getattr(source, "index", None), "name", None) == noun:
            source = source.reset_index(drop=noun in source.columns)
        cells = cells_of(source)
        key = noun if noun in cells.columns else cells.columns[0]
        ids, codes = Ids.of(cells[key], noun)
        if rated is not None and not (rated.find(ids) >= 0).any():
            raise SteepestError(
                f"No {noun} of the ratings is in column {key!r} of the {noun} features, which has "
                f"{quoted(ids.values[:3])}. Give a table with those ids in a column {noun!r}."
            )
        return cls(ids, codes, pl.DataFrame([one for one in cells if one.name != key]))

    def members(self, name: str, mark: str | None) -> list[set[str]]:
        """For each id, what its rows hold in a column."""
        sets: list[set[str]] = [set() for _ in range(len(self.ids))]
        parsed: dict[Any, set[str]] = {}
        for code, cell in zip(self.codes.tolist(), self.cells[name].to_list(), strict=True):
            cell = tuple(cell) if isinstance(cell, list) else cell
            if cell is not None and cell not in parsed:
                parts = cell if isinstance(cell, tuple) else [cell]
                parts = cell.split(mark) if mark and isinstance(cell, str) else parts
                parsed[cell] = {tidy(str(part)) for part in parts} - {"", *ALWAYS_MISSING}
            sets[code].update(parsed.get(cell, ()))
        return sets

    def list_columns(self) -> dict[str, str | None]:
        """Columns that give an id several labels, each with its separator if it has one."""
        found: dict[str, str | None] = {}
        for column in self.cells:
            if column.dtype == pl.List:
                found[column.name] = None
            elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
                mark = _separator(column)
                repeats = len(self.codes) > len(self.ids)
                if mark or (repeats and max(map(len, self.members(column.name, None))) > 1):
                    found[column.name] = mark
        return found

    def memberships(self, name: str, ids: Ids) -> Events:
        """A row for each of ``ids`` and a column for each label in a column, list or not."""
        is_text = self.cells[name].dtype != pl.List
        sets = self.members(name, _separator(self.cells[name]) if is_text else None)
        labels = sorted(set().union(*sets))
        return _marked(sets, labels).of_rows(self.ids.find(ids))

    def single_rows(self, lists: Any) -> pl.DataFrame:
        """The first row of each id, without ``lists``."""
        firsts = np.unique(self.codes, return_index=True)[1]
        return pl.DataFrame([one.gather(firsts) for one in self.cells if one.name not in lists])

    def encoder(self, most_features: int = 2000) -> "FeatureEncoder":
        lists = {}
        for name, mark in self.list_columns().items():
            counted = Counter(label for one in self.members(name, mark) for label in one)
            ranked = sorted(counted, key=lambda label: (-counted[label], label))
            lists[name] = (mark, ranked[:MOST_MEMBERS])
        rest = self.single_rows(lists)
        dated = tuple(one.name for one in rest if _ends_in_years(one))
        table_encoder = None
        if rest.width:
            table = load_table(_with_years(rest, dated))
            if table.schema.features:
                table_encoder = TableEncoder("numeric", table.schema, max_words=_MOST_WORDS)
                table_encoder.fit(table.features)
        encoder = FeatureEncoder(table_encoder, lists, dated)
        if not 0 < encoder.width <= most_features or encoder.width * len(self.ids) > MOST_CELLS:
            raise SteepestError(
                f"The feature table gives {encoder.width:,} features for {len(self.ids):,} ids. "
                f"It must give 1 to {most_features:,}, and {MOST_CELLS:,} cells at most. Give "
                "a few columns that describe them, such as a category or a price."
            )
        return encoder


def _ends_in_years(column: pl.Series) -> bool:
    cells = spaced_sample(column, 200) if column.dtype == pl.String else []
    return 2 * sum(bool(_YEAR.search(cell)) for cell in cells) > len(cells)


def _with_years(frame: pl.DataFrame, dated: tuple[str, ...]) -> pl.DataFrame:
    """``Heat (1995)`` gives a number too, which as a word would be unrelated to 1996."""
    years = []
    for name in set(dated).intersection(frame.columns):
        found = (_YEAR.search(str(cell)) for cell in frame[name].to_list())
        years.append(
            pl.Series(f"{name} (year)", [one and float(one[1]) for one in found], pl.Float64)
        )
    return frame.hstack(sorted(years, key=lambda one: one.name))


def _marked(sets: list[set[str]], labels: list[str]) -> Events:
    position = {label: at for at, label in enumerate(labels)}
    rows = [sorted(position[label] for label in one if label in position) for one in sets]
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    return Events(starts, np.array([at for row in rows for at in row], np.int32), len(labels))


@dataclass(frozen=True)
class FeatureEncoder:
    """Numbers, categories, dates and text go through ``table``; each of ``lists`` is multi-hot."""

    table: TableEncoder | None
    lists: dict[str, tuple[str | None, list[str]]]  # A column's separator and labels.
    dated: tuple[str, ...]

    @property
    def width(self) -> int:
        plain = len(self.table.source_columns_) if self.table else 0
        return plain + sum(len(labels) for _, labels in self.lists.values())

    def encode(self, table: FeatureTable, ids: Ids) -> np.ndarray:
        """float32 (ids, features). An id that the table lacks gets zeros."""
        if absent := [name for name in self.lists if name not in table.cells.columns]:
            raise SteepestError(
                f"The table lacks {quoted(absent)}, which the model was trained on."
            )
        out, rows = np.zeros((len(ids), self.width), np.float32), ids.find(table.ids)
        start = 0
        if self.table:
            plain = self.table.transform(_with_years(table.single_rows(self.lists), self.dated))
            start = plain.shape[1]
            out[rows, :start] = plain.clip(-6, 6)  # One wild value must not swamp the rest.
        for name, (mark, labels) in self.lists.items():
            marked = _marked(table.members(name, mark), labels)
            out[rows[marked.owners()], start + marked.others] = 1
            start += len(labels)
        return out
