"""Rules for single strings: missing-value tokens, booleans, and normalised labels and names."""

import re
import unicodedata
from collections.abc import Iterable

_EXCEL_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
_LOCALISED_EXCEL_ERRORS = (
    "#nv #wert! #zahl! #bezug! #valeur! #nombre! #n/d #¡valor! #¡div/0! #error!"
)
# These are never the name of a category.
ALWAYS_MISSING = frozenset(("?", "NaN", "nan", "NaT", "<NA>", "\\N", "NULL", *_EXCEL_ERRORS))
# Missing among numbers and dates, but a possible category: NA is also Namibia.
_PLACEHOLDERS = (
    "na n/a n.a. n.a n.d. none nil missing unknown - -- --- – — . .. ... … / : 无 未知 缺失 空 "
    ".a .b .c .d"  # Stata's.
)
_MISSING_TOKENS = frozenset(
    (*_PLACEHOLDERS.split(), *_LOCALISED_EXCEL_ERRORS.split(), *map(str.casefold, ALWAYS_MISSING))
)
# What R, pandas and databases write for null. Missing in new rows, unless it is a known level.
NULL_TOKENS = frozenset(("na", "n/a", "none", "null"))
BOOLEANS = {"true": True, "false": False}
LOOSE_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "是"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "否"), False),
}
# Scripts that put no spaces between words: kana and Chinese characters.
CJK = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# The start of a cell that a spreadsheet would run as a formula.
FORMULA_START = r"(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_INVISIBLE = {0: None, 0x200B: None, 0xFEFF: None, 0xA0: " ", 0x202F: " "}
_INITIALS = {"y": "yes", "n": "no", "m": "male", "f": "female"}
_NUMBER = re.compile(r"([+-]?)0*([0-9]+)(\.[0-9]*)?")


def clean_cell(cell: str) -> str:
    """The cell in Unicode NFC, without invisible characters and surrounding spaces."""
    if cell.isascii():
        return cell.replace("\0", "").strip()
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def looks_missing(cell: str) -> bool:
    """Whether a cleaned cell stands for a missing number or date."""
    return not cell or cell.casefold() in _MISSING_TOKENS


def label_key(label: str, exact_case: bool = False) -> str:
    """A key that variants of a label share: ``Male``, ``MALE.`` and ``M``; ``020`` and ``20.0``."""
    label = label if label.isascii() else unicodedata.normalize("NFKC", label)
    if label < ":" and (number := _NUMBER.fullmatch(label)):
        return number[1].strip("+") + number[2] + (number[3] or "").rstrip("0").rstrip(".")
    key = " ".join(label.rstrip(".").split())
    return key if exact_case else _INITIALS.get(key.casefold(), key.casefold())


def name_key(name: str) -> str:
    """A key for matching column names. R turns spaces into dots, and databases into underscores."""
    return re.sub(r"[\s_.]+", " ", clean_cell(name).casefold())


def name_words(name: str) -> list[str]:
    """``"userID_2"`` gives ``["user", "id", "2"]``."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def column_names(cells: Iterable[str | None]) -> list[str]:
    """Cleaned, unique names. A column without one is named after its position."""
    cleaned = [
        " ".join(clean_cell(cell or "").split()) or f"column_{position}"
        for position, cell in enumerate(cells, 1)
    ]
    if len(set(cleaned)) == len(cleaned):
        return cleaned
    taken, repeats, names = set(cleaned), dict.fromkeys(cleaned, 0), []
    for name in cleaned:
        repeats[name] += 1
        if repeats[name] > 1:
            while f"{name}_{repeats[name]}" in taken:
                repeats[name] += 1
            name = f"{name}_{repeats[name]}"
            taken.add(name)
        names.append(name)
    return names


def quote_values(values: Iterable[object], limit: int = 4) -> str:
    """The first few values for a message, cut short and with control characters escaped."""
    texts = [str(value) for value in values]
    cut_short = [text if len(text) <= 40 else text[:37] + "..." for text in texts[:limit]]
    shown = ", ".join(map(repr, cut_short))
    return shown + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")
