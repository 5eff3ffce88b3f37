"""What columns of users, items, ratings and titles are usually called."""

import re
from collections.abc import Iterable

import polars as pl

from steepest.tables import Table
from steepest.tables.typing.words import name_words

AMOUNTS = "count plays playcount quantity qty clicks views purchases listens weight 次数 数量"
_NAMES = {
    "user": "user uid customer member reviewer visitor client reader listener person student "
    "account player session 用户 客户 会员",
    "item": "item iid product movie film book isbn asin sku song track place restaurant business "
    "article video joke game anime artist course recipe stock title 商品 物品 电影 产品 图书",
    "rating": "rating ratings score stars overall rate liked like clicked click engaged label "
    f"评分 打分 {AMOUNTS}",
    "time": "timestamp time datetime date ts 时间戳 时间 日期",
    "title": "title name 标题 名称 片名 书名",
    "category": "genres genre categories category cuisine rcuisine tags type 类型 类别 分类",
}
_ID_ENDING, _NAME_ENDING = (
    re.compile("(id|code|key|no|number|编号)$"),
    re.compile("(name|title|名称?)$"),
)


def recognise(role: str, names: Iterable[str]) -> str | None:
    """The column most usually called so: ``userId`` before ``user``, before ``user_name``."""
    usual, ranked = _NAMES[role].split(), []
    for name in names:
        words = name_words(name)
        whole = "".join(words)
        forms = [whole, *words[-1:]]
        if role == "time" and words[-1:] == ["time"]:  # watch_time is how long, not when.
            forms = [whole]
        if role in ("user", "item"):
            stem = _ID_ENDING.sub("", whole)
            forms = [stem if stem != whole else "", whole, _NAME_ENDING.sub("", whole)]
        ranked += [(at, usual.index(form), name) for at, form in enumerate(forms) if form in usual]
    return min(ranked, key=lambda one: one[:2])[2] if ranked else None


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"column_\d+|Unnamed: \d+", name))


def id_column(table: Table, name: str) -> pl.Series:
    """Whole numbers as numbers, and anything else as written: ids have no markers or respelling."""
    typed = table.frame[name]
    if typed.dtype == pl.Int64 and not typed.null_count() and not table.schema[name].unit:
        return typed
    return table.cells[name]
