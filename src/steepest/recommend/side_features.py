"""Tables of user or item features, as matrices. Lists such as ``Comedy|Drama`` are multi-hot."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.recommend.dataset import read_untyped
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import Interactions
from steepest.tables import TableEncoder, load_table
from steepest.tables.series import strided_sample
from steepest.tables.strings import ALWAYS_MISSING, clean_cell, quote_values

_MAX_LABELS = 256  # The most frequent ones, for each multi-label column.
_MAX_WORDS = 96
_MAX_MATRIX_SIZE = 1_000_000_000
_YEAR_SUFFIX = re.compile(r"\((1[89]\d\d|20\d\d)\)\s*$")


@dataclass(frozen=True)
class SideFeatures:
    """A table of features, in which an id may have several rows."""

    ids: IdMap
    codes: np.ndarray  # each row's index in ``ids``
    frame: pl.DataFrame  # without the id column

    @classmethod
    def read(cls, source: Any, entity: str, known: IdMap | None = None) -> Self:
        """The ids are in the column or pandas index named ``entity``, or else the first column.

        If ``known`` is given, the table must have at least one of those ids.
        """
        if getattr(getattr(source, "index", None), "name", None) == entity:
            source = source.reset_index(drop=entity in source.columns)
        frame = read_untyped(source)
        key = entity if entity in frame.columns else frame.columns[0]
        ids, codes = IdMap.factorize(frame[key], entity)
        if known is not None and not (known.get_indexer(ids) >= 0).any():
            raise SteepestError(
                f"No {entity} of the ratings is in column {key!r} of the {entity} features, which "
                f"has {quote_values(ids.values[:3])}. "
                f"Give a table with those ids in a column {entity!r}."
            )
        return cls(ids, codes, pl.DataFrame([column for column in frame if column.name != key]))

    def label_sets(self, name: str, separator: str | None) -> list[set[str]]:
        """For each id, the labels that its rows hold in one column."""
        sets: list[set[str]] = [set() for _ in range(len(self.ids))]
        parsed: dict[object, set[str]] = {}
        for code, cell in zip(self.codes.tolist(), self.frame[name].to_list(), strict=True):
            cell = tuple(cell) if isinstance(cell, list) else cell
            if cell is not None and cell not in parsed:
                labels = cell if isinstance(cell, tuple) else [cell]
                labels = cell.split(separator) if separator and isinstance(cell, str) else labels
                parsed[cell] = {clean_cell(str(label)) for label in labels} - {"", *ALWAYS_MISSING}
            sets[code].update(parsed.get(cell, ()))
        return sets

    def multilabel_columns(self) -> dict[str, str | None]:
        """The columns that give an id several labels, each with its separator if it has one."""
        separators: dict[str, str | None] = {}
        has_repeated_ids = len(self.codes) > len(self.ids)
        for column in self.frame:
            if column.dtype == pl.List:
                separators[column.name] = None
            elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
                separator = _detect_separator(column)
                if separator or (
                    has_repeated_ids and max(map(len, self.label_sets(column.name, None))) > 1
                ):
                    separators[column.name] = separator
        return separators

    def label_matrix(self, name: str, ids: IdMap) -> Interactions:
        """One column as a multi-hot (ids, labels) matrix."""
        column = self.frame[name]
        sets = self.label_sets(name, None if column.dtype == pl.List else _detect_separator(column))
        return _multi_hot(sets, sorted(set().union(*sets))).take_rows(self.ids.get_indexer(ids))

    def first_rows(self, without: Collection[str] = ()) -> pl.DataFrame:
        """The first row of each id, ``without`` some columns."""
        rows = np.unique(self.codes, return_index=True)[1]
        columns = [column.gather(rows) for column in self.frame if column.name not in without]
        return pl.DataFrame(columns)

    def fit_encoder(self, max_features: int = 2000) -> "SideFeatureEncoder":
        multilabel = {}
        for name, separator in self.multilabel_columns().items():
            counts = Counter(
                label for labels in self.label_sets(name, separator) for label in labels
            )
            by_frequency = sorted(counts, key=lambda label: (-counts[label], label))
            multilabel[name] = (separator, by_frequency[:_MAX_LABELS])
        scalars = self.first_rows(without=multilabel)
        year_columns = tuple(column.name for column in scalars if _has_year_suffix(column))
        table_encoder = None
        if scalars.width:
            table = load_table(_append_years(scalars, year_columns))
            if table.schema.features:
                table_encoder = TableEncoder("numeric", table.schema, max_words=_MAX_WORDS)
                table_encoder.fit(table.features)
        encoder = SideFeatureEncoder(table_encoder, multilabel, year_columns)
        n_features = encoder.n_features
        if not 0 < n_features <= max_features or n_features * len(self.ids) > _MAX_MATRIX_SIZE:
            raise SteepestError(
                f"The feature table gives {n_features:,} features for {len(self.ids):,} ids. "
                f"It must give 1 to {max_features:,}, and {_MAX_MATRIX_SIZE:,} cells at most. Give "
                "a few columns that describe them, such as a category or a price."
            )
        return encoder


@dataclass(frozen=True)
class SideFeatureEncoder:
    table_encoder: TableEncoder | None  # for numbers, categories, dates and text
    multilabel: dict[str, tuple[str | None, list[str]]]  # each column's separator and labels
    year_columns: tuple[str, ...]

    @property
    def n_features(self) -> int:
        n_scalar = len(self.table_encoder.source_columns_) if self.table_encoder else 0
        return n_scalar + sum(len(labels) for _, labels in self.multilabel.values())

    def transform(self, table: SideFeatures, ids: IdMap) -> np.ndarray:
        """float32 (ids, features). An id that the table lacks gets zeros."""
        if absent := [name for name in self.multilabel if name not in table.frame.columns]:
            raise SteepestError(
                f"The table lacks {quote_values(absent)}, which the model was trained on."
            )
        features = np.zeros((len(ids), self.n_features), np.float32)
        rows, start = ids.get_indexer(table.ids), 0
        if self.table_encoder:
            scalars = _append_years(table.first_rows(without=self.multilabel), self.year_columns)
            encoded = self.table_encoder.transform(scalars)
            start = encoded.shape[1]
            features[rows, :start] = encoded.clip(-6, 6)  # Limits outliers, in standard deviations.
        for name, (separator, labels) in self.multilabel.items():
            multi_hot = _multi_hot(table.label_sets(name, separator), labels)
            features[rows[multi_hot.row_indices()], start + multi_hot.indices] = 1
            start += len(labels)
        return features


def _detect_separator(column: pl.Series) -> str | None:
    """The character that separates labels, if the column's cells look like lists of them."""
    cells = [str(cell) for cell in strided_sample(column, 2000)]
    for separator in "|;,、":
        lists = [cell.split(separator) for cell in cells if separator in cell]
        labels = [clean_cell(label) for parts in lists for label in parts]
        is_common = len(lists) / max(len(cells), 1) > 0.2
        labels_recur = len(set(labels)) < 0.5 * len(labels)
        # A bar is rare in prose, so it needs only one of the two signs.
        if (is_common or labels_recur) if separator == "|" else (is_common and labels_recur):
            return separator
    return None


