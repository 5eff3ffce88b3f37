"""The dialect of a text table: its delimiter, and what is drawn or escaped around its cells."""

import re
import statistics
from collections.abc import Sequence

from steepest.tables.layout.cell_kinds import is_value
from steepest.tables.options import ReadOptions
from steepest.tables.typing.numbers import parse_number

_DELIMITERS = "\t;,|"  # Where several fit, the sniffer takes the first. Text is full of commas.
# Lines that only frame a table, as Markdown and database shells draw them.
_HORIZONTAL_RULE = re.compile(
    rb"(?m)^(?=.*(?:---|===).*[-=]{3})[-=+|:,; \t]+\r?$|^[| :]+-+(?:[| :]+-+)+[| :]*\r?$"
)
_BACKSLASH_ESCAPE = re.compile(rb'[\n,;\t|]"[^"\n]*+(?<=\\)"[^"\r\n,;\t|][^"\n]*+(?<=\\)"')
_LEADING_COMMENTS = re.compile(rb"(?:#+(?:[ \t\r].*)?\n)+(?=#)")


def sniff_delimiter(lines: list[str]) -> str:
    """The delimiter of a table's first lines; empty if it has one column."""
    import clevercsv

    if stated := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0]):
        return stated[1]
    # The sniffer is slow, so its sample is small; but of long texts it must see several lines.
    is_wordy = any(line.count(" ") > 20 for line in lines[:5])
    size = min(sum(map(len, lines[:5])), 40_000) if is_wordy else 0
    sample = "".join(lines[:25])[: max(size, 3000)].replace("\0", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=_DELIMITERS)
    # It gives no answer where two dialects tie.
    found = dialect.delimiter if dialect else next(filter(sample.count, _DELIMITERS), "")
    delimiter = found or ""
    return "" if delimiter not in lines[0] and _is_one_column(lines[1:], delimiter) else delimiter


def _is_one_column(body: list[str], delimiter: str) -> bool:
    """Whether a lone first cell is no title, but names cells such as 2,5 or A|B or Lee, Ann."""
    later = body[len(body) // 3 :]
    n_cells = [line.count(delimiter) for line in later if '"' not in line]
    n_alike = max(map(n_cells.count, set(n_cells) - {0}), default=0)
    cells = "".join(body).replace("\n", f"{delimiter} ").split(delimiter)[1:]
    is_prose = all(cell[:1] == " " and not is_value(cell.strip()) for cell in cells)
    are_numbers = all(parse_number(line.strip()) for line in body)
    return 2 * n_alike <= len(n_cells) > 0 or is_prose or are_numbers


def normalise_dialect(
    data: bytes, options: ReadOptions, has_quotes: bool = True
) -> tuple[bytes, int]:
    """Plain delimited text with the same lines, and the number of its leading comments.

    Those become blank lines, but for the last, which may hold the names. So do horizontal rules.
    """
    first_escape = data.find(b'\\"') if has_quotes and b"\\" in data else -1
    if first_escape >= 0 and _BACKSLASH_ESCAPE.search(
        data, max(first_escape - 10_000, 0), first_escape + 100_000
    ):
        data = data.replace(b'\\"', b'""')
    n_comments = 0
    if not options.header and (comments := _LEADING_COMMENTS.match(data)):
        n_comments = comments[0].count(b"\n")
        data = b"\n" * n_comments + data[comments.end() :]
    lines = list(filter(bytes.strip, data[: n_comments + 8192].split(b"\n")))
    if not options.header and _HORIZONTAL_RULE.search(b"\n".join(lines[:4])):
        data = _HORIZONTAL_RULE.sub(b"", data)
    # The parsers take a delimiter of one byte.
    for mark in (b"::", "，".encode()) if options.delimiter in (None, "\t") else ():
        counts = {line.count(mark) for line in lines[:-1][:20]}
        if len(counts) == 1 and counts != {0} and not re.search(b"[,;\t]", lines[0]):
            data = data.replace(mark, b"\t")
    return data, n_comments


def is_several_rows(row: Sequence[str], delimiter: str) -> bool:
    """Whether the lines of a quoted cell are whole rows, which two stray quotes have enclosed."""
    text = "\0".join(cell.replace(delimiter, "\0") if "\n" in cell else cell for cell in row)
    lines = [line.split("\0") for line in text.split("\n")]
    width = statistics.mode(map(len, lines))
    rows = [line for line in lines if len(line) == width]
    if width < 2 or len(rows) < 0.8 * len(lines):
        return False
    # An address or a review has line breaks and commas too, but a space follows each comma.
    is_prose = delimiter != "\t" and 2 * sum(line[1][:1] == " " for line in rows) >= len(rows)
    has_values = any(all(map(is_value, column)) for column in zip(*rows[:20], strict=True))
    is_clear = delimiter == "\t" or len(rows) > 5 or (has_values and len(rows) * width > 6)
    return is_clear and not is_prose
