"""Format numbers, counts, lists and untrusted text for display."""

import math
import re
from collections.abc import Iterable
from numbers import Integral, Real

# Control characters drive terminals, and the direction overrides reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float, digits: int = 3) -> str:
    """``value`` to ``digits`` significant digits, with its whole part never rounded away."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if not math.isfinite(value):
        return "–" if math.isnan(value) else f"{value}"
    if value == 0:
        return "0"
    if not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def column_value(value: float, digits: int = 3) -> str:
    """A value of a user's column. It may be a year, so four digits get no comma."""
    text = number(value, digits)
    return text.replace(",", "") if abs(value) < 10_000 else text


def score_number(value: float) -> str:
    """A score of at most 1: three decimals, or up to five if it would round to 1."""
    if not abs(value) <= 1:
        return number(value)
    decimals = next((places for places in (3, 4, 5) if round(value, places) < 1), 3)
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def percent(share: float) -> str:
    """0.314 as ``31%``. A share that is not 0 or 1 is never shown as 0% or 100%."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < abs(share) < 0.0995 or 0.99 < share < 1 else f"{share:,.0%}"


def count(n: int, noun: str, plural: str = "") -> str:
    """``1 row`` or ``2,930 rows``."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def listed(names: Iterable[object], limit: int = 5) -> str:
    """``a, b and c``, or the first few and how many more there are."""
    shown = [str(name) for name in names]
    if len(shown) > limit:
        shown[limit - 1 :] = [f"{len(shown) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def printable(text: object) -> str:
    """``text`` with control characters and direction overrides written as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def shortened(text: object, width: int) -> str:
    """One line of at most ``width`` cells, where a Chinese character takes two."""
    from rich.cells import cell_len, set_cell_size

    line = " ".join(printable(text).split())
    return line if cell_len(line) <= width else set_cell_size(line, width - 1).rstrip() + "…"


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def cell_text(value: object) -> str:
    """A table's cell: numbers are rounded, and a missing value is a dash."""
    if value is None:
        return "–"
    return number(value, 4) if is_number(value) else printable(value)  # type: ignore[arg-type]
