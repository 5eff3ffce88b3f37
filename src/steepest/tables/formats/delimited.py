"""CSV and other delimited text to a frame of cells."""

import csv
import functools
import io
import itertools
import re
import statistics
from collections.abc import Container, Iterator

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.memory import check_cells, max_cells
from steepest.tables.formats.aligned import is_aligned, whitespace_to_tabs
from steepest.tables.formats.dialect import is_several_rows, normalise_dialect, sniff_delimiter
from steepest.tables.formats.fast_csv import (
    count_lines,
    find_short_lines,
    infer_parser_dtypes,
    parse_with_polars,
)
from steepest.tables.layout.cell_kinds import is_value
from steepest.tables.layout.extraction import FOOTNOTE
from steepest.tables.layout.header import HEADER_SEARCH_ROWS, TableLayout, find_layout
from steepest.tables.layout.request import ReadRequest
from steepest.tables.options import DELIMITER_NAMES
from steepest.tables.schema import Note
from steepest.tables.strings import FORMULA_START, column_names, name_key

_MAX_COLUMNS = 100_000
_NO_DELIMITER = "\x1f"  # Parses each line as one cell.
# '=1+1 and ="007": how exporters stop a spreadsheet running a cell or dropping its zeros.
_ESCAPED = f'^\'(\'*{FORMULA_START}[\\s\\S]*)$|^="([^"]*)"$'
_MAY_BE_ESCAPED = re.compile(rb"'\s*(?:[=+\-@\t\r]|\xef\xbc)")


def read_delimited(data: bytes, request: ReadRequest) -> tuple[pl.DataFrame, TableLayout]:
    """The rows below the header, and their layout."""
    options = request.options
    has_quotes = b'"' in data  # Each search of a large file takes a noticeable time.
    data, n_comments = normalise_dialect(data, options, has_quotes)
    n_rows = HEADER_SEARCH_ROWS + n_comments + int(options.header or 0)
    lines = [line for line in _first_lines(data, n_rows) if line.strip()] or [""]
    delimiter = options.delimiter or (" " if is_aligned(lines) else sniff_delimiter(lines))
    separator = {"": _NO_DELIMITER, " ": "\t"}.get(delimiter, delimiter)
    if delimiter == " ":
        data = whitespace_to_tabs(data, lines)
    # Fewer rows will do for a very wide table.
    n_rows -= 80 * (lines[-1].count(separator) > 500 or len(lines[-1]) > 10_000)
    head = list(itertools.islice(_split_rows(data, separator), n_rows))
    rows = [row for row, _ in head]
    if (width := max(map(len, rows), default=0)) > _MAX_COLUMNS:
        raise SteepestError(f"it has {width:,} columns, and the limit is {_MAX_COLUMNS:,}.")
    layout = find_layout(rows, request)
    data_rows = rows[layout.first_row :]
    width = _table_width(layout, data_rows, separator == "," and '"' not in lines[0]) or 1
    if len(data) / (min(map(len, lines[-10:])) or 1) * width > max_cells() / 4:
        check_cells(count_lines(data), width)
    skip_lines = head[layout.first_row - 1][1] if layout.first_row else 0
    cells = None
    # Polars is faster on all but small files, but misreads a quote that follows a space.
    is_large = len(data) > 50_000 or len(rows) == n_rows
    if is_large and not any(f'{separator} "' in line for line in lines):
        dtypes = infer_parser_dtypes(
            data, separator, data_rows, _text_columns(layout, request, width)
        )
        cells = parse_with_polars(data, separator, width, skip_lines, dtypes, has_quotes)
    if cells is None:
        cells = _parse_leniently(data, separator, width, skip_lines, layout.short_lines)
    else:
        layout.short_lines = find_short_lines(data, separator, skip_lines, cells)
    if pl.String in cells.dtypes and (
        (b"'" in data and _MAY_BE_ESCAPED.search(data))
        or (has_quotes and b"=" in data and b'="' in data)
    ):
        cells = pl.DataFrame(list(map(_unescape, cells)))
    if layout.header and re.search("^['=]", "\n".join(layout.header), re.MULTILINE):
        layout.header = _unescape(pl.Series(layout.header)).to_list()
    layout.delimiter = delimiter or _NO_DELIMITER
    if delimiter != "," and width > 1:
        names = {character: name for name, character in DELIMITER_NAMES.items()}
        name = names.get(delimiter, repr(delimiter))
        layout.notes.insert(0, Note("delimiter", (), f"The delimiter is a {name} (--delimiter)."))
    return cells, layout


