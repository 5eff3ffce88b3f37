"""Which spellings in a column of labels are one category, as different people type it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping

from steepest.tables.typing.words import fold

# Keys under ``fold``, for which F is "female" even where it stands for false.
_ANSWERS = ({"yes", "no"}, {"male", "female"}, {"t", "female"})
_FEW_ANSWERS = 6
_WORDS = re.compile(
    r"[^\W\d]{3,}\D*|.*[^\W\d]{3}.*[ _].*|.*[ _].*[^\W\d]{3}.*|[^\W\d_]*[^\x00-\x7f].*"
)


def respellings(levels: list[str], rows: Callable[[], Mapping[str, int]]) -> list[str]:
    """The rarer spellings of each level, such as ``male``, ``MALE`` and ``M`` beside ``Male``."""
    # One look at the whole shows that most columns have nothing to join.
    rough = unicodedata.normalize("NFKC", "\0".join(levels)).casefold().replace(".", "")
    if len(levels) > _FEW_ANSWERS and len(set("".join(rough.split()).split("\0"))) == len(levels):
        return []
    groups = defaultdict(list)
    for level in levels:
        groups[fold(level)].append(level)
    if len(groups) == len(levels):
        return []
    counted, rarer = rows(), []
    are_answers = len(groups) <= _FEW_ANSWERS and any(pair <= groups.keys() for pair in _ANSWERS)
    for key, spellings in groups.items():
        if len(spellings) == 1:
            continue
        *others, usual = sorted(spellings, key=counted.__getitem__)
        if are_answers and any(key in pair for pair in _ANSWERS):
            rarer += others
        elif max(map(len, spellings)) > 2 or (key == "no" and len(usual) > 1):
            is_word = key == "no" or _WORDS.fullmatch(key[:100])
            # Among other codes, N beside No and M beside Male may well mean something else.
            if is_word and min(map(len, spellings)) > 1 and not any(map(_is_code, spellings)):
                rarer += others
        elif not key.isdecimal() and len(set(usual.lower())) == len(usual):  # Aa is a genotype.
            # Short codes may differ by case on purpose. A slip is rare beside the usual spelling.
            rarer += others if all(5 * counted[one] <= counted[usual] for one in others) else []
    return rarer


def _is_code(spelling: str) -> bool:
    """Whether its case has a meaning, as in kWh or AaBb but not in McDonald or iPhone."""
    return bool(re.search("[a-z][A-Z]", spelling)) and not re.search("[a-z]{3}", spelling)
