"""What a column's name suggests. It is asked only where the values fit two kinds equally well."""

import re

from steepest.tables.strings import name_words

# Each of these matches the words of a name, joined by spaces.
_ID = re.compile(
    r"id .*|(.* )?(ids?|uu?id|guid|pid|rownames|sku)|unnamed 0.*|(index )?level 0"
    r"|.*(user|customer|client|item|order|product|patient|member|account|record|case|row)id"
    r"|.*(编号|序号|编码|代码|单号|学号|工号|卡号)"
)
_SERIAL = re.compile(r"(.* )?(key|idx|index|no|nr|number|serial|row|order|#)")
_STEP = re.compile(
    r"(.* )?([tx]|time(stamp)?|(step|period|year|yr|month|week|day|hour|minute|second|epoch"
    r"|trial)s?|sec|age|rank|size|depth|length|年份?|月份?|年龄|天数?)( .*)?"
)
_DATE = re.compile(
    r"date .*|(.* )?(?<!to )((birth|start|end|order|due|ship)?date|dob|birthday|datetime)|.*日期"
    r"|day|datum|fecha|born|joined|created|hired|\w+ (at|on)"
)


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(" ".join(name_words(name))))


def named_like_id(name: str) -> bool:
    return name == "...1" or _matches(_ID, name)


def named_like_serial(name: str) -> bool:
    """Such as invoice_no. Measures have such names too: price_index, reynolds_number."""
    return _matches(_SERIAL, name)


def named_like_step(name: str) -> bool:
    """Such as day or x, which count up just as a row number does."""
    return _matches(_STEP, name)


def named_like_date(name: str) -> bool:
    return _matches(_DATE, name)


def starts_with_index(names: list[str]) -> bool:
    """pandas gives its index no name, and R calls it X."""
    is_unnamed = names[0] == "column_1" and names[1] != "column_2"
    return is_unnamed or (names[0] == "X" and not {"Y", "y"} & {*names})
