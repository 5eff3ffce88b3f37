"""CSV and its relatives: bytes to text, and text to cells."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.layout import HEAD_ROWS, Layout, find_layout
from steepest.tables.options import DELIMITER_NAMES, ReadOptions
from steepest.tables.schema import Note, Schema
from steepest.tables.series import engine_works, forked

MOST_COLUMNS = 100_000
_DELIMITERS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[Note]]:
    """The text in UTF-8, with no byte-order mark and with line feeds."""
    notes = []
    if encoding or not data.isascii() or b"\0" in data[:4]:
        data, encoding = _decoded(data, encoding)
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


def _decoded(data: bytes, encoding: str | None) -> tuple[bytes, str]:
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
    return text.removeprefix("\ufeff").encode(errors="replace"), encoding or "utf_8"


def read_delimited(
    data: bytes, options: ReadOptions, schema: Schema | None
) -> tuple[pl.DataFrame, Layout, str]:
    """The rows below the header as text, their layout, and the delimiter."""
    wanted = HEAD_ROWS + int(options.header or 0)
    lines = [line.decode() for line in itertools.islice(_lines(data), wanted)]
    hint = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])
    delimiter = options.delimiter or (hint[1] if hint and hint[1].isascii() else _sniff(lines))
    rows, starts = [], [0]
    for row, line in _rows(lines, delimiter, whole=len(lines) < wanted):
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
    body = data[sum(len(line.encode()) for line in lines[:skipped]) :] if skipped else data
    spaced = any(f'{delimiter} "' in line for line in lines)
    fast = (
        not spaced
        and (len(body) > 50_000 or (len(lines) == wanted and not forked()))
        and engine_works()
    )
    cells = _parse_regular(body, delimiter, width) if fast else None
    if cells is None:
        cells = _parse_irregular(body, delimiter, width, skipped)
    if delimiter != "," and width > 1:
        name = {mark: name for name, mark in DELIMITER_NAMES.items()}.get(
            delimiter, repr(delimiter)
        )
        layout.notes.insert(0, Note("delimiter", (), f"The delimiter is a {name} (--delimiter)."))
    return cells, layout, delimiter


def _lines(data: bytes) -> Iterator[bytes]:
    return iter(io.BytesIO(data))


def _sniff(lines: list[str]) -> str:
    lines = [line for line in lines if line.strip()]
    # Titles and footnotes mislead the sniffer, so it chooses among the marks that most lines have.
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    common = [
        mark
        for mark in _DELIMITERS
        if counts[mark] > 0.5 * len(lines) and counts[mark] >= max(counts.values())
    ]
    if len(common) < 2:
        return common[0] if common else max(counts, key=counts.__getitem__)
    import clevercsv

    sample = "".join(line for line in lines[:30] if any(mark in line for mark in common))
    dialect = clevercsv.Sniffer().sniff(sample[:65536], delimiters=common)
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


def _parse_regular(body: bytes, delimiter: str, width: int) -> pl.DataFrame | None:
    """Polars' fast parser, which is right when every row is one line with proper quotes."""
    schema = {str(position): pl.String for position in range(width)}
    try:
        cells = pl.read_csv(
            body, has_header=False, separator=delimiter, schema=schema, missing_columns="insert"
        )
    except pl.exceptions.PolarsError:
        return None
    if b'"' in body and cells.height != body.count(b"\n") + (not body.endswith(b"\n")):
        return None
    return cells


def _parse_irregular(body: bytes, delimiter: str, width: int, skipped: int) -> pl.DataFrame:
    parts, rows = [], _rows([line.decode() for line in _lines(body)], delimiter)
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
