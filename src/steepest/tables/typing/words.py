"""What single cells and column names say: missing words, truth values, tidy spellings."""

import re
import unicodedata
from collections.abc import Iterable

_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
_OTHER_ERRORS = "#nv #wert! #zahl! #bezug! #valeur! #nombre! #n/d #¡valor! #¡div/0! #error!"
# Nobody names a category like this.
ALWAYS_MISSING = frozenset(("?", "NaN", "nan", "NaT", "<NA>", "\\N", "NULL", *_ERRORS))
# Missing among numbers and dates, but a possible category: NA is Namibia, and "no alley".
_NO_VALUE = (
    "na n/a n.a. n.a n.d. none nil missing unknown - -- --- – — . .. ... … / : 无 未知 缺失 空 "
    ".a .b .c .d"  # Stata's.
)
MISSING_NUMBERS = frozenset(
    (*_NO_VALUE.split(), *_OTHER_ERRORS.split(), *map(str.casefold, ALWAYS_MISSING))
)
# What R, pandas and databases write for a gap. In new rows it is one, unless it is a known level.
GAPS = frozenset(("na", "n/a", "none", "null"))
TRUTH = {"true": True, "false": False}
LOOSE_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "是"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "否"), False),
}
# Scripts that put no spaces between words: kana and Chinese characters.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# How a cell begins that a spreadsheet would run. In a CSV file an apostrophe before it stops that.
FORMULA = r"(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_INVISIBLE = {0: None, 0x200B: None, 0xFEFF: None, 0xA0: " ", 0x202F: " "}
_INITIALS = {"y": "yes", "n": "no", "m": "male", "f": "female"}
_WHOLE = re.compile(r"([+-]?)0*([0-9]+)(?:\.0*)?")


def tidy(cell: str) -> str:
    """The cell without the differences that a reader cannot see."""
    if cell.isascii():
        return cell.replace("\0", "").strip()
    return unicodedata.normalize("NFC", cell.translate(_INVISIBLE)).strip()


def looks_missing(cell: str) -> bool:
    """Whether a tidy cell is a way to say that there is no number or date."""
    return not cell or cell.casefold() in MISSING_NUMBERS


def fold(label: str) -> str:
    """One key for spellings of one thing: ``Male``, ``MALE.`` and ``M``; ``020`` and ``20.0``."""
    label = label if label.isascii() else unicodedata.normalize("NFKC", label)
    if label < ":" and (whole := _WHOLE.fullmatch(label)):
        return whole[1].strip("+") + whole[2]
    key = " ".join(label.casefold().rstrip(".").split())
    return _INITIALS.get(key, key)


def fold_name(name: str) -> str:
    """R turns spaces into points, and databases into underscores."""
    return re.sub(r"[\s_.]+", " ", tidy(name).casefold())


def name_words(name: str) -> list[str]:
    """``"userID_2"`` gives ``["user", "id", "2"]``."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def column_names(cells: Iterable[str | None]) -> list[str]:
    """Tidy and distinct names; a column without one is called after its position."""
    wanted = [
        " ".join(tidy(cell or "").split()) or f"column_{position}"
        for position, cell in enumerate(cells, 1)
    ]
    if len(set(wanted)) == len(wanted):
        return wanted
    taken, repeats, names = set(wanted), dict.fromkeys(wanted, 0), []
    for name in wanted:
        repeats[name] += 1
        if repeats[name] > 1:
            while f"{name}_{repeats[name]}" in taken:
                repeats[name] += 1
            name = f"{name}_{repeats[name]}"
            taken.add(name)
        names.append(name)
    return names


def quoted(values: Iterable[object], most: int = 4) -> str:
    """The first few values for a message, cut short and with control characters escaped."""
    texts = [str(value) for value in values]
    shown = ", ".join(repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:most])
    return shown + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
