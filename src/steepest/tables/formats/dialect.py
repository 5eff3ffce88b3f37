"""What parts a text table's cells: a mark, or spaces that line its columns up."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Callable

from steepest.tables.layout.header import is_value
from steepest.tables.typing.numbers import parse_number

Splitter = Callable[[str], list[str]]
_WIDEST_ALIGNED = 5000
_MARKS = ",;\t|"
_DECIMAL_COMMA = re.compile(r"\s*-?[0-9.]+(,[0-9]+)?\s*")
_SPACED_NUMBERS = re.compile(r" *(?:[-+.0-9?]+ +){2,}[-+.0-9?]+ *\t")
_QUOTED = re.compile(r'(?<![^\n,;\t|])"(?:[^"]++|"")*+"(?![^\r\n,;\t|])')
# Cells between any spaces; and cells that may hold single spaces, between wider gaps.
_SPACED = re.compile(r'"(?:[^"]++|"")*+"|\S+')
_WIDELY_SPACED = re.compile(r"\S+(?: \S+)*")
# Lines that only frame a table, as Markdown and database shells draw them.
_RULE = re.compile(
    rb"(?m)^(?=.*(?:---|===).*[-=]{3})[-=+|:,; \t]+\r?$|^[| :]+-+(?:[| :]+-+)+[| :]*\r?$"
)
_BACKSLASHED = re.compile(rb'[\n,;\t|]"[^"\n]*+(?<=\\)"[^"\r\n,;\t|][^"\n]*+(?<=\\)"')
_RESAVED = re.compile(r"[^;,]*+,[^;]*+;++\s*")  # With commas, by a program that wanted semicolons.
_COMMENTS = re.compile(rb"(?:#+(?:[ \t\r].*)?\n)+(?=#)")


def without_decoration(data: bytes) -> tuple[bytes, int]:
    """The text with empty lines for rules and leading comments, and the number of the latter.

    The last comment stays, since it may hold the names.
    """
    comments = 0
    if found := _COMMENTS.match(data):
        comments = found[0].count(b"\n")
        data = b"\n" * comments + data[found.end() :]
    head = data[: comments + 8192]
    if (b"--" in head or b"===" in head) and _RULE.search(
        b"\n".join(head.split(b"\n")[comments:][:4])
    ):
        data = _RULE.sub(b"", data)
    return data, comments


def in_standard_marks(data: bytes, delimiter: str | None) -> bytes:
    """The text with doubled quotes for Spark's \\", and tabs for delimiters of several bytes."""
    first = data.find(b'\\"') if b"\\" in data else -1
    if first >= 0 and _BACKSLASHED.search(data, max(first - 10_000, 0), first + 100_000):
        data = data.replace(b'\\"', b'""')
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), 20) if line.strip()]
    if delimiter or len(lines) < 2:
        return data
    if all(map(_RESAVED.fullmatch, lines)):
        return re.sub(rb"(?m);++(\r?)$", rb"\1", data)
    for mark in ("::", "，"):
        count = lines[0].count(mark)
        may_part = count and not re.search("[,;\t]", lines[0])
        if may_part and all(line.count(mark) == count for line in lines):
            return data.replace(mark.encode(), b"\t")
    return data


def find_delimiter(lines: list[str]) -> str:
    """A space stands for any run of spaces or tabs."""
    text = "".join(lines)
    if '"' in text:
        text = _QUOTED.sub(lambda cell: re.sub("\r?\n", " ", cell[0]), text)
    lines = [line for line in io.StringIO(text) if line.strip()] or [""]
    # Titles and footnotes mislead the sniffer, so it chooses among the marks that most lines have.
    counts = {mark: sum(mark in line for line in lines) for mark in _MARKS if mark in text}
    most = max(counts.values(), default=0)
    common = [mark for mark in counts if counts[mark] > 0.8 * most]
    if "," not in lines[0] and common == [","] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # A name above one column of numbers such as 2,5.
    if common == ["\t"]:
        # Several tabs that line columns up make lines of uneven length, but of even content.
        uneven = len({line.count("\t") for line in lines}) > 1 and "\t\t" in text
        even = uneven and len({len(re.findall(r"[^\t\r\n]+", line)) for line in lines}) == 1
        return " " if even or all(map(_SPACED_NUMBERS.match, lines)) else "\t"
    if not any(mark in lines[0] for mark in common) and common in ([], [","]) and _spacing(lines):
        return " "
    if len(common) < 2:
        return common[0] if common else ","
    import clevercsv

    sample = "".join([line for line in lines if any(mark in line for mark in common)][:20])
    dialect = clevercsv.Sniffer().sniff(sample[:65536].replace("\0", ""), delimiters=common)
    return dialect.delimiter if dialect and dialect.delimiter else common[-1]


def _spacing(lines: list[str]) -> Splitter | None:
    """A way to find the same number of cells in the lines, if they are a table."""
    lines = [line for line in lines if line.strip()] or [""]
    if len(lines) > 1 and lines[0].startswith("# "):
        lines[0] = lines[0].replace("#", " ", 1)
    for split in (_SPACED.findall, _at_gutters(lines), _WIDELY_SPACED.findall):
        rows = list(map(split, lines))
        width, count = Counter(map(len, rows[1:] or rows)).most_common(1)[0]
        body = [row for row in rows[1:] or rows if len(row) == width][-10:]
        if width < 2 or count < len(rows) - 1 - 2 * (len(rows) > 9):
            continue
        # R leaves its row names without a name, and a title may stand above the names.
        unnamed = 1 < len(rows[0]) == width - 1 and (lines[0][0] in ' "' or width > 3)
        titled = any(len(row) == width and not any(map(is_value, row)) for row in rows[1:3])
        if not (len(rows[0]) == width or unnamed or titled):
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


def _at_gutters(lines: list[str]) -> Splitter:
    """Cut where all lines have a space, unless the first has no name for what follows."""
    lines = [line.rstrip()[:_WIDEST_ALIGNED] for line in lines]
    width = max(map(len, lines))
    blank = "".join(
        " " if set(cells) == {" "} else "x"
        for cells in zip(*(line.ljust(width) for line in lines), strict=True)
    )
    spans = [found.span() for found in re.finditer("x+", blank)]
    cuts = [start for start, stop in spans[1:] if lines[0][start:stop].strip()]
    ends = list(zip([0, *cuts], [*cuts, None], strict=True))

    def split(line: str) -> list[str]:
        if any(line[cut - 1 : cut].strip() for cut in cuts):  # It has pushed its later cells along.
            return _WIDELY_SPACED.findall(line)
        return [line[start:stop].strip() for start, stop in ends]

    return split


def _is_one_value(parts: list[str]) -> bool:
    return bool(parse_number(" ".join(parts))) or is_value(" ".join(parts))


def spaces_as_tabs(data: bytes, lines: list[str]) -> bytes:
    """A table that is lined up with spaces, whose first ``lines`` these are, with tabs."""
    cells = _spacing(lines) or _SPACED.findall
    data = re.sub(rb"\A(\n*)# ", rb"\1  ", data)  # As NumPy writes its names.
    return "".join("\t".join(cells(line.decode())) + "\n" for line in io.BytesIO(data)).encode()
