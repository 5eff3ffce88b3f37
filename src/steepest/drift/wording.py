"""Each kind of change in a sentence. ``values`` are a sample of the column's new cells."""

import numpy as np
import polars as pl

from steepest.drift.columns import ColumnProfile, LevelProfile, NumberProfile
from steepest.report import count, number, percent
from steepest.report.formatting import column_value
from steepest.tables.encoding.columns import from_float64
from steepest.tables.series import value_counts
from steepest.tables.strings import quote_values


def value_text(profile: NumberProfile, value: float) -> str:
    if profile.column.kind in ("date", "time"):
        return str(from_float64(np.array([value]), profile.column).cast(pl.String)[0])[:16]
    return column_value(int(value) if value % 1 == 0 and abs(value) < 1e12 else value)


def gaps(profile: ColumnProfile, n_gaps: int, rows: int) -> str:
    before = percent(profile.gaps / profile.rows) if profile.gaps else "none"
    name = profile.column.name
    return f"{name!r} is missing in {_rows(n_gaps, rows)}, against {before} in training."


def only_gap_level(profile: LevelProfile, rows: int) -> str:
    name, level = profile.column.name, profile.column.gap_level
    before = percent(profile.counts.get(level, 0) / profile.rows)
    return f"{name!r} is missing or {level!r} in {_rows(rows, rows)}, against {before} in training."


def only_zeros(profile: NumberProfile, rows: int) -> str:
    return (
        f"{profile.column.name!r} is 0 in {_rows(rows, rows)}, against "
        f"{percent(profile.zeros / profile.rows)} in training. Were gaps filled with 0?"
    )


def unseen(profile: LevelProfile, values: pl.Series, n_unseen: int, rows: int) -> str:
    counts = value_counts(values)
    del counts[None]
    new = [level for level, _ in counts.most_common() if not profile.is_usual(level)]
    examples = f" ({quote_values(map(str, new), 3)})" if new else ""
    noun = "category" if profile.column.holds == "label" else "series"
    message = (
        f"{profile.column.name!r}: {_rows(n_unseen, rows)} hold{'s' * (rows == 1)} a {noun} that "
        f"training never saw{examples}."
    )
    # A level that was due in ten rows is hardly absent by chance.
    shares = zip(profile.levels, profile.shares, strict=False)
    gone = [str(one) for one, share in shares if one not in counts and share * len(values) >= 10]
    if gone and new:
        message += f" No row has {quote_values(gone, 3)} any more. Was a {noun} renamed?"
    return message


def outside(profile: NumberProfile, values: pl.Series, n_out: int, rows: int, is_far: bool) -> str:
    present, (low, high) = profile.present(values), profile.bounds
    beyond = np.maximum(low - present, present - high)
    span = f"{value_text(profile, low)} to {value_text(profile, high)}"
    return (
        f"{profile.column.name!r} is {'far ' * is_far}outside its training range, {span}, in "
        f"{_rows(n_out, rows)}, such as {value_text(profile, present[beyond.argmax()])}."
    )


def scale(profile: NumberProfile, values: pl.Series, factor: float) -> str:
    present = profile.present(values)
    new, old = (
        value_text(profile, np.quantile(np.abs(one), 0.5, method="lower"))
        for one in (present[present != 0], profile.quantiles)
    )
    return (
        f"{profile.column.name!r} is on another scale, {times(factor)}: a typical value is "
        f"{new}, against {old}. Has its unit changed?"
    )


def times(factor: float) -> str:
    size = number(max(factor, 1 / factor), 2).removesuffix(".0")
    return f"about {size} times {'larger' if factor > 1 else 'smaller'} than in training"


def swapped(name: str, other: str) -> str:
    return f"{name!r} has the values that {other!r} had in training. Were the two swapped?"


def shift(profile: ColumnProfile, values: pl.Series) -> str:
    name = profile.column.name
    if isinstance(profile, LevelProfile):
        shares = profile.shares_in(profile.bins(values))
        place = int(np.abs(shares - profile.shares).argmax())
        level = quote_values(map(str, profile.levels[place : place + 1])) or "a rare value"
        return (
            f"{name!r} is {level} in {percent(shares[place])} of the rows, against "
            f"{percent(profile.shares[place])} in training."
        )
    assert isinstance(profile, NumberProfile)
    # The value at which the two distributions are furthest apart.
    present, (support, before) = profile.present(values), profile.distribution
    cuts = np.union1d(support, present)
    new = present.searchsorted(cuts, "right") / len(present)
    old = before[support.searchsorted(cuts, "right")]
    place = int(np.abs(new - old).argmax())
    is_flag = profile.column.kind == "boolean"
    state = "true" if is_flag else f"above {value_text(profile, cuts[place])}"
    return (
        f"{name!r} is {state} in {percent(1 - new[place])} of the rows, against "
        f"{percent(max(1 - old[place], 0))} in training."
    )


def _rows(part: int, whole: int) -> str:
    if whole == 1:
        return "the row"
    return f"all {whole:,} rows" if part == whole else f"{part:,} of {count(whole, 'row')}"
