"""Detect the dialect of a text table: its delimiter, or the spaces that align its columns."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Callable

from steepest.tables.layout.header import is_value
from steepest.tables.typing.numbers import parse_number

Splitter = Callable[[str], list[str]]
_MAX_ALIGNED_WIDTH = 5000
_DELIMITERS = ",;\t|"
_DECIMAL_COMMA = re.compile(r"\s*-?[0-9.]+(,[0-9]+)?\s*")
_SPACED_NUMBERS = re.compile(r" *(?:[-+.0-9?]+ +){2,}[-+.0-9?]+ *\t")
_QUOTED = re.compile(r'(?<![^\n,;\t|])"(?:[^"]++|"")*+"(?![^\r\n,;\t|])')
# Cells separated by any whitespace; and by two or more spaces, so that they may contain one.
_SPACE_SEPARATED = re.compile(r'"(?:[^"]++|"")*+"|\S+')
_MULTISPACE_SEPARATED = re.compile(r"\S+(?: \S+)*")
# Lines that only frame a table, as Markdown and database shells draw them.
_HORIZONTAL_RULE = re.compile(
    rb"(?m)^(?=.*(?:---|===).*[-=]{3})[-=+|:,; \t]+\r?$|^[| :]+-+(?:[| :]+-+)+[| :]*\r?$"
)
_BACKSLASH_ESCAPE = re.compile(rb'[\n,;\t|]"[^"\n]*+(?<=\\)"[^"\r\n,;\t|][^"\n]*+(?<=\\)"')
# A comma-separated line, saved again by a program that expected semicolons.
_PADDED_WITH_SEMICOLONS = re.compile(r"[^;,]*+,[^;]*+;++\s*")
_LEADING_COMMENTS = re.compile(rb"(?:#+(?:[ \t\r].*)?\n)+(?=#)")


def blank_rules_and_comments(data: bytes) -> tuple[bytes, int]:
    """Blank out horizontal rules and leading comments, and return the number of comments too.

    The last comment stays, since it may hold the column names.
    """
    n_comments = 0
    if match := _LEADING_COMMENTS.match(data):
        n_comments = match[0].count(b"\n")
        data = b"\n" * n_comments + data[match.end() :]
    head = data[: n_comments + 8192]
    first_lines = b"\n".join(head.split(b"\n")[n_comments:][:4])
    if (b"--" in head or b"===" in head) and _HORIZONTAL_RULE.search(first_lines):
        data = _HORIZONTAL_RULE.sub(b"", data)
    return data, n_comments


def normalise_dialect(data: bytes, delimiter: str | None) -> bytes:
    """Rewrite backslash-escaped quotes as doubled ones, and multibyte delimiters as tabs."""
    first_escape = data.find(b'\\"') if b"\\" in data else -1
    if first_escape >= 0 and _BACKSLASH_ESCAPE.search(
        data, max(first_escape - 10_000, 0), first_escape + 100_000
    ):
        data = data.replace(b'\\"', b'""')
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), 20) if line.strip()]
    if delimiter or len(lines) < 2:
        return data
    if all(map(_PADDED_WITH_SEMICOLONS.fullmatch, lines)):
        return re.sub(rb"(?m);++(\r?)$", rb"\1", data)
    for mark in ("::", "，"):
        count = lines[0].count(mark)
        is_candidate = count and not re.search("[,;\t]", lines[0])
        if is_candidate and all(line.count(mark) == count for line in lines):
            return data.replace(mark.encode(), b"\t")
    return data


def detect_delimiter(lines: list[str]) -> str:
    """The delimiter of these lines. A space stands for any run of spaces or tabs."""
    text = "".join(lines)
    if '"' in text:
        text = _QUOTED.sub(lambda cell: re.sub("\r?\n", " ", cell[0]), text)
    lines = [line for line in io.StringIO(text) if line.strip()] or [""]
    # Titles and footnotes mislead the sniffer, so it chooses among the marks that most lines have.
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS if mark in text}
    max_count = max(counts.values(), default=0)
    candidates = [mark for mark in counts if counts[mark] > 0.8 * max_count]
    first, *body = lines
    if candidates == [","] and "," not in first and all(map(_DECIMAL_COMMA.fullmatch, body)):
        return ";"  # A name above one column of numbers such as 2,5.
    if candidates == ["\t"]:
        # Tabs used for alignment vary in number from line to line, while the cells do not.
        uneven_tabs = len({line.count("\t") for line in lines}) > 1 and "\t\t" in text
        even_cells = (
            uneven_tabs and len({len(re.findall(r"[^\t\r\n]+", line)) for line in lines}) == 1
        )
        return " " if even_cells or all(map(_SPACED_NUMBERS.match, lines)) else "\t"
    may_be_aligned = not candidates or (candidates == [","] and "," not in first)
    if may_be_aligned and _whitespace_splitter(lines):
        return " "
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    import clevercsv

    sample = "".join([line for line in lines if any(mark in line for mark in candidates)][:20])
    dialect = clevercsv.Sniffer().sniff(sample[:65536].replace("\0", ""), delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[-1]


def _whitespace_splitter(lines: list[str]) -> Splitter | None:
    """A way to split on whitespace that gives the lines a consistent width, if there is one."""
    lines = [line for line in lines if line.strip()] or [""]
    if len(lines) > 1 and lines[0].startswith("# "):
        lines[0] = lines[0].replace("#", " ", 1)
    fixed_width = _fixed_width_splitter(lines)
    for split in (_SPACE_SEPARATED.findall, fixed_width, _MULTISPACE_SEPARATED.findall):
        rows = list(map(split, lines))
        width, n_rows = Counter(map(len, rows[1:] or rows)).most_common(1)[0]
        body = [row for row in rows[1:] or rows if len(row) == width][-10:]
        if width < 2 or n_rows < len(rows) - 1 - 2 * (len(rows) > 9):
            continue
        # R leaves its row names without a name, and a title may stand above the names.
        has_row_names = 1 < len(rows[0]) == width - 1 and (lines[0][0] in ' "' or width > 3)
        has_title = any(len(row) == width and not any(map(is_value, row)) for row in rows[1:3])
        if not (len(rows[0]) == width or has_row_names or has_title):
            continue
        cells = [cell for row in body for cell in row if cell[:1] != '"']
        if any(re.search("[^0-9],|,[^0-9]", cell) for cell in cells):
            continue
        if width == 2 and all(map(_is_one_value, body)):
            continue
        columns = [[cell for cell in column if cell] for column in zip(*body, strict=True)]
        has_values = any(column and all(map(is_value, column)) for column in columns)
        if has_values or all("  " in line.strip() for line in lines):
            return split
    return None


def _fixed_width_splitter(lines: list[str]) -> Splitter:
    """Split at the offsets where every line has a space and a name in the first line follows."""
    lines = [line.rstrip()[:_MAX_ALIGNED_WIDTH] for line in lines]
    width = max(map(len, lines))
    occupancy = "".join(
        " " if set(cells) == {" "} else "x"
        for cells in zip(*(line.ljust(width) for line in lines), strict=True)
    )
    spans = [match.span() for match in re.finditer("x+", occupancy)]
    cuts = [start for start, stop in spans[1:] if lines[0][start:stop].strip()]
    bounds = list(zip([0, *cuts], [*cuts, None], strict=True))

    def split(line: str) -> list[str]:
        if any(line[cut - 1 : cut].strip() for cut in cuts):  # A cell overflows its width.
            return _MULTISPACE_SEPARATED.findall(line)
        return [line[start:stop].strip() for start, stop in bounds]

    return split


def _is_one_value(parts: list[str]) -> bool:
    """Whether the parts are one value that contains a space, such as ``12 kg``."""
    return bool(parse_number(" ".join(parts))) or is_value(" ".join(parts))


def whitespace_to_tabs(data: bytes, first_lines: list[str]) -> bytes:
    """Convert a whitespace-aligned table to TSV."""
    split = _whitespace_splitter(first_lines) or _SPACE_SEPARATED.findall
    data = re.sub(rb"\A(\n*)# ", rb"\1  ", data)  # The header of numpy.savetxt.
    return "".join("\t".join(split(line.decode())) + "\n" for line in io.BytesIO(data)).encode()
