"""Units of measurement and of money, and the factors between them that are certain."""

import functools
import re
from collections import Counter

CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₫฿₪₦₱]|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|AUD|CAD|SEK|NOK|DKK|PLN"
    r"|Rs\.?|kr\.?|元)"
)
MULTIPLIERS = {
    **dict.fromkeys(("k", "K", "thousand", "千"), 1e3),
    **dict.fromkeys(("M", "mn", "Mio", "Mio.", "million"), 1e6),
    **dict.fromkeys(("B", "bn", "billion"), 1e9),
    "万": 1e4,
    "亿": 1e8,
}
DURATION = "h:mm:ss"  # The unit of a cell such as 30:00:00, whose value is in seconds.
SCALED = "multiples"  # Of a column in which 1.2k is 1200.
PER_CENT = "per cent"  # Of a column in which 12% is 12. Under the unit "%" it is 0.12.
_PREFIXES = {"n": 1e-9, "µ": 1e-6, "μ": 1e-6, "m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_OTHER_SIZES: dict[str, dict[str, float]] = {
    "m²": {"m²": 1, "㎡": 1, "cm²": 1e-4, "km²": 1e6, "ha": 1e4},
    "g": {"t": 1e6, "lb": 453.59237, "oz": 28.349523125, "克": 1, "千克": 1e3, "公斤": 1e3},
    "m": {"cm": 0.01, "in": 0.0254, "ft": 0.3048, "mi": 1609.344, "厘米": 0.01, "米": 1},
    "L": {"cL": 0.01, "dL": 0.1},
    "s": {DURATION: 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
    | {"h": 3600, "hr": 3600, "hour": 3600, "day": 86_400, "week": 604_800},
    "month": {"month": 1, "year": 12, "yr": 12},
    "km/h": {"km/h": 1, "mph": 1.609344},
    "°C": {"°C": 1, "℃": 1},
    "€": {"€": 1, "EUR": 1},
    "£": {"£": 1, "GBP": 1},
}
# Each unit's base unit, and its size in that.
_SIZES = {
    prefix + base: (base, size)
    for base in ("g", "m", "L", "s", "W", "Wh", "J", "V", "A", "Hz", "Pa", "N", "Ω")
    for prefix, size in _PREFIXES.items()
    if size < 1e6 or base not in "gmLs"
} | {unit: (base, size) for base, sizes in _OTHER_SIZES.items() for unit, size in sizes.items()}
# These convert to nothing: a kilobyte has 1,000 or 1,024 bytes, and temperatures are offset.
_SIZES |= {unit: (unit, 1) for unit in ["KB", "MB", "GB", "TB", "Kb", "Mb", "Gb", "°F", "%"]}
_N_SPELLINGS = Counter(map(str.lower, _SIZES))
_BY_LOWER_CASE = {unit.lower(): _SIZES[unit] for unit in _SIZES if _N_SPELLINGS[unit.lower()] == 1}


@functools.lru_cache(1000)
def _size(unit: str) -> tuple[str, float] | None:
    """KG and kgs are kg, since nothing else is spelled so. mw could be mW or MW."""
    return _SIZES.get(unit) or (_BY_LOWER_CASE.get(_singular(unit)) if len(unit) > 1 else None)


def _singular(unit: str) -> str:
    return unit.lower().removesuffix("s" * (len(unit) > 2))


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(CURRENCY, unit))


def is_known(unit: str) -> bool:
    """Whether this is surely a unit, and not just any word after a number."""
    return bool(_size(unit)) or is_currency(unit) or "/" in unit


def factor(unit: str, target: str) -> float | None:
    """What to multiply by, to go from ``unit`` to ``target``; None if that is not certain."""
    own, other = _size(unit), _size(target)
    if own and other:
        return own[1] / other[1] if own[0] == other[0] else None
    is_same_word = unit.isalpha() and len(unit) > 3 and _singular(unit) == _singular(target)
    return 1.0 if unit == target or is_same_word else None
