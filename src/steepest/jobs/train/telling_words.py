"""The words of each text that move the model most, and their part of the report."""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from sklearn.base import clone

from steepest.model_selection.dataset import Dataset, subsample
from steepest.models.blend import Blend
from steepest.models.ngrams import MAX_CHARACTERS, Ngrams, TextScores
from steepest.models.target import Target
from steepest.report import Block, ReportTable
from steepest.tables.strings import CJK

_MAX_TEXTS, _MAX_PHRASES = 3000, 5000
_MIN_TEXTS = 5  # A rarer word tells little, and might tell who wrote it.
_MAX_WORDS, _MAX_CLASSES_SHOWN = 12, 12
_TOKEN = rf"[{CJK}]+|[[\w']--[_{CJK}]]+"
_UNSPACED = re.compile(f"[{CJK}]")


@dataclass(frozen=True)
class TellingWords:
    column: str
    towards: str  # A class, or "higher" or "lower".
    words: list[str]  # The strongest first.


def find_telling_words(
    blend: Blend, spare: TextScores | None, rows: Dataset, target: Target
) -> list[TellingWords]:
    """The common words and pairs that, alone, the linear model of the n-grams scores highest.

    If no member of the ``blend`` has such a model, the ``spare`` one is fitted.
    """
    found, sample = [], subsample(np.arange(len(rows)), _MAX_TEXTS)
    for ngrams, coefficients, classes in _linear_models(blend, spare, rows.take(sample)):
        texts = rows.frame[ngrams.column].gather(sample).drop_nulls()
        texts = texts.str.head(MAX_CHARACTERS).str.normalize("NFKC").str.to_lowercase()
        phrases = map(_phrases, texts.str.extract_all(_TOKEN).to_list())
        counts = collections.Counter(itertools.chain.from_iterable(phrases))
        common = [one for one, count in counts.most_common(_MAX_PHRASES) if count >= _MIN_TEXTS]
        scores = ngrams.of_texts(common) @ coefficients.T
        scores = np.hstack([-scores, scores]) if len(coefficients) == 1 else scores
        names = ["lower", "higher"] if target.classes is None else target.classes[classes].tolist()
        for name, own in zip(names, scores.T, strict=False):
            ranked = [common[at] for at in np.argsort(-own, kind="stable") if own[at] > 0]
            found += [TellingWords(ngrams.column, str(name), _distinct(ranked))] if ranked else []
    return found


def _linear_models(
    blend: Blend, spare: TextScores | None, rows: Dataset
) -> Iterator[tuple[Ngrams, np.ndarray, np.ndarray | None]]:
    """For each text, from the weightiest member that reads it: coefficients, and their classes."""
    texts: list[Ngrams] = []
    for member in sorted(blend.members, key=lambda one: one.weight):
        for generator in member.pipeline.generators:
            if isinstance(generator, TextScores):
                texts, learner = generator.ngrams_, generator.learner_
            elif isinstance(generator, Ngrams):
                texts, learner = cast(Any, member.pipeline.generators), member.pipeline.learner
    if spare and not texts:
        fitted = clone(spare).fit(rows.frame, rows.y, rows.weights)
        texts, learner = fitted.ngrams_, fitted.learner_
    # The n-grams are the last of the learner's features.
    start = -sum(len(one.buckets_) for one in texts)
    for one in texts:
        coefficients = np.atleast_2d(learner.coef_)[:, start:][:, : len(one.buckets_)]
        yield one, coefficients, getattr(learner, "classes_", None)
        start += len(one.buckets_)


def _phrases(tokens: list[str]) -> list[str]:
    """A text's words and pairs of words; in a script without spaces, its pairs of characters."""
    phrases, previous = [], ""
    for token in tokens:
        if _UNSPACED.match(token):
            phrases += [token[at : at + 2] for at in range(max(len(token) - 1, 1))]
            previous = ""
        else:
            phrases += [token, f"{previous} {token}".strip()]
            previous = token
    return [*dict.fromkeys(phrases)]


def _distinct(ranked: list[str]) -> list[str]:
    """The first few that share no word with an earlier one, as "very good" does with "good"."""
    chosen, used = list[str](), set[str]()
    for phrase in ranked:
        if len(chosen) < _MAX_WORDS and used.isdisjoint(phrase.split()):
            chosen.append(phrase)
            used.update(phrase.split())
    return chosen


def telling_word_blocks(found: list[TellingWords]) -> list[Block]:
    blocks: list[Block] = []
    for column, group in itertools.groupby(found, lambda one: one.column):
        rows = [[one.towards, ", ".join(one.words)] for one in group]
        note = f"Each is in {_MIN_TEXTS} texts or more. The strongest come first."
        if len(rows) > _MAX_CLASSES_SHOWN:
            note += f" {len(rows) - _MAX_CLASSES_SHOWN} more classes are in result.json."
        title = f"Telling words in {column}"
        blocks.append(ReportTable(["Towards", "Words"], rows[:_MAX_CLASSES_SHOWN], title, note))
    return blocks