def _first_lines(data: bytes, n_lines: int) -> Iterator[str]:
    file = io.BytesIO(data)
    for index, line in zip(range(n_lines), file, strict=False):
        yield line.decode()
        if file.tell() > 500_000 and index >= n_lines - 80:
            return


def _text_columns(layout: TableLayout, request: ReadRequest, width: int) -> Container[int]:
    """The indices of the columns that must stay text even if they look like numbers."""
    if request.keep_text:
        return range(width)
    options, schema = request.options, request.schema
    labels = [column.name for column in schema or () if column.holds == "label"]
    names = set(map(name_key, [*labels, *options.types]))
    if not names:
        return ()
    header = column_names(layout.header or ())
    if options.names or not names <= set(map(name_key, header)):
        return range(width)
    return {index for index, name in enumerate(header) if name_key(name) in names}


def _unescape(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_ESCAPED, "${1}${2}") if cells.dtype == pl.String else cells


def _split_rows(
    data: bytes, delimiter: str, skip_lines: int = 0
) -> Iterator[tuple[list[str], int]]:
    """Each row, with the number of its last line. A quote that encloses no cell is just text."""
    csv.field_size_limit(2**31 - 1)
    file, mark = io.BytesIO(data), re.escape(delimiter)
    n_read = sum(1 for _ in itertools.islice(file, skip_lines))
    while (row_start := file.tell()) < len(data):
        lines, first_line = map(bytes.decode, file), n_read
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if first_line + reader.line_num > n_read + 1 and is_several_rows(row, delimiter):
                    raise csv.Error
                n_read, row_start = first_line + reader.line_num, file.tell()
                yield row, n_read
        except csv.Error:
            file.seek(row_start)
            line, n_read = delimiter + file.readline().decode().rstrip("\r\n"), n_read + 1
            cells = re.findall(
                rf'{mark}(?: *+"((?:[^"]++|"")*+)" *+(?={mark}|$)|([^{mark}]*))', line
            )
            yield [in_quotes.replace('""', '"') or bare for in_quotes, bare in cells], n_read


def _table_width(layout: TableLayout, rows: list[list[str]], unquoted_commas: bool) -> int:
    """The number of columns. Adds an empty first name to a header that lacks one for row names."""
    rows = [row for row in rows if any(row)]
    width, header = statistics.mode(map(len, rows)) if rows else 1, layout.header
    if header is None:
        return width
    if width == len(header) + 1 and all(len(row) == width and row[-1] for row in rows):
        has_row_names = len({row[0] for row in rows}) == len(rows) > 1 and len(header) > 1
        last_is_digit_group = all(re.fullmatch(r"[0-9]{3}(\.[0-9]+)?", row[-1]) for row in rows)
        if has_row_names and not (unquoted_commas and last_is_digit_group):
            header.insert(0, "")  # As R writes it.
    return len(header) if any(any(row[len(header) :]) for row in rows) else max(width, len(header))


def _parse_leniently(
    data: bytes, delimiter: str, width: int, skip_lines: int, short_lines: dict[int, int]
) -> pl.DataFrame:
    """Parse in Python, after ``skip_lines``. Rows with too few cells go into ``short_lines``."""
    parts, rows, n_rows = [], _split_rows(data, delimiter, skip_lines), 0
    schema, n_lines = {str(index): pl.String for index in range(width)}, count_lines(data)
    follows_blank = False
    while block := list(itertools.islice(rows, max(1_000_000 // width, 10))):
        for row_index, (row, line) in enumerate(block, n_rows):
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                is_prose = follows_blank and not any(map(is_value, row[:2]))
                if line < n_lines - 20 or not (is_prose or FOOTNOTE.match(row[0])):
                    raise SteepestError(
                        f"line {line:,} has {len(row)} cells where the table has {width} columns. "
                        f"Put quotes around cells that contain {delimiter!r}, or give `delimiter` "
                        "or `header`."
                    )
                row[:] = [delimiter.join(row)]  # A footnote.
            follows_blank = not row
            if len(row) < width:
                short_lines |= {row_index: line} if width > 1 else {}
                row += [""] * (width - len(row))
        n_rows += len(block)
        columns = zip(*(row for row, _ in block), strict=False)
        texts = [[cell or None for cell in cells] for cells in itertools.islice(columns, width)]
        parts.append(pl.DataFrame(dict(zip(schema, texts, strict=True)), schema))
    return functools.reduce(pl.DataFrame.vstack, parts, pl.DataFrame(schema=schema))
