"""The fast path for well-formed CSV: Polars' parser.

Type inference normally starts from text. Where the first rows show that a column can only be
plain numbers or booleans, the parser converts it directly, in half the time and memory.
"""

import functools
import re
from collections.abc import Container, Sequence

import numpy as np
import polars as pl

from steepest.core.threads import map_threads
from steepest.tables.formats.dialect import is_several_rows
from steepest.tables.series import null_mask

# These match a column's cells, joined by line feeds.
_INTEGERS = re.compile(r"[-0-9\n]*")
_FLOATS = re.compile(r"[-0-9.e\n]*")
_BOOLEANS = re.compile(r"(?i)(?:true|false|\n)*")
_DECIMAL_POINT = re.compile(r"(?m)\.(?:[0-9]{1,2}|[0-9]{4,})$|^-?0\.")
_PADDED = re.compile(rb"\.[0-9]+0[^0-9]")
_SCAN_BYTES = 2**19  # Bytes scanned at a time, which stay in the cache.


def infer_parser_dtypes(
    data: bytes, delimiter: str, rows: Sequence[list[str]], text_columns: Container[int]
) -> dict[int, type[pl.DataType]]:
    """By column index, the dtype that the parser can produce, judging by the first ``rows``."""

    @functools.cache
    def has_padded_fractions() -> bool:
        """Such as 401.10, which may be another code than 401.1. A large file is sampled."""
        starts = range(0, len(data), max(len(data) // 256, 2000))
        return any(_PADDED.search(data, start, start + 2020) for start in starts)

    dtypes: dict[int, type[pl.DataType]] = {}
    for index, cells in enumerate(zip(*(row for row in rows if row), strict=False)):
        joined = "\n".join(cells)
        if index in text_columns or not joined.strip():
            continue
        if "." in joined:
            may_be_codes = len(set(cells)) < 0.75 * len(cells) and has_padded_fractions()
            is_proven = len(_DECIMAL_POINT.findall(joined, 0, 100)) > 3
            if is_proven and not may_be_codes and _FLOATS.fullmatch(joined):
                dtypes[index] = pl.Float64
        elif _INTEGERS.fullmatch(joined) and not re.search("[0-9]-|-(?![0-9])|[0-9]{17}", joined):
            dtypes[index] = pl.Int64
        elif _BOOLEANS.fullmatch(joined):
            dtypes[index] = pl.Boolean
    if pl.Int64 in dtypes.values() and _has_leading_zero(data, delimiter):
        return {index: dtype for index, dtype in dtypes.items() if dtype != pl.Int64}
    return dtypes


def _has_leading_zero(data: bytes, delimiter: str) -> bool:
    """Whether some cell begins like 0150, which the parser would turn into 150."""
    buffer = np.frombuffer(data, np.uint8)
    cell_starts = (ord(delimiter), ord("\n"), ord('"'))

    def scan(start: int) -> bool:
        block = buffer[start : start + _SCAN_BYTES + 2]
        previous, is_leading_zero = block[:-2], block[1:-1] == ord("0")
        is_leading_zero &= block[2:] - ord("0") < 10
        # A cheap prefilter on the previous byte, which rules out digits, points and letters.
        is_leading_zero &= (
            previous <= ord(",")
            if delimiter <= ","
            else (previous <= ord('"')) | (previous == cell_starts[0])
        )
        return bool(is_leading_zero.any() and np.isin(previous[is_leading_zero], cell_starts).any())

    n_threads = None if len(data) > 2**24 else 1
    return any(map_threads(scan, range(0, len(buffer), _SCAN_BYTES), n_threads))


def count_lines(data: bytes) -> int:
    buffer = np.frombuffer(data, np.uint8)  # Several times faster than bytes.count.
    blocks = (buffer[start : start + _SCAN_BYTES] for start in range(0, len(buffer), _SCAN_BYTES))
    return sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks) + (data[-1:] != b"\n")


def parse_with_polars(
    data: bytes,
    delimiter: str,
    width: int,
    skip_lines: int,
    dtypes: dict[int, type[pl.DataType]],
    has_quotes: bool,
) -> pl.DataFrame | None:
    """The cells after ``skip_lines``, or None if the file needs the lenient parser."""
    if data.startswith(b"x^"):  # Polars would take it for a zlib stream.
        data, skip_lines = b"\n" + data, skip_lines + 1
    try:
        cells = pl.read_csv(
            data,
            has_header=False,
            separator=delimiter,
            quote_char='"' if has_quotes else None,
            skip_lines=skip_lines,
            schema={str(index): dtypes.get(index, pl.String) for index in range(width)},
            missing_columns="insert",
        )
    except pl.exceptions.PolarsError:
        return (
            parse_with_polars(data, delimiter, width, skip_lines, {}, has_quotes)
            if dtypes
            else None
        )
    if has_quotes and cells.height != count_lines(data) - skip_lines:
        is_sound = _has_proper_quotes(data, delimiter) and not _has_swallowed_rows(cells, delimiter)
        return cells if is_sound else None
    return cells


def _has_swallowed_rows(cells: pl.DataFrame, delimiter: str) -> bool:
    n_breaks = pl.col(pl.String).str.count_matches("\n", literal=True)
    n_marks = pl.col(pl.String).str.count_matches(delimiter, literal=True)
    is_suspect = pl.any_horizontal(
        False, (n_breaks > 0) & (n_marks >= n_breaks * (cells.width - 1))
    )
    rows = cells.filter(is_suspect).cast(pl.String).fill_null("").iter_rows()
    return any(is_several_rows(row, delimiter) for row in rows)


def _byte_offsets(buffer: np.ndarray, character: str) -> np.ndarray:
    offsets = [
        start + np.flatnonzero(buffer[start : start + _SCAN_BYTES] == ord(character))
        for start in range(0, len(buffer), _SCAN_BYTES)
    ]
    return np.concatenate(offsets)


def _has_proper_quotes(data: bytes, delimiter: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled, unlike that of 5" pipe."""
    buffer = np.frombuffer(data, np.uint8)
    quotes, edges = _byte_offsets(buffer, '"'), list(f'{delimiter}\r\n"'.encode())
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    return len(quotes) % 2 == 0 and bool(np.isin(buffer.take(outside, mode="clip"), edges).all())


def find_short_lines(
    data: bytes, delimiter: str, skip_lines: int, cells: pl.DataFrame
) -> dict[int, int]:
    """Row index to line number, for each line whose last cell is absent and not merely empty."""
    last = cells.to_series(-1)
    if cells.width < 2 or not last.null_count():
        return {}
    buffer = np.frombuffer(data, np.uint8)
    line_ends = np.append(_byte_offsets(buffer, "\n"), len(buffer))
    lines = np.arange(skip_lines, len(line_ends))
    if len(lines) > cells.height + 1:  # Line feeds within quotes end no row.
        lines = lines[np.searchsorted(_byte_offsets(buffer, '"'), line_ends[lines]) % 2 == 0]
    rows = np.flatnonzero(null_mask(last)[: len(lines)])
    last_bytes = line_ends[lines[rows]] - 1
    last_bytes -= buffer[last_bytes] == ord("\r")
    is_empty = buffer[last_bytes] == ord(delimiter)
    is_empty |= (buffer[last_bytes] == ord('"')) & (buffer[last_bytes - 1] == ord('"'))
    return dict(zip(rows[~is_empty].tolist(), (lines[rows[~is_empty]] + 1).tolist(), strict=True))
