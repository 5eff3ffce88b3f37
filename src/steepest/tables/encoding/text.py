"""The encoder of a column of free text."""

import itertools
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from steepest.tables.encoding.columns import check_fields, is_scaling, mean_and_scale
from steepest.tables.schema import Column, Immutable
from steepest.tables.series import (
    distinct,
    map_values,
    strided_sample,
)
from steepest.tables.strings import CJK

_WORDS = re.compile(f"[^\\W_{CJK}]+|[{CJK}]")
_BIGRAMS = re.compile(f"(?=([{CJK}]{{2}}))")


def _tokens(cell: str) -> set[str]:
    """Lower-case words. Chinese has no spaces, so it gives characters and pairs of them."""
    if cell.isascii():
        return set(_WORDS.findall(cell.lower()))
    cell = unicodedata.normalize("NFKC", cell).casefold()
    return {*_WORDS.findall(cell), *_BIGRAMS.findall(cell)}


@dataclass(frozen=True)
class TextEncoder(Immutable):
    """The logarithm of the length, then whether each of the commonest ``words`` occurs."""

    words: tuple[str, ...]
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, max_words: int) -> Self:
        sample = strided_sample(values, 4000)
        document_counts = Counter(itertools.chain.from_iterable(map(_tokens, sample)))
        ranked = sorted(
            (-count, word) for word, count in document_counts.items() if 2 <= count < len(values)
        )
        # The matrix is dense, so a long table gets fewer words.
        max_words = min(max_words, max(32, 50_000_000 // max(len(values), 1)))
        words = tuple(word for _, word in ranked[:max_words])
        if not numeric:
            return cls(words)
        centre, scale = mean_and_scale(np.log1p([len(cell) for cell in sample]))
        return cls(words, centre=centre, scale=scale)

    def _check_loaded(self) -> None:
        check_fields(self, is_scaling(self.centre, self.scale))

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, 1)}

    def suffixes(self) -> list[str]:
        return [" length", *(f" has {word}" for word in self.words)]

    def encode_value(self, value: str | None, column: Column) -> list[float]:
        features = [0.0] * (1 + len(self.words))
        features[0] = (np.log1p(len(value or "")) - self.centre) / self.scale
        for word in _tokens(value or "") & self._index_of.keys():
            features[self._index_of[word]] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        cells = distinct(values)
        texts = [column.label(cell) or "" for cell in cells] + [""]
        index_of_cell = {cell: index for index, cell in enumerate(cells)}
        index = map_values(values, index_of_cell, pl.Int64).to_numpy()
        index = np.nan_to_num(index, nan=len(cells)).astype(np.intp)
        vocabulary = self._index_of
        word_indices = [
            [vocabulary[word] for word in _tokens(text) if word in vocabulary] for text in texts
        ]
        occurs = np.zeros((out.shape[1], len(texts)), bool)
        all_words = np.fromiter(itertools.chain.from_iterable(word_indices), np.intp)
        occurs[all_words, np.repeat(np.arange(len(texts)), list(map(len, word_indices)))] = True
        out[:] = occurs.take(index, axis=1).T
        out[:, 0] = (np.log1p(list(map(len, texts)))[index] - self.centre) / self.scale