def _has_year_suffix(column: pl.Series) -> bool:
    cells = strided_sample(column, 200) if column.dtype == pl.String else []
    return 2 * sum(bool(_YEAR_SUFFIX.search(cell)) for cell in cells) > len(cells)


def _append_years(frame: pl.DataFrame, year_columns: tuple[str, ...]) -> pl.DataFrame:
    """Add the year in ``Heat (1995)`` as a number: as a word, it would be unrelated to 1996."""
    columns = []
    for name in set(year_columns).intersection(frame.columns):
        matches = (_YEAR_SUFFIX.search(str(cell)) for cell in frame[name].to_list())
        years = [match and float(match[1]) for match in matches]
        columns.append(pl.Series(f"{name} (year)", years, pl.Float64))
    return frame.hstack(sorted(columns, key=lambda column: column.name))


def _multi_hot(label_sets: list[set[str]], vocabulary: list[str]) -> Interactions:
    index_of = {label: index for index, label in enumerate(vocabulary)}
    rows = [sorted(index_of[label] for label in labels & index_of.keys()) for labels in label_sets]
    return Interactions(
        indptr=np.cumsum([0, *map(len, rows)], dtype=np.int64),
        indices=np.array([index for row in rows for index in row], np.int32),
        n_columns=len(vocabulary),
    )
