"""CSV and its relatives: bytes to text, and text to cells."""

import codecs
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Container, Iterator

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.formats.dialect import (
    find_delimiter,
    spaces_as_tabs,
    without_decoration,
)
from steepest.tables.formats.fast_csv import count_lines, parse_regular, plain_types, short_lines
from steepest.tables.layout.header import HEAD_ROWS, Layout, find_layout, is_value
from steepest.tables.layout.non_data_rows import FOOTNOTE
from steepest.tables.memory import check_cells, most_cells
from steepest.tables.options import DELIMITER_NAMES, ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.typing.words import FORMULA, column_names, fold_name

MOST_COLUMNS = 100_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
# How exporters, this one too, keep a spreadsheet from running a cell or dropping its zeros.
_ESCAPED = f'^\'(\'*{FORMULA}[\\s\\S]*)$|^="([^"]*)"$'
_MAY_BE_ESCAPED = re.compile(rb"'\s*(?:[=+\-@\t\r]|\xef\xbc)")
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[Note]]:
    """The text in UTF-8, with no byte-order mark and with line feeds."""
    notes = []
    if encoding or not data.isascii() or b"\0" in data[:4]:
        data, encoding = decoded(data, encoding)
        if encoding not in ("utf_8", "ascii"):
            notes.append(Note("encoding", (), f"The text is in {encoding} (--encoding)."))
    if len(_CONTROLS.findall(data, 0, 4096)) > 0.1 * min(len(data), 4096):
        raise _not_text()
    if data.find(b"\r", 0, 65536) >= 0 and re.search(rb"\r[^\n]", data[:65536]):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a"), notes


def _not_text() -> SteepestError:
    return SteepestError(
        "it is binary, or text in an unusual encoding. Give a CSV, TSV, xlsx, Parquet or JSON "
        "Lines file, or name the encoding with --encoding."
    )


