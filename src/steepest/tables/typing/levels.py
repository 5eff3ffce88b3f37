"""The levels of a column of labels, and whether it is a category, free text or an id."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from steepest.tables.series import strided_sample
from steepest.tables.strings import CJK, NULL_TOKENS, label_key

_ANSWERS = ({"yes", "no"}, {"male", "female"})  # ``label_key`` gives these for their initials too.
_TOKEN = re.compile(f"[{CJK}]{{1,2}}|[^\\s|{CJK}]+")
_CODE = re.compile(".$|[A-Z]{2}[a-z]")
_LETTERS = re.compile(r"(?<![^\W_])[^\W\d_]{3,}(?![^\W_])")


def are_words(levels: Sequence[str]) -> bool:
    """Whether the levels are mostly words, whose case is a matter of typing, and not codes."""
    if len(levels) <= 20 and _are_answers(map(label_key, levels)):
        return True
    sample = levels[:: len(levels) // 50 + 1]
    return 2 * sum(map(_has_word, sample)) >= len(sample)


def _are_answers(keys: Iterable[str]) -> bool:
    return set(keys) - NULL_TOKENS in _ANSWERS


def _has_word(level: str) -> bool:
    """Unlike mW, Aaa or AaBb, a word has several letters and is cased in a usual way."""
    return any(
        len(set(word.casefold())) > 2 and word in (word.lower(), word.upper(), word.title())
        for word in _LETTERS.findall(level, 0, 100)
    )


def usual_spellings(levels: list[str], count_levels: Callable[[], Mapping[str, int]]) -> list[str]:
    """A column of words, less the rarer spellings of each, such as ``male`` beside ``Male``."""
    spellings = defaultdict(list)
    for level in levels:
        spellings[label_key(level)].append(level)
    if len(spellings) == len(levels):
        return levels
    rows, usual = count_levels(), []
    are_answers = _are_answers(spellings)
    for key, variants in spellings.items():
        # Even among words, M may differ from Male, MBps from Mbps, and 07 from 7.
        has_case = key != key.upper() and (len(set(key)) > 2 or key == "no")
        words = [one for one in variants if are_answers or (has_case and not _CODE.match(one))]
        usual += [one for one in variants if one not in words]
        usual += [max(words, key=rows.__getitem__)] if words else []
    return sorted(usual)


def is_free_text(labels: pl.Series, n_levels: int) -> bool:
    """Whether a sample of the labels are lists such as Comedy|Drama, sentences, or many phrases."""
    sample, count = strided_sample(labels, 100 if len(labels) > 1000 else 30), labels.count()
    n_words = np.array([len(_TOKEN.findall(cell, 0, 500)) for cell in sample])
    are_lists = np.mean(["|" in cell for cell in sample]) >= 0.2
    are_sentences = n_words.mean() >= 4 and n_levels > min(100, max(15, 0.2 * count))
    are_phrases = np.mean(n_words > 1) >= 0.5 and n_levels >= max(20, 0.5 * count)
    return bool(are_lists or are_sentences or are_phrases)
