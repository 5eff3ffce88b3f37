"""Polars' CSV parser, for files whose quotes are proper.

Typing starts from text cells. Where the first rows show that the text could only be read as plain
numbers or truth values, the parser makes those directly, in half the time and memory.
"""

import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.threads import map_threads
from steepest.tables.series import nulls

# These match a column's cells, joined by line feeds.
_INTEGERS = re.compile(r"[-0-9\n]*")
_FLOATS = re.compile(r"[-0-9.e\n]*")
_TRUTHS = re.compile(r"(?i)(?:true|false|\n)*")
_DECIMAL_POINT = re.compile(r"(?m)\.(?:[0-9]{1,2}|[0-9]{4,})$|^-?0\.")
_BLOCK = 2**19  # Bytes scanned at a time, which stay in the cache.


def plain_types(
    data: bytes, delimiter: str, rows: Sequence[list[str]], text: Container[int]
) -> dict[int, Any]:
    """The parser's type for each column that needs no text, by position, given the first rows."""
    types: dict[int, Any] = {}
    for position, cells in enumerate(zip(*(row for row in rows if row), strict=False)):
        joined = "\n".join(cells)
        if position in text or not joined.strip():
            continue
        if _DECIMAL_POINT.search(joined):
            if _FLOATS.fullmatch(joined):
                types[position] = pl.Float64
        elif _INTEGERS.fullmatch(joined) and not re.search("[0-9]-|-(?![0-9])|[0-9]{19}", joined):
            types[position] = pl.Int64
        elif _TRUTHS.fullmatch(joined):
            types[position] = pl.Boolean
    if pl.Int64 in types.values() and _has_leading_zero(data, delimiter):
        return {position: dtype for position, dtype in types.items() if dtype != pl.Int64}
    return types


def _has_leading_zero(data: bytes, delimiter: str) -> bool:
    """Whether some cell begins like 0150, which the parser would turn into 150."""
    codes = np.frombuffer(data, np.uint8)
    openers = (ord(delimiter), ord("\n"), ord('"'))

    def found_in(start: int) -> bool:
        block = codes[start : start + _BLOCK + 2]
        before, zero = block[:-2], block[1:-1] == ord("0")
        zero &= block[2:] - ord("0") < 10
        # One comparison passes the usual openers, and rules out digits, points and letters.
        zero &= (
            before <= ord(",")
            if delimiter <= ","
            else (before <= ord('"')) | (before == openers[0])
        )
        return bool(zero.any() and np.isin(before[zero], openers).any())

    return any(
        map_threads(found_in, range(0, len(codes), _BLOCK), None if len(data) > 2**24 else 1)
    )


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # Several times faster than bytes.count.
    blocks = (codes[start : start + _BLOCK] for start in range(0, len(codes), _BLOCK))
    return sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks) + (data[-1:] != b"\n")


def parse_regular(
    data: bytes, delimiter: str, width: int, skipped: int, types: dict[int, Any]
) -> pl.DataFrame | None:
    """The cells below the first ``skipped`` lines, or None if the file is not regular."""
    has_quotes = b'"' in data
    try:
        cells = pl.read_csv(
            data,
            has_header=False,
            separator=delimiter,
            quote_char='"' if has_quotes else None,
            skip_lines=skipped,
            schema={str(position): types.get(position, pl.String) for position in range(width)},
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        return parse_regular(data, delimiter, width, skipped, {}) if types else None
    if has_quotes and cells.height != count_lines(data) - skipped:
        return cells if _has_proper_quotes(data, delimiter) else None
    return cells


def _places(codes: np.ndarray, mark: str) -> np.ndarray:
    starts = range(0, len(codes), _BLOCK)
    return np.concatenate(
        [at + np.flatnonzero(codes[at : at + _BLOCK] == ord(mark)) for at in starts]
    )


def _has_proper_quotes(data: bytes, delimiter: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled, unlike that of 5" pipe."""
    codes = np.frombuffer(data, np.uint8)
    quotes, edges = _places(codes, '"'), list(f'{delimiter}\r\n"'.encode())
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    return len(quotes) % 2 == 0 and bool(np.isin(codes.take(outside, mode="clip"), edges).all())


def short_lines(data: bytes, delimiter: str, skipped: int, cells: pl.DataFrame) -> dict[int, int]:
    """By row, the number of each line whose last cell is absent, and not merely empty."""
    last = cells.to_series(-1)
    if cells.width < 2 or not last.null_count():
        return {}
    codes = np.frombuffer(data, np.uint8)
    feeds = np.append(_places(codes, "\n"), len(codes))
    lines = np.arange(skipped, len(feeds))
    if len(lines) > cells.height + 1:  # Line feeds within quotes end no row.
        lines = lines[np.searchsorted(_places(codes, '"'), feeds[lines]) % 2 == 0]
    rows = np.flatnonzero(nulls(last)[: len(lines)])
    ends = feeds[lines[rows]] - 1
    ends -= codes[ends] == ord("\r")
    is_empty = np.isin(codes[ends], [ord(delimiter), ord("\n")]) | (codes[ends - 1] == ord('"'))
    return dict(zip(rows[~is_empty].tolist(), (lines[rows[~is_empty]] + 1).tolist(), strict=True))