def decoded(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    try:
        text = data.decode(encoding or "utf_8")
    except UnicodeError as error:
        if encoding:
            raise SteepestError(
                f"it is not in {encoding} ({error}). Give another --encoding."
            ) from None
        text = "\0"
    if encoding is None and "\0" in text[:4]:
        import charset_normalizer

        guess = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
        if guess is None:
            raise _not_text()
        text, encoding = str(guess), guess.encoding
    if encoding is None:
        return data.removeprefix(codecs.BOM_UTF8), "utf_8"
    return text.removeprefix("\ufeff").encode(errors="replace"), encoding


def read_delimited(
    data: bytes, options: ReadOptions, schema: Schema | None, echo: bool
) -> tuple[pl.DataFrame, Layout, str]:
    """The rows below the header, their layout, and the delimiter. ``echo`` keeps all as text."""
    data, comments = (data, 0) if options.header else without_decoration(data)
    wanted = HEAD_ROWS + comments + int(options.header or 0)
    lines = _first_lines(data, wanted)
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])
    mark = delimiter = options.delimiter or (
        hint[1] if hint and hint[1].isascii() else find_delimiter(lines)
    )
    if delimiter == " ":
        data, mark = spaces_as_tabs(data, lines), "\t"
        lines = _first_lines(data, wanted)
    whole = len(data) < 2**21 and len("".join(lines).encode()) == len(data)
    rows, starts = [], [0]
    for row, line in _rows(lines, mark, whole):
        rows.append(row)
        starts.append(line)
    width = max(map(len, rows), default=0)
    if width > MOST_COLUMNS:
        raise SteepestError(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    layout = find_layout(rows, options, schema)
    width = _width(layout, rows[layout.first_row :], mark == "," and '"' not in lines[0]) or 1
    shortest = min((len(line) for line in lines[-10:] if line.strip()), default=1)
    if len(data) / shortest * width > most_cells() / 4:
        check_cells(count_lines(data), width)
    skipped = starts[layout.first_row]
    cells = None
    spaced = any(f'{mark} "' in line for line in lines)
    if not spaced and (len(data) > 50_000 or not whole):
        text = _text_columns(layout, options, schema, width) if not echo else range(width)
        types = plain_types(data, mark, rows[layout.first_row :], text)
        cells = parse_regular(data, mark, width, skipped, types)
    if cells is None:
        cells = _parse_irregular(data, mark, width, skipped, layout.short_lines)
    else:
        layout.short_lines = short_lines(data, mark, skipped, cells)
    if (b"'" in data and _MAY_BE_ESCAPED.search(data)) or (b"=" in data and b'="' in data):
        cells = pl.DataFrame(list(map(_unescaped, cells)))
        layout.header = layout.header and _unescaped(pl.Series(layout.header)).to_list()
    if delimiter != "," and width > 1:
        name = {mark: name for name, mark in DELIMITER_NAMES.items()}.get(
            delimiter, repr(delimiter)
        )
        layout.notes.insert(0, Note("delimiter", (), f"The delimiter is a {name} (--delimiter)."))
    return cells, layout, delimiter


def _first_lines(data: bytes, wanted: int) -> list[str]:
    lines, size = [], 0
    for line in itertools.islice(io.BytesIO(data), wanted):
        lines.append(line.decode())
        size += len(line)
        if size > 500_000 and len(lines) >= 20 + wanted - HEAD_ROWS:  # The table is very wide.
            break
    return lines or [""]


def _text_columns(
    layout: Layout, options: ReadOptions, schema: Schema | None, width: int
) -> Container[int]:
    """The positions of columns whose cells count as they are written, even if they are numbers."""
    labels = [column.name for column in schema or () if column.holds == "label"]
    names = set(map(fold_name, [*labels, *options.types]))
    if not names:
        return ()
    header = column_names(layout.header or ())
    if options.names or not names <= set(map(fold_name, header)):
        return range(width)
    return {position for position, name in enumerate(header) if fold_name(name) in names}


def _unescaped(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_ESCAPED, "${1}${2}") if cells.dtype == pl.String else cells


def _rows(lines: list[str], delimiter: str, whole: bool = True) -> Iterator[tuple[list[str], int]]:
    """Each row, and the number of lines read so far. A quote that never closes properly is text."""
    done = 0
    while done < len(lines):
        rest = (lines[at] for at in range(done, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = done
        try:
            for row in reader:
                done = start + reader.line_num
                yield row, done
        except csv.Error as error:
            if "end of data" in str(error) and not whole and done:
                return
            line = lines[done].rstrip("\r\n")
            mark = re.escape(delimiter)
            cell = rf' *+"((?:[^"]++|"")*+)" *+(?={mark}|$)|([^{mark}]*)'
            cells = re.findall(
                f"(?:^|{mark})(?:{cell})",
                line if line[:1] != delimiter else " " + line,
            )
            done += 1
            yield [inside.replace('""', '"') or bare for inside, bare in cells], done


def _width(layout: Layout, rows: list[list[str]], bare_commas: bool) -> int:
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)
    width, header = usual[0][0] if usual else 1, layout.header
    if header is None:
        return width
    if width == len(header) + 1 and all(len(row) == width and row[-1] for row in rows if any(row)):
        thousands = all(re.fullmatch(r"[0-9]{3}(\.[0-9]+)?", row[-1]) for row in rows if any(row))
        firsts = [row[0] for row in rows if any(row)]
        if (
            len(set(firsts)) == len(firsts) > 1
            and len(header) > 1
            and not (bare_commas and thousands)
        ):
            header.insert(0, "")  # R writes row names under no name.
    if not any(any(row[len(header) :]) for row in rows):
        return max(width, len(header))
    return len(header)


def _parse_irregular(
    data: bytes, delimiter: str, width: int, skipped: int, short: dict[int, int]
) -> pl.DataFrame:
    """The cells below the first ``skipped`` lines. Rows that lack some are added to ``short``."""
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), skipped, None)]
    parts, rows, done = [], _rows(lines, delimiter), 0
    schema = {str(position): pl.String for position in range(width)}
    while block := list(itertools.islice(rows, max(1_000_000 // width, 10))):
        for number, (row, line) in enumerate(block, done):
            if len(row) < width:
                short[number] = skipped + line
                row += [""] * (width - len(row))
            elif len(row) > width and any(cell.strip() for cell in row[width:]):
                is_prose = not any(map(is_value, row[:2])) and not lines[line - 2].strip()
                if line < len(lines) - 20 or not (is_prose or FOOTNOTE.match(row[0])):
                    raise SteepestError(
                        f"line {skipped + line:,} has {len(row)} cells where the table has {width} "
                        f"columns. Put quotes around cells that contain {delimiter!r}, or give "
                        "--delimiter or --header-row."
                    )
                row[:] = [delimiter.join(row), *[""] * (width - 1)]  # A remark below the table.
        done += len(block)
        columns = zip(*(row for row, _ in block), strict=False)
        parts.append(
            pl.DataFrame(
                {
                    name: [cell or None for cell in cells]
                    for name, cells in zip(schema, columns, strict=False)
                },
                schema,
            )
        )
    return functools.reduce(pl.DataFrame.vstack, parts, pl.DataFrame(schema=schema))
