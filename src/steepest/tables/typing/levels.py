"""Find the labels that are spelling variants of one category."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping

from steepest.tables.strings import label_key

# As keys from ``label_key``, which maps F to "female" even where it stands for false.
_BINARY_ANSWERS = ({"yes", "no"}, {"male", "female"}, {"t", "female"})
_MAX_ANSWERS = 6
_WORDS = re.compile(
    r"[^\W\d]{3,}\D*|.*[^\W\d]{3}.*[ _].*|.*[ _].*[^\W\d]{3}.*|[^\W\d_]*[^\x00-\x7f].*"
)


def spelling_variants(
    levels: list[str], count_levels: Callable[[], Mapping[str, int]]
) -> list[str]:
    """The rarer spellings of each level, such as ``male``, ``MALE`` and ``M`` beside ``Male``."""
    # A cheap test on the joined string shows that most columns have no variants.
    normalised = unicodedata.normalize("NFKC", "\0".join(levels)).casefold().replace(".", "")
    n_distinct = len(set("".join(normalised.split()).split("\0")))
    if n_distinct == len(levels) > _MAX_ANSWERS:
        return []
    groups = defaultdict(list)
    for level in levels:
        groups[label_key(level)].append(level)
    if len(groups) == len(levels):
        return []
    frequency, variants = count_levels(), []
    answers = set().union(*_BINARY_ANSWERS)
    has_pair = len(groups) <= _MAX_ANSWERS and any(pair <= {*groups} for pair in _BINARY_ANSWERS)
    for key, spellings in groups.items():
        if len(spellings) == 1:
            continue
        *others, usual = sorted(spellings, key=frequency.__getitem__)
        if has_pair and key in answers:
            variants += others
        elif max(map(len, spellings)) > 2 or (key == "no" and len(usual) > 1):
            is_word = key == "no" or _WORDS.fullmatch(key[:100])
            # Among other codes, N beside No and M beside Male may well mean something else.
            has_initial = min(map(len, spellings)) <= 1
            if is_word and not (has_initial or any(map(_is_case_sensitive, spellings))):
                variants += others
        elif not key.isdecimal() and len(set(usual.lower())) == len(usual):  # Aa is a genotype.
            # Short codes may differ by case on purpose. A typo is rare beside the usual spelling.
            are_typos = all(5 * frequency[other] <= frequency[usual] for other in others)
            variants += others if are_typos else []
    return variants


def _is_case_sensitive(spelling: str) -> bool:
    """Whether its case has a meaning, as in kWh or AaBb but not in McDonald or iPhone."""
    return bool(re.search("[a-z][A-Z]", spelling)) and not re.search("[a-z]{3}", spelling)
