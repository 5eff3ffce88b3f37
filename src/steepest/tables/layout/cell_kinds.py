"""What a single cell looks like, which is enough to tell names and remarks from data."""

import functools

from steepest.tables.strings import BOOLEANS, looks_missing
from steepest.tables.typing.dates import looks_like_date, looks_like_time
from steepest.tables.typing.numbers import parse_number


@functools.lru_cache(4096)
def cell_kind(cell: str) -> str:
    """One of "number", "date", "time", "boolean" and "word"; empty for a missing cell."""
    if looks_missing(cell):
        return ""
    if cell.isalpha():
        return "boolean" if cell.casefold() in BOOLEANS else "word"
    if ":" in cell and looks_like_time(cell):
        return "time"
    if number := parse_number(cell):  # Names such as "10 years" and "<5k" count as words.
        return "word" if (number.multiplier + number.unit)[-1:].isalpha() else "number"
    return "date" if looks_like_date(cell) else "time" if looks_like_time(cell) else "word"


def is_word(cell: str) -> bool:
    return cell_kind(cell) == "word"


def is_value(cell: str) -> bool:
    return cell_kind(cell) not in ("word", "")
