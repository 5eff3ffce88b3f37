"""The dialect of a text table: its delimiter, and what is drawn or escaped around its cells."""

import io
import itertools
import re

from steepest.tables.typing.numbers import parse_number

_DELIMITERS = "\t;,|"  # Where several fit, the sniffer takes the first. Text is full of commas.
# Lines that only frame a table, as Markdown and database shells draw them.
_HORIZONTAL_RULE = re.compile(
    rb"(?m)^(?=.*(?:---|===).*[-=]{3})[-=+|:,; \t]+\r?$|^[| :]+-+(?:[| :]+-+)+[| :]*\r?$"
)
_BACKSLASH_ESCAPE = re.compile(rb'[\n,;\t|]"[^"\n]*+(?<=\\)"[^"\r\n,;\t|][^"\n]*+(?<=\\)"')
# A comma-separated line, saved again by a program that expected semicolons.
_PADDED_WITH_SEMICOLONS = re.compile(r"[^;,]*+,[^;]*+;++\s*")
_LEADING_COMMENTS = re.compile(rb"(?:#+(?:[ \t\r].*)?\n)+(?=#)")


def sniff_delimiter(lines: list[str]) -> str:
    """The delimiter of a table's first lines; empty if it has one column."""
    import clevercsv

    if stated := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0]):
        return stated[1]
    sample = "".join(lines[:25])[:3000].replace("\0", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=_DELIMITERS)
    # It gives no answer where two dialects tie.
    delimiter = dialect.delimiter if dialect else next(filter(sample.count, _DELIMITERS), "")
    return "" if delimiter not in lines[0] and _is_one_column(lines[1:], delimiter) else delimiter


def _is_one_column(body: list[str], delimiter: str) -> bool:
    """Whether a lone first cell names the lines below it, such as 2,5 or A|B, and is no title."""
    later = body[len(body) // 3 :]
    n_cells = [line.count(delimiter) for line in later if '"' not in line]
    n_alike = max(map(n_cells.count, set(n_cells) - {0}), default=0)
    return 2 * n_alike <= len(n_cells) > 0 or all(parse_number(line.strip()) for line in body)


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
