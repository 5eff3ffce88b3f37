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
from steepest.tables.formats.dialect import (
    blank_rules_and_comments,
    detect_delimiter,
    whitespace_to_tabs,
)
from steepest.tables.formats.fast_csv import (
    count_lines,
    find_short_lines,
    infer_parser_dtypes,
    parse_with_polars,
)
from steepest.tables.layout.header import HEADER_SEARCH_ROWS, TableLayout, find_layout, is_value
from steepest.tables.layout.non_data_rows import FOOTNOTE
from steepest.tables.memory import check_cells, max_cells
from steepest.tables.options import DELIMITER_NAMES, ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.strings import FORMULA_START, column_names, name_key

_MAX_COLUMNS = 100_000
# '=1+1 and ="007": how exporters stop a spreadsheet running a cell or dropping its zeros.
_ESCAPED = f'^\'(\'*{FORMULA_START}[\\s\\S]*)$|^="([^"]*)"$'
_MAY_BE_ESCAPED = re.compile(rb"'\s*(?:[=+\-@\t\r]|\xef\xbc)")


def read_delimited(
    data: bytes, options: ReadOptions, schema: Schema | None, keep_text: bool
) -> tuple[pl.DataFrame, TableLayout, str]:
    """The rows below the header, their layout, and the delimiter.

    Unless ``keep_text`` is set, columns of plain numbers or booleans may be parsed as such.
    """
    data, n_comments = (data, 0) if options.header else blank_rules_and_comments(data)
    n_lines = HEADER_SEARCH_ROWS + n_comments + int(options.header or 0)
    lines = _first_lines(data, n_lines)
    sep_hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])
    # The separator that is parsed differs from the delimiter when spaces become tabs.
    separator = delimiter = options.delimiter or (
        sep_hint[1] if sep_hint and sep_hint[1].isascii() else detect_delimiter(lines)
    )
    if delimiter == " ":
        data, separator = whitespace_to_tabs(data, lines), "\t"
        lines = _first_lines(data, n_lines)
    is_whole_file = len(data) < 2**21 and len("".join(lines).encode()) == len(data)
    rows, row_starts = [], [0]
    for row, line in _split_rows(lines, separator, is_whole_file):
        rows.append(row)
        row_starts.append(line)
    width = max(map(len, rows), default=0)
    if width > _MAX_COLUMNS:
        raise SteepestError(f"it has {width:,} columns, and the limit is {_MAX_COLUMNS:,}.")
    layout = find_layout(rows, options, schema)
    data_rows = rows[layout.first_row :]
    width = _table_width(layout, data_rows, separator == "," and '"' not in lines[0]) or 1
    shortest = min((len(line) for line in lines[-10:] if line.strip()), default=1)
    if len(data) / shortest * width > max_cells() / 4:
        check_cells(count_lines(data), width)
    skip_lines = row_starts[layout.first_row]
    cells = None
    space_before_quote = any(f'{separator} "' in line for line in lines)
    # Polars is faster on all but small files, but misreads a quote that follows a space.
    if not space_before_quote and (len(data) > 50_000 or not is_whole_file):
        text_columns = range(width) if keep_text else _text_columns(layout, options, schema, width)
        dtypes = infer_parser_dtypes(data, separator, data_rows, text_columns)
        cells = parse_with_polars(data, separator, width, skip_lines, dtypes)
    if cells is None:
        cells = _parse_leniently(data, separator, width, skip_lines, layout.short_lines)
    else:
        layout.short_lines = find_short_lines(data, separator, skip_lines, cells)
    if (b"'" in data and _MAY_BE_ESCAPED.search(data)) or (b"=" in data and b'="' in data):
        cells = pl.DataFrame(list(map(_unescape, cells)))
        layout.header = layout.header and _unescape(pl.Series(layout.header)).to_list()
    if delimiter != "," and width > 1:
        names = {character: name for name, character in DELIMITER_NAMES.items()}
        name = names.get(delimiter, repr(delimiter))
        layout.notes.insert(0, Note("delimiter", (), f"The delimiter is a {name} (--delimiter)."))
    return cells, layout, delimiter


def _first_lines(data: bytes, n_lines: int) -> list[str]:
    lines, size = [], 0
    for line in itertools.islice(io.BytesIO(data), n_lines):
        lines.append(line.decode())
        size += len(line)
        # Fewer lines will do for a very wide table.
        if size > 500_000 and len(lines) >= 20 + n_lines - HEADER_SEARCH_ROWS:
            break
    return lines or [""]


def _text_columns(
    layout: TableLayout, options: ReadOptions, schema: Schema | None, width: int
) -> Container[int]:
    """The indices of the columns that must stay text even if they look like numbers."""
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
    lines: list[str], delimiter: str, is_whole_file: bool = True
) -> Iterator[tuple[list[str], int]]:
    """Yield each row with the number of lines read so far. A malformed quote is literal text."""
    n_read = 0
    while n_read < len(lines):
        rest = (lines[index] for index in range(n_read, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = n_read
        try:
            for row in reader:
                n_read = start + reader.line_num
                yield row, n_read
        except csv.Error as error:
            if "end of data" in str(error) and not is_whole_file and n_read:
                return
            line = lines[n_read].rstrip("\r\n")
            escaped = re.escape(delimiter)
            cell_pattern = rf' *+"((?:[^"]++|"")*+)" *+(?={escaped}|$)|([^{escaped}]*)'
            cells = re.findall(
                f"(?:^|{escaped})(?:{cell_pattern})", line if line[:1] != delimiter else " " + line
            )
            n_read += 1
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
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), skip_lines, None)]
    parts, rows, n_rows = [], _split_rows(lines, delimiter), 0
    schema = {str(index): pl.String for index in range(width)}
    while block := list(itertools.islice(rows, max(1_000_000 // width, 10))):
        for row_index, (row, line) in enumerate(block, n_rows):
            if len(row) < width:
                short_lines[row_index] = skip_lines + line
                row += [""] * (width - len(row))
            elif len(row) > width and any(cell.strip() for cell in row[width:]):
                is_prose = not any(map(is_value, row[:2])) and not lines[line - 2].strip()
                if line < len(lines) - 20 or not (is_prose or FOOTNOTE.match(row[0])):
                    raise SteepestError(
                        f"line {skip_lines + line:,} has {len(row)} cells where the table has "
                        f"{width} columns. Put quotes around cells that contain {delimiter!r}, or "
                        "give `delimiter` or `header`."
                    )
                row[:] = [delimiter.join(row), *[""] * (width - 1)]  # A footnote.
        n_rows += len(block)
        columns = zip(*(row for row, _ in block), strict=False)
        texts = [[cell or None for cell in cells] for cells in itertools.islice(columns, width)]
        parts.append(pl.DataFrame(dict(zip(schema, texts, strict=True)), schema))
    return functools.reduce(pl.DataFrame.vstack, parts, pl.DataFrame(schema=schema))
