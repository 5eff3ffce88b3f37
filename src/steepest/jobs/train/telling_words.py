"""The words of each text that move the model most, and their part of the report."""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.base import clone

from steepest.model_selection.dataset import Dataset, subsample
from steepest.models.blend import Blend
from steepest.models.ngrams import MAX_CHARACTERS, Ngrams, TextScores
from steepest.models.target import Target
from steepest.report import Block, ReportTable
from steepest.tables.strings import CJK

_MAX_TEXTS, _MIN_Z = 3000, 3.5  # Chance seldom gives one of thousands of phrases this much.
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
    """Words and pairs that the n-grams' linear model scores high alone, and the rows bear out.

    If no member of the ``blend`` has such a model, the ``spare`` one is fitted.
    """
    found, rows = [], rows.take(subsample(np.arange(len(rows)), _MAX_TEXTS))
    for ngrams, coefficients, classes in _linear_models(blend, spare, rows):
        phrases, has = _common_phrases(rows.frame[ngrams.column])
        scores, evidence = ngrams.of_texts(phrases) @ coefficients.T, _z_scores(has, rows)
        if len(coefficients) == 1:
            scores = np.hstack([-scores, scores])
        evidence = np.hstack([-evidence, evidence]) if classes is None else evidence[:, classes]
        names = ["lower", "higher"] if target.classes is None else target.classes[classes].tolist()
        for name, own in zip(names, (scores * evidence * (evidence > _MIN_Z)).T, strict=False):
            ranked = [phrases[at] for at in np.argsort(-own, kind="stable") if own[at] > 0]
            found += [TellingWords(ngrams.column, str(name), _distinct(ranked))] if ranked else []
    return found


def _common_phrases(texts: pl.Series) -> tuple[list[str], sparse.csr_array]:
    """The phrases, and (phrases, texts): 1 where a text has one."""
    texts = texts.fill_null("").str.head(MAX_CHARACTERS).str.normalize("NFKC").str.to_lowercase()
    holders = collections.defaultdict(list)
    for row, tokens in enumerate(texts.str.extract_all(_TOKEN).to_list()):
        for phrase in _phrases(tokens):
            holders[phrase].append(row)
    common = [phrase for phrase, rows in holders.items() if len(rows) >= _MIN_TEXTS]
    columns = np.array([row for phrase in common for row in holders[phrase]], np.int64)
    starts = np.cumsum([0, *(len(holders[phrase]) for phrase in common)])
    return common, sparse.csr_array(
        (np.ones(len(columns)), columns, starts), (len(common), len(texts))
    )


def _z_scores(has: sparse.csr_array, rows: Dataset) -> np.ndarray:
    """(phrases, outputs): how far the texts with a phrase differ from the others."""
    outcomes, counts = rows.outcomes(np.arange(len(rows))), has.sum(axis=1)[:, None]
    errors = outcomes.std(axis=0) * np.sqrt(counts * (1 - counts / len(rows)))
    return (
        has
        @ (outcomes - outcomes.mean(axis=0))
        / np.maximum(errors, 1e-9 * np.abs(outcomes).max() + 1e-300)
    )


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
            note += f" result.json has all {len(rows)} classes."
        title = f"Telling words in {column}"
        blocks.append(ReportTable(["Towards", "Words"], rows[:_MAX_CLASSES_SHOWN], title, note))
    return blocks
