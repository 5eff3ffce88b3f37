"""Text whose columns are lined up with spaces, and so has no delimiter."""

import io
import re
from collections import Counter
from collections.abc import Callable

from steepest.tables.layout.cell_kinds import is_value
from steepest.tables.typing.numbers import parse_number

Splitter = Callable[[str], list[str]]
_MAX_ALIGNED_WIDTH = 5000
_SPACED_NUMBERS = re.compile(r" *(?:[-+.0-9?]+ +){2,}[-+.0-9?]+ *\t")
# Cells separated by any whitespace; and by two or more spaces, so that they may contain one.
_SPACE_SEPARATED = re.compile(r'"(?:[^"]++|"")*+"|\S+')
_MULTISPACE_SEPARATED = re.compile(r"\S+(?: \S+)*")


def is_aligned(lines: list[str]) -> bool:
    """``lines`` are the first that are not blank."""
    if re.search("[,;|]", lines[0]) or 2 * sum(";" in one or "|" in one for one in lines) > len(
        lines
    ):
        return False
    if "\t" not in lines[-1]:
        return _whitespace_splitter(lines) is not None
    # Tabs that line cells up vary in number from line to line, while the cells do not.
    n_tabs = {line.count("\t") for line in lines}
    n_cells = {len(re.findall(r"[^\t\r\n]+", line)) for line in lines}
    return len(n_tabs) > len(n_cells) == 1 or all(map(_SPACED_NUMBERS.match, lines))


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
