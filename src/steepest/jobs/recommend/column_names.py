"""Recognise the columns of users, items, ratings and titles by their usual names."""

import re
from collections.abc import Iterable

import polars as pl

from steepest.recommend.ids import is_missing_id
from steepest.tables import Table
from steepest.tables.strings import name_words

AMOUNT_NAMES = "count plays playcount quantity qty clicks views purchases listens weight 次数 数量"
_NAMES_BY_ROLE = {
    "user": "user uid customer member reviewer visitor client reader listener person student "
    "account player session 用户 客户 会员",
    "item": "item iid product movie film book isbn asin sku song track place restaurant business "
    "article video joke game anime artist course recipe stock title 商品 物品 电影 产品 图书",
    "rating": "rating ratings score stars overall rate liked like clicked click engaged label "
    f"评分 打分 {AMOUNT_NAMES}",
    "time": "timestamp time datetime date ts 时间戳 时间 日期",
    "title": "title name 标题 名称 片名 书名",
    "category": "genres genre categories category cuisine rcuisine tags type 类型 类别 分类",
}
_ID_SUFFIX = re.compile("(id|code|key|no|number|编号)$")
_NAME_SUFFIX = re.compile("(name|title|名称?)$")


def find_column(role: str, names: Iterable[str]) -> str | None:
    """The name that best suits ``role``: ``userId`` before ``user``, before ``user_name``."""
    usual, matches = _NAMES_BY_ROLE[role].split(), []
    for name in names:
        words = name_words(name)
        joined = "".join(words)
        forms = [joined, *words[-1:]]
        if role == "time" and words[-1:] == ["time"]:  # watch_time is a duration.
            forms = [joined]
        if role in ("user", "item"):
            stem = _ID_SUFFIX.sub("", joined)
            forms = [stem if stem != joined else "", joined, _NAME_SUFFIX.sub("", joined)]
        for priority, form in enumerate(forms):
            if form in usual:
                matches.append(((priority, usual.index(form)), name))
    return min(matches, key=lambda match: match[0])[1] if matches else None


def is_amount(name: str) -> bool:
    return "".join(name_words(name)[-1:]) in AMOUNT_NAMES.split()


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+|Unnamed: \d+", name))


def id_column(table: Table, name: str) -> pl.Series:
    """Integers as typed, and anything else as written: type inference must not alter an id."""
    typed, cells = table.frame[name], table.cells[name]
    if typed.dtype != pl.Int64 or table.schema[name].unit:
        return cells
    return typed if is_missing_id(cells.filter(typed.is_null())).all() else cells
