"""Texts as sparse rows of word and character n-grams, and a linear model's score of them.

An n-gram is known by a hash, so a model holds none of the training texts' words.
"""

import unicodedata
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import clone

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import row_blocks
from steepest.model_selection.estimators import class_probabilities
from steepest.models.generators import FeatureGenerator
from steepest.models.target_encoding import target_columns
from steepest.tables.strings import CJK

MAX_CHARACTERS = 10_000  # Of one text. The rest is not read.
_BUCKETS = 2**22  # The even ones hold n-grams of words, and the odd ones those of characters.
_MAX_WEIGHTS = 1_000_000  # Features times the classes that each needs a coefficient for.
_MAX_CHARACTERS_SPELT = 20_000_000  # In a column with more, words alone are enough.
_PAGE, _N_PAGES = 16, _BUCKETS // 16
_BLOCK_ROWS, _N_FOLDS = 2000, 3
_PRIOR_TEXTS, _LEAST_SHIFT = 10, 0.025
_SPACE, _LETTER, _SIGN, _IDEOGRAPH = range(4)
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_IDEOGRAPHS = [range(ord(CJK[at]), ord(CJK[at + 2]) + 1) for at in range(0, len(CJK), 3)]


class Ngrams(FeatureGenerator):
    """Which n-grams one text has, weighted by their rarity and by their link to the target.

    They are words and pairs of words; runs of up to three Chinese or Japanese characters; and
    runs of three to five letters in a word, which serve endings, compounds and misspellings.
    Words and letters each have the length 1 in a row.

    Parameters
    ----------
    column : str, default=""
        The column of text.
    """

    buckets_: np.ndarray  # Of the n-grams that two texts or more have.
    weights_: np.ndarray
    spells_: bool  # Whether there are runs of letters.

    def __init__(self, column: str = "") -> None:
        self.column = column

    def fit_transform(self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None) -> Any:
        texts = _texts(frame, self.column)
        self.__dict__.pop("_page_starts", None)
        self.spells_ = sum(map(len, texts)) <= _MAX_CHARACTERS_SPELT
        buckets, starts = ngram_buckets(texts, self.spells_)
        counts = np.bincount(buckets, minlength=_BUCKETS)
        kept = np.flatnonzero(counts > 1)
        most = _MAX_WEIGHTS // max(5, len(np.unique(y)) if y.dtype.kind != "f" else 1)
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:most]])
        self.buckets_ = kept.astype(np.int32)
        has = sparse.csr_array((np.ones(len(buckets), "f4"), buckets, starts), (len(y), _BUCKETS))
        targets = target_columns(y)
        targets = (targets - targets.mean(axis=0)) / (np.linalg.norm(targets.std(axis=0)) or 1)
        sums = [(one @ has)[kept] for one in targets.T.astype(np.float32)]
        # How far the texts with an n-gram are from the mean target, shrunk if they are few.
        shift = np.linalg.norm(sums, axis=0) / (counts[kept] + _PRIOR_TEXTS)
        rarity = 1 + np.log(len(texts) / counts[kept])
        self.weights_ = (rarity * np.sqrt(shift + _LEAST_SHIFT)).astype(np.float32)
        return self._rows(buckets, starts)

    def transform(self, frame: pl.DataFrame) -> Any:
        return self.of_texts(_texts(frame, self.column))

    def of_texts(self, texts: Sequence[str]) -> sparse.csr_array:
        return self._rows(*ngram_buckets(texts, self.spells_))

    def _rows(self, buckets: np.ndarray, starts: np.ndarray) -> sparse.csr_array:
        values = np.empty(len(buckets), np.float32)
        count = _weigh(buckets, starts, self.buckets_, self._page_starts, self.weights_, values)
        starts = starts.astype(np.int32 if count < 2**31 else np.int64)
        parts = values[:count], buckets[:count], starts
        return sparse.csr_array(parts, shape=(len(starts) - 1, len(self.buckets_)))

    @cached_property
    def _page_starts(self) -> np.ndarray:
        """Where each run of ``_PAGE`` buckets starts in ``buckets_``, which is sorted."""
        counts = np.bincount(self.buckets_.clip(0, _BUCKETS - 1) // _PAGE + 1, None, _N_PAGES + 1)
        return counts.cumsum(dtype=np.int32)

    def _check_loaded(self) -> None:
        if "buckets_" in vars(self) and not (
            self.buckets_.shape == self.weights_.shape == (len(self.buckets_),)
            and (self.buckets_.dtype, self.weights_.dtype) == (np.int32, np.float32)
        ):
            raise SteepestError("its n-grams do not fit their weights")


class TextScores(FeatureGenerator):
    """A linear model's predictions from the texts alone, which trees can join to other columns.

    Parameters
    ----------
    ngrams : sequence of Ngrams, default=()
        One for each column of text.
    learner : estimator, default=None
        The linear model.
    """

    ngrams_: list[Ngrams]
    learner_: Any
    classes_: np.ndarray | None
    scaling_: np.ndarray  # (2, outputs): the mean and the deviation.

    def __init__(self, ngrams: Sequence[Ngrams] = (), learner: Any = None) -> None:
        self.ngrams = ngrams
        self.learner = learner

    def fit(self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """Only the n-grams and the learner."""
        self.ngrams_ = [clone(one) for one in self.ngrams]
        X = _joined([one.fit_transform(frame, y, weights) for one in self.ngrams_])
        self.learner_ = clone(self.learner).fit(X, y, sample_weight=weights)
        return self

    def fit_transform(
        self, frame: pl.DataFrame, y: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        self.classes_ = None if y.dtype.kind == "f" else np.unique(y)
        self.fit(frame, y, weights)
        # Copies of a text share a fold, or they would tell each other their target.
        texts = map("".join, zip(*(_texts(frame, one.column) for one in self.ngrams_), strict=True))
        folds = np.array([zlib.crc32(text.encode(errors="replace")) % _N_FOLDS for text in texts])
        parts = []
        for fold in np.unique(folds):
            rest = folds != fold if np.ptp(folds) else folds == fold
            own = None if weights is None else weights[rest]
            fitted = clone(self).fit(frame.filter(rest), y[rest], own)
            parts.append(self._scores(fitted, frame.filter(folds == fold)))
        scores = np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
        self.scaling_ = np.stack([scores.mean(axis=0), np.maximum(scores.std(axis=0), 1e-12)])
        return (scores - self.scaling_[0]) / self.scaling_[1]

    def transform(self, frame: pl.DataFrame) -> np.ndarray:
        return (self._scores(self, frame) - self.scaling_[0]) / self.scaling_[1]

    def _scores(self, fitted: "TextScores", frame: pl.DataFrame) -> np.ndarray:
        X = _joined([one.transform(frame) for one in fitted.ngrams_])
        if self.classes_ is None:
            return fitted.learner_.predict(X)[:, None].astype(float)
        chances = class_probabilities(fitted.learner_, X, self.classes_)
        chances = chances.astype(float).clip(1e-4, 1 - 1e-4)
        return np.log(chances / (1 - chances))[:, int(len(self.classes_) == 2) :]


def _joined(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    """With a column of zeros, so that there is one even if no n-gram recurs."""
    zeros = sparse.csr_array((blocks[0].shape[0], 1), dtype=np.float32)
    return sparse.hstack([zeros, *blocks], format="csr")


def _texts(frame: pl.DataFrame, column: str) -> list[str]:
    cells = frame[column].to_list() if column in frame.columns else [None] * frame.height
    return [(cell or "")[:MAX_CHARACTERS] for cell in cells]


def _kind(point: int) -> int:
    if any(point in block for block in _IDEOGRAPHS):
        return _IDEOGRAPH
    group = unicodedata.category(chr(point))[0]
    return _LETTER if group in "LMN" else _SIGN if group in "PS" else _SPACE


def ngram_buckets(texts: Sequence[str], spells: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distinct buckets of each text in turn, and where each text's start."""
    parts, sizes = [np.empty(0, np.int32)], [np.zeros(1, np.int64)]
    is_seen = np.zeros(_BUCKETS, np.bool_)
    for block in row_blocks(len(texts), _BLOCK_ROWS):
        folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts[block]]
        points = np.frombuffer("".join(folded).encode("utf-32-le", "replace"), np.uint32)
        present = np.flatnonzero(np.bincount(points, minlength=1))
        kinds = np.zeros(present.max(initial=0) + 1, np.uint8)
        kinds[present] = [*map(_kind, present.tolist())]
        ends = np.cumsum([*map(len, folded)])
        buckets = np.empty(5 * len(points) + 1, np.int32)
        _hash_texts(points, kinds, ends, spells, is_seen, buckets)
        parts.append(buckets[: ends[-1]].copy())
        sizes.append(np.diff(ends, prepend=0))
    return np.concatenate(parts), np.concatenate(sizes).cumsum()


@inlined
def _mix(state: np.uint64, item: np.uint64) -> np.uint64:
    state = (state ^ np.uint64(item)) * _PRIME
    return state ^ (state >> np.uint64(29))


@inlined
def _add(hashed: np.uint64, kind: int, is_seen: np.ndarray, out: np.ndarray, count: int) -> int:
    bucket = np.int32(hashed >> np.uint64(43)) * 2 + kind
    out[count], is_new = bucket, not is_seen[bucket]
    is_seen[bucket] = True
    return count + is_new


@inlined
def _add_spelling(word: np.ndarray, is_seen: np.ndarray, out: np.ndarray, count: int) -> int:
    """The runs of 3 to 5 characters in the word, with a space at each end."""
    for first in range(-1, len(word) - 1):
        hashed = _PRIME
        for at in range(first, min(first + 5, len(word) + 1)):
            hashed = _mix(hashed, word[at] if 0 <= at < len(word) else np.uint32(32))
            if at - first >= 2:
                count = _add(hashed, 1, is_seen, out, count)
    return count


@kernel(allocates=False)
def _hash_texts(
    points: np.ndarray,
    kinds: np.ndarray,
    ends: np.ndarray,
    spells: bool,
    is_seen: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each text's buckets to ``out``. ``ends``, of the texts, become those of the buckets."""
    at, count = 0, 0
    for text in range(len(ends)):
        first_bucket, previous, pair, run = count, np.uint64(0), np.uint64(0), 0
        while at < ends[text]:
            start, kind, token = at, kinds[points[at]], _mix(_PRIME, points[at])
            at += 1
            while kind == _LETTER and at < ends[text] and kinds[points[at]] == _LETTER:
                token = _mix(token, points[at])
                at += 1
            if kind == _SPACE:
                continue
            count = _add(token, 0, is_seen, out, count)
            run = run + 1 if kind == _IDEOGRAPH else 0
            if run >= 3:
                count = _add(_mix(pair * _PRIME, token), 0, is_seen, out, count)
            pair = _mix(previous * _PRIME + np.uint64(1), token)
            count, previous = _add(pair, 0, is_seen, out, count), token
            if spells and kind == _LETTER:
                count = _add_spelling(points[start:at], is_seen, out, count)
        for index in range(first_bucket, count):
            is_seen[out[index]] = False
        ends[text] = count


@kernel(allocates=False)
def _weigh(
    buckets: np.ndarray,
    starts: np.ndarray,
    known: np.ndarray,
    page_starts: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
) -> int:
    """Turn ``buckets`` and ``starts`` into a CSR matrix's indices, and fill in its ``values``."""
    count, at = 0, 0
    for row in range(1, len(starts)):
        first, of_words, of_letters = count, 0.0, 0.0
        for index in range(at, starts[row]):
            bucket = buckets[index]
            feature, stop = page_starts[bucket // _PAGE], page_starts[bucket // _PAGE + 1]
            while feature < stop and known[feature] < bucket:
                feature += 1
            if feature < stop and known[feature] == bucket:
                weight = weights[feature]
                # The sign holds the kind until the row is scaled.
                buckets[count], values[count] = feature, -weight if bucket % 2 else weight
                of_words += weight**2 * (1 - bucket % 2)
                of_letters += weight**2 * (bucket % 2)
                count += 1
        for index in range(first, count):
            values[index] /= np.sqrt(of_words) if values[index] > 0 else -np.sqrt(of_letters)
        at, starts[row] = starts[row], count
    return count
