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
from steepest.tables.layout import HEAD_ROWS, Layout, find_layout
from steepest.tables.options import DELIMITER_NAMES, ReadOptions
from steepest.tables.regular import parse_regular, plain_types
from steepest.tables.schema import Note, Schema
from steepest.tables.series import engine_works, forked
from steepest.tables.words import column_names, fold_name

MOST_COLUMNS = 100_000
_DELIMITERS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
_DECIMAL_COMMA = re.compile(r"\s*-?[0-9.]+(,[0-9]+)?\s*")
_SPACED_NUMBERS = re.compile(r" *([-+.0-9eE]+ +){2,}\S+\s*")
_QUOTED = re.compile(r'(?<![^\n,;\t|])"(?:[^"]++|"")*+"(?![^\r\n,;\t|])')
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
    if re.search(rb"\r[^\n]", data[:65536]):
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
    wanted = HEAD_ROWS + int(options.header or 0)
    lines = _first_lines(data, wanted)
    whole = sum(len(line.encode()) for line in lines) == len(data)
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])
    delimiter = options.delimiter or (hint[1] if hint and hint[1].isascii() else _sniff(lines))
    rows, starts = [], [0]
    for row, line in _rows(lines, delimiter, whole):
        rows.append(row)
        starts.append(line)
    if not any(cell.strip() for row in rows for cell in row):
        raise SteepestError("it is empty. Save the table again, with a header and some rows.")
    width = max(map(len, rows))
    if width > MOST_COLUMNS:
        raise SteepestError(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    layout = find_layout(rows, options, schema)
    width = _width(layout, rows[layout.first_row :])
    skipped = starts[layout.first_row]
    cells = None
    spaced = delimiter == " " or any(f'{delimiter} "' in line for line in lines)
    if not spaced and (len(data) > 50_000 or not (whole or forked())):
        text = _text_columns(layout, options, schema, width) if not echo else range(width)
        if engine_works():
            types = plain_types(data, delimiter, rows[layout.first_row :], text)
            cells = parse_regular(data, delimiter, width, skipped, types)
    if cells is None:
        cells = _parse_irregular(data, delimiter, width, skipped)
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
    return lines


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


def _sniff(lines: list[str]) -> str:
    text = _QUOTED.sub(lambda cell: re.sub("\r?\n", " ", cell[0]), "".join(lines))
    lines = [line for line in io.StringIO(text) if line.strip()] or [""]
    # Titles and footnotes mislead the sniffer, so it chooses among the marks that most lines have.
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    most = max(counts.values())
    common = [mark for mark in _DELIMITERS if counts[mark] > 0.8 * most]
    if not most and all(_SPACED_NUMBERS.fullmatch(line) for line in lines[1:] or lines):
        return " "
    if "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])) and common == [","]:
        return ";"  # A name above one column of numbers such as 2,5.
    if len(common) < 2:
        return common[0] if common else ","
    import clevercsv

    sample = "".join([line for line in lines if any(mark in line for mark in common)][:20])
    dialect = clevercsv.Sniffer().sniff(sample[:65536].replace("\0", ""), delimiters=common)
    return dialect.delimiter if dialect and dialect.delimiter else common[-1]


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
            cell = rf' *"((?:[^"]|"")*)" *(?={re.escape(delimiter)}|$)|([^{re.escape(delimiter)}]*)'
            cells = re.findall(
                f"(?:^|{re.escape(delimiter)})(?:{cell})",
                line if line[:1] != delimiter else " " + line,
            )
            done += 1
            yield [inside.replace('""', '"') or bare for inside, bare in cells], done


def _width(layout: Layout, rows: list[list[str]]) -> int:
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)
    width, header = usual[0][0] if usual else 1, layout.header
    if header is None:
        return width
    if width == len(header) + 1 and all(len(row) == width and row[-1] for row in rows if any(row)):
        firsts = [row[0] for row in rows if any(row)]
        if len(set(firsts)) == len(firsts) > 1 and len(header) > 1:
            header.insert(0, "")  # R writes row names under no name.
    if not any(any(row[len(header) :]) for row in rows):
        return max(width, len(header))
    return len(header)


def _parse_irregular(data: bytes, delimiter: str, width: int, skipped: int) -> pl.DataFrame:
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), skipped, None)]
    parts, rows = [], _rows(lines, delimiter)
    schema = {str(position): pl.String for position in range(width)}
    while block := list(itertools.islice(rows, 50_000)):
        for row, line in block:
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise SteepestError(
                    f"line {skipped + line:,} has {len(row)} cells where the table has {width} "
                    f"columns. Put quotes around cells that contain {delimiter!r}, or give "
                    "--delimiter or --header-row."
                )
            row += [""] * (width - len(row))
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
